//! The manifest: the list of files that makes one version of a table.
// SKELETON

mod term_runs;

pub(crate) use term_runs::{RunPart, TermRun, TermRuns};

use serde::{Deserialize, Serialize};

use crate::format::FileMeta;

/// Names a data file within its table. Chosen by the writer before the commit, and never reused.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub(crate) struct FileId(pub(crate) u64);

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct FileEntry {
    pub(crate) id: FileId,
    pub(crate) meta: FileMeta,
    pub(crate) deleted_rows: u32,
}

/// An immutable run of bytes that the manifest names: held inline when small, otherwise an object
/// of its own with block checksums. Delete bitmaps and term runs are blobs.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Blob {}

impl FileEntry {
    pub(crate) fn new(id: FileId, meta: FileMeta) -> Self {
        Self { id, meta, deleted_rows: 0 }
    }
}
