//! The one look that we get at a host's whole plan. Its own nodes show only their names and properties.

use std::sync::Arc;

use arrow::datatypes::Field;
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::common::{Result, not_impl_err, plan_err};
use datafusion::config::ConfigOptions;
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_plan::ExecutionPlan;

use super::calls::{Call, forget_all};
use super::exec::{GuestExec, Job};
use crate::sql::plan::refuse_worst_first;

/// Leaves the plan as it is.
#[derive(Debug)]
pub(super) struct CheckStatement;

impl PhysicalOptimizerRule for CheckStatement {
    fn optimize(&self, plan: Arc<dyn ExecutionPlan>, _: &ConfigOptions) -> Result<Arc<dyn ExecutionPlan>> {
        forget_all();
        let mut ours: Vec<GuestExec> = Vec::new();
        plan.apply(|node| {
            ours.extend(node.downcast_ref().cloned());
            check_join(node.as_ref())?;
            check_sort(node.as_ref()).map(|()| TreeNodeRecursion::Continue)
        })?;
        for (place, node) in ours.iter().enumerate() {
            match (ours[..place].iter().find(|other| other.table.is_same_table(&node.table)), &node.job) {
                (None, _) => {}
                (Some(GuestExec { job: Job::Scan(first), .. }), Job::Scan(scan)) => {
                    let shared = Arc::clone(&first.snapshot.lock());
                    *scan.snapshot.lock() = shared;
                }
                _ => {
                    return not_impl_err!(
                        "an INSERT that reads its own table must run again if another writer commits first, which this \
                         session cannot do: use superfile's own SQL"
                    );
                }
            }
        }
        Ok(plan)
    }

    fn name(&self) -> &str {
        "superfile_check_statement"
    }

    fn schema_check(&self) -> bool {
        false
    }
}

/// From `a.x = b.y` and a search of `a.x`, the host infers the same search of `b.y`, whose analyzer may be another.
fn check_join(join: &dyn ExecutionPlan) -> Result<()> {
    let children = join.children();
    let ([left, right], true) = (&children[..], join.name().contains("Join")) else { return Ok(()) };
    let on_the_left = calls_beneath(left.as_ref());
    if calls_beneath(right.as_ref()).iter().any(|call| on_the_left.contains(call)) {
        return plan_err!(
            "this session applies one search to both sides of a join, as it does when the searched column is the \
             join's key: search in a subquery and join that, or use superfile's own SQL"
        );
    }
    Ok(())
}

fn calls_beneath(node: &dyn ExecutionPlan) -> Vec<Call> {
    match node.downcast_ref() {
        Some(GuestExec { job: Job::Scan(scan), .. }) => scan.calls.clone(),
        _ => node.children().into_iter().flat_map(|child| calls_beneath(child.as_ref())).collect(),
    }
}

/// Fails if this node sorts by a score to take the worst rows, or by one that no search has given.
fn check_sort(sort: &dyn ExecutionPlan) -> Result<()> {
    let key = sort.properties().output_ordering().filter(|_| sort.name().starts_with("SortExec")).map(|it| it.first());
    let Some(key) = key.filter(|key| key.expr.children().is_empty()) else { return Ok(()) };
    let (Ok(field), [input]) = (key.expr.return_field(&sort.schema()), &sort.children()[..]) else { return Ok(()) };
    let sources = sources_of(&field, input.as_ref(), false);
    if key.options.descending && sort.name().contains("TopK") && sources.contains(&(true, false)) {
        return refuse_worst_first(field.name());
    }
    if !sources.is_empty() && sources.iter().all(|&(searches, _)| !searches) {
        return plan_err!(
            "this query sorts by {}, but no search reached the table: in this session, bm25_match or knn works only \
             in a WHERE condition on one superfile table",
            field.name()
        );
    }
    Ok(())
}

/// For each scan that returns such a score: whether it searches, and whether a limit has cut its rows.
fn sources_of(score: &Field, node: &dyn ExecutionPlan, is_cut: bool) -> Vec<(bool, bool)> {
    if let Some(GuestExec { job: Job::Scan(scan), .. }) = node.downcast_ref() {
        let returns_it = scan.score.as_ref().is_some_and(|own| own.metadata() == score.metadata());
        return Vec::from_iter(
            returns_it.then(|| (node.properties().output_ordering().is_some(), is_cut || scan.is_cut)),
        );
    }
    let is_cut = is_cut || node.name().contains("Limit") || node.name().contains("TopK");
    node.children().into_iter().flat_map(|child| sources_of(score, child.as_ref(), is_cut)).collect()
}
