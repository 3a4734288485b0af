//! Scores a file's matches, picking the way to evaluate each part of the plan.

use super::clause::{Clause, Matches};
use super::collector::{Collector, Scored};
use super::plan::{Bm25, Node};
use super::staircase::Staircase;
use super::windows::Windows;
use super::{FileSearch, Scratch};
use crate::Result;
use crate::codec::{Bitmap, TopK};
use crate::text::index::Postings;

/// A filter that allows fewer than one row of this many leads the search instead of checking it.
const LEADING_FILTER_SHARE: u32 = 64;

impl<'a> FileSearch<'a> {
    /// Pushes the best allowed rows. `others` are other predicates' scored rows: with any, a row's
    /// score is its sum over all predicates, and matching one of them is enough.
    pub(crate) fn top_k(&self, file: u32, allowed: Option<&Bitmap>, others: &[Scored], top: &mut TopK) -> Result<()> {
        self.fetch(true)?;
        let (docs, root) = (&self.index.docs, &self.plan.root);
        let map = docs.row_map(self.body)?;
        let to_docs = |rows: &mut dyn Iterator<Item = (u32, f64)>| {
            let doc_of_row = docs.doc_of_row(map);
            Scored::best_of(
                docs.count(),
                rows.filter_map(|(row, score)| Some((*doc_of_row.get(row as usize)?, score))).collect(),
            )
        };
        let mut collector = Collector::Best { top, file, map, allowed };
        if !others.is_empty() {
            let mut clauses: Vec<_> =
                others.iter().map(|rows| Clause::listed(to_docs(&mut rows.iter()), false)).collect();
            match root {
                Node::Boolean { must, should, must_not } if must.is_empty() && must_not.is_empty() => {
                    self.add_clauses(should, false, None, &mut clauses)?
                }
                _ => self.add_clauses(std::slice::from_ref(root), false, None, &mut clauses)?,
            };
            self.rank_clauses(clauses, None, &mut collector);
            return Ok(());
        }
        // Worth it only if the rows are few beside the postings too.
        let leads = |allowed: &&Bitmap| {
            allowed.count() < docs.count().min((self.cost() * 4).min(u32::MAX.into()) as u32) / LEADING_FILTER_SHARE
        };
        match allowed.filter(|_| matches!(root, Node::Boolean { .. })).filter(leads) {
            Some(allowed) => {
                let filter = Clause::listed(to_docs(&mut allowed.iter().map(|row| (row, 0.0))), true);
                self.rank_boolean(root, Some(filter), &mut collector)
            }
            None => self.rank(root, &mut collector),
        }
    }

    /// Every matching row and its BM25 score, in no order.
    pub(crate) fn scored_rows(&self) -> Result<Scored> {
        self.fetch(true)?;
        let (map, mut scored) = (self.index.docs.row_map(self.body)?, self.scored_docs(&self.plan.root)?);
        scored.members.iter_mut().for_each(|member| *member = map.row(*member));
        Ok(scored)
    }

    /// The number of postings of the plan's terms.
    fn cost(&self) -> u64 {
        self.terms.iter().map(|term| u64::from(term.info.rows)).sum()
    }

    /// Every doc that matches, ascending, with its score.
    pub(super) fn scored_docs(&self, node: &Node) -> Result<Scored> {
        let docs = &self.index.docs;
        match node {
            Node::Expansion { number, boost } => self.best_of_terms(self.expanded(*number, *boost), None),
            Node::Phrase { number, boost } if !self.checks_phrase(*number) => {
                let (doc_of_row, weight) =
                    (docs.doc_of_row(docs.row_map(self.body)?), self.phrase_weight(*number, *boost));
                let rows = self.phrase_rows.get(*number).into_iter().flatten();
                let postings = rows.filter_map(|&(row, frequency)| Some((*doc_of_row.get(row as usize)?, frequency)));
                Ok(Scored::best_of(docs.count(), postings.map(|posting| self.scored(weight, posting)).collect()))
            }
            _ => {
                let mut all = Scored::default();
                self.rank(node, &mut Collector::All(&mut all))?;
                Ok(all)
            }
        }
    }

    /// A doc with the score that this frequency gives it.
    #[inline]
    pub(super) fn scored(&self, weight: f32, (doc, frequency): (u32, u32)) -> (u32, f64) {
        (doc, Bm25::score(weight, frequency, self.plan.bm25.norm(self.index.docs.length(doc))).into())
    }

    fn phrase_weight(&self, number: usize, boost: f32) -> f32 {
        let phrase = &self.plan.phrases[number];
        let words = phrase.slots.iter().map(|&slot| self.plan.weights[slot as usize]);
        boost * words.chain(phrase.prefix.map(|number| self.plan.expansions[number].weight)).sum::<f32>()
    }

    fn rank(&self, node: &Node, collector: &mut Collector<'_>) -> Result<()> {
        let mut climb = |terms: &mut [Postings<'a>], phrase, weight| {
            let staircase = Staircase { docs: &self.index.docs, bm25: self.plan.bm25, weight, terms, phrase };
            Scratch::with(|scratch| staircase.run(collector, scratch));
            self.record(&*terms);
        };
        match node {
            Node::Nothing => {}
            Node::Term { slot, boost } => {
                if let Some(info) = self.info(*slot) {
                    climb(&mut [self.read(info)?], None, boost * self.plan.weights[*slot as usize]);
                }
            }
            Node::Phrase { number, boost } if self.checks_phrase(*number) => {
                if let Some((mut terms, phrase)) = self.conjunction(node)?.filter(|(terms, _)| !terms.is_empty()) {
                    climb(&mut terms, phrase, self.phrase_weight(*number, *boost));
                }
            }
            Node::Expansion { number, boost } => {
                self.rank_clauses(vec![self.expansion_clause(*number, *boost, false, None)?], None, collector);
            }
            Node::Phrase { .. } => {
                for (doc, score) in self.scored_docs(node)?.iter() {
                    if score as f32 >= collector.threshold() && collector.allows(doc) {
                        collector.push(doc, score);
                    }
                }
            }
            Node::Boolean { .. } => self.rank_boolean(node, None, collector)?,
        }
        Ok(())
    }

    /// `filter` is a required clause that scores nothing.
    fn rank_boolean(&self, node: &Node, filter: Option<Clause<'a>>, collector: &mut Collector<'_>) -> Result<()> {
        let Node::Boolean { must, should, must_not } = node else { return Ok(()) };
        let mut clauses = Vec::with_capacity(must.len() + should.len() + 1);
        let within = self.docs_for_expansions(must, should)?;
        if !self.add_clauses(must, true, within.as_ref(), &mut clauses)? {
            return Ok(());
        }
        self.add_clauses(should, false, within.as_ref(), &mut clauses)?;
        if must.is_empty() && should.is_empty() {
            clauses.push(Clause::listed(self.index.docs.not_null().map(|doc| (doc, 0.0)).collect(), true));
        }
        // A filter's docs need not match any optional clause, so those that match none are excluded.
        let mut excluded = (filter.is_some() && must.is_empty() && !should.is_empty())
            .then(|| self.docs_of_any(should))
            .transpose()?
            .map(Bitmap::inverted);
        if !must_not.is_empty() {
            let docs = self.docs_of_any(must_not)?;
            excluded.get_or_insert_with(|| Bitmap::empty(docs.len())).union(&docs);
        }
        clauses.extend(filter);
        self.rank_clauses(clauses, excluded.as_ref(), collector);
        Ok(())
    }

    /// False if a required node matches nothing. The clauses need only be right for the docs `within`.
    fn add_clauses(
        &self,
        nodes: &[Node],
        required: bool,
        within: Option<&Bitmap>,
        clauses: &mut Vec<Clause<'a>>,
    ) -> Result<bool> {
        let (mut listed, mut held) = (Vec::new(), 0);
        for node in nodes {
            let clause = match node {
                Node::Term { slot, boost } => {
                    let Some(info) = self.info(*slot) else { if required { return Ok(false) } else { continue } };
                    Clause::term(self.read(info)?, boost * self.plan.weights[*slot as usize], info.rows, required)
                }
                Node::Expansion { number, boost } => self.expansion_clause(*number, *boost, required, within)?,
                Node::Boolean { must, should, must_not }
                    if must.is_empty()
                        && must_not.is_empty()
                        && should.iter().all(|node| matches!(node, Node::Term { .. })) =>
                {
                    let mut members = Vec::new();
                    self.add_clauses(should, false, None, &mut members)?;
                    Clause::group(members, false, required)
                }
                _ => Clause::listed(self.scored_docs(node)?, required),
            };
            match (clause.size, &clause.matches) {
                (0, _) if required => return Ok(false),
                (0, _) => continue,
                (size, Matches::Listed { .. }) => held += size as usize,
                _ => {
                    clauses.push(clause);
                    continue;
                }
            }
            listed.push(clause);
            // However many lists a query has, their sum needs one entry for each doc at most.
            if held > 2 * self.index.docs.count() as usize {
                let mut sum = Scored::default();
                self.rank_clauses(std::mem::take(&mut listed), None, &mut Collector::All(&mut sum));
                held = sum.members.len();
                listed.push(Clause::listed(sum, required));
            }
        }
        clauses.append(&mut listed);
        Ok(true)
    }

    fn rank_clauses(&self, mut clauses: Vec<Clause<'a>>, excluded: Option<&Bitmap>, collector: &mut Collector<'_>) {
        clauses.sort_unstable_by_key(|clause| clause.size);
        let windows = Windows { docs: &self.index.docs, bm25: self.plan.bm25, clauses: &mut clauses, excluded };
        Scratch::with(|scratch| windows.run(collector, scratch));
        self.record(clauses.iter().flat_map(Clause::leaves).filter_map(|clause| match &clause.matches {
            Matches::Term { postings, .. } => Some(postings),
            Matches::Listed { .. } | Matches::Group { .. } => None,
        }));
    }
}
