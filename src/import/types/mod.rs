//! The types of values written as text: [`Profile`] finds one that holds every value of a column
//! exactly, and [`Reading`] parses the values.
//!
//! Arrow's own CSV and JSON inference reads `007` as 7, rounds long integers, and cannot name the
//! line of a value that does not fit. So only its parsers of single values are used.

mod dates;
mod numbers;
mod parse;
mod profile;
mod traits;

use std::borrow::Cow;
use std::fmt;

use serde::Deserializer;
use serde::de::{MapAccess, Visitor};
use serde_json::value::RawValue;

pub(super) use dates::DateOrder;
pub(super) use numbers::{NumberStyle, is_number};
pub(super) use parse::Reading;
pub(super) use profile::Profile;

/// UTC, as an offset: Arrow knows the name only with a time zone database.
pub(super) const UTC: &str = "+00:00";

/// A value that is not NULL, and where it is from.
#[derive(Clone, Copy)]
pub(super) struct Cell<'a> {
    /// Its place in the array to build.
    pub(super) row: usize,
    /// 0 if it is from no line.
    pub(super) line: u64,
    pub(super) value: Value<'a>,
}

impl<'a> Cell<'a> {
    /// Text from a Parquet file or a folder's name.
    pub(super) fn unplaced(row: usize, text: &'a str) -> Self {
        Self { row, line: 0, value: Value::Bare(text) }
    }
}

#[derive(Clone, Copy)]
pub(super) enum Value<'a> {
    /// The text of a CSV cell, which may stand for anything.
    Bare(&'a str),
    /// Valid JSON, which says itself what is a string.
    Json(&'a str),
}

impl<'a> Value<'a> {
    fn of_json(raw: &'a RawValue) -> Option<Self> {
        (raw.get() != "null").then_some(Self::Json(raw.get()))
    }

    /// As it is written, but for a JSON string's quotes and escapes.
    fn text(self) -> Result<Cow<'a, str>, String> {
        match self {
            Self::Json(raw) if raw.starts_with('"') && !raw.contains('\\') => Ok(raw[1..raw.len() - 1].into()),
            Self::Json(raw) if raw.starts_with('"') => serde_json::from_str::<String>(raw)
                .map(Cow::Owned)
                .map_err(|_| "has half of a surrogate pair, which is no character".to_owned()),
            Self::Bare(text) | Self::Json(text) => Ok(text.into()),
        }
    }

    fn raw(self) -> &'a str {
        let (Self::Bare(text) | Self::Json(text)) = self;
        text
    }

    fn shown(self) -> String {
        excerpt(&self.text().unwrap_or(self.raw().into()))
    }
}

/// The start of a text, quoted for a message.
pub(super) fn excerpt(text: &str) -> String {
    let shown: String = text.chars().take(40).collect();
    format!("{shown:?}{}", if shown.len() < text.len() { "..." } else { "" })
}

/// A JSON error without its position, which is not one in the file.
pub(super) fn json_cause(error: &serde_json::Error) -> String {
    let message = error.to_string();
    message.rsplit_once(" at line ").map_or(message.as_str(), |(cause, _)| cause).to_owned()
}

/// The items of a JSON array, where `None` is null. `None` if the text is no array.
fn json_items(text: &str) -> Option<impl ExactSizeIterator<Item = Option<Value<'_>>>> {
    Some(serde_json::from_str::<Vec<&RawValue>>(text).ok()?.into_iter().map(Value::of_json))
}

type Members<'a> = Vec<(Cow<'a, str>, Option<Value<'a>>)>;

/// The members of a JSON object, in order. Fails if a key is repeated, since a value would be lost.
pub(super) fn json_members(text: &str) -> Result<Members<'_>, String> {
    let mut json = serde_json::Deserializer::from_str(text);
    let members = json.deserialize_map(InOrder).and_then(|members| json.end().map(|()| members));
    let members = members.map_err(|error| json_cause(&error))?;
    let mut keys: Vec<&str> = members.iter().map(|(key, _)| &**key).collect();
    keys.sort_unstable();
    match keys.windows(2).find(|pair| pair[0] == pair[1]) {
        Some(pair) => Err(format!("the key {} occurs twice", excerpt(pair[0]))),
        None => Ok(members),
    }
}

struct InOrder;

#[derive(serde::Deserialize)]
struct Key<'a>(#[serde(borrow)] Cow<'a, str>);

impl<'a> Visitor<'a> for InOrder {
    type Value = Members<'a>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<Map: MapAccess<'a>>(self, mut map: Map) -> Result<Self::Value, Map::Error> {
        let mut members = Vec::new();
        while let Some((Key(key), raw)) = map.next_entry()? {
            members.push((key, Value::of_json(raw)));
        }
        Ok(members)
    }
}

fn boolean(text: &str) -> Option<bool> {
    [("true", true), ("false", false)].into_iter().find(|(word, _)| text.eq_ignore_ascii_case(word)).map(|(_, is)| is)
}

/// The numbers of a vector, as JSON, NumPy or PostgreSQL print it.
fn vector_items(text: &str) -> impl Iterator<Item = &str> {
    let items = text.trim().trim_start_matches(['[', '{', '(']).trim_end_matches([']', '}', ')']);
    let has_commas = items.contains(',');
    let separates = move |mark: char| if has_commas { mark == ',' } else { mark.is_ascii_whitespace() };
    items.split(separates).map(str::trim_ascii).filter(move |item| has_commas || !item.is_empty())
}
