//! Tests of the analyzer as a whole, mostly by what a query finds.

mod fuzz;
mod queries;
mod snippets;
mod tokens;

use arrow::array::StringArray;

use super::{Analyzer, Mode, Query, RowMatcher, TextSettings};

fn analyzer(options: &[(&str, &str)]) -> Analyzer {
    let mut settings = TextSettings::default();
    for (name, value) in options {
        settings.set(name, value).unwrap();
    }
    Analyzer::new(&settings).unwrap()
}

fn matcher(analyzer: &Analyzer, query: &str, mode: Mode) -> RowMatcher {
    RowMatcher::new(analyzer, &Query::parse(analyzer, query, mode).unwrap())
}

/// Rows to search, numbered from 1.
struct Rows {
    analyzer: Analyzer,
    texts: StringArray,
}

impl Rows {
    fn new(texts: &[&str]) -> Self {
        Self::with(&[], texts)
    }

    fn with(options: &[(&str, &str)], texts: &[&str]) -> Self {
        Self { analyzer: analyzer(options), texts: texts.to_vec().into() }
    }

    #[track_caller]
    fn expect(&self, mode: Mode, query: &str, expected: &[usize]) {
        let matches = matcher(&self.analyzer, query, mode).matches(&self.texts).unwrap();
        let found: Vec<_> = matches.values().set_indices().map(|row| row + 1).collect();
        assert_eq!(found, expected, "{query:?} in mode {mode}");
    }

    #[track_caller]
    fn expect_in_every_mode(&self, query: &str, expected: &[usize]) {
        for mode in Mode::EVERY {
            self.expect(mode, query, expected);
        }
    }
}
