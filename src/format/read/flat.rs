//! Decodes the pages that we encode ourselves: numbers, strings, binaries and vectors.
//!
//! Values are gathered without their NULLs, and spread out at the end if there were any.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{
    ArrayData, ArrayRef, BooleanBufferBuilder, FixedSizeListArray, LargeBinaryArray, LargeStringArray, UInt32Array,
    make_array, new_null_array,
};
use arrow::buffer::{Buffer, MutableBuffer, NullBuffer, OffsetBuffer};
use arrow::compute::{CastOptions, cast_with_options, take};
use arrow::datatypes::DataType;

use super::Slots;
use super::page::{Body, RawPage};
use crate::codec::{ByteReader, Source};
use crate::format::directory::{ColumnPages, Layout, Leaf};
use crate::format::runs::Run;
use crate::format::{Column, Rows};
use crate::{Error, Result};

/// From this many rows on, a chunk's dictionary is decoded once and indexed, not copied from.
const MANY_ROWS: usize = 512;
/// The most memory that is reserved on the directory's word alone.
const MAX_RESERVED_BYTES: usize = 256 << 20;

/// Which of the rows read so far have a value.
struct Presence {
    /// `None` while all do.
    bits: Option<BooleanBufferBuilder>,
    rows: usize,
}

impl Presence {
    fn new() -> Self {
        Self { bits: None, rows: 0 }
    }

    /// Notes the rows at `span` of `levels`.
    #[inline]
    fn append(&mut self, levels: Run<'_>, span: Range<usize>) {
        let (before, len) = (self.rows, span.len());
        self.rows += len;
        if self.bits.is_none() && matches!(levels, Run::Repeated(1)) {
            return;
        }
        let bits = self.bits.get_or_insert_with(|| {
            let mut bits = BooleanBufferBuilder::new(before + len);
            bits.append_n(before, true);
            bits
        });
        match levels {
            Run::Repeated(level) => bits.append_n(len, level != 0),
            Run::Packed { bytes, .. } => bits.append_packed_range(span, bytes),
        }
    }

    /// Notes some rows of a page, and calls `values` with the places of their values among the page's.
    fn append_page(
        &mut self,
        levels: Run<'_>,
        spans: impl Iterator<Item = Range<usize>>,
        mut values: impl FnMut(Range<usize>) -> Result<()>,
    ) -> Result<()> {
        let (mut row, mut place) = (0, 0);
        for span in spans {
            let start = place + levels.count_ones(row..span.start);
            (row, place) = (span.end, start + levels.count_ones(span.clone()));
            self.append(levels, span);
            values(start..place)?;
        }
        Ok(())
    }

    /// The column: `values`, or those that `keys` pick, with NULLs between them.
    fn spread(self, values: ArrayRef, keys: Option<Vec<u32>>) -> Result<ArrayRef> {
        let nulls = self.bits.map(|mut bits| NullBuffer::new(bits.finish())).filter(|nulls| nulls.null_count() > 0);
        let keys = match (keys, &nulls) {
            (None, None) => return Ok(values),
            (_, Some(nulls)) if nulls.null_count() == nulls.len() => {
                return Ok(new_null_array(values.data_type(), self.rows));
            }
            (Some(keys), None) => keys,
            (keys, Some(nulls)) => {
                let mut spread = vec![0; self.rows];
                for (place, row) in nulls.valid_indices().enumerate() {
                    spread[row] = keys.as_ref().map_or(place as u32, |keys| keys[place]);
                }
                spread
            }
        };
        Ok(take(&values, &UInt32Array::new(keys.into(), nulls), None)?)
    }
}

/// Copies a page's definition levels to `bytes`, and returns them and where the values start.
fn read_levels<'a>(
    body: &mut Body<'_>,
    column: &Column,
    rows: usize,
    bytes: &'a mut Vec<u8>,
) -> Result<(Run<'a>, usize)> {
    if !column.field.is_nullable() {
        return Ok((Run::Repeated(1), 0));
    }
    let len = body.length_at(0)?;
    bytes.clear();
    bytes.extend_from_slice(body.get(4, len)?);
    Ok((Run::parse(bytes, rows, 1)?, 4 + len))
}

fn mismatch(column: &Column) -> Error {
    Error::corrupt(format!("the pages of column '{}' do not fit its type", column.name()))
}

pub(super) fn converted(values: ArrayRef, column: &Column) -> Result<ArrayRef> {
    if values.data_type() == column.field.data_type() {
        return Ok(values);
    }
    Ok(cast_with_options(&values, column.field.data_type(), &CastOptions { safe: false, ..Default::default() })?)
}

/// Reads numbers or vectors.
pub(super) fn read_fixed(
    source: &dyn Source,
    column: &Column,
    pages: &ColumnPages,
    rows: &Rows<'_>,
) -> Result<ArrayRef> {
    let slots = Slots::of(&pages.layout, column).ok_or_else(|| mismatch(column))?;
    let leaf = &pages.leaves[0];
    let mut bytes = MutableBuffer::new(rows.len().saturating_mul(slots.width).min(MAX_RESERVED_BYTES));
    let (mut presence, mut level_bytes) = (Presence::new(), Vec::new());
    for (page, part) in leaf.pages_of(rows) {
        if let (Some(sequence), Layout::Fixed) = (page.chunk.sequence, &pages.layout) {
            presence.append(Run::Repeated(1), 0..part.len());
            part.spans(0).for_each(|span| sequence.read(&mut bytes, span, slots.width));
            continue;
        }
        if slots.addresses(&page) {
            for span in part.spans(0) {
                let range = slots.bytes_of(&page, span.clone())?;
                presence.append(slots.present.unwrap_or(Run::Repeated(1)), span);
                if !range.is_empty() {
                    bytes.extend_from_slice(source.read(range)?);
                }
            }
            continue;
        }
        let mut body = Body::Whole(RawPage::parse(source.read(page.bytes)?, false)?.stored());
        let (levels, start) = read_levels(&mut body, column, page.rows.len(), &mut level_bytes)?;
        presence.append_page(levels, part.spans(page.rows.start), |places| {
            bytes.extend_from_slice(body.get(start + places.start * slots.width, places.len() * slots.width)?);
            Ok(())
        })?;
    }
    let numbers = |data_type: &DataType, width: usize| {
        let data = ArrayData::builder(data_type.clone()).len(bytes.len() / width).add_buffer(bytes.into());
        data.build().map(make_array)
    };
    let values = match (&pages.layout, column.field.data_type()) {
        (Layout::Fixed, data_type) => numbers(data_type, slots.width)?,
        (Layout::Vectors { dimensions: 0, .. }, data_type) => return Ok(new_null_array(data_type, rows.len())),
        (
            &Layout::Vectors { dimensions: dimensions @ ..=0x7fff_ffff, element_bytes, .. },
            DataType::FixedSizeList(item, _) | DataType::List(item) | DataType::LargeList(item),
        ) if item.data_type().primitive_width() == Some(element_bytes.into()) => {
            let elements = numbers(item.data_type(), element_bytes.into())?;
            converted(Arc::new(FixedSizeListArray::try_new(item.clone(), dimensions as i32, elements, None)?), column)?
        }
        _ => return Err(mismatch(column)),
    };
    presence.spread(values, None)
}

/// Strings or binaries, end to end.
struct Entries {
    offsets: Vec<i64>,
    bytes: Vec<u8>,
}

impl Entries {
    #[inline]
    fn push(&mut self, value: &[u8]) {
        self.bytes.extend_from_slice(value);
        self.offsets.push(self.bytes.len() as i64);
    }

    fn len(&self) -> u32 {
        self.offsets.len() as u32 - 1
    }

    fn finish(mut self, column: &Column) -> Result<ArrayRef> {
        // A long first value reserves too much, and memory limits count capacity.
        self.bytes.shrink_to(2 * self.bytes.len());
        let (offsets, bytes) = (OffsetBuffer::new(self.offsets.into()), self.bytes.into());
        let values: ArrayRef = match column.field.data_type() {
            DataType::Binary | DataType::LargeBinary | DataType::BinaryView => {
                Arc::new(LargeBinaryArray::try_new(offsets, bytes, None)?)
            }
            _ => Arc::new(strings(offsets, bytes).ok_or_else(|| mismatch(column))?),
        };
        converted(values, column)
    }
}

/// `None` unless every value is UTF-8. Arrow's own check takes longer than inflating does, for text that is not ASCII.
#[expect(unsafe_code)]
fn strings(offsets: OffsetBuffer<i64>, bytes: Buffer) -> Option<LargeStringArray> {
    let text = simdutf8::basic::from_utf8(&bytes).ok()?;
    let is_valid = offsets.iter().all(|&offset| text.is_char_boundary(offset as usize));
    // SAFETY: the bytes are UTF-8, and each offset lies within them, between two characters. An `OffsetBuffer`
    // ascends from zero or more, and there are no NULLs to count.
    is_valid.then(|| unsafe { LargeStringArray::new_unchecked(offsets, bytes, None) })
}

fn read_dictionary(page: &[u8]) -> Result<Vec<&[u8]>> {
    let page = RawPage::parse(page, false)?;
    let mut reader = ByteReader::new(page.stored());
    let entry = |_| {
        let len = u32::from_le_bytes(reader.arrays(1)?[0]);
        reader.take(len as usize)
    };
    (0..page.values).map(entry).collect()
}

/// Reads strings or binaries.
pub(super) fn read_bytes(source: &dyn Source, column: &Column, leaf: &Leaf, rows: &Rows<'_>) -> Result<ArrayRef> {
    let mut entries = Entries { offsets: Vec::with_capacity(rows.len().min(1 << 16) + 1), bytes: Vec::new() };
    entries.offsets.push(0);
    // The entry of each value, unless they are the same sequence.
    let keyed = rows.len() >= MANY_ROWS && leaf.pages_of(rows).any(|(page, _)| page.chunk.dictionary().is_some());
    let mut keys = Vec::with_capacity(if keyed { rows.len() } else { 0 });
    let (mut presence, mut level_bytes, mut scratch) = (Presence::new(), Vec::new(), Vec::new());
    let (mut dictionary, mut dictionary_chunk, mut first_entry) = (Vec::new(), None, 0);
    for (page, part) in leaf.pages_of(rows) {
        let raw = RawPage::parse(source.read(page.bytes)?, page.chunk.compressed)?;
        let share = (part.extent().end - page.rows.start) as f32 / page.rows.len() as f32;
        let mut body = raw.body(&mut scratch, share)?;
        let (levels, start) = read_levels(&mut body, column, page.rows.len(), &mut level_bytes)?;
        let spans = part.spans(page.rows.start);

        let Some(dictionary_page) = page.chunk.dictionary() else {
            let (before, mut at, mut place) = (entries.len(), start, 0);
            presence.append_page(levels, spans, |places| {
                while place < places.end {
                    let len = body.length_at(at)?;
                    if place >= places.start {
                        let value = body.get(at + 4, len)?;
                        if entries.len() == 0 && rows.len() < MANY_ROWS {
                            // Growing would copy long values again and again.
                            entries.bytes.reserve(rows.len().saturating_mul(len + len / 4).min(MAX_RESERVED_BYTES));
                        }
                        entries.push(value);
                    }
                    (at, place) = (at + 4 + len, place + 1);
                }
                Ok(())
            })?;
            if keyed {
                keys.extend(before..entries.len());
            }
            continue;
        };

        if dictionary_chunk.replace(page.chunk) != Some(page.chunk) {
            (dictionary, first_entry) = (read_dictionary(source.read(dictionary_page)?)?, entries.len());
            dictionary.iter().filter(|_| keyed).for_each(|value| entries.push(value));
        }
        let (&width, indexes) =
            raw.stored().get(start..).and_then(<[u8]>::split_first).ok_or_else(|| mismatch(column))?;
        let indexes = Run::parse(indexes, levels.count_ones(0..page.rows.len()), width)?;
        let before = keys.len();
        presence.append_page(levels, spans, |places| {
            indexes.read(places, &mut keys);
            Ok(())
        })?;
        if keys[before..].iter().copied().max().is_some_and(|key| key as usize >= dictionary.len()) {
            return Err(mismatch(column));
        }
        if keyed {
            keys[before..].iter_mut().for_each(|key| *key += first_entry);
        } else {
            keys.drain(..).for_each(|key| entries.push(dictionary[key as usize]));
        }
    }
    presence.spread(entries.finish(column)?, keyed.then_some(keys))
}
