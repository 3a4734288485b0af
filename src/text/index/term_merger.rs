//! Walks several dictionaries as one, for merging indexes and term runs.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::collections::binary_heap::PeekMut;

use rayon::iter::{ParallelBridge, ParallelIterator};

use super::dictionary::{DictionaryCursor, sort_prefix};
use super::piece::{PIECE_TERMS, Piece, Record, TermBytes};
use crate::Result;

/// One term, and its record in each dictionary that has it, by that dictionary's number.
pub(crate) type MergedTerm<'a> = (TermBytes, smallvec::SmallVec<[(usize, Record<'a>); 2]>);

/// Walks several dictionaries together, in term order, yielding a piece's worth of terms at a time.
pub(crate) struct TermMerger<'a> {
    cursors: Vec<(DictionaryCursor<'a>, Record<'a>)>,
    least_first: BinaryHeap<Reverse<(u64, TermBytes, usize)>>,
}

impl<'a> TermMerger<'a> {
    pub(crate) fn new(cursors: impl IntoIterator<Item = DictionaryCursor<'a>>) -> Result<Self> {
        let mut merger = Self { cursors: Vec::new(), least_first: BinaryHeap::new() };
        for (number, mut cursor) in cursors.into_iter().enumerate() {
            let mut current = Record { bytes: &[], payload: 0 };
            if let Some((term, record)) = cursor.next()? {
                merger.least_first.push(Reverse((sort_prefix(&term), term, number)));
                current = record;
            }
            merger.cursors.push((cursor, current));
        }
        Ok(merger)
    }

    fn next_terms(&mut self) -> Result<Vec<MergedTerm<'a>>> {
        let mut terms: Vec<MergedTerm<'a>> = Vec::new();
        while let Some(mut least) = self.least_first.peek_mut() {
            let Reverse((_, ref term, number)) = *least;
            let (cursor, current) = &mut self.cursors[number];
            let full = terms.len() == PIECE_TERMS;
            match terms.last_mut() {
                Some(last) if last.0 == *term => last.1.push((number, *current)),
                _ if full => break,
                _ => terms.push((term.clone(), smallvec::smallvec![(number, *current)])),
            }
            match cursor.next()? {
                Some((term, record)) => (*least, *current) = (Reverse((sort_prefix(&term), term, number)), record),
                None => drop(PeekMut::pop(least)),
            }
        }
        Ok(terms)
    }

    /// Encodes each run of terms as a piece, on the rayon pool, and returns the pieces in order.
    pub(crate) fn into_pieces(
        mut self,
        encode: impl Fn(Vec<MergedTerm<'a>>) -> Result<Option<Piece>> + Sync,
    ) -> Result<Vec<Piece>> {
        let first = self.next_terms()?;
        if self.least_first.is_empty() {
            return Ok(encode(first)?.into_iter().collect());
        }
        let rest = std::iter::from_fn(|| match self.next_terms() {
            Ok(terms) if terms.is_empty() => None,
            terms => Some(terms),
        });
        let runs = std::iter::once(Ok(first)).chain(rest);
        let mut pieces: Vec<Piece> =
            runs.par_bridge().filter_map(|terms| terms.and_then(&encode).transpose()).collect::<Result<_>>()?;
        pieces.sort_unstable_by(|a, b| a.first.cmp(&b.first));
        Ok(pieces)
    }
}
