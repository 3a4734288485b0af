//! Statements that create and change tables, and what `SuperfileContext` adds.

mod bad_files;
mod loading;
mod reuse;
mod stores;
mod writers;

use datafusion::arrow::array::RecordBatch;
use datafusion::error::Result;
use superfile_sql_tests::{Front, Session, cells};

/// A session whose results are one line of text.
struct Fixture(Session);

impl Fixture {
    fn new() -> Self {
        Self(Session::new(Front::Context))
    }

    /// With a table `docs` of three rows.
    async fn with_docs() -> Self {
        let fixture = Self::new();
        let create = "CREATE EXTERNAL TABLE docs (id BIGINT PRIMARY KEY, body TEXT, n INT) STORED AS SUPERFILE
                      LOCATION '${DIR}/docs' OPTIONS ('superfile.text' 'body')";
        fixture.run(create).await;
        fixture.run("INSERT INTO docs VALUES (1, 'oak', 0), (2, 'oak elm', 0), (3, 'elm fir ash', 0)").await;
        fixture
    }

    async fn neighbour_with_docs(&self) -> Self {
        let neighbour = Self(self.0.neighbour());
        neighbour.run("CREATE EXTERNAL TABLE docs STORED AS SUPERFILE LOCATION '${DIR}/docs'").await;
        neighbour
    }

    async fn try_run(&self, sql: &str) -> Result<String> {
        Ok(text(&self.0.batches(sql).await?))
    }

    async fn try_run_stock(&self, sql: &str) -> Result<String> {
        Self(self.0.through(Front::Stock)).try_run(sql).await
    }

    async fn run(&self, sql: &str) -> String {
        self.0.rows(sql).await.join("; ")
    }

    async fn error(&self, sql: &str) -> String {
        self.try_run(sql).await.expect_err(sql).to_string()
    }
}

fn text(batches: &[RecordBatch]) -> String {
    cells(batches).unwrap().iter().map(|row| row.join(" ")).collect::<Vec<_>>().join("; ")
}

#[tokio::test(flavor = "multi_thread")]
async fn the_examples_in_the_manual_run() {
    let fixture = Fixture::new();
    let blocks = include_str!("../../../../docs/changes.md").split("```").filter_map(|part| part.strip_prefix("sql\n"));
    for sql in blocks.flat_map(|block| block.split_terminator(";\n")) {
        fixture.run(&sql.replace("'data/", "'${DIR}/")).await;
    }
    assert_eq!(fixture.run("SELECT id, title FROM same_docs ORDER BY id").await, "1 Full disk; 4 New");
    assert_eq!(fixture.run("SELECT count(*) FROM '${DIR}/bodies'").await, "4");
}
