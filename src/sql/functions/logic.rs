//! Sees a condition as a tree of AND, OR and NOT with search predicates among its leaves.

use std::sync::Arc;

use arrow::datatypes::DataType;
use datafusion::common::{Column, Result, ScalarValue, internal_err};
use datafusion::logical_expr::expr::ScalarFunction;
use datafusion::logical_expr::utils::split_binary;
use datafusion::logical_expr::{
    BinaryExpr, ColumnarValue, Expr, Operator, ScalarFunctionArgs, ScalarUDFImpl, Signature, TypeSignature, Volatility,
};

use super::{Kind, SearchFunction};

/// AND, OR or NOT within a bound search. The optimizer cannot see through these, which matters because
/// what is the same condition to it, such as `a` and `a OR (a AND b)`, is not the same score.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(in crate::sql) enum Connective {
    All,
    Any,
    Not,
}

impl Connective {
    pub(in crate::sql) fn of(self, operands: Vec<Expr>) -> Expr {
        Expr::ScalarFunction(ScalarFunction::new_udf(Arc::new(self.into()), operands))
    }
}

impl ScalarUDFImpl for Connective {
    fn name(&self) -> &str {
        match self {
            Self::All => "search_and",
            Self::Any => "search_or",
            Self::Not => "search_not",
        }
    }

    fn signature(&self) -> &Signature {
        static SIGNATURE: Signature = Signature {
            type_signature: TypeSignature::VariadicAny,
            volatility: Volatility::Immutable,
            parameter_names: None,
        };
        &SIGNATURE
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType> {
        Ok(DataType::Boolean)
    }

    fn invoke_with_args(&self, _: ScalarFunctionArgs) -> Result<ColumnarValue> {
        internal_err!("a bound search was moved out of its scan")
    }
}

/// Whether this filter of a scan is its bound search.
pub(in crate::sql) fn is_search(filter: &Expr) -> bool {
    matches!(filter, Expr::ScalarFunction(call) if call.func.inner().is::<Connective>())
}

/// The top of a condition.
pub(in crate::sql) enum Logic<'a> {
    All(Vec<&'a Expr>),
    Any(Vec<&'a Expr>),
    Not(&'a Expr),
    Predicate(&'a SearchFunction, &'a [Expr]),
    Other,
}

impl<'a> Logic<'a> {
    /// `wanted` is the value that `expr` must have for a row to be selected: false under an odd number of NOTs.
    pub(in crate::sql) fn of(expr: &'a Expr, wanted: bool) -> Self {
        let compared_with = |operand, value| if value { Self::All(vec![operand]) } else { Self::Not(operand) };
        match expr {
            Expr::BinaryExpr(BinaryExpr { op: Operator::And, .. }) => Self::All(split_binary(expr, Operator::And)),
            Expr::BinaryExpr(BinaryExpr { op: Operator::Or, .. }) => Self::Any(split_binary(expr, Operator::Or)),
            Expr::BinaryExpr(BinaryExpr { left, op: op @ (Operator::Eq | Operator::NotEq), right }) => {
                match (&**left, &**right) {
                    (operand, Expr::Literal(ScalarValue::Boolean(Some(value)), _))
                    | (Expr::Literal(ScalarValue::Boolean(Some(value)), _), operand) => {
                        compared_with(operand, *value == (*op == Operator::Eq))
                    }
                    _ => Self::Other,
                }
            }
            Expr::Not(operand) => Self::Not(operand),
            Expr::Alias(alias) => compared_with(&alias.expr, true),
            // These differ from their operands only in making NULL false, which selects the same rows.
            Expr::IsTrue(operand) if wanted => compared_with(operand, true),
            Expr::IsFalse(operand) if wanted => compared_with(operand, false),
            Expr::ScalarFunction(call) => match (call.func.inner().downcast_ref(), SearchFunction::of(expr)) {
                (Some(Connective::All), _) => Self::All(call.args.iter().collect()),
                (Some(Connective::Any), _) => Self::Any(call.args.iter().collect()),
                (Some(Connective::Not), _) => Self::Not(&call.args[0]),
                (_, Some((function, arguments))) if function.is_predicate() => Self::Predicate(function, arguments),
                _ => Self::Other,
            },
            _ => Self::Other,
        }
    }
}

/// Visits the search predicates among the leaves, left to right, each with the value that is wanted of it.
pub(in crate::sql) fn visit_predicates<'a>(
    expr: &'a Expr,
    wanted: bool,
    visit: &mut impl FnMut(&'a SearchFunction, &'a [Expr], bool),
) {
    match Logic::of(expr, wanted) {
        Logic::All(operands) | Logic::Any(operands) => {
            operands.into_iter().for_each(|operand| visit_predicates(operand, wanted, visit));
        }
        Logic::Not(operand) => visit_predicates(operand, !wanted, visit),
        Logic::Predicate(function, arguments) => visit(function, arguments, wanted),
        Logic::Other => {}
    }
}

/// Whether any search predicate among the leaves is one that `accept` accepts.
pub(in crate::sql) fn has_predicate(
    expr: &Expr,
    wanted: bool,
    accept: impl Fn(&SearchFunction, &[Expr]) -> bool,
) -> bool {
    let mut found = false;
    visit_predicates(expr, wanted, &mut |function, arguments, _| found = found || accept(function, arguments));
    found
}

/// Whether a bound search scores by ranks, which any further condition would change.
pub(in crate::sql) fn is_fused(search: &Expr) -> bool {
    let (mut sides, mut has_knn) = (0, false);
    visit_predicates(search, true, &mut |function, _, wanted| {
        if wanted && function.index.is_some() {
            sides += 1;
            has_knn |= function.kind == Kind::Knn;
        }
    });
    has_knn && sides > 1
}

/// The column that `expr` is, under aliases and casts to text, such as a UNION adds.
pub(in crate::sql) fn column_of(expr: &Expr) -> Option<&Column> {
    match expr {
        Expr::Column(column) => Some(column),
        Expr::Alias(alias) => column_of(&alias.expr),
        Expr::Cast(cast) if cast.field.data_type().is_string() => column_of(&cast.expr),
        _ => None,
    }
}
