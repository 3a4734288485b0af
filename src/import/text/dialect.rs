//! How a CSV file is punctuated, and where its rows end.
//!
//! The `csv` crate parses the rows. It would mend a stray or unclosed quote by dropping it or by
//! swallowing the rows that follow, so those are refused here, where the file is cut for the cores.

use csv::{ReaderBuilder, StringRecord};
use csv_nose::{Quote, Sniffer};
use memchr::{memchr, memchr2};

use super::decode::{MAX_ROW_BYTES, Text};
use crate::{Error, Result};

const DELIMITERS: [u8; 4] = *b",;\t|";
const SAMPLE_BYTES: usize = 64 << 10;

#[derive(Clone, Copy)]
pub(super) struct Dialect {
    pub(super) delimiter: u8,
    quote: Option<u8>,
    escape: Option<u8>,
    /// Spaces follow each delimiter, and are no part of the values.
    is_padded: bool,
}

impl Dialect {
    /// Takes the blank lines at the start, and the `sep=;` with which a file tells Excel its delimiter.
    pub(super) fn find(text: &mut Text<'_>, usual: u8) -> Result<Self> {
        let mut delimiter = text.options.delimiter;
        loop {
            while text.rest().len() < SAMPLE_BYTES && text.read_more()? {}
            match first_line(text.rest()).as_bytes() {
                _ if text.rest().is_empty() => break,
                [b's', b'e', b'p', b'=', mark] => delimiter = delimiter.or(Some(*mark)),
                line if line.trim_ascii().is_empty() => {}
                _ => break,
            }
            text.take_line()?;
        }
        let sample = &text.rest()[..text.rest().floor_char_boundary(SAMPLE_BYTES)];
        let (quote, escape) = (text.options.quote, text.options.escape);
        let header = first_line(sample);
        // Every other piece lies within quotes.
        let bare: String = header.split(|mark| Some(mark) == quote.map(char::from)).step_by(2).collect();
        let present: Vec<_> = DELIMITERS.into_iter().filter(|&mark| bare.contains(char::from(mark))).collect();
        let delimiter = delimiter.unwrap_or_else(|| match present[..] {
            [only] => only,
            _ if usual == b'\t' && present.contains(&usual) => usual,
            _ => sniff(sample, &present).or(present.first().copied()).unwrap_or(usual),
        });
        let mut later_names = header.split(char::from(delimiter)).skip(1).peekable();
        let is_padded = text.options.columns.is_none()
            && later_names.peek().is_some()
            && later_names.all(|name| name.starts_with(' '));
        Ok(Self { delimiter, quote, escape, is_padded })
    }

    /// Parses what [`Self::take_row`] wrote.
    pub(super) fn parse(self, rows: &str) -> impl Iterator<Item = Result<StringRecord>> {
        let mut builder = ReaderBuilder::new();
        builder.has_headers(false).flexible(true).delimiter(self.delimiter).escape(self.escape);
        builder.quoting(self.quote.is_some()).quote(self.quote.unwrap_or(b'"'));
        builder.from_reader(rows.as_bytes()).into_records().map(|record| record.map_err(Error::invalid))
    }

    /// Appends the next row to `rows`, and returns the line that it starts on. Passes over blank lines.
    pub(super) fn take_row(self, text: &mut Text<'_>, rows: &mut String) -> Result<Option<u64>> {
        let (source, options) = (text.source, text.options);
        let (start, mut first_line, mut is_quoted) = (rows.len(), text.line(), false);
        let refuse = |line, cause| {
            let advice = format!(
                "Within quotes, a quote is written twice. If this file writes \\\" use {}, and if it has no quoting use {}",
                options.spelled("escape", '\\'),
                options.spelled("quote", "none")
            );
            Err(source.invalid_at(line, format_args!("{cause}. {advice}")))
        };
        while rows.len() - start < MAX_ROW_BYTES
            && let Some(line) = text.take_line()?
        {
            // Files joined end to end have a byte-order mark at each seam.
            let line = if is_quoted { line } else { line.trim_start_matches('\u{feff}') };
            if !is_quoted && line.bytes().all(|byte| byte.is_ascii_whitespace() && byte != self.delimiter) {
                first_line += 1;
                continue;
            }
            match self.copy_line(line, is_quoted, rows) {
                None => return refuse(first_line, "a quoted value goes on after its closing quote"),
                Some(true) => is_quoted = true,
                Some(false) => return Ok(Some(first_line)),
            }
        }
        if is_quoted { refuse(first_line, "a quote is opened and never closed") } else { Ok(None) }
    }

    /// Copies a line without its padding, and says whether it ends within quotes. `None` at a stray quote.
    fn copy_line(self, line: &str, mut is_quoted: bool, rows: &mut String) -> Option<bool> {
        let (bytes, mut at) = (line.as_bytes(), 0);
        let Some(quote) = self.quote else {
            self.copy_bare(line, rows);
            return Some(false);
        };
        loop {
            if !is_quoted {
                let opens = |&found: &usize| {
                    let before = if self.is_padded { line[..found].trim_end_matches(' ') } else { &line[..found] };
                    found == 0 || before.as_bytes().last() == Some(&self.delimiter)
                };
                let next = |from: usize| memchr(quote, &bytes[from..]).map(|found| from + found);
                let Some(opening) = std::iter::successors(next(at), |&found| next(found + 1)).find(opens) else {
                    self.copy_bare(&line[at..], rows);
                    return Some(false);
                };
                self.copy_bare(&line[at..=opening], rows);
                at = opening + 1;
            }
            let Some(end) = self.closing_quote(bytes, at, quote) else {
                rows.push_str(&line[at..]);
                return Some(true);
            };
            rows.push_str(&line[at..=end]);
            (at, is_quoted) = (end + 1, false);
            while bytes.get(at) == Some(&b' ') && self.delimiter != b' ' {
                at += 1;
            }
            if bytes.get(at).is_some_and(|next| ![self.delimiter, b'\r', b'\n'].contains(next)) {
                return None;
            }
        }
    }

    fn closing_quote(self, bytes: &[u8], mut at: usize, quote: u8) -> Option<usize> {
        loop {
            at += memchr2(quote, self.escape.unwrap_or(quote), bytes.get(at..)?)?;
            if bytes[at] == quote && bytes.get(at + 1) != Some(&quote) {
                return Some(at);
            }
            at += 2;
        }
    }

    fn copy_bare(self, text: &str, rows: &mut String) {
        if !self.is_padded {
            return rows.push_str(text);
        }
        let mut values = text.split_inclusive(char::from(self.delimiter));
        rows.extend(values.next().into_iter().chain(values.map(|value| value.trim_start_matches(' '))));
    }
}

fn first_line(text: &str) -> &str {
    text.split(['\r', '\n']).next().unwrap_or_default()
}

/// The delimiter that makes the most regular table, if it is a usual one. `present` are those in the first line.
fn sniff(sample: &str, present: &[u8]) -> Option<u8> {
    let found = Sniffer::new().quote(Quote::Some(b'"')).sniff_bytes(sample.as_bytes()).ok()?;
    let delimiter = found.dialect.delimiter;
    // In a file of one column, a mark that only ends its lines is part of the values.
    let bare: String = sample.split('"').step_by(2).collect();
    let separates = |line: &str| line.split(char::from(delimiter)).skip(1).any(|value| !value.trim().is_empty());
    let lies_under_a_title =
        present.is_empty() && DELIMITERS.contains(&delimiter) && found.num_fields > 1 && bare.lines().any(separates);
    (present.contains(&delimiter) || lies_under_a_title).then_some(delimiter)
}
