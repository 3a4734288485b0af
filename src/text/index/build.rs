//! Inverts analyzed rows into an index.
//!
//! Tokens are dealt, in doc order, to the dictionary piece that will hold their term. Each piece
//! then sorts and encodes its share alone, so both passes stay in cache and use every core.

use rayon::prelude::*;

use super::chunk::{Interner, POSITION_LIMIT, Terms};
use super::dictionary::sort_prefix;
use super::postings::{Occurrence, PieceEncoder};
use super::{Dictionary, DocOrder, PIECE_TERMS, Piece, TextChunk, TextTotals};
use crate::Result;
use crate::codec::BuiltIndex;
use crate::text::TextSettings;

/// Where the term's place in its piece lies in a dealt token; the occurrence is below it.
const TERM_SHIFT: u32 = (super::docs::MAX_DOCS as u64 * POSITION_LIMIT as u64).ilog2();
const _: () = assert!(TERM_SHIFT + PIECE_TERMS.ilog2() <= u64::BITS);

/// Indexes the chunks' rows, in order. Runs on the rayon pool.
pub(crate) fn build_text_index(
    settings: &TextSettings,
    mut chunks: Vec<TextChunk>,
) -> Result<(BuiltIndex, TextTotals)> {
    let shapes: Vec<_> = chunks.iter().flat_map(|chunk| &chunk.shapes).copied().collect();
    let (docs, row_of_doc) = DocOrder::of(&shapes)?;
    let (terms, sorted) = number_terms(&mut chunks);
    let dealt = deal(chunks, &docs, &row_of_doc, sorted.len().div_ceil(PIECE_TERMS));

    let encode = |(ids, shares): (&[u32], Vec<Vec<u64>>)| {
        let (occurrences, ends) = sort_by_term(shares, ids.len());
        let (mut piece, mut start) = (PieceEncoder::new(settings, &docs), 0);
        for (&id, end) in ids.iter().zip(ends) {
            piece.add(terms.get(id), &occurrences[start..end])?;
            start = end;
        }
        Ok(piece.finish())
    };
    let pieces = sorted.par_chunks(PIECE_TERMS).zip(dealt).with_max_len(1).map(encode).collect::<Result<Vec<_>>>()?;
    Ok(assemble(settings, &docs, &row_of_doc, pieces.into_iter().flatten()))
}

pub(super) fn assemble(
    settings: &TextSettings,
    docs: &DocOrder,
    row_of_doc: &[u32],
    pieces: impl IntoIterator<Item = Piece>,
) -> (BuiltIndex, TextTotals) {
    let mut head = vec![u8::from(settings.positions)];
    let row_map = docs.encode(row_of_doc, &mut head);
    let mut index = BuiltIndex { head, body: vec![row_map] };
    Dictionary::assemble(pieces, &mut index);
    (index, docs.totals())
}

/// Renumbers every token by its term's rank. Returns all terms, and their ids in rank order.
fn number_terms(chunks: &mut [TextChunk]) -> (Terms, Vec<u32>) {
    let mut interner = Interner::default();
    let mut ids_of = |terms: &Terms| (0..terms.len() as u32).map(|id| interner.intern(terms.get(id))).collect();
    let ids: Vec<Vec<u32>> = chunks.iter().map(|chunk| ids_of(&chunk.terms)).collect();
    let Interner { terms, .. } = interner;

    let mut keys: Vec<_> = (0..terms.len() as u32).map(|id| (sort_prefix(terms.get(id)), id)).collect();
    keys.par_sort_unstable_by(|a, b| a.0.cmp(&b.0).then_with(|| terms.get(a.1).cmp(terms.get(b.1))));
    let sorted: Vec<u32> = keys.into_iter().map(|key| key.1).collect();
    let mut ranks = vec![0; sorted.len()];
    (0..).zip(&sorted).for_each(|(rank, &id)| ranks[id as usize] = rank);

    chunks.par_iter_mut().zip(ids).for_each(|(chunk, mut ids)| {
        ids.iter_mut().for_each(|id| *id = ranks[*id as usize]);
        chunk.renumber(&ids);
    });
    (terms, sorted)
}

/// For each piece, its tokens in doc order, as one share from each run of docs.
fn deal(chunks: Vec<TextChunk>, docs: &DocOrder, row_of_doc: &[u32], pieces: usize) -> Vec<Vec<Vec<u64>>> {
    let places: Vec<(u32, u32)> = (0..)
        .zip(&chunks)
        .flat_map(|(number, chunk)| (0..chunk.shapes.len() as u32).map(move |row| (number, row)))
        .collect();

    // Long enough that a share is worth its allocation; short enough that its spare capacity is small.
    let run_tokens = (pieces as u64 * 1024).max(chunks.iter().map(TextChunk::token_count).sum::<usize>() as u64 / 32);
    let (mut runs, mut start, mut tokens) = (Vec::new(), 0, 0);
    for doc in 0..docs.count() {
        tokens += u64::from(docs.length(doc));
        if tokens >= run_tokens || doc + 1 == docs.count() {
            runs.push(start..doc + 1);
            (start, tokens) = (doc + 1, 0);
        }
    }

    let deal_run = |run: std::ops::Range<u32>| {
        let mut shares = vec![Vec::new(); pieces];
        for doc in run {
            let (chunk, row) = places[row_of_doc[doc as usize] as usize];
            chunks[chunk as usize].for_each_token(row as usize, |rank, position| {
                let place = (rank as usize % PIECE_TERMS) as u64;
                shares[rank as usize / PIECE_TERMS].push(place << TERM_SHIFT | Occurrence::new(doc, position).0);
            });
        }
        shares.iter_mut().for_each(Vec::shrink_to_fit);
        shares
    };
    let mut by_piece = vec![Vec::new(); pieces];
    for shares in runs.into_par_iter().with_max_len(1).map(deal_run).collect::<Vec<_>>() {
        by_piece.iter_mut().zip(shares).for_each(|(piece, share)| piece.push(share));
    }
    by_piece
}

/// A stable counting sort. Returns the occurrences, and where each term's end.
fn sort_by_term(shares: Vec<Vec<u64>>, terms: usize) -> (Vec<Occurrence>, Vec<usize>) {
    let mut next = vec![0; terms];
    shares.iter().flatten().for_each(|token| next[(token >> TERM_SHIFT) as usize] += 1);
    let total = next.iter_mut().fold(0, |start, count| start + std::mem::replace(count, start));
    let mut sorted = vec![Occurrence(0); total];
    for token in shares.into_iter().flatten() {
        let slot = &mut next[(token >> TERM_SHIFT) as usize];
        sorted[*slot] = Occurrence(token % (1 << TERM_SHIFT));
        *slot += 1;
    }
    (sorted, next)
}
