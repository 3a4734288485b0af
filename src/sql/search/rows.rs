//! Turns hits into batches.

use std::sync::Arc;

use arrow::array::{ArrayRef, Float32Array, NullArray, RecordBatch, RecordBatchOptions, UInt64Array};
use arrow::compute::cast;
use arrow::datatypes::SchemaRef;
use datafusion::common::{Result, internal_err};

use crate::format::Column;
use crate::sql::layout::Output;
use crate::table::PreparedSearch;
use crate::{Hit, RowAddress, SearchStats, Snapshot};

/// About the most bytes of stored columns in one batch.
const BATCH_BYTES: u64 = 16 << 20;

pub(super) fn pack(address: RowAddress) -> u64 {
    u64::from(address.file) << 32 | u64::from(address.row)
}

pub(super) fn unpack(address: u64) -> RowAddress {
    RowAddress { file: (address >> 32) as u32, row: address as u32 }
}

/// How many rows of these columns make a batch, going by the file whose rows are largest.
pub(in crate::sql) fn rows_per_batch<'a>(
    snapshot: &Snapshot,
    columns: impl Iterator<Item = &'a Column> + Clone,
    batch_size: usize,
) -> usize {
    let row_bytes = snapshot.files().iter().map(|file| {
        let meta = &file.entry().meta;
        columns.clone().map(|column| meta.column_bytes(column.id)).sum::<u64>() / u64::from(meta.rows.max(1))
    });
    ((BATCH_BYTES / row_bytes.max().unwrap_or(0).max(1)) as usize).clamp(1, batch_size.max(1))
}

/// These columns of these hits, in order. The schema may ask for views of strings.
pub(in crate::sql) async fn read_batch(
    snapshot: &Snapshot,
    search: &PreparedSearch,
    hits: &[Hit],
    (schema, outputs): (&SchemaRef, &[Output]),
    stats: &SearchStats,
) -> Result<RecordBatch> {
    let addresses: Vec<_> = hits.iter().map(|hit| hit.address).collect();
    let columns: Vec<_> = outputs.iter().filter_map(Output::stored).collect();
    let mut stored = snapshot.fetch_columns(&addresses, &columns, stats).await?.into_iter();
    let mut arrays = Vec::with_capacity(outputs.len());
    for (output, field) in outputs.iter().zip(schema.fields()) {
        arrays.push(match output {
            Output::Stored(_) if let Some(array) = stored.next() => match array.data_type() == field.data_type() {
                true => array,
                false => cast(&array, field.data_type())?,
            },
            Output::Score => scores(hits.iter().map(|hit| hit.score).collect()),
            Output::SideScore(side) => scores(Box::pin(search.side_scores(*side, &addresses, stats)).await?),
            Output::Address => Arc::new(UInt64Array::from_iter_values(addresses.iter().copied().map(pack))),
            Output::Deferred(_) => Arc::new(NullArray::new(hits.len())),
            Output::Stored(_) | Output::Count => return internal_err!("a search's rows have no {output:?}"),
        });
    }
    let options = RecordBatchOptions::new().with_row_count(Some(hits.len()));
    Ok(RecordBatch::try_new_with_options(Arc::clone(schema), arrays, &options)?)
}

/// NaN stands for NULL.
fn scores(scores: Vec<f32>) -> ArrayRef {
    let has_nulls = scores.iter().any(|score| score.is_nan());
    let nulls = has_nulls.then(|| scores.iter().map(|score| !score.is_nan()).collect());
    Arc::new(Float32Array::new(scores.into(), nulls))
}
