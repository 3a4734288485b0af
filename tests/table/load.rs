//! Loading: what is accepted, what is refused, and how it is cut into files.

use std::sync::Arc;

use arrow::array::*;
use arrow::compute::cast;
use arrow::datatypes::{DataType, Field, Float32Type, Float64Type, Int32Type, Schema};
use datafusion_superfile::{Definition, Error, Location, Mode, Result, Search, Snapshot, Table};
use futures::{StreamExt, stream};
use tempfile::TempDir;

use crate::support::ranking_at;

pub fn batch<const N: usize>(columns: [(&str, ArrayRef); N]) -> RecordBatch {
    RecordBatch::try_from_iter_with_nullable(columns.map(|(name, array)| (name, array, true))).unwrap()
}

pub fn ids(ids: impl IntoIterator<Item = i64>) -> ArrayRef {
    Arc::new(Int64Array::from_iter_values(ids))
}

pub fn texts<S: AsRef<str>>(texts: impl IntoIterator<Item = S>) -> ArrayRef {
    Arc::new(StringArray::from_iter_values(texts))
}

/// An empty slice is a NULL vector.
pub fn vectors(vectors: &[&[f32]]) -> ArrayRef {
    let rows = vectors.iter().map(|vector| (!vector.is_empty()).then(|| vector.iter().copied().map(Some)));
    Arc::new(ListArray::from_iter_primitive::<Float32Type, _, _>(rows))
}

/// An empty table with the batch's columns, which does not compact by itself.
pub async fn table_like(batch: &RecordBatch, options: &[(&str, &str)]) -> (TempDir, Table) {
    let directory = TempDir::new().unwrap();
    let definition = Definition::new(batch.schema_ref()).unwrap();
    let definition =
        options.iter().fold(definition, |definition, (name, value)| definition.with_option(name, value).unwrap());
    let table = Table::create(Location::from(directory.path()), definition).await.unwrap();
    (directory, table.with_auto_compact(false))
}

pub async fn append(table: &Table, batch: &RecordBatch) -> Result<u64> {
    table.append(stream::iter([Ok(batch.clone())])).await
}

/// Every live row, in the order stored.
pub async fn scan(snapshot: &Snapshot, columns: &[&str]) -> RecordBatch {
    crate::support::scan(snapshot, columns).await.unwrap()
}

/// The `id` and score, to four places, of the best rows.
pub async fn best(table: &Table, search: &Search, k: usize) -> Vec<(i64, f32)> {
    let ranking = ranking_at(&table.snapshot().await.unwrap(), search, k).await.unwrap();
    ranking.into_iter().map(|(id, negated)| (id, -negated)).collect()
}

async fn assert_refused(table: &Table, rows: &RecordBatch, expected: &str) {
    let before = table.snapshot().await.unwrap().version();
    let message = append(table, rows).await.unwrap_err().to_string();
    assert!(message.contains(expected), "{message}");
    assert_eq!(table.snapshot().await.unwrap().version(), before);
}

#[tokio::test]
async fn every_spelling_of_text_scores_the_same() {
    let sliced = texts(["yew", "oak", "oak elm", "elm fir ash", "oak"]).slice(1, 3);
    let dictionary = DataType::Dictionary(DataType::Int8.into(), DataType::Utf8.into());
    let spellings = [DataType::Utf8, DataType::LargeUtf8, DataType::Utf8View, dictionary];
    let rows = spellings.map(|data_type| batch([("id", ids(1..4)), ("body", cast(&sliced, &data_type).unwrap())]));
    for (declared, given) in rows.iter().flat_map(|declared| rows.iter().map(move |given| (declared, given))) {
        let (_directory, table) = table_like(declared, &[("text", "body")]).await;
        append(&table, given).await.unwrap();
        let found = best(&table, &Search::text("body", "oak", Mode::Any), 5).await;
        assert_eq!(found, [(1, -0.5909), (2, -0.47)]);
    }
}

#[tokio::test]
async fn every_spelling_of_a_vector_is_at_the_same_distance() {
    let lists = vectors(&[&[9.0, 9.0], &[], &[3.0, 4.0], &[]]);
    let spellings = [
        DataType::new_fixed_size_list(DataType::Float32, 2, true),
        DataType::new_fixed_size_list(DataType::Float64, 2, false),
        DataType::new_list(DataType::Float64, true),
        DataType::new_list(DataType::Float16, false),
        DataType::new_large_list(DataType::Float32, true),
    ];
    let rows =
        spellings.map(|data_type| batch([("id", ids(0..3)), ("v", cast(&lists, &data_type).unwrap().slice(1, 3))]));
    for (declared, given) in rows.iter().flat_map(|declared| rows.iter().map(move |given| (declared, given))) {
        let (_directory, table) = table_like(declared, &[("vector", "v(metric=l2)")]).await;
        append(&table, given).await.unwrap();
        assert_eq!(best(&table, &Search::knn("v", &[0.0, 0.0]), 5).await, [(1, 5.0)]);
        assert_eq!(scan(&table.snapshot().await.unwrap(), &["id", "v"]).await, *declared);
    }
}

#[tokio::test]
async fn null_and_zero_vectors_are_stored_and_bad_ones_refused() {
    let lists = vectors(&[&[], &[0.0, 0.0], &[1.0, 0.0], &[0.0, 1.0]]);
    for data_type in [lists.data_type().clone(), DataType::new_fixed_size_list(DataType::Float32, 2, true)] {
        let rows = batch([("id", ids(1..5)), ("v", cast(&lists, &data_type).unwrap())]);
        let (_directory, table) = table_like(&rows, &[("vector", "v")]).await;
        append(&table, &rows).await.unwrap();
        assert_eq!(best(&table, &Search::knn("v", &[1.0, 0.0]), 4).await, [(3, 0.0), (4, 1.0)]);
        assert_eq!(scan(&table.snapshot().await.unwrap(), &["id", "v"]).await, rows);
        for bad in [&[f32::NAN, 1.0][..], &[1.0, f32::INFINITY], &[1.0], &[1.0, 2.0, 3.0]] {
            let rows = batch([("id", ids(5..7)), ("v", vectors(&[&[1.0, 1.0], bad]))]);
            assert_refused(&table, &rows, "row 2 of column 'v'").await;
        }
        assert_refused(&table, &batch([("v", vectors(&[&[1.0, 2.0, 3.0]]))]), "'v'").await;
        let too_large = ListArray::from_iter_primitive::<Float64Type, _, _>([Some([Some(1e300), Some(0.1)])]);
        assert_refused(&table, &batch([("v", Arc::new(too_large))]), "row 1 of column 'v'").await;
    }
}

#[tokio::test]
async fn values_are_converted_only_if_they_do_not_change() {
    let floats = |values: &[f64]| Arc::new(Float64Array::from(values.to_vec())) as ArrayRef;
    let typed = |data_type| new_empty_array(&data_type);
    let columns = [("n", typed(DataType::Int32)), ("x", typed(DataType::Float32)), ("day", typed(DataType::Date32))];
    let (_directory, table) = table_like(&batch(columns), &[("primary_key", "n")]).await;

    let rows = batch([("day", texts(["1970-01-03"])), ("x", floats(&[0.1])), ("n", floats(&[7.0]))]);
    append(&table, &rows).await.unwrap();
    append(&table, &batch([("n", ids([8]))])).await.unwrap();
    let stored = scan(&table.snapshot().await.unwrap(), &["n", "x", "day"]).await;
    assert_eq!(stored.column(0).as_primitive::<Int32Type>().values(), &[7, 8]);
    assert_eq!(stored.column(1).as_primitive(), &Float32Array::from(vec![Some(0.1), None]));
    assert_eq!(stored.column(2).as_primitive(), &Date32Array::from(vec![Some(2), None]));

    let null: ArrayRef = Arc::new(Int64Array::from(vec![Some(1), None]));
    for (rows, expected) in [
        (batch([("n", ids([1, 1 << 40]))]), "row 2 of column 'n': 1099511627776 (Int64) cannot be stored as Int32"),
        (batch([("n", floats(&[1.5]))]), "1.5 (Float64) cannot be stored as Int32"),
        (batch([("n", ids([1])), ("x", floats(&[0.123456789012]))]), "row 1 of column 'x'"),
        (batch([("n", ids([1])), ("day", texts(["1970-01-03 10:00:00"]))]), "row 1 of column 'day'"),
        (batch([("n", texts(["1"]))]), "the table has Int32, but the rows have Utf8"),
        (batch([("n", null)]), "row 2 of column 'n': the value is NULL"),
        (batch([("x", floats(&[1.0]))]), "the rows lack column 'n'"),
        (batch([("n", ids([1])), ("y", ids([1]))]), "there is no column 'y'; the table has: n, x, day"),
        (batch([("n", ids([1])), ("n", ids([2]))]), "two columns named 'n'"),
        (batch([("n", ids([1])), ("_id", ids([1]))]), "the table assigns '_id' itself"),
    ] {
        assert_refused(&table, &rows, expected).await;
    }
}

#[tokio::test]
async fn struct_fields_are_matched_by_name() {
    let record = |fields: &[(&str, ArrayRef)]| {
        let field = |(name, array): &(&str, ArrayRef)| {
            (Arc::new(Field::new(*name, array.data_type().clone(), true)), array.clone())
        };
        Arc::new(StructArray::from(fields.iter().map(field).collect::<Vec<_>>())) as ArrayRef
    };
    let holding = |values: &[&str]| record(&[("t", texts(values))]);
    let first = batch([("doc", record(&[("a", holding(&["oak"])), ("b", holding(&["elm"]))]))]);
    let (_directory, table) = table_like(&first, &[]).await;
    append(&table, &first).await.unwrap();
    append(&table, &batch([("doc", record(&[("b", holding(&["oak"])), ("a", holding(&["elm"]))]))])).await.unwrap();
    let renamed = batch([("doc", record(&[("a", holding(&["oak"])), ("c", holding(&["elm"]))]))]);
    assert_refused(&table, &renamed, "has no field 'c'").await;

    let both = batch([("doc", record(&[("a", holding(&["oak", "elm"])), ("b", holding(&["elm", "oak"]))]))]);
    assert_eq!(scan(&table.snapshot().await.unwrap(), &["doc"]).await, both);
    table.optimize().await.unwrap();
    assert_eq!(scan(&table.snapshot().await.unwrap(), &["doc"]).await, both);

    let error = Definition::new(first.schema_ref()).unwrap().with_option("text", "doc.a.t").unwrap_err();
    assert!(error.to_string().contains("only top-level columns can be indexed"));
}

#[tokio::test]
async fn another_tables_row_ids_are_not_stored() {
    let rows = batch([("id", ids(0..3))]);
    let (_source_directory, source) = table_like(&rows, &[]).await;
    append(&source, &rows).await.unwrap();
    let with_ids = scan(&source.snapshot().await.unwrap(), &["_id", "id"]).await;
    let (_directory, copy) = table_like(&with_ids, &[]).await;
    append(&copy, &with_ids).await.unwrap();
    let snapshot = copy.snapshot().await.unwrap();
    assert_eq!(**snapshot.definition().schema(), Schema::new(vec![Field::new("id", DataType::Int64, true)]));
    assert_ne!(scan(&snapshot, &["_id"]).await.column(0), with_ids.column(0));
}

#[tokio::test]
async fn a_score_is_stored_only_in_a_column_of_its_name() {
    let scores: ArrayRef = Arc::new(Float32Array::from(vec![-1.5]));
    let unmarked = batch([("id", ids([1])), ("score", scores)]);
    let mut score = unmarked.schema().field(1).clone();
    score.metadata_mut().insert("superfile.added_as".to_owned(), "score".to_owned());
    let schema = Schema::new(vec![unmarked.schema().field(0).clone(), score]);
    let marked = RecordBatch::try_new(Arc::new(schema), unmarked.columns().to_vec()).unwrap();
    for (declared, columns) in [(&unmarked, &["id", "score"][..]), (&marked, &["id"])] {
        let (_directory, table) = table_like(declared, &[]).await;
        append(&table, &marked).await.unwrap();
        let snapshot = table.snapshot().await.unwrap();
        assert_eq!(snapshot.definition().schema().fields().len(), columns.len());
        assert_eq!(scan(&snapshot, columns).await.columns(), &marked.columns()[..columns.len()]);
    }
}

#[tokio::test]
async fn dates_and_times_are_stored_in_units_that_parquet_has() {
    let rows = batch([
        ("day", Arc::new(Date64Array::from(vec![86_400_000]))),
        ("time", Arc::new(Time32SecondArray::from(vec![5]))),
        ("at", Arc::new(TimestampSecondArray::from(vec![7]).with_timezone("Europe/Oslo"))),
    ]);
    let (_directory, table) = table_like(&rows, &[]).await;
    append(&table, &rows).await.unwrap();
    let expected = batch([
        ("day", Arc::new(Date32Array::from(vec![1]))),
        ("time", Arc::new(Time32MillisecondArray::from(vec![5000]))),
        ("at", Arc::new(TimestampMillisecondArray::from(vec![7000]).with_timezone("Europe/Oslo"))),
    ]);
    assert!(scan(&table.snapshot().await.unwrap(), &["day", "time", "at"]).await == expected);
    assert_refused(&table, &batch([("day", Arc::new(Date64Array::from(vec![1])))]), "row 1 of column 'day'").await;
}

#[tokio::test]
async fn files_are_cut_by_size_whatever_the_batches() {
    let mut rng = fastrand::Rng::with_seed(0);
    let bodies = texts((0..600).map(|_| std::iter::repeat_with(|| rng.alphabetic()).take(2000).collect::<String>()));
    let rows = batch([("id", ids(0..600)), ("body", bodies)]);
    for batch_rows in [1, 600] {
        let (_directory, table) = table_like(&rows, &[]).await;
        let batches = (0..600).step_by(batch_rows).map(|start| Ok(rows.slice(start, batch_rows)));
        table.clone().with_target_file_bytes(256 << 10).append(stream::iter(batches)).await.unwrap();
        let snapshot = table.snapshot().await.unwrap();
        let sizes: Vec<_> = snapshot.data_files().iter().map(|file| file.bytes >> 10).collect();
        assert!((4..=5).contains(&sizes.len()) && sizes.iter().all(|&kib| kib < 340), "{sizes:?}");
        assert_eq!(scan(&snapshot, &["id", "body"]).await, rows);
    }
}

fn data_files_on_disk(directory: &TempDir) -> usize {
    std::fs::read_dir(directory.path().join("data")).map_or(0, Iterator::count)
}

#[tokio::test]
async fn a_load_that_fails_or_is_dropped_leaves_nothing() {
    let rows = batch([("id", ids(0..50_000))]);
    let (directory, table) = table_like(&rows, &[]).await;
    let failing = stream::iter([Ok(rows.clone()), Err(Error::External("the source broke".into()))]);
    let error = table.clone().with_target_file_bytes(256 << 10).append(failing).await.unwrap_err();
    assert_eq!(error.to_string(), "the source broke");
    assert_eq!(data_files_on_disk(&directory), 0);

    let until = async |count: fn(usize) -> bool| {
        while !count(data_files_on_disk(&directory)) {
            tokio::time::sleep(std::time::Duration::from_millis(2)).await;
        }
    };
    let table = table.with_target_file_bytes(1 << 20);
    let stalled = stream::iter([Ok(rows)]).chain(stream::pending());
    tokio::select! {
        _ = table.append(stalled) => unreachable!(),
        () = until(|files| files > 0) => {}
    }
    tokio::time::timeout(std::time::Duration::from_secs(60), until(|files| files == 0)).await.unwrap();
    assert_eq!(table.snapshot().await.unwrap().rows(), 0);
}
