//! The numbered manifests of a table: finding the newest, and creating the next.
//!
//! A vacuum frees old numbers, so a stalled writer can create a manifest under a number that the
//! table has long left behind. Such a stray is never the highest number, so no reader takes it for
//! the newest, and [`Store::place`] tells its writer to look closer.

use bytes::Bytes;

use super::local_log::LocalStamp;
use super::{Store, blocking};
use crate::manifest::layout;
use crate::{Error, Result};

/// Tells one manifest file from any other that has had its number.
pub(crate) struct Stamp {
    pub(super) version: u64,
    pub(super) identity: Identity,
}

pub(super) enum Identity {
    File(LocalStamp),
    /// As in [`super::Listed::tag`].
    Tag(String),
}

impl Stamp {
    pub(crate) fn version(&self) -> u64 {
        self.version
    }
}

/// A manifest, not yet checked or parsed.
pub(crate) struct Stored {
    pub(crate) stamp: Stamp,
    pub(crate) bytes: Bytes,
}

/// A copy of a recent manifest under a fixed name. It is the same on every store, so a table that was
/// copied from a disk opens as fast as any.
///
/// ```text
/// version: u64 | length of tag: u8 | tag | manifest
/// ```
pub(super) struct Hint<'a> {
    pub(super) version: u64,
    /// The manifest's tag in an object store, and its directory's inode number on a disk. Empty if unknown.
    pub(super) tag: &'a str,
    pub(super) manifest: &'a [u8],
}

impl<'a> Hint<'a> {
    pub(super) fn encode(&self) -> Vec<u8> {
        let tag = if self.tag.len() > u8::MAX.into() { "" } else { self.tag };
        [&self.version.to_le_bytes(), &[tag.len() as u8][..], tag.as_bytes(), self.manifest].concat()
    }

    pub(super) fn decode(bytes: &'a [u8]) -> Option<Self> {
        let (version, rest) = bytes.split_first_chunk()?;
        let (&tag_len, rest) = rest.split_first()?;
        let (tag, manifest) = rest.split_at_checked(tag_len.into())?;
        Some(Self { version: u64::from_le_bytes(*version), tag: str::from_utf8(tag).ok()?, manifest })
    }
}

/// The newest manifest.
pub(crate) enum Latest {
    /// It is the one that the caller has.
    Known,
    Other(Stored),
    /// There is none.
    Absent,
}

/// What came of creating a manifest.
pub(crate) enum Placed {
    /// It follows its base: the commit has happened.
    Next(Stamp),
    /// Its base is gone and nothing is newer, so the table was removed. The manifest has been taken back.
    Orphaned,
    /// Its number was taken, there are newer manifests, or the store failed with this error. Only
    /// the table's history can tell whether the commit has happened.
    Unsure(Option<Error>),
}

impl Store {
    /// Finds the newest manifest: two `stat` calls or one listing if it is `known`, however long the history.
    pub(crate) async fn latest(&self, known: Option<&Stamp>) -> Result<Latest> {
        match self {
            Self::Local(local) => local.latest(known),
            Self::Remote(remote) => remote.latest(known).await,
        }
    }

    /// [`Self::latest`] for a writer, whom no missing manifest may mislead.
    pub(crate) async fn latest_to_follow(&self, known: Option<&Stamp>) -> Result<Latest> {
        match self {
            Self::Local(local) => local.latest_to_follow(known),
            Self::Remote(remote) => remote.latest(known).await,
        }
    }

    /// A recent manifest, where that is cheaper than the newest: one request.
    pub(crate) async fn recent(&self) -> Result<Option<Stored>> {
        match self {
            Self::Local(_) => Ok(None),
            Self::Remote(remote) => remote.recent().await,
        }
    }

    pub(crate) async fn read_version(&self, version: u64) -> Result<Option<Bytes>> {
        match self {
            Self::Local(local) => Ok(local.read_version(version)?.map(|stored| stored.bytes)),
            Self::Remote(remote) => Ok(remote.get(&layout::manifest(version)).await?.map(|(bytes, _)| bytes)),
        }
    }

    /// Creates the manifest after `base`, or the first, if absent. `draft` is a free name to write it under.
    /// After any error but `CommitUnknown`, it was not created.
    pub(crate) async fn place(&self, base: Option<&Stamp>, draft: String, bytes: Bytes) -> Result<Placed> {
        let version = base.map_or(1, |base| base.version + 1);
        let placed = match self.clone() {
            Self::Local(local) => {
                let base = base.and_then(Stamp::file).map(LocalStamp::identity);
                blocking(move || local.place(base, version, &draft, &bytes)).await?
            }
            Self::Remote(remote) => remote.place(base, version, bytes).await?,
        };
        if let Placed::Orphaned = placed {
            let removed = self.remove(vec![layout::manifest(version)]).await;
            removed.map_err(|error| Error::CommitUnknown { version, detail: error.to_string() })?;
        }
        Ok(placed)
    }

    /// Removes the manifests below `oldest`, lowest first as the local freshness check requires. Returns their sizes.
    pub(crate) async fn remove_versions_before(&self, oldest: u64) -> Result<Vec<u64>> {
        let mut old = self.list(layout::VERSIONS).await?;
        old.retain(|file| layout::Name::version(&file.name).is_some_and(|version| version < oldest));
        old.sort_unstable_by(|a, b| a.name.cmp(&b.name));
        let (names, sizes) = old.into_iter().map(|file| (file.name, file.size)).unzip();
        self.remove(names).await?;
        Ok(sizes)
    }
}
