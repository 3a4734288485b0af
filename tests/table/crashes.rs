//! Real processes: killed while they write, out of disk space, and racing each other.
#![cfg(unix)]

use std::io::{BufRead, BufReader};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use arrow::datatypes::{DataType, Field};
use datafusion_superfile::{Error, Location, Result, Table, TextSettings};

use crate::support::*;

const WRITES: [&str; 11] =
    ["create", "append", "upsert", "delete", "update", "overwrite", "truncate", "optimize", "vacuum", "alter", "index"];

async fn write(kind: &str, location: Location) -> Result<()> {
    let rows = |ids| docs(&prose(ids, 8));
    if kind == "create" {
        return Table::create_from(location, definition(), rows(0..60)).await.map(drop);
    }
    let table = Table::open(location).await?;
    match kind {
        "append" => table.append(rows(100..160)).await.map(drop),
        "upsert" => table.upsert(rows(30..90)).await.map(drop),
        "delete" => table.delete(&word("w1")).await.map(drop),
        "update" => update(&table, &word("w1"), |body| format!("{body} yew")).await.map(drop),
        "overwrite" => table.overwrite(rows(100..160)).await.map(drop),
        "truncate" => table.truncate().await.map(drop),
        "optimize" => table.optimize().await.map(drop),
        "vacuum" => table.vacuum(Duration::ZERO).await.map(drop),
        "alter" => table.rename_column("note", "remark").await,
        "index" => table.create_text_index("note", TextSettings::default()).await,
        "race" => {
            for step in 0..5 {
                table.append(docs(&[(i64::from(std::process::id()) * 1000 + step, "yew")])).await?;
                update(&table, &with_id(-1), |tally| format!("{tally}x")).await?;
            }
            Ok(())
        }
        other => panic!("no write is called {other}"),
    }
}

/// What the other tests here run as a process of its own.
#[tokio::test]
#[ignore = "needs a parent"]
async fn child() {
    let (Ok(kind), Ok(table)) = (std::env::var("SUPERFILE_TEST_WRITE"), std::env::var("SUPERFILE_TEST_TABLE")) else {
        return;
    };
    println!("\nstarted");
    match write(&kind, Location::new(&table)).await {
        Ok(()) => println!("outcome: written"),
        Err(error) => println!("outcome: {error}"),
    }
}

struct Writer {
    process: Child,
    lines: Box<dyn Iterator<Item = String>>,
}

impl Writer {
    /// Returns once the write has begun. `prelude` is shell code.
    fn start(kind: &str, site: &Site, prelude: &str) -> Self {
        let mut process = Command::new("sh")
            .args(["-c", &format!("{prelude}\nexec \"$0\" crashes::child --exact --ignored --nocapture")])
            .arg(std::env::current_exe().unwrap())
            .envs([("SUPERFILE_TEST_WRITE", kind), ("SUPERFILE_TEST_TABLE", site.url())])
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        let mut lines = BufReader::new(process.stdout.take().unwrap()).lines().map(|line| line.unwrap());
        assert!(lines.any(|line| line == "started"));
        Self { process, lines: Box::new(lines) }
    }

    fn outcome(mut self) -> String {
        self.lines.find_map(|line| Some(line.strip_prefix("outcome: ")?.to_owned())).expect("the writer crashed")
    }
}

impl Drop for Writer {
    fn drop(&mut self) {
        self.process.kill().unwrap();
        self.process.wait().unwrap();
    }
}

/// A table with a version to vacuum and a column to index.
async fn original() -> Site {
    let (site, rows) = (Site::local(), prose(0..60, 8));
    let table = site.create(&[&TREES]).await;
    table.add_column(Field::new("note", DataType::Utf8, true)).await.unwrap();
    table.overwrite(docs(&rows[..40])).await.unwrap();
    table.append(docs(&rows[40..])).await.unwrap();
    site
}

async fn before(kind: &str, original: &Site) -> Site {
    let site = Site::local();
    for name in original.names("").await.iter().filter(|_| kind != "create") {
        site.write(name, original.read(name).await).await;
    }
    site
}

/// Everything that tells two versions apart; `None` if there is no table.
async fn state(site: &Site) -> Option<impl PartialEq + std::fmt::Debug + use<>> {
    let table = match Table::open(site.location()).await {
        Err(Error::NoTable(_)) => return None,
        opened => opened.unwrap(),
    };
    assert_eq!(table.verify().await.unwrap(), []);
    let snapshot = table.last_snapshot();
    Some((snapshot.version(), snapshot.definition().clone(), contents(&table).await, ranking(&table, "w2 yew").await))
}

#[tokio::test]
async fn a_killed_writer_leaves_the_old_version_or_the_new() {
    let (original, mut rng, mut outcomes) = (original().await, fastrand::Rng::with_seed(1), [0, 0]);
    for kind in WRITES {
        let site = before(kind, &original).await;
        let old = state(&site).await;
        let (writer, started) = (Writer::start(kind, &site, ""), Instant::now());
        assert_eq!(writer.outcome(), "written");
        let (time, new) = (started.elapsed(), state(&site).await);
        assert_ne!(old, new, "{kind}");

        for _ in 0..seeds(5) {
            let site = before(kind, &original).await;
            let writer = Writer::start(kind, &site, "");
            std::thread::sleep(time.mul_f64(rng.f64() * 1.1));
            drop(writer);
            let found = state(&site).await;
            assert!(found == old || found == new, "{kind}: {found:?}");
            outcomes[usize::from(found == new)] += 1;

            if found == old {
                write(kind, site.location()).await.unwrap();
                assert_eq!(state(&site).await, new, "{kind}");
            }
            site.open().await.vacuum(Duration::ZERO).await.unwrap();
            assert_eq!(site.names("data").await, site.live_names().await, "{kind}");
        }
    }
    println!("old and new versions left: {outcomes:?}");
    assert!(outcomes[0] > 0, "no writer was killed in time");
}

/// A limit on the size of files makes `write` fail as a full disk does, and needs no privilege.
#[tokio::test]
async fn a_full_disk_is_an_error_and_loses_nothing() {
    let original = original().await;
    for kind in WRITES {
        for blocks in [0, 1, 8] {
            let site = before(kind, &original).await;
            let (old, names) = (state(&site).await, site.names("").await);
            let outcome = Writer::start(kind, &site, &format!("trap '' XFSZ; ulimit -f {blocks}")).outcome();
            if blocks == 0 || outcome != "written" {
                assert!(outcome.contains("too large") && outcome.contains(site.url()), "{kind}: {outcome}");
                assert_eq!((state(&site).await, site.names("").await), (old, names), "{kind}");
                write(kind, site.location()).await.unwrap();
            }
        }
    }
}

#[tokio::test]
async fn writers_in_separate_processes_are_serialized() {
    for site in Site::both().into_iter().filter(|site| !site.url().starts_with("memory:")) {
        site.create(&[&[(-1, "")]]).await;
        let writers: Vec<_> = (0..4).map(|_| Writer::start("race", &site, "")).collect();
        writers.into_iter().for_each(|writer| assert_eq!(writer.outcome(), "written"));
        let rows = contents(&site.open().await).await;
        assert_eq!((rows.len(), rows[&-1].len()), (21, 20));
    }
}
