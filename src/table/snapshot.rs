//! One version of a table.

use std::fmt;
use std::sync::Arc;

use foldhash::HashMap;

use super::data_file::StoredBlob;
use super::{DataFile, OpenBlob, SearchState, Table};
use crate::Result;
use crate::format::Definition;
use crate::manifest::{Blob, FileEntry, FileId, Manifest, TermRuns, layout};
use crate::storage::Store;

/// How many files one freshness check looks at for changes by other programs.
const FILES_CHECKED: usize = 16;

/// A manifest, and whatever has been opened of the files that it names.
pub(super) struct Version {
    pub(super) manifest: Manifest,
    files: Vec<DataFile>,
    term_blobs: HashMap<FileId, Arc<StoredBlob>>,
    search_state: SearchState,
}

impl Version {
    /// Shares what the `earlier` versions have opened.
    pub(super) fn new(store: &Store, is_lone: bool, manifest: Manifest, earlier: &[&Self]) -> Self {
        let earlier = earlier.iter().filter(|version| version.manifest.table == manifest.table);
        let open: HashMap<_, _> =
            earlier.clone().flat_map(|version| &version.files).map(|file| (file.entry().id, file)).collect();
        let data_file = |entry: &FileEntry| match open.get(&entry.id) {
            Some(file) => file.with_entry(entry),
            None if is_lone => {
                DataFile::new(store, manifest.table, store.object("", entry.meta.size, entry.id.0), entry)
            }
            None => {
                let object = store.object(&layout::data_file(manifest.table, entry.id), entry.meta.size, 0);
                DataFile::new(store, manifest.table, object, entry)
            }
        };
        let term_blob = |blob: &Blob| {
            let id = blob.id()?;
            let open = earlier.clone().find_map(|version| version.term_blobs.get(&id)).cloned();
            Some((id, open.unwrap_or_else(|| Arc::new(StoredBlob::new(store, manifest.table, blob)))))
        };
        Self {
            files: manifest.files.iter().map(data_file).collect(),
            term_blobs: manifest.term_runs.blobs().filter_map(term_blob).collect(),
            search_state: SearchState::default(),
            manifest,
        }
    }

    /// Whether another program has written to a mapped file. Of many data files, looks at a random few.
    pub(super) fn changed_under_mappings(&self) -> bool {
        let skipped = if self.files.len() > FILES_CHECKED { fastrand::usize(..self.files.len()) } else { 0 };
        let files = self.files[skipped..].iter().chain(&self.files[..skipped]);
        files.take(FILES_CHECKED).any(DataFile::changed_under_mapping)
            || self.term_blobs.values().any(|blob| blob.changed_under_mapping())
    }
}

/// One version of a table. Cheap to clone, and never changes.
#[derive(Clone)]
pub struct Snapshot {
    table: Table,
    pub(super) state: Arc<Version>,
}

/// A live data file.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct FileInfo {
    /// Its absolute path or URL.
    pub path: String,
    /// The rows that it stores, deleted ones included.
    pub rows: u64,
    /// How many of them are deleted.
    pub deleted_rows: u64,
    /// Its size.
    pub bytes: u64,
}

impl Table {
    pub(super) fn snapshot_of(&self, state: Arc<Version>) -> Snapshot {
        Snapshot { table: self.clone(), state }
    }
}

impl Snapshot {
    /// The table's columns, indexes and keys in this version.
    pub fn definition(&self) -> &Definition {
        &self.manifest().definition
    }

    /// The number of the commit that made this version. The first is 1.
    pub fn version(&self) -> u64 {
        self.manifest().version
    }

    /// Whether both were made by the same commit. Equal numbers do not show that: a table may be recreated.
    pub fn same_version(&self, other: &Self) -> bool {
        self.commit() == other.commit()
    }

    /// The unique id of the commit that made this version.
    pub(crate) fn commit(&self) -> Option<u64> {
        self.manifest().commits.first().copied()
    }

    /// How many live rows there are.
    pub fn rows(&self) -> u64 {
        self.manifest().rows()
    }

    /// The data files, in the order that [`super::RowAddress::file`] counts.
    pub fn data_files(&self) -> Vec<FileInfo> {
        let info = |file: &DataFile| FileInfo {
            path: file.path().into(),
            rows: file.entry().meta.rows.into(),
            deleted_rows: file.entry().deleted_rows.into(),
            bytes: file.entry().meta.size,
        };
        self.files().iter().map(info).collect()
    }

    /// The handle that this came from.
    pub fn table(&self) -> &Table {
        &self.table
    }

    /// In the order that `RowAddress::file` counts.
    #[inline]
    pub(crate) fn files(&self) -> &[DataFile] {
        &self.state.files
    }

    pub(crate) fn term_runs(&self) -> &TermRuns {
        &self.manifest().term_runs
    }

    /// What the search layer derives from this version once and keeps with it.
    #[inline]
    pub(crate) fn search_state(&self) -> &SearchState {
        &self.state.search_state
    }

    /// Reads nothing.
    pub(crate) fn open_blob(&self, blob: &Blob) -> Result<Arc<OpenBlob>> {
        match blob.id().and_then(|id| self.state.term_blobs.get(&id)) {
            Some(stored) => stored.open(),
            None => StoredBlob::new(self.table.store(), self.manifest().table, blob).open(),
        }
    }

    #[inline]
    pub(super) fn manifest(&self) -> &Manifest {
        &self.state.manifest
    }

    /// A snapshot of any files of this table, committed or not. Their rows can be fetched and found
    /// by key, but it has no term statistics to search with.
    pub(super) fn with_files(&self, definition: Definition, files: Vec<FileEntry>) -> Self {
        let Manifest { table, version, operation, marks, committed_at, .. } = *self.manifest();
        let (commits, term_runs) = (Vec::new(), TermRuns::default());
        let manifest =
            Manifest { table, version, commits, committed_at, operation, marks, definition, files, term_runs };
        self.with_manifest(manifest)
    }

    /// Another version of this table, which shares this one's open files.
    pub(super) fn with_manifest(&self, manifest: Manifest) -> Self {
        let version = Version::new(self.table.store(), self.table.shared.is_lone, manifest, &[&self.state]);
        self.table.snapshot_of(Arc::new(version))
    }

    /// Where each file comes in [`Self::files`].
    pub(super) fn positions(&self) -> HashMap<FileId, u32> {
        self.manifest().files.iter().map(|file| file.id).zip(0..).collect()
    }
}

impl fmt::Debug for Snapshot {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Snapshot({}, version {})", self.table.location(), self.version())
    }
}
