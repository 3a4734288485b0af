//! A [`Request`] as plain data, for another process.

use std::any::Any;
use std::sync::Arc;

use arrow::array::RecordBatch;
use datafusion::common::tree_node::TreeNode;
use datafusion::common::{Result, internal_datafusion_err};
use datafusion::datasource::memory::MemorySourceConfig;
use datafusion::datasource::source::DataSourceExec;
use datafusion::execution::TaskContext;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::empty::EmptyExec;
use datafusion::physical_plan::joins::HashTableLookupExpr;
use datafusion::physical_plan::projection::ProjectionExec;
use serde::{Deserialize, Serialize};

use super::Request;
use super::filter::ExprFilter;
use crate::format::FieldId;
use crate::sql::distribute::{Cluster, Pinned, PlanCodec};
use crate::sql::layout::Output;
use crate::{Condition, Search, Snapshot};

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct SentRequest {
    snapshot: Pinned,
    condition: SentCondition,
    recall: f32,
    fusion_depth: usize,
    is_fused: bool,
    later: Vec<SentFilter>,
}

#[derive(Clone, Serialize, Deserialize)]
enum SentCondition {
    Text {
        column: String,
        query: Option<String>,
        mode: String,
        boost: f32,
    },
    Knn {
        column: String,
        vector: Option<Vec<f64>>,
        boost: f32,
    },
    TextEquals {
        column: String,
        value: String,
    },
    /// An encoded table in memory, with the key's columns.
    KeyIn(Vec<u8>),
    Filter(SentFilter),
    And(Vec<Self>),
    Or(Vec<Self>),
    Not(Box<Self>),
    Unscored(Box<Self>),
}

#[derive(Clone, Serialize, Deserialize)]
struct SentFilter {
    /// An encoded projection of the condition, over the columns that it reads.
    plan: Vec<u8>,
    inputs: Vec<SentOutput>,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) enum SentOutput {
    Stored(FieldId),
    Score,
    SideScore(usize),
    Address,
    Deferred(FieldId),
    Count,
}

impl SentRequest {
    /// `None` if the cluster could not evaluate one of its conditions.
    pub(super) fn of(request: &Request, cluster: &dyn Cluster) -> Option<Self> {
        let (Request { snapshot, search, is_fused, later, .. }, sender) = (request, Sender(cluster));
        Some(Self {
            snapshot: Pinned::of(snapshot),
            condition: sender.condition(&search.condition)?,
            recall: search.recall,
            fusion_depth: search.fusion_depth,
            is_fused: *is_fused,
            later: later.iter().map(|filter| sender.filter(filter)).collect::<Option<_>>()?,
        })
    }

    /// The request, for these files alone.
    pub(super) async fn receive(self, share: &[u32], codec: &dyn PlanCodec, context: &TaskContext) -> Result<Request> {
        let Self { snapshot, condition, recall, fusion_depth, is_fused, later } = self;
        let snapshot = snapshot.open(&context.runtime_env()).await?;
        let receiver = Receiver { snapshot: &snapshot, codec, context };
        let search =
            Search { condition: receiver.condition(condition)?, recall, fusion_depth, share: Some(share.into()) };
        let later = later.into_iter().map(|filter| receiver.filter(filter)).collect::<Result<_>>()?;
        Ok(Request { snapshot, search, is_fused, later, ceiling: f64::INFINITY, max_rows: None, uses_index: true })
    }
}

impl SentOutput {
    pub(super) fn of(outputs: &[Output]) -> Vec<Self> {
        let sent = |output: &Output| match output {
            Output::Stored(column) => Self::Stored(column.id),
            Output::Score => Self::Score,
            Output::SideScore(side) => Self::SideScore(*side),
            Output::Address => Self::Address,
            Output::Deferred(column) => Self::Deferred(column.id),
            Output::Count => Self::Count,
        };
        outputs.iter().map(sent).collect()
    }

    pub(super) fn receive(outputs: &[Self], snapshot: &Snapshot) -> Result<Vec<Output>> {
        let column = |id| snapshot.definition().column_by_id(id).cloned();
        let received = |output: &Self| match *output {
            Self::Stored(id) => column(id).map(Output::Stored),
            Self::Score => Some(Output::Score),
            Self::SideScore(side) => Some(Output::SideScore(side)),
            Self::Address => Some(Output::Address),
            Self::Deferred(id) => column(id).map(Output::Deferred),
            Self::Count => Some(Output::Count),
        };
        outputs.iter().map(received).collect::<Option<_>>().ok_or_else(misfit)
    }
}

fn misfit() -> datafusion::error::DataFusionError {
    internal_datafusion_err!("a search does not fit its table")
}

struct Sender<'a>(&'a dyn Cluster);

impl Sender<'_> {
    fn condition(&self, condition: &Condition) -> Option<SentCondition> {
        let each = |all: &[Condition]| all.iter().map(|one| self.condition(one)).collect::<Option<_>>();
        Some(match condition {
            Condition::Text { column, query, mode, boost } => SentCondition::Text {
                column: column.clone(),
                query: query.clone(),
                mode: mode.to_string(),
                boost: *boost,
            },
            Condition::Knn { column, vector, boost } => {
                SentCondition::Knn { column: column.clone(), vector: vector.clone(), boost: *boost }
            }
            Condition::TextEquals { column, value } => {
                SentCondition::TextEquals { column: column.clone(), value: value.clone() }
            }
            Condition::KeyIn { columns, values } => {
                let keys = RecordBatch::try_from_iter(columns.iter().zip(values.iter().cloned())).ok()?;
                let schema = keys.schema();
                SentCondition::KeyIn(self.encode(MemorySourceConfig::try_new_exec(&[vec![keys]], schema, None).ok()?)?)
            }
            Condition::Filter(filter) => SentCondition::Filter(self.filter((&**filter as &dyn Any).downcast_ref()?)?),
            Condition::And(all) => SentCondition::And(each(all)?),
            Condition::Or(any) => SentCondition::Or(each(any)?),
            Condition::Not(inner) => SentCondition::Not(Box::new(self.condition(inner)?)),
            Condition::Unscored(inner) => SentCondition::Unscored(Box::new(self.condition(inner)?)),
        })
    }

    fn filter(&self, filter: &ExprFilter) -> Option<SentFilter> {
        // DataFusion encodes a lookup in a join's hash table as TRUE.
        if filter.expr.exists(|part| Ok(part.is::<HashTableLookupExpr>())).ok()? {
            return None;
        }
        let columns = Arc::new(EmptyExec::new(Arc::clone(&filter.schema)));
        let plan = ProjectionExec::try_new([(Arc::clone(&filter.expr), "passes".to_owned())], columns).ok()?;
        Some(SentFilter { plan: self.encode(Arc::new(plan))?, inputs: SentOutput::of(&filter.inputs) })
    }

    fn encode(&self, plan: Arc<dyn ExecutionPlan>) -> Option<Vec<u8>> {
        self.0.accepts(Arc::clone(&plan)).then(|| self.0.codec().encode(plan).ok())?
    }
}

struct Receiver<'a> {
    snapshot: &'a Snapshot,
    codec: &'a dyn PlanCodec,
    context: &'a TaskContext,
}

impl Receiver<'_> {
    fn condition(&self, sent: SentCondition) -> Result<Condition> {
        let each = |all: Vec<SentCondition>| all.into_iter().map(|one| self.condition(one)).collect::<Result<_>>();
        Ok(match sent {
            SentCondition::Text { column, query, mode, boost } => {
                Condition::Text { column, query, mode: mode.parse()?, boost }
            }
            SentCondition::Knn { column, vector, boost } => Condition::Knn { column, vector, boost },
            SentCondition::TextEquals { column, value } => Condition::TextEquals { column, value },
            SentCondition::KeyIn(keys) => {
                let plan = self.codec.decode(&keys, self.context)?;
                let table = plan
                    .downcast_ref::<DataSourceExec>()
                    .and_then(|it| it.data_source().downcast_ref::<MemorySourceConfig>());
                let keys = table.and_then(|table| table.partitions().first()?.first()).ok_or_else(misfit)?;
                let columns = keys.schema_ref().fields().iter().map(|field| field.name().clone()).collect();
                Condition::KeyIn { columns, values: keys.columns().to_vec() }
            }
            SentCondition::Filter(filter) => Condition::Filter(self.filter(filter)?),
            SentCondition::And(all) => Condition::And(each(all)?),
            SentCondition::Or(any) => Condition::Or(each(any)?),
            SentCondition::Not(inner) => Condition::Not(Box::new(self.condition(*inner)?)),
            SentCondition::Unscored(inner) => Condition::Unscored(Box::new(self.condition(*inner)?)),
        })
    }

    fn filter(&self, sent: SentFilter) -> Result<Arc<ExprFilter>> {
        let plan = self.codec.decode(&sent.plan, self.context)?;
        let plan = plan.downcast_ref::<ProjectionExec>().ok_or_else(misfit)?;
        let expr = Arc::clone(&plan.expr().first().ok_or_else(misfit)?.expr);
        let inputs = SentOutput::receive(&sent.inputs, self.snapshot)?;
        ExprFilter::of(expr, plan.input().schema(), inputs, self.snapshot).map(Arc::new)
    }
}
