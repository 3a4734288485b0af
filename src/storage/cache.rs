//! What has been read from object stores, kept in memory and optionally on disk.

use std::any::Any;
use std::collections::HashMap;
use std::fmt;
use std::path::Path;
use std::sync::{Arc, OnceLock};

use bytes::Bytes;
use parking_lot::Mutex;
use quick_cache::{OptionsBuilder, Weighter};

use super::disk_cache::DiskCache;
use super::fetch::WeakFlight;
use crate::format::CHECKSUM_BLOCK;
use crate::{Error, Result};

const DEFAULT_MEMORY_BYTES: u64 = 512 << 20;
const DEFAULT_DISK_BYTES: u64 = 10 << 30;

/// What the cache's own tables spend on an entry.
const ENTRY_OVERHEAD: u64 = 256;

/// A bounded cache for tables in object stores. Cheap to clone; clones share their contents.
///
/// Tables with no cache of their own share one of 512 MiB. The environment variables
/// `SUPERFILE_CACHE_BYTES`, `SUPERFILE_DISK_CACHE` (a directory) and `SUPERFILE_DISK_CACHE_BYTES` set that one up.
/// Local tables use none: their files are mapped.
#[derive(Clone)]
pub struct Cache {
    memory: Arc<quick_cache::sync::Cache<Key, Entry, ByBytes>>,
    pub(super) disk: Option<Arc<DiskCache>>,
    /// The spans being fetched now.
    pub(super) flights: Arc<Mutex<HashMap<Span, WeakFlight>>>,
}

/// Some bytes of one object.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct Span {
    /// A hash of the object's URL, whose name is never used for other contents.
    pub(super) object: u128,
    pub(super) start: u64,
    pub(super) end: u64,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Key {
    Bytes(Span),
    Parsed(Span),
}

#[derive(Clone)]
enum Entry {
    Bytes(Bytes),
    Parsed(Arc<dyn Any + Send + Sync>, usize),
}

#[derive(Clone)]
struct ByBytes;

impl Weighter<Key, Entry> for ByBytes {
    fn weight(&self, _: &Key, entry: &Entry) -> u64 {
        ENTRY_OVERHEAD
            + match entry {
                Entry::Bytes(bytes) => bytes.len() as u64,
                Entry::Parsed(_, bytes) => *bytes as u64,
            }
    }
}

impl Cache {
    /// A cache that holds at most this many bytes in memory: pages, postings, index heads and file directories.
    pub fn new(memory_bytes: u64) -> Self {
        // An entry has to fit in its shard, and the head of an index can take megabytes.
        let options = OptionsBuilder::new()
            .shards((memory_bytes >> 27).clamp(1, 16) as usize)
            .estimated_items_capacity((memory_bytes / CHECKSUM_BLOCK).clamp(1, 1 << 24) as usize)
            .weight_capacity(memory_bytes)
            .build()
            .expect("both capacities are set");
        let memory = quick_cache::sync::Cache::with_options(options, ByBytes, <_>::default(), <_>::default());
        Self { memory: Arc::new(memory), disk: None, flights: Arc::default() }
    }

    /// Also keeps up to `bytes` in a file in `directory`, which other processes may use at the same time.
    pub fn with_disk(self, directory: impl AsRef<Path>, bytes: u64) -> Result<Self> {
        Ok(Self { disk: Some(Arc::new(DiskCache::open(directory.as_ref(), bytes)?)), ..self })
    }

    /// How much of the memory budget is in use.
    pub fn memory_bytes(&self) -> u64 {
        self.memory.weight()
    }

    pub(super) fn of_process() -> Result<Self> {
        static SHARED: OnceLock<Cache> = OnceLock::new();
        if let Some(cache) = SHARED.get() {
            return Ok(cache.clone());
        }
        let bytes = |name, default| match std::env::var(name) {
            Ok(text) => text.parse().map_err(|_| Error::invalid(format_args!("{name} must be a number of bytes"))),
            Err(_) => Ok(default),
        };
        let mut cache = Self::new(bytes("SUPERFILE_CACHE_BYTES", DEFAULT_MEMORY_BYTES)?);
        if let Some(directory) = std::env::var_os("SUPERFILE_DISK_CACHE") {
            cache = cache.with_disk(directory, bytes("SUPERFILE_DISK_CACHE_BYTES", DEFAULT_DISK_BYTES)?)?;
        }
        Ok(SHARED.get_or_init(|| cache).clone())
    }

    pub(super) fn bytes(&self, span: Span) -> Option<Bytes> {
        match self.memory.get(&Key::Bytes(span))? {
            Entry::Bytes(bytes) => Some(bytes),
            Entry::Parsed(..) => None,
        }
    }

    /// `bytes` must own their allocation, or evicting them would free nothing.
    pub(super) fn keep_bytes(&self, span: Span, bytes: Bytes) {
        self.memory.insert(Key::Bytes(span), Entry::Bytes(bytes));
    }

    pub(super) fn parsed<T: Any + Send + Sync>(&self, span: Span) -> Option<Arc<T>> {
        match self.memory.get(&Key::Parsed(span))? {
            Entry::Parsed(value, _) => value.downcast().ok(),
            Entry::Bytes(_) => None,
        }
    }

    /// Keeps what was made of a span in place of its bytes.
    pub(super) fn keep_parsed<T: Any + Send + Sync>(&self, span: Span, value: Arc<T>, bytes: usize) {
        self.memory.insert(Key::Parsed(span), Entry::Parsed(value, bytes));
        self.memory.remove(&Key::Bytes(span));
    }
}

impl fmt::Debug for Cache {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Cache({} of {} bytes)", self.memory.weight(), self.memory.capacity())
    }
}
