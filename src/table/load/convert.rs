//! Converts an array to a column's type, provided that no value changes.
//!
//! Arrow's own cast truncates, turns what does not fit into NULL, and falls back to matching struct
//! fields by position, so it is used here only where the result can be checked.

use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, AsArray, BooleanArray, LargeListArray, MapArray, OffsetSizeTrait, StructArray, UInt64Array,
    new_null_array,
};
use arrow::buffer::OffsetBuffer;
use arrow::compute::kernels::cmp::distinct;
use arrow::compute::{CastOptions, and, can_cast_types, cast, cast_with_options, nullif, take};
use arrow::datatypes::{DataType, Field, FieldRef, Fields};
use arrow::error::ArrowError;
use arrow::util::display::array_value_to_string;

use crate::format::plain_type;

/// Whether a float may become the nearest one of a narrower type.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Rounding {
    Allowed,
    Refused,
}

/// Why an array does not fit a type.
pub(super) struct Misfit {
    /// The first row at fault, unless it is the types that do not go together.
    pub(super) row: Option<usize>,
    pub(super) reason: String,
}

impl From<ArrowError> for Misfit {
    fn from(error: ArrowError) -> Self {
        Self { row: None, reason: error.to_string() }
    }
}

impl Misfit {
    fn of_types(from: &DataType, to: &DataType) -> Self {
        Self { row: None, reason: format!("the table has {to}, but the rows have {from}; CAST them if that is meant") }
    }
}

/// `array` as the plain type `to`. Struct fields are matched by name.
pub(super) fn convert(array: &ArrayRef, to: &DataType, rounding: Rounding) -> Result<ArrayRef, Misfit> {
    match (array.data_type(), to) {
        (from, to) if from == to => Ok(array.clone()),
        (DataType::Null, _) => Ok(new_null_array(to, array.len())),
        (DataType::Dictionary(..), _) => {
            let dictionary = array.as_any_dictionary();
            convert(&take(dictionary.values(), dictionary.keys(), None)?, to, rounding)
        }
        (DataType::RunEndEncoded(_, values), _) => convert(&cast(array, values.data_type())?, to, rounding),
        (DataType::Struct(_), DataType::Struct(fields)) => Ok(Arc::new(convert_struct(array.as_struct(), fields)?)),
        (DataType::Map(..), DataType::Map(entries, sorted)) => convert_map(array.as_map(), entries, *sorted),
        (from, _) => match (item_of(from), item_of(to)) {
            (Some(from_item), Some(to_item)) => convert_list(array, from_item, to, to_item, rounding),
            _ => convert_scalars(array, to, rounding),
        },
    }
}

/// As [`convert`], for a caller that says itself where the array is from.
#[cfg(feature = "import")]
pub(crate) fn convert_exactly(array: &ArrayRef, to: &DataType, is_vector: bool) -> Result<ArrayRef, String> {
    convert(array, to, if is_vector { Rounding::Allowed } else { Rounding::Refused }).map_err(|misfit| misfit.reason)
}

/// Scalars as the plain form of `to`, with NULL for each that no value of that type equals.
pub(in crate::table) fn convert_or_null(array: &ArrayRef, to: &DataType) -> crate::Result<ArrayRef> {
    if array.data_type() == to {
        return Ok(array.clone());
    }
    let (array, to) = (cast(array, &plain_type(array.data_type()))?, plain_type(to));
    if *array.data_type() == to || *array.data_type() == DataType::Null {
        return Ok(cast(&array, &to)?);
    }
    if !are_kindred(array.data_type(), &to) {
        return Err(crate::Error::invalid(format!("a key of type {to} cannot be looked up by {}", array.data_type())));
    }
    let converted = cast(&array, &to)?;
    Ok(nullif(&converted, &changed(&array, &converted)?)?)
}

pub(super) fn first_null(array: &dyn Array) -> Option<usize> {
    array.logical_nulls().filter(|nulls| nulls.null_count() > 0)?.iter().position(|valid| !valid)
}

fn item_of(data_type: &DataType) -> Option<&FieldRef> {
    use DataType::*;
    match data_type {
        List(item) | LargeList(item) | FixedSizeList(item, _) | ListView(item) | LargeListView(item) => Some(item),
        _ => None,
    }
}

fn convert_struct(array: &StructArray, fields: &Fields) -> Result<StructArray, Misfit> {
    let mut seen = foldhash::HashSet::default();
    for name in array.column_names() {
        if fields.find(name).is_none() {
            return Err(Misfit { row: None, reason: format!("the table's struct has no field '{name}'") });
        }
        if !seen.insert(name) {
            return Err(Misfit { row: None, reason: format!("the struct has two fields named '{name}'") });
        }
    }
    // What lies under a NULL struct is no value, and need not fit.
    let hidden = array.nulls().map(|nulls| BooleanArray::from(!nulls.inner()));
    let child = |field: &FieldRef| {
        let child = match (array.column_by_name(field.name()), &hidden) {
            (None, _) => return Ok(new_null_array(field.data_type(), array.len())),
            (Some(child), Some(hidden)) if child.data_type().is_primitive() => nullif(child, hidden)?,
            (Some(child), _) => child.clone(),
        };
        convert(&child, field.data_type(), Rounding::Refused)
            .map_err(|misfit| Misfit { reason: format!("field '{}': {}", field.name(), misfit.reason), ..misfit })
    };
    let children = fields.iter().map(child).collect::<Result<_, _>>()?;
    Ok(StructArray::try_new(fields.clone(), children, array.nulls().cloned())?)
}

/// Converts the items that `offsets` span, and returns them with offsets that start at 0.
fn convert_items<O: OffsetSizeTrait, T>(
    items: &dyn Array,
    offsets: &OffsetBuffer<O>,
    convert: impl FnOnce(&ArrayRef) -> Result<T, Misfit>,
) -> Result<(OffsetBuffer<O>, T), Misfit> {
    let (start, end) = (offsets[0].as_usize(), offsets[offsets.len() - 1].as_usize());
    let row_of = |item: usize| offsets.partition_point(|offset| offset.as_usize() <= start + item) - 1;
    let items =
        convert(&items.slice(start, end - start)).map_err(|misfit| Misfit { row: misfit.row.map(row_of), ..misfit })?;
    Ok((OffsetBuffer::from_lengths(offsets.lengths()), items))
}

fn convert_map(array: &MapArray, entries: &FieldRef, sorted: bool) -> Result<ArrayRef, Misfit> {
    let DataType::Struct(fields) = entries.data_type() else {
        return Err(Misfit::of_types(array.data_type(), entries.data_type()));
    };
    // Keys and values go by position: every library has its own names for them.
    let (offsets, pairs) = convert_items(array.entries(), array.offsets(), |pairs| {
        let children = pairs.as_struct().columns().iter().zip(fields);
        let children = children.map(|(child, field)| convert(child, field.data_type(), Rounding::Refused));
        Ok(StructArray::try_new(fields.clone(), children.collect::<Result<_, _>>()?, None)?)
    })?;
    Ok(Arc::new(MapArray::try_new(entries.clone(), offsets, pairs, array.nulls().cloned(), sorted)?))
}

fn convert_list(
    array: &ArrayRef,
    from_item: &FieldRef,
    to: &DataType,
    to_item: &FieldRef,
    rounding: Rounding,
) -> Result<ArrayRef, Misfit> {
    let loose = |item: &FieldRef| Arc::new(Field::new_list_field(item.data_type().clone(), true));
    let mut lists = cast(array, &DataType::LargeList(loose(from_item)))?;
    if lists.null_count() > 0 {
        // Taking every row drops the items under the NULL ones.
        lists = take(&lists, &UInt64Array::from_iter_values(0..lists.len() as u64), None)?;
    }
    let lists = lists.as_list::<i64>();
    if let DataType::FixedSizeList(_, len) = *to
        && let Some(row) =
            (0..lists.len()).find(|&row| lists.is_valid(row) && lists.value_length(row) != i64::from(len))
    {
        let reason = format!("the list has length {}, but the column's have length {len}", lists.value_length(row));
        return Err(Misfit { row: Some(row), reason });
    }
    let (offsets, items) = convert_items(lists.values(), lists.offsets(), |items| {
        match first_null(items).filter(|_| !to_item.is_nullable()) {
            Some(row) => Err(Misfit { row: Some(row), reason: "the column's lists cannot hold NULL".to_owned() }),
            None => convert(items, to_item.data_type(), rounding),
        }
    })?;
    let lists = LargeListArray::try_new(loose(to_item), offsets, items, lists.nulls().cloned())?;
    Ok(cast_with_options(&lists, to, &CastOptions { safe: false, ..CastOptions::default() })?)
}

/// Whether values of one type can stand for the other's: 7 may become 7.0, but not '7' or true.
fn are_kindred(from: &DataType, to: &DataType) -> bool {
    let is_bytes = |data_type: &DataType| data_type.is_string() || data_type.is_binary();
    let kindred = (from.is_numeric() && to.is_numeric())
        || (is_bytes(from) && is_bytes(to))
        || ((from.is_temporal() || from.is_string()) && to.is_temporal());
    kindred && can_cast_types(from, to) && can_cast_types(to, from)
}

fn convert_scalars(array: &ArrayRef, to: &DataType, rounding: Rounding) -> Result<ArrayRef, Misfit> {
    let from = array.data_type();
    if array.null_count() == array.len() {
        return Ok(new_null_array(to, array.len()));
    }
    if !are_kindred(from, to) {
        return Err(Misfit::of_types(from, to));
    }
    let converted = cast(array, to)?;
    if plain_type(from) == *to || (rounding == Rounding::Allowed && from.is_floating() && to.is_floating()) {
        return Ok(converted);
    }
    match changed(array, &converted)?.values().set_indices().next() {
        None => Ok(converted),
        Some(row) => Err(Misfit {
            row: Some(row),
            reason: format!(
                "{:.60} ({from}) cannot be stored as {to} without changing; CAST it if that is meant",
                array_value_to_string(array, row)?
            ),
        }),
    }
}

/// The rows that do not come back as they were when `converted` is converted back.
fn changed(original: &ArrayRef, converted: &ArrayRef) -> Result<BooleanArray, ArrowError> {
    let changed = distinct(original, &cast(converted, original.data_type())?)?;
    if changed.true_count() == 0 || !original.data_type().is_floating() || !converted.data_type().is_floating() {
        return Ok(changed);
    }
    // A narrower float that prints the same, as 0.1 does, is the number that the user wrote.
    let reread = cast(&cast(converted, &DataType::Utf8)?, original.data_type())?;
    and(&changed, &distinct(original, &reread)?)
}
