//! From text to tokens, and from query text to a [`Query`]. Nothing here knows about indexes.

mod automata;
mod characters;
mod column;
mod fold;
mod language;
mod matcher;
mod modes;
mod phrase;
mod query;
mod runs;
mod settings;
mod syntax;
#[cfg(test)]
mod tests;
mod tokenizer;

pub(crate) use automata::{Automaton, FuzzyAutomaton, PrefixAutomaton, fuzzy_automaton};
pub(crate) use column::TextColumn;
pub(crate) use matcher::RowMatcher;
pub(crate) use phrase::phrase_frequency;
pub(crate) use query::{Pattern, Query};
pub use settings::{Mode, TextSettings};
pub(crate) use tokenizer::{Analyzer, Tokenizer};

/// Stored with each index: tokens made by another version would not match.
pub(crate) const ANALYZER_VERSION: u32 = 1;

/// The most slop that a phrase may have, and the most stop words in a row that it may skip.
const MAX_SLOP: u32 = 1000;

/// The positions left empty between list items: more than slop and skipped stop words can bridge.
const ITEM_GAP: u32 = 2048;

/// Ends the term that keeps a stemmed word as it was written. Prefixes and typos find such a term,
/// but no stem equals it.
const WRITTEN_MARK: u8 = 1;
