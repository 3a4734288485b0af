//! Fetches columns by address, above the sort that chose their rows.
//!
//! The logical plan marks each such column with a call of [`FetchColumn`], and [`PlanFetches`] turns
//! the calls into a [`FetchExec`]. That way any planner can plan it.

use std::fmt;
use std::hash::{Hash, Hasher};
use std::sync::Arc;

use arrow::array::{Array, AsArray, RecordBatch, UInt32Array};
use arrow::compute::take;
use arrow::datatypes::{DataType, FieldRef, Schema, SchemaRef, UInt64Type};
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode, TreeNodeRecursion};
use datafusion::common::{Result, internal_err};
use datafusion::config::ConfigOptions;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::logical_expr::{
    ColumnarValue, Expr, ReturnFieldArgs, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature, Volatility,
};
use datafusion::physical_expr::{EquivalenceProperties, PhysicalExpr, ScalarFunctionExpr, expressions};
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_plan::metrics::{BaselineMetrics, ExecutionPlanMetricsSet, MetricsSet, RecordOutput};
use datafusion::physical_plan::projection::ProjectionExec;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{DisplayAs, DisplayFormatType, ExecutionPlan, ExecutionPlanProperties, PlanProperties};
use futures::TryStreamExt;

use super::rows::{rows_per_batch, unpack};
use crate::format::Column;
use crate::table::yielding;
use crate::{SearchStats, Snapshot};

/// The value of `column` in the row at `address`, as `field`.
pub(in crate::sql) fn fetch_by_address(snapshot: &Snapshot, column: &Column, field: &FieldRef, address: Expr) -> Expr {
    let (snapshot, column, field) = (snapshot.clone(), column.clone(), Arc::clone(field));
    let signature = Signature::any(1, Volatility::Stable);
    ScalarUDF::from(FetchColumn { snapshot, column, field, signature }).call(vec![address])
}

pub(in crate::sql) fn is_fetch(expr: &Expr) -> bool {
    match expr {
        Expr::Alias(alias) => is_fetch(&alias.expr),
        _ => matches!(expr, Expr::ScalarFunction(call) if call.func.inner().is::<FetchColumn>()),
    }
}

#[derive(Clone, Debug)]
struct FetchColumn {
    snapshot: Snapshot,
    column: Column,
    field: FieldRef,
    signature: Signature,
}

impl PartialEq for FetchColumn {
    fn eq(&self, other: &Self) -> bool {
        self.column == other.column && self.field == other.field && self.snapshot.same_version(&other.snapshot)
    }
}

impl Eq for FetchColumn {}

impl Hash for FetchColumn {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.column.id.hash(state);
    }
}

impl ScalarUDFImpl for FetchColumn {
    fn name(&self) -> &str {
        "fetch"
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType> {
        Ok(self.field.data_type().clone())
    }

    fn return_field_from_args(&self, _: ReturnFieldArgs) -> Result<FieldRef> {
        Ok(Arc::clone(&self.field))
    }

    fn invoke_with_args(&self, _: ScalarFunctionArgs) -> Result<ColumnarValue> {
        internal_err!("the session lacks the physical rule {}", PlanFetches.name())
    }
}

#[derive(Debug)]
pub(in crate::sql) struct PlanFetches;

impl PhysicalOptimizerRule for PlanFetches {
    fn optimize(&self, plan: Arc<dyn ExecutionPlan>, _: &ConfigOptions) -> Result<Arc<dyn ExecutionPlan>> {
        plan.transform_up(|plan| {
            let planned = plan.downcast_ref().map(plan_fetches).transpose()?.flatten();
            Ok(planned.map_or(Transformed::no(plan), Transformed::yes))
        })
        .data()
    }

    fn name(&self) -> &str {
        "superfile_plan_fetches"
    }

    fn schema_check(&self) -> bool {
        true
    }
}

/// The fetches of one projection all take the same address.
fn plan_fetches(projection: &ProjectionExec) -> Result<Option<Arc<dyn ExecutionPlan>>> {
    fn fetch_in(expr: &Arc<dyn PhysicalExpr>) -> Option<(&FetchColumn, usize)> {
        let call = expr.downcast_ref::<ScalarFunctionExpr>()?;
        Some((call.fun().inner().downcast_ref()?, call.args()[0].downcast_ref::<expressions::Column>()?.index()))
    }
    let Some((first, address)) = projection.expr().iter().find_map(|it| fetch_in(&it.expr)) else { return Ok(None) };
    let (input, mut exprs, mut columns) = (projection.input(), projection.expr().to_vec(), Vec::new());
    let mut fields = input.schema().fields().to_vec();
    for projected in &mut exprs {
        if let Some((fetch, _)) = fetch_in(&projected.expr) {
            columns.push(fetch.column.clone());
            fields.push(Arc::clone(&fetch.field));
            projected.expr = Arc::new(expressions::Column::new(fetch.field.name(), fields.len() - 1));
        }
    }
    let schema = Arc::new(Schema::new_with_metadata(fields, input.schema().metadata().clone()));
    let fetches = Fetches { snapshot: first.snapshot.clone(), columns, address, schema, stats: SearchStats::default() };
    let fetch = FetchExec::new(Arc::clone(input), Arc::new(fetches));
    Ok(Some(Arc::new(ProjectionExec::try_new(exprs, Arc::new(fetch))?)))
}

#[derive(Debug)]
struct Fetches {
    snapshot: Snapshot,
    columns: Vec<Column>,
    /// The input's column that holds the address. It is NULL in a row that an outer join added.
    address: usize,
    /// The input's columns, then the fetched ones.
    schema: SchemaRef,
    stats: SearchStats,
}

impl Fetches {
    async fn add_to(self: Arc<Self>, batch: RecordBatch) -> Result<RecordBatch> {
        let addresses = batch.column(self.address).as_primitive::<UInt64Type>();
        let rows: Vec<_> = addresses.iter().flatten().map(unpack).collect();
        let columns: Vec<_> = self.columns.iter().collect();
        let mut fetched = self.snapshot.fetch_columns(&rows, &columns, &self.stats).await?;
        if addresses.null_count() > 0 {
            let mut places = 0..;
            let places: UInt32Array = addresses.iter().map(|address| address.and_then(|_| places.next())).collect();
            fetched = fetched.iter().map(|values| take(values, &places, None)).collect::<Result<_, _>>()?;
        }
        Ok(RecordBatch::try_new(Arc::clone(&self.schema), [batch.columns(), &fetched].concat())?)
    }
}

#[derive(Debug)]
struct FetchExec {
    input: Arc<dyn ExecutionPlan>,
    fetches: Arc<Fetches>,
    properties: Arc<PlanProperties>,
    metrics: ExecutionPlanMetricsSet,
}

impl FetchExec {
    fn new(input: Arc<dyn ExecutionPlan>, fetches: Arc<Fetches>) -> Self {
        let orderings = input.equivalence_properties().oeq_class().iter().cloned();
        let properties = PlanProperties::new(
            EquivalenceProperties::new_with_orderings(Arc::clone(&fetches.schema), orderings),
            input.output_partitioning().clone(),
            input.pipeline_behavior(),
            input.boundedness(),
        );
        Self { input, fetches, properties: Arc::new(properties), metrics: ExecutionPlanMetricsSet::new() }
    }
}

impl ExecutionPlan for FetchExec {
    fn name(&self) -> &str {
        "SuperfileFetchExec"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    fn children(&self) -> Vec<&Arc<dyn ExecutionPlan>> {
        vec![&self.input]
    }

    fn maintains_input_order(&self) -> Vec<bool> {
        vec![true]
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
        Ok(Arc::new(Self::new(children.swap_remove(0), Arc::clone(&self.fetches))))
    }

    fn execute(&self, partition: usize, context: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        let (fetches, metrics) = (Arc::clone(&self.fetches), BaselineMetrics::new(&self.metrics, partition));
        let step = rows_per_batch(&fetches.snapshot, fetches.columns.iter(), context.session_config().batch_size());
        let in_steps = move |batch: RecordBatch| {
            let starts = (0..batch.num_rows()).step_by(step);
            yielding(starts.map(move |start| Ok(batch.slice(start, step.min(batch.num_rows() - start)))))
        };
        let batches = self.input.execute(partition, context)?.map_ok(in_steps).try_flatten();
        let batches = batches.and_then(move |batch| Arc::clone(&fetches).add_to(batch));
        let batches = batches.map_ok(move |batch| batch.record_output(&metrics));
        Ok(Box::pin(RecordBatchStreamAdapter::new(self.schema(), batches)))
    }

    fn metrics(&self) -> Option<MetricsSet> {
        Some(super::metrics::with_counters(&self.metrics, &[("page_bytes_read", &self.fetches.stats.page_bytes_read)]))
    }
}

impl DisplayAs for FetchExec {
    fn fmt_as(&self, format: DisplayFormatType, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let columns: Vec<_> = self.fetches.columns.iter().map(Column::name).collect();
        match format {
            DisplayFormatType::TreeRender => write!(f, "columns=[{}]", columns.join(", ")),
            _ => write!(f, "{}: columns=[{}]", self.name(), columns.join(", ")),
        }
    }
}
