//! Earlier versions of a table.

use std::ops::Range;
use std::time::SystemTime;

use futures::StreamExt;
use futures::stream::BoxStream;

use super::{Snapshot, Table};
use crate::manifest::{Manifest, Operation, layout};
use crate::{Error, Result};

/// How many manifests are requested at once.
const READ_AHEAD: usize = 32;

/// One commit.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct VersionInfo {
    /// Its number, as [`Table::snapshot_at`] takes it.
    pub version: u64,
    /// By its writer's clock, but never before the version that it follows.
    pub committed_at: SystemTime,
    /// What it did.
    pub operation: Operation,
    /// The table's live rows after it.
    pub rows: u64,
    /// The table's data files after it.
    pub files: u64,
}

impl Table {
    /// The table as of an earlier version.
    pub async fn snapshot_at(&self, version: u64) -> Result<Snapshot> {
        // In this order, a manifest whose number is not vacuumed cannot be a stalled writer's stray.
        let manifest = self.read_manifest(version).await;
        let newest = self.snapshot_of(self.newest().await?.version);
        let kept = newest.earlier_versions();
        if version == newest.version() {
            return Ok(newest);
        }
        if !kept.contains(&version) {
            let fate = if (1..kept.start).contains(&version) { "has been vacuumed" } else { "does not exist" };
            let (location, Range { start, end }) = (self.location(), kept);
            return Err(Error::invalid(format_args!(
                "version {version} of {location} {fate}; it has versions {start} to {end}"
            )));
        }
        let manifest = match manifest? {
            None => self.read_manifest(version).await?, // it was committed between the two reads
            found => found,
        };
        let manifest = manifest.filter(|manifest| manifest.table == newest.manifest().table);
        Ok(newest.with_manifest(manifest.ok_or_else(|| self.missing_manifest(version))?))
    }

    /// The versions that a vacuum has not removed, oldest first.
    pub async fn history(&self) -> Result<Vec<VersionInfo>> {
        let info = |manifest: &Manifest| VersionInfo {
            version: manifest.version,
            committed_at: manifest.time(),
            operation: manifest.operation,
            rows: manifest.rows(),
            files: manifest.files.len() as u64,
        };
        let newest = self.snapshot_of(self.newest().await?.version);
        let (mut history, mut manifests) = (vec![info(newest.manifest())], self.manifests(newest.earlier_versions()));
        while let Some((_, manifest)) = manifests.next().await {
            history.extend(manifest?.as_ref().map(info));
        }
        history.reverse();
        Ok(history)
    }

    pub(super) async fn read_manifest(&self, version: u64) -> Result<Option<Manifest>> {
        let bytes = self.store().read_version(version).await?;
        bytes.map(|bytes| Manifest::decode(&self.store().path(&layout::manifest(version)), version, &bytes)).transpose()
    }

    /// These versions' manifests, newest first.
    pub(super) fn manifests(&self, versions: Range<u64>) -> BoxStream<'_, (u64, Result<Option<Manifest>>)> {
        let read = move |version| async move { (version, self.read_manifest(version).await) };
        futures::stream::iter(versions.rev()).map(read).buffered(READ_AHEAD).boxed()
    }

    pub(super) fn missing_manifest(&self, version: u64) -> Error {
        Error::Missing { file: self.store().path(&layout::manifest(version)) }
    }
}

impl Snapshot {
    /// The versions before this one that had not been vacuumed when it was made.
    pub(super) fn earlier_versions(&self) -> Range<u64> {
        self.manifest().marks.oldest.max(1)..self.version()
    }
}
