//! Comparisons of a column with a value, for callers without SQL.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, BooleanArray, Float64Array, Int64Array, RecordBatch, Scalar, StringArray};
use arrow::compute::kernels::cmp;
use arrow::compute::{CastOptions, cast, cast_with_options};
use arrow::datatypes::DataType;

use super::{Condition, RowFilter};
use crate::format::ColumnRanges;
use crate::table::Snapshot;
use crate::{Error, Result};

/// How a column is compared with a value.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Comparison {
    /// `=`
    Equal,
    /// `<>`
    NotEqual,
    /// `<`
    Less,
    /// `<=`
    LessOrEqual,
    /// `>`
    Greater,
    /// `>=`
    GreaterOrEqual,
}

/// A value to compare a column with. It is converted to the column's type, so a date may be given
/// as text; a fraction for an integer column is an error.
#[derive(Clone, Debug)]
pub struct Literal(ArrayRef);

macro_rules! literal_from {
    ($($value:ty => $array:ty),*) => {$(
        impl From<$value> for Literal {
            fn from(value: $value) -> Self {
                Self(Arc::new(<$array>::from(vec![value])))
            }
        }
    )*};
}
literal_from!(bool => BooleanArray, i32 => arrow::array::Int32Array, i64 => Int64Array, f64 => Float64Array, &str => StringArray);

impl Condition {
    /// `column` compares with `value` as given. NULL in the column makes the condition NULL.
    pub fn compare(column: &str, comparison: Comparison, value: impl Into<Literal>) -> Self {
        Self::Filter(Arc::new(Compare { column: [column.into()], comparison, value: value.into().0 }))
    }
}

#[derive(Debug)]
struct Compare {
    column: [String; 1],
    comparison: Comparison,
    value: ArrayRef,
}

impl Compare {
    fn apply(&self, comparison: Comparison, values: &ArrayRef) -> Result<BooleanArray> {
        let data_type = match values.data_type() {
            DataType::Dictionary(_, values) => values,
            data_type => data_type,
        };
        let refusal = |cause: &dyn std::fmt::Display| {
            Error::invalid(format!(
                "cannot compare column {}, of type {data_type}, with this value: {cause}",
                self.column[0]
            ))
        };
        let strict = CastOptions { safe: false, ..CastOptions::default() };
        let value = cast_with_options(&self.value, data_type, &strict).map_err(|cause| refusal(&cause))?;
        if self.value.data_type().is_numeric()
            && !data_type.is_floating()
            && *cast(&value, self.value.data_type())? != *self.value
        {
            return Err(refusal(&"it would be rounded"));
        }
        let compare = match comparison {
            Comparison::Equal => cmp::eq,
            Comparison::NotEqual => cmp::neq,
            Comparison::Less => cmp::lt,
            Comparison::LessOrEqual => cmp::lt_eq,
            Comparison::Greater => cmp::gt,
            Comparison::GreaterOrEqual => cmp::gt_eq,
        };
        compare(values, &Scalar::new(value)).map_err(|cause| refusal(&cause))
    }
}

impl RowFilter for Compare {
    fn columns(&self) -> &[String] {
        &self.column
    }

    fn evaluate(&self, rows: &RecordBatch) -> Result<BooleanArray> {
        self.apply(self.comparison, rows.column(0))
    }

    fn prune(&self, snapshot: &Snapshot) -> Result<Option<Vec<bool>>> {
        let column = snapshot.definition().column(&self.column[0])?;
        let ranges = ColumnRanges::of(column, snapshot.files().iter().map(|file| &file.entry().meta))?;
        let possible = match self.comparison {
            Comparison::NotEqual => return Ok(None),
            Comparison::Less | Comparison::LessOrEqual => self.apply(self.comparison, &ranges.min)?,
            Comparison::Greater | Comparison::GreaterOrEqual => self.apply(self.comparison, &ranges.max)?,
            Comparison::Equal => arrow::compute::and_kleene(
                &self.apply(Comparison::LessOrEqual, &ranges.min)?,
                &self.apply(Comparison::GreaterOrEqual, &ranges.max)?,
            )?,
        };
        Ok(Some(possible.iter().map(|possible| possible != Some(false)).collect()))
    }
}
