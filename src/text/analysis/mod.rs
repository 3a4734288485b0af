//! From text to tokens, and from query text to a [`Query`]. Nothing here knows about indexes.
// SKELETON: split into files.

use std::ops::Range;

use arrow::array::Array;
use serde::{Deserialize, Serialize};

use crate::Result;

/// Stored with each index: tokens made by another version would not match.
pub(crate) const ANALYZER_VERSION: u32 = 1;

/// How a text column is indexed and scored.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct TextSettings {
    /// The language whose stemmer reduces words, if any.
    pub stemmer: Option<String>,
    /// The language whose stop words are dropped, if any.
    pub stopwords: Option<String>,
    /// Whether positions are stored. Without them, phrases are checked against the stored text.
    pub positions: bool,
    /// BM25's term-frequency saturation.
    pub k1: f32,
    /// BM25's length normalization.
    pub b: f32,
}

impl Default for TextSettings {
    fn default() -> Self {
        Self { stemmer: None, stopwords: None, positions: true, k1: 1.2, b: 0.75 }
    }
}

impl TextSettings {
    /// Sets the option that SQL spells `name=value`.
    pub(crate) fn set(&mut self, name: &str, value: &str) -> Result<()> {
        todo!()
    }
}

/// How a query's text is read. Also: `FromStr<Err = Error>` and `Display`, as SQL spells it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum Mode {
    /// Any word.
    #[default]
    Any,
    /// Every word.
    All,
    /// The words, adjacent and in order.
    Phrase,
    /// Every word, the last as a prefix.
    Prefix,
    /// Any word, allowing typos.
    Fuzzy,
    /// The query syntax.
    Query,
}

/// One occurrence of a term. Positions never decrease, and no term occurs twice at one position.
pub(crate) struct Token<'a> {
    pub(crate) term: &'a str,
    pub(crate) position: u32,
    /// Where it lies in the original text (for a list, in its item).
    pub(crate) span: Range<usize>,
}

/// Cheap to clone and to share.
#[derive(Clone, Debug)]
pub(crate) struct Analyzer {}

impl Analyzer {
    /// Fails on an unknown language or a `k1` or `b` out of range.
    pub(crate) fn new(settings: &TextSettings) -> Result<Self> {
        todo!()
    }

    /// Cheap: no allocation until a text needs one.
    pub(crate) fn tokenizer(&self) -> Tokenizer<'_> {
        todo!()
    }
}

/// An analyzer with its scratch buffers and stem cache.
pub(crate) struct Tokenizer<'a> {
    analyzer: &'a Analyzer,
}

impl Tokenizer<'_> {
    /// Emits the tokens of one row and returns its BM25 length, which is 0 only if there are no
    /// tokens. `None` for a NULL row. List items lie further apart than any slop can reach.
    pub(crate) fn row(&mut self, column: &TextColumn<'_>, row: usize, emit: impl FnMut(Token<'_>)) -> Option<u32> {
        todo!()
    }
}

/// Any Arrow string array, dictionary of strings, or list of those, read row by row.
pub(crate) struct TextColumn<'a> {
    array: &'a dyn Array,
}

impl<'a> TextColumn<'a> {
    pub(crate) fn accepts(data_type: &arrow::datatypes::DataType) -> bool {
        todo!()
    }

    pub(crate) fn new(array: &'a dyn Array) -> Result<Self> {
        todo!()
    }
}

/// A parsed query. Boosts are multiplied down into the leaves; a repeated word is a repeated leaf.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Query {
    /// Matches no row.
    Nothing,
    Term {
        term: String,
        boost: f32,
    },
    /// Two or more terms, with ascending offsets from the first (stop words leave gaps).
    Phrase {
        terms: Vec<(String, u32)>,
        slop: u32,
        boost: f32,
    },
    /// Any term that the pattern accepts; scores as the row's best one.
    Expansion {
        pattern: Pattern,
        boost: f32,
    },
    /// Every `must`, no `must_not`, and, where there is no `must`, at least one `should`. With only
    /// `must_not`, every other non-NULL row matches with score 0. Scores add over what matched.
    Boolean {
        must: Vec<Query>,
        should: Vec<Query>,
        must_not: Vec<Query>,
    },
}

/// A set of terms.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Pattern {
    Prefix(String),
    /// Within `edits` (1 or 2) insertions, deletions, substitutions or swaps of neighbours.
    Fuzzy {
        word: String,
        edits: u8,
    },
}

impl Query {
    pub(crate) fn parse(analyzer: &Analyzer, text: &str, mode: Mode) -> Result<Self> {
        todo!()
    }
}

/// The automaton for `Pattern::Fuzzy`; it is an `fst::Automaton`, and `eval` gives the edits.
pub(crate) fn fuzzy_automaton(word: &str, edits: u8) -> levenshtein_automata::DFA {
    todo!()
}

/// How often a phrase occurs, given the ascending positions of each of its terms in one row.
/// Never more than the fewest positions that any term has: score bounds rely on that.
pub(crate) fn phrase_frequency(terms: &[(String, u32)], positions: &[Vec<u32>], slop: u32) -> u32 {
    todo!()
}

/// Evaluates a query on stored text, with no index.
pub(crate) struct RowMatcher {}

impl RowMatcher {
    pub(crate) fn new(analyzer: &Analyzer, query: &Query) -> Self {
        todo!()
    }

    /// NULL for a NULL row.
    pub(crate) fn matches(&self, texts: &dyn Array) -> Result<arrow::array::BooleanArray> {
        todo!()
    }

    /// For a query that is one phrase: its frequency in each row.
    pub(crate) fn phrase_frequencies(&self, texts: &dyn Array) -> Result<Vec<u32>> {
        todo!()
    }

    /// The best passage of each row, HTML-escaped, with matches in `<b>`.
    pub(crate) fn snippets(&self, texts: &dyn Array, max_chars: usize) -> Result<arrow::array::StringArray> {
        todo!()
    }
}

impl Analyzer {
    /// The terms of a text, in order: SQL's `tokenize`.
    pub(crate) fn terms(&self, text: &str) -> Vec<String> {
        todo!()
    }
}
