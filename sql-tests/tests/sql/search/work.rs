//! Pins what queries read, by their plans' own counters.

use std::sync::Arc;

use datafusion::parquet::file::reader::{FileReader, SerializedFileReader};
use datafusion::physical_plan::{ExecutionPlan, collect, displayable};
use datafusion_superfile::SuperfileProvider;
use superfile_sql_tests::{Front, Session, cells};

use super::stock_forest;

const PAGE: usize = 10 << 10;

/// A query that has run.
struct Run {
    plan: Arc<dyn ExecutionPlan>,
    rows: Vec<String>,
}

impl Run {
    async fn of(session: &Session, sql: &str) -> Self {
        let plan = session.stock().sql(sql).await.expect(sql).create_physical_plan().await.expect(sql);
        let batches = collect(Arc::clone(&plan), session.stock().task_ctx()).await.expect(sql);
        Self { plan, rows: cells(&batches).unwrap().iter().map(|row| row.join(" ")).collect() }
    }

    fn text(&self) -> String {
        displayable(self.plan.as_ref()).indent(false).to_string()
    }

    /// The sum of a counter over the nodes whose names start with `node`.
    fn count(&self, node: &str, counter: &str) -> usize {
        fn sum(plan: &Arc<dyn ExecutionPlan>, node: &str, counter: &str) -> usize {
            let metrics = plan.metrics().filter(|_| plan.name().starts_with(node)).unwrap_or_default();
            let own = metrics.iter().map(|metric| metric.value()).filter(|value| value.name() == counter);
            own.map(|value| value.as_usize()).chain(plan.children().into_iter().map(|it| sum(it, node, counter))).sum()
        }
        sum(&self.plan, node, counter)
    }

    fn page_bytes(&self) -> usize {
        self.count("Superfile", "page_bytes_read") + self.count("DataSourceExec", "bytes_scanned")
    }

    fn rows_searched(&self) -> usize {
        self.count("SuperfileSearchExec", "output_rows")
    }
}

#[tokio::test]
async fn queries_read_only_what_they_need() {
    let session = stock_forest(3000).await;
    let run = async |sql| Run::of(&session, sql).await;

    let count = run("SELECT count(*) FROM docs WHERE bm25_match(body, 'elm')").await;
    assert_eq!((&count.rows[0][..], count.page_bytes()), ("1286", 0));
    let extremes = run("SELECT count(*), min(id), max(id) FROM docs").await;
    assert_eq!((&extremes.rows[0][..], extremes.page_bytes()), ("9000 0 8999", 0));

    let facet = run("SELECT team, count(*) FROM docs WHERE bm25_match(body, 'elm') GROUP BY team").await;
    assert!(facet.text().contains("columns=[team]"), "{}", facet.text());
    assert!(facet.page_bytes() <= 9000 * 8 + 3 * PAGE, "{}", facet.page_bytes());

    for sql in ["SELECT id, title FROM docs WHERE id = 4321", "SELECT id, title FROM docs WHERE title = 'title 4321'"] {
        let lookup = run(sql).await;
        assert_eq!(lookup.rows, ["4321 title 4321"]);
        assert_eq!(lookup.count("Superfile", "files_searched"), 1, "{sql}");
        assert!((1..=3 * PAGE).contains(&lookup.page_bytes()), "{sql}: {}", lookup.page_bytes());
    }

    let pruned = run("SELECT id FROM docs WHERE bm25_match(body, 'w0 w1') AND id >= 3000 ORDER BY score LIMIT 1").await;
    let files = ["files_pruned_by_range", "files_pruned_by_terms", "files_searched"];
    assert_eq!(files.map(|counter| pruned.count("Superfile", counter)), [1, 1, 1]);
    let scan = run("SELECT sum(team) FROM docs WHERE id BETWEEN 10 AND 19").await;
    assert_eq!(scan.rows, ["45"]);
    assert!(scan.text().contains("file_groups={1 group"), "{}", scan.text());

    let analyzed =
        session.rows("EXPLAIN ANALYZE SELECT id FROM docs WHERE knn(v, [5, 1]) ORDER BY score LIMIT 2").await;
    for counter in ["files_pruned_by_routing", "blocks_skipped", "clusters_probed", "page_bytes_read"] {
        assert!(analyzed[0].contains(counter), "{analyzed:?}");
    }
}

#[tokio::test]
async fn limits_reach_the_index_in_every_shape() {
    let session = stock_forest(1000).await;
    session.rows("CREATE VIEW everything AS SELECT * FROM docs").await;
    let shapes = [
        "SELECT body FROM docs WHERE $search ORDER BY score LIMIT 3 OFFSET 2",
        "SELECT snippet(body, 'elm'), -score AS s FROM docs WHERE $search ORDER BY s DESC LIMIT 3",
        "SELECT body FROM everything WHERE $search ORDER BY score LIMIT 3",
        "SELECT body FROM (SELECT * FROM docs WHERE $search) WHERE team = 3 ORDER BY score LIMIT 3",
        "SELECT body FROM docs WHERE $search AND score < 1000 ORDER BY score LIMIT 3",
        "SELECT body FROM docs WHERE $search AND id > (SELECT max(team) FROM teams) ORDER BY score LIMIT 3",
        "SELECT body, label FROM docs JOIN teams USING (team) WHERE $search ORDER BY score LIMIT 3",
        "SELECT body, label FROM docs LEFT JOIN teams USING (team) WHERE $search ORDER BY score LIMIT 3",
        "SELECT body FROM docs WHERE $search AND team IN (SELECT team FROM teams) ORDER BY score LIMIT 3",
        "SELECT body FROM docs d WHERE $search AND EXISTS (SELECT 1 FROM teams t WHERE t.team = d.team)
         ORDER BY score LIMIT 3",
    ];
    let searches = [
        "bm25_match(body, 'oak elm')",
        "knn(v, (SELECT v FROM docs WHERE id = 77))",
        "(bm25_match(body, 'elm') OR knn(v, [5, 1]))",
    ];
    for sql in shapes.iter().flat_map(|shape| searches.map(|search| shape.replace("$search", search))) {
        let run = Run::of(&session, &sql).await;
        assert_eq!(run.rows.len(), 3, "{sql}");
        assert!(run.rows_searched() <= 5, "{sql} searched {} rows:\n{}", run.rows_searched(), run.text());
    }

    let ties = Run::of(&session, "SELECT id FROM docs WHERE knn(v, [50, 1]) ORDER BY score, id DESC LIMIT 2").await;
    assert_eq!((ties.rows_searched(), ties.rows), (3, vec!["50".to_owned(), "51".to_owned()]));

    let union = "SELECT body, score FROM docs WHERE knn(v, [5, 1]) UNION ALL
                 SELECT body, score FROM docs WHERE knn(v, [2500, 1]) ORDER BY score LIMIT 3";
    assert_eq!(Run::of(&session, union).await.rows_searched(), 6);

    // Every match is sorted, but only three bodies are read.
    let late = Run::of(&session, "SELECT body FROM docs WHERE bm25_match(body, 'oak') ORDER BY team LIMIT 3").await;
    assert!(late.text().contains("SuperfileFetchExec: columns=[body]"), "{}", late.text());
    assert!(late.page_bytes() <= 3000 * 8 + 3 * PAGE, "{}", late.page_bytes());

    let keyed =
        Run::of(&session, "SELECT id FROM teams JOIN docs ON id = teams.team WHERE bm25_match(body, 'oak')").await;
    assert_eq!((keyed.rows_searched(), keyed.count("Superfile", "files_searched")), (2, 1));
}

#[tokio::test]
async fn hundreds_of_predicates_add_up() {
    let session = stock_forest(2).await;
    let predicates = vec!["bm25_match(body, 'elm', 'any', 0.005)"; 200].join(" OR ");
    let many = session.rows(&format!("SELECT id, score FROM docs WHERE {predicates}")).await;
    assert_eq!(many, session.rows("SELECT id, score FROM docs WHERE bm25_match(body, 'elm')").await);
}

#[tokio::test]
async fn equality_outlives_a_damaged_text_index() {
    let session = stock_forest(20).await;
    let provider = session.stock().table_provider("docs").await.unwrap();
    let snapshot = provider.downcast_ref::<SuperfileProvider>().unwrap().table().snapshot().await.unwrap();
    let path = &snapshot.data_files()[0].path;
    // The indexes follow the row groups, each from the start of a block.
    let footer = SerializedFileReader::new(std::fs::File::open(path).unwrap()).unwrap();
    let chunks = footer.metadata().row_groups().iter().flat_map(|group| group.columns());
    let rows_end = chunks.map(|chunk| chunk.byte_range().0 + chunk.byte_range().1).max().unwrap();
    let mut bytes = std::fs::read(path).unwrap();
    bytes[rows_end.next_multiple_of(8192) as usize] ^= 1;
    std::fs::remove_file(path).unwrap();
    std::fs::write(path, bytes).unwrap();

    let reader = session.neighbour();
    reader.rows("CREATE EXTERNAL TABLE docs STORED AS SUPERFILE LOCATION '${DIR}/docs'").await;
    let error = reader.batches("SELECT id FROM docs WHERE bm25_match(title, 'title 7', 'phrase')").await.unwrap_err();
    assert!(error.to_string().contains("is damaged"), "{error}");
    for rest in ["", "LIMIT 1"] {
        assert_eq!(reader.rows(&format!("SELECT id FROM docs WHERE title = 'title 7' {rest}")).await, ["7"]);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn string_keys_are_grouped_as_views_and_returned_as_stored() {
    let session = Session::new(Front::Stock);
    session.rows("COPY (SELECT arrow_cast('oak', 'Utf8') AS tree) TO '${DIR}/t' STORED AS SUPERFILE").await;
    session.rows("CREATE EXTERNAL TABLE t STORED AS SUPERFILE LOCATION '${DIR}/t'").await;
    let query = "SELECT tree, count(*) FROM t AS trees GROUP BY tree";
    let plan = session.stock().sql(query).await.unwrap().create_physical_plan().await.unwrap();
    let scan = std::iter::successors(Some(&plan), |plan| plan.children().pop()).last().unwrap();
    let types = [scan, &plan].map(|plan| plan.schema().field(0).data_type().to_string());
    assert_eq!(types, ["Utf8View", "Utf8"]);
}
