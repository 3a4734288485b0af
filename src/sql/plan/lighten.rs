//! Rewrites the two parts of a WHERE clause on a table that DataFusion is slow to analyze, before it does.

use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::common::{Result, ScalarValue};
use datafusion::config::ConfigOptions;
use datafusion::logical_expr::utils::split_binary_owned;
use datafusion::logical_expr::{BinaryExpr, Expr, LogicalPlan, Operator, binary_expr};
use datafusion::optimizer::AnalyzerRule;

use super::bind::{any_expression, any_node};
use super::lineage::our_scan;
use crate::sql::functions::{Kind, SearchFunction, vector_literal};

/// A chain of more ANDs or ORs than this is balanced.
const LONG_CHAIN: usize = 16;

/// Turns the `[0.1, ...]` of a `knn` into one value, whose numbers no rule then visits. Balances long
/// chains of AND or OR, whose type coercion would take quadratic time.
#[derive(Debug)]
pub(in crate::sql) struct LightenSearches;

impl AnalyzerRule for LightenSearches {
    fn name(&self) -> &str {
        "superfile_lighten_searches"
    }

    fn analyze(&self, plan: LogicalPlan, _: &ConfigOptions) -> Result<LogicalPlan> {
        // Only in a WHERE clause, where no column is named after the expression.
        let is_heavy = |plan: &LogicalPlan| {
            matches!(plan, LogicalPlan::Filter(_))
                && any_expression(plan, |expr| long_chain(expr).is_some() || listed_vector(expr).is_some())
                && any_node(plan, |plan| our_scan(plan).is_some()).unwrap_or(false)
        };
        if !any_node(&plan, is_heavy)? {
            return Ok(plan);
        }
        plan.transform_up_with_subqueries(|plan| match is_heavy(&plan) {
            true => plan.map_expressions(|expr| expr.transform_down(|expr| Ok(lighten(expr)))),
            false => Ok(Transformed::no(plan)),
        })
        .data()
    }
}

fn lighten(expr: Expr) -> Transformed<Expr> {
    match (long_chain(&expr), listed_vector(&expr), expr) {
        (Some(operator), _, chain) => Transformed::yes(balanced(split_binary_owned(chain, operator), operator)),
        (_, Some(numbers), Expr::ScalarFunction(mut call)) => {
            call.args[1] = vector_literal(numbers);
            Transformed::yes(Expr::ScalarFunction(call))
        }
        (.., expr) => Transformed::no(expr),
    }
}

fn long_chain(expr: &Expr) -> Option<Operator> {
    let Expr::BinaryExpr(BinaryExpr { op: operator @ (Operator::And | Operator::Or), .. }) = expr else { return None };
    let mut links = std::iter::successors(Some(expr), |link| match link {
        Expr::BinaryExpr(BinaryExpr { left, op, .. }) if op == operator => Some(left),
        _ => None,
    });
    links.nth(LONG_CHAIN).map(|_| *operator)
}

/// Keeps the operands in their order. There must be one at least.
fn balanced(mut operands: Vec<Expr>, operator: Operator) -> Expr {
    if operands.len() == 1 {
        return operands.remove(0);
    }
    let right = operands.split_off(operands.len() / 2);
    binary_expr(balanced(operands, operator), operator, balanced(right, operator))
}

/// The numbers, if `expr` is a `knn` whose vector is a list of literals.
fn listed_vector(expr: &Expr) -> Option<Vec<f64>> {
    let (function, [_, Expr::ScalarFunction(list), ..]) = SearchFunction::of(expr)? else { return None };
    let number = |item: &Expr| match *item.as_literal()? {
        ScalarValue::Float64(number) => number,
        ScalarValue::Int64(number) => number.map(|number| number as f64),
        _ => None,
    };
    (function.kind == Kind::Knn && list.name() == "make_array").then(|| list.args.iter().map(number).collect())?
}
