//! Files on a local disk.

use std::fs::{self, File, Metadata};
use std::io::{self, ErrorKind, Write};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use bytes::Bytes;

use super::Listed;
use crate::manifest::layout;
use crate::{Error, Result};

/// A table's directory.
pub(crate) struct Local {
    root: PathBuf,
    existed: bool,
}

impl Local {
    pub(super) fn new(root: PathBuf) -> Self {
        Self { existed: root.exists(), root }
    }

    pub(super) fn path(&self, name: &str) -> PathBuf {
        if name.is_empty() { self.root.clone() } else { self.root.join(name) }
    }

    pub(super) fn as_file(&self) -> Result<Option<Listed>> {
        let metadata = if_present(&self.root, fs::metadata(&self.root))?;
        Ok(metadata.filter(Metadata::is_file).map(|metadata| listed(String::new(), &metadata)))
    }

    /// The names in a subdirectory, relative to the root.
    pub(super) fn names(&self, directory: &str) -> Result<Vec<String>> {
        let path = self.path(directory);
        let mut names = Vec::new();
        for entry in if_present(&path, fs::read_dir(&path))?.into_iter().flatten() {
            let name = entry.map_err(|error| failed(&path, &error))?.file_name();
            names.extend(name.to_str().map(|name| format!("{directory}/{name}")));
        }
        Ok(names)
    }

    pub(super) fn list(&self, directory: &str) -> Result<Vec<Listed>> {
        let mut files = Vec::new();
        for name in self.names(directory)? {
            let path = self.path(&name);
            let metadata = if_present(&path, fs::metadata(&path))?;
            files.extend(metadata.filter(Metadata::is_file).map(|metadata| listed(name, &metadata)));
        }
        Ok(files)
    }

    /// Replaces a file's contents in place, neither atomically nor durably.
    pub(super) fn overwrite(&self, name: &str, bytes: &[u8]) -> io::Result<()> {
        // Some file systems flush a file that is emptied and written again, so this is cut afterwards.
        let mut file = File::options().write(true).create(true).truncate(false).open(self.path(name))?;
        file.write_all(bytes)?;
        file.set_len(bytes.len() as u64)
    }

    pub(super) fn remove(&self, name: &str) -> Result<()> {
        let path = self.path(name);
        if_present(&path, fs::remove_file(&path)).map(drop)
    }

    pub(super) fn remove_empty_directories(&self) {
        let root = (!self.existed).then_some("");
        for directory in [layout::DATA, layout::BLOBS, layout::VERSIONS].into_iter().chain(root) {
            // Fails, as it should, on a directory that holds anything.
            let _ = fs::remove_dir(self.path(directory));
        }
    }
}

fn listed(name: String, metadata: &Metadata) -> Listed {
    let state = FileState::of(metadata);
    Listed { name, size: state.size, modified: state.modified, tag: format!("{state:?}") }
}

/// Differs once a file has been written to or replaced.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct FileState {
    /// Which file this is. A number is not used again while the file is held open or mapped.
    pub(super) identity: (u64, u64),
    size: u64,
    modified: SystemTime,
}

impl FileState {
    pub(super) fn of(metadata: &Metadata) -> Self {
        let modified = metadata.modified().unwrap_or(SystemTime::UNIX_EPOCH);
        #[cfg(unix)]
        let identity = (std::os::unix::fs::MetadataExt::dev(metadata), std::os::unix::fs::MetadataExt::ino(metadata));
        #[cfg(not(unix))]
        let identity =
            (metadata.len(), modified.duration_since(SystemTime::UNIX_EPOCH).map_or(0, |t| t.as_nanos() as u64));
        Self { identity, size: metadata.len(), modified }
    }

    pub(super) fn at(path: &Path) -> Result<Option<Self>> {
        Ok(if_present(path, fs::metadata(path))?.as_ref().map(Self::of))
    }
}

/// The inode number, and when the inode last changed, which no program can set. `None` if that is unknown.
pub(super) fn inode(_path: &Path) -> Option<(u64, (i64, i64))> {
    #[cfg(unix)]
    {
        use std::os::unix::fs::MetadataExt;
        fs::metadata(_path).ok().map(|inode| (inode.ino(), (inode.ctime(), inode.ctime_nsec())))
    }
    #[cfg(not(unix))]
    None
}

/// Maps a file that should have `size` bytes.
#[expect(unsafe_code)]
pub(super) fn map(path: &Path, size: u64) -> Result<(Bytes, FileState)> {
    let file =
        if_present(path, File::open(path))?.ok_or_else(|| Error::Missing { file: path.display().to_string() })?;
    let state = FileState::of(&file.metadata().map_err(|error| failed(path, &error))?);
    if state.size != size {
        return Err(wrong_size(state.size, size).in_file(path.display()));
    }
    // SAFETY: nothing writes to a table's file once it has its name, and unlinking leaves a mapping
    // intact. Against other programs, the size was just checked, and each freshness check drops the
    // mappings of files that have changed since.
    let mapping = unsafe { memmap2::Mmap::map(&file) }.map_err(|error| failed(path, &error))?;
    Ok((Bytes::from_owner(mapping), state))
}

pub(super) fn wrong_size(found: u64, expected: u64) -> Error {
    let fate = if found < expected { "truncated" } else { "replaced or extended" };
    Error::corrupt(format_args!("it was {fate}: it has {found} bytes, not {expected}"))
}

/// Creates a new file, and durably any directory above it that is missing.
pub(super) fn create(path: &Path) -> Result<File> {
    let file = match File::create_new(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => create_parents(path).and_then(|()| File::create_new(path)),
        other => other,
    };
    file.map_err(|error| failed(path, &error))
}

pub(super) fn create_parents(path: &Path) -> io::Result<()> {
    let Some(directory) = path.parent().filter(|directory| !directory.exists()) else { return Ok(()) };
    create_parents(directory)?;
    match fs::create_dir(directory) {
        Err(error) if error.kind() != ErrorKind::AlreadyExists => Err(error),
        _ => sync_name(directory),
    }
}

/// What has been synced, in order, for the test of durability.
#[cfg(test)]
pub(crate) static SYNCED: parking_lot::Mutex<Vec<PathBuf>> = parking_lot::Mutex::new(Vec::new());

/// Makes the contents of `file`, which is at `_path`, survive a power loss.
pub(super) fn sync(file: &File, _path: &Path) -> io::Result<()> {
    #[cfg(test)]
    SYNCED.lock().push(_path.into());
    file.sync_all()
}

/// Makes the name `path` survive a power loss, by syncing its directory.
pub(super) fn sync_name(path: &Path) -> io::Result<()> {
    match path.parent() {
        // Only Unix can open a directory, and only Unix needs to.
        Some(directory) if cfg!(unix) => sync(&File::open(directory)?, directory),
        _ => Ok(()),
    }
}

/// `None` if `path` is not there.
pub(super) fn if_present<T>(path: &Path, result: io::Result<T>) -> Result<Option<T>> {
    match result {
        Ok(value) => Ok(Some(value)),
        Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => Ok(None),
        Err(error) => Err(failed(path, &error)),
    }
}

pub(super) fn failed(path: &Path, error: &io::Error) -> Error {
    Error::Storage { file: path.display().to_string(), detail: error.to_string() }
}
