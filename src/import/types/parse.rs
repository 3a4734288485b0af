//! Builds an array of a given type from cells, provided that no value changes.

use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, BooleanArray, Decimal128Array, FixedSizeListArray, Float64Array, Int64Array, LargeListArray,
    MapArray, StringArray, StructArray, UInt64Array, new_null_array,
};
use arrow::buffer::{NullBuffer, OffsetBuffer};
use arrow::compute::kernels::cast_utils::string_to_time_nanoseconds;
use arrow::compute::{CastOptions, cast, cast_with_options};
use arrow::datatypes::{DataType, Field, FieldRef, Fields, TimeUnit};
use arrow::error::ArrowError;

use super::dates::{DAY_NANOS, DateOrder, Moment};
use super::numbers::{Number, NumberStyle, is_special};
use super::{Cell, Value, boolean, excerpt, json_items, json_members, vector_items};
use crate::format::plain_type;

/// Why cells do not fit a type.
pub(in crate::import) struct Misfit {
    pub(in crate::import) line: Option<u64>,
    pub(in crate::import) reason: String,
    /// The value, if it is a short word that may stand for NULL.
    pub(in crate::import) word: Option<String>,
}

impl Misfit {
    fn of(cell: &Cell<'_>, reason: impl std::fmt::Display) -> Self {
        let word = match cell.value {
            Value::Bare(text) if text.len() <= 12 && !text.contains(|c: char| c.is_numeric()) => {
                Some(text.trim().into())
            }
            _ => None,
        };
        Self { line: (cell.line > 0).then_some(cell.line), reason: format!("{} {reason}", cell.value.shown()), word }
    }
}

impl From<ArrowError> for Misfit {
    fn from(error: ArrowError) -> Self {
        Self { line: None, reason: error.to_string(), word: None }
    }
}

type Parsed<T = ArrayRef> = Result<T, Misfit>;

/// How the cells of one column of one file are read.
#[derive(Clone, Copy)]
pub(in crate::import) struct Reading {
    pub(in crate::import) style: NumberStyle,
    pub(in crate::import) date_order: DateOrder,
    /// The user asked for this type, so `007` is 7, a float may be rounded, and a time with no offset is in UTC.
    pub(in crate::import) is_declared: bool,
    /// The values are vectors, whose numbers may be rounded.
    pub(in crate::import) is_vector: bool,
}

impl Reading {
    /// An array of `rows` values of the plain type `to`. Cells ascend by row, and a row without one is NULL.
    pub(in crate::import) fn parse(self, cells: &[Cell<'_>], rows: usize, to: &DataType) -> Parsed {
        use DataType::*;
        if *to == Utf8 {
            return Ok(Arc::new(each::<_, StringArray>(cells, rows, |cell| {
                cell.value.text().map_err(|reason| Misfit::of(cell, reason))
            })?));
        }
        if *to == Binary {
            return Ok(cast(&self.parse(cells, rows, &Utf8)?, to)?);
        }
        let cells: Vec<_> = cells.iter().copied().filter(|cell| !cell.value.raw().trim().is_empty()).collect();
        match to {
            _ if cells.is_empty() => Ok(new_null_array(to, rows)),
            List(item) | LargeList(item) | FixedSizeList(item, _) => self.lists(&cells, rows, to, item),
            Struct(fields) => self.structs(&cells, rows, fields),
            Map(entries, sorted) => self.maps(&cells, rows, entries, *sorted),
            _ => self.scalars(&cells, rows, to),
        }
    }

    fn scalars(self, cells: &[Cell<'_>], rows: usize, to: &DataType) -> Parsed {
        use DataType::*;
        let column = Scalars { reading: self, cells, rows, to };
        let wide: ArrayRef = match to {
            Boolean => Arc::new(column.each::<_, BooleanArray>(|text, _| boolean(text))?),
            UInt64 => Arc::new(column.exact::<_, UInt64Array>(0)?),
            _ if to.is_integer() => Arc::new(column.exact::<_, Int64Array>(0)?),
            _ if to.is_floating() => Arc::new(column.floats()?),
            Decimal32(_, scale) | Decimal64(_, scale) | Decimal128(_, scale) | Decimal256(_, scale) => {
                Arc::new(column.exact::<_, Decimal128Array>(*scale)?.with_precision_and_scale(38, *scale)?)
            }
            Date32 => cast(&column.moments(DAY_NANOS, false)?, &Int32)?,
            Timestamp(unit, zone) => Arc::new(column.moments(nanos_in(*unit), zone.is_some())?),
            Time32(unit) | Time64(unit) => {
                let time = |text: &str, _| whole(string_to_time_nanoseconds(text).ok()?.into(), nanos_in(*unit));
                cast(&column.each::<_, Int64Array>(time)?, if matches!(to, Time32(_)) { &Int32 } else { &Int64 })?
            }
            _ => return Err(Misfit::of(&cells[0], format_args!("is text, from which {to} cannot be read"))),
        };
        let narrow = cast(&wide, to)?;
        match cells.iter().find(|cell| narrow.is_null(cell.row) && wide.is_valid(cell.row)) {
            Some(cell) => Err(Misfit::of(cell, format_args!("is out of the range of {to}"))),
            None => Ok(narrow),
        }
    }

    fn lists(self, cells: &[Cell<'_>], rows: usize, to: &DataType, item: &FieldRef) -> Parsed {
        let fixed_len = if let DataType::FixedSizeList(_, len) = to { Some(*len as usize) } else { None };
        let (mut lengths, mut nulls) = (vec![fixed_len.unwrap_or(0); rows], vec![false; rows]);
        let (mut items, mut numbers, mut total, mut next_row) = (Vec::new(), Vec::new(), 0, 0);
        for cell in cells {
            // The NULLs of a fixed-size list take up items too.
            total += (cell.row - next_row) * fixed_len.unwrap_or(0);
            let len = if self.is_vector {
                numbers.resize(total, 0.0);
                push_vector(cell, &mut numbers)?;
                numbers.len() - total
            } else {
                let values = json_items(cell.value.raw()).ok_or_else(|| Misfit::of(cell, "is not a JSON array"))?;
                let len = values.len();
                items.extend(values.zip(total..).filter_map(|(value, row)| Some(Cell { row, value: value?, ..*cell })));
                len
            };
            if let Some(expected) = fixed_len.filter(|&expected| expected != len) {
                return Err(Misfit::of(cell, format_args!("has {len} values, but the column's lists have {expected}")));
            }
            (lengths[cell.row], nulls[cell.row], total, next_row) = (len, true, total + len, cell.row + 1);
        }
        total += (rows - next_row) * fixed_len.unwrap_or(0);
        let items = if self.is_vector {
            numbers.resize(total, 0.0);
            cast(&Float64Array::from(numbers), item.data_type())?
        } else {
            self.parse(&items, total, item.data_type())?
        };
        let (item, nulls) = (Arc::clone(item), Some(NullBuffer::from(nulls)));
        if let Some(len) = fixed_len {
            return Ok(Arc::new(FixedSizeListArray::try_new(item, len as i32, items, nulls)?));
        }
        let lists = LargeListArray::try_new(item, OffsetBuffer::from_lengths(lengths), items, nulls)?;
        Ok(cast_with_options(&lists, to, &CastOptions { safe: false, ..CastOptions::default() })?)
    }

    fn structs(self, cells: &[Cell<'_>], rows: usize, fields: &Fields) -> Parsed {
        let places: foldhash::HashMap<_, _> = fields.iter().map(|field| field.name().as_str()).zip(0..).collect();
        let (mut members, mut nulls) = (vec![Vec::new(); fields.len()], vec![false; rows]);
        for cell in cells {
            for (key, value) in members_of(cell)? {
                let unknown =
                    || Misfit::of(cell, format_args!("has the key {}, which the column lacks", excerpt(&key)));
                let at: usize = *places.get(&*key).ok_or_else(unknown)?;
                members[at].extend(value.map(|value| Cell { value, ..*cell }));
            }
            nulls[cell.row] = true;
        }
        let children = fields.iter().zip(members).map(|(field, cells)| self.parse(&cells, rows, field.data_type()));
        Ok(Arc::new(StructArray::try_new(fields.clone(), children.collect::<Parsed<_>>()?, Some(nulls.into()))?))
    }

    fn maps(self, cells: &[Cell<'_>], rows: usize, entries: &Arc<Field>, sorted: bool) -> Parsed {
        let DataType::Struct(fields) = entries.data_type() else { return Err(Misfit::of(&cells[0], "is not a map")) };
        let (mut lengths, mut nulls, mut pairs) = (vec![0; rows], vec![false; rows], Vec::new());
        for cell in cells {
            let members = members_of(cell)?;
            (lengths[cell.row], nulls[cell.row]) = (members.len(), true);
            pairs.extend(members.into_iter().map(|(key, value)| (cell.line, key, value)));
        }
        let (mut keys, mut values) = (Vec::new(), Vec::new());
        for (row, &(line, ref key, value)) in pairs.iter().enumerate() {
            keys.push(Cell { row, line, value: Value::Bare(key) });
            values.extend(value.map(|value| Cell { row, line, value }));
        }
        let children = fields.iter().zip([keys, values]);
        let children = children.map(|(field, cells)| self.parse(&cells, pairs.len(), &plain_type(field.data_type())));
        let pairs = StructArray::try_new(fields.clone(), children.collect::<Parsed<_>>()?, None)?;
        let offsets = OffsetBuffer::from_lengths(lengths);
        Ok(Arc::new(MapArray::try_new(Arc::clone(entries), offsets, pairs, Some(nulls.into()), sorted)?))
    }
}

fn members_of<'a>(cell: &Cell<'a>) -> Parsed<super::Members<'a>> {
    json_members(cell.value.raw()).map_err(|cause| Misfit::of(cell, format_args!("is not a JSON object: {cause}")))
}

fn push_vector(cell: &Cell<'_>, numbers: &mut Vec<f64>) -> Parsed<()> {
    for item in vector_items(&cell.value.text().map_err(|reason| Misfit::of(cell, reason))?) {
        match item.parse::<f64>() {
            Ok(number) if (number as f32).is_finite() => numbers.push(number),
            _ if item == "..." => return Err(Misfit::of(cell, "was shortened with ... when it was saved")),
            _ => return Err(Misfit::of(cell, format_args!("is no vector: {} is not a finite number", excerpt(item)))),
        }
    }
    Ok(())
}

/// Collects a value for each cell, and NULL for each other row.
fn each<'a, T, Values: FromIterator<Option<T>>>(
    cells: &[Cell<'a>],
    rows: usize,
    mut value: impl FnMut(&Cell<'a>) -> Parsed<T>,
) -> Parsed<Values> {
    let mut cells = cells.iter().peekable();
    let values = (0..rows).map(|row| cells.next_if(|cell| cell.row == row).map(&mut value).transpose());
    // Arrow's arrays need an iterator that knows its length.
    Ok(values.collect::<Parsed<Vec<_>>>()?.into_iter().collect())
}

struct Scalars<'a> {
    reading: Reading,
    cells: &'a [Cell<'a>],
    rows: usize,
    to: &'a DataType,
}

impl Scalars<'_> {
    fn each<T, Values: FromIterator<Option<T>>>(
        &self,
        value: impl Fn(&str, NumberStyle) -> Option<T>,
    ) -> Parsed<Values> {
        each(self.cells, self.rows, |cell| {
            let style = if matches!(cell.value, Value::Bare(_)) { self.reading.style } else { NumberStyle::Plain };
            let value = cell.value.text().ok().and_then(|text| value(text.trim(), style));
            value.ok_or_else(|| Misfit::of(cell, format_args!("cannot be stored as {} without changing", self.to)))
        })
    }

    fn number<'t>(&self, plain: &'t str) -> Option<Number<'t>> {
        Number::parse(plain).filter(|number| self.reading.is_declared || !number.is_code())
    }

    fn exact<T: TryFrom<i128>, Values: FromIterator<Option<T>>>(&self, scale: i8) -> Parsed<Values> {
        self.each(|text, style| self.number(&style.to_plain(text)?)?.scaled(scale)?.try_into().ok())
    }

    /// A narrower float must print as the number that was written, unless the user asked for the type.
    fn floats(&self) -> Parsed<Float64Array> {
        self.each(|text, style| {
            let plain = style.to_plain(text)?;
            let value: f64 = plain.parse().ok()?;
            let narrow = value as f32;
            let fits = |number: Number<'_>| match self.to {
                DataType::Float64 if self.reading.is_declared => value.is_finite(),
                DataType::Float64 => number.fits_double(),
                _ if self.reading.is_declared => narrow.is_finite(),
                DataType::Float32 => f64::from(narrow) == value || narrow.to_string().parse() == Ok(value),
                _ => half::f16::from_f64(value).to_f64() == value,
            };
            (is_special(&plain) || self.number(&plain).is_some_and(fits)).then_some(value)
        })
    }

    /// Counted in units of so many nanoseconds. A time with no offset is in no time zone, so the two never mix.
    fn moments(&self, unit: i128, has_zone: bool) -> Parsed<Int64Array> {
        self.each(|text, _| {
            let moment = Moment::parse(text, self.reading.date_order)?;
            whole(moment.nanos, unit)
                .filter(|_| moment.has_offset == has_zone || (has_zone && self.reading.is_declared))
        })
    }
}

fn whole(nanos: i128, unit: i128) -> Option<i64> {
    (nanos % unit == 0).then(|| (nanos / unit).try_into().ok())?
}

fn nanos_in(unit: TimeUnit) -> i128 {
    match unit {
        TimeUnit::Second => 1_000_000_000,
        TimeUnit::Millisecond => 1_000_000,
        TimeUnit::Microsecond => 1_000,
        TimeUnit::Nanosecond => 1,
    }
}
