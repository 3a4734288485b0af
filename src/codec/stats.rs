//! Counters of the work that a search did.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

/// One of the counters in [`SearchStats`].
#[derive(Debug, Default)]
pub(crate) struct Counter(AtomicU64);

impl Counter {
    #[inline]
    pub(crate) fn add(&self, amount: u64) {
        if amount != 0 {
            self.0.fetch_add(amount, Relaxed);
        }
    }

    /// The count so far.
    #[cfg(any(test, feature = "sql"))]
    pub(crate) fn get(&self) -> u64 {
        self.0.load(Relaxed)
    }
}

/// What a search read and what it avoided reading. `EXPLAIN ANALYZE` shows these.
#[derive(Debug, Default)]
pub(crate) struct SearchStats {
    /// Files whose indexes or columns were searched.
    pub(crate) files_searched: Counter,
    /// Files rejected by the least and greatest values of their columns.
    pub(crate) files_pruned_by_range: Counter,
    /// Files rejected because they lack the query's terms.
    pub(crate) files_pruned_by_terms: Counter,
    /// Files rejected because their vectors lie far from the query.
    pub(crate) files_pruned_by_routing: Counter,
    /// Blocks of postings that were decoded or scanned.
    pub(crate) blocks_read: Counter,
    /// Blocks of postings that score bounds or seeks passed over.
    pub(crate) blocks_skipped: Counter,
    /// Files whose vectors were searched through a resident graph.
    pub(crate) files_resident: Counter,
    /// Vector clusters whose codes were scanned.
    pub(crate) clusters_probed: Counter,
    /// Bytes of indexes read, from any cache or from the store.
    pub(crate) index_bytes_read: Counter,
    /// Bytes of Parquet pages read, from any cache or from the store.
    pub(crate) page_bytes_read: Counter,
}
