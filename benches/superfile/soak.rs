//! `soak --table NEW_DIR [--minutes 20]`
//!
//! Readers, writers, OPTIMIZE and VACUUM at once, each in a session of its own. Any error or wrong answer ends the run.
//!
//! Beside rows that never change, the table has groups of rows. Each round of writing replaces or deletes one whole
//! group, so a reader knows what it may see: one round's rows, no older than the last that finished before it asked.

use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering::SeqCst};
use std::time::{Duration, Instant};

use arrow::array::AsArray;
use arrow::datatypes::Int64Type;
use datafusion_superfile::SuperfileContext;
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::task::JoinSet;

use crate::measure::{emit, status_mb};
use crate::sql::{count_rows, open_context};
use crate::{Args, Result};

const FIXED_ROWS: usize = 100_000;
const GROUPS: usize = 1000;
const GROUP_ROWS: usize = 5;
const WRITERS: usize = 2;
const READERS: usize = 4;

/// The last round of a group that has begun, and the last that has finished.
#[derive(Default)]
struct Rounds {
    begun: AtomicI64,
    finished: AtomicI64,
}

struct Shared {
    groups: Vec<Rounds>,
    /// Microseconds for each read, and for each write, since the last report.
    times: [Mutex<Vec<f64>>; 2],
}

fn deletes(round: i64) -> bool {
    round % 4 == 0
}

/// The rows with ids in `range(from, to)`.
fn rows(from: usize, to: usize, round: i64, word: &str) -> String {
    let body = format!("'{word} a' || (value % 10) || ' b' || (value % 997) || ' ' || md5((value + {round})::TEXT)");
    let vector = "[sin(value), cos(value * 3), sin(value * 5), cos(value * 7)]";
    format!("SELECT value, {round}, {body}, {vector} FROM range({from}, {to})")
}

async fn write(context: &SuperfileContext, shared: &Shared, writer: usize) -> Result<()> {
    let group = fastrand::usize(..GROUPS / WRITERS) * WRITERS + writer;
    let (round, first) = (shared.groups[group].begun.fetch_add(1, SeqCst) + 1, FIXED_ROWS + group * GROUP_ROWS);
    let statement = match round % 4 {
        _ if deletes(round) => format!("DELETE FROM docs WHERE bm25_match(body, 'group{group}')"),
        2 => format!("UPDATE docs SET round = {round} WHERE bm25_match(body, 'group{group}')"),
        _ => format!("REPLACE INTO docs {}", rows(first, first + GROUP_ROWS, round, &format!("group{group}"))),
    };
    count_rows(context, &statement).await?;
    shared.groups[group].finished.store(round, SeqCst);
    Ok(())
}

async fn read(context: &SuperfileContext, shared: &Shared) -> Result<()> {
    let group = fastrand::usize(..GROUPS);
    let (matching, nearest) = (format!("bm25_match(body, 'group{group}')"), "knn(embedding, [1, 0, 0, 0])");
    let condition = match fastrand::u8(..3) {
        0 => matching,
        1 => format!("{matching} AND {nearest}"),
        _ => format!("({matching} AND round > 0) OR bm25_match(body, 'a{} b{}')", group % 10, group % 997),
    };
    let least = shared.groups[group].finished.load(SeqCst);
    let statement = format!("SELECT round, id FROM docs WHERE {condition} ORDER BY score LIMIT 10");
    let batches = context.sql(&statement).await?.collect().await?;
    let mut possible = least..=shared.groups[group].begun.load(SeqCst);

    let (mut rounds, first) = (Vec::new(), (FIXED_ROWS + group * GROUP_ROWS) as i64);
    for batch in &batches {
        let [round, id] = [0, 1].map(|column| batch.column(column).as_primitive::<Int64Type>().values());
        let in_group = round.iter().zip(id).filter(|(_, id)| (first..first + GROUP_ROWS as i64).contains(id));
        rounds.extend(in_group.map(|(round, _)| *round));
    }
    let is_right = match rounds.first() {
        None => possible.any(deletes),
        Some(round) => possible.contains(round) && rounds == [*round; GROUP_ROWS],
    };
    if is_right { Ok(()) } else { Err(format!("{statement} gave rounds {rounds:?} after round {least}").into()) }
}

#[derive(Clone, Copy)]
enum Role {
    Reader,
    Writer(usize),
    Upkeep(&'static str, Duration),
}

async fn play(role: Role, context: SuperfileContext, shared: Arc<Shared>, end: Instant) -> Result<()> {
    while Instant::now() < end {
        let start = Instant::now();
        let (times, pause) = match role {
            Role::Reader => {
                read(&context, &shared).await.map(|()| (shared.times.first(), Duration::from_millis(10)))?
            }
            Role::Writer(number) => {
                write(&context, &shared, number).await.map(|()| (shared.times.last(), Duration::from_millis(100)))?
            }
            Role::Upkeep(statement, pause) => count_rows(&context, statement).await.map(|_| (None, pause))?,
        };
        if let Some(times) = times {
            times.lock().push(start.elapsed().as_nanos() as f64 / 1e3);
        }
        tokio::time::sleep(pause).await;
    }
    Ok(())
}

fn percentiles(times: &Mutex<Vec<f64>>) -> Value {
    let mut times = std::mem::take(&mut *times.lock());
    times.sort_by(f64::total_cmp);
    let at = |percent: usize| times.get(times.len() * percent / 100).map(|time| time.round());
    json!({ "count": times.len(), "p50_us": at(50), "p99_us": at(99) })
}

pub async fn run(args: &Args) -> Result<()> {
    let (context, minutes) = (SuperfileContext::new(), args.number("minutes", 20)?);
    let create = format!(
        "CREATE EXTERNAL TABLE docs (id BIGINT PRIMARY KEY, round BIGINT, body TEXT, embedding FLOAT[4])
         STORED AS SUPERFILE LOCATION '{}' OPTIONS ('superfile.text' 'body', 'superfile.vector' 'embedding')",
        args.required("table")?.replace('\'', "''")
    );
    count_rows(&context, &create).await?;
    count_rows(&context, &format!("INSERT INTO docs {}", rows(0, FIXED_ROWS, 0, "fixed"))).await?;

    let shared = Arc::new(Shared { groups: (0..GROUPS).map(|_| Rounds::default()).collect(), times: <_>::default() });
    let (start, minute, mut tasks) = (Instant::now(), Duration::from_secs(60), JoinSet::new());
    let upkeep = [
        Role::Upkeep("OPTIMIZE TABLE docs", Duration::from_secs(10)),
        Role::Upkeep("VACUUM docs RETAIN 10 SECONDS", Duration::from_secs(3)),
    ];
    for role in [Role::Reader; READERS].into_iter().chain((0..WRITERS).map(Role::Writer)).chain(upkeep) {
        tasks.spawn(play(role, open_context(args).await?, Arc::clone(&shared), start + minute * minutes));
    }
    for number in 1..=minutes {
        while let Ok(Some(ended)) = tokio::time::timeout_at((start + minute * number).into(), tasks.join_next()).await {
            ended??;
        }
        let [reads, writes] = shared.times.each_ref().map(percentiles);
        let figures = json!({
            "reads": reads,
            "writes": writes,
            "heap_mb": status_mb("RssAnon:"),
            "open_files": std::fs::read_dir("/proc/self/fd")?.count(),
            "mappings": std::fs::read_to_string("/proc/self/maps")?.lines().count(),
        });
        emit("soak", &format!("minute {number}"), figures);
    }
    tasks.join_all().await.into_iter().collect::<Result<()>>()?;
    match count_rows(&context, "SELECT * FROM superfile_verify('docs')").await? {
        0 => Ok(()),
        problems => Err(format!("superfile_verify found {problems} problems").into()),
    }
}
