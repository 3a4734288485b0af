//! Runs the `superfile` binary as a user would.

mod commands;
mod files;
mod parquet;
mod types;

use std::io::{BufRead, BufReader, Write};
use std::path::Path;
use std::process::{Child, Command, Stdio};

use tempfile::TempDir;

const NOTES: &str = "id,body\n1,oak\n2,oak elm\n3,\"elm, fir\nash\"\n";
const LOAD: &str = "COPY (SELECT * FROM 'notes.csv') TO 'notes' STORED AS SUPERFILE OPTIONS ('superfile.text' 'body')";

struct Run {
    status: Option<i32>,
    out: String,
    err: String,
}

fn start(directory: &Path, arguments: &[&str]) -> Child {
    let mut command = Command::new(env!("CARGO_BIN_EXE_superfile"));
    command.args(arguments).current_dir(directory).env_clear().env("HOME", directory);
    command.env("AWS_EC2_METADATA_DISABLED", "true");
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap()
}

fn finish(child: Child) -> Run {
    let output = child.wait_with_output().unwrap();
    let text = |bytes| String::from_utf8(bytes).unwrap();
    Run { status: output.status.code(), out: text(output.stdout), err: text(output.stderr) }
}

fn run(directory: &TempDir, arguments: &[&str]) -> Run {
    finish(start(directory.path(), arguments))
}

fn run_piped(directory: &TempDir, script: &str) -> Run {
    let mut child = start(directory.path(), &["-q", "--format", "csv"]);
    child.stdin.take().unwrap().write_all(script.as_bytes()).unwrap();
    finish(child)
}

fn printed(directory: &TempDir, format: &str, sql: &str) -> String {
    let run = run(directory, &["-q", "--format", format, "-c", sql]);
    assert_eq!((run.status, run.err.as_str()), (Some(0), ""), "{sql}");
    run.out
}

fn with_notes() -> TempDir {
    let directory = TempDir::new().unwrap();
    std::fs::write(directory.path().join("notes.csv"), NOTES).unwrap();
    assert_eq!(printed(&directory, "csv", LOAD), "count\n3\n");
    directory
}

fn with_files(files: &[(&str, &[u8])]) -> TempDir {
    let directory = TempDir::new().unwrap();
    for (name, bytes) in files {
        let path = directory.path().join(name);
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::write(path, bytes).unwrap();
    }
    directory
}

/// Runs `superfile load` into the table `t`, which must work, and returns its notes.
#[track_caller]
fn load(directory: &TempDir, arguments: &[&str]) -> String {
    let run = run(directory, &[&["load"], arguments, &["t"]].concat());
    assert_eq!(run.status, Some(0), "{arguments:?}: {}", run.err);
    run.err
}

/// Checks that a load into `t` fails with a message that has all of `words`, and changes nothing.
#[track_caller]
fn assert_refused(directory: &TempDir, arguments: &[&str], words: &[&str]) {
    let state = || directory.path().join("t").exists().then(|| rows(directory));
    let before = state();
    let run = run(directory, &[&["load"], arguments, &["t"]].concat());
    assert!(run.status == Some(1) && words.iter().all(|word| run.err.contains(word)), "{words:?}: {}", run.err);
    assert_eq!(state(), before);
}

/// The rows of `t`, as JSON, which tells numbers from text.
fn rows(directory: &TempDir) -> String {
    printed(directory, "ndjson", "SELECT * FROM 't' ORDER BY 1")
}

#[test]
fn one_process_loads_and_another_searches() {
    let directory = with_notes();
    let search = "CREATE EXTERNAL TABLE notes STORED AS SUPERFILE LOCATION 'notes';
                  SELECT id, round(CAST(score AS DOUBLE), 4) AS s FROM notes WHERE bm25_match(body, 'oak') ORDER BY score";
    assert_eq!(printed(&directory, "csv", search), "id,s\n1,-0.5909\n2,-0.47\n");
    assert_eq!(printed(&directory, "csv", "SELECT * FROM 'notes'"), NOTES);
}

#[test]
fn prints_each_format() {
    let directory = TempDir::new().unwrap();
    let sql = "SELECT 1 AS n, [0.5, 2] AS v";
    assert_eq!(printed(&directory, "csv", sql), "n,v\n1,\"[0.5, 2.0]\"\n");
    assert_eq!(printed(&directory, "tsv", sql), "n\tv\n1\t[0.5, 2.0]\n");
    assert_eq!(printed(&directory, "json", sql), "[{\"n\":1,\"v\":[0.5,2.0]}]\n");
    assert_eq!(printed(&directory, "ndjson", sql), "{\"n\":1,\"v\":[0.5,2.0]}\n");
    assert_eq!(printed(&directory, "nd-json", sql), printed(&directory, "ndjson", sql));
    assert_eq!(printed(&directory, "table", "SELECT NULL AS n"), "+------+\n| n    |\n+------+\n| NULL |\n+------+\n");
}

#[test]
fn only_the_table_format_cuts_rows() {
    let directory = TempDir::new().unwrap();
    let sql = "SELECT value FROM range(20000)";
    assert_eq!(printed(&directory, "csv", sql).lines().count(), 20_001);
    assert_eq!(printed(&directory, "ndjson", sql).lines().count(), 20_000);
    let json = printed(&directory, "json", sql);
    assert_eq!((json.matches('[').count(), json.matches('{').count()), (1, 20_000));

    let table = run(&directory, &["--maxrows", "2", "-c", sql]).out;
    assert!(table.contains("| 1 ") && !table.contains("| 2 ") && table.contains("| . "), "{table}");
    assert!(table.contains("20000 row(s) fetched. (First 2 displayed"), "{table}");
}

#[test]
fn a_failed_statement_stops_the_run() {
    let directory = TempDir::new().unwrap();
    let script = "SELECT 1 AS a;\nSELECT nothing;\nSELECT 3 AS c;\n";
    std::fs::write(directory.path().join("script.sql"), script).unwrap();
    let runs = [
        run(&directory, &["-q", "--format", "csv", "-c", script, "SELECT 4"]),
        run(&directory, &["-q", "--format", "csv", "-f", "script.sql"]),
        run_piped(&directory, script),
    ];
    for run in runs {
        assert_eq!((run.status, run.out.as_str()), (Some(1), "a\n1\n"));
        assert!(run.err.contains("nothing"), "{}", run.err);
    }
    let missing = run(&directory, &["-f", "missing.sql"]);
    assert!(missing.status == Some(1) && missing.err.contains("missing.sql"), "{}", missing.err);
    assert_eq!(run(&directory, &["-c", "SELECT 1 /* never closed"]).status, Some(1));
}

#[test]
fn semicolons_end_statements_only_outside_quotes_and_comments() {
    let script = "\u{feff}#!/usr/bin/env superfile\r\n-- it's; a comment\r\n;;SELECT 'a;''\n\\q' AS \"x;\" /* ; /* ; */ ; */;\n\
                  SELECT $t$;$$;$t$ AS y; SELECT E'\\';' AS z -- last; no semicolon";
    let run = run_piped(&TempDir::new().unwrap(), script);
    assert_eq!((run.out.as_str(), run.err.as_str()), ("x;\n\"a;'\n\\q\"\ny\n;$$;\nz\n';\n", ""));
}

#[test]
fn backslash_commands_work_in_scripts() {
    let directory = TempDir::new().unwrap();
    std::fs::write(directory.path().join("make.sql"), "CREATE TABLE t (n INT);").unwrap();
    let run = run_piped(&directory, "\\i make.sql\n\\d t\n\\pset format ndjson\nSELECT 1 AS n;\n\\q\nSELECT nothing;");
    assert_eq!(
        (run.status, run.out.as_str()),
        (Some(0), "column_name,data_type,is_nullable\nn,Int32,YES\n{\"n\":1}\n")
    );

    std::fs::write(directory.path().join("loop.sql"), "\\i loop.sql").unwrap();
    assert!(run_piped(&directory, "\\i loop.sql").err.contains("more than 16 files deep"));
    assert!(run_piped(&directory, "\\nonsense").err.contains("is not a command"));
    assert!(run_piped(&directory, "\\h lower").out.contains("lower("));
}

#[test]
fn changes_and_upkeep_work_on_a_path() {
    let directory = with_notes();
    printed(
        &directory,
        "csv",
        "DELETE FROM 'notes' WHERE id = 1; OPTIMIZE TABLE 'notes'; VACUUM 'notes' RETAIN 0 HOURS",
    );
    assert_eq!(printed(&directory, "csv", "SELECT id FROM 'notes/data/*.parquet' ORDER BY id"), "id\n2\n3\n");
}

#[test]
fn a_closed_pipe_ends_the_run_quietly() {
    let directory = TempDir::new().unwrap();
    let mut child = start(directory.path(), &["-q", "--format", "csv", "-c", "SELECT * FROM range(1000000000000)"]);
    BufReader::new(child.stdout.take().unwrap()).lines().next().unwrap().unwrap();
    let run = finish(child);
    assert_eq!((run.status, run.err.as_str()), (Some(141), ""));
}

#[cfg(unix)]
#[test]
fn ctrl_c_cancels_a_load_and_commits_nothing() {
    let directory = with_notes();
    let endless = "INSERT INTO 'notes' SELECT value, 'yew' FROM range(1000000000000) WHERE value % 1000000 = 7";
    let mut child = start(directory.path(), &["-q", "--format", "csv", "-c", "SELECT 1 AS started", endless]);
    let mut lines = BufReader::new(child.stdout.take().unwrap()).lines();
    assert_eq!(lines.next().unwrap().unwrap(), "started");
    std::thread::sleep(std::time::Duration::from_millis(300));
    assert!(Command::new("kill").args(["-INT", &child.id().to_string()]).status().unwrap().success());
    assert_eq!(finish(child).status, Some(130));
    assert_eq!(printed(&directory, "csv", "SELECT count(*) AS n FROM 'notes'"), "n\n3\n");
}

/// With an endpoint and no region, requests go to the endpoint, and its refusal shows no secret.
#[test]
fn an_endpoint_needs_no_region() {
    let server = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let address = server.local_addr().unwrap();
    let (requests, seen) = std::sync::mpsc::channel();
    std::thread::spawn(move || {
        for mut connection in server.incoming().flatten() {
            let head = BufReader::new(&connection).lines().map_while(Result::ok).take_while(|line| !line.is_empty());
            requests.send(head.collect::<Vec<_>>().join("\n")).ok();
            connection.write_all(b"HTTP/1.1 403 Forbidden\r\ncontent-length: 0\r\nconnection: close\r\n\r\n").ok();
        }
    });
    let options = format!(
        "'aws.endpoint' 'http://{address}', 'aws.allow_http' 'true', 'aws.access_key_id' 'me', 'aws.secret_access_key' 'hush-hush'"
    );
    for format in ["SUPERFILE", "PARQUET"] {
        let sql = format!("CREATE EXTERNAL TABLE t STORED AS {format} LOCATION 's3://bucket/t/' OPTIONS ({options})");
        let run = run(&TempDir::new().unwrap(), &["-c", &sql]);
        assert!(run.status == Some(1) && run.err.contains("403") && !run.err.contains("hush"), "{}", run.err);
        let request = seen.try_iter().last().unwrap();
        assert!(request.contains("/bucket") && request.contains("/us-east-1/s3/"), "{request}");
    }
}

#[test]
fn a_long_chain_of_operators_is_answered_or_refused() {
    let directory = TempDir::new().unwrap();
    let sum = |terms| format!("SELECT {} AS n FROM range(2, 3)", vec!["value"; terms].join(" + "));
    assert_eq!(run_piped(&directory, &sum(300)).out, "n\n600\n");
    let refused = run_piped(&directory, &sum(100_000));
    assert!(refused.status == Some(1) && refused.err.contains("more than 4096 operators"), "{}", refused.err);
}

#[test]
fn a_path_is_read_as_a_load_reads_it() {
    let directory = TempDir::new().unwrap();
    let late = format!("code;n\n{}x;1,5\n", "7;2\n".repeat(20_000));
    std::fs::write(directory.path().join("late.csv"), late).unwrap();
    assert_eq!(printed(&directory, "csv", "COPY 'late.csv' TO 'late' STORED AS SUPERFILE"), "count\n20001\n");
    assert_eq!(printed(&directory, "csv", "SELECT max(code) AS c, sum(n) AS n FROM 'late'"), "c,n\nx,40001.5\n");

    // A query has no options and no notes, so it keeps what a load would ask about or leave out.
    std::fs::write(directory.path().join("odd.tsv"), "zip\tday\n007\t01/02/2024\n\t\n,\t\n").unwrap();
    assert_eq!(printed(&directory, "csv", "SELECT * FROM 'odd.tsv' LIMIT 1"), "zip,day\n007,01/02/2024\n");
    assert_eq!(printed(&directory, "csv", "SELECT count(*) AS n FROM 'odd.tsv'"), "n\n3\n");
}

#[test]
fn a_cluster_that_cannot_be_used_stops_the_shell() {
    let directory = TempDir::new().unwrap();
    let run = run(&directory, &["--cluster", "user:secret@127.0.0.1:1", "-c", "SELECT 1"]);
    assert_eq!((run.status, run.out.as_str()), (Some(1), ""));
    assert!(run.err.contains("must be HOST:PORT") && !run.err.contains("secret"), "{}", run.err);
}
