//! `text --table DIR --queries FILE [--jobs top10,rows,top100,top1000,count,clients] [--shapes and,phrase]`
//!
//! Text search through the Rust API, on one snapshot, or with `--snapshots each` on a new one for each query.
//! Parsing the query is part of each time.

use datafusion_superfile::{Hit, Mode, RowAddress, Search, Snapshot};

use crate::measure::{TEXT_JOBS, latency, throughput};
use crate::{Args, Result};

/// Fetches these columns of the hits, and returns how many rows that gave.
pub async fn fetch(snapshot: &Snapshot, hits: &[Hit], columns: &[&str]) -> Result<usize> {
    let rows: Vec<RowAddress> = hits.iter().map(|hit| hit.address).collect();
    Ok(snapshot.fetch(&rows, columns).await?.num_rows())
}

pub async fn run(args: &Args) -> Result<()> {
    let table = args.table().await?;
    let (snapshot, is_kept) = (table.snapshot().await?, args.optional("snapshots") != Some("each"));
    let search = |query: &str| Search::text("body", query, Mode::Query);
    let count = async |query: &String| -> Result<usize> { Ok(snapshot.count(&search(query)).await? as usize) };
    let shapes = args.shapes()?;
    for (job, k) in TEXT_JOBS.into_iter().filter(|(job, _)| args.selects("jobs", job)) {
        let top = async |query: &String| -> Result<Vec<Hit>> {
            let fresh = if is_kept { None } else { Some(table.snapshot().await?) };
            Ok(fresh.as_ref().unwrap_or(&snapshot).top_k(&search(query), k).await?)
        };
        let rows = async |query: &String| fetch(&snapshot, &top(query).await?, &["id", "title", "body"]).await;
        for (shape, queries) in &shapes {
            match job {
                "clients" => throughput(args, shape, queries, &top).await?,
                "rows" => latency(args, queries, &rows).await?.emit_found(job, shape),
                "count" => latency(args, queries, &count).await?.emit_found(job, shape),
                _ => latency(args, queries, async |query| Ok(top(query).await?.len())).await?.emit_found(job, shape),
            }
        }
    }
    Ok(())
}
