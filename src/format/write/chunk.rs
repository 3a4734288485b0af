//! Encodes one column of one row group as Parquet column chunks.

use std::sync::Arc;

use arrow::array::ArrayRef;
use arrow::datatypes::{DataType, Schema};
use bytes::Bytes;
use parquet::arrow::arrow_writer::{ArrowColumnChunk, ArrowRowGroupWriterFactory, compute_leaves};
use parquet::basic::{Compression, Encoding};
use parquet::column::page::{CompressedPage, Page, PageWriter};
use parquet::column::writer::ColumnCloseResult;
use parquet::file::metadata::{ColumnChunkMetaData, OffsetIndexBuilder};
use parquet::file::page_index::column_index::ColumnIndexMetaData;
use parquet::file::properties::{EnabledStatistics, WriterProperties};
use parquet::file::statistics::Statistics;
use parquet::file::writer::{SerializedFileWriter, SerializedPageWriter, SerializedRowGroupWriter, TrackedWrite};
use parquet::schema::types::{ColumnDescPtr, SchemaDescriptor};

use super::sink::Sink;
use super::{flat, vectors};
use crate::Result;
use crate::format::directory::{Chunk, Layout, StoredChunk};
use crate::format::ranges::Bounds;
use crate::format::sequence::Sequence;
use crate::format::types::column_schema;
use crate::format::{Column, OrderedValues, is_scalar};

/// Pages are cut at this size before compression. Fetching a value decodes no more than its page.
pub(super) const PAGE_BYTES: usize = 8 << 10;

pub(super) struct EncodedColumn {
    pub(super) leaves: Vec<EncodedLeaf>,
    pub(super) bounds: Option<Bounds>,
}

pub(super) enum EncodedLeaf {
    Ours { bytes: Bytes, close: ColumnCloseResult, has_nulls: bool, sequence: Option<Sequence> },
    Other(ArrowColumnChunk),
}

/// Encodes an array of the column's plain type.
pub(super) fn encode_column(column: &Column, array: &ArrayRef) -> Result<EncodedColumn> {
    let schema = column_schema(column)?;
    if column.vector_settings().is_some() {
        return Ok(EncodedColumn { leaves: vec![vectors::encode(schema.column(0), array)?], bounds: None });
    }
    match Layout::of(array.data_type()) {
        Layout::Fixed | Layout::Bytes => flat::encode(schema.column(0), array),
        _ => encode_other(&schema, column, array),
    }
}

/// Has the `parquet` crate write small, plain, compressed pages.
fn encode_other(schema: &SchemaDescriptor, column: &Column, array: &ArrayRef) -> Result<EncodedColumn> {
    let data_type = array.data_type();
    // Parquet's statistics leave NaN out, so a reader that sorts it last would skip rows that match.
    let has_statistics = is_scalar(data_type) && *data_type != DataType::Float16;
    let properties = WriterProperties::builder()
        .set_dictionary_enabled(false)
        .set_encoding(Encoding::PLAIN)
        .set_compression(Compression::LZ4_RAW)
        .set_data_page_size_limit(PAGE_BYTES)
        .set_write_batch_size(256)
        .set_statistics_enabled(if has_statistics { EnabledStatistics::Page } else { EnabledStatistics::None });
    let file = SerializedFileWriter::new(std::io::sink(), schema.root_schema_ptr(), Arc::new(properties.build()))?;
    let field = column.field.as_ref().clone().with_data_type(data_type.clone());
    let factory = ArrowRowGroupWriterFactory::new(&file, Arc::new(Schema::new(vec![field.clone()])));
    let mut leaves = Vec::new();
    for (mut writer, leaf) in factory.create_column_writers(0)?.into_iter().zip(compute_leaves(&field, array)?) {
        writer.write(&leaf)?;
        leaves.push(EncodedLeaf::Other(writer.close()?));
    }
    let ordered = is_scalar(data_type).then(|| OrderedValues::new(array)).transpose()?;
    let bounds = ordered.as_ref().and_then(|values| values.bounds(0..array.len()));
    Ok(EncodedColumn { leaves, bounds: bounds.map(|bounds| Bounds::new(data_type, bounds)) })
}

impl EncodedLeaf {
    /// Adds the chunk to the row group that starts at `first_row`, and describes it for the directory.
    /// It goes to `offset`, which is advanced.
    pub(super) fn append_to(
        self,
        row_group: &mut SerializedRowGroupWriter<'_, Sink>,
        offset: &mut u64,
        first_row: u32,
    ) -> Result<StoredChunk> {
        let (close, has_nulls, sequence) = match &self {
            Self::Ours { close, has_nulls, sequence, .. } => (close, *has_nulls, *sequence),
            Self::Other(chunk) => (chunk.close(), true, None),
        };
        let locations = close.offset_index.as_ref().map_or(&[][..], |index| index.page_locations());
        let ends = locations.iter().skip(1).map(|page| page.first_row_index).chain([close.rows_written as i64]);
        let pages = (locations.iter().zip(ends))
            .map(|(page, end)| ((end - page.first_row_index) as u32, page.compressed_page_size as u32))
            .collect();
        let dictionary_len = close.metadata.data_page_offset() as u32;
        let compressed = close.metadata.compression() != Compression::UNCOMPRESSED;
        let sequence = sequence.map(|sequence| sequence.starting_at(first_row));
        let chunk = Chunk { offset: *offset, dictionary_len, compressed, has_nulls, sequence };
        *offset += close.metadata.compressed_size() as u64;
        match self {
            Self::Ours { bytes, close, .. } => row_group.append_column(&bytes, close)?,
            Self::Other(chunk) => chunk.append_to_row_group(row_group)?,
        }
        Ok(StoredChunk { chunk, pages })
    }
}

/// The body of a version 1 data page.
pub(super) struct PageBody {
    pub(super) stored: Vec<u8>,
    /// Its size before compression.
    pub(super) len: usize,
    pub(super) rows: usize,
    pub(super) levels: usize,
}

/// A column chunk of pages that we encoded.
pub(super) struct OurChunk {
    pub(super) leaf: ColumnDescPtr,
    pub(super) compression: Compression,
    /// The plain values of a dictionary, and their count.
    pub(super) dictionary: Option<(Vec<u8>, usize)>,
    /// What the pages hold, if that is not plain values or indexes into the dictionary.
    pub(super) sequence: Option<Sequence>,
    pub(super) pages: Vec<PageBody>,
    pub(super) has_nulls: bool,
    pub(super) statistics: Option<Statistics>,
    pub(super) column_index: Option<ColumnIndexMetaData>,
}

impl OurChunk {
    /// Gives the pages their headers.
    pub(super) fn finish(self) -> Result<EncodedLeaf> {
        const HEADER_ROOM: usize = 32;
        let capacity = self.pages.iter().map(|page| page.stored.len() + HEADER_ROOM).sum::<usize>()
            + self.dictionary.as_ref().map_or(0, |(bytes, _)| bytes.len() + HEADER_ROOM);
        let mut bytes = TrackedWrite::new(Vec::with_capacity(capacity));
        let mut writer = SerializedPageWriter::new(&mut bytes);
        let mut metadata = ColumnChunkMetaData::builder(self.leaf).set_compression(self.compression);
        let mut encodings = vec![Encoding::PLAIN, Encoding::RLE];
        let (mut encoding, mut uncompressed, mut levels, mut rows) = (Encoding::PLAIN, 0, 0, 0);
        if let Some((values, count)) = self.dictionary {
            let len = values.len();
            let page =
                Page::DictionaryPage { buf: values.into(), num_values: count as u32, encoding, is_sorted: false };
            uncompressed = writer.write_page(CompressedPage::new(page, len))?.uncompressed_size;
            metadata = metadata.set_dictionary_page_offset(Some(0));
            encoding = Encoding::RLE_DICTIONARY;
            encodings.push(encoding);
        }
        if self.sequence.is_some() {
            encoding = Encoding::DELTA_BINARY_PACKED;
            encodings[0] = encoding;
        }
        metadata = metadata.set_data_page_offset(uncompressed as i64);
        let mut offsets = OffsetIndexBuilder::new();
        for body in self.pages {
            let page = Page::DataPage {
                buf: body.stored.into(),
                num_values: body.levels as u32,
                encoding,
                def_level_encoding: Encoding::RLE,
                rep_level_encoding: Encoding::RLE,
                statistics: None,
            };
            let written = writer.write_page(CompressedPage::new(page, body.len))?;
            offsets.append_offset_and_size(written.offset as i64, written.compressed_size as i32);
            offsets.append_row_count(body.rows as i64);
            (uncompressed, levels, rows) =
                (uncompressed + written.uncompressed_size, levels + body.levels, rows + body.rows);
        }
        let bytes = Bytes::from(bytes.into_inner()?);
        if let Some(statistics) = self.statistics {
            metadata = metadata.set_statistics(statistics);
        }
        let metadata = metadata
            .set_encodings(encodings)
            .set_num_values(levels as i64)
            .set_total_compressed_size(bytes.len() as i64)
            .set_total_uncompressed_size(uncompressed as i64);
        let close = ColumnCloseResult {
            bytes_written: bytes.len() as u64,
            rows_written: rows as u64,
            metadata: metadata.build()?,
            bloom_filter: None,
            column_index: self.column_index,
            offset_index: Some(offsets.build()),
        };
        Ok(EncodedLeaf::Ours { bytes, close, has_nulls: self.has_nulls, sequence: self.sequence })
    }
}
