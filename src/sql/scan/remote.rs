//! A Parquet scan as tasks, one for each group of files.

use std::sync::Arc;

use arrow::array::RecordBatch;
use datafusion::common::{Result, internal_datafusion_err};
use datafusion::datasource::physical_plan::{FileGroup, FileScanConfig, ParquetSource};
use datafusion::datasource::source::DataSourceExec;
use datafusion::execution::TaskContext;
use datafusion::execution::object_store::ObjectStoreUrl;
use datafusion::physical_plan::ExecutionPlan;
use foldhash::HashMap;
use futures::StreamExt;
use futures::stream::BoxStream;
use serde::{Deserialize, Serialize};

use super::describe_all;
use super::reader::{ByFieldId, Origin, Readers, ScannedFile};
use crate::manifest::FileId;
use crate::sql::context::register_store;
use crate::sql::distribute::{Cluster, Pinned, PlanCodec, TaskExec, Work, is_reachable};
use crate::sql::write::Options;

/// The scan, if `plan` reads Parquet files. The encodings of other formats' scans lose some of their options.
pub(in crate::sql) fn parquet_scan(plan: &Arc<dyn ExecutionPlan>) -> Option<&FileScanConfig> {
    let scan = plan.downcast_ref::<DataSourceExec>()?.data_source().downcast_ref::<FileScanConfig>()?;
    scan.file_source.is::<ParquetSource>().then_some(scan)
}

pub(in crate::sql) fn is_of_table(scan: &FileScanConfig) -> bool {
    origin_of(scan).is_some()
}

fn origin_of(scan: &FileScanConfig) -> Option<&Origin> {
    Some(&scan.file_groups.iter().flat_map(FileGroup::iter).next()?.extension::<ScannedFile>()?.1)
}

#[derive(Serialize, Deserialize)]
pub(in crate::sql) struct ScanWork {
    /// As DataFusion encodes it, which leaves out our readers and the deleted rows.
    scan: Vec<u8>,
    files: Files,
}

#[derive(Serialize, Deserialize)]
enum Files {
    /// Plain Parquet files, in the store with this URL.
    Plain(String),
    Table {
        snapshot: Pinned,
        columns: Arc<ByFieldId>,
        groups: Vec<Vec<FileId>>,
    },
}

impl ScanWork {
    pub(in crate::sql) fn can_send(scan: &FileScanConfig, cluster: &dyn Cluster) -> bool {
        let url = scan.object_store_url.as_str();
        let can_read = match origin_of(scan) {
            Some(origin) => is_reachable(&origin.snapshot.table().location()),
            None => {
                let is_plain = scan.file_groups.iter().flat_map(FileGroup::iter).all(|file| file.extensions.is_empty());
                is_plain && scan.expr_adapter_factory.is_none() && is_reachable(url)
            }
        };
        // Decoding asks for the store, which only an executor is sure to have.
        let mut anywhere = scan.clone();
        anywhere.object_store_url = ObjectStoreUrl::local_filesystem();
        // A limit is encoded in 32 bits.
        can_read
            && scan.limit.is_none_or(|limit| limit <= u32::MAX as usize)
            && cluster.accepts(DataSourceExec::from_data_source(anywhere))
    }

    /// `None` if the scan cannot be sent.
    pub(in crate::sql) fn tasks(
        scan: &FileScanConfig,
        cluster: &dyn Cluster,
    ) -> Result<Option<Arc<dyn ExecutionPlan>>> {
        if !Self::can_send(scan, cluster) {
            return Ok(None);
        }
        let ids = |group: &FileGroup| {
            group.iter().filter_map(|file| Some(file.extension::<ScannedFile>()?.0.entry().id)).collect()
        };
        let files = match origin_of(scan) {
            None => Files::Plain(scan.object_store_url.to_string()),
            Some(Origin { snapshot, columns }) => Files::Table {
                snapshot: Pinned::of(snapshot),
                columns: Arc::clone(columns),
                groups: scan.file_groups.iter().map(ids).collect(),
            },
        };
        let plan = DataSourceExec::from_data_source(scan.clone());
        let (schema, codec) = (plan.schema(), cluster.codec());
        let work = Work::Scan(Self { scan: codec.encode(plan)?, files });
        TaskExec::plan(&work, scan.file_groups.len(), schema, codec).map(Some)
    }

    /// The rows of one group of files, in order.
    pub(in crate::sql) async fn run(
        self,
        task: usize,
        codec: &dyn PlanCodec,
        context: Arc<TaskContext>,
    ) -> Result<BoxStream<'static, Result<RecordBatch>>> {
        let (runtime, damaged) = (context.runtime_env(), || internal_datafusion_err!("a scan does not fit its files"));
        if let Files::Plain(store) = &self.files {
            register_store(store, &Options::default(), &runtime)?;
        }
        let mut scan = parquet_scan(&codec.decode(&self.scan, &context)?).ok_or_else(damaged)?.clone();
        let mut group = scan.file_groups.get(task).ok_or_else(damaged)?.files().to_vec();
        if let Files::Table { snapshot, columns, groups } = self.files {
            let origin = Arc::new(Origin { snapshot: snapshot.open(&runtime).await?, columns });
            let by_id: HashMap<_, _> = origin.snapshot.files().iter().map(|file| (file.entry().id, file)).collect();
            let files: Option<Vec<_>> =
                groups.get(task).and_then(|ids| ids.iter().map(|id| by_id.get(id).copied()).collect());
            let mut described = describe_all(&files.ok_or_else(damaged)?, &origin).await?;
            described.iter_mut().zip(group).for_each(|(file, sent)| file.range = sent.range);
            group = described;

            let readers = Arc::new(Readers(runtime.cache_manager.get_file_metadata_cache()));
            let source = scan.file_source.downcast_ref::<ParquetSource>().ok_or_else(damaged)?;
            scan.file_source = Arc::new(source.clone().with_parquet_file_reader_factory(readers));
            scan.expr_adapter_factory = Some(Arc::clone(&origin.columns) as _);
        }
        (scan.file_groups, scan.preserve_order) = (vec![FileGroup::new(group)], true);
        Ok(DataSourceExec::from_data_source(scan).execute(0, context)?.boxed())
    }
}
