//! What `superfile.Connection` calls.

use std::sync::Arc;

use arrow_pyarrow::PyArrowType;
use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::Schema;
use datafusion::catalog::{MemTable, TableProvider};
use datafusion::common::TableReference;
use datafusion_superfile::{Result, SuperfileContext, SuperfileProvider};
use pyo3::prelude::*;

use crate::errors::exception;
use crate::process::Process;
use crate::results::pyarrow_table;
use crate::table::Table;
use crate::values;

#[pyclass(frozen, module = "superfile._native")]
pub(crate) struct Connection {
    context: SuperfileContext,
    owner: &'static Process,
}

impl Connection {
    fn process(&self, py: Python<'_>) -> PyResult<&'static Process> {
        Process::current(py)?.check_is(self.owner, "call superfile.connect() again")?;
        Ok(self.owner)
    }

    fn replace(&self, name: &str, provider: impl TableProvider + 'static) -> Result<()> {
        let session = self.context.session();
        session.deregister_table(TableReference::bare(name))?;
        session.register_table(TableReference::bare(name), Arc::new(provider))?;
        Ok(())
    }
}

#[pymethods]
impl Connection {
    #[new]
    fn new(py: Python<'_>) -> PyResult<Self> {
        Ok(Self { context: SuperfileContext::new(), owner: Process::current(py)? })
    }

    fn sql<'py>(&self, py: Python<'py>, sql: &str, parameters: values::Maybe<'py>) -> PyResult<Bound<'py, PyAny>> {
        let parameters = values::parameters(&parameters)?;
        let rows = self.process(py)?.run(py, async {
            let answer = self.context.sql_with_params(sql, parameters).await?;
            Ok((answer.schema(), answer.collect().await?))
        });
        pyarrow_table(py, rows?)
    }

    fn register_table(&self, py: Python<'_>, name: &str, table: &Table) -> PyResult<()> {
        self.replace(name, SuperfileProvider::new(table.usable(self.process(py)?)?.clone())).map_err(exception)
    }

    fn register_rows(
        &self,
        name: &str,
        schema: PyArrowType<Schema>,
        batches: PyArrowType<Vec<RecordBatch>>,
    ) -> PyResult<()> {
        let rows = MemTable::try_new(Arc::new(schema.0), vec![batches.0]);
        rows.map_err(Into::into).and_then(|rows| self.replace(name, rows)).map_err(exception)
    }

    fn table(&self, py: Python<'_>, name: &str) -> PyResult<Table> {
        let process = self.process(py)?;
        Ok(Table::new(process.run(py, async { Ok(self.context.table(TableReference::bare(name)).await?) })?, process))
    }
}
