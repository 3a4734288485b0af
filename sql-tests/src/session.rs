//! The two ways in, behind one type.

use std::sync::Arc;

use datafusion::arrow::array::{Array, AsArray, RecordBatch};
use datafusion::arrow::compute::cast;
use datafusion::arrow::datatypes::{DataType, Float64Type};
use datafusion::arrow::util::display::array_value_to_string;
use datafusion::error::Result;
use datafusion::prelude::{SessionConfig, SessionContext};
use datafusion_superfile::SuperfileContext;
use tempfile::TempDir;

/// How statements reach DataFusion.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Front {
    /// `SessionContext::sql`, after `register`.
    Stock,
    /// `SuperfileContext::sql`.
    Context,
}

impl Front {
    /// Both ways.
    pub const BOTH: [Self; 2] = [Self::Stock, Self::Context];

    /// The name in `onlyif` and in folders.
    pub fn label(self) -> &'static str {
        match self {
            Self::Stock => "stock",
            Self::Context => "context",
        }
    }
}

/// A session, and a temporary folder that `${DIR}` stands for in its statements.
#[derive(Clone)]
pub struct Session {
    front: Front,
    context: Arc<SuperfileContext>,
    directory: Arc<TempDir>,
}

impl Session {
    /// A session of three partitions, whatever the machine, on an empty folder.
    pub fn new(front: Front) -> Self {
        let config = SessionConfig::new().with_information_schema(true).with_target_partitions(3);
        Self::on(front, SessionContext::new_with_config(config))
    }

    /// `session`, on an empty folder.
    pub fn on(front: Front, session: SessionContext) -> Self {
        let context = SuperfileContext::from_session(session).expect("a new session takes our functions");
        Self { front, context: Arc::new(context), directory: Arc::new(TempDir::new().expect("a temporary folder")) }
    }

    /// The same session, through the other way in or the same.
    pub fn through(&self, front: Front) -> Self {
        Self { front, ..self.clone() }
    }

    /// Another session on the same folder, which shares no table handle with this one.
    pub fn neighbour(&self) -> Self {
        Self { directory: Arc::clone(&self.directory), ..Self::new(self.front) }
    }

    /// The session underneath.
    pub fn stock(&self) -> &SessionContext {
        self.context.session()
    }

    /// The wrapper around it.
    pub fn context(&self) -> &SuperfileContext {
        &self.context
    }

    /// `text`, with the folder in place of `${DIR}`.
    pub fn expand(&self, text: &str) -> String {
        text.replace("${DIR}", &self.directory.path().to_string_lossy())
    }

    /// Runs one statement to its end.
    pub async fn batches(&self, sql: &str) -> Result<Vec<RecordBatch>> {
        let sql = self.expand(sql);
        match self.front {
            Front::Stock => self.stock().sql(&sql).await?.collect().await,
            Front::Context => self.context.sql(&sql).await?.collect().await,
        }
    }

    /// The rows of a statement that must succeed, each as its cells with spaces between.
    pub async fn rows(&self, sql: &str) -> Vec<String> {
        let rows = self.batches(sql).await.and_then(|batches| cells(&batches));
        rows.unwrap_or_else(|error| panic!("{sql}: {error}")).iter().map(|row| row.join(" ")).collect()
    }
}

/// Each row's values as text. Floats have four decimals.
pub fn cells(batches: &[RecordBatch]) -> Result<Vec<Vec<String>>> {
    let rows = batches.iter().flat_map(|batch| (0..batch.num_rows()).map(move |row| (batch, row)));
    rows.map(|(batch, row)| batch.columns().iter().map(|column| cell(&column.slice(row, 1))).collect()).collect()
}

fn cell(value: &dyn Array) -> Result<String> {
    if value.logical_null_count() > 0 {
        return Ok("NULL".to_owned());
    }
    if value.data_type().is_floating() {
        return Ok(format!("{:.4}", cast(value, &DataType::Float64)?.as_primitive::<Float64Type>().value(0) + 0.0));
    }
    let text = array_value_to_string(value, 0)?;
    Ok(if text.is_empty() { "(empty)".to_owned() } else { text })
}
