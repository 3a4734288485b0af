//! Removing old versions, and the files that no version needs.
//!
//! A vacuum lists, then commits, then removes, and removes only what it listed. Its commit raises
//! the oldest version, so that no stalled writer's manifest below it counts. If it takes uploads that
//! no version has named, the commit is also a fence: a writer whose uploads began earlier cannot
//! commit them after it. Neither rule depends on a clock.

use std::time::{Duration, SystemTime};

use foldhash::{HashMap, HashSet};
use futures::StreamExt;

use super::commit::Transaction;
use super::edit::Edit;
use super::{Snapshot, Table};
use crate::manifest::layout::{self, Name};
use crate::manifest::{FileId, Manifest, Operation};
use crate::storage::Listed;
use crate::{Error, Result};

/// How long a version is kept after it is superseded, unless told otherwise: 7 days.
pub const DEFAULT_RETENTION: Duration = Duration::from_secs(7 * 24 * 60 * 60);

/// What [`Table::vacuum`] removed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Vacuumed {
    /// Versions that can no longer be read.
    pub versions_removed: u64,
    /// Data files, blobs and abandoned uploads.
    pub files_removed: u64,
    /// The size of all that.
    pub bytes_removed: u64,
}

impl Table {
    /// Removes the versions that were superseded more than `retention` ago, the files that only they
    /// need, and uploads as old as that which were never committed. Leaves other people's files alone.
    ///
    /// With a short retention, a reader or writer that is running meanwhile may have to start over or fail.
    pub async fn vacuum(&self, retention: Duration) -> Result<Vacuumed> {
        let mut transaction = Transaction::begin(self).await?;
        let vacuumed = Box::pin(vacuum(&mut transaction, retention)).await;
        transaction.finish(vacuumed).await
    }
}

async fn vacuum(transaction: &mut Transaction, retention: Duration) -> Result<Vacuumed> {
    let store = transaction.table().store().clone();
    let (data, blobs, versions) =
        futures::try_join!(store.list(layout::DATA), store.list(layout::BLOBS), store.list(layout::VERSIONS))?;
    let listed: Vec<_> = [data, blobs, versions]
        .concat()
        .into_iter()
        .filter_map(|file| Some((Name::parse(&file.name)?, file)))
        .collect();
    let now = SystemTime::now();
    // With no retention, even what a clock ahead of ours has stamped is old.
    let is_old = |time: SystemTime| retention.is_zero() || now.duration_since(time).is_ok_and(|age| age >= retention);

    let mut history = History::default();
    let (doomed, oldest) = loop {
        let base = transaction.base();
        history.read_up_to(&base, &is_old).await?;
        let mut edit = Edit::of(&base, Operation::Vacuum);
        let is_expiring = history.first_kept > base.earlier_versions().start;
        let (doomed, needs_fence) = history.unneeded(&listed, base.manifest(), &is_old);
        if doomed.is_empty() && !is_expiring {
            // The writer of the base may yet have to find the version before it, or will take the table for gone.
            break (doomed, edit.marks.oldest.min(base.version() - 1));
        }
        // This commit supersedes the base.
        edit.marks.oldest =
            if retention.is_zero() { base.version() + 1 } else { history.first_kept.max(edit.marks.oldest) };
        if needs_fence {
            edit.marks.fence = base.version() + 1;
        }
        let oldest = edit.marks.oldest;
        match transaction.commit(edit).await {
            Ok(true) => break (doomed, oldest),
            Ok(false) => {}
            Err(error) => transaction.excuse(error, &base).await?,
        }
        transaction.lost().await?;
    };

    let manifests = store.remove_versions_before(oldest).await?;
    // A marker outlives the uploads that it vouches for.
    let (markers, files): (Vec<_>, Vec<_>) = doomed.into_iter().partition(|(name, _)| matches!(name, Name::Pending(_)));
    for group in [&files, &markers] {
        store.remove(group.iter().map(|(_, file)| file.name.clone()).collect()).await?;
    }
    Ok(Vacuumed {
        versions_removed: manifests.len() as u64,
        files_removed: files.len() as u64,
        bytes_removed: files.iter().map(|(_, file)| file.size).chain(manifests).sum(),
    })
}

/// What the manifests read so far say.
#[derive(Default)]
struct History {
    /// The last version that names each object.
    last_named: HashMap<FileId, u64>,
    newest_read: u64,
    /// Every version before this one has expired.
    first_kept: u64,
}

impl History {
    async fn read_up_to(&mut self, base: &Snapshot, is_old: &(impl Fn(SystemTime) -> bool + Sync)) -> Result<()> {
        let unread = base.earlier_versions();
        self.first_kept = self.first_kept.max(unread.start);
        self.note(base.manifest(), is_old);
        let mut manifests = base.table().manifests(unread.start.max(self.newest_read + 1)..unread.end);
        while let Some((version, manifest)) = manifests.next().await {
            match manifest {
                Ok(Some(manifest)) => self.note(&manifest, is_old),
                // Another vacuum has removed it; then ours will lose its race and look again.
                Ok(None) => {}
                Err(Error::Corrupt { .. }) if version < self.first_kept => {}
                Err(error) => return Err(error),
            }
        }
        self.newest_read = base.version();
        Ok(())
    }

    fn note(&mut self, manifest: &Manifest, is_old: &impl Fn(SystemTime) -> bool) {
        if is_old(manifest.time()) {
            self.first_kept = self.first_kept.max(manifest.version);
        }
        for id in manifest.objects() {
            let last = self.last_named.entry(id).or_default();
            *last = manifest.version.max(*last);
        }
    }

    /// The listed files to remove, other than manifests, and whether a writer could still want to commit one.
    fn unneeded<'a>(
        &self,
        listed: &'a [(Name, Listed)],
        base: &Manifest,
        is_old: &impl Fn(SystemTime) -> bool,
    ) -> (Vec<&'a (Name, Listed)>, bool) {
        let pending =
            listed.iter().filter_map(|(name, _)| if let Name::Pending(table) = name { Some(*table) } else { None });
        let ours: HashSet<_> = pending.chain([base.table]).collect();
        let (mut doomed, mut needs_fence, mut in_use) = (Vec::new(), false, HashSet::default());
        for entry @ (name, file) in listed {
            let (table, last_named) = match *name {
                Name::Object(table, id) => (table, self.last_named.get(&id)),
                Name::Unfinished(table) => (table, None),
                Name::Manifest(_) | Name::Pending(_) => continue,
            };
            if ours.contains(&table) && last_named.map_or(is_old(file.modified), |&last| last < self.first_kept) {
                doomed.push(entry);
                needs_fence |= last_named.is_none() && table == base.table;
            } else if table != base.table {
                in_use.insert(table);
            }
        }
        let is_spent = |(name, file): &&(Name, Listed)| {
            matches!(name, Name::Pending(table) if !in_use.contains(table)) && is_old(file.modified)
        };
        doomed.extend(listed.iter().filter(is_spent));
        (doomed, needs_fence)
    }
}
