//! A sorted map from terms to records, cut in pieces so that a cold lookup reads one of them.
//!
//! ```text
//! head:  pieces | (term length, first term, payload length, piece length) for each piece
//! body:  every piece's payload | every piece
//! piece: FST length | FST from term to record offset | records
//! ```
//!
//! A payload holds whatever the piece's records point at. The FSTs are trusted: their bytes have
//! passed a checksum, and the `fst` crate may panic on others.

use std::ops::Range;

use fst::Automaton;
use fst::automaton::AlwaysMatch;
use fst::raw::{Node, Output};

use crate::codec::{BuiltIndex, ByteReader, Region, put_varint};
use crate::{Error, Result};

/// Makes pieces of about 30 KB.
pub(crate) const PIECE_TERMS: usize = 2048;

/// Encodes one piece.
pub(crate) struct PieceBuilder {
    first: Option<Vec<u8>>,
    fst: fst::MapBuilder<Vec<u8>>,
    records: Vec<u8>,
}

/// An encoded piece, for [`Dictionary::assemble`].
pub(crate) struct Piece {
    pub(super) first: Vec<u8>,
    payload: Vec<u8>,
    bytes: Vec<u8>,
}

impl PieceBuilder {
    pub(crate) fn new() -> Self {
        Self { first: None, fst: fst::MapBuilder::memory(), records: Vec::new() }
    }

    /// Adds a term, which must sort after the last, and returns the buffer to append its record to.
    pub(crate) fn insert(&mut self, term: &[u8]) -> Result<&mut Vec<u8>> {
        self.first.get_or_insert_with(|| term.to_vec());
        self.fst.insert(term, self.records.len() as u64).map_err(damaged)?;
        Ok(&mut self.records)
    }

    /// `None` if no term was added.
    pub(crate) fn finish(self, mut payload: Vec<u8>) -> Result<Option<Piece>> {
        let Some(first) = self.first else { return Ok(None) };
        let fst = self.fst.into_inner().map_err(damaged)?;
        let mut bytes = Vec::with_capacity(fst.len() + self.records.len() + 5);
        put_varint(&mut bytes, fst.len() as u64);
        bytes.extend(fst);
        bytes.extend(self.records);
        payload.shrink_to_fit();
        Ok(Some(Piece { first, payload, bytes }))
    }
}

fn damaged(error: fst::Error) -> Error {
    Error::corrupt(format!("term dictionary: {error}"))
}

/// What a dictionary holds for one term.
#[derive(Clone, Copy)]
pub(crate) struct Record<'a> {
    /// The record, then whatever follows it: records must show their own end.
    pub(crate) bytes: &'a [u8],
    /// Where the payload of the record's piece starts in the body.
    pub(crate) payload: u64,
}

struct PieceEntry {
    first: Box<[u8]>,
    payload: u64,
    range: Range<u64>,
}

/// The top index of a dictionary.
pub(crate) struct Dictionary {
    /// The first eight bytes of each piece's first term: most comparisons need no more.
    prefixes: Vec<u64>,
    pieces: Vec<PieceEntry>,
}

/// A number that sorts as the first eight bytes of `term` do.
#[inline]
pub(super) fn sort_prefix(term: &[u8]) -> u64 {
    (0..8).zip(term).fold(0, |prefix, (at, &byte)| prefix | u64::from(byte) << (56 - 8 * at))
}

impl Dictionary {
    /// Appends pieces, which must be in term order, to an index.
    pub(crate) fn assemble(pieces: impl IntoIterator<Item = Piece>, index: &mut BuiltIndex) {
        let (mut top, mut encoded) = (Vec::new(), Vec::new());
        for piece in pieces {
            put_varint(&mut top, piece.first.len() as u64);
            top.extend(piece.first);
            put_varint(&mut top, piece.payload.len() as u64);
            put_varint(&mut top, piece.bytes.len() as u64);
            index.body.push(piece.payload);
            encoded.push(piece.bytes);
        }
        put_varint(&mut index.head, encoded.len() as u64);
        index.head.extend(top);
        index.body.extend(encoded);
    }

    /// `start` is where the first payload lies in the body.
    pub(crate) fn decode(head: &mut ByteReader<'_>, start: u64) -> Result<Self> {
        let (mut pieces, mut payload, mut offset) = (Vec::new(), start, 0);
        for _ in 0..head.varint()? {
            let len = head.varint32()?;
            let first = head.take(len as usize)?.into();
            let (payload_len, piece_len) = (head.varint()?, u64::from(head.varint32()?));
            pieces.push(PieceEntry { first, payload, range: offset..offset + piece_len });
            (payload, offset) = (payload.saturating_add(payload_len), offset + piece_len);
        }
        for piece in &mut pieces {
            piece.range = piece.range.start.saturating_add(payload)..piece.range.end.saturating_add(payload);
        }
        Ok(Self { prefixes: pieces.iter().map(|piece| sort_prefix(&piece.first)).collect(), pieces })
    }

    /// How many pieces start at or before `term`.
    #[inline]
    fn pieces_up_to(&self, term: &[u8]) -> usize {
        let prefix = sort_prefix(term);
        let end = self.prefixes.partition_point(|&first| first <= prefix);
        if self.prefixes[..end].last() != Some(&prefix) {
            return end;
        }
        self.pieces[..end].partition_point(|piece| *piece.first <= *term)
    }

    /// The pieces that may hold terms starting with `prefix`.
    fn pieces_with(&self, prefix: &[u8]) -> &[PieceEntry] {
        let end = self.pieces_up_to(prefix);
        let more = self.pieces[end..].iter().take_while(|piece| piece.first.starts_with(prefix)).count();
        &self.pieces[end.saturating_sub(1)..end + more]
    }

    /// Wants what [`Self::get`] reads.
    pub(crate) fn want(&self, body: Region<'_>, term: &[u8]) {
        if let Some(piece) = self.pieces[..self.pieces_up_to(term)].last() {
            body.want(piece.range.clone());
        }
    }

    pub(crate) fn get<'a>(&self, body: Region<'a>, term: &[u8]) -> Result<Option<Record<'a>>> {
        let Some(piece) = self.pieces[..self.pieces_up_to(term)].last() else { return Ok(None) };
        let piece = OpenPiece::read(body, piece)?;
        Ok(piece.fst.get(term).map(|offset| piece.record(offset)))
    }

    /// Wants every piece that may hold terms starting with `prefix`.
    pub(crate) fn want_prefix(&self, body: Region<'_>, prefix: &[u8]) {
        self.pieces_with(prefix).iter().for_each(|piece| body.want(piece.range.clone()));
    }

    /// Fetches and checks every piece.
    pub(crate) fn read_all(&self, body: Region<'_>) -> Result<()> {
        self.want_prefix(body, &[]);
        body.ready()?;
        self.pieces.iter().try_for_each(|piece| body.read(piece.range.clone()).map(drop))
    }

    /// Visits, in order, the terms that `automaton` accepts. They must all start with `prefix`.
    pub(crate) fn search<'a>(
        &self,
        body: Region<'a>,
        prefix: &[u8],
        automaton: impl Automaton,
        mut visit: impl FnMut(&[u8], Record<'a>) -> Result<()>,
    ) -> Result<()> {
        for piece in self.pieces_with(prefix) {
            OpenPiece::read(body, piece)?.for_each(&automaton, &mut visit)?;
        }
        Ok(())
    }

    pub(crate) fn cursor<'a>(&'a self, body: Region<'a>) -> DictionaryCursor<'a> {
        DictionaryCursor { body, pieces: self.pieces.iter(), entries: Vec::new().into_iter() }
    }

    /// The size of the pieces, without their payloads.
    pub(crate) fn stored_bytes(&self) -> u64 {
        self.pieces.iter().map(|piece| piece.range.end - piece.range.start).sum()
    }

    pub(crate) fn resident_bytes(&self) -> usize {
        self.pieces.iter().map(|piece| size_of::<(u64, PieceEntry)>() + piece.first.len()).sum()
    }
}

struct OpenPiece<'a> {
    fst: fst::Map<&'a [u8]>,
    records: &'a [u8],
    payload: u64,
}

impl<'a> OpenPiece<'a> {
    #[inline]
    fn read(body: Region<'a>, piece: &PieceEntry) -> Result<Self> {
        let mut bytes = ByteReader::new(body.read(piece.range.clone())?);
        let fst_len = bytes.varint32()?;
        let fst = fst::Map::new(bytes.take(fst_len as usize)?).map_err(damaged)?;
        Ok(Self { fst, records: bytes.rest(), payload: piece.payload })
    }

    /// Visits the terms that `automaton` accepts. Unlike the `fst` crate's streams, this decodes no
    /// node that the automaton has already refused, which is most of them in a fuzzy search.
    fn for_each<A: Automaton>(
        &self,
        automaton: &A,
        visit: &mut impl FnMut(&[u8], Record<'a>) -> Result<()>,
    ) -> Result<()> {
        self.descend(self.fst.as_fst().root(), Output::zero(), &mut Vec::new(), (automaton, automaton.start()), visit)
    }

    /// Recurses once for each byte of a term, and the analyzer keeps terms short.
    fn descend<A: Automaton>(
        &self,
        node: Node<'_>,
        offset: Output,
        term: &mut Vec<u8>,
        (automaton, state): (&A, A::State),
        visit: &mut impl FnMut(&[u8], Record<'a>) -> Result<()>,
    ) -> Result<()> {
        if node.is_final() && automaton.is_match(&state) {
            visit(term, self.record(offset.cat(node.final_output()).value()))?;
        }
        for step in node.transitions() {
            let next = automaton.accept(&state, step.inp);
            if automaton.can_match(&next) {
                term.push(step.inp);
                self.descend(self.fst.as_fst().node(step.addr), offset.cat(step.out), term, (automaton, next), visit)?;
                term.pop();
            }
        }
        Ok(())
    }

    fn record(&self, offset: u64) -> Record<'a> {
        Record { bytes: self.records.get(offset as usize..).unwrap_or_default(), payload: self.payload }
    }
}

/// Most terms fit inline.
pub(crate) type TermBytes = smallvec::SmallVec<[u8; 24]>;

/// Reads a whole dictionary in order, one piece at a time.
pub(crate) struct DictionaryCursor<'a> {
    body: Region<'a>,
    pieces: std::slice::Iter<'a, PieceEntry>,
    entries: std::vec::IntoIter<(TermBytes, Record<'a>)>,
}

impl<'a> DictionaryCursor<'a> {
    #[inline]
    pub(super) fn next(&mut self) -> Result<Option<(TermBytes, Record<'a>)>> {
        while self.entries.len() == 0
            && let Some(piece) = self.pieces.next()
        {
            let mut entries = Vec::with_capacity(PIECE_TERMS);
            OpenPiece::read(self.body, piece)?.for_each(&AlwaysMatch, &mut |term, record| {
                entries.push((TermBytes::from_slice(term), record));
                Ok(())
            })?;
            self.entries = entries.into_iter();
        }
        Ok(self.entries.next())
    }
}
