//! The scalar functions, evaluated on stored values with no index.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray, ListArray, ListBuilder, StringBuilder, new_null_array};
use arrow::compute::{cast, concat};
use arrow::datatypes::{DataType, Float64Type};
use datafusion::common::{Result, ScalarValue};
use datafusion::logical_expr::{ColumnarValue, ScalarFunctionArgs};

use super::arguments::{boost_of, max_chars_of, mode_of, text_of, vector_of};
use super::{Kind, SearchFunction};
use crate::Metric;
use crate::format::IndexSettings;
use crate::text::{Analyzer, Query, RowMatcher};

pub(super) fn evaluate(function: &SearchFunction, call: &ScalarFunctionArgs) -> Result<ArrayRef> {
    let column = call.args[0].to_array(call.number_rows)?;
    if column.is_empty() || column.data_type().is_null() {
        return Ok(new_null_array(call.return_type(), column.len()));
    }
    let analyzer = match &function.index {
        Some(IndexSettings::Text(settings)) => Analyzer::new(settings)?,
        _ => Analyzer::default(),
    };
    let arguments_of = |row| {
        let value = |argument: &ColumnarValue| match argument {
            ColumnarValue::Scalar(value) => Ok(value.clone()),
            ColumnarValue::Array(values) => ScalarValue::try_from_array(values, row),
        };
        call.args[1..].iter().map(value).collect::<Result<Vec<_>>>()
    };

    // The other arguments may be columns too. Each run of rows that agree on them is evaluated at once.
    let varies = call.args[1..].iter().any(|argument| matches!(argument, ColumnarValue::Array(_)));
    let (mut results, mut start) = (Vec::new(), 0);
    while start < column.len() {
        let arguments = arguments_of(start)?;
        let mut end = if varies { start + 1 } else { column.len() };
        while end < column.len() && arguments_of(end)? == arguments {
            end += 1;
        }
        let result = evaluate_run(function, &analyzer, &column.slice(start, end - start), &arguments)?;
        results.push(result.unwrap_or_else(|| new_null_array(call.return_type(), end - start)));
        start = end;
    }
    Ok(concat(&results.iter().map(AsRef::as_ref).collect::<Vec<_>>())?)
}

/// `None` if the query is NULL.
fn evaluate_run(
    function: &SearchFunction,
    analyzer: &Analyzer,
    column: &ArrayRef,
    arguments: &[ScalarValue],
) -> Result<Option<ArrayRef>> {
    let matcher = |mode| -> Result<_> {
        let mode = mode_of(mode)?;
        let query = text_of(&arguments[0])?.map(|text| Query::parse(analyzer, text, mode)).transpose()?;
        Ok(query.map(|query| RowMatcher::new(analyzer, &query)))
    };
    Ok(match function.kind {
        Kind::Match => {
            boost_of(arguments.get(2))?;
            matcher(arguments.get(1))?.map(|matcher| matcher.matches(column)).transpose()?.map(shared)
        }
        Kind::Snippet => {
            let max_chars = max_chars_of(arguments.get(1))?;
            matcher(arguments.get(2))?.map(|matcher| matcher.snippets(column, max_chars)).transpose()?.map(shared)
        }
        Kind::Knn => {
            boost_of(arguments.get(1))?;
            let metric = match &function.index {
                Some(IndexSettings::Vector(settings)) => settings.metric,
                _ => Metric::default(),
            };
            vector_of(&arguments[0])?.map(|vector| has_vector(column, metric, &vector)).transpose()?.map(shared)
        }
        Kind::Tokenize => Some(shared(terms_of(column, analyzer)?)),
    })
}

fn shared(array: impl Array + 'static) -> ArrayRef {
    Arc::new(array)
}

fn terms_of(column: &ArrayRef, analyzer: &Analyzer) -> Result<ListArray> {
    // A single text becomes a list of one.
    let rows = cast(column, &DataType::new_large_list(DataType::Utf8View, true))?;
    let (nulls, mut lists) = (column.logical_nulls(), ListBuilder::new(StringBuilder::new()));
    for (row, texts) in rows.as_list::<i64>().iter().enumerate() {
        let texts = texts.filter(|_| nulls.as_ref().is_none_or(|nulls| nulls.is_valid(row)));
        let terms =
            texts.as_ref().map(|texts| texts.as_string_view().iter().flatten().flat_map(|it| analyzer.terms(it)));
        lists.append_option(terms.map(|terms| terms.map(Some)));
    }
    Ok(lists.finish())
}

fn has_vector(column: &ArrayRef, metric: Metric, vector: &[f64]) -> Result<BooleanArray> {
    let lists = cast(column, &DataType::new_large_list(DataType::Float64, true))?;
    let lists = lists.as_list::<i64>();
    let mut dimensions = None;
    crate::vector::check_vectors("of knn", lists, 0, &mut dimensions)?;
    let query = crate::vector::Query::new("of knn", metric, vector, dimensions)?;
    let matches = |row: ArrayRef| {
        let is_zero = || row.as_primitive::<Float64Type>().values().iter().all(|&number| number == 0.0);
        !(query.matches_nothing() || metric == Metric::Cosine && is_zero())
    };
    Ok(lists.iter().map(|row| row.map(matches)).collect())
}
