//! A search as tasks, one for each share of the files that pruning left.
//!
//! For the best rows, a task sends back only scores and addresses. The client merges those, and then
//! reads the columns of the few rows that remain just as it would have alone.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, Float32Array, RecordBatch, UInt32Array, UInt64Array};
use arrow::datatypes::{DataType, Field, Float32Type, Schema, SchemaRef, UInt32Type, UInt64Type};
use datafusion::common::{Result, internal_datafusion_err};
use datafusion::execution::TaskContext;
use datafusion::execution::memory_pool::MemoryConsumer;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::metrics::{ExecutionPlanMetricsSet, MetricBuilder, MetricType};
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};
use serde::{Deserialize, Serialize};

use super::Request;
use super::hits::Running;
use super::rows::{pack, unpack};
use super::sent::{SentOutput, SentRequest};
use crate::Hit;
use crate::sql::distribute::{Cluster, PlanCodec, TaskExec, Work, is_reachable};
use crate::sql::layout::Output;

type Batches = BoxStream<'static, Result<RecordBatch>>;

/// Whether the cluster can run the request. A lookup by key is over before a task could start.
pub(super) fn can_share(request: &Request, cluster: &dyn Cluster) -> bool {
    request.max_rows.is_none()
        && is_reachable(&request.snapshot.table().location())
        && SentRequest::of(request, cluster).is_some()
}

#[derive(Serialize, Deserialize)]
pub(in crate::sql) struct SearchWork {
    request: SentRequest,
    shares: Vec<Vec<u32>>,
    wanted: Wanted,
}

#[derive(Serialize, Deserialize)]
enum Wanted {
    /// The candidates for this many best rows, in one batch: each one's ranking, score and address.
    Rankings(usize),
    Count,
    /// These columns of every match.
    Matches(Vec<SentOutput>),
}

/// The client's end of a search that has started.
pub(super) struct Remote {
    request: SentRequest,
    shares: Vec<Vec<u32>>,
    cluster: Arc<dyn Cluster>,
    context: Arc<TaskContext>,
    metrics: ExecutionPlanMetricsSet,
}

impl Remote {
    /// `None` if the search is to run here after all.
    pub(super) fn new(
        running: &Running,
        cluster: &Arc<dyn Cluster>,
        context: &Arc<TaskContext>,
        metrics: &ExecutionPlanMetricsSet,
    ) -> Option<Self> {
        Some(Self {
            request: SentRequest::of(&running.request, &**cluster).filter(|_| !running.search.is_resident())?,
            shares: running.search.shares(context.session_config().target_partitions()),
            cluster: Arc::clone(cluster),
            context: Arc::clone(context),
            metrics: metrics.clone(),
        })
    }

    fn tasks(&self, shares: Vec<Vec<u32>>, wanted: Wanted, schema: SchemaRef) -> Result<Arc<dyn ExecutionPlan>> {
        let tasks = shares.len();
        self.metric().global_counter("cluster_tasks").add(tasks);
        let work = Work::Search(SearchWork { request: self.request.clone(), shares, wanted });
        TaskExec::plan(&work, tasks, schema, self.cluster.codec())
    }

    fn metric(&self) -> MetricBuilder<'_> {
        MetricBuilder::new(&self.metrics).with_type(MetricType::Summary)
    }

    async fn ask(&self, wanted: Wanted, columns: &[(&str, DataType)]) -> Result<Vec<RecordBatch>> {
        let fields: Vec<_> =
            columns.iter().map(|(name, data_type)| Field::new(*name, data_type.clone(), false)).collect();
        let tasks = self.tasks(self.shares.clone(), wanted, Arc::new(Schema::new(fields)))?;
        let batches: Vec<_> = self.cluster.run(tasks, &self.context).await?.try_collect().await?;
        self.metric().global_counter("cluster_rows").add(batches.iter().map(RecordBatch::num_rows).sum());
        Ok(batches)
    }

    /// Every share's rankings, joined.
    pub(super) async fn rankings(&self, k: usize) -> Result<Vec<Vec<Hit>>> {
        let columns = [("ranking", DataType::UInt32), ("score", DataType::Float32), ("address", DataType::UInt64)];
        let mut rankings = Vec::<Vec<Hit>>::new();
        for batch in self.ask(Wanted::Rankings(k), &columns).await? {
            let scores = batch.column(1).as_primitive::<Float32Type>().values();
            let addresses = batch.column(2).as_primitive::<UInt64Type>().values();
            for (row, &ranking) in batch.column(0).as_primitive::<UInt32Type>().values().iter().enumerate() {
                rankings.resize(rankings.len().max(ranking as usize + 1), Vec::new());
                rankings[ranking as usize].push(Hit { score: scores[row], address: unpack(addresses[row]) });
            }
        }
        Ok(rankings)
    }

    /// `None` if the client knows the count without searching a file.
    pub(super) async fn count(&self, Running { request, search, .. }: &Running) -> Result<Option<u64>> {
        if search.files().is_empty() || request.later.is_empty() && search.known_count().is_some() {
            return Ok(None);
        }
        let counts = self.ask(Wanted::Count, &[("count", DataType::UInt64)]).await?;
        Ok(Some(counts.iter().flat_map(|batch| batch.column(0).as_primitive::<UInt64Type>().values()).sum()))
    }

    /// At most this many tasks, which between them list every match.
    pub(super) fn listing(
        &self,
        running: &Running,
        tasks: usize,
        (schema, outputs): (SchemaRef, &[Output]),
    ) -> Result<Arc<dyn ExecutionPlan>> {
        self.tasks(running.search.shares(tasks), Wanted::Matches(SentOutput::of(outputs)), schema)
    }

    pub(super) async fn matches(&self, running: &Running, columns: (SchemaRef, &[Output])) -> Result<Batches> {
        Ok(self.cluster.run(self.listing(running, self.shares.len(), columns)?, &self.context).await?.boxed())
    }
}

impl SearchWork {
    /// The executor's end: the same search as on one machine, of one share.
    pub(in crate::sql) async fn run(
        self,
        task: usize,
        schema: SchemaRef,
        codec: &dyn PlanCodec,
        context: &TaskContext,
    ) -> Result<Batches> {
        let share = self.shares.get(task).ok_or_else(|| internal_datafusion_err!("a search has no task {task}"))?;
        let request = self.request.receive(share, codec, context).await?;
        let memory = MemoryConsumer::new("SuperfileTaskExec").register(context.memory_pool());
        let running = Running::start(request, Arc::default(), memory, context.session_config().batch_size()).await?;
        let running = Arc::new(running);
        let columns: Vec<ArrayRef> = match self.wanted {
            Wanted::Count => vec![Arc::new(UInt64Array::from(vec![running.count().await?]))],
            Wanted::Rankings(k) => {
                let rankings = running.rankings(k).await?;
                let hits =
                    || rankings.iter().zip(0..).flat_map(|(hits, ranking)| hits.iter().map(move |hit| (ranking, hit)));
                vec![
                    Arc::new(UInt32Array::from_iter_values(hits().map(|row| row.0))),
                    Arc::new(Float32Array::from_iter_values(hits().map(|row| row.1.score))),
                    Arc::new(UInt64Array::from_iter_values(hits().map(|row| pack(row.1.address)))),
                ]
            }
            Wanted::Matches(outputs) => {
                let outputs: Arc<[Output]> = SentOutput::receive(&outputs, &running.request.snapshot)?.into();
                let run_rows = running.rows_per_batch(&outputs);
                let hits = Arc::clone(&running).matches((0, 1), outputs.contains(&Output::Score), run_rows);
                return Ok(running.batches(hits, schema, outputs));
            }
        };
        Ok(stream::iter([Ok(RecordBatch::try_new(schema, columns)?)]).boxed())
    }
}
