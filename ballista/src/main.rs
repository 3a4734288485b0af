//! `superfile-cluster`: Ballista's scheduler and executor, able to run superfile's tasks.

mod executor;
mod scheduler;

use std::process::ExitCode;

use clap::Parser;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;

/// Runs one process of an Apache Ballista cluster for superfile tables.
///
/// Ballista has no authentication: whoever can reach these ports can read and write what the executors can.
#[derive(Parser)]
#[command(name = "superfile-cluster", version)]
enum Command {
    /// Hand the tasks of clients' statements to executors
    Scheduler(scheduler::Args),
    /// Search, scan and write files for a scheduler
    Executor(executor::Args),
}

#[tokio::main]
async fn main() -> ExitCode {
    env_logger::init_from_env(env_logger::Env::default().default_filter_or("warn"));
    let outcome = match Command::parse() {
        Command::Scheduler(args) => scheduler::run(args).await,
        Command::Executor(args) => executor::run(args).await,
    };
    outcome.inspect_err(|error| eprintln!("Error: {error}")).map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}
