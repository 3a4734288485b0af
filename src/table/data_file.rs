//! The files that a snapshot names, opened part by part.

use std::any::Any;
use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use roaring::RoaringBitmap;

use crate::codec::Bitmap;
use crate::format::{Directory, FieldId, Piece};
use crate::manifest::{Blob, BlobBody, FileEntry, TableId, layout};
use crate::storage::{Blocks, Object, Slot, Store, View};
use crate::text::TextIndex;
use crate::vector::VectorIndex;
use crate::{Error, Result};

/// A live file of a snapshot. Its parts open on first use, and later snapshots share them. On an
/// open local file each accessor is ready at once and costs nanoseconds; on a cold remote one each
/// is one round trip, so callers join those that they need.
#[derive(Clone)]
pub(crate) struct DataFile(Arc<WithDeletes>);

struct WithDeletes {
    entry: FileEntry,
    parts: Arc<Parts>,
    /// At a bit for each row, these stay outside the cache.
    live_rows: Slot<Bitmap>,
}

/// What deletes do not change. The slots of indexes are in the order of the file's metadata.
struct Parts {
    store: Store,
    table: TableId,
    object: Object,
    open: Slot<OpenFile>,
    text: Box<[Slot<TextIndex>]>,
    vectors: Box<[Slot<VectorIndex>]>,
}

impl DataFile {
    pub(super) fn new(store: &Store, table: TableId, object: Object, entry: &FileEntry) -> Self {
        let parts = Parts {
            store: store.clone(),
            table,
            object,
            open: Slot::new(),
            text: entry.meta.text.iter().map(|_| Slot::new()).collect(),
            vectors: entry.meta.vectors.iter().map(|_| Slot::new()).collect(),
        };
        Self(Arc::new(WithDeletes { entry: entry.clone(), parts: Arc::new(parts), live_rows: Slot::new() }))
    }

    /// The same file in another version.
    pub(super) fn with_entry(&self, entry: &FileEntry) -> Self {
        if entry.deletes == self.entry().deletes && entry.optimized_for == self.entry().optimized_for {
            return self.clone();
        }
        Self(Arc::new(WithDeletes { entry: entry.clone(), parts: self.0.parts.clone(), live_rows: Slot::new() }))
    }

    #[inline]
    pub(crate) fn entry(&self) -> &FileEntry {
        &self.0.entry
    }

    /// The absolute path or URL.
    pub(crate) fn path(&self) -> &str {
        self.object().path()
    }

    #[inline]
    pub(crate) fn is_remote(&self) -> bool {
        self.object().is_remote()
    }

    #[inline]
    pub(super) fn object(&self) -> &Object {
        &self.0.parts.object
    }

    pub(super) fn changed_under_mapping(&self) -> bool {
        self.object().changed_under_mapping()
    }

    // The slow halves are boxed, to keep small the futures that warm local searches move about.

    #[inline]
    pub(crate) async fn open(&self) -> Result<Arc<OpenFile>> {
        match self.0.parts.open.get() {
            Some(open) => Ok(open.clone()),
            None => Box::pin(self.open_directory()).await,
        }
    }

    async fn open_directory(&self) -> Result<Arc<OpenFile>> {
        let piece = self.entry().meta.directory;
        let directory = self.object().parsed(piece, Directory::open, Directory::resident_bytes).await?;
        if directory.rows() != self.entry().meta.rows {
            return Err(Error::corrupt("it has another number of rows than the manifest says").in_file(self.path()));
        }
        let blocks = self.object().blocks(piece.offset, directory.block_checksums().clone())?;
        Ok(self.object().keep(&self.0.parts.open, Arc::new(OpenFile { directory, blocks })))
    }

    /// `None` if the file predates the column, which is then NULL in every row.
    #[inline]
    pub(crate) async fn text_index(&self, field: FieldId) -> Result<Option<Arc<TextIndex>>> {
        let mut indexes = self.entry().meta.text.iter().zip(&self.0.parts.text);
        let Some((index, slot)) = indexes.find(|(index, _)| index.field == field) else { return Ok(None) };
        if let Some(open) = slot.get() {
            return Ok(Some(open.clone()));
        }
        self.entry().meta.check_analyzer(self.path())?;
        Box::pin(self.open_index(slot, index.head, TextIndex::open, TextIndex::resident_bytes)).await
    }

    /// `None` if the file predates the column.
    #[inline]
    pub(crate) async fn vector_index(&self, field: FieldId) -> Result<Option<Arc<VectorIndex>>> {
        let mut indexes = self.entry().meta.vectors.iter().zip(&self.0.parts.vectors);
        let Some((index, slot)) = indexes.find(|(index, _)| index.field == field) else { return Ok(None) };
        if let Some(open) = slot.get() {
            return Ok(Some(open.clone()));
        }
        Box::pin(self.open_index(slot, index.head, VectorIndex::open, VectorIndex::resident_bytes)).await
    }

    async fn open_index<T: Any + Send + Sync>(
        &self,
        slot: &Slot<T>,
        head: Piece,
        parse: fn(&[u8]) -> Result<T>,
        resident_bytes: fn(&T) -> usize,
    ) -> Result<Option<Arc<T>>> {
        Ok(Some(self.object().keep(slot, self.object().parsed(head, parse, resident_bytes).await?)))
    }

    /// The rows not deleted; `None` if that is all of them.
    #[inline]
    pub(crate) async fn live_rows(&self) -> Result<Option<Arc<Bitmap>>> {
        if self.entry().deleted_rows == 0 {
            return Ok(None);
        }
        if let Some(live) = self.0.live_rows.get() {
            return Ok(Some(live.clone()));
        }
        let live = Bitmap::from_members(self.entry().meta.rows, Box::pin(self.deleted_rows()).await?).inverted();
        Ok(Some(self.0.live_rows.get_or_init(|| Arc::new(live)).clone()))
    }

    pub(super) async fn deleted_rows(&self) -> Result<RoaringBitmap> {
        let (entry, parts) = (self.entry(), &self.0.parts);
        let Some(blob) = &entry.deletes else { return Ok(RoaringBitmap::new()) };
        let blob = StoredBlob::new(&parts.store, parts.table, blob).open()?;
        let fits =
            |rows: &RoaringBitmap| rows.len() == u64::from(entry.deleted_rows) && rows.max() < Some(entry.meta.rows);
        let mut view = blob.view();
        view.run(|source| {
            let rows = RoaringBitmap::deserialize_from(source.read(blob.body())?).ok().filter(fits);
            rows.ok_or_else(|| Error::corrupt(format_args!("the deletes of {} do not fit it", self.path())))
        })
        .await
    }

    /// The page indexes and the Parquet footer, verified.
    pub(crate) async fn tail(&self) -> Result<Bytes> {
        self.object().piece(self.entry().meta.tail).await
    }

    /// The verified bytes of each range, fetched together. A range lies before the directory or in the tail.
    #[cfg(feature = "sql")]
    pub(crate) async fn read_ranges(&self, ranges: &[Range<u64>]) -> Result<Vec<Bytes>> {
        let tail = self.entry().meta.tail.range();
        let in_tail =
            |range: &Range<u64>| tail.start <= range.start && range.start <= range.end && range.end <= tail.end;
        let pages: Vec<_> = ranges.iter().filter(|range| !in_tail(range)).cloned().collect();
        let tail_bytes = if pages.len() < ranges.len() { self.tail().await? } else { Bytes::new() };
        let pages = if pages.is_empty() { Vec::new() } else { self.open().await?.blocks.read_ranges(&pages).await? };
        let mut pages = pages.into_iter();
        let bytes = |range: &Range<u64>| match in_tail(range) {
            true => Some(tail_bytes.slice((range.start - tail.start) as usize..(range.end - tail.start) as usize)),
            false => pages.next(),
        };
        Ok(ranges.iter().filter_map(bytes).collect())
    }
}

/// A data file whose directory has been read.
pub(crate) struct OpenFile {
    directory: Arc<Directory>,
    blocks: Blocks,
}

impl OpenFile {
    #[inline]
    pub(crate) fn directory(&self) -> &Directory {
        &self.directory
    }

    #[inline]
    pub(crate) fn view(&self) -> View<'_> {
        self.blocks.view()
    }
}

/// A blob, and where to find its body.
pub(super) struct StoredBlob {
    blob: Blob,
    /// For an inline blob, this only gives errors a name.
    object: Object,
    open: Slot<OpenBlob>,
}

impl StoredBlob {
    pub(super) fn new(store: &Store, table: TableId, blob: &Blob) -> Self {
        let name = blob.id().map_or(layout::VERSIONS.into(), |id| layout::blob(table, id));
        Self { blob: blob.clone(), object: store.object(&name, blob.len(), 0), open: Slot::new() }
    }

    pub(super) fn open(&self) -> Result<Arc<OpenBlob>> {
        if let Some(open) = self.open.get() {
            return Ok(open.clone());
        }
        let blocks = match &self.blob.body {
            BlobBody::Inline(bytes) => Blocks::checked(self.object.path().into(), Bytes::from_owner(bytes.clone())),
            BlobBody::Stored { len, checksums, .. } => self.object.blocks(*len, checksums.clone())?,
        };
        Ok(self.open.get_or_init(|| Arc::new(OpenBlob { head: self.blob.head.clone(), blocks })).clone())
    }

    pub(super) fn changed_under_mapping(&self) -> bool {
        self.object.changed_under_mapping()
    }
}

/// A blob, ready to be read.
pub(crate) struct OpenBlob {
    head: Arc<[u8]>,
    blocks: Blocks,
}

impl OpenBlob {
    pub(crate) fn head(&self) -> &[u8] {
        &self.head
    }

    /// Where the body lies in the view.
    #[inline]
    pub(crate) fn body(&self) -> Range<u64> {
        0..self.blocks.len()
    }

    #[inline]
    pub(crate) fn view(&self) -> View<'_> {
        self.blocks.view()
    }
}
