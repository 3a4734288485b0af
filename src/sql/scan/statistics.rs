//! What the manifest can tell DataFusion of a scan. It answers `count`, `min` and `max` from these where they are exact.

use arrow::datatypes::DataType;
use datafusion::common::stats::Precision;
use datafusion::common::{ColumnStatistics, Result, ScalarValue, Statistics};

use crate::format::{Column, ColumnRanges};
use crate::sql::layout::Layout;
use crate::table::DataFile;

/// Only the columns at these places are described.
pub(super) fn of(files: &[&DataFile], layout: &Layout, places: &[usize]) -> Result<Statistics> {
    let rows = files.iter().map(|file| (file.entry().meta.rows - file.entry().deleted_rows) as usize).sum();
    let mut statistics = Statistics::new_unknown(&layout.schema).with_num_rows(Precision::Exact(rows));
    let mut bytes = 0;
    for &place in places {
        if let Some(column) = layout.outputs[place].column() {
            statistics.column_statistics[place] = of_column(files, column)?;
            bytes += statistics.column_statistics[place].byte_size.get_value().unwrap_or(&0);
        }
    }
    Ok(statistics.with_total_byte_size(Precision::Inexact(bytes)))
}

fn of_column(files: &[&DataFile], column: &Column) -> Result<ColumnStatistics> {
    let metas = || files.iter().map(|file| &file.entry().meta);
    let ranges = ColumnRanges::of(column, metas())?;
    let mut statistics = ColumnStatistics::new_unknown()
        .with_null_count(Precision::Exact(ranges.nulls.values().iter().sum::<u64>() as usize))
        .with_byte_size(Precision::Inexact(metas().map(|meta| meta.column_bytes(column.id) as usize).sum()));

    // The bounds of these types are values of the column. Those of strings may be cut short.
    let data_type = column.field.data_type();
    let is_whole_number = data_type.is_integer() || data_type.is_decimal();
    if is_whole_number || matches!(data_type, DataType::Date32 | DataType::Timestamp(..)) {
        let with_values = metas().enumerate().filter(|(at, meta)| ranges.nulls.value(*at) < meta.rows.into());
        let with_values: Vec<_> = with_values.map(|(at, _)| at).collect();
        let extreme = |bounds, is_beyond: fn(&ScalarValue, &ScalarValue) -> bool| -> Result<_> {
            let bounds = with_values.iter().map(|&at| ScalarValue::try_from_array(bounds, at));
            let bounds = bounds.collect::<Result<Vec<_>>>()?;
            let is_known = !bounds.iter().any(ScalarValue::is_null);
            let extreme = bounds.into_iter().reduce(|a, b| if is_beyond(&b, &a) { b } else { a });
            Ok(extreme.filter(|_| is_known).map_or(Precision::Absent, Precision::Exact))
        };
        statistics.min_value = extreme(&ranges.min, ScalarValue::lt)?;
        statistics.max_value = extreme(&ranges.max, ScalarValue::gt)?;
    }
    Ok(if files.iter().any(|file| file.entry().deleted_rows > 0) { statistics.to_inexact() } else { statistics })
}
