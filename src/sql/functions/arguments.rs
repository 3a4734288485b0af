//! Checks the types of arguments, and reads their values.

use arrow::array::{Array, ArrayRef, AsArray};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Float64Type};
use datafusion::common::{Result, ScalarValue, exec_datafusion_err, exec_err, plan_err};

use super::Kind;
use crate::Mode;
use crate::text::TextColumn;

const DEFAULT_SNIPPET_CHARS: usize = 160;

fn is_text(data_type: &DataType) -> bool {
    data_type.is_string() || matches!(data_type, DataType::Dictionary(_, values) if values.is_string())
}

fn is_list_of_numbers(data_type: &DataType) -> bool {
    use DataType::{FixedSizeList, LargeList, LargeListView, List, ListView};
    match data_type {
        List(item) | LargeList(item) | FixedSizeList(item, _) | ListView(item) | LargeListView(item) => {
            item.data_type().is_numeric() || item.data_type().is_null()
        }
        _ => false,
    }
}

/// Null passes everywhere: it is also the type of a parameter that has no value yet.
pub(super) fn check_types(kind: Kind, types: &[DataType]) -> Result<()> {
    let (names, required) = kind.parameters();
    if !(required..=names.len()).contains(&types.len()) {
        let optional: String = names[required..].iter().map(|name| format!(" [, {name}")).collect();
        let (given, closing) = (names[..required].join(", "), "]".repeat(names.len() - required));
        return plan_err!("wrong number of arguments: write {}({given}{optional}{closing})", kind.name());
    }
    for (&name, data_type) in names.iter().zip(types) {
        let (fits, expected) = match (name, kind) {
            ("column" | "vector", Kind::Knn) => (is_list_of_numbers(data_type), "a list of numbers"),
            ("column" | "text", _) => (TextColumn::accepts(data_type), "text or a list of texts"),
            ("boost", _) => (data_type.is_numeric(), "a number"),
            ("max_chars", _) => (data_type.is_integer(), "a whole number"),
            ("mode", Kind::Match) => (is_text(data_type), "text such as 'all' (there is no k: use LIMIT)"),
            _ => (is_text(data_type), "text"),
        };
        if !fits && !data_type.is_null() {
            return plan_err!("the {name} of {} must be {expected}, not {data_type}", kind.name());
        }
    }
    Ok(())
}

/// `None` for NULL.
pub(in crate::sql) fn text_of(value: &ScalarValue) -> Result<Option<&str>> {
    match value.try_as_str() {
        Some(text) => Ok(text),
        None if value.is_null() => Ok(None),
        None => exec_err!("expected text, not {}", value.data_type()),
    }
}

pub(in crate::sql) fn mode_of(value: Option<&ScalarValue>) -> Result<Mode> {
    match value.map(text_of).transpose()? {
        None => Ok(Mode::default()),
        Some(None) => exec_err!("the mode must not be NULL"),
        Some(Some(name)) => Ok(name.parse()?),
    }
}

pub(in crate::sql) fn boost_of(value: Option<&ScalarValue>) -> Result<f32> {
    let Some(value) = value else { return Ok(1.0) };
    match value.cast_to(&DataType::Float32)? {
        ScalarValue::Float32(Some(boost)) if boost >= 0.0 => Ok(boost),
        _ => exec_err!("a boost must not be negative or NULL, but is {value}"),
    }
}

pub(super) fn max_chars_of(value: Option<&ScalarValue>) -> Result<usize> {
    let Some(value) = value else { return Ok(DEFAULT_SNIPPET_CHARS) };
    match value.cast_to(&DataType::Int64)? {
        ScalarValue::Int64(Some(chars @ 1..)) => Ok(usize::try_from(chars).unwrap_or(usize::MAX)),
        _ => exec_err!("the max_chars of snippet must be at least 1, not {value}"),
    }
}

/// `None` for NULL.
pub(in crate::sql) fn vector_of(value: &ScalarValue) -> Result<Option<Vec<f64>>> {
    let items: ArrayRef = match value {
        _ if value.is_null() => return Ok(None),
        ScalarValue::List(list) => list.value(0),
        ScalarValue::LargeList(list) => list.value(0),
        ScalarValue::FixedSizeList(list) => list.value(0),
        ScalarValue::ListView(list) => list.value(0),
        ScalarValue::LargeListView(list) => list.value(0),
        _ => return exec_err!("the vector of knn must be a list of numbers, not {}", value.data_type()),
    };
    let numbers = cast(&items, &DataType::Float64)?;
    let numbers = numbers.as_primitive::<Float64Type>();
    match numbers.iter().position(|number| number.is_none()).filter(|_| numbers.null_count() > 0) {
        Some(place) => Err(exec_datafusion_err!("the query vector has NULL at position {}", place + 1)),
        None => Ok(Some(numbers.values().to_vec())),
    }
}
