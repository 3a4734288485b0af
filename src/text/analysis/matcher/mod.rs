//! Evaluates a query on stored text, with no index.

#[cfg(any(feature = "sql", test))]
mod functions;
#[cfg(any(feature = "sql", test))]
mod snippet;

use std::ops::Range;

use arrow::array::Array;
use hashbrown::HashMap;
use smallvec::SmallVec;

use super::phrase::for_each_occurrence;
use super::{Analyzer, FuzzyAutomaton, Pattern, Query, TextColumn, Tokenizer, fuzzy_automaton};
use crate::Result;

/// Each distinct term or pattern of the query has a slot, in which a row's tokens are gathered.
pub(crate) struct RowMatcher {
    analyzer: Analyzer,
    query: Query,
    slots: Slots,
}

impl RowMatcher {
    pub(crate) fn new(analyzer: &Analyzer, query: &Query) -> Self {
        let mut slots = Slots::default();
        slots.add(query);
        Self { analyzer: analyzer.clone(), query: query.clone(), slots }
    }

    /// For a query that is one phrase: its frequency in each row.
    pub(crate) fn phrase_frequencies(&self, texts: &dyn Array) -> Result<Vec<u32>> {
        let mut rows = Rows::new(self, texts)?;
        Ok((0..texts.len()).map(|row| rows.read(row).map_or(0, |_| rows.frequency(&self.query))).collect())
    }
}

#[derive(Default)]
struct Slots {
    terms: HashMap<String, usize>,
    /// A bit for each term's [`signature`]: most tokens are rejected without being hashed.
    signatures: [u64; 4],
    prefixes: HashMap<String, usize>,
    typos: HashMap<Pattern, (FuzzyAutomaton, usize)>,
}

fn signature(term: &str) -> (usize, u64) {
    let (first, last) = (term.bytes().next().unwrap_or(0), term.bytes().next_back().unwrap_or(0));
    let hash = usize::from(first) * 31 + usize::from(last) * 7 + term.len();
    (hash / 64 % 4, 1 << (hash % 64))
}

impl Slots {
    fn len(&self) -> usize {
        self.terms.len() + self.prefixes.len() + self.typos.len()
    }

    fn add(&mut self, query: &Query) {
        match query {
            Query::Nothing => {}
            Query::Term { term, .. } => self.add_term(term),
            Query::Phrase { terms, .. } => terms.iter().for_each(|(term, _)| self.add_term(term)),
            Query::PrefixPhrase { terms, .. } => {
                terms[..terms.len() - 1].iter().for_each(|(term, _)| self.add_term(term));
                self.add_prefix(&terms[terms.len() - 1].0);
            }
            Query::Expansion { pattern, stems, .. } => {
                match pattern {
                    Pattern::Prefix(prefix) => self.add_prefix(prefix),
                    Pattern::Fuzzy { word, edits } => {
                        let next = self.len();
                        self.typos.entry(pattern.clone()).or_insert_with(|| (fuzzy_automaton(word, *edits), next));
                    }
                }
                stems.iter().for_each(|stem| self.add_term(stem));
            }
            Query::Boolean { must, should, must_not } => {
                must.iter().chain(should).chain(must_not).for_each(|clause| self.add(clause));
            }
        }
    }

    fn add_term(&mut self, term: &str) {
        let (word, bit) = signature(term);
        self.signatures[word] |= bit;
        let next = self.len();
        self.terms.entry_ref(term).or_insert(next);
    }

    fn add_prefix(&mut self, prefix: &str) {
        let next = self.len();
        self.prefixes.entry_ref(prefix).or_insert(next);
    }

    /// The slot of each of a leaf's terms.
    fn of(&self, leaf: &Query) -> SmallVec<[usize; 8]> {
        let mut slots = SmallVec::new();
        match leaf {
            Query::Nothing | Query::Boolean { .. } => {}
            Query::Term { term, .. } => slots.push(self.terms[term]),
            Query::Phrase { terms, .. } => slots.extend(terms.iter().map(|(term, _)| self.terms[term])),
            Query::PrefixPhrase { terms, .. } => {
                slots.extend(terms[..terms.len() - 1].iter().map(|(term, _)| self.terms[term]));
                slots.push(self.prefixes[&terms[terms.len() - 1].0]);
            }
            Query::Expansion { pattern, stems, .. } => {
                slots.push(match pattern {
                    Pattern::Prefix(prefix) => self.prefixes[prefix],
                    Pattern::Fuzzy { .. } => self.typos[pattern].1,
                });
                slots.extend(stems.iter().map(|stem| self.terms[stem]));
            }
        }
        slots
    }

    #[inline]
    fn for_each_accepting(&self, term: &str, mut found: impl FnMut(usize)) {
        let (word, bit) = signature(term);
        if self.signatures[word] & bit != 0
            && let Some(&slot) = self.terms.get(term)
        {
            found(slot);
        }
        for (_, slot) in self.prefixes.iter().filter(|(prefix, _)| term.starts_with(*prefix)) {
            found(*slot);
        }
        for (_, slot) in self.typos.values().filter(|(automaton, _)| automaton.edits(term.as_bytes()).is_some()) {
            found(*slot);
        }
    }
}

/// The tokens of one row that fell in one slot, one for each position.
#[derive(Clone, Default)]
struct Found {
    positions: Vec<u32>,
    /// The item and the span in it.
    places: Vec<(usize, Range<usize>)>,
}

/// Reads the rows of one array into slots.
struct Rows<'a> {
    slots: &'a Slots,
    column: TextColumn<'a>,
    tokenizer: Tokenizer<'a>,
    found: Vec<Found>,
}

impl<'a> Rows<'a> {
    fn new(matcher: &'a RowMatcher, texts: &'a dyn Array) -> Result<Self> {
        Ok(Self {
            slots: &matcher.slots,
            column: TextColumn::new(texts)?,
            tokenizer: matcher.analyzer.tokenizer(),
            found: vec![Found::default(); matcher.slots.len()],
        })
    }

    /// Fills `found`, and returns the row's items. `None` for a NULL row.
    fn read(&mut self, row: usize) -> Option<Range<usize>> {
        for found in &mut self.found {
            found.positions.clear();
            found.places.clear();
        }
        self.tokenizer.row_by_item(&self.column, row, |item, token| {
            self.slots.for_each_accepting(token.term, |slot| {
                let found = &mut self.found[slot];
                if found.positions.last() != Some(&token.position) {
                    found.positions.push(token.position);
                    found.places.push((item, token.span.clone()));
                }
            });
        })?;
        self.column.items(row)
    }

    /// For each occurrence of a leaf in the row, gives the slot of each of its terms and the token's index there.
    fn for_each_match(&self, leaf: &Query, mut matched: impl FnMut(&[usize], &[usize])) {
        let slots = self.slots.of(leaf);
        let positions = |term: usize| self.found[slots[term]].positions.as_slice();
        match leaf {
            Query::Nothing | Query::Boolean { .. } => {}
            Query::Term { .. } | Query::Expansion { .. } => {
                for (term, &slot) in slots.iter().enumerate() {
                    (0..positions(term).len()).for_each(|index| matched(&[slot], &[index]));
                }
            }
            Query::Phrase { terms, slop, .. } => for_each_occurrence(terms, positions, *slop, |at| matched(&slots, at)),
            Query::PrefixPhrase { terms, .. } => for_each_occurrence(terms, positions, 0, |at| matched(&slots, at)),
        }
    }

    fn frequency(&self, leaf: &Query) -> u32 {
        let mut frequency = 0;
        self.for_each_match(leaf, |_, _| frequency += 1);
        frequency
    }
}
