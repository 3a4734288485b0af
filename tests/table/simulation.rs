//! Random operations from several writers on a faulty store, checked against a map in memory.
//!
//! Each seed fixes the operations and the faults. What the writers saw must fit some serial order that
//! respects real time. For a long run:
//!
//! ```text
//! SUPERFILE_SEEDS=10000 cargo test --release --no-default-features --test table simulation
//! ```

use std::collections::HashSet;
use std::sync::atomic::{AtomicU32, AtomicU64, Ordering::SeqCst};
use std::time::Duration;

use arrow::datatypes::{DataType, Field};
use datafusion_superfile::{Cache, Change, DEFAULT_RETENTION, Error, Operation, Result, Snapshot, Table, TextSettings};
use fastrand::Rng;

use crate::support::*;

const WORDS: [&str; 4] = ["oak", "elm", "fir", "yew"];
const WRITERS: usize = 3;
const STEPS: usize = 4;

type Rows = Vec<(i64, String)>;

#[derive(Clone, Debug)]
enum Step {
    Append(Rows),
    Upsert(Rows),
    Overwrite(Rows),
    Truncate,
    Delete(&'static str),
    /// Adds the second word to the rows that have the first.
    Update(&'static str, &'static str),
    Read,
    Optimize,
    Vacuum(Duration),
    AddIndexedColumn(String),
}

#[derive(Clone, Debug, PartialEq)]
enum Outcome {
    Count(u64),
    Saw(Contents),
    DuplicateKey,
    /// It changed no row.
    Nothing,
    /// It may take effect at any later time, or never.
    Unknown,
}

#[derive(Debug)]
struct Event {
    step: Step,
    outcome: Outcome,
    time: std::ops::Range<u64>,
    /// How often its plan ran.
    runs: u32,
}

fn rows(rng: &mut Rng) -> Rows {
    let first = rng.i64(0..12);
    let ids = first..first + rng.i64(1..4);
    ids.map(|id| (id, format!("{} {}", rng.choice(WORDS).unwrap(), rng.choice(WORDS).unwrap()))).collect()
}

impl Step {
    fn random(rng: &mut Rng) -> Self {
        let (first, second) = (rng.choice(WORDS).unwrap(), rng.choice(WORDS).unwrap());
        match rng.u8(..24) {
            0..4 => Self::Append(rows(rng)),
            4..8 => Self::Upsert(rows(rng)),
            8 => Self::Overwrite(rows(rng)),
            9 => Self::Truncate,
            10..12 => Self::Delete(first),
            12..15 => Self::Update(first, second),
            15..17 => Self::Read,
            17..19 => Self::Optimize,
            19..22 => Self::Vacuum(Duration::ZERO),
            22 => Self::Vacuum(DEFAULT_RETENTION),
            _ => Self::AddIndexedColumn(format!("c{}", rng.u64(..))),
        }
    }

    async fn run(&self, table: &Table, runs: &AtomicU32) -> Result<Outcome> {
        let plan = |snapshot: Snapshot| async move {
            runs.fetch_add(1, SeqCst);
            match *self {
                Self::Update(old, new) => updating(snapshot, &word(old), |body| format!("{body} {new}")).await,
                Self::Delete(old) => Ok(Change::default().deleting(addresses(&snapshot.matches(&word(old)).await?))),
                _ => unreachable!(),
            }
        };
        Ok(match self {
            Self::Append(rows) => Outcome::Count(table.append(docs(rows)).await?),
            Self::Upsert(rows) => Outcome::Count(table.upsert(docs(rows)).await?),
            Self::Overwrite(rows) => Outcome::Count(table.overwrite(docs(rows)).await?),
            Self::Truncate => Outcome::Count(table.truncate().await?),
            Self::Delete(_) | Self::Update(..) => Outcome::Count(table.change(Operation::Merge, plan).await?.deleted),
            Self::Read => Outcome::Saw(table.read(|snapshot| async move { checked_contents(&snapshot).await }).await?),
            Self::Optimize => table.optimize().await.map(|_| Outcome::Nothing)?,
            Self::Vacuum(retention) => table.vacuum(*retention).await.map(|_| Outcome::Nothing)?,
            Self::AddIndexedColumn(name) => {
                table.add_column(Field::new(name, DataType::Utf8, true)).await?;
                table.create_text_index(name, TextSettings::default()).await.map(|()| Outcome::Nothing)?
            }
        })
    }

    /// The model.
    fn apply(&self, rows: &mut Contents) -> Outcome {
        let before = rows.len();
        let count = match self {
            Self::Append(new) if new.iter().any(|(id, _)| rows.contains_key(id)) => return Outcome::DuplicateKey,
            Self::Append(new) | Self::Upsert(new) | Self::Overwrite(new) => {
                rows.retain(|_, _| !matches!(self, Self::Overwrite(_)));
                rows.extend(new.iter().cloned());
                new.len()
            }
            Self::Truncate => std::mem::take(rows).len(),
            Self::Delete(old) => {
                rows.retain(|_, body| !body.contains(old));
                before - rows.len()
            }
            Self::Update(old, new) => {
                let matching: Vec<_> = rows.values_mut().filter(|body| body.contains(old)).collect();
                let count = matching.len();
                matching.into_iter().for_each(|body| *body += &format!(" {new}"));
                count
            }
            Self::Read => return Outcome::Saw(rows.clone()),
            Self::Optimize | Self::Vacuum(_) | Self::AddIndexedColumn(_) => return Outcome::Nothing,
        };
        Outcome::Count(count as u64)
    }
}

/// The rows, once a search of them has been compared with plain BM25.
async fn checked_contents(snapshot: &Snapshot) -> Result<Contents> {
    let rows = contents_at(snapshot).await?;
    let length = |body: &String| body.split(' ').count() as f32;
    let (count, mean) = (rows.len() as f32, rows.values().map(length).sum::<f32>() / rows.len() as f32);
    let matches = rows.values().filter(|body| body.contains("oak")).count() as f32;
    let ranking = ranking_at(snapshot, &word("oak"), 100).await?;
    assert_eq!(ranking.len() as f32, matches);
    for (id, score) in ranking {
        let (tf, idf) = (rows[&id].matches("oak").count() as f32, ((count - matches + 0.5) / (matches + 0.5)).ln_1p());
        let expected = idf * 2.2 * tf / (tf + 1.2 * (0.25 + 0.75 * length(&rows[&id]) / mean));
        assert!((score - expected).abs() < 2e-4, "row {id} of {rows:?} scores {score}, not {expected}");
    }
    Ok(rows)
}

/// Whether the events not in `done` can follow one another from `rows`, and end at `last`.
fn can_be_ordered(
    events: &[Event],
    done: u32,
    rows: Contents,
    last: &Contents,
    tried: &mut HashSet<(u32, Contents)>,
) -> bool {
    let pending = || events.iter().zip(0..).filter(|(_, index)| done >> index & 1 == 0);
    let first_end =
        pending().filter(|(event, _)| event.outcome != Outcome::Unknown).map(|(event, _)| event.time.end).min();
    if first_end.is_none() && rows == *last {
        return true;
    }
    tried.insert((done, rows.clone()))
        && pending().filter(|(event, _)| first_end.is_none_or(|end| event.time.start < end)).any(|(event, index)| {
            let mut rows = rows.clone();
            let outcome = event.step.apply(&mut rows);
            (outcome == event.outcome || event.outcome == Outcome::Unknown)
                && can_be_ordered(events, done | 1 << index, rows, last, tried)
        })
}

fn faults(mut rng: Rng) -> impl FnMut(&Request) -> Option<Fault> + Send {
    let rate = rng.choice([0.0, 0.02, 0.1]).unwrap();
    move |request| {
        // Mostly short, and now and then long enough for the others to commit and vacuum.
        let turns = if rng.u8(..16) == 0 { rng.u32(..3000) } else { rng.u32(..20) };
        let faults = match request.method {
            Method::Get => [Fault::Refuse, Fault::ShortBody, Fault::BrokenBody],
            Method::Create => [Fault::MeetItself, Fault::LoseReply, Fault::LandLate(turns)],
            _ => [Fault::Refuse, Fault::LoseReply, Fault::LandLate(turns)],
        };
        let rate = if request.is_commit() { 4.0 * rate } else { rate };
        if rng.f64() < rate { rng.choice(faults) } else { Some(Fault::Delay(turns)) }
    }
}

async fn writer(site: &Site, mut rng: Rng, clock: &AtomicU64) -> Vec<Event> {
    let (location, spy) = site.spied();
    let table = Table::open(location.with_cache(Cache::new(rng.choice([0, 1 << 20]).unwrap()))).await.unwrap();
    let table = if rng.u8(..8) == 0 { table.with_target_file_bytes(1) } else { table };
    spy.inject(faults(rng.fork()));
    let mut events = Vec::new();
    for _ in 0..STEPS {
        let (step, start, runs) = (Step::random(&mut rng), clock.fetch_add(1, SeqCst), AtomicU32::new(0));
        let outcome = match Box::pin(step.run(&table, &runs)).await {
            Ok(outcome) => outcome,
            Err(Error::CommitUnknown { .. }) => Outcome::Unknown,
            Err(error) if error.to_string().contains("duplicate primary key") => Outcome::DuplicateKey,
            Err(error) => {
                let is_expected = |cause: &&str| error.to_string().contains(cause);
                assert!(
                    ["injected fault", "coming short", "a VACUUM removed"].iter().any(is_expected),
                    "{step:?}: {error}"
                );
                Outcome::Nothing
            }
        };
        events.push(Event { step, outcome, time: start..clock.fetch_add(1, SeqCst), runs: runs.into_inner() });
    }
    events
}

async fn simulate(seed: u64) {
    let mut rng = Rng::with_seed(seed);
    // Local tables have no injected faults, and find their newest version in their own way.
    let site = if seed % 8 == 7 { Site::local() } else { Site::in_memory() };
    // With many files to start from, writes go on to compact.
    let (count, file_bytes) = if seed.is_multiple_of(4) { (8, 1) } else { (4, 1 << 20) };
    let first: Rows = (0..count).map(|id| (id, WORDS[id as usize % 3].to_owned())).collect();
    let table = site.create(&[]).await;
    table.clone().with_target_file_bytes(file_bytes).append(docs(&first)).await.unwrap();

    let (clock, tasks) = (AtomicU64::new(0), tokio::runtime::Handle::current().metrics());
    let writers = (0..WRITERS).map(|_| writer(&site, rng.fork(), &clock));
    let mut events: Vec<_> = futures::future::join_all(writers).await.into_iter().flatten().collect();
    while tasks.num_alive_tasks() > 0 {
        tokio::task::yield_now().await; // for puts that land late
    }
    // A change that appends have kept waiting is ordered before them, so what others read meanwhile may not fit.
    let was_reordered = events.iter().any(|event| event.runs > 3);
    events.retain(|event| match event.outcome {
        Outcome::Nothing => false,
        Outcome::Saw(_) | Outcome::DuplicateKey | Outcome::Count(0) => !was_reordered,
        _ => true,
    });
    let table = site.open().await;
    let last = checked_contents(&table.snapshot().await.unwrap()).await.unwrap();
    assert!(can_be_ordered(&events, 0, contents_of(&first), &last, &mut HashSet::new()), "{events:#?}\n{last:?}");

    for info in table.history().await.unwrap() {
        contents_at(&table.snapshot_at(info.version).await.unwrap()).await.unwrap();
    }
    table.vacuum(Duration::ZERO).await.unwrap();
    assert_eq!((site.names("data").await, table.verify().await.unwrap()), (site.live_names().await, vec![]));
}

#[test]
fn faulty_writers_match_the_model() {
    let (next, seeds) = (AtomicU64::new(0), seeds(48));
    let work = || {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        for seed in std::iter::repeat_with(|| next.fetch_add(1, SeqCst)).take_while(|&seed| seed < seeds) {
            let run = std::panic::AssertUnwindSafe(|| runtime.block_on(simulate(seed)));
            if std::panic::catch_unwind(run).is_err() {
                next.store(seeds, SeqCst);
                panic!("seed {seed} failed");
            }
        }
    };
    // More threads than cores, because writers sleep when they back off.
    std::thread::scope(|scope| {
        for _ in 0..8 {
            scope.spawn(work);
        }
    });
}
