//! Adds `score` to a table where it is read. The catalog's table lacks it, so INSERT needs no value for it.
//!
//! This planner is asked last, so it also refuses the clauses that DataFusion would parse and then ignore.

use std::sync::Arc;

use datafusion::common::{Result, TableReference, not_impl_err, plan_err};
use datafusion::logical_expr::planner::{PlannedRelation, RelationPlanner, RelationPlannerContext, RelationPlanning};
use datafusion::logical_expr::{LogicalPlan, LogicalPlanBuilder, TableSource};
use datafusion::prelude::{DataFrame, SessionContext};
use datafusion::sql::sqlparser::ast::{Expr, Ident, TableFactor};

use super::SuperfileProvider;
use super::plan::any_node;

/// The hint on a relation that we have handed back to DataFusion.
const SEEN: &str = "superfile: seen";

#[derive(Debug)]
pub(super) struct AddScore;

impl RelationPlanner for AddScore {
    fn plan_relation(
        &self,
        mut relation: TableFactor,
        context: &mut dyn RelationPlannerContext,
    ) -> Result<RelationPlanning> {
        let ignored = ignored_clause(&relation);
        let TableFactor::Table { name, alias, args: None, with_hints, .. } = &mut relation else {
            return Ok(RelationPlanning::Original(Box::new(relation)));
        };
        let is_seen = with_hints.pop_if(|hint| matches!(hint, Expr::Identifier(hint) if hint.value == SEEN)).is_some();
        let source = context.context_provider().get_table_source(context.object_name_to_table_reference(name.clone())?);
        if let (Some(clause), Ok(source)) = (ignored, &source)
            && reads_superfile(source)?
        {
            return not_impl_err!("{name}: {clause}");
        }
        let Some(provider) = source.as_ref().ok().and_then(SuperfileProvider::of).filter(|_| !is_seen) else {
            return Ok(RelationPlanning::Original(Box::new(relation)));
        };
        provider.refresh();

        // Only DataFusion knows whether a CTE hides the table.
        let alias = alias.take();
        with_hints.push(Expr::Identifier(Ident::new(SEEN)));
        let mut plan = context.plan(relation)?;
        let renames_all = |columns| alias.as_ref().is_some_and(|alias| alias.columns.len() == columns);
        if let LogicalPlan::TableScan(scan) = &plan
            && SuperfileProvider::of(&scan.source).is_some_and(|found| std::ptr::eq(found, provider))
            && !renames_all(plan.schema().fields().len())
        {
            let scored = provider.with_score(true).into_source();
            plan = LogicalPlanBuilder::scan(scan.table_name.clone(), scored, None)?.build()?;
        }
        Ok(RelationPlanning::Planned(Box::new(PlannedRelation::new(plan, alias))))
    }
}

/// Why a FROM item cannot be read as it is written, if it picks rows by a clause that DataFusion ignores.
pub(super) fn ignored_clause(relation: &TableFactor) -> Option<&'static str> {
    match relation {
        TableFactor::Table { version: Some(_), .. } => Some(
            "earlier versions are read with VERSION AS OF and a number, through SuperfileContext::sql or the \
             superfile shell",
        ),
        TableFactor::Table { sample: Some(_), .. } => {
            Some("TABLESAMPLE is not supported; write a condition such as WHERE random() < 0.1")
        }
        TableFactor::Table { partitions, .. } if !partitions.is_empty() => Some("a superfile table has no PARTITION"),
        _ => None,
    }
}

/// Whether this is a superfile table, or a view of one.
fn reads_superfile(source: &Arc<dyn TableSource>) -> Result<bool> {
    let is_ours = |plan: &LogicalPlan| matches!(plan, LogicalPlan::TableScan(scan) if SuperfileProvider::of(&scan.source).is_some());
    source.get_logical_plan().map_or(Ok(SuperfileProvider::of(source).is_some()), |view| any_node(&view, is_ours))
}

/// The DataFrame of a registered superfile table, with `score` after its own columns.
///
/// Search it with [`bm25_match`](crate::bm25_match) and [`knn`](crate::knn). Each call of `filter`
/// is one WHERE clause.
///
/// ```no_run
/// # use datafusion::prelude::*;
/// # async fn search(session: &SessionContext) -> datafusion::error::Result<()> {
/// use datafusion_superfile::{Mode, bm25_match, scored_table};
///
/// let docs = scored_table(session, "docs").await?;
/// let found = docs.filter(bm25_match(col("body"), lit("disk full"), Mode::Any))?;
/// found.sort_by(vec![col("score")])?.limit(0, Some(10))?.show().await
/// # }
/// ```
pub async fn scored_table(session: &SessionContext, name: impl Into<TableReference>) -> Result<DataFrame> {
    let name = name.into();
    let provider = session.table_provider(name.clone()).await?;
    let Some(provider) = Arc::as_ref(&provider).downcast_ref::<SuperfileProvider>() else {
        return plan_err!("'{name}' is not a superfile table");
    };
    provider.table().snapshot().await?;
    let scan = LogicalPlanBuilder::scan(name, provider.with_score(true).into_source(), None)?.build()?;
    Ok(DataFrame::new(session.state(), scan))
}
