//! Opening a table, and keeping up with its newest version.

use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Instant;

use futures::future::{Either, select};
use parking_lot::RwLock;
use xxhash_rust::xxh3::xxh3_64;

use super::snapshot::Version;
use super::{Resident, Snapshot, Table};
use crate::format::{TAIL_GUESS, Tail, open_tail};
use crate::manifest::{FileEntry, FileId, Manifest, layout};
use crate::storage::{Latest, Listed, Location, Stamp, Store, Stored};
use crate::{Error, Result};

/// What a table's handles and snapshots share.
pub(super) struct Shared {
    pub(super) store: Store,
    /// The location is one superfile, with no manifest.
    pub(super) is_lone: bool,
    pub(super) resident: Resident,
    head: RwLock<Head>,
    opened_at: Instant,
    /// When the last check for commits began, in nanoseconds after `opened_at`; 0 if there was none.
    checked_at: AtomicU64,
}

/// What the newest version is wanted for.
#[derive(Clone, Copy)]
pub(super) enum Purpose {
    Reading,
    Writing,
}

/// The newest version known.
#[derive(Clone)]
pub(super) struct Head {
    pub(super) version: Arc<Version>,
    /// `None` for a lone file, and for a table that is yet to be created.
    pub(super) stamp: Option<Arc<Stamp>>,
}

impl Shared {
    pub(super) fn new(store: Store, is_lone: bool, manifest: Manifest, stamp: Option<Stamp>) -> Self {
        let version = Arc::new(Version::new(&store, is_lone, manifest, &[]));
        let head = RwLock::new(Head { version, stamp: stamp.map(Arc::new) });
        Self {
            store,
            is_lone,
            head,
            opened_at: Instant::now(),
            checked_at: AtomicU64::new(0),
            resident: Resident::default(),
        }
    }

    pub(super) fn head(&self) -> Head {
        self.head.read().clone()
    }

    /// Moves the head on from `old`, unless another task has moved it further meanwhile.
    pub(super) fn advance(&self, old: &Head, new: &Head) {
        let mut head = self.head.write();
        if Arc::ptr_eq(&head.version, &old.version) || head.version.manifest.version < new.version.manifest.version {
            *head = new.clone();
        }
    }

    /// The newest version as of some moment during this call; `None` if there is no table.
    pub(super) async fn refresh(&self, purpose: Purpose) -> Result<Option<Head>> {
        let known = self.head();
        let must_reopen = known.version.changed_under_mappings();
        let (manifest, stamp) = if self.is_lone {
            match self.store.as_file().await? {
                None => return Ok(None),
                Some(file) if known.version.manifest.commits == [lone_id(&file)] => return Ok(Some(known)),
                Some(file) => (Box::pin(read_lone(&self.store, &file)).await?, None),
            }
        } else {
            let latest = match purpose {
                Purpose::Reading => self.store.latest(known.stamp.as_deref()).await?,
                Purpose::Writing => self.store.latest_to_follow(known.stamp.as_deref()).await?,
            };
            match latest {
                Latest::Absent => return Ok(None),
                Latest::Known if !must_reopen => return Ok(Some(known)),
                Latest::Known => (known.version.manifest.clone(), known.stamp.clone()),
                Latest::Other(stored) => (decode_newest(&self.store, &stored)?, Some(Arc::new(stored.stamp))),
            }
        };
        let version = match must_reopen {
            true => Arc::new(Version::new(&self.store, self.is_lone, manifest, &[])),
            false if manifest.commits == known.version.manifest.commits => known.version.clone(),
            false => Arc::new(Version::new(&self.store, self.is_lone, manifest, &[&known.version])),
        };
        let head = Head { version, stamp };
        self.advance(&known, &head);
        Ok(Some(head))
    }

    fn now(&self) -> u64 {
        self.opened_at.elapsed().as_nanos() as u64 + 1
    }
}

fn decode_newest(store: &Store, stored: &Stored) -> Result<Manifest> {
    let version = stored.stamp.version();
    Manifest::decode(&store.path(&layout::manifest(version)), version, &stored.bytes).map_err(|error| match error {
        Error::Corrupt { file, detail } => Error::Corrupt {
            file,
            detail: match version {
                0 | 1 => format!("{detail}. Restore it from a backup, or load the table again from its data files"),
                _ => format!("{detail}. Restore it from a backup, or remove it to go back to version {}", version - 1),
            },
        },
        other => other,
    })
}

/// Stands in for the commit id and the file id of a lone superfile, and changes when it is replaced.
fn lone_id(file: &Listed) -> u64 {
    xxh3_64(file.tag.as_bytes())
}

/// The manifest of a table that is just this file.
async fn read_lone(store: &Store, file: &Listed) -> Result<Manifest> {
    let (name, mut wanted) = (store.path(""), TAIL_GUESS);
    loop {
        let suffix = store.read_range("", file.size, file.size.saturating_sub(wanted)..file.size).await?;
        let tail = open_tail(&name, file.size, &suffix).map_err(|error| error.in_file(&name));
        if tail.is_err() && file.size >= 4 && store.read_range("", file.size, 0..4).await? != b"PAR1"[..] {
            return Err(Error::NotSuperfile(format!(
                "{name} is neither a table nor a Parquet file; load it into a table to search it"
            )));
        }
        match tail? {
            Tail::Needs(more) if more > wanted && wanted < file.size => wanted = more,
            Tail::Needs(_) => return Err(Error::corrupt("its footer points outside it").in_file(name)),
            Tail::Read(definition, meta) => {
                let id = lone_id(file);
                let files = Vec::from_iter((meta.rows > 0).then(|| FileEntry::new(FileId(id), meta)));
                let committed_at = Manifest::micros(file.modified);
                return Ok(Manifest {
                    version: 1,
                    commits: vec![id],
                    committed_at,
                    files,
                    ..Manifest::unborn(definition)
                });
            }
        }
    }
}

impl Table {
    /// Opens a table, or a single superfile read-only. One request to an object store, as a rule.
    pub async fn open(location: Location) -> Result<Self> {
        let store = location.connect()?;
        let looks_lone = !store.is_remote() || store.path("").ends_with(".parquet");
        if looks_lone && let Some(table) = Self::open_lone(&store).await? {
            return Ok(table);
        }
        // The hint may be stale. Every read and write checks, so opening need not.
        if let Some(stored) = store.recent().await?
            && let Ok(manifest) = decode_newest(&store, &stored)
        {
            return Ok(Self::new(Shared::new(store, false, manifest, Some(stored.stamp))));
        }
        if let Latest::Other(stored) = store.latest(None).await? {
            let manifest = decode_newest(&store, &stored)?;
            return Ok(Self::new(Shared::new(store, false, manifest, Some(stored.stamp))));
        }
        let lone = if looks_lone { None } else { Self::open_lone(&store).await? };
        lone.ok_or_else(|| Error::NoTable(store.path("")))
    }

    async fn open_lone(store: &Store) -> Result<Option<Self>> {
        let Some(file) = store.as_file().await? else { return Ok(None) };
        Ok(Some(Self::new(Shared::new(store.clone(), true, read_lone(store, &file).await?, None))))
    }

    /// The table as of every commit finished before this call.
    ///
    /// The check costs a few `stat` calls on a local disk, and one request to an object store.
    pub async fn snapshot(&self) -> Result<Snapshot> {
        if self.max_staleness.is_zero() {
            return Ok(self.snapshot_of(self.newest().await?.version));
        }
        let (now, checked_at) = (self.shared.now(), self.shared.checked_at.load(Relaxed));
        if checked_at != 0 && u128::from(now.saturating_sub(checked_at)) < self.max_staleness.as_nanos() {
            return Ok(self.last_snapshot());
        }
        let head = self.newest().await?;
        self.shared.checked_at.fetch_max(now, Relaxed);
        Ok(self.snapshot_of(head.version))
    }

    /// The newest version that this handle has seen, with no check for later ones.
    pub fn last_snapshot(&self) -> Snapshot {
        self.snapshot_of(self.shared.head.read().version.clone())
    }

    /// Runs `work` on the snapshot that [`Self::snapshot`] gives, but a round trip sooner.
    ///
    /// On an object store, `work` starts on the last known version while the check is under way. If that
    /// version proves stale, or is vacuumed under it, `work` is dropped and runs again.
    pub async fn read<T, Work>(&self, mut work: impl FnMut(Snapshot) -> Work) -> Result<T>
    where
        Work: Future<Output = Result<T>>,
    {
        let (mut snapshot, mut result) = if self.store().is_remote() {
            // Boxed, to keep small the future that a warm local search moves about.
            Box::pin(self.read_ahead(&mut work)).await?
        } else {
            (self.snapshot().await?, None)
        };
        loop {
            let error = match result.take() {
                Some(Ok(value)) => return Ok(value),
                Some(Err(error)) => error,
                None => {
                    result = Some(work(snapshot.clone()).await);
                    continue;
                }
            };
            match self.newest().await {
                Ok(head) if head.version.manifest.marks.oldest > snapshot.version() => {
                    snapshot = self.snapshot_of(head.version);
                }
                Ok(_) => return Err(error),
                Err(failure) => return Err(error.or_if_missing(failure)),
            }
        }
    }

    /// The newest snapshot, and what `work` gave if that is the last known one.
    async fn read_ahead<Work: Future>(
        &self,
        work: impl FnOnce(Snapshot) -> Work,
    ) -> Result<(Snapshot, Option<Work::Output>)> {
        let guess = self.last_snapshot();
        let (snapshot, result) = match select(pin!(self.snapshot()), pin!(work(guess.clone()))).await {
            Either::Left((Ok(snapshot), work)) if snapshot.same_version(&guess) => (snapshot, Some(work.await)),
            Either::Left((snapshot, _)) => (snapshot?, None),
            Either::Right((result, check)) => (check.await?, Some(result)),
        };
        let result = result.filter(|_| snapshot.same_version(&guess));
        Ok((snapshot, result))
    }

    pub(super) async fn newest(&self) -> Result<Head> {
        self.newest_for(Purpose::Reading).await
    }

    pub(super) async fn newest_for(&self, purpose: Purpose) -> Result<Head> {
        self.shared.refresh(purpose).await?.ok_or_else(|| Error::NoTable(self.location()))
    }
}
