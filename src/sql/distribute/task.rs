//! The one node of ours that travels: numbered tasks of a search, a scan or a load.
//!
//! A scheduler gives each executor only some partitions of a plan, by narrowing the leaves that it
//! knows. So this node is no leaf. Its input is a table in memory with one task's number in each
//! partition, and it does the tasks whose numbers reach it.

use std::fmt;
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, RecordBatch, UInt64Array};
use arrow::datatypes::{DataType, Field, Schema, SchemaRef, UInt64Type};
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::common::{DataFusionError, Result, exec_err};
use datafusion::datasource::memory::MemorySourceConfig;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::{EquivalenceProperties, Partitioning, PhysicalExpr};
use datafusion::physical_plan::empty::EmptyExec;
use datafusion::physical_plan::execution_plan::{Boundedness, EmissionType};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{DisplayAs, DisplayFormatType, ExecutionPlan, ExecutionPlanProperties, PlanProperties};
use futures::stream::{self, BoxStream};
use futures::{FutureExt, TryStreamExt};
use serde::{Deserialize, Serialize};

use super::{PlanCodec, from_bytes, to_bytes};
use crate::sql::scan::ScanWork;
use crate::sql::search::SearchWork;
use crate::sql::write::LoadWork;

/// No protobuf message starts with a zero, so this tells our node from the transport's own.
const MAGIC: &[u8] = b"\0superfile";
const VERSION: &str = env!("CARGO_PKG_VERSION");

/// What all the tasks of one node do between them.
#[derive(Serialize, Deserialize)]
pub(in crate::sql) enum Work {
    Search(SearchWork),
    Scan(ScanWork),
    Load(LoadWork),
}

#[derive(Clone)]
pub(in crate::sql) struct TaskExec {
    /// A [`Work`], which only the executor decodes.
    work: Arc<[u8]>,
    numbers: Arc<dyn ExecutionPlan>,
    codec: Arc<dyn PlanCodec>,
    properties: Arc<PlanProperties>,
}

impl TaskExec {
    /// A plan with one partition for each task, whose rows have this schema.
    pub(in crate::sql) fn plan(
        work: &Work,
        tasks: usize,
        schema: SchemaRef,
        codec: Arc<dyn PlanCodec>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let numbered = Arc::new(Schema::new(vec![Field::new("task", DataType::UInt64, false)]));
        let partition = |task| {
            let number: ArrayRef = Arc::new(UInt64Array::from(vec![task as u64]));
            Ok(vec![RecordBatch::try_new(Arc::clone(&numbered), vec![number])?])
        };
        let partitions = (0..tasks).map(partition).collect::<Result<Vec<_>>>()?;
        let numbers = MemorySourceConfig::try_new_exec(&partitions, numbered, None)?;
        Ok(Arc::new(Self::new(to_bytes(work)?.into(), numbers, schema, codec)))
    }

    fn new(work: Arc<[u8]>, numbers: Arc<dyn ExecutionPlan>, schema: SchemaRef, codec: Arc<dyn PlanCodec>) -> Self {
        let properties = PlanProperties::new(
            EquivalenceProperties::new(schema),
            Partitioning::UnknownPartitioning(numbers.output_partitioning().partition_count()),
            EmissionType::Incremental,
            Boundedness::Bounded,
        );
        Self { work, numbers, codec, properties: Arc::new(properties) }
    }

    async fn run(self, task: usize, context: Arc<TaskContext>) -> Result<BoxStream<'static, Result<RecordBatch>>> {
        let codec = &*self.codec;
        match from_bytes(&self.work)? {
            Work::Search(search) => search.run(task, self.schema(), codec, &context).boxed().await,
            Work::Scan(scan) => scan.run(task, codec, context).boxed().await,
            Work::Load(load) => load.run(task, self.schema(), codec, context).boxed().await,
        }
    }
}

/// The bytes of a node that belongs to superfile, without its input. `None` for any other node.
pub fn encode_node(node: &dyn ExecutionPlan) -> Option<Result<Vec<u8>>> {
    let node = node.downcast_ref::<TaskExec>()?;
    let body = encode_schema(node.schema(), &*node.codec).and_then(|schema| to_bytes(&(VERSION, schema, &*node.work)));
    Some(body.map(|body| [MAGIC, &body].concat()))
}

/// The node that [`encode_node`] was given. `None` if the bytes come from elsewhere.
pub fn decode_node(
    bytes: &[u8],
    inputs: &[Arc<dyn ExecutionPlan>],
    context: &TaskContext,
    codec: Arc<dyn PlanCodec>,
) -> Option<Result<Arc<dyn ExecutionPlan>>> {
    bytes.strip_prefix(MAGIC).map(|body| match (from_bytes::<(String, Vec<u8>, Vec<u8>)>(body)?, inputs) {
        ((version, schema, work), [numbers]) if version == VERSION => {
            let schema = decode_schema(&schema, &*codec, context)?;
            Ok(Arc::new(TaskExec::new(work.into(), Arc::clone(numbers), schema, codec)) as _)
        }
        ((version, ..), _) => exec_err!("the plan comes from superfile {version}, but the cluster runs {VERSION}"),
    })
}

pub(in crate::sql) fn encode_schema(schema: SchemaRef, codec: &dyn PlanCodec) -> Result<Vec<u8>> {
    codec.encode(Arc::new(EmptyExec::new(schema)))
}

pub(in crate::sql) fn decode_schema(bytes: &[u8], codec: &dyn PlanCodec, context: &TaskContext) -> Result<SchemaRef> {
    Ok(codec.decode(bytes, context)?.schema())
}

impl ExecutionPlan for TaskExec {
    fn name(&self) -> &str {
        "SuperfileTaskExec"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    fn children(&self) -> Vec<&Arc<dyn ExecutionPlan>> {
        vec![&self.numbers]
    }

    fn benefits_from_input_partitioning(&self) -> Vec<bool> {
        vec![false]
    }

    fn apply_expressions(
        &self,
        _: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        Ok(TreeNodeRecursion::Continue)
    }

    fn with_new_children(self: Arc<Self>, mut children: Vec<Arc<dyn ExecutionPlan>>) -> Result<Arc<dyn ExecutionPlan>> {
        Ok(Arc::new(Self::new(Arc::clone(&self.work), children.swap_remove(0), self.schema(), Arc::clone(&self.codec))))
    }

    fn execute(&self, partition: usize, context: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        let tasks_in = |batch: RecordBatch| {
            let numbers = batch.column(0).as_primitive::<UInt64Type>().values().to_vec();
            stream::iter(numbers.into_iter().map(|task| Ok(task as usize)))
        };
        let (this, tasks) = (self.clone(), self.numbers.execute(partition, Arc::clone(&context))?);
        let rows =
            tasks.map_ok(tasks_in).try_flatten().and_then(move |task| this.clone().run(task, Arc::clone(&context)));
        // An error reaches the client as text, and its type would only clutter that.
        let rows = rows
            .try_flatten()
            .map_err(|error: DataFusionError| DataFusionError::Execution(error.message().into_owned()));
        Ok(Box::pin(RecordBatchStreamAdapter::new(self.schema(), rows)))
    }
}

impl fmt::Debug for TaskExec {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

impl DisplayAs for TaskExec {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}
