//! Cuts batches of any size into row groups of a bounded one.

use arrow::array::RecordBatch;

use crate::format::{FileLimits, value_bytes};

/// What holding an array costs beyond its values, which matters in a stream of single rows.
const ARRAY_OVERHEAD: usize = 256;

pub(in crate::table) struct RowGroups {
    limits: FileLimits,
    batches: Vec<RecordBatch>,
    rows: usize,
    bytes: usize,
}

/// About the memory that a batch's values take.
pub(in crate::table) fn batch_bytes(batch: &RecordBatch) -> usize {
    batch.columns().iter().map(|array| value_bytes(array)).sum()
}

impl RowGroups {
    pub(in crate::table) fn new(limits: FileLimits) -> Self {
        Self { limits, batches: Vec::new(), rows: 0, bytes: 0 }
    }

    /// Takes rows from the front of `batch`, and returns the row group if they complete one.
    /// `None` means that it took them all.
    pub(in crate::table) fn fill(&mut self, batch: &mut RecordBatch) -> Option<Vec<RecordBatch>> {
        while batch.num_rows() > 0 {
            let room = self.limits.row_group_bytes() - self.bytes;
            let (rows, bytes) = prefix_within(batch, self.limits.row_group_rows() - self.rows, room);
            self.batches.push(batch.slice(0, rows));
            *batch = batch.slice(rows, batch.num_rows() - rows);
            self.rows += rows;
            self.bytes += bytes + batch.num_columns() * ARRAY_OVERHEAD;
            if self.bytes >= self.limits.row_group_bytes() * 15 / 16 || self.rows == self.limits.row_group_rows() {
                return self.finish();
            }
        }
        None
    }

    /// The rows taken since the last row group, if there are any.
    pub(in crate::table) fn finish(&mut self) -> Option<Vec<RecordBatch>> {
        (self.rows, self.bytes) = (0, 0);
        Some(std::mem::take(&mut self.batches)).filter(|batches| !batches.is_empty())
    }
}

/// The rows and bytes of a long prefix that keeps to both limits. It has a row even if that is too large.
fn prefix_within(batch: &RecordBatch, max_rows: usize, max_bytes: usize) -> (usize, usize) {
    let mut rows = batch.num_rows().min(max_rows);
    loop {
        let bytes = batch_bytes(&batch.slice(0, rows));
        if bytes <= max_bytes || rows == 1 {
            return (rows, bytes);
        }
        let even_share = (rows as f64 * max_bytes as f64 / bytes as f64) as usize;
        rows = even_share.min(rows * 15 / 16).max(1);
    }
}
