//! Lost processes lead to the right result or a clear error, and never to part of a commit.

use tokio::task::JoinHandle;

use crate::processes::{Cluster, Process, files_under};
use crate::sessions::{INDEXES, ROWS, Session};

/// Starts a statement, and returns when the first executor is well into it. The second is frozen
/// with a task of its own, so the statement cannot end.
async fn half_run(cluster: &Cluster, client: &Session, sql: &str) -> JoinHandle<datafusion::error::Result<String>> {
    cluster.executors[1].signal("STOP");
    let (client, sql) = (client.clone(), sql.to_owned());
    let running = tokio::spawn(async move { client.try_run(&sql).await });
    cluster.executors[0].has_results(2).await;
    assert!(!running.is_finished());
    running
}

async fn with_an_executor_killed(cluster: &mut Cluster, client: &Session, sql: &str) -> String {
    let running = half_run(cluster, client, sql).await;
    drop(cluster.executors.remove(0));
    cluster.executors[0].signal("CONT");
    running.await.unwrap().unwrap()
}

#[tokio::test(flavor = "multi_thread")]
async fn a_query_survives_a_killed_executor() {
    let (alone, loading) = (Session::alone().await, Cluster::start());
    alone.on(&loading.scheduler).await.load("docs").await;
    drop(loading);
    alone.open("docs").await;
    for sql in [
        "SELECT id, score FROM docs WHERE bm25_match(body, 'disk full') ORDER BY score LIMIT 30",
        "SELECT kind, count(*) FROM docs GROUP BY kind ORDER BY kind",
    ] {
        let mut cluster = Cluster::start();
        let client = alone.on(&cluster.scheduler).await;
        client.open("docs").await;
        assert_eq!(with_an_executor_killed(&mut cluster, &client, sql).await, alone.run(sql).await);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_load_survives_a_killed_executor_with_no_row_twice() {
    let (alone, mut cluster) = (Session::alone().await, Cluster::start());
    let client = alone.on(&cluster.scheduler).await;
    // With no primary key, nothing else would catch a piece that was added twice.
    let copy = "COPY source TO 'DIR/docs' STORED AS SUPERFILE OPTIONS ('superfile.text' 'body')";
    assert!(with_an_executor_killed(&mut cluster, &client, copy).await.contains(&ROWS.to_string()));
    alone.open("docs").await;
    let files = alone.files("docs").await;
    assert_eq!(alone.version("docs").await, 1);
    assert!(files_under(&alone.path("docs/data")) > files, "no piece was written twice");
    alone.context.table("docs").await.unwrap().vacuum(std::time::Duration::ZERO).await.unwrap();
    assert_eq!(files_under(&alone.path("docs/data")), files);
    alone.assert_loaded("docs").await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_load_that_loses_every_executor_commits_nothing() {
    let (alone, mut cluster) = (Session::alone().await, Cluster::start());
    alone.run(&format!("COPY (SELECT * FROM source LIMIT 0) TO 'DIR/docs' STORED AS SUPERFILE {INDEXES}")).await;
    let (client, insert) = (alone.on(&cluster.scheduler).await, "INSERT INTO docs SELECT * FROM source");
    client.open("docs").await;
    let running = half_run(&cluster, &client, insert).await;
    cluster.executors.clear();
    let error = running.await.unwrap().unwrap_err().to_string();
    assert!(error.contains("executor"), "{error}");
    assert!(client.error(insert).await.contains("it has no executor"));
    assert_eq!((client.version("docs").await, client.files("docs").await), (1, 0));

    cluster.executors.push(Process::executor(&cluster.scheduler, &[]));
    client.run(insert).await;
    client.assert_loaded("docs").await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_load_that_loses_its_scheduler_makes_no_table() {
    let (alone, cluster) = (Session::alone().await, Cluster::start());
    let client = alone.on(&cluster.scheduler).await;
    let running = half_run(&cluster, &client, "COPY source TO 'DIR/docs' STORED AS SUPERFILE").await;
    let address = cluster.scheduler.address.clone();
    drop(cluster.scheduler);
    let error = running.await.unwrap().unwrap_err().to_string();
    assert!(error.contains(&format!("the scheduler at {address}")), "{error}");
    assert!(
        alone
            .error("CREATE EXTERNAL TABLE docs STORED AS SUPERFILE LOCATION 'DIR/docs'")
            .await
            .contains("no superfile table")
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn files_that_the_client_cannot_see_are_not_committed() {
    let (alone, cluster) = (Session::alone().await, Cluster::start());
    alone.run("COPY (SELECT * FROM source LIMIT 0) TO 'DIR/docs' STORED AS SUPERFILE").await;
    let client = alone.on(&cluster.scheduler).await;
    client.open("docs").await;
    let running = half_run(&cluster, &client, "INSERT INTO docs SELECT * FROM source").await;
    for file in std::fs::read_dir(alone.path("docs/data")).unwrap().map(|entry| entry.unwrap().path()) {
        if file.extension().is_some_and(|extension| extension == "parquet") {
            std::fs::remove_file(file).unwrap();
        }
    }
    cluster.executors[1].signal("CONT");
    let error = running.await.unwrap().unwrap_err().to_string();
    assert!(error.contains("do not share this storage"), "{error}");
    assert_eq!(client.version("docs").await, 1);
}
