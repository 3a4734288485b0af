//! How every job is timed and reported. The Tantivy peer shares this file, and
//! `harness/measure.py` applies the same rules to the other peers.

use std::time::{Duration, Instant};

use serde_json::{Value, json};

use crate::{Args, Result};

/// Each with its k. `rows` follows `top10`, so that its first pass finds the index warm and the rows unseen.
pub const TEXT_JOBS: [(&str, usize); 6] =
    [("top10", 10), ("rows", 10), ("top100", 100), ("top1000", 1000), ("count", 0), ("clients", 10)];

const PASSES: usize = 3;

/// The first pass takes this many inputs however slow they are.
const MIN_INPUTS: usize = 10;

const CLIENTS: usize = 8;

/// How many of the inputs each client runs.
const CLIENT_INPUTS: usize = 24;

/// One figure for each input that the first pass reached.
pub struct Timing<T> {
    pub first_us: Vec<f64>,
    pub best_us: Vec<f64>,
    /// From the first pass.
    pub outputs: Vec<T>,
}

impl<T> Timing<T> {
    /// Reports the times, with `fields` beside them.
    pub fn emit(&self, job: &str, case: &str, mut fields: Value) {
        let mean = |times: &[f64]| times.iter().sum::<f64>() / times.len() as f64;
        let (best, first) = (mean(&self.best_us), mean(&self.first_us));
        eprintln!("{job:<14} {case:<14} {best:>10.1} µs, first pass {first:>10.1} µs, {} inputs", self.best_us.len());
        fields["first_us"] = json!(self.first_us);
        fields["best_us"] = json!(self.best_us);
        print_record(job, case, fields);
    }
}

impl Timing<usize> {
    /// Reports the times and how many rows each input found, which shows whether engines did the same work.
    pub fn emit_found(&self, job: &str, case: &str) {
        self.emit(job, case, json!({ "found": self.outputs }));
    }
}

/// Reports a measurement that is not a [`Timing`].
pub fn emit(job: &str, case: &str, fields: Value) {
    eprintln!("{job:<14} {case:<14} {fields}");
    print_record(job, case, fields);
}

fn print_record(job: &str, case: &str, mut fields: Value) {
    fields["job"] = job.into();
    fields["case"] = case.into();
    println!("{fields}");
}

fn pass_time(args: &Args) -> Result<Duration> {
    Ok(Duration::try_from_secs_f64(args.number("pass-seconds", 0.25)?)?)
}

/// Runs the inputs in order until `--pass-seconds` is up, then runs the same ones twice more.
pub async fn latency<I, T>(args: &Args, inputs: &[I], mut run: impl AsyncFnMut(&I) -> Result<T>) -> Result<Timing<T>> {
    let mut timed = async |input| -> Result<(f64, T)> {
        let start = Instant::now();
        let output = run(input).await?;
        Ok((start.elapsed().as_nanos() as f64 / 1e3, output))
    };
    let deadline = Instant::now() + pass_time(args)?;
    let (mut first_us, mut outputs) = (Vec::with_capacity(inputs.len()), Vec::with_capacity(inputs.len()));
    for input in inputs {
        if outputs.len() >= MIN_INPUTS && Instant::now() >= deadline {
            break;
        }
        let (us, output) = timed(input).await?;
        first_us.push(us);
        outputs.push(output);
    }
    let mut best_us = first_us.clone();
    for _ in 1..PASSES {
        for (best, input) in best_us.iter_mut().zip(inputs) {
            *best = best.min(timed(input).await?.0);
        }
    }
    Ok(Timing { first_us, best_us, outputs })
}

/// Reports queries a second from concurrent clients, each of which runs whole rounds of the same warm inputs.
pub async fn throughput<I: Sync, T>(
    args: &Args,
    case: &str,
    inputs: &[I],
    run: impl AsyncFn(&I) -> Result<T> + Sync,
) -> Result<()> {
    let inputs = &inputs[..inputs.len().min(CLIENT_INPUTS)];
    for input in inputs {
        run(input).await?;
    }
    let runtime = tokio::runtime::Handle::current();
    let (start, time) = (Instant::now(), pass_time(args)?);
    let client = async |number: usize| -> Result<usize> {
        let mut done = 0;
        while done == 0 || start.elapsed() < time {
            for input in inputs.iter().cycle().skip(number * inputs.len() / CLIENTS).take(inputs.len()) {
                run(input).await?;
            }
            done += inputs.len();
        }
        Ok(done)
    };
    let done = std::thread::scope(|scope| {
        let (client, runtime) = (&client, &runtime);
        let clients: Vec<_> =
            (0..CLIENTS).map(|number| scope.spawn(move || runtime.block_on(client(number)))).collect();
        clients.into_iter().map(|client| client.join().expect("a client panicked")).sum::<Result<usize>>()
    })?;
    emit("clients", case, json!({ "per_second": (done as f64 / start.elapsed().as_secs_f64()).round() }));
    Ok(())
}

/// The most memory that this process has held, mapped files included. Only Linux tells.
pub fn peak_mb() -> Option<f64> {
    status_mb("VmHWM:")
}

pub fn status_mb(label: &str) -> Option<f64> {
    let status = std::fs::read_to_string("/proc/self/status").ok()?;
    let kib: f64 = status.split_once(label)?.1.split_whitespace().next()?.parse().ok()?;
    Some((kib * 1024.0 / 1e6).round())
}
