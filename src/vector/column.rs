//! Vector columns in Arrow: which types are accepted, which values are refused, and where a row's numbers lie.

use std::ops::Range;

use arrow::array::{Array, AsArray};
use arrow::datatypes::{ArrowNativeType, DataType, Float16Type, Float32Type, Float64Type};

use super::exact::{Element, Stored};
use crate::{Error, Result};

/// The most numbers that one vector may have.
pub(crate) const MAX_DIMENSIONS: usize = 16_384;

/// Whether a column of this type can be indexed.
pub(crate) fn is_vector_type(data_type: &DataType) -> bool {
    element_of(data_type).is_some()
}

/// The type of a vector column's numbers; `None` if it is not a vector column.
pub(crate) fn element_of(data_type: &DataType) -> Option<Element> {
    let item = match data_type {
        DataType::FixedSizeList(item, len) if (1..=MAX_DIMENSIONS as i32).contains(len) => item,
        DataType::List(item) | DataType::LargeList(item) | DataType::ListView(item) | DataType::LargeListView(item) => {
            item
        }
        _ => return None,
    };
    match item.data_type() {
        DataType::Float16 => Some(Element::F16),
        DataType::Float32 => Some(Element::F32),
        DataType::Float64 => Some(Element::F64),
        _ => None,
    }
}

/// Any list array of floats, read in place.
pub(super) struct VectorArray<'a> {
    lists: &'a dyn Array,
    items: &'a dyn Array,
    span: Box<dyn Fn(usize) -> Range<usize> + Sync + 'a>,
    element: Element,
    bytes: &'a [u8],
}

impl<'a> VectorArray<'a> {
    pub(super) fn new(lists: &'a dyn Array) -> Result<Self> {
        type Span<'a> = Box<dyn Fn(usize) -> Range<usize> + Sync + 'a>;
        fn between<O: ArrowNativeType>(offsets: &[O]) -> Span<'_> {
            Box::new(|row| offsets[row].as_usize()..offsets[row + 1].as_usize())
        }
        fn sized<'a, O: ArrowNativeType>(offsets: &'a [O], sizes: &'a [O]) -> Span<'a> {
            Box::new(|row| offsets[row].as_usize()..offsets[row].as_usize() + sizes[row].as_usize())
        }

        let element = element_of(lists.data_type()).ok_or_else(|| {
            Error::invalid(format!("a vector is a list of 1 to {MAX_DIMENSIONS} floats, not {}", lists.data_type()))
        })?;
        let (items, span) = if let Some(list) = lists.as_list_opt::<i32>() {
            (list.values(), between(list.value_offsets()))
        } else if let Some(list) = lists.as_list_opt::<i64>() {
            (list.values(), between(list.value_offsets()))
        } else if let Some(list) = lists.as_list_view_opt::<i32>() {
            (list.values(), sized(list.value_offsets(), list.value_sizes()))
        } else if let Some(list) = lists.as_list_view_opt::<i64>() {
            (list.values(), sized(list.value_offsets(), list.value_sizes()))
        } else {
            let list = lists.as_fixed_size_list();
            let len = list.value_length() as usize;
            (list.values(), Box::new(move |row: usize| row * len..(row + 1) * len) as Span<'a>)
        };
        let bytes = match element {
            Element::F16 => items.as_primitive::<Float16Type>().values().inner(),
            Element::F32 => items.as_primitive::<Float32Type>().values().inner(),
            Element::F64 => items.as_primitive::<Float64Type>().values().inner(),
        };
        Ok(Self { lists, items, span, element, bytes })
    }

    /// Each row's vector, or `None` where it is NULL.
    pub(super) fn iter(&self) -> impl Iterator<Item = Option<Stored<'a>>> {
        let size = self.element.size();
        (0..self.lists.len()).map(move |row| {
            self.lists.is_valid(row).then(|| {
                let span = (self.span)(row);
                Stored { element: self.element, bytes: &self.bytes[span.start * size..span.end * size] }
            })
        })
    }

    fn first_null_item(&self, row: usize) -> Option<usize> {
        let nulls = self.items.nulls().filter(|nulls| nulls.null_count() > 0)?;
        (self.span)(row).position(|item| nulls.is_null(item))
    }
}

/// Refuses NaN, infinity, NULL elements and wrong lengths, naming the column and the row
/// (`first_row` is the number of rows before this array). The first vector sets `dimensions` if unknown.
pub(crate) fn check_vectors(
    column: &str,
    vectors: &dyn Array,
    first_row: u64,
    dimensions: &mut Option<u32>,
) -> Result<()> {
    let array = VectorArray::new(vectors).map_err(|error| Error::invalid(format!("column '{column}': {error}")))?;
    for (row, vector) in array.iter().enumerate() {
        let Some(vector) = vector else { continue };
        let fault = match array.first_null_item(row) {
            Some(at) => Some(format!("has NULL at position {}", at + 1)),
            None => fault_of(vector, *dimensions),
        };
        if let Some(fault) = fault {
            let row = first_row + row as u64 + 1;
            return Err(Error::invalid(format!("the vector in row {row} of column '{column}' {fault}")));
        }
        *dimensions = Some(vector.len() as u32);
    }
    Ok(())
}

/// What is wrong with a vector, as the end of a sentence about it.
pub(super) fn fault_of(vector: Stored<'_>, dimensions: Option<u32>) -> Option<String> {
    let len = vector.len();
    match dimensions {
        Some(expected) if len != expected as usize => {
            return Some(format!("has {len} dimensions, but the column's vectors have {expected}"));
        }
        None if !(1..=MAX_DIMENSIONS).contains(&len) => {
            return Some(format!("has {len} dimensions, but a vector has 1 to {MAX_DIMENSIONS}"));
        }
        _ => {}
    }
    let largest = f64::from(f32::MAX);
    if vector.squared_norm() <= largest * largest {
        return None;
    }
    let (at, value) = vector.values().enumerate().find(|(_, value)| value.is_nan() || value.abs() > largest)?;
    let what = match value {
        _ if value.is_nan() => "NaN".to_owned(),
        _ if value.is_infinite() => "infinity".to_owned(),
        _ => format!("{value:e}, which is beyond the range of a Float32 score,"),
    };
    Some(format!("has {what} at position {}", at + 1))
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use arrow::array::{ArrayRef, ListArray};
    use arrow::compute::cast;
    use arrow::datatypes::Field;

    use super::*;

    fn lists(rows: &[Option<&[Option<f64>]>]) -> ArrayRef {
        Arc::new(ListArray::from_iter_primitive::<Float64Type, _, _>(rows.iter().map(|row| row.map(<[_]>::to_vec))))
    }

    #[test]
    fn every_list_type_reads_alike() {
        let rows = lists(&[Some(&[Some(9.0), Some(9.0)]), None, Some(&[Some(3.0), Some(-0.5)])]);
        for element in [DataType::Float16, DataType::Float32, DataType::Float64] {
            let item = Arc::new(Field::new_list_field(element, true));
            for data_type in [
                DataType::List(item.clone()),
                DataType::LargeList(item.clone()),
                DataType::ListView(item.clone()),
                DataType::LargeListView(item.clone()),
                DataType::FixedSizeList(item.clone(), 2),
            ] {
                let array = cast(&rows, &data_type).unwrap().slice(1, 2);
                check_vectors("v", &array, 0, &mut None).unwrap();
                let array = VectorArray::new(&array).unwrap();
                let read: Vec<Option<Vec<f64>>> = array.iter().map(|row| Some(row?.values().collect())).collect();
                assert_eq!(read, [None, Some(vec![3.0, -0.5])], "{data_type}");
            }
        }
    }

    #[test]
    fn a_bad_vector_is_named() {
        let good: &[Option<f64>] = &[Some(1.0), Some(2.0)];
        for (bad, fault) in [
            (&[Some(1.0), Some(f64::NAN)][..], "has NaN at position 2"),
            (&[Some(f64::NEG_INFINITY), Some(0.0)], "has infinity at position 1"),
            (&[Some(1e300), Some(0.0)], "has 1e300, which is beyond the range of a Float32 score, at position 1"),
            (&[Some(1.0), None], "has NULL at position 2"),
            (&[Some(1.0)], "has 1 dimensions, but the column's vectors have 2"),
        ] {
            let error = check_vectors("v", &lists(&[Some(good), None, Some(bad)]), 10, &mut None).unwrap_err();
            assert_eq!(error.to_string(), format!("the vector in row 13 of column 'v' {fault}"));
        }
        for len in [0, MAX_DIMENSIONS + 1] {
            let error = check_vectors("v", &lists(&[Some(&vec![Some(1.0); len])]), 0, &mut None).unwrap_err();
            assert!(error.to_string().ends_with("a vector has 1 to 16384"), "{error}");
        }
        let halves = DataType::new_list(DataType::Float16, true);
        let overflowed = cast(&lists(&[Some(&[Some(1e6)])]), &halves).unwrap();
        assert!(check_vectors("v", &overflowed, 0, &mut None).unwrap_err().to_string().contains("infinity"));
    }
}
