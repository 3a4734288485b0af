//! A graph over one column of some of a table's files.
//!
//! It names rows by file id and holds deleted rows too, so it serves any version that has those files.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use foldhash::HashMap;

use super::Allowed;
use super::column::VectorColumn;
use crate::manifest::{FileId, TableId};
use crate::table::{DataFile, RowAddress, SearchStats, Snapshot};
use crate::vector::{Graph, GraphPlan, Query, Shortlist, Stored, VectorSummary};
use crate::{Error, Result};

/// A walk passes through the rows that it may not return. With fewer than one in this many left, the
/// clustered index, which skips them, is quicker.
const SPARSEST_FILTER: usize = 4;

/// Ends the blocking part of a build when its future is dropped.
struct StopOnDrop(Arc<AtomicBool>);

impl Drop for StopOnDrop {
    fn drop(&mut self) {
        self.0.store(true, Relaxed);
    }
}

pub(super) struct FileGraph {
    pub(super) column: VectorColumn,
    pub(super) table: TableId,
    /// For each file: the number that the graph's addresses give it, and how many of its rows are nodes.
    pub(super) files: HashMap<FileId, (u32, usize)>,
    graph: Graph,
}

impl FileGraph {
    /// `files` have vectors in `column`. `None` if `stop` was set meanwhile.
    pub(super) async fn build(
        table: TableId,
        column: VectorColumn,
        files: &[&DataFile],
        stop: Arc<AtomicBool>,
    ) -> Result<Option<Self>> {
        let stop = StopOnDrop(stop);
        let (mut rows, mut numbers) = (Vec::new(), HashMap::default());
        for (file, data) in (0..).zip(files) {
            let Some(index) = data.vector_index(column.field).await? else { continue };
            rows.extend(index.matching_rows().iter().map(|row| RowAddress { file, row }));
            numbers.insert(data.entry().id, (file, index.len() as usize));
        }
        let (plan, mut samples) = (GraphPlan::new(&rows), Vec::new());
        read(column, files, &plan.samples(), &stop.0, |vector| samples.push(vector.values().collect())).await?;
        let summaries: Vec<&VectorSummary> =
            files.iter().filter_map(|file| Some(&column.meta(file)?.summary)).collect();
        let mut builder = plan.start(column.metric, &summaries, samples)?;
        read(column, files, &rows, &stop.0, |vector| builder.push(vector)).await?;
        drop(rows);

        let flag = stop.0.clone();
        let graph = tokio::task::spawn_blocking(move || builder.finish(&flag)).await;
        let graph = graph.map_err(|error| Error::External(error.into()))??;
        Ok(graph.map(|graph| Self { column, table, files: numbers, graph }))
    }

    pub(super) fn rows(&self) -> usize {
        self.graph.len()
    }

    pub(super) fn bytes(&self) -> usize {
        self.rows() * self.column.graph_bytes_per_row()
    }

    /// Searches those of `files` that the graph has, and removes them from the list. `None`, and the list
    /// as it was, if the clustered index must search them after all.
    pub(super) fn search(
        &self,
        snapshot: &Snapshot,
        query: &Query,
        files: &mut Vec<&Allowed>,
        k: usize,
        recall: f32,
        stats: &SearchStats,
    ) -> Option<Shortlist> {
        let find = |file: &Allowed| self.files.get(&snapshot.files()[file.0 as usize].entry().id);
        let (mut places, mut allowed_rows) = (vec![None; self.files.len()], 0);
        for &file in files.iter() {
            if let Some(&(number, rows)) = find(file) {
                places[number as usize] = Some(file);
                allowed_rows += file.1.as_ref().map_or(rows, |allowed| rows.min(allowed.count() as usize));
            }
        }
        if allowed_rows * SPARSEST_FILTER < self.rows() {
            return None;
        }
        let filtered = places.iter().any(|place| !matches!(place, Some((_, None))));
        let locate = |RowAddress { file, row }| {
            let (file, allowed) = places[file as usize]?;
            allowed.as_ref().is_none_or(|allowed| allowed.contains(row)).then_some(RowAddress { file: *file, row })
        };
        let shortlist = self.graph.search(query, k, recall, filtered, locate)?;
        stats.files_resident.add(files.extract_if(.., |file| find(file).is_some()).count() as u64);
        Some(shortlist)
    }
}

/// Visits the vectors of these ascending rows, letting other tasks run between chunks.
async fn read(
    column: VectorColumn,
    files: &[&DataFile],
    rows: &[RowAddress],
    stop: &AtomicBool,
    mut visit: impl FnMut(Stored<'_>) + Send,
) -> Result<()> {
    let stats = SearchStats::default();
    let runs: Vec<&[RowAddress]> = rows.chunk_by(|a, b| a.file == b.file).collect();
    for run in runs {
        let file = files[run[0].file as usize].open().await?;
        for chunk in run.chunks(column.chunk_rows()) {
            if stop.load(Relaxed) {
                return Ok(());
            }
            let rows: Vec<u32> = chunk.iter().map(|address| address.row).collect();
            let visit = |vector: Stored<'_>| {
                visit(vector);
                Ok(())
            };
            column.map(&file, &rows, &stats, visit).await?;
            tokio::task::yield_now().await;
        }
    }
    Ok(())
}
