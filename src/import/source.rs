//! One file to import, on a disk or in an object store.

use std::fmt::Display;
use std::fs::File;
use std::io::{self, Read};
use std::ops::Range;
use std::path::PathBuf;
use std::sync::Arc;

use bytes::{Buf, Bytes};
use datafusion::datasource::file_format::file_compression_type::FileCompressionType;
use tempfile::{NamedTempFile, TempPath};
use tokio::runtime::Handle;

use super::ImportProgress;
use crate::storage::Store;
use crate::{Error, Result};

/// How much of a text file one request fetches.
const REQUEST_BYTES: u64 = 8 << 20;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Kind {
    Parquet,
    /// Delimited text, and the delimiter that its name suggests.
    Csv(u8),
    Json,
}

#[derive(Clone, Copy)]
pub(super) struct Format {
    pub(super) kind: Kind,
    pub(super) compression: FileCompressionType,
}

impl Format {
    /// Goes by the extensions, in any letter case.
    pub(super) fn of_name(name: &str) -> Option<Self> {
        let (name, compression) = split_compression(name);
        let kind = match name.rsplit_once('.')?.1.to_ascii_lowercase().as_str() {
            "parquet" | "parq" | "pq" => Kind::Parquet,
            "csv" => Kind::Csv(b','),
            "tsv" | "tab" => Kind::Csv(b'\t'),
            "jsonl" | "ndjson" | "json" => Kind::Json,
            _ => return None,
        };
        Some(Self { kind, compression })
    }

    /// This format, which the user gave, for a file whose name may tell its compression.
    pub(super) fn for_name(self, name: &str) -> Self {
        if self.compression.is_compressed() { self } else { Self { compression: split_compression(name).1, ..self } }
    }
}

fn split_compression(name: &str) -> (&str, FileCompressionType) {
    let compressed = name.rsplit_once('.').and_then(|(rest, extension)| Some((rest, extension.parse().ok()?)));
    compressed.unwrap_or((name, FileCompressionType::UNCOMPRESSED))
}

#[derive(Clone)]
pub(super) enum Place {
    Local(PathBuf),
    /// A copy of what can be read only once, or only from its start.
    Spooled(Arc<TempPath>),
    Remote(Store, String),
}

#[derive(Clone)]
pub(super) struct Source {
    /// As messages show it.
    pub(super) name: Arc<str>,
    pub(super) place: Place,
    pub(super) size: u64,
    pub(super) format: Format,
    /// The columns that folders named `column=value` give it. `None` is NULL.
    pub(super) partition: Vec<(String, Option<String>)>,
}

impl Source {
    /// `None` for a file in an object store.
    pub(super) fn open_local(&self) -> Result<Option<File>> {
        let opened = match &self.place {
            Place::Local(path) => File::open(path),
            Place::Spooled(path) => File::open(&**path),
            Place::Remote(..) => return Ok(None),
        };
        opened.map(Some).map_err(|error| inaccessible(&self.name, error))
    }

    /// Bytes of a file in an object store. Blocks.
    pub(super) fn fetch(&self, range: Range<u64>) -> Result<Bytes> {
        match &self.place {
            _ if range.is_empty() => Ok(Bytes::new()),
            Place::Remote(store, name) if range.end <= self.size => {
                Handle::current().block_on(store.read_range(name, self.size, range))
            }
            _ => Err(self.invalid("it refers to bytes past its end")),
        }
    }

    /// Reads a file in an object store from `offset` on. Blocks.
    pub(super) fn fetch_from(&self, offset: u64) -> impl Read + Send + use<> {
        Fetching { source: self.clone(), next: offset, fetched: Bytes::new() }
    }

    /// The whole file, decompressed. Blocks.
    pub(super) fn open(&self, progress: &ImportProgress) -> Result<Box<dyn Read + Send>> {
        let bytes: Box<dyn Read + Send> = match self.open_local()? {
            // What is appended between the two passes is left for another time.
            Some(file) => Box::new(file.take(self.size)),
            None => Box::new(self.fetch_from(0)),
        };
        Ok(self.format.compression.convert_read(Counted(bytes, progress.clone()))?)
    }

    /// A failure to read what [`Self::open`] gave.
    pub(super) fn failed(&self, error: io::Error) -> Error {
        match error.downcast::<Error>() {
            Ok(error) => error,
            Err(error) if self.format.compression.is_compressed() && error.raw_os_error().is_none() => {
                self.invalid(format_args!("it cannot be decompressed: {error}"))
            }
            Err(error) => inaccessible(&self.name, error),
        }
    }

    /// The same file with these bytes, which are copied to the temporary directory.
    pub(super) fn spool(self, mut bytes: impl Read) -> Result<Self> {
        let mut copy = NamedTempFile::new().map_err(|error| inaccessible("the temporary directory", error))?;
        let size = io::copy(&mut bytes, &mut copy).map_err(|error| self.failed(error))?;
        Ok(Self { place: Place::Spooled(Arc::new(copy.into_temp_path())), size, ..self })
    }

    pub(super) fn invalid(&self, cause: impl Display) -> Error {
        Error::invalid(format_args!("{}: {cause}", self.name))
    }

    pub(super) fn invalid_at(&self, line: u64, cause: impl Display) -> Error {
        Error::invalid(format_args!("{}, line {line}: {cause}", self.name))
    }
}

pub(super) fn inaccessible(name: &str, cause: impl Display) -> Error {
    Error::Storage { file: name.to_owned(), detail: cause.to_string() }
}

struct Fetching {
    source: Source,
    next: u64,
    fetched: Bytes,
}

impl Read for Fetching {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.fetched.is_empty() {
            let end = self.source.size.min(self.next.saturating_add(REQUEST_BYTES));
            self.fetched = self.source.fetch(self.next..end).map_err(io::Error::other)?;
            self.next = end;
        }
        (&mut self.fetched).reader().read(buffer)
    }
}

struct Counted(Box<dyn Read + Send>, ImportProgress);

impl Read for Counted {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.0.read(buffer).inspect(|&bytes| self.1.add_bytes(bytes as u64))
    }
}
