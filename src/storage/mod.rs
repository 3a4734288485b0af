//! All IO: range reads, caches, uploads and commits.
// SKELETON: split into files.

use std::ops::Range;

use crate::Result;
use crate::codec::Source;

/// Where a table lies. Also `From<&str>` and `From<&Path>`.
#[derive(Clone, Debug)]
pub struct Location {}

impl Location {
    /// A local path, or a `file://`, `s3://`, `gs://` or `az://` URL.
    pub fn new(location: &str) -> Self {
        todo!()
    }
    /// Settings for the object store, as `object_store` names them; they override the environment.
    pub fn with_options(self, options: impl IntoIterator<Item = (String, String)>) -> Self {
        todo!()
    }
    /// Uses this store for the URL, rather than building one.
    pub fn with_store(self, store: std::sync::Arc<dyn object_store::ObjectStore>) -> Self {
        todo!()
    }
}

/// One reader's window on an immutable, block-checksummed object. It keeps what it has fetched
/// until dropped, whatever the cache evicts. Making one costs no allocation on a mapped file.
pub(crate) struct View<'a> {
    object: &'a (),
}

impl View<'_> {
    /// Fetches everything wanted, together.
    pub(crate) async fn load(&mut self) -> Result<()> {
        todo!()
    }
    /// Runs `kernel`, loading and running it again while it fails with `NotLoaded`. Errors name the file.
    pub(crate) async fn run<T>(&mut self, kernel: impl FnMut(&dyn Source) -> Result<T>) -> Result<T> {
        todo!()
    }
    /// The total length of the ranges read.
    pub(crate) fn bytes_read(&self) -> u64 {
        todo!()
    }
    /// The object's name, for errors.
    pub(crate) fn name(&self) -> &str {
        todo!()
    }
}

impl Source for View<'_> {
    fn read(&self, range: Range<u64>) -> Result<&[u8]> {
        todo!()
    }
}

/// Writes one new object from a blocking thread: straight to disk, or in parts to a store.
/// Dropping it unfinished removes what was written.
pub(crate) struct Upload {}

impl std::io::Write for Upload {
    fn write(&mut self, bytes: &[u8]) -> std::io::Result<usize> {
        todo!()
    }
    fn flush(&mut self) -> std::io::Result<()> {
        todo!()
    }
}

impl Upload {
    /// Returns once the object is durable under its name.
    pub(crate) async fn finish(self) -> Result<()> {
        todo!()
    }
}
