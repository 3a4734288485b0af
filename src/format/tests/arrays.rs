//! Random arrays of every type that a table can hold.

use std::sync::Arc;

use arrow::array::*;
use arrow::buffer::{MutableBuffer, NullBuffer, OffsetBuffer};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Field, Fields, IntervalUnit, Schema, TimeUnit};
use fastrand::Rng;

use crate::format::Definition;
use crate::vector::VectorSettings;

pub(super) fn scalar_types() -> Vec<DataType> {
    use DataType::*;
    let mut types = vec![Boolean, Int8, Int16, Int32, Int64, UInt8, UInt16, UInt32, UInt64, Float16, Float32, Float64];
    types.extend([Date32, Time32(TimeUnit::Millisecond), Time64(TimeUnit::Nanosecond), Duration(TimeUnit::Second)]);
    types.extend([Timestamp(TimeUnit::Millisecond, None), Timestamp(TimeUnit::Microsecond, Some("+02:00".into()))]);
    types.extend([Decimal32(9, 2), Decimal64(18, 0), Decimal128(12, 2), Decimal128(38, 4), Decimal256(60, 1)]);
    types.extend([Utf8, LargeUtf8, Utf8View, Binary, LargeBinary, BinaryView, FixedSizeBinary(3), FixedSizeBinary(70)]);
    types.push(Dictionary(Int32.into(), Utf8.into()));
    types
}

fn other_types() -> Vec<DataType> {
    use DataType::*;
    let strings = DataType::new_list(Utf8View, true);
    let pair = Fields::from(vec![Field::new("key", Utf8, false), Field::new("value", Int64, true)]);
    let record = Struct(vec![Field::new("n", Int16, false), Field::new("texts", strings.clone(), true)].into());
    vec![
        Null,
        Interval(IntervalUnit::YearMonth),
        Interval(IntervalUnit::DayTime),
        strings,
        DataType::new_list(Dictionary(Int32.into(), Utf8.into()), true),
        DataType::new_large_list(record.clone(), true),
        DataType::new_fixed_size_list(Int32, 3, true),
        Map(Field::new("entries", Struct(pair), false).into(), false),
        record,
    ]
}

/// A column of each type, and vector columns of each kind with their indexes.
pub(super) fn every_type(rng: &mut Rng, rows: usize) -> (Definition, RecordBatch) {
    let vectors = [
        DataType::new_fixed_size_list(DataType::Float32, 5, true),
        DataType::new_fixed_size_list(DataType::Float16, 1, false),
        DataType::new_list(DataType::Float64, true),
        DataType::new_large_list(DataType::Float32, false),
    ];
    let (mut fields, mut arrays) = (Vec::new(), Vec::new());
    for data_type in scalar_types().into_iter().chain(other_types()) {
        let nullable = data_type == DataType::Null || rng.u8(..4) > 0;
        arrays.push(random(rng, &data_type, rows, nullable));
        fields.push(Field::new(format!("c{}", fields.len()), data_type, nullable));
    }
    for (data_type, at) in vectors.iter().zip(0..) {
        let nullable = rng.bool();
        arrays.push(random_vectors(rng, data_type, rows, nullable));
        fields.push(Field::new(format!("v{at}"), data_type.clone(), nullable));
    }
    let schema = Arc::new(Schema::new(fields));
    let index = |definition: Definition, at| definition.with_vector(&format!("v{at}"), VectorSettings::default());
    let definition = (0..vectors.len()).try_fold(Definition::new(&schema).unwrap(), index).unwrap();
    (definition, RecordBatch::try_new(schema, arrays).unwrap())
}

/// No NULLs, all NULLs, scattered ones, or long runs of them.
fn random_nulls(rng: &mut Rng, rows: usize, nullable: bool) -> Option<NullBuffer> {
    let period = rng.usize(1..3000);
    match rng.u8(..8) {
        _ if !nullable => None,
        0 | 1 => None,
        2 => Some(NullBuffer::new_null(rows)),
        3 | 4 => Some((0..rows).map(|row| (row / period).is_multiple_of(2)).collect()),
        _ => Some((0..rows).map(|_| rng.u8(..4) > 0).collect()),
    }
}

fn random_vectors(rng: &mut Rng, data_type: &DataType, rows: usize, nullable: bool) -> ArrayRef {
    let (item, len) = match data_type {
        DataType::FixedSizeList(item, len) => (item, *len),
        DataType::List(item) | DataType::LargeList(item) => (item, 7),
        _ => unreachable!(),
    };
    let floats = Float32Array::from_iter_values((0..rows * len as usize).map(|_| rng.f32() + 0.5));
    let floats = cast(&floats, item.data_type()).unwrap();
    cast(&FixedSizeListArray::new(item.clone(), len, floats, random_nulls(rng, rows, nullable)), data_type).unwrap()
}

pub(super) fn random(rng: &mut Rng, data_type: &DataType, rows: usize, nullable: bool) -> ArrayRef {
    let nulls = random_nulls(rng, rows, nullable);
    let lengths = |rng: &mut Rng| {
        let is_valid = |row| nulls.as_ref().is_none_or(|nulls| nulls.is_valid(row));
        let offsets =
            OffsetBuffer::<i32>::from_lengths((0..rows).map(|row| rng.usize(..4) * usize::from(is_valid(row))));
        (offsets[rows] as usize, offsets)
    };
    match data_type {
        DataType::Null => new_null_array(data_type, rows),
        DataType::Boolean => Arc::new(BooleanArray::new((0..rows).map(|_| rng.bool()).collect(), nulls)),
        DataType::Struct(fields) => {
            let children = fields.iter().map(|field| random(rng, field.data_type(), rows, field.is_nullable()));
            Arc::new(StructArray::new(fields.clone(), children.collect(), nulls))
        }
        DataType::List(item) | DataType::LargeList(item) => {
            let (items, offsets) = lengths(rng);
            cast(&ListArray::new(item.clone(), offsets, random(rng, item.data_type(), items, true), nulls), data_type)
                .unwrap()
        }
        DataType::Map(entries, _) => {
            let (items, offsets) = lengths(rng);
            let pairs = random(rng, entries.data_type(), items, false).as_struct().clone();
            Arc::new(MapArray::new(entries.clone(), offsets, pairs, nulls, false))
        }
        DataType::FixedSizeList(item, len) => {
            let items = random(rng, item.data_type(), rows * *len as usize, true);
            Arc::new(FixedSizeListArray::new(item.clone(), *len, items, nulls))
        }
        DataType::FixedSizeBinary(width) => {
            let bytes = (0..rows * *width as usize).map(|_| [0, 7, 255][rng.usize(..3)]).collect::<Vec<u8>>();
            Arc::new(FixedSizeBinaryArray::new(*width, bytes.into(), nulls))
        }
        _ if data_type.is_primitive() => random_numbers(rng, data_type, rows, nulls),
        _ => {
            let (offsets, bytes, _) = random_strings(rng, rows).into_parts();
            cast(&StringArray::new(offsets, bytes, nulls), data_type).unwrap()
        }
    }
}

/// Any bits, so NaN and the extremes too; small ones where a type has a precision to keep to; or a sequence.
fn random_numbers(rng: &mut Rng, data_type: &DataType, rows: usize, nulls: Option<NullBuffer>) -> ArrayRef {
    let width = data_type.primitive_width().unwrap();
    let significant = if data_type.is_decimal() || rng.bool() { width.min(3) } else { width };
    let mut bytes = MutableBuffer::from_len_zeroed(rows * width);
    let (origin, step) = (i128::from(rng.i64(..) >> rng.u32(..64)), i128::from(rng.i32(..) >> rng.u32(..32)));
    let sequence_rows = if width == significant && rng.bool() { rng.usize(..=2 * rows) } else { 0 };
    for (row, value) in bytes.chunks_mut(width).enumerate() {
        if row < sequence_rows {
            value.copy_from_slice(&(origin + row as i128 * step).to_le_bytes()[..width]);
            continue;
        }
        value.fill(if rng.bool() { 0 } else { 255 });
        if rng.u8(..16) > 0 {
            rng.fill(&mut value[..significant]);
        }
    }
    make_array(ArrayData::builder(data_type.clone()).len(rows).add_buffer(bytes.into()).nulls(nulls).build().unwrap())
}

/// Stretches of few distinct strings, which get a dictionary, and of many, with a huge one now and then.
fn random_strings(rng: &mut Rng, rows: usize) -> StringArray {
    let (period, distinct) = (rng.usize(1..4000), 1 << rng.u32(..9));
    let string = |row| match (row / period % 2, rng.u16(..2000)) {
        (0, _) => "é".repeat(rng.usize(..distinct) % 30) + &rng.usize(..distinct.min(5)).to_string(),
        (_, 0) => "long text ".repeat(5000),
        _ => (0..rng.usize(..24)).map(|_| ['a', 'b', ' ', 'ż', '\u{d7ff}', char::MAX][rng.usize(..6)]).collect(),
    };
    StringArray::from_iter_values((0..rows).map(string))
}
