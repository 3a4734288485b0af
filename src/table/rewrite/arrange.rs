//! Orders rows by the table's clustering key, so that each new file covers a narrow part of it.

use std::slice;

use arrow::array::{Array, ArrayRef, BinaryBuilder, UInt32Array};
use rayon::slice::ParallelSliceMut;

use super::inputs::Inputs;
use crate::Result;
use crate::format::{Column, OrderedValues, is_scalar};
use crate::vector::Cells;

/// Only this much of a long key counts, which is more than a column range keeps of it.
const KEY_BYTES: usize = 48;
/// Several cells for each file, so that a cut between files splits little of the space.
const CELLS_PER_FILE: usize = 16;
const SAMPLE_ROWS_PER_CELL: usize = 64;
const SAMPLE_BYTES: u64 = 64 << 20;

/// The places in `live_rows` in their new order, NULL keys last; `None` if they stay as they are.
pub(super) fn order(inputs: &Inputs<'_>, file_count: usize) -> Result<Option<Vec<u32>>> {
    let key = inputs.definition.cluster_by().map(|column| column.id);
    let Some(column) = inputs.columns.iter().find(|column| Some(column.id) == key) else { return Ok(None) };
    let cells = match column.vector_settings() {
        _ if is_scalar(column.field.data_type()) => None,
        // Within one file the vector index groups the rows itself; with no index, nothing routes.
        Some(settings) if file_count > 1 => {
            let cells = file_count * CELLS_PER_FILE;
            Some(Cells::train(settings, &sample(inputs, column, cells * SAMPLE_ROWS_PER_CELL)?, cells)?)
        }
        _ => return Ok(None),
    };

    let mut keys = BinaryBuilder::new();
    inputs.scan(slice::from_ref(column), &inputs.live_rows, |batches| {
        for batch in batches {
            let values = match &cells {
                Some(cells) => OrderedValues::new(&UInt32Array::from(cells.assign(batch.column(0))?))?,
                None => OrderedValues::new(batch.column(0))?,
            };
            keys.extend((0..values.len()).map(|row| values.get(row).map(|key| &key[..key.len().min(KEY_BYTES)])));
        }
        Ok(())
    })?;
    let keys = keys.finish();
    let mut order: Vec<u32> = (0..keys.len() as u32).collect();
    order.par_sort_by_key(|&at| if keys.is_valid(at as usize) { Ok(keys.value(at as usize)) } else { Err(()) });
    Ok((!order.is_sorted()).then_some(order))
}

/// The vectors of about `wanted` rows, evenly spread.
fn sample(inputs: &Inputs<'_>, column: &Column, wanted: usize) -> Result<Vec<ArrayRef>> {
    let bytes: u64 = inputs.files.iter().map(|input| input.file.entry().meta.column_bytes(column.id)).sum();
    let step = (inputs.live_rows.len() / wanted).max((bytes / SAMPLE_BYTES) as usize).max(1);
    let rows: Vec<_> = inputs.live_rows.iter().copied().step_by(step).collect();
    let mut vectors = Vec::new();
    inputs.scan(slice::from_ref(column), &rows, |batches| {
        vectors.extend(batches.iter().map(|batch| batch.column(0).clone()));
        Ok(())
    })?;
    Ok(vectors)
}
