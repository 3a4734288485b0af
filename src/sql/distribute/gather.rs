//! Runs its input on the cluster, and brings the rows back.

use std::fmt;
use std::sync::Arc;

use datafusion::common::Result;
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::expressions::UnKnownColumn;
use datafusion::physical_expr::{Partitioning, PhysicalExpr};
use datafusion::physical_plan::execution_plan::{Boundedness, EmissionType};
use datafusion::physical_plan::joins::HashJoinExec;
use datafusion::physical_plan::metrics::{BaselineMetrics, ExecutionPlanMetricsSet, MetricsSet, RecordOutput};
use datafusion::physical_plan::repartition::RepartitionExec;
use datafusion::physical_plan::sorts::sort::SortExec;
use datafusion::physical_plan::stream::{EmptyRecordBatchStream, RecordBatchStreamAdapter};
use datafusion::physical_plan::{
    DisplayAs, DisplayFormatType, ExecutionPlan, ExecutionPlanProperties, PlanProperties, execute_stream,
    replace_children_if_necessary,
};
use futures::{TryStreamExt, stream};

use super::Cluster;
use crate::sql::scan::{ScanWork, parquet_scan};
use crate::sql::search::SearchExec;

/// Has as many partitions as its input, and gives all the rows in the first.
#[derive(Clone, Debug)]
pub(super) struct GatherExec {
    input: Arc<dyn ExecutionPlan>,
    cluster: Arc<dyn Cluster>,
    properties: Arc<PlanProperties>,
    metrics: ExecutionPlanMetricsSet,
}

impl GatherExec {
    /// A plan with the rows, the partitioning and the order of `input`, on which the operators above rely.
    pub(super) fn replacing(
        input: Arc<dyn ExecutionPlan>,
        cluster: &Arc<dyn Cluster>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let mut plan: Arc<dyn ExecutionPlan> = Arc::new(Self::new(Arc::clone(&input), Arc::clone(cluster)));
        if let by_hash @ Partitioning::Hash(keys, _) = input.output_partitioning()
            // A projection that drops a key leaves a stand-in for it, on which nothing can rely.
            && keys.iter().all(|key| !key.exists(|part| Ok(part.is::<UnKnownColumn>())).unwrap_or(true))
        {
            plan = Arc::new(RepartitionExec::try_new(plan, by_hash.clone())?);
        }
        if let Some(ordering) = input.output_ordering() {
            plan = Arc::new(SortExec::new(ordering.clone(), plan).with_preserve_partitioning(true));
        }
        Ok(plan)
    }

    fn new(input: Arc<dyn ExecutionPlan>, cluster: Arc<dyn Cluster>) -> Self {
        let mut equivalences = input.equivalence_properties().clone();
        equivalences.clear_orderings();
        equivalences.clear_per_partition_constants();
        let partitioning = Partitioning::UnknownPartitioning(input.output_partitioning().partition_count());
        let properties = PlanProperties::new(equivalences, partitioning, EmissionType::Final, Boundedness::Bounded);
        Self { input, cluster, properties: Arc::new(properties), metrics: ExecutionPlanMetricsSet::new() }
    }

    /// Runs at the first poll, when a join above has found the keys that narrow the leaves.
    async fn rows(self, context: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        match self.with_tasks(&self.input, &context).await? {
            Some(plan) => self.cluster.run(plan, &context).await,
            None => execute_stream(self.input, context),
        }
    }

    /// The plan with tasks for leaves. `None` if one turns out to be better run here.
    async fn with_tasks(
        &self,
        plan: &Arc<dyn ExecutionPlan>,
        context: &Arc<TaskContext>,
    ) -> Result<Option<Arc<dyn ExecutionPlan>>> {
        if let Some(search) = plan.downcast_ref::<SearchExec>() {
            return search.as_tasks(context).await;
        }
        if let Some(scan) = parquet_scan(plan) {
            return ScanWork::tasks(scan, &*self.cluster);
        }
        let mut children = Vec::new();
        for child in plan.children() {
            let Some(child) = Box::pin(self.with_tasks(child, context)).await? else { return Ok(None) };
            children.push(child);
        }
        let plan = replace_children_if_necessary(Arc::clone(plan), children)?;
        // This drops the join's dynamic filter, which waits for partitions that run in other processes.
        if plan.is::<HashJoinExec>() { plan.reset_state().map(Some) } else { Ok(Some(plan)) }
    }
}

impl ExecutionPlan for GatherExec {
    fn name(&self) -> &str {
        "SuperfileGatherExec"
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

    fn with_new_children(self: Arc<Self>, mut children: Vec<Arc<dyn ExecutionPlan>>) -> Result<Arc<dyn ExecutionPlan>> {
        Ok(Arc::new(Self::new(children.swap_remove(0), Arc::clone(&self.cluster))))
    }

    fn execute(&self, partition: usize, context: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        if partition > 0 {
            return Ok(Box::pin(EmptyRecordBatchStream::new(self.schema())));
        }
        let metrics = BaselineMetrics::new(&self.metrics, partition);
        let rows =
            stream::once(self.clone().rows(context)).try_flatten().map_ok(move |batch| batch.record_output(&metrics));
        Ok(Box::pin(RecordBatchStreamAdapter::new(self.schema(), rows)))
    }

    fn metrics(&self) -> Option<MetricsSet> {
        Some(self.metrics.clone_inner())
    }
}

impl DisplayAs for GatherExec {
    fn fmt_as(&self, format: DisplayFormatType, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match format {
            DisplayFormatType::TreeRender => write!(f, "on=cluster"),
            _ => write!(f, "{}: on=cluster", self.name()),
        }
    }
}
