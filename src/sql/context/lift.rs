//! Lifts literals out of a query's text, so that queries which differ only in them share a plan.
//!
//! This is one pass over the bytes with no parser, and it is deliberately narrow. It lifts only
//! literals that the SQL planner treats as opaque values: the query of a search function, and the
//! right-hand side of a comparison in a WHERE clause. It gives up on any text that it might read
//! differently from the real tokenizer.

use std::fmt::Write;
use std::sync::Arc;

use arrow::array::{Float64Array, ListArray};
use arrow::buffer::OffsetBuffer;
use arrow::datatypes::{DataType, Field};
use datafusion::scalar::ScalarValue;

/// With more parameters than this a query is planned afresh: its shape is unlikely to recur.
const MAX_PARAMETERS: usize = 128;

/// Replaces the liftable literals of a SELECT with placeholders, and appends their values to
/// `parameters`, which holds those that the caller bound. `None` if the text is not for lifting.
///
/// Equal literals share a placeholder, so that the optimizer sees the same equalities either way.
pub(super) fn lift(sql: &str, parameters: &mut Vec<ScalarValue>) -> Option<String> {
    let bound = parameters.len();
    let mut lexer = Lexer { sql, at: 0 };
    let mut previous = lexer.next()?.1;
    if !previous.is_any(&["select", "with"]) {
        return None;
    }
    let mut shape = String::with_capacity(sql.len().min(256));
    let mut copied = 0;
    let mut scope = Scope::default();
    let mut outer_scopes = Vec::new();
    loop {
        let (start, mut token) = lexer.next()?;
        if let Some((value, end)) = scope.liftable(previous, token, lexer) {
            let known = parameters[bound..].iter().position(|other| *other == value).map(|at| bound + at);
            let number = 1 + known.unwrap_or_else(|| {
                parameters.push(value);
                parameters.len() - 1
            });
            if number > MAX_PARAMETERS {
                return None;
            }
            write!(shape, "{} ${number} ", &sql[copied..start]).ok()?;
            (copied, lexer.at, token) = (end, end, Token::Placeholder(number));
        } else {
            match token {
                Token::End => return Some(shape + &sql[copied..]),
                Token::Placeholder(number) if !(1..=bound).contains(&number) => return None,
                Token::Symbol(b'(' | b'[' | b'{') => {
                    let inner = scope.open(previous, token);
                    outer_scopes.push(std::mem::replace(&mut scope, inner));
                }
                Token::Symbol(b')' | b']' | b'}') => scope = outer_scopes.pop()?,
                _ => scope.read(previous, token),
            }
        }
        previous = token;
    }
}

/// Where the lexer stands within one pair of brackets.
#[derive(Default)]
struct Scope {
    in_where: bool,
    list: List,
    commas: usize,
    /// Whether the first item is a string, which makes a search function a table function.
    names_table: bool,
    /// Whether the next AND belongs to a BETWEEN.
    in_between: bool,
}

#[derive(Clone, Copy, Default, PartialEq)]
enum List {
    #[default]
    Other,
    In,
    Match,
    Knn,
    Hybrid,
    Snippet,
}

impl Scope {
    fn open(&self, previous: Token<'_>, bracket: Token<'_>) -> Self {
        let lists = [
            ("in", List::In),
            ("bm25_match", List::Match),
            ("knn", List::Knn),
            ("hybrid_search", List::Hybrid),
            ("snippet", List::Snippet),
        ];
        let list = lists.into_iter().find(|(word, _)| bracket == Token::Symbol(b'(') && previous.is_any(&[word]));
        Self { in_where: self.in_where, list: list.map_or(List::Other, |(_, list)| list), ..Self::default() }
    }

    fn read(&mut self, previous: Token<'_>, token: Token<'_>) {
        const OTHER_CLAUSES: &[&str] = &["select", "group", "having", "window", "qualify", "order", "limit", "offset"];
        match token {
            Token::Symbol(b',') => self.commas += 1,
            Token::String(_) if previous == Token::Symbol(b'(') => self.names_table = true,
            _ if token.is_any(&["where"]) => self.in_where = true,
            _ if token.is_any(&["between"]) => self.in_between = true,
            _ if token.is_any(OTHER_CLAUSES) => *self = Self::default(),
            _ => {}
        }
    }

    /// The value and end of the literal that starts with `token`, if it may be lifted.
    fn liftable<'a>(
        &mut self,
        previous: Token<'_>,
        token: Token<'a>,
        mut rest: Lexer<'a>,
    ) -> Option<(ScalarValue, usize)> {
        let ends_between = previous.is_any(&["and"]) && std::mem::take(&mut self.in_between);
        if !matches!(token, Token::String(_) | Token::Number(_) | Token::Symbol(b'-' | b'[')) {
            return None;
        }
        let starts_item = matches!(previous, Token::Symbol(b',' | b'('));
        let value = match (self.list, self.names_table, self.commas) {
            (List::Match | List::Snippet, false, 1) | (List::Match | List::Hybrid, true, 2) if starts_item => {
                matches!(token, Token::String(_)).then(|| rest.scalar(token))??
            }
            (List::Knn, false, 1) | (List::Knn, true, 2) | (List::Hybrid, true, 4) if starts_item => {
                (token == Token::Symbol(b'[')).then(|| rest.vector())??
            }
            (List::In, ..) if self.in_where && starts_item => rest.scalar(token)?,
            _ if !self.in_where => return None,
            _ if previous == Token::Comparison || previous.is_any(&["like", "ilike", "between"]) || ends_between => {
                rest.scalar(token)?
            }
            _ => return None,
        };
        // Only a whole operand: in `'1'::int` or `2 * x` the literal stays.
        let end = rest.at;
        let next = rest.next()?.1;
        let whole = matches!(next, Token::End | Token::Symbol(b',' | b')' | b';'))
            || next.is_any(&["and", "or", "order", "group", "limit", "union"]);
        whole.then_some((value, end))
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Token<'a> {
    Word(&'a str),
    /// Between its quotes, with quotes still doubled.
    String(&'a str),
    Number(&'a str),
    Placeholder(usize),
    Comparison,
    Symbol(u8),
    Other,
    End,
}

impl Token<'_> {
    fn is_any(self, words: &[&str]) -> bool {
        matches!(self, Self::Word(word) if words.iter().any(|other| word.eq_ignore_ascii_case(other)))
    }
}

#[derive(Clone, Copy)]
struct Lexer<'a> {
    sql: &'a str,
    at: usize,
}

impl<'a> Lexer<'a> {
    /// The next token and where it starts; `None` at anything unusual.
    fn next(&mut self) -> Option<(usize, Token<'a>)> {
        self.take_while(|byte| byte.is_ascii_whitespace());
        let start = self.at;
        let token = match self.sql.as_bytes()[start..] {
            [] => Token::End,
            [b'-', b'-', ..] => {
                while self.sql[self.at..].starts_with("--") {
                    self.take_while(|byte| byte != b'\n');
                    self.take_while(|byte| byte.is_ascii_whitespace());
                }
                return self.next();
            }
            [b'\'', ..] => Token::String(self.quoted(b'\'')?),
            [quote @ (b'"' | b'`'), ..] => self.quoted(quote).map(|_| Token::Other)?,
            [b'0'..=b'9', ..] | [b'.', b'0'..=b'9', ..] => Token::Number(self.number()?),
            [b'a'..=b'z' | b'A'..=b'Z' | b'_' | 128.., ..] => {
                let word = self.take_while(|byte| byte.is_ascii_alphanumeric() || byte == b'_' || byte >= 128);
                Token::Word(self.delimited(word)?)
            }
            [b'$', ..] => {
                self.at += 1;
                let digits = self.take_while(|byte| byte.is_ascii_digit());
                Token::Placeholder(self.delimited(digits)?.parse().ok()?)
            }
            [b'<' | b'>' | b'=' | b'!', ..] => match self.take_while(|byte| b"<>=!".contains(&byte)) {
                // `<-` begins an operator in some dialects.
                "<" if self.sql[self.at..].starts_with('-') => return None,
                "=" | "<" | ">" | "<=" | ">=" | "<>" | "!=" => Token::Comparison,
                _ => Token::Other,
            },
            [b'/', b'*' | b'/', ..] | [b'-' | b'|', b'>', ..] | [b'?' | b'@' | b'#' | b'\\' | b'&', ..] => return None,
            [byte, ..] => {
                self.at += 1;
                Token::Symbol(byte)
            }
        };
        Some((start, token))
    }

    /// `keep` must treat all bytes past ASCII alike, so that no character is split.
    fn take_while(&mut self, keep: impl Fn(u8) -> bool) -> &'a str {
        let rest = &self.sql[self.at..];
        let length = rest.bytes().position(|byte| !keep(byte)).unwrap_or(rest.len());
        self.at += length;
        &rest[..length]
    }

    /// Refuses a token that runs on, as in `0x1f`, `1_000` and `E'\n'`.
    fn delimited(&self, token: &'a str) -> Option<&'a str> {
        let runs_on = |byte: &u8| byte.is_ascii_alphanumeric() || b"_$'\"".contains(byte) || *byte >= 128;
        (!self.sql.as_bytes().get(self.at).is_some_and(runs_on)).then_some(token)
    }

    fn quoted(&mut self, quote: u8) -> Option<&'a str> {
        let start = self.at + 1;
        while self.sql.as_bytes().get(self.at) == Some(&quote) {
            self.at += 2 + self.sql[self.at + 1..].find(char::from(quote))?;
        }
        // Three quotes open a different kind of string in some dialects.
        Some(&self.sql[start..self.at - 1]).filter(|text| !text.starts_with(char::from(quote)))
    }

    fn number(&mut self) -> Option<&'a str> {
        let start = self.at;
        self.take_while(|byte| byte.is_ascii_digit() || byte == b'.');
        if let [b'e' | b'E', b'+' | b'-', b'0'..=b'9', ..] | [b'e' | b'E', b'0'..=b'9', ..] =
            self.sql.as_bytes()[self.at..]
        {
            self.at += 2;
            self.take_while(|byte| byte.is_ascii_digit());
        }
        self.delimited(&self.sql[start..self.at])
    }

    /// A string or number, typed as DataFusion's planner types it.
    fn scalar(&mut self, first: Token<'a>) -> Option<ScalarValue> {
        if let Token::String(text) = first {
            return Some(ScalarValue::Utf8(Some(text.replace("''", "'"))));
        }
        let number = self.signed(first)?;
        if number.contains(['.', 'e', 'E']) {
            number.parse::<f64>().ok().map(ScalarValue::from)
        } else {
            number.parse::<i64>().ok().map(ScalarValue::from)
        }
    }

    /// The text of a number, with the minus sign that touches it.
    fn signed(&mut self, first: Token<'a>) -> Option<&'a str> {
        match first {
            Token::Number(number) => Some(number),
            Token::Symbol(b'-') => {
                let start = self.at - 1;
                self.number().map(|_| &self.sql[start..self.at])
            }
            _ => None,
        }
    }

    /// The rest of `[1, -0.5]`. Searches read every vector as doubles, so integers are converted here.
    fn vector(&mut self) -> Option<ScalarValue> {
        let mut values = Vec::new();
        loop {
            let first = self.next()?.1;
            values.push(self.signed(first)?.parse::<f64>().ok()?);
            match self.next()?.1 {
                Token::Symbol(b',') => {}
                Token::Symbol(b']') => break,
                _ => return None,
            }
        }
        let item = Arc::new(Field::new_list_field(DataType::Float64, true));
        let offsets = OffsetBuffer::from_lengths([values.len()]);
        Some(ScalarValue::List(Arc::new(ListArray::new(item, offsets, Arc::new(Float64Array::from(values)), None))))
    }
}
