//! Writes one superfile, a row group at a time. The caller stores the bytes.

mod chunk;
mod flat;
mod sink;
mod vectors;

use std::ops::Range;
use std::sync::Arc;

use arrow::array::ArrayRef;
use arrow::datatypes::Schema;
use parquet::arrow::{ArrowSchemaConverter, add_encoded_arrow_schema_to_metadata};
use parquet::errors::ParquetError;
use parquet::file::properties::WriterProperties;
use parquet::file::writer::SerializedFileWriter;
use rayon::prelude::*;

use self::chunk::{EncodedColumn, encode_column};
use self::sink::{Output, Sink};
use super::directory::{Layout, StoredColumn, StoredDirectory};
use super::footer::{WRITER, footer_keys, seal};
use super::key_index::{KeyIndex, KeyValues};
use super::meta::index_memory;
use super::ranges::{Bounds, ColumnSummary};
use super::types::file_field;
use super::{
    CHECKSUM_BLOCK, Column, Definition, FieldId, FileLimits, FileMeta, IndexMeta, IndexSettings, Piece, plain_type,
    value_bytes,
};
use crate::Result;
use crate::codec::BuiltIndex;
use crate::text::{ANALYZER_VERSION, Analyzer, TextChunk, TextTotals, build_text_index};
use crate::vector::build_vector_index;

/// Text is analyzed in parallel, in pieces of about this size.
const TEXT_CHUNK_BYTES: usize = 2 << 20;
/// A row group below this size is done sooner on one thread.
const PARALLEL_BYTES: usize = 64 << 10;
/// Index bodies start at a multiple of this, so that a mapped file suits SIMD loads.
const BODY_ALIGNMENT: u64 = 64;

/// A text index that was merged from others, and covers all the rows that the file will get.
pub(crate) struct MergedText {
    pub(crate) field: FieldId,
    pub(crate) index: BuiltIndex,
    pub(crate) totals: TextTotals,
}

/// Builds a superfile on the rayon pool, and hands its bytes to an output as they are ready.
pub(crate) struct FileWriter {
    definition: Definition,
    parquet: SerializedFileWriter<Sink>,
    /// For each of the definition's stored columns.
    columns: Vec<ColumnState>,
    row_id_codes: Vec<u64>,
    primary_key_codes: Vec<u64>,
    rows: u32,
}

struct ColumnState {
    stored: StoredColumn,
    summary: ColumnSummary,
    index: IndexState,
}

enum IndexState {
    None,
    Text(Analyzer, Vec<TextChunk>),
    Merged(MergedText),
    Vectors(Vec<ArrayRef>),
}

impl FileWriter {
    /// Text columns are analyzed unless `merged` has their index.
    pub(crate) fn new(definition: &Definition, mut merged: Vec<MergedText>) -> Result<Self> {
        let schema = Schema::new(definition.stored_columns().map(file_field).collect::<Vec<_>>());
        let created_by = format!("{WRITER} version {}", env!("CARGO_PKG_VERSION"));
        let mut properties = WriterProperties::builder().set_created_by(created_by).build();
        add_encoded_arrow_schema_to_metadata(&schema, &mut properties);
        let schema = ArrowSchemaConverter::new().convert(&schema)?.root_schema_ptr();
        let state = |column: &Column| {
            let index = match (&column.index, merged.iter().position(|text| text.field == column.id)) {
                (_, Some(at)) => IndexState::Merged(merged.swap_remove(at)),
                (Some(IndexSettings::Text(settings)), _) => IndexState::Text(Analyzer::new(settings)?, Vec::new()),
                (Some(IndexSettings::Vector(_)), _) => IndexState::Vectors(Vec::new()),
                (None, _) => IndexState::None,
            };
            let (field, layout) = (column.id, Layout::of(&plain_type(column.field.data_type())));
            let summary = ColumnSummary { field, nulls: 0, bytes: 0, bounds: None };
            Ok(ColumnState { stored: StoredColumn { field, layout, leaves: Vec::new() }, summary, index })
        };
        Ok(Self {
            columns: definition.stored_columns().map(state).collect::<Result<_>>()?,
            definition: definition.clone(),
            parquet: SerializedFileWriter::new(Sink::default(), schema, Arc::new(properties))?,
            row_id_codes: Vec::new(),
            primary_key_codes: Vec::new(),
            rows: 0,
        })
    }

    pub(crate) fn rows(&self) -> u32 {
        self.rows
    }

    /// How full the file is: it should be finished once this reaches 1.
    pub(crate) fn fill(&self, limits: &FileLimits) -> f64 {
        let (mut text_bytes, mut text_memory, mut vector_bytes) = (0, 0, 0);
        for ColumnState { summary, index, .. } in &self.columns {
            match index {
                IndexState::Text(_, chunks) => {
                    text_bytes += summary.bytes;
                    text_memory += chunks.iter().map(|chunk| chunk.peak_bytes() as u64).sum::<u64>();
                }
                IndexState::Vectors(_) => vector_bytes += summary.bytes,
                IndexState::None | IndexState::Merged(_) => {}
            }
        }
        // The estimate that compaction goes by, unless this text needs more than it allows for.
        let estimate = index_memory(self.rows, text_bytes, vector_bytes);
        let memory = estimate.max(index_memory(self.rows, 0, vector_bytes) + text_memory);
        let indexes = text_bytes / 2 + vector_bytes / 8;
        limits.fill_of(self.parquet.bytes_written() as u64 + indexes, self.rows, memory)
    }

    /// Adds a row group: an array for each of the definition's stored columns, of its [`plain_type`].
    /// There is at least one row, NOT NULL holds, and the vectors have been checked.
    pub(crate) fn append(&mut self, arrays: &[ArrayRef], output: Output<'_>) -> Result<()> {
        let columns: Vec<_> = self.definition.stored_columns().cloned().collect();
        let bytes: Vec<_> = arrays.iter().map(|array| value_bytes(array)).collect();
        let parallel = bytes.iter().sum::<usize>() >= PARALLEL_BYTES;
        let grain = if parallel { 1 } else { usize::MAX };
        let encode = |(column, array)| encode_column(column, array);
        let encoded = columns.par_iter().zip(arrays).with_min_len(grain).map(encode).collect::<Result<Vec<_>>>()?;

        let mut texts = Vec::new();
        for (at, state) in self.columns.iter_mut().enumerate() {
            state.summary.bytes += bytes[at] as u64;
            state.summary.nulls += arrays[at].logical_null_count() as u32;
            match &mut state.index {
                IndexState::Text(analyzer, _) => {
                    texts.extend(pieces(&arrays[at], bytes[at]).map(|piece| (at, analyzer.clone(), piece)));
                }
                IndexState::Vectors(held) => held.push(arrays[at].clone()),
                IndexState::None | IndexState::Merged(_) => {}
            }
        }
        // The pool analyzes while this thread writes, which may wait for the disk or the network.
        let mut chunks = Ok(Vec::new());
        let mut analyze = || {
            let analyze = |(at, analyzer, piece): &(_, _, ArrayRef)| Ok((*at, TextChunk::analyze(analyzer, piece)?));
            chunks = texts.par_iter().with_min_len(grain).with_max_len(grain).map(analyze).collect::<Result<Vec<_>>>();
        };
        rayon::in_place_scope(|scope| {
            if parallel {
                scope.spawn(move |_| analyze());
            } else {
                analyze();
            }
            self.add_keys(&columns, arrays)?;
            self.write_row_group(encoded, output)
        })?;
        for (at, chunk) in chunks? {
            if let IndexState::Text(_, chunks) = &mut self.columns[at].index {
                chunks.push(chunk);
            }
        }
        self.rows += arrays[0].len() as u32;
        Ok(())
    }

    fn add_keys(&mut self, columns: &[Column], arrays: &[ArrayRef]) -> Result<()> {
        let array_of = |id: &FieldId| columns.iter().position(|column| column.id == *id).map(|at| &arrays[at]);
        let keys = [
            (&[FieldId::ROW_ID][..], &mut self.row_id_codes),
            (self.definition.primary_key(), &mut self.primary_key_codes),
        ];
        for (key, codes) in keys {
            codes.extend(KeyValues::new(key.iter().filter_map(array_of))?.codes().map(Option::unwrap_or_default));
        }
        Ok(())
    }

    fn write_row_group(&mut self, encoded: Vec<EncodedColumn>, output: Output<'_>) -> Result<()> {
        let mut offset = self.parquet.bytes_written() as u64;
        let mut row_group = self.parquet.next_row_group()?;
        for (state, EncodedColumn { leaves, bounds }) in self.columns.iter_mut().zip(encoded) {
            state.summary.bounds = Bounds::union(state.summary.bounds.take(), bounds);
            state.stored.leaves.resize_with(leaves.len(), Vec::new);
            for (stored, leaf) in state.stored.leaves.iter_mut().zip(leaves) {
                stored.push(leaf.append_to(&mut row_group, &mut offset, self.rows)?);
            }
        }
        row_group.close()?;
        self.drain(output)
    }

    fn drain(&mut self, output: Output<'_>) -> Result<()> {
        self.parquet.flush().map_err(ParquetError::from)?;
        self.parquet.inner_mut().drain_blocks(output)
    }

    /// Appends bytes that are not Parquet's, at a multiple of `alignment`.
    fn put<B: AsRef<[u8]>>(
        &mut self,
        parts: impl IntoIterator<Item = B>,
        alignment: u64,
        output: Output<'_>,
    ) -> Result<Range<u64>> {
        let position = self.parquet.bytes_written() as u64;
        let start = position.next_multiple_of(alignment);
        let mut write = |bytes: &[u8]| {
            bytes.chunks(sink::DRAIN_BYTES).try_for_each(|slice| {
                self.parquet.write_all(slice).map_err(ParquetError::from)?;
                self.drain(output)
            })
        };
        write(&vec![0; (start - position) as usize])?;
        parts.into_iter().try_for_each(|part| write(part.as_ref()))?;
        Ok(start..self.parquet.bytes_written() as u64)
    }

    /// Builds the indexes and writes the rest of the file.
    pub(crate) fn finish(mut self, output: Output<'_>) -> Result<FileMeta> {
        let definition = self.definition.clone();
        let mut meta = FileMeta { rows: self.rows, analyzer_version: ANALYZER_VERSION, ..FileMeta::default() };
        // No block holds both pages and an index, so that damage to an index spares the rows.
        let mut alignment = CHECKSUM_BLOCK;
        let mut put_body = |writer: &mut Self, parts: Vec<Vec<u8>>| {
            writer.put(parts, std::mem::replace(&mut alignment, BODY_ALIGNMENT), output)
        };
        let (mut stored_columns, mut summaries) = (Vec::new(), Vec::new());
        let (mut text_heads, mut vector_heads) = (Vec::new(), Vec::new());
        for (column, state) in definition.stored_columns().zip(std::mem::take(&mut self.columns)) {
            let ColumnState { mut stored, summary, index } = state;
            let (field, head) = (column.id, Piece::default());
            let text = match (index, &column.index) {
                (IndexState::Text(_, chunks), Some(IndexSettings::Text(settings))) => {
                    Some(build_text_index(settings, chunks)?)
                }
                (IndexState::Merged(MergedText { index, totals, .. }), _) => Some((index, totals)),
                (IndexState::Vectors(arrays), Some(IndexSettings::Vector(settings))) => {
                    stored.layout = vectors::layout(&arrays);
                    let (index, summary) = build_vector_index(settings, &arrays)?;
                    drop(arrays);
                    meta.vectors.push(IndexMeta { field, body: put_body(&mut self, index.body)?, head, summary });
                    vector_heads.push(index.head);
                    None
                }
                _ => None,
            };
            if let Some((index, summary)) = text {
                meta.text.push(IndexMeta { field, body: put_body(&mut self, index.body)?, head, summary });
                text_heads.push(index.head);
            }
            stored_columns.push(stored);
            summaries.push(summary);
        }
        meta.columns = summaries.into();

        let (row_id_codes, key_codes) =
            (std::mem::take(&mut self.row_id_codes), std::mem::take(&mut self.primary_key_codes));
        let mut key_index = |codes| KeyIndex::build(codes, |bytes| Ok(put_body(&mut self, vec![bytes])?.start));
        let row_ids = key_index(row_id_codes)?;
        let primary_key = (!definition.primary_key().is_empty()).then(|| key_index(key_codes)).transpose()?;

        // Heads lie beside the directory, so that one request can open the file.
        let vector_pieces = meta.vectors.iter_mut().map(|index| &mut index.head).zip(vector_heads);
        for (piece, head) in vector_pieces.chain(meta.text.iter_mut().map(|index| &mut index.head).zip(text_heads)) {
            *piece = Piece::of(self.put([&head], 1, output)?.start, &head);
        }
        let directory = StoredDirectory { rows: self.rows, columns: stored_columns, row_ids, primary_key };
        self.finish_tail(&directory, meta, output)
    }

    fn finish_tail(mut self, directory: &StoredDirectory, mut meta: FileMeta, output: Output<'_>) -> Result<FileMeta> {
        self.drain(output)?;
        let directory = directory.encode(&self.parquet.inner().block_checksums())?;
        meta.directory = Piece::of(self.parquet.bytes_written() as u64, &directory);
        self.parquet.write_all(&directory).map_err(ParquetError::from)?;
        footer_keys(&self.definition, &meta)?.into_iter().for_each(|key| self.parquet.append_key_value_metadata(key));
        let (rest_at, mut rest) = self.parquet.into_inner()?.into_rest();
        let tail_at = meta.directory.range().end;
        meta.tail = seal(&mut rest[(tail_at - rest_at) as usize..], tail_at)?;
        meta.size = meta.tail.range().end;
        output(&rest)?;
        Ok(meta)
    }
}

/// Cuts a text column of `bytes` into pieces of about [`TEXT_CHUNK_BYTES`].
fn pieces(array: &ArrayRef, bytes: usize) -> impl Iterator<Item = ArrayRef> {
    let step = array.len().div_ceil(bytes.div_ceil(TEXT_CHUNK_BYTES).max(1)).max(1);
    (0..array.len()).step_by(step).map(move |start| array.slice(start, step.min(array.len() - start)))
}
