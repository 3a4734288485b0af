//! One text predicate over the files of a snapshot.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::StringArray;
use arrow::datatypes::DataType;
use futures::future::try_join;

use super::stored;
use crate::codec::{Bitmap, Region};
use crate::format::Column;
use crate::table::terms::{FoundTerms, TextStatistics};
use crate::table::{DataFile, SearchStats, Snapshot};
use crate::text::{FileSearch, FileTerm, Mode, Query, RowMatcher, TextColumn, TextPlan};
use crate::{Error, Result};

/// Equality looks up at most this many of its value's terms.
const EQUALITY_TERMS: usize = 64;

pub(super) struct TextSearch {
    statistics: Arc<TextStatistics>,
    plan: TextPlan,
    pub(super) boost: f32,
    /// For equality, the length that a matching row has.
    lengths: Option<Range<u32>>,
    found: FoundTerms,
    /// Only for equality, which can do without the index.
    is_damaged: bool,
}

impl TextSearch {
    pub(super) fn new(snapshot: &Snapshot, column: &str, query: Option<&str>, mode: Mode, boost: f32) -> Result<Self> {
        let statistics = TextStatistics::of(snapshot, column)?;
        let query = query.map_or(Ok(Query::Nothing), |query| Query::parse(&statistics.analyzer, query, mode))?;
        Ok(Self {
            statistics,
            plan: TextPlan::new(query),
            boost,
            lengths: None,
            found: FoundTerms::default(),
            is_damaged: false,
        })
    }

    /// Matches the rows with the terms and the length of `value`, which include those equal to it.
    pub(super) fn equal_to(snapshot: &Snapshot, column: &str, value: &str) -> Result<Self> {
        let statistics = TextStatistics::of(snapshot, column)?;
        if !arrow::compute::can_cast_types(&DataType::Utf8, statistics.column.field.data_type())
            || statistics.column.field.data_type().is_nested()
        {
            return Err(Error::invalid(format!("column {column} holds lists, which cannot equal a string")));
        }
        let (value, mut must) = (StringArray::from(vec![value]), Vec::new());
        let length = statistics.analyzer.tokenizer().row(&TextColumn::new(&value)?, 0, |token| {
            must.extend((must.len() < EQUALITY_TERMS).then(|| Query::Term { term: token.term.into(), boost: 0.0 }));
        });
        let must_not = if must.is_empty() { vec![Query::Nothing] } else { Vec::new() };
        let plan = TextPlan::new(Query::Boolean { must, should: Vec::new(), must_not });
        Ok(Self {
            statistics,
            plan,
            boost: 0.0,
            lengths: length.map(|length| length..length + 1),
            found: FoundTerms::default(),
            is_damaged: false,
        })
    }

    /// Finds the terms, and weighs them by the whole snapshot's statistics.
    pub(super) async fn resolve(&mut self, snapshot: &Snapshot, stats: &SearchStats) -> Result<()> {
        let statistics = &*self.statistics;
        match statistics.look_up(snapshot, &self.plan, stats).await {
            Err(Error::Corrupt { .. }) if self.lengths.is_some() => self.is_damaged = true,
            found => self.found = found?,
        }
        self.plan.weigh(&statistics.settings, statistics.totals, &self.found.rows, &self.found.edits, self.boost);
        Ok(())
    }

    pub(super) fn column(&self) -> &Column {
        &self.statistics.column
    }

    fn terms(&self, file: u32) -> &[FileTerm] {
        let terms = &self.found.places;
        &terms[terms.partition_point(|term| term.file < file)..terms.partition_point(|term| term.file <= file)]
    }

    pub(super) fn may_match(&self, file: u32) -> bool {
        let terms = self.terms(file);
        let first_from = |slot| terms.get(terms.partition_point(|term| term.slot < slot));
        let has_any = |slots: Range<u32>| first_from(slots.start).is_some_and(|term| term.slot < slots.end);
        self.statistics.indexed[file as usize] && (self.is_damaged || self.plan.may_match(&has_any))
    }

    /// The number of postings of its terms in a file.
    pub(super) fn cost(&self, file: u32) -> u64 {
        self.terms(file).iter().map(|term| u64::from(term.info.rows)).sum()
    }

    /// The number of live rows that match, if the statistics alone give it.
    pub(super) fn known_count(&self) -> Option<u64> {
        self.found.rows.first().copied().filter(|_| self.plan.is_one_term())
    }

    /// The rows of a file that match, deleted or not.
    pub(super) async fn rows(
        &self,
        snapshot: &Snapshot,
        file: u32,
        within: Option<&Bitmap>,
        stats: &SearchStats,
    ) -> Result<Bitmap> {
        let none = || Bitmap::empty(snapshot.files()[file as usize].entry().meta.rows);
        if !self.may_match(file) {
            return Ok(none());
        }
        Ok(self
            .run(snapshot, file, within, stats, |search| search.rows(self.lengths.clone()))
            .await?
            .unwrap_or_else(none))
    }

    /// The rows of a file that may equal the value; `None`, for any of them, if the index is damaged.
    pub(super) async fn equality_candidates(
        &self,
        snapshot: &Snapshot,
        file: u32,
        stats: &SearchStats,
    ) -> Result<Option<Bitmap>> {
        if self.is_damaged {
            return Ok(None);
        }
        match self.rows(snapshot, file, None, stats).await {
            Err(Error::Corrupt { .. }) => Ok(None),
            rows => rows.map(Some),
        }
    }

    /// Runs `kernel` on a file's index; `None` if the file predates the column. The kernel's answer
    /// need only be right for the rows `within`.
    pub(super) async fn run<T>(
        &self,
        snapshot: &Snapshot,
        file: u32,
        within: Option<&Bitmap>,
        stats: &SearchStats,
        mut kernel: impl FnMut(FileSearch<'_>) -> Result<T>,
    ) -> Result<Option<T>> {
        let (data, field) = (&snapshot.files()[file as usize], self.column().id);
        let Some(meta) = data.entry().meta.text.iter().find(|index| index.field == field) else { return Ok(None) };
        let (open, Some(index)) = try_join(data.open(), data.text_index(field)).await? else { return Ok(None) };
        let (plan, terms, index, mut view) = (&self.plan, self.terms(file), &*index, open.view());
        index.check_rows(data.entry().meta.rows).map_err(|error| error.in_file(view.name()))?;

        let mut phrase_rows = Vec::new();
        if plan.needs_text(self.statistics.settings.positions) {
            let candidates = view.run(|source| {
                let body = Region::new(source, meta.body.clone());
                FileSearch { plan, index, body, terms, phrase_rows: &[], stats }.phrase_candidates()
            });
            phrase_rows = Box::pin(self.check_phrases(data, candidates.await?, within, stats)).await?;
        }
        let answer = view.run(|source| {
            let body = Region::new(source, meta.body.clone());
            kernel(FileSearch { plan, index, body, terms, phrase_rows: &phrase_rows, stats })
        });
        let answer = answer.await?;
        stats.index_bytes_read.add(view.bytes_read());
        Ok(Some(answer))
    }

    /// Reads the candidates' text, and returns each phrase's rows and frequencies.
    async fn check_phrases(
        &self,
        file: &DataFile,
        candidates: Vec<Option<(Query, Bitmap)>>,
        within: Option<&Bitmap>,
        stats: &SearchStats,
    ) -> Result<Vec<Vec<(u32, u32)>>> {
        let mut found = vec![Vec::new(); candidates.len()];
        for (found, candidates) in found.iter_mut().zip(candidates) {
            let Some((phrase, mut rows)) = candidates else { continue };
            within.inspect(|within| rows.intersect(within));
            let matcher = RowMatcher::new(&self.statistics.analyzer, &phrase);
            let frequencies =
                stored::evaluate_rows(file, self.column(), &rows, stats, |texts| matcher.phrase_frequencies(texts));
            found.extend(frequencies.await?.filter(|&(_, frequency)| frequency > 0));
        }
        Ok(found)
    }
}
