//! Compaction and vacuum.

use std::time::{Duration, SystemTime};

use datafusion_superfile::{DEFAULT_RETENTION, Operation, Optimized, Vacuumed};

use crate::support::*;

#[tokio::test]
async fn a_hundred_files_become_one_and_a_second_run_writes_nothing() {
    for site in Site::both() {
        let (table, rows) = (site.create(&[]).await, prose(0..100, 3));
        table.clone().with_target_file_bytes(1).append(docs(&rows)).await.unwrap();
        table.delete(&with_id(0)).await.unwrap();
        let Optimized { files_removed, files_added, .. } = table.optimize().await.unwrap();
        assert_eq!((files_removed, files_added), (99, 1));

        let names = site.names("").await;
        assert_eq!(table.optimize().await.unwrap(), Optimized::default());
        assert_eq!(site.names("").await, names);

        table.delete(&with_id(1)).await.unwrap();
        assert_eq!(table.optimize().await.unwrap().rows_purged, 1);
        table.vacuum(Duration::ZERO).await.unwrap();
        assert_eq!(site.names("data").await, site.live_names().await);
        assert_eq!(contents(&table).await, contents_of(&rows[2..]));
        assert_eq!(table.history().await.unwrap().len(), 1);
        assert_eq!(table.vacuum(Duration::ZERO).await.unwrap(), Vacuumed::default());
    }
}

#[tokio::test]
async fn optimize_keeps_to_its_target_and_settles() {
    let site = Site::local();
    let table = site.create(&[]).await.with_target_file_bytes(64 << 10);
    for rows in prose(0..1200, 20).chunks(60) {
        table.append(docs(rows)).await.unwrap();
    }
    let files = table.optimize().await.unwrap().files_added;
    assert!((2..10).contains(&files), "{files}");
    assert_eq!(table.optimize().await.unwrap(), Optimized::default());
    assert_eq!(site.open().await.optimize().await.unwrap().files_added, 1, "the default target is larger");
}

#[tokio::test]
async fn steady_appends_compact_by_themselves() {
    let (site, rows) = (Site::local(), prose(0..120, 3));
    let table = site.create(&[]).await.with_auto_compact(true);
    for row in rows.chunks(1) {
        table.append(docs(row)).await.unwrap();
        assert!(table.last_snapshot().data_files().len() < 20);
    }
    assert_eq!(table.last_snapshot().data_files().iter().map(|file| file.rows).collect::<Vec<_>>(), [100, 10, 10]);
    assert_eq!(contents(&table).await, contents_of(&rows));
}

#[tokio::test]
async fn a_failed_compaction_neither_fails_nor_repeats_its_write() {
    let (site, rows) = (Site::remote(), prose(0..11, 3));
    site.create(&[]).await.with_target_file_bytes(1).append(docs(&rows[..9])).await.unwrap();
    let (table, spy) = site.open_spied().await;
    let mut uploads = 0;
    spy.inject(move |request| {
        uploads += u32::from(request.is_data(Method::Put));
        (uploads > 1).then_some(Fault::Refuse)
    });
    assert_eq!(table.append(docs(&rows[9..10])).await.unwrap(), 1);
    spy.heal();
    table.append(docs(&rows[10..])).await.unwrap();
    let operations: Vec<_> = table.history().await.unwrap().iter().skip(2).map(|info| info.operation).collect();
    assert_eq!(operations, [Operation::Append, Operation::Append, Operation::Compact]);
    assert_eq!(contents(&table).await, contents_of(&rows));
}

#[tokio::test]
async fn retention_counts_from_when_a_version_was_superseded() {
    for site in Site::both() {
        let table = site.create(&[&TREES]).await;
        table.overwrite(docs(&[(4, "yew")])).await.unwrap();
        let before = SystemTime::now();
        tokio::time::sleep(Duration::from_millis(400)).await;
        table.overwrite(docs(&[(5, "yew")])).await.unwrap();
        assert_eq!(table.vacuum(DEFAULT_RETENTION).await.unwrap(), Vacuumed::default());
        assert_eq!(table.vacuum(Duration::MAX).await.unwrap(), Vacuumed::default());

        // Version 3 is older than the retention, but was superseded within it.
        let cutoff = table.history().await.unwrap()[2].committed_at.max(before);
        let Vacuumed { versions_removed, files_removed, .. } = table.vacuum(cutoff.elapsed().unwrap()).await.unwrap();
        assert_eq!((versions_removed, files_removed), (2, 1));
        assert_eq!(contents_at(&table.snapshot_at(3).await.unwrap()).await.unwrap(), contents_of(&[(4, "yew")]));
        assert_fails(table.snapshot_at(2).await, &["vacuumed"]);
    }
}

#[tokio::test]
async fn vacuum_takes_abandoned_uploads_and_nothing_foreign() {
    for site in Site::both() {
        let (table, elsewhere) = (site.create(&[&TREES]).await, Site::in_memory());
        elsewhere.create(&[&TREES]).await;
        let (ours, theirs) = (site.live_names().await.remove(0), elsewhere.live_names().await.remove(0));
        let abandoned = format!("{}-0123456789abcdef.parquet", ours.split_once('-').unwrap().0);
        let (backup, nested) = (format!("{ours}.bak"), abandoned.replace("data/", "data/old/"));
        let foreign = [&theirs, &backup, &nested, "data/mine.parquet", "blobs/x.blob", "versions/1.manifest", "notes"];
        for name in foreign.into_iter().chain([&*abandoned]) {
            site.write(name, b"something".into()).await;
        }
        assert_eq!(table.vacuum(DEFAULT_RETENTION).await.unwrap(), Vacuumed::default(), "its writer may be alive");
        assert_eq!(table.vacuum(Duration::ZERO).await.unwrap().files_removed, 1);
        let names = site.names("").await;
        assert!(!names.contains(&abandoned) && foreign.iter().all(|name| names.contains(&name.to_string())));
        assert_eq!(contents(&site.open().await).await, contents_of(&TREES));
    }
}

#[tokio::test]
async fn a_read_that_is_vacuumed_under_starts_over() {
    let site = Site::remote();
    let other = site.create(&TREE_FILES).await;
    let (table, spy) = site.open_spied().await;
    let (old, gate) = (site.open().await.last_snapshot(), spy.pause(Fault::PauseBefore, |r| r.is_data(Method::Get)));
    let meanwhile = async {
        other.optimize().await.unwrap();
        other.vacuum(Duration::ZERO).await.unwrap();
    };
    let read = table.read(|snapshot| async move { contents_at(&snapshot).await });
    assert_eq!(gate.interleave(read, meanwhile).await.unwrap(), contents_of(&TREES));
    assert_fails(contents_at(&old).await, &[".parquet is missing", "VACUUM"]);
}
