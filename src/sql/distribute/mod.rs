//! Running searches, scans and loads on a cluster, through whatever carries plans there.
//!
//! The session plans as it does alone, so it pins the snapshots and prunes the files. Then one rule,
//! which runs last, picks what to send:
//!
//! - A search for the best rows, or a count, asks each task about a share of the files, and merges the answers.
//! - A scan, or a search that lists every match, goes with the operators above it that can follow.
//! - A load sends pieces of its source, and commits the files that the tasks report.
//!
//! Everything else runs in the session. All that is sent is DataFusion's own operators over one leaf of
//! ours, which the transport's codec passes to [`encode_node`] and [`decode_node`]. A plan names a table by
//! location and version, and each executor opens it with its own credentials.

mod gather;
mod pinned;
mod rule;
mod task;

use std::fmt::Debug;
use std::sync::Arc;

use async_trait::async_trait;
use datafusion::common::{Result, exec_datafusion_err};
use datafusion::execution::{SendableRecordBatchStream, SessionState, SessionStateBuilder, TaskContext};
use datafusion::logical_expr::ScalarUDF;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::prelude::SessionContext;
use serde::Serialize;
use serde::de::DeserializeOwned;

pub(super) use pinned::{Pinned, is_reachable};
pub(super) use task::{TaskExec, Work, decode_schema, encode_schema};
pub use task::{decode_node, encode_node};

use super::functions::{Kind, SearchFunction};

/// Turns physical plans into bytes and back.
pub trait PlanCodec: Debug + Send + Sync {
    /// Fails if an executor would not understand the plan as it is meant, such as for a function that it lacks.
    fn encode(&self, plan: Arc<dyn ExecutionPlan>) -> Result<Vec<u8>>;

    /// The plan that [`Self::encode`] was given.
    fn decode(&self, bytes: &[u8], context: &TaskContext) -> Result<Arc<dyn ExecutionPlan>>;
}

/// Processes that run plans for a session.
#[async_trait]
pub trait Cluster: Debug + Send + Sync {
    /// The codec that its executors have.
    fn codec(&self) -> Arc<dyn PlanCodec>;

    /// Whether the plan would reach an executor intact. Makes no request.
    fn accepts(&self, plan: Arc<dyn ExecutionPlan>) -> bool;

    /// The rows of every partition, each from exactly one run of it. Dropping the stream cancels the work.
    async fn run(&self, plan: Arc<dyn ExecutionPlan>, context: &TaskContext) -> Result<SendableRecordBatchStream>;
}

/// Registers superfile on the session, and has it use `cluster` from now on, in place of any other.
///
/// Call this after adding physical optimizer rules of your own.
pub fn use_cluster(session: &SessionContext, cluster: Arc<dyn Cluster>) -> Result<()> {
    super::register(session)?;
    let state = session.state_ref();
    let mut state = state.write();
    let mut builder =
        SessionStateBuilder::new_from_existing(state.clone()).with_session_id(state.session_id().to_owned());
    let rules = &mut builder.physical_optimizers().get_or_insert_default().rules;
    rules.retain(|rule| rule.name() != rule::NAME);
    rules.push(Arc::new(rule::Distribute(cluster)));
    *state = builder.build();
    Ok(())
}

pub(super) fn has_cluster(state: &SessionState) -> bool {
    state.physical_optimizers().iter().any(|rule| rule.name() == rule::NAME)
}

/// A superfile function with the index settings that planning gave it. `None` for any other function.
pub fn encode_function(function: &ScalarUDF) -> Option<Result<Vec<u8>>> {
    let function = function.inner().downcast_ref::<SearchFunction>()?;
    Some(to_bytes(&(function.kind, function.is_resolved, &function.index)))
}

/// The function that [`encode_function`] was given.
pub fn decode_function(bytes: &[u8]) -> Result<Arc<ScalarUDF>> {
    let (kind, is_resolved, index): (Kind, _, _) = from_bytes(bytes)?;
    Ok(kind.udf_with(is_resolved, index))
}

pub(super) fn to_bytes(value: &impl Serialize) -> Result<Vec<u8>> {
    postcard::to_stdvec(value).map_err(|error| exec_datafusion_err!("cannot encode a message for the cluster: {error}"))
}

pub(super) fn from_bytes<T: DeserializeOwned>(bytes: &[u8]) -> Result<T> {
    postcard::from_bytes(bytes).map_err(|error| {
        exec_datafusion_err!("cannot decode a message ({error}): every process of a cluster must be of the same build")
    })
}
