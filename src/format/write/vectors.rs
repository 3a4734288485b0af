//! Encodes an indexed vector column as a Parquet list whose floats can be read by byte offset.
//!
//! ```text
//! page = length: u32 | repetition levels | length: u32 | definition levels | the floats of each non-NULL row
//! ```

use std::ops::Range;

use arrow::array::{Array, ArrayRef, AsArray};
use arrow::datatypes::DataType;
use parquet::basic::Compression;
use parquet::schema::types::ColumnDescPtr;

use super::chunk::{EncodedLeaf, OurChunk, PageBody};
use crate::Result;
use crate::format::directory::Layout;
use crate::format::ordered::fixed_width_bytes;
use crate::format::runs::{put_levels, put_repeated};

/// A row is read by its offset whatever the page's size, so these are large: the directory stays small.
const PAGE_BYTES: usize = 256 << 10;
/// Bounds the NULLs that are counted to find a row.
const MAX_PAGE_ROWS: usize = 2048;

/// The elements of a list array of any kind.
fn elements(lists: &dyn Array) -> &ArrayRef {
    match lists.data_type() {
        DataType::List(_) => lists.as_list::<i32>().values(),
        DataType::LargeList(_) => lists.as_list::<i64>().values(),
        _ => lists.as_fixed_size_list().values(),
    }
}

/// Where a row lies among the [`elements`]; `None` if it is NULL.
fn span(lists: &dyn Array, row: usize) -> Option<Range<usize>> {
    lists.is_valid(row).then(|| match lists.data_type() {
        DataType::List(_) => {
            let offsets = lists.as_list::<i32>().offsets();
            offsets[row] as usize..offsets[row + 1] as usize
        }
        DataType::LargeList(_) => {
            let offsets = lists.as_list::<i64>().offsets();
            offsets[row] as usize..offsets[row + 1] as usize
        }
        _ => {
            let len = lists.as_fixed_size_list().value_length() as usize;
            row * len..(row + 1) * len
        }
    })
}

fn element_bytes(lists: &dyn Array) -> usize {
    elements(lists).data_type().primitive_width().unwrap_or(0)
}

/// The length of the first vector, which all share.
fn dimensions(lists: &dyn Array) -> Option<usize> {
    (0..lists.len()).find_map(|row| span(lists, row)).map(|span| span.len())
}

/// The directory's description of a file's vectors.
pub(super) fn layout(arrays: &[ArrayRef]) -> Layout {
    let mut present = Vec::new();
    if arrays.iter().any(|array| array.null_count() > 0) {
        let rows = arrays.iter().flat_map(|array| (0..array.len()).map(|row| array.is_valid(row)));
        let bits: arrow::buffer::BooleanBuffer = rows.collect();
        present = bits.values()[..bits.len().div_ceil(8)].to_vec();
    }
    Layout::Vectors {
        dimensions: arrays.iter().find_map(|array| dimensions(array)).unwrap_or(0) as u32,
        element_bytes: arrays.first().map_or(0, |array| element_bytes(array)) as u8,
        present,
    }
}

pub(super) fn encode(leaf: ColumnDescPtr, lists: &dyn Array) -> Result<EncodedLeaf> {
    let (floats, width) = (fixed_width_bytes(elements(lists)), element_bytes(lists));
    let page_rows = (PAGE_BYTES / (dimensions(lists).unwrap_or(0) * width).max(1)).clamp(1, MAX_PAGE_ROWS);
    let defined = leaf.max_def_level() as u16;
    let page = |first: usize| {
        let rows: Vec<_> = (first..lists.len().min(first + page_rows)).map(|row| span(lists, row)).collect();
        let levels_of = |row: &Option<Range<usize>>| row.as_ref().map_or(1, Range::len);
        let levels: usize = rows.iter().map(levels_of).sum();
        let mut body = Vec::with_capacity(levels * width + rows.len() * 12 + 8);
        put_levels(&mut body, |out| {
            for row in &rows {
                put_repeated(out, 1, 0, 1);
                put_repeated(out, levels_of(row) - 1, 1, 1);
            }
        });
        put_levels(&mut body, |out| {
            for alike in rows.chunk_by(|a, b| a.is_some() == b.is_some()) {
                put_repeated(out, alike.iter().map(levels_of).sum(), if alike[0].is_some() { defined } else { 0 }, 2);
            }
        });
        for row in rows.iter().flatten() {
            body.extend_from_slice(&floats[row.start * width..row.end * width]);
        }
        PageBody { len: body.len(), stored: body, rows: rows.len(), levels }
    };
    let chunk = OurChunk {
        pages: (0..lists.len()).step_by(page_rows).map(page).collect(),
        leaf,
        compression: Compression::UNCOMPRESSED,
        dictionary: None,
        sequence: None,
        has_nulls: lists.null_count() > 0,
        statistics: None,
        column_index: None,
    };
    chunk.finish()
}
