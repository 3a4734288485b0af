//! Picks the parts of a finished plan that run on the cluster.

use std::sync::Arc;

use datafusion::common::Result;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode, TreeNodeRecursion};
use datafusion::config::ConfigOptions;
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_plan::aggregates::AggregateExec;
use datafusion::physical_plan::coop::CooperativeExec;
use datafusion::physical_plan::empty::EmptyExec;
use datafusion::physical_plan::filter::FilterExec;
use datafusion::physical_plan::joins::{HashJoinExec, PartitionMode};
use datafusion::physical_plan::limit::LocalLimitExec;
use datafusion::physical_plan::projection::ProjectionExec;
use datafusion::physical_plan::repartition::RepartitionExec;
use datafusion::physical_plan::sorts::sort::SortExec;
use datafusion::physical_plan::unnest::UnnestExec;
use datafusion::physical_plan::{ExecutionPlan, ExecutionPlanProperties, Partitioning};

use super::Cluster;
use super::gather::GatherExec;
use crate::sql::scan::{ScanWork, is_of_table, parquet_scan};
use crate::sql::search::SearchExec;
use crate::sql::write::WriteExec;

pub(super) const NAME: &str = "superfile_distribute";

type Plan = Arc<dyn ExecutionPlan>;

#[derive(Debug)]
pub(super) struct Distribute(pub(super) Arc<dyn Cluster>);

impl PhysicalOptimizerRule for Distribute {
    fn optimize(&self, plan: Plan, options: &ConfigOptions) -> Result<Plan> {
        plan.transform_down(|plan| {
            let placed: Plan = if let Some(write) = plan.downcast_ref::<WriteExec>() {
                // What a write reads stays here unless the whole load goes, for the sake of the rows' order.
                Arc::new(write.on_cluster(&self.0, options)?)
            } else if plan.is::<GatherExec>() {
                plan
            } else if let Some(part) = self.sendable(&plan)? {
                GatherExec::replacing(part, &self.0)?
            } else if let Some(search) = plan.downcast_ref::<SearchExec>().filter(|search| !search.lists_all())
                && let Some(search) = search.on_cluster(&self.0)
            {
                Arc::new(search)
            } else {
                return Ok(Transformed::no(plan));
            };
            Ok(Transformed::new(placed, true, TreeNodeRecursion::Jump))
        })
        .data()
    }

    fn name(&self) -> &str {
        NAME
    }

    fn schema_check(&self) -> bool {
        true
    }
}

impl Distribute {
    /// The plan with its searches marked for the cluster, if all of it can run there and is worth it.
    fn sendable(&self, plan: &Plan) -> Result<Option<Plan>> {
        let shuffles = plan.exists(|node| Ok(node.is::<RepartitionExec>() && is_by_hash(node)))?;
        // A shuffle is one more round of tasks. A large join earns that; groups are as well merged here.
        let is_worthwhile = !plan.is::<RepartitionExec>()
            && !plan.schema().fields().is_empty()
            && (!shuffles || plan.exists(|node| Ok(node.is::<HashJoinExec>()))?);
        // One sort must be able to restore the order of the gathered rows.
        if !is_worthwhile
            || plan.equivalence_properties().oeq_class().len() > 1
            || plan.exists(|node| Ok(!can_follow(node)))?
        {
            return Ok(None);
        }
        let mut leaves_can_go = true;
        let marked = Arc::clone(plan).transform_up(|node| {
            if let Some(search) = node.downcast_ref::<SearchExec>() {
                match search.on_cluster(&self.0) {
                    Some(search) => return Ok(Transformed::yes(Arc::new(search) as Plan)),
                    None => leaves_can_go = false,
                }
            }
            leaves_can_go &= parquet_scan(&node).is_none_or(|scan| ScanWork::can_send(scan, &*self.0));
            Ok(Transformed::no(node))
        })?;
        Ok((leaves_can_go && self.0.accepts(without_leaves(plan)?)).then_some(marked.data))
    }
}

fn is_by_hash(plan: &Plan) -> bool {
    matches!(plan.output_partitioning(), Partitioning::Hash(..))
}

/// Whether the node gives the same rows when each of its partitions runs in a process of its own.
fn can_follow(node: &Plan) -> bool {
    if let Some(search) = node.downcast_ref::<SearchExec>() {
        search.lists_all()
    } else if let Some(scan) = parquet_scan(node) {
        // Other files may lie on the client's own disk.
        is_of_table(scan)
    } else if let Some(join) = node.downcast_ref::<HashJoinExec>() {
        // A join with a small side stays, where it can narrow the other to its keys.
        *join.partition_mode() == PartitionMode::Partitioned && !join.null_aware
    } else if node.is::<RepartitionExec>() {
        let only_balances = matches!(node.output_partitioning(), Partitioning::RoundRobinBatch(_));
        (only_balances || is_by_hash(node)) && node.output_ordering().is_none()
    } else if node.is::<SortExec>() {
        node.fetch().is_some()
    } else {
        node.is::<ProjectionExec>()
            || node.is::<FilterExec>()
            || node.is::<AggregateExec>()
            || node.is::<LocalLimitExec>()
            || node.is::<UnnestExec>()
            || node.is::<CooperativeExec>()
    }
}

/// The operators alone, to test whether they can be encoded.
fn without_leaves(plan: &Plan) -> Result<Plan> {
    let empty = |node: Plan| match node.children().is_empty() {
        true => Ok(Transformed::yes(Arc::new(EmptyExec::new(node.schema())) as Plan)),
        false => Ok(Transformed::no(node)),
    };
    Arc::clone(plan).transform_up(empty).data()
}
