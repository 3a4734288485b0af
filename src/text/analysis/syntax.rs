//! The syntax of `query` mode.
//!
//! ```text
//! sequence = either*                       clauses: +required, -excluded, or optional
//! either   = both ("OR" both)*
//! both     = signed ("AND" signed)*
//! signed   = "NOT" signed | ["+" | "-"] operand
//! operand  = (word ["*" | "~" [edits]] | '"' text '"' ["~" slop] | "(" sequence ")") ["^" boost]
//! ```

use std::borrow::Cow;
use std::fmt::Display;

use super::{Analyzer, MAX_SLOP, Query, modes};
use crate::{Error, Result};

/// How deep parentheses and NOT may nest.
const MAX_DEPTH: usize = 32;

/// Keeps every sum of scores finite.
const MAX_BOOST: f32 = 1e6;

const OPERATORS: [&str; 3] = ["AND", "OR", "NOT"];

pub(super) fn parse(analyzer: &Analyzer, text: &str) -> Result<Query> {
    if !OPERATORS.contains(&text)
        && let Some(term) = analyzer.simple_term(text)
    {
        return Ok(Query::term(term));
    }
    let mut parser = Parser { analyzer, text, at: 0 };
    let query = parser.sequence(0)?;
    if parser.at < text.len() {
        return Err(parser.error(parser.at, "this ) closes nothing"));
    }
    Ok(query)
}

enum Clause {
    Optional(Query),
    Required(Query),
    Excluded(Query),
}

impl Clause {
    /// The rows for which the clause holds.
    fn into_query(self) -> Query {
        match self {
            Self::Optional(query) | Self::Required(query) => query,
            Self::Excluded(query) => Query::boolean(Vec::new(), Vec::new(), vec![query]),
        }
    }
}

struct Parser<'a> {
    analyzer: &'a Analyzer,
    text: &'a str,
    /// The next byte to read.
    at: usize,
}

impl<'a> Parser<'a> {
    /// Stops at the end or before a `)`.
    fn sequence(&mut self, depth: usize) -> Result<Query> {
        let (mut must, mut should, mut must_not) = (Vec::new(), Vec::new(), Vec::new());
        while !self.sequence_ends() {
            match self.either(depth)? {
                Clause::Required(query) => must.push(query),
                Clause::Optional(query) => should.push(query),
                Clause::Excluded(query) => must_not.push(query),
            }
        }
        Ok(Query::boolean(must, should, must_not))
    }

    fn either(&mut self, depth: usize) -> Result<Clause> {
        let first = self.both(depth)?;
        if !self.operator("OR")? {
            return Ok(first);
        }
        let mut should = vec![first.into_query()];
        loop {
            should.push(self.both(depth)?.into_query());
            if !self.operator("OR")? {
                return Ok(Clause::Optional(Query::any_of(should)));
            }
        }
    }

    fn both(&mut self, depth: usize) -> Result<Clause> {
        let mut clause = self.signed(depth)?;
        let (mut must, mut must_not) = (Vec::new(), Vec::new());
        loop {
            let goes_on = self.operator("AND")?;
            if !goes_on && must.is_empty() && must_not.is_empty() {
                return Ok(clause);
            }
            match clause {
                Clause::Excluded(query) => must_not.push(query),
                other => must.push(other.into_query()),
            }
            if !goes_on {
                return Ok(Clause::Optional(Query::boolean(must, Vec::new(), must_not)));
            }
            clause = self.signed(depth)?;
        }
    }

    fn signed(&mut self, depth: usize) -> Result<Clause> {
        let start = self.at;
        if self.operator("NOT")? {
            return Ok(match self.signed(self.deeper(depth, start)?)? {
                Clause::Excluded(query) => Clause::Required(query),
                other => Clause::Excluded(other.into_query()),
            });
        }
        if let Some(operator) = self.next_operator() {
            return Err(self.error(self.at, format_args!("{operator} needs something to search for before it")));
        }
        let clause = match self.rest().as_bytes().first() {
            Some(b'+') => Clause::Required,
            Some(b'-') => Clause::Excluded,
            _ => return self.operand(depth).map(Clause::Optional),
        };
        self.at += 1;
        if self.rest().chars().next().is_none_or(|c| c.is_whitespace() || c == ')') {
            return Err(self.error(self.at - 1, "a + or - must touch the word, phrase or group that it applies to"));
        }
        self.operand(depth).map(clause)
    }

    fn operand(&mut self, depth: usize) -> Result<Query> {
        let mut query = match self.rest().as_bytes().first() {
            Some(b'(') => self.group(depth)?,
            Some(b'"') => self.phrase()?,
            _ => self.word()?,
        };
        let caret = self.at;
        if self.eat('^') {
            let factor = self.number().parse::<f32>().ok().filter(|factor| *factor <= MAX_BOOST);
            if factor.is_none_or(|factor| query.scale(factor) > MAX_BOOST) {
                return Err(self.error(caret, format_args!("^ takes a boost from 0 to {MAX_BOOST}, nesting included")));
            }
        }
        match self.rest().chars().next() {
            Some(c @ ('*' | '~' | '^')) => Err(self.misplaced(c)),
            _ => Ok(query),
        }
    }

    fn group(&mut self, depth: usize) -> Result<Query> {
        let open = self.at;
        self.at += 1;
        let is_empty = self.sequence_ends();
        let query = self.sequence(self.deeper(depth, open)?)?;
        match (self.eat(')'), is_empty) {
            (false, _) => Err(self.error(open, "this ( is never closed")),
            (true, true) => Err(self.error(open, "these parentheses are empty")),
            (true, false) => Ok(query),
        }
    }

    fn phrase(&mut self) -> Result<Query> {
        let open = self.at;
        self.at += 1;
        let text = self.until(|c| c == '"');
        if !self.eat('"') {
            return Err(self.error(open, "this quote is never closed"));
        }
        let tilde = self.at;
        let slop = if self.eat('~') { self.number().parse().ok() } else { Some(0) };
        let Some(slop) = slop.filter(|slop| *slop <= MAX_SLOP) else {
            return Err(self.error(tilde, format_args!("~ after a phrase takes a whole number from 0 to {MAX_SLOP}")));
        };
        modes::phrase(self.analyzer, &text, slop)
    }

    fn word(&mut self) -> Result<Query> {
        let word = self.until(ends_word);
        let suffix = self.at;
        if word.is_empty() {
            return Err(self.misplaced(self.rest().chars().next().unwrap_or(' ')));
        }
        if self.eat('*') {
            if self.rest().starts_with(|c| !ends_word(c)) {
                return Err(self.error(suffix, "* can only end a word"));
            }
            return modes::prefix(self.analyzer, &word);
        }
        if !self.eat('~') {
            return modes::phrase(self.analyzer, &word, 0);
        }
        let edits = match self.number() {
            "" => None,
            "0" => return modes::phrase(self.analyzer, &word, 0),
            "1" => Some(1),
            "2" => Some(2),
            _ => return Err(self.error(suffix, "~ after a word takes 0, 1 or 2 edits, or no number")),
        };
        Ok(Query::all_of(modes::fuzzy_words(self.analyzer, &word, edits)))
    }

    fn rest(&self) -> &'a str {
        &self.text[self.at..]
    }

    fn eat(&mut self, c: char) -> bool {
        let found = self.rest().starts_with(c);
        self.at += if found { c.len_utf8() } else { 0 };
        found
    }

    #[inline]
    fn skip_spaces(&mut self) {
        if !self.text.as_bytes().get(self.at).is_some_and(u8::is_ascii_graphic) {
            self.at = self.text.len() - self.rest().trim_start().len();
        }
    }

    fn sequence_ends(&mut self) -> bool {
        self.skip_spaces();
        matches!(self.rest().as_bytes().first(), None | Some(b')'))
    }

    #[inline]
    fn next_operator(&mut self) -> Option<&'static str> {
        self.skip_spaces();
        let first = *self.text.as_bytes().get(self.at)?;
        let operator = OPERATORS.into_iter().find(|operator| operator.as_bytes()[0] == first)?;
        let after = self.rest().strip_prefix(operator)?.chars().next();
        after.is_none_or(|c| c.is_whitespace() || "()\"".contains(c)).then_some(operator)
    }

    /// Takes this operator if it is next, and checks that something follows it.
    fn operator(&mut self, operator: &str) -> Result<bool> {
        if self.next_operator() != Some(operator) {
            return Ok(false);
        }
        let start = self.at;
        self.at += operator.len();
        if self.sequence_ends() {
            return Err(self.error(start, format_args!("{operator} needs something to search for after it")));
        }
        Ok(true)
    }

    /// The text up to a character that `stops` it. A backslash before any but a letter or digit makes
    /// that character plain text.
    fn until(&mut self, stops: impl Fn(char) -> bool) -> Cow<'a, str> {
        let mut text = Cow::Borrowed("");
        loop {
            let rest = self.rest();
            let length = rest.find(|c| c == '\\' || stops(c)).unwrap_or(rest.len());
            text += &rest[..length];
            self.at += length;
            if !self.eat('\\') {
                return text;
            }
            let escaped = self.rest().chars().next().filter(|c| !c.is_alphanumeric());
            self.at += escaped.map_or(0, char::len_utf8);
            text.to_mut().push(escaped.unwrap_or('\\'));
        }
    }

    /// Takes the rest of the word. Anything but digits and points makes it fail to parse.
    fn number(&mut self) -> &'a str {
        let rest = self.rest();
        let number = &rest[..rest.find(ends_word).unwrap_or(rest.len())];
        self.at += number.len();
        if number.bytes().all(|byte| byte.is_ascii_digit() || byte == b'.') { number } else { "?" }
    }

    fn deeper(&self, depth: usize, at: usize) -> Result<usize> {
        if depth == MAX_DEPTH {
            return Err(self.error(at, format_args!("parentheses and NOT may nest at most {MAX_DEPTH} deep")));
        }
        Ok(depth + 1)
    }

    fn misplaced(&self, operator: char) -> Error {
        self.error(
            self.at,
            format_args!("{operator} cannot be used here; write \\{operator} if it is part of the text"),
        )
    }

    /// Shows the text around byte `at`, with a caret under it.
    #[cold]
    fn error(&self, at: usize, problem: impl Display) -> Error {
        const CONTEXT: usize = 40;
        let place = self.text[..at].chars().count();
        let skipped = place.saturating_sub(CONTEXT);
        let shown = self.text.chars().skip(skipped).take(2 * CONTEXT);
        let line: String = shown.map(|c| if c.is_control() { ' ' } else { c }).collect();
        let indent = " ".repeat(place - skipped);
        Error::invalid(format!(
            "syntax error at character {} of the query: {problem}\n  {line}\n  {indent}^",
            place + 1
        ))
    }
}

fn ends_word(c: char) -> bool {
    c.is_whitespace() || matches!(c, '(' | ')' | '"' | '*' | '~' | '^')
}
