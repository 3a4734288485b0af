//! `superfile search` and `superfile inspect`.

use datafusion_superfile::Table;
use tempfile::TempDir;

use super::{load, printed, run, with_files};

fn with_docs() -> TempDir {
    let csv = "id,Title,body,v\n1,Oak,an oak & an <b>elm</b>,\"[1,0]\"\n2,Elm,\"oak\nfir\",\"[0,1]\"\n3,Fir,ash,\n";
    let directory = with_files(&[("a.csv", csv.as_bytes())]);
    load(&directory, &["--text", "title", "--text", "body(stemmer=english)", "--vector", "v", "a.csv"]);
    directory
}

#[track_caller]
fn output(directory: &TempDir, arguments: &[&str]) -> String {
    let run = run(directory, arguments);
    assert_eq!(run.status, Some(0), "{}", run.err);
    run.out
}

#[test]
fn search_ranks_and_highlights() {
    let directory = with_docs();
    let search = |arguments: &[&str]| output(&directory, &[&["search", "t"], arguments].concat());
    let best =
        "SELECT id, \"Title\", body, score FROM 't' WHERE bm25_match(\"Title\", 'oak') OR bm25_match(body, 'oak')
                ORDER BY score LIMIT 10";
    assert_eq!(search(&["oak", "--format", "csv"]), printed(&directory, "csv", best));
    let list = search(&["oak"]);
    assert!(list.starts_with("1.  id: 1  score: -1."), "{list}");
    assert!(list.contains("\n    Title: **Oak**\n    body: an **oak** & an <b>elm</b>\n\n2.  id: 2"), "{list}");
    assert!(search(&["oaks", "--color", "always"]).contains("\x1b[1;31moak\x1b[0m fir"));

    let ids = |arguments: &[&str]| {
        let rows = search(&[arguments, &["--format", "csv", "--columns", "ID,score"]].concat());
        rows.lines().skip(1).map(|row| &row[..1]).collect::<String>()
    };
    assert_eq!(ids(&["oak", "-n", "1"]), "1");
    assert_eq!(ids(&["oak", "--where", "id = 2 OR id = 3"]), "2");
    assert_eq!(ids(&["oak", "fir", "--mode", "phrase"]), "2");
    assert_eq!(ids(&["fir", "--text", "title"]), "3");
    assert_eq!(ids(&["it's'); DROP TABLE docs; --"]), "");
}

#[test]
fn search_says_what_is_missing() {
    let directory = with_files(&[("a.csv", b"body\noak\n")]);
    assert!(run(&directory, &["search", "t", "oak"]).err.contains("no superfile table"));
    assert!(run(&directory, &["search", "a.csv", "oak"]).err.contains("superfile load"));
    assert!(run(&directory, &["load", "a.csv", "a.csv"]).err.contains("the last argument must be the table"));
    load(&directory, &["a.csv"]);
    let run = run(&directory, &["search", "t", "oak"]);
    assert!(run.status == Some(1) && run.err.contains("no text index"), "{}", run.err);
}

#[test]
fn a_files_text_cannot_command_the_terminal() {
    let evil = "\x1b]0;x\x07\u{9b}2J\u{202e}\x08";
    let csv = format!("score,n{evil},body\n{evil},1,oak {evil}\n1,{evil},elm\n");
    let directory = with_files(&[("a.csv", csv.as_bytes())]);
    let failed = run(&directory, &["load", "a.csv", "t", "--text", "title"]).err;
    let notes = load(&directory, &["--text", "body", "a.csv"]);
    let found = output(&directory, &["search", "t", "oak"]);
    assert!(found.contains("**oak**") && found.contains("_score: -0."), "{found}");
    let table = printed(&directory, "table", "SELECT * FROM 't'");
    for text in [failed, notes, found, table, output(&directory, &["inspect", "t"])] {
        assert!(
            text.contains('\u{fffd}') && !text.contains(['\x1b', '\x07', '\x08', '\u{9b}', '\u{202e}']),
            "{text:?}"
        );
    }
}

#[test]
fn inspect_describes_tables_and_files() {
    let directory = with_docs();
    printed(&directory, "csv", "COPY (SELECT id FROM 't') TO 'plain.parquet'");
    let lone = std::fs::read_dir(directory.path().join("t/data")).unwrap().next().unwrap().unwrap().path();
    for (path, expected) in [
        ("t", &["3 rows in 1 file", "Title, body(stemmer=english)", "text index body", "vector index v", "█"][..]),
        (lone.to_str().unwrap(), &["3 rows in 1 file", "text index body"]),
        ("plain.parquet", &["Plain Parquet: 3 rows", "id  Int64", "column id"]),
        ("a.csv", &["no indexes", "id     Int64", "v      List(Int64)"]),
    ] {
        let report = output(&directory, &["inspect", path]);
        assert!(expected.iter().all(|part| report.contains(part)), "{report}");
    }
    assert_eq!(run(&directory, &["inspect", "missing"]).status, Some(1));
}

#[tokio::test]
async fn the_parts_of_a_table_add_up_to_its_files() {
    let rows: String = (0..20_000u64).map(|id| format!("{},w{id}\n", id.wrapping_mul(0x9e37_79b9))).collect();
    let directory = with_files(&[("a.csv", format!("id,body\n{rows}").as_bytes())]);
    load(&directory, &["--text", "body", "--primary-key", "id", "a.csv"]);
    let snapshot = Table::open(directory.path().join("t").as_path().into()).await.unwrap().snapshot().await.unwrap();
    let (space, file) = (snapshot.space().await.unwrap(), &snapshot.data_files()[0]);
    let stored = format!("SELECT sum(total_compressed_size) AS n FROM parquet_metadata('{}')", file.path);
    let pages: u64 = space.columns.iter().map(|(_, bytes)| bytes).sum();
    assert_eq!(printed(&directory, "csv", &stored), format!("n\n{pages}\n"));
    assert_eq!(pages + space.text_indexes[0].1 + space.key_indexes + space.other, file.bytes);
    assert!(space.key_indexes > 20_000 && space.text_indexes[0].1 > 20_000 && space.other < 40_000, "{space:?}");
}

#[test]
fn a_newcomers_mistakes_say_what_to_do() {
    let directory = with_files(&[("a/1.csv", b"id,body\n1,oak\n"), ("b/2.csv", b"id,body\n2,elm\n")]);
    load(&directory, &["a", "--text", "body", "--primary-key", "id"]);
    for (arguments, expected) in [
        (&["load", "a"][..], "give the table to load into"),
        (&["load", "a", "b"], "b is a folder of data files"),
        (&["load", "a", "b/*.csv"], "b/*.csv is a glob"),
        (&["load", "a", "t"], "use --upsert"),
        (&["-c", "SELECT id FROM 't' WHERE bm25_match('oak')"], "Error: wrong number of arguments"),
        (&["-c", "SELECT * FROM a/b"], "Error: sql parser error: Expected"),
    ] {
        let run = run(&directory, arguments);
        assert!(run.status == Some(1) && run.err.contains(expected), "{arguments:?}: {}", run.err);
    }
    assert_eq!(std::fs::read_dir(directory.path().join("b")).unwrap().count(), 1);
    assert!(output(&directory, &["search", "t", "oak", "--columns", "_id"]).starts_with("1.  _id: "));
    let typed = output(&directory, &["-q", "-c", "help", "exit;", "SELECT 'too late'"]);
    assert!(typed.contains("list the tables") && !typed.contains("too late"), "{typed}");
}
