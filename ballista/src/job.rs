//! One plan's way through Ballista: submitting it, and fetching each partition of its result once.
//!
//! Ballista's own client would not do. After an executor is lost, the scheduler lists a partition once for
//! each time that it ran, and that client reads them all. It also connects anew for every partition, and
//! leaves a job running when its stream is dropped.

use std::collections::BTreeMap;
use std::sync::Arc;

use ballista_core::client::BallistaClient;
use ballista_core::error::BallistaError;
use ballista_core::serde::protobuf::job_status::Status;
use ballista_core::serde::protobuf::{CancelJobParams, CleanJobDataParams, ExecuteQueryParams, PartitionLocation};
use ballista_core::version::insert_version_header;
use datafusion::arrow::array::RecordBatch;
use datafusion::common::{DataFusionError, Result, exec_datafusion_err, exec_err};
use futures::stream::{self, BoxStream};
use futures::{Stream, StreamExt, TryStreamExt};

use crate::client::{Link, MAX_MESSAGE_BYTES, root_cause};

/// How often a plan is run before the loss of its results is an error.
const MAX_RUNS: usize = 3;

/// How many partitions are fetched ahead of the reader.
const READ_AHEAD: usize = 16;

/// A partition up to this size is read whole, over the executor's shared connection. A larger one gets a
/// connection of its own, so that a slow reader holds up nobody else.
const SMALL_PARTITION_BYTES: i64 = 1 << 20;

type Batches = BoxStream<'static, Result<RecordBatch>>;

/// The plan's rows, in the order of its partitions.
///
/// If an executor is lost with results that have not been started on, the plan runs again for the rest.
pub(crate) fn rows(link: Arc<Link>, request: ExecuteQueryParams) -> impl Stream<Item = Result<RecordBatch>> {
    let reader = Reader { link, request, runs: 0, unread: 0, run: None };
    stream::try_unfold(reader, |mut reader| async {
        Ok::<_, DataFusionError>(reader.next().await?.map(|rows| (rows, reader)))
    })
    .try_flatten()
}

struct Reader {
    link: Arc<Link>,
    request: ExecuteQueryParams,
    runs: usize,
    /// The first partition that has not been handed out.
    unread: u32,
    run: Option<(Job, Fetches)>,
}

type Fetches = BoxStream<'static, (u32, Result<Batches>)>;

impl Reader {
    async fn next(&mut self) -> Result<Option<Batches>> {
        loop {
            let (_, fetches) = match &mut self.run {
                Some(run) => run,
                None => {
                    let run = self.start().await?;
                    self.run.insert(run)
                }
            };
            match fetches.next().await {
                None => return Ok(None),
                Some((partition, Ok(rows))) => {
                    self.unread = partition + 1;
                    return Ok(Some(rows));
                }
                Some((_, Err(error))) if self.runs == MAX_RUNS => return Err(error),
                Some(_) => self.run = None,
            }
        }
    }

    async fn start(&mut self) -> Result<(Job, Fetches)> {
        self.runs += 1;
        let mut job = Job { link: Arc::clone(&self.link), id: None, has_ended: false };
        // Of a partition's runs, the last is kept.
        let outputs = job.run(self.request.clone()).await?.into_iter();
        let mut outputs: BTreeMap<_, _> =
            outputs.filter_map(|output| Some((output.partition_id.as_ref()?.partition_id, output))).collect();
        let link = Arc::clone(&self.link);
        let fetches = stream::iter(outputs.split_off(&self.unread)).map(move |(partition, output)| {
            let link = Arc::clone(&link);
            async move { (partition, fetch(&link, output).await) }
        });
        Ok((job, fetches.buffered(READ_AHEAD).boxed()))
    }
}

/// Dropping it cancels the job, or frees the executors' copies of its results.
struct Job {
    link: Arc<Link>,
    id: Option<String>,
    has_ended: bool,
}

impl Job {
    /// Waits for the scheduler to push the outcome, so there is no polling.
    async fn run(&mut self, request: ExecuteQueryParams) -> Result<Vec<PartitionLocation>> {
        let address = &self.link.address;
        let refused = |status: tonic::Status| {
            let cause = std::error::Error::source(&status).map_or_else(|| plain(status.message()), root_cause);
            exec_datafusion_err!("the scheduler at {address} cannot run the statement: {cause}")
        };
        let mut request = tonic::Request::new(request);
        insert_version_header(request.metadata_mut());
        let mut updates = self.link.scheduler.clone().execute_query_push(request).await.map_err(refused)?.into_inner();
        while let Some(update) = updates.message().await.map_err(refused)? {
            let Some(update) = update.status else { continue };
            self.id = Some(update.job_id);
            self.has_ended = matches!(update.status, Some(Status::Successful(_) | Status::Failed(_)));
            match update.status {
                Some(Status::Successful(job)) => return Ok(job.partition_location),
                Some(Status::Failed(job)) => return exec_err!("on the cluster: {}", plain(&job.error)),
                _ => {}
            }
        }
        exec_err!("the scheduler at {address} hung up before the statement had run")
    }
}

impl Drop for Job {
    fn drop(&mut self) {
        let (Some(job_id), Ok(runtime)) = (self.id.take(), tokio::runtime::Handle::try_current()) else { return };
        let (mut scheduler, has_ended) = (self.link.scheduler.clone(), self.has_ended);
        // If this fails, the job runs to its end, and the scheduler removes its results a while later.
        runtime.spawn(async move {
            match has_ended {
                true => {
                    drop(scheduler.clean_job_data(CleanJobDataParams { job_id, remove_stage_ids: Vec::new() }).await)
                }
                false => drop(scheduler.cancel_job(CancelJobParams { job_id }).await),
            }
        });
    }
}

/// The message within Ballista's report of an error, which prints the error as Rust source.
fn plain(report: &str) -> String {
    let message = report.rsplit_once("Execution(").and_then(|(_, rest)| rest.split_once('"')?.1.rsplit_once('"'));
    message.map_or_else(|| report.trim().to_owned(), |(message, _)| message.replace("\\\"", "\"").replace("\\n", "\n"))
}

async fn fetch(link: &Link, output: PartitionLocation) -> Result<Batches> {
    let (layout, file) = (output.layout(), output.file_id);
    let is_small = output.partition_stats.is_some_and(|stats| (0..=SMALL_PARTITION_BYTES).contains(&stats.num_bytes));
    let (Some(executor), Some(partition)) = (output.executor_meta, output.partition_id) else {
        return exec_err!("the scheduler does not say where a result is");
    };
    let place = (executor.host, executor.port as u16);
    let name = format!("{}:{}", place.0, place.1);
    let lost = move |error: DataFusionError| {
        exec_datafusion_err!("lost the executor at {name} while reading its results: {}", error.message())
    };
    let rows = async {
        let shared = link.executors.lock().get(&place).filter(|_| is_small).cloned();
        let mut client = match shared {
            Some(client) => client,
            None => BallistaClient::try_new(&place.0, place.1, MAX_MESSAGE_BYTES, false, None, 1, 0, 0, 0).await?,
        };
        let rows = client.fetch_partition(&executor.id, &partition.into(), file, layout, false).await?;
        if !is_small {
            return Ok::<_, BallistaError>(rows.map_err(lost.clone()).boxed());
        }
        let batches: Vec<_> = rows.try_collect().await?;
        link.executors.lock().insert(place.clone(), client);
        Ok(stream::iter(batches.into_iter().map(Ok)).boxed())
    };
    rows.await.map_err(|error| {
        link.executors.lock().remove(&place);
        lost(error.into_datafusion())
    })
}
