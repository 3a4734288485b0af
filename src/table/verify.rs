//! Checking every checksum.

use std::ops::Range;
use std::sync::Arc;

use futures::StreamExt;

use super::data_file::StoredBlob;
use super::snapshot::Version;
use super::{DataFile, Snapshot, Table};
use crate::format::{CHECKSUM_BLOCK, parquet_metadata};
use crate::manifest::{Blob, Manifest, layout};
use crate::storage::View;
use crate::{Error, Result};

/// How much of a file is held at once.
const CHUNK: u64 = 16 << 20;

/// Damage that [`Table::verify`] found.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Problem {
    /// The file's absolute path or URL.
    pub path: String,
    /// What is wrong with which part of it.
    pub detail: String,
}

/// The problem that `result` shows in `part`, if any. A failure to read is no finding, and is passed on.
fn problem<T>(result: Result<T>, part: &str) -> Result<Option<Problem>> {
    match result {
        Ok(_) => Ok(None),
        Err(Error::Corrupt { file, detail }) => Ok(Some(Problem { path: file, detail: format!("{part}: {detail}") })),
        Err(Error::Missing { file }) => Ok(Some(Problem { path: file, detail: "the file is missing".into() })),
        Err(error) => Err(error),
    }
}

impl Table {
    /// Reads every byte of the newest version, and every manifest that is kept, past all caches.
    /// Returns what fails its checksum or is missing.
    pub async fn verify(&self) -> Result<Vec<Problem>> {
        let listed = if self.shared.is_lone { Vec::new() } else { self.store().list(layout::VERSIONS).await? };
        let highest = listed.iter().filter_map(|file| layout::Name::version(&file.name)).max();
        loop {
            let newest = match self.newest().await {
                Ok(head) => self.snapshot_of(head.version),
                failed => return Ok(Vec::from_iter(problem(failed, "the newest manifest")?)),
            };
            let mut problems = Box::pin(newest.problems()).await?;
            if highest > Some(newest.version()) {
                let path = self.store().path(&layout::manifest(newest.version() + 1));
                let detail = format!("the file is missing, which hides later versions: remove {}", layout::HINT);
                problems.push(Problem { path, detail });
            }
            // What a vacuum has removed meanwhile is no problem.
            if problems.is_empty()
                || self.newest().await?.version.manifest.marks.oldest == newest.manifest().marks.oldest
            {
                return Ok(problems);
            }
        }
    }
}

impl Snapshot {
    async fn problems(&self) -> Result<Vec<Problem>> {
        let (table, mut problems) = (self.table(), Vec::new());
        let mut manifests =
            table.manifests(self.earlier_versions().start..self.version() + u64::from(!table.shared.is_lone));
        while let Some((version, manifest)) = manifests.next().await {
            let manifest = manifest.and_then(|found| found.ok_or_else(|| table.missing_manifest(version)));
            problems.extend(problem(manifest, "the manifest")?);
        }
        for position in 0..self.files().len() {
            let file = self.reopened(position);
            problems.extend(problem(file.deleted_rows().await, "the deleted rows")?);
            if let Some(problem) = problem(file.open().await, "the directory")? {
                problems.push(problem);
                continue;
            }
            let meta = &file.entry().meta;
            let footer = file.tail().await.and_then(|tail| parquet_metadata(meta, tail));
            problems.extend(problem(footer.map_err(|error| error.in_file(file.path())), "the Parquet footer")?);
            let pages = file.open().await?.directory().pages_end().next_multiple_of(CHECKSUM_BLOCK);
            problems.extend(problem(read_blocks(&file, 0..pages.min(meta.directory.offset)).await, "the rows")?);
            problems.extend(problem(read_indexes(&file).await, "an index, which OPTIMIZE rebuilds")?);
        }
        for blob in self.term_runs().blobs() {
            problems.extend(problem(self.read_blob(blob).await, "the term statistics, which OPTIMIZE rebuilds")?);
        }
        Ok(problems)
    }

    pub(super) async fn has_damaged_index(&self, position: u32) -> Result<bool> {
        let file = self.reopened(position as usize);
        Ok(!file.entry().meta.has_current_analyzer() || problem(read_indexes(&file).await, "")?.is_some())
    }

    pub(super) async fn has_damaged_term_runs(&self) -> Result<bool> {
        for blob in self.term_runs().blobs() {
            if problem(self.read_blob(blob).await, "")?.is_some() {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// A file of which nothing is mapped, verified or cached yet, and nothing will be once it is dropped.
    pub(super) fn reopened(&self, position: usize) -> DataFile {
        let (table, files) = (self.table(), vec![self.manifest().files[position].clone()]);
        let manifest = Manifest { table: self.manifest().table, files, ..Manifest::unborn(self.definition().clone()) };
        let version = Version::new(&table.store().uncached(), table.shared.is_lone, manifest, &[]);
        table.snapshot_of(Arc::new(version)).files()[0].clone()
    }

    async fn read_blob(&self, blob: &Blob) -> Result<()> {
        let blob = StoredBlob::new(&self.table().store().uncached(), self.manifest().table, blob).open()?;
        read_through(blob.body(), || blob.view()).await
    }
}

/// The text, vector and key indexes, heads included, lie between the pages and the directory.
async fn read_indexes(file: &DataFile) -> Result<()> {
    let start = file.open().await?.directory().pages_end().next_multiple_of(CHECKSUM_BLOCK);
    read_blocks(file, start..file.entry().meta.directory.offset).await
}

async fn read_blocks(file: &DataFile, range: Range<u64>) -> Result<()> {
    let open = file.open().await?;
    read_through(range, || open.view()).await
}

async fn read_through<'a>(range: Range<u64>, view: impl Fn() -> View<'a>) -> Result<()> {
    for start in range.clone().step_by(CHUNK as usize) {
        view().run(|source| source.read(start..range.end.min(start.saturating_add(CHUNK))).map(drop)).await?;
    }
    Ok(())
}
