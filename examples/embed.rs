//! Adds superfile to a DataFusion application that has its own session and its own tables.
//!
//! Run it with `cargo run --example embed`.

use datafusion::error::Result;
use datafusion::prelude::SessionContext;
use datafusion::scalar::ScalarValue;

#[tokio::main]
async fn main() -> Result<()> {
    // The application as it was.
    let session = SessionContext::new();
    session.sql("CREATE TABLE teams (team_id INT, team TEXT) AS VALUES (1, 'storage'), (2, 'network')").await?;
    let inbox = "CREATE TABLE inbox (id INT, team_id INT, body TEXT) AS VALUES
                 (1, 1, 'disk full on the build host'), (2, 1, 'replace a failed disk'),
                 (3, 2, 'queue full, packets lost'), (4, 2, 'new router')";
    session.sql(inbox).await?;

    // The one line to add.
    datafusion_superfile::register(&session)?;

    let directory = tempfile::tempdir()?;
    let location = directory.path().join("tickets").display().to_string().replace('\'', "''");
    for sql in [
        format!("COPY inbox TO '{location}' STORED AS SUPERFILE OPTIONS ('superfile.text' 'body')"),
        format!("CREATE EXTERNAL TABLE tickets STORED AS SUPERFILE LOCATION '{location}'"),
        "DELETE FROM tickets WHERE bm25_match(body, 'router')".to_owned(),
    ] {
        // On a stock session, a statement that writes runs when it is collected.
        session.sql(&sql).await?.collect().await?;
    }

    // A search is a predicate, so it joins with the application's tables like any other.
    let search = "SELECT team, body, score FROM tickets JOIN teams USING (team_id)
                  WHERE bm25_match(body, $1) ORDER BY score LIMIT 10";
    session.sql(search).await?.with_param_values(vec![ScalarValue::from("disk full")])?.show().await
}
