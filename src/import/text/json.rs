//! Finds the records of a JSON file: objects one after another, however they are laid out, or one array of them.

use serde::de::IgnoredAny;

use super::decode::Text;
use crate::Result;
use crate::import::types::{excerpt, json_cause};

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(super) enum Position {
    #[default]
    Start,
    InSequence,
    InArray,
    AfterArray,
}

impl Position {
    /// Appends the next record to `rows`, and returns the line that it starts on.
    pub(super) fn take_row(&mut self, text: &mut Text<'_>, rows: &mut String) -> Result<Option<u64>> {
        let source = text.source;
        loop {
            let (next, line) = (next_mark(text)?, text.line());
            match (*self, next) {
                (Self::InArray, None) => return Err(source.invalid_at(line, "the file ends within its array")),
                (_, None) => return Ok(None),
                (Self::Start, Some('[')) | (Self::InArray, Some(',')) => *self = Self::InArray,
                (Self::InArray, Some(']')) => *self = Self::AfterArray,
                (Self::Start, Some('{')) => {
                    *self = Self::InSequence;
                    continue;
                }
                (Self::InSequence | Self::InArray, Some('{')) => {
                    let len = record_len(text)?;
                    rows.push_str(text.take(len));
                    return Ok(Some(line));
                }
                _ => {
                    let found = excerpt(text.rest().lines().next().unwrap_or_default());
                    let mut cause = format!("expected a record as a JSON object, but found {found}");
                    if *self == Self::Start {
                        cause += &format!(". To leave this line out, use {}", text.options.spelled("skip_lines", line));
                    }
                    return Err(source.invalid_at(line, cause));
                }
            }
            text.take(1);
        }
    }
}

/// Takes the white space before the next character.
fn next_mark(text: &mut Text<'_>) -> Result<Option<char>> {
    loop {
        let rest = text.rest().trim_start_matches([' ', '\t', '\r', '\n', '\u{feff}']);
        if let Some(mark) = rest.chars().next() {
            text.take(text.rest().len() - rest.len());
            return Ok(Some(mark));
        }
        if !text.read_more()? {
            return Ok(None);
        }
    }
}

fn record_len(text: &mut Text<'_>) -> Result<usize> {
    loop {
        let rest = text.rest();
        let mut values = serde_json::Deserializer::from_str(rest).into_iter::<IgnoredAny>();
        let Some(Err(error)) = values.next() else { return Ok(values.byte_offset()) };
        // A number that is cut short is reported as a wrong one, at the very end of the text.
        let at = rest.split_inclusive('\n').take(error.line().saturating_sub(1)).map(str::len).sum::<usize>();
        let at = (at + error.column()).min(rest.len());
        let found = excerpt(&rest[rest.floor_char_boundary(at.saturating_sub(1))..]);
        let is_cut_short = error.is_eof() || at == rest.len();
        if !is_cut_short || !text.read_more()? {
            let place = if error.is_eof() { String::new() } else { format!(" at {found}") };
            let cause = format!("the record is not valid JSON: {}{place}", json_cause(&error));
            return Err(text.source.invalid_at(text.line(), cause));
        }
    }
}
