//! Binds a plan to one file's postings, and picks the way to evaluate each part of it.

use std::ops::Range;

use smallvec::SmallVec;

use super::Scratch;
use super::clause::{Clause, Matches};
use super::collector::{Collector, Scored};
use super::phrase::{PhraseCounter, intersect};
use super::plan::{Bm25, Node, Phrase, TextPlan};
use super::staircase::Staircase;
use super::windows::Windows;
use crate::Result;
use crate::codec::{Bitmap, Region, SearchStats, TopK};
use crate::text::Query;
use crate::text::index::{Batch, LINE_DOCS, Positions, Postings, TermInfo, TextIndex};

/// A filter that allows fewer than one row of this many leads the search instead of checking it.
const LEADING_FILTER_SHARE: u32 = 64;

/// Where one of a plan's terms lies in one file.
#[derive(Clone, Copy)]
pub(crate) struct FileTerm {
    pub(crate) file: u32,
    pub(crate) slot: u32,
    pub(crate) info: TermInfo,
}

/// One plan on one file. Each search wants all its bytes before it reads any.
#[derive(Clone, Copy)]
pub(crate) struct FileSearch<'a> {
    pub(crate) plan: &'a TextPlan,
    pub(crate) index: &'a TextIndex,
    pub(crate) body: Region<'a>,
    /// The plan's terms that the file has, by ascending slot.
    pub(crate) terms: &'a [FileTerm],
    /// For each phrase, if the index cannot check it: its rows, and its frequency in them.
    pub(crate) phrase_rows: &'a [Vec<(u32, u32)>],
    pub(crate) stats: &'a SearchStats,
}

/// Postings, rarest first, and the counter of their phrase if they are one.
type Conjunction<'a> = (SmallVec<[Postings<'a>; 3]>, Option<PhraseCounter<'a>>);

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
                    self.add_clauses(should, false, &mut clauses)?
                }
                _ => self.add_clauses(std::slice::from_ref(root), false, &mut clauses)?,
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

    /// The matching rows whose length is in `lengths`.
    pub(crate) fn rows(&self, lengths: Option<Range<u32>>) -> Result<Bitmap> {
        self.fetch(true)?;
        let (order, mut docs) = (&self.index.docs, self.docs(&self.plan.root)?);
        if let Some(lengths) = lengths {
            docs.intersect(&self.span(order.first_of_length(lengths.start)..order.first_of_length(lengths.end)));
        }
        Ok(order.row_map(self.body)?.rows(&docs))
    }

    pub(crate) fn not_null_rows(&self) -> Result<Bitmap> {
        Ok(self.index.docs.row_map(self.body)?.rows(&self.span(self.index.docs.not_null())))
    }

    /// How many rows match, deleted or not.
    pub(crate) fn count(&self) -> Result<u32> {
        self.fetch(!self.phrase_rows.is_empty())?;
        match self.conjunction(&self.plan.root)? {
            Some(conjunction) => {
                let mut count = 0;
                self.for_each_batch(conjunction, |batch| count += batch.len() as u32);
                Ok(count)
            }
            None => Ok(self.docs(&self.plan.root)?.count()),
        }
    }

    /// For each phrase that the index cannot check: that phrase, and the rows that hold all its words.
    pub(crate) fn phrase_candidates(&self) -> Result<Vec<Option<(Query, Bitmap)>>> {
        self.fetch(true)?;
        let map = self.index.docs.row_map(self.body)?;
        let candidates = |phrase: &Phrase| {
            let mut docs = self.mark_batches((self.postings(phrase.slots.iter().copied())?, None));
            if let Some(number) = phrase.prefix {
                docs.intersect(&self.docs(&Node::Expansion { number, boost: 0.0 })?);
            }
            Ok((phrase.query(), map.rows(&docs)))
        };
        let phrases = self.plan.phrases.iter();
        phrases
            .map(|phrase| phrase.needs_text(self.index.has_positions).then(|| candidates(phrase)).transpose())
            .collect()
    }

    fn checks_phrase(&self, number: usize) -> bool {
        !self.plan.phrases[number].needs_text(self.index.has_positions)
    }

    /// The number of postings of the plan's terms.
    fn cost(&self) -> u64 {
        self.terms.iter().map(|term| u64::from(term.info.rows)).sum()
    }

    /// Wants what a search reads; `row_map` if it will name rows.
    pub(crate) fn fetch(&self, row_map: bool) -> Result<()> {
        if !self.body.is_remote() {
            return Ok(());
        }
        if row_map {
            self.body.want(self.index.docs.map_range());
        }
        self.terms.iter().for_each(|term| self.body.want(term.info.postings()));
        let in_phrases = self.plan.phrases.iter().flat_map(|phrase| &phrase.slots);
        in_phrases.filter_map(|&slot| self.info(slot)).for_each(|info| self.body.want(info.positions()));
        self.body.ready()
    }

    fn terms_in(&self, slots: Range<u32>) -> &'a [FileTerm] {
        let place = |slot| self.terms.partition_point(|term| term.slot < slot);
        &self.terms[place(slots.start)..place(slots.end)]
    }

    #[inline]
    fn info(&self, slot: u32) -> Option<&'a TermInfo> {
        self.terms.binary_search_by_key(&slot, |term| term.slot).ok().map(|at| &self.terms[at].info)
    }

    #[inline]
    fn read(&self, info: &TermInfo) -> Result<Postings<'a>> {
        Postings::read(self.index, self.body, info)
    }

    fn record<'p>(&self, postings: impl IntoIterator<Item = &'p Postings<'a>>)
    where
        'a: 'p,
    {
        let (all, read) = postings
            .into_iter()
            .map(Postings::blocks)
            .fold((0, 0), |sum, (all, read)| (sum.0 + all, sum.1 + read.min(all)));
        self.stats.blocks_read.add(read.into());
        self.stats.blocks_skipped.add((all - read).into());
    }

    /// The places and terms of `slots`, rarest first; none if the file lacks any.
    fn rarest_first(&self, slots: impl Iterator<Item = u32>) -> SmallVec<[(usize, &'a TermInfo); 4]> {
        let infos: Option<SmallVec<_>> =
            slots.enumerate().map(|(place, slot)| Some((place, self.info(slot)?))).collect();
        let mut infos = infos.unwrap_or_default();
        infos.sort_unstable_by_key(|&(place, info): &(usize, &TermInfo)| (info.rows, place));
        infos
    }

    fn postings(&self, slots: impl Iterator<Item = u32>) -> Result<SmallVec<[Postings<'a>; 3]>> {
        self.rarest_first(slots).into_iter().map(|(_, info)| self.read(info)).collect()
    }

    /// `Some` for a phrase with positions, or for required terms that a sparse one can lead.
    fn conjunction(&self, node: &Node) -> Result<Option<Conjunction<'a>>> {
        let slot = |node: &Node| if let Node::Term { slot, .. } = node { Some(*slot) } else { None };
        Ok(match node {
            Node::Phrase { number, .. } if self.checks_phrase(*number) => {
                let phrase = &self.plan.phrases[*number];
                let words = self.rarest_first(phrase.slots.iter().copied()).into_iter();
                let words =
                    words.map(|(place, info)| Ok((place, Positions::read(self.body, info)?))).collect::<Result<_>>()?;
                Some((self.postings(phrase.slots.iter().copied())?, Some(PhraseCounter::new(phrase, words))))
            }
            Node::Boolean { must, must_not, .. }
                if must_not.is_empty() && must.len() > 1 && must.iter().all(|node| slot(node).is_some()) =>
            {
                let terms = self.postings(must.iter().filter_map(slot))?;
                (!matches!(terms.first(), Some(Postings::Dense(_)))).then_some((terms, None))
            }
            _ => None,
        })
    }

    fn for_each_batch(&self, (mut terms, mut phrase): Conjunction<'a>, mut visit: impl FnMut(&Batch)) {
        Scratch::with(|Scratch { postings: batch, frequencies, .. }| {
            let mut from = 0;
            while let Some((span, _)) = terms.first_mut().and_then(|lead| lead.next_span(from, 1)) {
                from = span.end;
                batch.clear();
                intersect(&mut terms, span, 1, batch, frequencies);
                if let Some(phrase) = &mut phrase {
                    phrase.count(&mut terms, batch);
                }
                visit(batch);
            }
        });
        self.record(&terms);
    }

    fn mark_batches(&self, conjunction: Conjunction<'a>) -> Bitmap {
        let mut docs = Bitmap::empty(self.index.docs.count());
        self.for_each_batch(conjunction, |batch| batch.docs().iter().for_each(|&doc| docs.insert(doc)));
        docs
    }

    fn span(&self, docs: Range<u32>) -> Bitmap {
        let below = |end| Bitmap::from_words(self.index.docs.count(), Bitmap::full(end).words().to_vec());
        let mut span = below(docs.end);
        span.subtract(&below(docs.start));
        span
    }

    /// The docs that match, unscored.
    fn docs(&self, node: &Node) -> Result<Bitmap> {
        if let Some(conjunction) = self.conjunction(node)? {
            return Ok(self.mark_batches(conjunction));
        }
        let (must, should, must_not) = match node {
            Node::Boolean { must, should, must_not } => (must, should, must_not),
            Node::Phrase { .. } => {
                return Ok(Bitmap::from_members(self.index.docs.count(), self.scored_docs(node)?.members));
            }
            _ => return self.docs_of_any(std::slice::from_ref(node)),
        };
        let mut docs = match must.first() {
            Some(first) => self.docs(first)?,
            None if should.is_empty() => self.span(self.index.docs.not_null()),
            None => self.docs_of_any(should)?,
        };
        for node in must.iter().skip(1) {
            docs.intersect(&self.docs(node)?);
        }
        if !must_not.is_empty() {
            docs.subtract(&self.docs_of_any(must_not)?);
        }
        Ok(docs)
    }

    fn docs_of_any(&self, nodes: &[Node]) -> Result<Bitmap> {
        let count = self.index.docs.count();
        let mut words = vec![0; count.next_multiple_of(LINE_DOCS) as usize / 64];
        for node in nodes {
            let terms = match node {
                Node::Nothing => continue,
                Node::Term { slot, .. } => self.terms_in(*slot..slot + 1),
                Node::Expansion { number, .. } => self.terms_in(self.plan.expansions[*number].slots()),
                Node::Phrase { .. } | Node::Boolean { .. } => {
                    words.iter_mut().zip(self.docs(node)?.words()).for_each(|(word, more)| *word |= more);
                    continue;
                }
            };
            for term in terms {
                let mut postings = self.read(&term.info)?;
                postings.mark(&mut words);
                self.record([&postings]);
            }
        }
        Ok(Bitmap::from_words(count, words))
    }

    /// Every doc that matches, ascending, with its score.
    fn scored_docs(&self, node: &Node) -> Result<Scored> {
        let (docs, bm25) = (&self.index.docs, self.plan.bm25);
        let scored =
            |weight, (doc, frequency)| (doc, f64::from(Bm25::score(weight, frequency, bm25.norm(docs.length(doc)))));
        match node {
            Node::Expansion { number, boost } => {
                let expansion = &self.plan.expansions[*number];
                let mut entries = Vec::new();
                for term in self.terms_in(expansion.slots()) {
                    let weight =
                        boost * expansion.weight * expansion.closeness[(term.slot - expansion.first_slot) as usize];
                    let postings = std::iter::once(self.read(&term.info)?).collect();
                    self.for_each_batch((postings, None), |batch| {
                        entries.extend(batch.iter().map(|posting| scored(weight, posting)))
                    });
                    // One entry for each doc is all that is needed, however many terms there are.
                    if entries.len() > 2 * docs.count() as usize {
                        entries = Scored::best_of(docs.count(), entries).iter().collect();
                    }
                }
                Ok(Scored::best_of(docs.count(), entries))
            }
            Node::Phrase { number, boost } if !self.checks_phrase(*number) => {
                let (doc_of_row, weight) =
                    (docs.doc_of_row(docs.row_map(self.body)?), self.phrase_weight(*number, *boost));
                let rows = self.phrase_rows.get(*number).into_iter().flatten();
                let postings = rows.filter_map(|&(row, frequency)| Some((*doc_of_row.get(row as usize)?, frequency)));
                Ok(Scored::best_of(docs.count(), postings.map(|posting| scored(weight, posting)).collect()))
            }
            _ => {
                let mut all = Scored::default();
                self.rank(node, &mut Collector::All(&mut all))?;
                Ok(all)
            }
        }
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
            Node::Phrase { .. } | Node::Expansion { .. } => {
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
        if !self.add_clauses(must, true, &mut clauses)? {
            return Ok(());
        }
        self.add_clauses(should, false, &mut clauses)?;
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

    /// False if a required node matches nothing.
    fn add_clauses(&self, nodes: &[Node], required: bool, clauses: &mut Vec<Clause<'a>>) -> Result<bool> {
        for node in nodes {
            let clause = match node {
                Node::Term { slot, boost } => match self.info(*slot) {
                    Some(info) => {
                        Clause::term(self.read(info)?, boost * self.plan.weights[*slot as usize], info.rows, required)
                    }
                    None => Clause::listed(Scored::default(), required),
                },
                _ => Clause::listed(self.scored_docs(node)?, required),
            };
            match clause.size {
                0 if required => return Ok(false),
                0 => {}
                _ => clauses.push(clause),
            }
        }
        Ok(true)
    }

    fn rank_clauses(&self, mut clauses: Vec<Clause<'a>>, excluded: Option<&Bitmap>, collector: &mut Collector<'_>) {
        clauses.sort_unstable_by_key(|clause| clause.size);
        let windows = Windows { docs: &self.index.docs, bm25: self.plan.bm25, clauses: &mut clauses, excluded };
        Scratch::with(|scratch| windows.run(collector, scratch));
        self.record(clauses.iter().filter_map(|clause| match &clause.matches {
            Matches::Term { postings, .. } => Some(postings),
            Matches::Listed { .. } => None,
        }));
    }
}
