//! `changes`, `delete-tenth` and `optimize`, each with `--table DIR`; `history --table NEW_DIR [--commits N]`
//!
//! Writes and upkeep with default settings, so every commit is synced to disk.

use std::sync::Arc;
use std::time::Instant;

use arrow::array::{ArrayRef, AsArray, Int64Array, RecordBatch, StringArray};
use arrow::datatypes::Int64Type;
use datafusion_superfile::{Change, Condition, Definition, Hit, Operation, Snapshot, Table, TextSettings};
use futures::{Stream, stream};
use serde_json::json;

use crate::measure::{emit, latency, peak_mb};
use crate::{Args, Result};

const CALLS: [(); 30] = [(); 30];

/// A prime, so that stepping by it visits rows all over the table, each once.
const STRIDE: i64 = 104_729;

fn id_array(id: i64) -> ArrayRef {
    Arc::new(Int64Array::from(vec![id]))
}

fn has_id(id: i64) -> Condition {
    Condition::KeyIn { columns: vec!["id".into()], values: vec![id_array(id)] }
}

/// `row` under another id, which is its first column.
fn with_id(row: &RecordBatch, id: i64) -> impl Stream<Item = datafusion_superfile::Result<RecordBatch>> + use<> {
    let columns = [&[id_array(id)], &row.columns()[1..]].concat();
    stream::iter([RecordBatch::try_new(row.schema(), columns).map_err(Into::into)])
}

async fn rows(snapshot: &Snapshot, hits: &[Hit], columns: &[&str]) -> datafusion_superfile::Result<RecordBatch> {
    snapshot.fetch(&hits.iter().map(|hit| hit.address).collect::<Vec<_>>(), columns).await
}

/// Reports the mean too: now and then a write goes on to merge small files, which a best time hides.
async fn time_writes(args: &Args, job: &str, mut write: impl AsyncFnMut(i64) -> Result<u64>) -> Result<()> {
    let (mut calls, start) = (0, Instant::now());
    let timing = latency(args, &CALLS, async |()| {
        calls += 1;
        if write(calls).await? == 1 { Ok(()) } else { Err(format!("{job} did not change one row").into()) }
    });
    let timing = timing.await?;
    timing.emit(job, "", json!({ "mean_us": start.elapsed().as_micros() as i64 / calls }));
    Ok(())
}

pub async fn one_row(args: &Args) -> Result<()> {
    let table = args.table().await?;
    let snapshot = table.snapshot().await?;
    let (count, schema) = (snapshot.rows() as i64, snapshot.definition().schema());
    let mut columns: Vec<_> = schema.fields().iter().map(|field| field.name().as_str()).collect();
    columns.sort_by_key(|&name| name != "id");
    let row = rows(&snapshot, &snapshot.matches(&has_id(0).into()).await?, &columns).await?;

    time_writes(args, "append", async |call| Ok(table.append(with_id(&row, count + call)).await?)).await?;
    time_writes(args, "delete", async |call| Ok(table.delete(&has_id(call * STRIDE % count).into()).await?)).await?;
    let existing = |call| (call + 1000) * STRIDE % count;
    time_writes(args, "upsert", async |call| Ok(table.upsert(with_id(&row, existing(call))).await?)).await
}

pub async fn delete_tenth(args: &Args) -> Result<()> {
    let (table, start) = (args.table().await?, Instant::now());
    let every_tenth = |snapshot: Snapshot| async move {
        let hits = snapshot.matches(&Condition::And(Vec::new()).into()).await?;
        let ids = rows(&snapshot, &hits, &["id"]).await?;
        let ids = ids.column(0).as_primitive::<Int64Type>().values();
        Ok(Change::default().deleting(hits.iter().zip(ids).filter(|(_, id)| *id % 10 == 0).map(|(hit, _)| hit.address)))
    };
    let deleted = table.change(Operation::Delete, every_tenth).await?.deleted;
    emit("delete_tenth", "", json!({ "seconds": start.elapsed().as_secs_f64(), "rows": deleted }));
    Ok(())
}

pub async fn optimize(args: &Args) -> Result<()> {
    let start = Instant::now();
    args.table().await?.optimize().await?;
    emit("optimize", "", json!({ "seconds": start.elapsed().as_secs_f64(), "peak_mb": peak_mb() }));
    Ok(())
}

/// Times opening and appending after 10 one-row commits, and again after `--commits`.
pub async fn history(args: &Args) -> Result<()> {
    let body: ArrayRef = Arc::new(StringArray::from(vec!["one more row in a long history"]));
    let row = RecordBatch::try_from_iter([("id", id_array(0)), ("body", body)])?;
    let definition = Definition::new(&row.schema())?.with_text("body", TextSettings::default())?;
    let (table, mut id) = (Table::create(args.location()?, definition).await?, 0);
    let mut append = async || -> Result<u64> {
        id += 1;
        Ok(table.append(with_id(&row, id)).await?)
    };
    for (case, commits) in [("few", 10), ("many", args.number("commits", 10_000)?)] {
        while table.last_snapshot().rows() < commits {
            append().await?;
        }
        let open = async |_: &()| Ok(args.table().await?.snapshot().await?.version());
        latency(args, &CALLS, open).await?.emit("open", case, json!({}));
        latency(args, &CALLS, async |()| append().await).await?.emit("commit", case, json!({}));
        let check = async |_: &()| Ok(table.snapshot().await?.version());
        latency(args, &CALLS, check).await?.emit("freshness", case, json!({}));
    }
    Ok(())
}
