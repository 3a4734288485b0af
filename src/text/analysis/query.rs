//! A parsed query.

use super::{Analyzer, Mode, modes, syntax};
use crate::{Error, Result};

/// About twenty pages of text.
const MAX_QUERY_BYTES: usize = 64 << 10;

/// A parsed query. Boosts are multiplied down into the leaves; a repeated word is a repeated leaf.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Query {
    /// Matches no row. Only ever the whole query.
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
    /// A phrase without slop whose last term is a prefix, which has the idf of its commonest expansion.
    PrefixPhrase {
        terms: Vec<(String, u32)>,
        boost: f32,
    },
    /// Any term that the pattern accepts, or one of the typed word's `stems`; scores as the row's best one.
    Expansion {
        pattern: Pattern,
        stems: Vec<String>,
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
    /// Outside [`Mode::Query`], fails only on text that is past a limit.
    pub(crate) fn parse(analyzer: &Analyzer, text: &str, mode: Mode) -> Result<Self> {
        if text.len() > MAX_QUERY_BYTES {
            let bytes = text.len();
            return Err(Error::invalid(format!("the query is {bytes} bytes long; the limit is {MAX_QUERY_BYTES}")));
        }
        Ok(match mode {
            Mode::Any => modes::any(analyzer, text),
            Mode::All => modes::all(analyzer, text)?,
            Mode::Phrase => modes::phrase(analyzer, text, 0)?,
            Mode::Prefix => modes::all_with_prefix(analyzer, text)?,
            Mode::Fuzzy => Self::any_of(modes::fuzzy_words(analyzer, text, None)),
            Mode::Query => syntax::parse(analyzer, text)?,
        })
    }

    pub(super) fn term(term: String) -> Self {
        Self::Term { term, boost: 1.0 }
    }

    pub(super) fn any_of(should: Vec<Self>) -> Self {
        Self::boolean(Vec::new(), should, Vec::new())
    }

    pub(super) fn all_of(must: Vec<Self>) -> Self {
        Self::boolean(must, Vec::new(), Vec::new())
    }

    /// The rows of either. One that matches both scores only for `self`.
    pub(super) fn or_else(self, other: Self) -> Self {
        let only_other = Self::boolean(vec![other], Vec::new(), vec![self.clone()]);
        Self::any_of(vec![self, only_other])
    }

    /// Leaves out clauses that have no terms, such as stop words, and unwraps a lone clause.
    pub(super) fn boolean(mut must: Vec<Self>, mut should: Vec<Self>, mut must_not: Vec<Self>) -> Self {
        let only_excludes = must.is_empty() && should.is_empty();
        for clauses in [&mut must, &mut should, &mut must_not] {
            clauses.retain(|clause| !matches!(clause, Self::Nothing));
        }
        match (must.len() + should.len(), must_not.len()) {
            (0 | 1, 0) => must.pop().or_else(|| should.pop()).unwrap_or(Self::Nothing),
            // `the -oak` must not find more rows than `the` does.
            (0, _) if !only_excludes => Self::Nothing,
            _ => Self::Boolean { must, should, must_not },
        }
    }

    /// Multiplies every boost, and returns the largest.
    pub(super) fn scale(&mut self, factor: f32) -> f32 {
        match self {
            Self::Nothing => 0.0,
            Self::Term { boost, .. }
            | Self::Phrase { boost, .. }
            | Self::PrefixPhrase { boost, .. }
            | Self::Expansion { boost, .. } => {
                *boost *= factor;
                *boost
            }
            Self::Boolean { must, should, .. } => {
                must.iter_mut().chain(should).map(|clause| clause.scale(factor)).fold(0.0, f32::max)
            }
        }
    }
}
