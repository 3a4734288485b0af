//! Starts Ballista's scheduler.

use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;

use ballista_core::extension::SessionConfigExt;
use ballista_scheduler::cluster::memory::{InMemoryClusterState, InMemoryJobState};
use ballista_scheduler::cluster::{BallistaCluster, ClusterState};
use ballista_scheduler::config::{SchedulerConfig, TaskDistributionPolicy};
use ballista_scheduler::scheduler_process::{create_scheduler, start_grpc_service_with_listener};
use datafusion::common::exec_err;
use datafusion::execution::SessionStateBuilder;
use datafusion::prelude::SessionConfig;
use datafusion_proto::protobuf::{LogicalPlanNode, PhysicalPlanNode};
use superfile_ballista::{Address, Codec};
use tokio::net::{TcpListener, TcpSocket};

use crate::Result;
use crate::executor::{HEARTBEAT_SECONDS, Listen};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    listen: Listen,

    /// The port to listen on; 0 takes a free one
    #[arg(long, default_value_t = Address::DEFAULT_PORT)]
    port: u16,

    /// How long an executor may be silent before others take over its tasks
    #[arg(long, default_value_t = 15, value_name = "SECONDS", value_parser = clap::value_parser!(u64).range(2 * HEARTBEAT_SECONDS..=86_400))]
    executor_timeout: u64,
}

pub async fn run(args: Args) -> Result<()> {
    let (host, ip) = (args.listen.host()?, args.listen.bind);
    let listener =
        listen(ip, args.port).map_err(|error| format!("cannot listen on {ip}, port {}: {error}", args.port))?;
    let config = SchedulerConfig {
        external_host: host,
        bind_host: ip.to_string(),
        bind_port: listener.local_addr()?.port(),
        task_distribution: TaskDistributionPolicy::RoundRobin,
        executor_timeout_seconds: args.executor_timeout,
        no_executors_grace_period_seconds: args.executor_timeout,
        expire_dead_executor_interval_seconds: 1,
        // A search is a job, so there are many, and nothing asks about one that has ended.
        finished_job_state_clean_up_interval_seconds: 10,
        override_physical_codec: Some(Arc::new(Codec::default())),
        ..SchedulerConfig::default()
    };
    let (address, cluster) = (config.scheduler_endpoint(), cluster(&config));
    let scheduler = create_scheduler::<LogicalPlanNode, PhysicalPlanNode>(cluster, Arc::new(config)).await?;
    println!("scheduler ready at {address}");
    Ok(start_grpc_service_with_listener(listener, scheduler).await?)
}

/// Connections inherit the listener's TCP_NODELAY. Without it, a job's outcome can wait 40 ms for an acknowledgement.
fn listen(ip: IpAddr, port: u16) -> std::io::Result<TcpListener> {
    let socket = if ip.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
    socket.set_nodelay(true)?;
    socket.set_reuseaddr(true)?;
    socket.bind(SocketAddr::new(ip, port))?;
    socket.listen(1024)
}

/// Refuses a job while there is no executor, where Ballista would let it wait for ever.
fn cluster(config: &SchedulerConfig) -> BallistaCluster {
    let executors = Arc::new(InMemoryClusterState::default());
    let registered = Arc::clone(&executors);
    let new_session = move |settings| match registered.executor_heartbeats().is_empty() {
        true => exec_err!("it has no executor; start one with superfile-cluster executor"),
        false => Ok(SessionStateBuilder::new().with_default_features().with_config(settings).build()),
    };
    let jobs =
        InMemoryJobState::new(&config.scheduler_id, Arc::new(new_session), Arc::new(SessionConfig::new_with_ballista));
    BallistaCluster::new(executors, Arc::new(jobs))
}
