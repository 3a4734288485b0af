//! Compares every search path with BM25 computed from the text, on every SIMD level.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};

use arrow::array::StringArray;
use fastrand::Rng;

use super::{FileSearch, FileTerm, TextPlan, as_score};
use crate::Result;
use crate::codec::simd::on_every_level;
use crate::codec::{Bitmap, BuiltIndex, Hit, Region, RowAddress, SearchStats, TopK, seeds};
use crate::text::{
    Analyzer, MergeInput, Pattern, PrefixAutomaton, Query, TermInfo, TextChunk, TextIndex, TextSettings, TextTotals,
    build_text_index, merge_text_indexes,
};

type Row = Option<Vec<String>>;

/// A few words are in most rows and most are in few, as in real text.
fn word(rng: &mut Rng, vocabulary: f64) -> String {
    format!("w{}", vocabulary.powf(rng.f64()) as u32)
}

fn random_rows(rng: &mut Rng, count: usize, vocabulary: f64) -> Vec<Row> {
    let same_length = rng.u8(..4) == 0;
    let row = |_| {
        let length = match rng.u16(..1000) {
            0..20 => return None,
            _ if same_length => 3,
            20..23 => rng.usize(250..900),
            _ => rng.usize(..6) * rng.usize(1..5),
        };
        Some((0..length).map(|_| word(rng, vocabulary)).collect())
    };
    (0..count).map(row).collect()
}

fn random_query(rng: &mut Rng, vocabulary: f64, depth: u32) -> Query {
    let boost = [1.0, 1.0, 1.0, 2.5, 0.1, 0.0][rng.usize(..6)];
    match rng.u8(..if depth == 0 { 10 } else { 6 + 2 / depth as u8 }) {
        0 => {
            let prefix = word(rng, vocabulary).chars().take(rng.usize(1..5)).collect();
            Query::Expansion { pattern: Pattern::Prefix(prefix), stems: Vec::new(), boost }
        }
        1..5 if depth > 0 || rng.u8(..3) == 0 => Query::Term { term: word(rng, vocabulary), boost },
        5 => Query::Phrase { terms: (0..rng.u32(2..4)).map(|at| (word(rng, 40.0), at)).collect(), slop: 0, boost },
        _ => {
            let [must, should, must_not] = match rng.u8(..8) {
                0..3 => [0, rng.usize(2..9), 0],
                3..5 => [rng.usize(2..4), 0, 0],
                _ => [rng.usize(..3), rng.usize(..4), rng.usize(1..3) * rng.usize(..2)],
            }
            .map(|count| (0..count).map(|_| random_query(rng, vocabulary, depth + 1)).collect::<Vec<_>>());
            if must.len() + should.len() + must_not.len() == 0 {
                Query::Nothing
            } else {
                Query::Boolean { must, should, must_not }
            }
        }
    }
}

/// BM25 straight from its definition.
struct Plain<'a> {
    rows: &'a [Row],
    settings: &'a TextSettings,
    totals: TextTotals,
    rows_with: BTreeMap<&'a str, u64>,
    /// For each prefix met so far, the rows of its commonest word.
    commonest: RefCell<BTreeMap<String, Option<u64>>>,
}

impl<'a> Plain<'a> {
    fn new(rows: &'a [Row], settings: &'a TextSettings) -> Self {
        let (mut totals, mut rows_with) = (TextTotals::default(), BTreeMap::new());
        for words in rows.iter().flatten().filter(|words| !words.is_empty()) {
            totals.add(TextTotals { rows: 1, tokens: words.len() as u64 });
            for word in words.iter().collect::<BTreeSet<_>>() {
                *rows_with.entry(word.as_str()).or_default() += 1;
            }
        }
        Self { rows, settings, totals, rows_with, commonest: RefCell::default() }
    }

    fn run(&self, run: &[&String], boost: f32, words: &[String]) -> Option<f64> {
        self.weighed_as(run.iter().map(|word| self.rows_with[word.as_str()]), run, boost, words)
    }

    /// `rows` says how many rows each word counts as being in.
    fn weighed_as(
        &self,
        rows: impl Iterator<Item = u64>,
        run: &[&String],
        boost: f32,
        words: &[String],
    ) -> Option<f64> {
        let frequency = words.windows(run.len()).filter(|window| window.iter().eq(run.iter().copied())).count() as f64;
        let (all, k1, b) = (self.totals.rows as f64, f64::from(self.settings.k1), f64::from(self.settings.b));
        (frequency > 0.0).then(|| {
            let rows = rows.map(|rows| rows as f64);
            let idf: f64 = rows.map(|rows| (1.0 + (all - rows + 0.5) / (rows + 0.5)).ln()).sum();
            let norm = k1 * (1.0 - b + b * words.len() as f64 * all / self.totals.tokens as f64);
            f64::from(boost) * idf * frequency * (k1 + 1.0) / (frequency + norm)
        })
    }

    fn score(&self, query: &Query, words: &[String]) -> Option<f64> {
        match query {
            Query::Term { term, boost } => self.run(&[term], *boost, words),
            Query::Phrase { terms, boost, .. } => {
                self.run(&terms.iter().map(|term| &term.0).collect::<Vec<_>>(), *boost, words)
            }
            Query::Expansion { pattern: Pattern::Prefix(prefix), boost, .. } => {
                let commonest = *self.commonest.borrow_mut().entry(prefix.clone()).or_insert_with(|| {
                    self.rows_with.iter().filter(|word| word.0.starts_with(prefix)).map(|word| *word.1).max()
                });
                let completions = words.iter().filter(|word| word.starts_with(prefix)).collect::<BTreeSet<_>>();
                let score = |word| self.weighed_as(commonest.into_iter(), &[word], *boost, words);
                completions.into_iter().filter_map(score).reduce(f64::max)
            }
            Query::Boolean { must, should, must_not } => {
                let required: f64 = must.iter().map(|query| self.score(query, words)).sum::<Option<f64>>()?;
                let optional: Vec<f64> = should.iter().filter_map(|query| self.score(query, words)).collect();
                let excluded = must_not.iter().any(|query| self.score(query, words).is_some());
                let lacking = must.is_empty() && !should.is_empty() && optional.is_empty();
                (!excluded && !lacking).then(|| required + optional.iter().sum::<f64>())
            }
            _ => None,
        }
    }

    fn scores(&self, query: &Query) -> BTreeMap<u32, f64> {
        (0..).zip(self.rows).filter_map(|(row, words)| Some((row, self.score(query, words.as_ref()?)?))).collect()
    }
}

struct Built {
    head: Vec<u8>,
    body: Vec<u8>,
    totals: TextTotals,
}

impl Built {
    fn new((index, totals): (BuiltIndex, TextTotals)) -> Self {
        Self { head: index.head, body: index.body.concat(), totals }
    }

    fn of(rows: &[Row], settings: &TextSettings) -> Self {
        let analyzer = Analyzer::new(settings).unwrap();
        let texts = |rows: &[Row]| {
            rows.iter().map(|words| words.as_ref().map(|words| words.join(" "))).collect::<StringArray>()
        };
        let chunks = rows.chunks(700).map(|rows| TextChunk::analyze(&analyzer, &texts(rows)).unwrap());
        Self::new(build_text_index(settings, chunks.collect()).unwrap())
    }

    fn body(&self) -> Region<'_> {
        Region::new(&self.body, 0..self.body.len() as u64)
    }

    fn search<T>(
        &self,
        settings: &TextSettings,
        query: &Query,
        work: impl FnOnce(FileSearch<'_>) -> Result<T>,
    ) -> Result<T> {
        let (index, mut plan, mut terms) = (TextIndex::open(&self.head)?, TextPlan::new(query.clone()), Vec::new());
        let mut rows = vec![0; plan.terms().len()];
        for (slot, term) in (0..).zip(plan.terms()) {
            if let Some(record) = index.dictionary().get(self.body(), term.as_bytes())? {
                let info = TermInfo::of(record)?;
                rows[slot as usize] = info.rows.into();
                terms.push(FileTerm { file: 0, slot, info });
            }
        }
        let mut edits = Vec::new();
        for (pattern, _) in plan.patterns() {
            let (Pattern::Prefix(prefix), first) = (pattern, rows.len()) else { unreachable!() };
            let automaton = &PrefixAutomaton(prefix.as_bytes());
            index.dictionary().search(self.body(), prefix.as_bytes(), automaton, |_, record| {
                let info = TermInfo::of(record)?;
                terms.push(FileTerm { file: 0, slot: rows.len() as u32, info });
                rows.push(info.rows.into());
                Ok(())
            })?;
            edits.push(vec![0; rows.len() - first]);
        }
        plan.weigh(settings, self.totals, &rows, &edits, 1.0);
        let stats = &SearchStats::default();
        work(FileSearch { plan: &plan, index: &index, body: self.body(), terms: &terms, phrase_rows: &[], stats })
    }
}

fn top_k(search: FileSearch<'_>, k: usize, allowed: Option<&Bitmap>) -> Result<Vec<Hit>> {
    let mut top = TopK::new(k);
    search.top_k(0, allowed, &[], &mut top)?;
    Ok(top.into_sorted())
}

#[test]
fn every_path_gives_plain_bm25() {
    for seed in seeds(6) {
        let rng = &mut Rng::with_seed(seed);
        let (count, vocabulary) = ([6000, 3, 500, 2500][seed as usize % 4], [3000.0, 20.0, 300.0][seed as usize % 3]);
        let (k1, b) = [(1.2, 0.75), (1.2, 0.75), (0.0, 0.5), (2.0, 0.0), (0.5, 1.0)][seed as usize % 5];
        let (rows, settings) = (random_rows(rng, count, vocabulary), TextSettings { k1, b, ..TextSettings::default() });
        let (built, plain) = (Built::of(&rows, &settings), Plain::new(&rows, &settings));
        assert_eq!(built.totals, plain.totals);
        for _ in 0..25 {
            let query = random_query(rng, vocabulary, 0);
            let expected = plain.scores(&query);
            let share = [2, 10, 300][rng.usize(..3)];
            let allowed = rng
                .bool()
                .then(|| Bitmap::from_members(count as u32, (0..count as u32).filter(|_| rng.u32(..share) == 0)));
            let k = [1, 3, 10, 200][rng.usize(..4)];
            let check = |search: FileSearch<'_>| {
                assert_eq!(search.count()? as usize, expected.len(), "seed {seed}: {query:?}");
                assert!(search.rows(None)?.iter().eq(expected.keys().copied()), "seed {seed}: {query:?}");
                let (scored, mut ranked) = (search.scored_rows()?, Vec::new());
                assert_eq!(scored.members.len(), expected.len(), "seed {seed}: {query:?}");
                for (row, score) in scored.iter() {
                    assert!((score - expected[&row]).abs() <= 1e-5 * score, "seed {seed}: row {row} of {query:?}");
                    if allowed.as_ref().is_none_or(|allowed| allowed.contains(row)) {
                        ranked.push(Hit { score: as_score(score), address: RowAddress { file: 0, row } });
                    }
                }
                ranked.sort();
                ranked.truncate(k);
                assert_eq!(top_k(search, k, allowed.as_ref())?, ranked, "seed {seed}: best {k} of {query:?}");
                Ok(())
            };
            on_every_level(|| built.search(&settings, &query, check).unwrap());
        }
    }
}

#[test]
fn long_rows_keep_exact_positions_and_frequencies() {
    let long = |length: usize, tail: &str| {
        Some([vec!["a".to_string(); length], tail.split(' ').map(String::from).collect()].concat())
    };
    let mut rows =
        vec![long(70_000, "b c"), long(300, "c b"), long(254, "b c"), long(255, "b c"), long(65_534, "b a c")];
    rows.extend((0..40).map(|length| long(length, "c")));
    let settings = TextSettings::default();
    let (built, plain) = (Built::of(&rows, &settings), Plain::new(&rows, &settings));
    for words in [["b", "c"], ["a", "b"], ["a", "a"], ["a", "c"]] {
        let query =
            Query::Phrase { terms: words.into_iter().map(String::from).zip(0..).collect(), slop: 0, boost: 1.0 };
        let (found, expected) =
            (built.search(&settings, &query, |search| search.scored_rows()).unwrap(), plain.scores(&query));
        assert_eq!(found.members.len(), expected.len(), "{words:?}");
        assert!(found.iter().all(|(row, score)| (score - expected[&row]).abs() < 1e-5 * score), "{words:?}");
    }
}

#[test]
fn merging_gives_the_index_that_building_does() {
    for seed in seeds(4) {
        let rng = &mut Rng::with_seed(seed);
        let settings = TextSettings { positions: seed % 4 != 3, ..TextSettings::default() };
        // Rows this short all have narrow positions, whichever way they are indexed.
        let short = |row: Row| row.filter(|words| words.len() < 200);
        let parts: Vec<Vec<Row>> =
            [900, 1, 1500].map(|count| random_rows(rng, count, 1e5).into_iter().map(short).collect()).into();
        let mut kept: Vec<_> =
            parts.iter().enumerate().flat_map(|(part, rows)| (0..rows.len()).map(move |row| (part, row))).collect();
        kept.retain(|_| rng.u8(..5) != 0);
        if seed % 2 == 0 {
            rng.shuffle(&mut kept);
        }
        let mut new_rows: Vec<_> = parts.iter().map(|rows| vec![u32::MAX; rows.len()]).collect();
        (0..).zip(&kept).for_each(|(new_row, &(part, row))| new_rows[part][row] = new_row);

        let built: Vec<_> = parts.iter().map(|rows| Built::of(rows, &settings)).collect();
        let indexes: Vec<_> = built.iter().map(|built| TextIndex::open(&built.head).unwrap()).collect();
        let inputs: Vec<_> = (0..3)
            .map(|at| MergeInput { index: &indexes[at], body: built[at].body(), new_rows: &new_rows[at] })
            .collect();
        let merged = Built::new(merge_text_indexes(&settings, &inputs, kept.len() as u32).unwrap());
        let fresh = Built::of(&kept.iter().map(|&(part, row)| parts[part][row].clone()).collect::<Vec<_>>(), &settings);
        assert_eq!(merged.totals, fresh.totals);

        // Pieces are cut before the terms of dropped rows leave, so the bytes may differ; answers may not.
        for _ in 0..60 {
            let query = random_query(rng, 1e4, 0);
            let answer = |built: &Built| built.search(&settings, &query, |search| top_k(search, 5000, None)).unwrap();
            assert_eq!(answer(&merged), answer(&fresh), "seed {seed}: {query:?}");
        }
    }
}

#[test]
fn a_common_term_skips_most_of_its_blocks() {
    let rng = &mut Rng::with_seed(1);
    let row = |_| Some((0..rng.usize(1..20)).map(|_| word(rng, 200.0)).collect());
    let (rows, settings): (Vec<Row>, _) = ((0..20_000).map(row).collect(), TextSettings::default());
    let query = Query::Term { term: "w3".into(), boost: 1.0 };
    let blocks = |search: FileSearch<'_>| {
        top_k(search, 10, None).map(|_| (search.stats.blocks_read.get(), search.stats.blocks_skipped.get()))
    };
    let (read, skipped) = Built::of(&rows, &settings).search(&settings, &query, blocks).unwrap();
    assert!(read > 0 && skipped > 2 * read, "read {read}, skipped {skipped}");
}

/// Checksums keep damage from these readers; this shows that they would not panic on it either.
#[test]
fn damaged_bytes_never_panic() {
    let rng = &mut Rng::with_seed(2);
    let settings = TextSettings::default();
    let whole = Built::of(&random_rows(rng, 2500, 200.0), &settings);
    let mut refused = 0;
    for seed in seeds(150) {
        let mut damaged = Built { head: whole.head.clone(), body: whole.body.clone(), totals: whole.totals };
        if seed % 4 == 0 {
            damaged.head[rng.usize(..whole.head.len() / 2)] = rng.u8(..);
        } else {
            (0..300).for_each(|_| damaged.body[rng.usize(..whole.body.len())] = rng.u8(..));
        }
        let query = random_query(rng, 200.0, 0);
        let searched = damaged.search(&settings, &query, |search| {
            search.index.check_rows(2500)?;
            top_k(search, 10, None).and(search.count()).and(search.rows(None)).and(search.scored_rows())
        });
        refused += u32::from(searched.is_err());
    }
    assert!(refused > 0);
}

#[test]
fn many_listed_clauses_add_up_as_few_do() {
    let rng = &mut Rng::with_seed(3);
    let row = |_| Some((0..40).map(|_| word(rng, 5.0)).collect());
    let (rows, settings): (Vec<Row>, _) = ((0..300).map(row).collect(), TextSettings::default());
    let (built, plain) = (Built::of(&rows, &settings), Plain::new(&rows, &settings));
    let pair = |n: u32| Query::Phrase {
        terms: vec![(format!("w{}", 1 + n % 2), 0), (format!("w{}", 1 + n / 2 % 3), 1)],
        slop: 0,
        boost: 1.0,
    };
    let phrases: Vec<_> = (0..9).map(pair).collect();
    for (must, should) in [(phrases.clone(), Vec::new()), (Vec::new(), phrases)] {
        let query = Query::Boolean { must, should, must_not: Vec::new() };
        let (found, expected) =
            (built.search(&settings, &query, |search| search.scored_rows()).unwrap(), plain.scores(&query));
        assert!(expected.len() > 50 && found.members.len() == expected.len());
        assert!(found.iter().all(|(row, score)| (score - expected[&row]).abs() < 1e-5 * score));
    }
}

#[test]
fn letters_with_any_number_of_marks_are_found() {
    let settings = TextSettings::default();
    let texts = [41, 42, 43, 300].map(|marks| format!("ก{0}ข{0}", "\u{E49}".repeat(marks)));
    let built = Built::of(&texts.clone().map(|text| Some(vec![text])), &settings);
    for (row, text) in (0..).zip(&texts) {
        let query = Query::parse(&Analyzer::new(&settings).unwrap(), text, crate::text::Mode::Phrase).unwrap();
        assert!(built.search(&settings, &query, |search| search.rows(None)).unwrap().iter().eq([row]));
    }
}
