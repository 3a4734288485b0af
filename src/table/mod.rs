//! The table and its Rust API: snapshots, loading, search, changes and upkeep.
// SKELETON: split into files.

mod fetch;
mod keys;
mod load;
mod rewrite;
mod search;
mod terms;

use std::sync::Arc;

use arrow::array::RecordBatch;
use futures::stream::BoxStream;

pub use crate::codec::{Hit, RowAddress, SearchStats};
pub(crate) use crate::format::KeyKind;
pub(crate) use search::*;
pub use search::{Comparison, Condition, Literal, RowFilter, Search};
use terms::SearchState;

use crate::Result;
use crate::codec::{Bitmap, BuiltIndex};
use crate::format::{Column, Definition, Directory, FieldId};
use crate::manifest::{Blob, FileEntry, FileId, TermRuns};
use crate::storage::{Location, Upload, View};
use crate::text::TextIndex;
use crate::vector::VectorIndex;

/// Rows to write. Columns are matched by name.
pub(crate) type Batches<'a> = BoxStream<'a, Result<RecordBatch>>;

/// A handle on a table. Cheap to clone; clones share open files.
#[derive(Clone, Debug)]
pub struct Table {}

impl Table {
    /// Creates an empty table. Fails if one is there.
    pub async fn create(location: Location, definition: Definition) -> Result<Self> {
        todo!()
    }
    /// Opens a table, or a single superfile read-only.
    pub async fn open(location: Location) -> Result<Self> {
        todo!()
    }
    /// The table as of every commit finished before this call.
    pub async fn snapshot(&self) -> Result<Snapshot> {
        todo!()
    }
    /// The table as of an earlier version.
    pub async fn snapshot_at(&self, version: u64) -> Result<Snapshot> {
        todo!()
    }
    /// Adds rows in one commit, and returns how many.
    pub async fn append(&self, rows: impl futures::Stream<Item = Result<RecordBatch>> + Send) -> Result<u64> {
        todo!()
    }

    pub(crate) fn new_row_ids(&self, count: u64) -> std::ops::Range<i64> {
        todo!()
    }
    pub(crate) fn target_file_bytes(&self) -> Option<u64> {
        todo!()
    }
    /// Starts a new file under `data/`.
    pub(crate) async fn new_data_file(&self) -> Result<(FileId, Upload)> {
        todo!()
    }
    pub(crate) async fn write_blob(&self, index: BuiltIndex) -> Result<Blob> {
        todo!()
    }
}

/// One version of a table. Cheap to clone, and never changes.
#[derive(Clone, Debug)]
pub struct Snapshot {}

impl Snapshot {
    /// The table's columns, indexes and keys in this version.
    pub fn definition(&self) -> &Definition {
        todo!()
    }
    /// The number of the commit that made this version.
    pub fn version(&self) -> u64 {
        todo!()
    }

    pub(crate) fn table(&self) -> &Table {
        todo!()
    }
    fn with_files(&self, definition: Definition, files: Vec<FileEntry>) -> Snapshot {
        todo!()
    }
    /// In the order that `RowAddress::file` counts.
    pub(crate) fn files(&self) -> &[DataFile] {
        todo!()
    }
    pub(crate) fn term_runs(&self) -> &TermRuns {
        todo!()
    }
    /// What the search layer derives from this version once and keeps with it.
    pub(crate) fn search_state(&self) -> &SearchState {
        todo!()
    }
    pub(crate) async fn open_blob(&self, blob: &Blob) -> Result<Arc<OpenBlob>> {
        todo!()
    }
}

pub(crate) struct OpenBlob {}

impl OpenBlob {
    pub(crate) fn head(&self) -> &[u8] {
        todo!()
    }
    pub(crate) fn body(&self) -> std::ops::Range<u64> {
        todo!()
    }
    pub(crate) fn view(&self) -> View<'_> {
        todo!()
    }
}

/// A live file of a snapshot. Its parts open on first use, and later snapshots share them. On an
/// open local file each accessor is ready at once and costs nanoseconds; on a cold remote one each
/// is one round trip, so callers join those that they need.
pub(crate) struct DataFile {}

impl DataFile {
    pub(crate) fn entry(&self) -> &FileEntry {
        todo!()
    }
    pub(crate) fn is_remote(&self) -> bool {
        todo!()
    }
    pub(crate) async fn open(&self) -> Result<Arc<OpenFile>> {
        todo!()
    }
    /// `None` if the file predates the column, which is then NULL in every row.
    pub(crate) async fn text_index(&self, field: FieldId) -> Result<Option<Arc<TextIndex>>> {
        todo!()
    }
    pub(crate) async fn vector_index(&self, field: FieldId) -> Result<Option<Arc<VectorIndex>>> {
        todo!()
    }
    /// The rows not deleted; `None` if that is all of them.
    pub(crate) async fn live_rows(&self) -> Result<Option<Arc<Bitmap>>> {
        todo!()
    }
}

pub(crate) struct OpenFile {}

impl OpenFile {
    pub(crate) fn directory(&self) -> &Directory {
        todo!()
    }
    pub(crate) fn view(&self) -> View<'_> {
        todo!()
    }
}
