//! Searching a snapshot: one path for the Rust API and for SQL.
// SKELETON

mod vector;

use std::sync::Arc;

use arrow::array::{ArrayRef, BooleanArray, RecordBatch};

use super::{Hit, KeyKind, SearchStats, Snapshot};
use crate::Result;
use crate::text::Mode;

/// A condition on stored columns that no index answers.
pub trait RowFilter: std::fmt::Debug + Send + Sync {
    /// The columns that `evaluate` reads (the row id may be one).
    fn columns(&self) -> &[String];
    /// The condition for each row; NULL where unknown. The batch holds `columns`, in order.
    fn evaluate(&self, rows: &RecordBatch) -> Result<BooleanArray>;
    /// For each of the snapshot's files, false if no row of it can pass.
    fn prune(&self, snapshot: &Snapshot) -> Result<Option<Vec<bool>>> {
        Ok(None)
    }
}

/// Which rows a search selects, in SQL's three-valued logic. Each `Text` and `Knn` that is not
/// negated also takes part in the score, as the SQL reference defines it.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Condition {
    /// `bm25_match`. A `None` query is SQL's NULL.
    #[allow(missing_docs)]
    Text { column: String, query: Option<String>, mode: Mode, boost: f32 },
    /// `knn`. A `None` vector is SQL's NULL.
    #[allow(missing_docs)]
    Knn { column: String, vector: Option<Vec<f64>>, boost: f32 },
    /// The text column equals this string: candidates come from its index. Takes no part in the score.
    #[allow(missing_docs)]
    TextEquals { column: String, value: String },
    /// The column, which is the row id or the whole primary key, is one of these non-NULL values.
    #[allow(missing_docs)]
    KeyIn { columns: Vec<String>, values: Vec<ArrayRef> },
    /// Any other condition on stored columns.
    Filter(Arc<dyn RowFilter>),
    /// All of these; true if there are none.
    And(Vec<Condition>),
    /// Any of these; false if there are none.
    Or(Vec<Condition>),
    /// The opposite.
    Not(Box<Condition>),
}

/// A condition and the settings that it is scored under.
#[derive(Clone, Debug)]
pub struct Search {
    pub(crate) condition: Condition,
    pub(crate) recall: f32,
    pub(crate) fusion_depth: usize,
}

impl From<Condition> for Search {
    fn from(condition: Condition) -> Self {
        Self { condition, recall: 0.99, fusion_depth: 100 }
    }
}

impl Search {
    /// Rows whose `column` matches `query`.
    pub fn text(column: &str, query: &str, mode: Mode) -> Self {
        todo!()
    }
    /// Rows that have a vector in `column`, scored by their distance from `vector`.
    pub fn knn(column: &str, vector: &[f32]) -> Self {
        todo!()
    }
    /// Keeps only the rows that also pass `condition`.
    pub fn and(self, condition: Condition) -> Self {
        todo!()
    }
    /// Adds the rows that pass `condition`.
    pub fn or(self, condition: Condition) -> Self {
        todo!()
    }
    /// The mean share of the true nearest rows that `top_k` finds. 1.0 is exact.
    pub fn with_recall(self, recall: f32) -> Self {
        todo!()
    }
    /// How deep in each side's ranking a row still adds to a fused score.
    pub fn with_fusion_depth(self, depth: usize) -> Self {
        todo!()
    }
}

impl Snapshot {
    /// The `k` best rows, best first.
    pub async fn top_k(&self, search: &Search, k: usize) -> Result<Vec<Hit>> {
        todo!()
    }
    /// How many rows the search selects.
    pub async fn count(&self, search: &Search) -> Result<u64> {
        todo!()
    }
}

/// Accounts for memory that grows with the matches: called with the bytes about to be added.
pub(crate) type Reserve<'a> = &'a (dyn Fn(usize) -> Result<()> + Sync);

/// A search bound to a snapshot: checked, parsed and pruned, with its statistics resolved.
pub(crate) struct PreparedSearch {}

/// The matches in one file, ascending by row. At most 8 bytes for each row of the file.
pub(crate) struct FileMatches {
    pub(crate) rows: Vec<u32>,
    /// Empty unless scores were asked for. NaN is NULL. With no `Text` or `Knn` at all, every score is NaN.
    pub(crate) scores: Vec<f32>,
}

impl PreparedSearch {
    pub(crate) async fn new(snapshot: &Snapshot, search: &Search, stats: &SearchStats) -> Result<Self> {
        todo!()
    }
    /// The files that pruning left, ascending.
    pub(crate) fn files(&self) -> &[u32] {
        todo!()
    }
    pub(crate) async fn top_k(&self, k: usize, stats: &SearchStats) -> Result<Vec<Hit>> {
        todo!()
    }
    pub(crate) async fn count(&self, stats: &SearchStats) -> Result<u64> {
        todo!()
    }
    /// Exact. Partitions may call this at once for different files. Fused scores need every file's
    /// ranks: the first call computes those, under `reserve`.
    pub(crate) async fn file_matches(
        &self,
        file: u32,
        scored: bool,
        reserve: Reserve<'_>,
        stats: &SearchStats,
    ) -> Result<FileMatches> {
        todo!()
    }
    /// The score that the `side`th scoring predicate (left to right) alone gives these rows; NaN where it does not match.
    pub(crate) async fn side_scores(
        &self,
        side: usize,
        rows: &[super::RowAddress],
        stats: &SearchStats,
    ) -> Result<Vec<f32>> {
        todo!()
    }
}

#[derive(Default)]
pub(crate) struct SearchState {}
