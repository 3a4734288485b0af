//! Turns a stream of rows into uploaded superfiles. Commits nothing.
//!
//! The caller's task cuts the stream into row groups while a blocking thread converts, encodes and
//! uploads the one before, so memory holds three row groups and the unfinished indexes of one file.

mod conform;
mod convert;
#[cfg(feature = "sql")]
mod elsewhere;
mod new_file;
mod row_groups;
mod worker;

use std::ops::Range;

use arrow::array::RecordBatch;
use futures::TryStreamExt;
use tokio::sync::mpsc;

use self::conform::Conformer;
#[cfg(feature = "import")]
pub(crate) use self::convert::convert_exactly;
pub(super) use self::convert::convert_or_null;
#[cfg(feature = "sql")]
pub(crate) use self::elsewhere::{Destination, Uploaded, Writers};
pub(super) use self::new_file::NewFile;
pub(super) use self::row_groups::{RowGroups, batch_bytes};
pub(super) use self::worker::Worker;
use super::{Batches, Snapshot, Table};
use crate::Result;
use crate::format::Definition;
use crate::manifest::FileEntry;

/// The rows that a write adds.
pub(crate) enum NewRows<'a> {
    /// This process makes the files.
    Here(Batches<'a>),
    /// Other processes do, each of its own part of the rows.
    #[cfg(feature = "sql")]
    Elsewhere(Box<dyn Writers + 'a>),
}

impl NewRows<'_> {
    /// The files, in the order of their rows, as `base` defines them.
    pub(super) async fn upload(self, base: &Snapshot, keep_row_ids: bool) -> Result<Vec<FileEntry>> {
        match self {
            Self::Here(rows) => {
                let table = base.table().clone();
                let new_ids = move |count| table.new_row_ids(count as usize);
                write_files(base.table(), base.definition(), rows, keep_row_ids, new_ids).await
            }
            #[cfg(feature = "sql")]
            Self::Elsewhere(writers) => elsewhere::upload(base, &*writers).await,
        }
    }
}

enum Input {
    RowGroup(Vec<RecordBatch>),
    End,
}

/// Checks and converts the rows, cuts them into files in the order given, and uploads those. With
/// `keep_row_ids`, a batch that has our row id column keeps its non-NULL ids; other rows get `new_ids`.
///
/// Repeated keys are left for the commit to find. Dropping the future stops the work.
async fn write_files(
    table: &Table,
    definition: &Definition,
    mut rows: Batches<'_>,
    keep_row_ids: bool,
    mut new_ids: impl FnMut(u64) -> Range<i64> + Send + 'static,
) -> Result<Vec<FileEntry>> {
    let limits = table.limits();
    let (sender, mut receiver) = mpsc::channel(1);
    let (table, definition) = (table.clone(), definition.clone());
    let writing = Worker::spawn(move |worker| {
        let mut conformer = Conformer::new(&definition, keep_row_ids);
        let (mut files, mut open) = (Vec::new(), None::<NewFile>);
        while let Input::RowGroup(batches) = worker.wait(async { receiver.recv().await.ok_or_else(Worker::stopped) })? {
            let arrays = conformer.conform(batches, &mut new_ids)?;
            if let Some(full) = open.take_if(|file| file.is_full(&limits, arrays[0].len())) {
                files.push(full.finish(worker)?);
            }
            let file = match &mut open {
                Some(file) => file,
                None => open.insert(NewFile::start(worker, &table, &definition, Vec::new())?),
            };
            file.append(worker, &arrays)?;
        }
        files.extend(open.map(|file| file.finish(worker)).transpose()?);
        Ok(files)
    })?;
    let reading = async move {
        let mut groups = RowGroups::new(limits);
        // A send fails only once the worker has, and its error is the one to report.
        while let Some(mut batch) = rows.try_next().await? {
            while let Some(group) = groups.fill(&mut batch) {
                let Ok(()) = sender.send(Input::RowGroup(group)).await else { return Ok(()) };
            }
        }
        for input in groups.finish().map(Input::RowGroup).into_iter().chain([Input::End]) {
            let Ok(()) = sender.send(input).await else { break };
        }
        Ok(())
    };
    // Whichever way the load fails, the worker has ended and dropped its upload when this returns.
    tokio::pin!(writing);
    tokio::select! {
        biased;
        read = reading => Result::and(read, writing.await),
        written = &mut writing => written,
    }
}
