//! Analyzed rows, waiting to be indexed.

use std::hash::BuildHasher;

use arrow::array::Array;
use hashbrown::HashTable;

use super::TextTotals;
use super::docs::RowShape;
use crate::text::{Analyzer, TextColumn};
use crate::{Error, Result};

/// Positions lie below this.
pub(super) const POSITION_LIMIT: u32 = 1 << 29;

/// Marks a token that shares the position of the one before.
const SAME_POSITION: u32 = 1 << 31;
/// Marks an entry that is no token, but a number of positions to skip.
const GAP: u32 = 1 << 30;
const VALUE: u32 = GAP - 1;

/// Numbers distinct terms in the order first seen.
#[derive(Default)]
pub(super) struct Terms {
    bytes: Vec<u8>,
    ends: Vec<usize>,
}

impl Terms {
    pub(super) fn len(&self) -> usize {
        self.ends.len()
    }

    #[inline]
    pub(super) fn get(&self, id: u32) -> &[u8] {
        let start = id.checked_sub(1).map_or(0, |previous| self.ends[previous as usize]);
        &self.bytes[start..self.ends[id as usize]]
    }
}

/// With its length, this is the whole of a term of up to eight bytes.
#[inline]
fn fingerprint(term: &[u8]) -> u64 {
    match (term.first_chunk(), term.last_chunk(), term) {
        (Some(&first), Some(&last), _) => {
            u64::from(u32::from_le_bytes(first)) << 32 | u64::from(u32::from_le_bytes(last))
        }
        (.., []) => 0,
        _ => u64::from(term[0]) << 16 | u64::from(term[term.len() / 2]) << 8 | u64::from(term[term.len() - 1]),
    }
}

/// Fills a [`Terms`]. Short terms, which are most tokens, are compared without leaving the table.
#[derive(Default)]
pub(super) struct Interner {
    pub(super) terms: Terms,
    /// Fingerprint, length and id.
    table: HashTable<(u64, u32, u32)>,
    hasher: foldhash::fast::RandomState,
}

impl Interner {
    #[inline]
    pub(super) fn intern(&mut self, term: &[u8]) -> u32 {
        let Self { terms, table, hasher } = self;
        let hash =
            |print: u64, term: &[u8]| if term.len() <= 8 { hasher.hash_one(print) } else { hasher.hash_one(term) };
        let (print, len) = (fingerprint(term), term.len() as u32);
        let same =
            |entry: &(u64, u32, u32)| (entry.0, entry.1) == (print, len) && (len <= 8 || terms.get(entry.2) == term);
        if let Some(entry) = table.find(hash(print, term), same) {
            return entry.2;
        }
        let id = terms.len() as u32;
        terms.bytes.extend_from_slice(term);
        terms.ends.push(terms.bytes.len());
        table.insert_unique(hash(print, term), (print, len, id), |entry| hash(entry.0, terms.get(entry.2)));
        id
    }
}

/// The tokens of a run of rows. Chunks are analyzed in parallel; a few MB of text each is best.
pub(crate) struct TextChunk {
    pub(super) terms: Terms,
    pub(super) shapes: Vec<RowShape>,
    /// Term ids, each one position after the last unless marked.
    tokens: Vec<u32>,
    /// Where each row's tokens start, and then where the last row's end.
    starts: Vec<usize>,
}

impl TextChunk {
    pub(crate) fn analyze(analyzer: &Analyzer, texts: &dyn Array) -> Result<Self> {
        let column = TextColumn::new(texts)?;
        let mut tokenizer = analyzer.tokenizer();
        let (mut interner, mut tokens) = (Interner::default(), Vec::new());
        let (mut shapes, mut starts) = (Vec::with_capacity(texts.len()), vec![0]);
        for row in 0..texts.len() {
            let mut next = 0;
            let length = tokenizer.row(&column, row, |token| {
                let id = interner.intern(token.term.as_bytes());
                if token.position > next {
                    tokens.push(GAP | (token.position - next));
                }
                tokens.push(if token.position < next { SAME_POSITION | id } else { id });
                next = token.position.saturating_add(1);
            });
            if next > POSITION_LIMIT {
                return Err(Error::invalid(format!(
                    "a text is too long to index: the limit is {POSITION_LIMIT} words"
                )));
            }
            shapes.push(RowShape { length, last_position: next.saturating_sub(1) });
            starts.push(tokens.len());
        }
        tokens.shrink_to_fit();
        Ok(Self { terms: interner.terms, shapes, tokens, starts })
    }

    /// The most memory that these rows hold at once, on their way through `build_text_index`.
    pub(crate) fn peak_bytes(&self) -> usize {
        // A token is an id here and eight bytes in the builder. The builder copies a term at most once.
        self.tokens.len() * 12 + self.shapes.len() * 40 + self.terms.bytes.len() * 2 + self.terms.len() * 24
    }

    pub(super) fn token_count(&self) -> usize {
        self.tokens.len()
    }

    /// Visits the term id and position of each token of a row.
    #[inline]
    pub(super) fn for_each_token(&self, row: usize, mut visit: impl FnMut(u32, u32)) {
        let mut next = 0;
        for &token in &self.tokens[self.starts[row]..self.starts[row + 1]] {
            if token & GAP != 0 {
                next += token & VALUE;
            } else {
                next += u32::from(token & SAME_POSITION == 0);
                visit(token & VALUE, next - 1);
            }
        }
    }

    /// Gives every token the id `new_ids[id]`, and forgets the terms.
    pub(super) fn renumber(&mut self, new_ids: &[u32]) {
        for token in self.tokens.iter_mut().filter(|token| **token & GAP == 0) {
            *token = *token & SAME_POSITION | new_ids[(*token & VALUE) as usize];
        }
        self.terms = Terms::default();
    }

    pub(crate) fn totals(&self) -> TextTotals {
        let mut totals = TextTotals::default();
        self.shapes.iter().for_each(|shape| totals.add_row(shape.length.unwrap_or(0)));
        totals
    }

    /// Each term, and the number of rows that hold it.
    pub(crate) fn rows_by_term(&self) -> impl Iterator<Item = (&[u8], u32)> {
        let mut seen = vec![(usize::MAX, 0); self.terms.len()];
        for row in 0..self.shapes.len() {
            self.for_each_token(row, |id, _| {
                let (last_row, rows) = &mut seen[id as usize];
                *rows += u32::from(std::mem::replace(last_row, row) != row);
            });
        }
        (0..).zip(seen).map(|(id, (_, rows))| (self.terms.get(id), rows))
    }
}
