//! The first rule of the optimizer: it settles what each search means before other rules move
//! predicates about.

use std::sync::Arc;

use arrow::datatypes::Schema;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode, TreeNodeRecursion};
use datafusion::common::{Column, JoinConstraint, Result, TableReference, plan_err};
use datafusion::logical_expr::expr::ScalarFunction;
use datafusion::logical_expr::{Expr, Join, LogicalPlan, SubqueryAlias, TableScan};
use datafusion::optimizer::{OptimizerConfig, OptimizerRule};

use super::lineage::{origin, our_scan, with_provider};
use super::push::{push_on_clause, push_where_clause};
use super::refusal::note_misplaced_predicates;
use crate::format::IndexSettings;
use crate::sql::SuperfileProvider;
use crate::sql::functions::{SearchFunction, column_of, contains, is_constant};
use crate::sql::layout::Output;

#[derive(Debug)]
pub(in crate::sql) struct BindSearches;

impl OptimizerRule for BindSearches {
    fn name(&self) -> &str {
        "superfile_bind_searches"
    }

    fn rewrite(&self, plan: LogicalPlan, _: &dyn OptimizerConfig) -> Result<Transformed<LogicalPlan>> {
        // Rewriting copies shared nodes, so look first.
        if !any_node(&plan, needs_binding)? {
            return Ok(Transformed::no(plan));
        }
        plan.transform_up_with_subqueries(|plan| match needs_binding(&plan) || has_outer_calls(&plan) {
            true => bind(plan).map(Transformed::yes),
            false => Ok(Transformed::no(plan)),
        })
    }
}

pub(in crate::sql) fn any_node(plan: &LogicalPlan, is_wanted: impl Fn(&LogicalPlan) -> bool) -> Result<bool> {
    Ok(plan.apply_with_subqueries(|plan| Ok(stop_if(is_wanted(plan))))? == TreeNodeRecursion::Stop)
}

pub(super) fn any_expression(plan: &LogicalPlan, is_wanted: impl Fn(&Expr) -> bool + Copy) -> bool {
    matches!(plan.apply_expressions(|expr| Ok(stop_if(contains(expr, is_wanted)))), Ok(TreeNodeRecursion::Stop))
}

fn stop_if(found: bool) -> TreeNodeRecursion {
    if found { TreeNodeRecursion::Stop } else { TreeNodeRecursion::Continue }
}

fn is_unresolved(expr: &Expr) -> bool {
    SearchFunction::of(expr).is_some_and(|(function, _)| !function.is_resolved)
}

fn needs_binding(plan: &LogicalPlan) -> bool {
    our_scan(plan).is_some_and(|(_, provider)| provider.follows_table() || provider.is_unnamed_version)
        || matches!(plan, LogicalPlan::Join(join) if join.on.iter().any(|keys| joins_on_no_score(join, keys)))
        || any_expression(plan, is_unresolved)
}

/// Whether a subquery of this node calls our functions on an outer query's column.
fn has_outer_calls(plan: &LogicalPlan) -> bool {
    let look = |subquery: &LogicalPlan| any_node(subquery, |plan| any_expression(plan, is_unresolved)).map(stop_if);
    matches!(plan.apply_subqueries(look), Ok(TreeNodeRecursion::Stop))
}

fn bind(mut plan: LogicalPlan) -> Result<LogicalPlan> {
    if let Some((scan, provider)) = our_scan(&plan) {
        return settle_scan(scan, provider);
    }
    plan = note_misplaced_predicates(plan)?;
    let inputs: Vec<_> = plan.inputs().into_iter().cloned().collect();
    let inputs: Vec<_> = inputs.iter().collect();
    let resolve_outer = |plan: LogicalPlan| plan.map_expressions(|expr| resolve_calls(expr, &inputs, outer_column_of));
    plan = plan.map_subqueries(|subquery| subquery.transform_up_with_subqueries(resolve_outer))?.data;
    match plan {
        LogicalPlan::Filter(filter) => push_where_clause(filter.predicate, Arc::unwrap_or_clone(filter.input)),
        LogicalPlan::Join(mut join) => {
            join.on = join.on.iter().filter(|keys| !joins_on_no_score(&join, keys)).cloned().collect();
            resolve_node(push_on_clause(join)?)
        }
        plan => resolve_node(plan),
    }
}

fn resolve_node(plan: LogicalPlan) -> Result<LogicalPlan> {
    let inputs: Vec<_> = plan.inputs().into_iter().cloned().collect();
    let inputs: Vec<_> = inputs.iter().collect();
    plan.map_expressions(|expr| resolve_calls(expr, &inputs, own_column_of)).data()
}

/// Fixes a scan's columns as they were planned, and names a scan of an earlier version after it:
/// DataFusion takes scans of one name for scans of the same rows.
fn settle_scan(scan: &TableScan, provider: &SuperfileProvider) -> Result<LogicalPlan> {
    let mut provider = provider.clone();
    let mut scan = scan.clone();
    if provider.follows_table() {
        let planned: &Schema = scan.projected_schema.as_arrow();
        let is_whole = scan.projection.is_none();
        provider = if is_whole { provider.with_stored_columns(planned)? } else { provider.with_score(false) };
    }
    let version = provider.snapshot.as_ref().filter(|_| provider.is_unnamed_version).map(|past| past.version());
    provider.is_unnamed_version = false;
    scan = with_provider(&scan, provider);
    let Some(version) = version.filter(|_| scan.filters.is_empty()) else { return Ok(LogicalPlan::TableScan(scan)) };
    let name = scan.table_name;
    scan.table_name = TableReference::bare(format!("{name}@{version}"));
    scan.projected_schema = Arc::new(scan.projected_schema.as_ref().clone().replace_qualifier(scan.table_name.clone()));
    Ok(LogicalPlan::SubqueryAlias(SubqueryAlias::try_new(Arc::new(LogicalPlan::TableScan(scan)), name)?))
}

/// Whether a NATURAL JOIN took the `score` that we add to a table for one of its columns.
fn joins_on_no_score(join: &Join, keys: &(Expr, Expr)) -> bool {
    let is_added_score = |side: &LogicalPlan, key: &Expr| {
        let place = column_of(key).and_then(|column| side.schema().maybe_index_of_column(column));
        matches!(place.and_then(|place| origin(side, place)), Some((provider, Output::Score)) if !provider.is_searched)
    };
    join.join_constraint == JoinConstraint::Using
        && (is_added_score(&join.left, &keys.0) || is_added_score(&join.right, &keys.1))
}

/// What a call's first argument is, to one pass of [`resolve_calls`].
enum Subject<'a> {
    Column(&'a Column),
    Computed,
    /// Left for another pass.
    Elsewhere,
}

fn own_column_of(argument: &Expr) -> Subject<'_> {
    match argument {
        Expr::OuterReferenceColumn(..) => Subject::Elsewhere,
        _ => column_of(argument).map_or(Subject::Computed, Subject::Column),
    }
}

fn outer_column_of(argument: &Expr) -> Subject<'_> {
    match argument {
        Expr::OuterReferenceColumn(_, column) => Subject::Column(column),
        _ => Subject::Elsewhere,
    }
}

/// Gives each call in `expr` the index settings of its column of `input`.
pub(in crate::sql) fn resolve(expr: Expr, input: &LogicalPlan) -> Result<Expr> {
    resolve_calls(expr, &[input], own_column_of).data()
}

fn resolve_calls(
    expr: Expr,
    inputs: &[&LogicalPlan],
    subject_of: fn(&Expr) -> Subject<'_>,
) -> Result<Transformed<Expr>> {
    expr.transform_up(|expr| {
        let Some((function, arguments)) = SearchFunction::of(&expr).filter(|_| is_unresolved(&expr)) else {
            return Ok(Transformed::no(expr));
        };
        let index = match subject_of(&arguments[0]) {
            Subject::Elsewhere => None,
            Subject::Computed => {
                refuse_quoted_column(function, arguments, inputs)?;
                Some(None)
            }
            Subject::Column(column) => {
                inputs.iter().find_map(|input| Some(index_of(input, input.schema().maybe_index_of_column(column)?)))
            }
        };
        Ok(match (index.map(|index| function.resolved(index)), expr) {
            (Some(func), Expr::ScalarFunction(call)) => {
                Transformed::yes(Expr::ScalarFunction(ScalarFunction { func, ..call }))
            }
            (_, expr) => Transformed::no(expr),
        })
    })
}

/// The table functions take a column's name in quotes. A predicate would search that text, alike for every row.
fn refuse_quoted_column(function: &SearchFunction, arguments: &[Expr], inputs: &[&LogicalPlan]) -> Result<()> {
    if let Some(name) = arguments[0].as_literal().and_then(|text| text.try_as_str()?)
        && function.is_predicate()
        && arguments.iter().all(is_constant)
        && inputs.iter().any(|input| input.schema().has_column_with_unqualified_name(name))
    {
        let function = function.kind.name();
        return plan_err!("{function} would search the text '{name}' itself; write the column without single quotes");
    }
    Ok(())
}

/// The index that the column has now, which is not always the one it had when a view was made.
pub(super) fn index_of(plan: &LogicalPlan, place: usize) -> Option<IndexSettings> {
    let (provider, Output::Stored(column)) = origin(plan, place)? else { return None };
    provider.known_snapshot().definition().column_by_id(column.id)?.index.clone()
}
