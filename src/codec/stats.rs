//! Counters of the work that a search did.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

/// One of the counters in [`SearchStats`].
#[derive(Debug, Default)]
pub struct Counter(AtomicU64);

impl Counter {
    #[inline]
    pub(crate) fn add(&self, amount: u64) {
        if amount != 0 {
            self.0.fetch_add(amount, Relaxed);
        }
    }

    /// The count so far.
    pub fn get(&self) -> u64 {
        self.0.load(Relaxed)
    }
}

/// What a search read and what it avoided reading. `EXPLAIN ANALYZE` shows these.
#[derive(Debug, Default)]
#[non_exhaustive]
pub struct SearchStats {
    /// Files whose indexes or columns were searched.
    pub files_searched: Counter,
    /// Files rejected by the least and greatest values of their columns.
    pub files_pruned_by_range: Counter,
    /// Files rejected because they lack the query's terms.
    pub files_pruned_by_terms: Counter,
    /// Files rejected because their vectors lie far from the query.
    pub files_pruned_by_routing: Counter,
    /// Blocks of postings that were decoded or scanned.
    pub blocks_read: Counter,
    /// Blocks of postings that score bounds or seeks passed over.
    pub blocks_skipped: Counter,
    /// Files whose vectors were searched through a resident graph.
    pub files_resident: Counter,
    /// Vector clusters whose codes were scanned.
    pub clusters_probed: Counter,
    /// Bytes of indexes read, from any cache or from the store.
    pub index_bytes_read: Counter,
    /// Bytes of Parquet pages read, from any cache or from the store.
    pub page_bytes_read: Counter,
}
