//! Reads a Parquet file a row group at a time.

use std::io::Read;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use arrow::array::{ArrayData, RecordBatch, TimestampMicrosecondArray};
use arrow::datatypes::{DataType, FieldRef, TimeUnit};
use bytes::{Buf, Bytes};
use datafusion::datasource::file_format::file_compression_type::FileCompressionType;
use datafusion::datasource::file_format::parquet::Int96Coercer;
use parquet::arrow::ProjectionMask;
use parquet::arrow::arrow_reader::{
    ArrowReaderMetadata, ArrowReaderOptions, ParquetRecordBatchReader, ParquetRecordBatchReaderBuilder,
};
use parquet::basic::Type as PhysicalType;
use parquet::errors::ParquetError;
use parquet::file::metadata::RowGroupMetaData;
use parquet::file::reader::{ChunkReader, Length};

use super::ImportProgress;
use super::source::Source;
use crate::Result;
use crate::format::{is_added_field, is_row_id_field};

const BATCH_BYTES: u128 = 4 << 20;
const BATCH_ROWS: u128 = 8192;

pub(super) struct ParquetFile {
    pub(super) source: Source,
    metadata: ArrowReaderMetadata,
    /// Whether it has times that nanoseconds cannot hold, where other files of its kind are read as those.
    pub(super) has_far_times: bool,
}

impl ParquetFile {
    /// Reads the footer. Blocks.
    pub(super) fn open(mut source: Source) -> Result<Self> {
        let compression = std::mem::replace(&mut source.format.compression, FileCompressionType::UNCOMPRESSED);
        // In `.parquet.gz` the compression is as often that of the pages as that of the file.
        if compression.is_compressed() {
            let (unseen, mut magic) = (ImportProgress::default(), [0; 4]);
            source.open(&unseen)?.read_exact(&mut magic).map_err(|error| source.failed(error))?;
            if magic != *b"PAR1" {
                let bytes = compression.convert_read(source.open(&unseen)?)?;
                source = source.spool(bytes)?;
            }
        }
        let metadata = guarded(&source, || {
            let loaded = match source.open_local()? {
                Some(file) => ArrowReaderMetadata::load(&file, ArrowReaderOptions::new()),
                None => ArrowReaderMetadata::load(&Remote::new(&source, 0, Bytes::new()), ArrowReaderOptions::new()),
            };
            loaded.map_err(|error| source.invalid(error))
        })?;
        Self { source, metadata, has_far_times: false }.with_room_for_times()
    }

    /// Spark and Hive write times as INT96. Those are read as nanoseconds, which wrap around outside the
    /// years 1677 to 2262, as for the usual 9999-12-31. A file that has such a time is read as microseconds.
    fn with_room_for_times(self) -> Result<Self> {
        let (source, leaves) = (&self.source, self.metadata.parquet_schema());
        let schema = Int96Coercer::new(leaves, self.metadata.schema(), &TimeUnit::Microsecond).coerce();
        let Some(schema) = schema.filter(|schema| schema.fields() != self.metadata.schema().fields()) else {
            return Ok(self);
        };
        let options = ArrowReaderOptions::new().with_schema(Arc::new(schema));
        let metadata = ArrowReaderMetadata::try_new(Arc::clone(self.metadata.metadata()), options);
        let metadata = metadata.map_err(|error| source.invalid(error))?;
        let coarse = Self { source: source.clone(), metadata, has_far_times: true };
        let is_time = |&leaf: &usize| leaves.column(leaf).physical_type() == PhysicalType::INT96;
        let (times, mut is_needed) = (ProjectionMask::leaves(leaves, (0..leaves.num_columns()).filter(is_time)), false);
        for group in 0..self.row_groups() {
            coarse.read(group, &times, &ImportProgress::default(), |batch| {
                is_needed |= batch.columns().iter().any(|column| overflows_nanos(&column.to_data()));
                Ok(())
            })?;
            if is_needed {
                return Ok(coarse);
            }
        }
        Ok(self)
    }

    /// A superfile's own row ids are left out. A `score` or `_id` that a query saved is the user's to keep.
    pub(super) fn fields(&self) -> impl Iterator<Item = FieldRef> {
        let mut keys = self.metadata.metadata().file_metadata().key_value_metadata().into_iter().flatten();
        let is_superfile = keys.any(|entry| entry.key.starts_with("superfile."));
        let fields = self.metadata.schema().fields().iter();
        fields.filter(move |field| !(is_superfile && is_row_id_field(field))).map(|field| match is_added_field(field) {
            true => Arc::new(field.as_ref().clone().with_metadata(Default::default())),
            false => Arc::clone(field),
        })
    }

    pub(super) fn row_groups(&self) -> usize {
        self.metadata.metadata().num_row_groups()
    }

    /// Blocks. A local file is read a page at a time, and a remote one in one request.
    pub(super) fn read(
        &self,
        group: usize,
        columns: &ProjectionMask,
        progress: &ImportProgress,
        mut emit: impl FnMut(RecordBatch) -> Result<()>,
    ) -> Result<()> {
        let (source, row_group) = (&self.source, self.metadata.metadata().row_group(group));
        let share = |rows: usize| {
            let all = self.metadata.metadata().file_metadata().num_rows().max(1);
            (u128::from(source.size) * rows as u128 / all as u128) as u64
        };
        guarded(source, || {
            let batches = match source.open_local()? {
                Some(file) => self.batches(file, group, columns),
                None => {
                    let chunks =
                        row_group.columns().iter().enumerate().filter(|&(leaf, _)| columns.leaf_included(leaf));
                    let chunks = chunks.map(|(_, column)| column.byte_range());
                    let start = chunks.clone().map(|(start, _)| start).min().unwrap_or(0);
                    let end = chunks.map(|(start, len)| start + len).max().unwrap_or(0);
                    self.batches(Remote::new(source, start, source.fetch(start..end)?), group, columns)
                }
            };
            for batch in batches.map_err(|error| source.invalid(error))? {
                let batch = batch.map_err(|error| source.invalid(error))?;
                progress.add_bytes(share(batch.num_rows()));
                emit(batch)?;
            }
            Ok(())
        })
    }

    fn batches(
        &self,
        bytes: impl ChunkReader + 'static,
        group: usize,
        columns: &ProjectionMask,
    ) -> Result<ParquetRecordBatchReader, ParquetError> {
        ParquetRecordBatchReaderBuilder::new_with_metadata(bytes, self.metadata.clone())
            .with_row_groups(vec![group])
            .with_projection(columns.clone())
            .with_batch_size(batch_rows(self.metadata.metadata().row_group(group)))
            .build()
    }
}

fn overflows_nanos(array: &ArrayData) -> bool {
    match array.data_type() {
        DataType::Timestamp(TimeUnit::Microsecond, _) => {
            TimestampMicrosecondArray::from(array.clone()).iter().flatten().any(|time| time.checked_mul(1000).is_none())
        }
        _ => array.child_data().iter().any(overflows_nanos),
    }
}

fn batch_rows(group: &RowGroupMetaData) -> usize {
    let columns = group.columns().iter();
    let sizes = columns.map(|column| column.unencoded_byte_array_data_bytes().unwrap_or(column.uncompressed_size()));
    let bytes: u128 = sizes.map(|size| size.max(0) as u128).sum();
    (group.num_rows().max(0) as u128 * BATCH_BYTES / bytes.max(1)).clamp(1, BATCH_ROWS) as usize
}

/// The `parquet` crate panics on some damaged files.
fn guarded<T>(source: &Source, work: impl FnOnce() -> Result<T>) -> Result<T> {
    catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(|_| Err(source.invalid("it is a damaged Parquet file")))
}

/// A file in an object store, some of which has been fetched.
struct Remote {
    source: Source,
    start: u64,
    fetched: Bytes,
}

impl Remote {
    fn new(source: &Source, start: u64, fetched: Bytes) -> Self {
        Self { source: source.clone(), start, fetched }
    }

    fn fetched_from(&self, offset: u64) -> Option<Bytes> {
        let skipped = offset.checked_sub(self.start).filter(|&skipped| skipped < self.fetched.len() as u64)?;
        Some(self.fetched.slice(skipped as usize..))
    }
}

impl Length for Remote {
    fn len(&self) -> u64 {
        self.source.size
    }
}

impl ChunkReader for Remote {
    type T = Box<dyn Read + Send>;

    fn get_read(&self, offset: u64) -> Result<Self::T, ParquetError> {
        Ok(match self.fetched_from(offset) {
            Some(bytes) => Box::new(bytes.reader()),
            None => Box::new(self.source.fetch_from(offset)),
        })
    }

    fn get_bytes(&self, offset: u64, len: usize) -> Result<Bytes, ParquetError> {
        match self.fetched_from(offset).filter(|bytes| bytes.len() >= len) {
            Some(bytes) => Ok(bytes.slice(..len)),
            None => {
                self.source.fetch(offset..offset + len as u64).map_err(|error| ParquetError::External(error.into()))
            }
        }
    }
}
