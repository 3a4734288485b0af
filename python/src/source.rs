//! Rows on their way into a table, as `superfile._data` describes them.

use arrow_pyarrow::{FromPyArrow, PyArrowType};
use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::Schema;
use datafusion_superfile::{Error, Import, Result};
use futures::Stream;
use pyo3::prelude::*;
use pyo3::types::PyIterator;

use crate::errors::exception;

/// Names and values.
pub(crate) type Options = Vec<(String, String)>;

#[derive(FromPyObject)]
pub(crate) enum Source {
    Files(Files),
    Batches { schema: PyArrowType<Schema>, batches: Py<PyIterator> },
}

#[derive(FromPyObject)]
pub(crate) struct Files {
    paths: Vec<String>,
    options: Options,
    storage_options: Options,
}

impl Files {
    /// Runs `load`, and logs the choices that it made in reading the files.
    pub(crate) fn load<T>(
        self,
        py: Python<'_>,
        indexes: &[(String, String)],
        load: impl FnOnce(&Import) -> PyResult<T>,
    ) -> PyResult<T> {
        let import = Import::new(self.paths).with_storage_options(self.storage_options);
        let import =
            self.options.iter().chain(indexes).try_fold(import, |it, (name, value)| it.with_option(name, value));
        let import = import.map_err(exception)?;
        let loaded = load(&import)?;
        for note in import.progress().notes() {
            py.import("logging")?.call_method1("getLogger", ("superfile",))?.call_method1("warning", ("%s", note))?;
        }
        Ok(loaded)
    }
}

/// Reads on the thread that made the call, where the caller's generator expects to run.
pub(crate) fn stream(batches: Py<PyIterator>) -> impl Stream<Item = Result<RecordBatch>> + Send {
    let next = move |py: Python<'_>| {
        // The last look comes after the last batch, and so shortly before the commit.
        py.check_signals()?;
        batches.bind(py).clone().next().map(|batch| RecordBatch::from_pyarrow_bound(&batch?)).transpose()
    };
    // Outside the runtime, the generator may itself call superfile.
    let next = move || tokio::task::block_in_place(|| Python::attach(&next));
    futures::stream::iter(std::iter::from_fn(move || next().map_err(|error| Error::External(error.into())).transpose()))
}
