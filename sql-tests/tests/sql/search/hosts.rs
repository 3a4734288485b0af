//! Search from a host's own code: DataFrames, parameters, its planner, and other writers.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use async_trait::async_trait;
use datafusion::arrow::array::{Int64Array, RecordBatch, StringArray};
use datafusion::catalog::Session as HostSession;
use datafusion::common::{Result, ScalarValue};
use datafusion::execution::SessionStateBuilder;
use datafusion::execution::context::QueryPlanner;
use datafusion::logical_expr::LogicalPlan;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_planner::{DefaultPhysicalPlanner, PhysicalPlanner};
use datafusion::prelude::{DataFrame, SessionContext, col, lit};
use datafusion_superfile::{Mode, SuperfileProvider, Table, bm25_match, knn, register, scored_table};
use superfile_sql_tests::{Front, Session, cells};

use super::{forest, stock_forest};

async fn rows_of(frame: DataFrame) -> Vec<String> {
    cells(&frame.collect().await.unwrap()).unwrap().iter().map(|row| row.join(" ")).collect()
}

#[tokio::test]
async fn dataframes_and_parameters_mean_what_sql_does() -> Result<()> {
    let session = stock_forest(20).await;
    let sql = "SELECT id, score FROM docs WHERE bm25_match(body, 'elm') OR knn(v, [9, 1]) ORDER BY score LIMIT 4";
    let expected = session.rows(sql).await;
    assert_eq!(expected[0], "7 -0.0318");

    let found = scored_table(session.stock(), "docs").await?;
    let found = found.filter(bm25_match(col("body"), lit("elm"), Mode::Any).or(knn(col("v"), &[9.0, 1.0])))?;
    let found = found.select_columns(&["id", "score"])?.sort_by(vec![col("score")])?.limit(0, Some(4))?;
    assert_eq!(rows_of(found.clone()).await, expected);
    let optimized_twice = DataFrame::new(session.stock().state(), found.into_optimized_plan()?);
    assert_eq!(rows_of(optimized_twice).await, expected);

    let vector = ScalarValue::new_list_nullable(&[9f32.into(), 1f32.into()], &ScalarValue::from(0f32).data_type());
    let values = vec!["elm".into(), ScalarValue::List(vector), 4i64.into()];
    for sql in [
        "SELECT id, score FROM docs WHERE bm25_match(body, $1) OR knn(v, $2) ORDER BY score LIMIT $3",
        "SELECT id, score FROM hybrid_search('docs', 'body', $1, 'v', $2, $3)",
    ] {
        assert_eq!(rows_of(session.stock().sql(sql).await?.with_param_values(values.clone())?).await, expected);
    }

    let unscored = session.stock().table("docs").await?.filter(bm25_match(col("body"), lit("elm"), Mode::All))?;
    assert_eq!(unscored.count().await?, 9);
    Ok(())
}

#[tokio::test]
async fn scores_do_not_depend_on_how_an_array_lies_in_memory() {
    let session = Session::new(Front::Stock);
    let ids = Arc::new(Int64Array::from(vec![0, 1, 2, 3, 4]));
    let texts = Arc::new(StringArray::from(vec!["oak oak", "oak", "oak elm", "elm fir ash", "oak"]));
    let batch = RecordBatch::try_from_iter([("id", ids as _), ("body", texts as _)]).unwrap();
    session.stock().register_batch("sliced", batch.slice(1, 3)).unwrap();
    session.rows("COPY sliced TO '${DIR}/t' STORED AS SUPERFILE OPTIONS ('superfile.text' 'body')").await;
    session.rows("CREATE EXTERNAL TABLE t STORED AS SUPERFILE LOCATION '${DIR}/t'").await;
    let found = session.rows("SELECT id, score FROM t WHERE bm25_match(body, 'oak') ORDER BY score").await;
    assert_eq!(found, ["1 -0.5909", "2 -0.4700"]);
}

/// Counts its plans, and deletes a row before each scan that it plans.
#[derive(Debug, Default)]
struct Meddler {
    plans: AtomicUsize,
    table: std::sync::OnceLock<Table>,
}

#[async_trait]
impl QueryPlanner for Meddler {
    async fn create_physical_plan(
        &self,
        plan: &LogicalPlan,
        session: &dyn HostSession,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        if let Some(table) = self.table.get() {
            let title = format!("title {}", self.plans.fetch_add(1, Relaxed));
            assert_eq!(table.delete(&datafusion_superfile::Search::text("title", &title, Mode::Phrase)).await?, 1);
        }
        DefaultPhysicalPlanner::default().create_physical_plan(plan, session).await
    }
}

#[tokio::test]
async fn a_statement_reads_one_snapshot_under_the_hosts_own_planner() -> Result<()> {
    let meddler = Arc::new(Meddler::default());
    let state = SessionStateBuilder::new().with_default_features().with_query_planner(meddler.clone()).build();
    let host = SessionContext::new_with_state(state);
    register(&host)?;
    let session = Session::on(Front::Stock, host);
    forest(&session, 5).await;
    let provider = session.stock().table_provider("docs").await?;
    meddler.table.set(provider.downcast_ref::<SuperfileProvider>().unwrap().table().clone()).unwrap();

    // The subquery that gives the query text is planned and run first, and a commit lands after it.
    let sql = "SELECT (SELECT count(*) FROM docs) AS every, count(*) FROM docs
               WHERE bm25_match(title, (SELECT min(title) FROM docs WHERE bm25_match(body, 'oak')))";
    assert_eq!(session.rows(sql).await, ["15 15"]);
    assert_eq!(meddler.plans.load(Relaxed), 2);
    assert_eq!(session.rows(sql).await, ["13 13"]);
    Ok(())
}

#[tokio::test]
async fn plans_that_are_kept_follow_other_writers() -> Result<()> {
    let session = stock_forest(5).await;
    session.rows("CREATE VIEW elms AS SELECT id, title FROM docs WHERE bm25_match(body, 'elm')").await;
    session.rows("PREPARE found(TEXT) AS SELECT count(*) FROM docs WHERE bm25_match(body, $1)").await;
    let frame = session.stock().table("docs").await?;

    let writer = session.neighbour().through(Front::Context);
    writer.rows("CREATE EXTERNAL TABLE docs STORED AS SUPERFILE LOCATION '${DIR}/docs'").await;
    writer.rows("INSERT INTO docs (id, title, body) VALUES (99, 'new', 'elm')").await;
    writer.rows("ALTER TABLE docs ADD COLUMN note TEXT").await;
    assert_eq!(session.rows("SELECT id, note FROM docs WHERE id = 99").await, ["99 NULL"]);
    assert_eq!(rows_of(frame.filter(col("id").gt(lit(50)))?).await, ["99 NULL new elm NULL"]);

    writer.rows("ALTER TABLE docs RENAME COLUMN body TO text").await;
    assert_eq!(session.rows("SELECT * FROM elms ORDER BY id DESC LIMIT 1").await, ["99 new"]);
    assert_eq!(session.rows("EXECUTE found('elm')").await, ["4"]);

    writer.rows("ALTER TABLE docs DROP COLUMN title").await;
    writer.rows("ALTER TABLE docs ADD COLUMN title TEXT").await;
    let error = session.batches("SELECT * FROM elms").await.unwrap_err().to_string();
    assert!(error.contains("title was dropped"), "{error}");
    Ok(())
}
