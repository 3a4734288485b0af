//! Damaged files give errors that name them, never wrong answers or panics.

use std::fs;

use datafusion_superfile::{Condition, Result, Table};
use futures::StreamExt;

use crate::support::*;

const NEWEST: &str = "versions/00000000000000000004.manifest";

/// Two files, deletes, and term statistics in a blob, in four versions.
async fn fixture(site: &Site) -> Table {
    let (table, rows) = (site.create(&[]).await, prose(0..160, 24));
    table.append(docs(&rows[..120])).await.unwrap();
    table.append(docs(&rows[120..])).await.unwrap();
    assert!(table.delete(&word("w7")).await.unwrap() > 0);
    assert!(!site.names("blobs").await.is_empty());
    table
}

async fn answers(table: &Table) -> Result<(Contents, Vec<(i64, f32)>)> {
    let snapshot = table.snapshot().await?;
    Ok((contents_at(&snapshot).await?, ranking_at(&snapshot, &word("w1 w30 w500"), 10).await?))
}

/// The files that the newest version reads.
async fn files_in_use(site: &Site) -> Vec<String> {
    let (mut names, table) = (vec![NEWEST.to_owned()], site.open().await);
    for name in [site.names("data").await, site.names("blobs").await].concat() {
        let bytes = site.read(&name).await;
        site.remove(&name).await;
        names.extend((!table.verify().await.unwrap().is_empty()).then(|| name.clone()));
        site.write(&name, bytes).await;
    }
    names
}

#[tokio::test]
async fn no_flip_or_truncation_changes_an_answer_or_escapes_verify() {
    for (site, trials) in [(Site::local(), seeds(800)), (Site::in_memory(), seeds(800) / 4)] {
        let table = fixture(&site).await;
        let (expected, names) = (answers(&table).await.unwrap(), files_in_use(&site).await);
        assert!(names.len() >= 4, "{names:?}");
        let mut refused = 0;
        for seed in 0..trials {
            let mut rng = fastrand::Rng::with_seed(seed);
            let name = rng.choice(&names).unwrap();
            let intact = site.read(name).await;
            let (mut damaged, at) = (intact.clone(), rng.usize(..intact.len()));
            match rng.u8(..4) {
                0 => damaged.truncate(at),
                _ => damaged[at] ^= 1 << rng.u8(..8),
            }
            site.write(name, damaged).await;
            match async { answers(&Table::open(site.location()).await?).await }.await {
                Ok(found) => assert_eq!(found, expected, "seed {seed}"),
                Err(error) => {
                    assert!(error.to_string().contains(name), "seed {seed}, {name}: {error}");
                    refused += 1;
                }
            }
            let problems = table.verify().await.unwrap();
            assert!(
                !problems.is_empty() && problems.iter().all(|p| p.path.ends_with(name)),
                "seed {seed}: {problems:?}"
            );
            site.write(name, intact).await;
        }
        assert!(refused > trials / 2, "{refused}");
    }
}

#[tokio::test]
async fn a_manifest_of_nonsense_with_a_right_checksum_never_panics() {
    let site = Site::local();
    fixture(&site).await;
    let intact = site.read(NEWEST).await;
    let (mut opened, mut panicked) = (0, Vec::new());
    for seed in 0..seeds(1000) {
        let mut rng = fastrand::Rng::with_seed(seed);
        let mut bytes = intact[..intact.len() - 4].to_vec();
        for _ in 0..rng.u8(1..3) {
            let at = rng.usize(8..bytes.len());
            match rng.u8(..6) {
                0 => drop(bytes.remove(at)),
                1 => drop(bytes.splice(at..at, vec![0xff; rng.usize(1..10)])),
                2 => bytes[at] = rng.u8(..),
                _ => bytes[at] ^= 1 << rng.u8(..7),
            }
        }
        bytes.extend(crc_fast::crc32_iscsi(&bytes).to_le_bytes());
        site.write(NEWEST, bytes).await;
        let location = site.location();
        let outcome = tokio::spawn(async move {
            let Ok(table) = Table::open(location).await else { return 0 };
            let snapshot = table.last_snapshot();
            let _ = (snapshot.top_k(&word("w1 w30"), 10).await, snapshot.count(&with_id(5)).await);
            let _ = (scan(&snapshot, &["body"]).await, table.history().await, table.verify().await);
            1
        });
        outcome.await.map_or_else(|_| panicked.push(seed), |count| opened += count);
    }
    assert!(opened > 0 && panicked.is_empty(), "seeds {panicked:?}");
}

#[tokio::test]
async fn an_empty_newest_manifest_is_an_error_with_its_repair() {
    for site in Site::both() {
        let (table, third) = (site.create(&[&TREES]).await, "versions/00000000000000000003.manifest");
        site.write(third, Vec::new()).await;
        let opened = async { Table::open(site.location()).await?.snapshot().await };
        assert_fails(opened.await, &[third, "remove it to go back to version 2"]);
        assert_fails(table.append(docs(&[(4, "yew")])).await, &[third]);
        site.remove(third).await;
        assert_eq!(contents(&site.open().await).await, contents_of(&TREES));
    }
}

#[tokio::test]
async fn a_lost_manifest_is_reported_and_swallows_no_write() {
    let (site, third) = (Site::local(), "versions/00000000000000000003.manifest");
    let table = site.create(&TREE_FILES[..1]).await;
    let hint = site.read("versions/latest").await;
    for rows in &TREE_FILES[1..] {
        table.append(docs(rows)).await.unwrap();
    }
    site.remove(third).await;
    site.write("versions/latest", hint).await;
    assert!(site.open().await.verify().await.unwrap()[0].path.ends_with(third));
    site.open().await.append(docs(&[(4, "yew")])).await.unwrap();
    assert_eq!(contents(&site.open().await).await.len(), 4);
}

#[tokio::test]
async fn no_writer_commits_into_a_gap() {
    for (lost, in_a_copy) in [(2, false), (40, false), (2, true)] {
        let site = Site::local();
        let (table, other) = (site.create(&TREE_FILES[..1]).await, site.open().await.with_auto_compact(false));
        let (stale, hint) = (site.open().await, site.read("versions/latest").await);
        // The gap opens while a change is under way. File times advance in ticks of some milliseconds.
        tokio::time::sleep(std::time::Duration::from_millis(20)).await;
        let open_gap = async {
            for id in 0..=lost {
                other.append(docs(&[(10 + id, "yew")])).await.unwrap();
            }
            for version in 3..3 + lost {
                site.remove(&format!("versions/{version:020}.manifest")).await;
            }
            site.write("versions/latest", hint).await;
        };
        let rows = docs(&[(2, "elm")]);
        if in_a_copy {
            open_gap.await;
            let copy = Site::local();
            // The manifest before the gap is the last file to arrive.
            let (last, first): (Vec<_>, Vec<_>) =
                site.names("").await.into_iter().partition(|name| name.ends_with("02.manifest"));
            for name in first.iter().chain(&last) {
                copy.write(name, site.read(name).await).await;
            }
            copy.open().await.append(rows).await.unwrap();
            assert_eq!(contents(&copy.open().await).await.len() as i64, 3 + lost);
            assert_eq!(stale.delete(&word("yew")).await.unwrap() as i64, 1 + lost);
        } else {
            let nothing = futures::stream::once(open_gap).filter_map(async |()| None);
            table.with_auto_compact(false).append(nothing.chain(rows)).await.unwrap();
            let snapshot = site.open().await.snapshot().await.unwrap();
            assert_eq!((snapshot.version() as i64, snapshot.rows() as i64), (4 + lost, 3 + lost));
            assert_fails(stale.append(docs(&[(10, "yew")])).await, &["id = 10"]);
        }
    }
}

#[tokio::test]
async fn a_newer_format_is_refused_and_a_bad_hint_ignored() {
    for site in Site::both() {
        fixture(&site).await;
        let hint = site.read("versions/latest").await;
        for bad in
            [Vec::new(), vec![0; 16], vec![0xff; 16], hint[..hint.len() - 1].to_vec(), [&[2], &hint[1..]].concat()]
        {
            site.write("versions/latest", bad).await;
            assert_eq!(site.open().await.snapshot().await.unwrap().version(), 4);
        }
        let mut bytes = site.read(NEWEST).await;
        bytes.truncate(bytes.len() - 4);
        bytes[4] = 2;
        bytes.extend(crc_fast::crc32_iscsi(&bytes).to_le_bytes());
        site.write(NEWEST, bytes).await;
        assert_fails(Table::open(site.location()).await, &[NEWEST, "format version 2", "upgrade"]);
    }
}

#[tokio::test]
async fn damaged_indexes_spare_scans_and_optimize_rebuilds_them() {
    for site in Site::both() {
        let table = fixture(&site).await;
        let expected = answers(&table).await.unwrap();
        let blob = files_in_use(&site).await.pop().unwrap();
        site.write(&blob, vec![0; site.read(&blob).await.len()]).await;
        for _ in 0..2 {
            let table = site.open().await;
            assert!(answers(&table).await.is_err());
            assert_eq!(contents(&table).await, expected.0);
            let value = expected.0.values().next().unwrap().clone();
            let equal = Condition::TextEquals { column: "body".into(), value }.into();
            assert_eq!(table.snapshot().await.unwrap().count(&equal).await.unwrap(), 1);
            assert!(table.verify().await.unwrap().iter().all(|problem| problem.detail.contains("OPTIMIZE rebuilds")));
            assert_eq!(table.optimize().await.unwrap().files_added, 1);
            assert_eq!((answers(&table).await.unwrap(), table.verify().await.unwrap()), (expected.clone(), vec![]));

            // For the second pass: the text index starts on a block boundary, after padding.
            let name = site.live_names().await.remove(0);
            let mut bytes = site.read(&name).await;
            let start = (8192..).step_by(8192).find(|&at| bytes[at - 32..at] == [0; 32]).unwrap();
            bytes[start] ^= 1;
            site.write(&name, bytes).await;
        }
    }
}

#[tokio::test]
async fn a_file_changed_in_place_under_an_open_table_is_an_error() {
    for truncate in [true, false] {
        let site = Site::local();
        let table = fixture(&site).await;
        answers(&table).await.unwrap();
        let path = table.last_snapshot().data_files().remove(0).path;
        let mut bytes = fs::read(&path).unwrap();
        bytes[100] ^= 1;
        bytes.truncate(if truncate { 10 } else { bytes.len() });
        // File times advance in ticks of some milliseconds.
        tokio::time::sleep(std::time::Duration::from_millis(20)).await;
        fs::write(&path, bytes).unwrap();
        assert_fails(answers(&table).await, &[&path, if truncate { "truncated" } else { "checksum" }]);
    }
}

#[tokio::test]
async fn damaged_term_statistics_do_not_stop_a_delete() {
    for site in Site::both() {
        let mut expected = contents(&fixture(&site).await).await;
        let blob = files_in_use(&site).await.pop().unwrap();
        site.write(&blob, vec![0; site.read(&blob).await.len()]).await;
        let table = site.open().await;
        let early = Condition::compare("id", datafusion_superfile::Comparison::Less, 100);
        table.delete(&early.into()).await.unwrap();
        expected.retain(|&id, _| id >= 100);
        table.optimize().await.unwrap();
        assert_eq!(answers(&table).await.unwrap().0, expected);
    }
}
