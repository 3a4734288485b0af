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
use crate::storage::Upload;

/// The objects that one transaction has begun to write, and that no manifest names.
#[derive(Default)]
pub(super) struct Uploads(Mutex<HashMap<FileId, Begun>>);

struct Begun {
    name: String,
    /// A fence that was committed before the upload began.
    fence: u64,
}

impl Uploads {
    /// The name of one of these objects that a vacuum up to `base` may remove, at any time from now on.
    pub(super) fn fenced_off(&self, base: &Manifest, mut objects: impl Iterator<Item = FileId>) -> Option<String> {
        let uploads = self.0.lock();
        objects
            .find_map(|id| uploads.get(&id).filter(|upload| upload.fence < base.marks.fence))
            .map(|up| up.name.clone())
    }

    /// Leaves alone from now on what a manifest names that is, or may be, committed.
    pub(super) fn keep(&self, manifest: &Manifest) {
        let mut uploads = self.0.lock();
        for id in manifest.objects() {
            uploads.remove(&id);
        }
    }

    pub(super) fn take_names(&self) -> Vec<String> {
        self.0.lock().drain().map(|(_, upload)| upload.name).collect()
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
            uploads.0.lock().insert(id, Begun { name: name.clone(), fence: manifest.marks.fence });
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
