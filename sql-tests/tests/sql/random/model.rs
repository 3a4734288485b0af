//! Random rows and conditions, and what the SQL reference says that they mean.

use std::fmt;

use fastrand::Rng;

const WORDS: [&str; 7] = ["oak", "elm", "fir", "ash", "yew", "pine", "teak"];

type Text = Option<Vec<&'static str>>;

#[derive(Clone, Debug)]
pub(super) struct Row {
    pub(super) id: i64,
    texts: [Text; 2],
    n: Option<i64>,
    team: Option<i64>,
    vector: Option<[f64; 3]>,
}

const TEXT_COLUMNS: [&str; 2] = ["title", "body"];

fn words(rng: &mut Rng, most: usize) -> Vec<&'static str> {
    (0..rng.usize(..=most)).map(|_| WORDS[rng.usize(..WORDS.len()).min(rng.usize(..WORDS.len()))]).collect()
}

fn point(rng: &mut Rng) -> [f64; 3] {
    [(); 3].map(|()| rng.i32(-2..=2).into())
}

fn mostly<T>(rng: &mut Rng, make: impl FnOnce(&mut Rng) -> T) -> Option<T> {
    (rng.u8(..8) > 0).then(|| make(rng))
}

fn or_null(value: Option<String>) -> String {
    value.unwrap_or_else(|| "NULL".to_owned())
}

fn quoted(text: &Text) -> String {
    or_null(text.as_ref().map(|words| format!("'{}'", words.join(" "))))
}

impl Row {
    pub(super) fn random(rng: &mut Rng, id: i64) -> Self {
        Self {
            id,
            texts: [2, 6].map(|most| mostly(rng, |rng| words(rng, most))),
            n: mostly(rng, |rng| rng.i64(0..10)),
            team: mostly(rng, |rng| rng.i64(0..6)),
            vector: mostly(rng, point),
        }
    }

    /// `id, title, body, n, team`, as SQL.
    pub(super) fn scalars(&self) -> String {
        let [n, team] = [self.n, self.team].map(|number| or_null(number.map(|number| number.to_string())));
        format!("{}, {}, {}, {n}, {team}", self.id, quoted(&self.texts[0]), quoted(&self.texts[1]))
    }

    pub(super) fn vector(&self) -> String {
        or_null(self.vector.map(|vector| format!("{vector:?}")))
    }
}

#[derive(Clone, Debug)]
pub(super) enum Condition {
    Text { column: usize, query: Text, mode: &'static str, boost: f64 },
    Knn { vector: [f64; 3], boost: f64 },
    Below(i64),
    IdIn(Vec<i64>),
    TitleIs(Vec<&'static str>),
    Constant(Option<bool>),
    And(Box<[Self; 2]>),
    Or(Box<[Self; 2]>),
    Not(Box<Self>),
}

/// The live rows, and the metric of their vector column.
pub(super) struct Model {
    pub(super) rows: Vec<Row>,
    pub(super) metric: &'static str,
}

impl Condition {
    /// Few words are used, so the same predicate often occurs twice, which invites the optimizer to simplify.
    pub(super) fn random(rng: &mut Rng, depth: u32, with_knn: bool) -> Self {
        let boost = [1.0, 1.0, 1.0, 2.5, 0.0][rng.usize(..5)];
        let pair = |rng: &mut Rng| {
            let first = Self::random(rng, depth - 1, with_knn);
            let second = if rng.u8(..8) == 0 { first.clone() } else { Self::random(rng, depth - 1, with_knn) };
            Box::new([first, second])
        };
        match rng.u8(if depth == 0 { 7 } else { 0 }..20) {
            0..=2 => Self::And(pair(rng)),
            3..=5 => Self::Or(pair(rng)),
            6 => Self::Not(Box::new(Self::random(rng, depth - 1, with_knn))),
            7..=9 if with_knn => Self::Knn { vector: point(rng).map(|x| x + 0.25), boost },
            10 | 11 => Self::Below(rng.i64(0..12)),
            12 => Self::IdIn((0..rng.usize(1..8)).map(|_| rng.i64(0..40)).collect()),
            13 if rng.bool() => Self::TitleIs(words(rng, 2)),
            13 => Self::Constant(mostly(rng, Rng::bool)),
            _ => {
                let (column, mode) = (rng.usize(..2), ["any", "any", "all", "phrase"][rng.usize(..4)]);
                let query = (rng.u8(..24) > 0).then(|| [words(rng, 1), vec![WORDS[rng.usize(..3)]]].concat());
                Self::Text { column, query, mode, boost }
            }
        }
    }

    pub(super) fn is_text(&self) -> bool {
        matches!(self, Self::Text { .. })
    }

    pub(super) fn truth(&self, row: &Row, model: &Model) -> Option<bool> {
        match self {
            Self::Text { column, query, mode, .. } => {
                let (text, query) = (row.texts[*column].as_ref()?, query.as_ref()?);
                Some(match *mode {
                    "any" => query.iter().any(|word| text.contains(word)),
                    "all" => query.iter().all(|word| text.contains(word)),
                    _ => occurrences(text, query) > 0.0,
                })
            }
            Self::Knn { .. } => Some(row.vector? != [0.0; 3] || model.metric != "cosine"),
            Self::Below(limit) => Some(row.n? < *limit),
            Self::IdIn(ids) => Some(ids.contains(&row.id)),
            Self::TitleIs(words) => Some(row.texts[0].as_ref()? == words),
            Self::Constant(value) => *value,
            Self::Not(inner) => inner.truth(row, model).map(|value| !value),
            Self::And(pair) | Self::Or(pair) => {
                let (deciding, values) = (matches!(self, Self::Or(_)), pair.each_ref().map(|it| it.truth(row, model)));
                if values.contains(&Some(deciding)) { Some(deciding) } else { values[0].and(values[1]) }
            }
        }
    }

    /// The predicates that take part in the score, each without its boost, and the boosts.
    pub(super) fn sides(&self, wanted: bool) -> Vec<(Self, f64)> {
        match self.clone() {
            Self::Text { column, query, mode, boost } if wanted => {
                vec![(Self::Text { column, query, mode, boost: 1.0 }, boost)]
            }
            Self::Knn { vector, boost } if wanted => vec![(Self::Knn { vector, boost: 1.0 }, boost)],
            Self::And(pair) | Self::Or(pair) => pair.iter().flat_map(|inner| inner.sides(wanted)).collect(),
            Self::Not(inner) => inner.sides(!wanted),
            _ => Vec::new(),
        }
    }

    /// The score that one side gives a row by itself; `None` if the row does not match it.
    pub(super) fn side_score(&self, row: &Row, model: &Model) -> Option<f64> {
        self.truth(row, model).filter(|&matches| matches)?;
        match self {
            Self::Text { column, query, mode, .. } => Some(-bm25(row, *column, query.as_ref()?, mode, model)),
            Self::Knn { vector, .. } => Some(distance(row.vector?, *vector, model.metric)),
            _ => None,
        }
    }
}

fn occurrences(text: &[&str], phrase: &[&str]) -> f64 {
    text.windows(phrase.len()).filter(|window| *window == phrase).count() as f64
}

fn bm25(row: &Row, column: usize, query: &[&'static str], mode: &str, model: &Model) -> f64 {
    let texts: Vec<_> = model.rows.iter().flat_map(|row| &row.texts[column]).filter(|it| !it.is_empty()).collect();
    let (rows, text) = (texts.len() as f64, row.texts[column].as_deref().unwrap_or_default());
    let mean_length = texts.iter().map(|text| text.len() as f64).sum::<f64>() / rows;
    let idf = |word: &str| {
        let with_word = texts.iter().filter(|text| text.contains(&word)).count() as f64;
        (1.0 + (rows - with_word + 0.5) / (with_word + 0.5)).ln()
    };
    let terms = query.chunks(if mode == "phrase" { query.len() } else { 1 });
    let score = |term: &[&'static str]| {
        let frequency = occurrences(text, term);
        let saturation = frequency * 2.2 / (frequency + 1.2 * (0.25 + 0.75 * text.len() as f64 / mean_length));
        term.iter().map(|&word| idf(word)).sum::<f64>() * saturation
    };
    terms.map(score).sum()
}

fn distance(a: [f64; 3], b: [f64; 3], metric: &str) -> f64 {
    let dot = |a: [f64; 3], b: [f64; 3]| a.iter().zip(b).map(|(a, b)| a * b).sum::<f64>();
    match metric {
        "cosine" => 1.0 - dot(a, b) / (dot(a, a) * dot(b, b)).sqrt(),
        "dot" => -dot(a, b),
        _ => (dot(a, a) - 2.0 * dot(a, b) + dot(b, b)).sqrt(),
    }
}

impl fmt::Display for Condition {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Text { column, query, mode, boost } => {
                write!(f, "bm25_match({}, {}, '{mode}', {boost})", TEXT_COLUMNS[*column], quoted(query))
            }
            Self::Knn { vector, boost } => write!(f, "knn(v, {vector:?}, {boost})"),
            Self::Below(limit) => write!(f, "n < {limit}"),
            Self::IdIn(ids) => write!(f, "id IN ({})", format!("{ids:?}").trim_matches(['[', ']'])),
            Self::TitleIs(words) => write!(f, "title = '{}'", words.join(" ")),
            Self::Constant(value) => write!(f, "{}", value.map_or("NULL::BOOLEAN".to_owned(), |it| it.to_string())),
            Self::And(pair) => write!(f, "({} AND {})", pair[0], pair[1]),
            Self::Or(pair) => write!(f, "({} OR {})", pair[0], pair[1]),
            Self::Not(inner) => write!(f, "(NOT {inner})"),
        }
    }
}
