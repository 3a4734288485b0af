//! Parquet files load and read back as they were.

use std::collections::HashMap;
use std::fs::File;
use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, FixedSizeBinaryArray, RecordBatch, StringArray};
use datafusion::arrow::datatypes::{Field, Schema};
use datafusion::parquet::arrow::ArrowWriter;
use datafusion::parquet::basic::LogicalType;
use datafusion::parquet::data_type::Int96Type;
use datafusion::parquet::file::metadata::ParquetMetaDataReader;
use datafusion::parquet::file::writer::SerializedFileWriter;
use datafusion::parquet::schema::parser::parse_message_type;
use datafusion_superfile::SuperfileContext;
use object_store::memory::InMemory;
use object_store::{ObjectStoreExt, path::Path};

use super::{assert_refused, load, printed, rows, with_files};

const VARIED: &str = "SELECT value AS id, 'x' || value AS _id, value / 4.0 AS score,
    CAST(value / 8.0 AS DECIMAL(30, 9)) AS price, arrow_cast(value, 'Timestamp(ns, \"+02:00\")') AS seen,
    CAST(value AS DATE) AS day, CASE WHEN value % 3 > 0 THEN {a: [value, NULL], b: {c: 'oak'}} END AS nested,
    MAP {'k': value} AS tags, arrow_cast('elm', 'Dictionary(Int8, Utf8)') AS kind, NULL AS nothing
    FROM range(1000)";

#[test]
fn every_type_reads_back_the_same_in_the_same_order() {
    let directory = with_files(&[]);
    for (name, codec) in [("a.parquet", "snappy"), ("b.parquet.gz", "gzip(6)"), ("c.parquet", "brotli(3)")] {
        let options = format!("OPTIONS (max_row_group_size 64, compression '{codec}')");
        printed(&directory, "csv", &format!("COPY ({VARIED}) TO '{name}' STORED AS PARQUET {options}"));
        load(&directory, &["--overwrite", name]);
        let expected = printed(&directory, "ndjson", VARIED);
        assert_eq!(printed(&directory, "ndjson", "SELECT * FROM 't' ORDER BY __id"), expected);
    }
    // The same rows as JSON are read as the table's types.
    printed(&directory, "csv", &format!("COPY ({VARIED}) TO 'a.json'"));
    load(&directory, &["--overwrite", "a.json"]);
    assert_eq!(rows(&directory), printed(&directory, "ndjson", VARIED));
}

#[test]
fn uuid_and_json_annotations_are_kept() {
    let directory = with_files(&[]);
    let columns: [(&str, ArrayRef); 2] = [
        ("uuid", Arc::new(FixedSizeBinaryArray::try_from_iter([[7; 16]].into_iter()).unwrap())),
        ("json", Arc::new(StringArray::from(vec!["{}"]))),
    ];
    let fields = columns.iter().map(|(name, array)| {
        let annotation =
            [("ARROW:extension:name", format!("arrow.{name}")), ("ARROW:extension:metadata", String::new())];
        let metadata = annotation.into_iter().take(if *name == "json" { 2 } else { 1 });
        Field::new(*name, array.data_type().clone(), true)
            .with_metadata(metadata.map(|(key, value)| (key.to_owned(), value)).collect::<HashMap<_, _>>())
    });
    let schema = Arc::new(Schema::new(fields.collect::<Vec<_>>()));
    let file = File::create(directory.path().join("a.parquet")).unwrap();
    let mut writer = ArrowWriter::try_new(file, schema.clone(), None).unwrap();
    writer.write(&RecordBatch::try_new(schema, columns.map(|(_, array)| array).into()).unwrap()).unwrap();
    writer.close().unwrap();

    load(&directory, &["a.parquet"]);
    assert_eq!(rows(&directory), printed(&directory, "ndjson", "SELECT * FROM 'a.parquet'"));
    let stored = std::fs::read_dir(directory.path().join("t/data")).unwrap().next().unwrap().unwrap().path();
    let footer = ParquetMetaDataReader::new().parse_and_finish(&File::open(stored).unwrap()).unwrap();
    let annotation = |at| footer.file_metadata().schema_descr().column(at).logical_type_ref().cloned();
    assert_eq!([annotation(0), annotation(1)], [Some(LogicalType::Uuid), Some(LogicalType::Json)]);
}

#[test]
fn files_that_differ_are_widened_or_refused() {
    let directory = with_files(&[("d.csv", b"n,code\n4,007\n")]);
    for (name, row) in [("a", "CAST(1 AS INT) AS n, '5' AS code"), ("b", "5000000000 AS \"N\""), ("c", "'x' AS n")] {
        printed(&directory, "csv", &format!("COPY (SELECT {row}) TO '{name}.parquet'"));
    }
    assert_refused(&directory, &["*.parquet"], &["c.parquet", "column 'n'"]);
    load(&directory, &["a.parquet", "b.parquet", "d.csv"]);
    assert_eq!(rows(&directory), "{\"n\":1,\"code\":\"5\"}\n{\"n\":4,\"code\":\"007\"}\n{\"n\":5000000000}\n");
}

#[test]
fn a_saved_score_is_kept_and_a_superfiles_row_ids_are_not() {
    let directory = super::with_notes();
    let found = "SELECT id, score FROM 'notes' WHERE bm25_match(body, 'oak') ORDER BY id";
    printed(&directory, "csv", &format!("COPY ({found}) TO 'found.parquet'"));
    load(&directory, &["found.parquet"]);
    assert_eq!(rows(&directory), printed(&directory, "ndjson", found));
    std::fs::remove_dir_all(directory.path().join("t")).unwrap();
    load(&directory, &["notes/data/*.parquet"]);
    assert_eq!(printed(&directory, "csv", "SELECT * FROM 't'"), super::NOTES);
}

#[tokio::test(flavor = "multi_thread")]
async fn text_files_are_read_from_an_object_store() {
    let (context, store) = (SuperfileContext::new(), Arc::new(InMemory::new()));
    context.session().register_object_store(&"s3://bucket".parse().unwrap(), store.clone());
    for (name, text) in [("in/at=10%3A30/a.csv", "n;v\n1;007\n"), ("in/at=noon/b.csv", "v,n\n8,2\n"), ("in/c.csv", "x")]
    {
        store.put(&Path::parse(name).unwrap(), text.into()).await.unwrap();
    }
    let sql = "SELECT string_agg(concat_ws(' ', n, v, at), '|' ORDER BY n) FROM 's3://bucket/in/*/*.csv'";
    let batches = context.sql(sql).await.unwrap().collect().await.unwrap();
    let found = datafusion::arrow::util::display::array_value_to_string(batches[0].column(0), 0).unwrap();
    assert_eq!(found, "1 007 10:30|2 8 noon");
}

#[test]
fn sparks_far_times_do_not_wrap_around() {
    let directory = with_files(&[]);
    for (name, julian_day, nanos) in [("a.parquet", 2_460_311, 0), ("b.parquet", 5_373_484, 0), ("c.pq", 2_460_311, 7)]
    {
        let schema = Arc::new(parse_message_type("message spark { required int96 until; }").unwrap());
        let file = File::create(directory.path().join(name)).unwrap();
        let mut writer = SerializedFileWriter::new(file, schema, Default::default()).unwrap();
        let mut group = writer.next_row_group().unwrap();
        let mut column = group.next_column().unwrap().unwrap();
        column.typed::<Int96Type>().write_batch(&[vec![nanos, 0, julian_day].into()], None, None).unwrap();
        column.close().unwrap();
        group.close().unwrap();
        writer.close().unwrap();
    }
    assert_refused(&directory, &["b.parquet", "c.pq"], &["c.pq", "column 'until'"]);
    load(&directory, &["*.parquet"]);
    assert_eq!(printed(&directory, "csv", "SELECT * FROM 't'"), "until\n2024-01-01T00:00:00\n9999-12-31T00:00:00\n");
    std::fs::remove_dir_all(directory.path().join("t")).unwrap();
    load(&directory, &["c.pq"]);
    assert_eq!(printed(&directory, "csv", "SELECT * FROM 't'"), "until\n2024-01-01T00:00:00.000000007\n");
}
