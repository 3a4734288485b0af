//! A query with its terms numbered and weighed by the table's statistics. One plan serves every file.

use std::hash::BuildHasher;

use hashbrown::HashTable;

use crate::text::{Pattern, Query, TextSettings, TextTotals};

/// BM25's term-frequency part.
#[derive(Clone, Copy, Default)]
pub(super) struct Bm25 {
    fixed: f32,
    per_token: f32,
}

impl Bm25 {
    /// `k1 * (1 - b + b * length / mean length)`, kept above zero so that a frequency of 0 scores 0.
    #[inline(always)]
    pub(super) fn norm(self, length: u32) -> f32 {
        (self.fixed + self.per_token * length as f32).max(1e-30)
    }

    /// Every path scores with this. Even after rounding it never falls as `frequency` rises or
    /// `norm` falls, so a bound made from it holds exactly.
    #[inline(always)]
    pub(super) fn score(weight: f32, frequency: u32, norm: f32) -> f32 {
        weight / (1.0 + norm / frequency as f32)
    }
}

pub(super) enum Node {
    Nothing,
    Term { slot: u32, boost: f32 },
    Phrase { number: usize, boost: f32 },
    Expansion { number: usize, boost: f32 },
    Boolean { must: Vec<Node>, should: Vec<Node>, must_not: Vec<Node> },
}

impl Node {
    /// The same for leaves that match the same docs the same number of times.
    fn leaf(&self) -> Option<(u8, usize)> {
        match *self {
            Self::Term { slot, .. } => Some((0, slot as usize)),
            Self::Phrase { number, .. } => Some((1, number)),
            Self::Expansion { number, .. } => Some((2, number)),
            Self::Nothing | Self::Boolean { .. } => None,
        }
    }

    fn boost(&mut self) -> Option<&mut f32> {
        match self {
            Self::Term { boost, .. } | Self::Phrase { boost, .. } | Self::Expansion { boost, .. } => Some(boost),
            Self::Nothing | Self::Boolean { .. } => None,
        }
    }
}

#[derive(PartialEq)]
pub(super) struct Phrase {
    pub(super) words: Vec<(String, u32)>,
    /// The slots of the words, but for a last one that is a prefix.
    pub(super) slots: Vec<u32>,
    pub(super) slop: u32,
    /// The number of the last word's expansion, if that word is a prefix.
    pub(super) prefix: Option<usize>,
}

pub(super) struct Expansion {
    pattern: Pattern,
    stems: Vec<String>,
    /// The slots of the terms that it accepts are consecutive, from this one.
    pub(super) first_slot: u32,
    /// For each of those terms, `1 / (1 + edits)`.
    pub(super) closeness: Vec<f32>,
    /// The weight of the commonest of them.
    pub(super) weight: f32,
}

/// Each distinct term has a *slot*: first the query's own, then those that its patterns expand to.
pub(crate) struct TextPlan {
    pub(super) root: Node,
    terms: Vec<String>,
    pub(super) phrases: Vec<Phrase>,
    pub(super) expansions: Vec<Expansion>,
    /// How many nodes are expansions.
    pub(super) expansion_nodes: usize,
    pub(super) bm25: Bm25,
    /// For each slot, `boost * idf * (k1 + 1)`.
    pub(super) weights: Vec<f32>,
}

impl TextPlan {
    pub(crate) fn new(query: Query) -> Self {
        let (terms, phrases, expansions, expansion_nodes, weights) = Default::default();
        let mut plan =
            Self { root: Node::Nothing, terms, phrases, expansions, expansion_nodes, bm25: Bm25::default(), weights };
        plan.root = plan.node(query, &mut HashTable::new());
        plan
    }

    fn slot(&mut self, term: String, slots: &mut HashTable<u32>) -> u32 {
        /// Below this, a scan beats building the table.
        const FEW: usize = 16;
        let terms = &mut self.terms;
        let hash = |term: &str| foldhash::fast::FixedState::default().hash_one(term);
        let early = terms.iter().take(FEW).position(|known| *known == term).map(|slot| slot as u32);
        if let Some(slot) = early.or_else(|| slots.find(hash(&term), |&slot| terms[slot as usize] == term).copied()) {
            return slot;
        }
        if terms.len() >= FEW {
            slots.insert_unique(hash(&term), terms.len() as u32, |&slot| hash(&terms[slot as usize]));
        }
        terms.push(term);
        terms.len() as u32 - 1
    }

    fn node(&mut self, query: Query, slots: &mut HashTable<u32>) -> Node {
        match query {
            Query::Nothing => Node::Nothing,
            Query::Term { term, boost } => Node::Term { slot: self.slot(term, slots), boost },
            Query::Phrase { terms, slop, boost } => {
                Node::Phrase { number: self.phrase(terms, slop, None, slots), boost }
            }
            Query::PrefixPhrase { terms, boost } => {
                let prefix = terms.last().map(|last| self.expansion(Pattern::Prefix(last.0.clone()), Vec::new()));
                Node::Phrase { number: self.phrase(terms, 0, prefix, slots), boost }
            }
            Query::Expansion { pattern, stems, boost } => {
                self.expansion_nodes += 1;
                Node::Expansion { number: self.expansion(pattern, stems), boost }
            }
            Query::Boolean { must, should, must_not } => {
                let mut nodes =
                    |queries: Vec<Query>| queries.into_iter().map(|query| self.node(query, slots)).collect();
                flatten(nodes(must), nodes(should), nodes(must_not))
            }
        }
    }

    fn phrase(
        &mut self,
        words: Vec<(String, u32)>,
        slop: u32,
        prefix: Option<usize>,
        slots: &mut HashTable<u32>,
    ) -> usize {
        let whole = &words[..words.len() - usize::from(prefix.is_some())];
        let slots = whole.iter().map(|word| self.slot(word.0.clone(), slots)).collect();
        let phrase = Phrase { words, slots, slop, prefix };
        self.phrases.iter().position(|known| known.slots == phrase.slots && *known == phrase).unwrap_or_else(|| {
            self.phrases.push(phrase);
            self.phrases.len() - 1
        })
    }

    fn expansion(&mut self, pattern: Pattern, stems: Vec<String>) -> usize {
        self.expansions.iter().position(|known| known.pattern == pattern && known.stems == stems).unwrap_or_else(|| {
            self.expansions.push(Expansion { pattern, stems, first_slot: 0, closeness: Vec::new(), weight: 0.0 });
            self.expansions.len() - 1
        })
    }

    /// The query's own terms, by slot.
    pub(crate) fn terms(&self) -> &[String] {
        &self.terms
    }

    /// Each pattern, and the stems that count as its terms too.
    pub(crate) fn patterns(&self) -> impl Iterator<Item = (&Pattern, &[String])> {
        self.expansions.iter().map(|expansion| (&expansion.pattern, &expansion.stems[..]))
    }

    /// Whether some phrase has to be checked against the stored text.
    pub(crate) fn needs_text(&self, has_positions: bool) -> bool {
        self.phrases.iter().any(|phrase| phrase.needs_text(has_positions))
    }

    /// Whether the query is the term in slot 0 and nothing else.
    pub(crate) fn is_one_term(&self) -> bool {
        matches!(self.root, Node::Term { slot: 0, .. })
    }

    /// Sets the statistics. `rows` has the live rows that hold each slot's term, and `edits` has,
    /// for each pattern, how far from it each of its terms is.
    pub(crate) fn weigh(
        &mut self,
        settings: &TextSettings,
        totals: TextTotals,
        rows: &[u64],
        edits: &[Vec<u8>],
        boost: f32,
    ) {
        let (k1, b, all_rows) = (f64::from(settings.k1), f64::from(settings.b), totals.rows as f64);
        let mean_length = totals.tokens.max(1) as f64 / all_rows.max(1.0);
        self.bm25 = Bm25 { fixed: (k1 * (1.0 - b)) as f32, per_token: (k1 * b / mean_length) as f32 };
        let idf = |rows: f64| (((all_rows - rows).max(0.0) + 0.5) / (rows + 0.5)).ln_1p();
        self.weights = rows.iter().map(|&rows| (f64::from(boost) * idf(rows as f64) * (k1 + 1.0)) as f32).collect();

        let mut first_slot = self.terms.len();
        for (expansion, edits) in self.expansions.iter_mut().zip(edits) {
            expansion.first_slot = first_slot as u32;
            expansion.closeness = edits.iter().map(|&edits| 1.0 / f32::from(1 + edits)).collect();
            expansion.weight =
                self.weights[first_slot..][..edits.len()].iter().copied().reduce(f32::min).unwrap_or(0.0);
            first_slot += edits.len();
        }
    }

    /// False if no row can match in a file where `has_any` is false for the slots that it lacks.
    pub(crate) fn may_match(&self, has_any: &impl Fn(std::ops::Range<u32>) -> bool) -> bool {
        self.node_may_match(&self.root, has_any)
    }

    fn node_may_match(&self, node: &Node, has_any: &impl Fn(std::ops::Range<u32>) -> bool) -> bool {
        let may_match = |node| self.node_may_match(node, has_any);
        match node {
            Node::Nothing => false,
            Node::Term { slot, .. } => has_any(*slot..slot + 1),
            Node::Phrase { number, .. } => self.phrases[*number].slots.iter().all(|&slot| has_any(slot..slot + 1)),
            Node::Expansion { number, .. } => has_any(self.expansions[*number].slots()),
            Node::Boolean { must, should, .. } if must.is_empty() && !should.is_empty() => should.iter().any(may_match),
            Node::Boolean { must, .. } => must.iter().all(may_match),
        }
    }
}

impl Phrase {
    pub(super) fn needs_text(&self, has_positions: bool) -> bool {
        !has_positions || self.prefix.is_some()
    }

    pub(super) fn query(&self) -> Query {
        match (self.words.clone(), self.prefix) {
            (terms, None) => Query::Phrase { terms, slop: self.slop, boost: 1.0 },
            (terms, Some(_)) => Query::PrefixPhrase { terms, boost: 1.0 },
        }
    }
}

impl Expansion {
    pub(super) fn slots(&self) -> std::ops::Range<u32> {
        self.first_slot..self.first_slot + self.closeness.len() as u32
    }
}

/// Lifts nested groups of the same kind, and makes a repeated leaf one leaf with more boost.
fn flatten(must: Vec<Node>, should: Vec<Node>, must_not: Vec<Node>) -> Node {
    let lift = |nodes: Vec<Node>, required: bool| {
        let mut flat = Vec::with_capacity(nodes.len());
        for node in nodes {
            match node {
                Node::Boolean { must, should, must_not }
                    if must_not.is_empty() && must.is_empty() != required && should.is_empty() == required =>
                {
                    flat.extend(must.into_iter().chain(should));
                }
                node => flat.push(node),
            }
        }
        flat.sort_by_key(Node::leaf);
        flat.dedup_by(|next, kept| {
            let is_repeat = next.leaf().is_some() && next.leaf() == kept.leaf();
            if let (true, Some(boost), Some(total)) = (is_repeat, next.boost(), kept.boost()) {
                *total += *boost;
            }
            is_repeat
        });
        flat
    };
    let (mut must, mut should) = (lift(must, true), lift(should, false));
    if must_not.is_empty() && must.len() + should.len() <= 1 {
        return must.pop().or(should.pop()).unwrap_or(Node::Nothing);
    }
    Node::Boolean { must, should, must_not }
}
