//! Binds a plan to one file's postings. `matching` and `ranking` evaluate it.

use std::ops::Range;

use smallvec::SmallVec;

use super::Scratch;
use super::phrase::{PhraseCounter, intersect};
use super::plan::{Node, TextPlan};
use crate::Result;
use crate::codec::{Region, SearchStats};
use crate::text::index::{Batch, Positions, Postings, TermInfo, TextIndex};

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
pub(super) type Conjunction<'a> = (SmallVec<[Postings<'a>; 3]>, Option<PhraseCounter<'a>>);

impl<'a> FileSearch<'a> {
    pub(super) fn checks_phrase(&self, number: usize) -> bool {
        !self.plan.phrases[number].needs_text(self.index.has_positions)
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

    pub(super) fn terms_in(&self, slots: Range<u32>) -> &'a [FileTerm] {
        let place = |slot| self.terms.partition_point(|term| term.slot < slot);
        &self.terms[place(slots.start)..place(slots.end)]
    }

    #[inline]
    pub(super) fn info(&self, slot: u32) -> Option<&'a TermInfo> {
        self.terms.binary_search_by_key(&slot, |term| term.slot).ok().map(|at| &self.terms[at].info)
    }

    #[inline]
    pub(super) fn read(&self, info: &TermInfo) -> Result<Postings<'a>> {
        Postings::read(self.index, self.body, info)
    }

    pub(super) fn record<'p>(&self, postings: impl IntoIterator<Item = &'p Postings<'a>>)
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

    pub(super) fn postings(&self, slots: impl Iterator<Item = u32>) -> Result<SmallVec<[Postings<'a>; 3]>> {
        self.rarest_first(slots).into_iter().map(|(_, info)| self.read(info)).collect()
    }

    /// `Some` for a phrase with positions, or for required terms that a sparse one can lead.
    pub(super) fn conjunction(&self, node: &Node) -> Result<Option<Conjunction<'a>>> {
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

    pub(super) fn for_each_batch(&self, (mut terms, mut phrase): Conjunction<'a>, mut visit: impl FnMut(&Batch)) {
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
}
