//! Scans that an index answers: from filters to a [`Request`], and from that to batches.

mod exec;
mod fetch;
mod filter;
mod hits;
mod join_keys;
mod metrics;
mod remote;
mod request;
mod rows;
mod sent;

pub(super) use exec::SearchExec;
pub(super) use fetch::{PlanFetches, fetch_by_address, is_fetch};
pub(super) use filter::{files_in_range, physical_expr};
pub(super) use hits::Running;
pub(super) use remote::SearchWork;
pub(super) use request::{Request, is_key_lookup};
pub(super) use rows::{read_batch, rows_per_batch};

/// For more rows than this, streaming every match to a sort is as fast, and can spill.
pub(super) const MAX_BEST_ROWS: usize = 1 << 16;

/// Which of its matches a search returns.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Cut {
    /// Every one, in no order.
    All,
    /// The best `k` but for the first `skip`, in order, as one batch.
    Sorted { skip: usize, k: usize },
    /// At least the best `k`, for a sort above to choose from.
    Best {
        k: usize,
        /// Whether rows that tie with the `k`th are needed too.
        keeps_ties: bool,
        /// How many joins lie below the sort. The rows are cut only if each sends its keys.
        joins: usize,
    },
    /// One row, with their number.
    Count,
}
