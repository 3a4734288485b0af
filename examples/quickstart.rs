//! Loads a small sample, then searches it by text, by vector and by both.
//!
//! Run it with `cargo run --example quickstart`.

use datafusion::error::Result;
use datafusion_superfile::SuperfileContext;

/// Notes from running a service. A real embedding has hundreds of dimensions and comes from a model;
/// these have four, which say how much a note is about storage, the network, memory and logging in.
const SAMPLE: &str = "
    (1, 'Log volume filled up', 'Writes failed because the disk was full. Rotating the logs freed half of it.', [0.9, 0.0, 0.1, 0.0]),
    (2, 'No space left on device', 'The volume ran out of inodes, although it had gigabytes to spare.', [1.0, 0.0, 0.0, 0.1]),
    (3, 'Slow disk after a restore', 'A restored disk loads its blocks lazily, so first reads are slow.', [0.7, 0.4, 0.0, 0.0]),
    (4, 'Connection pool is full', 'Requests queued behind a full pool while the database restarted.', [0.1, 0.9, 0.2, 0.0]),
    (5, 'Name lookups time out', 'One resolver was unreachable, and each lookup waited five seconds for it.', [0.0, 1.0, 0.0, 0.1]),
    (6, 'Worker killed at night', 'The nightly report read a whole table into memory and hit the limit.', [0.2, 0.0, 1.0, 0.0]),
    (7, 'Heap grows without end', 'A cache had no bound, so every full collection freed less.', [0.0, 0.1, 0.9, 0.0]),
    (8, 'Certificate expired', 'Nobody could log in until the certificate was renewed.', [0.0, 0.3, 0.0, 0.9])";

const SEARCHES: [(&str, &str); 3] = [
    (
        "Text: BM25 over the words. A lower score is better, in every kind of search.",
        "SELECT id, title, score FROM notes WHERE bm25_match(body, 'disk full') ORDER BY score LIMIT 3",
    ),
    (
        "Vector: the notes nearest to 'all about storage'. Note 2 has neither word.",
        "SELECT id, title, score FROM notes WHERE knn(embedding, [1, 0, 0, 0]) ORDER BY score LIMIT 3",
    ),
    (
        "Hybrid: both rankings, fused.",
        "SELECT id, title, score FROM notes\n\
         WHERE bm25_match(body, 'disk full') OR knn(embedding, [1, 0, 0, 0]) ORDER BY score LIMIT 4",
    ),
];

#[tokio::main]
async fn main() -> Result<()> {
    let directory = tempfile::tempdir()?;
    let location = directory.path().join("notes").display().to_string().replace('\'', "''");

    let context = SuperfileContext::new();
    let create = format!(
        "CREATE EXTERNAL TABLE notes (id BIGINT PRIMARY KEY, title TEXT, body TEXT, embedding FLOAT[4])
         STORED AS SUPERFILE LOCATION '{location}'
         OPTIONS ('superfile.text' 'title, body(stemmer=english)', 'superfile.vector' 'embedding(metric=cosine)')"
    );
    context.sql(&create).await?;
    context.sql(&format!("INSERT INTO notes VALUES {SAMPLE}")).await?;

    for (explanation, sql) in SEARCHES {
        println!("\n-- {explanation}\n{sql};");
        context.sql(sql).await?.show().await?;
    }
    Ok(())
}
