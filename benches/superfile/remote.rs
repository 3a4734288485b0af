//! `remote --table URL --steps FILE` and `small-cache --table URL --local DIR --queries FILE --cache-mb N`
//!
//! Queries on an object store. The driver's proxy delays and counts the requests.

use std::time::{Duration, SystemTime};

use arrow::array::RecordBatch;
use datafusion_superfile::{Cache, Mode, Search, Snapshot, Table};
use serde::Deserialize;
use serde_json::json;

use crate::measure::emit;
use crate::{Args, Result};

/// Long enough for the proxy's log to tell one step's requests from the next's.
const PAUSE: Duration = Duration::from_millis(300);

#[derive(Deserialize)]
struct Step {
    case: String,
    #[serde(flatten)]
    query: Query,
}

#[derive(Deserialize)]
#[serde(rename_all = "lowercase")]
enum Query {
    Text(String),
    Vector(Vec<f32>),
    #[cfg(feature = "sql")]
    Sql(String),
}

/// The top ten with their text, freshness check included.
async fn top_ten(table: &Table, search: &Search) -> Result<RecordBatch> {
    let query = |snapshot: Snapshot| async move {
        let rows: Vec<_> = snapshot.top_k(search, 10).await?.iter().map(|hit| hit.address).collect();
        snapshot.fetch(&rows, &["id", "title", "body"]).await
    };
    Ok(table.read(query).await?)
}

/// Runs the steps in order. The first one's time includes opening the table.
pub async fn steps(args: &Args) -> Result<()> {
    let now = || SystemTime::UNIX_EPOCH.elapsed().map(|since| since.as_secs_f64());
    let table = tokio::sync::OnceCell::new();
    let search = async |search| -> Result<usize> {
        Ok(top_ten(table.get_or_try_init(|| args.table()).await?, &search).await?.num_rows())
    };
    #[cfg(feature = "sql")]
    let context = tokio::sync::OnceCell::new();
    for step in args.json::<Vec<Step>>("steps")? {
        let started = now()?;
        let found = match &step.query {
            Query::Text(text) => search(Search::text("body", text, Mode::Any)).await?,
            Query::Vector(vector) => search(Search::knn("embedding", vector)).await?,
            #[cfg(feature = "sql")]
            Query::Sql(sql) => {
                crate::sql::count_rows(context.get_or_try_init(|| crate::sql::open_context(args)).await?, sql).await?
            }
        };
        emit("remote", &step.case, json!({ "started": started, "ended": now()?, "found": found }));
        tokio::time::sleep(PAUSE).await;
    }
    Ok(())
}

/// Runs every query under a small cache, and compares its rows with a local copy's.
pub async fn small_cache(args: &Args) -> Result<()> {
    let budget_mb: u64 = args.number("cache-mb", 16)?;
    let cache = Cache::new(budget_mb * 1_000_000);
    let remote = Table::open(args.location()?.with_cache(cache.clone())).await?;
    let local = Table::open(args.required("local")?.into()).await?;
    let (mut used, mut wrong) = (0, 0);
    for query in args.shapes()?.values().flat_map(|queries| queries.iter().take(20)) {
        let search = Search::text("body", query, Mode::Query);
        wrong += u32::from(top_ten(&remote, &search).await? != top_ten(&local, &search).await?);
        used = cache.memory_bytes().max(used);
    }
    emit("small_cache", "", json!({ "budget_mb": budget_mb, "used_mb": used as f64 / 1e6, "wrong": wrong }));
    Ok(())
}
