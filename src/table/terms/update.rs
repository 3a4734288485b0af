//! Keeps the term runs in step with commits.
//!
//! A commit makes one run of its new files and deleted rows, and takes into it each older run that is
//! not much larger. So a column has about log4(commits) runs, and a small commit does little work.

use std::sync::Arc;

use foldhash::{HashMap, HashSet};
use futures::future::try_join_all;

use super::deleted::DeletedPart;
use super::source::TermSource;
use super::{DeletedTerms, text_columns};
use crate::codec::{BuiltIndex, Region};
use crate::format::{Definition, FieldId};
use crate::manifest::{FileEntry, FileId, RunPart, TermRun, TermRuns};
use crate::storage::View;
use crate::table::{Snapshot, Table};
use crate::text::{Records, RunInput, merge_runs, open_run};
use crate::{Error, Result};

/// An older run joins a merge unless it is this many times the size of the merge so far.
const GROWTH: u64 = 4;
/// A merge takes no more than this, which bounds its memory.
const MAX_MERGE_BYTES: u64 = 128 << 20;
/// A merge of more than this leaves the async runtime's threads free.
const INLINE_MERGE_BYTES: u64 = 256 << 10;

/// The term statistics of one commit, across its attempts.
#[derive(Default)]
pub(in crate::table) struct TermUpdate {
    attempts: u32,
    /// The runs that an earlier attempt made of the new files alone.
    of_new_files: Vec<TermRun>,
}

impl TermUpdate {
    /// The runs of the version after `base`, which will have this definition and these files.
    ///
    /// Only the first attempt merges older runs, and later ones reuse their work, so that a large
    /// load cannot lose every race to small writers.
    pub(in crate::table) async fn next_runs(
        &mut self,
        base: &Snapshot,
        definition: &Definition,
        files: &[FileEntry],
        deleted: &DeletedTerms,
    ) -> Result<TermRuns> {
        self.attempts += 1;
        let live: Arc<HashSet<FileId>> = Arc::new(files.iter().map(|file| file.id).collect());
        let mut next = TermRuns::default();
        for (column, _) in text_columns(definition) {
            let (table, field) = (base.table(), column.id);
            let mut runs: Vec<TermRun> =
                base.term_runs().of(field).filter(|run| live_bytes(&run.parts, &live) > 0).cloned().collect();
            let covered = |runs: &[TermRun]| -> HashSet<FileId> {
                runs.iter()
                    .flat_map(|run| &run.parts)
                    .filter(|part| part.deleted.is_none())
                    .map(|part| part.file)
                    .collect()
            };
            let before = covered(&runs);
            let reusable = |run: &&TermRun| {
                run.field == field
                    && run.parts.iter().all(|part| live.contains(&part.file) && !before.contains(&part.file))
            };
            runs.extend(self.of_new_files.iter().filter(reusable).cloned());

            let covered = covered(&runs);
            let indexed = |file: &&FileEntry| file.meta.text.iter().any(|index| index.field == field);
            let uncovered = files.iter().filter(indexed).filter(|file| files.len() > 1 && !covered.contains(&file.id));
            let mut merge = Merge::new(field, &live);
            for file in base.with_files(definition.clone(), uncovered.cloned().collect()).files() {
                let Some(source) = TermSource::if_intact(TermSource::of_file(file, field).await).await? else {
                    continue;
                };
                let part =
                    RunPart { file: file.entry().id, bytes: source.dictionary().stored_bytes().max(1), deleted: None };
                if merge.bytes + part.bytes > MAX_MERGE_BYTES {
                    runs.extend(self.keep(std::mem::replace(&mut merge, Merge::new(field, &live)), table).await?);
                }
                merge.add(source, vec![part]);
            }
            if self.attempts > 1 {
                runs.extend(self.keep(std::mem::replace(&mut merge, Merge::new(field, &live)), table).await?);
            }

            for part in deleted.parts.iter().filter(|part| part.field == field && live.contains(&part.part.file)) {
                merge.bytes += part.part.bytes;
                merge.deleted.push(part.clone());
            }
            runs.sort_by_cached_key(|run| std::cmp::Reverse(live_bytes(&run.parts, &live)));
            let most = if self.attempts == 1 { MAX_MERGE_BYTES } else { INLINE_MERGE_BYTES };
            while let Some(run) = runs.pop_if(|run| {
                live_bytes(&run.parts, &live) <= (merge.bytes * GROWTH).min(most.saturating_sub(merge.bytes))
            }) {
                match TermSource::if_intact(TermSource::of_run(base, &run)).await? {
                    Some(source) => merge.add(source, run.parts),
                    None => next.runs.push(run),
                }
            }
            next.runs.extend(runs.into_iter().chain(merge.write(table).await?));
        }
        Ok(next)
    }

    /// Writes a merge of new files, and remembers it for later attempts.
    async fn keep(&mut self, merge: Merge, table: &Table) -> Result<Option<TermRun>> {
        let run = merge.write(table).await?;
        self.of_new_files.extend(run.clone());
        Ok(run)
    }
}

fn live_bytes(parts: &[RunPart], live: &HashSet<FileId>) -> u64 {
    parts.iter().filter(|part| live.contains(&part.file)).map(|part| part.bytes).sum()
}

/// The inputs of one new run.
struct Merge {
    field: FieldId,
    live: Arc<HashSet<FileId>>,
    sources: Vec<(TermSource, Vec<RunPart>)>,
    deleted: Vec<Arc<DeletedPart>>,
    bytes: u64,
}

impl Merge {
    fn new(field: FieldId, live: &Arc<HashSet<FileId>>) -> Self {
        Self { field, live: live.clone(), sources: Vec::new(), deleted: Vec::new(), bytes: 0 }
    }

    fn add(&mut self, source: TermSource, parts: Vec<RunPart>) {
        self.bytes += live_bytes(&parts, &self.live);
        self.sources.push((source, parts));
    }

    async fn write(self, table: &Table) -> Result<Option<TermRun>> {
        let field = self.field;
        let (index, parts) = match self.bytes {
            0 => return Ok(None),
            1..=INLINE_MERGE_BYTES => self.build().await?,
            _ => {
                let runtime = tokio::runtime::Handle::current();
                tokio::task::spawn_blocking(move || runtime.block_on(self.build()))
                    .await
                    .map_err(|error| Error::External(error.into()))??
            }
        };
        Ok(Some(TermRun { field, parts, blob: table.write_blob(index).await? }))
    }

    async fn build(&self) -> Result<(BuiltIndex, Vec<RunPart>)> {
        // Each live file keeps one part for its dictionary and one for all of its deleted rows.
        let (mut parts, mut numbers) = (Vec::<RunPart>::new(), HashMap::default());
        let mut renumber = |part: &RunPart| {
            self.live.contains(&part.file).then(|| {
                let number = *numbers.entry((part.file, part.deleted.is_some())).or_insert(parts.len());
                match parts.get_mut(number) {
                    Some(same) => same.absorb(part),
                    None => parts.push(*part),
                }
                number as u32
            })
        };
        let old_parts = self
            .sources
            .iter()
            .map(|source| &source.1[..])
            .chain(self.deleted.iter().map(|deleted| std::slice::from_ref(&deleted.part)));
        let new_parts: Vec<Vec<_>> = old_parts.map(|parts| parts.iter().map(&mut renumber).collect()).collect();

        let mut views: Vec<View<'_>> = self.sources.iter().map(|source| source.0.view()).collect();
        let mut loads = Vec::new();
        for ((source, _), view) in self.sources.iter().zip(&mut views) {
            loads.push(view.run(|bytes| source.dictionary().read_all(Region::new(bytes, source.body()))));
        }
        try_join_all(loads).await?;

        let deleted = self.deleted.iter().map(|deleted| open_run(&deleted.head)).collect::<Result<Vec<_>>>()?;
        let stored = self
            .sources
            .iter()
            .zip(&views)
            .map(|((source, _), view)| (source.dictionary(), Region::new(view, source.body()), source.records()));
        let in_memory = deleted
            .iter()
            .zip(&self.deleted)
            .map(|(dictionary, run)| (dictionary, Region::new(&run.body, 0..run.body.len() as u64), Records::Run));
        let inputs = stored.chain(in_memory).zip(&new_parts);
        let inputs: Vec<_> = inputs
            .map(|((dictionary, body, records), new_parts)| RunInput { dictionary, body, records, new_parts })
            .collect();
        let index = merge_runs(&inputs)?;

        // Parts share terms, so the run is smaller than their sum; its real size decides later merges.
        let size = index.body.iter().map(Vec::len).sum::<usize>() as u64;
        parts.iter_mut().for_each(|part| part.bytes = (part.bytes * size / self.bytes).max(1));
        Ok((index, parts))
    }
}
