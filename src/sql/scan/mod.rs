//! Scans that no index helps, run by DataFusion's own Parquet source.

mod reader;
mod remote;
mod statistics;

use std::sync::Arc;

use arrow::array::BooleanArray;
use datafusion::catalog::Session;
use datafusion::common::{DFSchema, Result};
use datafusion::datasource::listing::PartitionedFile;
use datafusion::datasource::physical_plan::parquet::ParquetRowSelection;
use datafusion::datasource::physical_plan::{FileGroup, FileScanConfigBuilder, ParquetSource};
use datafusion::datasource::source::DataSourceExec;
use datafusion::execution::object_store::ObjectStoreUrl;
use datafusion::logical_expr::Expr;
use datafusion::logical_expr::utils::conjunction;
use datafusion::physical_expr::utils::{collect_columns, reassign_expr_columns};
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::empty::EmptyExec;
use datafusion::physical_plan::filter::FilterExecBuilder;
use futures::{StreamExt, TryStreamExt, stream};
use parquet::arrow::arrow_reader::RowSelection;

use self::reader::{ByFieldId, Origin};
pub(super) use self::remote::{ScanWork, is_of_table, parquet_scan};
use super::layout::{Layout, column_in};
use super::search::files_in_range;
use crate::Snapshot;
use crate::table::DataFile;

/// How many files' deleted rows are read at once.
const CONCURRENT_FILES: usize = 32;

/// A plan for the `projection` columns of the rows that pass `filters`.
pub(super) async fn plan(
    session: &dyn Session,
    snapshot: &Snapshot,
    layout: &Layout,
    projection: Vec<usize>,
    filters: &[Expr],
    limit: Option<usize>,
) -> Result<Arc<dyn ExecutionPlan>> {
    let schema = DFSchema::try_from(Arc::clone(&layout.schema))?;
    let predicate =
        conjunction(filters.iter().cloned()).map(|it| session.create_physical_expr(it, &schema)).transpose()?;
    let mut read = projection.clone();
    read.extend(
        predicate.iter().flat_map(collect_columns).map(|column| column.index()).filter(|it| !projection.contains(it)),
    );
    read[projection.len()..].sort_unstable();
    for column in read.iter().filter_map(|&place| layout.outputs[place].column()) {
        column_in(snapshot, column)?;
    }

    let in_range = predicate.as_ref().and_then(|it| files_in_range(snapshot, it, &layout.schema, &layout.outputs));
    let files = snapshot.files().iter().enumerate().filter(|&(at, _)| in_range.as_ref().is_none_or(|files| files[at]));
    let files: Vec<_> = files.map(|(_, file)| file).collect();
    if files.is_empty() {
        return Ok(Arc::new(EmptyExec::new(Arc::new(layout.schema.project(&projection)?))));
    }
    let origin = Arc::new(Origin { snapshot: snapshot.clone(), columns: Arc::new(ByFieldId::new(layout)) });
    let described = describe_all(&files, &origin).await?;
    let files_each = described.len().div_ceil(session.config_options().execution.target_partitions.max(1));
    let groups = described.chunks(files_each).map(|files| FileGroup::new(files.to_vec())).collect();

    let readers = reader::Readers(session.runtime_env().cache_manager.get_file_metadata_cache());
    let source = ParquetSource::new(Arc::clone(&layout.schema))
        .with_table_parquet_options(session.default_table_options().parquet)
        .with_parquet_file_reader_factory(Arc::new(readers));
    // The source asks for a store, but all reads go through our readers.
    let config = FileScanConfigBuilder::new(ObjectStoreUrl::local_filesystem(), Arc::new(source))
        .with_file_groups(groups)
        .with_statistics(statistics::of(&files, layout, &read)?)
        .with_expr_adapter(Some(Arc::clone(&origin.columns) as _))
        .with_limit(limit.filter(|_| predicate.is_none()))
        .with_projection_indices(Some(read))?;
    let scan = DataSourceExec::from_data_source(config.build());
    let Some(predicate) = predicate else { return Ok(scan) };
    let filter = FilterExecBuilder::new(reassign_expr_columns(predicate, &scan.schema())?, scan)
        .with_batch_size(session.config().batch_size())
        .with_default_selectivity(session.config_options().optimizer.default_filter_selectivity)
        .apply_projection(Some((0..projection.len()).collect()))?;
    Ok(Arc::new(filter.build()?))
}

async fn describe_all(files: &[&DataFile], origin: &Arc<Origin>) -> Result<Vec<PartitionedFile>> {
    let described: Vec<_> = files.iter().map(|file| describe(file, origin)).collect();
    stream::iter(described).buffered(CONCURRENT_FILES).try_collect().await
}

async fn describe(file: &DataFile, origin: &Arc<Origin>) -> Result<PartitionedFile> {
    // Work is shared out by ranges of bytes, so the size given is that of the row groups, without the indexes.
    let meta = &file.entry().meta;
    let indexes =
        meta.text.iter().map(|index| index.body.start).chain(meta.vectors.iter().map(|index| index.body.start));
    let size = indexes.fold(meta.directory.offset, u64::min);
    let described =
        PartitionedFile::new(file.path(), size).with_extension(reader::ScannedFile(file.clone(), Arc::clone(origin)));
    Ok(match file.live_rows().await? {
        None => described,
        Some(live) => {
            let live = BooleanArray::new(live.as_ref().clone().into(), None);
            described.with_extension(ParquetRowSelection::new(RowSelection::from_filters(&[live])))
        }
    })
}
