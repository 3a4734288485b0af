//! `take --table DIR --samples FILE --columns id,title`
//!
//! Rows by `_id`. For each case, the samples file has lists of row numbers.

use std::collections::BTreeMap;

use arrow::array::AsArray;
use arrow::datatypes::Int64Type;
use datafusion_superfile::{RowAddress, Snapshot};

use crate::measure::latency;
use crate::{Args, Result};

/// The `_id` of each row of a table that was loaded in order.
async fn row_ids(snapshot: &Snapshot) -> Result<Vec<i64>> {
    let mut ids = Vec::new();
    for (file, info) in (0..).zip(snapshot.data_files()) {
        let rows: Vec<_> = (0..info.rows as u32).map(|row| RowAddress { file, row }).collect();
        ids.extend(snapshot.fetch(&rows, &["_id"]).await?.column(0).as_primitive::<Int64Type>().values());
    }
    Ok(ids)
}

pub async fn run(args: &Args) -> Result<()> {
    // Through a handle of its own, so that the timed one starts cold.
    let ids = row_ids(&args.table().await?.snapshot().await?).await?;
    let snapshot = args.table().await?.snapshot().await?;
    let columns: Vec<_> = args.required("columns")?.split(',').collect();
    for (case, samples) in args.json::<BTreeMap<String, Vec<Vec<usize>>>>("samples")?.into_iter().rev() {
        let samples: Vec<Vec<i64>> = samples.iter().map(|rows| rows.iter().map(|&row| ids[row]).collect()).collect();
        let take = async |ids: &Vec<i64>| Ok(snapshot.take(ids, &columns).await?.num_rows());
        latency(args, &samples, take).await?.emit_found("take", &case);
    }
    Ok(())
}
