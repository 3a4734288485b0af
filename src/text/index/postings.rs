//! One term's docs and frequencies, in whichever of the two layouts suits its density.

use std::ops::Range;

use super::chunk::POSITION_LIMIT;
use super::dense::{self, DensePostings};
use super::sparse::{self, SparsePostings};
use super::{DocOrder, Occurrences, Piece, PieceBuilder, Record, TextIndex, positions};
use crate::codec::{ByteReader, Region, put_varint};
use crate::text::TextSettings;
use crate::{Error, Result};

/// A term in at least one doc of this many has four bits for every doc.
const DENSE_SHARE: u32 = 16;

fn is_dense(term_docs: u32, docs: u32) -> bool {
    term_docs >= (docs / DENSE_SHARE).max(16)
}

/// Where a term's postings lie in the body. Its positions follow them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct TermInfo {
    /// The number of rows that hold the term, deleted or not.
    pub(crate) rows: u32,
    offset: u64,
    postings_len: u32,
    positions_len: u64,
}

impl TermInfo {
    pub(crate) fn of(record: Record<'_>) -> Result<Self> {
        let info = Self::decode(&mut ByteReader::new(record.bytes))?;
        Ok(Self { offset: info.offset.saturating_add(record.payload), ..info })
    }

    #[inline]
    pub(crate) fn decode(bytes: &mut ByteReader<'_>) -> Result<Self> {
        let (rows, offset) = (bytes.varint32()?, bytes.varint()?);
        Ok(Self { rows, offset, postings_len: bytes.varint32()?, positions_len: bytes.varint()? })
    }

    pub(crate) fn encode(&self, out: &mut Vec<u8>) {
        for number in [self.rows.into(), self.offset, self.postings_len.into(), self.positions_len] {
            put_varint(out, number);
        }
    }

    pub(in crate::text) fn postings(&self) -> Range<u64> {
        self.offset..self.offset.saturating_add(self.postings_len.into())
    }

    pub(in crate::text) fn positions(&self) -> Range<u64> {
        self.postings().end..self.postings().end.saturating_add(self.positions_len)
    }
}

/// A doc and a position in it, packed so as to sort by both.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Occurrence(pub(super) u64);

impl Occurrence {
    #[inline]
    pub(super) fn new(doc: u32, position: u32) -> Self {
        Self(u64::from(doc) * u64::from(POSITION_LIMIT) + u64::from(position))
    }

    #[inline]
    pub(super) fn doc(self) -> u32 {
        (self.0 / u64::from(POSITION_LIMIT)) as u32
    }

    #[inline]
    pub(super) fn position(self) -> u32 {
        self.0 as u32 % POSITION_LIMIT
    }
}

/// Encodes the terms of one dictionary piece, with their postings as its payload.
pub(super) struct PieceEncoder<'a> {
    docs: &'a DocOrder,
    with_positions: bool,
    piece: PieceBuilder,
    payload: Vec<u8>,
    postings: Batch,
}

impl<'a> PieceEncoder<'a> {
    pub(super) fn new(settings: &TextSettings, docs: &'a DocOrder) -> Self {
        let (piece, postings) = (PieceBuilder::default(), Batch::default());
        Self { docs, with_positions: settings.positions, piece, payload: Vec::new(), postings }
    }

    /// `occurrences` are sorted. A term with none is left out.
    pub(super) fn add(&mut self, term: &[u8], occurrences: &[Occurrence]) -> Result<()> {
        if occurrences.is_empty() {
            return Ok(());
        }
        if u32::try_from(occurrences.len()).is_err() {
            return Err(Error::invalid("one file can index at most 2^32 occurrences of a word"));
        }
        self.postings.clear();
        let (docs, frequencies) = self.postings.spare(occurrences.len());
        let (mut rows, mut previous, mut frequency) = (0, u32::MAX, 0);
        for doc in occurrences.iter().map(|at| at.doc()) {
            frequency = if doc == previous { frequency + 1 } else { 1 };
            rows += usize::from(doc != previous);
            (docs[rows - 1], frequencies[rows - 1], previous) = (doc, frequency, doc);
        }
        let (docs, frequencies) = (&docs[..rows], &frequencies[..rows]);

        let offset = self.payload.len();
        if is_dense(rows as u32, self.docs.count()) {
            dense::encode(self.docs.count(), docs, frequencies, &mut self.payload);
        } else {
            sparse::encode(docs, frequencies, &mut self.payload);
        }
        let postings_end = self.payload.len();
        if self.with_positions {
            positions::encode(self.docs, occurrences, &mut self.payload);
        }
        let (postings_len, positions_len) =
            ((postings_end - offset) as u32, (self.payload.len() - postings_end) as u64);
        let info = TermInfo { rows: rows as u32, offset: offset as u64, postings_len, positions_len };
        self.piece.insert(term, |record| info.encode(record))
    }

    pub(super) fn finish(self) -> Option<Piece> {
        self.piece.finish(self.payload)
    }
}

/// Ascending docs, each with a value. The buffers only grow, so that loops can write past the end
/// and advance by a comparison's result instead of branching on it.
pub(in crate::text) struct Batch<T = u32> {
    docs: Vec<u32>,
    values: Vec<T>,
    len: usize,
}

impl<T> Default for Batch<T> {
    fn default() -> Self {
        Self { docs: Vec::new(), values: Vec::new(), len: 0 }
    }
}

impl<T: Copy + Default> Batch<T> {
    pub(in crate::text) fn len(&self) -> usize {
        self.len
    }

    pub(in crate::text) fn clear(&mut self) {
        self.len = 0;
    }

    pub(in crate::text) fn docs(&self) -> &[u32] {
        &self.docs[..self.len]
    }

    pub(in crate::text) fn iter(&self) -> impl Iterator<Item = (u32, T)> {
        self.docs().iter().copied().zip(self.values.iter().copied())
    }

    /// Room for `count` more entries, which [`Self::advance`] then adds.
    #[inline]
    pub(in crate::text) fn spare(&mut self, count: usize) -> (&mut [u32], &mut [T]) {
        let end = self.len + count;
        if self.docs.len() < end {
            self.docs.resize(end, 0);
            self.values.resize(end, T::default());
        }
        (&mut self.docs[self.len..end], &mut self.values[self.len..end])
    }

    #[inline]
    pub(in crate::text) fn advance(&mut self, count: usize) {
        self.len += count;
    }

    /// Appends the entries, of at most `most`, that come with `true`.
    #[inline(always)]
    pub(in crate::text) fn extend(&mut self, most: usize, entries: impl Iterator<Item = (u32, T, bool)>) {
        let (docs, values) = self.spare(most + 1);
        let mut kept = 0;
        for (doc, value, keep) in entries {
            (docs[kept], values[kept]) = (doc, value);
            kept += usize::from(keep);
        }
        self.len += kept;
    }

    /// Gives each entry a new value and says whether to keep it, from its place, doc and value.
    #[inline(always)]
    pub(in crate::text) fn refine(&mut self, mut update: impl FnMut(usize, u32, T) -> (T, bool)) {
        let (docs, values) = (&mut self.docs[..self.len], &mut self.values[..self.len]);
        let mut kept = 0;
        for at in 0..docs.len() {
            let (value, keep) = update(at, docs[at], values[at]);
            (docs[kept], values[kept]) = (docs[at], value);
            kept += usize::from(keep);
        }
        self.len = kept;
    }
}

/// Reads one term's postings. Calls are cheapest in ascending doc order, but may go back.
/// Damage that passed the checksum gives wrong docs, never a panic or an endless loop.
pub(in crate::text) enum Postings<'a> {
    Sparse(SparsePostings<'a>),
    Dense(DensePostings<'a>),
}

macro_rules! either {
    ($self:expr, $postings:ident => $call:expr) => {
        match $self {
            Self::Sparse($postings) => $call,
            Self::Dense($postings) => $call,
        }
    };
}

impl<'a> Postings<'a> {
    #[inline]
    pub(in crate::text) fn read(index: &TextIndex, body: Region<'a>, info: &TermInfo) -> Result<Self> {
        let (bytes, docs) = (ByteReader::new(body.read(info.postings())?), index.docs.count());
        Ok(if is_dense(info.rows, docs) {
            Self::Dense(DensePostings::new(bytes, docs)?)
        } else {
            Self::Sparse(SparsePostings::new(bytes, info.rows, docs)?)
        })
    }

    /// The next few docs from `from` on that may hold the term at least `least` times, and a bound
    /// on its frequency there. Decodes nothing.
    #[inline]
    pub(in crate::text) fn next_span(&mut self, from: u32, least: u32) -> Option<(Range<u32>, u32)> {
        either!(self, postings => postings.next_span(from, least))
    }

    /// No doc in `docs` holds the term more often than this.
    #[inline]
    pub(in crate::text) fn most_frequent(&mut self, docs: Range<u32>) -> u32 {
        either!(self, postings => postings.most_frequent(docs))
    }

    /// Appends the docs in `docs` that hold the term at least `least` times, with their frequencies.
    /// For dense postings, `docs` must start and end where lines or the docs do.
    #[inline]
    pub(in crate::text) fn collect(&mut self, docs: Range<u32>, least: u32, out: &mut Batch) {
        either!(self, postings => postings.collect(docs, least, out));
    }

    /// Sets `out` to the term's frequency in each of these ascending docs.
    #[inline]
    pub(in crate::text) fn frequencies(&mut self, docs: &[u32], out: &mut Vec<u32>) {
        out.clear();
        either!(self, postings => postings.frequencies(docs, out));
    }

    /// Sets `out` to the term's occurrences in each of these ascending docs, which all hold it.
    pub(in crate::text) fn locate(&mut self, docs: &[u32], out: &mut Vec<Occurrences>) {
        out.clear();
        either!(self, postings => postings.locate(docs, out));
    }

    /// Sets the bit of every doc that holds the term. `words` has whole lines.
    pub(in crate::text) fn mark(&mut self, words: &mut [u64]) {
        either!(self, postings => postings.mark(words));
    }

    /// How many blocks or lines there are, and how many times one has been read.
    pub(in crate::text) fn blocks(&self) -> (u32, u32) {
        either!(self, postings => postings.blocks())
    }
}

/// A frequency bound in a byte, where 255 stands for any frequency.
#[inline]
pub(super) fn narrow_bound(frequency: u32) -> u8 {
    frequency.min(255) as u8
}

#[inline]
pub(super) fn widen_bound(bound: u8) -> u32 {
    if bound == 255 { u32::MAX } else { bound.into() }
}

/// The first of `bounds`, from `from` on, that admits a frequency of `least`.
#[inline]
pub(super) fn first_admitting(bounds: &[u8], from: usize, least: u32) -> Option<usize> {
    let (least, rest) = (narrow_bound(least), bounds.get(from..)?);
    // Whole groups are passed over by a maximum, which vectorizes where a search does not.
    let skipped =
        32 * rest.as_chunks::<32>().0.iter().take_while(|group| group.iter().fold(0, |a, &b| a.max(b)) < least).count();
    rest[skipped..].iter().position(|&bound| bound >= least).map(|at| from + skipped + at)
}
