//! From a statement to its logical plan.

use datafusion::common::{DataFusionError, Result, SchemaError, plan_datafusion_err};
use datafusion::execution::SessionState;
use datafusion::logical_expr::LogicalPlan;
use datafusion::sql::parser::Statement;

use super::columns::{ScoreInStar, resolve};
use super::tables::Tables;

/// Plans the statement, on a copy of the session's state that is the statement's own.
///
/// `*` has `score` in the SELECTs that search. Two kinds of statement are errors under that rule,
/// yet can mean only one thing, so they are planned a second time under another.
pub(super) async fn plan(
    statement: Statement,
    sql: &str,
    tables: &Tables,
    state: &mut SessionState,
) -> Result<LogicalPlan> {
    let original = sql.contains('*').then(|| statement.clone());
    let error = match plan_with(statement, ScoreInStar::WhereSearched, tables, state).await {
        Ok(plan) => return Ok(plan),
        Err(error) => error,
    };
    let other_rule = if lacks_score(&error) {
        Some(ScoreInStar::AlsoInSubqueries)
    } else {
        error.to_string().contains("Column count doesn't match").then_some(ScoreInStar::NotOutermost)
    };
    if let (Some(statement), Some(rule)) = (original, other_rule)
        && let Ok(plan) = plan_with(statement, rule, tables, state).await
    {
        return Ok(plan);
    }
    Err(explained(error, tables))
}

async fn plan_with(
    mut statement: Statement,
    rule: ScoreInStar,
    tables: &Tables,
    state: &mut SessionState,
) -> Result<LogicalPlan> {
    resolve(&mut statement, rule, tables, state)?;
    state.statement_to_plan(statement).await
}

fn lacks_score(error: &DataFusionError) -> bool {
    let DataFusionError::SchemaError(error, _) = error.find_root() else { return false };
    matches!(error.as_ref(), SchemaError::FieldNotFound { field, .. } if field.name.trim_start_matches('_') == "score")
}

fn explained(error: DataFusionError, tables: &Tables) -> DataFusionError {
    let message = error.to_string();
    if let Some(path) = tables.missing_paths.iter().find(|path| message.contains(&format!("{path}' not found"))) {
        return plan_datafusion_err!(
            "table '{path}' not found: it is no superfile table, and no .parquet, .csv or .json file"
        );
    }
    if lacks_score(&error) {
        return error.context(
            "only a superfile table has score, so load any other into one first; a view has score only if it \
             searches, or selects it as in SELECT *, score",
        );
    }
    error
}
