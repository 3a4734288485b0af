//! Finds the docs that hold several terms, and how often they hold them as a phrase.

use std::ops::Range;

use fearless_simd::{Simd, dispatch};
use fearless_simd_macros::simd;

use super::plan::Phrase;
use crate::codec::simd::level;
use crate::text::index::{Batch, Occurrences, Positions, Postings};
use crate::text::phrase_frequency;

/// Appends the docs in `span` that may hold each of `terms` (rarest first) at least `least` times.
/// A doc's value bounds its least frequency; with one term it is the frequency.
#[inline]
pub(super) fn intersect(
    terms: &mut [Postings<'_>],
    span: Range<u32>,
    least: u32,
    out: &mut Batch,
    frequencies: &mut Vec<u32>,
) {
    let Some((lead, others)) = terms.split_first_mut() else { return };
    if let Postings::Dense(lead) = lead {
        // The others are commoner, so dense too.
        return lead.collect_with(span, least, out, |span, words| {
            for other in others.iter_mut() {
                if let Postings::Dense(other) = other {
                    other.keep_frequent(span, least, words);
                }
            }
        });
    }
    lead.collect(span, least, out);
    for other in others {
        other.frequencies(out.docs(), frequencies);
        out.refine(|at, _, frequency| (frequency.min(frequencies[at]), frequencies[at] >= least));
    }
}

/// One word of a phrase.
pub(super) struct Word<'a> {
    /// Its place among the phrase's words.
    place: usize,
    offset: u32,
    positions: Positions<'a>,
    /// Its occurrences in each doc of the batch.
    found: Vec<Occurrences>,
}

/// Checks positions.
pub(super) struct PhraseCounter<'a> {
    phrase: &'a Phrase,
    /// In the order of the postings that `count` is given.
    words: Vec<Word<'a>>,
}

impl<'a> PhraseCounter<'a> {
    /// Each of `words` is a place in the phrase and that word's positions.
    pub(super) fn new(phrase: &'a Phrase, words: Vec<(usize, Positions<'a>)>) -> Self {
        let word = |(place, positions): (usize, _)| Word {
            place,
            offset: phrase.words[place].1,
            positions,
            found: Vec::new(),
        };
        Self { phrase, words: words.into_iter().map(word).collect() }
    }

    /// Keeps the docs, which all hold every word, that hold the phrase, and gives them its frequency.
    pub(super) fn count(&mut self, terms: &mut [Postings<'_>], batch: &mut Batch) {
        if batch.len() == 0 {
            return;
        }
        for (word, postings) in self.words.iter_mut().zip(terms) {
            postings.locate(batch.docs(), &mut word.found);
            std::hint::black_box(word.found.iter().fold(0, |bits, &at| bits | word.positions.touch(at)));
        }
        if self.phrase.slop == 0 {
            return dispatch!(level(), simd => count_exact(simd, &self.words, batch));
        }
        let mut positions = vec![Vec::new(); self.words.len()];
        batch.refine(|at, _, _| {
            for word in &self.words {
                positions[word.place].clear();
                positions[word.place].extend(word.positions.iter(word.found[at]));
            }
            let frequency = phrase_frequency(&self.phrase.words, &positions, self.phrase.slop);
            (frequency, frequency > 0)
        });
    }
}

#[simd]
fn count_exact<S: Simd>(simd: S, words: &[Word<'_>], batch: &mut Batch) {
    let [lead, second, others @ ..] = words else { return };
    batch.refine(
        #[inline(always)]
        |at, _, _| {
            let mut frequency = 0;
            for position in lead.positions.iter(lead.found[at]) {
                // A start before the text wraps to a number that is no position.
                let start = position.wrapping_sub(lead.offset);
                let mut whole = second.positions.contains(simd, second.found[at], start.wrapping_add(second.offset));
                for word in others {
                    whole = whole && word.positions.contains(simd, word.found[at], start.wrapping_add(word.offset));
                }
                frequency += u32::from(whole);
            }
            (frequency, frequency > 0)
        },
    );
}
