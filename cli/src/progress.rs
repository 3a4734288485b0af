//! A line on standard error that shows long work going on, if that is a terminal.

use std::io::{IsTerminal, stderr, stdout};
use std::task::Poll;
use std::time::Duration;

use datafusion::execution::SendableRecordBatchStream;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion_superfile::ImportProgress;
use futures::{StreamExt, stream};
use indicatif::{ProgressBar, ProgressStyle};
use tokio::task::JoinHandle;

use crate::terminal::counted;

/// Work that ends sooner shows nothing.
const DELAY: Duration = Duration::from_millis(400);
const INTERVAL: Duration = Duration::from_millis(100);

/// Dropping it clears the line.
pub struct Indicator(Option<(ProgressBar, JoinHandle<()>)>);

impl Indicator {
    pub fn for_statement(quiet: bool) -> Self {
        Self::start(quiet, "{spinner} {msg} {elapsed}", |bar| match bar.position() {
            0 => bar.set_message("Running"),
            rows => bar.set_message(format!("Running, {} so far", counted(rows, "row"))),
        })
    }

    pub fn for_load(quiet: bool, progress: ImportProgress) -> Self {
        Self::start(quiet, "{spinner} {prefix:13} [{bar:30}] {percent:>3}% {elapsed:>4} {msg}", move |bar| {
            let (read, total) = progress.bytes();
            bar.update(|state| {
                state.set_len(total.max(1));
                state.set_pos(read);
            });
            bar.set_prefix(match progress.is_finding_types() {
                _ if total == 0 => "Opening",
                true => "Finding types",
                // Parquet is counted by rows, which may fall short of the size by rounding.
                false if read + total / 1000 >= total => "Indexing",
                false => "Loading",
            });
            bar.set_message(if progress.rows() > 0 { counted(progress.rows(), "row") } else { String::new() });
        })
    }

    fn start(quiet: bool, template: &str, update: impl Fn(&ProgressBar) + Send + 'static) -> Self {
        if quiet || !stderr().is_terminal() {
            return Self(None);
        }
        let style = ProgressStyle::with_template(template).unwrap_or_else(|_| ProgressStyle::default_spinner());
        let bar = ProgressBar::hidden().with_style(style.progress_chars("=> "));
        let shown = bar.clone();
        let ticking = tokio::spawn(async move {
            tokio::time::sleep(DELAY).await;
            shown.set_draw_target(indicatif::ProgressDrawTarget::stderr());
            while !shown.is_finished() {
                update(&shown);
                shown.tick();
                tokio::time::sleep(INTERVAL).await;
            }
        });
        Self(Some((bar, ticking)))
    }

    /// Counts the rows, and goes away before the first of them reaches the terminal.
    pub fn until_printed(self, mut rows: SendableRecordBatchStream, streams: bool) -> SendableRecordBatchStream {
        let Some((bar, _)) = &self.0 else { return rows };
        let (bar, schema, mut indicator) = (bar.clone(), rows.schema(), Some(self));
        let prints_at_once = streams && stdout().is_terminal();
        let counted = stream::poll_fn(move |context| {
            let next = std::task::ready!(rows.poll_next_unpin(context));
            match &next {
                Some(Ok(batch)) if !prints_at_once => bar.inc(batch.num_rows() as u64),
                _ => drop(indicator.take()),
            }
            Poll::Ready(next)
        });
        Box::pin(RecordBatchStreamAdapter::new(schema, counted))
    }
}

impl Drop for Indicator {
    fn drop(&mut self) {
        if let Some((bar, ticking)) = &self.0 {
            ticking.abort();
            bar.finish_and_clear();
        }
    }
}
