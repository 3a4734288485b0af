//! Lets EXECUTE take a vector such as `[0.5, 0]`.

use datafusion::common::{DFSchema, Result, ScalarValue};
use datafusion::logical_expr::Expr;
use datafusion::logical_expr::planner::{ExprPlanner, PlannerResult};

/// Gives one type to the numbers of an array literal, as the analyzer later would. DataFusion
/// evaluates EXECUTE's arguments without the analyzer, and panics on an array of mixed types.
#[derive(Debug)]
pub(super) struct UniformNumbers;

impl ExprPlanner for UniformNumbers {
    fn plan_array_literal(&self, mut items: Vec<Expr>, _: &DFSchema) -> Result<PlannerResult<Vec<Expr>>> {
        let is_float = |item: &Expr| matches!(item.as_literal(), Some(ScalarValue::Float64(_)));
        let is_integer = |item: &Expr| matches!(item.as_literal(), Some(ScalarValue::Int64(_)));
        if items.iter().any(is_float) && items.iter().all(|item| is_float(item) || is_integer(item)) {
            for item in &mut items {
                if let Expr::Literal(value @ ScalarValue::Int64(_), _) = item {
                    *value = value.cast_to(&arrow::datatypes::DataType::Float64)?;
                }
            }
        }
        Ok(PlannerResult::Original(items))
    }
}
