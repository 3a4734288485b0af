//! What is known of a superfile without opening it, and how large one may grow.

use std::ops::Range;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::ranges::ColumnSummary;
use super::{Column, Definition, FieldId, IndexSettings};
use crate::codec::checksum;
use crate::text::{ANALYZER_VERSION, TextTotals};
use crate::vector::VectorSummary;
use crate::{Error, Result};

/// A span that is read whole and has a checksum of its own.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Piece {
    pub(crate) offset: u64,
    pub(crate) len: u64,
    pub(crate) checksum: u32,
}

impl Piece {
    /// Describes `bytes`, which lie at `offset`.
    pub(crate) fn of(offset: u64, bytes: &[u8]) -> Self {
        Self { offset, len: bytes.len() as u64, checksum: checksum(bytes) }
    }

    pub(crate) fn range(&self) -> Range<u64> {
        self.offset..self.offset.saturating_add(self.len)
    }

    /// Fails unless `bytes` are the piece's. The error calls the piece `what`.
    pub(crate) fn verify(&self, bytes: &[u8], what: &str) -> Result<()> {
        if Self::of(self.offset, bytes) == *self {
            return Ok(());
        }
        Err(Error::corrupt(format!("{what} fails its checksum")))
    }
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
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct FileMeta {
    pub(crate) size: u64,
    pub(crate) rows: u32,
    /// The block checksums, the row map and the top of the key indexes.
    pub(crate) directory: Piece,
    /// The page indexes and Parquet footer: everything after the directory.
    pub(crate) tail: Piece,
    pub(crate) text: Vec<IndexMeta<TextTotals>>,
    pub(crate) vectors: Vec<IndexMeta<VectorSummary>>,
    pub(super) analyzer_version: u32,
    /// In the order of [`Definition::stored_columns`]. Shared, since every commit copies each file's entry.
    pub(super) columns: Arc<[ColumnSummary]>,
}

impl FileMeta {
    /// `None` if the file predates the column.
    pub(super) fn column(&self, field: FieldId) -> Option<&ColumnSummary> {
        self.columns.binary_search_by_key(&field.rank(), |column| column.field.rank()).ok().map(|at| &self.columns[at])
    }

    /// The size of a column's values in memory; 0 if the file predates it.
    pub(crate) fn column_bytes(&self, field: FieldId) -> u64 {
        self.column(field).map_or(0, |column| column.bytes)
    }

    /// About the memory that reading a row takes, as stored or as decoded: at least 1.
    pub(crate) fn row_bytes(&self) -> u64 {
        let decoded: u64 = self.columns.iter().map(|column| column.bytes).fold(0, u64::saturating_add);
        (self.size.max(decoded) / u64::from(self.rows.max(1))).max(1)
    }

    /// Fails if the file's text indexes hold the terms of another analyzer than this build's.
    pub(crate) fn check_analyzer(&self, name: &str) -> Result<()> {
        if self.has_current_analyzer() {
            return Ok(());
        }
        Err(Error::invalid(format!(
            "{name} was indexed with analyzer version {}, and this build has version {ANALYZER_VERSION}; \
             search it with the build that wrote it, or load its rows again",
            self.analyzer_version
        )))
    }

    pub(crate) fn has_current_analyzer(&self) -> bool {
        self.analyzer_version == ANALYZER_VERSION
    }

    /// False if the file predates the column.
    pub(crate) fn has_column(&self, field: FieldId) -> bool {
        self.column(field).is_some()
    }

    /// Whether the file holds a column without the index that `definition` gives it.
    pub(crate) fn lacks_index(&self, definition: &Definition) -> bool {
        definition.columns().iter().any(|column| {
            let indexed = match column.index {
                None => true,
                Some(IndexSettings::Text(_)) => self.text.iter().any(|index| index.field == column.id),
                Some(IndexSettings::Vector(_)) => self.vectors.iter().any(|index| index.field == column.id),
            };
            !indexed && self.has_column(column.id)
        })
    }
}

/// Where the writer cuts files. Searches are fastest on few large ones, so by default the memory
/// that building a file's indexes takes is what ends it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct FileLimits {
    pub(crate) bytes: u64,
}

/// The memory that one file may hold while it is built.
const FILE_MEMORY: u64 = 768 << 20;
const MAX_FILE_ROWS: u32 = 1 << 24;
/// Key codes for both key indexes, and the space to sort one.
const KEY_BYTES_PER_ROW: u64 = 40;
/// What building a vector index takes for a row, whatever its dimensions.
const VECTOR_BYTES_PER_ROW: u64 = 100;

impl FileLimits {
    /// The default limits, with the user's target for a file's size if there is one.
    pub(crate) fn new(target_bytes: Option<u64>) -> Self {
        Self { bytes: target_bytes.unwrap_or(1 << 30).max(1) }
    }

    /// The size in memory at which a row group is cut.
    pub(crate) fn row_group_bytes(&self) -> usize {
        (self.bytes / 4).clamp(1, 32 << 20) as usize
    }

    /// The most rows in a row group.
    pub(crate) fn row_group_rows(&self) -> usize {
        1 << 18
    }

    /// How full a file is: 1 where the writer would cut it.
    pub(crate) fn fill(&self, meta: &FileMeta) -> f64 {
        let text = meta.text.iter().map(|index| meta.column_bytes(index.field)).sum();
        let vectors = meta.vectors.iter().map(|index| meta.column_bytes(index.field)).sum();
        self.fill_of(meta.size, meta.rows, index_memory(meta.rows, text, vectors))
    }

    /// How much of a new file this one's rows would fill, with the indexes of `definition`.
    pub(crate) fn fill_under(&self, meta: &FileMeta, definition: &Definition) -> f64 {
        let bytes = |wanted: fn(&Column) -> bool| {
            definition.stored_columns().filter(|column| wanted(column)).map(|column| meta.column_bytes(column.id)).sum()
        };
        let (text, vectors) = (bytes(|c| c.text_settings().is_some()), bytes(|c| c.vector_settings().is_some()));
        // A small file is mostly footer and padding, which its rows do not take along.
        let size = meta.size.min(bytes(|_| true) + text + vectors);
        self.fill_of(size, meta.rows, index_memory(meta.rows, text, vectors))
    }

    pub(super) fn fill_of(&self, size: u64, rows: u32, memory: u64) -> f64 {
        let by_size = size as f64 / self.bytes as f64;
        by_size.max(memory as f64 / FILE_MEMORY as f64).max(f64::from(rows) / f64::from(MAX_FILE_ROWS))
    }

    /// The most rows that a file may have.
    pub(crate) fn rows(&self) -> u32 {
        MAX_FILE_ROWS
    }
}

/// About the memory that indexing a file takes, given the size of its indexed values.
pub(super) fn index_memory(rows: u32, text_bytes: u64, vector_bytes: u64) -> u64 {
    let row_bytes = KEY_BYTES_PER_ROW + if vector_bytes > 0 { VECTOR_BYTES_PER_ROW } else { 0 };
    u64::from(rows) * row_bytes + text_bytes * 3 + vector_bytes + vector_bytes / 4
}
