//! Replacing files with others that hold the same live rows: OPTIMIZE, and compaction after writes.

use std::collections::BTreeMap;

use futures::FutureExt;

use super::commit::Transaction;
use super::edit::Edit;
use super::rewrite::rewrite_files;
use super::unique::{addresses, in_order};
use super::{KeyKind, RowAddress, Snapshot, Table};
use crate::Result;
use crate::codec::Bitmap;
use crate::format::{Definition, FileLimits};
use crate::manifest::{FileEntry, FileId, Operation};

/// Files whose row counts have the same number of digits are merged once there are this many. So
/// a row is rewritten once for each digit of the table's size, and few files have each size.
const FILES_IN_TIER: usize = 10;

/// A write merges no more files than this at once, and none that is fuller than this. That bounds its pause.
const MOST_FILES_AFTER_WRITE: usize = 30;
const FULLEST_AFTER_WRITE: f64 = 1.0 / 32.0;

/// OPTIMIZE leaves a file this full alone, unless it has deletes or damage.
const FULL_ENOUGH: f64 = 0.5;

/// What [`Table::optimize`] did.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Optimized {
    /// Files that left the table. They stay on disk until a vacuum.
    pub files_removed: u64,
    /// Files that took their place.
    pub files_added: u64,
    /// Deleted rows that were left out.
    pub rows_purged: u64,
}

/// Some files of one version, and uploaded ones that hold the rows that were live in them then.
pub(super) struct Rewrite {
    inputs: Snapshot,
    outputs: Snapshot,
}

impl Rewrite {
    pub(super) async fn new(base: &Snapshot, definition: &Definition, files: &[u32], optimize: bool) -> Result<Self> {
        let mut outputs = Box::pin(rewrite_files(base.table(), base, definition, files)).await?;
        let optimized_for = optimize.then(|| base.table().limits().bytes);
        outputs.iter_mut().for_each(|file| file.optimized_for = optimized_for);
        let inputs = files.iter().map(|&file| base.manifest().files[file as usize].clone()).collect();
        Ok(Self {
            inputs: base.with_files(base.definition().clone(), inputs),
            outputs: base.with_files(definition.clone(), outputs),
        })
    }

    pub(super) fn inputs(&self) -> impl Iterator<Item = FileId> {
        self.inputs.manifest().files.iter().map(|file| file.id)
    }

    pub(super) fn outputs(&self) -> &[FileEntry] {
        &self.outputs.manifest().files
    }

    /// The output's rows that `base` no longer has in the inputs. An input that has left the table
    /// counts as deleted: if another compaction moved its rows, they are live where they went.
    async fn stale_rows(&self, base: &Snapshot) -> Result<Vec<RowAddress>> {
        let (positions, mut stale) = (base.positions(), Vec::new());
        for (input, position) in self.inputs.files().iter().zip(0..) {
            let now = positions.get(&input.entry().id).map(|&file| &base.files()[file as usize]);
            if now.is_some_and(|now| now.entry().deleted_rows == input.entry().deleted_rows) {
                continue;
            }
            let mut rows =
                input.live_rows().await?.map_or(Bitmap::full(input.entry().meta.rows), |live| (*live).clone());
            if let Some(now) = now
                && let Some(live) = now.live_rows().await?
            {
                rows.subtract(&live);
            }
            stale.extend(addresses(position, rows.iter()));
        }
        self.inputs.rows_in(&self.outputs, KeyKind::RowId, &stale).await
    }
}

impl Edit {
    /// Puts the outputs of each rewrite where its first input is. A rewrite with no input left is ignored.
    pub(super) async fn of_rewrites(
        base: &Snapshot,
        operation: Operation,
        definition: &Definition,
        rewrites: &[Rewrite],
    ) -> Result<Self> {
        let mut rewrite_of = foldhash::HashMap::default();
        for (index, rewrite) in rewrites.iter().enumerate() {
            rewrite_of.extend(rewrite.inputs().map(|input| (input, index)));
        }
        let (mut files, mut deleted, mut placed) = (Vec::new(), Vec::new(), vec![false; rewrites.len()]);
        for file in &base.manifest().files {
            match rewrite_of.get(&file.id) {
                None => files.push(file.clone()),
                Some(&index) if std::mem::replace(&mut placed[index], true) => {}
                Some(&index) => {
                    let (stale, first) = (rewrites[index].stale_rows(base).await?, files.len() as u32);
                    deleted.extend(stale.into_iter().map(|row| RowAddress { file: first + row.file, ..row }));
                    files.extend_from_slice(rewrites[index].outputs());
                }
            }
        }
        let next = base.with_files(definition.clone(), files);
        Ok(Self { next, deleted: in_order(deleted), ..Self::of(base, operation) })
    }
}

impl Table {
    pub(super) fn limits(&self) -> FileLimits {
        FileLimits::new(self.target_file_bytes)
    }

    /// Merges small files, purges deleted rows, arranges rows by the clustering key, and rebuilds
    /// damaged indexes, in one commit. Other writers carry on meanwhile. With nothing to do, writes nothing.
    pub async fn optimize(&self) -> Result<Optimized> {
        let mut transaction = Transaction::begin(self).await?;
        loop {
            let read = transaction.base();
            let run = optimize_once(&mut transaction).boxed().await;
            if let Some(optimized) = transaction.settle(run, &read).await? {
                return Ok(optimized);
            }
        }
    }

    /// Merges the files of each tier that is full. Makes no request if none is.
    pub(super) async fn compact_small_files(&self) -> Result<()> {
        let limits = self.limits();
        while full_tier(&self.shared.head().version.manifest.files, &limits).is_some() {
            let mut transaction = Transaction::begin(self).await?;
            let base = transaction.base();
            let Some(files) = full_tier(&base.manifest().files, &limits) else { break };
            let merged = replace(&mut transaction, Operation::Compact, &files).await;
            if transaction.finish(merged).await?.is_none_or(|done| done.files_added >= done.files_removed) {
                break;
            }
        }
        Ok(())
    }
}

fn full_tier(files: &[FileEntry], limits: &FileLimits) -> Option<Vec<u32>> {
    let mut tiers = BTreeMap::<_, Vec<u32>>::new();
    for (file, position) in files.iter().zip(0..).filter(|(file, _)| limits.fill(&file.meta) <= FULLEST_AFTER_WRITE) {
        tiers.entry(file.live_rows().checked_ilog10()).or_default().push(position);
    }
    let mut tier = tiers.into_values().find(|tier| tier.len() >= FILES_IN_TIER)?;
    tier.truncate(MOST_FILES_AFTER_WRITE);
    Some(tier)
}

/// `None` if other writers have made the work useless.
async fn optimize_once(transaction: &mut Transaction) -> Result<Option<Optimized>> {
    let base = transaction.base();
    let (limits, is_clustered) = (base.table().limits(), base.definition().cluster_by().is_some());
    let is_settled = |file: &FileEntry| file.optimized_for.is_some_and(|target| target >= limits.bytes);
    let (mut files, mut is_needed, mut has_unsettled) = (Vec::new(), false, false);
    for (file, position) in base.manifest().files.iter().zip(0..) {
        let must = file.deleted_rows > 0
            || (is_clustered && file.optimized_for.is_none())
            || base.has_damaged_index(position).await?;
        if must || limits.fill(&file.meta) < FULL_ENOUGH {
            files.push(position);
            is_needed |= must;
            has_unsettled |= !is_settled(file);
        }
    }
    is_needed |= has_unsettled && files.len() > 1;
    if base.has_damaged_term_runs().await? {
        transaction.rebuild_term_runs();
    } else if !is_needed {
        return Ok(Some(Optimized::default()));
    }
    replace(transaction, Operation::Optimize, &files).await
}

/// Rewrites these files of the base and commits. `None` if other writers have made the work useless.
async fn replace(transaction: &mut Transaction, operation: Operation, files: &[u32]) -> Result<Option<Optimized>> {
    let read = transaction.base();
    let rewrite = [Rewrite::new(&read, read.definition(), files, operation == Operation::Optimize).await?];
    transaction.catch_up().await?;
    loop {
        let base = transaction.base();
        let positions = base.positions();
        let files_removed = rewrite[0].inputs().filter(|input| positions.contains_key(input)).count() as u64;
        if (files_removed == 0 && !files.is_empty())
            || rewrite[0].outputs().iter().any(|file| file.meta.lacks_index(base.definition()))
        {
            return Ok(None);
        }
        if transaction.commit(Edit::of_rewrites(&base, operation, base.definition(), &rewrite).await?).await? {
            let rows_purged = rewrite[0].inputs.manifest().files.iter().map(|file| u64::from(file.deleted_rows)).sum();
            return Ok(Some(Optimized { files_removed, files_added: rewrite[0].outputs().len() as u64, rows_purged }));
        }
        transaction.lost().await?;
    }
}
