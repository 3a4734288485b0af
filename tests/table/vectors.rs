//! Vector search over whole tables: recall, routing, requests, batches and the resident graph.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{ArrayRef, Int64Array, ListArray, RecordBatch};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Field, Float32Type};
use datafusion_superfile::{
    Comparison, Condition, Definition, Hit, KnnBatch, Metric, PinOptions, Search, Snapshot, Table, VectorSettings,
};

use crate::support::*;

const DIMENSIONS: usize = 12;

/// Varies along its first coordinates most, as an embedding does.
fn point(id: i64) -> Vec<f32> {
    let mut rng = fastrand::Rng::with_seed(id as u64);
    (1..=DIMENSIONS).map(|rank| (rng.f32() + rng.f32() - 1.0) / rank as f32).collect()
}

fn queries(count: i64) -> Vec<Vec<f32>> {
    (-count..0).map(point).collect()
}

/// Columns `id` and `v`. An empty vector stands for NULL.
fn rows(ids: Range<i64>, vector: impl Fn(i64) -> Vec<f32>) -> RecordBatch {
    let vectors = ids.clone().map(vector).map(|vector| (!vector.is_empty()).then(|| vector.into_iter().map(Some)));
    let vectors: ArrayRef = Arc::new(ListArray::from_iter_primitive::<Float32Type, _, _>(vectors));
    let ids: ArrayRef = Arc::new(Int64Array::from_iter_values(ids));
    RecordBatch::try_from_iter_with_nullable([("id", ids, false), ("v", vectors, true)]).unwrap()
}

fn indexed(rows: &RecordBatch, metric: Metric) -> Definition {
    Definition::new(&rows.schema()).unwrap().with_vector("v", VectorSettings { metric }).unwrap()
}

/// A table with a file for each batch.
async fn create(site: &Site, metric: Metric, files: &[RecordBatch]) -> Table {
    let table = Table::create(site.location(), indexed(&files[0], metric)).await.unwrap().with_auto_compact(false);
    for file in files {
        table.append(stream_of(file.clone())).await.unwrap();
    }
    table
}

fn id_is(comparison: Comparison, id: i64) -> Condition {
    Condition::compare("id", comparison, id)
}

async fn nearest(table: &Table, search: &Search, k: usize) -> Vec<(i64, f32)> {
    let top = |snapshot: Snapshot| async move {
        let hits = snapshot.top_k(search, k).await?;
        let ids = integers(snapshot.fetch(&addresses(&hits), &["id"]).await?.column(0));
        Ok(ids.into_iter().zip(hits.iter().map(|hit| hit.score)).collect())
    };
    table.read(top).await.unwrap()
}

/// Checks that pages are full, that every hit has the bits of its exact score, that recall 1.0 is exact, and
/// that the default misses few.
async fn assert_recall(table: &Table, filter: Condition) {
    let (snapshot, mut missed) = (table.snapshot().await.unwrap(), 0);
    for (at, query) in queries(20).iter().enumerate() {
        let search = Search::knn("v", query).and(filter.clone());
        let mut all: Vec<Hit> = snapshot.matches(&search).await.unwrap();
        all.sort_unstable();
        let (found, exact) = (snapshot.top_k(&search, 10).await.unwrap(), &all[..all.len().min(10)]);
        assert_eq!(found.len(), exact.len());
        assert!(found.is_sorted_by(|a, b| a < b) && found.iter().all(|hit| all.binary_search(hit).is_ok()));
        missed += exact.iter().filter(|hit| !found.contains(hit)).count();
        if at < 2 {
            assert_eq!(snapshot.top_k(&search.with_recall(1.0), 10).await.unwrap(), exact);
        }
    }
    assert!(missed <= 5, "missed {missed} of 200");
}

fn everything() -> Condition {
    Condition::And(Vec::new())
}

#[tokio::test]
async fn recall_holds_under_filters_deletes_and_nulls() {
    for (site, metric) in Site::both().iter().zip([Metric::Cosine, Metric::Dot]) {
        let holed = |id| match id % 50 {
            0 => Vec::new(),
            1 => vec![0.0; DIMENSIONS],
            _ => point(id),
        };
        let table = create(site, metric, &[0..4500, 4500..4800, 4800..4803].map(|ids| rows(ids, holed))).await;
        assert_recall(&table, everything()).await;
        assert_recall(&table, id_is(Comparison::Greater, 4400)).await;
        table.delete(&id_is(Comparison::Less, 3000).into()).await.unwrap();
        assert_recall(&table, everything()).await;
        assert_recall(&table, id_is(Comparison::Less, 3006)).await;
    }
}

#[tokio::test]
async fn every_list_and_float_type_scores_alike() {
    let plain = rows(0..300, |id| point(id).iter().map(|value| (value * 64.0).round()).collect());
    let (search, mut expected) = (Search::knn("v", &[3.5; DIMENSIONS]), None);
    let item = |element| Arc::new(Field::new_list_field(element, true));
    for data_type in [
        DataType::List(item(DataType::Float32)),
        DataType::LargeList(item(DataType::Float64)),
        DataType::FixedSizeList(item(DataType::Float16), DIMENSIONS as i32),
        DataType::ListView(item(DataType::Float32)),
    ] {
        let columns = [("id", plain.column(0).clone()), ("v", cast(plain.column(1), &data_type).unwrap())];
        let site = Site::local();
        let table = create(&site, Metric::L2, &[RecordBatch::try_from_iter(columns).unwrap()]).await;
        let found = nearest(&table, &search, 5).await;
        assert_eq!(*expected.get_or_insert(found.clone()), found, "{data_type}");
    }
}

#[tokio::test]
async fn a_table_of_any_size_gives_a_full_page() {
    let search = Search::knn("v", &[0.0, 0.0]);
    for (count, kept) in [(0, 0), (1, 1), (2, 2), (255, 255), (256, 256), (1000, 1)] {
        let site = Site::local();
        let table = create(&site, Metric::L2, &[rows(0..count, |id| vec![id as f32, 0.0])]).await;
        table.delete(&id_is(Comparison::Less, count - kept).into()).await.unwrap();
        let expected: Vec<_> = (count - kept..count).take(5).map(|id| (id, id as f32)).collect();
        assert_eq!(nearest(&table, &search, 5).await, expected);
        table.optimize().await.unwrap();
        assert_eq!(nearest(&table, &search, 5).await, expected);
        assert_eq!(nearest(&table, &search, usize::MAX).await.len() as i64, kept);
    }
}

#[tokio::test]
async fn bad_queries_are_named_and_a_zero_one_matches_nothing() {
    let site = Site::local();
    let snapshot = create(&site, Metric::Cosine, &[rows(0..50, point)]).await.snapshot().await.unwrap();
    assert_fails(snapshot.top_k(&Search::knn("v", &[1.0]), 1).await, &["'v'", "1 dimensions", "12"]);
    assert_fails(snapshot.top_k(&Search::knn("v", &[f32::NAN; DIMENSIONS]), 1).await, &["'v'", "NaN"]);
    assert_fails(snapshot.top_k(&Search::knn("id", &[1.0]), 1).await, &["'id'", "no vector index"]);
    assert_fails(
        snapshot.top_k_batch(&KnnBatch::new("v", [point(1), vec![1.0]]), 1).await,
        &["query 2", "1 dimensions"],
    );
    let zero = Search::knn("v", &[0.0; DIMENSIONS]);
    assert_eq!((snapshot.top_k(&zero, 5).await.unwrap(), snapshot.count(&zero).await.unwrap()), (vec![], 0));
}

#[tokio::test]
async fn a_batch_gives_what_each_query_gives() {
    for site in Site::both() {
        let table = create(&site, Metric::L2, &[rows(0..600, point), rows(600..900, point)]).await;
        let (snapshot, queries, filter) =
            (table.snapshot().await.unwrap(), queries(12), id_is(Comparison::Greater, 200));
        let batch = KnnBatch::new("v", &queries).and(filter.clone()).with_recall(0.9);
        let pages = snapshot.top_k_batch(&batch, 7).await.unwrap();
        assert_eq!(pages.len(), queries.len());
        for (query, page) in queries.iter().zip(pages) {
            let search = Search::knn("v", query).and(filter.clone()).with_recall(0.9);
            assert_eq!((page.len(), page), (7, snapshot.top_k(&search, 7).await.unwrap()));
        }
    }
}

#[tokio::test]
async fn clustering_by_vector_lets_routing_reject_files() {
    let grouped = |id: i64| {
        let mut vector = point(id);
        vector[id as usize % 8] += 20.0;
        vector
    };
    let (site, all) = (Site::in_memory(), rows(0..4000, grouped));
    let definition = indexed(&all, Metric::L2).with_option("cluster_by", "v").unwrap();
    let table = Table::create(site.location(), definition).await.unwrap().with_target_file_bytes(30_000);
    table.clone().with_auto_compact(false).append(stream_of(all)).await.unwrap();
    let search = Search::knn("v", &grouped(8003));
    let expected = nearest(&table, &search.clone().with_recall(1.0), 10).await;
    table.optimize().await.unwrap();

    let (table, spy) = site.open_spied().await;
    let (found, traffic) = spy.measure(nearest(&table, &search, 10)).await;
    assert_eq!(found, expected);
    let data = traffic.0.iter().filter(|request| request.is_data(Method::Get));
    let opened = data.map(|request| &request.path).collect::<std::collections::BTreeSet<_>>().len();
    let files = table.last_snapshot().data_files().len();
    assert!(files >= 6 && opened <= 3, "opened {opened} of {files} files");
    // The rows that pass lie only in files that routing rejects at first.
    let far = search.and(Condition::Or((0..4).map(|at| id_is(Comparison::Equal, at * 8)).collect()));
    assert_eq!(nearest(&table, &far, 10).await.len(), 4);
}

#[tokio::test]
async fn a_remote_search_takes_the_same_rounds_for_any_number_of_files() {
    let wide = |id: i64| (0..8).flat_map(|part| point(id * 8 + part)).collect::<Vec<f32>>();
    let site = Site::in_memory();
    create(&site, Metric::Cosine, &[0..1200, 1200..2400, 2400..3600, 3600..3610].map(|ids| rows(ids, wide))).await;
    for query in [-1, -2, -3] {
        let (table, spy) = site.open_spied().await;
        let (found, traffic) = spy.measure(nearest(&table, &Search::knn("v", &wide(query)), 10)).await;
        // Heads and directories, codes, true vectors, ids.
        assert!(found.len() == 10 && traffic.rounds() <= 4, "{traffic:#?}");
    }
}

#[tokio::test]
async fn a_pinned_table_honours_changes_at_once() {
    let site = Site::local();
    let table = create(&site, Metric::Cosine, &[rows(0..800, point), rows(800..1200, point)]).await;
    assert_fails(table.wait_until_resident().await, &["not pinned"]);
    table.pin(PinOptions::default());
    assert_recall(&table, everything()).await;
    assert_eq!(table.wait_until_resident().await.unwrap().vectors, 1200);
    let before = table.snapshot().await.unwrap();
    assert_recall(&table, id_is(Comparison::Greater, 500)).await;

    let search = Search::knn("v", &point(-1));
    let best = nearest(&table, &search, 2).await;
    table.delete(&with_id(best[0].0)).await.unwrap();
    assert_eq!(nearest(&table, &search, 1).await, best[1..]);
    table.append(stream_of(rows(-1..0, point))).await.unwrap();
    assert_eq!(nearest(&table, &search, 2).await, [(-1, 0.0), best[1]]);
    table.delete(&id_is(Comparison::GreaterOrEqual, 800).into()).await.unwrap();
    assert_recall(&table, everything()).await;
    assert_eq!(before.top_k(&search, 1).await.unwrap()[0].score, best[0].1);
}

#[tokio::test]
async fn graphs_keep_to_their_budget_and_follow_compaction() {
    let site = Site::remote();
    let table = create(&site, Metric::L2, &[rows(0..300, point), rows(300..1300, point)]).await;
    table.pin(PinOptions::default().with_memory_budget(1000));
    assert_eq!(table.wait_until_resident().await.unwrap().vectors, 0);
    table.pin(PinOptions::default().with_memory_budget(330_000));
    let residency = table.wait_until_resident().await.unwrap();
    assert!(residency.vectors == 1000 && residency.bytes <= 330_000, "{residency:?}");
    assert_recall(&table, everything()).await;

    table.delete(&id_is(Comparison::Less, 200).into()).await.unwrap();
    table.optimize().await.unwrap();
    assert_recall(&table, everything()).await;
    assert_eq!(table.wait_until_resident().await.unwrap().vectors, 1100);
    table.unpin();
    assert_fails(table.wait_until_resident().await, &["not pinned"]);
}
