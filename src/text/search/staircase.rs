//! Ranks by one term or one phrase.
//!
//! Later docs are longer and the threshold only rises, so the frequency that a doc needs in order to
//! be kept only rises too. Blocks whose stored bound is below it are never decoded.

use super::Scratch;
use super::collector::Collector;
use super::phrase::{PhraseCounter, intersect};
use super::plan::Bm25;
use crate::text::index::{DocOrder, Postings};

pub(super) struct Staircase<'a, 'b> {
    pub(super) docs: &'a DocOrder,
    pub(super) bm25: Bm25,
    pub(super) weight: f32,
    /// The term, or the phrase's words, rarest first.
    pub(super) terms: &'b mut [Postings<'a>],
    pub(super) phrase: Option<PhraseCounter<'a>>,
}

impl Staircase<'_, '_> {
    pub(super) fn run(mut self, collector: &mut Collector<'_>, scratch: &mut Scratch) {
        let (mut from, mut least) = (0, 1);
        while let Some((span, bound)) = self.terms[0].next_span(from, least) {
            from = span.end;
            let (length, length_end) = self.docs.length_and_end(span.start);
            let norm = self.bm25.norm(length);
            least = self.least_frequency(least, norm, collector.threshold());
            if least == u32::MAX {
                return;
            }
            let tie = f64::from(Bm25::score(self.weight, least, norm));
            let needed = least + u32::from(!collector.admits(tie, (span.end <= length_end).then_some(span.start)));
            if needed > bound {
                continue;
            }

            let batch = &mut scratch.postings;
            batch.clear();
            intersect(self.terms, span, needed, batch, &mut scratch.frequencies);
            if collector.filters() {
                batch.refine(|_, doc, frequency| (frequency, collector.allows(doc)));
            }
            if let Some(phrase) = &mut self.phrase {
                phrase.count(self.terms, batch);
            }
            for (doc, frequency) in batch.iter() {
                if frequency >= least {
                    let score = Bm25::score(self.weight, frequency, self.bm25.norm(self.docs.length(doc)));
                    if score < collector.threshold() {
                        least = frequency.saturating_add(1);
                    } else {
                        collector.push(doc, score.into());
                    }
                }
            }
        }
    }

    /// The least frequency, from `least` up, that may reach `threshold`; `u32::MAX` if none can.
    #[inline]
    fn least_frequency(&self, least: u32, norm: f32, threshold: f32) -> u32 {
        let reaches = |frequency| Bm25::score(self.weight, frequency, norm) >= threshold;
        if reaches(least) {
            return least;
        }
        // Gallop, then bisect: `low` never reaches, and `high` does or is the limit.
        let (mut low, mut step) = (least, 1u32);
        let mut high = low.saturating_add(step);
        while high < u32::MAX && !reaches(high) {
            (low, step) = (high, step.saturating_mul(2));
            high = low.saturating_add(step);
        }
        while high - low > 1 {
            let middle = low.midpoint(high);
            *(if reaches(middle) { &mut high } else { &mut low }) = middle;
        }
        high
    }
}
