//! CSV and JSON files as a table, read as a load reads them.

use std::fmt;
use std::sync::Arc;

use arrow::datatypes::SchemaRef;
use datafusion::catalog::TableProvider;
use datafusion::catalog::streaming::StreamingTable;
use datafusion::common::Result;
use datafusion::execution::runtime_env::RuntimeEnv;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::streaming::PartitionStream;
use futures::TryStreamExt;

use crate::import::{Import, Plan};
use crate::sql::write::{Options, location_for};

/// `None` unless the path's extension is that of CSV or JSON. Reads the files through, for their types.
pub(super) async fn open(path: &str, runtime: &Arc<RuntimeEnv>) -> Result<Option<Arc<dyn TableProvider>>> {
    let runtime = Arc::clone(runtime);
    let locate = move |path: &str| location_for(path, &Options::default(), &runtime);
    let Some((import, plan)) = Import::for_query(path, locate).await? else { return Ok(None) };
    let files = TextFiles { import, plan: Arc::new(plan) };
    Ok(Some(Arc::new(StreamingTable::try_new(Arc::clone(files.schema()), vec![Arc::new(files)])?)))
}

struct TextFiles {
    import: Import,
    plan: Arc<Plan>,
}

impl fmt::Debug for TextFiles {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.import.fmt(f)
    }
}

impl PartitionStream for TextFiles {
    fn schema(&self) -> &SchemaRef {
        &self.plan.schema
    }

    fn execute(&self, _: Arc<TaskContext>) -> SendableRecordBatchStream {
        let rows = self.import.uniform_rows(Arc::clone(&self.plan)).err_into();
        Box::pin(RecordBatchStreamAdapter::new(Arc::clone(self.schema()), rows))
    }
}
