//! What one SELECT says about the columns that we add: which it names, and which tables it searches.

use std::ops::ControlFlow;

use datafusion::execution::SessionState;
use datafusion::sql::sqlparser::ast::{
    BinaryOperator, ExcludeSelectItem, Expr, FunctionArg, FunctionArgExpr, FunctionArguments, Ident, JoinConstraint,
    JoinOperator, Query, UnaryOperator, Visit, Visitor, WildcardAdditionalOptions,
};

use super::upkeep::normalized;

/// A column as the statement names it.
#[derive(Debug)]
pub(super) struct Mention {
    pub(super) qualifier: Option<String>,
    pub(super) column: String,
}

impl Mention {
    pub(super) fn of(expr: &Expr, state: &SessionState) -> Option<Self> {
        match expr {
            Expr::Identifier(column) => Some(Self::new(None, column, state)),
            Expr::CompoundIdentifier(parts) => match &parts[..] {
                [.., qualifier, column] => Some(Self::new(Some(qualifier), column, state)),
                _ => None,
            },
            Expr::Nested(inner) => Self::of(inner, state),
            _ => None,
        }
    }

    pub(super) fn new(qualifier: Option<&Ident>, column: &Ident, state: &SessionState) -> Self {
        Self { qualifier: qualifier.map(|name| normalized(name, state)), column: normalized(column, state) }
    }

    /// Whether this could mean a column of the FROM item with this name.
    pub(super) fn may_belong_to(&self, relation: &str) -> bool {
        self.qualifier.as_ref().is_none_or(|qualifier| qualifier == relation)
    }
}

/// Every name within `node` that could be a `score` or row id of its own FROM items. In a subquery
/// only a qualified name counts, since a bare one is taken to be the subquery's own.
pub(super) fn added_columns_in(node: &impl Visit, state: &SessionState) -> Vec<Mention> {
    struct Collector<'a> {
        state: &'a SessionState,
        depth: usize,
        found: Vec<Mention>,
    }
    impl Visitor for Collector<'_> {
        type Break = std::convert::Infallible;

        fn pre_visit_query(&mut self, _: &Query) -> ControlFlow<Self::Break> {
            self.depth += 1;
            ControlFlow::Continue(())
        }

        fn post_visit_query(&mut self, _: &Query) -> ControlFlow<Self::Break> {
            self.depth -= 1;
            ControlFlow::Continue(())
        }

        fn pre_visit_expr(&mut self, expr: &Expr) -> ControlFlow<Self::Break> {
            self.found.extend(Mention::of(expr, self.state).filter(|mention| {
                (mention.column.ends_with("score") || mention.column.ends_with("_id"))
                    && (self.depth == 0 || mention.qualifier.is_some())
            }));
            ControlFlow::Continue(())
        }
    }
    let mut collector = Collector { state, depth: 0, found: Vec::new() };
    let ControlFlow::Continue(()) = node.visit(&mut collector);
    collector.found
}

/// The columns that the conditions search, through AND, OR and NOT. Anywhere deeper, a search
/// predicate is only a function of the row, and gives no score.
pub(super) fn searched_columns(mut conditions: Vec<&Expr>, state: &SessionState) -> Vec<Mention> {
    let mut searched = Vec::new();
    while let Some(condition) = conditions.pop() {
        match condition {
            Expr::BinaryOp { left, op: BinaryOperator::And | BinaryOperator::Or | BinaryOperator::Eq, right } => {
                conditions.extend([&**left, &**right]);
            }
            Expr::Nested(inner) | Expr::IsTrue(inner) | Expr::UnaryOp { op: UnaryOperator::Not, expr: inner } => {
                conditions.push(inner);
            }
            Expr::Function(call) => {
                let name = call.name.to_string();
                if ["bm25_match", "knn"].iter().any(|search| name.eq_ignore_ascii_case(search))
                    && let FunctionArguments::List(arguments) = &call.args
                    && let Some(
                        FunctionArg::Unnamed(first)
                        | FunctionArg::Named { arg: first, .. }
                        | FunctionArg::ExprNamed { arg: first, .. },
                    ) = arguments.args.first()
                    && let FunctionArgExpr::Expr(column) = first
                {
                    searched.extend(Mention::of(column, state));
                }
            }
            _ => {}
        }
    }
    searched
}

pub(super) fn join_constraint(join: &JoinOperator) -> Option<&JoinConstraint> {
    use JoinOperator::*;
    match join {
        Join(on) | Inner(on) | Left(on) | LeftOuter(on) | Right(on) | RightOuter(on) | FullOuter(on) | Semi(on)
        | LeftSemi(on) | RightSemi(on) | Anti(on) | LeftAnti(on) | RightAnti(on) => Some(on),
        _ => None,
    }
}

/// The columns that a `*` leaves out by EXCEPT or EXCLUDE.
pub(super) fn excluded_by(options: &WildcardAdditionalOptions) -> Vec<&Ident> {
    let excepted = options
        .opt_except
        .iter()
        .flat_map(|except| [&except.first_element].into_iter().chain(&except.additional_elements));
    let excluded = match &options.opt_exclude {
        Some(ExcludeSelectItem::Single(name)) => std::slice::from_ref(name),
        Some(ExcludeSelectItem::Multiple(names)) => names,
        None => &[],
    };
    excepted.chain(excluded.iter().filter_map(|name| name.0.last()?.as_ident())).collect()
}
