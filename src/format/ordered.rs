//! Scalars as bytes that sort as the values do. Column ranges, key indexes and clustering share them.
//!
//! Strings and binaries are their own bytes. A number is big-endian with its sign bit flipped, a
//! negative float has every bit flipped, and minus zero counts as zero.

use arrow::array::{Array, ArrayData, ArrayRef, AsArray, BinaryArray, BooleanArray, make_array};
use arrow::buffer::{Buffer, MutableBuffer, NullBuffer};
use arrow::compute::cast;
use arrow::datatypes::DataType;

use super::{is_scalar, plain_type};
use crate::{Error, Result};

/// The ordered bytes of each value of an array.
pub(crate) struct OrderedValues {
    values: Values,
    nulls: Option<NullBuffer>,
    len: usize,
}

enum Values {
    Fixed { bytes: Buffer, width: usize },
    Varying(BinaryArray),
}

impl OrderedValues {
    /// Fails unless the array's type [`is_scalar`].
    pub(crate) fn new(array: &dyn Array) -> Result<Self> {
        let values = match (array.data_type(), Number::of(array.data_type())) {
            (_, Some(number)) => {
                let mut bytes = fixed_width_bytes(array).to_vec();
                match number.width {
                    // Constant widths let the common cases compile to a byte swap.
                    4 => bytes.as_chunks_mut::<4>().0.iter_mut().for_each(|value| number.order(value)),
                    8 => bytes.as_chunks_mut::<8>().0.iter_mut().for_each(|value| number.order(value)),
                    width => bytes.chunks_exact_mut(width).for_each(|value| number.order(value)),
                }
                Values::Fixed { bytes: Buffer::from_vec(bytes), width: number.width }
            }
            (DataType::Boolean, _) => {
                Values::Fixed { bytes: array.as_boolean().values().iter().map(u8::from).collect(), width: 1 }
            }
            (other, _) if is_scalar(other) => Values::Varying(cast(array, &DataType::Binary)?.as_binary().clone()),
            (other, _) => return Err(Error::invalid(format!("values of type {other} have no order"))),
        };
        Ok(Self { values, nulls: array.logical_nulls(), len: array.len() })
    }

    pub(crate) fn len(&self) -> usize {
        self.len
    }

    /// `None` for NULL.
    #[inline]
    pub(crate) fn get(&self, row: usize) -> Option<&[u8]> {
        self.nulls.as_ref().is_none_or(|nulls| nulls.is_valid(row)).then(|| match &self.values {
            Values::Fixed { bytes, width } => &bytes[row * width..][..*width],
            Values::Varying(array) => array.value(row),
        })
    }

    /// Whether every value fits a [`short_code`].
    pub(super) fn is_short(&self) -> bool {
        matches!(self.values, Values::Fixed { width: ..=8, .. })
    }

    /// The least and greatest of some rows; `None` if all are NULL.
    pub(super) fn bounds(&self, rows: std::ops::Range<usize>) -> Option<(&[u8], &[u8])> {
        let values = rows.filter_map(|row| self.get(row));
        if self.is_short() { extremes(values, short_code) } else { extremes(values, |value| value) }
    }
}

#[inline]
fn extremes<'a, K: Ord + Copy>(
    mut values: impl Iterator<Item = &'a [u8]>,
    key: impl Fn(&'a [u8]) -> K,
) -> Option<(&'a [u8], &'a [u8])> {
    let first = values.next()?;
    let (mut min, mut max) = ((key(first), first), (key(first), first));
    for value in values {
        let keyed = (key(value), value);
        if keyed.0 < min.0 {
            min = keyed;
        } else if keyed.0 > max.0 {
            max = keyed;
        }
    }
    Some((min.1, max.1))
}

/// At most eight ordered bytes, as a number that sorts the same.
#[inline]
pub(super) fn short_code(value: &[u8]) -> u64 {
    match *value {
        [a, b, c, d, e, f, g, h] => u64::from_be_bytes([a, b, c, d, e, f, g, h]),
        [a, b, c, d] => u32::from_be_bytes([a, b, c, d]).into(),
        _ => value.iter().fold(0, |code, &byte| code << 8 | u64::from(byte)),
    }
}

/// The bytes of a primitive array's values.
pub(super) fn fixed_width_bytes(array: &dyn Array) -> Buffer {
    let (data, width) = (array.to_data(), array.data_type().primitive_width().unwrap_or(0));
    data.buffers()[0].slice_with_length(data.offset() * width, data.len() * width)
}

/// Which end of a range a value bounds.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum End {
    Least,
    Greatest,
}

/// A bound as Arrow and Parquet lay the value out; `None` for NaN, which readers order differently.
pub(super) fn native_bound(data_type: &DataType, ordered: &[u8], end: End) -> Option<Vec<u8>> {
    let mut value = ordered.to_vec();
    match Number::of(data_type) {
        Some(number) if number.width == value.len() => number.restore(&mut value, end).then_some(value),
        Some(_) => None,
        None => Some(value),
    }
}

/// An array of bounds, of a scalar `data_type` or, for a dictionary, of its values' type.
pub(super) fn bounds_array<'a>(
    data_type: &DataType,
    bounds: impl Iterator<Item = Option<&'a [u8]>>,
    end: End,
) -> Result<ArrayRef> {
    let data_type = if let DataType::Dictionary(_, values) = data_type { values } else { data_type };
    let bounds: Vec<_> = bounds.map(|bound| native_bound(data_type, bound?, end)).collect();
    let bounds = bounds.iter().map(Option::as_deref);
    let width = match data_type {
        DataType::Boolean => {
            return Ok(make_array(bounds.map(|bound| Some(bound? != [0])).collect::<BooleanArray>().into()));
        }
        DataType::FixedSizeBinary(width) => *width as usize,
        _ => match data_type.primitive_width() {
            Some(width) => width,
            None => return Ok(cast(&cast(&bounds.collect::<BinaryArray>(), &plain_type(data_type))?, data_type)?),
        },
    };
    // A bound that was cut short is no value of a fixed-width type.
    let bounds: Vec<_> = bounds.map(|bound| bound.filter(|bound| bound.len() == width)).collect();
    let mut bytes = MutableBuffer::from_len_zeroed(bounds.len() * width);
    for (slot, bound) in bytes.chunks_exact_mut(width).zip(&bounds) {
        bound.inspect(|bound| slot.copy_from_slice(bound));
    }
    let nulls = bounds.iter().map(Option::is_some).collect();
    let data = ArrayData::builder(data_type.clone()).len(bounds.len()).add_buffer(bytes.into()).nulls(Some(nulls));
    Ok(make_array(data.build()?))
}

#[derive(Clone, Copy)]
struct Number {
    width: usize,
    kind: NumberKind,
}

#[derive(Clone, Copy)]
enum NumberKind {
    Unsigned,
    Signed,
    Float,
}

const SIGN: u8 = 0x80;

impl Number {
    fn of(data_type: &DataType) -> Option<Self> {
        let kind = match data_type {
            DataType::Interval(_) => return None,
            _ if data_type.is_unsigned_integer() => NumberKind::Unsigned,
            _ if data_type.is_floating() => NumberKind::Float,
            _ => NumberKind::Signed,
        };
        Some(Self { width: data_type.primitive_width()?, kind })
    }

    /// Turns a little-endian value into its ordered bytes.
    #[inline(always)]
    fn order(self, value: &mut [u8]) {
        value.reverse();
        match self.kind {
            NumberKind::Unsigned => {}
            NumberKind::Float if is_zero_float(value) => value[0] = SIGN,
            NumberKind::Float if value[0] & SIGN != 0 => value.iter_mut().for_each(|byte| *byte = !*byte),
            NumberKind::Float | NumberKind::Signed => value[0] ^= SIGN,
        }
    }

    /// The inverse of [`Self::order`], with a zero widened to cover both. False for NaN.
    fn restore(self, value: &mut [u8], end: End) -> bool {
        match self.kind {
            NumberKind::Unsigned => {}
            NumberKind::Float if value[0] & SIGN == 0 => value.iter_mut().for_each(|byte| *byte = !*byte),
            NumberKind::Float | NumberKind::Signed => value[0] ^= SIGN,
        }
        let mut is_nan = false;
        if let NumberKind::Float = self.kind {
            let infinity = match self.width {
                2 => half::f16::INFINITY.to_bits().into(),
                4 => f32::INFINITY.to_bits().into(),
                _ => f64::INFINITY.to_bits(),
            };
            is_nan = short_code(value) & !(1 << (self.width * 8 - 1)) > infinity;
            if end == End::Least && is_zero_float(value) {
                value[0] = SIGN;
            }
        }
        value.reverse();
        !is_nan
    }
}

#[inline(always)]
fn is_zero_float(big_endian: &[u8]) -> bool {
    big_endian[0] & !SIGN == 0 && big_endian[1..].iter().all(|&byte| byte == 0)
}
