//! Postings in bit-packed blocks of 128, for all but the commonest terms.
//!
//! ```text
//! with several blocks:  u32 last doc | u32 offset | u32 earlier occurrences | u8 frequency bound,
//!                       each as an array over the blocks; then the blocks
//! with one:             the block
//! block:                u8 doc bits | u8 frequency bits | doc gaps - 1 | frequencies - 1
//! ```
//!
//! Values are packed in four interleaved lanes. The last block is cut after its last used word.

use std::ops::Range;

use bitpacking::{BitPacker, BitPacker4x};

use super::postings::{first_admitting, narrow_bound, widen_bound};
use super::{Batch, Occurrences};
use crate::Result;
use crate::codec::ByteReader;

const BLOCK: usize = BitPacker4x::BLOCK_LEN;
const NO_BLOCK: usize = usize::MAX;

/// The bytes that the first `count` values of a packed block lie in.
fn packed_len(count: usize, bits: u8) -> usize {
    (count.div_ceil(4) * bits as usize).div_ceil(32) * 4 * count.min(4)
}

pub(super) fn encode(docs: &[u32], frequencies: &[u32], out: &mut Vec<u8>) {
    let packer = BitPacker4x::new();
    let blocks = if docs.len() > BLOCK { docs.len().div_ceil(BLOCK) } else { 0 };
    let table = out.len();
    out.resize(table + blocks * 13, 0);
    let (start, mut next_doc, mut occurrences) = (out.len(), 0, 0u32);
    for (number, (docs, frequencies)) in docs.chunks(BLOCK).zip(frequencies.chunks(BLOCK)).enumerate() {
        if blocks > 0 {
            let entry = [docs[docs.len() - 1], (out.len() - start) as u32, occurrences];
            for (array, value) in entry.into_iter().enumerate() {
                out[table + (array * blocks + number) * 4..][..4].copy_from_slice(&value.to_le_bytes());
            }
            out[table + 12 * blocks + number] = narrow_bound(frequencies.iter().fold(0, |a, &b| a.max(b)));
            occurrences += frequencies.iter().sum::<u32>();
        }
        let mut values = [[0; BLOCK]; 2];
        for (at, (&doc, &frequency)) in docs.iter().zip(frequencies).enumerate() {
            (values[0][at], values[1][at], next_doc) = (doc - next_doc, frequency - 1, doc + 1);
        }
        let bits = [packer.num_bits(&values[0]), packer.num_bits(&values[1])];
        out.extend(bits);
        let mut packed = [0; BLOCK * 4];
        for (values, bits) in values.iter().zip(bits) {
            packer.compress(values, &mut packed, bits);
            out.extend_from_slice(&packed[..packed_len(docs.len(), bits)]);
        }
    }
}

/// One decoded block. Docs past its end are `u32::MAX`.
struct Block {
    docs: [u32; BLOCK],
    /// One less than each frequency.
    repeats: [u32; BLOCK],
}

impl Block {
    /// How many docs are below `doc`, or 127 if all are.
    #[inline(always)]
    fn rank(&self, doc: u32) -> usize {
        let mut at = 0;
        for step in [64, 32, 16, 8, 4, 2, 1] {
            at = std::hint::select_unpredictable(self.docs[(at + step - 1) % BLOCK] < doc, at + step, at);
        }
        at % BLOCK
    }

    /// The places of the docs that lie in `docs`.
    #[inline]
    fn within(&self, docs: &Range<u32>) -> Range<usize> {
        let place = |doc| if self.docs[BLOCK - 1] < doc { BLOCK } else { self.rank(doc) };
        let start = place(docs.start);
        start..place(docs.end).max(start)
    }
}

pub(in crate::text) struct SparsePostings<'a> {
    /// The skip table, which is empty when there is one block.
    last_docs: &'a [[u8; 4]],
    offsets: &'a [[u8; 4]],
    occurrences: &'a [[u8; 4]],
    bounds: &'a [u8],
    data: &'a [u8],
    count: usize,
    doc_limit: u32,
    packer: BitPacker4x,
    block: Box<Block>,
    /// The blocks whose docs and whose frequencies are decoded.
    decoded: [usize; 2],
    /// Where the last search of the skip table ended.
    hint: usize,
    blocks_read: u32,
}

impl<'a> SparsePostings<'a> {
    #[inline]
    pub(super) fn new(mut bytes: ByteReader<'a>, count: u32, doc_limit: u32) -> Result<Self> {
        let count = count as usize;
        let blocks = if count > BLOCK { count.div_ceil(BLOCK) } else { 0 };
        Ok(Self {
            last_docs: bytes.arrays(blocks)?,
            offsets: bytes.arrays(blocks)?,
            occurrences: bytes.arrays(blocks)?,
            bounds: bytes.take(blocks)?,
            data: bytes.rest(),
            count,
            doc_limit,
            packer: BitPacker4x::new(),
            block: Box::new(Block { docs: [0; BLOCK], repeats: [0; BLOCK] }),
            decoded: [NO_BLOCK; 2],
            hint: 0,
            blocks_read: 0,
        })
    }

    fn block_count(&self) -> usize {
        self.count.div_ceil(BLOCK)
    }

    /// The doc after the last that the block may hold.
    #[inline]
    fn end_of(&self, block: usize) -> u32 {
        self.last_docs.get(block).map_or(self.doc_limit, |&last| u32::from_le_bytes(last).saturating_add(1))
    }

    #[inline]
    fn start_of(&self, block: usize) -> u32 {
        block.checked_sub(1).map_or(0, |previous| self.end_of(previous))
    }

    #[inline]
    fn bound_of(&self, block: usize) -> u32 {
        match self.bounds.get(block) {
            Some(&bound) => widen_bound(bound),
            None => self.data.get(1).and_then(|&bits| 1u32.checked_shl(bits.into())).unwrap_or(u32::MAX),
        }
    }

    /// The block that would hold `doc`, or the block count.
    #[inline]
    fn block_of(&mut self, doc: u32) -> usize {
        let before = |last: &[u8; 4]| u32::from_le_bytes(*last) < doc;
        let near = &self.last_docs[self.hint..];
        self.hint = if doc < self.start_of(self.hint) || near.get(4).is_some_and(before) {
            self.last_docs.partition_point(before)
        } else {
            self.hint + near.iter().take(4).filter(|last| before(last)).count()
        };
        self.hint
    }

    /// The blocks that may hold any of `docs`.
    #[inline]
    fn blocks_of(&mut self, docs: &Range<u32>) -> Range<usize> {
        let first = self.block_of(docs.start);
        let more = self.last_docs[first..].iter().take_while(|last| u32::from_le_bytes(**last) < docs.end - 1).count();
        first..(first + more + 1).min(self.block_count())
    }

    /// Decodes the block's docs (part 0) or frequencies (part 1), unless they are at hand.
    #[inline]
    fn load(&mut self, block: usize, part: usize) -> usize {
        let count = (self.count - block * BLOCK).min(BLOCK);
        if self.decoded[part] != block {
            self.decode(block, part, count);
        }
        count
    }

    fn decode(&mut self, block: usize, part: usize, count: usize) {
        self.decoded[part] = block;
        let offset = self.offsets.get(block).map_or(0, |&offset| u32::from_le_bytes(offset) as usize);
        let (bits, packed) = match self.data.get(offset..).and_then(<[u8]>::split_first_chunk::<2>) {
            Some((bits, rest)) if part == 0 => (bits[0].min(32), rest),
            Some((bits, rest)) => (bits[1].min(32), rest.get(packed_len(count, bits[0])..).unwrap_or_default()),
            None => (0, &[][..]),
        };
        let mut padded;
        let packed = if packed.len() < bits as usize * BLOCK / 8 {
            padded = [0; BLOCK * 4];
            padded[..packed.len()].copy_from_slice(packed);
            &padded
        } else {
            packed
        };
        if part == 0 {
            let previous = self.start_of(block).checked_sub(1);
            self.packer.decompress_strictly_sorted(previous, packed, &mut self.block.docs, bits);
            self.block.docs[count..].fill(u32::MAX);
            self.blocks_read += 1;
        } else {
            self.packer.decompress(packed, &mut self.block.repeats, bits);
        }
    }

    #[inline]
    pub(super) fn next_span(&mut self, from: u32, least: u32) -> Option<(Range<u32>, u32)> {
        let block = match self.block_of(from) {
            block if self.bounds.get(block).is_none_or(|&bound| widen_bound(bound) >= least) => block,
            block => first_admitting(self.bounds, block, least)?,
        };
        let span = from.max(self.start_of(block))..self.end_of(block).min(self.doc_limit);
        (block < self.block_count() && !span.is_empty()).then(|| (span, self.bound_of(block)))
    }

    /// Exact for a term so rare that its blocks reach far beyond `docs`.
    #[inline]
    pub(super) fn most_frequent(&mut self, docs: Range<u32>) -> u32 {
        let blocks = self.blocks_of(&docs);
        if blocks.len() != 1 {
            return blocks.map(|block| self.bound_of(block)).max().unwrap_or(0);
        }
        self.load(blocks.start, 0);
        self.load(blocks.start, 1);
        self.block.repeats[self.block.within(&docs)].iter().fold(0, |most, repeats| most.max(repeats.wrapping_add(1)))
    }

    /// Visits the docs in `docs`, with their frequencies less one, a block at a time. Passes over
    /// blocks in which no frequency reaches `least`.
    #[inline(always)]
    pub(in crate::text) fn for_each_block(
        &mut self,
        docs: Range<u32>,
        least: u32,
        mut visit: impl FnMut(&[u32], &[u32]),
    ) {
        for block in self.blocks_of(&docs) {
            if self.bound_of(block) >= least {
                let count = self.load(block, 0);
                self.load(block, 1);
                let whole = docs.start <= self.start_of(block) && self.end_of(block) <= docs.end;
                let places = if whole { 0..count } else { self.block.within(&docs) };
                visit(&self.block.docs[places.clone()], &self.block.repeats[places]);
            }
        }
    }

    pub(super) fn collect(&mut self, docs: Range<u32>, least: u32, out: &mut Batch) {
        self.for_each_block(docs, least, |docs, repeats| {
            let frequencies = repeats.iter().map(|repeats| repeats.wrapping_add(1));
            if least > 1 {
                return out.extend(
                    docs.len(),
                    docs.iter().zip(frequencies).map(|(&doc, count)| (doc, count, count >= least)),
                );
            }
            let spare = out.spare(docs.len());
            spare.0.copy_from_slice(docs);
            spare.1.iter_mut().zip(frequencies).for_each(|(slot, frequency)| *slot = frequency);
            out.advance(docs.len());
        });
    }

    /// Visits each block that may hold some of the ascending `docs`, decoded, with its number and
    /// the places in `docs` that it covers.
    #[inline(always)]
    fn for_each_probed(&mut self, docs: &[u32], mut visit: impl FnMut(&Block, usize, Range<usize>)) {
        let mut start = 0;
        while let Some(&doc) = docs.get(start) {
            let block = self.block_of(doc);
            if block >= self.block_count() {
                return;
            }
            let block_end = self.end_of(block);
            let end = match docs.last() {
                Some(&last) if last < block_end => docs.len(),
                _ => start + 1 + docs[start + 1..].iter().take_while(|&&doc| doc < block_end).count(),
            };
            self.load(block, 0);
            self.load(block, 1);
            visit(&self.block, block, start..end);
            start = end;
        }
    }

    pub(super) fn frequencies(&mut self, docs: &[u32], out: &mut Vec<u32>) {
        out.resize(docs.len(), 0);
        self.for_each_probed(docs, |block, _, places| {
            let (docs, out) = (&docs[places.clone()], &mut out[places]);
            if docs.len() > 2 * BLOCK {
                // The shorter list leads.
                for at in block.within(&(docs[0]..docs[docs.len() - 1].saturating_add(1))) {
                    if let Ok(place) = docs.binary_search(&block.docs[at]) {
                        out[place] = block.repeats[at].wrapping_add(1);
                    }
                }
                return;
            }
            for (&doc, frequency) in docs.iter().zip(out) {
                let at = block.rank(doc);
                *frequency =
                    std::hint::select_unpredictable(block.docs[at] == doc, block.repeats[at].wrapping_add(1), 0);
            }
        });
    }

    pub(super) fn locate(&mut self, docs: &[u32], out: &mut Vec<Occurrences>) {
        out.resize(docs.len(), Occurrences::default());
        let earlier = self.occurrences;
        self.for_each_probed(docs, |block, number, places| {
            let first = earlier.get(number).map_or(0, |&first| u32::from_le_bytes(first));
            let mut firsts = [0; BLOCK];
            let needed = block.rank(docs[places.end - 1]) + 1;
            firsts[..needed].iter_mut().zip(&block.repeats).fold(first, |first, (slot, repeats)| {
                *slot = first;
                first.wrapping_add(repeats.wrapping_add(1))
            });
            for place in places {
                let at = block.rank(docs[place]);
                out[place] = Occurrences { first: firsts[at], count: block.repeats[at].wrapping_add(1) };
            }
        });
    }

    pub(super) fn mark(&mut self, words: &mut [u64]) {
        for block in 0..self.block_count() {
            let count = self.load(block, 0);
            // Neighbours often share a word, and a store would stall the next load; the halves do not.
            let (low, high) = self.block.docs[..count].split_at(count / 2);
            let pairs = low.iter().zip(high).flat_map(|(low, high)| [low, high]);
            pairs.chain(high.get(low.len())).for_each(|&doc| {
                if let Some(word) = words.get_mut(doc as usize / 64) {
                    *word |= 1 << (doc % 64);
                }
            });
        }
    }

    pub(super) fn blocks(&self) -> (u32, u32) {
        (self.block_count() as u32, self.blocks_read)
    }
}
