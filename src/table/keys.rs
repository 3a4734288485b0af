//! Finds rows by their row id or primary key.

use std::sync::Arc;

use arrow::array::{ArrayRef, Int64Array, RecordBatch};
use futures::{StreamExt, TryStreamExt, stream};

use super::load::convert_or_null;
use super::{DataFile, RowAddress, Snapshot};
use crate::format::{Column, KeyKind, Keys};
use crate::{Error, Result};

/// How many files are searched at once.
const CONCURRENT_FILES: usize = 32;

impl Snapshot {
    /// The named columns of the rows that have these row ids, in the order given. An id that no
    /// live row has is left out, so ask for the row id column too if some may be gone.
    pub async fn take(&self, ids: &[i64], columns: &[&str]) -> Result<RecordBatch> {
        let ids: ArrayRef = Arc::new(Int64Array::from(ids.to_vec()));
        let mut found = self.locate_keys(KeyKind::RowId, &[ids]).await?;
        found.sort_unstable_by_key(|&(_, place)| place);
        self.fetch(&found.into_iter().map(|(address, _)| address).collect::<Vec<_>>(), columns).await
    }

    pub(super) fn key_columns(&self, key: KeyKind) -> Vec<&Column> {
        match key {
            KeyKind::RowId => vec![self.definition().row_id_column()],
            KeyKind::Primary => self.definition().primary_key_columns(),
        }
    }

    /// The live rows with these values of `_id` (one array) or of the primary key (an array for
    /// each column), ascending. A value that is NULL, or that the key's type cannot hold, matches nothing.
    pub(crate) async fn find_keys(&self, kind: KeyKind, values: &[ArrayRef]) -> Result<Vec<RowAddress>> {
        let mut rows: Vec<_> = self.locate_keys(kind, values).await?.into_iter().map(|(address, _)| address).collect();
        rows.dedup();
        Ok(rows)
    }

    /// Like [`Self::find_keys`], with the place among `values` of each key that a row has.
    pub(crate) async fn locate_keys(&self, kind: KeyKind, values: &[ArrayRef]) -> Result<Vec<(RowAddress, usize)>> {
        let columns = self.key_columns(kind);
        if columns.is_empty() {
            return Err(Error::invalid("the table has no primary key"));
        }
        if values.len() != columns.len() || values.iter().any(|array| array.len() != values[0].len()) {
            return Err(Error::invalid(format!("the key needs {} columns of values, of one length", columns.len())));
        }
        let typed = values.iter().zip(&columns).map(|(array, column)| convert_or_null(array, column.field.data_type()));
        let keys = Keys::new(kind, &columns, &typed.collect::<Result<Vec<_>>>()?)?;
        let candidates = self.files().iter().zip(0..).filter(|(file, _)| keys.may_be_in(&file.entry().meta));
        let searches: Vec<_> = candidates.map(|(file, place)| find_in(file, place, &keys)).collect();
        stream::iter(searches).buffered(CONCURRENT_FILES).try_concat().await
    }
}

async fn find_in(file: &DataFile, place: u32, keys: &Keys<'_>) -> Result<Vec<(RowAddress, usize)>> {
    let (open, live) = futures::try_join!(file.open(), file.live_rows())?;
    let found = open.view().run(|source| keys.find(open.directory(), source)).await?;
    let found = found.into_iter().filter(|&(row, _)| live.as_ref().is_none_or(|live| live.contains(row)));
    Ok(found.map(|(row, key)| (RowAddress { file: place, row }, key)).collect())
}
