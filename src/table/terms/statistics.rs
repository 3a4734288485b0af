//! Looks a query's terms up across a whole snapshot.

use std::sync::{Arc, OnceLock};

use foldhash::HashMap;
use futures::future::try_join_all;
use smallvec::SmallVec;
use tokio::sync::OnceCell;

use super::source::TermSource;
use super::text_columns;
use crate::codec::{Region, Source};
use crate::format::Column;
use crate::storage::View;
use crate::table::{SearchStats, Snapshot};
use crate::text::{
    Analyzer, Automaton, FileTerm, Pattern, PrefixAutomaton, Record, RunEntry, TextPlan, TextSettings, TextTotals,
    fuzzy_automaton,
};
use crate::{Error, Result};

/// What the search layer derives from a version once, and keeps with it.
#[derive(Default)]
pub(crate) struct SearchState {
    columns: OnceLock<Vec<Arc<TextStatistics>>>,
}

/// One text column of one snapshot.
pub(in crate::table) struct TextStatistics {
    pub(in crate::table) column: Column,
    pub(in crate::table) settings: TextSettings,
    pub(in crate::table) analyzer: Analyzer,
    /// Of the live rows.
    pub(in crate::table) totals: TextTotals,
    /// For each file, false if it predates the column, which is then NULL in all its rows.
    pub(in crate::table) indexed: Vec<bool>,
    /// For each run, the file of each part; `None` once that file has left the table.
    parts: Vec<Vec<Option<u32>>>,
    /// The files that no run speaks for, each as the parts of its own dictionary.
    uncovered: Vec<[Option<u32>; 1]>,
    /// The runs, then those files.
    sources: OnceCell<Vec<TermSource>>,
}

/// What a snapshot has of a plan's terms.
#[derive(Default)]
pub(in crate::table) struct FoundTerms {
    /// For each slot, the live rows that hold its term.
    pub(in crate::table) rows: SmallVec<[u64; 8]>,
    /// For each pattern, the edits to each term that it expands to.
    pub(in crate::table) edits: Vec<Vec<u8>>,
    /// By file, then by slot.
    pub(in crate::table) places: Vec<FileTerm>,
}

impl TextStatistics {
    pub(in crate::table) fn of(snapshot: &Snapshot, name: &str) -> Result<Arc<Self>> {
        let cell = &snapshot.search_state().columns;
        let columns = match cell.get() {
            Some(columns) => columns,
            None => {
                let columns = text_columns(snapshot.definition());
                let columns =
                    columns.map(|(column, settings)| Self::new(snapshot, column, settings)).collect::<Result<_>>()?;
                cell.get_or_init(|| columns)
            }
        };
        if let Some(found) = columns.iter().find(|statistics| statistics.column.field.name() == name) {
            return Ok(found.clone());
        }
        let id = snapshot.definition().column(name)?.id;
        let found = columns.iter().find(|statistics| statistics.column.id == id).cloned();
        found.ok_or_else(|| Error::invalid(format!("column {name} has no text index")))
    }

    fn new(snapshot: &Snapshot, column: &Column, settings: &TextSettings) -> Result<Arc<Self>> {
        let entries = || (0..).zip(snapshot.files().iter().map(|file| file.entry()));
        let numbers: HashMap<_, u32> = entries().map(|(number, entry)| (entry.id, number)).collect();
        let (mut parts, mut covered, mut deleted) = (Vec::new(), vec![false; numbers.len()], TextTotals::default());
        for run in snapshot.term_runs().of(column.id) {
            let files: Vec<_> = run.parts.iter().map(|part| numbers.get(&part.file).copied()).collect();
            for (part, file) in run.parts.iter().zip(&files) {
                match (file, part.deleted) {
                    (Some(_), Some(totals)) => deleted.add(totals),
                    (Some(file), None) => covered[*file as usize] = true,
                    (None, _) => {}
                }
            }
            parts.push(files);
        }
        let (mut totals, mut uncovered, mut indexed) = (TextTotals::default(), Vec::new(), vec![false; numbers.len()]);
        for (number, entry) in entries() {
            if let Some(index) = entry.meta.text.iter().find(|index| index.field == column.id) {
                totals.add(index.summary);
                indexed[number as usize] = true;
                uncovered.extend((!covered[number as usize]).then_some([Some(number)]));
            }
        }
        let totals = TextTotals {
            rows: totals.rows.saturating_sub(deleted.rows),
            tokens: totals.tokens.saturating_sub(deleted.tokens),
        };
        let (column, analyzer, settings) = (column.clone(), Analyzer::new(settings)?, settings.clone());
        Ok(Arc::new(Self { column, settings, analyzer, totals, indexed, parts, uncovered, sources: OnceCell::new() }))
    }

    async fn open_sources(&self, snapshot: &Snapshot) -> Result<Vec<TermSource>> {
        let runs = snapshot.term_runs().of(self.column.id).map(|run| TermSource::of_run(snapshot, run));
        let mut runs = runs.collect::<Result<Vec<_>>>()?;
        let files = self.uncovered.iter().flatten().flatten();
        let files: Vec<_> =
            files.map(|&file| TermSource::of_file(&snapshot.files()[file as usize], self.column.id)).collect();
        runs.extend(try_join_all(files).await?);
        Ok(runs)
    }

    /// On an object store this takes one round, once the sources are open.
    pub(in crate::table) async fn look_up(
        &self,
        snapshot: &Snapshot,
        plan: &TextPlan,
        stats: &SearchStats,
    ) -> Result<FoundTerms> {
        let sources = match self.sources.get() {
            Some(sources) => sources,
            None => Box::pin(self.sources.get_or_try_init(|| self.open_sources(snapshot))).await?,
        };
        let mut views: SmallVec<[View<'_>; 2]> = sources.iter().map(TermSource::view).collect();
        if views.iter().any(Source::is_remote) {
            for (source, view) in sources.iter().zip(&views) {
                let (dictionary, body) = (source.dictionary(), Region::new(view, source.body()));
                plan.terms().iter().for_each(|term| dictionary.want(body, term.as_bytes()));
                for (pattern, stems) in plan.patterns() {
                    dictionary.want_prefix(body, fixed_prefix(pattern));
                    stems.iter().for_each(|stem| dictionary.want(body, stem.as_bytes()));
                }
            }
            try_join_all(views.iter_mut().map(View::load).collect::<Vec<_>>()).await?;
        }
        let parts = self.parts.iter().map(Vec::as_slice).chain(self.uncovered.iter().map(|parts| &parts[..]));
        let lookups =
            sources.iter().zip(&views).zip(parts).map(|((source, view), parts)| Lookup { source, view, parts });
        let found = find(plan, lookups)?;
        stats.index_bytes_read.add(views.iter().map(View::bytes_read).sum());
        Ok(found)
    }
}

/// What every term of the pattern starts with.
fn fixed_prefix(pattern: &Pattern) -> &[u8] {
    match pattern {
        Pattern::Prefix(prefix) => prefix.as_bytes(),
        Pattern::Fuzzy { .. } => &[],
    }
}

/// A source whose pieces are at hand.
#[derive(Clone, Copy)]
struct Lookup<'a> {
    source: &'a TermSource,
    view: &'a View<'a>,
    parts: &'a [Option<u32>],
}

impl Lookup<'_> {
    /// Adds what the record says of live files. Counts wrap, since a subtraction may come first.
    fn add(&self, record: Record<'_>, slot: u32, found: &mut FoundTerms) -> Result<()> {
        let rows = &mut found.rows[slot as usize];
        self.source.records().for_each(record, |part, entry| match (self.parts.get(part), entry) {
            (Some(&Some(file)), RunEntry::Present(info)) => {
                *rows = rows.wrapping_add(info.rows.into());
                found.places.push(FileTerm { file, slot, info });
            }
            (Some(Some(_)), RunEntry::Deleted(deleted)) => *rows = rows.wrapping_sub(deleted.into()),
            _ => {}
        })
    }

    fn find_terms(&self, terms: &[String], found: &mut FoundTerms) -> Result<()> {
        let (dictionary, body) = (self.source.dictionary(), Region::new(self.view, self.source.body()));
        for (slot, term) in (0..).zip(terms) {
            if let Some(record) = dictionary.get(body, term.as_bytes())? {
                self.add(record, slot, found)?;
            }
        }
        Ok(())
    }
}

fn find<'a>(plan: &TextPlan, lookups: impl Iterator<Item = Lookup<'a>> + Clone) -> Result<FoundTerms> {
    let mut found = FoundTerms { rows: smallvec::smallvec![0; plan.terms().len()], ..FoundTerms::default() };
    for lookup in lookups.clone() {
        lookup.find_terms(plan.terms(), &mut found).map_err(|error| error.in_file(lookup.view.name()))?;
    }
    for (pattern, stems) in plan.patterns() {
        let (prefix, lookups) = (fixed_prefix(pattern), lookups.clone());
        match pattern {
            Pattern::Prefix(_) => expand(lookups, prefix, &PrefixAutomaton(prefix), stems, |_| 0, &mut found)?,
            Pattern::Fuzzy { word, edits } => {
                let automaton = fuzzy_automaton(word, *edits);
                expand(lookups, prefix, &automaton, stems, |term| automaton.edits(term).unwrap_or(*edits), &mut found)?;
            }
        }
    }
    found.places.sort_unstable_by_key(|term| (term.file, term.slot));
    Ok(found)
}

/// Gives a slot to every term that `automaton` accepts, however many there are, and to `stems`, which take no edit.
fn expand<'a>(
    lookups: impl Iterator<Item = Lookup<'a>>,
    prefix: &[u8],
    automaton: &impl Automaton,
    stems: &[String],
    edits_to: impl Fn(&[u8]) -> u8,
    found: &mut FoundTerms,
) -> Result<()> {
    let (mut slots, mut edits) = (HashMap::<SmallVec<[u8; 24]>, u32>::default(), Vec::new());
    for lookup in lookups {
        let (dictionary, body) = (lookup.source.dictionary(), Region::new(lookup.view, lookup.source.body()));
        let mut add = |term: &[u8], record: Record<'_>, is_stem: bool| {
            let slot = *slots.entry(SmallVec::from_slice(term)).or_insert_with(|| {
                edits.push(if is_stem { 0 } else { edits_to(term) });
                found.rows.push(0);
                found.rows.len() as u32 - 1
            });
            lookup.add(record, slot, found)
        };
        let mut search = || {
            for stem in stems.iter().map(String::as_bytes) {
                dictionary.get(body, stem)?.map_or(Ok(()), |record| add(stem, record, true))?;
            }
            dictionary.search(body, prefix, automaton, |term, record| {
                if stems.iter().any(|stem| stem.as_bytes() == term) { Ok(()) } else { add(term, record, false) }
            })
        };
        search().map_err(|error| error.in_file(lookup.view.name()))?;
    }
    found.edits.push(edits);
    Ok(())
}
