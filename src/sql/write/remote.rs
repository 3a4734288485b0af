//! A load as tasks, each of which writes the files of one piece of the source.

use std::sync::Arc;

use arrow::array::{AsArray, LargeBinaryArray, RecordBatch};
use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use async_trait::async_trait;
use datafusion::common::{Result, exec_datafusion_err};
use datafusion::config::ConfigOptions;
use datafusion::datasource::listing::PartitionedFile;
use datafusion::datasource::physical_plan::{FileGroup, FileGroupPartitioner, FileScanConfig};
use datafusion::execution::TaskContext;
use datafusion::physical_plan::coalesce_partitions::CoalescePartitionsExec;
use datafusion::physical_plan::coop::CooperativeExec;
use datafusion::physical_plan::filter::FilterExec;
use datafusion::physical_plan::projection::ProjectionExec;
use datafusion::physical_plan::repartition::RepartitionExec;
use datafusion::physical_plan::unnest::UnnestExec;
use datafusion::physical_plan::{ExecutionPlan, ExecutionPlanProperties, replace_children_if_necessary};
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};
use serde::{Deserialize, Serialize};

use super::commit::with_schema;
use super::in_order::ConcatenateExec;
use super::options::{Options, location_for};
use crate::sql::distribute::{
    Cluster, PlanCodec, TaskExec, Work, decode_schema, encode_schema, from_bytes, is_reachable, to_bytes,
};
use crate::sql::scan::{ScanWork, parquet_scan};
use crate::table::{Destination, NewRows, Uploaded, Writers};

/// A piece is at least this many times `repartition_file_min_size`: 16 MiB by default. Less would
/// make files so small that the next write merges them.
const LEAST_PIECE: usize = 16;

/// A load's rows, in partitions that follow one another in source order and that executors can read.
#[derive(Clone)]
pub(super) struct RemoteSource {
    rows: Arc<dyn ExecutionPlan>,
    cluster: Arc<dyn Cluster>,
}

impl RemoteSource {
    /// `None` unless `input` works row by row on one Parquet scan, which is large enough to cut.
    pub(super) fn new(
        destination: &str,
        input: &Arc<dyn ExecutionPlan>,
        cluster: &Arc<dyn Cluster>,
        options: &ConfigOptions,
    ) -> Result<Option<Self>> {
        let rows = if is_reachable(destination) { in_pieces(input, &**cluster, options)? } else { None };
        Ok(rows
            .filter(|rows| cluster.accepts(Arc::clone(rows)))
            .map(|rows| Self { rows, cluster: Arc::clone(cluster) }))
    }

    pub(super) fn pieces(&self) -> usize {
        self.rows.output_partitioning().partition_count()
    }

    /// The rows, under the names and metadata of `schema`.
    pub(super) fn writers<'a>(&'a self, schema: &SchemaRef, context: &'a TaskContext) -> NewRows<'a> {
        NewRows::Elsewhere(Box::new(Executors { source: self, schema: Arc::clone(schema), context }))
    }
}

fn in_pieces(
    plan: &Arc<dyn ExecutionPlan>,
    cluster: &dyn Cluster,
    options: &ConfigOptions,
) -> Result<Option<Arc<dyn ExecutionPlan>>> {
    if plan.fetch().is_some() {
        return Ok(None);
    }
    if let Some(scan) = parquet_scan(plan) {
        return cut(scan, options).map_or(Ok(None), |scan| ScanWork::tasks(&scan, cluster));
    }
    let only_moves_rows = plan.is::<ConcatenateExec>()
        || plan.is::<CoalescePartitionsExec>()
        || plan.is::<RepartitionExec>()
        || plan.is::<CooperativeExec>();
    if !(only_moves_rows || plan.is::<ProjectionExec>() || plan.is::<FilterExec>() || plan.is::<UnnestExec>()) {
        return Ok(None);
    }
    match in_pieces(plan.children()[0], cluster, options)? {
        Some(input) if !only_moves_rows => replace_children_if_necessary(Arc::clone(plan), vec![input]).map(Some),
        input => Ok(input),
    }
}

/// The same files in groups of equal size, in order. `None` if they make fewer than two.
fn cut(scan: &FileScanConfig, options: &ConfigOptions) -> Option<FileScanConfig> {
    let bytes: u64 = scan.file_groups.iter().flat_map(FileGroup::iter).map(PartitionedFile::effective_size).sum();
    let least = options.optimizer.repartition_file_min_size.saturating_mul(LEAST_PIECE).max(1);
    let pieces = options.execution.target_partitions.min((bytes / least as u64) as usize);
    if pieces < 2 || scan.output_partitioning.is_some() {
        return None;
    }
    let partitioner = FileGroupPartitioner::new().with_target_partitions(pieces).with_repartition_file_min_size(0);
    let mut scan = scan.clone();
    scan.file_groups = partitioner.repartition_file_groups(&scan.file_groups)?;
    Some(scan)
}

struct Executors<'a> {
    source: &'a RemoteSource,
    schema: SchemaRef,
    context: &'a TaskContext,
}

#[async_trait]
impl Writers for Executors<'_> {
    fn pieces(&self) -> usize {
        self.source.pieces()
    }

    async fn write(&self, destination: Destination) -> crate::Result<Vec<Uploaded>> {
        let RemoteSource { rows, cluster } = self.source;
        let codec = cluster.codec();
        let (rows, schema) = (codec.encode(Arc::clone(rows))?, encode_schema(Arc::clone(&self.schema), &*codec)?);
        let report = Arc::new(Schema::new(vec![Field::new("report", DataType::LargeBinary, false)]));
        let tasks = TaskExec::plan(&Work::Load(LoadWork { rows, schema, destination }), self.pieces(), report, codec)?;

        // One place for each piece, so that no number of runs can add its rows twice.
        let mut pieces: Vec<Option<Uploaded>> = (0..self.pieces()).map(|_| None).collect();
        let mut reports = cluster.run(tasks, self.context).await?;
        while let Some(batch) = reports.try_next().await? {
            for report in batch.column(0).as_binary::<i64>().iter().flatten() {
                let (piece, files): (usize, _) = from_bytes(report)?;
                if let Some(place) = pieces.get_mut(piece) {
                    *place = Some(files);
                }
            }
        }
        let pieces: Option<Vec<_>> = pieces.into_iter().collect();
        Ok(pieces.ok_or_else(|| exec_datafusion_err!("the cluster lost a piece of the load; nothing was changed"))?)
    }
}

#[derive(Serialize, Deserialize)]
pub(in crate::sql) struct LoadWork {
    rows: Vec<u8>,
    schema: Vec<u8>,
    destination: Destination,
}

impl LoadWork {
    /// Writes one piece, and gives one row of the schema `report` that lists its files.
    pub(in crate::sql) async fn run(
        self,
        piece: usize,
        report: SchemaRef,
        codec: &dyn PlanCodec,
        context: Arc<TaskContext>,
    ) -> Result<BoxStream<'static, Result<RecordBatch>>> {
        let location = location_for(&self.destination.location, &Options::default(), &context.runtime_env());
        let (rows, schema) = (codec.decode(&self.rows, &context)?, decode_schema(&self.schema, codec, &context)?);
        let pieces = rows.output_partitioning().partition_count();
        let files = self.destination.write(location, piece, with_schema(rows.execute(piece, context)?, &schema)).await;
        // An error counts rows from the start of the piece.
        let files =
            files.map_err(|error| exec_datafusion_err!("piece {} of {pieces} of the source: {error}", piece + 1))?;
        let files = LargeBinaryArray::from_iter_values([to_bytes(&(piece, files))?]);
        Ok(stream::iter([Ok(RecordBatch::try_new(report, vec![Arc::new(files)])?)]).boxed())
    }
}
