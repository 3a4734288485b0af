//! What a user may say about files, where the files themselves leave it open.

use std::collections::BTreeMap;
use std::fmt::Display;

use arrow::datatypes::{DataType, TimeUnit};
use encoding_rs::Encoding;

use super::source::Format;
use super::types::{DateOrder, NumberStyle, UTC};
use crate::{Definition, Error, Result};

#[derive(Clone)]
pub(super) struct Options {
    /// Those that [`Definition::with_option`] takes.
    pub(super) table: BTreeMap<String, String>,
    pub(super) format: Option<Format>,
    pub(super) encoding: Option<&'static Encoding>,
    pub(super) skip_lines: u64,
    pub(super) delimiter: Option<u8>,
    pub(super) quote: Option<u8>,
    pub(super) escape: Option<u8>,
    /// The first row is the header, even if it looks like data.
    pub(super) trusts_header: bool,
    /// The names of the columns of a file that has no header.
    pub(super) columns: Option<Vec<String>>,
    pub(super) types: Vec<(String, DataType)>,
    pub(super) nulls: Vec<String>,
    pub(super) date_order: Option<DateOrder>,
    pub(super) decimal: Option<NumberStyle>,
    /// A query can neither take options nor show notes. So it keeps empty rows, and ambiguous dates as text.
    pub(super) for_query: bool,
    pub(super) spelling: fn(&str, &str) -> String,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            table: BTreeMap::new(),
            format: None,
            encoding: None,
            skip_lines: 0,
            delimiter: None,
            quote: Some(b'"'),
            escape: None,
            trusts_header: false,
            columns: None,
            types: Vec::new(),
            nulls: Vec::new(),
            date_order: None,
            decimal: None,
            for_query: false,
            spelling: |name, value| format!("{name}={value:?}"),
        }
    }
}

impl Options {
    pub(super) fn set(&mut self, name: &str, value: &str) -> Result<()> {
        let given = self.spelled(name, value);
        let expected = |what: &str| Error::invalid(format!("{given}: expected {what}"));
        let word = value.trim().to_ascii_lowercase();
        let mark = || match (word.as_str(), value.as_bytes()) {
            ("tab" | r"\t", _) => Ok(b'\t'),
            (_, &[mark]) if !mark.is_ascii_alphanumeric() && !b"\r\n".contains(&mark) => Ok(mark),
            _ => Err(expected("one punctuation mark, or tab")),
        };
        match name {
            "text" | "vector" | "primary_key" | "cluster_by" => drop(self.table.insert(name.into(), value.into())),
            "format" => {
                let format = Format::of_name(&format!(".{word}"));
                self.format =
                    Some(format.ok_or_else(|| expected("parquet, csv, tsv or jsonl, or the like of csv.gz"))?);
            }
            "encoding" => {
                let encoding = Encoding::for_label_no_replacement(word.replace("latin-", "latin").as_bytes());
                self.encoding = Some(encoding.ok_or_else(|| expected("the like of windows-1252 or shift_jis"))?);
            }
            "skip_lines" => self.skip_lines = word.parse().map_err(|_| expected("a number of lines"))?,
            "delimiter" => self.delimiter = Some(mark()?),
            "quote" => self.quote = (word != "none").then(mark).transpose()?,
            "escape" => self.escape = Some(mark()?),
            "header" if word == "true" => self.trusts_header = true,
            "header" => return Err(expected("true; for a file with no header, give the columns option")),
            "columns" => self.columns = Some(items(value).map(str::to_owned).collect()),
            "types" => {
                let types = items(value).map(|item| {
                    let (column, name) = item.rsplit_once('=')?;
                    Some((column.trim().to_owned(), type_named(name.trim())?))
                });
                self.types = types.collect::<Option<_>>().ok_or_else(|| expected(TYPES))?;
            }
            "null" => self.nulls = value.split(',').map(|word| word.trim().to_owned()).collect(),
            "date_order" if word == "dmy" => self.date_order = Some(DateOrder::DayFirst),
            "date_order" if word == "mdy" => self.date_order = Some(DateOrder::MonthFirst),
            "date_order" => return Err(expected("dmy or mdy")),
            "decimal" if word == "." => self.decimal = Some(NumberStyle::Point),
            "decimal" if word == "," => self.decimal = Some(NumberStyle::Comma),
            "decimal" => return Err(expected("a point or a comma")),
            _ => {
                return Err(Error::invalid(format!(
                    "unknown option '{name}'; the options are text, vector, primary_key, cluster_by, format, encoding, \
                     skip_lines, delimiter, quote, escape, header, columns, types, null, date_order and decimal"
                )));
            }
        }
        Ok(())
    }

    /// An option as the user would give it, for a message.
    pub(super) fn spelled(&self, name: &str, value: impl Display) -> String {
        (self.spelling)(name, &value.to_string())
    }

    /// The columns that the `text` or `vector` option lists, as the user wrote them.
    pub(super) fn listed(&self, name: &str) -> Result<Vec<String>> {
        self.table.get(name).map_or(Ok(Vec::new()), |value| Definition::listed_in_option(name, value))
    }

    /// Sets the table options that were given, and leaves the others as they are.
    pub(super) fn apply(&self, definition: Definition) -> Result<Definition> {
        self.table.iter().try_fold(definition, |definition, (name, value)| definition.with_option(name, value))
    }
}

const TYPES: &str = "the like of zip=text, price=decimal(10,2); the types are text, boolean, int, bigint, float, \
                     double, decimal(p,s), date, timestamp and timestamptz";

/// Splits at the commas outside parentheses.
fn items(list: &str) -> impl Iterator<Item = &str> {
    let mut depth = 0;
    let separates = move |mark: char| {
        depth += i32::from(mark == '(') - i32::from(mark == ')');
        mark == ',' && depth == 0
    };
    list.split(separates).map(str::trim)
}

fn type_named(name: &str) -> Option<DataType> {
    Some(match name.to_ascii_lowercase().as_str() {
        "text" | "string" | "varchar" => DataType::Utf8,
        "boolean" | "bool" => DataType::Boolean,
        "int" | "integer" => DataType::Int32,
        "bigint" => DataType::Int64,
        "float" | "real" => DataType::Float32,
        "double" => DataType::Float64,
        "date" => DataType::Date32,
        "timestamp" => DataType::Timestamp(TimeUnit::Microsecond, None),
        "timestamptz" => DataType::Timestamp(TimeUnit::Microsecond, Some(UTC.into())),
        name => {
            let (precision, scale) = name.strip_prefix("decimal(")?.strip_suffix(')')?.split_once(',')?;
            let (precision, scale) = (precision.trim().parse::<u8>().ok()?, scale.trim().parse::<u8>().ok()?);
            ((1..=38).contains(&precision) && scale <= precision)
                .then_some(DataType::Decimal128(precision, scale as i8))?
        }
    })
}
