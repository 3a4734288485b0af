//! A sorted map from terms to records, cut in pieces so that a cold lookup reads one of them.
//!
//! ```text
//! head:  pieces | (term length, first term, payload length, piece length) for each piece | terms in a block
//! body:  every piece's payload | every piece
//! ```
//!
//! A payload holds whatever the piece's records point at.

use std::ops::Range;

use super::piece::{BLOCK_TERMS, OpenPiece, Piece, Record, TermBytes, Terms};
use crate::codec::{BuiltIndex, ByteReader, Region, put_varint};
use crate::text::Automaton;
use crate::{Error, Result};

struct PieceEntry {
    first: Box<[u8]>,
    payload: u64,
    range: Range<u64>,
}

impl PieceEntry {
    #[inline]
    fn open<'a>(&self, body: Region<'a>) -> Result<OpenPiece<'a>> {
        OpenPiece::new(body.read(self.range.clone())?, self.payload)
    }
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
        index.head.push(BLOCK_TERMS as u8);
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
        if head.rest() != [BLOCK_TERMS as u8] {
            return Err(Error::corrupt("its term dictionary has an unknown layout; OPTIMIZE builds it again"));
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
        piece.open(body)?.get(term)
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
        automaton: &impl Automaton,
        mut visit: impl FnMut(&[u8], Record<'a>) -> Result<()>,
    ) -> Result<()> {
        for piece in self.pieces_with(prefix) {
            piece.open(body)?.search(automaton, &mut visit)?;
        }
        Ok(())
    }

    pub(crate) fn cursor<'a>(&'a self, body: Region<'a>) -> DictionaryCursor<'a> {
        DictionaryCursor { body, pieces: self.pieces.iter(), terms: OpenPiece::default().terms() }
    }

    /// The size of the pieces, without their payloads.
    pub(crate) fn stored_bytes(&self) -> u64 {
        self.pieces.iter().map(|piece| piece.range.end - piece.range.start).sum()
    }

    pub(crate) fn resident_bytes(&self) -> usize {
        self.pieces.iter().map(|piece| size_of::<(u64, PieceEntry)>() + piece.first.len()).sum()
    }
}

/// Reads a whole dictionary in order.
pub(crate) struct DictionaryCursor<'a> {
    body: Region<'a>,
    pieces: std::slice::Iter<'a, PieceEntry>,
    terms: Terms<'a>,
}

impl<'a> DictionaryCursor<'a> {
    #[inline]
    pub(super) fn next(&mut self) -> Result<Option<(TermBytes, Record<'a>)>> {
        while self.terms.is_done() {
            let Some(piece) = self.pieces.next() else { return Ok(None) };
            self.terms = piece.open(self.body)?.terms();
        }
        self.terms.next().map(Some)
    }
}
