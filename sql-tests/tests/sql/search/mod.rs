//! What `.slt` files cannot say about searches and scans: the work that they do, and the Rust around them.

mod hosts;
mod resources;
mod work;

use superfile_sql_tests::{Front, Session};

/// Three files of `rows_each` rows. Row `id` has `oak`, `elm` if it is a multiple of 7, and `w{file}`.
async fn forest(session: &Session, rows_each: usize) {
    let create = "CREATE EXTERNAL TABLE docs (id BIGINT PRIMARY KEY, team BIGINT, title TEXT, body TEXT, v FLOAT[2])
                  STORED AS SUPERFILE LOCATION '${DIR}/docs'
                  OPTIONS ('superfile.text' 'title, body', 'superfile.vector' 'v(metric=l2)')";
    session.rows(create).await;
    for file in 0..3 {
        let insert = format!(
            "INSERT INTO docs SELECT value, value % 10, 'title ' || value,
                 'oak w{file} ' || CASE WHEN value % 7 = 0 THEN 'elm ' ELSE '' END || md5(value::TEXT), [value, 1]
             FROM range({}, {})",
            file * rows_each,
            (file + 1) * rows_each
        );
        session.rows(&insert).await;
    }
    session.rows("CREATE TABLE teams (team BIGINT, label TEXT) AS VALUES (3, 'three'), (4, 'four')").await;
}

async fn stock_forest(rows_each: usize) -> Session {
    let session = Session::new(Front::Stock);
    forest(&session, rows_each).await;
    session
}
