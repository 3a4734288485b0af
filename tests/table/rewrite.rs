//! What compaction writes: the same rows and answers, in fewer and better arranged files.

use std::sync::Arc;

use arrow::array::{AsArray, Int64Array, RecordBatch};
use arrow::datatypes::Int64Type;
use datafusion_superfile::{Condition, Location, Mode, Search, Table, TextSettings, VectorSettings};
use futures::stream;

use crate::load::{append, batch, best, ids, scan, table_like, texts, vectors};

async fn delete_ids(table: &Table, gone: impl IntoIterator<Item = i64>) {
    table.delete(&Condition::KeyIn { columns: vec!["id".to_owned()], values: vec![ids(gone)] }.into()).await.unwrap();
}

async fn file_rows(table: &Table) -> Vec<usize> {
    table.snapshot().await.unwrap().data_files().iter().map(|file| file.rows as usize).collect()
}

fn random_text(rng: &mut fastrand::Rng, words: usize) -> String {
    (0..words).map(|_| format!("w{} ", rng.u32(1..2000).ilog2() * rng.u32(..9))).collect()
}

#[tokio::test]
async fn rewritten_files_give_the_same_rows_and_scores() {
    for seed in 0..crate::support::seeds(6) {
        let rng = &mut fastrand::Rng::with_seed(seed);
        let count = 900;
        let bodies = texts((0..count).map(|row| random_text(rng, row % 40)));
        let groups: Int64Array = (0..count).map(|_| (rng.u8(..9) > 0).then(|| rng.i64(-50..50))).collect();
        let rows = batch([("id", ids(0..count as i64)), ("body", bodies), ("group", Arc::new(groups))]);
        let options = [("text", "body"), ("primary_key", "id"), ("cluster_by", "group")];
        let clustered = seed % 2 == 1;
        let (_directory, table) = table_like(&rows, &options[..2 + usize::from(clustered)]).await;
        for start in (0..count).step_by(75) {
            append(&table, &rows.slice(start, 75)).await.unwrap();
        }
        delete_ids(&table, (0..count as i64).filter(|_| rng.u8(..4) == 0)).await;

        let answers = async || {
            let mut answers = Vec::new();
            for (query, mode) in [("w0 w9 w80", Mode::Any), ("w10 w20", Mode::All), ("w0 w0", Mode::Phrase)] {
                let mut found = best(&table, &Search::text("body", query, mode), count).await;
                found.sort_by_key(|&(id, _)| id);
                assert!(!found.is_empty());
                answers.push(found);
            }
            answers
        };
        let columns = ["_id", "id", "body", "group"];
        let (stored, before) = (scan(&table.snapshot().await.unwrap(), &columns).await, answers().await);
        let target = [1 << 30, 60 << 10, 40 << 10][seed as usize / 2 % 3];
        table.clone().with_target_file_bytes(target).optimize().await.unwrap();

        let (snapshot, sizes) = (table.snapshot().await.unwrap(), file_rows(&table).await);
        assert!(sizes.len() < 12 && sizes.iter().sum::<usize>() == stored.num_rows(), "seed {seed}: {sizes:?}");
        let row_ids = stored.column(0).as_primitive::<Int64Type>().values();
        assert_eq!(snapshot.take(row_ids, &columns).await.unwrap(), stored);
        assert_eq!(answers().await, before);
        let groups = scan(&snapshot, &["group"]).await;
        let nulls_last = groups.column(0).as_primitive::<Int64Type>().iter().map(|group| group.ok_or(()));
        assert_eq!(nulls_last.is_sorted(), clustered, "seed {seed}");
        assert!(table.verify().await.unwrap().is_empty());
    }
}

#[tokio::test]
async fn clustering_by_a_vector_keeps_neighbours_in_one_file() {
    let point =
        |id: usize| (0..64).map(|at| if at == id % 2 { 100.0 } else { (id * at % 7) as f32 }).collect::<Vec<_>>();
    let points: Vec<_> = (0..800).map(point).collect();
    let rows = batch([("id", ids(0..800)), ("v", vectors(&points.iter().map(Vec::as_slice).collect::<Vec<_>>()))]);
    let (_directory, table) = table_like(&rows, &[("vector", "v(metric=l2)"), ("cluster_by", "v")]).await;
    for start in (0..800).step_by(50) {
        append(&table, &rows.slice(start, 50)).await.unwrap();
    }
    table.clone().with_target_file_bytes(160 << 10).optimize().await.unwrap();
    assert!(file_rows(&table).await.len() > 1);
    let stored = scan(&table.snapshot().await.unwrap(), &["id"]).await;
    assert_eq!(stored.column(0).as_primitive::<Int64Type>().values().chunk_by(|a, b| a % 2 == b % 2).count(), 2);
}

#[tokio::test]
async fn any_number_of_vectors_can_be_searched_and_compacted() {
    for (count, live) in [(0, 0), (1, 1), (2, 2), (255, 255), (256, 256), (1000, 1)] {
        let points: Vec<_> = (0..count).map(|id| [id as f32, 1.0]).collect();
        let rows = batch([("id", ids(0..count)), ("v", vectors(&points.iter().map(|p| &p[..]).collect::<Vec<_>>()))]);
        let (_directory, table) = table_like(&rows, &[("vector", "v(metric=l2)"), ("primary_key", "id")]).await;
        let half = rows.num_rows() / 2;
        append(&table, &rows.slice(0, half)).await.unwrap();
        append(&table, &rows.slice(half, rows.num_rows() - half)).await.unwrap();
        delete_ids(&table, live..count).await;
        let expected: Vec<_> = (0..live.min(5)).map(|id| (id, id as f32)).collect();
        assert_eq!(best(&table, &Search::knn("v", &[0.0, 1.0]), 5).await, expected);
        table.optimize().await.unwrap();
        assert_eq!(best(&table, &Search::knn("v", &[0.0, 1.0]), 5).await, expected);
    }
}

#[tokio::test]
async fn a_new_index_is_built_from_the_column_and_checks_it() {
    let first = batch([("id", ids([1])), ("body", texts(["oak"])), ("v", vectors(&[&[1.0, 0.0]]))]);
    let (_directory, table) = table_like(&first, &[("primary_key", "id")]).await;
    append(&table, &first).await.unwrap();
    for bad in [&[1.0][..], &[f32::NAN, 0.0]] {
        append(&table, &batch([("id", ids([2])), ("v", vectors(&[bad]))])).await.unwrap();
        let error = table.create_vector_index("v", VectorSettings::default()).await.unwrap_err();
        assert!(error.to_string().contains("'v'"), "{error}");
        delete_ids(&table, [2]).await;
    }
    table.create_vector_index("v", VectorSettings::default()).await.unwrap();
    table.create_text_index("body", TextSettings::default()).await.unwrap();
    assert_eq!(best(&table, &Search::knn("v", &[1.0, 0.0]), 5).await, [(1, 0.0)]);
    assert_eq!(best(&table, &Search::text("body", "oak", Mode::Any), 5).await.len(), 1);
}

fn large_rows(rows: std::ops::Range<i64>, bytes: usize) -> RecordBatch {
    let mut rng = fastrand::Rng::with_seed(rows.start as u64);
    let mut value = vec![0; bytes];
    let mut values = arrow::array::BinaryBuilder::new();
    for _ in rows.clone() {
        rng.fill(&mut value[..64 << 10]);
        values.append_value(&value);
    }
    batch([("id", ids(rows.map(|id| id * 37 % 4096))), ("value", Arc::new(values.finish()))])
}

/// Compacts in a process of its own, whose memory is its alone.
#[cfg(target_os = "linux")]
#[tokio::test]
async fn the_memory_of_a_compaction_does_not_grow_with_the_table() {
    const TABLE: &str = "SUPERFILE_TEST_COMPACT";
    fn anonymous_kib() -> u64 {
        let status = std::fs::read_to_string("/proc/self/status").unwrap();
        status.split("RssAnon:").nth(1).unwrap().split_whitespace().next().unwrap().parse().unwrap()
    }
    if let Ok(path) = std::env::var(TABLE) {
        let table = Table::open(Location::new(&path)).await.unwrap().with_target_file_bytes(1 << 20);
        let (compaction, mut peak) = (tokio::spawn(async move { table.optimize().await }), 0);
        while !compaction.is_finished() {
            peak = anonymous_kib().max(peak);
            tokio::time::sleep(std::time::Duration::from_millis(1)).await;
        }
        assert!(compaction.await.unwrap().unwrap().files_removed > 0);
        return println!("peak={peak}=");
    }
    for options in [&[][..], &[("cluster_by", "id")]] {
        let mut peaks = Vec::new();
        for count in [64, 256] {
            let (directory, table) = table_like(&large_rows(0..0, 0), options).await;
            let loading = table.with_target_file_bytes(256 << 10);
            append(&loading, &large_rows(0..count, 64 << 10)).await.unwrap();
            let output = std::process::Command::new(std::env::current_exe().unwrap())
                .args(["the_memory_of_a_compaction", "--nocapture"])
                .envs([(TABLE, directory.path().to_str().unwrap()), ("RAYON_NUM_THREADS", "2")])
                .output()
                .unwrap();
            assert!(output.status.success(), "{output:?}");
            let printed = String::from_utf8(output.stdout).unwrap();
            peaks.push(printed.split('=').nth(1).unwrap().parse::<u64>().unwrap());
        }
        // The larger table holds 12 MiB more. Sorting holds a row of every 256 KiB.
        assert!(peaks[1] < peaks[0] + (6 << 10), "{peaks:?} KiB");
    }
}

#[tokio::test]
#[ignore = "slow: moves more than 2 GiB"]
async fn a_column_of_more_than_two_gib_is_compacted() {
    let (_directory, table) = table_like(&large_rows(0..0, 0), &[("cluster_by", "id")]).await;
    for start in (0..2200).step_by(550) {
        let batches = (start..start + 550).step_by(50).map(|start| Ok(large_rows(start..start + 50, 1 << 20)));
        table.append(stream::iter(batches)).await.unwrap();
    }
    let snapshot = table.snapshot().await.unwrap();
    let row_id = scan(&snapshot, &["_id"]).await.column(0).as_primitive::<Int64Type>().value(2199);
    table.optimize().await.unwrap();
    assert_eq!(file_rows(&table).await, [2200]);
    let found = table.snapshot().await.unwrap().take(&[row_id], &["id", "value"]).await.unwrap();
    assert_eq!(found, large_rows(2150..2200, 1 << 20).slice(49, 1));
}
