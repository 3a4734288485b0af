//! One `knn` predicate over the files of a snapshot.
// SKELETON

use std::sync::Arc;

use crate::Result;
use crate::codec::Bitmap;
use crate::format::Column;
use crate::table::{Hit, SearchStats, Snapshot};

/// A checked query vector for one indexed column.
pub(super) struct VectorSearch {}

impl VectorSearch {
    /// Fails if the column has no vector index, or the vector is not finite or has the wrong length.
    pub(super) fn new(snapshot: &Snapshot, column: &Column, vector: &[f64]) -> Result<Self> {
        todo!()
    }

    /// The `k` nearest rows of these files, best first, with exact distances. A file's bitmap has the
    /// rows that may be returned (deletes are already taken out); `None` allows all.
    pub(super) async fn nearest(
        &self,
        snapshot: &Snapshot,
        files: &[(u32, Option<Arc<Bitmap>>)],
        k: usize,
        recall: f32,
        stats: &SearchStats,
    ) -> Result<Vec<Hit>> {
        todo!()
    }

    /// The rows of a file for which the predicate is true, and those for which it is false (zero
    /// vectors under cosine). It is NULL for the rest. Deletes are not applied.
    pub(super) async fn truth(&self, snapshot: &Snapshot, file: u32, stats: &SearchStats) -> Result<(Bitmap, Bitmap)> {
        todo!()
    }

    /// The exact distance of each of these ascending rows, in bounded memory; NaN for a row that does not match.
    pub(super) async fn distances(
        &self,
        snapshot: &Snapshot,
        file: u32,
        rows: &[u32],
        stats: &SearchStats,
    ) -> Result<Vec<f32>> {
        todo!()
    }
}
