//! The `superfile` command: a SQL shell, and `load`, `search` and `inspect`.

mod args;
mod editor;
mod inspect;
mod interrupt;
mod load;
mod output;
mod progress;
mod search;
mod shell;
mod splitter;
mod terminal;

use std::io::{ErrorKind, IsTerminal, stdin};
use std::process::ExitCode;
use std::time::Duration;

use clap::Parser;
use datafusion::error::DataFusionError;

use crate::args::{Args, Task};
use crate::shell::{Shell, Stop};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// DataFusion walks expressions by recursion. Only the part of a stack that is used takes memory.
const STACK_BYTES: usize = 128 << 20;

/// How long a cancelled write has to remove its files. A read of standard input may never return.
const CLEAN_UP: Duration = Duration::from_secs(10);

fn main() -> std::io::Result<ExitCode> {
    let args = Args::parse();
    let runtime = tokio::runtime::Builder::new_multi_thread().enable_all().thread_stack_size(STACK_BYTES).build()?;
    let shell = std::thread::Builder::new().stack_size(STACK_BYTES).spawn(move || {
        let status = status(runtime.block_on(run(args)));
        runtime.shutdown_timeout(CLEAN_UP);
        status
    })?;
    Ok(shell.join().unwrap_or(ExitCode::FAILURE))
}

fn status(outcome: Result<(), Stop>) -> ExitCode {
    match outcome {
        Ok(()) | Err(Stop::Quit) => ExitCode::SUCCESS,
        Err(Stop::Interrupted) => ExitCode::from(interrupt::EXIT_STATUS),
        // Whoever read our output has gone, as `head` does. This is the status that SIGPIPE gives.
        Err(Stop::Failed(DataFusionError::IoError(error))) if error.kind() == ErrorKind::BrokenPipe => {
            ExitCode::from(141)
        }
        Err(Stop::Failed(error)) => {
            eprintln!("Error: {}", terminal::describe(&error));
            ExitCode::FAILURE
        }
    }
}

async fn run(args: Args) -> Result<(), Stop> {
    match &args.task {
        Some(Task::Load(load)) => load.run().await,
        Some(Task::Search(search)) => Ok(search.run().await?),
        Some(Task::Inspect(inspect)) => Ok(inspect.run().await?),
        None => run_shell(args).await,
    }
}

async fn run_shell(args: Args) -> Result<(), Stop> {
    if let Some(directory) = &args.data_path {
        std::env::set_current_dir(directory).map_err(|error| shell::unreadable(directory, &error))?;
    }
    let context = args.context()?;
    if let Some(scheduler) = &args.cluster {
        superfile_ballista::connect(context.session(), scheduler).await?;
    }
    let mut shell = Shell::new(context, args.printer());
    for file in args.startup_files().iter().chain(&args.file) {
        shell.run_file(file).await?;
    }
    for command in &args.command {
        shell.run_script(command.as_bytes()).await?;
    }
    if !args.reads_stdin() {
        Ok(())
    } else if stdin().is_terminal() {
        editor::run(&mut shell, args.color).await
    } else {
        shell.run_script(stdin().lock()).await
    }
}
