//! The rows that their codes could not rule out, and the order in which to read their true vectors.

use std::cmp::Reverse;

use crate::codec::{Hit, RowAddress, TopK};

/// Bounds the memory of one round of reads.
const MAX_BATCH: usize = 4096;
/// More scattered reads than this queue up for a store's connections, which is a round trip in all but name.
const REQUESTS_AT_ONCE: usize = 240;

#[derive(Clone, Copy)]
struct Candidate {
    /// The best score that the row can be believed to have.
    lower: f32,
    estimate: f32,
    address: RowAddress,
}

impl Candidate {
    /// The lower bound at 0, the estimate at 1.
    fn score_at(&self, share: f32) -> f32 {
        self.lower + share * (self.estimate - self.lower)
    }

    /// False of a row that only just might beat `cutoff`, which is not worth another round trip.
    fn is_plausible(&self, cutoff: f32) -> bool {
        self.score_at(0.3) <= cutoff || self.lower.is_infinite()
    }
}

/// The files of one search share a shortlist, and so its cutoff.
pub(crate) struct Shortlist {
    deviations: f32,
    /// The `k` best upper bounds.
    uppers: TopK,
    candidates: Vec<Candidate>,
    /// Whether some candidates have been handed out.
    draining: bool,
    /// Worst first.
    is_sorted: bool,
}

impl Shortlist {
    /// `recall` is below 1.
    pub(crate) fn new(k: usize, recall: f32) -> Self {
        // Close to the normal quantile that leaves a quarter of the allowed misses, were every true
        // neighbour as far away as the last.
        let deviations = ((-2.0 * ((1.0 - recall) / 4.0).ln()).sqrt() - 0.65).max(1.5);
        Self {
            deviations,
            uppers: TopK::new(k),
            candidates: Vec::with_capacity(1024),
            draining: false,
            is_sorted: false,
        }
    }

    /// How many deviations of an estimate's error its bounds allow for.
    pub(super) fn deviations(&self) -> f32 {
        self.deviations
    }

    /// At least `k` rows score no worse than this.
    #[inline]
    pub(super) fn cutoff(&self) -> f32 {
        self.uppers.cutoff()
    }

    #[inline]
    pub(super) fn push(&mut self, address: RowAddress, lower: f32, estimate: f32, upper: f32) {
        self.uppers.push(Hit { score: upper, address });
        self.candidates.push(Candidate { lower, estimate, address });
        (self.draining, self.is_sorted) = (false, false);
    }

    /// Drops the beaten among the candidates from `start` on, and renumbers the rows of the rest. A scan
    /// pushes slots and looks up their rows only now, since each lookup misses the cache.
    pub(super) fn renumber(&mut self, start: usize, rows: &[u32]) {
        self.drop_beaten(start, self.cutoff());
        self.candidates[start..]
            .iter_mut()
            .for_each(|Candidate { address, .. }| address.row = rows[address.row as usize]);
    }

    /// Written without branches, which would be mispredicted half of the time.
    fn drop_beaten(&mut self, start: usize, cutoff: f32) {
        let mut kept = start;
        for at in start..self.candidates.len() {
            let candidate = self.candidates[at];
            self.candidates[kept] = candidate;
            kept += usize::from(candidate.lower <= cutoff);
        }
        self.candidates.truncate(kept);
    }

    pub(crate) fn len(&self) -> usize {
        self.candidates.len()
    }

    /// The next rows to score exactly, ascending, given the `k`th best exact score so far; `None` when no
    /// row that is left can beat it. Where reads are `remote`, the first batch is nearly always the last.
    pub(crate) fn next_batch(&mut self, exact_cutoff: f32, remote: bool) -> Option<Vec<RowAddress>> {
        let (k, first) = (self.uppers.k(), !std::mem::replace(&mut self.draining, true));
        let local_batch = k.clamp(24, MAX_BATCH);
        let worst_first = |candidate: &Candidate| Reverse(Hit { score: candidate.lower, address: candidate.address });
        if !self.is_sorted {
            self.drop_beaten(0, self.cutoff().min(exact_cutoff));
            // The first exact scores beat most of the rest, which then need no sorting.
            if let Some(rest) = self.candidates.len().checked_sub(local_batch).filter(|_| first && !remote) {
                self.candidates.select_nth_unstable_by_key(rest, worst_first);
                return Some(self.take(local_batch));
            }
            self.candidates.sort_unstable_by_key(worst_first);
            self.is_sorted = true;
        }
        let beaten = self.candidates.partition_point(|candidate| candidate.lower > exact_cutoff);
        let open = &self.candidates[beaten..];
        let count = match (remote, first) {
            (false, _) => local_batch,
            (true, true) => {
                let mut likely = TopK::new(k);
                open.iter().for_each(|row| likely.push(Hit { score: row.score_at(1.15), address: row.address }));
                let possible = open.iter().filter(|row| row.lower <= likely.cutoff()).count();
                let plausible =
                    open.iter().position(|row| row.is_plausible(likely.cutoff())).map_or(0, |at| open.len() - at);
                possible.min(REQUESTS_AT_ONCE).max(plausible).max(k)
            }
            (true, false) if !open.iter().any(|row| row.is_plausible(exact_cutoff)) => 0,
            (true, false) => open.len(),
        };
        let count = count.min(open.len()).min(MAX_BATCH);
        if count == 0 {
            self.candidates.clear();
            return None;
        }
        Some(self.take(count))
    }

    /// The rows of the last `count` candidates, ascending.
    fn take(&mut self, count: usize) -> Vec<RowAddress> {
        let mut batch: Vec<_> = self.candidates.drain(self.candidates.len() - count..).map(|row| row.address).collect();
        batch.sort_unstable();
        batch
    }
}
