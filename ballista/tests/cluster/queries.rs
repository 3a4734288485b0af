//! Queries give the answers of a single process, bit for bit.

use std::sync::Arc;

use datafusion::arrow::datatypes::DataType;
use datafusion::logical_expr::{ColumnarValue, Volatility, create_udf};

use crate::processes::Cluster;
use crate::sessions::Session;

const TEXT: &str = "bm25_match(body, 'disk run word3')";
const NEAR: &str = "knn(embedding, [0.5, 0.1, 1])";

fn distributed() -> Vec<String> {
    let best = |condition: &str, rest: &str| {
        format!("SELECT id, title, score FROM docs WHERE {condition} ORDER BY score{rest}")
    };
    vec![
        best(TEXT, " LIMIT 10"),
        best(TEXT, " LIMIT 700"),
        best(TEXT, " LIMIT 10 OFFSET 195"),
        best(TEXT, ", id DESC LIMIT 10"),
        best(TEXT, ""),
        best("bm25_match(body, 'rare3 rare9')", " LIMIT 2000"),
        best("bm25_match(body, 'absent')", " LIMIT 10"),
        best("bm25_match(body, '\"running full\" -word2 rar*', 'query')", " LIMIT 20"),
        best(&format!("{TEXT} AND kind = 'kind2' AND id > 2500 AND upper(title) LIKE '%1_'"), " LIMIT 10"),
        best(&format!("{TEXT} AND title = 'title7' AND score > -1.0"), " LIMIT 10"),
        best(&format!("{TEXT} AND id > (SELECT avg(id) FROM source)"), " LIMIT 10"),
        best(&format!("{TEXT} OR bm25_match(title, 'title3', 'any', 2.5)"), " LIMIT 50"),
        best("bm25_match(title, 'title3') OR id IN (5, 4001, 5999)", " LIMIT 500"),
        best("NOT bm25_match(body, 'disk')", " LIMIT 10"),
        best(NEAR, " LIMIT 10"),
        best(&format!("{NEAR} AND kind <> 'kind1'"), " LIMIT 100"),
        best(&format!("{NEAR} OR id % 89 = 0"), ""),
        best(&format!("{TEXT} OR {NEAR}"), " LIMIT 10"),
        best(&format!("{TEXT} OR {NEAR}"), " LIMIT 300"),
        best(&format!("{TEXT} AND {NEAR} AND kind = 'kind0'"), " LIMIT 10"),
        best(&format!("{TEXT} OR {NEAR} OR kind = 'kind4'"), " LIMIT 6000"),
        "SELECT id, score, text_score, vector_score FROM hybrid_search('docs', 'body', 'rare4', 'embedding', [0, 1, 2], 15)".into(),
        format!("SELECT id, snippet(body, 'run') AS s FROM docs WHERE {TEXT} ORDER BY score LIMIT 5"),
        "SELECT id, snippet(body, 'run') AS s FROM docs WHERE id % 500 = 3 ORDER BY id".into(),
        format!("SELECT id, body FROM docs WHERE {TEXT} ORDER BY title DESC, id LIMIT 10"),
        format!("SELECT count(*) FROM docs WHERE {TEXT}"),
        "SELECT count(*) FROM docs WHERE bm25_match(body, 'disk')".into(),
        "SELECT count(*) FROM docs WHERE bm25_match(body, 'disk') AND id % 2 = 0".into(),
        format!("SELECT count(*) FROM docs WHERE {TEXT} AND score < -1.5"),
        format!("SELECT kind, count(*), min(score) FROM docs WHERE {TEXT} GROUP BY kind ORDER BY kind"),
        format!("SELECT kind, count(DISTINCT title) FROM docs WHERE {TEXT} OR {NEAR} GROUP BY kind ORDER BY kind"),
        format!("SELECT id, name, score FROM docs JOIN kinds USING (kind) WHERE {TEXT} ORDER BY score LIMIT 10"),
        format!("SELECT name, count(*) FROM docs JOIN kinds USING (kind) WHERE {TEXT} GROUP BY name ORDER BY name"),
        format!("SELECT id FROM docs WHERE {TEXT} AND id IN (SELECT id * 3 FROM source WHERE id % 2 = 0) ORDER BY score LIMIT 9"),
        "SELECT a.kind, count(*), sum(b.id) FROM docs a JOIN docs b ON a.id = b.id + 7 GROUP BY a.kind ORDER BY 1".into(),
        "SELECT a.id, b.id FROM docs a FULL JOIN docs b ON a.id = b.id * 2 ORDER BY 1, 2".into(),
        "SELECT count(*) FROM docs WHERE id NOT IN (SELECT id * 2 FROM docs)".into(),
        "SELECT count(*) FROM docs WHERE body LIKE '%full'".into(),
        "SELECT *, _id FROM docs ORDER BY id".into(),
        "SELECT id, body FROM docs WHERE id BETWEEN 900 AND 2100 ORDER BY body DESC, id LIMIT 7".into(),
        "SELECT count(*) FROM (SELECT title FROM docs LIMIT 1234)  WHERE title <> ''".into(),
        // Limits that do not fit in 32 bits.
        "SELECT count(*) FROM (SELECT unnest(embedding) FROM docs LIMIT 4294967298)".into(),
        "SELECT count(*) FROM (SELECT title FROM docs WHERE id % 2 = 0 LIMIT 4294967298)".into(),
        "SELECT k, count(*) FROM (SELECT kind AS k FROM docs) GROUP BY k ORDER BY k".into(),
        "SELECT id, rank() OVER (PARTITION BY kind ORDER BY title) FROM docs ORDER BY id LIMIT 50".into(),
        format!("SELECT id FROM docs WHERE {TEXT} AND id < 40 UNION ALL SELECT id FROM docs WHERE id > 5990 ORDER BY id"),
        "SELECT id, score FROM docs VERSION AS OF 1 WHERE bm25_match(body, 'full') ORDER BY score LIMIT 10".into(),
    ]
}

fn local() -> Vec<String> {
    vec![
        "SELECT * FROM docs WHERE id IN (3, 4000) ORDER BY id".into(),
        format!("SELECT id, score FROM docs WHERE {TEXT} OR {NEAR} ORDER BY score"),
        "SELECT kind, count(*) FROM source GROUP BY kind ORDER BY kind".into(),
    ]
}

async fn sessions(cluster: &Cluster) -> [Session; 2] {
    let alone = Session::alone().await;
    let client = alone.on(&cluster.scheduler).await;
    client.load("docs").await;
    alone.open("docs").await;
    [alone, client]
}

async fn assert_same([alone, client]: &[Session; 2], queries: &[String], uses_cluster: bool) {
    let mut failures = Vec::new();
    for sql in queries {
        let (expected, found) =
            (alone.run(sql).await, client.try_run(sql).await.unwrap_or_else(|error| error.to_string()));
        if expected != found || client.uses_cluster(sql).await != uses_cluster {
            let plan = client.run(&format!("EXPLAIN {sql}")).await;
            failures.push(format!("{sql}\n{expected:.600}\n{found:.600}\n{plan}"));
        }
    }
    assert!(failures.is_empty(), "{}", failures.join("\n\n"));
}

#[tokio::test(flavor = "multi_thread")]
async fn queries_match_a_single_process() {
    let cluster = Cluster::start();
    let both = sessions(&cluster).await;
    for session in &both {
        session.run("SET superfile.recall = 1").await;
        session.run("CREATE TABLE kinds (kind TEXT, name TEXT) AS VALUES ('kind1', 'one'), ('kind3', 'three')").await;
    }
    // Later versions, which the executors have not seen: deleted rows, a moved row and a new name.
    both[1].run("DELETE FROM docs WHERE id % 11 = 3 OR id BETWEEN 1000 AND 1400").await;
    both[0].run("UPDATE docs SET body = 'disk disk disk run word3' WHERE id = 77").await;
    assert_same(&both, &distributed(), true).await;
    assert_same(&both, &local(), false).await;

    // Joins whose sides both count as large, which the executors shuffle.
    for setting in ["hash_join_single_partition_threshold", "hash_join_single_partition_threshold_rows"] {
        both[1].run(&format!("SET datafusion.optimizer.{setting} = 0")).await;
    }
    let mut joins: Vec<_> =
        distributed().into_iter().filter(|sql| sql.contains("JOIN") || sql.contains("IN (SELECT")).collect();
    let searched = format!(
        "SELECT count(*), min(a.score) FROM docs a JOIN docs b ON a.id = b.id + 1 WHERE {}",
        TEXT.replace("body", "a.body")
    );
    let plan = both[1].run(&format!("EXPLAIN {searched}")).await;
    assert!(plan.find("SuperfileGatherExec").unwrap() < plan.find("HashJoinExec").unwrap(), "{plan}");
    joins.push(searched);
    assert_same(&both, &joins, true).await;

    both[0].run("ALTER TABLE docs RENAME COLUMN title TO heading").await;
    both[0].run("ALTER TABLE docs ADD COLUMN extra INT").await;
    both[0].run("INSERT INTO docs (id, heading, extra) VALUES (-1, 'title1', 4)").await;
    let altered = [
        "SELECT heading, sum(extra) FROM docs GROUP BY 1 ORDER BY 1",
        "SELECT id, extra FROM docs WHERE bm25_match(heading, 'title1') ORDER BY id",
    ];
    assert_same(&both, &altered.map(String::from), true).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_top_k_search_moves_k_rows_from_each_unpruned_share() {
    let cluster = Cluster::start();
    let [alone, client] = sessions(&cluster).await;
    let files = alone.files("docs").await;
    assert!(files > 3);
    for (condition, tasks) in
        [(TEXT, files), (NEAR, files), ("bm25_match(body, 'rare0')", 1), (&format!("{TEXT} AND id < 200"), 1)]
    {
        let plan =
            client.run(&format!("EXPLAIN ANALYZE SELECT * FROM docs WHERE {condition} ORDER BY score LIMIT 10")).await;
        let metric =
            |name: &str| plan.split_once(name).and_then(|(_, rest)| rest.split([',', ']']).next()?.parse().ok());
        assert_eq!((metric("cluster_tasks="), metric("cluster_rows=")), (Some(tasks), Some(10 * tasks)), "{plan}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn the_hosts_own_functions_run_on_the_client() {
    let cluster = Cluster::start();
    let both = sessions(&cluster).await;
    for session in &both {
        for name in ["mine", "abs"] {
            let same = Arc::new(|arguments: &[ColumnarValue]| Ok(arguments[0].clone()));
            session.context.session().register_udf(create_udf(
                name,
                vec![DataType::Int64],
                DataType::Int64,
                Volatility::Immutable,
                same,
            ));
        }
    }
    assert_same(
        &both,
        &[format!("SELECT id FROM docs WHERE {TEXT} AND mine(id) > 3000 ORDER BY score LIMIT 5")],
        false,
    )
    .await;
    assert_same(&both, &[format!("SELECT sum(abs(-id)) FROM docs WHERE {TEXT}")], true).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_query_reads_the_version_that_it_was_planned_on() {
    let cluster = Cluster::start();
    let [alone, client] = sessions(&cluster).await;
    let sql = format!("SELECT id, score FROM docs WHERE {TEXT} ORDER BY score LIMIT 10");
    let expected = alone.context.sql(&sql).await.unwrap().collect().await.unwrap();
    let planned = client.context.sql(&sql).await.unwrap();
    alone.run("DELETE FROM docs WHERE id < 3000").await;
    assert_eq!(planned.collect().await.unwrap(), expected);
    assert_eq!(client.run(&sql).await, alone.run(&sql).await);

    // The executors hold the old table open.
    std::fs::remove_dir_all(alone.path("docs")).unwrap();
    alone.run("COPY (SELECT * FROM source WHERE id > 4000) TO 'DIR/docs' STORED AS SUPERFILE OPTIONS ('superfile.text' 'body')").await;
    assert_eq!(client.run(&sql).await, alone.run(&sql).await);
}
