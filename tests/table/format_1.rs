//! A table that format 1 wrote must stay readable and writable. `tests/format-1/make.sql` says what it holds.

use std::fs;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use arrow::array::{AsArray, Int64Array};
use datafusion_superfile::{Condition, Mode, Operation, Search, Snapshot};

use crate::support::*;

async fn copy_to(site: &Site) {
    let table = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/format-1/table");
    for folder in fs::read_dir(&table).unwrap() {
        for file in fs::read_dir(folder.unwrap().path()).unwrap() {
            let path = file.unwrap().path();
            let parts: Vec<_> = path.strip_prefix(&table).unwrap().iter().map(|part| part.to_string_lossy()).collect();
            site.write(&parts.join("/"), fs::read(&path).unwrap()).await;
        }
    }
}

async fn count(snapshot: &Snapshot, query: &str) -> u64 {
    snapshot.count(&Search::text("body", query, Mode::Query)).await.unwrap()
}

async fn bodies(snapshot: &Snapshot, ids: &[i64]) -> Vec<(i64, String)> {
    let keys = Condition::KeyIn { columns: vec!["id".into()], values: vec![Arc::new(Int64Array::from(ids.to_vec()))] };
    let rows = addresses(&snapshot.matches(&keys.into()).await.unwrap());
    let found = snapshot.fetch(&rows, &["id", "body"]).await.unwrap();
    let bodies = found.column(1).as_string_view().iter().map(|body| body.unwrap().to_owned());
    integers(found.column(0)).into_iter().zip(bodies).collect()
}

/// What holds as long as no row with a text or a vector is added.
async fn check_searches(snapshot: &Snapshot) {
    let best =
        async |column, query, k| ranking_at(snapshot, &Search::text(column, query, Mode::Query), k).await.unwrap();
    assert_eq!(best("body", "oak", 2).await, [(7, 0.6657), (13, 0.5546)]);
    assert_eq!(best("body", "elm", 1).await, [(32, 1.2769)]);
    assert_eq!(best("body", "ash fir", 9).await, [(5001, 4.8822), (2, 4.4503), (5002, 3.2067), (7, 0.0711)]);
    assert_eq!(best("body", "\"red fir\"", 9).await, [(5001, 7.678), (7, 0.1118)]);
    assert_eq!(best("title", "runs", 9).await, [(2, 0.413), (1, 0.3139), (5001, 0.3139)]);
    assert_eq!(best("title", "runnin*", 9).await.iter().map(|hit| hit.0).collect::<Vec<_>>(), [1]);
    for (query, rows) in [("oak", 233), ("elm", 130), ("\"red oak\"", 23), ("-oak -elm", 1)] {
        assert_eq!(count(snapshot, query).await, rows, "{query}");
    }
    let nearest = async |point, k| ranking_at(snapshot, &Search::knn("embedding", point), k).await.unwrap();
    assert_eq!(nearest(&[2.0, 2.0, 0.0], 2).await, [(2, 0.0), (5002, -0.5)]);
    // Row 5003 lies here, but is deleted.
    assert_eq!(nearest(&[0.0, 0.0, 9.0], 1).await, [(1, -9.1104)]);
    assert_eq!(bodies(snapshot, &[2, 3, 32, 5003]).await, [(32, "elm".into()), (2, "ash red oak".into())]);
}

#[tokio::test]
async fn a_table_of_format_1_is_searched_changed_and_optimized() {
    for site in Site::both() {
        copy_to(&site).await;
        let table = site.open().await;
        assert_eq!(table.verify().await.unwrap(), []);
        let history: Vec<_> =
            table.history().await.unwrap().iter().map(|it| (it.operation, it.rows, it.files)).collect();
        let (create, append) = (Operation::Create, Operation::Append);
        let (delete, update) = (Operation::Delete, Operation::Update);
        assert_eq!(
            history,
            [(create, 0, 0), (append, 2100, 1), (append, 2103, 2), (delete, 2100, 2), (update, 2100, 3)]
        );
        check_searches(&table.snapshot().await.unwrap()).await;

        let earlier = table.snapshot_at(2).await.unwrap();
        assert_eq!([count(&earlier, "oak").await, count(&earlier, "elm").await], [232, 131]);
        assert_eq!(bodies(&earlier, &[3, 5001]).await, [(3, "oak".into())]);

        assert_fails(table.append(docs(&[(5001, "")])).await, &["duplicate primary key"]);
        table.append(docs(&[(3, "yew")])).await.unwrap();
        assert_eq!(ranking(&table, "yew").await.len(), 1);
        assert_eq!(table.delete(&word("yew")).await.unwrap(), 1);
        let optimized = table.optimize().await.unwrap();
        assert_eq!((optimized.files_removed, optimized.files_added, optimized.rows_purged), (3, 1, 4));
        table.vacuum(Duration::ZERO).await.unwrap();
        assert_eq!((site.names("data").await.len(), table.verify().await.unwrap()), (1, vec![]));
        check_searches(&site.open().await.snapshot().await.unwrap()).await;
    }
}
