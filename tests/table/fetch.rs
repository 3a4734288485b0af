//! Reading chosen rows: by address, by row id and by primary key.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, BooleanArray, Int32Array, RecordBatch, UInt32Array};
use arrow::compute::{cast, take_record_batch};
use arrow::datatypes::{DataType, Int64Type};
use datafusion_superfile::{Condition, RowAddress, RowFilter, Search, Table};
use tempfile::TempDir;

use crate::load::{append, batch, best, ids, scan, table_like, texts};

const COLUMNS: &[&str] = &["id", "name", "kind"];

/// Three files of 400 rows, whose names do not follow their order.
async fn three_files(options: &[(&str, &str)]) -> (TempDir, Table, RecordBatch) {
    let names = cast(&texts((0..1200).map(|id| format!("name {}", id * 7 % 1200))), &DataType::Utf8View).unwrap();
    let dictionary = DataType::Dictionary(DataType::Int32.into(), DataType::Utf8.into());
    let kinds = cast(&texts((0..1200).map(|id| format!("kind {}", id / 100))), &dictionary).unwrap();
    let rows = batch([("id", ids(0..1200)), ("name", names), ("kind", kinds)]);
    let (directory, table) = table_like(&rows, options).await;
    for start in [0, 400, 800] {
        append(&table, &rows.slice(start, 400)).await.unwrap();
    }
    (directory, table, rows)
}

fn key_in(columns: &[&str], values: Vec<ArrayRef>) -> Search {
    Condition::KeyIn { columns: columns.iter().map(|&name| name.to_owned()).collect(), values }.into()
}

#[tokio::test]
async fn rows_come_in_the_order_given() {
    let (_directory, table, rows) = three_files(&[]).await;
    let snapshot = table.snapshot().await.unwrap();
    let mut rng = fastrand::Rng::with_seed(0);
    for (count, within) in [(0, 1), (1, 1200), (9, 5), (9, 400), (30, 1200), (3000, 1200)] {
        let picks: Vec<_> = (0..count).map(|_| rng.u32(..within)).collect();
        let addresses: Vec<_> = picks.iter().map(|at| RowAddress { file: at / 400, row: at % 400 }).collect();
        let expected = take_record_batch(&rows, &UInt32Array::from(picks)).unwrap();
        assert_eq!(snapshot.fetch(&addresses, COLUMNS).await.unwrap(), expected);
        assert_eq!(snapshot.fetch(&addresses, &[]).await.unwrap().num_rows(), count);
    }
    for (file, row, column, expected) in [
        (3, 0, "id", "no file 3"),
        (0, 400, "id", "no row 400"),
        (0, u32::MAX, "id", "no row"),
        (0, 0, "nope", "no column 'nope'"),
    ] {
        let message = snapshot.fetch(&[RowAddress { file, row }], &[column]).await.unwrap_err().to_string();
        assert!(message.contains(expected), "{message}");
    }
}

#[tokio::test]
async fn row_ids_find_their_rows_after_these_are_rearranged() {
    let (_directory, table, rows) = three_files(&[("cluster_by", "name")]).await;
    let all = scan(&table.snapshot().await.unwrap(), &["_id"]).await;
    let row_ids = all.column(0).as_primitive::<Int64Type>();
    table.delete(&key_in(&["_id"], vec![ids([row_ids.value(5)])])).await.unwrap();
    let wanted = [row_ids.value(1100), row_ids.value(5), -1, row_ids.value(3), row_ids.value(1100), row_ids.value(401)];
    let expected = take_record_batch(&rows, &UInt32Array::from(vec![1100, 3, 1100, 401])).unwrap();
    assert_eq!(table.snapshot().await.unwrap().take(&wanted, COLUMNS).await.unwrap(), expected);

    table.optimize().await.unwrap();
    let snapshot = table.snapshot().await.unwrap();
    assert!(scan(&snapshot, &["name"]).await.column(0).as_string_view().iter().is_sorted());
    assert_eq!(snapshot.take(&wanted, COLUMNS).await.unwrap(), expected);
    assert_eq!(snapshot.take(row_ids.values(), &["id"]).await.unwrap().num_rows(), row_ids.len() - 1);
}

#[tokio::test]
async fn primary_keys_match_by_value_whatever_their_type() {
    let found = async |table: &Table, columns: &[&str], values: Vec<ArrayRef>| {
        best(table, &key_in(columns, values), 10).await.into_iter().map(|(id, _)| id).collect::<Vec<_>>()
    };
    let (_directory, table, _) = three_files(&[("primary_key", "id")]).await;
    assert_eq!(found(&table, &["id"], vec![Arc::new(Int32Array::from(vec![900, -4, 2]))]).await, [2, 900]);
    let floats = arrow::array::Float64Array::from(vec![2.5, 3.0, 1e30]);
    assert_eq!(found(&table, &["id"], vec![Arc::new(floats)]).await, [3]);

    let (_directory, table, _) = three_files(&[("primary_key", "kind, name")]).await;
    let values = vec![texts(["kind 0", "kind 1", "kind 9"]), texts(["name 7", "name 7", "name 300"])];
    assert_eq!(found(&table, &["kind", "name"], values).await, [1, 900]);
}

#[tokio::test]
async fn a_filter_reads_rows_that_compress_well_in_bounded_runs() {
    #[derive(Debug)]
    struct IsSmallRun([String; 1]);

    impl RowFilter for IsSmallRun {
        fn columns(&self) -> &[String] {
            &self.0
        }

        fn evaluate(&self, rows: &RecordBatch) -> datafusion_superfile::Result<BooleanArray> {
            Ok(vec![rows.column(0).as_string::<i32>().value_data().len() <= 32 << 20; rows.num_rows()].into())
        }
    }

    // 48 MB, which take a few KB as a dictionary.
    let rows = batch([("page", texts((0..6000).map(|_| "x".repeat(8000))))]);
    let (_directory, table) = table_like(&rows, &[]).await;
    append(&table, &rows).await.unwrap();
    let search = Condition::Filter(Arc::new(IsSmallRun(["page".into()]))).into();
    assert_eq!(table.last_snapshot().count(&search).await.unwrap(), 6000);
}
