//! What SQL's row-by-row `bm25_match` and `snippet` compute.

use arrow::array::{Array, BooleanArray, StringArray};

use super::snippet::{Highlight, snippet};
use super::{Query, RowMatcher, Rows};
use crate::Result;

impl RowMatcher {
    /// NULL for a NULL row.
    pub(crate) fn matches(&self, texts: &dyn Array) -> Result<BooleanArray> {
        let mut rows = Rows::new(self, texts)?;
        Ok((0..texts.len()).map(|row| rows.read(row).map(|_| rows.holds(&self.query))).collect())
    }

    /// The best passage of each row, HTML-escaped, with matches in `<b>`. It has at most `max_chars`
    /// characters of the row's text. A row without a match gives its start.
    pub(crate) fn snippets(&self, texts: &dyn Array, max_chars: usize) -> Result<StringArray> {
        let mut rows = Rows::new(self, texts)?;
        let mut marked = vec![Vec::new(); self.slots.len()];
        let snippets = (0..texts.len()).map(|row| {
            let items = rows.read(row)?;
            rows.mark(&self.query, &mut marked);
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

impl Rows<'_> {
    fn holds(&self, query: &Query) -> bool {
        let Query::Boolean { must, should, must_not } = query else { return self.frequency(query) > 0 };
        let holds = |clause| self.holds(clause);
        must.iter().all(holds)
            && !must_not.iter().any(holds)
            && (!must.is_empty() || should.is_empty() || should.iter().any(holds))
    }

    /// Marks, in each slot, the tokens that a clause finds, unless that clause is excluded.
    fn mark(&self, query: &Query, marked: &mut [Vec<bool>]) {
        if let Query::Boolean { must, should, .. } = query {
            return must.iter().chain(should).for_each(|clause| self.mark(clause, marked));
        }
        self.for_each_match(query, |slots, indexes| {
            for (&slot, &index) in slots.iter().zip(indexes) {
                marked[slot].resize(self.found[slot].positions.len(), false);
                marked[slot][index] = true;
            }
        });
    }
}
