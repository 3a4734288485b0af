//! Narrows a search to the keys that a hash join has found on its other side.

use std::sync::Arc;

use arrow::datatypes::Schema;
use datafusion::common::{Result, ScalarValue};
use datafusion::logical_expr::Operator;
use datafusion::physical_expr::expressions::{
    BinaryExpr, CaseExpr, Column, DynamicFilterPhysicalExpr, InListExpr, IsNotNullExpr, Literal,
};
use datafusion::physical_expr::utils::collect_columns;
use datafusion::physical_expr::{PhysicalExpr, conjunction, split_conjunction};
use datafusion::physical_expr_common::physical_expr::snapshot_physical_expr;
use datafusion::physical_plan::joins::HashTableLookupExpr;

use super::Request;
use super::filter::ExprFilter;
use crate::Condition;
use crate::sql::layout::{Output, column_in};

/// Whether `filter` is one that an operator above fills in as it runs, on stored columns alone.
pub(super) fn is_usable(filter: &Arc<dyn PhysicalExpr>, outputs: &[Output]) -> bool {
    let is_stored = |column: &Column| matches!(outputs.get(column.index()), Some(Output::Stored(_)));
    filter.downcast_ref::<DynamicFilterPhysicalExpr>().is_some() && collect_columns(filter).iter().all(is_stored)
}

/// Adds what the filters say by now to `request`. Returns how many are known to pass only rows that join.
pub(super) fn apply(
    request: &mut Request,
    filters: &[Arc<dyn PhysicalExpr>],
    (schema, outputs): (&Schema, &[Output]),
    keys_are_never_null: bool,
) -> Result<usize> {
    let mut exact = 0;
    for filter in filters {
        let mut filter = snapshot_physical_expr(Arc::clone(filter))?;
        if literal_of(&filter) == Some(&ScalarValue::Boolean(Some(true))) {
            continue;
        }
        if keys_are_never_null && is_membership(&filter) {
            // A hash lookup may pass a NULL key, which the join then drops.
            let columns = collect_columns(&filter).into_iter();
            filter = conjunction(columns.map(|key| Arc::new(IsNotNullExpr::new(Arc::new(key))) as _).chain([filter]));
            exact += 1;
        }
        let keys = split_conjunction(&filter).into_iter().find_map(|part| key_lookup(part, outputs, request));
        let filter = Arc::new(ExprFilter::from_physical(filter, schema, outputs, &request.snapshot)?);
        if request.is_fused {
            request.later.push(filter);
        } else {
            let conditions = keys.into_iter().chain([Condition::Filter(filter)]);
            request.search = conditions.fold(request.search.clone(), crate::Search::and);
        }
    }
    Ok(exact)
}

fn literal_of(expr: &Arc<dyn PhysicalExpr>) -> Option<&ScalarValue> {
    expr.downcast_ref::<Literal>().map(Literal::value)
}

/// Whether a join's filter tests for the keys themselves, and not only for their range.
fn is_membership(filter: &Arc<dyn PhysicalExpr>) -> bool {
    if let Some(both) = filter.downcast_ref::<BinaryExpr>() {
        *both.op() == Operator::And && (is_membership(both.left()) || is_membership(both.right()))
    } else if let Some(by_partition) = filter.downcast_ref::<CaseExpr>() {
        by_partition.when_then_expr().iter().map(|case| &case.1).chain(by_partition.else_expr()).all(is_membership)
    } else {
        filter.downcast_ref::<InListExpr>().is_some_and(|list| !list.negated())
            || filter.downcast_ref::<HashTableLookupExpr>().is_some()
            || literal_of(filter) == Some(&ScalarValue::Boolean(Some(false)))
    }
}

/// The lookup for a list of primary keys or row ids.
fn key_lookup(filter: &Arc<dyn PhysicalExpr>, outputs: &[Output], request: &Request) -> Option<Condition> {
    let list = filter.downcast_ref::<InListExpr>().filter(|list| !list.negated())?;
    let planned = outputs[list.expr().downcast_ref::<Column>()?.index()].column()?;
    let column = column_in(&request.snapshot, planned).ok()?;
    if !super::request::is_whole_key(column, request.snapshot.definition()) || column.field.data_type().is_floating() {
        return None;
    }
    let keys: Vec<_> = list.list().iter().map(literal_of).collect::<Option<_>>()?;
    let keys = ScalarValue::iter_to_array(keys.into_iter().filter(|key| !key.is_null()).cloned()).ok()?;
    Some(Condition::KeyIn { columns: vec![column.name().to_owned()], values: vec![keys] })
}
