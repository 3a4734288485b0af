//! One `knn` predicate over the files of a snapshot.
//!
//! On an object store a search takes three rounds: the heads and directories of the files that routing
//! leaves, then their codes, then the true vectors of the shortlist.

mod batch;
mod column;
mod file_graph;
mod resident;

use std::sync::Arc;

pub use batch::KnnBatch;
use column::{CHUNK_BYTES, VectorColumn};
use futures::future::{try_join, try_join_all};
pub(crate) use resident::Resident;
pub use resident::{PinOptions, Residency};

use crate::codec::{Bitmap, Region, TopK};
use crate::format::{Column, IndexMeta};
use crate::storage::View;
use crate::table::{DataFile, Hit, OpenFile, RowAddress, SearchStats, Snapshot, yield_before};
use crate::vector::{Probe, Query, Shortlist, VectorIndex, VectorSummary};
use crate::{Error, Result};

/// The most bytes that files are asked for together.
const WAVE_BYTES: u64 = 64 << 20;
/// A shortlist that grows past this many rows is scored before more files are scanned.
const LONG_SHORTLIST: usize = 1 << 20;

/// A file's place in the snapshot and the rows that may be returned from it; `None` allows all.
pub(super) type Allowed = (u32, Option<Arc<Bitmap>>);

/// A file that takes part in a search, opened.
struct Opened<'a> {
    number: u32,
    allowed: Option<&'a Bitmap>,
    data: &'a DataFile,
    meta: &'a IndexMeta<VectorSummary>,
    file: Arc<OpenFile>,
    index: Arc<VectorIndex>,
}

impl Opened<'_> {
    /// No fewer than the rows that may be returned.
    fn candidates(&self) -> usize {
        self.allowed.map_or(u32::MAX, Bitmap::count).min(self.index.len()) as usize
    }

    fn body<'v>(&self, view: &'v View<'_>) -> Region<'v> {
        Region::new(view, self.meta.body.clone())
    }
}

/// A checked query vector for one indexed column.
pub(super) struct VectorSearch {
    column: VectorColumn,
    query: Query,
}

impl VectorSearch {
    /// Fails if the column has no vector index, or the vector is not finite or has the wrong length.
    pub(super) fn new(snapshot: &Snapshot, column: &Column, vector: &[f64]) -> Result<Self> {
        let name = column.field.name();
        let column = VectorColumn::of(snapshot, column)
            .ok_or_else(|| Error::invalid(format!("column '{name}' has no vector index")))?;
        Ok(Self { column, query: Query::new(name, column.metric, vector, column.dimensions)? })
    }

    /// The `k` nearest rows of these files, best first, with exact distances. A file's bitmap has the
    /// rows that may be returned (deletes are already taken out); `None` allows all.
    pub(super) async fn nearest(
        &self,
        snapshot: &Snapshot,
        files: &[Allowed],
        k: usize,
        recall: f32,
        stats: &SearchStats,
    ) -> Result<Vec<Hit>> {
        if k == 0 || self.query.matches_nothing() {
            return Ok(Vec::new());
        }
        let summary = |number: u32| self.column.meta(&snapshot.files()[number as usize]).map(|meta| &meta.summary);
        let has_rows = |(number, allowed): &&Allowed| {
            summary(*number).is_some_and(|summary| summary.rows > 0)
                && allowed.as_ref().is_none_or(|rows| !rows.is_empty())
        };
        let mut files: Vec<&Allowed> = files.iter().filter(has_rows).collect();
        let mut top = TopK::new(k);
        if recall < 1.0
            && let Some(graph) = snapshot.table().resident_graph(snapshot, self.column)
            && let Some(mut shortlist) = graph.search(snapshot, &self.query, &mut files, k, recall, stats)
        {
            self.rerank(snapshot, &mut shortlist, &mut top, stats).await?;
        }

        // First the files that may beat a score which some file assures; then any that may beat the real cutoff.
        let (mut waiting, mut bound) = (Vec::with_capacity(files.len()), top.cutoff());
        for &file in &files {
            let routed = files.len() > 1 || bound.is_finite();
            let reach = summary(file.0).filter(|_| routed).and_then(|summary| summary.reach(&self.query));
            bound = reach.map_or(bound, |reach| bound.min(reach.assured));
            waiting.push((reach.map_or(f32::NEG_INFINITY, |reach| reach.best), file));
        }
        for _ in 0..2 {
            let near: Vec<&Allowed> =
                waiting.extract_if(.., |(best, _)| *best <= bound).map(|(_, file)| file).collect();
            if !near.is_empty() {
                self.search_files(snapshot, &near, recall, &mut top, stats).await?;
            }
            bound = top.cutoff();
        }
        stats.files_pruned_by_routing.add(waiting.len() as u64);
        Ok(top.into_sorted())
    }

    async fn open<'a>(
        &self,
        snapshot: &'a Snapshot,
        number: u32,
        allowed: Option<&'a Bitmap>,
    ) -> Result<Option<Opened<'a>>> {
        let data = &snapshot.files()[number as usize];
        let Some(meta) = self.column.meta(data) else { return Ok(None) };
        let (file, index) = try_join(data.open(), data.vector_index(self.column.field)).await?;
        Ok(index.map(|index| Opened { number, allowed, data, meta, file, index }))
    }

    async fn search_files(
        &self,
        snapshot: &Snapshot,
        files: &[&Allowed],
        recall: f32,
        top: &mut TopK,
        stats: &SearchStats,
    ) -> Result<()> {
        let opening: Vec<_> =
            files.iter().map(|(number, allowed)| self.open(snapshot, *number, allowed.as_deref())).collect();
        let opened: Vec<Opened<'_>> = try_join_all(opening).await?.into_iter().flatten().collect();

        let (mut steps, mut probed, mut probes) = (Vec::new(), Vec::new(), Vec::new());
        for file in &opened {
            let use_codes = recall < 1.0 && !self.is_cheaper_exactly(file, top.k());
            match use_codes.then(|| Probe::new(&file.index, &self.query, file.allowed)).flatten() {
                Some(probe) => {
                    probed.push(file);
                    probes.push(probe);
                }
                None => steps.push((file, None)),
            }
        }
        Probe::plan(&mut probes, top.k(), recall);
        steps.extend(probed.into_iter().zip(probes.iter().map(Some)));
        steps.sort_by(|a, b| a.1.map_or(0.0, Probe::promise).total_cmp(&b.1.map_or(0.0, Probe::promise)));

        let (mut shortlist, mut steps) = (Shortlist::new(top.k(), recall), steps.as_slice());
        while !steps.is_empty() {
            let mut bytes = 0;
            let fits = steps.iter().take_while(|(file, probe)| {
                bytes += probe.map_or_else(
                    || (file.candidates() * self.column.row_bytes()).min(CHUNK_BYTES) as u64,
                    Probe::bytes,
                );
                bytes <= WAVE_BYTES
            });
            let wave;
            (wave, steps) = steps.split_at(fits.count().max(1));
            self.scan_wave(wave, &mut shortlist, top, stats).await?;
            if steps.is_empty() || shortlist.len() > LONG_SHORTLIST {
                self.rerank(snapshot, &mut shortlist, top, stats).await?;
            }
        }
        Ok(())
    }

    /// Whether so few rows are left that reading their vectors beats scanning codes first.
    fn is_cheaper_exactly(&self, file: &Opened<'_>, k: usize) -> bool {
        let rows = file.candidates();
        // A scattered vector costs a request remotely, and locally about this many bytes more than its length.
        rows <= k.saturating_mul(4).max(32)
            || !file.data.is_remote() && rows * (self.column.row_bytes() + 500) <= file.index.code_bytes() / 16
    }

    /// Scans the codes of the files that have a probe, and the true vectors of the rest, with their reads together.
    async fn scan_wave(
        &self,
        wave: &[(&Opened<'_>, Option<&Probe<'_>>)],
        shortlist: &mut Shortlist,
        top: &mut TopK,
        stats: &SearchStats,
    ) -> Result<()> {
        let (mut exact, mut coded) = (Vec::new(), Vec::new());
        for &(file, probe) in wave {
            match probe {
                Some(probe) => coded.push((file, probe, file.file.view())),
                None => exact.push(self.scan_exactly(file, top.k(), stats)),
            }
        }
        let mut loads = Vec::new();
        for (file, probe, view) in coded.iter_mut().filter(|(file, ..)| file.data.is_remote()) {
            probe.want(file.body(view));
            loads.push(view.load());
        }
        let (found, _) = try_join(try_join_all(exact), try_join_all(loads)).await?;
        found.into_iter().flatten().for_each(|hit| top.push(hit));
        for (file, probe, view) in &coded {
            probe.scan(file.body(view), file.number, shortlist, stats).map_err(|error| error.in_file(view.name()))?;
            stats.index_bytes_read.add(view.bytes_read());
        }
        Ok(())
    }

    async fn scan_exactly(&self, file: &Opened<'_>, k: usize, stats: &SearchStats) -> Result<Vec<Hit>> {
        let mut rows = file.index.matching_rows().clone();
        file.allowed.inspect(|allowed| rows.intersect(allowed));
        let (rows, mut top) = (rows.iter().collect::<Vec<u32>>(), TopK::new(k));
        for (number, rows) in rows.chunks(self.column.chunk_rows()).enumerate() {
            yield_before(number).await;
            self.score(&file.file, file.number, rows, stats).await?.for_each(|hit| top.push(hit));
        }
        Ok(top.into_sorted())
    }

    /// Scores shortlisted rows until none is left that could enter `top`.
    async fn rerank(
        &self,
        snapshot: &Snapshot,
        shortlist: &mut Shortlist,
        top: &mut TopK,
        stats: &SearchStats,
    ) -> Result<()> {
        let remote = snapshot.files().first().is_some_and(DataFile::is_remote);
        while let Some(batch) = shortlist.next_batch(top.cutoff(), remote) {
            let reads: Vec<_> =
                batch.chunk_by(|a, b| a.file == b.file).map(|rows| self.score_run(snapshot, rows, stats)).collect();
            try_join_all(reads).await?.into_iter().flatten().for_each(|hit| top.push(hit));
        }
        Ok(())
    }

    /// The exact scores of some rows of one file.
    async fn score_run(&self, snapshot: &Snapshot, run: &[RowAddress], stats: &SearchStats) -> Result<Vec<Hit>> {
        let (file, rows) = (run[0].file, run.iter().map(|address| address.row).collect::<Vec<u32>>());
        let open = snapshot.files()[file as usize].open().await?;
        Ok(self.score(&open, file, &rows, stats).await?.collect())
    }

    /// The exact scores of rows that all match.
    async fn score<'r>(
        &self,
        file: &OpenFile,
        number: u32,
        rows: &'r [u32],
        stats: &SearchStats,
    ) -> Result<impl Iterator<Item = Hit> + use<'r>> {
        let scores = self.column.map(file, rows, stats, |vector| self.query.distance(vector)).await?;
        Ok(rows.iter().zip(scores).map(move |(&row, score)| Hit { score, address: RowAddress { file: number, row } }))
    }

    /// The rows of a file for which the predicate is true, and those for which it is false (zero
    /// vectors under cosine). It is NULL for the rest. Deletes are not applied.
    pub(super) async fn truth(&self, snapshot: &Snapshot, file: u32, _: &SearchStats) -> Result<(Bitmap, Bitmap)> {
        let data = &snapshot.files()[file as usize];
        let rows = data.entry().meta.rows;
        let (matching, mut zero) = match self.column.meta(data) {
            Some(meta) if meta.summary.rows == rows => (Bitmap::full(rows), Bitmap::empty(rows)),
            _ => match data.vector_index(self.column.field).await? {
                Some(index) => (index.matching_rows().clone(), index.zero_rows().clone()),
                None => (Bitmap::empty(rows), Bitmap::empty(rows)),
            },
        };
        if self.query.matches_nothing() {
            zero.union(&matching);
            return Ok((Bitmap::empty(rows), zero));
        }
        Ok((matching, zero))
    }

    /// The exact distance of each of these ascending rows, in bounded memory; NaN for a row that does not match.
    pub(super) async fn distances(
        &self,
        snapshot: &Snapshot,
        file: u32,
        rows: &[u32],
        stats: &SearchStats,
    ) -> Result<Vec<f32>> {
        let mut distances = vec![f32::NAN; rows.len()];
        if rows.is_empty() || self.query.matches_nothing() {
            return Ok(distances);
        }
        let Some(opened) = self.open(snapshot, file, None).await? else { return Ok(distances) };
        let matching = opened.index.matching_rows();
        let chunk = self.column.chunk_rows();
        for (number, (rows, distances)) in rows.chunks(chunk).zip(distances.chunks_mut(chunk)).enumerate() {
            yield_before(number).await;
            let present: Vec<u32> = rows.iter().copied().filter(|&row| matching.contains(row)).collect();
            let hits = self.score(&opened.file, file, &present, stats).await?;
            let places = distances.iter_mut().zip(rows).filter(|(_, row)| matching.contains(**row));
            places.zip(hits).for_each(|((distance, _), hit)| *distance = hit.score);
        }
        Ok(distances)
    }
}
