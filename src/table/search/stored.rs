//! Reads stored columns of one file a bounded run of rows at a time, for conditions that need them.

use std::ops::Range;

use arrow::array::ArrayRef;
use futures::{StreamExt, TryStreamExt};

use crate::Result;
use crate::codec::Bitmap;
use crate::format::{Column, Rows};
use crate::table::{DataFile, SearchStats, yield_before};

/// About the most bytes of rows that are decoded at once.
const RUN_BYTES: u64 = 32 << 20;
/// A column of this many numbers stays in the second-level cache.
const MAX_RUN_ROWS: u64 = 1 << 16;
/// How many runs are fetched at once from an object store.
const CONCURRENT_RUNS: usize = 16;

/// Cuts a file's rows into runs that start at multiples of 64, where rows are small enough for that.
pub(in crate::table) fn runs_of(file: &DataFile) -> impl Iterator<Item = Range<u32>> + use<> {
    let meta = &file.entry().meta;
    let (rows, row_bytes) = (meta.rows, meta.row_bytes());
    let step = 1 << (RUN_BYTES / row_bytes).clamp(1, MAX_RUN_ROWS).ilog2();
    (0..rows).step_by(step).map(move |start| start..rows.min(start + step as u32))
}

pub(in crate::table) async fn read(
    file: &DataFile,
    columns: &[Column],
    rows: &Rows<'_>,
    stats: &SearchStats,
) -> Result<Vec<ArrayRef>> {
    file.read_columns(&columns.iter().collect::<Vec<_>>(), rows, stats).await
}

/// Does `work` for each run that has any of `within`, and returns the results in order.
pub(super) async fn for_runs<T, F>(
    file: &DataFile,
    within: Option<&Bitmap>,
    work: impl Fn(Range<u32>) -> F,
) -> Result<Vec<T>>
where
    F: Future<Output = Result<T>>,
{
    let runs = runs_of(file).filter(|run| within.is_none_or(|within| within.iter_in(run.clone()).next().is_some()));
    let cooperative = |number: usize, work: F| async move {
        yield_before(number).await;
        work.await
    };
    let work: Vec<_> = runs.enumerate().map(|(number, run)| cooperative(number, work(run))).collect();
    futures::stream::iter(work).buffered(if file.is_remote() { CONCURRENT_RUNS } else { 1 }).try_collect().await
}

/// Each row of `within`, with the value that `evaluate` makes of its `column`.
pub(super) async fn evaluate_rows<T>(
    file: &DataFile,
    column: &Column,
    within: &Bitmap,
    stats: &SearchStats,
    evaluate: impl Fn(&ArrayRef) -> Result<Vec<T>>,
) -> Result<impl Iterator<Item = (u32, T)>> {
    let evaluate = &evaluate;
    let runs = for_runs(file, Some(within), |run| async move {
        let rows: Vec<u32> = within.iter_in(run).collect();
        let values = read(file, std::slice::from_ref(column), &Rows::Picked(&rows), stats).await?;
        Ok(rows.into_iter().zip(evaluate(&values[0])?))
    });
    Ok(runs.await?.into_iter().flatten())
}
