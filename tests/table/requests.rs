//! What reads and writes ask of an object store.

use std::sync::Arc;
use std::time::Duration;

use arrow::array::{ArrayRef, FixedSizeListArray, RecordBatch};
use arrow::datatypes::Float32Type;
use datafusion_superfile::{
    Cache, Comparison, Condition, Definition, Location, Search, Snapshot, Table, TextSettings, VectorSettings,
};

use crate::support::*;

/// The top ten with their text, freshness check included.
async fn query(table: &Table, search: &Search) -> Vec<(i64, String)> {
    let top = |snapshot: Snapshot| async move {
        snapshot.fetch(&addresses(&snapshot.top_k(search, 10).await?), &["id", "body"]).await
    };
    rows_of(&table.read(top).await.unwrap())
}

/// A new process's first query, opening included.
async fn cold(site: &Site, search: &Search) -> (Table, Spy, Traffic) {
    let (location, spy) = site.spied();
    let (table, traffic) = (spy.measure(async {
        let table = Table::open(location).await.unwrap();
        assert!(!query(&table, search).await.is_empty());
        table
    }))
    .await;
    assert_eq!(traffic.count(|request| request.was_missing), 0);
    (table, spy, traffic)
}

#[track_caller]
fn assert_within(traffic: &Traffic, rounds: u32, requests: usize) {
    println!(
        "{}: {} rounds, {} requests, {} bytes",
        std::panic::Location::caller(),
        traffic.rounds(),
        traffic.requests(),
        traffic.bytes()
    );
    assert!(traffic.rounds() <= rounds && traffic.requests() <= requests, "{traffic:#?}");
}

/// Files too large to be fetched whole.
async fn text_table(files: i64, rows: i64) -> Site {
    let site = Site::in_memory();
    let table = site.create(&[]).await;
    for file in 0..files {
        table.append(docs(&prose(file * rows..(file + 1) * rows, 30))).await.unwrap();
    }
    assert!(table.last_snapshot().data_files().iter().all(|file| file.bytes > 128 << 10));
    site
}

#[tokio::test]
async fn text_queries_keep_to_their_rounds() {
    for (files, rows, cold_requests) in [(1, 8000, 16), (8, 1000, 44)] {
        let site = text_table(files, rows).await;
        let (table, spy, traffic) = cold(&site, &word("w5 w700")).await;
        assert_within(&traffic, 6, cold_requests);
        let (first, traffic) = spy.measure(query(&table, &word("w90 w300 w810"))).await;
        assert_within(&traffic, 3, cold_requests - 2 * files as usize);

        let (again, traffic) = spy.measure(query(&table, &word("w90 w300 w810"))).await;
        assert_eq!((again, traffic.requests(), traffic.0[0].method), (first, 1, Method::List));
        let relaxed = table.with_max_staleness(Duration::from_secs(3600));
        relaxed.snapshot().await.unwrap();
        assert_eq!(spy.measure(query(&relaxed, &word("w90 w300 w810"))).await.1.requests(), 0);
    }
}

#[tokio::test]
async fn vector_queries_keep_to_their_rounds() {
    let (site, mut rng) = (Site::in_memory(), fastrand::Rng::with_seed(1));
    let mut point = move || (0..128).map(|_| rng.f32() - 0.5).collect::<Vec<_>>();
    let vectors = (0..4000).map(|_| Some(point().into_iter().map(Some)));
    let vectors: ArrayRef = Arc::new(FixedSizeListArray::from_iter_primitive::<Float32Type, _, _>(vectors, 128));
    let text = batch(&prose(0..4000, 5));
    let rows =
        RecordBatch::try_from_iter([("id", text.column(0).clone()), ("body", text.column(1).clone()), ("v", vectors)]);
    let rows = rows.unwrap();
    let definition = Definition::new(&rows.schema()).unwrap().with_vector("v", VectorSettings::default()).unwrap();
    Table::create_from(site.location(), definition, stream_of(rows)).await.unwrap();

    let (table, spy, traffic) = cold(&site, &Search::knn("v", &point())).await;
    assert_within(&traffic, 6, 26);
    let search = Search::knn("v", &point());
    assert_within(&spy.measure(query(&table, &search)).await.1, 3, 20);
    assert_within(&spy.measure(query(&table, &search)).await.1, 1, 1);
}

#[tokio::test]
async fn eight_small_files_cost_a_request_each() {
    let (site, rows) = (Site::in_memory(), (0..8).map(|id| (id, "oak")).collect::<Vec<_>>());
    site.create(&rows.chunks(1).collect::<Vec<_>>()).await;
    let (table, spy, traffic) = cold(&site, &word("oak")).await;
    assert_within(&traffic, 2, 10);
    assert_within(&spy.measure(query(&table, &word("oak"))).await.1, 1, 1);
}

#[tokio::test]
async fn a_table_copied_from_a_disk_takes_no_more_rounds() {
    let (local, site) = (Site::local(), Site::in_memory());
    local.create(&[]).await.append(docs(&prose(0..2000, 30))).await.unwrap();
    for name in local.names("").await {
        site.write(&name, local.read(&name).await).await;
    }
    assert_within(&cold(&site, &word("w5 w700")).await.2, 5, 16);
}

#[tokio::test]
async fn a_thousand_files_cost_what_ten_do() {
    let mut costs = Vec::new();
    for files in [10, 1000] {
        let (site, rows) = (Site::in_memory(), (0..files).map(|id| (id, format!("oak rare{id}"))).collect::<Vec<_>>());
        let definition = Definition::new(&batch(&rows).schema()).unwrap().with_text("body", TextSettings::default());
        let table = Table::create(site.location(), definition.unwrap()).await.unwrap();
        table.clone().with_auto_compact(false).with_target_file_bytes(1).append(docs(&rows)).await.unwrap();
        assert_eq!(table.last_snapshot().data_files().len() as i64, files);

        let narrow = word("oak").and(Condition::compare("id", Comparison::Less, 2));
        let (rare, narrow) = (cold(&site, &word("rare7")).await.2, cold(&site, &narrow).await.2);
        let opened = |traffic: &Traffic| traffic.count(|request| request.is_data(Method::Get));
        assert_eq!((opened(&rare), opened(&narrow)), (1, 2));
        costs.push([rare.requests(), narrow.requests()]);
    }
    assert!((0..2).all(|query| costs[1][query] <= 2 * costs[0][query]), "{costs:?}");
}

#[tokio::test]
async fn opening_and_committing_cost_the_same_after_many_commits() {
    let site = Site::in_memory();
    let table = site.create(&[]).await;
    for _ in 0..2 {
        for _ in 0..40 {
            table.overwrite(docs(&TREES)).await.unwrap();
        }
        let (location, spy) = site.spied();
        let (snapshot, traffic) = spy.measure(async { Table::open(location).await?.snapshot().await }).await;
        assert_within(&traffic, 2, 2);
        assert!(traffic.bytes() < 3000, "{traffic:?}");
        // The probe and the check, the file, the manifest, and then the hint and a second check.
        let (written, traffic) = spy.measure(snapshot.unwrap().table().overwrite(docs(&TREES))).await;
        assert_eq!(written.unwrap(), 3);
        assert!(traffic.requests() <= 7 && traffic.bytes() < 3000, "{traffic:?}");
    }
}

#[tokio::test]
async fn a_relaxed_handle_sees_its_own_writes_and_in_time_the_others() {
    for site in Site::both() {
        let relaxed = site.create(&[]).await.with_max_staleness(Duration::from_secs(3600));
        relaxed.snapshot().await.unwrap();
        site.open().await.append(docs(&TREES[..1])).await.unwrap();
        assert_eq!(contents(&relaxed).await.len(), 0);
        assert_fails(relaxed.append(docs(&TREES)).await, &["id = 1"]);
        relaxed.append(docs(&TREES[1..2])).await.unwrap();
        assert_eq!(contents(&relaxed).await.len(), 2);
        site.open().await.append(docs(&TREES[2..])).await.unwrap();
        assert_eq!(contents(&relaxed.with_max_staleness(Duration::from_nanos(1))).await.len(), 3);
    }
}

#[tokio::test]
async fn concurrent_misses_share_requests_and_survive_each_other() {
    let (site, search) = (text_table(1, 2000).await, word("w5 w700"));
    let reads = |traffic: &Traffic| traffic.count(|request| request.is_data(Method::Get));
    let alone = reads(&cold(&site, &search).await.2);
    let (table, spy) = site.open_spied().await;
    let (answers, traffic) = spy.measure(futures::future::join_all((0..8).map(|_| query(&table, &search)))).await;
    assert_eq!(reads(&traffic), alone);

    // The first reader is dropped while the second waits for its request.
    let (table, spy) = site.open_spied().await;
    spy.inject(|_| Some(Fault::Delay(20)));
    let (mut first, mut second) = (Box::pin(query(&table, &search)), Box::pin(query(&table, &search)));
    assert!(futures::poll!(&mut first).is_pending() && futures::poll!(&mut second).is_pending());
    drop(first);
    assert_eq!(second.await, answers[0]);
}

#[tokio::test]
async fn a_table_ten_times_the_cache_stays_within_it() {
    let site = text_table(2, 2500).await;
    let (roomy, (location, _)) = (site.open().await, site.spied());
    let budget = roomy.last_snapshot().data_files().iter().map(|file| file.bytes).sum::<u64>() / 10;
    let cache = Cache::new(budget);
    let table = Table::open(location.with_cache(cache.clone())).await.unwrap();
    for n in 0..20 {
        let search = word(&format!("w{n} w{}", n * 40));
        assert_eq!(query(&table, &search).await, query(&roomy, &search).await);
        assert!((1..=budget).contains(&cache.memory_bytes()), "{cache:?}");
    }
    assert_eq!(contents(&table).await, contents(&roomy).await);
    assert!(cache.memory_bytes() <= budget);
}

#[tokio::test]
async fn the_disk_cache_is_shared_bounded_and_never_trusted() {
    let (site, directory, search) = (text_table(1, 2000).await, tempfile::tempdir().unwrap(), word("w5 w700"));
    let new_process = async |disk_bytes| {
        let (location, spy) = site.spied();
        let location: Location =
            location.with_cache(Cache::new(1 << 20).with_disk(directory.path(), disk_bytes).unwrap());
        let (rows, traffic) = spy.measure(async { query(&Table::open(location).await.unwrap(), &search).await }).await;
        (rows, traffic.count(|request| request.is_data(Method::Get)))
    };
    let (expected, reads) = new_process(8 << 20).await;
    assert!(reads > 0);
    assert_eq!(new_process(8 << 20).await, (expected.clone(), 0));

    let file = std::fs::read_dir(directory.path()).unwrap().next().unwrap().unwrap().path();
    let mut bytes = std::fs::read(&file).unwrap();
    bytes.iter_mut().step_by(1000).for_each(|byte| *byte ^= 1);
    std::fs::write(&file, bytes).unwrap();
    let (rows, reads) = new_process(8 << 20).await;
    assert!(rows == expected && reads > 0);

    assert_eq!(new_process(70_000).await.0, expected);
    assert!(std::fs::metadata(&file).unwrap().len() <= 70_000);

    site.wipe().await;
    site.create(&[&[(1, "w700")]]).await;
    assert_eq!(new_process(70_000).await.0, [(1, "w700".to_owned())]);
}

#[tokio::test]
async fn a_delete_reads_its_files_together() {
    for search in [word("w50"), Condition::compare("body", Comparison::Less, "w1").into()] {
        let mut rounds = Vec::new();
        for files in [4, 16] {
            let site = Site::in_memory();
            let table = site.create(&[]).await;
            for rows in prose(0..files * 50, 100).chunks(50) {
                table.append(docs(rows)).await.unwrap();
            }
            // With no cache, every step shows.
            let (location, spy) = site.spied();
            let table = Table::open(location.with_cache(Cache::new(0))).await.unwrap();
            let (deleted, traffic) = spy.measure(table.delete(&search)).await;
            assert!(deleted.unwrap() as i64 > files);
            rounds.push(traffic.rounds());
        }
        assert!(rounds[1] < rounds[0] + 12, "{rounds:?}");
    }
}
