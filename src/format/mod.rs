//! The superfile: a Parquet file with indexes between its row groups and its footer.
// SKELETON: split into files.

mod definition;
mod types;

use std::ops::Range;

use arrow::array::ArrayRef;
use arrow::datatypes::{FieldRef, SchemaRef};
use serde::{Deserialize, Serialize};

use crate::Result;
use crate::codec::Source;
use crate::text::{TextSettings, TextTotals};
use crate::vector::{VectorSettings, VectorSummary};

pub use definition::Definition;
pub(crate) use definition::{Column, FieldId, IndexSettings, is_added_field, is_row_id_field};
pub(crate) use types::{is_scalar, plain_type};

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
    pub(crate) fn resident_bytes(&self) -> usize {
        todo!()
    }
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

impl Piece {
    pub(crate) fn range(&self) -> Range<u64> {
        self.offset..self.offset.saturating_add(self.len)
    }

    /// Fails unless `bytes` are the piece's. The error calls the piece `what`.
    pub(crate) fn verify(&self, bytes: &[u8], what: &str) -> Result<()> {
        todo!()
    }
}

impl FileMeta {
    /// Fails if the file's text indexes hold the terms of another analyzer than this build's.
    pub(crate) fn check_analyzer(&self, name: &str) -> Result<()> {
        todo!()
    }
    /// Whether the file holds a column without the index that `definition` gives it.
    pub(crate) fn lacks_index(&self, definition: &Definition) -> bool {
        todo!()
    }
}

/// Where the writer cuts files.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct FileLimits {
    pub(crate) bytes: u64,
    pub(crate) memory: u64,
    pub(crate) rows: u32,
}

impl Default for FileLimits {
    fn default() -> Self {
        Self { bytes: 1 << 30, memory: 720 << 20, rows: 1 << 24 }
    }
}

impl FileLimits {
    /// The default limits, with the user's target for a file's size if there is one.
    pub(crate) fn new(target_bytes: Option<u64>) -> Self {
        todo!()
    }
    /// How full a file is: 1 where the writer would cut it.
    pub(crate) fn fill(&self, meta: &FileMeta) -> f64 {
        todo!()
    }
}

/// How much of a lone file's end to read first.
pub(crate) const TAIL_GUESS: u64 = 512 << 10;

pub(crate) enum Tail {
    /// Try again with this many of the file's last bytes.
    Needs(u64),
    Read(Definition, FileMeta),
}

/// Reads a superfile's description from `suffix`, the last bytes of the `size` that it has.
pub(crate) fn open_tail(name: &str, size: u64, suffix: &[u8]) -> Result<Tail> {
    todo!()
}

/// Verifies and parses the bytes of `meta.tail`.
pub(crate) fn parquet_metadata(
    meta: &FileMeta,
    tail: bytes::Bytes,
) -> Result<parquet::file::metadata::ParquetMetaData> {
    todo!()
}
