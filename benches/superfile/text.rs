//! `text --table DIR --queries FILE [--jobs top10,rows,top100,top1000,count,clients] [--shapes and,phrase]`
//!
//! Text search through the Rust API, on one snapshot. Parsing the query is part of each time.

use std::collections::BTreeMap;

use datafusion_superfile::{Hit, Mode, RowAddress, Search, Snapshot};
use serde_json::json;

use crate::measure::{emit, latency, throughput};
use crate::{Args, Result};

/// `rows` follows `top10`, so that its first pass finds the index warm and the rows unseen.
const JOBS: [&str; 6] = ["top10", "rows", "top100", "top1000", "count", "clients"];

/// The selected shapes, each with its queries.
pub fn shapes(args: &Args) -> Result<BTreeMap<String, Vec<String>>> {
    let mut shapes: BTreeMap<String, Vec<String>> = args.json("queries")?;
    shapes.retain(|shape, _| args.selects("shapes", shape));
    Ok(shapes)
}

/// Fetches these columns of the hits, and returns how many rows that gave.
pub async fn fetch(snapshot: &Snapshot, hits: &[Hit], columns: &[&str]) -> Result<usize> {
    let rows: Vec<RowAddress> = hits.iter().map(|hit| hit.address).collect();
    Ok(snapshot.fetch(&rows, columns).await?.num_rows())
}

pub async fn run(args: &Args) -> Result<()> {
    let snapshot = args.table().await?.snapshot().await?;
    let shapes = shapes(args)?;
    let search = |query: &str| Search::text("body", query, Mode::Query);
    let top = async |query: &str, k| -> Result<Vec<Hit>> { Ok(snapshot.top_k(&search(query), k).await?) };
    for job in JOBS.into_iter().filter(|job| args.selects("jobs", job)) {
        let k = job.strip_prefix("top").map_or(Ok(10), str::parse)?;
        for (shape, queries) in &shapes {
            let timing = match job {
                "clients" => {
                    let per_second = throughput(args, queries, async |query| top(query, k).await).await?;
                    emit(job, shape, json!({ "per_second": per_second.round() }));
                    continue;
                }
                "rows" => {
                    let columns = ["id", "title", "body"];
                    latency(args, queries, async |query| fetch(&snapshot, &top(query, k).await?, &columns).await).await
                }
                "count" => {
                    latency(args, queries, async |query| Ok(snapshot.count(&search(query)).await? as usize)).await
                }
                _ => latency(args, queries, async |query| Ok(top(query, k).await?.len())).await,
            };
            timing?.emit_found(job, shape);
        }
    }
    Ok(())
}
