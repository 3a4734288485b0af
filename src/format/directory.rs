//! The directory: a file's block checksums, its map from rows to pages, and the top of its key indexes.
//!
//! ```text
//! version: varint | block count: varint | a CRC-32C for each block: u32 | StoredDirectory: postcard
//! ```

use std::ops::Range;
use std::sync::Arc;

use arrow::datatypes::DataType;
use serde::{Deserialize, Serialize};

use super::key_index::KeyIndex;
use super::sequence::Sequence;
use super::{CHECKSUM_BLOCK, FORMAT_VERSION, FieldId, KeyKind};
use crate::codec::{ByteReader, put_varint};
use crate::{Error, Result};

/// Which rows of a file to read.
#[derive(Clone, Debug)]
pub(crate) enum Rows<'a> {
    Range(Range<u32>),
    /// Ascending and distinct.
    Picked(&'a [u32]),
}

impl<'a> Rows<'a> {
    pub(crate) fn len(&self) -> usize {
        match self {
            Self::Range(range) => range.len(),
            Self::Picked(rows) => rows.len(),
        }
    }

    /// From the first row to the last.
    pub(super) fn extent(&self) -> Range<u32> {
        match self {
            Self::Range(range) if range.is_empty() => 0..0,
            Self::Range(range) => range.clone(),
            Self::Picked(rows) => {
                rows.first().map_or(0, |&row| row)..rows.last().map_or(0, |row| row.saturating_add(1))
            }
        }
    }

    /// Removes and returns the rows below `end`.
    fn split_below(&mut self, end: u32) -> Self {
        match self {
            Self::Range(range) => {
                let below = range.start..end.min(range.end);
                range.start = below.end;
                Self::Range(below)
            }
            Self::Picked(rows) => {
                let below;
                (below, *rows) = rows.split_at(rows.partition_point(|&row| row < end));
                Self::Picked(below)
            }
        }
    }

    /// The runs of consecutive rows, counted from row `origin`.
    pub(super) fn spans(&self, origin: u32) -> impl Iterator<Item = Range<usize>> + use<'a> {
        let (range, picked) = match self {
            Self::Range(range) => (Some(range.clone()), &[][..]),
            Self::Picked(rows) => (None, *rows),
        };
        let runs = picked.chunk_by(|a, b| a + 1 == *b).map(|run| run[0]..run[0] + run.len() as u32);
        range.into_iter().chain(runs).map(move |span| (span.start - origin) as usize..(span.end - origin) as usize)
    }
}

/// How a column's pages are laid out, which decides who decodes them.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) enum Layout {
    /// Uncompressed values of 4 or 8 bytes, which end the page; or a sequence.
    Fixed,
    /// Strings or binaries: LZ4 pages of plain values, or a small dictionary.
    Bytes,
    /// Uncompressed vectors, which end the page.
    Vectors {
        /// 0 if every row is NULL.
        dimensions: u32,
        element_bytes: u8,
        /// A bit for each row, set if it has a vector. Empty if all do.
        present: Vec<u8>,
    },
    /// Whatever the `parquet` crate writes.
    Other,
}

impl Layout {
    /// The layout of a column of a plain type that has no vector index.
    pub(super) fn of(data_type: &DataType) -> Self {
        use DataType::*;
        match data_type {
            Int32 | UInt32 | Float32 | Date32 | Time32(_) => Self::Fixed,
            Int64 | UInt64 | Float64 | Time64(_) | Timestamp(..) | Duration(_) => Self::Fixed,
            Utf8 | Binary => Self::Bytes,
            _ => Self::Other,
        }
    }
}

#[derive(Serialize, Deserialize)]
pub(super) struct StoredDirectory {
    pub(super) rows: u32,
    pub(super) columns: Vec<StoredColumn>,
    pub(super) row_ids: KeyIndex,
    pub(super) primary_key: Option<KeyIndex>,
}

#[derive(Serialize, Deserialize)]
pub(super) struct StoredColumn {
    pub(super) field: FieldId,
    pub(super) layout: Layout,
    /// For each Parquet leaf column, its chunk in each row group.
    pub(super) leaves: Vec<Vec<StoredChunk>>,
}

#[derive(Serialize, Deserialize)]
pub(super) struct StoredChunk {
    pub(super) chunk: Chunk,
    /// The rows and the bytes, header included, of each data page. They follow the dictionary page.
    pub(super) pages: Vec<(u32, u32)>,
}

/// What the pages of one column chunk share.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(super) struct Chunk {
    pub(super) offset: u64,
    /// The size of the dictionary page that starts the chunk; 0 if there is none.
    pub(super) dictionary_len: u32,
    pub(super) compressed: bool,
    pub(super) has_nulls: bool,
    /// The chunk's values, if they are a sequence.
    pub(super) sequence: Option<Sequence>,
}

impl Chunk {
    pub(super) fn dictionary(&self) -> Option<Range<u64>> {
        (self.dictionary_len > 0).then(|| self.offset..self.offset + u64::from(self.dictionary_len))
    }
}

impl StoredDirectory {
    pub(super) fn encode(&self, block_checksums: &[u32]) -> Result<Vec<u8>> {
        let mut bytes = Vec::new();
        put_varint(&mut bytes, FORMAT_VERSION.into());
        put_varint(&mut bytes, block_checksums.len() as u64);
        bytes.extend(block_checksums.iter().flat_map(|checksum| checksum.to_le_bytes()));
        postcard::to_extend(self, bytes).map_err(Error::invalid)
    }
}

/// A parsed directory.
pub(crate) struct Directory {
    block_checksums: Arc<[u32]>,
    rows: u32,
    /// Ascending by field.
    columns: Vec<ColumnPages>,
    row_ids: KeyIndex,
    primary_key: Option<KeyIndex>,
}

pub(super) struct ColumnPages {
    field: FieldId,
    pub(super) layout: Layout,
    /// At least one.
    pub(super) leaves: Vec<Leaf>,
}

/// The pages of one Parquet leaf column, over all row groups.
pub(super) struct Leaf {
    /// The row after each page's last.
    row_ends: Vec<u32>,
    places: Vec<Place>,
    chunks: Vec<Chunk>,
}

struct Place {
    offset: u64,
    len: u32,
    chunk: u32,
}

/// One data page.
pub(super) struct Page<'a> {
    pub(super) bytes: Range<u64>,
    pub(super) rows: Range<u32>,
    pub(super) chunk: &'a Chunk,
}

impl Directory {
    /// Checks that the pages cover every row, and lie within the checksummed blocks.
    pub(crate) fn open(bytes: &[u8]) -> Result<Self> {
        let mut reader = ByteReader::new(bytes);
        let version = reader.varint32()?;
        if version != FORMAT_VERSION {
            return Err(Error::corrupt(format!(
                "its directory has format version {version}, and this build reads version {FORMAT_VERSION}"
            )));
        }
        let blocks = reader.varint32()?;
        let block_checksums = reader.arrays(blocks as usize)?.iter().map(|&bytes| u32::from_le_bytes(bytes)).collect();
        let malformed = || Error::corrupt("its directory is malformed");
        let StoredDirectory { rows, columns, row_ids, primary_key } =
            postcard::from_bytes(reader.rest()).map_err(|_| malformed())?;
        let end = u64::from(blocks) * CHECKSUM_BLOCK;
        let columns = columns.into_iter().map(|column| ColumnPages::new(column, rows, end));
        let mut columns = columns.collect::<Option<Vec<_>>>().ok_or_else(malformed)?;
        columns.sort_by_key(|column| column.field);
        Ok(Self { block_checksums, rows, columns, row_ids, primary_key })
    }

    /// CRC-32C of each `CHECKSUM_BLOCK` of the file, up to the directory.
    pub(crate) fn block_checksums(&self) -> &Arc<[u32]> {
        &self.block_checksums
    }

    /// About the memory that this holds.
    pub(crate) fn resident_bytes(&self) -> usize {
        let leaves = self.columns.iter().flat_map(|column| &column.leaves);
        let pages: usize = leaves.map(|leaf| size_of_val(&leaf.places[..]) + size_of_val(&leaf.row_ends[..])).sum();
        let keys: usize = self.primary_key.iter().chain([&self.row_ids]).map(KeyIndex::resident_bytes).sum();
        size_of_val(&self.block_checksums[..]) + pages + keys
    }

    /// The row after the last of each row group.
    pub(crate) fn row_group_ends(&self) -> Vec<u32> {
        let Some(leaf) = self.columns.first().map(|column| &column.leaves[0]) else { return Vec::new() };
        let last_pages = (0..leaf.places.len())
            .filter(|&page| leaf.places.get(page + 1).is_none_or(|next| next.chunk != leaf.places[page].chunk));
        last_pages.map(|page| leaf.row_ends[page]).collect()
    }

    /// Where the last page ends. The indexes start in the next block.
    pub(crate) fn pages_end(&self) -> u64 {
        let last_pages = self.columns.iter().flat_map(|column| &column.leaves).filter_map(|leaf| leaf.places.last());
        last_pages.map(|page| page.offset + u64::from(page.len)).max().unwrap_or(0)
    }

    /// The size of a column's pages; 0 if the file predates it.
    pub(crate) fn page_bytes(&self, field: FieldId) -> u64 {
        let leaves = self.column(field).into_iter().flat_map(|column| &column.leaves);
        let lengths = leaves.flat_map(|leaf| {
            leaf.places.iter().map(|page| page.len).chain(leaf.chunks.iter().map(|chunk| chunk.dictionary_len))
        });
        lengths.map(u64::from).sum()
    }

    /// The size of the key indexes that are too large to be part of this.
    pub(crate) fn key_index_bytes(&self) -> u64 {
        self.primary_key.iter().chain([&self.row_ids]).map(KeyIndex::placed_bytes).sum()
    }

    pub(crate) fn rows(&self) -> u32 {
        self.rows
    }

    /// `None` if the file predates the column.
    #[inline]
    pub(super) fn column(&self, field: FieldId) -> Option<&ColumnPages> {
        self.columns.binary_search_by_key(&field, |column| column.field).ok().map(|at| &self.columns[at])
    }

    pub(crate) fn key_index(&self, kind: KeyKind) -> Result<&KeyIndex> {
        match kind {
            KeyKind::RowId => Ok(&self.row_ids),
            KeyKind::Primary => self.primary_key.as_ref().ok_or_else(|| Error::corrupt("it has no primary key index")),
        }
    }
}

impl ColumnPages {
    fn new(StoredColumn { field, layout, leaves }: StoredColumn, rows: u32, end: u64) -> Option<Self> {
        let leaves = leaves.iter().map(|chunks| Leaf::new(chunks, rows, end)).collect::<Option<Vec<_>>>()?;
        let fits = match &layout {
            Layout::Vectors { present, .. } => present.is_empty() || present.len() == rows.div_ceil(8) as usize,
            _ => true,
        };
        (fits && !leaves.is_empty()).then_some(Self { field, layout, leaves })
    }
}

impl Leaf {
    fn new(chunks: &[StoredChunk], rows: u32, end: u64) -> Option<Self> {
        let pages = chunks.iter().map(|chunk| chunk.pages.len()).sum();
        let (mut row_ends, mut places) = (Vec::with_capacity(pages), Vec::with_capacity(pages));
        let mut row = 0u32;
        for (stored, chunk) in chunks.iter().zip(0..) {
            let mut offset = stored.chunk.offset.checked_add(stored.chunk.dictionary_len.into())?;
            for &(page_rows, len) in &stored.pages {
                row = row.checked_add(page_rows).filter(|_| page_rows > 0)?;
                row_ends.push(row);
                places.push(Place { offset, len, chunk });
                offset = offset.checked_add(len.into()).filter(|&offset| offset <= end)?;
            }
        }
        (row == rows).then(|| Self { row_ends, places, chunks: chunks.iter().map(|stored| stored.chunk).collect() })
    }

    /// The page that holds `row`, if the file has that row.
    #[inline]
    pub(super) fn page_of(&self, row: u32) -> Option<Page<'_>> {
        let at = self.row_ends.partition_point(|&end| end <= row);
        let Place { offset, len, chunk } = *self.places.get(at)?;
        let rows = at.checked_sub(1).map_or(0, |before| self.row_ends[before])..self.row_ends[at];
        Some(Page { bytes: offset..offset + u64::from(len), rows, chunk: &self.chunks[chunk as usize] })
    }

    /// Each page that holds some of `rows`, with those rows.
    pub(super) fn pages_of<'r>(&self, rows: &Rows<'r>) -> impl Iterator<Item = (Page<'_>, Rows<'r>)> {
        let mut rest = rows.clone();
        std::iter::from_fn(move || {
            let page = self.page_of(rest.extent().next()?)?;
            let part = rest.split_below(page.rows.end);
            Some((page, part))
        })
    }
}
