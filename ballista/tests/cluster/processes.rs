//! Starts and stops the processes of a cluster.

use std::io::{BufRead, BufReader};
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use tempfile::TempDir;

/// Dropping it kills it.
pub struct Process {
    child: Child,
    pub address: String,
    work_dir: TempDir,
}

impl Process {
    pub fn scheduler() -> Self {
        Self::start(TempDir::new().unwrap(), &["scheduler", "--port", "0", "--executor-timeout", "6"], &[])
    }

    /// An executor that runs one task at a time.
    pub fn executor(scheduler: &Self, environment: &[(&str, &str)]) -> Self {
        let work_dir = TempDir::new().unwrap();
        let folder = work_dir.path().to_str().unwrap().to_owned();
        Self::start(
            work_dir,
            &["executor", "--scheduler", &scheduler.address, "--cores", "1", "--work-dir", &folder],
            environment,
        )
    }

    fn start(work_dir: TempDir, arguments: &[&str], environment: &[(&str, &str)]) -> Self {
        let mut command = Command::new(env!("CARGO_BIN_EXE_superfile-cluster"));
        command.args(arguments).env_clear().env("AWS_EC2_METADATA_DISABLED", "true").env("RUST_LOG", "off");
        let child = command.envs(environment.iter().copied()).stdout(Stdio::piped()).spawn().unwrap();
        let (mut process, mut line) = (Self { child, address: String::new(), work_dir }, String::new());
        BufReader::new(process.child.stdout.as_mut().unwrap()).read_line(&mut line).unwrap();
        process.address = line.trim().split_once(" ready at ").expect("the process starts").1.to_owned();
        process
    }

    /// Sends a signal, such as STOP or CONT.
    pub fn signal(&self, name: &str) {
        let pid = self.child.id().to_string();
        assert!(Command::new("sh").args(["-c", r#"kill -s "$0" "$1""#, name, &pid]).status().unwrap().success());
    }

    /// Returns once this executor holds the results of `tasks` tasks.
    pub async fn has_results(&self, tasks: usize) {
        until(|| files_under(self.work_dir.path()) >= tasks).await;
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

pub struct Cluster {
    pub executors: Vec<Process>,
    pub scheduler: Process,
}

impl Cluster {
    /// A scheduler and two executors.
    pub fn start() -> Self {
        let scheduler = Process::scheduler();
        Self { executors: vec![Process::executor(&scheduler, &[]), Process::executor(&scheduler, &[])], scheduler }
    }
}

pub fn files_under(folder: &Path) -> usize {
    let entries = std::fs::read_dir(folder).into_iter().flatten().flatten();
    entries.map(|entry| if entry.path().is_dir() { files_under(&entry.path()) } else { 1 }).sum()
}

/// The deadline only keeps a broken test from hanging.
pub async fn until(condition: impl Fn() -> bool) {
    let waiting = async {
        while !condition() {
            tokio::time::sleep(Duration::from_millis(2)).await;
        }
    };
    tokio::time::timeout(Duration::from_secs(120), waiting).await.expect("the condition comes true");
}
