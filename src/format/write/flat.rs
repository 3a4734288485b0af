//! Encodes numbers, strings and binaries as pages that can be read one value at a time.
//!
//! ```text
//! page = [length: u32 | definition levels: one run] | values
//! values = plain ones, or a sequence, or (bit width: u8 | dictionary indexes: one run)
//! ```

use std::ops::Range;

use arrow::array::{Array, ArrayRef};
use arrow::buffer::{Buffer, NullBuffer};
use arrow::datatypes::DataType;
use foldhash::HashMap;
use parquet::basic::{BoundaryOrder, Compression, Type};
use parquet::file::metadata::ColumnIndexBuilder;
use parquet::file::page_index::column_index::ColumnIndexMetaData;
use parquet::file::statistics::{Statistics, ValueStatistics};
use parquet::schema::types::ColumnDescPtr;
use rayon::prelude::*;

use super::chunk::{EncodedColumn, OurChunk, PAGE_BYTES, PageBody};
use crate::format::OrderedValues;
use crate::format::ordered::{End, fixed_width_bytes, native_bound};
use crate::format::ranges::{BOUND_BYTES, Bounds};
use crate::format::runs::{put_levels, put_repeated, put_run};
use crate::format::sequence::Sequence;
use crate::{Error, Result};

const MAX_PAGE_ROWS: usize = 8192;
/// A page of fewer strings grows to twice the usual size: prose then compresses 6% better.
const SHORT_PAGE_ROWS: usize = 128;
/// Fetching a value costs its dictionary too, so only small ones are used.
const MAX_DICTIONARY_BYTES: usize = 16 << 10;
/// Parquet counts a page's bytes in 31 bits, and LZ4 may add a little.
const MAX_VALUE_BYTES: usize = 2000 << 20;
/// Strings longer than this on average get no bounds for each page, which would swell the footer.
const LONG_STRING_BYTES: usize = 32;

enum Values {
    Fixed {
        bytes: Buffer,
        width: usize,
    },
    Sequence(Sequence),
    Plain,
    /// The index of each row's value; 0 for NULL.
    Indexed {
        indexes: Vec<u16>,
        width: u8,
    },
}

struct Encoder<'a> {
    values: Values,
    ordered: &'a OrderedValues,
    nulls: Option<&'a NullBuffer>,
    optional: bool,
}

pub(super) fn encode(leaf: ColumnDescPtr, array: &ArrayRef) -> Result<EncodedColumn> {
    let (data_type, ordered) = (array.data_type(), OrderedValues::new(array)?);
    let (values, dictionary) = match data_type.primitive_width() {
        Some(width) => {
            let bytes = fixed_width_bytes(array);
            let sequence = Sequence::of(&bytes, width).filter(|_| !data_type.is_floating() && array.null_count() == 0);
            (sequence.map_or(Values::Fixed { bytes, width }, Values::Sequence), None)
        }
        None => small_dictionary(&ordered).map_or((Values::Plain, None), |(values, entries)| (values, Some(entries))),
    };
    let nulls = array.nulls().filter(|nulls| nulls.null_count() > 0);
    let encoder = Encoder { values, ordered: &ordered, nulls, optional: leaf.max_def_level() > 0 };
    let cuts = encoder.cuts();
    let page =
        |scratch: &mut Scratch, rows: &Range<usize>| Ok((encoder.page(rows, scratch)?, ordered.bounds(rows.clone())));
    let pages: Result<Vec<_>> = cuts.par_iter().with_min_len(16).map_init(Scratch::default, page).collect();
    let (pages, page_bounds): (Vec<_>, Vec<_>) = pages?.into_iter().unzip();

    let extremes = page_bounds.iter().flatten().copied().reduce(|a, b| (a.0.min(b.0), a.1.max(b.1)));
    let is_plain = matches!(encoder.values, Values::Plain);
    let is_long = is_plain && pages.iter().map(|page| page.len).sum::<usize>() > array.len() * LONG_STRING_BYTES;
    let page_nulls = cuts.iter().map(|rows| encoder.null_count(rows));
    let chunk = OurChunk {
        statistics: Some(statistics(leaf.physical_type(), data_type, extremes, array.null_count())),
        column_index: match is_long {
            true => None,
            false => column_index(leaf.physical_type(), data_type, page_bounds.into_iter().zip(page_nulls)),
        },
        leaf,
        compression: if is_plain { Compression::LZ4_RAW } else { Compression::UNCOMPRESSED },
        dictionary,
        sequence: if let Values::Sequence(sequence) = encoder.values { Some(sequence) } else { None },
        pages,
        has_nulls: nulls.is_some(),
    };
    Ok(EncodedColumn { leaves: vec![chunk.finish()?], bounds: extremes.map(|bounds| Bounds::new(data_type, bounds)) })
}

fn put_plain(out: &mut Vec<u8>, value: &[u8]) {
    out.extend_from_slice(&(value.len() as u32).to_le_bytes());
    out.extend_from_slice(value);
}

/// The rows as indexes into a dictionary, and its bytes and entry count, if that is small and saves space.
fn small_dictionary(values: &OrderedValues) -> Option<(Values, (Vec<u8>, usize))> {
    let (mut known, mut entries, mut indexes) = (HashMap::default(), Vec::new(), Vec::new());
    let mut last = None;
    for row in 0..values.len() {
        let index = match (values.get(row), last) {
            (None, _) => 0,
            (Some(value), Some((same, index))) if value == same => index,
            (Some(value), _) => {
                if value.len() > MAX_DICTIONARY_BYTES {
                    return None;
                }
                let next = known.len() as u16;
                let index = *known.entry(value).or_insert_with(|| {
                    put_plain(&mut entries, value);
                    next
                });
                if entries.len() > MAX_DICTIONARY_BYTES || known.len() > values.len() / 4 {
                    return None;
                }
                last = Some((value, index));
                index
            }
        };
        indexes.push(index);
    }
    let width = known.len().checked_sub(1)?.max(1).ilog2() as u8 + 1;
    Some((Values::Indexed { indexes, width }, (entries, known.len())))
}

#[derive(Default)]
struct Scratch {
    body: Vec<u8>,
    compressed: Vec<u8>,
}

impl Encoder<'_> {
    /// The rows of each page.
    fn cuts(&self) -> Vec<Range<usize>> {
        let rows = self.ordered.len();
        let every = |step: usize| (0..rows).step_by(step).map(|start| start..rows.min(start + step)).collect();
        match self.values {
            Values::Fixed { width, .. } => return every(PAGE_BYTES / width),
            Values::Sequence(_) | Values::Indexed { .. } => return every(MAX_PAGE_ROWS),
            Values::Plain => {}
        }
        let (mut cuts, mut start, mut bytes) = (Vec::new(), 0, 0);
        for row in 0..rows {
            let len = self.ordered.get(row).map_or(0, |value| 4 + value.len());
            let is_full = (bytes >= PAGE_BYTES && row - start >= SHORT_PAGE_ROWS) || row - start == MAX_PAGE_ROWS;
            // A large value starts a page, so that the small ones before it stay cheap to fetch.
            if is_full || (row > start && bytes + len > 2 * PAGE_BYTES) {
                cuts.push(start..row);
                (start, bytes) = (row, 0);
            }
            bytes += len;
        }
        cuts.push(start..rows);
        cuts
    }

    fn null_count(&self, rows: &Range<usize>) -> usize {
        self.nulls.map_or(0, |nulls| nulls.slice(rows.start, rows.len()).null_count())
    }

    fn page(&self, rows: &Range<usize>, Scratch { body, compressed }: &mut Scratch) -> Result<PageBody> {
        let is_valid = |row: &usize| self.nulls.is_none_or(|nulls| nulls.is_valid(*row));
        let has_nulls = self.null_count(rows) > 0;
        body.clear();
        if self.optional {
            put_levels(body, |out| match has_nulls {
                true => put_run(out, &rows.clone().map(|row| is_valid(&row).into()).collect::<Vec<_>>(), 1),
                false => put_repeated(out, rows.len(), 1, 1),
            });
        }
        let valid = rows.clone().filter(is_valid);
        match &self.values {
            &Values::Fixed { ref bytes, width } if has_nulls => {
                valid.for_each(|row| body.extend_from_slice(&bytes[row * width..][..width]));
            }
            Values::Fixed { bytes, width } => body.extend_from_slice(&bytes[rows.start * width..rows.end * width]),
            Values::Sequence(sequence) => sequence.put_page(body, rows),
            Values::Indexed { indexes, width } => {
                body.push(*width);
                put_run(body, &valid.map(|row| indexes[row]).collect::<Vec<_>>(), *width);
            }
            Values::Plain => {
                rows.clone().filter_map(|row| self.ordered.get(row)).for_each(|value| put_plain(body, value))
            }
        }
        let stored = if let Values::Plain = self.values {
            if body.len() > MAX_VALUE_BYTES {
                return Err(Error::invalid(format!("a value is larger than the limit of {MAX_VALUE_BYTES} bytes")));
            }
            compressed.resize(compressed.len().max(lz4_flex::block::get_maximum_output_size(body.len())), 0);
            let len = lz4_flex::block::compress_into(body, compressed).map_err(Error::invalid)?;
            compressed[..len].to_vec()
        } else {
            body.clone()
        };
        Ok(PageBody { stored, len: body.len(), rows: rows.len(), levels: rows.len() })
    }
}

type Extremes<'a> = (&'a [u8], &'a [u8]);

/// Bounds as Parquet stores them. There are none beside a NaN: Parquet's would leave it out, and a
/// reader that sorts NaN last would then skip rows that match.
fn plain_bounds(data_type: &DataType, extremes: Extremes<'_>) -> Option<(Vec<u8>, Vec<u8>)> {
    let Bounds { min, max } = Bounds::new(data_type, extremes);
    Some((native_bound(data_type, &min, End::Least)?, native_bound(data_type, &max?, End::Greatest)?))
}

fn statistics(physical: Type, data_type: &DataType, extremes: Option<Extremes<'_>>, nulls: usize) -> Statistics {
    fn typed<T>(
        bounds: Option<(Vec<u8>, Vec<u8>)>,
        nulls: usize,
        exact: (bool, bool),
        parse: impl Fn(Vec<u8>) -> Option<T>,
    ) -> ValueStatistics<T> {
        let (min, max) = bounds.and_then(|(min, max)| parse(min).zip(parse(max))).unzip();
        let known = min.is_some();
        let statistics = ValueStatistics::new(min, max, None, Some(nulls as u64), false);
        statistics.with_min_is_exact(known && exact.0).with_max_is_exact(known && exact.1)
    }
    let bounds = extremes.and_then(|extremes| plain_bounds(data_type, extremes));
    // A float's zero is widened to cover both signs, and a long string is cut.
    let is_exact = |bound: &[u8]| bound.len() <= BOUND_BYTES && !data_type.is_floating();
    let exact = extremes.map_or((false, false), |(min, max)| (is_exact(min), is_exact(max)));
    match physical {
        Type::INT32 => typed(bounds, nulls, exact, |bytes| Some(i32::from_le_bytes(bytes.try_into().ok()?))).into(),
        Type::INT64 => typed(bounds, nulls, exact, |bytes| Some(i64::from_le_bytes(bytes.try_into().ok()?))).into(),
        Type::FLOAT => typed(bounds, nulls, exact, |bytes| Some(f32::from_le_bytes(bytes.try_into().ok()?))).into(),
        Type::DOUBLE => typed(bounds, nulls, exact, |bytes| Some(f64::from_le_bytes(bytes.try_into().ok()?))).into(),
        _ => Statistics::ByteArray(typed(bounds, nulls, exact, |bytes| Some(bytes.into()))),
    }
}

/// From each page's extremes and NULL count; `None` unless every page has bounds or only NULLs.
fn column_index<'a>(
    physical: Type,
    data_type: &DataType,
    pages: impl Iterator<Item = (Option<Extremes<'a>>, usize)>,
) -> Option<ColumnIndexMetaData> {
    let mut index = ColumnIndexBuilder::new(physical);
    index.set_boundary_order(BoundaryOrder::UNORDERED);
    for (extremes, nulls) in pages {
        let (min, max) = match extremes {
            Some(extremes) => plain_bounds(data_type, extremes)?,
            None => Default::default(),
        };
        index.append(extremes.is_none(), min, max, nulls as i64);
    }
    index.build().ok()
}
