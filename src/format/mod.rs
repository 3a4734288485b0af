//! The superfile: a Parquet file with indexes between its row groups and its footer.
// SKELETON: split into files.

use std::ops::Range;

use arrow::array::ArrayRef;
use arrow::datatypes::{FieldRef, SchemaRef};
use serde::{Deserialize, Serialize};

use crate::Result;
use crate::codec::Source;
use crate::text::{TextSettings, TextTotals};
use crate::vector::{VectorSettings, VectorSummary};

/// Names a column for life: renaming keeps it, and dropping retires it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub(crate) struct FieldId(pub(crate) u32);

impl FieldId {
    /// Our `_id` column, an Int64.
    pub(crate) const ROW_ID: Self = Self(0);
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum IndexSettings {
    Text(TextSettings),
    Vector(VectorSettings),
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Column {
    pub(crate) id: FieldId,
    pub(crate) field: FieldRef,
    pub(crate) index: Option<IndexSettings>,
}

/// A table's columns, indexes and keys. Also: `Serialize` and `Deserialize`.
#[derive(Clone, Debug, PartialEq)]
pub struct Definition {}

impl Definition {
    /// A table of these columns, with no index. Columns marked as ours (`score`, `_id`) are left out.
    pub fn new(schema: &arrow::datatypes::Schema) -> Result<Self> {
        todo!()
    }
    /// Adds a text index.
    pub fn with_text(self, column: &str, settings: TextSettings) -> Result<Self> {
        todo!()
    }
    /// Adds a vector index.
    pub fn with_vector(self, column: &str, settings: VectorSettings) -> Result<Self> {
        todo!()
    }
    /// Sets the primary key.
    pub fn with_primary_key(self, columns: &[&str]) -> Result<Self> {
        todo!()
    }
    /// Applies an option as SQL spells it after `superfile.`: `text`, `vector`, `primary_key`, `cluster_by`.
    pub fn with_option(self, name: &str, value: &str) -> Result<Self> {
        todo!()
    }
    /// The user's columns.
    pub fn schema(&self) -> &SchemaRef {
        todo!()
    }

    pub(crate) fn columns(&self) -> &[Column] {
        todo!()
    }
    /// A user column or the row id, by name. The error lists the columns that exist.
    pub(crate) fn column(&self, name: &str) -> Result<&Column> {
        todo!()
    }
    pub(crate) fn primary_key(&self) -> &[FieldId] {
        todo!()
    }
    /// `_id`, or `__id` if the user has an `_id`; marked as ours in its metadata.
    pub(crate) fn row_id_column(&self) -> &Column {
        todo!()
    }
    /// `score`, or `_score` if the user has a `score`; a nullable Float32 marked as ours in its metadata.
    pub(crate) fn score_field(&self) -> FieldRef {
        todo!()
    }
}

/// Every byte before the directory is checksummed in blocks of this size.
pub(crate) const CHECKSUM_BLOCK: u64 = 8192;

/// A span that is read whole and has a checksum of its own.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Piece {
    pub(crate) offset: u64,
    pub(crate) len: u64,
    pub(crate) checksum: u32,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct IndexMeta<Summary> {
    pub(crate) field: FieldId,
    pub(crate) body: Range<u64>,
    pub(crate) head: Piece,
    pub(crate) summary: Summary,
}

/// What is known of a superfile without opening it. The manifest holds one for each file, and a
/// file opened alone gives the same from its tail.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct FileMeta {
    pub(crate) size: u64,
    pub(crate) rows: u32,
    /// The block checksums, the row map and the top of the key indexes.
    pub(crate) directory: Piece,
    /// The page indexes and Parquet footer: everything after the directory.
    pub(crate) tail: Piece,
    pub(crate) text: Vec<IndexMeta<TextTotals>>,
    pub(crate) vectors: Vec<IndexMeta<VectorSummary>>,
    // and each column's least and greatest value and NULL count
}

/// For each of several files: bounds on a column's values (NULL where unknown) and its NULL count.
pub(crate) struct ColumnRanges {
    pub(crate) min: ArrayRef,
    pub(crate) max: ArrayRef,
    pub(crate) nulls: arrow::array::UInt64Array,
}

impl ColumnRanges {
    pub(crate) fn of<'a>(column: &Column, files: impl Iterator<Item = &'a FileMeta>) -> Result<Self> {
        todo!()
    }
}

/// Which rows of a file to read.
#[derive(Clone, Debug)]
pub(crate) enum Rows<'a> {
    Range(Range<u32>),
    /// Ascending and distinct.
    Picked(&'a [u32]),
}

/// A parsed directory.
pub(crate) struct Directory {}

impl Directory {
    pub(crate) fn open(bytes: &[u8]) -> Result<Self> {
        todo!()
    }
    /// CRC-32C of each `CHECKSUM_BLOCK` of the file, up to the directory.
    pub(crate) fn block_checksums(&self) -> &std::sync::Arc<[u32]> {
        todo!()
    }
    /// Wants the pages that `read` would decode.
    pub(crate) fn want(&self, source: &dyn Source, column: &Column, rows: &Rows<'_>) {
        todo!()
    }
    /// The column's values, as its type in the table. All NULL if the file predates the column.
    pub(crate) fn read(&self, source: &dyn Source, column: &Column, rows: &Rows<'_>) -> Result<ArrayRef> {
        todo!()
    }
    /// Wants the bytes that `vector_bytes` would read.
    pub(crate) fn want_vector(&self, source: &dyn Source, field: FieldId, row: u32) {
        todo!()
    }
    /// The little-endian floats of a non-NULL vector, straight from its uncompressed page.
    pub(crate) fn vector_bytes<'a>(&self, source: &'a dyn Source, field: FieldId, row: u32) -> Result<&'a [u8]> {
        todo!()
    }
}
