//! Has a scan read the string keys of a GROUP BY as views, which are twice as fast to decode and to hash.
//!
//! Only the groups are cast back to the column's own type.

use std::sync::Arc;

use arrow::datatypes::DataType;
use datafusion::common::{Column, DFSchema, Result};
use datafusion::logical_expr::{Aggregate, Cast, Expr, LogicalPlan, Projection, TableScanBuilder};

use super::late::is_copy;
use super::lineage::{map_inputs, our_scan, provider_place, sources, with_provider};
use crate::sql::functions::column_of;

/// `None` if no key comes straight from a scan's column of plain strings.
pub(super) fn group_by_views(aggregate: &Aggregate) -> Result<Option<LogicalPlan>> {
    let Aggregate { input, group_expr, aggr_expr, schema, .. } = aggregate;
    let mut viewed = None;
    for key in group_expr.iter().filter(|key| is_copy(key)) {
        let input = viewed.as_ref().unwrap_or(&**input);
        if let Some(place) = column_of(key).and_then(|column| input.schema().maybe_index_of_column(column))
            && matches!(input.schema().field(place).data_type(), DataType::Utf8 | DataType::LargeUtf8)
            && is_only_copied(place, input.schema(), group_expr.iter().chain(aggr_expr))
            && let Some(input) = with_view(input, place)?
        {
            viewed = Some(input);
        }
    }
    let Some(input) = viewed else { return Ok(None) };
    let groups = Aggregate::try_new(Arc::new(input), group_expr.clone(), aggr_expr.clone())?;
    let columns = groups.schema.iter().zip(schema.fields()).map(|((table, field), planned)| {
        let column = Expr::Column((table, field).into());
        if field.data_type() == planned.data_type() {
            return column;
        }
        Expr::Cast(Cast::new_from_field(Box::new(column), Arc::clone(planned)))
            .alias_qualified(table.cloned(), field.name())
    });
    let (columns, groups) = (columns.collect(), Arc::new(LogicalPlan::Aggregate(groups)));
    Ok(Some(LogicalPlan::Projection(Projection::try_new_with_schema(columns, groups, Arc::clone(schema))?)))
}

/// The plan with views in its `place`th column. `None` if anything in it relies on that column's type.
fn with_view(plan: &LogicalPlan, place: usize) -> Result<Option<LogicalPlan>> {
    if let Some((scan, provider)) = our_scan(plan) {
        let name = plan.schema().field(place).name();
        if provider.is_searched || scan.filters.iter().flat_map(Expr::column_refs).any(|column| column.name == *name) {
            return Ok(None);
        }
        let scan = with_provider(scan, provider.viewing(provider_place(scan, place)));
        return Ok(Some(LogicalPlan::TableScan(TableScanBuilder::from(scan).build()?)));
    }
    let (input, exprs) = match plan {
        LogicalPlan::SubqueryAlias(alias) => (&alias.input, &[][..]),
        LogicalPlan::Projection(projection) if is_copy(&projection.expr[place]) => {
            (&projection.input, &projection.expr[..])
        }
        _ => return Ok(None),
    };
    let [(_, place)] = sources(plan, place)[..] else { return Ok(None) };
    let viewed = if is_only_copied(place, input.schema(), exprs.iter()) { with_view(input, place)? } else { None };
    viewed.map(|input| map_inputs(plan.clone(), |_, _| Ok(input.clone()))?.recompute_schema()).transpose()
}

/// Whether at most one of `exprs` names the `place`th column of `input`, given that one copies it.
fn is_only_copied<'a>(place: usize, input: &DFSchema, exprs: impl Iterator<Item = &'a Expr>) -> bool {
    let is_it = |column: &Column| column.name == *input.field(place).name();
    exprs.filter(|expr| expr.column_refs().into_iter().any(is_it)).nth(1).is_none()
}
