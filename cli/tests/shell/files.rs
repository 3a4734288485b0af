//! Files as people save them load as the clean file does, or are refused with the cause.

use std::io::Write;

use super::{assert_refused, finish, load, printed, rows, start, with_files};

const CLEAN: &str = "{\"id\":1,\"body\":\"oak, élm\"}\n{\"id\":2,\"body\":\"a \\\"fir\\\"\\nash\"}\n";
const CSV: &str = "id,body\n1,\"oak, élm\"\n2,\"a \"\"fir\"\"\nash\"\n";

#[test]
fn every_way_to_save_a_file_gives_the_same_table() {
    let cases: [(&str, &str, &[&str]); 19] = [
        ("a.csv", CSV, &[]),
        ("a.CSV", "\u{feff}id,body\r\n1,\"oak, élm\"\r\n2,\"a \"\"fir\"\"\nash\"", &[]),
        ("a.csv", "id,body\r1,\"oak, élm\"\r2,\"a \"\"fir\"\"\nash\"\r", &[]),
        ("a.csv", "id;body\n1;oak, élm\n2;\"a \"\"fir\"\"\nash\"\n", &[]),
        ("a.csv", "id\tbody\n1\toak, élm\n2\t\"a \"\"fir\"\"\nash\"\n", &[]),
        ("a.csv", "sep=|\nid|body\n1|oak, élm\n2|\"a \"\"fir\"\"\nash\"\n", &[]),
        ("a.csv", "\n id ,body ,\n\n 1 ,\"oak, élm\",\n  \n\"2\",\"a \"\"fir\"\"\nash\",\n,,\n", &[]),
        ("a.csv", "id, body\n1, \"oak, élm\"\n2, \"a \"\"fir\"\"\nash\"\n", &[]),
        ("a.csv", "id,body\n1,\"oak, élm\"\n2,\"a \\\"fir\\\"\nash\"\n", &["--escape", "\\"]),
        ("a.csv", "id,body\n1,'oak, élm'\n2,'a \"fir\"\nash'\n", &["--quote", "'"]),
        ("a.csv", &format!("Trees\n\n{CSV}"), &["--skip-lines", "2"]),
        ("a.csv", &CSV[8..], &["--columns", "id,body"]),
        ("a.txt", CSV, &["--format", "csv"]),
        ("a [1].csv", CSV, &[]),
        ("a.jsonl", CLEAN, &[]),
        ("a.ndjson", &format!("\u{feff}{}\n \n", CLEAN.replace("}\n", "}\r\n\r\n")), &[]),
        ("a.jsonl", &CLEAN.replace('é', "\\u00e9"), &[]),
        ("a.json", &format!("[{}]", CLEAN.replacen("}\n", "},", 1)), &[]),
        ("a.json", &CLEAN.replace("{", "{\n  "), &[]),
    ];
    for (name, text, options) in cases {
        let directory = with_files(&[(name, text.as_bytes())]);
        load(&directory, &[options, &["--text", "BODY", name]].concat());
        assert_eq!(rows(&directory), CLEAN, "{text:?}");
    }
}

#[test]
fn other_encodings_are_read_when_they_are_known() {
    let utf16: Vec<_> = format!("\u{feff}{CSV}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    let latin: Vec<_> = CSV.chars().map(|mark| mark as u8).collect();
    let directory = with_files(&[("wide.csv", &utf16), ("latin.csv", &latin)]);
    assert_refused(&directory, &["latin.csv"], &["latin.csv, line 2", "not UTF-8", "--encoding"]);
    load(&directory, &["--encoding", "windows-1252", "latin.csv"]);
    assert_eq!(rows(&directory), CLEAN);
    load(&directory, &["--overwrite", "wide.csv"]);
    assert_eq!(rows(&directory), CLEAN);
}

#[test]
fn an_unclear_file_is_refused_with_its_line_and_the_remedy() {
    let cases: [(&str, &str, &[&str]); 17] = [
        ("a.csv", "Trees of 2024\n\nid,body\n1,oak\n", &["line 1 is a title", "--skip-lines 2"]),
        ("a.csv", "Trees\nid;body\n1;oak\n2;elm\n3;fir\n", &["line 1 is a title", "--skip-lines 1"]),
        ("a.csv", "Trees,,\n,,\nid,body,n\n1,oak,2\n", &["line 1 is a title", "--skip-lines 2"]),
        ("a.csv", "1,oak\n2,elm\n", &["line 1", "--columns", "--header"]),
        ("a.csv", "id,id\n1,2\n", &["two columns are named \"id\""]),
        ("a.csv", "id,body\r\n1,\"a\r\nb\"\r\n\r\n2,oak,elm\r\n", &["line 5", "has 3 value(s)"]),
        ("a.csv", "id,body\n1,oak\n2\n", &["line 3", "has 1 value(s)"]),
        ("a.csv", "id,body\n1,\"oak\n2,elm\n", &["line 2", "never closed"]),
        ("a.tsv", "id\tbody\n1\t\"Oak\" is a word\n", &["line 2", "--quote none"]),
        ("a.csv", "", &["a.csv: it is empty"]),
        ("a.xlsx", "PK", &["--format"]),
        ("a.csv.gz", "id,body\n1,oak\n2,elm\n", &["cannot be decompressed"]),
        ("a.parquet", "id,body\n1,oak\n", &["a.parquet", "footer"]),
        ("a.jsonl", "{\"a\":1}\n{\"a\":2,}\n", &["line 2", "not valid JSON"]),
        ("a.jsonl", "{\"a\":1}\n\n{\"a\":1,\"a\":2}\n", &["line 3", "occurs twice"]),
        ("a.jsonl", "{\"a\":1}\n[2]\n", &["line 2", "JSON object"]),
        ("a.json", "[{\"a\":1},\n{\"a\":2}", &["line 2", "ends within its array"]),
    ];
    for (name, text, words) in cases {
        assert_refused(&with_files(&[(name, text.as_bytes())]), &[name], words);
    }
    let directory = with_files(&[("a.csv", CSV.as_bytes())]);
    assert_refused(&directory, &["missing.csv"], &["missing.csv"]);
    assert_refused(&directory, &["*.tsv"], &["*.tsv", "no Parquet"]);
    assert_refused(&directory, &["--text", "title", "a.csv"], &["no column 'title'", "id, body"]);
}

#[test]
fn rows_keep_their_order_and_lines_across_chunks_and_buffers() {
    let numbered = |row: fn(u32) -> String| (0..30_000).map(row).collect::<String>();
    let csv = format!("id,body\r\n{}", numbered(|id| format!("{id},\"é {id}\r\n\"\"\"\r\n")));
    let json = numbered(|id| format!("{{\"id\":{id},\"n\":-1.5e-3,\"body\":\"é {id}\\r\\n\\\"\"}}\r\n"));
    for (name, text, line) in [("a.csv", csv, "line 60002"), ("a.jsonl", json, "line 30001")] {
        let directory =
            with_files(&[(name, text.as_bytes()), (&format!("bad-{name}"), (text.clone() + "x").as_bytes())]);
        assert_refused(&directory, &[&format!("bad-{name}")], &[line]);
        load(&directory, &[name]);
        let in_place = "SELECT count(*) AS n FROM (SELECT id, body, row_number() OVER (ORDER BY _id) AS place FROM 't')
                        WHERE id + 1 = place AND body = concat('é ', id, chr(13), chr(10), '\"')";
        assert_eq!(printed(&directory, "csv", in_place), "n\n30000\n");
    }
}

#[test]
fn compressed_files_and_standard_input_load() {
    let directory = with_files(&[("a.csv", CSV.as_bytes())]);
    for (name, format, codec) in [
        ("b.csv.gz", "CSV", "gzip"),
        ("b.csv.bz2", "CSV", "bzip2"),
        ("b.jsonl.zst", "JSON", "zstd"),
        ("b.json.xz", "JSON", "xz"),
    ] {
        printed(
            &directory,
            "csv",
            &format!("COPY 'a.csv' TO '{name}' STORED AS {format} OPTIONS (compression {codec})"),
        );
        load(&directory, &["--overwrite", name]);
        assert_eq!(rows(&directory), CLEAN, "{name}");
    }
    let mut child = start(directory.path(), &["load", "--format", "jsonl", "-", "t"]);
    child.stdin.take().unwrap().write_all(b"{\"id\":3}").unwrap();
    assert_eq!(finish(child).status, Some(0));
    assert_eq!(rows(&directory), format!("{CLEAN}{{\"id\":3}}\n"));
}

#[test]
fn a_folder_brings_its_files_together_by_name() {
    let directory = with_files(&[
        ("in/year=2023/a.csv", b"id,body\n1,oak\n"),
        ("in/year=2024/b.tsv", b"BODY\tID\tsize\nelm\t2\t0.5\n"),
        ("in/year=__HIVE_DEFAULT_PARTITION__/c.jsonl", b"{\"Id\":3,\"size\":2}"),
        ("in/year=2024/empty.csv", b""),
        ("in/README.md", b"Trees"),
        ("in/_SUCCESS", b""),
    ]);
    let all = "{\"id\":1,\"body\":\"oak\",\"year\":2023}\n{\"id\":2,\"body\":\"elm\",\"year\":2024,\"size\":0.5}\n{\"id\":3,\"size\":2.0}\n";
    let notes = load(&directory, &["in"]);
    assert!(notes.contains("README.md") && notes.contains("empty.csv is empty"), "{notes}");
    assert_eq!(rows(&directory), all);
    let as_a_shell_expands = ["in/year=2023", "in/year=2024/b.tsv", "in/year=__HIVE_DEFAULT_PARTITION__"];
    for paths in [&["in/*/*"][..], &["./in/year*"], &["in", "in/*/*.csv"], &["."], &as_a_shell_expands] {
        load(&directory, &[&["--overwrite"], paths].concat());
        assert_eq!(rows(&directory), all, "{paths:?}");
    }
    assert_refused(&directory, &["t"], &["t is a table"]);
}

#[test]
fn an_append_matches_columns_by_name_and_takes_the_tables_types() {
    let directory = with_files(&[
        ("a.csv", b"id,zip,n\n1,007,1\n"),
        ("b.csv", b"N,ZIP,ID\n2.0,12,2\n"),
        ("c.jsonl", b"{\"id\":1,\"zip\":5}"),
        ("fraction.csv", b"id,n\n3,1\n4,1.5\n"),
        ("code.csv", b"id,n\n3,007\n"),
        ("extra.csv", b"id,size\n3,1\n"),
    ]);
    load(&directory, &["--primary-key", "id", "a.csv"]);
    load(&directory, &["b.csv"]);
    assert_eq!(rows(&directory), "{\"id\":1,\"zip\":\"007\",\"n\":1}\n{\"id\":2,\"zip\":\"12\",\"n\":2}\n");
    assert_refused(&directory, &["fraction.csv"], &["line 3", "column 'n'", "\"1.5\""]);
    assert_refused(&directory, &["code.csv"], &["line 2", "\"007\""]);
    assert_refused(&directory, &["extra.csv"], &["no column 'size'"]);
    assert_refused(&directory, &["--text", "zip", "b.csv"], &["contradict"]);
    assert_refused(&directory, &["c.jsonl"], &["already"]);
    load(&directory, &["--upsert", "c.jsonl"]);
    assert!(rows(&directory).starts_with("{\"id\":1,\"zip\":\"5\"}\n{\"id\":2"));
}

#[test]
fn one_column_keeps_the_marks_that_end_its_lines() {
    let directory = with_files(&[("a.csv", b"code\nbreak;\nreturn;\n")]);
    load(&directory, &["a.csv"]);
    assert_eq!(rows(&directory), "{\"code\":\"break;\"}\n{\"code\":\"return;\"}\n");
}
