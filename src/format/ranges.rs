//! Bounds on the values of a column, by which queries reject pages, row groups and files.

use arrow::array::{ArrayRef, new_null_array};
use arrow::datatypes::DataType;
use serde::{Deserialize, Serialize};

use super::ordered::{End, bounds_array};
use super::{Column, FieldId, FileMeta, is_scalar};
use crate::Result;

/// Longer bounds are cut to about this many bytes.
pub(super) const BOUND_BYTES: usize = 40;

/// What a file's description says of one column.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct ColumnSummary {
    pub(super) field: FieldId,
    pub(super) nulls: u32,
    /// The size of the values in memory.
    pub(super) bytes: u64,
    /// `None` if every value is NULL, or the type has no order.
    pub(super) bounds: Option<Bounds>,
}

/// Ordered bytes that no value lies outside.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Bounds {
    pub(super) min: Vec<u8>,
    /// `None` if the greatest value is long and nothing short lies above it.
    pub(super) max: Option<Vec<u8>>,
}

impl Bounds {
    /// Short bounds on values from `min` to `max`, of a plain type. Those of strings are UTF-8.
    pub(super) fn new(data_type: &DataType, (min, max): (&[u8], &[u8])) -> Self {
        fn text_prefix(bytes: &[u8]) -> &str {
            bytes[..bytes.len().min(BOUND_BYTES)].utf8_chunks().next().map_or("", |chunk| chunk.valid())
        }
        let is_text = *data_type == DataType::Utf8;
        let min = if is_text { text_prefix(min).as_bytes() } else { &min[..min.len().min(BOUND_BYTES)] };
        let max = if max.len() <= BOUND_BYTES {
            Some(max.to_vec())
        } else if is_text {
            let prefix = text_prefix(max);
            let raised = |(at, last)| Some(format!("{}{}", &prefix[..at], char::from_u32(last as u32 + 1)?));
            prefix.char_indices().rev().find_map(raised).map(String::into_bytes)
        } else {
            let last = max[..BOUND_BYTES].iter().rposition(|&byte| byte < u8::MAX);
            last.map(|at| [&max[..at], &[max[at] + 1]].concat())
        };
        Self { min: min.to_vec(), max }
    }

    pub(super) fn union(a: Option<Self>, b: Option<Self>) -> Option<Self> {
        match (a, b) {
            (Some(a), Some(b)) => Some(Self { min: a.min.min(b.min), max: a.max.zip(b.max).map(|(a, b)| a.max(b)) }),
            (a, b) => a.or(b),
        }
    }
}

/// For each of several files: bounds on a column's values (NULL where unknown) and its NULL count.
pub(crate) struct ColumnRanges {
    pub(crate) min: ArrayRef,
    pub(crate) max: ArrayRef,
    #[cfg(any(test, feature = "sql"))]
    pub(crate) nulls: arrow::array::UInt64Array,
}

impl ColumnRanges {
    /// The bounds have the column's type or, for a dictionary, its values'. They need not be values
    /// of the column, and a NaN makes its bound unknown.
    pub(crate) fn of<'a>(column: &Column, files: impl Iterator<Item = &'a FileMeta>) -> Result<Self> {
        let summaries: Vec<_> = files.map(|meta| (meta.column(column.id), meta.rows)).collect();
        let bounds = || summaries.iter().map(|(summary, _)| (*summary)?.bounds.as_ref());
        let data_type = column.field.data_type();
        let (min, max) = if is_scalar(data_type) {
            (
                bounds_array(data_type, bounds().map(|bounds| Some(&bounds?.min[..])), End::Least)?,
                bounds_array(data_type, bounds().map(|bounds| bounds?.max.as_deref()), End::Greatest)?,
            )
        } else {
            let unknown = new_null_array(data_type, summaries.len());
            (unknown.clone(), unknown)
        };
        Ok(Self {
            min,
            max,
            #[cfg(any(test, feature = "sql"))]
            nulls: summaries
                .iter()
                .map(|(summary, rows)| u64::from(summary.map_or(*rows, |summary| summary.nulls)))
                .collect(),
        })
    }
}
