//! The Arrow types that a table holds, and the plainer ones that its writer works in.

use std::collections::HashSet;
use std::sync::Arc;

use arrow::array::{Array, AsArray, GenericListArray, OffsetSizeTrait};
use arrow::datatypes::{DataType, Field, FieldRef, IntervalUnit, Schema, TimeUnit};
use parquet::arrow::{ArrowSchemaConverter, PARQUET_FIELD_ID_META_KEY};
use parquet::schema::types::SchemaDescriptor;

use super::Column;
use super::definition::ADDED_AS;
use crate::{Error, Result};

/// Arrow's IPC reader, which reads stored schemas back, gives up at about twice this depth.
const MAX_NESTING: usize = 24;

/// A user's field as the table keeps it. Fails if Parquet cannot hold its type.
pub(super) fn table_field(field: &Field) -> Result<FieldRef> {
    let refuse = |reason| Error::invalid(format!("column '{}' cannot be stored: {reason}", field.name()));
    check_storable(field.data_type(), 0).map_err(refuse)?;
    let field = map_field(field, &|data_type| match data_type {
        DataType::Dictionary(key, values) => {
            let key = if key.primitive_width() < Some(4) { DataType::Int32 } else { *key };
            match *values {
                DataType::Utf8 | DataType::LargeUtf8 => DataType::Dictionary(key.into(), values),
                DataType::Utf8View => DataType::Dictionary(key.into(), DataType::Utf8.into()),
                other => other,
            }
        }
        // Parquet has no annotation for these, so other readers would see bare integers.
        DataType::Date64 => DataType::Date32,
        DataType::Time32(TimeUnit::Second) => DataType::Time32(TimeUnit::Millisecond),
        DataType::Timestamp(TimeUnit::Second, zone) => DataType::Timestamp(TimeUnit::Millisecond, zone),
        DataType::RunEndEncoded(_, values) => values.data_type().clone(),
        DataType::ListView(item) => DataType::List(item),
        DataType::LargeListView(item) => DataType::LargeList(item),
        other => other,
    });
    ArrowSchemaConverter::new().convert(&Schema::new([field.clone()])).map_err(|error| refuse(error.to_string()))?;
    Ok(field)
}

fn check_storable(data_type: &DataType, depth: usize) -> Result<(), String> {
    match data_type {
        _ if depth > MAX_NESTING => Err(format!("it is nested more than {MAX_NESTING} deep")),
        DataType::Union(..)
        | DataType::Interval(IntervalUnit::MonthDayNano)
        | DataType::Time32(TimeUnit::Microsecond | TimeUnit::Nanosecond)
        | DataType::Time64(TimeUnit::Second | TimeUnit::Millisecond)
        | DataType::FixedSizeBinary(..=0)
        | DataType::FixedSizeList(_, ..=0) => Err(format!("Parquet has no type for {data_type}")),
        DataType::Dictionary(_, values) => check_storable(values, depth + 1),
        DataType::Struct(fields) => {
            let mut names = HashSet::new();
            fields.iter().try_for_each(|field| match names.insert(field.name()) {
                true => check_storable(field.data_type(), depth + 1),
                false => Err(format!("it has two fields named '{}'", field.name())),
            })
        }
        DataType::List(child)
        | DataType::LargeList(child)
        | DataType::ListView(child)
        | DataType::LargeListView(child)
        | DataType::FixedSizeList(child, _)
        | DataType::Map(child, _)
        | DataType::RunEndEncoded(_, child) => check_storable(child.data_type(), depth + 1),
        _ => Ok(()),
    }
}

/// Applies `change` to every type in a field, innermost first, and forgets what other files and tables marked it with.
fn map_field(field: &Field, change: &dyn Fn(DataType) -> DataType) -> FieldRef {
    let mut field = field.clone().with_data_type(map_type(field.data_type(), change));
    field.metadata_mut().retain(|key, _| key != PARQUET_FIELD_ID_META_KEY && key != ADDED_AS);
    Arc::new(field)
}

fn map_type(data_type: &DataType, change: &dyn Fn(DataType) -> DataType) -> DataType {
    let child = |field: &FieldRef| map_field(field, change);
    change(match data_type {
        DataType::List(item) => DataType::List(child(item)),
        DataType::LargeList(item) => DataType::LargeList(child(item)),
        DataType::ListView(item) => DataType::ListView(child(item)),
        DataType::LargeListView(item) => DataType::LargeListView(child(item)),
        DataType::FixedSizeList(item, len) => DataType::FixedSizeList(child(item), *len),
        DataType::Map(entries, sorted) => DataType::Map(child(entries), *sorted),
        DataType::Struct(fields) => DataType::Struct(fields.iter().map(child).collect()),
        DataType::Dictionary(key, values) => DataType::Dictionary(key.clone(), map_type(values, change).into()),
        DataType::RunEndEncoded(ends, values) => DataType::RunEndEncoded(ends.clone(), child(values)),
        other => other.clone(),
    })
}

/// The same values with no dictionaries, views or 64-bit string offsets. Parquet stores both alike,
/// and arrays of a plain type share no buffers with the batches that they were cut from.
pub(crate) fn plain_type(data_type: &DataType) -> DataType {
    map_type(data_type, &|data_type| match data_type {
        DataType::Dictionary(_, values) => *values,
        DataType::LargeUtf8 | DataType::Utf8View => DataType::Utf8,
        DataType::LargeBinary | DataType::BinaryView => DataType::Binary,
        other => other,
    })
}

/// Whether two types of a table hold the same values, however they spell strings and lists.
pub(super) fn is_equivalent(a: &DataType, b: &DataType) -> bool {
    let outline = |data_type| {
        let item = |item: FieldRef| Arc::new(Field::new_list_field(item.data_type().clone(), true));
        map_type(&plain_type(data_type), &|data_type| match data_type {
            DataType::List(field) | DataType::LargeList(field) => DataType::List(item(field)),
            DataType::FixedSizeList(field, len) => DataType::FixedSizeList(item(field), len),
            DataType::Map(entries, _) => DataType::Map(item(entries), false),
            DataType::Struct(fields) => {
                let mut fields: Vec<_> =
                    fields.iter().map(|field| Field::new(field.name(), field.data_type().clone(), true)).collect();
                fields.sort_by(|a, b| a.name().cmp(b.name()));
                DataType::Struct(fields.into())
            }
            other => other,
        })
    };
    outline(a) == outline(b)
}

/// Whether values of this type are single and ordered, as keys and column ranges need.
pub(crate) fn is_scalar(data_type: &DataType) -> bool {
    !data_type.is_nested() && !matches!(data_type, DataType::Null | DataType::Interval(_))
}

/// About the memory that an array's values take once they are of a [`plain_type`], whatever buffers
/// the array shares.
pub(crate) fn value_bytes(array: &dyn Array) -> usize {
    fn spanned<O: OffsetSizeTrait>(offsets: &[O]) -> std::ops::Range<usize> {
        offsets[0].as_usize()..offsets[offsets.len() - 1].as_usize()
    }
    fn items_bytes(items: &dyn Array, span: std::ops::Range<usize>) -> usize {
        value_bytes(&items.slice(span.start, span.len()))
    }
    fn list_bytes<O: OffsetSizeTrait>(list: &GenericListArray<O>) -> usize {
        items_bytes(list.values(), spanned(list.offsets()))
    }
    let rows = array.len();
    let varying = match array.data_type() {
        DataType::Utf8 => spanned(array.as_string::<i32>().offsets()).len(),
        DataType::LargeUtf8 => spanned(array.as_string::<i64>().offsets()).len(),
        DataType::Binary => spanned(array.as_binary::<i32>().offsets()).len(),
        DataType::LargeBinary => spanned(array.as_binary::<i64>().offsets()).len(),
        DataType::Utf8View => array.as_string_view().lengths().map(|len| len as usize).sum(),
        DataType::BinaryView => array.as_binary_view().lengths().map(|len| len as usize).sum(),
        DataType::List(_) => list_bytes(array.as_list::<i32>()),
        DataType::LargeList(_) => list_bytes(array.as_list::<i64>()),
        DataType::Map(..) => items_bytes(array.as_map().entries(), spanned(array.as_map().offsets())),
        DataType::FixedSizeList(..) => return value_bytes(array.as_fixed_size_list().values()),
        DataType::Struct(_) => return array.as_struct().columns().iter().map(|child| value_bytes(child)).sum(),
        DataType::FixedSizeBinary(width) => return rows * *width as usize,
        DataType::Boolean | DataType::Null => return rows,
        DataType::Dictionary(..) => {
            let values = array.as_any_dictionary().values();
            return rows * (value_bytes(values) / values.len().max(1)).max(1);
        }
        other => return other.primitive_width().map_or_else(|| unusual_bytes(array), |width| rows * width),
    };
    varying + rows * size_of::<i32>()
}

/// Run-end encodings and list views, by the mean size of their children's values.
fn unusual_bytes(array: &dyn Array) -> usize {
    let data = array.to_data();
    let Some(values) = data.child_data().last() else { return 0 };
    let mean = value_bytes(&arrow::array::make_array(values.clone())) / values.len().max(1);
    let count = match array.data_type() {
        DataType::ListView(_) => array.as_list_view::<i32>().sizes().iter().map(|&len| len as usize).sum(),
        DataType::LargeListView(_) => array.as_list_view::<i64>().sizes().iter().map(|&len| len as usize).sum(),
        _ => array.len(),
    };
    count * mean
}

/// The column's field with its id, which the Parquet schema then carries.
pub(super) fn file_field(column: &Column) -> Field {
    let mut field = Field::clone(&column.field);
    field.metadata_mut().insert(PARQUET_FIELD_ID_META_KEY.to_owned(), column.id.0.to_string());
    field
}

/// The Parquet schema of a file that has only this column.
pub(super) fn column_schema(column: &Column) -> Result<SchemaDescriptor> {
    Ok(ArrowSchemaConverter::new().convert(&Schema::new(vec![file_field(column)]))?)
}
