//! New files and blobs, and the record of those that a transaction has yet to commit.

use std::ops::Range;
use std::sync::atomic::{AtomicI64, Ordering::Relaxed};
use std::time::SystemTime;

use foldhash::HashMap;
use parking_lot::Mutex;

use super::Table;
use crate::Result;
use crate::codec::BuiltIndex;
use crate::manifest::{Blob, FileId, Manifest, TableId, layout, unique_id};
use crate::storage::{Store, Upload};

/// The objects that one transaction has begun to write, and that no manifest names. If the
/// transaction is cancelled, dropping this removes them.
pub(super) struct Uploads {
    store: Store,
    begun: Mutex<HashMap<FileId, Begun>>,
}

pub(super) struct Begun {
    name: String,
    /// A fence that was committed before the upload began.
    fence: u64,
}

impl Uploads {
    pub(super) fn new(store: &Store) -> Self {
        Self { store: store.clone(), begun: Mutex::default() }
    }

    /// The name of one of these objects that a vacuum up to `base` may remove, at any time from now on.
    pub(super) fn fenced_off(&self, base: &Manifest, objects: impl Iterator<Item = FileId>) -> Option<String> {
        let begun = self.begun.lock();
        let upload = objects.filter_map(|id| begun.get(&id)).find(|upload| upload.fence < base.marks.fence)?;
        Some(upload.name.clone())
    }

    /// Gives up the objects that `manifest` names, because it may be committed from now on.
    pub(super) fn hand_over(&self, manifest: &Manifest) -> Vec<(FileId, Begun)> {
        let mut begun = self.begun.lock();
        manifest.objects().filter_map(|id| begun.remove_entry(&id)).collect()
    }

    /// Undoes [`Self::hand_over`], once the manifest is known not to be committed.
    pub(super) fn take_back(&self, objects: Vec<(FileId, Begun)>) {
        self.begun.lock().extend(objects);
    }

    /// Records a data file that another process began to upload after `base` was committed.
    #[cfg(feature = "sql")]
    pub(super) fn adopt(&self, id: FileId, base: &Manifest) {
        self.begun.lock().insert(id, Begun { name: layout::data_file(base.table, id), fence: base.marks.fence });
    }

    pub(super) fn take_names(&self) -> Vec<String> {
        self.begun.lock().drain().map(|(_, upload)| upload.name).collect()
    }
}

impl Drop for Uploads {
    fn drop(&mut self) {
        self.store.abandon(self.take_names());
    }
}

impl Table {
    /// Starts a new file under `data/`. If the transaction does not commit it, it removes it.
    pub(crate) fn new_data_file(&self) -> Result<(FileId, Upload)> {
        let id = FileId(unique_id());
        Ok((id, self.store().upload(&self.begin_upload(id, layout::data_file))?))
    }

    /// Stores the body, unless it is small enough for the manifest.
    pub(crate) async fn write_blob(&self, index: BuiltIndex) -> Result<Blob> {
        let body = index.body.concat();
        let blob = Blob::new(&index.head, &body, || FileId(unique_id()));
        drop(index);
        if let Some(id) = blob.id() {
            self.store().put(&self.begin_upload(id, layout::blob), body).await?;
        }
        Ok(blob)
    }

    fn begin_upload(&self, id: FileId, name: fn(TableId, FileId) -> String) -> String {
        let manifest = &self.shared.head().version.manifest;
        let name = name(manifest.table, id);
        if let Some(uploads) = &self.uploads {
            uploads.begun.lock().insert(id, Begun { name: name.clone(), fence: manifest.marks.fence });
        }
        name
    }

    /// Ids for `count` new rows: the nanoseconds from now on, which pass faster than rows can be written.
    ///
    /// So ids rise with time and writers need not agree on them. Two processes rarely meet, and the
    /// commit checks for that.
    pub(crate) fn new_row_ids(&self, count: usize) -> Range<i64> {
        static NEXT: AtomicI64 = AtomicI64::new(0);
        let now = SystemTime::UNIX_EPOCH.elapsed().map_or(0, |since| since.as_nanos() as i64);
        NEXT.fetch_max(now, Relaxed);
        let start = NEXT.fetch_add(count as i64, Relaxed);
        start..start + count as i64
    }
}
