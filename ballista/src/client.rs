//! A session's link to a cluster.

use std::collections::HashMap;
use std::fmt;
use std::sync::Arc;

use async_trait::async_trait;
use ballista_core::client::BallistaClient;
use ballista_core::config::{BALLISTA_BROADCAST_JOIN_THRESHOLD_BYTES, BALLISTA_SCHEDULER_MAX_PARTITIONS_PER_TASK};
use ballista_core::ids::new_instance_id;
use ballista_core::serde::protobuf::execute_query_params::Query;
use ballista_core::serde::protobuf::scheduler_grpc_client::SchedulerGrpcClient;
use ballista_core::serde::protobuf::{ExecuteQueryParams, KeyValuePair};
use ballista_core::utils::{GrpcClientConfig, create_grpc_client_endpoint};
use datafusion::common::{Result, exec_datafusion_err};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::prelude::SessionContext;
use datafusion_superfile::distribute::{Cluster, PlanCodec, use_cluster};
use parking_lot::Mutex;
use tonic::transport::Channel;

use crate::codec::STOCK;
use crate::{Address, Codec, job};

/// Ballista's own default for `target_partitions`. A scheduler does not tell its clients how many cores it has.
const LEAST_PARTITIONS: usize = 16;

/// Ballista's servers take no larger message.
pub(crate) const MAX_MESSAGE_BYTES: usize = 16 << 20;

/// Registers superfile on the session, and has it run its searches, scans and loads on the cluster whose
/// scheduler is at `address`. For a `SuperfileContext`, pass its `session()`.
///
/// `datafusion.execution.target_partitions` becomes at least 16. It is the most tasks that a statement is
/// cut into, so set it afterwards to the number of cores in the cluster.
pub async fn connect(session: &SessionContext, address: &str) -> Result<()> {
    let address: Address = address.parse()?;
    let channel = async {
        create_grpc_client_endpoint(format!("http://{address}"), Some(&GrpcClientConfig::default()))?.connect().await
    };
    let channel = channel
        .await
        .map_err(|error| exec_datafusion_err!("cannot reach a scheduler at {address}: {}", root_cause(&error)))?;
    let scheduler = SchedulerGrpcClient::new(channel).max_decoding_message_size(MAX_MESSAGE_BYTES);
    let link = Link { address, scheduler, executors: Mutex::default() };
    let client = Client {
        link: Arc::new(link),
        codec: Codec::default(),
        stock: STOCK.task_ctx(),
        session_id: new_instance_id(),
    };
    use_cluster(session, Arc::new(client))?;
    let state = session.state_ref();
    let mut state = state.write();
    let partitions = &mut state.config_mut().options_mut().execution.target_partitions;
    *partitions = LEAST_PARTITIONS.max(*partitions);
    Ok(())
}

pub(crate) fn root_cause(error: &dyn std::error::Error) -> String {
    error.source().map_or_else(|| error.to_string(), root_cause)
}

/// Connections that outlast a statement.
pub(crate) struct Link {
    pub(crate) address: Address,
    pub(crate) scheduler: SchedulerGrpcClient<Channel>,
    /// By host and port.
    pub(crate) executors: Mutex<HashMap<(String, u16), BallistaClient>>,
}

struct Client {
    link: Arc<Link>,
    codec: Codec,
    /// Stands in for an executor, to try decoding plans.
    stock: Arc<TaskContext>,
    session_id: String,
}

#[async_trait]
impl Cluster for Client {
    fn codec(&self) -> Arc<dyn PlanCodec> {
        Arc::new(self.codec.clone())
    }

    fn accepts(&self, plan: Arc<dyn ExecutionPlan>) -> bool {
        // Several such parts may go into one job.
        let bytes = self.codec.encode(Arc::clone(&plan)).ok().filter(|bytes| bytes.len() <= MAX_MESSAGE_BYTES / 4);
        bytes.is_some_and(|bytes| {
            self.codec.decode(&bytes, &self.stock).is_ok_and(|decoded| is_intact(&*decoded, &*plan))
        })
    }

    async fn run(&self, plan: Arc<dyn ExecutionPlan>, context: &TaskContext) -> Result<SendableRecordBatchStream> {
        let schema = plan.schema();
        let request = ExecuteQueryParams {
            query: Some(Query::PhysicalPlan(self.codec.encode(plan)?)),
            settings: settings(context),
            session_id: self.session_id.clone(),
            operation_id: new_instance_id(),
        };
        Ok(Box::pin(RecordBatchStreamAdapter::new(schema, job::rows(Arc::clone(&self.link), request))))
    }
}

/// Whether each operator kept its types and its limit, which some encode in 32 bits.
fn is_intact(decoded: &dyn ExecutionPlan, plan: &dyn ExecutionPlan) -> bool {
    let outline = |plan: &dyn ExecutionPlan| {
        let types: Vec<_> = plan.schema().fields().iter().map(|field| field.data_type().clone()).collect();
        (types, plan.fetch(), plan.children().len())
    };
    outline(decoded) == outline(plan)
        && decoded.children().into_iter().zip(plan.children()).all(|(decoded, plan)| is_intact(&**decoded, &**plan))
}

/// Only DataFusion's settings for execution are sent: a host's own may hold credentials.
fn settings(context: &TaskContext) -> Vec<KeyValuePair> {
    let session = context.session_config().options().entries().into_iter();
    let session =
        session.filter(|entry| entry.key.starts_with("datafusion.execution.")).map(|entry| (entry.key, entry.value));
    // A task that is lost then costs one partition, and joins keep the partitioning that the client planned.
    let fixed = [(BALLISTA_SCHEDULER_MAX_PARTITIONS_PER_TASK, "1"), (BALLISTA_BROADCAST_JOIN_THRESHOLD_BYTES, "0")];
    let fixed = fixed.map(|(key, value)| (key.to_owned(), Some(value.to_owned())));
    session.chain(fixed).map(|(key, value)| KeyValuePair { key, value }).collect()
}

impl fmt::Debug for Client {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Cluster({})", self.link.address)
    }
}
