//! Searching a snapshot: one path for the Rust API and for SQL.
//!
//! A [`Search`] is prepared (checked, parsed, weighed and pruned), and then asked for its best rows
//! (`best`), its count, or every match of a file (`matches`). All three evaluate the same tree of
//! conditions (`rows`).

mod best;
mod compare;
mod fusion;
mod matches;
mod node;
mod prepare;
mod request;
mod rows;
#[cfg(feature = "sql")]
mod shares;
#[cfg(feature = "sql")]
mod side_scores;
pub(super) mod stored;
mod text;
mod vector;

pub use compare::{Comparison, Literal};
#[cfg(feature = "sql")]
pub(crate) use matches::FileMatches;
pub(crate) use prepare::PreparedSearch;
pub use request::{Condition, RowFilter, Search};
pub(crate) use vector::Resident;
pub use vector::{KnnBatch, PinOptions, Residency};

use super::{Hit, SearchStats, Snapshot};
use crate::Result;

impl Snapshot {
    /// The `k` best rows, best first. [`Snapshot::fetch`] reads their columns.
    pub async fn top_k(&self, search: &Search, k: usize) -> Result<Vec<Hit>> {
        let stats = SearchStats::default();
        PreparedSearch::new(self, search, &stats).await?.top_k(k, &stats).await
    }

    /// How many rows the search selects.
    pub async fn count(&self, search: &Search) -> Result<u64> {
        let stats = SearchStats::default();
        PreparedSearch::new(self, search, &stats).await?.count(&stats).await
    }

    /// Every row that the search selects, with its exact score, in the order of the table.
    pub async fn matches(&self, search: &Search) -> Result<Vec<Hit>> {
        let stats = SearchStats::default();
        let (prepared, stats) = (&PreparedSearch::new(self, search, &stats).await?, &stats);
        let in_file = |file| async move {
            Ok(prepared.file_matches(file, true, &|_| Ok(()), stats).await?.hits(file).collect::<Vec<_>>())
        };
        Ok(prepared.for_files(prepared.files(), in_file).await?.concat())
    }
}
