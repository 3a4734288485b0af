//! Reads the columns of chosen rows.

use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, RecordBatchOptions, UInt64Array, new_empty_array};
use arrow::compute::{interleave, take};
use arrow::datatypes::Schema;
use futures::future::try_join_all;

use super::{DataFile, RowAddress, SearchStats, Snapshot};
use crate::format::{Column, Rows};
use crate::{Error, Result};

impl Snapshot {
    /// The named columns (the row id may be one) of these rows, in the order given. A row may be
    /// given more than once.
    ///
    /// Each value costs at most one small page, and on an object store all are requested together.
    pub async fn fetch(&self, rows: &[RowAddress], columns: &[&str]) -> Result<RecordBatch> {
        let columns = columns.iter().map(|name| self.definition().column(name)).collect::<Result<Vec<_>>>()?;
        let arrays = self.fetch_columns(rows, &columns, &SearchStats::default()).await?;
        let schema = Schema::new(columns.iter().map(|column| column.field.clone()).collect::<Vec<_>>());
        let options = RecordBatchOptions::new().with_row_count(Some(rows.len()));
        Ok(RecordBatch::try_new_with_options(Arc::new(schema), arrays, &options)?)
    }

    /// `fetch`, with resolved columns, counting the bytes read.
    pub(crate) async fn fetch_columns(
        &self,
        rows: &[RowAddress],
        columns: &[&Column],
        stats: &SearchStats,
    ) -> Result<Vec<ArrayRef>> {
        if rows.is_empty() || columns.is_empty() {
            return Ok(columns.iter().map(|column| new_empty_array(column.field.data_type())).collect());
        }
        let mut sorted = rows.to_vec();
        sorted.sort_unstable();
        sorted.dedup();
        let by_file: Vec<_> = sorted.chunk_by(|a, b| a.file == b.file).collect();
        let mut parts = try_join_all(by_file.iter().map(|addresses| async move {
            let place = addresses[0].file;
            let Some(file) = self.files().get(place as usize) else {
                return Err(Error::invalid(format!("there is no file {place} in this snapshot")));
            };
            let rows: Vec<_> = addresses.iter().map(|address| address.row).collect();
            file.read_columns(columns, &Rows::Picked(&rows), stats).await
        }))
        .await?;

        let place_of = |address: &RowAddress| {
            let part = by_file.partition_point(|addresses| addresses[0].file < address.file);
            (part, by_file[part].partition_point(|other| other.row < address.row))
        };
        if let [only] = &mut parts[..] {
            if sorted == rows {
                return Ok(std::mem::take(only));
            }
            let order = UInt64Array::from_iter_values(rows.iter().map(|address| place_of(address).1 as u64));
            return only.iter().map(|array| Ok(take(array, &order, None)?)).collect();
        }
        let order: Vec<_> = rows.iter().map(place_of).collect();
        let gather = |at: usize| interleave(&parts.iter().map(|part| part[at].as_ref()).collect::<Vec<_>>(), &order);
        (0..columns.len()).map(|at| Ok(gather(at)?)).collect()
    }
}

impl DataFile {
    /// Some rows of some columns, deleted or not. On an object store that is one round, once the file is open.
    pub(crate) async fn read_columns(
        &self,
        columns: &[&Column],
        rows: &Rows<'_>,
        stats: &SearchStats,
    ) -> Result<Vec<ArrayRef>> {
        let file = self.open().await?;
        let mut view = file.view();
        let arrays = view.run(|source| file.directory().read_columns(source, columns, rows)).await?;
        stats.page_bytes_read.add(view.bytes_read());
        Ok(arrays)
    }
}
