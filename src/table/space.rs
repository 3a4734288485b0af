//! Where a table's bytes go.

use futures::{StreamExt, TryStreamExt, stream};

use super::Snapshot;
use crate::Result;
use crate::format::{Column, IndexMeta};

const FILES_AT_ONCE: usize = 16;

/// The bytes that one version of a table takes, by what they hold. Manifests are not counted.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Space {
    /// The Parquet pages of each column, the row id last.
    pub columns: Vec<(String, u64)>,
    /// The text index of each column that has one.
    pub text_indexes: Vec<(String, u64)>,
    /// The vector index of each column that has one.
    pub vector_indexes: Vec<(String, u64)>,
    /// The indexes of row ids and of the primary key.
    pub key_indexes: u64,
    /// The rest of the data files: footers, checksums, padding and dropped columns.
    pub other: u64,
    /// Table-wide term statistics and the lists of deleted rows, which lie outside the data files.
    pub outside_files: u64,
}

impl Snapshot {
    /// Reads the directory of each data file.
    pub async fn space(&self) -> Result<Space> {
        let opening = self.files().iter().map(|file| file.open()).collect::<Vec<_>>();
        let open: Vec<_> = stream::iter(opening).buffered(FILES_AT_ONCE).try_collect().await?;
        let entries = || self.files().iter().map(|file| file.entry());
        let each = |wanted: fn(&Column) -> bool, bytes: &dyn Fn(&Column) -> u64| -> Vec<_> {
            let columns = self.definition().stored_columns().filter(|column| wanted(column));
            columns.map(|column| (column.name().to_owned(), bytes(column))).collect()
        };
        let columns = each(|_| true, &|column| open.iter().map(|file| file.directory().page_bytes(column.id)).sum());
        let text_indexes = each(|column| column.text_settings().is_some(), &|column| {
            entries().map(|file| index_bytes(&file.meta.text, column)).sum()
        });
        let vector_indexes = each(|column| column.vector_settings().is_some(), &|column| {
            entries().map(|file| index_bytes(&file.meta.vectors, column)).sum()
        });
        let key_indexes = open.iter().map(|file| file.directory().key_index_bytes()).sum();
        let named: u64 = columns.iter().chain(&text_indexes).chain(&vector_indexes).map(|(_, bytes)| bytes).sum();
        let other = entries().map(|file| file.meta.size).sum::<u64>().saturating_sub(named + key_indexes);
        let blobs = self.term_runs().blobs().chain(entries().filter_map(|file| file.deletes.as_ref()));
        let outside_files = blobs.map(|blob| blob.len()).sum();
        Ok(Space { columns, text_indexes, vector_indexes, key_indexes, other, outside_files })
    }
}

fn index_bytes<Summary>(indexes: &[IndexMeta<Summary>], column: &Column) -> u64 {
    let own = indexes.iter().filter(|index| index.field == column.id);
    own.map(|index| index.body.end.saturating_sub(index.body.start) + index.head.len).sum()
}
