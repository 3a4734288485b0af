//! Random tables, layouts and conditions, compared with a plain evaluation of every row.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, FixedSizeListArray, Int64Array, RecordBatch, StringArray};
use arrow::datatypes::{Float32Type, Int64Type};
use datafusion_superfile::{Comparison, Condition, Definition, Hit, Location, Mode, Search, Snapshot, Table};
use fastrand::Rng;

const TEXT_COLUMNS: [&str; 2] = ["title", "body"];

#[derive(Clone)]
struct Row {
    id: i64,
    n: Option<i64>,
    texts: [Option<String>; 2],
    vector: Option<[f32; 2]>,
}

/// Short words over three letters, so that prefixes and typos have many expansions.
fn word(rng: &mut Rng) -> String {
    let letters = rng.usize(1..5).min(rng.usize(1..7));
    (0..letters).map(|_| ['a', 'b', 'c'][rng.usize(..3).min(rng.usize(..4))]).collect()
}

fn words(rng: &mut Rng, count: usize) -> String {
    (0..count).map(|_| word(rng)).collect::<Vec<_>>().join(" ")
}

fn random_row(rng: &mut Rng, id: i64) -> Row {
    let texts = [3, 14]
        .map(|most| (rng.u8(..10) > 0, rng.usize(..most)))
        .map(|(known, count)| known.then(|| words(rng, count)));
    let n = (rng.u8(..8) > 0).then(|| rng.i64(0..100));
    Row { id, n, texts, vector: (rng.u8(..8) > 0).then(|| [rng.f32(), rng.f32()]) }
}

fn batch(rows: &[Row]) -> RecordBatch {
    let text = |at: usize| Arc::new(rows.iter().map(|row| row.texts[at].clone()).collect::<StringArray>()) as ArrayRef;
    let vectors = rows.iter().map(|row| row.vector.map(|vector| vector.map(Some)));
    RecordBatch::try_from_iter_with_nullable([
        ("id", Arc::new(rows.iter().map(|row| row.id).collect::<Int64Array>()) as ArrayRef, false),
        ("n", Arc::new(rows.iter().map(|row| row.n).collect::<Int64Array>()), true),
        ("title", text(0), true),
        ("body", text(1), true),
        ("vector", Arc::new(FixedSizeListArray::from_iter_primitive::<Float32Type, _, _>(vectors, 2)), true),
    ])
    .unwrap()
}

#[derive(Debug)]
enum Predicate {
    Text { column: usize, query: String, mode: Mode, boost: f32 },
    Knn([f32; 2]),
    TitleIs(String),
    NBelow(i64),
    IdAtLeast(i64),
    IdIn(Vec<i64>),
    Not(Box<Predicate>),
    Join { all: bool, parts: Vec<Predicate> },
}

impl Predicate {
    fn random(rng: &mut Rng, ids: i64, depth: u8) -> Self {
        match rng.u8(if depth == 0 {
            4..18
        } else if depth == 1 {
            0..14
        } else {
            0..12
        }) {
            0 | 1 => Self::NBelow([2, 10, 50][rng.usize(..3)]),
            2 => Self::IdAtLeast(rng.i64(0..=ids)),
            3 => Self::IdIn((0..rng.usize(..9)).map(|_| rng.i64(0..=ids)).collect()),
            4 => Self::Knn([rng.f32(), rng.f32()]),
            5 => Self::TitleIs({
                let count = rng.usize(..3);
                words(rng, count)
            }),
            6..11 => {
                let mode = [Mode::Any, Mode::All, Mode::Phrase, Mode::Prefix, Mode::Fuzzy][rng.usize(..5)];
                let count = rng.usize(1..4);
                Self::Text {
                    column: rng.usize(..3).min(1),
                    query: words(rng, count),
                    mode,
                    boost: [1.0, 1.0, 3.0, 0.0][rng.usize(..4)],
                }
            }
            11 => Self::Not(Box::new(Self::random(rng, ids, depth.max(1)))),
            _ => Self::Join {
                all: rng.bool(),
                parts: (0..rng.usize(2..4)).map(|_| Self::random(rng, ids, depth + 1)).collect(),
            },
        }
    }

    fn condition(&self) -> Condition {
        match self {
            Self::Text { column, query, mode, boost } => Condition::Text {
                column: TEXT_COLUMNS[*column].into(),
                query: Some(query.clone()),
                mode: *mode,
                boost: *boost,
            },
            Self::Knn(vector) => Condition::knn("vector", vector),
            Self::TitleIs(value) => Condition::TextEquals { column: "title".into(), value: value.clone() },
            Self::NBelow(limit) => Condition::compare("n", Comparison::Less, *limit),
            Self::IdAtLeast(limit) => Condition::compare("id", Comparison::GreaterOrEqual, *limit),
            Self::IdIn(ids) => {
                Condition::KeyIn { columns: vec!["id".into()], values: vec![Arc::new(Int64Array::from(ids.clone()))] }
            }
            Self::Not(inner) => Condition::Not(Box::new(inner.condition())),
            Self::Join { all: true, parts } => Condition::And(parts.iter().map(Self::condition).collect()),
            Self::Join { all: false, parts } => Condition::Or(parts.iter().map(Self::condition).collect()),
        }
    }

    fn searches_text(&self) -> bool {
        match self {
            Self::Not(inner) => inner.searches_text(),
            Self::Join { parts, .. } => parts.iter().any(Self::searches_text),
            other => matches!(other, Self::Text { .. }),
        }
    }

    /// Its truth for each row. Each search that is not negated adds itself to `sides`.
    fn evaluate(&self, rows: &[Row], negated: bool, sides: &mut Vec<Side>) -> Vec<Option<bool>> {
        let each = |truth: &dyn Fn(&Row) -> Option<bool>| rows.iter().map(truth).collect::<Vec<_>>();
        match self {
            Self::Text { column, query, mode, boost } => {
                let scores = bm25(rows, *column, query, *mode);
                let truth = rows
                    .iter()
                    .zip(&scores)
                    .map(|(row, score)| row.texts[*column].as_ref().map(|_| score.is_some()))
                    .collect();
                let scores = scores.into_iter().map(|score| score.map(|score| -score)).collect();
                sides.extend((!negated).then_some(Side { is_text: true, boost: f64::from(*boost), scores }));
                truth
            }
            Self::Knn([x, y]) => {
                let scores = rows
                    .iter()
                    .map(|row| row.vector.map(|vector| f64::from(vector[0] - x).hypot(f64::from(vector[1] - y))));
                sides.extend((!negated).then(|| Side { is_text: false, boost: 1.0, scores: scores.collect() }));
                each(&|row| row.vector.map(|_| true))
            }
            Self::TitleIs(value) => each(&|row| row.texts[0].as_ref().map(|title| title == value)),
            Self::NBelow(limit) => each(&|row| row.n.map(|n| n < *limit)),
            Self::IdAtLeast(limit) => each(&|row| Some(row.id >= *limit)),
            Self::IdIn(ids) => each(&|row| Some(ids.contains(&row.id))),
            Self::Not(inner) => {
                inner.evaluate(rows, !negated, sides).into_iter().map(|truth| truth.map(|truth| !truth)).collect()
            }
            Self::Join { all, parts } => parts.iter().fold(each(&|_| Some(*all)), |joined, part| {
                let join = |(a, b)| if a == Some(!all) || b == Some(!all) { Some(!all) } else { Option::and(a, b) };
                joined.into_iter().zip(part.evaluate(rows, negated, sides)).map(join).collect()
            }),
        }
    }
}

/// A search's own score for each row, before its boost; lower is better.
struct Side {
    is_text: bool,
    boost: f64,
    scores: Vec<Option<f64>>,
}

/// Insertions, deletions, substitutions and swaps of neighbours.
fn edits(a: &[u8], b: &[u8]) -> usize {
    match (a, b) {
        ([], rest) | (rest, []) => rest.len(),
        _ if a[0] == b[0] => edits(&a[1..], &b[1..]),
        _ => {
            let swapped = (a.len() > 1 && b.len() > 1 && a[0] == b[1] && a[1] == b[0]).then(|| edits(&a[2..], &b[2..]));
            1 + [edits(&a[1..], b), edits(a, &b[1..]), edits(&a[1..], &b[1..])]
                .into_iter()
                .chain(swapped)
                .min()
                .unwrap()
        }
    }
}

fn bm25(rows: &[Row], column: usize, query: &str, mode: Mode) -> Vec<Option<f64>> {
    let texts: Vec<Vec<&str>> =
        rows.iter().map(|row| row.texts[column].iter().flat_map(|text| text.split_whitespace()).collect()).collect();
    let mut rows_with = BTreeMap::<&str, f64>::new();
    for text in &texts {
        text.iter()
            .enumerate()
            .filter(|(at, word)| !text[..*at].contains(word))
            .for_each(|(_, word)| *rows_with.entry(word).or_default() += 1.0);
    }
    let all = texts.iter().filter(|text| !text.is_empty()).count() as f64;
    let mean_length = texts.iter().map(Vec::len).sum::<usize>() as f64 / all;
    let idf = |rows: f64| (1.0 + (all - rows + 0.5) / (rows + 0.5)).ln();
    let saturated = |run: &[&str], text: &[&str]| {
        let frequency = text.windows(run.len()).filter(|window| *window == run).count() as f64;
        (frequency > 0.0).then(|| 2.2 * frequency / (frequency + 1.2 * (0.25 + 0.75 * text.len() as f64 / mean_length)))
    };

    let query: Vec<&str> = query.split(' ').collect();
    if mode == Mode::Phrase {
        let weight: f64 = query.iter().map(|word| idf(rows_with.get(word).copied().unwrap_or(0.0))).sum();
        return texts.iter().map(|text| saturated(&query, text).map(|part| weight * part)).collect();
    }
    let expand = |(at, word): (usize, &&str)| -> Vec<(&str, f64)> {
        let closeness = |term: &str| match mode {
            Mode::Prefix if at + 1 == query.len() => term.starts_with(word).then_some(1.0),
            Mode::Fuzzy if word.len() >= 3 => Some(edits(word.as_bytes(), term.as_bytes()))
                .filter(|&edits| edits <= 1)
                .map(|edits| 1.0 / (1 + edits) as f64),
            _ => (term == *word).then_some(1.0),
        };
        let terms: Vec<_> = rows_with.keys().filter_map(|&term| Some((term, closeness(term)?))).collect();
        let weight = idf(terms.iter().map(|term| rows_with[term.0]).fold(0.0, f64::max));
        terms.into_iter().map(|(term, closeness)| (term, weight * closeness)).collect()
    };
    let expansions: Vec<_> = query.iter().enumerate().map(expand).collect();
    let score = |text: &Vec<&str>| {
        let best = |terms: &Vec<(&str, f64)>| {
            terms.iter().filter_map(|&(term, weight)| Some(weight * saturated(&[term], text)?)).reduce(f64::max)
        };
        let parts = expansions.iter().map(best);
        if matches!(mode, Mode::All | Mode::Prefix) { parts.sum() } else { parts.flatten().reduce(|a, b| a + b) }
    };
    texts.iter().map(score).collect()
}

/// The id and score of each selected row, in the order of `rows`, which breaks ties. NaN is NULL.
fn expected(rows: &[Row], predicate: &Predicate, depth: usize) -> Vec<(i64, f64)> {
    let mut sides = Vec::new();
    let truth = predicate.evaluate(rows, false, &mut sides);
    let selected: Vec<usize> = (0..rows.len()).filter(|&at| truth[at] == Some(true)).collect();
    let ranking = |side: &Side| {
        let mut ranked: Vec<_> = selected.iter().filter_map(|&at| Some((side.scores[at]?, at))).collect();
        ranked.sort_by(|a, b| a.0.total_cmp(&b.0));
        ranked.into_iter().zip(1..).map(|((_, at), rank)| (at, rank)).collect::<BTreeMap<usize, usize>>()
    };
    let rankings: Vec<_> = sides.iter().map(ranking).collect();
    let score = |at: usize| match &sides[..] {
        [] if !predicate.searches_text() => f64::NAN,
        [side] if !side.is_text => side.scores[at].unwrap_or(f64::NAN),
        _ if sides.iter().all(|side| side.is_text) => {
            sides.iter().filter_map(|side| Some(side.boost * side.scores[at]?)).sum()
        }
        _ => {
            let shares = sides
                .iter()
                .zip(&rankings)
                .filter_map(|(side, ranks)| ranks.get(&at).map(|&rank| (rank, side.boost / (60 + rank) as f64)));
            let within_depth: f64 = shares.clone().filter(|share| share.0 <= depth).map(|share| share.1).sum();
            -shares.map(|share| share.1).fold(within_depth, f64::max)
        }
    };
    selected.iter().map(|&at| (rows[at].id, score(at))).collect()
}

async fn ids(snapshot: &Snapshot, hits: &[Hit]) -> Vec<i64> {
    let addresses: Vec<_> = hits.iter().map(|hit| hit.address).collect();
    snapshot.fetch(&addresses, &["id"]).await.unwrap().column(0).as_primitive::<Int64Type>().values().to_vec()
}

/// Appends in random steps, with deletes and compactions between them. Returns the live rows.
async fn fill(table: &Table, rng: &mut Rng) -> BTreeMap<i64, Row> {
    let (mut live, mut next_id) = (BTreeMap::new(), 0);
    for _ in 0..rng.usize(1..7) {
        let count = [1, 5, 60, 400][rng.usize(..4)];
        let rows: Vec<Row> = (next_id..next_id + count).map(|id| random_row(rng, id)).collect();
        next_id += count;
        table.append(futures::stream::iter([Ok(batch(&rows))])).await.unwrap();
        live.extend(rows.into_iter().map(|row| (row.id, row)));
        if rng.u8(..3) == 0 {
            let doomed: Vec<i64> = live.keys().copied().filter(|_| rng.u8(..5) == 0).collect();
            live.retain(|id, _| !doomed.contains(id));
            table.delete(&Predicate::IdIn(doomed).condition().into()).await.unwrap();
        }
        if rng.u8(..8) == 0 {
            table.optimize().await.unwrap();
        }
    }
    live
}

#[tokio::test]
async fn searches_equal_a_plain_evaluation() {
    for seed in 0..crate::support::seeds(10) {
        let (rng, folder) = (&mut Rng::with_seed(seed), tempfile::tempdir().unwrap());
        let text = format!("title, body(positions={})", seed % 3 != 0);
        let options = [("text", text.as_str()), ("vector", "vector(metric=l2)"), ("primary_key", "id")];
        let definition = Definition::new(&batch(&[]).schema()).unwrap();
        let definition =
            options.iter().fold(definition, |definition, (name, value)| definition.with_option(name, value).unwrap());
        let table = Table::create(Location::from(folder.path()), definition).await.unwrap().with_auto_compact(false);
        let live = fill(&table, rng).await;
        let snapshot = table.snapshot().await.unwrap();
        let everything = snapshot.matches(&Condition::And(Vec::new()).into()).await.unwrap();
        let rows: Vec<Row> = ids(&snapshot, &everything).await.iter().map(|id| live[id].clone()).collect();
        assert_eq!(rows.len(), live.len());

        for _ in 0..40 {
            let (predicate, depth) = (Predicate::random(rng, rows.len() as i64, 0), [0, 4, 100][rng.usize(..3)]);
            let search = Search::from(predicate.condition()).with_recall(1.0).with_fusion_depth(depth);
            let (mut hits, expected) = (snapshot.matches(&search).await.unwrap(), expected(&rows, &predicate, depth));
            let case = format!("seed {seed}: {predicate:?}");
            assert_eq!(ids(&snapshot, &hits).await, expected.iter().map(|row| row.0).collect::<Vec<_>>(), "{case}");
            assert_eq!(snapshot.count(&search).await.unwrap(), hits.len() as u64, "{case}");
            let differs = |(hit, (_, score)): &(&Hit, &(i64, f64))| {
                hit.score.is_nan() != score.is_nan() || (f64::from(hit.score) - score).abs() > 1e-5 * score.abs() + 1e-7
            };
            assert_eq!(hits.iter().zip(&expected).find(differs), None, "{case}");

            hits.sort();
            for k in [1, 10, 150] {
                assert_eq!(snapshot.top_k(&search, k).await.unwrap(), hits[..k.min(hits.len())], "best {k}, {case}");
            }
        }
    }
}

#[tokio::test]
async fn a_column_newer_than_a_file_hides_no_match_of_another() {
    let (folder, rng) = (tempfile::tempdir().unwrap(), &mut Rng::with_seed(1));
    let rows: Vec<Row> = (0..20).map(|id| random_row(rng, id)).collect();
    let definition = Definition::new(&batch(&[]).schema()).unwrap().with_option("text", "body").unwrap();
    let (table, _) =
        Table::create_from(folder.path().into(), definition, futures::stream::iter([Ok(batch(&rows))])).await.unwrap();
    table.add_column(arrow::datatypes::Field::new("note", arrow::datatypes::DataType::Utf8, true)).await.unwrap();
    table.create_text_index("note", Default::default()).await.unwrap();

    let search = Search::text("body", "-zzz", Mode::Query).or(Condition::text("note", "-zzz", Mode::Query));
    let hits = table.snapshot().await.unwrap().top_k(&search, 100).await.unwrap();
    assert_eq!(hits.len(), rows.iter().filter(|row| row.texts[1].is_some()).count());
}
