//! A reused plan must give what a fresh one would, whatever has changed since it was made.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use datafusion::arrow::datatypes::DataType;
use datafusion::arrow::util::pretty::pretty_format_batches;
use datafusion::config::ConfigOptions;
use datafusion::error::Result;
use datafusion::logical_expr::planner::{ExprPlanner, PlannerResult, RawBinaryExpr};
use datafusion::logical_expr::{ColumnarValue, LogicalPlan, LogicalPlanBuilder, Volatility, create_udf};
use datafusion::optimizer::AnalyzerRule;
use datafusion::scalar::ScalarValue;

use super::{Fixture, text};

const WORDS: [&str; 6] = ["oak", "elm", "fir", "ash", "yew", "it''s"];

/// `T` is a text, `N` a number, `S` a short string and `V` a vector.
const SHAPES: [&str; 24] = [
    "SELECT id, body, score FROM t WHERE bm25_match(body, {T}) ORDER BY score LIMIT 5",
    "SELECT * FROM t WHERE bm25_match(body, {T}, 'all') AND n > {N} ORDER BY score LIMIT 5 OFFSET 1",
    "select id, -score AS s, n + 1 from t where bm25_match(body, {T}) and n between {N} and {N} order by score limit 4;",
    "SELECT id, score FROM t WHERE bm25_match(body, {T}) OR bm25_match(body, {T}) ORDER BY score LIMIT 5",
    "SELECT id, score FROM t WHERE knn(v, {V}) AND tag IN ({S}, {S}) ORDER BY score LIMIT 3",
    "SELECT id, _id > 0 AS has, score FROM t WHERE knn(v, {V}) OR bm25_match(body, {T}) ORDER BY score LIMIT 6",
    "SELECT id, score FROM t WHERE bm25_match(body, {T}) AND (n = {N} OR x <= {N}) AND tag <> {S} ORDER BY score LIMIT 9",
    "SELECT id FROM t WHERE bm25_match(body, {T}) AND n = {S} ORDER BY score LIMIT 5",
    "SELECT id FROM t WHERE bm25_match(body, {T}) AND day >= '2024-01-0{D}' ORDER BY score LIMIT 5",
    "SELECT id, score FROM t WHERE bm25_match(body, {T}) AND score < {N} ORDER BY score LIMIT 5",
    "SELECT id, snippet(body, {T}) FROM t WHERE bm25_match(body, {T}) ORDER BY score LIMIT 2",
    "SELECT snippet(body, {T}, 9), upper(snippet(tag, {S})) FROM t WHERE bm25_match(body, {T}) ORDER BY score LIMIT 2",
    "SELECT snippet(d.body, {T}, 9, 'all') FROM t AS d WHERE bm25_match(body, {T}) ORDER BY score LIMIT 2",
    "SELECT id, snippet(body, {T}) AS s FROM t WHERE bm25_match(body, {T}) ORDER BY score LIMIT 2",
    "SELECT count(*) FROM t WHERE bm25_match(body, {T}) AND tag LIKE {S}",
    "SELECT count(*) FILTER (WHERE n > {N}), {N}, {S} FROM t",
    "SELECT tag, count(*) FROM t WHERE bm25_match(body, {T}) AND n != {N} GROUP BY 1 ORDER BY 1",
    "SELECT id, body FROM t WHERE id = {N}",
    "SELECT id FROM t WHERE id IN ({N}, {N}, 7) -- it's a comment\n ORDER BY id",
    "SELECT id, score FROM bm25_match('t', 'body', {T}, 4) ORDER BY score, id",
    "SELECT id, score FROM knn('t', 'v', {V}, 3) WHERE n >= {N} ORDER BY score, id",
    "SELECT id, score, text_score FROM hybrid_search('t', 'body', {T}, 'v', {V}, 4) ORDER BY score, id",
    "WITH hits AS (SELECT * FROM t WHERE bm25_match(body, {T})) SELECT id, score FROM hits WHERE n < {N} ORDER BY 2, 1",
    "SELECT (SELECT max(id) FROM t WHERE n < {N}) AS m, id FROM t WHERE n = {N} * 2 ORDER BY id",
];

fn fill(shape: &str, random: &mut fastrand::Rng) -> String {
    let numbers =
        ["0", "1", "2", "3", "7", "-1", "2.5", "-0.0", "1e0", "3000000000", "18446744073709551615", "NULL", "1_0"];
    let mut parts = shape.split(['{', '}']);
    let mut sql = parts.next().unwrap().to_owned();
    while let (Some(kind), Some(rest)) = (parts.next(), parts.next()) {
        sql += &match kind {
            "T" => {
                format!("'{}'", (0..random.usize(0..3)).map(|_| WORDS[random.usize(..6)]).collect::<Vec<_>>().join(" "))
            }
            "N" => numbers[if random.bool() { random.usize(..5) } else { random.usize(..numbers.len()) }].to_owned(),
            "S" => random.choice(["'a'", "'b'", "'1'", "'%'", "''", "'é$1'"]).unwrap().to_owned(),
            "D" => random.u8(1..9).to_string(),
            _ => random
                .choice(["[1, 2]", "[0.1, -3.5e-1]", "[ 4 ,0.25 ]", "[7, 7]", "[1]", "[1e999, 0]"])
                .unwrap()
                .to_owned(),
        };
        sql += rest;
    }
    sql
}

/// The column names and types, and the rows; or only that it failed.
async fn outcome(fixture: &Fixture, sql: &str) -> Option<(Vec<(String, DataType)>, String)> {
    let answer = fixture.0.context().sql(sql).await.ok()?;
    let columns =
        answer.schema().fields().iter().map(|field| (field.name().clone(), field.data_type().clone())).collect();
    let mut batches = answer.collect().await.ok()?;
    batches.retain(|batch| batch.num_rows() > 0);
    Some((columns, pretty_format_batches(&batches).unwrap().to_string()))
}

#[tokio::test(flavor = "multi_thread")]
async fn reused_plans_agree_with_fresh_ones() {
    let fixture = Fixture::new();
    let create = "CREATE EXTERNAL TABLE t (id BIGINT PRIMARY KEY, body TEXT, n INT, x FLOAT, tag TEXT, day DATE, v FLOAT[2])
                  STORED AS SUPERFILE LOCATION '${DIR}/t' OPTIONS ('superfile.text' 'body', 'superfile.vector' 'v(metric=l2)')";
    fixture.run(create).await;
    let mut random = fastrand::Rng::with_seed(1);
    for file in 0..2 {
        let row = |id: i32| {
            let (n, x) = (random.i32(-1..8), random.i32(-2..8) as f32 / 2.0);
            fill(&format!("({}, {{T}}, {n}, {x}, {{S}}, '2024-01-0{{D}}', [{id}, {n}])", 2 * id + file), &mut random)
        };
        fixture.run(&format!("INSERT INTO t VALUES {}", (0..15).map(row).collect::<Vec<_>>().join(", "))).await;
    }
    let rounds = crate::seeds(8).count();
    for shape in SHAPES {
        let mut answered = 0;
        for _ in 0..rounds {
            let sql = fill(shape, &mut random);
            // A statement with a block comment is always planned afresh.
            let fresh = outcome(&fixture, &format!("/**/ {sql}")).await;
            assert_eq!(outcome(&fixture, &sql).await, fresh, "{sql}");
            answered += usize::from(fresh.is_some());
        }
        assert!(answered > 0, "{shape} never ran");
    }
}

/// Counts the statements that reach the SQL planner, and those that reach the analyzer.
#[derive(Debug, Default)]
struct Counter {
    planned: AtomicUsize,
    analyzed: AtomicUsize,
}

impl ExprPlanner for Counter {
    fn plan_binary_op(
        &self,
        expr: RawBinaryExpr,
        _: &datafusion::common::DFSchema,
    ) -> Result<PlannerResult<RawBinaryExpr>> {
        self.planned.fetch_add(1, Ordering::Relaxed);
        Ok(PlannerResult::Original(expr))
    }
}

impl AnalyzerRule for Counter {
    fn analyze(&self, plan: LogicalPlan, _: &ConfigOptions) -> Result<LogicalPlan> {
        self.analyzed.fetch_add(1, Ordering::Relaxed);
        Ok(plan)
    }

    fn name(&self) -> &str {
        "counter"
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn plans_are_reused() {
    use datafusion::execution::FunctionRegistry;
    let fixture = Fixture::with_docs().await;
    let counter = Arc::new(Counter::default());
    fixture.0.stock().add_analyzer_rule(counter.clone());
    fixture.0.stock().state_ref().write().register_expr_planner(counter.clone()).unwrap();
    let counts = || (counter.planned.swap(0, Ordering::Relaxed), counter.analyzed.swap(0, Ordering::Relaxed));

    let top =
        "SELECT id, snippet(body, 'oak') FROM docs WHERE bm25_match(body, 'oak') AND id > 0 ORDER BY score LIMIT 3";
    assert_eq!(fixture.run(top).await, "1 <b>oak</b>; 2 <b>oak</b> elm");
    assert_ne!(counts(), (0, 0));
    assert_eq!(fixture.run(&top.replace("oak", "elm").replace("> 0", "> 2")).await, "3 <b>elm</b> fir ash");
    assert_eq!(counts(), (0, 0));

    let grouped = "SELECT n, count(*) FROM docs WHERE id > 0 GROUP BY n";
    assert_eq!(fixture.run(grouped).await, "0 3");
    counts();
    assert_eq!(fixture.run(&grouped.replace("> 0", "> 1")).await, "0 2");
    assert_eq!(counts(), (0, 1));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_reused_plan_sees_other_writers_rows_and_columns() {
    for order in ["score LIMIT 1", "score, body || '' LIMIT 1"] {
        let fixture = Fixture::with_docs().await;
        let neighbour = fixture.neighbour_with_docs().await;
        let search = format!("SELECT * EXCEPT (score) FROM docs WHERE bm25_match(body, 'oak') ORDER BY {order}");
        assert_eq!(fixture.run(&search).await, "1 oak 0");
        neighbour.run("DELETE FROM docs WHERE id = 1").await;
        assert_eq!(fixture.run(&search).await, "2 oak elm 0");
        neighbour.run("ALTER TABLE docs DROP COLUMN n").await;
        neighbour.run("ALTER TABLE docs ADD COLUMN n INT").await;
        assert_eq!(fixture.run(&search).await, "2 oak elm NULL");
        neighbour.run("ALTER TABLE docs ADD COLUMN m TEXT").await;
        assert_eq!(fixture.run(&search).await, "2 oak elm NULL NULL");
        neighbour.run("ALTER TABLE docs RENAME COLUMN body TO words").await;
        assert!(fixture.error(&search).await.contains("No field named body"));
    }
}

/// Hides every row, as a host's access rule might.
#[derive(Debug)]
struct HideAll;

impl AnalyzerRule for HideAll {
    fn analyze(&self, plan: LogicalPlan, _: &ConfigOptions) -> Result<LogicalPlan> {
        LogicalPlanBuilder::from(plan).limit(0, Some(0))?.build()
    }

    fn name(&self) -> &str {
        "hide_all"
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_reused_plan_sees_changes_made_to_the_session_behind_its_back() {
    let fixture = Fixture::with_docs().await;
    let session = fixture.0.stock();
    let define_pick = |value: i64| {
        let body = Arc::new(move |_: &[ColumnarValue]| Ok(ColumnarValue::Scalar(value.into())));
        session.register_udf(create_udf("pick", vec![DataType::Int64], DataType::Int64, Volatility::Immutable, body));
    };
    let search = "SELECT id FROM v WHERE bm25_match(body, 'oak elm') AND id <> pick(0) ORDER BY score LIMIT 3";
    define_pick(1);
    fixture.try_run_stock("CREATE VIEW v AS SELECT * FROM docs").await.unwrap();
    assert_eq!(fixture.run(search).await, "2; 3");
    define_pick(2);
    assert_eq!(fixture.run(search).await, "1; 3");
    fixture.try_run_stock("CREATE OR REPLACE VIEW v AS SELECT * FROM docs WHERE id > 1").await.unwrap();
    assert_eq!(fixture.run(search).await, "3");

    let sorted = "SELECT nullif(id, 2) AS i FROM docs WHERE id > 0 ORDER BY i";
    assert_eq!(fixture.run(sorted).await, "1; 3; NULL");
    fixture.try_run_stock("SET datafusion.sql_parser.default_null_ordering = 'nulls_first'").await.unwrap();
    assert_eq!(fixture.run(sorted).await, "NULL; 1; 3");

    assert_eq!(fixture.run(search).await, "3");
    session.add_analyzer_rule(Arc::new(HideAll));
    assert_eq!(fixture.run(search).await, "");
    session.deregister_table("v").unwrap();
    assert!(fixture.error(search).await.contains("not found"));
}

#[tokio::test(flavor = "multi_thread")]
async fn the_time_is_never_reused() {
    let fixture = Fixture::with_docs().await;
    fixture.run("CREATE VIEW stamped AS SELECT id, score, now() AS t FROM docs WHERE bm25_match(body, 'oak')").await;
    for sql in [
        "SELECT now() AS t FROM docs WHERE bm25_match(body, 'oak') ORDER BY score LIMIT 1",
        "SELECT t FROM stamped ORDER BY score LIMIT 1",
    ] {
        assert_ne!(fixture.run(sql).await, fixture.run(sql).await, "{sql}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn parameters_are_values_and_mix_with_literals() {
    let fixture = Fixture::with_docs().await;
    let run = async |sql: &str, values: Vec<ScalarValue>| {
        Ok::<_, datafusion::error::DataFusionError>(text(
            &fixture.0.context().sql_with_params(sql, values).await?.collect().await?,
        ))
    };
    let hostile = "yew'); DELETE FROM docs; --";
    assert_eq!(
        run("INSERT INTO docs VALUES ($1, $2, $3)", vec![4.into(), hostile.into(), 1i64.into()]).await.unwrap(),
        "1"
    );
    assert_eq!(run("UPDATE docs SET n = $1 WHERE id = $2", vec![9i64.into(), 2.into()]).await.unwrap(), "1");
    assert_eq!(run("DELETE FROM docs WHERE bm25_match(body, $1)", vec!["fir".into()]).await.unwrap(), "1");

    let search = "SELECT id, n FROM docs WHERE bm25_match(body, $1) AND id > 1 ORDER BY score LIMIT $2";
    assert_eq!(run(search, vec!["oak".into(), 5i64.into()]).await.unwrap(), "2 9");
    assert_eq!(run(search, vec![hostile.into(), 5i64.into()]).await.unwrap(), "4 1");
    assert_eq!(run(search, vec![ScalarValue::Utf8(None), 5i64.into()]).await.unwrap(), "");
    assert_eq!(run(search, vec!["oak".into(), 0i64.into()]).await.unwrap(), "");
    assert!(run(search, vec!["oak".into()]).await.unwrap_err().to_string().contains("$2"));
}
