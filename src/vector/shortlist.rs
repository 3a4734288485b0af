//! The rows that their codes could not rule out, and the order in which to read their true vectors.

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
    /// Whether the candidates are worst first, and some have been handed out.
    draining: bool,
}

impl Shortlist {
    /// `recall` is below 1.
    pub(crate) fn new(k: usize, recall: f32) -> Self {
        // Close to the normal quantile that leaves a quarter of the allowed misses, were every true
        // neighbour as far away as the last.
        let deviations = ((-2.0 * ((1.0 - recall) / 4.0).ln()).sqrt() - 0.65).max(1.5);
        Self { deviations, uppers: TopK::new(k), candidates: Vec::with_capacity(1024), draining: false }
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
        self.draining = false;
    }

    /// Drops the beaten among the candidates from `start` on, and renumbers the rows of the rest. A scan
    /// pushes slots and looks up their rows only now, since each lookup misses the cache.
    pub(super) fn renumber(&mut self, start: usize, rows: &[u32]) {
        let cutoff = self.cutoff();
        self.candidates.extract_if(start.., |candidate| candidate.lower > cutoff).for_each(drop);
        self.candidates[start..]
            .iter_mut()
            .for_each(|Candidate { address, .. }| address.row = rows[address.row as usize]);
    }

    pub(crate) fn len(&self) -> usize {
        self.candidates.len()
    }

    /// The next rows to score exactly, ascending, given the `k`th best exact score so far; `None` when no
    /// row that is left can beat it. Where reads are `remote`, the first batch is nearly always the last.
    pub(crate) fn next_batch(&mut self, exact_cutoff: f32, remote: bool) -> Option<Vec<RowAddress>> {
        let (k, first) = (self.uppers.k(), !std::mem::replace(&mut self.draining, true));
        if first {
            let cutoff = self.cutoff();
            self.candidates.retain(|candidate| candidate.lower <= cutoff);
            self.candidates.sort_unstable_by_key(|candidate| {
                std::cmp::Reverse(Hit { score: candidate.lower, address: candidate.address })
            });
        }
        let beaten = self.candidates.partition_point(|candidate| candidate.lower > exact_cutoff);
        let open = &self.candidates[beaten..];
        let count = match (remote, first) {
            (false, _) => k.max(24),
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
        let mut batch: Vec<_> = self.candidates.drain(self.candidates.len() - count..).map(|row| row.address).collect();
        batch.sort_unstable();
        Some(batch)
    }
}
