//! Ranks by a flat list of clauses, one window of docs at a time.
//!
//! Docs in a window have about one length, so a table of 16 entries turns a term's frequency into a
//! tight bound on its score. Each window is skipped if its clauses' bounds cannot beat the
//! threshold. Otherwise the clauses that a good doc cannot do without propose candidates, either
//! directly or by adding byte-sized bounds for every doc with SIMD; the other clauses are probed for
//! those candidates; and the few that are left are scored exactly.

use fearless_simd::prelude::*;
use fearless_simd::{dispatch, u8x64};
use fearless_simd_macros::simd;

use super::Scratch;
use super::clause::Clause;
use super::collector::Collector;
use super::plan::Bm25;
use super::window::Window;
use crate::codec::Bitmap;
use crate::codec::simd::level;
use crate::text::index::{Batch, DocOrder, LINE_DOCS};

/// A byte for each of this many docs stays in the first-level cache.
const MAX_WINDOW: u32 = 1 << 14;
/// Below this, entering a window costs more than its tighter bounds save.
const MIN_WINDOW: u32 = 1 << 11;
/// With candidates in more than one doc of this many, summing every doc beats probing.
const SUM_SHARE: u64 = 96;
/// When summing, clauses are left to probing only while their bounds add up to this share of the threshold.
const PROBED_SHARE: f32 = 0.2;
/// The threshold, in points.
const FULL_POINTS: f32 = 254.0;

pub(super) struct Windows<'a, 'b> {
    pub(super) docs: &'a DocOrder,
    pub(super) bm25: Bm25,
    /// Rarest first. With none required, a doc must match at least one.
    pub(super) clauses: &'b mut [Clause<'a>],
    pub(super) excluded: Option<&'b Bitmap>,
}

impl Windows<'_, '_> {
    pub(super) fn run(mut self, collector: &mut Collector<'_>, scratch: &mut Scratch) {
        let count = self.docs.count();
        let lead = self.clauses.iter().position(|clause| clause.required);
        let sizes = self.clauses.iter().map(|clause| u64::from(clause.size));
        let matches: u64 = lead.map_or(sizes.sum::<u64>(), |lead| self.clauses[lead].size.into());
        let holding = |wanted: u64| (wanted * u64::from(count) / matches.max(1)).min(MAX_WINDOW.into()) as u32;
        // Windows start small, so that there is a threshold before many docs are scored.
        let shortest = holding(64).max(MIN_WINDOW);
        let mut longest = if collector.threshold() > 0.0 { MAX_WINDOW } else { holding(32).max(LINE_DOCS) };
        // Bounds are summed as `f32`s, in any order; lowering the threshold covers their rounding.
        let leaves: usize = self.clauses.iter().map(|clause| clause.leaves().len()).sum();
        let slack = 1.0 - 4.0 * f32::EPSILON * (leaves + 4) as f32;
        scratch.sums.resize(MAX_WINDOW as usize, 0);

        let mut start = 0;
        while start < count {
            let (length, length_end) = self.docs.length_and_end(start);
            let much_longer = self.docs.first_of_length(length.saturating_add(length / 8 + 2));
            let size = much_longer.saturating_sub(start).max(shortest).min(longest);
            let window =
                Window::new(start..count.min(start + size.next_multiple_of(LINE_DOCS)), self.bm25.norm(length));
            let first = (window.docs.end <= length_end).then_some(start);
            (start, longest) = (window.docs.end, MAX_WINDOW.min(longest * 2));

            if let Some(bound) = self.enter(&window).filter(|&bound| collector.admits(bound, first)) {
                let threshold = collector.threshold().min(f32::MAX) * slack;
                if leaves > self.clauses.len() {
                    for clause in self.clauses.iter_mut() {
                        clause.spare_members(f64::from(threshold) - bound + clause.bound.unwrap_or(0.0));
                    }
                }
                scratch.candidates.clear();
                self.propose(&window, lead, threshold, scratch);
                self.probe(&window, threshold, scratch);
                self.score(collector, scratch);
            }
        }
    }

    /// The most that a doc of the window scores; `None` if none matches.
    #[inline]
    fn enter(&mut self, window: &Window) -> Option<f64> {
        let mut total = None;
        for clause in self.clauses.iter_mut() {
            clause.enter(window);
            match clause.bound {
                Some(bound) => total = Some(total.unwrap_or(0.0) + bound),
                None if clause.required => return None,
                None => clause.counted = true,
            }
        }
        total
    }

    /// The bounds of the clauses that candidates do not count yet.
    fn uncounted(&self) -> f32 {
        self.clauses.iter().filter(|clause| !clause.counted).map(Clause::most).sum()
    }

    /// Offers the commonest clauses first, and visits those that do not fit under `limit` together.
    fn for_each_essential(&mut self, limit: f32, mut visit: impl FnMut(usize, &mut Clause<'_>)) {
        let mut spared = 0.0;
        for (at, clause) in self.clauses.iter_mut().enumerate().rev().filter(|(_, clause)| !clause.counted) {
            if spared + clause.most() < limit {
                spared += clause.most();
            } else {
                visit(at, clause);
            }
        }
    }

    fn propose(&mut self, window: &Window, lead: Option<usize>, threshold: f32, scratch: &mut Scratch) {
        let (mut drivers, mut driver, mut size) = (0, 0, 0);
        let mut drive =
            |at, clause: &mut Clause<'_>| (drivers, driver, size) = (drivers + 1, at, size + u64::from(clause.size));
        match lead {
            Some(lead) => drive(lead, &mut self.clauses[lead]),
            None => self.for_each_essential(threshold, drive),
        }
        let few = size * SUM_SHARE < self.docs.count().into();
        if drivers == 0 {
            return;
        }
        if drivers == 1 && few && self.clauses[driver].can_propose() {
            self.clauses[driver].counted = true;
            let needed = threshold - self.uncounted();
            return self.clauses[driver].propose(window, needed, &mut scratch.candidates);
        }

        let scale = FULL_POINTS / threshold.max(1e-30);
        let sums = &mut scratch.sums[..];
        if let Some(lead) = lead {
            self.clauses[lead].add_points(window, scale, false, sums);
            for clause in
                self.clauses.iter_mut().filter(|clause| clause.required && clause.is_dense() && !clause.counted)
            {
                clause.add_points(window, scale, true, sums);
            }
        } else {
            let limit = if few { threshold } else { threshold * PROBED_SHARE };
            self.for_each_essential(limit, |_, clause| clause.add_points(window, scale, false, sums));
        }
        let needed = (((threshold - self.uncounted()) * scale) as u8).max(1);
        let sums = &mut sums[..window.docs.len().next_multiple_of(LINE_DOCS as usize)];
        dispatch!(level(), simd => drain_sums(simd, sums, window.docs.start, needed, scale, &mut scratch.candidates));
    }

    fn probe(&mut self, window: &Window, threshold: f32, scratch: &mut Scratch) {
        // An `f64`, so that taking bounds back out leaves no rounding that the slack does not cover.
        let mut uncounted: f64 =
            self.clauses.iter().filter(|clause| !clause.counted).filter_map(|clause| clause.bound).sum();
        for clause in self.clauses.iter_mut().filter(|clause| !clause.counted) {
            if scratch.candidates.len() == 0 {
                return;
            }
            uncounted -= clause.bound.unwrap_or(0.0);
            if clause.required || threshold > 0.0 {
                let needed = (f64::from(threshold) - uncounted) as f32;
                clause.probe(window, needed, &mut scratch.candidates, &mut scratch.frequencies);
            }
        }
    }

    fn score(&mut self, collector: &mut Collector<'_>, scratch: &mut Scratch) {
        let Scratch { candidates, frequencies, norms, scores, .. } = scratch;
        if collector.filters() || self.excluded.is_some() {
            let excluded = |doc| self.excluded.is_some_and(|excluded| excluded.contains(doc));
            candidates.refine(|_, doc, bound| (bound, collector.allows(doc) && !excluded(doc)));
        }
        let docs = candidates.docs();
        if docs.is_empty() {
            return;
        }
        norms.clear();
        norms.extend(docs.iter().map(|&doc| self.bm25.norm(self.docs.length(doc))));
        scores.clear();
        scores.resize(docs.len(), 0.0);
        for clause in self.clauses.iter_mut().filter(|clause| clause.bound.is_some()) {
            clause.add_scores(self.docs.count(), docs, norms, scores, frequencies);
        }
        docs.iter().zip(&*scores).for_each(|(&doc, &score)| collector.push(doc, score));
    }
}

/// Makes a candidate of each doc with `needed` points, and clears the sums.
#[simd]
fn drain_sums<S: Simd>(simd: S, sums: &mut [u8], start: u32, needed: u8, scale: f32, out: &mut Batch<f32>) {
    let (docs, bounds) = out.spare(sums.len());
    let (mut len, unit) = (0, 1.0 / scale);
    for (start, line) in (start..).step_by(LINE_DOCS as usize).zip(sums.as_chunks_mut::<{ LINE_DOCS as usize }>().0) {
        let (low, high) = (u8x64::from_slice(simd, &line[..64]), u8x64::from_slice(simd, &line[64..]));
        if low.max(high).simd_ge(needed).any_true() {
            let mut passing =
                u128::from(high.simd_ge(needed).to_bitmask()) << 64 | u128::from(low.simd_ge(needed).to_bitmask());
            while passing != 0 {
                let at = passing.trailing_zeros();
                passing &= passing - 1;
                // A saturated sum bounds nothing, but it is past the threshold whatever is added to it.
                (docs[len], bounds[len]) = (start + at, f32::from(line[at as usize % 128]) * unit);
                len += 1;
            }
        }
        line.fill(0);
    }
    out.advance(len);
}
