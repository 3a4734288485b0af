//! COPY and INSERT from files.

use super::Fixture;

/// How many rows are out of place. Row ids are given in the order that rows are loaded.
const MISPLACED: &str =
    "SELECT count(*) FROM (SELECT id, lag(id) OVER (ORDER BY _id) AS before FROM '${DIR}/t') WHERE before > id";

async fn with_parts() -> Fixture {
    let fixture = Fixture::new();
    for setting in
        ["execution.target_partitions = 4", "execution.batch_size = 64", "optimizer.repartition_file_min_size = 1"]
    {
        fixture.run(&format!("SET datafusion.{setting}")).await;
    }
    for part in 0..7 {
        let rows = format!("SELECT value AS id FROM range({}, {}) ORDER BY id", part * 1000, part * 1000 + 1000);
        fixture
            .run(&format!("COPY ({rows}) TO '${{DIR}}/parts/{part}.parquet' OPTIONS (max_row_group_size 100)"))
            .await;
    }
    fixture.run("CREATE EXTERNAL TABLE parts (id BIGINT) STORED AS PARQUET LOCATION '${DIR}/parts/'").await;
    fixture
}

#[tokio::test(flavor = "multi_thread", worker_threads = 4)]
async fn a_load_keeps_the_order_of_its_source() {
    let sources = [
        ("SELECT * FROM parts", "7000 6999"),
        ("SELECT id * 2 AS id FROM parts WHERE id % 3 = 0", "2334 13998"),
        ("SELECT * FROM '${DIR}/parts/3.parquet' LIMIT 750", "750 3749"),
        ("SELECT row_number() OVER () + id AS id FROM parts", "7000 13999"),
        ("SELECT * FROM '${DIR}/parts/0.parquet' UNION ALL SELECT * FROM '${DIR}/parts/1.parquet'", "2000 1999"),
        ("SELECT -id AS id FROM (SELECT id, id + 1 AS key FROM parts) ORDER BY key DESC", "7000 0"),
        ("SELECT value AS id FROM range(5000) WHERE value % 2 = 1", "2500 4999"),
    ];
    let fixture = with_parts().await;
    for (source, count_and_max) in sources {
        fixture.run(&format!("COPY ({source}) TO '${{DIR}}/t' STORED AS SUPERFILE")).await;
        for _ in 0..2 {
            assert_eq!(fixture.run("SELECT count(*), max(id) FROM '${DIR}/t'").await, count_and_max, "{source}");
            assert_eq!(fixture.run(MISPLACED).await, "0", "{source}");
            fixture.run(&format!("INSERT OVERWRITE '${{DIR}}/t' {source}")).await;
        }
        std::fs::remove_dir_all(fixture.0.expand("${DIR}/t")).unwrap();
    }
    let plan = fixture.run("EXPLAIN COPY parts TO '${DIR}/t' STORED AS SUPERFILE").await;
    assert!(plan.contains("ConcatenateExec: pieces="), "{plan}");
}

#[tokio::test(flavor = "multi_thread", worker_threads = 4)]
async fn a_source_that_fails_part_way_commits_nothing() {
    let fixture = with_parts().await;
    let failing = "SELECT 10 / (id - 6500) AS id FROM parts";
    assert!(fixture.error(&format!("COPY ({failing}) TO '${{DIR}}/t' STORED AS SUPERFILE")).await.contains("zero"));
    assert!(
        fixture
            .error("CREATE EXTERNAL TABLE t STORED AS SUPERFILE LOCATION '${DIR}/t'")
            .await
            .contains("no superfile table")
    );

    fixture.run("COPY (SELECT 1 AS id) TO '${DIR}/t' STORED AS SUPERFILE").await;
    std::fs::write(fixture.0.expand("${DIR}/parts/5.parquet"), "PAR1 and no more").unwrap();
    for verb in ["INTO", "OVERWRITE"] {
        fixture.error(&format!("INSERT {verb} '${{DIR}}/t' SELECT * FROM parts")).await;
    }
    assert_eq!(fixture.run("SELECT id FROM '${DIR}/t'").await, "1");
    assert_eq!(std::fs::read_dir(fixture.0.expand("${DIR}/t/data")).unwrap().count(), 1);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_data_file_is_a_table_by_itself() {
    let fixture = Fixture::with_docs().await;
    let file = fixture.run("SELECT path FROM superfile_files('docs')").await;
    fixture.run(&format!("CREATE EXTERNAL TABLE lone STORED AS SUPERFILE LOCATION '{file}'")).await;
    for table in ["lone".to_owned(), format!("'{file}'")] {
        let search = format!("SELECT id FROM {table} WHERE bm25_match(body, 'elm') ORDER BY score");
        assert_eq!(fixture.run(&search).await, "2; 3");
        assert!(fixture.error(&format!("DELETE FROM {table}")).await.contains("read-only"));
        assert!(fixture.error(&format!("INSERT INTO {table} (id) VALUES (9)")).await.contains("read-only"));
    }
    fixture.run(&format!("COPY (SELECT * FROM '{file}') TO '${{DIR}}/again' STORED AS SUPERFILE")).await;
    assert_eq!(fixture.run("SELECT * FROM '${DIR}/again' WHERE id = 1").await, "1 oak 0");
}
