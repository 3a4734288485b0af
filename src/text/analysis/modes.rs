//! Plain text as a query: every mode but `query`, whose leaves are also built here.

use super::characters::Unspaced;
use super::tokenizer::Role;
use super::{Analyzer, MAX_SLOP, Pattern, Query};
use crate::{Error, Result};

/// A longer word must be spelled exactly. No shortened term is within two edits of a word this long.
const MAX_FUZZY_CHARS: usize = 64;

/// The terms at one position of a query's text. They have the meanings of [`Role`].
struct Unit {
    role: Role,
    term: String,
    pair: Option<String>,
    symbol: Option<String>,
    accented_stem: Option<String>,
    written: Option<String>,
}

impl Unit {
    fn is_indexed(&self) -> bool {
        self.role != Role::StopWord || self.symbol.is_some()
    }

    /// What the user typed, folded but not stemmed.
    fn typed(&self) -> &str {
        self.symbol.as_ref().or(self.written.as_ref()).unwrap_or(&self.term)
    }

    /// The terms that stand for this word's other inflections, if stemming changed it.
    fn stems(&self) -> Vec<String> {
        let is_stemmed = self.symbol.is_none() && (self.written.is_some() || self.accented_stem.is_some());
        [&self.term].into_iter().chain(&self.accented_stem).filter(|_| is_stemmed).cloned().collect()
    }

    /// The rows that have this word, under either of its stems.
    fn query(&self) -> Query {
        match (&self.symbol, &self.accented_stem) {
            (Some(symbol), _) => Query::term(symbol.clone()),
            _ if self.role == Role::StopWord => Query::Nothing,
            (None, Some(stem)) => Query::any_of(vec![Query::term(self.term.clone()), Query::term(stem.clone())]),
            (None, None) => Query::term(self.term.clone()),
        }
    }
}

/// A unit for each position.
fn units(analyzer: &Analyzer, text: &str) -> Vec<Unit> {
    let mut units: Vec<Unit> = Vec::new();
    analyzer.tokenizer().text(text, |token| {
        let term = token.term.to_owned();
        match (token.role, units.last_mut()) {
            (Role::Pair, Some(unit)) => unit.pair = Some(term),
            (Role::Symbol, Some(unit)) => unit.symbol = Some(term),
            (Role::AccentedStem, Some(unit)) => unit.accented_stem = Some(term),
            (Role::Written, Some(unit)) => unit.written = Some(term[..term.len() - 1].to_owned()),
            (role, _) => units.push(Unit { role, term, pair: None, symbol: None, accented_stem: None, written: None }),
        }
    });
    units
}

/// Splits at spaces, and at the punctuation that does their job in Chinese and Japanese.
fn words(text: &str) -> impl DoubleEndedIterator<Item = &str> {
    let ends_word = |c: char| c.is_whitespace() || matches!(c, '、' | '。' | '，' | '；' | '！' | '？');
    text.split(ends_word).filter(|word| !word.is_empty())
}

/// The terms that spell these units, with their offsets. Pairs cover an unspaced run.
fn spelling(units: &[Unit]) -> Vec<(String, u32)> {
    let units = without_leading_stop_words(units);
    let mut terms = Vec::with_capacity(units.len());
    let mut covered = false;
    for (offset, unit) in units.iter().enumerate() {
        let pair = unit.pair.as_ref().filter(|_| offset + 1 < units.len());
        if pair.is_some() || (!covered && unit.is_indexed()) {
            terms.push((pair.or(unit.symbol.as_ref()).unwrap_or(&unit.term).clone(), offset as u32));
        }
        covered = pair.is_some();
    }
    terms
}

fn without_leading_stop_words(units: &[Unit]) -> &[Unit] {
    &units[units.iter().position(Unit::is_indexed).unwrap_or(units.len())..]
}

fn phrase_of(mut terms: Vec<(String, u32)>, slop: u32) -> Query {
    match terms.len() {
        0 | 1 => terms.pop().map_or(Query::Nothing, |(term, _)| Query::term(term)),
        _ => Query::Phrase { terms, slop, boost: 1.0 },
    }
}

/// The units, adjacent and in order.
fn run(units: &[Unit], slop: u32) -> Result<Query> {
    let mut indexed = units.iter().filter(|unit| unit.is_indexed());
    if let (Some(only), None) = (indexed.next(), indexed.next()) {
        return Ok(only.query());
    }
    check_gaps(units)?;
    Ok(phrase_of(spelling(units), slop))
}

fn check_gaps(units: &[Unit]) -> Result<()> {
    if units.split(Unit::is_indexed).any(|stop_words| stop_words.len() > MAX_SLOP as usize) {
        return Err(Error::invalid(format!("a phrase may have at most {MAX_SLOP} stop words in a row")));
    }
    Ok(())
}

pub(super) fn phrase(analyzer: &Analyzer, text: &str, slop: u32) -> Result<Query> {
    match analyzer.simple_term(text) {
        Some(term) => Ok(Query::term(term)),
        None => run(&units(analyzer, text), slop),
    }
}

pub(super) fn all(analyzer: &Analyzer, text: &str) -> Result<Query> {
    Ok(Query::all_of(words(text).map(|word| phrase(analyzer, word, 0)).collect::<Result<_>>()?))
}

pub(super) fn all_with_prefix(analyzer: &Analyzer, text: &str) -> Result<Query> {
    let mut words = words(text);
    let Some(last) = words.by_ref().rev().map(|word| units(analyzer, word)).find(|units| !units.is_empty()) else {
        return Ok(Query::Nothing);
    };
    let mut must = words.map(|word| phrase(analyzer, word, 0)).collect::<Result<Vec<_>>>()?;
    let completion = completions(&last)?;
    if last.iter().any(Unit::is_indexed) {
        must.push(completion);
        return Ok(Query::all_of(must));
    }
    // `oak the` may be all that the user means to type, or the start of `oak theory`.
    Ok(Query::boolean(must, vec![completion], Vec::new()))
}

/// One word of a query, as a prefix.
pub(super) fn prefix(analyzer: &Analyzer, word: &str) -> Result<Query> {
    completions(&units(analyzer, word))
}

/// The units as a run whose last word may go on.
fn completions(units: &[Unit]) -> Result<Query> {
    let Some((last, before)) = units.split_last() else { return Ok(Query::Nothing) };
    check_gaps(units)?;
    let mut terms = match last.role {
        // A further mark may follow the last letter.
        Role::Character(Unspaced::Alphabet) => spelling(units),
        // Such a run is already found inside longer ones.
        Role::Character(_) => return run(units, 0),
        _ => {
            let mut terms = spelling(before);
            terms.push((last.typed().to_owned(), without_leading_stop_words(before).len() as u32));
            terms
        }
    };
    if terms.len() == 1 {
        return Ok(Query::Expansion { pattern: Pattern::Prefix(terms.remove(0).0), stems: last.stems(), boost: 1.0 });
    }
    let completion = Query::PrefixPhrase { terms, boost: 1.0 };
    // If the word is complete, the prefix alone would miss its other inflections, or a stop word.
    let finds_less = last.written.is_some() || last.accented_stem.is_some() || !last.is_indexed();
    Ok(if finds_less { completion.or_else(run(units, 0)?) } else { completion })
}

pub(super) fn any(analyzer: &Analyzer, text: &str) -> Query {
    if let Some(term) = analyzer.simple_term(text) {
        return Query::term(term);
    }
    let mut should = Vec::new();
    for word in words(text) {
        match analyzer.simple_term(word) {
            Some(term) => should.push(Query::term(term)),
            None => should.extend(loose_words(&units(analyzer, word), Unit::query)),
        }
    }
    Query::any_of(should)
}

/// A clause for each word, allowing `edits`, or else as many as suit the word's length.
pub(super) fn fuzzy_words(analyzer: &Analyzer, text: &str, edits: Option<u8>) -> Vec<Query> {
    loose_words(&units(analyzer, text), |unit| {
        let word = unit.typed();
        let length = word.chars().count();
        let edits = edits.unwrap_or(match length {
            0..=2 => 0,
            3..=5 => 1,
            _ => 2,
        });
        let is_spelled = unit.role == Role::Word && unit.symbol.is_none() && word.starts_with(char::is_alphanumeric);
        if edits == 0 || length > MAX_FUZZY_CHARS || !is_spelled {
            return unit.query();
        }
        Query::Expansion { pattern: Pattern::Fuzzy { word: word.to_owned(), edits }, stems: unit.stems(), boost: 1.0 }
    })
}

/// A clause for each word and each unspaced run, of which a row needs only one.
fn loose_words(units: &[Unit], word: impl Fn(&Unit) -> Query) -> Vec<Query> {
    let clauses = units.split_inclusive(|unit| unit.pair.is_none()).map(|run| match run {
        // `C++` also finds `C`, which ranks lower for having one term of the two.
        [unit] if unit.symbol.is_some() && unit.role == Role::Word => {
            Query::any_of(vec![Query::term(unit.term.clone()), word(unit)])
        }
        [unit] => word(unit),
        _ => likely_words(run),
    });
    clauses.collect()
}

/// An unspaced run may be one word or a sentence. A row matches if it has any part that is as long
/// as a typical word, and the run as a whole is one more clause, so that rows that have it rank first.
fn likely_words(run: &[Unit]) -> Query {
    let mut parts: Vec<&[Unit]> = vec![run];
    // Japanese changes script where words end.
    for stretch in run.chunk_by(|a, b| a.role == b.role) {
        let width = match stretch[0].role {
            Role::Character(Unspaced::Dense) => 2,
            Role::Character(Unspaced::Alphabet) => 3,
            // Particles and endings.
            Role::Character(Unspaced::Hiragana) if stretch.len() < 3 => continue,
            // The mark for a long vowel, inside hiragana.
            _ if stretch.len() == 1 => continue,
            _ => 4,
        };
        parts.extend(stretch.windows(width.min(stretch.len())).filter(|part| part.len() < run.len()));
    }
    Query::any_of(parts.into_iter().map(|part| phrase_of(spelling(part), 0)).collect())
}
