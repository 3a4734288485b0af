//! MERGE INTO as a query: a join of target and source, and a CASE for each column.

use std::sync::Arc;

use arrow::datatypes::{DataType, Field, Schema};
use datafusion::common::{Column, JoinType, Result, ScalarValue, plan_err};
use datafusion::logical_expr::dml::{MergeIntoAction, MergeIntoClause, MergeIntoClauseKind, MergeIntoOp};
use datafusion::logical_expr::{Case, Expr, LogicalPlan, LogicalPlanBuilder, cast, ident, lit};

use super::lower::row_id_of;

/// True in every row of the source, so NULL where the join found none.
const IN_SOURCE: &str = "__superfile_in_source";
/// The number of the first WHEN clause that applies to a joined row.
const CLAUSE: &str = "__superfile_clause";

/// The rows that the merge writes or deletes: the columns of `schema`, the id of the target's row
/// (NULL for a new one), and whether the row exists afterwards. `target` is a scan with row ids.
pub(super) fn merged_rows(
    target: LogicalPlan,
    source: &Arc<LogicalPlan>,
    merge: &MergeIntoOp,
    schema: &Schema,
) -> Result<LogicalPlan> {
    let row_id = row_id_of(&target)?;
    let old_values = target.schema().columns();
    let has = |kind| merge.clauses.iter().any(|clause| clause.kind.canonical() == kind);
    let join_type = match (has(MergeIntoClauseKind::NotMatchedBySource), has(MergeIntoClauseKind::NotMatchedByTarget)) {
        (false, false) => JoinType::Inner,
        (true, false) => JoinType::Left,
        (false, true) => JoinType::Right,
        (true, true) => JoinType::Full,
    };
    let source = with_column(LogicalPlanBuilder::from(Arc::clone(source)), lit(true).alias(IN_SOURCE))?.build()?;
    let joined = LogicalPlanBuilder::from(target).join_on(source, join_type, [merge.on.clone()])?;

    let numbered = || merge.clauses.iter().zip(0i64..);
    let first_clause = case(numbered().map(|(clause, number)| (applies(clause, &row_id), lit(number))));
    let affected = with_column(joined, first_clause.alias(CLAUSE))?.filter(ident(CLAUSE).is_not_null())?;

    let mut columns = Vec::new();
    for (position, field) in schema.fields().iter().enumerate() {
        let data_type = match field.data_type() {
            // The load gives vectors their fixed size, as it does for INSERT.
            DataType::FixedSizeList(item, _) => DataType::List(Arc::clone(item)),
            other => other.clone(),
        };
        let values = numbered().map(|(clause, number)| {
            let value = new_value(clause, field, position, &old_values[position])?;
            Ok((ident(CLAUSE).eq(lit(number)), cast(value, data_type.clone())))
        });
        columns.push(case(values.collect::<Result<Vec<_>>>()?).alias(field.name()));
    }
    let deleting = numbered().filter(|(clause, _)| clause.action == MergeIntoAction::Delete);
    let remains = deleting.map(|(_, number)| ident(CLAUSE).not_eq(lit(number))).fold(lit(true), Expr::and);
    columns.extend([row_id, remains.alias("__superfile_remains")]);
    affected.project(columns)?.build()
}

fn with_column(plan: LogicalPlanBuilder, column: Expr) -> Result<LogicalPlanBuilder> {
    let columns: Vec<_> = plan.schema().columns().into_iter().map(Expr::Column).chain([column]).collect();
    plan.project(columns)
}

fn case(branches: impl IntoIterator<Item = (Expr, Expr)>) -> Expr {
    let branches = branches.into_iter().map(|(when, then)| (Box::new(when), Box::new(then)));
    Expr::Case(Case::new(None, branches.collect(), None))
}

fn applies(clause: &MergeIntoClause, row_id: &Expr) -> Expr {
    let kind = match clause.kind {
        MergeIntoClauseKind::Matched => row_id.clone().is_not_null().and(ident(IN_SOURCE).is_not_null()),
        MergeIntoClauseKind::NotMatched | MergeIntoClauseKind::NotMatchedByTarget => row_id.clone().is_null(),
        MergeIntoClauseKind::NotMatchedBySource => ident(IN_SOURCE).is_null(),
    };
    match &clause.predicate {
        // A CASE, since AND may evaluate the predicate on rows of another kind, where it could fail.
        Some(predicate) => case([(kind, predicate.clone())]),
        None => kind,
    }
}

fn new_value(clause: &MergeIntoClause, field: &Field, position: usize, old: &Column) -> Result<Expr> {
    let inserts = matches!(clause.action, MergeIntoAction::Insert { .. });
    if inserts != clause.kind.is_not_matched_by_target() {
        return plan_err!("in MERGE INTO, WHEN NOT MATCHED takes INSERT, and the other clauses UPDATE or DELETE");
    }
    let null = || lit(ScalarValue::Null);
    Ok(match &clause.action {
        MergeIntoAction::Update(assignments) => {
            let assigned = assignments.iter().find(|(column, _)| column == field.name());
            assigned.map_or_else(|| Expr::Column(old.clone()), |(_, value)| value.clone())
        }
        MergeIntoAction::Insert { columns, values } => {
            let listed = columns.iter().position(|column| column == field.name());
            let at = if columns.is_empty() { Some(position) } else { listed };
            at.and_then(|at| values.get(at)).cloned().unwrap_or_else(null)
        }
        MergeIntoAction::Delete => null(),
    })
}
