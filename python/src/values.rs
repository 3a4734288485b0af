//! Reads queries and parameters from Python values.

use std::sync::Arc;

use arrow_pyarrow::FromPyArrow;
use datafusion::arrow::array::{ArrayData, Float64Array, make_array};
use datafusion::common::ScalarValue;
use datafusion::common::utils::SingleRowListArrayBuilder;
use pyo3::buffer::PyUntypedBuffer;
use pyo3::exceptions::PyTypeError;
use pyo3::intern;
use pyo3::prelude::*;
use pyo3::types::{PyBool, PyByteArray, PyBytes, PyDict, PyFloat, PyInt, PyMapping, PyString};

use crate::errors::{InvalidInputError, exception};

/// An argument that may be `None`.
pub(crate) type Maybe<'py> = Option<Bound<'py, PyAny>>;

/// The queries of a mapping from columns, or one query for no column in particular.
pub(crate) fn by_column<'py, T>(
    given: &Maybe<'py>,
    read: impl Fn(&Bound<'py, PyAny>) -> PyResult<T>,
) -> PyResult<Vec<(Option<String>, T)>> {
    let Some(given) = given else { return Ok(Vec::new()) };
    let pair = |(column, query): (Bound<'py, PyAny>, Bound<'py, PyAny>)| Ok((Some(column.extract()?), read(&query)?));
    let queries: Vec<_> = if let Ok(dict) = given.cast::<PyDict>() {
        dict.iter().map(pair).collect::<PyResult<_>>()?
    } else if !given.is_instance_of::<PyString>()
        && let Ok(mapping) = given.cast::<PyMapping>()
    {
        mapping.items()?.iter().map(|item| pair(item.extract()?)).collect::<PyResult<_>>()?
    } else {
        vec![(None, read(given)?)]
    };
    // Taking this for "no search" would make a delete remove more than was meant.
    if queries.is_empty() {
        return Err(InvalidInputError::new_err("the mapping of columns to queries is empty: pass None for no search"));
    }
    Ok(queries)
}

pub(crate) fn text(query: &Bound<'_, PyAny>) -> PyResult<String> {
    match query.cast::<PyString>() {
        // A lone surrogate is no word, so it may as well be a replacement character.
        Ok(query) => Ok(query.to_string_lossy().into_owned()),
        Err(_) => Err(wrong_type("a text query must be a str", query)),
    }
}

/// A numpy array, a list, a tensor or an Arrow array of numbers.
pub(crate) fn vector(query: &Bound<'_, PyAny>) -> PyResult<Vec<f64>> {
    let py = query.py();
    let refuse = || wrong_type("a query vector must be a flat sequence of numbers", query);
    if query.is_instance_of::<PyString>() || query.is_instance_of::<PyBytes>() || query.is_instance_of::<PyByteArray>()
    {
        return Err(refuse());
    }
    if let Ok(buffer) = PyUntypedBuffer::get(query) {
        // Only native byte order is read directly.
        match (buffer.shape(), buffer.format().to_bytes()) {
            ([_], b"f") if let Ok(numbers) = buffer.as_typed::<f32>() => {
                return Ok(numbers.to_vec(py)?.into_iter().map(f64::from).collect());
            }
            ([_], b"d") if let Ok(numbers) = buffer.as_typed::<f64>() => return numbers.to_vec(py),
            ([_], _) => {}
            (shape, _) => {
                let message = format!("a query vector must have one dimension, but this has the shape {shape:?}");
                return Err(InvalidInputError::new_err(message));
            }
        }
    }
    as_plain_list(query)?.extract().map_err(|_| refuse())
}

/// A matrix, or a sequence of whatever [`vector`] reads.
pub(crate) fn vectors(queries: &Bound<'_, PyAny>) -> PyResult<Vec<Vec<f64>>> {
    let rows = queries.try_iter().map_err(|_| wrong_type("query vectors must be a matrix or a sequence", queries))?;
    rows.map(|row| vector(&row?)).collect()
}

/// What Python's own types make of an array of numpy, Arrow, polars or a tensor library.
pub(crate) fn as_plain_list<'py>(values: &Bound<'py, PyAny>) -> PyResult<Bound<'py, PyAny>> {
    let py = values.py();
    for name in [intern!(py, "tolist"), intern!(py, "to_pylist"), intern!(py, "to_list"), intern!(py, "as_py")] {
        if let Some(method) = values.getattr_opt(name)? {
            return method.call0();
        }
    }
    Ok(values.clone())
}

/// The values of `$1`, `$2` and so on.
pub(crate) fn parameters(values: &Maybe<'_>) -> PyResult<Vec<ScalarValue>> {
    let list = |values: &Bound<'_, PyAny>| wrong_type("params must be a list of values, as in ['oak']", values);
    let values: Option<Vec<_>> = values.as_ref().map(|it| it.extract().map_err(|_| list(it))).transpose()?;
    let read = |(value, number): (&Bound<'_, PyAny>, usize)| {
        parameter(value).map_err(|error| InvalidInputError::new_err(format!("the value for ${number}: {error}")))
    };
    values.iter().flatten().zip(1..).map(read).collect()
}

fn parameter(value: &Bound<'_, PyAny>) -> PyResult<ScalarValue> {
    if value.is_none() {
        Ok(ScalarValue::Null)
    } else if value.is_instance_of::<PyString>() {
        value.extract::<String>().map(|text| ScalarValue::Utf8(Some(text)))
    } else if value.is_instance_of::<PyBool>() {
        value.extract::<bool>().map(ScalarValue::from)
    } else if value.is_instance_of::<PyInt>() {
        value.extract::<i64>().map(ScalarValue::from).or_else(|_| value.extract::<u64>().map(ScalarValue::from))
    } else if value.is_instance_of::<PyFloat>() {
        value.extract::<f64>().map(ScalarValue::from)
    } else if PyUntypedBuffer::get(value)
        .is_ok_and(|it| it.dimensions() > 0 && matches!(it.format().to_bytes(), [.., b'e' | b'f' | b'd']))
    {
        Ok(SingleRowListArrayBuilder::new(Arc::new(Float64Array::from(vector(value)?))).build_list_scalar())
    } else if value.hasattr("__arrow_c_array__")? {
        Ok(SingleRowListArrayBuilder::new(make_array(ArrayData::from_pyarrow_bound(value)?)).build_list_scalar())
    } else {
        let array = value.py().import("pyarrow")?.call_method1("array", ([value],))?;
        let array = make_array(ArrayData::from_pyarrow_bound(&array)?);
        ScalarValue::try_from_array(&array, 0).map_err(|error| exception(error.into()))
    }
}

pub(crate) fn columns(names: &Maybe<'_>) -> PyResult<Option<Vec<String>>> {
    let refuse = |names| wrong_type("columns must be a list of names, as in ['id']", names);
    names.as_ref().map(|names| names.extract().map_err(|_| refuse(names))).transpose()
}

/// A number of rows.
pub(crate) fn size(name: &str, value: i64) -> PyResult<usize> {
    usize::try_from(value)
        .map_err(|_| InvalidInputError::new_err(format!("{name} must not be negative, but is {value}")))
}

fn wrong_type(rule: &str, value: &Bound<'_, PyAny>) -> PyErr {
    match value.get_type().name() {
        Ok(name) => PyTypeError::new_err(format!("{rule}, and this {name} is not")),
        Err(error) => error,
    }
}
