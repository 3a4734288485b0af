//! Manifests in an object store.
//!
//! One listing that starts at the last known manifest shows both that it is still the same object
//! and whether any is newer.

use std::sync::atomic::Ordering::Relaxed;

use bytes::Bytes;
use object_store::PutMode;

use super::Listed;
use super::log::{Hint, Identity, Latest, Placed, Stamp, Stored};
use super::remote::{Remote, is_taken};
use crate::manifest::layout::{self, Name};
use crate::{Error, Result};

impl Stamp {
    fn of_listed(file: Listed) -> Option<Self> {
        Some(Self { version: Name::version(&file.name)?, identity: Identity::Tag(file.tag) })
    }

    fn is(&self, other: &Self) -> bool {
        self.version == other.version
            && matches!((&self.identity, &other.identity), (Identity::Tag(a), Identity::Tag(b)) if a == b)
    }
}

impl Remote {
    /// The manifests from `first` on, ascending.
    async fn versions_from(&self, first: Option<&Stamp>) -> Result<Vec<Stamp>> {
        let after = first.map(|first| layout::manifest(first.version.saturating_sub(1)));
        let listed = self.list(layout::VERSIONS, after.as_deref()).await?;
        self.turn_is_claimed.store(listed.iter().any(|file| file.name == layout::TURN && file.size > 0), Relaxed);
        let mut stamps: Vec<_> = listed.into_iter().filter_map(Stamp::of_listed).collect();
        stamps.sort_unstable_by_key(Stamp::version);
        Ok(stamps)
    }

    pub(super) async fn latest(&self, mut known: Option<&Stamp>) -> Result<Latest> {
        let mut vanished = None;
        loop {
            let stamp = match (self.versions_from(known).await?.pop(), known) {
                (Some(stamp), Some(known)) if stamp.is(known) => return Ok(Latest::Known),
                (Some(stamp), _) => stamp,
                (None, None) => return Ok(Latest::Absent),
                (None, Some(_)) => {
                    known = None; // a table with fewer versions may have taken its place
                    continue;
                }
            };
            let name = layout::manifest(stamp.version);
            match self.get(&name).await? {
                // A stray that was put there since the listing has another tag, and is not the newest.
                Some((bytes, tag)) if stamp.is(&Stamp { identity: Identity::Tag(tag.clone()), ..stamp }) => {
                    return Ok(Latest::Other(Stored { stamp, bytes }));
                }
                _ if vanished.replace(stamp.version) != Some(stamp.version) => {}
                // Listed as the newest twice: this store just spells tags differently in listings.
                Some((bytes, _)) => return Ok(Latest::Other(Stored { stamp, bytes })),
                None => return Err(Error::Missing { file: self.url(&name) }),
            }
        }
    }

    pub(super) async fn recent(&self) -> Result<Option<Stored>> {
        Ok(self.get(layout::HINT).await?.and_then(|(bytes, _)| {
            let Hint { version, tag, manifest } = Hint::decode(&bytes)?;
            Some(Stored {
                stamp: Stamp { version, identity: Identity::Tag(tag.into()) },
                bytes: bytes.slice_ref(manifest),
            })
        }))
    }

    async fn write_hint(&self, version: u64, tag: &str, manifest: &[u8]) {
        // A stale hint only costs the next reader a round or two.
        let _ = self.put(layout::HINT, Hint { version, tag, manifest }.encode().into(), PutMode::Overwrite).await;
    }

    pub(super) async fn place(&self, base: Option<&Stamp>, version: u64, bytes: Bytes) -> Result<Placed> {
        let name = layout::manifest(version);
        let tag = match self.put(&name, bytes.clone(), PutMode::Create).await {
            Ok(tag) => tag,
            // The client retries by itself, so after any failure an earlier attempt may have landed.
            Err(error) if is_taken(&error) => return Ok(Placed::Unsure(None)),
            Err(error) => return Ok(Placed::Unsure(Some(self.failed(&name, &error)))),
        };
        let (listed, ()) = futures::join!(self.versions_from(base), self.write_hint(version, &tag, &bytes));
        let Ok(mut listed) = listed else { return Ok(Placed::Unsure(None)) };
        let base_is_there = base.is_none_or(|base| listed.first().is_some_and(|first| first.is(base)));
        Ok(match listed.pop() {
            Some(ours) if ours.version == version && base_is_there => Placed::Next(ours),
            Some(ours) if ours.version == version => Placed::Orphaned,
            _ => Placed::Unsure(None),
        })
    }
}
