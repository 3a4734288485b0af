//! The physical plan of a write: runs its input and commits the result, again if need be.

use std::fmt;
use std::sync::Arc;

use arrow::array::{RecordBatch, UInt64Array};
use arrow::datatypes::{DataType, Field, Schema};
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode, TreeNodeRecursion};
use datafusion::common::{Result, exec_err, internal_err};
use datafusion::config::ConfigOptions;
use datafusion::execution::{SendableRecordBatchStream, SessionState, TaskContext};
use datafusion::logical_expr::dml::InsertOp;
use datafusion::physical_expr::EquivalenceProperties;
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_plan::execution_plan::{Boundedness, EmissionType};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{
    DisplayAs, DisplayFormatType, Distribution, ExecutionPlan, ExecutionPlanProperties, InputDistributionRequirements,
    Partitioning, PhysicalExpr, PlanProperties, execute_stream, replace_children_if_necessary,
};
use futures::stream;
use parking_lot::Mutex;

use super::commit::commit;
use super::in_order::keep_source_order;
use super::lower::{insert_into as lowered, pin, reads};
use super::remote::RemoteSource;
use super::target::{Action, Write};
use crate::sql::distribute::Cluster;
use crate::{Location, Snapshot, Table};

/// The plan for a provider's `insert_into`, which is reached only on a host that runs none of our rules.
pub(in crate::sql) fn insert_into(table: Table, input: Arc<dyn ExecutionPlan>, op: InsertOp) -> Arc<dyn ExecutionPlan> {
    Arc::new(WriteExec::new(Write::new(Action::Insert(table, op)), input, None))
}

#[derive(Clone)]
pub(in crate::sql) struct WriteExec {
    write: Write,
    input: Arc<dyn ExecutionPlan>,
    /// Plans the input again for a later version of the table.
    state: Option<Arc<SessionState>>,
    /// The input again, if a cluster can load it.
    remote: Option<RemoteSource>,
    properties: Arc<PlanProperties>,
}

impl WriteExec {
    pub(super) fn new(write: Write, input: Arc<dyn ExecutionPlan>, state: Option<Arc<SessionState>>) -> Self {
        let schema = Schema::new(vec![Field::new("count", DataType::UInt64, false)]);
        let properties = PlanProperties::new(
            EquivalenceProperties::new(Arc::new(schema)),
            Partitioning::UnknownPartitioning(1),
            EmissionType::Final,
            Boundedness::Bounded,
        );
        Self { write, input, state, remote: None, properties: Arc::new(properties) }
    }

    /// The same write, with its files made by `cluster` if it is a load that can be cut into pieces.
    pub(in crate::sql) fn on_cluster(&self, cluster: &Arc<dyn Cluster>, options: &ConfigOptions) -> Result<Self> {
        let remote = match self.write.action {
            Action::Insert(..) if self.write.input.is_some() => None,
            Action::Insert(..) | Action::Copy { .. } => {
                RemoteSource::new(&self.place(), &self.input, cluster, options)?
            }
            _ => None,
        };
        Ok(Self { remote, ..self.clone() })
    }

    fn place(&self) -> String {
        match &self.write.action {
            Action::Copy { location, .. } => Location::new(location).to_string(),
            action => action.table().map(Table::location).unwrap_or_default(),
        }
    }
}

impl fmt::Debug for WriteExec {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.fmt_as(DisplayFormatType::Default, f)
    }
}

impl DisplayAs for WriteExec {
    fn fmt_as(&self, format: DisplayFormatType, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut parts = vec![format!("statement={}", self.write.action.verb()), format!("table={}", self.place())];
        if let Some(remote) = &self.remote {
            parts.extend(["on=cluster".to_owned(), format!("pieces={}", remote.pieces())]);
        }
        match format {
            DisplayFormatType::TreeRender => write!(f, "{}", parts.join("\n")),
            _ => write!(f, "{}: {}", self.name(), parts.join(", ")),
        }
    }
}

impl ExecutionPlan for WriteExec {
    fn name(&self) -> &str {
        "SuperfileWriteExec"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    fn children(&self) -> Vec<&Arc<dyn ExecutionPlan>> {
        vec![&self.input]
    }

    fn input_distribution_requirements(&self) -> InputDistributionRequirements {
        InputDistributionRequirements::new(vec![Distribution::SinglePartition])
    }

    /// Keeps the optimizer from dropping the input's ORDER BY.
    fn maintains_input_order(&self) -> Vec<bool> {
        vec![true]
    }

    fn apply_expressions(
        &self,
        _: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        Ok(TreeNodeRecursion::Continue)
    }

    fn with_new_children(self: Arc<Self>, children: Vec<Arc<dyn ExecutionPlan>>) -> Result<Arc<dyn ExecutionPlan>> {
        Ok(Arc::new(Self { input: Arc::clone(&children[0]), ..Self::clone(&self) }))
    }

    fn execute(&self, _partition: usize, context: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        if self.input.boundedness().is_unbounded() {
            return exec_err!("a write is one commit, so its source must come to an end");
        }
        let unused = Mutex::new(Some(Arc::clone(&self.input)));
        let input = Input { plan: self.clone(), unused, context };
        let count = async move {
            let count = UInt64Array::from(vec![commit(&input.plan.write.action, &input).await?]);
            Ok(RecordBatch::try_new(input.plan.schema(), vec![Arc::new(count)])?)
        };
        Ok(Box::pin(RecordBatchStreamAdapter::new(self.schema(), stream::once(count))))
    }
}

/// The source of a running write's rows.
pub(super) struct Input {
    plan: WriteExec,
    /// The planned input, until it is run: a physical plan runs only once.
    unused: Mutex<Option<Arc<dyn ExecutionPlan>>>,
    pub(super) context: Arc<TaskContext>,
}

impl Input {
    pub(super) fn schema(&self) -> arrow::datatypes::SchemaRef {
        self.plan.input.schema()
    }

    pub(super) fn remote(&self) -> Option<&RemoteSource> {
        self.plan.remote.as_ref()
    }

    /// Whether the rows depend on the table, so that they must be computed again after a conflict.
    pub(super) fn depends_on(&self, table: &Table) -> Result<bool> {
        self.plan.write.input.as_ref().map_or(Ok(false), |input| reads(input, table))
    }

    /// The rows, as of this version of the written table if they depend on it.
    pub(super) async fn rows(&self, snapshot: Option<&Snapshot>) -> Result<SendableRecordBatchStream> {
        let planned_at = self.plan.write.planned_at.as_ref();
        let fits = snapshot.is_none_or(|now| planned_at.is_some_and(|then| then.same_version(now)));
        let unused = self.unused.lock().take();
        let plan = match unused.filter(|_| fits) {
            Some(plan) => plan,
            None => self.plan_again(snapshot).await?,
        };
        execute_stream(plan, Arc::clone(&self.context))
    }

    async fn plan_again(&self, snapshot: Option<&Snapshot>) -> Result<Arc<dyn ExecutionPlan>> {
        let (Some(input), Some(state)) = (&self.plan.write.input, &self.plan.state) else {
            return exec_err!("another writer changed the table, and this statement cannot be planned again here");
        };
        let rows = snapshot.map_or(Ok(Arc::clone(input)), |snapshot| pin(input, snapshot).map(Arc::new))?;
        // Planned beneath a write, the input keeps its order just as it did the first time.
        let plan = state.create_physical_plan(&lowered(self.plan.write.clone(), rows)).await?;
        // What lies above the write stays: that is where scalar subqueries run.
        let rows = plan.transform_down(|node| match node.downcast_ref::<WriteExec>() {
            Some(write) => Ok(Transformed::complete(Arc::clone(&write.input))),
            None => Ok(Transformed::no(node)),
        })?;
        if rows.transformed { Ok(rows.data) } else { internal_err!("a write was planned without its operator") }
    }
}

/// Keeps the row order of what INSERT and COPY read. It runs last, when partitioning is settled.
#[derive(Debug)]
pub(super) struct LoadInOrder;

impl PhysicalOptimizerRule for LoadInOrder {
    fn optimize(&self, plan: Arc<dyn ExecutionPlan>, _: &ConfigOptions) -> Result<Arc<dyn ExecutionPlan>> {
        plan.transform_down(|plan| match plan.downcast_ref::<WriteExec>() {
            Some(WriteExec {
                write: Write { action: Action::Insert(..) | Action::Copy { .. }, .. }, input, ..
            }) => {
                let input = keep_source_order(Arc::clone(input))?;
                Ok(Transformed::complete(replace_children_if_necessary(plan, vec![input])?))
            }
            _ => Ok(Transformed::no(plan)),
        })
        .data()
    }

    fn name(&self) -> &str {
        "superfile_load_in_order"
    }

    fn schema_check(&self) -> bool {
        true
    }
}
