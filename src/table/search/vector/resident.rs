//! Pinned tables: which graphs to hold in memory, and when to build them again.

use std::cmp::Reverse;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use parking_lot::RwLock;

use super::column::VectorColumn;
use super::file_graph::FileGraph;
use crate::manifest::TableId;
use crate::table::{DataFile, Snapshot, Table};
use crate::{Error, Result};

/// Fewer vectors than this are scanned as quickly as a graph is walked.
const MIN_ROWS: usize = 1000;
/// A graph is built again once the rows that it lacks, or holds in vain, are one in this many.
const DRIFT: usize = 5;

/// How [`Table::pin`] holds a table in memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PinOptions {
    memory_budget: usize,
}

impl Default for PinOptions {
    fn default() -> Self {
        Self { memory_budget: Self::DEFAULT_MEMORY_BUDGET }
    }
}

impl PinOptions {
    /// 2 GiB: five million vectors of 384 dimensions.
    pub const DEFAULT_MEMORY_BUDGET: usize = 2 << 30;

    /// The most bytes that the table's graphs may take, also while one is being replaced. Files that do
    /// not fit are searched through their clustered index.
    #[must_use]
    pub fn with_memory_budget(self, memory_budget: usize) -> Self {
        Self { memory_budget }
    }
}

/// What a pinned table holds in memory, over all of its vector columns.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Residency {
    /// The vectors in graphs, those of deleted rows included.
    pub vectors: u64,
    /// The memory that they count for against the budget.
    pub bytes: u64,
}

/// The part of a table's shared state that pinning uses.
#[derive(Default)]
pub(crate) struct Resident {
    state: RwLock<State>,
    /// Held while graphs are planned and built.
    building: tokio::sync::Mutex<()>,
}

#[derive(Default)]
struct State {
    /// `None` unless pinned.
    options: Option<PinOptions>,
    graphs: Vec<Arc<FileGraph>>,
    /// The newest version that a background task has been started for.
    noticed: Option<(TableId, u64)>,
    /// Whether such a task is still waiting for its turn.
    queued: bool,
    /// Ends the build that is under way.
    stop: Arc<AtomicBool>,
}

impl State {
    fn has_noticed(&self, snapshot: &Snapshot) -> bool {
        self.noticed.is_some_and(|(table, version)| table == snapshot.manifest().table && version >= snapshot.version())
    }

    fn graph(&self, snapshot: &Snapshot, column: VectorColumn) -> Option<&Arc<FileGraph>> {
        self.graphs.iter().find(|graph| graph.column == column && graph.table == snapshot.manifest().table)
    }

    fn bytes(&self) -> usize {
        self.graphs.iter().map(|graph| graph.bytes()).sum()
    }
}

/// Clears [`State::queued`] when a task gets its turn, or is dropped with its runtime before that.
struct Queued(Table);

impl Drop for Queued {
    fn drop(&mut self) {
        self.0.resident().state.write().queued = false;
    }
}

/// The files of one column that the budget has room for.
struct Plan<'a> {
    column: VectorColumn,
    files: Vec<&'a DataFile>,
    rows: usize,
}

impl<'a> Plan<'a> {
    /// Columns in order, and the largest files of each first.
    fn all(snapshot: &'a Snapshot, mut budget: usize) -> Vec<Self> {
        let mut plans = Vec::new();
        for column in snapshot.definition().columns().iter().filter_map(|column| VectorColumn::of(snapshot, column)) {
            let mut files: Vec<&DataFile> = snapshot.files().iter().filter(|file| column.rows_in(file) > 0).collect();
            files.sort_by_key(|file| Reverse(column.rows_in(file)));
            let (room, mut rows) = ((budget / column.graph_bytes_per_row()).min(u32::MAX as usize), 0);
            files.retain(|file| {
                let fits = rows + column.rows_in(file) <= room;
                rows += if fits { column.rows_in(file) } else { 0 };
                fits
            });
            if rows >= MIN_ROWS {
                budget -= rows * column.graph_bytes_per_row();
                plans.push(Self { column, files, rows });
            }
        }
        plans
    }

    /// How many rows are in one of the plan and the graph but not in the other.
    fn drift_from(&self, graph: &FileGraph) -> usize {
        let shared: usize = self.files.iter().filter_map(|file| Some(graph.files.get(&file.entry().id)?.1)).sum();
        (self.rows + graph.rows()).saturating_sub(2 * shared)
    }
}

impl Table {
    /// Builds a graph of each vector column in the background, and keeps it in memory for this handle and
    /// its clones, whose searches then use it. Does nothing if the table is pinned so already.
    ///
    /// Searches stay right meanwhile and afterwards: deletes and filters apply at once, and files that a
    /// graph lacks are searched through their clustered index until there are enough to build it again.
    pub fn pin(&self, options: PinOptions) {
        if self.resident().state.read().options != Some(options) {
            self.set_pin(Some(options));
            self.notice(&self.last_snapshot());
        }
    }

    /// Frees the graphs, and stops any that is being built.
    pub fn unpin(&self) {
        if self.resident().state.read().options.is_some() {
            self.set_pin(None);
        }
    }

    /// Returns once the graphs hold every file of the newest version that the budget has room for. Fails if
    /// the table is not pinned or cannot be read.
    pub async fn wait_until_resident(&self) -> Result<Residency> {
        let _turn = self.resident().building.lock().await;
        // A change of options ends a build early.
        while !self.build_graphs(&self.snapshot().await?, true).await? {}
        let state = self.resident().state.read();
        let vectors = state.graphs.iter().map(|graph| graph.rows() as u64).sum();
        Ok(Residency { vectors, bytes: state.bytes() as u64 })
    }

    #[cfg(feature = "sql")]
    pub(in crate::table) fn is_pinned(&self) -> bool {
        self.resident().state.read().options.is_some()
    }

    fn resident(&self) -> &Resident {
        &self.shared.resident
    }

    fn set_pin(&self, options: Option<PinOptions>) {
        let mut state = self.resident().state.write();
        state.stop.store(true, Relaxed);
        (state.options, state.noticed) = (options, None);
        while state.bytes() > options.map_or(0, |options| options.memory_budget) {
            state.graphs.pop();
        }
    }

    /// The graph of a column, if there is one. The first search of each new version brings the graphs up to date.
    pub(super) fn resident_graph(&self, snapshot: &Snapshot, column: VectorColumn) -> Option<Arc<FileGraph>> {
        let state = self.resident().state.read();
        state.options?;
        let (graph, noticed) = (state.graph(snapshot, column).cloned(), state.has_noticed(snapshot));
        drop(state);
        if !noticed {
            self.notice(snapshot);
        }
        graph
    }

    fn notice(&self, snapshot: &Snapshot) {
        // Outside a runtime, the next search tries again.
        let Ok(runtime) = tokio::runtime::Handle::try_current() else { return };
        let mut state = self.resident().state.write();
        state.noticed = Some((snapshot.manifest().table, snapshot.version()));
        if std::mem::replace(&mut state.queued, true) {
            return;
        }
        drop(state);
        let (table, queued) = (self.clone(), Queued(self.clone()));
        runtime.spawn(async move {
            let _turn = table.resident().building.lock().await;
            drop(queued);
            // Searches go on without the graph. The next version tries again, and whoever waits gets the error.
            let _ = table.build_graphs(&table.last_snapshot(), false).await;
        });
    }

    /// Builds the graphs that are missing or have drifted: at all if `exactly`, otherwise far. False if it
    /// was stopped. The caller holds [`Resident::building`].
    async fn build_graphs(&self, snapshot: &Snapshot, exactly: bool) -> Result<bool> {
        let state = &self.resident().state;
        let options = state.read().options.ok_or_else(|| Error::invalid("the table is not pinned"))?;
        let (table, plans) = (snapshot.manifest().table, Plan::all(snapshot, options.memory_budget));
        let is_planned =
            |graph: &Arc<FileGraph>| graph.table == table && plans.iter().any(|plan| plan.column == graph.column);
        state.write().graphs.retain(is_planned);

        for (at, plan) in plans.iter().enumerate() {
            let stop = {
                let mut state = state.write();
                if state.options != Some(options) {
                    return Ok(false);
                }
                let tolerated = if exactly { 0 } else { plan.rows / DRIFT };
                // One that is larger than its plan may stand in the way of another column's.
                let will_do = |graph: &Arc<FileGraph>| {
                    plan.drift_from(graph) <= tolerated && (graph.rows() <= plan.rows || plans.len() == 1)
                };
                if state.graph(snapshot, plan.column).is_some_and(will_do) {
                    continue;
                }
                // The old graph serves meanwhile if there is room for both. Those of later columns give way next.
                let needed = plan.rows * plan.column.graph_bytes_per_row();
                for other in &plans[at..] {
                    if state.bytes() + needed > options.memory_budget {
                        state.graphs.retain(|graph| graph.column != other.column);
                    }
                }
                state.stop = Arc::default();
                state.stop.clone()
            };
            let graph = FileGraph::build(table, plan.column, &plan.files, stop).await?;
            let mut state = state.write();
            let Some(graph) = graph.filter(|_| state.options == Some(options)) else { return Ok(false) };
            state.graphs.retain(|graph| graph.column != plan.column);
            state.graphs.push(Arc::new(graph));
        }
        Ok(true)
    }
}
