//! Loads give the table that a single process would, in one commit or none.

use crate::processes::{Cluster, files_under};
use crate::sessions::{INDEXES, ROWS, Session};

#[tokio::test(flavor = "multi_thread")]
async fn executors_write_the_files_of_one_commit() {
    let cluster = Cluster::start();
    let alone = Session::alone().await;
    let client = alone.on(&cluster.scheduler).await;
    alone.load("expected").await;
    client.load("docs").await;
    alone.open("docs").await;
    alone.assert_loaded("docs").await;
    assert_eq!(alone.version("docs").await, 1);
    assert!(alone.files("docs").await > 3);

    let moved = "SELECT id + 3000 AS id, upper(kind) AS kind, title, body, embedding FROM source WHERE id % 4 > 0";
    let statements = [
        (format!("REPLACE INTO T {moved}"), true),
        ("REPLACE INTO T SELECT id % 100, kind, title, body, embedding FROM source".into(), true),
        ("INSERT INTO T (id, body) SELECT id + 20000, body FROM source".into(), true),
        ("INSERT INTO T SELECT * FROM source WHERE id % 7 = 9".into(), true),
        ("INSERT INTO T SELECT id + 100000, kind, title, body, embedding FROM T".into(), false),
        ("INSERT INTO T (id, body) VALUES (-1, 'disk')".into(), false),
        ("UPDATE T SET kind = 'full' WHERE bm25_match(body, 'full') AND id < 500".into(), false),
        ("DELETE FROM T WHERE bm25_match(body, 'word2')".into(), false),
        (format!("INSERT OVERWRITE T {moved}"), true),
        ("INSERT INTO T SELECT * FROM source WHERE id < 3000 ORDER BY title, id LIMIT 99".into(), false),
    ];
    for (sql, uses_cluster) in statements {
        let on = |table: &str| sql.replace(" T", &format!(" {table}"));
        assert_eq!(client.uses_cluster(&on("docs")).await, uses_cluster, "{sql}");
        assert_eq!(client.run(&on("docs")).await, alone.run(&on("expected")).await, "{sql}");
        for check in [
            "SELECT * FROM T ORDER BY id",
            "SELECT id, score FROM T WHERE bm25_match(body, 'disk full') ORDER BY score, id LIMIT 50",
        ] {
            let of = |table: &str| check.replace(" T ", &format!(" {table} "));
            assert!(alone.run(&of("docs")).await == alone.run(&of("expected")).await, "{check} after {sql}");
        }
        assert_eq!(alone.number("SELECT count(*) - count(DISTINCT _id) FROM docs").await, 0);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_table_loads_from_another_without_its_deleted_rows() {
    let cluster = Cluster::start();
    let alone = Session::alone().await;
    let client = alone.on(&cluster.scheduler).await;
    alone.run(&format!("COPY (SELECT * FROM source UNION ALL SELECT -1 - id, kind, title, body, embedding FROM source) TO 'DIR/first' STORED AS SUPERFILE {INDEXES}")).await;
    client.open("first").await;
    client.run("DELETE FROM first WHERE id < 0").await;
    let copy = format!("COPY (SELECT * FROM first) TO 'DIR/second' STORED AS SUPERFILE {INDEXES}");
    assert!(client.uses_cluster(&copy).await);
    assert_eq!(client.number(&copy).await, ROWS);
    alone.open("second").await;
    alone.assert_loaded("second").await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_refused_load_changes_nothing() {
    let cluster = Cluster::start();
    let client = Session::alone().await.on(&cluster.scheduler).await;
    client.load("docs").await;
    let files = files_under(&client.path("docs"));

    // The first and the last piece are each sound by themselves.
    let twice = client.error("INSERT INTO docs (id) SELECT 10000 + id % 5999 FROM source").await;
    assert!(twice.contains("duplicate primary key: id = 10000 occurs twice"), "{twice}");
    let taken = client.error("INSERT INTO docs (id) SELECT id + 5999 FROM source").await;
    assert!(taken.contains("duplicate primary key: id = 5999 is in the table already"), "{taken}");
    assert_eq!(files_under(&client.path("docs")), files);

    let with_null = "SELECT nullif(id, 5990) + 10000 AS id FROM source";
    let null = client.error(&format!("INSERT INTO docs (id) {with_null}")).await;
    assert!(null.contains("on the cluster: piece ") && null.contains(" of 6 of the source: row "), "{null}");
    assert!(
        null.ends_with("column 'id': the value is NULL, but the column is NOT NULL or in the primary key"),
        "{null}"
    );
    assert_eq!(client.version("docs").await, 1);
    client.assert_loaded("docs").await;

    client
        .error(&format!("COPY ({with_null}) TO 'DIR/new' STORED AS SUPERFILE OPTIONS ('superfile.primary_key' 'id')"))
        .await;
    let unborn = client.error("CREATE EXTERNAL TABLE new STORED AS SUPERFILE LOCATION 'DIR/new'").await;
    assert!(unborn.contains("no superfile table"), "{unborn}");
}
