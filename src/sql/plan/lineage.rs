//! Follows a column from a plan node down to the scan that it comes from.

use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{JoinType, Result};
use datafusion::logical_expr::{Distinct, Expr, LogicalPlan, TableScan};

use crate::sql::SuperfileProvider;
use crate::sql::functions::column_of;
use crate::sql::layout::Output;

/// One of a node's inputs, and a column's place in it.
pub(super) type Source = (usize, usize);

/// The columns of the node's inputs whose values its `place`th column holds.
pub(super) fn sources(plan: &LogicalPlan, place: usize) -> Vec<Source> {
    let inputs = plan.inputs();
    let width = |input: usize| inputs[input].schema().fields().len();
    let copied = |expr: Option<&Expr>| {
        let place = expr.and_then(column_of).and_then(|column| inputs[0].schema().maybe_index_of_column(column));
        place.map(|place| (0, place)).into_iter().collect()
    };
    let within = |input: usize, place: usize| if place < width(input) { vec![(input, place)] } else { Vec::new() };
    match plan {
        LogicalPlan::Projection(projection) => copied(projection.expr.get(place)),
        LogicalPlan::Aggregate(aggregate) => copied(aggregate.group_expr.get(place)),
        LogicalPlan::Distinct(Distinct::On(distinct)) => copied(distinct.select_expr.get(place)),
        LogicalPlan::Unnest(unnest) => unnest.dependency_indices.get(place).map(|&at| (0, at)).into_iter().collect(),
        LogicalPlan::SubqueryAlias(_)
        | LogicalPlan::Subquery(_)
        | LogicalPlan::Filter(_)
        | LogicalPlan::Sort(_)
        | LogicalPlan::Limit(_)
        | LogicalPlan::Repartition(_)
        | LogicalPlan::Distinct(Distinct::All(_))
        | LogicalPlan::Window(_) => within(0, place),
        LogicalPlan::Union(_) | LogicalPlan::RecursiveQuery(_) => (0..inputs.len()).map(|at| (at, place)).collect(),
        LogicalPlan::Join(join) => match join.join_type {
            JoinType::LeftSemi | JoinType::LeftAnti | JoinType::LeftMark => within(0, place),
            JoinType::RightSemi | JoinType::RightAnti | JoinType::RightMark => within(1, place),
            _ if place < width(0) => within(0, place),
            _ => within(1, place - width(0)),
        },
        _ => Vec::new(),
    }
}

/// The scan and its provider, if `plan` is a scan of a superfile table.
pub(super) fn our_scan(plan: &LogicalPlan) -> Option<(&TableScan, &SuperfileProvider)> {
    let LogicalPlan::TableScan(scan) = plan else { return None };
    Some((scan, SuperfileProvider::of(&scan.source)?))
}

pub(super) fn searched_scan(plan: &LogicalPlan) -> Option<(&TableScan, &SuperfileProvider)> {
    our_scan(plan).filter(|(_, provider)| provider.is_searched)
}

/// The place among the provider's columns of the scan's `place`th.
pub(super) fn provider_place(scan: &TableScan, place: usize) -> usize {
    scan.projection.as_ref().map_or(place, |projection| projection[place])
}

/// The first superfile scan that a column comes from, and what it holds there.
pub(super) fn origin(plan: &LogicalPlan, place: usize) -> Option<(&SuperfileProvider, Output)> {
    if let Some((scan, provider)) = our_scan(plan) {
        return Some((provider, provider.layout().outputs.get(provider_place(scan, place))?.clone()));
    }
    sources(plan, place).into_iter().find_map(|(input, place)| origin(plan.inputs()[input], place))
}

/// The scan with another provider of the same columns.
pub(super) fn with_provider(scan: &TableScan, provider: SuperfileProvider) -> TableScan {
    TableScan { source: provider.into_source(), ..scan.clone() }
}

/// Replaces each input by what `replace` makes of it and its number. The node keeps its schema.
pub(super) fn map_inputs(
    plan: LogicalPlan,
    mut replace: impl FnMut(usize, LogicalPlan) -> Result<LogicalPlan>,
) -> Result<LogicalPlan> {
    let mut number = 0;
    let replace = |input| {
        number += 1;
        replace(number - 1, input).map(Transformed::yes)
    };
    Ok(plan.map_children(replace)?.data)
}
