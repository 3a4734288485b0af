//! Evaluates a query on stored text, with no index.

use std::ops::Range;

use arrow::array::{Array, BooleanArray, StringArray};
use hashbrown::HashMap;

use super::phrase::for_each_occurrence;
use super::snippet::{Highlight, snippet};
use super::{Analyzer, FuzzyAutomaton, Pattern, Query, TextColumn, Tokenizer, fuzzy_automaton};
use crate::Result;

/// Evaluates a query on stored text, with no index. Each distinct term or pattern has a slot, in
/// which a row's tokens are gathered.
pub(crate) struct RowMatcher {
    analyzer: Analyzer,
    root: Node,
    slots: Slots,
}

enum Node {
    Nothing,
    Slot(usize),
    Phrase { terms: Vec<(String, u32)>, slots: Vec<usize>, slop: u32 },
    Boolean { must: Vec<Node>, should: Vec<Node>, must_not: Vec<Node> },
}

#[derive(Default)]
struct Slots {
    terms: HashMap<String, usize>,
    /// A bit for each term's [`signature`]: most tokens are rejected without being hashed.
    signatures: [u64; 4],
    patterns: HashMap<Pattern, usize>,
    prefixes: Vec<(String, usize)>,
    typos: Vec<(FuzzyAutomaton, usize)>,
}

fn signature(term: &str) -> (usize, u64) {
    let (first, last) = (term.bytes().next().unwrap_or(0), term.bytes().next_back().unwrap_or(0));
    let hash = usize::from(first) * 31 + usize::from(last) * 7 + term.len();
    (hash / 64 % 4, 1 << (hash % 64))
}

impl Slots {
    fn len(&self) -> usize {
        self.terms.len() + self.patterns.len()
    }

    fn of_term(&mut self, term: &str) -> usize {
        let (word, bit) = signature(term);
        self.signatures[word] |= bit;
        let next = self.len();
        *self.terms.entry_ref(term).or_insert(next)
    }

    fn of_pattern(&mut self, pattern: Pattern) -> usize {
        let next = self.len();
        *self.patterns.entry(pattern).or_insert_with_key(|pattern| {
            match pattern {
                Pattern::Prefix(prefix) => self.prefixes.push((prefix.clone(), next)),
                Pattern::Fuzzy { word, edits } => self.typos.push((fuzzy_automaton(word, *edits), next)),
            }
            next
        })
    }

    fn compile(&mut self, query: &Query) -> Node {
        match query {
            Query::Nothing => Node::Nothing,
            Query::Term { term, .. } => Node::Slot(self.of_term(term)),
            Query::Expansion { pattern, .. } => Node::Slot(self.of_pattern(pattern.clone())),
            Query::Phrase { terms, slop, .. } => {
                let slots = terms.iter().map(|(term, _)| self.of_term(term)).collect();
                Node::Phrase { terms: terms.clone(), slots, slop: *slop }
            }
            Query::PrefixPhrase { terms, .. } => {
                let Some(((prefix, _), whole)) = terms.split_last() else { return Node::Nothing };
                let mut slots: Vec<_> = whole.iter().map(|(term, _)| self.of_term(term)).collect();
                slots.push(self.of_pattern(Pattern::Prefix(prefix.clone())));
                Node::Phrase { terms: terms.clone(), slots, slop: 0 }
            }
            Query::Boolean { must, should, must_not } => {
                let [must, should, must_not] =
                    [must, should, must_not].map(|clauses| clauses.iter().map(|clause| self.compile(clause)).collect());
                Node::Boolean { must, should, must_not }
            }
        }
    }

    #[inline]
    fn for_each_accepting(&self, term: &str, mut found: impl FnMut(usize)) {
        let (word, bit) = signature(term);
        if self.signatures[word] & bit != 0
            && let Some(&slot) = self.terms.get(term)
        {
            found(slot);
        }
        for (_, slot) in self.prefixes.iter().filter(|(prefix, _)| term.starts_with(prefix)) {
            found(*slot);
        }
        for (_, slot) in self.typos.iter().filter(|(automaton, _)| automaton.edits(term.as_bytes()).is_some()) {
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

impl Node {
    fn matches(&self, found: &[Found]) -> bool {
        match self {
            Self::Boolean { must, should, must_not } => {
                let holds = |node: &Self| node.matches(found);
                must.iter().all(holds)
                    && !must_not.iter().any(holds)
                    && (!must.is_empty() || should.is_empty() || should.iter().any(holds))
            }
            leaf => leaf.frequency(found) > 0,
        }
    }

    fn frequency(&self, found: &[Found]) -> u32 {
        match self {
            Self::Nothing | Self::Boolean { .. } => 0,
            Self::Slot(slot) => found[*slot].positions.len() as u32,
            Self::Phrase { terms, slots, slop } => {
                let mut frequency = 0;
                for_each_occurrence(terms, |term| &found[slots[term]].positions, *slop, |_| frequency += 1);
                frequency
            }
        }
    }

    /// Marks the tokens that a clause which is not excluded finds; for a phrase, only those in the phrase.
    /// A slot's marks are empty if none of its tokens is marked.
    fn mark(&self, found: &[Found], marked: &mut [Vec<bool>]) {
        match self {
            Self::Nothing => {}
            Self::Slot(slot) => marked[*slot] = vec![true; found[*slot].positions.len()],
            Self::Phrase { terms, slots, slop } => {
                let mark = |cursors: &[usize]| {
                    for (&slot, &cursor) in slots.iter().zip(cursors) {
                        marked[slot].resize(found[slot].positions.len(), false);
                        marked[slot][cursor] = true;
                    }
                };
                for_each_occurrence(terms, |term| &found[slots[term]].positions, *slop, mark);
            }
            Self::Boolean { must, should, .. } => must.iter().chain(should).for_each(|node| node.mark(found, marked)),
        }
    }
}

impl RowMatcher {
    pub(crate) fn new(analyzer: &Analyzer, query: &Query) -> Self {
        let mut slots = Slots::default();
        Self { analyzer: analyzer.clone(), root: slots.compile(query), slots }
    }

    /// NULL for a NULL row.
    pub(crate) fn matches(&self, texts: &dyn Array) -> Result<BooleanArray> {
        let mut rows = Rows::new(self, texts)?;
        Ok((0..texts.len()).map(|row| rows.read(row).map(|_| self.root.matches(&rows.found))).collect())
    }

    /// For a query that is one phrase: its frequency in each row.
    pub(crate) fn phrase_frequencies(&self, texts: &dyn Array) -> Result<Vec<u32>> {
        let mut rows = Rows::new(self, texts)?;
        Ok((0..texts.len()).map(|row| rows.read(row).map_or(0, |_| self.root.frequency(&rows.found))).collect())
    }

    /// The best passage of each row, HTML-escaped, with matches in `<b>`. It has at most `max_chars`
    /// characters of the row's text. A row without a match gives its start.
    pub(crate) fn snippets(&self, texts: &dyn Array, max_chars: usize) -> Result<StringArray> {
        let mut rows = Rows::new(self, texts)?;
        let mut marked = vec![Vec::new(); self.slots.len()];
        let snippets = (0..texts.len()).map(|row| {
            let items = rows.read(row)?;
            self.root.mark(&rows.found, &mut marked);
            let mut highlights = Vec::new();
            for (slot, (found, marked)) in rows.found.iter().zip(&mut marked).enumerate() {
                let places = found.places.iter().zip(marked.drain(..)).filter(|(_, is_marked)| *is_marked);
                highlights.extend(places.map(|((item, span), _)| Highlight { item: *item, span: span.clone(), slot }));
            }
            Some(snippet(&rows.column, items, highlights, max_chars))
        });
        Ok(snippets.collect())
    }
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
}
