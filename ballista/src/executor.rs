//! Starts Ballista's executor.

use std::net::{IpAddr, Ipv4Addr, TcpListener};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use ballista_executor::executor_process::{ExecutorProcessConfig, start_executor_process};
use ballista_executor::metrics::ExecutorMetricCollectionPolicy;
use superfile_ballista::{Address, Codec};
use tokio::net::TcpStream;
use tokio::time::{Instant, sleep};

use crate::Result;

pub const HEARTBEAT_SECONDS: u64 = 2;

/// How long an executor waits for a scheduler that is started at the same time.
const SCHEDULER_WAIT: Duration = Duration::from_secs(10);

const POLL: Duration = Duration::from_millis(20);

#[derive(clap::Args)]
pub struct Listen {
    /// The IP address to listen on
    #[arg(long, default_value_t = Ipv4Addr::LOCALHOST.into(), value_name = "IP")]
    pub bind: IpAddr,

    /// The name or address by which other processes reach this one, if not that of --bind
    #[arg(long)]
    host: Option<String>,
}

impl Listen {
    pub fn host(&self) -> Result<String> {
        match &self.host {
            Some(host) => Ok(host.clone()),
            None if self.bind.is_unspecified() => {
                Err(format!("--bind {} needs --host, by which others reach this machine", self.bind).into())
            }
            None => Ok(self.bind_host()),
        }
    }

    /// As it stands before a port.
    fn bind_host(&self) -> String {
        if self.bind.is_ipv6() { format!("[{}]", self.bind) } else { self.bind.to_string() }
    }
}

#[derive(clap::Args)]
pub struct Args {
    /// The scheduler to work for
    #[arg(long, default_value = "127.0.0.1:50050", value_name = "HOST:PORT")]
    scheduler: Address,

    #[command(flatten)]
    listen: Listen,

    /// The port that serves results; 0 takes a free one
    #[arg(long, default_value_t = 0)]
    port: u16,

    /// The port that takes tasks; 0 takes a free one
    #[arg(long, default_value_t = 0, value_name = "PORT")]
    task_port: u16,

    /// How many tasks run at once; 0 is one for each core
    #[arg(long, default_value_t = 0)]
    cores: u16,

    /// Where to keep results until they are read, in place of the system's temporary folder
    #[arg(long, value_name = "FOLDER")]
    work_dir: Option<PathBuf>,
}

pub async fn run(args: Args) -> Result<()> {
    let host = args.listen.host()?;
    // A folder of its own, because Ballista empties it.
    let parent = args.work_dir.unwrap_or_else(std::env::temp_dir);
    let work_dir = tempfile::TempDir::with_prefix_in("superfile-executor-", parent)?;
    wait_for(&args.scheduler).await?;
    let [port, grpc_port] = free_ports(args.listen.bind, [args.port, args.task_port])?;
    let config = ExecutorProcessConfig {
        bind_host: args.listen.bind_host(),
        external_host: Some(host.clone()),
        port,
        grpc_port,
        scheduler_host: args.scheduler.host,
        scheduler_port: args.scheduler.port,
        vcores: args.cores.into(),
        work_dir: Some(work_dir.path().display().to_string()),
        executor_heartbeat_interval_seconds: HEARTBEAT_SECONDS,
        metric_collection_policy: ExecutorMetricCollectionPolicy::Off,
        override_function_registry: Some(Arc::new(Codec::functions())),
        override_physical_codec: Some(Arc::new(Codec::default())),
        ..ExecutorProcessConfig::default()
    };
    let health = config.health.clone();
    tokio::spawn(async move {
        while !health.is_ready() {
            sleep(POLL).await;
        }
        println!("executor ready at {host}:{port}");
    });
    Ok(start_executor_process(Arc::new(config)).await?)
}

async fn wait_for(scheduler: &Address) -> Result<()> {
    let deadline = Instant::now() + SCHEDULER_WAIT;
    while let Err(error) = TcpStream::connect(scheduler.to_string()).await {
        if Instant::now() > deadline {
            return Err(format!("cannot reach a scheduler at {scheduler}: {error}").into());
        }
        sleep(POLL * 10).await;
    }
    Ok(())
}

/// The ports, with a free one for each 0. Ballista advertises the numbers that it is given, so it cannot choose.
fn free_ports(ip: IpAddr, ports: [u16; 2]) -> Result<[u16; 2]> {
    let bind =
        |port| TcpListener::bind((ip, port)).map_err(|error| format!("cannot listen on {ip}, port {port}: {error}"));
    let (first, second) = (bind(ports[0])?, bind(ports[1])?);
    Ok([first.local_addr()?.port(), second.local_addr()?.port()])
}
