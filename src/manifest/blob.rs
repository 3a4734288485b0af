//! Blobs: the bytes that belong to a version of the table rather than to one data file.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::FileId;
use crate::codec::checksum;
use crate::format::CHECKSUM_BLOCK;

/// A body this small stays in the manifest, which saves a file, two syncs and a request.
const MAX_INLINE: usize = 4096;

/// An immutable run of bytes that the manifest names. Delete bitmaps and term runs are blobs.
/// Opening one reads nothing, because its head and checksums are here.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Blob {
    pub(crate) head: Arc<[u8]>,
    pub(crate) body: BlobBody,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum BlobBody {
    Inline(Arc<[u8]>),
    /// An object of its own, with the checksum of each block.
    Stored {
        id: FileId,
        len: u64,
        checksums: Arc<[u32]>,
    },
}

impl Blob {
    /// Describes `body`. If the result has an id, the caller must store `body` under it.
    pub(crate) fn new(head: &[u8], body: &[u8], new_id: impl FnOnce() -> FileId) -> Self {
        let body = if body.len() <= MAX_INLINE {
            BlobBody::Inline(body.into())
        } else {
            let checksums = body.chunks(CHECKSUM_BLOCK as usize).map(checksum).collect();
            BlobBody::Stored { id: new_id(), len: body.len() as u64, checksums }
        };
        Self { head: head.into(), body }
    }

    /// `None` for an inline blob.
    pub(crate) fn id(&self) -> Option<FileId> {
        match self.body {
            BlobBody::Inline(_) => None,
            BlobBody::Stored { id, .. } => Some(id),
        }
    }

    /// The length of the body.
    pub(crate) fn len(&self) -> u64 {
        match &self.body {
            BlobBody::Inline(bytes) => bytes.len() as u64,
            BlobBody::Stored { len, .. } => *len,
        }
    }
}
