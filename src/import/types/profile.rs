//! What the values of a column have in common, and the type that follows from it.

use std::sync::Arc;

use arrow::datatypes::{DataType, Field, TimeUnit};
use indexmap::IndexMap;

use super::dates::{DateOrder, Moment, is_iso};
use super::numbers::{Number, NumberStyle, is_special};
use super::{Cell, UTC, Value, boolean, json_items, json_members, vector_items};
use crate::import::options::Options;

/// JSON that is nested deeper, or has objects with more keys among them, is kept as text.
const MAX_DEPTH: usize = 16;
const MAX_FIELDS: usize = 256;

/// A set of things that are true of a value.
type Traits = u64;

// As a number in the plain style. The other two styles have the same bits, shifted.
const NUMBER: Traits = 1;
const INT64: Traits = 1 << 1;
const UINT64: Traits = 1 << 2;
const DOUBLE: Traits = 1 << 3;
const FRACTION: Traits = 1 << 4;
const FINITE: Traits = 1 << 5;
const STYLE_BITS: u32 = 6;
const ONE_STYLE: Traits = (1 << STYLE_BITS) - 1;

const BOOLEAN: Traits = 1 << 18;
const CODE: Traits = 1 << 19;
const DAY_FIRST: Traits = 1 << 20;
const MONTH_FIRST: Traits = 1 << 21;
/// It is one date with the day first, and another with the month first.
const TWO_DATES: Traits = 1 << 22;
const TIME: Traits = 1 << 23;
const OFFSET: Traits = 1 << 24;
const NEEDS_NANOS: Traits = 1 << 25;
const FITS_NANOS: Traits = 1 << 26;
const LIST: Traits = 1 << 27;
const OBJECT: Traits = 1 << 28;
/// It is from a CSV cell, where only a list of numbers is taken for a list.
const BARE: Traits = 1 << 29;

/// Each of these gives a column a type if every value has it.
const KINDS: Traits = BOOLEAN | DAY_FIRST | MONTH_FIRST | LIST | OBJECT | in_any_style(INT64 | UINT64 | DOUBLE);

const fn in_any_style(traits: Traits) -> Traits {
    traits | traits << STYLE_BITS | traits << (2 * STYLE_BITS)
}

fn shift(style: NumberStyle) -> u32 {
    style as u32 * STYLE_BITS
}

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
    /// The first number with a thousands separator or a decimal comma.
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
        if self.punctuated.is_none() && traits & NUMBER == 0 && traits & in_any_style(NUMBER) != 0 {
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

    /// Decides how one file punctuates these numbers, given the style that it is known to use.
    pub(in crate::import) fn settle_style(&mut self, known: Option<NumberStyle>) -> NumberStyle {
        let point = shift(NumberStyle::Point);
        let style = match known {
            Some(style) if self.all(NUMBER << shift(style)) => style,
            _ if self.all(NUMBER) => NumberStyle::Plain,
            // Without a decimal point, `1,234` may be a fraction, and `100,200,300` a list.
            None if self.all(NUMBER << point) && self.some(FRACTION << point) => NumberStyle::Point,
            _ => known.unwrap_or_default(),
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
                notes.push(format!("column '{name}' is text, because line {line} of {file} has {shown}{advice}"));
            }
            _ => {}
        }
    }
}

fn scalar_traits(text: &str, is_bare: bool) -> Traits {
    if boolean(text).is_some() {
        return BOOLEAN;
    }
    let styles = [NumberStyle::Plain, NumberStyle::Point, NumberStyle::Comma];
    let plain = number_traits(text);
    let in_style = |style: NumberStyle| {
        let traits = match style {
            NumberStyle::Comma if !is_bare => 0,
            _ if plain & NUMBER != 0 && (style != NumberStyle::Comma || !text.contains('.')) => plain,
            _ if text.len() > 64 || !text.ends_with(|last: char| last.is_ascii_digit()) => 0,
            _ => style.to_plain(text).map_or(0, |text| number_traits(&text)),
        };
        (traits & ONE_STYLE) << shift(style)
    };
    match styles.into_iter().fold(plain, |traits, style| traits | in_style(style)) {
        0 => date_traits(text),
        traits => traits,
    }
}

fn flag(traits: Traits, is_set: bool) -> Traits {
    if is_set { traits } else { 0 }
}

fn number_traits(text: &str) -> Traits {
    let Some(number) = Number::parse(text) else { return flag(NUMBER | DOUBLE, is_special(text)) };
    if number.is_code() {
        return CODE;
    }
    let integer = number.is_integer().then(|| text.parse::<i128>().ok()).flatten();
    let (signed, unsigned) = (integer.and_then(|n| i64::try_from(n).ok()), integer.and_then(|n| u64::try_from(n).ok()));
    // An integer past 64 bits is an identifier, even if it happens to be a double.
    let is_double = (signed.is_some() || !number.is_integer()) && number.fits_double();
    (NUMBER | FINITE | flag(FRACTION, number.has_fraction()))
        | (flag(INT64, signed.is_some()) | flag(UINT64, unsigned.is_some()) | flag(DOUBLE, is_double))
}

fn date_traits(text: &str) -> Traits {
    let day_first = Moment::parse(text, DateOrder::DayFirst);
    let month_first = if is_iso(text) { day_first } else { Moment::parse(text, DateOrder::MonthFirst) };
    let Some(moment) = day_first.or(month_first) else { return 0 };
    flag(DAY_FIRST, day_first.is_some())
        | flag(MONTH_FIRST, month_first.is_some())
        | flag(TWO_DATES, month_first.is_some_and(|other| other != moment))
        | flag(TIME, moment.has_time)
        | flag(OFFSET, moment.has_offset)
        | flag(NEEDS_NANOS, moment.nanos % 1000 != 0)
        | flag(FITS_NANOS, i64::try_from(moment.nanos).is_ok())
}
