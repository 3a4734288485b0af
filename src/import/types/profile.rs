//! What the values of a column have in common, and the type that follows from it.

use std::sync::Arc;

use arrow::datatypes::{DataType, Field, TimeUnit};
use indexmap::IndexMap;

use super::dates::DateOrder;
use super::numbers::NumberStyle;
use super::traits::*;
use super::{Cell, UTC, Value, json_items, json_members, vector_items};
use crate::import::options::Options;

/// JSON is kept as text if it is nested deeper, or has more keys at one place or at all depths together.
const MAX_DEPTH: usize = 16;
const MAX_FIELDS: usize = 256;
const MAX_NESTED_FIELDS: usize = 4096;

/// A value to show in a message.
#[derive(Clone)]
pub(in crate::import) struct Example {
    pub(in crate::import) file: Arc<str>,
    pub(in crate::import) line: u64,
    pub(in crate::import) shown: String,
    text: String,
}

impl Example {
    fn of(cell: Cell<'_>, file: &Arc<str>) -> Self {
        let text = cell.value.raw().trim().chars().take(40).collect();
        Self { file: Arc::clone(file), line: cell.line, shown: cell.value.shown(), text }
    }
}

#[derive(Clone, Default)]
pub(in crate::import) struct Profile {
    values: u64,
    /// How many of them could be something other than text.
    typed: u64,
    /// The traits that some value has, and those that some value lacks.
    any: Traits,
    lacking: Traits,
    /// The first value, unless a later one can be read as two dates.
    first: Option<Example>,
    /// The first value that can only be text, or that has nothing in common with those before it.
    odd: Option<Example>,
    /// The first number that has, or may have, a thousands separator or a decimal comma.
    punctuated: Option<Example>,
    /// The length of the first value, in a column that is to hold vectors.
    pub(in crate::import) dimensions: Option<usize>,
    items: Option<Box<Self>>,
    fields: IndexMap<String, Self>,
}

impl Profile {
    pub(in crate::import) fn of(cells: &[Cell<'_>], file: &Arc<str>) -> Self {
        let mut profile = Self::default();
        cells.iter().for_each(|&cell| profile.add(cell, file, 0));
        profile
    }

    /// Looks only at the first value: parsing will check the others against it.
    pub(in crate::import) fn of_vectors(cells: &[Cell<'_>]) -> Self {
        let mut lengths = cells.iter().filter_map(|cell| Some(vector_items(&cell.value.text().ok()?).count()));
        Self { dimensions: lengths.find(|&len| len > 0), values: 1, lacking: !0, ..Self::default() }
    }

    fn add(&mut self, cell: Cell<'_>, file: &Arc<str>, depth: usize) {
        let text = cell.value.raw().trim();
        let is_bare = matches!(cell.value, Value::Bare(_));
        // Prose is not looked into once it is clear that no message will be about it.
        let is_prose = self.values > 2 * self.typed + 64 && self.lacking == !0;
        let traits = match text.as_bytes().first() {
            None => return,
            _ if is_prose || depth > MAX_DEPTH => 0,
            Some(b'[') => self.add_list(text, cell, file, depth),
            Some(b'{') if !is_bare => self.add_object(text, cell, file, depth),
            Some(b'"') => 0,
            _ => scalar_traits(text, is_bare),
        };
        let changes_zone = self.values > 0 && (traits ^ self.any) & OFFSET != 0;
        if self.odd.is_none() && (traits & !self.lacking & KINDS == 0 || changes_zone) {
            self.odd = Some(Example::of(cell, file));
        }
        if self.punctuated.is_none() && depends_on_style(traits) {
            self.punctuated = Some(Example::of(cell, file));
        }
        if self.first.is_none() || (traits & TWO_DATES > self.any & TWO_DATES) {
            self.first = Some(Example::of(cell, file));
        }
        self.values += 1;
        self.typed += u64::from(traits != 0);
        self.any |= traits | if is_bare { BARE } else { 0 };
        self.lacking |= !traits;
    }

    fn add_list(&mut self, text: &str, cell: Cell<'_>, file: &Arc<str>, depth: usize) -> Traits {
        let Some(items) = json_items(text) else { return 0 };
        let profile = self.items.get_or_insert_default();
        items.flatten().for_each(|value| profile.add(Cell { value, ..cell }, file, depth + 1));
        LIST
    }

    fn add_object(&mut self, text: &str, cell: Cell<'_>, file: &Arc<str>, depth: usize) -> Traits {
        let Ok(members) = json_members(text) else { return 0 };
        for (name, value) in members {
            let Some(field) = self.field(&name) else { return 0 };
            value.into_iter().for_each(|value| field.add(Cell { value, ..cell }, file, depth + 1));
        }
        OBJECT
    }

    /// `None` if there are too many.
    fn field(&mut self, name: &str) -> Option<&mut Self> {
        if !self.fields.contains_key(name) && self.fields.len() < MAX_FIELDS {
            self.fields.insert(name.to_owned(), Self::default());
        }
        self.fields.get_mut(name)
    }

    /// Takes in the values that come after this one's.
    pub(in crate::import) fn merge(&mut self, later: Self) {
        let clashes = self.values > 0 && self.lacking | later.lacking == !0;
        self.odd = self.odd.take().or(later.odd).or(later.first.clone().filter(|_| clashes));
        if self.first.is_none() || later.any & TWO_DATES > self.any & TWO_DATES {
            self.first = later.first;
        }
        self.punctuated = self.punctuated.take().or(later.punctuated);
        self.dimensions = self.dimensions.or(later.dimensions);
        self.values += later.values;
        self.typed += later.typed;
        self.any |= later.any;
        self.lacking |= later.lacking;
        if let Some(items) = later.items {
            self.items.get_or_insert_default().merge(*items);
        }
        for (name, profile) in later.fields {
            match self.field(&name) {
                Some(field) => field.merge(profile),
                None => self.lacking |= OBJECT,
            }
        }
        if self.lacking & OBJECT != 0 || self.nested_fields() > MAX_NESTED_FIELDS {
            self.lacking |= OBJECT;
            self.fields.clear();
        }
    }

    fn nested_fields(&self) -> usize {
        self.fields.len() + self.fields.values().chain(self.items.as_deref()).map(Self::nested_fields).sum::<usize>()
    }

    fn all(&self, traits: Traits) -> bool {
        self.values > 0 && self.lacking & traits == 0
    }

    fn some(&self, traits: Traits) -> bool {
        self.any & traits != 0
    }

    /// Whether these are numbers only if the comma is the decimal mark.
    pub(in crate::import) fn needs_decimal_comma(&self) -> bool {
        let comma = shift(NumberStyle::Comma);
        self.all(NUMBER << comma) && self.some(FRACTION << comma) && !self.all(NUMBER << shift(NumberStyle::Point))
    }

    /// Whether these are numbers only if the point is the decimal mark.
    pub(in crate::import) fn needs_decimal_point(&self) -> bool {
        self.all(NUMBER) && !self.all(NUMBER << shift(NumberStyle::Comma)) && self.some(FRACTION)
    }

    /// One of these numbers, if each is like `1.234`, whose point may part thousands.
    pub(in crate::import) fn doubtful_point(&self) -> Option<&Example> {
        self.punctuated.as_ref().filter(|_| self.all(NUMBER) && self.all(NUMBER << shift(NumberStyle::Comma)))
    }

    /// Decides how one file punctuates these numbers: as the user says, or else as its columns show.
    pub(in crate::import) fn settle_style(&mut self, given: Option<NumberStyle>, has_commas: bool) -> NumberStyle {
        let reads_in = |style| self.all(NUMBER << shift(style));
        // Without a decimal mark, `1,234` may be a fraction, `100,200,300` a list and `612 345 678` a telephone number.
        let shows = |style| reads_in(style) && self.some(FRACTION << shift(style));
        let style = match given {
            Some(style) if reads_in(style) => style,
            _ if has_commas && shows(NumberStyle::Comma) => NumberStyle::Comma,
            _ if has_commas && reads_in(NumberStyle::Comma) && self.punctuated.is_some() => {
                self.lacking |= ONE_STYLE;
                return NumberStyle::Whole;
            }
            _ if reads_in(NumberStyle::Plain) => NumberStyle::Plain,
            None if shows(NumberStyle::Point) => NumberStyle::Point,
            _ => given.unwrap_or_default(),
        };
        for traits in [&mut self.any, &mut self.lacking] {
            *traits = (*traits & !ONE_STYLE) | ((*traits >> shift(style)) & ONE_STYLE);
        }
        style
    }

    /// How the dates are ordered; the error is one that could be read both ways.
    pub(in crate::import) fn date_order(&self) -> Result<DateOrder, &Example> {
        match (&self.first, self.all(DAY_FIRST), self.all(MONTH_FIRST)) {
            (Some(example), true, true) if self.some(TWO_DATES) => Err(example),
            (_, false, true) => Ok(DateOrder::MonthFirst),
            _ => Ok(DateOrder::DayFirst),
        }
    }

    /// The type that holds every value exactly. Text always does.
    pub(in crate::import) fn data_type(&self) -> DataType {
        let items = || self.items.as_ref().map_or(DataType::Utf8, |items| items.data_type());
        let is_date = (self.all(DAY_FIRST) || self.all(MONTH_FIRST))
            && (self.all(OFFSET) || !self.some(OFFSET))
            && (self.all(FITS_NANOS) || !self.some(NEEDS_NANOS));
        match () {
            () if self.all(BOOLEAN) => DataType::Boolean,
            () if self.all(INT64) => DataType::Int64,
            () if self.all(UINT64) => DataType::UInt64,
            () if self.all(DOUBLE) && self.some(FINITE) => DataType::Float64,
            () if is_date && !self.some(TIME) => DataType::Date32,
            () if is_date => DataType::Timestamp(
                if self.some(NEEDS_NANOS) { TimeUnit::Nanosecond } else { TimeUnit::Microsecond },
                self.some(OFFSET).then(|| UTC.into()),
            ),
            () if self.all(LIST) && (!self.some(BARE) || items().is_numeric()) => DataType::new_list(items(), true),
            () if self.all(OBJECT) && !self.fields.is_empty() => DataType::Struct(
                self.fields.iter().map(|(name, field)| Field::new(name, field.data_type(), true)).collect(),
            ),
            () => DataType::Utf8,
        }
    }

    /// The type for a column that is to have a text index.
    pub(in crate::import) fn text_type(&self) -> DataType {
        if self.all(LIST) && !self.some(BARE) { DataType::new_list(DataType::Utf8, true) } else { DataType::Utf8 }
    }

    /// Why a column or a part of it is text, where at least half of its values would have had a type.
    pub(in crate::import) fn explain(&self, name: &str, options: &Options, notes: &mut Vec<String>) {
        match (self.data_type(), self.odd.as_ref().or(self.punctuated.as_ref())) {
            (DataType::List(_), _) => self.items.iter().for_each(|items| items.explain(name, options, notes)),
            (DataType::Struct(_), _) => {
                self.fields.iter().for_each(|(key, field)| field.explain(&format!("{name}.{key}"), options, notes));
            }
            (DataType::Utf8, Some(odd)) if self.typed * 2 >= self.values && !self.some(CODE) => {
                let advice = match scalar_traits(&odd.text, true) {
                    _ if self.odd.is_none() => {
                        let [point, comma] = ['.', ','].map(|mark| options.spelled("decimal", mark));
                        format!("; to read that as a number, give the decimal mark with {point} or {comma}")
                    }
                    0 if self.some(BARE) && !odd.text.contains(char::is_numeric) => {
                        format!("; if that stands for no value, use {}", options.spelled("null", &odd.text))
                    }
                    _ => ", and no other type holds every value exactly".to_owned(),
                };
                let Example { file, line, shown, .. } = odd;
                let place = if *line > 0 { format!("line {line} of {file}") } else { format!("the path {file}") };
                notes.push(format!("column '{name}' is text, because {place} has {shown}{advice}"));
            }
            _ => {}
        }
    }
}
