//! Scored rows, their order, and the collector of the best few.

use std::cmp::Ordering;
use std::collections::BinaryHeap;

/// Where a row lies in one snapshot. It means nothing in another; `_id` is the lasting name.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct RowAddress {
    /// The file's place in the snapshot.
    pub file: u32,
    /// The row's place in the file.
    pub row: u32,
}

/// A row that a search found. Hits sort best first: by score, then by address.
#[derive(Clone, Copy, Debug)]
pub struct Hit {
    /// Lower is better: minus BM25, a distance, or minus the rank fusion. NaN stands for SQL's
    /// NULL (a row that a vector search let in without a vector) and sorts last.
    pub score: f32,
    /// The row.
    pub address: RowAddress,
}

impl Hit {
    /// A number that sorts as the hit does.
    #[inline]
    fn key(&self) -> u128 {
        let bits = self.score.to_bits();
        let score = bits ^ ((bits as i32 >> 31) as u32 | 1 << 31);
        u128::from(score) << 64 | u128::from(self.address.file) << 32 | u128::from(self.address.row)
    }
}

impl Ord for Hit {
    #[inline]
    fn cmp(&self, other: &Self) -> Ordering {
        self.key().cmp(&other.key())
    }
}

impl PartialOrd for Hit {
    #[inline]
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for Hit {
    fn eq(&self, other: &Self) -> bool {
        self.key() == other.key()
    }
}

impl Eq for Hit {}

/// Keeps the `k` best hits of those pushed. The files of one search share it, and so its cutoff.
#[derive(Clone)]
pub(crate) struct TopK {
    k: usize,
    worst_first: BinaryHeap<Hit>,
}

impl TopK {
    /// Memory follows the hits pushed, so a huge `k` is harmless.
    pub(crate) fn new(k: usize) -> Self {
        Self { k, worst_first: BinaryHeap::with_capacity(k.min(1024)) }
    }

    pub(crate) fn k(&self) -> usize {
        self.k
    }

    /// No hit that scores above this can enter. One that equals it may, by its address.
    #[inline]
    pub(crate) fn cutoff(&self) -> f32 {
        match self.worst_first.peek() {
            _ if self.worst_first.len() < self.k => f32::INFINITY,
            Some(worst) if worst.score.is_nan() => f32::INFINITY,
            Some(worst) => worst.score,
            None => f32::NEG_INFINITY,
        }
    }

    /// Whether `hit` would enter.
    #[inline]
    pub(crate) fn admits(&self, hit: Hit) -> bool {
        self.worst_first.len() < self.k || self.worst_first.peek().is_some_and(|worst| hit < *worst)
    }

    #[inline]
    pub(crate) fn push(&mut self, hit: Hit) {
        if self.worst_first.len() < self.k {
            self.worst_first.push(hit);
        } else if let Some(mut worst) = self.worst_first.peek_mut()
            && hit < *worst
        {
            *worst = hit;
        }
    }

    /// The hits, best first.
    pub(crate) fn into_sorted(self) -> Vec<Hit> {
        let mut hits = self.worst_first.into_vec();
        hits.sort_unstable();
        hits
    }
}
