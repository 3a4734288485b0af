//! Files that are not what a statement expects give an error that names them.

use super::Fixture;

async fn open_error(fixture: &Fixture, path: &str) -> String {
    fixture.error(&format!("CREATE EXTERNAL TABLE t STORED AS SUPERFILE LOCATION '${{DIR}}/{path}'")).await
}

#[tokio::test(flavor = "multi_thread")]
async fn plain_parquet_is_not_a_superfile() {
    let fixture = Fixture::new();
    fixture.run("COPY (SELECT 1 AS id) TO '${DIR}/plain.parquet'").await;
    let error = open_error(&fixture, "plain.parquet").await;
    assert!(error.contains("plain.parquet is plain Parquet"), "{error}");
    let error = fixture.error("COPY (SELECT 2 AS id) TO '${DIR}/plain.parquet' STORED AS SUPERFILE").await;
    assert!(error.contains("plain.parquet"), "{error}");
    assert_eq!(fixture.run("SELECT * FROM '${DIR}/plain.parquet'").await, "1");
    fixture.run("COPY (SELECT 'oak' AS body) TO '${DIR}/plain.csv'").await;
    assert!(open_error(&fixture, "plain.csv").await.contains("plain.csv is neither a table nor a Parquet file"));
    for missing in ["missing.parquet", "missing.csv", "missing"] {
        assert!(fixture.error(&format!("SELECT * FROM '${{DIR}}/{missing}'")).await.contains(missing));
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_truncated_or_damaged_data_file_is_named() {
    let damages: [fn(&mut Vec<u8>); 3] = [Vec::clear, |bytes| bytes.truncate(bytes.len() / 2), |bytes| bytes[20] ^= 4];
    for damage in damages {
        let fixture = Fixture::with_docs().await;
        let path = fixture.run("SELECT path FROM superfile_files('docs')").await;
        let mut bytes = std::fs::read(&path).unwrap();
        damage(&mut bytes);
        // A new file in its place, since the first session may have the old one mapped.
        std::fs::remove_file(&path).unwrap();
        std::fs::write(&path, bytes).unwrap();

        let name = path.rsplit('/').next().unwrap();
        let reader = fixture.neighbour_with_docs().await;
        for sql in ["SELECT * FROM docs", "SELECT * FROM docs WHERE bm25_match(body, 'oak')", "UPDATE docs SET n = 1"] {
            let error = reader.error(sql).await;
            assert!(error.contains(name), "{sql}: {error}");
        }
        assert!(reader.error(&format!("SELECT * FROM '{path}'")).await.contains(name));
        assert_eq!(reader.run("SELECT DISTINCT path FROM superfile_verify('docs')").await, path);
    }
}
