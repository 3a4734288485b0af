//! A column gets a type only if that holds every one of its values exactly.

use datafusion::arrow::compute::concat_batches;
use datafusion::arrow::util::display::array_value_to_string;
use datafusion_superfile::Import;
use futures::TryStreamExt;

use super::{assert_refused, load, printed, rows, with_files};

/// The type of the column `v`, its values and any notes; or else the error.
async fn read(name: &str, text: &str, options: &[(&str, &str)]) -> String {
    let directory = with_files(&[(name, text.as_bytes())]);
    let import = Import::new([directory.path().join(name).to_str().unwrap()]);
    let import = options.iter().fold(import, |import, (name, value)| import.with_option(name, value).unwrap());
    let read = async {
        let (schema, batches) = import.read().await?;
        datafusion_superfile::Result::<_>::Ok(concat_batches(&schema, &batches.try_collect::<Vec<_>>().await?)?)
    };
    match read.await {
        Ok(batch) => {
            let column = batch.column_by_name("v").unwrap();
            let values: Vec<_> = (0..column.len()).map(|row| array_value_to_string(column, row).unwrap()).collect();
            format!("{} {}. {}", column.data_type(), values.join("|"), import.progress().notes().join(" "))
        }
        Err(error) => error.to_string(),
    }
}

async fn csv(values: &str, options: &[(&str, &str)]) -> String {
    let lines: String = values.split('|').map(|value| format!("1,\"{value}\"\n")).collect();
    read("a.csv", &format!("id,v\n{lines}"), options).await
}

async fn json(values: &str) -> String {
    read("a.jsonl", &values.split('|').map(|value| format!("{{\"v\":{value}}}\n")).collect::<String>(), &[]).await
}

#[track_caller]
fn assert_has(found: &str, expected: &str) {
    assert!(found.contains(expected), "expected {expected:?} in {found:?}");
}

#[tokio::test]
async fn values_that_have_a_type_get_it() {
    for (values, expected) in [
        ("1|-2|| 3 ", "Int64 1|-2||3."),
        ("18446744073709551615|1", "UInt64 18446744073709551615|1."),
        ("1|2.5|1e3|.5|NaN|-inf", "Float64 1.0|2.5|1000.0|0.5|NaN|-inf."),
        ("0.10000000000000001|0.30000000000000004|1.000000000000000056e-01", "Float64 0.1|0.30000000000000004|0.1."),
        ("1,234.5|12", "Float64 1234.5|12.0."),
        ("TRUE|false", "Boolean true|false."),
        ("2024-01-31|2024/02/01|3 Mar 2024", "Date32 2024-01-31|2024-02-01|2024-03-03."),
        ("01/02/2024|31/01/2024", "Date32 2024-02-01|2024-01-31."),
        ("1/2/2024|1/31/2024 3:04 PM", "2024-01-02T00:00:00|2024-01-31T15:04:00."),
        ("2024-01-31T10:00:00+05:30|2024-01-31 10:00:00Z", "2024-01-31T04:30:00Z|2024-01-31T10:00:00Z."),
        ("2024-01-31 10:00:00.123456789", "Timestamp(ns) 2024-01-31T10:00:00.123456789."),
        ("[1, 2.5]||[]", "List(Float64) [1.0, 2.5]||[]."),
    ] {
        assert_has(&csv(values, &[]).await, expected);
    }
}

#[tokio::test]
async fn values_that_a_type_would_change_stay_as_they_are() {
    for values in [
        "007|12",
        "+4930123|5",
        "100000000000000000000|1",
        "18446744073709551615|-1",
        "9007199254740993|0.5",
        "0.12345678901234567890123|1",
        "1e999|1",
        "1,234|12",
        "100,200,300",
        "Nan|Inf",
        "1|true",
        "1.2.3|4.5.6",
        "2024-02-30|2024-02-01",
        "31/01/2024|01/31/2024",
        "2024-01-31T10:00:00Z|2024-01-31T10:00:00",
        "[1] Smith|[2]",
        " oak |NULL",
    ] {
        assert_has(&csv(values, &[]).await, &format!("Utf8 {values}."));
    }
}

#[tokio::test]
async fn what_is_unclear_is_told_and_an_option_settles_it() {
    for (values, message, option, expected) in [
        ("1|n/a|3", "\"n/a\"; if that stands for no value, use null=", ("null", "n/a"), "Int64 1||3."),
        ("1,234|12", "decimal=", ("decimal", "."), "Int64 1234|12."),
        ("1,234|12", "line 2", ("decimal", ","), "Float64 1.234|12.0."),
        ("01/01/2024|01/02/2024", "line 3: \"01/02/2024\"", ("date_order", "mdy"), "2024-01-01|2024-01-02."),
        ("01/02/2024", "date_order=", ("types", "v=text"), "Utf8 01/02/2024."),
        ("007", "Utf8", ("types", "V=int"), "Int32 7."),
        ("1.10", "Float64", ("types", "id=text, v=decimal(4,2)"), "Decimal128(4, 2) 1.10."),
        ("1.10|2", "Float64", ("text", "v"), "Utf8 1.10|2."),
    ] {
        assert_has(&csv(values, &[]).await, message);
        assert_has(&csv(values, &[option]).await, expected);
    }
    assert_has(&csv("$1.50|(2)", &[]).await, "Utf8 $1.50|(2). column 'v' is text, because line 2");
    assert_has(&csv("1|1.005", &[("types", "v=decimal(4,2)")]).await, "line 3");
    assert_has(&csv("1|100", &[("types", "v=decimal(4,2)")]).await, "line 3");
    assert_has(&csv("1|3000000000", &[("types", "v=int")]).await, "line 3");
    assert_has(&read("a.csv", "w;v\n1;1.234,5\n1;12\n", &[]).await, "Float64 1234.5|12.0. read the numbers");
    for unclear in ["1.234", "612 345 678"] {
        let found = read("a.csv", &format!("w;v\n0,5;12\n1;{unclear}\n"), &[]).await;
        assert_has(&found, &format!("Utf8 12|{unclear}."));
        assert_has(&found, "column 'v' is text, because line 3");
    }
    assert_has(&read("a.csv", "w;v\n0,5;1.234\n", &[("types", "v=double")]).await, "line 2: column 'v'");
    assert_has(&read("a.csv", "w;v\n0,5;1.234\n", &[("decimal", ",")]).await, "Int64 1234.");
    assert_has(&read("a.csv", "w;v\n0.5;1.234\n1;12\n", &[]).await, "Float64 1.234|12.0.");
}

#[tokio::test]
async fn json_keeps_its_own_types() {
    for (values, expected) in [
        ("\"12\"|\"2024-01-31\"|\"\"", "Utf8 12|2024-01-31|."),
        ("1|2.5|null", "Float64 1.0|2.5|."),
        ("123456789012345678901234567890|1", "Utf8 123456789012345678901234567890|1."),
        ("1.50|\"a\"|{\"b\": [1]}", "Utf8 1.50|a|{\"b\": [1]}."),
        ("{\"a\":1}|null|{\"b\":[\"x\",null],\"a\":0.5}", "{a: 1.0, b: }||{a: 0.5, b: [x, ]}."),
        ("[{\"a\":9007199254740993}]|[]", "[{a: 9007199254740993}]|[]."),
        ("[1]|2", "Utf8 [1]|2."),
        ("{}", "Utf8 {}."),
        ("\"\\ud800\"", "line 1"),
    ] {
        assert_has(&json(values).await, expected);
    }
    let keyed: Vec<_> = (0..300).map(|key| format!("{{\"k{key}\":1}}")).collect();
    assert_has(&json(&keyed.join("|")).await, &format!("Utf8 {}.", keyed.join("|")));
    let deep = format!("{}{}", "[".repeat(5000), "]".repeat(5000));
    assert_has(&json(&deep).await, &deep);
}

#[tokio::test]
async fn the_last_row_counts_as_much_as_the_first() {
    let found = csv(&format!("{}A7", "7|".repeat(20_000)), &[]).await;
    assert!(found.starts_with("Utf8 7|") && found.contains("|A7. column 'v' is text, because line 20002"));
    let found = csv(&format!("{}7", "|".repeat(20_000)), &[]).await;
    assert!(found.starts_with("Int64 |") && found.ends_with("|7. "));
}

#[test]
fn embeddings_in_cells_become_vectors() {
    let directory = with_files(&[
        ("a.csv", b"id,v\n1,\n2,\"[1, 0]\"\n3,\"[ 0.  \n 1e0]\"\n4,\n"),
        ("b.jsonl", b"{\"id\":5,\"v\":[0.6,0.8]}\n{\"id\":6,\"v\":\"[-1,0]\"}"),
        ("short.csv", b"id,v\n7,\"[1,2]\"\n8,[1]\n"),
        ("cut.csv", b"id,v\n7,[1 ... 2]\n"),
    ]);
    assert_refused(&directory, &["--vector", "v", "short.csv"], &["line 3", "has 1 values"]);
    load(&directory, &["--vector", "v", "a.csv"]);
    load(&directory, &["b.jsonl"]);
    assert_refused(&directory, &["cut.csv"], &["line 2", "shortened"]);
    assert!(rows(&directory).starts_with("{\"id\":1}\n{\"id\":2,\"v\":[1.0,0.0]}\n"));
    printed(&directory, "csv", "COPY (SELECT 7 AS id, '[-1, -1]' AS v) TO 'c.parquet'");
    load(&directory, &["c.parquet"]);
    let nearest = "SELECT id FROM 't' WHERE knn(v, [0.1, 1]) ORDER BY score LIMIT 9";
    assert_eq!(printed(&directory, "csv", nearest), "id\n3\n5\n2\n6\n7\n");
}

#[test]
fn a_time_in_a_named_zone_stays_text() {
    let directory = with_files(&[("a.csv", b"a,b\n2024-01-01 12:00:00 UTC,2024-01-01 12:00:00 GB\n")]);
    load(&directory, &["a.csv"]);
    assert_eq!(rows(&directory), "{\"a\":\"2024-01-01T12:00:00Z\",\"b\":\"2024-01-01 12:00:00 GB\"}\n");
}

#[test]
fn a_point_that_may_part_thousands_gets_a_note() {
    let directory = with_files(&[("a.csv", b"a;b\n1.234;5\n"), ("b.csv", b"a;b\n1.234;0.5\n")]);
    assert_eq!(load(&directory, &["b.csv"]), "");
    let notes = load(&directory, &["--overwrite", "a.csv"]);
    assert!(notes.contains("\"1.234\" on line 2") && notes.contains("--decimal ','"), "{notes}");
    assert_eq!(load(&directory, &["--overwrite", "a.csv", "--decimal", ","]), "");
    assert_eq!(rows(&directory), "{\"a\":1234.0,\"b\":5.0}\n");
}
