//! Native Tantivy behind the benchmark's `load` and `text` commands, timed by the same code as
//! superfile. Its Python package barely speeds up top-k over a full count, so would be a weak peer.

#[path = "../../superfile/args.rs"]
mod args;
#[path = "../../superfile/measure.rs"]
mod measure;

use std::fs::File;
use std::hint::black_box;
use std::io::{BufRead, BufReader};
use std::time::Instant;

use args::Args;
use measure::{TEXT_JOBS, emit, latency, peak_mb, throughput};
use serde_json::json;
use tantivy::collector::{Count, TopDocs};
use tantivy::query::QueryParser;
use tantivy::schema::{IndexRecordOption, STORED, Schema, TextFieldIndexing, TextOptions};
use tantivy::tokenizer::NgramTokenizer;
use tantivy::{Index, TantivyDocument, doc};

type Result<T> = std::result::Result<T, Box<dyn std::error::Error + Send + Sync>>;

/// Enough that each thread writes one segment.
const WRITER_BYTES: usize = 4_000_000_000;

fn main() -> Result<()> {
    let args = Args::from_command_line()?;
    match args.command() {
        "load" => load(&args),
        "text" => tokio::runtime::Runtime::new()?.block_on(text(&args)),
        other => Err(format!("there is no command '{other}'").into()),
    }
}

/// The input has a line for each row: id, bucket, source, title and body, between tabs.
/// `--tokenizer pairs` indexes characters and pairs of them, for scripts without spaces.
fn load(args: &Args) -> Result<()> {
    let start = Instant::now();
    let indexing = TextFieldIndexing::default()
        .set_tokenizer(args.optional("tokenizer").unwrap_or("default"))
        .set_index_option(IndexRecordOption::WithFreqsAndPositions);
    let mut schema = Schema::builder();
    let [id, bucket] = ["id", "bucket"].map(|name| schema.add_i64_field(name, STORED));
    let [source, title] = ["source", "title"].map(|name| schema.add_text_field(name, STORED));
    let body = schema.add_text_field("body", TextOptions::default().set_indexing_options(indexing).set_stored());

    let folder = args.required("table")?;
    std::fs::create_dir_all(folder)?;
    let index = Index::create_in_dir(folder, schema.build())?;
    index.tokenizers().register("pairs", NgramTokenizer::new(1, 2, false)?);
    let mut writer = index.writer(WRITER_BYTES)?;
    for line in BufReader::with_capacity(1 << 20, File::open(args.required("input")?)?).lines() {
        let line = line?;
        let values: Vec<_> = line.splitn(5, '\t').collect();
        let [number, group, origin, heading, text] = values[..] else { return Err("a row needs five values".into()) };
        let (number, group) = (number.parse::<i64>()?, group.parse::<i64>()?);
        writer.add_document(doc!(id => number, bucket => group, source => origin, title => heading, body => text))?;
    }
    writer.commit()?;
    let committed = start.elapsed().as_secs_f64();
    writer.merge(&index.searchable_segment_ids()?).wait()?;
    writer.garbage_collect_files().wait()?;
    writer.wait_merging_threads()?;
    emit(
        "load",
        "",
        json!({ "seconds": start.elapsed().as_secs_f64(), "unmerged_seconds": committed, "peak_mb": peak_mb() }),
    );
    Ok(())
}

async fn text(args: &Args) -> Result<()> {
    let index = Index::open_in_dir(args.required("table")?)?;
    let searcher = index.reader()?.searcher();
    let parser = QueryParser::for_index(&index, vec![index.schema().get_field("body")?]);
    let top = |query: &str, k| -> Result<_> {
        Ok(searcher.search(&parser.parse_query(query)?, &TopDocs::with_limit(k).order_by_score())?)
    };
    let rows = |query: &str, k| -> Result<usize> {
        let rows = top(query, k)?.into_iter().map(|(_, address)| searcher.doc::<TantivyDocument>(address));
        Ok(black_box(rows.collect::<tantivy::Result<Vec<_>>>()?).len())
    };
    let count = |query: &str| -> Result<usize> { Ok(searcher.search(&parser.parse_query(query)?, &Count)?) };

    let shapes = args.shapes()?;
    for (job, k) in TEXT_JOBS.into_iter().filter(|(job, _)| args.selects("jobs", job)) {
        for (shape, queries) in &shapes {
            match job {
                "clients" => throughput(args, shape, queries, async |query| top(query, k)).await?,
                "rows" => latency(args, queries, async |query| rows(query, k)).await?.emit_found(job, shape),
                "count" => latency(args, queries, async |query| count(query)).await?.emit_found(job, shape),
                _ => latency(args, queries, async |query| Ok(top(query, k)?.len())).await?.emit_found(job, shape),
            }
        }
    }
    Ok(())
}
