//! Several writers, stalled writers and lost replies.

use std::sync::atomic::{AtomicBool, AtomicI64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use datafusion_superfile::{Definition, Error, Operation, Table, TextSettings};
use futures::StreamExt;

use crate::support::*;

const NO_RETENTION: Duration = Duration::ZERO;

#[tokio::test(flavor = "multi_thread")]
async fn racing_writers_lose_and_repeat_nothing() {
    for site in Site::both() {
        site.create(&[&[(-1, "")]]).await;
        let mut writers = tokio::task::JoinSet::new();
        for writer in 0..8 {
            let table = site.open().await;
            writers.spawn(async move {
                table.upsert(docs(&[(-7, "contested")])).await.unwrap();
                let won = table.append(docs(&[(-8, "first come")])).await;
                for row in 0..5 {
                    table.append(docs(&[(writer * 5 + row, "oak")])).await.unwrap();
                }
                update(&table, &with_id(-1), |tally| format!("{tally}x")).await.unwrap();
                won.inspect_err(|error| assert!(error.to_string().contains("id = -8"), "{error}")).is_ok()
            });
        }
        assert_eq!(writers.join_all().await.into_iter().filter(|&won| won).count(), 1);
        let rows = contents(&site.open().await).await;
        assert_eq!((rows.len(), rows.range(0..40).count(), &*rows[&-1]), (43, 40, "xxxxxxxx"));
    }
}

#[tokio::test]
async fn a_key_committed_during_a_write_is_seen() {
    let site = Site::remote();
    let other = site.create(&[]).await;
    let (table, spy) = site.open_spied().await;
    let rival = async |id| assert_eq!(other.upsert(docs(&[(id, "early")])).await.unwrap(), 1);

    let gate = spy.pause(Fault::PauseBefore, Request::is_commit);
    gate.interleave(table.upsert(docs(&[(7, "late")])), rival(7)).await.unwrap();
    let gate = spy.pause(Fault::PauseBefore, Request::is_commit);
    assert_fails(gate.interleave(table.append(docs(&[(8, "late")])), rival(8)).await, &["id = 8"]);
    assert_eq!(contents(&table).await, contents_of(&[(7, "late"), (8, "early")]));
}

#[tokio::test]
async fn a_commit_whose_reply_is_lost_happens_once() {
    for fault in [Fault::LoseReply, Fault::DenyAfter, Fault::MeetItself, Fault::Refuse, Fault::LandLate(3)] {
        let site = Site::remote();
        let (location, spy) = site.spied();
        spy.once(Request::is_commit, fault.clone());
        let keyless = Definition::new(&batch(&TREES).schema()).unwrap();
        let (table, _) = Table::create_from(location, keyless, docs(&TREES[..2])).await.unwrap();
        spy.once(Request::is_commit, fault.clone());
        table.append(docs(&TREES[2..])).await.unwrap();
        spy.once(Request::is_commit, fault);
        assert_eq!(table.optimize().await.unwrap().files_removed, 2);

        let table = site.open().await;
        assert_eq!(contents(&table).await, contents_of(&TREES));
        assert_eq!((table.history().await.unwrap().len(), table.verify().await.unwrap()), (3, vec![]));
    }
}

#[tokio::test]
async fn an_outcome_that_cannot_be_learned_is_reported_and_keeps_its_files() {
    let site = Site::remote();
    site.create(&[]).await;
    let (table, spy) = site.open_spied().await;
    let mut is_down = false;
    spy.inject(move |request| match is_down {
        true => Some(Fault::Refuse),
        false => {
            is_down = request.is_commit();
            is_down.then_some(Fault::LoseReply)
        }
    });
    assert!(matches!(table.append(docs(&TREES)).await, Err(Error::CommitUnknown { version: 2, .. })));
    assert_eq!(contents(&site.open().await).await, contents_of(&TREES));
}

#[tokio::test]
async fn a_cancelled_write_removes_its_files_unless_it_may_have_committed() {
    for site in Site::both() {
        let table = site.create(&[]).await.with_target_file_bytes(1);
        let until_files = async |wanted: fn(usize) -> bool| {
            while !wanted(site.names("data").await.iter().filter(|name| name.ends_with(".parquet")).count()) {
                tokio::time::sleep(Duration::from_millis(5)).await;
            }
        };
        tokio::select! {
            _ = table.append(docs(&TREES[..2]).chain(futures::stream::pending())) => unreachable!(),
            () = until_files(|count| count == 1) => {}
        }
        tokio::time::timeout(Duration::from_secs(20), until_files(|count| count == 0)).await.unwrap();
    }
    let site = Site::remote();
    site.create(&[]).await;
    let (table, spy) = site.open_spied().await;
    let gate = spy.pause(Fault::PauseAfter, Request::is_commit);
    let cancel = tokio::sync::Notify::new();
    let hang = async {
        cancel.notify_one();
        std::future::pending().await
    };
    tokio::select! {
        _ = gate.interleave(table.append(docs(&TREES)), hang) => unreachable!(),
        () = cancel.notified() => tokio::task::yield_now().await,
    }
    assert_eq!(contents(&site.open().await).await, contents_of(&TREES));
}

#[tokio::test]
async fn a_winner_that_is_overtaken_before_it_hears_knows_that_it_won() {
    for (commits, vacuum) in [(2, true), (40, false)] {
        let site = Site::remote();
        let other = site.create(&[]).await;
        let (table, spy) = site.open_spied().await;
        let gate = spy.pause(Fault::PauseAfter, Request::is_commit);
        let meanwhile = async {
            for id in 0..commits {
                other.append(docs(&[(100 + id, "yew")])).await.unwrap();
            }
            if vacuum {
                other.vacuum(NO_RETENTION).await.unwrap();
            }
        };
        gate.interleave(table.with_auto_compact(false).append(docs(&TREES)), meanwhile).await.unwrap();
        assert_eq!(contents(&site.open().await).await.len() as i64, 3 + commits);
    }
}

#[tokio::test]
async fn a_stalled_writer_cannot_reuse_a_vacuumed_number() {
    let site = Site::remote();
    let other = site.create(&[&TREES]).await;
    let (table, spy) = site.open_spied().await;
    let gate = spy.pause(Fault::PauseBefore, Request::is_commit);
    let meanwhile = async {
        other.append(docs(&[(4, "oak")])).await.unwrap();
        other.vacuum(NO_RETENTION).await.unwrap();
    };
    assert_eq!(gate.interleave(table.delete(&word("oak")), meanwhile).await.unwrap(), 3);
    let table = site.open().await;
    assert_eq!(contents(&table).await, contents_of(&TREES[2..]));
    assert_fails(table.snapshot_at(3).await, &["vacuumed"]);
}

#[tokio::test]
async fn a_vacuum_that_overlaps_another_keeps_the_table() {
    let site = Site::remote();
    let other = site.create(&[&TREES]).await;
    let (table, spy) = site.open_spied().await;
    let gate = spy.pause(Fault::PauseAfter, Request::is_commit);
    let meanwhile = async { assert_eq!(other.vacuum(NO_RETENTION).await.unwrap().files_removed, 0) };
    gate.interleave(table.vacuum(NO_RETENTION), meanwhile).await.unwrap();
    assert_eq!(contents(&site.open().await).await, contents_of(&TREES));
}

#[tokio::test]
async fn vacuum_through_a_stale_handle_keeps_newer_files() {
    for site in Site::both() {
        let stale = site.create(&TREE_FILES[..1]).await;
        site.open().await.append(docs(&TREES[1..])).await.unwrap();
        stale.vacuum(NO_RETENTION).await.unwrap();
        assert_eq!(contents(&site.open().await).await, contents_of(&TREES));
    }
}

#[tokio::test]
async fn a_writer_whose_upload_is_vacuumed_writes_it_again_or_fails() {
    for cache_bytes in [0, 1 << 20] {
        let site = Site::remote();
        let other = site.create(&[&TREES]).await;
        let (location, spy) = site.spied();
        let table = Table::open(location.with_cache(datafusion_superfile::Cache::new(cache_bytes))).await.unwrap();
        let vacuum = async || assert!(other.vacuum(NO_RETENTION).await.unwrap().files_removed > 0);

        let gate = spy.pause(Fault::PauseBefore, Request::is_commit);
        match gate.interleave(table.append(docs(&[(4, "yew")])), vacuum()).await {
            Ok(_) => assert!(cache_bytes > 0, "only the cache still has the rows"),
            Err(error) => assert!(cache_bytes == 0 && error.to_string().contains("VACUUM removed"), "{error}"),
        }
        let gate = spy.pause(Fault::PauseBefore, Request::is_commit);
        gate.interleave(update(&table, &with_id(1), |_| "ash".into()), vacuum()).await.unwrap();
        let gate = spy.pause(Fault::PauseBefore, Request::is_commit);
        gate.interleave(table.optimize(), vacuum()).await.unwrap();

        let rows = contents(&site.open().await).await;
        assert_eq!((rows.len(), &*rows[&1]), (3 + usize::from(cache_bytes > 0), "ash"));
        assert_eq!(other.verify().await.unwrap(), []);
    }
}

#[tokio::test]
async fn a_vacuum_that_stalls_before_removing_takes_no_committed_file() {
    let site = Site::remote();
    site.create(&[&TREES]).await;
    let ((writer, writer_spy), (cleaner, cleaner_spy)) = (site.open_spied().await, site.open_spied().await);
    let uploaded = writer_spy.pause(Fault::PauseBefore, Request::is_commit);
    let removing = cleaner_spy.pause(Fault::PauseBefore, |request| request.is_data(Method::Delete));
    let (vacuum_may_start, started) = tokio::sync::oneshot::channel();
    let (vacuum_has_stalled, stalled) = tokio::sync::oneshot::channel();
    let (write_is_done, done) = tokio::sync::oneshot::channel();
    let write = async {
        let meanwhile = async { (vacuum_may_start.send(()).unwrap(), stalled.await.unwrap()).1 };
        uploaded.interleave(writer.append(docs(&[(4, "yew")])), meanwhile).await.unwrap();
        write_is_done.send(()).unwrap();
    };
    let vacuum = async {
        started.await.unwrap();
        let meanwhile = async { (vacuum_has_stalled.send(()).unwrap(), done.await.unwrap()).1 };
        removing.interleave(cleaner.vacuum(NO_RETENTION), meanwhile).await.unwrap();
    };
    tokio::join!(write, vacuum);
    assert_eq!(contents(&site.open().await).await.len(), 4);
}

#[tokio::test]
async fn compaction_brings_no_deleted_row_back() {
    for files in [&TREE_FILES[..], &[&TREES[..2], &TREES[2..]]] {
        let site = Site::remote();
        let other = site.create(files).await;
        let (table, spy) = site.open_spied().await;
        let gate = spy.pause(Fault::PauseBefore, |request| request.is_data(Method::Put));
        let meanwhile = async {
            other.delete(&with_id(1)).await.unwrap();
            update(&other, &with_id(2), |_| "yew".into()).await.unwrap();
        };
        gate.interleave(table.optimize(), meanwhile).await.unwrap();
        assert_eq!(table.history().await.unwrap().pop().unwrap().operation, Operation::Optimize);
        assert_eq!(contents(&table).await, contents_of(&[(2, "yew"), TREES[2]]));
        assert_eq!((ranking(&table, "oak").await, ranking(&table, "yew").await), (vec![], vec![(2, 0.8714)]));
    }
}

#[tokio::test]
async fn a_delete_follows_rows_that_compaction_moved() {
    let site = Site::remote();
    let other = site.create(&TREE_FILES).await;
    let (table, spy) = site.open_spied().await;
    let gate = spy.pause(Fault::PauseBefore, Request::is_commit);
    let (runs, search) = (AtomicI64::new(0), word("elm"));
    let plan = |snapshot| (runs.fetch_add(1, Relaxed), updating(snapshot, &search, |_| "yew".into())).1;
    let compact = async { assert_eq!(other.optimize().await.unwrap().files_added, 1) };
    gate.interleave(table.change(Operation::Update, plan), compact).await.unwrap();
    assert_eq!((runs.into_inner(), contents(&table).await), (1, contents_of(&[TREES[0], (2, "yew"), (3, "yew")])));
}

#[tokio::test]
async fn steady_appends_do_not_starve_a_change() {
    let site = Site::local();
    let (table, next, search) = (site.create(&[&TREES]).await, AtomicI64::new(10), word("oak"));
    let plan = |snapshot| async {
        table.append(docs(&[(next.fetch_add(1, Relaxed), "oak")])).await?;
        updating(snapshot, &search, |_| "yew".into()).await
    };
    let updated = table.change(Operation::Update, plan).await.unwrap().added;
    let runs = next.load(Relaxed) as u64 - 10;
    assert!((2..=4).contains(&runs) && updated == runs + 1, "{updated} rows in {runs} runs");
    assert_eq!(ranking(&table, "oak").await.len(), 1, "the last append is ordered after the change");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_slow_update_finishes_among_fast_deletes_and_upserts() {
    for site in Site::both() {
        let rows: Vec<_> = (0..2000).map(|id| (id, "oak")).collect();
        let (table, other, search) = (site.create(&[&rows]).await, site.open().await, word("oak"));
        let (is_done, commits) = (AtomicBool::new(false), AtomicI64::new(0));
        // Each run lasts until the other writer has committed, or has plainly stopped.
        let plan = |snapshot| async {
            let (before, started) = (commits.load(Relaxed), Instant::now());
            while commits.load(Relaxed) < before + 2 && started.elapsed() < Duration::from_secs(1) {
                tokio::time::sleep(Duration::from_millis(300)).await;
            }
            updating(snapshot, &search, |body| format!("{body} yew")).await
        };
        let slow = async { (table.change(Operation::Update, plan).await, is_done.store(true, Relaxed)).0 };
        let fast = async {
            while !is_done.load(Relaxed) {
                match commits.load(Relaxed) {
                    id if id % 2 == 0 => other.delete(&with_id(id)).await.unwrap(),
                    id => other.upsert(docs(&[(id, "elm")])).await.unwrap(),
                };
                commits.fetch_add(1, Relaxed);
                tokio::time::sleep(Duration::from_millis(10)).await;
            }
        };
        tokio::join!(slow, fast).0.unwrap();
        let commits = commits.into_inner();
        let body = |id| if id < commits { (id % 2 == 1).then_some((id, "elm")) } else { Some((id, "oak yew")) };
        assert_eq!(contents(&table).await, contents_of(&Vec::from_iter((0..2000).filter_map(body))));
    }
}

#[tokio::test]
async fn the_turn_of_a_killed_writer_runs_out() {
    let append = async |site: Site| {
        let table = site.create(&[]).await;
        site.write("versions/turn", vec![7; 8]).await;
        table.append(docs(&TREES)).await.unwrap();
        assert_eq!((contents(&table).await, site.read("versions/turn").await), (contents_of(&TREES), vec![]));
    };
    futures::future::join_all(Site::both().map(append)).await;
}

#[tokio::test]
async fn rows_written_while_an_index_is_created_are_indexed() {
    for index_is_paused in [false, true] {
        let (site, plain) = (Site::remote(), Definition::new(&batch(&TREES).schema()).unwrap());
        let (other, _) = Table::create_from(site.location(), plain, docs(&TREES[..1])).await.unwrap();
        let (table, spy) = site.open_spied().await;
        let index = async |table: &Table| table.create_text_index("body", TextSettings::default()).await.unwrap();
        let append = async |table: &Table| assert_eq!(table.append(docs(&TREES[1..])).await.unwrap(), 2);
        let gate = spy.pause(Fault::PauseBefore, Request::is_commit);
        match index_is_paused {
            true => gate.interleave(index(&table), append(&other)).await,
            false => gate.interleave(append(&table), index(&other)).await,
        }
        assert_eq!(ranking(&table, "oak").await, [(1, 0.5909), (2, 0.47)]);
    }
}

#[tokio::test]
async fn of_two_loads_that_create_a_table_the_second_appends() {
    let site = Site::remote();
    let (location, spy) = site.spied();
    let gate = spy.pause(Fault::PauseBefore, Request::is_commit);
    let rival = async { drop(site.create(&TREE_FILES[..1]).await) };
    gate.interleave(Table::create_from(location, definition(), docs(&TREES[1..])), rival).await.unwrap();
    assert_eq!(contents(&site.open().await).await, contents_of(&TREES));
    assert_eq!(site.names("data").await, site.live_names().await);
}

#[tokio::test]
async fn handles_stay_fresh_through_vacuum_and_recreation() {
    for site in Site::both() {
        let stale = site.create(&[&TREES]).await;
        let other = site.open().await;
        for commits in [1, 2, 7] {
            for id in 0..commits {
                other.upsert(docs(&[(10 + id, "yew")])).await.unwrap();
            }
            assert_eq!(contents(&stale).await.len() as i64, 3 + commits);
            other.delete(&word("yew")).await.unwrap();
            other.vacuum(NO_RETENTION).await.unwrap();
            assert_eq!(contents(&stale).await, contents_of(&TREES));
        }
        // With fewer versions, then as many, then more.
        for (body, files) in [("ash", 1), ("elm", 1), ("fir", 3)] {
            site.wipe().await;
            assert!(matches!(stale.snapshot().await, Err(Error::NoTable(_))));
            let rows: Vec<_> = (0..files).map(|id| (id, body)).collect();
            site.create(&rows.chunks(1).collect::<Vec<_>>()).await;
            let read = stale.read(|snapshot| async move { contents_at(&snapshot).await }).await;
            assert_eq!(read.unwrap(), contents_of(&rows));
        }
    }
}

#[tokio::test]
async fn a_write_to_a_table_that_is_recreated_meanwhile_fails() {
    for files in [0, 1, 3] {
        let site = Site::remote();
        site.create(&[&[(9, "yew")]]).await;
        let (table, spy) = site.open_spied().await;
        let gate = spy.pause(Fault::PauseBefore, Request::is_commit);
        let recreate = async {
            site.wipe().await;
            site.create(&TREE_FILES[..files]).await;
        };
        assert_fails(gate.interleave(table.append(docs(&[(8, "yew")])), recreate).await, &["removed or replaced"]);
        assert_eq!(contents(&site.open().await).await, contents_of(&TREES[..files]));
    }
}
