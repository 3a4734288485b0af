//! Tables in object stores, and the credentials that reach them.

use std::sync::Arc;

use datafusion::execution::object_store::ObjectStoreUrl;
use futures::TryStreamExt;
use object_store::ObjectStore;
use object_store::memory::InMemory;

use super::Fixture;

fn with_store(store: &Arc<InMemory>) -> Fixture {
    let fixture = Fixture::new();
    let url = ObjectStoreUrl::parse("mem://bucket").unwrap();
    fixture.0.stock().register_object_store(url.as_ref(), store.clone());
    fixture
}

#[tokio::test(flavor = "multi_thread")]
async fn a_store_that_the_host_registered_holds_tables() {
    let store = Arc::new(InMemory::new());
    let (writer, reader) = (with_store(&store), with_store(&store));
    let copy = "COPY (SELECT * FROM (VALUES (1, 'oak'), (2, 'oak elm')) AS t (id, body)) TO 'mem://bucket/docs'
                STORED AS SUPERFILE OPTIONS ('superfile.text' 'body')";
    assert_eq!(writer.try_run_stock(copy).await.unwrap(), "2");
    let objects: Vec<_> = store.list(Some(&"docs/data".into())).try_collect().await.unwrap();
    assert_eq!(objects.len(), 1);

    reader.run("CREATE EXTERNAL TABLE docs STORED AS SUPERFILE LOCATION 'mem://bucket/docs'").await;
    let queries =
        ["SELECT * FROM docs WHERE id = 2", "SELECT * FROM docs WHERE id > 1", "/**/ SELECT * FROM docs WHERE id > 1"];
    let mut expected = "2 oak elm".to_owned();
    for (round, query) in queries.into_iter().enumerate() {
        assert_eq!(reader.run(query).await, expected);
        writer.run(&format!("ALTER TABLE 'mem://bucket/docs' ADD COLUMN c{round} INT")).await;
        expected += " NULL";
        assert_eq!(reader.run(query).await, expected);
    }
    writer.run("ALTER TABLE 'mem://bucket/docs' ADD COLUMN late INT").await;
    assert_eq!(reader.run("SELECT late FROM docs WHERE id = 1").await, "NULL");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_delete_from_many_remote_files_takes_the_path_that_reads_them_together() {
    let fixture = with_store(&Arc::new(InMemory::new()));
    fixture.run("SET superfile.auto_compact = false").await;
    fixture.run("CREATE EXTERNAL TABLE t (n BIGINT) STORED AS SUPERFILE LOCATION 'mem://bucket/t'").await;
    for file in 0..60 {
        fixture.run(&format!("INSERT INTO t VALUES ({file} * 2), ({file} * 2 + 1), (NULL)")).await;
    }
    assert!(fixture.run("EXPLAIN DELETE FROM t WHERE n % 2 = 1").await.contains("SuperfileSearchExec"));
    assert_eq!(fixture.try_run_stock("DELETE FROM t WHERE n % 2 = 1").await.unwrap(), "60");
    assert_eq!(fixture.run("DELETE FROM t WHERE n IS NULL LIMIT 7").await, "7");
    assert_eq!(fixture.run("SELECT count(*), sum(n) FROM t").await, "113 3540");
    assert_eq!(fixture.run("DELETE FROM t").await, "113");
}

#[tokio::test(flavor = "multi_thread")]
async fn credentials_reach_no_plan_and_no_error() {
    let fixture = Fixture::new();
    // Nothing here makes a request: each statement is only explained, or is refused first.
    let secrets = "'aws.access_key_id' 'hush-key', 'aws.secret_access_key' 'hush\nhush', 'aws.region' 'us-east-1',
                   'aws.endpoint' 'http://127.0.0.1:1'";
    let copy = |rows: &str, more: &str| {
        format!("COPY ({rows}) TO 's3://bucket/t' STORED AS SUPERFILE OPTIONS ({secrets}{more})")
    };
    let mut statements = Vec::new();
    for explain in
        ["EXPLAIN", "EXPLAIN VERBOSE", "EXPLAIN FORMAT TREE", "EXPLAIN FORMAT PGJSON", "EXPLAIN FORMAT GRAPHVIZ"]
    {
        statements.push(format!("{explain} {}", copy("SELECT 1 AS id", "")));
        statements.push(format!("{explain} {}", copy("SELECT 1 AS id", ", 'unknown' 'hush'")));
        statements.push(format!("{explain} {}", copy("SELECT 1 AS id WHERE 1 AND 'x' > [1]", "")));
    }
    statements.push(copy("SELECT 1 AS id", ", 'aws.secret_acess_key' 'hush'"));
    statements.push(format!("CREATE EXTERNAL TABLE t STORED AS SUPERFILE LOCATION '${{DIR}}/t' OPTIONS ({secrets})"));
    statements.push("CREATE EXTERNAL TABLE t STORED AS SUPERFILE LOCATION 'mem://me:hush@bucket/t'".to_owned());
    statements.push("EXPLAIN VERBOSE COPY (SELECT 1) TO 'mem://me:hush@bucket/t' STORED AS SUPERFILE".to_owned());
    for sql in statements {
        for outcome in [fixture.try_run(&sql).await, fixture.try_run_stock(&sql).await] {
            let shown = format!("{outcome:?}");
            assert!(!shown.contains("hush"), "{sql}: {shown}");
        }
    }
    assert!(fixture.run(&format!("EXPLAIN {}", copy("SELECT 1 AS id", ""))).await.contains("table=s3://bucket/t"));
}
