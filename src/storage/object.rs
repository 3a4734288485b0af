//! One immutable file, and the parts of it that are read whole and kept parsed.

use std::any::Any;
use std::path::PathBuf;
use std::sync::{Arc, OnceLock};

use bytes::Bytes;

use super::fetch::{RemoteObject, bad_checksum};
use super::local::{self, FileState};
use super::{Blocks, Store};
use crate::codec::checksum;
use crate::format::Piece;
use crate::{Error, Result};

/// Where a local file keeps a parsed part for good. A remote file leaves it empty and uses the cache.
pub(crate) type Slot<T> = OnceLock<Arc<T>>;

/// An immutable file of known size. Nothing is opened or requested until it is read.
pub(crate) struct Object {
    path: Arc<str>,
    size: u64,
    backing: Backing,
}

enum Backing {
    Local { path: PathBuf, mapping: OnceLock<(Bytes, FileState)> },
    Remote(Arc<RemoteObject>),
}

impl Store {
    /// `salt` tells apart the contents of a name that may be used again; it is 0 for a table's own files.
    pub(crate) fn object(&self, name: &str, size: u64, salt: u64) -> Object {
        let backing = match self {
            Self::Local(local) => Backing::Local { path: local.path(name), mapping: OnceLock::new() },
            Self::Remote(remote) => {
                Backing::Remote(Arc::new(RemoteObject::new(remote.clone(), name.into(), size, salt)))
            }
        };
        Object { path: self.path(name).into(), size, backing }
    }
}

impl Object {
    /// The full path or URL.
    pub(crate) fn path(&self) -> &str {
        &self.path
    }

    pub(crate) fn is_remote(&self) -> bool {
        matches!(self.backing, Backing::Remote(_))
    }

    /// Whether the file is mapped and another program has written to it since, so that touching
    /// the mapping could fault or give unverified bytes. One `stat` call.
    pub(crate) fn changed_under_mapping(&self) -> bool {
        let Backing::Local { path, mapping } = &self.backing else { return false };
        mapping.get().is_some_and(|(_, state)| FileState::at(path).ok().flatten() != Some(*state))
    }

    fn mapped<'a>(&self, path: &std::path::Path, mapping: &'a OnceLock<(Bytes, FileState)>) -> Result<&'a Bytes> {
        if let Some((bytes, _)) = mapping.get() {
            return Ok(bytes);
        }
        let mapped = local::map(path, self.size)?;
        Ok(&mapping.get_or_init(|| mapped).0)
    }

    fn damaged(&self, detail: &str) -> Error {
        Error::corrupt(detail).in_file(&self.path)
    }

    /// The verified bytes of `piece`.
    pub(crate) async fn piece(&self, piece: Piece) -> Result<Bytes> {
        let range = piece.range();
        if range.end > self.size {
            return Err(self.damaged("a part of it lies past its end"));
        }
        match &self.backing {
            Backing::Remote(object) => Ok(object.pieces(&[piece]).await?.swap_remove(0)),
            Backing::Local { path, mapping } => {
                let bytes = self.mapped(path, mapping)?.slice(range.start as usize..range.end as usize);
                if checksum(&bytes) == piece.checksum {
                    Ok(bytes)
                } else {
                    Err(bad_checksum(range).in_file(&self.path))
                }
            }
        }
    }

    /// What `parse` makes of `piece`, from the cache if this file is remote. `resident_bytes` is its weight there.
    pub(crate) async fn parsed<T: Any + Send + Sync>(
        &self,
        piece: Piece,
        parse: fn(&[u8]) -> Result<T>,
        resident_bytes: fn(&T) -> usize,
    ) -> Result<Arc<T>> {
        let remote = match &self.backing {
            Backing::Remote(object) => Some((object.cache(), object.span(piece.range()))),
            Backing::Local { .. } => None,
        };
        if let Some(value) = remote.and_then(|(cache, span)| cache.parsed(span)) {
            return Ok(value);
        }
        let value = Arc::new(parse(&self.piece(piece).await?).map_err(|error| error.in_file(&self.path))?);
        if let Some((cache, span)) = remote {
            cache.keep_parsed(span, value.clone(), resident_bytes(&value));
        }
        Ok(value)
    }

    /// Puts a part in its slot if this file is local.
    pub(crate) fn keep<T>(&self, slot: &Slot<T>, part: Arc<T>) -> Arc<T> {
        if self.is_remote() { part } else { slot.get_or_init(|| part).clone() }
    }

    /// The first `len` bytes, to be read in blocks that have these checksums.
    pub(crate) fn blocks(&self, len: u64, checksums: Arc<[u32]>) -> Result<Blocks> {
        if len > self.size || len.div_ceil(crate::format::CHECKSUM_BLOCK) != checksums.len() as u64 {
            return Err(self.damaged("its checksums do not cover it"));
        }
        let path = self.path.clone();
        Ok(match &self.backing {
            Backing::Remote(object) => Blocks::remote(path, object.clone(), len, checksums),
            Backing::Local { path: file, mapping } => {
                Blocks::mapped(path, self.mapped(file, mapping)?.slice(..len as usize), checksums)
            }
        })
    }
}
