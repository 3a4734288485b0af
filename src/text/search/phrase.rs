//! Finds the docs that hold several terms, and how often they hold them as a phrase.

use std::ops::Range;

use fearless_simd::prelude::*;
use fearless_simd::{dispatch, u8x16, u32x16};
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
    if let (Postings::Dense(lead), [_, ..]) = (&mut *lead, &*others) {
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
                word.positions.append(word.found[at], &mut positions[word.place]);
            }
            let frequency = phrase_frequency(&self.phrase.words, &positions, self.phrase.slop);
            (frequency, frequency > 0)
        });
    }
}

#[simd]
fn count_exact<S: Simd>(simd: S, words: &[Word<'_>], batch: &mut Batch) {
    let mut buffers = Default::default();
    batch.refine(
        #[inline(always)]
        |at, _, _| {
            let frequency = match count_in_short_doc(simd, words, at) {
                Some(frequency) => frequency,
                None => count_in_any_doc(simd, words, at, &mut buffers),
            };
            (frequency, frequency > 0)
        },
    );
}

/// Compares stored bytes as they lie. `None` unless every word's positions fit one vector.
#[inline(always)]
fn count_in_short_doc<S: Simd>(simd: S, words: &[Word<'_>], at: usize) -> Option<u32> {
    let (lead, others) = words.split_first()?;
    let starts = &lead.positions.lanes(lead.found[at])?[..lead.found[at].count as usize];
    // A bit for each position of the lead, cleared once the phrase is known not to be there.
    let mut possible = (1u32 << starts.len()) - 1;
    for word in others {
        let lanes = u8x16::load_array_ref(simd, word.positions.lanes(word.found[at])?);
        let (used, distance) = ((1 << word.found[at].count) - 1, word.offset.wrapping_sub(lead.offset));
        for (bit, &start) in starts.iter().enumerate() {
            let position = u32::from(start).wrapping_add(distance);
            let missing = (lanes.simd_eq(position as u8).to_bitmask() & used == 0) | (position > 0xff);
            possible &= !(u32::from(missing) << bit);
        }
    }
    Some(possible.count_ones())
}

#[inline(always)]
fn count_in_any_doc<S: Simd>(
    simd: S,
    words: &[Word<'_>],
    at: usize,
    (starts, positions): &mut (Vec<u32>, Vec<u32>),
) -> u32 {
    let Some((lead, others)) = words.split_first() else { return 0 };
    starts.clear();
    lead.positions.append(lead.found[at], starts);
    for word in others {
        // A position before the text's start is none.
        starts.retain(|&start| start.saturating_add(word.offset) >= lead.offset);
        if starts.is_empty() {
            break;
        }
        positions.clear();
        word.positions.append(word.found[at], positions);
        positions.resize((positions.len() + 1).next_multiple_of(16), u32::MAX);
        let (mut groups, mut kept) = (positions.as_chunks::<16>().0, 0);
        for place in 0..starts.len() {
            let position = starts[place].saturating_add(word.offset) - lead.offset;
            while groups[0][15] < position {
                groups = &groups[1..];
            }
            starts[kept] = starts[place];
            kept += usize::from(u32x16::load_array_ref(simd, &groups[0]).simd_eq(position).any_true());
        }
        starts.truncate(kept);
    }
    starts.len() as u32
}
