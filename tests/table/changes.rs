//! One writer: creating, changing and altering a table, and reading its past.

use std::sync::Arc;

use arrow::array::{ArrayRef, Int64Array, ListArray, RecordBatch, StringArray};
use arrow::datatypes::{DataType, Field, Float32Type};
use datafusion_superfile::{
    Change, Comparison, Condition, Definition, Error, Metric, Mode, Operation, RowAddress, Search, Table, TextSettings,
    VectorSettings,
};
use futures::StreamExt;

use crate::support::*;

/// Row `id` holds `[id, 0, ...]`.
fn points(ids: std::ops::RangeInclusive<i64>, dimensions: usize) -> RecordBatch {
    let point = |id| Some((0..dimensions).map(move |axis| Some(if axis == 0 { id as f32 } else { 0.0 })));
    let vectors: ArrayRef = Arc::new(ListArray::from_iter_primitive::<Float32Type, _, _>(ids.clone().map(point)));
    RecordBatch::try_from_iter([("id", Arc::new(Int64Array::from_iter_values(ids)) as ArrayRef), ("v", vectors)])
        .unwrap()
}

const L2: VectorSettings = VectorSettings { metric: Metric::L2 };

#[tokio::test]
async fn creating_and_loading_is_one_commit_or_nothing() {
    for site in Site::both() {
        assert!(matches!(Table::open(site.location()).await, Err(Error::NoTable(_))));
        let broken = docs(&TREES).chain(futures::stream::iter([Err(Error::Invalid("the input broke".into()))]));
        assert_fails(Table::create_from(site.location(), definition(), broken).await, &["the input broke"]);
        let twice = docs(&[(1, "oak"), (1, "elm")]);
        assert_fails(Table::create_from(site.location(), definition(), twice).await, &["primary key", "id = 1"]);
        assert!(matches!(Table::open(site.location()).await, Err(Error::NoTable(_))));
        assert_eq!(site.names("data").await, [""; 0]);
        assert!(!std::path::Path::new(site.url()).exists());

        let (table, rows) = Table::create_from(site.location(), definition(), docs(&TREES)).await.unwrap();
        assert_eq!((rows, table.snapshot().await.unwrap().version()), (3, 1));
        assert_eq!(contents(&site.open().await).await, contents_of(&TREES));
        assert!(matches!(Table::create(site.location(), definition()).await, Err(Error::TableExists(_))));
    }
}

#[tokio::test]
async fn deleted_rows_take_no_result_slots() {
    for site in Site::both() {
        let table = site.create(&[&TREES]).await;
        assert_eq!(table.delete(&with_id(1)).await.unwrap(), 1);
        let best = ranking_at(&table.snapshot().await.unwrap(), &word("oak"), 1).await.unwrap();
        assert_eq!(best.iter().map(|row| row.0).collect::<Vec<_>>(), [2]);
    }
    for last in [100, 3000] {
        let (site, rows) = (Site::local(), points(1..=last, 2));
        let definition = Definition::new(&rows.schema()).unwrap().with_vector("v", L2).unwrap();
        let (table, _) = Table::create_from(site.location(), definition, stream_of(rows)).await.unwrap();
        table.delete(&Condition::compare("id", Comparison::Less, last - 2).into()).await.unwrap();
        let nearest = ranking_at(&table.snapshot().await.unwrap(), &Search::knn("v", &[0.0, 0.0]), 3).await.unwrap();
        assert_eq!(nearest.iter().map(|row| row.0).collect::<Vec<_>>(), [last - 2, last - 1, last]);
        assert_fails(table.delete(&Search::knn("v", &[0.0, 0.0])).await, &["every row"]);
        assert_fails(table.append(stream_of(points(0..=0, 3))).await, &["'v'", "2", "3"]);
    }
}

#[tokio::test]
async fn scores_count_live_rows_only_before_and_after_compaction() {
    for files in [&[&TREES[..]][..], &TREE_FILES, &[&TREES[..1], &TREES[1..]]] {
        for site in Site::both() {
            let table = site.create(files).await;
            assert_eq!(ranking(&table, "oak").await, [(1, 0.5909), (2, 0.47)]);
            assert_eq!(table.delete(&word("fir")).await.unwrap(), 1);
            assert_eq!(ranking(&table, "oak").await, [(1, 0.2111), (2, 0.1604)]);
            table.optimize().await.unwrap();
            assert_eq!(ranking(&site.open().await, "oak").await, [(1, 0.2111), (2, 0.1604)]);
        }
    }
}

#[tokio::test]
async fn a_stemmed_prefix_or_fuzzy_word_scores_as_its_best_inflection() {
    for site in Site::both() {
        let stemmed = definition().with_option("text", "body(stemmer=english)").unwrap();
        let table = Table::create(site.location(), stemmed).await.unwrap();
        table.append(docs(&[(1, "running run run run"), (2, "oak")])).await.unwrap();
        table.append(docs(&[(3, "run runs elm fir"), (4, "running elm fir ash"), (5, "elm")])).await.unwrap();
        let expected = ranking(&table, "running").await;
        assert_eq!(Vec::from_iter(expected.iter().map(|hit| hit.0)), [1, 3, 4]);
        for mode in [Mode::Prefix, Mode::Fuzzy] {
            let search = Search::text("body", "running", mode);
            assert_eq!(ranking_at(&table.last_snapshot(), &search, 10).await.unwrap(), expected, "{mode}");
        }
    }
}

#[tokio::test]
async fn keys_stay_unique_and_the_last_upsert_wins() {
    for site in Site::both() {
        let table = site.create(&[&TREES]).await;
        assert_fails(table.append(docs(&[(9, "yew"), (2, "yew")])).await, &["primary key", "id = 2"]);
        assert_fails(table.append(docs(&prose(0..50, 1)[2..])).await, &["primary key", "id = 2"]);
        assert_eq!(site.names("data").await.len(), 1, "a refused write leaves nothing behind");

        let a_file_each = table.clone().with_target_file_bytes(1);
        let repeats = [(2, "first"), (4, "first"), (2, "second"), (4, "last"), (2, "last")];
        assert_fails(
            a_file_each
                .append(docs(&repeats[1..4].iter().map(|&(id, body)| (id + 10, body)).collect::<Vec<_>>()))
                .await,
            &["id = 14"],
        );
        for writer in [&table, &a_file_each] {
            assert_eq!(writer.upsert(docs(&repeats)).await.unwrap(), 5);
            assert_eq!(contents(&table).await, contents_of(&[TREES[0], (2, "last"), TREES[2], (4, "last")]));
            assert_eq!(ranking(&table, "first second").await, []);
        }
        table.delete(&with_id(1)).await.unwrap();
        table.append(docs(&[(1, "a deleted key is free")])).await.unwrap();

        assert_eq!(table.overwrite(docs(&[(3, "yew")])).await.unwrap(), 1);
        assert_eq!(contents(&table).await, contents_of(&[(3, "yew")]));
        assert_eq!(table.truncate().await.unwrap(), 1);
        assert_eq!(contents(&table).await, Contents::new());
    }
    let (site, keyless) = (Site::local(), Definition::new(&batch(&TREES).schema()).unwrap());
    let table = Table::create(site.location(), keyless).await.unwrap();
    assert_fails(table.upsert(docs(&TREES)).await, &["no primary key"]);
}

#[tokio::test]
async fn hot_keys_cost_no_more_than_others_and_equal_floats_are_one_key() {
    let rows = |keys: Vec<f64>| {
        let order: ArrayRef = Arc::new(Int64Array::from_iter_values(0..keys.len() as i64));
        RecordBatch::try_from_iter([
            ("key", Arc::new(arrow::array::Float64Array::from(keys)) as ArrayRef),
            ("n", order),
        ])
        .unwrap()
    };
    let (site, hot) = (Site::local(), rows((0..70_000).map(|n| f64::from(n % 2)).collect()));
    let definition = Definition::new(&hot.schema()).unwrap().with_primary_key(&["key"]).unwrap();
    let table = Table::create(site.location(), definition).await.unwrap();
    for repeats in [hot.clone(), rows(vec![0.0, -0.0])] {
        assert_fails(table.append(stream_of(repeats)).await, &["duplicate primary key"]);
    }
    for (repeats, kept) in [(hot, [69_998, 69_999]), (rows(vec![0.0, -0.0]), [69_999, 1])] {
        table.upsert(stream_of(repeats)).await.unwrap();
        assert_eq!(integers(scan(&table.last_snapshot(), &["n"]).await.unwrap().column(0)), kept);
    }
}

#[tokio::test]
async fn repeats_are_found_among_many_unordered_keys_in_many_files() {
    let scattered = |numbers: std::ops::Range<i64>| numbers.map(|n| n * 7919 % 1_000_003).collect::<Vec<_>>();
    let rows = |keys: &[i64]| {
        stream_of(RecordBatch::try_from_iter([("id", Arc::new(Int64Array::from(keys.to_vec())) as ArrayRef)]).unwrap())
    };
    let schema = arrow::datatypes::Schema::new(vec![Field::new("id", DataType::Int64, false)]);
    let definition = Definition::new(&schema).unwrap().with_primary_key(&["id"]).unwrap();
    let site = Site::remote();
    let table = Table::create(site.location(), definition).await.unwrap();
    let table = table.with_target_file_bytes(400_000).with_auto_compact(false);

    // Some keys from all over the range again, and one from the middle of a run.
    let (first, run) = (scattered(0..160_000), Vec::from_iter(2_000_000..2_000_100));
    let load = [&first[..], &run, &scattered(500..700), &[2_000_050]].concat();
    assert_fails(table.append(rows(&load)).await, &["occurs twice"]);
    table.upsert(rows(&load)).await.unwrap();
    assert_eq!(table.last_snapshot().rows(), 160_100);
    assert!(table.last_snapshot().data_files().len() > 2);

    let second = [&scattered(159_700..230_000)[..], &[2_000_099]].concat();
    assert_fails(table.append(rows(&second)).await, &["is in the table already"]);
    table.upsert(rows(&second)).await.unwrap();
    let mut found = integers(scan(&table.last_snapshot(), &["id"]).await.unwrap().column(0));
    let mut expected = [scattered(0..230_000), run].concat();
    found.sort_unstable();
    expected.sort_unstable();
    assert!(found == expected);

    // Keys that all match and all repeat, in several batches.
    let third = [scattered(0..70_000), scattered(0..70_000)].concat();
    table.upsert(rows(&third)).await.unwrap();
    let mut found = integers(scan(&table.last_snapshot(), &["id"]).await.unwrap().column(0));
    assert!(found[found.len() - 70_000..] == third[70_000..]);
    found.sort_unstable();
    assert!(found == expected);
}

#[tokio::test]
async fn row_ids_last_through_updates_and_compaction() {
    let site = Site::local();
    let table = site.create(&TREE_FILES).await;
    let row_ids = async || {
        let rows = scan(&table.snapshot().await.unwrap(), &["id", "_id"]).await.unwrap();
        integers(rows.column(0)).into_iter().zip(integers(rows.column(1))).collect::<std::collections::BTreeMap<_, _>>()
    };
    let before = row_ids().await;
    let changed = update(&table, &word("elm"), |body| format!("{body} yew")).await.unwrap();
    assert_eq!((changed.deleted, changed.added), (2, 2));
    table.optimize().await.unwrap();
    assert_eq!(row_ids().await, before);

    let by_id =
        |_| async { Ok(Change::default().deleting_ids(Int64Array::from(vec![Some(before[&2]), None, Some(-1)]))) };
    assert_eq!(table.change(Operation::Delete, by_id).await.unwrap().deleted, 1);
    assert_eq!(contents(&table).await, contents_of(&[TREES[0], (3, "elm fir ash yew")]));

    let same_id_new_key = |snapshot| async move {
        let rows = scan(&snapshot, &["id", "body", "_id"]).await?;
        let columns = vec![Arc::new(Int64Array::from(vec![8, 9])), rows.column(1).clone(), rows.column(2).clone()];
        Ok(Change::default().adding(stream_of(RecordBatch::try_new(rows.schema(), columns)?)))
    };
    assert_fails(table.change(Operation::Merge, same_id_new_key).await, &["duplicate row id"]);
    let nowhere = |_| async { Ok(Change::default().deleting([RowAddress { file: 0, row: 99 }])) };
    assert_fails(table.change(Operation::Delete, nowhere).await, &["is not a row"]);
}

#[tokio::test]
async fn history_lists_real_changes_and_each_can_be_searched() {
    for site in Site::both() {
        let table = site.create(&[&TREES]).await;
        table.delete(&word("nothing")).await.unwrap();
        table.append(docs::<&str>(&[])).await.unwrap();
        table.delete(&word("fir")).await.unwrap();
        table.truncate().await.unwrap();
        table.truncate().await.unwrap();

        let history = table.history().await.unwrap();
        let summary: Vec<_> = history.iter().map(|info| (info.version, info.operation, info.rows)).collect();
        use Operation::*;
        assert_eq!(summary, [(1, Create, 0), (2, Append, 3), (3, Delete, 2), (4, Truncate, 0)]);
        for (version, best) in [(2, 0.5909), (3, 0.2111)] {
            let past = site.open().await.snapshot_at(version).await.unwrap();
            assert_eq!(ranking_at(&past, &word("oak"), 1).await.unwrap(), [(1, best)]);
        }
        for version in [0, 5, u64::MAX] {
            assert_fails(table.snapshot_at(version).await, &["does not exist", "1 to 4"]);
        }
    }
}

#[tokio::test]
async fn columns_come_and_go_and_get_indexes() {
    for site in Site::both() {
        let table = site.create(&[&TREES]).await;
        let note = || Field::new("note", DataType::Utf8, true);
        table.add_column(note()).await.unwrap();
        let notes: ArrayRef = Arc::new(StringArray::from(vec!["tall tree", "short tree"]));
        let rows = batch(&[(4, "yew"), (5, "yew")]);
        let columns = [("id", rows.column(0).clone()), ("body", rows.column(1).clone()), ("note", notes)];
        table.append(stream_of(RecordBatch::try_from_iter(columns).unwrap())).await.unwrap();
        table.delete(&with_id(5)).await.unwrap();

        table.create_text_index("note", TextSettings::default()).await.unwrap();
        assert_fails(table.create_text_index("note", TextSettings::default()).await, &["has an index"]);
        table.rename_column("note", "remark").await.unwrap();
        let found = ranking_at(&table.snapshot().await.unwrap(), &Search::text("remark", "tree", Mode::Any), 5).await;
        assert_eq!(found.unwrap(), [(4, 0.2877)]);

        table.drop_column("remark").await.unwrap();
        table.add_column(note().with_name("remark")).await.unwrap();
        for _ in 0..2 {
            let remarks = scan(&table.snapshot().await.unwrap(), &["remark"]).await.unwrap();
            assert_eq!((remarks.num_rows(), remarks.column(0).null_count()), (4, 4), "old values never come back");
            table.optimize().await.unwrap();
        }
    }
    let (site, rows) = (Site::local(), points(1..=20, 2));
    let definition = Definition::new(&rows.schema()).unwrap();
    let (table, _) = Table::create_from(site.location(), definition, stream_of(rows)).await.unwrap();
    table.append(stream_of(points(21..=21, 3))).await.unwrap();
    assert_fails(table.create_vector_index("v", L2).await, &["'v'", "3"]);
    table.delete(&with_id(21)).await.unwrap();
    table.create_vector_index("v", L2).await.unwrap();
    let nearest = ranking_at(&table.snapshot().await.unwrap(), &Search::knn("v", &[7.0, 1.0]), 1).await.unwrap();
    assert_eq!(nearest, [(7, -1.0)]);
}

#[tokio::test]
async fn a_lone_superfile_is_searched_and_never_written() {
    for site in Site::both() {
        site.create(&[&TREES, &[(4, "yew")]]).await;
        let files = site.open().await.snapshot().await.unwrap().data_files();
        let bytes = async |file: usize| site.read(&files[file].path[site.url().len() + 1..]).await;
        for name in ["lone.parquet", "lone"] {
            site.write(name, bytes(0).await).await;
            let lone = Table::open(site.spied_at(&format!("/{name}")).0).await.unwrap();
            assert_eq!(ranking(&lone, "oak").await, [(1, 0.5909), (2, 0.47)]);
            assert_eq!(lone.verify().await.unwrap(), []);
            assert_fails(lone.append(docs(&[(9, "yew")])).await, &["read-only"]);
            assert_fails(lone.vacuum(std::time::Duration::ZERO).await, &["read-only"]);
            site.write(name, bytes(1).await).await;
            assert_eq!(contents(&lone).await, contents_of(&[(4, "yew")]), "it was replaced");
        }
    }
}
