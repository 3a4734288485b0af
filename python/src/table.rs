//! What `superfile.Table` calls.

use std::collections::HashMap;
use std::time::Duration;

use datafusion::arrow::array::Int64Array;
use datafusion_superfile::{
    self as core, Change, Definition, Location, Operation, PinOptions, Result, Selection, WriteMode,
};
use futures::FutureExt;
use pyo3::prelude::*;
use pyo3::pybacked::PyBackedStr;

use crate::errors::exception;
use crate::process::Process;
use crate::results::{pyarrow_schema, pyarrow_table};
use crate::source::{Options, Source, stream};
use crate::values::{self, Maybe};

#[pyclass(frozen, module = "superfile._native")]
pub(crate) struct Table {
    table: core::Table,
    /// The process whose connections to an object store the table uses.
    owner: Option<&'static Process>,
}

/// `where` and its parameters.
type Filter<'py> = (Option<String>, Maybe<'py>);

/// `columns`, `limit`, `offset` and `recall`.
type Page<'py> = (Maybe<'py>, Option<i64>, i64, Option<f32>);

fn selection(text: &Maybe<'_>, mode: &str, (filter, parameters): Filter<'_>) -> PyResult<Selection> {
    Ok(Selection {
        text: values::by_column(text, values::text)?,
        mode: mode.parse().map_err(exception)?,
        filter,
        parameters: values::parameters(&parameters)?,
        ..Selection::default()
    })
}

fn paged(selection: Selection, (columns, limit, offset, recall): Page<'_>) -> PyResult<Selection> {
    let limit = limit.map(|limit| values::size("limit", limit)).transpose()?;
    Ok(Selection {
        columns: values::columns(&columns)?,
        limit,
        offset: values::size("offset", offset)?,
        recall,
        ..selection
    })
}

impl Table {
    pub(crate) fn new(table: core::Table, process: &'static Process) -> Self {
        Self { owner: (!Location::new(&table.location()).is_local()).then_some(process), table }
    }

    /// The table, if this process may use it.
    pub(crate) fn usable(&self, process: &Process) -> PyResult<&core::Table> {
        self.owner.iter().try_for_each(|owner| process.check_is(owner, "open the table again"))?;
        Ok(&self.table)
    }

    fn run<'a, T: Send, Work>(&'a self, py: Python<'_>, work: impl FnOnce(&'a core::Table) -> Work) -> PyResult<T>
    where
        Work: Future<Output = Result<T>> + Send,
    {
        let process = Process::current(py)?;
        process.run(py, work(self.usable(process)?))
    }

    fn write(&self, py: Python<'_>, source: Source, mode: WriteMode) -> PyResult<u64> {
        match source {
            Source::Files(files) => {
                files.load(py, &[], |files| self.run(py, |table| files.load_into(table, mode).boxed()))
            }
            Source::Batches { batches, .. } => self.run(py, |table| match mode {
                WriteMode::Upsert => table.upsert(stream(batches)).boxed(),
                WriteMode::Overwrite => table.overwrite(stream(batches)).boxed(),
                WriteMode::Create | WriteMode::Append => table.append(stream(batches)).boxed(),
            }),
        }
    }
}

#[pymethods]
impl Table {
    #[staticmethod]
    fn create(py: Python<'_>, location: &str, storage: Options, source: Source, indexes: Options) -> PyResult<Self> {
        let (process, location) = (Process::current(py)?, Location::new(location).with_options(storage));
        let (table, _) = match source {
            Source::Files(files) => {
                files.load(py, &indexes, |files| process.run(py, files.load(location, WriteMode::Create).boxed()))?
            }
            Source::Batches { schema, batches } => process.run(py, async {
                let plain = Definition::new(&schema.0)?;
                let definition = indexes.iter().try_fold(plain, |it, (name, value)| it.with_option(name, value))?;
                core::Table::create_from(location, definition, stream(batches)).await
            })?,
        };
        Ok(Self::new(table, process))
    }

    #[staticmethod]
    fn open(py: Python<'_>, location: &str, storage: Options, max_staleness: Duration) -> PyResult<Self> {
        let process = Process::current(py)?;
        let table = process.run(py, core::Table::open(Location::new(location).with_options(storage)))?;
        Ok(Self::new(table.with_max_staleness(max_staleness), process))
    }

    fn location(&self) -> String {
        self.table.location()
    }

    /// The version, its number of rows and its schema.
    fn describe<'py>(&self, py: Python<'py>) -> PyResult<(u64, u64, Bound<'py, PyAny>)> {
        let snapshot = self.run(py, core::Table::snapshot)?;
        Ok((snapshot.version(), snapshot.rows(), pyarrow_schema(py, snapshot.definition().schema())?.1))
    }

    fn search<'py>(
        &self,
        py: Python<'py>,
        queries: (Maybe<'py>, PyBackedStr, Maybe<'py>),
        boosts: Option<HashMap<String, f32>>,
        filter: Filter<'py>,
        page: Page<'py>,
    ) -> PyResult<Bound<'py, PyAny>> {
        let (text, mode, vector) = queries;
        let mut selection = paged(selection(&text, &mode, filter)?, page)?;
        selection.vectors = values::by_column(&vector, values::vector)?;
        selection.boosts.extend(boosts.into_iter().flatten());
        pyarrow_table(py, self.run(py, |table| selection.rows(table))?)
    }

    fn search_batch<'py>(
        &self,
        py: Python<'py>,
        vectors: Bound<'py, PyAny>,
        filter: Filter<'py>,
        page: Page<'py>,
    ) -> PyResult<Vec<Bound<'py, PyAny>>> {
        let mut selection = paged(selection(&None, "any", filter)?, page)?;
        for (column, vectors) in values::by_column(&Some(vectors), values::vectors)? {
            selection.vectors.extend(vectors.into_iter().map(|vector| (column.clone(), vector)));
        }
        let results = self.run(py, |table| selection.rows_for_each_vector(table))?;
        results.into_iter().map(|rows| pyarrow_table(py, rows)).collect()
    }

    fn count(&self, py: Python<'_>, text: Maybe<'_>, mode: &str, filter: Filter<'_>) -> PyResult<u64> {
        let selection = selection(&text, mode, filter)?;
        self.run(py, |table| selection.count(table))
    }

    fn take<'py>(&self, ids: Bound<'py, PyAny>, columns: Maybe<'py>) -> PyResult<Bound<'py, PyAny>> {
        let (py, ids, columns) =
            (ids.py(), &values::as_plain_list(&ids)?.extract::<Vec<i64>>()?, &values::columns(&columns)?);
        let take = |snapshot: core::Snapshot| async move {
            let names: Vec<&str> = match columns {
                Some(columns) => columns.iter().map(String::as_str).collect(),
                None => snapshot.definition().schema().fields().iter().map(|field| field.name().as_str()).collect(),
            };
            snapshot.take(ids, &names).await
        };
        let batch = self.run(py, |table| table.read(take))?;
        pyarrow_table(py, (batch.schema(), vec![batch]))
    }

    fn append(&self, py: Python<'_>, source: Source) -> PyResult<u64> {
        self.write(py, source, WriteMode::Append)
    }

    fn upsert(&self, py: Python<'_>, source: Source) -> PyResult<u64> {
        self.write(py, source, WriteMode::Upsert)
    }

    fn overwrite(&self, py: Python<'_>, source: Source) -> PyResult<u64> {
        self.write(py, source, WriteMode::Overwrite)
    }

    fn delete(&self, py: Python<'_>, text: Maybe<'_>, mode: &str, filter: Filter<'_>) -> PyResult<u64> {
        let selection = selection(&text, mode, filter)?;
        self.run(py, |table| selection.delete(table))
    }

    fn delete_ids(&self, py: Python<'_>, ids: Bound<'_, PyAny>) -> PyResult<u64> {
        let ids = Int64Array::from(values::as_plain_list(&ids)?.extract::<Vec<i64>>()?);
        let plan = |_| std::future::ready(Ok(Change::default().deleting_ids(ids.clone())));
        Ok(self.run(py, |table| table.change(Operation::Delete, plan))?.deleted)
    }

    fn optimize(&self, py: Python<'_>) -> PyResult<(u64, u64, u64)> {
        let done = self.run(py, core::Table::optimize)?;
        Ok((done.files_removed, done.files_added, done.rows_purged))
    }

    fn vacuum(&self, py: Python<'_>, retention: Option<Duration>) -> PyResult<(u64, u64, u64)> {
        let done = self.run(py, |table| table.vacuum(retention.unwrap_or(core::DEFAULT_RETENTION)))?;
        Ok((done.versions_removed, done.files_removed, done.bytes_removed))
    }

    fn pin(&self, py: Python<'_>, memory: Option<usize>) -> PyResult<(u64, u64)> {
        let options = memory.into_iter().fold(PinOptions::default(), PinOptions::with_memory_budget);
        let resident = self.run(py, |table| async move {
            table.pin(options);
            table.wait_until_resident().await
        });
        // An interrupted build would otherwise go on in the background.
        resident.map(|resident| (resident.vectors, resident.bytes)).inspect_err(|_| self.table.unpin())
    }

    fn unpin(&self) {
        self.table.unpin();
    }
}
