//! Reads a load's source on several cores without losing the order of its rows.
//!
//! DataFusion merges partitions in whatever order their batches arrive. A table loaded that way
//! would differ from run to run, and its files' value ranges would overlap and prune nothing.

use std::fmt;
use std::sync::Arc;

use arrow::array::RecordBatch;
use datafusion::common::runtime::SpawnedTask;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode, TreeNodeRecursion};
use datafusion::datasource::physical_plan::{FileGroup, FileScanConfig, ParquetSource};
use datafusion::datasource::source::DataSourceExec;
use datafusion::error::{DataFusionError, Result};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::EquivalenceProperties;
use datafusion::physical_plan::coalesce_partitions::CoalescePartitionsExec;
use datafusion::physical_plan::coop::CooperativeExec;
use datafusion::physical_plan::filter::FilterExec;
use datafusion::physical_plan::limit::{GlobalLimitExec, LocalLimitExec};
use datafusion::physical_plan::projection::ProjectionExec;
use datafusion::physical_plan::repartition::RepartitionExec;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::union::UnionExec;
use datafusion::physical_plan::unnest::UnnestExec;
use datafusion::physical_plan::{
    DisplayAs, DisplayFormatType, ExecutionPlan, ExecutionPlanProperties, Partitioning, PhysicalExpr, PlanProperties,
    replace_children_if_necessary,
};
use futures::{Stream, StreamExt, TryStreamExt, future, stream};
use tokio::sync::{Semaphore, mpsc};

/// How much of a Parquet file one task reads. A row group goes to the piece where it starts.
const PIECE_BYTES: u64 = 16 << 20;

/// How far all tasks together may run ahead of the writer.
const READ_AHEAD_BYTES: usize = 128 << 20;

/// Replaces each merge of partitions that have a source order with their concatenation.
pub(super) fn keep_source_order(plan: Arc<dyn ExecutionPlan>) -> Result<Arc<dyn ExecutionPlan>> {
    plan.transform_up(|plan| {
        let Some(merge) = plan.downcast_ref::<CoalescePartitionsExec>() else { return Ok(Transformed::no(plan)) };
        let Some(pieces) = in_pieces(merge.input())? else { return Ok(Transformed::no(plan)) };
        let rows: Arc<dyn ExecutionPlan> = Arc::new(ConcatenateExec::new(pieces));
        Ok(Transformed::yes(match plan.fetch() {
            Some(fetch) => Arc::new(GlobalLimitExec::new(rows, 0, Some(fetch))),
            None => rows,
        }))
    })
    .data()
}

/// The same rows, in partitions that run independently and follow one another in source order.
/// `None` where an operator such as a join has given up that order.
fn in_pieces(plan: &Arc<dyn ExecutionPlan>) -> Result<Option<Arc<dyn ExecutionPlan>>> {
    if let Some(shuffle) = plan.downcast_ref::<RepartitionExec>() {
        let only_balances = matches!(shuffle.partitioning(), Partitioning::RoundRobinBatch(_));
        return if only_balances { in_pieces(shuffle.input()) } else { Ok(None) };
    }
    if let Some(scan) = plan.downcast_ref::<DataSourceExec>() {
        return Ok(Some(match scan.data_source().downcast_ref::<FileScanConfig>() {
            Some(files) if files.output_partitioning.is_none() => DataSourceExec::from_data_source(cut(files)),
            _ => Arc::clone(plan),
        }));
    }
    let row_by_row = plan.is::<ProjectionExec>()
        || plan.is::<FilterExec>()
        || plan.is::<CooperativeExec>()
        || plan.is::<LocalLimitExec>()
        || plan.is::<UnnestExec>()
        || plan.is::<UnionExec>();
    if !row_by_row {
        return Ok((plan.output_partitioning().partition_count() == 1).then(|| Arc::clone(plan)));
    }
    let children = plan.children().into_iter().map(in_pieces).collect::<Result<Option<Vec<_>>>>()?;
    children.map(|children| replace_children_if_necessary(Arc::clone(plan), children)).transpose()
}

/// Gives each file, or each piece of a large Parquet file, a partition of its own.
fn cut(scan: &FileScanConfig) -> FileScanConfig {
    let mut pieces = Vec::new();
    for file in scan.file_groups.iter().flat_map(FileGroup::iter) {
        let (start, end) = file.range();
        if scan.file_source.is::<ParquetSource>() && end - start > PIECE_BYTES {
            let starts = (start..end).step_by(PIECE_BYTES as usize);
            pieces.extend(starts.map(|at| file.clone().with_range(at as i64, end.min(at + PIECE_BYTES) as i64)));
        } else {
            pieces.push(file.clone());
        }
    }
    let mut scan = scan.clone();
    if !pieces.is_empty() {
        scan.file_groups = pieces.into_iter().map(|piece| FileGroup::new(vec![piece])).collect();
    }
    // Otherwise an idle partition takes the next one's file.
    scan.preserve_order = true;
    scan
}

/// Gives its input's partitions one after another, while the next few are read ahead.
#[derive(Debug)]
pub(super) struct ConcatenateExec {
    input: Arc<dyn ExecutionPlan>,
    properties: Arc<PlanProperties>,
}

impl ConcatenateExec {
    fn new(input: Arc<dyn ExecutionPlan>) -> Self {
        let properties = PlanProperties::new(
            EquivalenceProperties::new(input.schema()),
            Partitioning::UnknownPartitioning(1),
            input.pipeline_behavior(),
            input.boundedness(),
        );
        Self { input, properties: Arc::new(properties) }
    }
}

impl DisplayAs for ConcatenateExec {
    fn fmt_as(&self, format: DisplayFormatType, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if format != DisplayFormatType::TreeRender {
            write!(f, "{}: ", self.name())?;
        }
        write!(f, "pieces={}", self.input.output_partitioning().partition_count())
    }
}

impl ExecutionPlan for ConcatenateExec {
    fn name(&self) -> &str {
        "ConcatenateExec"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    fn children(&self) -> Vec<&Arc<dyn ExecutionPlan>> {
        vec![&self.input]
    }

    fn apply_expressions(
        &self,
        _: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        Ok(TreeNodeRecursion::Continue)
    }

    fn with_new_children(self: Arc<Self>, children: Vec<Arc<dyn ExecutionPlan>>) -> Result<Arc<dyn ExecutionPlan>> {
        Ok(Arc::new(Self::new(Arc::clone(&children[0]))))
    }

    fn execute(&self, _partition: usize, context: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        let tasks = context.session_config().target_partitions().max(1);
        let input = Arc::clone(&self.input);
        let start = move |piece| read_ahead(Arc::clone(&input), piece, Arc::clone(&context), READ_AHEAD_BYTES / tasks);
        let pieces = stream::iter(0..self.input.output_partitioning().partition_count());
        let rows = pieces.map(start).map(future::ready).buffered(tasks).flatten();
        Ok(Box::pin(RecordBatchStreamAdapter::new(self.schema(), rows)))
    }
}

/// Starts reading a partition now, and pauses while `budget` bytes of it wait to be taken.
fn read_ahead(
    plan: Arc<dyn ExecutionPlan>,
    partition: usize,
    context: Arc<TaskContext>,
    budget: usize,
) -> impl Stream<Item = Result<RecordBatch>> {
    let (sender, mut receiver) = mpsc::unbounded_channel();
    let task = SpawnedTask::spawn(async move {
        let room = Arc::new(Semaphore::new(budget));
        let mut batches = plan.execute(partition, context)?;
        while let Some(batch) = batches.try_next().await? {
            let held = Arc::clone(&room).acquire_many_owned(batch.get_array_memory_size().min(budget) as u32).await;
            if sender.send((batch, held)).is_err() {
                break;
            }
        }
        Ok(())
    });
    // The channel closes on failure too, so only the task's result says that the rows were all there.
    let failure = stream::once(task.join_unwind()).filter_map(|joined| {
        let result: Result<()> = joined.unwrap_or_else(|error| Err(DataFusionError::ExecutionJoin(Box::new(error))));
        future::ready(result.err().map(Err))
    });
    stream::poll_fn(move |cx| receiver.poll_recv(cx)).map(|(batch, _held)| Ok(batch)).chain(failure)
}
