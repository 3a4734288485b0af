//! Sessions with and without a cluster, on one folder.

use std::path::PathBuf;
use std::sync::Arc;

use datafusion::arrow::util::pretty::pretty_format_batches;
use datafusion::error::Result;
use datafusion_superfile::SuperfileContext;
use tempfile::TempDir;

use crate::processes::Process;

pub const ROWS: usize = 6000;

pub const INDEXES: &str = "OPTIONS ('superfile.text' 'title, body(stemmer=english)', \
                           'superfile.vector' 'embedding(metric=l2)', 'superfile.primary_key' 'id')";

/// `DIR` stands for the folder in its statements.
#[derive(Clone)]
pub struct Session {
    pub context: SuperfileContext,
    folder: Arc<TempDir>,
}

impl Session {
    /// A session with no cluster, on a new folder that holds the table `source` in a Parquet file.
    pub async fn alone() -> Self {
        let session = Self { context: SuperfileContext::new(), folder: Arc::new(TempDir::new().unwrap()) };
        session.run("SET datafusion.execution.target_partitions = 1").await;
        // Few distinct texts, so that most scores tie.
        session
            .run(&format!(
                "COPY (SELECT value AS id, 'kind' || (value % 5) AS kind, 'title' || (value % 40) AS title, \
                   CASE WHEN value % 97 > 0 THEN concat('word', value % 7, ' ', repeat('disks ', value % 4), 'rare', \
                     value / 500, CASE WHEN value % 3 = 0 THEN ' running full' END) END AS body, \
                   CASE WHEN value % 89 > 0 THEN CAST([sin(value), cos(value * 0.37), value % 3] AS FLOAT[3]) END AS embedding \
                 FROM range({ROWS})) TO 'DIR/source.parquet' OPTIONS ('format.max_row_group_size' '250')"
            ))
            .await;
        session.set_up().await
    }

    /// Another session on the same folder, which uses the cluster.
    pub async fn on(&self, scheduler: &Process) -> Self {
        let context = SuperfileContext::new();
        superfile_ballista::connect(context.session(), &scheduler.address).await.unwrap();
        Self { context, folder: Arc::clone(&self.folder) }.set_up().await
    }

    async fn set_up(self) -> Self {
        self.run("SET datafusion.execution.target_partitions = 6").await;
        self.run("SET datafusion.optimizer.repartition_file_min_size = 1").await;
        self.run("CREATE EXTERNAL TABLE source STORED AS PARQUET LOCATION 'DIR/source.parquet'").await;
        self
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    /// Loads `source` into a new table, and opens it.
    pub async fn load(&self, name: &str) {
        self.run(&format!("COPY source TO 'DIR/{name}' STORED AS SUPERFILE {INDEXES}")).await;
        self.open(name).await;
    }

    pub async fn open(&self, name: &str) {
        self.run(&format!("CREATE EXTERNAL TABLE {name} STORED AS SUPERFILE LOCATION 'DIR/{name}'")).await;
    }

    /// The result as a printed table.
    pub async fn try_run(&self, sql: &str) -> Result<String> {
        let answer = self.context.sql(&sql.replace("DIR", self.folder.path().to_str().unwrap())).await?;
        let batches: Vec<_> = answer.collect().await?.into_iter().filter(|batch| batch.num_rows() > 0).collect();
        Ok(pretty_format_batches(&batches)?.to_string())
    }

    pub async fn run(&self, sql: &str) -> String {
        self.try_run(sql).await.unwrap_or_else(|error| panic!("{sql}\n{error}"))
    }

    pub async fn error(&self, sql: &str) -> String {
        self.try_run(sql).await.expect_err(sql).to_string()
    }

    /// The result of a statement that gives one number.
    pub async fn number(&self, sql: &str) -> usize {
        self.run(sql).await.lines().nth(3).and_then(|row| row.trim_matches(['|', ' ']).parse().ok()).expect(sql)
    }

    pub async fn uses_cluster(&self, sql: &str) -> bool {
        self.run(&format!("EXPLAIN {sql}")).await.contains("on=cluster")
    }

    pub async fn version(&self, table: &str) -> u64 {
        self.context.table(table).await.unwrap().snapshot().await.unwrap().version()
    }

    pub async fn files(&self, table: &str) -> usize {
        self.context.table(table).await.unwrap().snapshot().await.unwrap().data_files().len()
    }

    /// Checks that the table has each row of `source` once, under ids that rise in the source's order.
    pub async fn assert_loaded(&self, table: &str) {
        let rows = self.run(&format!("SELECT id, kind, title, body, embedding FROM {table} ORDER BY _id")).await;
        assert!(rows == self.run("SELECT * FROM source ORDER BY id").await, "{table} differs from its source");
        assert_eq!(self.number(&format!("SELECT count(DISTINCT _id) FROM {table}")).await, ROWS);
        assert!(self.context.table(table).await.unwrap().verify().await.unwrap().is_empty());
    }
}
