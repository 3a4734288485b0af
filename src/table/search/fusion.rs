//! Reciprocal rank fusion.

use crate::table::{Hit, RowAddress};
use crate::text::as_score;

/// Added to every rank, so that the first few do not outweigh the rest.
const RANK_OFFSET: f64 = 60.0;

/// What the sides have given one row so far.
#[derive(Clone, Copy, Default)]
pub(super) struct Fused {
    within_depth: f64,
    best: f64,
}

impl Fused {
    /// `place` counts from 0.
    pub(super) fn add(&mut self, boost: f32, place: usize, depth: usize) {
        let share = f64::from(boost) / (RANK_OFFSET + (place + 1) as f64);
        self.best = self.best.max(share);
        if place < depth {
            self.within_depth += share;
        }
    }

    pub(super) fn score(self) -> f32 {
        as_score(self.within_depth.max(self.best))
    }
}

/// Fuses the sides' rankings, each with its boost. The rows come in no order.
///
/// With rankings at least `max(k, depth)` long, the best `k` are right: a row's share from beyond the
/// end of one ranking is less than that ranking gives its first `k`.
pub(super) fn fuse(rankings: &[(f32, Vec<Hit>)], depth: usize) -> Vec<Hit> {
    let mut rows = foldhash::HashMap::<RowAddress, Fused>::default();
    rows.reserve(rankings.iter().map(|ranking| ranking.1.len()).sum());
    for (boost, hits) in rankings {
        hits.iter().enumerate().for_each(|(place, hit)| rows.entry(hit.address).or_default().add(*boost, place, depth));
    }
    rows.into_iter().map(|(address, fused)| Hit { score: fused.score(), address }).collect()
}
