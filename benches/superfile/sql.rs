//! `sql --table DIR --queries FILE [--jobs sql_rows,sql_filtered,stock_rows,stock_filtered]`
//! `scan --table DIR --input FILE`
//!
//! Whole statements, from their text to their last row.

use std::sync::Arc;

use arrow::array::{ListArray, RecordBatch};
use arrow::datatypes::Float32Type;
use datafusion::prelude::{ParquetReadOptions, SessionContext};
use datafusion::scalar::ScalarValue;
use datafusion_superfile::SuperfileContext;

use crate::measure::latency;
use crate::{Args, Result};

const TOP_10: &str = "ORDER BY score LIMIT 10";

const SCANS: [(&str, &str); 5] = [
    ("sum", "SELECT sum(id), max(bucket) FROM {} WHERE bucket < 500"),
    ("group", "SELECT source, count(*), avg(bucket) FROM {} GROUP BY source"),
    ("short text", "SELECT count(DISTINCT title) FROM {}"),
    ("long text", "SELECT count(*) FROM {} WHERE body LIKE '%kernel%'"),
    ("every column", "SELECT id, source, bucket, title, body FROM {} WHERE bucket = 7"),
];

fn open_statement(args: &Args) -> Result<String> {
    let location = args.required("table")?.replace('\'', "''");
    Ok(format!("CREATE EXTERNAL TABLE docs STORED AS SUPERFILE LOCATION '{location}'"))
}

fn rows_in(batches: &[RecordBatch]) -> usize {
    batches.iter().map(RecordBatch::num_rows).sum()
}

/// A session in which `--table` is `docs`.
pub async fn open_context(args: &Args) -> Result<SuperfileContext> {
    let context = SuperfileContext::new();
    context.sql(&open_statement(args)?).await?;
    Ok(context)
}

pub async fn open_stock_context(args: &Args) -> Result<SessionContext> {
    let context = SessionContext::new();
    datafusion_superfile::register(&context)?;
    count_stock_rows(&context, &open_statement(args)?).await?;
    Ok(context)
}

pub async fn count_rows(context: &SuperfileContext, statement: &str) -> Result<usize> {
    Ok(rows_in(&context.sql(statement).await?.collect().await?))
}

pub async fn count_stock_rows(context: &SessionContext, statement: &str) -> Result<usize> {
    Ok(rows_in(&context.sql(statement).await?.collect().await?))
}

pub async fn run(args: &Args) -> Result<()> {
    let (context, stock) = (open_context(args).await?, open_stock_context(args).await?);
    let ours = async |statement: &String| count_rows(&context, statement).await;
    let shapes = args.shapes()?;
    let jobs = ["sql_rows", "sql_filtered", "stock_rows", "stock_filtered"];
    for job in jobs.into_iter().filter(|job| args.selects("jobs", job)) {
        let filter = if job.ends_with("filtered") { "AND bucket < 100" } else { "" };
        let select = "SELECT id, title, body, score FROM docs";
        for (shape, queries) in &shapes {
            let statement = |query| format!("{select} WHERE bm25_match(body, '{query}', 'query') {filter} {TOP_10}");
            let statements: Vec<_> = queries.iter().map(statement).collect();
            let timing = if job.starts_with("stock") {
                latency(args, &statements, async |statement| count_stock_rows(&stock, statement).await).await?
            } else {
                latency(args, &statements, &ours).await?
            };
            timing.emit_found(job, shape);
        }
    }
    Ok(())
}

/// The nearest rows to each probe, given as a bound value and as a literal.
pub async fn nearest(args: &Args, probes: &[Vec<f32>]) -> Result<()> {
    let context = open_context(args).await?;
    let statement = |vector: &str| format!("SELECT id FROM docs WHERE knn(embedding, {vector}) {TOP_10}");
    let with_parameter = statement("$1");
    let bound = async |probe: &Vec<f32>| {
        let list = ListArray::from_iter_primitive::<Float32Type, _, _>([Some(probe.iter().copied().map(Some))]);
        let answer = context.sql_with_params(&with_parameter, vec![ScalarValue::List(Arc::new(list))]).await?;
        Ok(rows_in(&answer.collect().await?))
    };
    latency(args, probes, bound).await?.emit_found("sql", "bound");
    let literals: Vec<_> = probes.iter().map(|probe| statement(&format!("{probe:?}"))).collect();
    latency(args, &literals, async |literal| count_rows(&context, literal).await).await?.emit_found("sql", "literal");
    Ok(())
}

/// The same scans of the table, and of the ordinary Parquet file that it was loaded from.
pub async fn scan(args: &Args) -> Result<()> {
    let context = open_stock_context(args).await?;
    context.register_parquet("plain", args.required("input")?, ParquetReadOptions::default()).await?;
    for (case, statement) in SCANS {
        for (job, table) in [("scan", "docs"), ("scan_parquet", "plain")] {
            let twice = [(); 2].map(|()| statement.replace("{}", table));
            let timing = latency(args, &twice, async |statement| count_stock_rows(&context, statement).await);
            timing.await?.emit_found(job, case);
        }
    }
    Ok(())
}
