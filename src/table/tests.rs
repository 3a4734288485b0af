//! What the public API cannot show or provoke. The other tests of tables are in `tests/table`.

use std::sync::Arc;

use arrow::array::{ArrayRef, Int64Array, RecordBatch};
use futures::stream;

use super::{Change, Operation, Table};
use crate::format::Definition;
use crate::storage::SYNCED;

fn numbers(values: std::ops::Range<i64>) -> ArrayRef {
    Arc::new(Int64Array::from_iter_values(values))
}

fn one_row() -> RecordBatch {
    RecordBatch::try_from_iter([("n", numbers(0..1))]).unwrap()
}

#[cfg(unix)]
#[tokio::test]
async fn data_manifest_and_directories_are_synced_before_a_commit_returns() {
    let directory = tempfile::tempdir().unwrap();
    let synced = || {
        let mut paths = SYNCED.lock();
        let ours = paths.extract_if(.., |path| path.starts_with(directory.path()));
        let name = |path: std::path::PathBuf| {
            let path = path.strip_prefix(directory.path()).unwrap();
            path.extension().map_or(path.into(), |extension| path.with_file_name("x").with_extension(extension))
        };
        ours.map(|path| name(path).display().to_string()).collect::<Vec<_>>()
    };
    let definition = Definition::new(&one_row().schema()).unwrap();
    let table = Table::create(directory.path().join("t").as_path().into(), definition).await.unwrap();
    assert_eq!(synced(), ["", "t", "t/blobs/x.tmp", "t", "t/versions"]);
    table.append(stream::iter([Ok(one_row())])).await.unwrap();
    assert_eq!(synced(), ["t", "t/data/x.parquet", "t/data", "t/blobs/x.tmp", "t/versions"]);
    table.append(stream::iter([Ok(one_row())])).await.unwrap();
    assert_eq!(synced(), ["t/data/x.parquet", "t/data", "t/blobs/x.tmp", "t/versions"]);
}

#[tokio::test]
async fn rows_whose_ids_another_process_took_get_new_ones() {
    let directory = tempfile::tempdir().unwrap();
    let table = Table::create(directory.path().into(), Definition::new(&one_row().schema()).unwrap()).await.unwrap();
    // Once ids are an hour ahead of the clock, the next ones are known.
    let next = table.new_row_ids(3_600_000_000_000).end;
    let fields: Vec<_> = table.last_snapshot().definition().stored_columns().map(|c| c.field.clone()).collect();
    let taken = RecordBatch::try_new(arrow::datatypes::Schema::new(fields).into(), vec![numbers(next..next + 3); 2]);
    let taken = taken.unwrap();
    let plant = |_| std::future::ready(Ok(Change::default().adding(stream::iter([Ok(taken.clone())]))));
    table.change(Operation::Append, plant).await.unwrap();

    table.append(stream::iter([Ok(one_row())])).await.unwrap();
    let snapshot = table.snapshot().await.unwrap();
    let holders = snapshot.take(&Vec::from_iter(next..next + 3), &["n"]).await.unwrap();
    assert_eq!((snapshot.rows(), holders.column(0)), (4, &numbers(next..next + 3)));
}
