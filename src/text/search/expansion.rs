//! Scores the terms that a prefix or a misspelt word stands for. A doc scores as its best one does.

use std::cmp::Reverse;

use super::FileSearch;
use super::clause::Clause;
use super::collector::Scored;
use super::plan::Node;
use crate::Result;
use crate::codec::Bitmap;
use crate::text::index::TermInfo;

/// A term in at least one doc of this many is read a window at a time, so that most of it can be skipped.
const WINDOWED_SHARE: u32 = 1024;
/// Each of those costs a little in every window.
const MAX_WINDOWED_TERMS: usize = 32;
/// With more expansions than this, each is listed whole, so that the lists can be summed in bounded memory.
const MAX_GROUPS: usize = 16;

/// A term and its weight.
type Weighed<'a> = (&'a TermInfo, f32);

impl<'a> FileSearch<'a> {
    pub(super) fn expanded(&self, number: usize, boost: f32) -> Vec<Weighed<'a>> {
        let expansion = &self.plan.expansions[number];
        let weight = |slot: u32| boost * expansion.weight * expansion.closeness[(slot - expansion.first_slot) as usize];
        self.terms_in(expansion.slots()).iter().map(|term| (&term.info, weight(term.slot))).collect()
    }

    /// The clause need only be right for the docs `within`.
    pub(super) fn expansion_clause(
        &self,
        number: usize,
        boost: f32,
        required: bool,
        within: Option<&Bitmap>,
    ) -> Result<Clause<'a>> {
        let (mut rare, least) = (self.expanded(number, boost), self.index.docs.count() / WINDOWED_SHARE);
        let may_group = self.plan.expansion_nodes <= MAX_GROUPS;
        let mut common: Vec<_> = rare.extract_if(.., |(info, _)| may_group && info.rows > least).collect();
        common.sort_by_key(|(info, _)| Reverse(info.rows));
        rare.extend(common.drain(MAX_WINDOWED_TERMS.min(common.len())..));

        let rare = self.best_of_terms(rare, within)?;
        if common.is_empty() {
            return Ok(Clause::listed(rare, required));
        }
        let term = |(info, weight): Weighed<'a>| Ok(Clause::term(self.read(info)?, weight, info.rows, false));
        let members = common.into_iter().map(term).chain([Ok(Clause::listed(rare, false))]).collect::<Result<_>>()?;
        Ok(Clause::group(members, true, required))
    }

    /// Every doc `within` that holds any of the terms.
    pub(super) fn best_of_terms(&self, terms: Vec<Weighed<'a>>, within: Option<&Bitmap>) -> Result<Scored> {
        let (docs, mut entries) = (&self.index.docs, Vec::new());
        for (info, weight) in terms {
            self.for_each_batch((std::iter::once(self.read(info)?).collect(), None), |batch| {
                let wanted = batch.iter().filter(|&(doc, _)| within.is_none_or(|within| within.contains(doc)));
                entries.extend(wanted.map(|posting| self.scored(weight, posting)));
            });
            // One entry for each doc is all that is needed, however many terms there are.
            if entries.len() > 2 * docs.count() as usize {
                entries = Scored::best_of(docs.count(), entries).iter().collect();
            }
        }
        Ok(Scored::best_of(docs.count(), entries))
    }

    /// If there is an expansion among these clauses, the docs of the rarest required term: no others need its score.
    pub(super) fn docs_for_expansions(&self, must: &[Node], should: &[Node]) -> Result<Option<Bitmap>> {
        if !must.iter().chain(should).any(|node| matches!(node, Node::Expansion { .. })) {
            return Ok(None);
        }
        let terms = must.iter().filter_map(|node| match node {
            Node::Term { slot, .. } => Some((self.info(*slot).map_or(0, |info| info.rows), node)),
            _ => None,
        });
        terms.min_by_key(|term| term.0).map(|(_, node)| self.docs_of_any(std::slice::from_ref(node))).transpose()
    }
}
