//! Connects DataFusion's Parquet source to a table's files: checksummed bytes, and columns found by field id.

use std::collections::HashMap;
use std::fmt;
use std::ops::Range;
use std::sync::Arc;

use arrow::datatypes::SchemaRef;
use bytes::Bytes;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::common::{Result, ScalarValue, internal_datafusion_err};
use datafusion::datasource::listing::PartitionedFile;
use datafusion::datasource::physical_plan::parquet::metadata::CachedParquetMetaData;
use datafusion::datasource::physical_plan::{ParquetFileMetrics, ParquetFileReaderFactory};
use datafusion::execution::cache::cache_manager::{CachedFileMetadataEntry, FileMetadataCache};
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_expr::expressions::{CastExpr, Column, lit};
use datafusion::physical_expr_adapter::{PhysicalExprAdapter, PhysicalExprAdapterFactory};
use datafusion::physical_plan::metrics::{Count, ExecutionPlanMetricsSet};
use futures::future::BoxFuture;
use futures::{FutureExt, TryFutureExt};
use object_store::ObjectMeta;
use parquet::arrow::PARQUET_FIELD_ID_META_KEY;
use parquet::arrow::arrow_reader::ArrowReaderOptions;
use parquet::arrow::async_reader::AsyncFileReader;
use parquet::errors::ParquetError;
use parquet::file::metadata::ParquetMetaData;
use serde::{Deserialize, Serialize};

use crate::format::parquet_metadata;
use crate::sql::layout::Layout;
use crate::table::DataFile;
use crate::{Error, Snapshot};

/// Travels with a `PartitionedFile`, to say which file of the table it is.
pub(super) struct ScannedFile(pub(super) DataFile, pub(super) Arc<Origin>);

/// What another process needs in order to read a scan's files the same way.
pub(super) struct Origin {
    pub(super) snapshot: Snapshot,
    pub(super) columns: Arc<ByFieldId>,
}

/// Parsed footers are kept in the session's cache of them.
pub(super) struct Readers(pub(super) Arc<FileMetadataCache>);

impl fmt::Debug for Readers {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Readers")
    }
}

impl ParquetFileReaderFactory for Readers {
    fn create_reader(
        &self,
        partition: usize,
        described: PartitionedFile,
        _: Option<usize>,
        metrics: &ExecutionPlanMetricsSet,
    ) -> Result<Box<dyn AsyncFileReader + Send>> {
        let file = described.extension::<ScannedFile>().ok_or_else(|| internal_datafusion_err!("not a superfile"))?;
        let (file, mut key) = (file.0.clone(), described.object_meta);
        let bytes_read = ParquetFileMetrics::new(partition, key.location.as_ref(), metrics).bytes_scanned;
        // The checksum tells this file from any other that has had its path.
        key.location = key.location.join(format!("{:x}-{:x}", file.entry().meta.size, file.entry().meta.tail.checksum));
        Ok(Box::new(Reader { file, key, footers: Arc::clone(&self.0), bytes_read }))
    }
}

struct Reader {
    file: DataFile,
    key: ObjectMeta,
    footers: Arc<FileMetadataCache>,
    bytes_read: Count,
}

impl Reader {
    async fn metadata(&self) -> crate::Result<Arc<ParquetMetaData>> {
        if let Some(entry) = self.footers.get(&self.key.location)
            && let Some(cached) = entry.file_metadata.as_any().downcast_ref::<CachedParquetMetaData>()
        {
            return Ok(Arc::clone(cached.parquet_metadata()));
        }
        let parsed = parquet_metadata(&self.file.entry().meta, self.file.tail().await?);
        let metadata = Arc::new(parsed.map_err(|error| error.in_file(self.file.path()))?);
        let cached = Arc::new(CachedParquetMetaData::new(Arc::clone(&metadata)));
        self.footers.put(&self.key.location, CachedFileMetadataEntry::new(self.key.clone(), cached));
        Ok(metadata)
    }
}

fn external(error: Error) -> ParquetError {
    ParquetError::External(Box::new(error))
}

impl AsyncFileReader for Reader {
    fn get_bytes(&mut self, range: Range<u64>) -> BoxFuture<'_, parquet::errors::Result<Bytes>> {
        self.get_byte_ranges(vec![range]).map_ok(|mut parts| parts.pop().unwrap_or_default()).boxed()
    }

    fn get_byte_ranges(&mut self, ranges: Vec<Range<u64>>) -> BoxFuture<'_, parquet::errors::Result<Vec<Bytes>>> {
        self.bytes_read.add(ranges.iter().map(|range| (range.end - range.start) as usize).sum());
        async move { self.file.read_ranges(&ranges).await.map_err(external) }.boxed()
    }

    fn get_metadata<'a>(
        &'a mut self,
        _: Option<&'a ArrowReaderOptions>,
    ) -> BoxFuture<'a, parquet::errors::Result<Arc<ParquetMetaData>>> {
        self.metadata().map_err(external).boxed()
    }
}

/// Finds the scan's columns in a file by their field ids, since the names there may be older ones.
#[derive(Debug, Serialize, Deserialize)]
pub(super) struct ByFieldId {
    /// By the name in the scan, as Parquet's metadata spells them.
    ids: HashMap<String, String>,
}

impl ByFieldId {
    pub(super) fn new(layout: &Layout) -> Self {
        let columns = layout.schema.fields().iter().zip(&layout.outputs);
        let ids = columns.filter_map(|(field, output)| Some((field.name().clone(), output.column()?.id.0.to_string())));
        Self { ids: ids.collect() }
    }
}

impl PhysicalExprAdapterFactory for ByFieldId {
    fn create(&self, scanned: SchemaRef, stored: SchemaRef) -> Result<Arc<dyn PhysicalExprAdapter>> {
        let ids = stored.fields().iter().map(|field| field.metadata().get(PARQUET_FIELD_ID_META_KEY));
        let by_id: HashMap<_, _> = ids.enumerate().filter_map(|(place, id)| Some((id?, place))).collect();
        let places = self.ids.iter().filter_map(|(name, id)| Some((name.clone(), *by_id.get(id)?))).collect();
        Ok(Arc::new(InFile { scanned, stored, places }))
    }
}

#[derive(Debug)]
struct InFile {
    scanned: SchemaRef,
    stored: SchemaRef,
    /// The file lacks the other columns: `score`, and those added since it was written.
    places: HashMap<String, usize>,
}

impl PhysicalExprAdapter for InFile {
    fn rewrite(&self, expr: Arc<dyn PhysicalExpr>) -> Result<Arc<dyn PhysicalExpr>> {
        expr.transform_up(|expr| {
            let Some(column) = expr.downcast_ref::<Column>() else { return Ok(Transformed::no(expr)) };
            let wanted = self.scanned.field_with_name(column.name())?.data_type();
            let Some(&place) = self.places.get(column.name()) else {
                return Ok(Transformed::yes(lit(ScalarValue::try_new_null(wanted)?)));
            };
            let stored = self.stored.field(place);
            let column: Arc<dyn PhysicalExpr> = Arc::new(Column::new(stored.name(), place));
            let is_same = stored.data_type() == wanted;
            Ok(Transformed::yes(if is_same { column } else { Arc::new(CastExpr::new(column, wanted.clone(), None)) }))
        })
        .data()
    }
}
