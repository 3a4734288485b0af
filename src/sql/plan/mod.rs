//! Rewrites of logical plans: [`bind`] before the optimizer, and [`Planner`] after it.

mod bind;
mod group;
mod late;
mod lighten;
mod lineage;
mod order;
mod push;
mod refusal;

use std::sync::Arc;

use arrow::datatypes::{DataType, Field};
use async_trait::async_trait;
use datafusion::catalog::Session;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode, TreeNodeRecursion};
use datafusion::common::{Result, ScalarValue, exec_err};
use datafusion::execution::context::QueryPlanner;
use datafusion::logical_expr::utils::split_conjunction;
use datafusion::logical_expr::{Aggregate, Expr, LogicalPlan, Projection, Subquery, TableScanBuilder, lit};
use datafusion::physical_plan::{ExecutionPlan, execute_stream};
use futures::TryStreamExt;
use futures::future::try_join_all;

pub(super) use bind::{BindSearches, any_node, resolve};
pub(super) use lighten::LightenSearches;
use lineage::{our_scan, searched_scan, with_provider};
pub(super) use order::{has_later_filters, refuse_worst_first, score_order};
pub(super) use refusal::{NoScore, check_score};

use super::config::SuperfileOptions;
use super::functions::{contains, needs_the_plan};
use super::layout::Output;
use super::search::Cut;
use crate::{Snapshot, Table};

/// Finishes an optimized plan, and hands it to the planner that the session had.
#[derive(Debug)]
pub(super) struct Planner {
    host: Arc<dyn QueryPlanner + Send + Sync>,
}

#[async_trait]
impl QueryPlanner for Planner {
    async fn create_physical_plan(&self, plan: &LogicalPlan, session: &dyn Session) -> Result<Arc<dyn ExecutionPlan>> {
        let (mut tables, mut is_searched) = (Vec::<&Table>::new(), false);
        let (mut providers, mut has_groups) = (Vec::new(), false);
        plan.apply_with_subqueries(|plan| {
            providers.extend(our_scan(plan).map(|(_, provider)| provider.clone()));
            has_groups |= matches!(plan, LogicalPlan::Aggregate(aggregate) if !aggregate.group_expr.is_empty());
            Ok(TreeNodeRecursion::Continue)
        })?;
        if providers.is_empty() {
            return self.host.create_physical_plan(plan, session).await;
        }
        for provider in &providers {
            is_searched |= provider.is_searched;
            if !provider.is_pinned() && !tables.iter().any(|table| table.is_same_table(provider.table())) {
                tables.push(provider.table());
            }
        }
        let options = SuperfileOptions::of(session.config_options());
        let snapshots = tables.into_iter().map(|table| async move { options.for_reading(table).snapshot().await });
        let snapshots = try_join_all(snapshots.collect::<Vec<_>>()).await?;

        let mut plan = plan.clone().transform_up_with_subqueries(|plan| pin(plan, &snapshots))?.data;
        if has_groups && session.config_options().execution.parquet.schema_force_view_types {
            plan = plan.transform_up_with_subqueries(with_viewed_keys)?.data;
        }
        if is_searched {
            plan = self.evaluate_subqueries(plan, session).await?;
            plan = finish(plan, &order::Rewriter::new(session.config_options()))?;
        }
        self.host.create_physical_plan(&plan, session).await
    }
}

impl Planner {
    pub(super) fn around(host: Arc<dyn QueryPlanner + Send + Sync>) -> Self {
        Self { host }
    }

    /// Runs the scalar subqueries in the filters of searches, and puts their values in their place.
    async fn evaluate_subqueries(&self, plan: LogicalPlan, session: &dyn Session) -> Result<LogicalPlan> {
        let mut values: Vec<(Subquery, Option<ScalarValue>)> = Vec::new();
        let plan = replace_subqueries(plan, &mut values)?;
        if values.is_empty() {
            return Ok(plan);
        }
        for (subquery, value) in &mut values {
            *value = Some(self.value_of(&subquery.subquery, session).await?);
        }
        replace_subqueries(plan, &mut values)
    }

    async fn value_of(&self, subquery: &LogicalPlan, session: &dyn Session) -> Result<ScalarValue> {
        let mut batches = execute_stream(self.create_physical_plan(subquery, session).await?, session.task_ctx())?;
        let mut value = None;
        while let Some(batch) = batches.try_next().await? {
            match (batch.num_rows(), &value) {
                (0, _) => {}
                (1, None) => value = Some(ScalarValue::try_from_array(batch.column(0), 0)?),
                _ => return exec_err!("Scalar subquery returned more than one row"),
            }
        }
        value.map_or_else(|| ScalarValue::try_new_null(subquery.schema().field(0).data_type()), Ok)
    }
}

/// Replaces the subqueries of searches that have a value in `values`, and adds the others to it.
fn replace_subqueries(plan: LogicalPlan, values: &mut Vec<(Subquery, Option<ScalarValue>)>) -> Result<LogicalPlan> {
    let mut replace = |expr: Expr| {
        let Expr::ScalarSubquery(subquery) = &expr else { return Ok(Transformed::no(expr)) };
        match values.iter().find(|(known, _)| known == subquery) {
            Some((_, Some(value))) => return Ok(Transformed::yes(lit(value.clone()))),
            Some(_) => {}
            None => values.push((subquery.clone(), None)),
        }
        Ok(Transformed::no(expr))
    };
    plan.transform_down_with_subqueries(|plan| match searched_scan(&plan) {
        // Searches within these subqueries are met when those are planned.
        Some(_) => plan
            .map_expressions(|filter| filter.transform_up(&mut replace))
            .map(|plan| Transformed { tnr: TreeNodeRecursion::Jump, ..plan }),
        None => Ok(Transformed::no(plan)),
    })
    .data()
}

/// Gives a scan its table's snapshot. Also moves into a search the conditions that the optimizer
/// kept from it for their scalar subqueries, so that nothing stands between it and a LIMIT.
pub(super) fn pin(plan: LogicalPlan, snapshots: &[Snapshot]) -> Result<Transformed<LogicalPlan>> {
    if let Some((scan, provider)) = our_scan(&plan).filter(|(_, provider)| !provider.is_pinned())
        && let Some(snapshot) = snapshots.iter().find(|snapshot| snapshot.table().is_same_table(provider.table()))
    {
        return Ok(Transformed::yes(LogicalPlan::TableScan(with_provider(scan, provider.pinned(snapshot.clone())))));
    }
    if let LogicalPlan::Filter(filter) = &plan
        && let Some((scan, _)) = searched_scan(&filter.input).filter(|(scan, _)| scan.fetch.is_none())
        && !contains(&filter.predicate, |expr| needs_the_plan(expr) || expr.is_volatile_node())
    {
        let mut scan = scan.clone();
        scan.filters.extend(split_conjunction(&filter.predicate).into_iter().cloned());
        return Ok(Transformed::yes(LogicalPlan::TableScan(scan)));
    }
    Ok(Transformed::no(plan))
}

fn with_viewed_keys(plan: LogicalPlan) -> Result<Transformed<LogicalPlan>> {
    let LogicalPlan::Aggregate(aggregate) = &plan else { return Ok(Transformed::no(plan)) };
    Ok(group::group_by_views(aggregate)?.map_or(Transformed::no(plan), Transformed::yes))
}

/// Moves sorts, limits and counts into the searches that can answer them.
fn finish(plan: LogicalPlan, rewriter: &order::Rewriter) -> Result<LogicalPlan> {
    // Subqueries that look alike are run once, and a provider's settings are no part of how a scan looks.
    let in_subquery = |subquery: LogicalPlan| {
        subquery.transform_up_with_subqueries(|plan| rewrite_node(plan, &rewriter.keeping_sorts()))
    };
    let plan = plan.transform_up(|plan| plan.map_subqueries(in_subquery))?.data;
    plan.transform_up(|plan| rewrite_node(plan, rewriter)).data()
}

fn rewrite_node(plan: LogicalPlan, rewriter: &order::Rewriter) -> Result<Transformed<LogicalPlan>> {
    let rewritten = match &plan {
        LogicalPlan::Sort(sort) => rewriter.sort(sort)?,
        LogicalPlan::Limit(limit) => order::sink_offset(limit)?,
        LogicalPlan::Aggregate(aggregate) => count_in_search(aggregate)?,
        _ => None,
    };
    Ok(rewritten.map_or(Transformed::no(plan), Transformed::yes))
}

/// The input whose rows this counts, if it is `count(*)` and nothing else.
pub(super) fn counted_input(aggregate: &Aggregate) -> Option<&LogicalPlan> {
    let ([], [count]) = (&aggregate.group_expr[..], &aggregate.aggr_expr[..]) else { return None };
    let Expr::AggregateFunction(count) = count.clone().unalias_nested().data else { return None };
    let counts_rows = matches!(&count.params.args[..], [Expr::Literal(value, _)] if !value.is_null());
    let mut input = aggregate.input.as_ref();
    while let LogicalPlan::SubqueryAlias(_) | LogicalPlan::Projection(_) = input {
        input = input.inputs()[0];
    }
    (count.func.name() == "count" && counts_rows && !count.params.distinct && count.params.filter.is_none())
        .then_some(input)
}

fn count_in_search(aggregate: &Aggregate) -> Result<Option<LogicalPlan>> {
    let Some((scan, provider)) = counted_input(aggregate).and_then(searched_scan) else { return Ok(None) };
    if scan.fetch.is_some() || provider.cut != Cut::All {
        return Ok(None);
    }
    let place = provider.layout().outputs.len();
    let field = Field::new(late::unused_name("count", provider), DataType::Int64, false);
    let mut provider = provider.with_outputs([(Output::Count, Arc::new(field))]);
    provider.cut = Cut::Count;
    let scan = TableScanBuilder::from(with_provider(scan, provider)).with_projection(Some(vec![place])).build()?;
    let count = Expr::Column(scan.projected_schema.qualified_field(0).into()).alias(aggregate.schema.field(0).name());
    let input = Arc::new(LogicalPlan::TableScan(scan));
    Ok(Some(LogicalPlan::Projection(Projection::try_new_with_schema(
        vec![count],
        input,
        Arc::clone(&aggregate.schema),
    )?)))
}
