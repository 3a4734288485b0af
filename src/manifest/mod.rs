//! The manifest: the list of files that makes one version of a table.
//!
//! ```text
//! "SFMF" | format version: u32 | Manifest, in postcard | CRC-32C of all that: u32
//! ```

mod blob;
pub(crate) mod layout;
mod term_runs;

use std::collections::HashSet;
use std::fmt;
use std::time::{Duration, SystemTime};

use serde::{Deserialize, Serialize};

pub(crate) use blob::{Blob, BlobBody};
pub(crate) use term_runs::{RunPart, TermRun, TermRuns};

use crate::codec::checksum;
use crate::format::{Definition, FileLimits, FileMeta};
use crate::{Error, Result};

const MAGIC: [u8; 4] = *b"SFMF";
const FORMAT_VERSION: u32 = 1;

/// How many commit ids a manifest keeps, its own included.
const ANCESTRY: usize = 32;

/// Chosen when a table is created. Tells it from an earlier table in the same place, and its files from foreign ones.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct TableId(pub(crate) u32);

/// Names a data file or a blob within its table. Chosen by the writer before the commit, and never reused.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub(crate) struct FileId(pub(crate) u64);

/// Random bits from the operating system, so that no seed or fork makes two writers agree.
pub(crate) fn unique_id() -> u64 {
    let (high, low) = uuid::Uuid::new_v4().as_u64_pair();
    high ^ low
}

/// A live data file.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct FileEntry {
    pub(crate) id: FileId,
    pub(crate) meta: FileMeta,
    /// Always fewer than the file's rows: a file with none left is dropped.
    pub(crate) deleted_rows: u32,
    /// The deleted rows as a roaring bitmap, if there are any.
    pub(crate) deletes: Option<Blob>,
    /// The target size under which OPTIMIZE wrote the file, if it did.
    pub(crate) optimized_for: Option<u64>,
}

impl FileEntry {
    pub(crate) fn new(id: FileId, meta: FileMeta) -> Self {
        Self { id, meta, deleted_rows: 0, deletes: None, optimized_for: None }
    }

    pub(crate) fn live_rows(&self) -> u32 {
        self.meta.rows - self.deleted_rows
    }
}

/// What a commit did. Displays as the SQL statement's name.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum Operation {
    /// Created the table, with or without rows.
    Create,
    /// Added rows.
    Append,
    /// Deleted rows.
    Delete,
    /// Changed rows.
    Update,
    /// Added, changed and deleted rows.
    Merge,
    /// Added rows in place of those with the same primary keys.
    Upsert,
    /// Replaced every row.
    Overwrite,
    /// Deleted every row.
    Truncate,
    /// Rewrote files on request.
    Optimize,
    /// Merged small files after a write.
    Compact,
    /// Gave up old versions and unused files.
    Vacuum,
    /// Added, dropped or renamed a column.
    Alter,
    /// Indexed a column.
    CreateIndex,
}

impl fmt::Display for Operation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Create => "CREATE",
            Self::Append => "INSERT",
            Self::Delete => "DELETE",
            Self::Update => "UPDATE",
            Self::Merge => "MERGE",
            Self::Upsert => "REPLACE",
            Self::Overwrite => "INSERT OVERWRITE",
            Self::Truncate => "TRUNCATE",
            Self::Optimize => "OPTIMIZE",
            Self::Compact => "AUTO COMPACT",
            Self::Vacuum => "VACUUM",
            Self::Alter => "ALTER TABLE",
            Self::CreateIndex => "CREATE INDEX",
        })
    }
}

/// One version of a table, whole: no reader or writer needs an earlier manifest.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Manifest {
    pub(crate) table: TableId,
    /// Counts from 1. Version 0, which is never stored, is the table before it is created.
    pub(crate) version: u64,
    /// The unique id of this commit and then of those before it, by which a writer tells that it won.
    pub(crate) commits: Vec<u64>,
    /// Microseconds since the Unix epoch; never less than the version before.
    pub(crate) committed_at: u64,
    pub(crate) operation: Operation,
    pub(crate) marks: Marks,
    pub(crate) definition: Definition,
    pub(crate) files: Vec<FileEntry>,
    pub(crate) term_runs: TermRuns,
}

/// Version numbers that tell a writer what has happened since it began, without reading the history.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Marks {
    /// The last commit that added rows without reading the table.
    pub(crate) appended: u64,
    /// The last commit that changed the rows or the definition in any other way.
    pub(crate) changed: u64,
    /// The last vacuum that removes uncommitted uploads. No upload begun before it may be committed.
    pub(crate) fence: u64,
    /// Versions before this one are vacuumed, even if a manifest with their number is there.
    pub(crate) oldest: u64,
}

impl Manifest {
    /// Version 0 of a new table.
    pub(crate) fn unborn(definition: Definition) -> Self {
        Self {
            table: TableId(unique_id() as u32),
            version: 0,
            commits: Vec::new(),
            committed_at: 0,
            operation: Operation::Create,
            marks: Marks::default(),
            definition,
            files: Vec::new(),
            term_runs: TermRuns::default(),
        }
    }

    /// The ancestry of a new commit on top of this one.
    pub(crate) fn next_commits(&self) -> Vec<u64> {
        std::iter::once(unique_id()).chain(self.commits.iter().copied()).take(ANCESTRY).collect()
    }

    /// The time of a new commit on top of this one.
    pub(crate) fn next_time(&self) -> u64 {
        self.committed_at.max(Self::micros(SystemTime::now()))
    }

    /// A time as `committed_at` counts it.
    pub(crate) fn micros(time: SystemTime) -> u64 {
        time.duration_since(SystemTime::UNIX_EPOCH).map_or(0, |since| since.as_micros() as u64)
    }

    pub(crate) fn time(&self) -> SystemTime {
        SystemTime::UNIX_EPOCH.checked_add(Duration::from_micros(self.committed_at)).unwrap_or(SystemTime::UNIX_EPOCH)
    }

    /// The id of the commit that made `version`, if that is this one or a recent ancestor.
    pub(crate) fn commit_of(&self, version: u64) -> Option<u64> {
        self.commits.get(usize::try_from(self.version.checked_sub(version)?).ok()?).copied()
    }

    pub(crate) fn rows(&self) -> u64 {
        self.files.iter().map(|file| u64::from(file.live_rows())).sum()
    }

    pub(crate) fn blobs(&self) -> impl Iterator<Item = &Blob> {
        self.files.iter().filter_map(|file| file.deletes.as_ref()).chain(self.term_runs.blobs())
    }

    /// Every data file and stored blob that this version needs.
    pub(crate) fn objects(&self) -> impl Iterator<Item = FileId> {
        self.files.iter().map(|file| file.id).chain(self.blobs().filter_map(Blob::id))
    }

    pub(crate) fn encode(&self) -> Result<Vec<u8>> {
        let header = [MAGIC, FORMAT_VERSION.to_le_bytes()].concat();
        let mut bytes = postcard::to_extend(self, header).map_err(|error| Error::External(error.into()))?;
        bytes.extend(checksum(&bytes).to_le_bytes());
        Ok(bytes)
    }

    /// Parses the file `name`, which should be the manifest of `version`.
    pub(crate) fn decode(name: &str, version: u64, bytes: &[u8]) -> Result<Self> {
        let damaged = |detail: &str| Error::corrupt(detail).in_file(name);
        let (checked, stored) = bytes.split_last_chunk().ok_or_else(|| damaged("it is empty or cut short"))?;
        let (format, body) = (checked.strip_prefix(&MAGIC).and_then(<[u8]>::split_first_chunk))
            .ok_or_else(|| damaged("it does not begin as a manifest does"))?;
        let format = u32::from_le_bytes(*format);
        if checksum(checked) != u32::from_le_bytes(*stored) {
            return Err(damaged("it fails its checksum"));
        }
        if format != FORMAT_VERSION {
            return Err(Error::invalid(format_args!(
                "{name} has format version {format}, and this build reads version {FORMAT_VERSION}: upgrade superfile"
            )));
        }
        let manifest: Self = postcard::from_bytes(body).map_err(|_| damaged("it cannot be parsed"))?;
        manifest.check(version).map_err(damaged)?;
        Ok(manifest)
    }

    /// Checks what the rest of the crate takes for granted.
    fn check(&self, version: u64) -> Result<(), &'static str> {
        let Marks { appended, changed, fence, oldest } = self.marks;
        if self.version != version || !(1..u64::MAX).contains(&version) || self.commits.is_empty() {
            return Err("it describes another version than its name says");
        }
        if appended.max(changed).max(fence).max(oldest) > version {
            return Err("it refers to a later version");
        }
        let mut ids = HashSet::new();
        for file in &self.files {
            if !ids.insert(file.id) {
                return Err("it lists a file twice");
            }
            if file.meta.rows > FileLimits::new(None).rows()
                || file.deleted_rows >= file.meta.rows
                || file.deletes.is_some() != (file.deleted_rows > 0)
            {
                return Err("it miscounts a file's rows");
            }
        }
        Ok(())
    }
}
