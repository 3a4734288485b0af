//! Hands rows to pyarrow. Only views are copied.
//!
//! Importing a schema costs pyarrow more than importing ten rows, so the last few are kept.

use std::collections::VecDeque;
use std::sync::Arc;

use arrow_pyarrow::ToPyArrow;
use datafusion::arrow::array::{Array, RecordBatch, StructArray};
use datafusion::arrow::compute::cast;
use datafusion::arrow::datatypes::{DataType, FieldRef, Fields, Schema, SchemaRef};
use datafusion::arrow::error::ArrowError;
use datafusion::arrow::ffi::FFI_ArrowArray;
use datafusion_superfile::Rows;
use parking_lot::Mutex;
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::PyList;

use crate::errors::exception;

const KEPT_SCHEMAS: usize = 32;

/// A `pyarrow.Table`.
pub(crate) fn pyarrow_table(py: Python<'_>, (schema, batches): Rows) -> PyResult<Bound<'_, PyAny>> {
    static IMPORTERS: PyOnceLock<(Py<PyAny>, Py<PyAny>)> = PyOnceLock::new();
    let (import_batch, from_batches) = IMPORTERS.get_or_try_init(py, || {
        let method = |class, name| py.import("pyarrow")?.getattr(class)?.getattr(name).map(Bound::unbind);
        PyResult::Ok((method("RecordBatch", "_import_from_c")?, method("Table", "from_batches")?))
    })?;
    let (plain, schema) = pyarrow_schema(py, &schema)?;
    let import = |batch: RecordBatch| {
        let rows = match &plain {
            Some(plain) => cast_columns(&batch, plain).map_err(|error| exception(error.into()))?,
            None => StructArray::from(batch),
        };
        // pyarrow moves the array out of this address. If it fails first, dropping the array frees it.
        let mut array = FFI_ArrowArray::new(&rows.into_data());
        import_batch.call1(py, ((&raw mut array).expose_provenance(), &schema))
    };
    let imported = PyList::empty(py);
    batches.into_iter().try_for_each(|batch| imported.append(import(batch)?))?;
    from_batches.bind(py).call1((imported, schema))
}

/// The fields that the rows must first be cast to, if any, and their `pyarrow.Schema`.
pub(crate) fn pyarrow_schema<'py>(
    py: Python<'py>,
    schema: &SchemaRef,
) -> PyResult<(Option<Fields>, Bound<'py, PyAny>)> {
    type Kept = (SchemaRef, Option<Fields>, Py<PyAny>);
    // Never locked while Python code runs, which may hand the GIL to another thread.
    static KEPT: Mutex<VecDeque<Kept>> = Mutex::new(VecDeque::new());
    // Arrow's equality ignores whether a dictionary is ordered.
    let is_same = |kept: &SchemaRef| {
        let mut pairs = kept.fields().iter().zip(schema.fields());
        kept == schema && pairs.all(|(a, b)| a.dict_is_ordered() == b.dict_is_ordered())
    };
    if let Some((_, plain, imported)) = KEPT.lock().iter().find(|kept| is_same(&kept.0)) {
        return Ok((plain.clone(), imported.bind(py).clone()));
    }
    let fields: Fields = schema.fields().iter().map(without_views).collect();
    let plain = (fields != *schema.fields()).then(|| fields.clone());
    let imported = Schema::new_with_metadata(fields, schema.metadata().clone()).to_pyarrow(py)?;
    let _oldest = {
        let mut kept = KEPT.lock();
        kept.push_front((schema.clone(), plain.clone(), imported.clone().unbind()));
        if kept.len() > KEPT_SCHEMAS { kept.pop_back() } else { None }
    };
    Ok((plain, imported))
}

/// SQL's TEXT is a view, and pyarrow cannot sort, filter or take from a table that has one.
fn without_views(field: &FieldRef) -> FieldRef {
    Arc::new(field.as_ref().clone().with_data_type(match field.data_type() {
        DataType::Utf8View => DataType::LargeUtf8,
        DataType::BinaryView => DataType::LargeBinary,
        DataType::List(item) => DataType::List(without_views(item)),
        DataType::LargeList(item) => DataType::LargeList(without_views(item)),
        DataType::FixedSizeList(item, length) => DataType::FixedSizeList(without_views(item), *length),
        DataType::Map(entries, is_sorted) => DataType::Map(without_views(entries), *is_sorted),
        DataType::Struct(fields) => DataType::Struct(fields.iter().map(without_views).collect()),
        other => other.clone(),
    }))
}

fn cast_columns(batch: &RecordBatch, fields: &Fields) -> Result<StructArray, ArrowError> {
    let columns = batch.columns().iter().zip(fields).map(|(column, field)| cast(column, field.data_type()));
    StructArray::try_new(fields.clone(), columns.collect::<Result<_, _>>()?, None)
}
