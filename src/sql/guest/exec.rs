//! The one kind of node that we put in a host's plan.
//!
//! A host tells a scan nothing of its ORDER BY or of the LIMIT above that. So a scan that returns
//! scores declares that it returns the best first, and finds them a page at a time: the host drops its
//! sort, and stops asking when it has enough.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use arrow::array::{RecordBatch, RecordBatchOptions, UInt64Array};
use arrow::compute::SortOptions;
use arrow::datatypes::{DataType, Field, FieldRef, Schema, SchemaRef};
use datafusion::catalog::Session;
use datafusion::common::stats::Precision;
use datafusion::common::tree_node::{TransformedResult, TreeNodeRecursion};
use datafusion::common::{Column, DFSchema, DataFusionError, Result, Statistics};
use datafusion::execution::{SendableRecordBatchStream, SessionState, TaskContext};
use datafusion::logical_expr::dml::InsertOp;
use datafusion::logical_expr::{Expr, LogicalPlan, LogicalPlanBuilder, ident};
use datafusion::physical_expr::{EquivalenceProperties, PhysicalSortExpr};
use datafusion::physical_plan::execution_plan::{Boundedness, EmissionType};
use datafusion::physical_plan::statistics::StatisticsArgs;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{
    DisplayAs, DisplayFormatType, ExecutionPlan, Partitioning, PhysicalExpr, PlanProperties, execute_stream,
};
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};
use tokio::sync::OnceCell;

use super::Guest;
use super::calls::Call;
use crate::sql::plan::pin;
use crate::sql::write::renamed;
use crate::{Snapshot, Table};

/// Where the pages of a ranked scan end. The last takes all that is left.
const PAGE_ENDS: [usize; 3] = [32, 1024, usize::MAX];

/// What a scan reads, before the host chooses its columns.
#[derive(Clone, Debug)]
pub(super) struct Source {
    pub(super) table: Table,
    pub(super) rows: LogicalPlan,
    /// The columns of `rows`, as the host knows them.
    pub(super) schema: SchemaRef,
    /// The place of `score`.
    pub(super) score: Option<usize>,
    pub(super) is_searched: bool,
    /// Whether `rows` has its own ORDER BY and LIMIT.
    pub(super) is_sorted: bool,
    /// The search predicates that the host has handed over.
    pub(super) calls: Vec<Call>,
}

#[derive(Clone)]
pub(super) struct GuestExec {
    pub(super) table: Table,
    pub(super) job: Job,
    properties: Arc<PlanProperties>,
}

#[derive(Clone)]
pub(super) enum Job {
    Scan(Arc<Scan>),
    Insert { columns: SchemaRef, op: InsertOp, input: Arc<dyn ExecutionPlan> },
}

pub(super) struct Scan {
    state: Arc<SessionState>,
    rows: LogicalPlan,
    page_ends: Vec<usize>,
    /// The score, if the scan returns it.
    pub(super) score: Option<FieldRef>,
    /// Whether a limit applies within the scan.
    pub(super) is_cut: bool,
    pub(super) calls: Vec<Call>,
    /// Shared by a statement's scans of one table, and taken by the first of them to run.
    pub(super) snapshot: parking_lot::Mutex<Arc<OnceCell<Snapshot>>>,
}

impl GuestExec {
    pub(super) fn scan(
        guest: &Guest,
        host: &dyn Session,
        source: Source,
        projection: Option<&Vec<usize>>,
        limit: Option<usize>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let Source { table, rows, schema, score, is_searched, is_sorted, calls } = source;
        let places = projection.cloned().unwrap_or_else(|| (0..schema.fields().len()).collect());
        let score = score.filter(|score| places.contains(score)).map(|score| Arc::clone(&schema.fields()[score]));
        let schema = Arc::new(schema.project(&places)?);
        let columns = schema.fields().iter().map(|field| Expr::Column(Column::new_unqualified(field.name())));

        let (mut rows, mut page_ends) = (LogicalPlanBuilder::new(rows), vec![limit.unwrap_or(usize::MAX)]);
        let mut properties = EquivalenceProperties::new(Arc::clone(&schema));
        if let Some(score) = score.as_ref().filter(|_| is_searched).map(|score| ident(score.name())) {
            if !is_sorted {
                rows = rows.sort([score.clone().sort(true, false)])?;
                page_ends = limit.map_or(PAGE_ENDS.to_vec(), |limit| vec![limit]);
            }
            // The host recognizes only a column that it has made itself.
            let score = host.create_physical_expr(score, &DFSchema::try_from(Arc::clone(&schema))?)?;
            let best_first = PhysicalSortExpr::new(score, SortOptions { descending: false, nulls_first: false });
            properties.add_ordering([best_first]);
        }
        let state = Arc::clone(if is_sorted { &guest.usual } else { &guest.exact });
        let (rows, is_cut) = (rows.project(columns)?.build()?, is_sorted || limit.is_some());
        let scan = Scan { state, rows, page_ends, score, is_cut, calls, snapshot: Default::default() };
        Ok(Self::node(table, Job::Scan(Arc::new(scan)), properties))
    }

    /// `input` has `columns`, and then a `score` to ignore.
    pub(super) fn insert(
        table: Table,
        columns: SchemaRef,
        op: InsertOp,
        input: Arc<dyn ExecutionPlan>,
    ) -> Arc<dyn ExecutionPlan> {
        let count = Schema::new(vec![Field::new("count", DataType::UInt64, false)]);
        Self::node(table, Job::Insert { columns, op, input }, EquivalenceProperties::new(Arc::new(count)))
    }

    fn node(table: Table, job: Job, properties: EquivalenceProperties) -> Arc<dyn ExecutionPlan> {
        let one = Partitioning::UnknownPartitioning(1);
        let properties = PlanProperties::new(properties, one, EmissionType::Incremental, Boundedness::Bounded);
        Arc::new(Self { table, job, properties: Arc::new(properties) })
    }

    fn pages(&self, scan: &Arc<Scan>) -> BoxStream<'static, Result<RecordBatch>> {
        let starts = [0].into_iter().chain(scan.page_ends.clone());
        let pages = stream::iter(starts.zip(scan.page_ends.clone()));
        let (scan, table, schema, sent) = (Arc::clone(scan), self.table.clone(), self.schema(), Arc::default());
        let page = move |(start, end)| {
            let (scan, table, schema) = (Arc::clone(&scan), table.clone(), Arc::clone(&schema));
            let sent: Arc<AtomicUsize> = Arc::clone(&sent);
            async move {
                if sent.load(Relaxed) < start {
                    return Ok(stream::empty().boxed());
                }
                let batches = scan.page(&table, start, end).await?.map(move |batch| {
                    let batch = batch?;
                    sent.fetch_add(batch.num_rows(), Relaxed);
                    let options = RecordBatchOptions::new().with_row_count(Some(batch.num_rows()));
                    Ok(RecordBatch::try_new_with_options(Arc::clone(&schema), batch.columns().to_vec(), &options)?)
                });
                Ok::<_, DataFusionError>(batches.boxed())
            }
        };
        pages.then(page).try_flatten().boxed()
    }
}

impl Scan {
    async fn page(&self, table: &Table, start: usize, end: usize) -> Result<SendableRecordBatchStream> {
        let cell = Arc::clone(&self.snapshot.lock());
        let snapshot = std::slice::from_ref(cell.get_or_try_init(|| table.snapshot()).await?);
        let mut rows = self.rows.clone().transform_up_with_subqueries(|plan| pin(plan, snapshot)).data()?;
        if (start, end) != (0, usize::MAX) {
            rows = LogicalPlanBuilder::new(rows).limit(start, (end < usize::MAX).then(|| end - start))?.build()?;
        }
        execute_stream(self.state.create_physical_plan(&rows).await?, self.state.task_ctx())
    }
}

impl ExecutionPlan for GuestExec {
    fn name(&self) -> &str {
        match self.job {
            Job::Scan(_) => "SuperfileScanExec",
            Job::Insert { .. } => "SuperfileInsertExec",
        }
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    fn children(&self) -> Vec<&Arc<dyn ExecutionPlan>> {
        match &self.job {
            Job::Scan(_) => Vec::new(),
            Job::Insert { input, .. } => vec![input],
        }
    }

    fn apply_expressions(
        &self,
        _: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        Ok(TreeNodeRecursion::Continue)
    }

    fn with_new_children(self: Arc<Self>, mut children: Vec<Arc<dyn ExecutionPlan>>) -> Result<Arc<dyn ExecutionPlan>> {
        let mut node = Arc::unwrap_or_clone(self);
        if let (Job::Insert { input, .. }, Some(child)) = (&mut node.job, children.pop()) {
            *input = child;
        }
        Ok(Arc::new(node))
    }

    fn execute(&self, _partition: usize, context: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        let batches = match self.job.clone() {
            Job::Scan(scan) => self.pages(&scan),
            Job::Insert { columns, op, input } => {
                let (table, schema) = (self.table.clone(), self.schema());
                // Each partition is polled here, on the host's thread, where the host's runtime can be found.
                let partitions = 0..input.properties().partitioning.partition_count();
                let partitions = partitions.map(|partition| input.execute(partition, Arc::clone(&context)));
                let rows = stream::select_all(partitions.collect::<Result<Vec<_>>>()?);
                let rows = rows.map(move |batch| renamed(&batch?, columns.fields()));
                let count = async move {
                    let added =
                        if op == InsertOp::Overwrite { table.overwrite(rows).await } else { table.append(rows).await };
                    Ok(RecordBatch::try_new(schema, vec![Arc::new(UInt64Array::from(vec![added?]))])?)
                };
                stream::once(count).boxed()
            }
        };
        Ok(Box::pin(RecordBatchStreamAdapter::new(self.schema(), batches)))
    }

    /// Assumes that every row matches, so that a join builds on its other side.
    fn statistics_from_inputs(&self, _: &[Arc<Statistics>], _: &StatisticsArgs) -> Result<Arc<Statistics>> {
        let rows = Precision::Inexact(self.table.last_snapshot().rows() as usize);
        Ok(Arc::new(Statistics::new_unknown(&self.schema()).with_num_rows(rows)))
    }
}

impl fmt::Debug for GuestExec {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.fmt_as(DisplayFormatType::Default, f)
    }
}

impl DisplayAs for GuestExec {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: table={}", self.name(), self.table.location())
    }
}
