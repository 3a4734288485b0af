//! Which rows of a file match, without scores.

use std::ops::Range;

use super::file::{Conjunction, FileSearch};
use super::plan::{Node, Phrase};
use crate::Result;
use crate::codec::Bitmap;
use crate::text::Query;
use crate::text::index::LINE_DOCS;

impl<'a> FileSearch<'a> {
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

    pub(super) fn docs_of_any(&self, nodes: &[Node]) -> Result<Bitmap> {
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
}
