//! The live rows of one file that pass a condition.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{BooleanArray, RecordBatch, RecordBatchOptions, Scalar, StringViewArray};
use arrow::buffer::BooleanBuffer;
use arrow::compute::{cast, kernels::cmp};
use arrow::datatypes::DataType;
use futures::FutureExt;
use futures::future::BoxFuture;

use super::node::{Leaf, Node};
use super::prepare::{Filter, PreparedSearch};
use super::stored;
use crate::codec::Bitmap;
use crate::format::Rows;
use crate::table::{DataFile, SearchStats};
use crate::{Error, Result};

/// With at least one row in this many to check, reading a whole run beats picking rows from it.
const PICKED_SHARE: usize = 16;

/// Some rows of a file; `None` is all of them.
pub(super) type Allowed = Option<Arc<Bitmap>>;

impl PreparedSearch {
    pub(super) fn file(&self, file: u32) -> &DataFile {
        &self.snapshot.files()[file as usize]
    }

    /// The live rows that pass `node`.
    pub(super) async fn allowed(&self, node: &Node, file: u32, stats: &SearchStats) -> Result<Allowed> {
        let live = self.file(file).live_rows().await?;
        if *node == Node::TRUE {
            return Ok(live);
        }
        Ok(Some(Arc::new(self.passing(node, file, live.as_deref(), stats).await?)))
    }

    /// The live rows that the search selects.
    pub(super) async fn selected(&self, file: u32, stats: &SearchStats) -> Result<Bitmap> {
        let live = self.file(file).live_rows().await?;
        self.passing(&self.root, file, live.as_deref(), stats).await
    }

    /// Those of the rows `within` that pass `node`.
    pub(super) fn passing<'a>(
        &'a self,
        node: &'a Node,
        file: u32,
        within: Option<&'a Bitmap>,
        stats: &'a SearchStats,
    ) -> BoxFuture<'a, Result<Bitmap>> {
        let len = self.file(file).entry().meta.rows;
        let all = move || within.map_or_else(|| Bitmap::full(len), Bitmap::clone);
        async move {
            Ok(match node {
                Node::Is(leaf, value) => {
                    let mut rows = self.leaf_rows(*leaf, *value, file, within, stats).await?;
                    within.inspect(|within| rows.intersect(within));
                    rows
                }
                Node::All(nodes) => {
                    let mut rows: Option<Bitmap> = None;
                    for node in nodes {
                        if rows.as_ref().is_none_or(|rows| !rows.is_empty()) {
                            rows = Some(self.passing(node, file, rows.as_ref().or(within), stats).await?);
                        }
                    }
                    rows.unwrap_or_else(all)
                }
                Node::Any(nodes) => {
                    let (mut rows, mut undecided) = (Bitmap::empty(len), all());
                    for node in nodes {
                        let more = self.passing(node, file, Some(&undecided), stats).await?;
                        rows.union(&more);
                        undecided.subtract(&more);
                    }
                    rows
                }
            })
        }
        .boxed()
    }

    /// The rows where `leaf` is `value`. It need only be right for those `within`.
    async fn leaf_rows(
        &self,
        leaf: Leaf,
        value: bool,
        file: u32,
        within: Option<&Bitmap>,
        stats: &SearchStats,
    ) -> Result<Bitmap> {
        let (snapshot, data) = (&self.snapshot, self.file(file));
        let len = data.entry().meta.rows;
        match leaf {
            Leaf::Filter(number) => self.filters[number].rows(value, data, within, stats).await,
            Leaf::Keys(number) => {
                let keys = &self.keys[number][self.keys[number].partition_point(|address| address.file < file)..];
                let rows = Bitmap::from_members(len, keys.iter().take_while(|key| key.file == file).map(|key| key.row));
                Ok(if value { rows } else { rows.inverted() })
            }
            Leaf::Knn(number) => {
                let Some(knn) = &self.knns[number] else { return Ok(Bitmap::empty(len)) };
                let (is_true, is_false) = knn.truth(snapshot, file, stats).await?;
                Ok(if value { is_true } else { is_false })
            }
            Leaf::Text(number) if value => self.texts[number].rows(snapshot, file, within, stats).await,
            Leaf::Text(number) => {
                let (text, no_rows) = (&self.texts[number], Bitmap::empty(len));
                let matching = text.rows(snapshot, file, within, stats).await?;
                let not_null = text.run(snapshot, file, Some(&no_rows), stats, |search| search.not_null_rows()).await?;
                let mut rows = not_null.unwrap_or(no_rows);
                rows.subtract(&matching);
                Ok(rows)
            }
            Leaf::Equals(number) => {
                let (text, wanted) = (&self.texts[self.equals[number].0], &self.equals[number].1);
                let candidates = if value { text.equality_candidates(snapshot, file, stats).await? } else { None };
                let mut candidates = candidates.unwrap_or_else(|| Bitmap::full(len));
                within.inspect(|within| candidates.intersect(within));
                let wanted = Scalar::new(StringViewArray::from(vec![wanted.as_str()]));
                let equal = stored::evaluate_rows(data, text.column(), &candidates, stats, |texts| {
                    Ok(cmp::eq(&cast(texts, &DataType::Utf8View)?, &wanted)?.iter().collect())
                });
                Ok(Bitmap::from_members(len, equal.await?.filter(|row| row.1 == Some(value)).map(|row| row.0)))
            }
        }
    }
}

impl Filter {
    async fn rows(&self, value: bool, file: &DataFile, within: Option<&Bitmap>, stats: &SearchStats) -> Result<Bitmap> {
        let runs = stored::for_runs(file, within, |run| async move {
            Ok((run.start, self.run_rows(value, file, run, within, stats).await?))
        });
        let mut rows = Bitmap::empty(file.entry().meta.rows);
        runs.await?.iter().for_each(|(start, passing)| rows.set_from(*start, passing));
        Ok(rows)
    }

    /// A bit for each row of the run.
    async fn run_rows(
        &self,
        value: bool,
        file: &DataFile,
        run: Range<u32>,
        within: Option<&Bitmap>,
        stats: &SearchStats,
    ) -> Result<BooleanBuffer> {
        let Some(within) = within else {
            return self.evaluate(value, file, Rows::Range(run.clone()), run.len(), stats).await;
        };
        if within.iter_in(run.clone()).nth(run.len() / PICKED_SHARE).is_some() {
            match self.evaluate(value, file, Rows::Range(run.clone()), run.len(), stats).await {
                // The row at fault may be deleted or ruled out, and then the condition must not see it.
                Err(Error::External(_) | Error::Arrow(_) | Error::Invalid(_)) => {}
                passing => return passing,
            }
        }
        let picked: Vec<u32> = within.iter_in(run.clone()).collect();
        let passing = self.evaluate(value, file, Rows::Picked(&picked), picked.len(), stats).await?;
        Ok(Bitmap::from_members(run.len() as u32, passing.set_indices().map(|at| picked[at] - run.start)).into())
    }

    /// For each of the `count` rows, whether the condition is `value`.
    pub(super) async fn evaluate(
        &self,
        value: bool,
        file: &DataFile,
        rows: Rows<'_>,
        count: usize,
        stats: &SearchStats,
    ) -> Result<BooleanBuffer> {
        let columns = stored::read(file, &self.columns, &rows, stats).await?;
        let options = RecordBatchOptions::new().with_row_count(Some(count));
        let truth: BooleanArray =
            self.filter.evaluate(&RecordBatch::try_new_with_options(self.schema.clone(), columns, &options)?)?;
        if truth.len() != count {
            return Err(Error::invalid(format!("a filter gave {} answers for {count} rows", truth.len())));
        }
        let (bits, known) = truth.into_parts();
        let bits = if value { bits } else { !&bits };
        Ok(known.map_or(bits.clone(), |known| &bits & known.inner()))
    }
}
