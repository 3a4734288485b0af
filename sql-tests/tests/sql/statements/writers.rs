//! Statements from several sessions at once have the outcome of some serial order.

use futures::future::join_all;

use super::Fixture;

/// Runs each statement from a session of its own, all at once, and returns their counts.
async fn race(fixture: &Fixture, statements: impl Iterator<Item = String>) -> Vec<String> {
    let mut writers = Vec::new();
    for sql in statements {
        let writer = Fixture(fixture.0.neighbour());
        writer.try_run("CREATE EXTERNAL TABLE docs STORED AS SUPERFILE LOCATION '${DIR}/docs'").await.ok();
        writers.push((writer, sql));
    }
    let tasks = writers.into_iter().map(|(writer, sql)| tokio::spawn(async move { writer.run(&sql).await }));
    join_all(tasks).await.into_iter().map(Result::unwrap).collect()
}

#[tokio::test(flavor = "multi_thread", worker_threads = 4)]
async fn no_increment_is_lost() {
    let fixture = Fixture::with_docs().await;
    let increments = [
        "UPDATE docs SET n = n + 1 WHERE bm25_match(body, 'fir')",
        "REPLACE INTO docs SELECT id, body, n + 1 FROM docs WHERE id = 3",
        "MERGE INTO docs USING (SELECT 3 AS key) AS s ON id = key WHEN MATCHED THEN UPDATE SET n = n + 1",
        "INSERT OVERWRITE docs SELECT id, body, n + CAST(id = 3 AS INT) FROM docs",
    ];
    race(&fixture, increments.into_iter().cycle().take(8).map(String::from)).await;
    assert_eq!(fixture.run("SELECT id, n FROM docs ORDER BY id").await, "1 0; 2 0; 3 8");
}

#[tokio::test(flavor = "multi_thread", worker_threads = 4)]
async fn an_insert_that_reads_its_table_sees_those_before_it() {
    let fixture = Fixture::with_docs().await;
    let next = [
        "INSERT INTO docs (id) SELECT max(id) + 1 FROM docs",
        "COPY (SELECT max(id) + 1 AS id FROM '${DIR}/docs') TO '${DIR}/docs' STORED AS SUPERFILE",
    ];
    race(&fixture, next.into_iter().cycle().take(6).map(String::from)).await;
    assert_eq!(fixture.run("SELECT count(*), max(id) FROM docs").await, "9 9");
}

#[tokio::test(flavor = "multi_thread", worker_threads = 4)]
async fn racing_upserts_leave_one_row_and_racing_appends_all() {
    let fixture = Fixture::with_docs().await;
    race(&fixture, (0..4).map(|n| format!("REPLACE INTO docs VALUES (7, 'yew', {n})"))).await;
    assert_eq!(fixture.run("SELECT count(*) FROM docs WHERE id = 7").await, "1");

    let deleted = race(&fixture, (0..4).map(|_| "DELETE FROM docs".to_owned())).await;
    assert_eq!(deleted.iter().map(|count| count.parse::<u32>().unwrap()).sum::<u32>(), 4);

    race(&fixture, (0..8).map(|writer| format!("INSERT INTO docs (id) SELECT {writer} * 5 + value FROM range(5)")))
        .await;
    assert_eq!(fixture.run("SELECT count(*), count(DISTINCT id), count(DISTINCT _id) FROM docs").await, "40 40 40");
}

#[tokio::test(flavor = "multi_thread", worker_threads = 4)]
async fn racing_copies_create_one_table_with_every_row() {
    let fixture = Fixture::new();
    race(&fixture, (0..4).map(|id| format!("COPY (SELECT {id} AS id) TO '${{DIR}}/docs' STORED AS SUPERFILE"))).await;
    assert_eq!(fixture.run("SELECT id FROM '${DIR}/docs' ORDER BY id").await, "0; 1; 2; 3");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_change_planned_before_another_commit_applies_after_it() {
    let fixture = Fixture::with_docs().await;
    let session = fixture.0.stock();
    let update = session.sql("UPDATE docs SET n = n + 1 WHERE id >= (SELECT max(id) FROM docs)").await.unwrap();
    let plan = update.create_physical_plan().await.unwrap();
    fixture.neighbour_with_docs().await.run("INSERT INTO docs VALUES (4, 'yew', 10)").await;
    datafusion::physical_plan::collect(plan, session.task_ctx()).await.unwrap();
    assert_eq!(fixture.run("SELECT n FROM docs ORDER BY id").await, "0; 0; 0; 11");
}

#[tokio::test(flavor = "multi_thread")]
async fn an_update_prepared_before_a_new_column_does_not_empty_it() {
    let fixture = Fixture::with_docs().await;
    fixture.run("PREPARE bump AS UPDATE docs SET n = n + 1").await;
    fixture.run("ALTER TABLE docs ADD COLUMN note TEXT").await;
    fixture.run("UPDATE docs SET note = 'keep'").await;
    assert!(fixture.error("EXECUTE bump").await.contains("changed"));
    assert_eq!(fixture.run("SELECT DISTINCT n, note FROM docs").await, "0 keep");
}
