//! What users choose: a column's settings and a query's mode.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use super::language::{stemmer_named, stop_list_named};
use crate::{Error, Result};

/// Far above any useful value, and low enough that scores stay finite.
const MAX_K1: f32 = 1000.0;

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
    /// Sets the option that SQL spells `name=value`. A language is stored under its full name, so
    /// that `en` and `English` make equal settings.
    pub(crate) fn set(&mut self, name: &str, value: &str) -> Result<()> {
        let lower = value.to_ascii_lowercase();
        let off = matches!(lower.as_str(), "none" | "off" | "false");
        let number = || {
            value.parse().map_err(|_| Error::invalid(format!("the text option {name} takes a number, not '{value}'")))
        };
        match name.to_ascii_lowercase().as_str() {
            "stemmer" if off => self.stemmer = None,
            "stemmer" => self.stemmer = Some(stemmer_named(value)?.name().to_owned()),
            "stopwords" if off => self.stopwords = None,
            "stopwords" => self.stopwords = Some(stop_list_named(value)?.0.to_owned()),
            "positions" if off => self.positions = false,
            "positions" if matches!(lower.as_str(), "on" | "true") => self.positions = true,
            "positions" => {
                return Err(Error::invalid(format!("the text option positions takes true or false, not '{value}'")));
            }
            "k1" => self.k1 = number()?,
            "b" => self.b = number()?,
            _ => {
                return Err(Error::invalid(format!(
                    "unknown text option '{name}'; the options are stemmer, stopwords, positions, k1 and b"
                )));
            }
        }
        self.check_ranges()
    }

    pub(super) fn check_ranges(&self) -> Result<()> {
        for (name, value, most) in [("k1", self.k1, MAX_K1), ("b", self.b, 1.0)] {
            if !(0.0..=most).contains(&value) {
                return Err(Error::invalid(format!("the text option {name} must be from 0 to {most}, not {value}")));
            }
        }
        Ok(())
    }
}

/// How a query's text is read. It parses from, and displays as, its name in SQL.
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

impl Mode {
    pub(super) const EVERY: [Self; 6] = [Self::Any, Self::All, Self::Phrase, Self::Prefix, Self::Fuzzy, Self::Query];

    fn name(self) -> &'static str {
        match self {
            Self::Any => "any",
            Self::All => "all",
            Self::Phrase => "phrase",
            Self::Prefix => "prefix",
            Self::Fuzzy => "fuzzy",
            Self::Query => "query",
        }
    }
}

impl FromStr for Mode {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        Self::EVERY.into_iter().find(|mode| mode.name().eq_ignore_ascii_case(name)).ok_or_else(|| {
            Error::invalid(format!("unknown mode '{name}'; the modes are {}", Self::EVERY.map(Self::name).join(", ")))
        })
    }
}

impl fmt::Display for Mode {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}
