//! Reads Parquet, CSV, TSV and JSON Lines files as people save them, and loads them into a table.
//!
//! Text files are read twice. The first pass ([`survey`]) looks at every value, so that a column's
//! type holds them all, and the second ([`rows`]) parses them. Both stream.

mod columns;
mod listing;
mod options;
mod parquet;
mod progress;
mod rows;
mod source;
mod survey;
mod tasks;
mod text;
mod types;

use std::fmt;
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use futures::FutureExt;
use futures::stream::BoxStream;

use self::options::Options;
pub use self::progress::ImportProgress;
pub(crate) use self::rows::Plan;
use self::source::{Format, Kind};
use crate::{Definition, Error, Location, Result, Table};

/// What a load does to a table that is there. Every mode creates one that is not.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum WriteMode {
    /// Fails with [`Error::TableExists`].
    Create,
    /// Adds the rows.
    #[default]
    Append,
    /// Adds the rows in place of any with the same primary keys.
    Upsert,
    /// Replaces every row. The columns and indexes stay.
    Overwrite,
}

/// Files to read, or to load into a table. Needs a Tokio runtime; dropping a future stops its work.
///
/// ```no_run
/// # use datafusion_superfile::{Import, WriteMode};
/// # async fn example() -> datafusion_superfile::Result<()> {
/// let import = Import::new(["exports/*.csv.gz"]).with_option("text", "title, body")?;
/// let (table, rows) = import.load("data/docs".into(), WriteMode::Append).await?;
/// import.progress().notes().iter().for_each(|note| eprintln!("{note}"));
/// # Ok(()) }
/// ```
#[derive(Clone)]
pub struct Import {
    paths: Arc<[String]>,
    options: Arc<Options>,
    locate: Arc<dyn Fn(&str) -> Location + Send + Sync>,
    progress: ImportProgress,
}

impl Import {
    /// Files, folders or globs, on a disk or in an object store. `-` is standard input.
    pub fn new(paths: impl IntoIterator<Item = impl Into<String>>) -> Self {
        let paths = paths.into_iter().map(Into::into).collect();
        Self { paths, options: Arc::default(), locate: Arc::new(Location::new), progress: ImportProgress::default() }
    }

    /// Sets an option of the table (`text`, `vector`, `primary_key` or `cluster_by`, as
    /// [`Definition::with_option`] reads them), or one for reading files: `format`, `encoding`,
    /// `skip_lines`, `delimiter`, `quote`, `escape`, `header`, `columns`, `types`, `null`,
    /// `date_order` or `decimal`. `docs/loading.md` describes them.
    pub fn with_option(mut self, name: &str, value: &str) -> Result<Self> {
        Arc::make_mut(&mut self.options).set(name, value)?;
        Ok(self)
    }

    /// How messages write an option's name and value when they suggest it. The default is `name="value"`.
    #[must_use]
    pub fn with_option_spelling(mut self, spelling: fn(&str, &str) -> String) -> Self {
        Arc::make_mut(&mut self.options).spelling = spelling;
        self
    }

    /// Settings for the object store that holds the files, as [`Location::with_options`] takes them.
    #[must_use]
    pub fn with_storage_options(self, options: impl IntoIterator<Item = (String, String)>) -> Self {
        let options: Vec<_> = options.into_iter().collect();
        Self { locate: Arc::new(move |path| Location::new(path).with_options(options.clone())), ..self }
    }

    /// Whether the path ends as the names of CSV, TSV and JSON files do, compressed or not.
    pub fn names_text_files(path: &str) -> bool {
        Format::of_name(path).is_some_and(|format| format.kind != Kind::Parquet)
    }

    /// The state of whichever read or load began last.
    pub fn progress(&self) -> ImportProgress {
        self.progress.clone()
    }

    /// The columns of the files, and their rows in order.
    pub async fn read(&self) -> Result<(SchemaRef, BoxStream<'static, Result<RecordBatch>>)> {
        let plan = Arc::new(self.plan(None).boxed().await?);
        Ok((Arc::clone(&plan.schema), self.uniform_rows(plan)))
    }

    /// Loads the files in one commit, and returns the table and the number of rows. If the load
    /// fails, nothing is changed or created.
    pub async fn load(&self, location: Location, mode: WriteMode) -> Result<(Table, u64)> {
        let table = match Table::open(location.clone()).await {
            Err(Error::NoTable(_)) => match self.create(location.clone(), mode).boxed().await {
                Err(Error::TableExists(_)) if mode != WriteMode::Create && !self.reads_standard_input() => {
                    Table::open(location).await?
                }
                created => return created,
            },
            opened => opened?,
        };
        let rows = self.load_into(&table, mode).await?;
        Ok((table, rows))
    }

    /// Loads the files into an open table in one commit, and returns the number of rows. Columns are
    /// matched by name, and text is read as the table's types.
    pub async fn load_into(&self, table: &Table, mode: WriteMode) -> Result<u64> {
        if mode == WriteMode::Create {
            return Err(Error::TableExists(table.location()));
        }
        let stored = table.snapshot().await?.definition().clone();
        if let Some(difference) = stored.difference(&self.options.apply(stored.clone())?) {
            let location = table.location();
            return Err(Error::invalid(format!("the options contradict the table at {location}:\n{difference}")));
        }
        let rows = self.rows(Arc::new(self.plan(Some(&stored)).boxed().await?));
        match mode {
            WriteMode::Create | WriteMode::Append => table.append(rows).boxed().await,
            WriteMode::Upsert => table.upsert(rows).boxed().await,
            WriteMode::Overwrite => table.overwrite(rows).boxed().await,
        }
    }

    async fn create(&self, location: Location, mode: WriteMode) -> Result<(Table, u64)> {
        let plan = self.plan(None).await?;
        let definition = self.options.apply(Definition::new(&plan.schema)?)?;
        if mode == WriteMode::Upsert && definition.primary_key().is_empty() {
            let option = self.options.spelled("primary_key", "id");
            return Err(Error::invalid(format!("to replace rows by key, the new table needs one, as in {option}")));
        }
        Table::create_from(location, definition, self.rows(Arc::new(plan))).await
    }

    fn reads_standard_input(&self) -> bool {
        self.paths.iter().any(|path| path == "-")
    }

    /// For a path that a query uses as a table: the import and its plan, if the path names CSV or JSON files.
    pub(crate) async fn for_query(
        path: &str,
        locate: impl Fn(&str) -> Location + Send + Sync + 'static,
    ) -> Result<Option<(Self, Plan)>> {
        if !Self::names_text_files(path) {
            return Ok(None);
        }
        let spelling = |name: &str, value: &str| format!("`superfile load --{} '{value}'`", name.replace('_', "-"));
        let options = Arc::new(Options { for_query: true, spelling, ..Options::default() });
        let import = Self { options, locate: Arc::new(locate), ..Self::new([path]) };
        let plan = import.plan(None).boxed().await?;
        Ok(Some((import, plan)))
    }
}

impl fmt::Debug for Import {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Import").field(&Vec::from_iter(self.paths.iter().map(|path| Location::new(path)))).finish()
    }
}
