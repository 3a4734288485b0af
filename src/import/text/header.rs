//! The names of a CSV file's columns, and the rows that do not fit beneath them.

use std::collections::HashSet;

use csv::StringRecord;

use super::decode::Text;
use super::dialect::Dialect;
use crate::Result;
use crate::import::options::Options;
use crate::import::types::{excerpt, is_number};

/// How many lines are searched for the real header when the first row seems to be a title.
const TITLE_LINES: usize = 30;

pub(super) struct Header {
    pub(super) dialect: Dialect,
    /// Empty where a column has no name, and so may have no values.
    pub(super) names: Vec<String>,
    /// Where the names are, unless the user gave them.
    line: Option<u64>,
    /// The first of the next few lines that has the most values, if that is more than there are names.
    fuller_line: Option<u64>,
}

impl Header {
    /// `None` if the file is empty.
    pub(super) fn take(text: &mut Text<'_>, usual_delimiter: u8) -> Result<Option<Self>> {
        let (source, options) = (text.source, text.options);
        let dialect = Dialect::find(text, usual_delimiter)?;
        let (mut names, line) = match &options.columns {
            Some(names) => (names.clone(), None),
            None => loop {
                let mut row = String::new();
                let Some(line) = dialect.take_row(text, &mut row)? else { return Ok(None) };
                let record = dialect.parse(&row).next().transpose()?.unwrap_or_default();
                if filled(&record) > 0 {
                    break (record.iter().map(|name| name.trim().to_owned()).collect(), Some(line));
                }
            },
        };
        let named = names.iter().filter(|name| !name.is_empty()).count();
        let widths = text.rest().lines().take(TITLE_LINES).map(|line| match dialect.parse(line).next() {
            Some(Ok(record)) => filled(&record),
            _ => 0,
        });
        let fullest = widths.zip(text.line()..).min_by_key(|&(width, _)| std::cmp::Reverse(width));
        let fuller_line = fullest.filter(|&(width, _)| width > named).map(|(_, line)| line);
        // pandas and R write their row labels under an empty name.
        if line.is_some() && names[0].is_empty() {
            names[0] = "column_1".to_owned();
        }
        let header = Self { dialect, names, line, fuller_line };
        match header.fault(options) {
            Some(cause) => Err(source.invalid_at(line.unwrap_or(1), cause)),
            None => Ok(Some(header)),
        }
    }

    fn fault(&self, options: &Options) -> Option<String> {
        let unnamed = options.spelled("columns", "id,title,...");
        if self.names.iter().any(|name| name.contains('\0')) {
            let encoding = options.spelled("encoding", "utf-16le");
            return Some(format!("this is not text. If it is UTF-16 with no byte-order mark, use {encoding}"));
        }
        let is_year = |name: &str| name.len() == 4 && name.parse().is_ok_and(|year: u16| (1800..2200).contains(&year));
        let is_value = |&(at, name): &(usize, &String)| is_number(name) && !(at > 0 && is_year(name));
        if self.line.is_some()
            && !options.trusts_header
            && let Some((_, value)) = self.names.iter().enumerate().find(is_value)
        {
            return Some(format!(
                "the header has the number {}, so it seems to be a row. If the file has no header, name its columns with \
                 {unnamed}; if these are their names, use {}{}",
                excerpt(value),
                options.spelled("header", true),
                self.title_advice(options)
            ));
        }
        let mut seen = HashSet::new();
        let repeated = self.names.iter().find(|name| !name.is_empty() && !seen.insert(*name))?;
        Some(format!(
            "two columns are named {}. Name them anew with {} and {unnamed}{}",
            excerpt(repeated),
            options.spelled("skip_lines", self.line.unwrap_or(options.skip_lines)),
            self.title_advice(options)
        ))
    }

    /// Why a row does not fit. Empty values may be missing or to spare after the last name.
    pub(super) fn misfit(&self, record: &StringRecord, options: &Options) -> Option<String> {
        let needed = self.names.iter().rposition(|name| !name.is_empty()).map_or(0, |last| last + 1);
        let is_stray =
            |&(at, value): &(usize, &str)| self.names.get(at).is_none_or(String::is_empty) && !value.trim().is_empty();
        let stray = record.iter().enumerate().find(is_stray);
        if stray.is_none() && record.len() >= needed {
            return None;
        }
        let header = self.line.map_or("the list of columns".to_owned(), |line| format!("the header on line {line}"));
        let cause = match stray {
            Some((at, value)) if at < self.names.len() => {
                format!("column {} has the value {}, but no name in {header}", at + 1, excerpt(value))
            }
            _ => format!(
                "the row has {} value(s) separated by {:?}, but {header} has {}. A value with that mark or a line break \
                 in it needs quotes; for another mark, use the like of {}",
                record.len(),
                char::from(self.dialect.delimiter),
                self.names.len(),
                options.spelled("delimiter", if self.dialect.delimiter == b';' { ',' } else { ';' })
            ),
        };
        Some(format!("{cause}{}", self.title_advice(options)))
    }

    fn title_advice(&self, options: &Options) -> String {
        let (Some(title), Some(header)) = (self.line, self.fuller_line) else { return String::new() };
        let skip = options.spelled("skip_lines", header - 1);
        format!(". If line {title} is a title and the header is on line {header}, use {skip}")
    }
}

fn filled(record: &StringRecord) -> usize {
    record.iter().filter(|value| !value.trim().is_empty()).count()
}
