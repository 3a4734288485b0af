//! The plan node of a search.

use std::fmt;
use std::sync::Arc;

use arrow::array::{Int64Array, RecordBatch};
use datafusion::common::stats::Precision;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::common::{Result, Statistics};
use datafusion::config::ConfigOptions;
use datafusion::execution::memory_pool::MemoryConsumer;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::logical_expr::Expr;
use datafusion::physical_expr::{EquivalenceProperties, Partitioning, PhysicalExpr};
use datafusion::physical_plan::execution_plan::{Boundedness, EmissionType, SchedulingType};
use datafusion::physical_plan::filter_pushdown::{ChildPushdownResult, FilterPushdownPhase, FilterPushdownPropagation};
use datafusion::physical_plan::metrics::{BaselineMetrics, ExecutionPlanMetricsSet, MetricsSet, RecordOutput};
use datafusion::physical_plan::statistics::StatisticsArgs;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{DisplayAs, DisplayFormatType, ExecutionPlan, PlanProperties, apply_expression_roots};
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};
use tokio::sync::OnceCell;

use super::hits::Running;
use super::remote::{Remote, can_share};
use super::{Cut, MAX_BEST_ROWS, Request, join_keys};
use crate::SearchStats;
use crate::sql::distribute::Cluster;
use crate::sql::layout::{Layout, Output, column_in};
use crate::table::yielding;

/// A vector or a pasted page is cut short in EXPLAIN.
const MAX_SHOWN_CHARS: usize = 200;

#[derive(Clone)]
pub(in crate::sql) struct SearchExec {
    plan: Arc<Plan>,
    /// What joins above will know of their keys by the time that this starts.
    join_keys: Vec<Arc<dyn PhysicalExpr>>,
    /// Where the files are searched, if not here.
    cluster: Option<Arc<dyn Cluster>>,
    run: Arc<Run>,
}

#[derive(Debug)]
struct Plan {
    request: Request,
    filters: Vec<Expr>,
    outputs: Arc<[Output]>,
    cut: Cut,
    /// Whether a LIMIT lies right above, which conditions from further up must not pass.
    is_limited: bool,
    properties: Arc<PlanProperties>,
}

/// The state of one execution.
#[derive(Default)]
struct Run {
    /// The search, and the cut that it can make with the join keys that came.
    started: OnceCell<(Arc<Running>, Cut)>,
    stats: Arc<SearchStats>,
    metrics: ExecutionPlanMetricsSet,
}

impl SearchExec {
    pub(in crate::sql) fn new(
        request: Request,
        layout: &Layout,
        projection: &[usize],
        filters: &[Expr],
        mut cut: Cut,
        limit: Option<usize>,
        target_partitions: usize,
    ) -> Result<Self> {
        let outputs: Arc<[_]> = projection.iter().map(|&place| layout.outputs[place].clone()).collect();
        for column in outputs.iter().filter_map(Output::column) {
            column_in(&request.snapshot, column)?;
        }
        // Any rows would do for a LIMIT with no ORDER BY. The best are as quick to find, and the most use.
        if let (Cut::All, Some(k @ ..=MAX_BEST_ROWS), []) = (cut, limit, &request.later[..]) {
            cut = Cut::Best { k, keeps_ties: false, joins: 0 };
        }
        let is_small = limit.is_some() || request.max_rows.is_some();
        let partitions = match cut {
            Cut::All | Cut::Best { joins: 1.., .. } if !is_small => request.snapshot.files().len(),
            _ => 1,
        };
        let properties = PlanProperties::new(
            EquivalenceProperties::new(Arc::new(layout.schema.project(projection)?)),
            Partitioning::UnknownPartitioning(partitions.min(target_partitions).max(1)),
            EmissionType::Incremental,
            Boundedness::Bounded,
        );
        let properties = Arc::new(properties.with_scheduling_type(SchedulingType::Cooperative));
        let plan = Plan { request, filters: filters.to_vec(), outputs, cut, is_limited: limit.is_some(), properties };
        Ok(Self { plan: Arc::new(plan), join_keys: Vec::new(), cluster: None, run: Arc::default() })
    }

    /// The same search with its files left to `cluster`. `None` if that cannot do it, or has nothing to gain.
    pub(in crate::sql) fn on_cluster(&self, cluster: &Arc<dyn Cluster>) -> Option<Self> {
        let Plan { request, outputs, cut, .. } = &*self.plan;
        let is_divisible = !matches!(cut, Cut::All | Cut::Count) || !request.needs_all_ranks(outputs);
        (is_divisible && can_share(request, &**cluster))
            .then(|| Self { cluster: Some(Arc::clone(cluster)), ..self.clone() })
    }

    /// Whether it returns every match, so that any split of its files gives the same rows.
    pub(in crate::sql) fn lists_all(&self) -> bool {
        self.plan.cut == Cut::All
    }

    /// Tasks that list every match, in no more partitions than were planned. `None` if they cannot be sent.
    pub(in crate::sql) async fn as_tasks(&self, context: &Arc<TaskContext>) -> Result<Option<Arc<dyn ExecutionPlan>>> {
        let mut running = self.start(context).await?.0;
        if running.remote.is_none() && !self.join_keys.is_empty() {
            // The keys only spare the join rows that it would drop.
            running = Self { join_keys: Vec::new(), ..self.clone() }.start(context).await?.0;
        }
        let partitions = self.plan.properties.partitioning.partition_count();
        let tasks = |remote: &Remote| remote.listing(&running, partitions, (self.schema(), &self.plan.outputs));
        running.remote.as_deref().map(tasks).transpose()
    }

    async fn start(&self, context: &Arc<TaskContext>) -> Result<(Arc<Running>, Cut)> {
        let Plan { request, outputs, cut, .. } = &*self.plan;
        let (mut request, joins) = (request.clone(), if let Cut::Best { joins, .. } = cut { *joins } else { 0 });
        let exact = join_keys::apply(&mut request, &self.join_keys, (&self.schema(), outputs), joins > 0)?;
        let memory = MemoryConsumer::new(self.name()).register(context.memory_pool());
        let batch_size = context.session_config().batch_size();
        let mut running = Running::start(request, Arc::clone(&self.run.stats), memory, batch_size).await?;
        if let Some(cluster) = &self.cluster {
            running.remote = Remote::new(&running, cluster, context, &self.run.metrics).map(Box::new);
        }
        Ok((Arc::new(running), if exact == joins { *cut } else { Cut::All }))
    }

    async fn batches(
        self,
        partition: usize,
        context: Arc<TaskContext>,
    ) -> Result<BoxStream<'static, Result<RecordBatch>>> {
        let (running, cut) = self.run.started.get_or_try_init(|| self.start(&context)).await?.clone();
        let (schema, outputs) = (self.schema(), &self.plan.outputs);
        let remote = running.remote.as_ref().filter(|_| !running.request.needs_all_ranks(outputs));
        // Only a search that returns every match is shared out.
        let share = match cut {
            Cut::All if remote.is_none() => (partition, self.plan.properties.partitioning.partition_count()),
            _ if partition > 0 => return Ok(stream::empty().boxed()),
            _ => (0, 1),
        };
        if cut == Cut::Count {
            let count = Int64Array::from(vec![running.count().await? as i64]);
            return Ok(stream::iter([Ok(RecordBatch::try_new(schema, vec![Arc::new(count)])?)]).boxed());
        }
        let run_rows = match cut {
            Cut::Sorted { k, .. } => k.max(1),
            _ => running.rows_per_batch(outputs),
        };
        let hits = match running.best(cut).await? {
            Some(best) => yielding(best.chunks(run_rows).map(|run| Ok(run.to_vec())).collect::<Vec<_>>()).boxed(),
            None if let Some(remote) = remote => return remote.matches(&running, (schema, outputs)).await,
            None => Arc::clone(&running).matches(share, outputs.contains(&Output::Score), run_rows),
        };
        Ok(running.batches(hits, schema, Arc::clone(outputs)))
    }
}

impl ExecutionPlan for SearchExec {
    fn name(&self) -> &str {
        "SuperfileSearchExec"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.plan.properties
    }

    fn children(&self) -> Vec<&Arc<dyn ExecutionPlan>> {
        Vec::new()
    }

    fn apply_expressions(
        &self,
        visit: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        apply_expression_roots(&self.join_keys, visit)
    }

    fn with_new_children(self: Arc<Self>, _: Vec<Arc<dyn ExecutionPlan>>) -> Result<Arc<dyn ExecutionPlan>> {
        Ok(self)
    }

    /// The keys of an earlier run, such as the last round of a recursive query, no longer hold.
    fn reset_state(self: Arc<Self>) -> Result<Arc<dyn ExecutionPlan>> {
        Ok(Arc::new(Self { join_keys: Vec::new(), run: Arc::default(), ..Self::clone(&self) }))
    }

    fn execute(&self, partition: usize, context: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        let metrics = BaselineMetrics::new(&self.run.metrics, partition);
        let mut batches = stream::once(self.clone().batches(partition, context)).try_flatten().boxed();
        let measured = stream::poll_fn(move |task| {
            let _timer = metrics.elapsed_compute().timer();
            batches.poll_next_unpin(task).map_ok(|batch| batch.record_output(&metrics))
        });
        Ok(Box::pin(RecordBatchStreamAdapter::new(self.schema(), measured)))
    }

    fn metrics(&self) -> Option<MetricsSet> {
        let stats = &self.run.stats;
        let counters = [
            ("files_searched", &stats.files_searched),
            ("files_pruned_by_range", &stats.files_pruned_by_range),
            ("files_pruned_by_terms", &stats.files_pruned_by_terms),
            ("files_pruned_by_routing", &stats.files_pruned_by_routing),
            ("files_resident", &stats.files_resident),
            ("blocks_read", &stats.blocks_read),
            ("blocks_skipped", &stats.blocks_skipped),
            ("clusters_probed", &stats.clusters_probed),
            ("index_bytes_read", &stats.index_bytes_read),
            ("page_bytes_read", &stats.page_bytes_read),
        ];
        Some(super::metrics::with_counters(&self.run.metrics, &counters))
    }

    /// Assumes that every row matches. A join then builds on its other side, streams this one, and sends its keys here.
    fn statistics_from_inputs(&self, _: &[Arc<Statistics>], _: &StatisticsArgs) -> Result<Arc<Statistics>> {
        let Plan { request, cut, .. } = &*self.plan;
        let rows = match *cut {
            Cut::Count => 1,
            Cut::Sorted { k, .. } | Cut::Best { k, joins: 0, .. } => k,
            _ => request.max_rows.unwrap_or(request.snapshot.rows() as usize),
        };
        Ok(Arc::new(Statistics::new_unknown(&self.schema()).with_num_rows(Precision::Inexact(rows))))
    }

    fn handle_child_pushdown_result(
        &self,
        _: FilterPushdownPhase,
        offered: ChildPushdownResult,
        _: &ConfigOptions,
    ) -> Result<FilterPushdownPropagation<Arc<dyn ExecutionPlan>>> {
        let takes_keys = matches!(self.plan.cut, Cut::All | Cut::Best { joins: 1.., .. }) && !self.plan.is_limited;
        let filters = offered.parent_filters.iter().map(|offer| &offer.filter);
        let usable: Vec<_> =
            filters.filter(|it| takes_keys && join_keys::is_usable(it, &self.plan.outputs)).cloned().collect();
        let answer = FilterPushdownPropagation::all_unsupported(offered);
        if usable.is_empty() {
            return Ok(answer);
        }
        let join_keys = [&self.join_keys[..], &usable].concat();
        Ok(answer.with_updated_node(Arc::new(Self { join_keys, run: Arc::default(), ..self.clone() })))
    }
}

impl fmt::Debug for SearchExec {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.fmt_as(DisplayFormatType::Default, f)
    }
}

impl DisplayAs for SearchExec {
    fn fmt_as(&self, format: DisplayFormatType, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (plan, schema) = (&self.plan, self.schema());
        let shorten = |text: String| match text.char_indices().nth(MAX_SHOWN_CHARS) {
            Some((end, _)) => format!("{}...", &text[..end]),
            None => text,
        };
        let filters: Vec<_> = plan.filters.iter().map(|filter| shorten(filter.human_display().to_string())).collect();
        let read = schema.fields().iter().zip(&*plan.outputs).filter(|column| !matches!(column.1, Output::Deferred(_)));
        let columns: Vec<_> = read.map(|column| column.0.name().as_str()).collect();
        let rows = match plan.cut {
            Cut::All => "all".to_owned(),
            Cut::Count => "count".to_owned(),
            Cut::Sorted { skip: 0, k } | Cut::Best { k, keeps_ties: false, .. } => format!("best {k}"),
            Cut::Sorted { skip, k } => format!("best {k} after {skip}"),
            Cut::Best { k, .. } => format!("best {k} with ties"),
        };
        let mut parts = vec![
            format!("rows={rows}"),
            format!("columns=[{}]", columns.join(", ")),
            format!("filters=[{}]", filters.join(", ")),
        ];
        parts.extend(self.join_keys.iter().map(|keys| format!("keys={}", shorten(keys.to_string()))));
        parts.extend(self.cluster.as_ref().map(|_| "on=cluster".to_owned()));
        match format {
            DisplayFormatType::TreeRender => write!(f, "{}", parts.join("\n")),
            _ => write!(f, "{}: {}", self.name(), parts.join(", ")),
        }
    }
}
