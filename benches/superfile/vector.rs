//! `vector --table DIR --probes FILE --truth FILE [--jobs search,filter,batch,sql,resident]`
//!
//! Nearest-neighbour search. Each query finds the top 10 and fetches their ids.

use std::collections::HashMap;
use std::time::Instant;

use arrow::array::{ArrayRef, AsArray};
use arrow::datatypes::{Float32Type, Int64Type};
use datafusion_superfile::{Comparison, Condition, KnnBatch, PinOptions, RowAddress, Search, Snapshot};
use serde_json::json;

use crate::load::open_parquet;
use crate::measure::{emit, latency};
use crate::{Args, Result};

const COLUMN: &str = "embedding";
const K: usize = 10;
/// Fastest first.
const SWEEP: [f32; 6] = [0.9, 0.95, 0.98, 0.99, 0.995, 0.999];
/// Each passes the rows whose `bucket` is below the number.
const FILTERS: [(&str, i32); 2] = [("10%", 100), ("0.1%", 1)];
const NO_FILTER: &str = "none";

struct Probes {
    vectors: Vec<Vec<f32>>,
    /// For each filter and probe, the ids of the nearest rows: more than `K` where they tie.
    truth: HashMap<String, Vec<Vec<i64>>>,
}

impl Probes {
    fn read(args: &Args) -> Result<Self> {
        let mut vectors = Vec::new();
        for batch in open_parquet(args.required("probes")?)?.build()? {
            let column = batch?.column_by_name(COLUMN).ok_or("the probes have no embedding column")?.clone();
            let rows = column.as_fixed_size_list_opt().ok_or("the probes are not fixed-size lists")?.iter().flatten();
            vectors.extend(rows.map(|row| row.as_primitive::<Float32Type>().values().to_vec()));
        }
        Ok(Self { vectors, truth: args.json("truth")? })
    }

    /// `found` has the ids for each of the first probes.
    fn recall(&self, filter: &str, found: &[ArrayRef]) -> Result<f64> {
        let truth = self.truth.get(filter).ok_or_else(|| format!("the truth file lacks '{filter}'"))?;
        let recall = |(found, truth): (&ArrayRef, &Vec<i64>)| {
            let hits = found.as_primitive::<Int64Type>().values().iter().filter(|id| truth.contains(id)).count();
            if truth.is_empty() { 1.0 } else { hits as f64 / truth.len().min(K) as f64 }
        };
        Ok(found.iter().zip(truth).map(recall).sum::<f64>() / found.len().min(truth.len()) as f64)
    }

    async fn time(
        &self,
        args: &Args,
        snapshot: &Snapshot,
        (job, case, filter): (&str, &str, &str),
        refine: impl Fn(Search) -> Search,
    ) -> Result<()> {
        let ids = async |vector: &Vec<f32>| -> Result<ArrayRef> {
            let hits = snapshot.top_k(&refine(Search::knn(COLUMN, vector)), K).await?;
            let rows: Vec<RowAddress> = hits.iter().map(|hit| hit.address).collect();
            Ok(snapshot.fetch(&rows, &["id"]).await?.column(0).clone())
        };
        let mut timing = latency(args, &self.vectors, &ids).await?;
        // Recall is taken over every probe, however few were timed.
        for vector in &self.vectors[timing.outputs.len()..] {
            timing.outputs.push(ids(vector).await?);
        }
        let recall = self.recall(filter, &timing.outputs)?;
        timing.emit(job, case, json!({ "recall": recall }));
        eprintln!("{:<29} at recall {recall:.4}", "");
        Ok(())
    }

    async fn sweep(&self, args: &Args, snapshot: &Snapshot, job: &str) -> Result<()> {
        for recall in SWEEP {
            let case = format!("recall={recall}");
            self.time(args, snapshot, (job, &case, NO_FILTER), |search| search.with_recall(recall)).await?;
        }
        Ok(())
    }
}

pub async fn run(args: &Args) -> Result<()> {
    let (table, probes) = (args.table().await?, Probes::read(args)?);
    let snapshot = table.snapshot().await?;
    if args.selects("jobs", "search") {
        probes.sweep(args, &snapshot, "search").await?;
    }
    if args.selects("jobs", "filter") {
        for (name, below) in FILTERS {
            let filtered = |search: Search| search.and(Condition::compare("bucket", Comparison::Less, below));
            probes.time(args, &snapshot, ("filter", name, name), filtered).await?;
        }
    }
    if args.selects("jobs", "batch") {
        let batch = [KnnBatch::new(COLUMN, &probes.vectors)];
        let timing = latency(args, &batch, async |batch| Ok(snapshot.top_k_batch(batch, K).await?.len())).await?;
        emit("batch", "", json!({ "per_second": (timing.outputs[0] as f64 * 1e6 / timing.best_us[0]).round() }));
    }
    #[cfg(feature = "sql")]
    if args.selects("jobs", "sql") {
        crate::sql::nearest(args, &probes.vectors).await?;
    }
    if args.selects("jobs", "resident") {
        let start = Instant::now();
        table.pin(PinOptions::default());
        let residency = table.wait_until_resident().await?;
        emit("resident_build", "", json!({ "seconds": start.elapsed().as_secs_f64(), "bytes": residency.bytes }));
        probes.sweep(args, &snapshot, "resident").await?;
    }
    Ok(())
}
