//! `superfile.resident` and `superfile_resident`.

use superfile_sql_tests::{Front, Session};

const NEAREST: &str = "SELECT id, score FROM t WHERE knn(v, [0.5, 0.1, -0.2, 0.3]) ORDER BY score LIMIT 3";

async fn uses_the_graph(session: &Session) -> bool {
    session.rows(&format!("EXPLAIN ANALYZE {NEAREST}")).await.concat().contains("files_resident=1")
}

#[tokio::test]
async fn a_resident_table_is_searched_through_its_graph() {
    for front in Front::BOTH {
        let (directory, session) = (tempfile::tempdir().unwrap(), Session::new(front));
        let create = "CREATE EXTERNAL TABLE t (id BIGINT, v FLOAT[4]) STORED AS SUPERFILE";
        let options = "OPTIONS ('superfile.vector' 'v(metric=l2)')";
        session.rows(&format!("{create} LOCATION '{}/t' {options}", directory.path().display())).await;
        let mut rng = fastrand::Rng::with_seed(1);
        let row = |id| format!("({id}, {:?})", [(); 4].map(|()| rng.f64() * 2.0 - 1.0));
        session.rows(&format!("INSERT INTO t VALUES {}", (0..1000).map(row).collect::<Vec<_>>().join(", "))).await;
        let expected = session.rows(NEAREST).await;
        assert!(!uses_the_graph(&session).await);

        session.rows("SET superfile.resident = true").await;
        assert_eq!(session.rows(NEAREST).await, expected);
        assert_eq!(session.rows("SELECT vectors FROM superfile_resident('t')").await, ["1000"]);
        assert!(uses_the_graph(&session).await);
        assert_eq!(session.rows(NEAREST).await, expected);

        session.rows("SET superfile.resident = false").await;
        assert!(!uses_the_graph(&session).await);
    }
}
