//! `load --input FILE --table DIR [--text COLUMNS] [--vector COLUMNS] [--primary_key COLUMN] [--appends N]`
//!
//! Times a whole load, from opening the Parquet file to the last commit.

use std::fs::File;
use std::time::Instant;

use datafusion_superfile::{Definition, Table};
use futures::{TryStreamExt, stream};
use parquet::arrow::arrow_reader::ParquetRecordBatchReaderBuilder;
use serde_json::json;

use crate::measure::{emit, peak_mb};
use crate::{Args, Result};

/// As in DataFusion.
const BATCH_ROWS: usize = 8192;

/// A batch holds about this much at most, however large its rows.
const BATCH_BYTES: usize = 16 << 20;

pub fn open_parquet(path: &str) -> Result<ParquetRecordBatchReaderBuilder<File>> {
    Ok(ParquetRecordBatchReaderBuilder::try_new(File::open(path).map_err(|error| format!("{path}: {error}"))?)?)
}

pub async fn run(args: &Args) -> Result<()> {
    let start = Instant::now();
    let input = open_parquet(args.required("input")?)?;
    let mut definition = Definition::new(input.schema())?;
    for option in ["text", "vector", "primary_key", "cluster_by"] {
        if let Some(value) = args.optional(option) {
            definition = definition.with_option(option, value)?;
        }
    }
    let rows = input.metadata().file_metadata().num_rows() as usize;
    let bytes: i64 = input.metadata().row_groups().iter().map(|group| group.total_byte_size()).sum();
    let rows_per_append = rows.div_ceil(args.number("appends", 1)?).max(1);
    let most_rows = (BATCH_BYTES * rows / (bytes as usize).max(1)).clamp(1, BATCH_ROWS);
    let batches_per_append = rows_per_append.div_ceil(most_rows);
    let mut batches = input.with_batch_size(rows_per_append.div_ceil(batches_per_append)).build()?.peekable();

    let table = Table::create(args.location()?, definition).await?.with_auto_compact(false);
    while batches.peek().is_some() {
        table.append(stream::iter(batches.by_ref().take(batches_per_append)).err_into()).await?;
    }
    emit("load", "", json!({ "seconds": start.elapsed().as_secs_f64(), "peak_mb": peak_mb() }));
    Ok(())
}
