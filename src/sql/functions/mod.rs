//! `bm25_match`, `knn`, `snippet` and `tokenize`, and the search table functions.
//!
//! The scalar functions work row by row. Planning tells each call which index settings its column
//! has, and takes those that an index can answer out of the plan.

mod arguments;
mod logic;
mod rows;
mod table;

use std::hash::{Hash, Hasher};
use std::sync::Arc;

use arrow::datatypes::DataType;
use datafusion::common::Result;
use datafusion::common::tree_node::TreeNode;
use datafusion::logical_expr::expr::ScalarFunction;
use datafusion::logical_expr::{
    ColumnarValue, Expr, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature, Volatility, lit,
};
use serde::{Deserialize, Serialize};

pub(super) use arguments::{boost_of, mode_of, text_of, vector_of};
pub(super) use logic::{Connective, Logic, column_of, has_predicate, is_fused, is_search, visit_predicates};
pub(super) use table::table_functions;

use crate::Mode;
use crate::format::IndexSettings;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(super) enum Kind {
    Match,
    Knn,
    Snippet,
    Tokenize,
}

impl Kind {
    pub(super) fn name(self) -> &'static str {
        match self {
            Self::Match => "bm25_match",
            Self::Knn => "knn",
            Self::Snippet => "snippet",
            Self::Tokenize => "tokenize",
        }
    }

    /// The names of the parameters, and how many are required.
    fn parameters(self) -> (&'static [&'static str], usize) {
        match self {
            Self::Match => (&["column", "query", "mode", "boost"], 2),
            Self::Knn => (&["column", "vector", "boost"], 2),
            Self::Snippet => (&["column", "query", "max_chars", "mode"], 2),
            Self::Tokenize => (&["text"], 1),
        }
    }

    /// Whether `index` is of the kind that this function uses.
    pub(super) fn uses(self, index: &IndexSettings) -> bool {
        matches!(index, IndexSettings::Vector(_)) == (self == Self::Knn)
    }

    fn udf(self) -> Arc<ScalarUDF> {
        self.udf_with(false, None)
    }

    /// The function with these fields of a [`SearchFunction`].
    pub(super) fn udf_with(self, is_resolved: bool, index: Option<IndexSettings>) -> Arc<ScalarUDF> {
        let (names, mut signature) = (self.parameters().0, Signature::user_defined(Volatility::Immutable));
        signature.parameter_names = Some(names.iter().map(ToString::to_string).collect());
        Arc::new(SearchFunction { kind: self, signature, is_resolved, index }.into())
    }

    fn call(self, arguments: Vec<Expr>) -> Expr {
        Expr::ScalarFunction(ScalarFunction::new_udf(self.udf(), arguments))
    }
}

#[derive(Clone, Debug, PartialEq)]
pub(super) struct SearchFunction {
    pub(super) kind: Kind,
    signature: Signature,
    /// Whether planning has met this call. Only a call that it has not met can start a search, so
    /// the copies that the optimizer makes never do.
    pub(super) is_resolved: bool,
    /// The index of the column that the first argument comes from.
    pub(super) index: Option<IndexSettings>,
}

impl SearchFunction {
    /// The function and its arguments, if `expr` calls one of ours.
    pub(super) fn of(expr: &Expr) -> Option<(&Self, &[Expr])> {
        let Expr::ScalarFunction(call) = expr else { return None };
        Some((call.func.inner().downcast_ref().filter(|_| !call.args.is_empty())?, &call.args))
    }

    pub(super) fn is_predicate(&self) -> bool {
        matches!(self.kind, Kind::Match | Kind::Knn)
    }

    pub(super) fn resolved(&self, index: Option<IndexSettings>) -> Arc<ScalarUDF> {
        let index = index.filter(|index| self.kind.uses(index));
        Arc::new(Self { is_resolved: true, index, ..self.clone() }.into())
    }

    /// The argument that holds a predicate's boost.
    pub(super) fn boost<'a, T>(&self, arguments: &'a [T]) -> Option<&'a T> {
        arguments.get(self.kind.parameters().0.len() - 1)
    }
}

/// Settings are checked, so they hold no NaN.
impl Eq for SearchFunction {}

impl Hash for SearchFunction {
    fn hash<H: Hasher>(&self, state: &mut H) {
        (self.kind, self.is_resolved).hash(state);
    }
}

impl ScalarUDFImpl for SearchFunction {
    fn name(&self) -> &str {
        self.kind.name()
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    /// Arguments keep their types, so that no cast comes between a predicate and its column.
    fn coerce_types(&self, types: &[DataType]) -> Result<Vec<DataType>> {
        Ok(types.to_vec())
    }

    fn return_type(&self, types: &[DataType]) -> Result<DataType> {
        arguments::check_types(self.kind, types)?;
        Ok(match self.kind {
            Kind::Match | Kind::Knn => DataType::Boolean,
            Kind::Snippet => DataType::Utf8,
            Kind::Tokenize => DataType::new_list(DataType::Utf8, true),
        })
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        rows::evaluate(self, &call).map(ColumnarValue::Array)
    }
}

pub(super) fn scalar_functions() -> [Arc<ScalarUDF>; 4] {
    [Kind::Match, Kind::Knn, Kind::Snippet, Kind::Tokenize].map(Kind::udf)
}

/// SQL's `bm25_match(column, query, mode)`, for a DataFrame's filter.
pub fn bm25_match(column: Expr, query: Expr, mode: Mode) -> Expr {
    Kind::Match.call(vec![column, query, lit(mode.to_string())])
}

/// SQL's `knn(column, vector)`, for a DataFrame's filter.
pub fn knn(column: Expr, vector: &[f32]) -> Expr {
    Kind::Knn.call(vec![column, vector_literal(vector.iter().map(|&number| number.into()).collect())])
}

pub(super) fn vector_literal(numbers: Vec<f64>) -> Expr {
    let numbers = Arc::new(arrow::array::Float64Array::from(numbers));
    lit(datafusion::common::utils::SingleRowListArrayBuilder::new(numbers).build_list_scalar())
}

/// Whether one row's columns are all that `expr` needs, to be evaluated on the spot.
pub(super) fn is_self_contained(expr: &Expr) -> bool {
    !contains(expr, |expr| matches!(expr, Expr::ScalarSubquery(_)) || needs_the_plan(expr))
}

/// Whether `expr` has one value for the whole statement. It may hold uncorrelated scalar subqueries.
pub(super) fn is_constant(expr: &Expr) -> bool {
    !contains(expr, |expr| matches!(expr, Expr::Column(_)) || needs_the_plan(expr) || expr.is_volatile_node())
}

/// Whether this one node needs other rows, or a plan node of its own. An uncorrelated scalar
/// subquery does not: its value can be put in its place.
pub(super) fn needs_the_plan(expr: &Expr) -> bool {
    match expr {
        Expr::Exists(_) | Expr::InSubquery(_) | Expr::SetComparison(_) | Expr::OuterReferenceColumn(..) => true,
        Expr::ScalarSubquery(subquery) => !subquery.outer_ref_columns.is_empty(),
        Expr::ScalarFunction(call) => call.func.as_async().is_some(),
        _ => false,
    }
}

pub(super) fn contains(expr: &Expr, is_wanted: impl Fn(&Expr) -> bool) -> bool {
    expr.exists(|expr| Ok(is_wanted(expr))).unwrap_or(false)
}
