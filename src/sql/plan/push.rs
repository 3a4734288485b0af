//! Carries one WHERE or ON clause down to the scans that it searches.
//!
//! A conjunct that concerns one table alone moves there whole. One that also concerns something else,
//! as `bm25_match(a.body, 'x') OR b.n = 1` does, stays where it is and is evaluated row by row; a weaker
//! copy, `bm25_match(a.body, 'x') OR true`, moves down to give the rows their scores.

use std::ops::Not;
use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::common::{Column, DFSchema, JoinType, Result};
use datafusion::logical_expr::utils::{conjunction, disjunction, split_conjunction_owned};
use datafusion::logical_expr::{Distinct, Expr, Filter, Join, LogicalPlan, lit};

use super::bind::resolve;
use super::lineage::{map_inputs, our_scan, with_provider};
use super::refusal::{note_hidden_predicates, note_unreachable_predicates};
use crate::sql::functions::{
    Connective, Logic, SearchFunction, column_of, has_predicate, is_constant, is_self_contained,
};

/// One conjunct of the clause.
#[derive(Clone)]
struct Term {
    expr: Expr,
    /// False if a filter higher up implies it, so that it matters only where it starts a search.
    is_required: bool,
}

fn terms_of(clause: Expr) -> Vec<Term> {
    split_conjunction_owned(clause).into_iter().map(|expr| Term { expr, is_required: true }).collect()
}

/// Whether a predicate that may start a search is among the leaves.
fn searches(expr: &Expr, wanted: bool) -> bool {
    has_predicate(expr, wanted, |function, _| !function.is_resolved)
}

fn any_searches(terms: &[Term]) -> bool {
    terms.iter().any(|term| searches(&term.expr, true))
}

/// `input`, filtered by `clause`.
pub(super) fn push_where_clause(clause: Expr, input: LogicalPlan) -> Result<LogicalPlan> {
    let input = note_unreachable_predicates(input, &clause, None)?;
    note_hidden_predicates(push(input, terms_of(clause.clone()))?, &clause)
}

pub(super) fn push_on_clause(mut join: Join) -> Result<LogicalPlan> {
    let Some(clause) = join.filter.take() else { return Ok(LogicalPlan::Join(join)) };
    let (left_is_filtered, right_is_filtered) = join.join_type.on_lr_is_preserved();
    let mut terms = terms_of(clause.clone());
    for (side, is_filtered) in [(&mut join.left, left_is_filtered), (&mut join.right, right_is_filtered)] {
        let obstacle = (!is_filtered).then_some("it is in the ON clause of a join that keeps every row of its table");
        let mut input = note_unreachable_predicates(side.as_ref().clone(), &clause, obstacle)?;
        let (moved, kept) = split(&terms, &in_schema(input.schema()))?;
        if is_filtered && any_searches(&moved) {
            (input, terms) = (push(input, moved)?, kept);
        }
        *side = Arc::new(note_hidden_predicates(input, &clause)?);
    }
    join.filter = conjunction(terms.into_iter().map(|term| term.expr));
    Ok(LogicalPlan::Join(join))
}

/// Why a filter above this node cannot be applied below it.
pub(super) fn obstacle_in(plan: &LogicalPlan) -> Option<&'static str> {
    match plan {
        LogicalPlan::Limit(_) => Some("it applies after a LIMIT"),
        LogicalPlan::Sort(sort) if sort.fetch.is_some() => Some("it applies after a LIMIT"),
        LogicalPlan::TableScan(scan) if scan.fetch.is_some() => Some("it applies after a LIMIT"),
        LogicalPlan::Window(_) => Some("it applies after a window function"),
        LogicalPlan::Aggregate(_) | LogicalPlan::Distinct(Distinct::On(_)) => Some("it applies after rows are grouped"),
        LogicalPlan::Projection(_)
        | LogicalPlan::SubqueryAlias(_)
        | LogicalPlan::Filter(_)
        | LogicalPlan::Sort(_)
        | LogicalPlan::Repartition(_)
        | LogicalPlan::Distinct(Distinct::All(_))
        | LogicalPlan::Union(_)
        | LogicalPlan::Join(_)
        | LogicalPlan::TableScan(_) => None,
        _ => Some("it applies to rows that are derived from the table's"),
    }
}

/// `plan`, filtered by the required terms, with every search among the terms bound where it can be.
fn push(plan: LogicalPlan, terms: Vec<Term>) -> Result<LogicalPlan> {
    if !any_searches(&terms) || obstacle_in(&plan).is_some() {
        return filter(plan, terms);
    }
    match plan {
        LogicalPlan::TableScan(_) => bind_to_scan(plan, terms),
        LogicalPlan::Join(join) => push_into_join(join, terms),
        plan => {
            let schema = Arc::clone(plan.schema());
            let projected = if let LogicalPlan::Projection(projection) = &plan { &projection.expr[..] } else { &[] };
            let projected = projected.to_vec();
            let mut kept = Vec::new();
            // The inputs of a UNION all keep the same terms.
            let plan = map_inputs(plan, |_, input| {
                let below = |column: &Column| {
                    let place = schema.maybe_index_of_column(column)?;
                    match projected.get(place) {
                        Some(expr) => (is_self_contained(expr) && !expr.is_volatile()).then(|| expr.clone().unalias()),
                        None => Some(Expr::Column(input.schema().qualified_field(place).into())),
                    }
                };
                let moved;
                (moved, kept) = split(&terms, &below)?;
                push(input, moved)
            })?;
            filter(plan, kept)
        }
    }
}

fn filter(plan: LogicalPlan, terms: Vec<Term>) -> Result<LogicalPlan> {
    match conjunction(terms.into_iter().filter(|term| term.is_required).map(|term| term.expr)) {
        Some(condition) => Ok(LogicalPlan::Filter(Filter::try_new(resolve(condition, &plan)?, Arc::new(plan))?)),
        None => Ok(plan),
    }
}

fn push_into_join(mut join: Join, mut terms: Vec<Term>) -> Result<LogicalPlan> {
    for is_left in [true, false] {
        let side = if is_left { &mut join.left } else { &mut join.right };
        let (mut moved, kept) = split(&terms, &in_schema(side.schema()))?;
        if !any_searches(&moved) {
            continue;
        }
        // What the join becomes without the rows that pad this side with NULLs.
        let unpadded = match (join.join_type, is_left) {
            (JoinType::Left, false) | (JoinType::Right, true) => JoinType::Inner,
            (JoinType::Full, true) => JoinType::Left,
            (JoinType::Full, false) => JoinType::Right,
            (other, _) => other,
        };
        if unpadded == join.join_type || moved.iter().any(|term| rejects_nulls(&term.expr, true)) {
            (join.join_type, terms) = (unpadded, kept);
        } else {
            // Taking rows from this side would add padded ones that might pass, so only score them.
            let scoring = conjunction(moved.into_iter().map(|term| term.expr));
            moved = scoring.map(|expr| Term { expr: expr.or(lit(true)), is_required: false }).into_iter().collect();
        }
        *side = Arc::new(push(side.as_ref().clone(), moved)?);
    }
    filter(LogicalPlan::Join(join), terms)
}

/// Whether the search predicates alone keep `expr` from being `wanted` when every column is NULL.
fn rejects_nulls(expr: &Expr, wanted: bool) -> bool {
    match (Logic::of(expr, wanted), wanted) {
        (Logic::All(operands), true) | (Logic::Any(operands), false) => {
            operands.into_iter().any(|operand| rejects_nulls(operand, wanted))
        }
        (Logic::All(operands) | Logic::Any(operands), _) => {
            operands.into_iter().all(|operand| rejects_nulls(operand, wanted))
        }
        (Logic::Not(operand), _) => rejects_nulls(operand, !wanted),
        (Logic::Predicate(_, arguments), _) => column_of(&arguments[0]).is_some(),
        (Logic::Other, _) => false,
    }
}

fn bind_to_scan(plan: LogicalPlan, terms: Vec<Term>) -> Result<LogicalPlan> {
    // A scan that is searched already takes its scores from that search: an outer query only filters.
    let Some((scan, provider)) = our_scan(&plan).filter(|(_, provider)| !provider.is_searched) else {
        return filter(plan, terms);
    };
    let layout = provider.layout();
    let stored = |column: &Column| Some(Expr::Column(column.clone())).filter(|expr| layout.stores_columns_of(expr));
    let (moved, kept) = split(&terms, &stored)?;
    let moved = moved.into_iter().map(|term| resolve(term.expr, &plan)).collect::<Result<Vec<_>>>()?;
    if !moved.iter().any(|expr| has_predicate(expr, true, is_indexed)) {
        return filter(plan, terms);
    }
    let mut provider = provider.clone();
    provider.is_searched = true;
    let mut scan = with_provider(scan, provider);
    scan.filters.push(Connective::All.of(moved.iter().map(|expr| freeze(expr, true)).collect()));
    filter(LogicalPlan::TableScan(scan), kept)
}

/// Whether the index of a resolved predicate's column can answer it.
fn is_indexed(function: &SearchFunction, arguments: &[Expr]) -> bool {
    function.index.is_some() && arguments[1..].iter().all(is_constant)
}

/// Hides the logic around the search predicates from the optimizer, and leaves it the other leaves.
fn freeze(expr: &Expr, wanted: bool) -> Expr {
    let freeze_all = |operands: Vec<&Expr>| operands.into_iter().map(|operand| freeze(operand, wanted)).collect();
    match Logic::of(expr, wanted) {
        _ if !has_predicate(expr, wanted, is_indexed) => expr.clone(),
        Logic::All(operands) => Connective::All.of(freeze_all(operands)),
        Logic::Any(operands) => Connective::Any.of(freeze_all(operands)),
        Logic::Not(operand) => Connective::Not.of(vec![freeze(operand, !wanted)]),
        Logic::Predicate(..) | Logic::Other => expr.clone(),
    }
}

/// What a column is in some input of a node; `None` if that input does not have it.
type Below<'a> = &'a dyn Fn(&Column) -> Option<Expr>;

fn in_schema(schema: &DFSchema) -> impl Fn(&Column) -> Option<Expr> {
    |column| schema.maybe_index_of_column(column).map(|_| Expr::Column(column.clone()))
}

/// The terms that move into an input, and those that must still be applied above it.
fn split(terms: &[Term], below: Below<'_>) -> Result<(Vec<Term>, Vec<Term>)> {
    let (mut moved, mut kept) = (Vec::new(), Vec::new());
    for term in terms {
        let mut is_whole = true;
        let expr = weaken(&term.expr, true, below, &mut is_whole)?;
        if is_whole || searches(&expr, true) {
            moved.push(Term { expr, is_required: term.is_required && is_whole });
        }
        if !is_whole {
            kept.push(term.clone());
        }
    }
    Ok((moved, kept))
}

/// `expr` in terms of an input. A leaf that the input cannot evaluate is taken to be `wanted`, and clears `is_whole`.
fn weaken(expr: &Expr, wanted: bool, below: Below<'_>, is_whole: &mut bool) -> Result<Expr> {
    let mut weaken_all = |operands: Vec<&Expr>| {
        operands.into_iter().map(|operand| weaken(operand, wanted, below, is_whole)).collect::<Result<Vec<_>>>()
    };
    let is_movable = match Logic::of(expr, wanted) {
        _ if !searches(expr, wanted) => is_plain(expr),
        Logic::All(operands) => return Ok(conjunction(weaken_all(operands)?).unwrap_or(lit(true))),
        Logic::Any(operands) => return Ok(disjunction(weaken_all(operands)?).unwrap_or(lit(false))),
        Logic::Not(operand) => return Ok(weaken(operand, !wanted, below, is_whole)?.not()),
        Logic::Predicate(_, arguments) => {
            is_plain(&arguments[0]) && arguments[1..].iter().all(|argument| is_constant(argument) || is_plain(argument))
        }
        Logic::Other => false,
    };
    if !is_movable || !expr.column_refs().into_iter().all(|column| below(column).is_some()) {
        *is_whole = false;
        return Ok(lit(wanted));
    }
    let replace = |expr: Expr| Ok(expr.try_as_col().and_then(below).map_or(Transformed::no(expr), Transformed::yes));
    expr.clone().transform_up(replace).data()
}

fn is_plain(expr: &Expr) -> bool {
    is_self_contained(expr) && !expr.is_volatile()
}
