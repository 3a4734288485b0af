//! What a statement gives back.

use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::{Schema, SchemaRef};
use datafusion::error::Result;
use datafusion::execution::{SendableRecordBatchStream, SessionState};
use datafusion::logical_expr::LogicalPlan;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{ExecutionPlan, collect, execute_stream};
use datafusion::prelude::{DataFrame, SessionContext};

/// The rows of one statement, as of the commits that were finished when it was given.
///
/// A top-k search has already run, since that costs less than making a `DataFrame`. Any other query
/// is planned, and runs as its rows are read.
pub struct Answer(Rows);

enum Rows {
    Ready { schema: SchemaRef, batches: Vec<RecordBatch>, session: Arc<SessionContext> },
    Planned { frame: Box<DataFrame>, plan: Arc<dyn ExecutionPlan> },
}

impl Answer {
    pub(super) fn ready(schema: SchemaRef, batches: Vec<RecordBatch>, session: &Arc<SessionContext>) -> Self {
        Self(Rows::Ready { schema, batches, session: Arc::clone(session) })
    }

    pub(super) fn of_batch(batch: Option<RecordBatch>, session: &Arc<SessionContext>) -> Self {
        let schema = batch.as_ref().map_or_else(|| Arc::new(Schema::empty()), RecordBatch::schema);
        Self::ready(schema, batch.into_iter().collect(), session)
    }

    pub(super) async fn planned(state: SessionState, plan: LogicalPlan) -> Result<Self> {
        Self::of_frame(DataFrame::new(state, plan)).await
    }

    pub(super) async fn of_frame(frame: DataFrame) -> Result<Self> {
        let plan = frame.create_physical_plan().await?;
        Ok(Self(Rows::Planned { frame: Box::new(frame), plan }))
    }

    /// The columns of the rows.
    pub fn schema(&self) -> SchemaRef {
        match &self.0 {
            Rows::Ready { schema, .. } => Arc::clone(schema),
            Rows::Planned { plan, .. } => plan.schema(),
        }
    }

    /// All the rows, in memory.
    pub async fn collect(self) -> Result<Vec<RecordBatch>> {
        match self.0 {
            Rows::Ready { batches, .. } => Ok(batches),
            Rows::Planned { frame, plan } => collect(plan, Arc::new(frame.task_ctx())).await,
        }
    }

    /// The rows, as they are computed. Dropping the stream cancels the query.
    pub async fn execute_stream(self) -> Result<SendableRecordBatchStream> {
        match self.0 {
            Rows::Ready { schema, batches, .. } => {
                Ok(Box::pin(RecordBatchStreamAdapter::new(schema, futures::stream::iter(batches.into_iter().map(Ok)))))
            }
            Rows::Planned { frame, plan } => execute_stream(plan, Arc::new(frame.task_ctx())),
        }
    }

    /// Prints all the rows as a table.
    pub async fn show(self) -> Result<()> {
        self.into_dataframe()?.show().await
    }

    /// The rows as a `DataFrame`, to build on. A query that has yet to run is planned again when
    /// that is executed, and reads the tables as they are then.
    pub fn into_dataframe(self) -> Result<DataFrame> {
        match self.0 {
            Rows::Ready { schema, batches, session } if batches.is_empty() => {
                session.read_batch(RecordBatch::new_empty(schema))
            }
            Rows::Ready { batches, session, .. } => session.read_batches(batches),
            Rows::Planned { frame, .. } => Ok(*frame),
        }
    }
}

impl std::fmt::Debug for Answer {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Answer").field("schema", &self.schema()).finish_non_exhaustive()
    }
}
