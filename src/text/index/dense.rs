//! Postings of the commonest terms: four bits of frequency for every doc, in lines of 128 docs.
//!
//! ```text
//! 64 bytes of nibbles | u8 frequency bound | u32 earlier occurrences | u32 earlier escapes,
//! each as an array over the lines; then a u32 for each escape and one more
//! ```
//!
//! Byte `i` of a line holds doc `i` in its low nibble and doc `64 + i` in its high one, so one load
//! and two shuffles score the line. A nibble of 15 is an escape: the last array has the running sum
//! of what the escapes' frequencies exceed 15 by.

use std::ops::Range;

use fearless_simd::prelude::*;
use fearless_simd::{dispatch, mask8x64, u8x16, u8x64};
use fearless_simd_macros::simd;

use super::postings::{first_admitting, narrow_bound, widen_bound};
use super::{Batch, Occurrences};
use crate::Result;
use crate::codec::ByteReader;
use crate::codec::simd::level;

pub(in crate::text) const LINE_DOCS: u32 = 128;
const ESCAPE: u8 = 15;
/// The most lines in a span.
const SPAN_LINES: usize = 16;

type Line = [u8; 64];

#[inline(always)]
fn nibble_place(doc: u32) -> (usize, u32) {
    ((doc / LINE_DOCS * 64 + doc % 64) as usize, (doc / 16) & 4)
}

fn lines_of(docs: &Range<u32>) -> Range<usize> {
    (docs.start / LINE_DOCS) as usize..docs.end.div_ceil(LINE_DOCS) as usize
}

pub(super) fn encode(doc_limit: u32, docs: &[u32], frequencies: &[u32], out: &mut Vec<u8>) {
    let lines = doc_limit.div_ceil(LINE_DOCS) as usize;
    let start = out.len();
    out.resize(start + lines * 65, 0);
    let (nibbles, bounds) = out[start..].split_at_mut(lines * 64);
    let (mut occurrences, mut escapes, mut excess) = (vec![0; lines], vec![0; lines], vec![0]);
    for (&doc, &frequency) in docs.iter().zip(frequencies) {
        let ((byte, shift), line) = (nibble_place(doc), (doc / LINE_DOCS) as usize);
        nibbles[byte] |= (frequency.min(ESCAPE.into()) as u8) << shift;
        bounds[line] = bounds[line].max(narrow_bound(frequency));
        occurrences[line] += frequency;
        if let Some(more) = frequency.checked_sub(ESCAPE.into()) {
            escapes[line] += 1;
            excess.push(excess[excess.len() - 1] + more);
        }
    }
    for counts in [occurrences, escapes] {
        let earlier = counts.into_iter().scan(0, |sum: &mut u32, count| Some(std::mem::replace(sum, *sum + count)));
        out.extend(earlier.flat_map(u32::to_le_bytes));
    }
    out.extend(excess.into_iter().flat_map(u32::to_le_bytes));
}

/// The nibbles of a line's first and last 64 docs.
#[inline(always)]
fn halves<S: Simd>(simd: S, line: &Line) -> [u8x64<S>; 2] {
    let bytes = u8x64::load_array_ref(simd, line);
    [bytes & 15, bytes >> 4]
}

#[inline(always)]
fn number(numbers: &[[u8; 4]], at: usize) -> u32 {
    numbers.get(at).map_or(0, |&bytes| u32::from_le_bytes(bytes))
}

pub(in crate::text) struct DensePostings<'a> {
    lines: &'a [Line],
    bounds: &'a [u8],
    occurrences: &'a [[u8; 4]],
    escapes: &'a [[u8; 4]],
    excess: &'a [[u8; 4]],
    doc_limit: u32,
    lines_read: u32,
}

impl<'a> DensePostings<'a> {
    pub(super) fn new(mut bytes: ByteReader<'a>, doc_limit: u32) -> Result<Self> {
        let lines = doc_limit.div_ceil(LINE_DOCS) as usize;
        Ok(Self {
            lines: bytes.arrays(lines)?,
            bounds: bytes.take(lines)?,
            occurrences: bytes.arrays(lines)?,
            escapes: bytes.arrays(lines)?,
            excess: bytes.rest().as_chunks().0,
            doc_limit,
            lines_read: 0,
        })
    }

    fn read_lines(&mut self, docs: &Range<u32>) -> &'a [Line] {
        let lines = self.lines.get(lines_of(docs)).unwrap_or_default();
        self.lines_read += lines.len() as u32;
        lines
    }

    /// The frequency in `doc`, or 15 if it is more.
    #[inline(always)]
    pub(in crate::text) fn nibble(&self, doc: u32) -> u8 {
        let (byte, shift) = nibble_place(doc);
        self.lines.as_flattened().get(byte).map_or(0, |byte| byte >> shift & 15)
    }

    /// What the escapes in `doc`'s line add to the occurrences before it, and to its own if it is one.
    #[inline(always)]
    fn excess<S: Simd>(&self, simd: S, doc: u32) -> (u32, u32) {
        let line = (doc / LINE_DOCS) as usize;
        let Some(nibbles) = self.lines.get(line) else { return (0, 0) };
        let [low, high] = halves(simd, nibbles);
        let escaped =
            u128::from(high.simd_eq(ESCAPE).to_bitmask()) << 64 | u128::from(low.simd_eq(ESCAPE).to_bitmask());
        let first = number(self.escapes, line) as usize;
        let own = first + (escaped & ((1 << (doc % LINE_DOCS)) - 1)).count_ones() as usize;
        let next = own + (escaped >> (doc % LINE_DOCS) & 1) as usize;
        let (first, own, next) = (number(self.excess, first), number(self.excess, own), number(self.excess, next));
        (own.wrapping_sub(first), next.wrapping_sub(own))
    }

    #[inline(always)]
    fn frequency<S: Simd>(&self, simd: S, doc: u32) -> u32 {
        match self.nibble(doc) {
            ESCAPE => self.excess(simd, doc).1.saturating_add(ESCAPE.into()),
            nibble => nibble.into(),
        }
    }

    #[inline]
    pub(super) fn next_span(&self, from: u32, least: u32) -> Option<(Range<u32>, u32)> {
        let first = first_admitting(self.bounds, from.div_ceil(LINE_DOCS) as usize, least)?;
        // Spans start short, so that a search has a threshold before it takes a long one.
        let admitting = self.bounds[first..].iter().take(SPAN_LINES.min(first / 2 + 1));
        let admitting = admitting.take_while(|&&bound| bound >= narrow_bound(least));
        let (lines, bound) = admitting.fold((0, 0), |(lines, most), &bound| (lines + 1, bound.max(most)));
        let start = first as u32 * LINE_DOCS;
        Some((start..self.doc_limit.min(start + lines * LINE_DOCS), widen_bound(bound)))
    }

    #[inline]
    pub(super) fn most_frequent(&self, docs: Range<u32>) -> u32 {
        widen_bound(self.bounds.get(lines_of(&docs)).unwrap_or_default().iter().fold(0, |a, &b| a.max(b)))
    }

    /// Clears the bit, in `words`, of each doc in `docs` whose nibble shows a frequency below `least`.
    pub(in crate::text) fn keep_frequent(&mut self, docs: &Range<u32>, least: u32, words: &mut [u64]) {
        let lines = self.read_lines(docs);
        dispatch!(level(), simd => keep_at_least(simd, lines, least.min(ESCAPE.into()) as u8, words));
    }

    pub(super) fn collect(&mut self, docs: Range<u32>, least: u32, out: &mut Batch) {
        if least <= ESCAPE.into() {
            return self.collect_with(docs, least, out, |_, _| {});
        }
        let lines = self.read_lines(&docs);
        dispatch!(level(), simd => collect_escapes(simd, self, lines, docs.start, least, out));
    }

    /// As `collect`, among the docs whose bits `narrow` leaves set.
    #[inline]
    pub(in crate::text) fn collect_with(
        &mut self,
        docs: Range<u32>,
        least: u32,
        out: &mut Batch,
        mut narrow: impl FnMut(&Range<u32>, &mut [u64]),
    ) {
        const SPAN_DOCS: u32 = SPAN_LINES as u32 * LINE_DOCS;
        for start in docs.clone().step_by(SPAN_DOCS as usize) {
            let span = start..docs.end.min(start + SPAN_DOCS);
            let words = &mut [u64::MAX; SPAN_LINES * 2][..lines_of(&span).len() * 2];
            self.keep_frequent(&span, least, words);
            narrow(&span, words);
            dispatch!(level(), simd => collect_bits(simd, self, words, start, least, out));
        }
    }

    pub(super) fn frequencies(&self, docs: &[u32], out: &mut Vec<u32>) {
        out.resize(docs.len(), 0);
        dispatch!(level(), simd => frequencies(simd, self, docs, out));
    }

    pub(super) fn locate(&self, docs: &[u32], out: &mut Vec<Occurrences>) {
        out.resize(docs.len(), Occurrences::default());
        dispatch!(level(), simd => locate(simd, self, docs, out));
    }

    pub(super) fn mark(&mut self, words: &mut [u64]) {
        let lines = self.read_lines(&(0..self.doc_limit));
        dispatch!(level(), simd => mark_present(simd, lines, words));
    }

    /// Adds `points[nibble]` to the sum of each doc in `docs`, saturating. With `required`, a doc
    /// that lacks the term or whose sum is 0 gets a sum of 0.
    pub(in crate::text) fn add_points(
        &mut self,
        docs: &Range<u32>,
        points: &[u8; 16],
        required: bool,
        sums: &mut [u8],
    ) {
        let lines = self.read_lines(docs);
        dispatch!(level(), simd => add_points(simd, lines, points, required, sums));
    }

    pub(super) fn blocks(&self) -> (u32, u32) {
        (self.lines.len() as u32, self.lines_read)
    }
}

#[simd]
fn keep_at_least<S: Simd>(simd: S, lines: &[Line], least: u8, words: &mut [u64]) {
    for (line, words) in lines.iter().zip(words.as_chunks_mut::<2>().0) {
        let [low, high] = halves(simd, line);
        words[0] &= low.simd_ge(least).to_bitmask();
        words[1] &= high.simd_ge(least).to_bitmask();
    }
}

#[simd]
fn mark_present<S: Simd>(simd: S, lines: &[Line], words: &mut [u64]) {
    for (line, words) in lines.iter().zip(words.as_chunks_mut::<2>().0) {
        let [low, high] = halves(simd, line);
        words[0] |= low.simd_ne(0).to_bitmask();
        words[1] |= high.simd_ne(0).to_bitmask();
    }
}

#[simd]
fn add_points<S: Simd>(simd: S, lines: &[Line], points: &[u8; 16], required: bool, sums: &mut [u8]) {
    let (points, zero) = (u8x64::block_splat(u8x16::load_array_ref(simd, points)), u8x64::splat(simd, 0));
    for (line, sums) in lines.iter().zip(sums.as_chunks_mut::<64>().0.as_chunks_mut::<2>().0) {
        for (nibbles, sums) in halves(simd, line).into_iter().zip(sums) {
            let before = u8x64::load_array_ref(simd, sums);
            let after = before.saturating_add(points.swizzle_dyn_within_blocks(nibbles));
            if required { before.min(nibbles).simd_eq(0).select(zero, after) } else { after }.store_array(sums);
        }
    }
}

/// Appends those of the docs, `start` plus the number of each set bit, that hold the term `least` times.
#[simd]
fn collect_bits<S: Simd>(
    simd: S,
    postings: &DensePostings<'_>,
    words: &[u64],
    start: u32,
    least: u32,
    out: &mut Batch,
) {
    let (docs, frequencies) = out.spare(words.len() * 64 + 4);
    let mut len = 0;
    for (start, &(mut word)) in (start..).step_by(64).zip(words) {
        let end = len + word.count_ones() as usize;
        // Four at a time, writing past the end, so that the loop's length is easier to predict.
        for at in (len..end).step_by(4) {
            for slot in &mut docs[at..at + 4] {
                *slot = start + word.trailing_zeros();
                word &= word.wrapping_sub(1);
            }
        }
        len = end;
    }
    let mut kept = 0;
    for at in 0..len {
        let frequency = postings.frequency(simd, docs[at]);
        (docs[kept], frequencies[kept]) = (docs[at], frequency);
        kept += usize::from(frequency >= least);
    }
    out.advance(kept);
}

/// Appends the docs of `lines`, which begin at `start`, whose frequency is an escape and at least `least`.
#[simd]
fn collect_escapes<S: Simd>(
    simd: S,
    postings: &DensePostings<'_>,
    lines: &[Line],
    start: u32,
    least: u32,
    out: &mut Batch,
) {
    let first = number(postings.escapes, (start / LINE_DOCS) as usize) as usize;
    let mut sums = postings.excess.get(first..).unwrap_or_default().windows(2);
    let (docs, frequencies) = out.spare(lines.len() * LINE_DOCS as usize + 1);
    let mut kept = 0;
    for (start, line) in (start..).step_by(LINE_DOCS as usize).zip(lines) {
        for (start, half) in [start, start + 64].into_iter().zip(halves(simd, line)) {
            let mut escaped = half.simd_eq(ESCAPE).to_bitmask();
            for sums in sums.by_ref().take(escaped.count_ones() as usize) {
                let frequency = number(sums, 1).wrapping_sub(number(sums, 0)).wrapping_add(ESCAPE.into());
                (docs[kept], frequencies[kept]) = (start + escaped.trailing_zeros(), frequency);
                kept += usize::from(frequency >= least);
                escaped &= escaped - 1;
            }
        }
    }
    out.advance(kept);
}

#[simd]
fn frequencies<S: Simd>(simd: S, postings: &DensePostings<'_>, docs: &[u32], out: &mut [u32]) {
    for (&doc, frequency) in docs.iter().zip(out) {
        *frequency = postings.frequency(simd, doc);
    }
}

#[simd]
fn locate<S: Simd>(simd: S, postings: &DensePostings<'_>, docs: &[u32], out: &mut [Occurrences]) {
    let zero = u8x64::splat(simd, 0);
    for (&doc, out) in docs.iter().zip(out) {
        let line = (doc / LINE_DOCS) as usize;
        let (Some(nibbles), Some(&bound)) = (postings.lines.get(line), postings.bounds.get(line)) else { return };
        let ([low, high], before) = (halves(simd, nibbles), (1u128 << (doc % LINE_DOCS)) - 1);
        let earlier = mask8x64::from_bitmask(simd, before as u64).select(low, zero)
            + mask8x64::from_bitmask(simd, (before >> 64) as u64).select(high, zero);
        // Eight nibbles add up to less than a byte holds.
        let (left, right) = earlier.split();
        let (left, right) = (left + right).split();
        let earlier = u32::from((left + right).pairwise_widening_add().reduce_sum());
        let excess = if bound > ESCAPE { postings.excess(simd, doc) } else { (0, 0) };
        let first = number(postings.occurrences, line).wrapping_add(earlier).wrapping_add(excess.0);
        *out = Occurrences { first, count: excess.1.wrapping_add(postings.nibble(doc).into()) };
    }
}
