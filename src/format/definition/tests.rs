use arrow::datatypes::{Fields, IntervalUnit};

use super::*;
use crate::vector::Metric;

fn docs() -> Definition {
    let nested = DataType::Struct(Fields::from(vec![Field::new("t", DataType::Utf8, true)]));
    let fields = [
        ("id", DataType::Int64),
        ("Title", DataType::Utf8),
        ("long, \"body\"", DataType::Utf8View),
        ("embedding", DataType::new_fixed_size_list(DataType::Float32, 3, true)),
        ("a", nested),
    ];
    Definition::new(&Schema::new(fields.map(|(name, data_type)| Field::new(name, data_type, true)).to_vec())).unwrap()
}

#[test]
fn options_name_columns_and_settings() {
    let definition = docs()
        .with_option("text", r#" title , "long, ""body""" ( Stemmer = 'english', b=0.5 ) "#)
        .and_then(|definition| definition.with_option("vector", "embedding(metric=l2)"))
        .and_then(|definition| definition.with_option("primary_key", "id, title"))
        .and_then(|definition| definition.with_option("cluster_by", "embedding"))
        .unwrap();
    let [id, title, body, embedding, _] = definition.columns() else { panic!() };
    assert_eq!(title.text_settings(), Some(&TextSettings::default()));
    let stemmed = TextSettings { stemmer: Some("english".into()), b: 0.5, ..TextSettings::default() };
    assert_eq!(body.text_settings(), Some(&stemmed));
    assert_eq!(embedding.vector_settings().unwrap().metric, Metric::L2);
    assert_eq!(definition.primary_key(), [id.id, title.id]);
    assert!(!id.field.is_nullable());
    assert_eq!(definition.cluster_by(), Some(embedding));
    assert_eq!(definition.option("text").unwrap(), r#"Title, "long, ""body"""(stemmer=english, b=0.5)"#);
    assert_eq!(definition.option("vector").unwrap(), "embedding(metric=l2)");

    let bytes = postcard::to_stdvec(&definition).unwrap();
    assert_eq!(postcard::from_bytes::<Definition>(&bytes).unwrap(), definition);
}

#[test]
fn bad_options_say_what_is_wrong() {
    for (name, value, expected) in [
        ("txt", "id", "unknown option 'superfile.txt'"),
        ("text", "nope", "there is no column 'nope'; the table has: id, Title"),
        ("text", "\"title\"", "there is no column 'title'"),
        ("text", "id", "column 'id' is Int64, but a text index needs strings"),
        ("text", "a.t", "'a.t' is nested in column 'a'"),
        ("text", "title, title", "already has an index"),
        ("text", "title,", "expected a column name at the end"),
        ("text", "title(b=1", "expected ',' or ')' at the end"),
        ("text", "title(b)", "expected '=' before ')'"),
        ("text", "title(b=1, b=0)", "'b' is set twice"),
        ("text", "title(colour=red)", "colour"),
        ("text", "\"title", "a quote is not closed"),
        ("vector", "title", "a vector index needs a list"),
        ("primary_key", "a", "a primary key needs"),
        ("primary_key", "id, id", "twice"),
        ("primary_key", "id(x=1)", "takes none"),
        ("cluster_by", "id, title", "exactly one column"),
    ] {
        let message = docs().with_option(name, value).unwrap_err().to_string();
        assert!(message.contains(expected), "{value}: {message}");
    }
}

#[test]
fn field_ids_are_kept_by_a_rename_and_never_reused() {
    let id = docs().column("a").unwrap().id;
    let renamed = docs().with_renamed_column("a", "b").unwrap();
    assert_eq!(renamed.column("b").unwrap().id, id);
    let again = renamed.without_column("b").unwrap().with_column(&Field::new("b", DataType::Int8, true)).unwrap();
    assert!(again.column("b").unwrap().id > id);
    assert!(docs().with_renamed_column("a", "id").is_err());
    assert!(docs().with_primary_key(&["id"]).unwrap().without_column("id").is_err());
}

#[test]
fn our_columns_give_way_to_the_users() {
    let ours = docs();
    let fields = vec![
        Arc::new(Field::new("score", DataType::Int32, true)),
        Arc::new(Field::new("_id", DataType::Utf8, true)),
        ours.named_score_field("text_score"),
        ours.row_id_column().field.clone(),
    ];
    let definition = Definition::new(&Schema::new(fields)).unwrap();
    assert_eq!(definition.columns().len(), 2);
    assert_eq!(definition.score_field().name(), "_score");
    assert_eq!(definition.row_id_column().name(), "__id");
}

#[test]
fn types_that_parquet_cannot_hold_are_refused() {
    let deep = (0..100).fold(DataType::Int8, |inner, _| DataType::new_list(inner, true));
    let month_day_nano = DataType::Interval(IntervalUnit::MonthDayNano);
    for data_type in [deep, month_day_nano, DataType::Struct(Fields::empty()), DataType::Decimal128(5, -2)] {
        let error = Definition::new(&Schema::new(vec![Field::new("c", data_type, true)])).unwrap_err();
        assert!(error.to_string().contains("column 'c'"), "{error}");
    }
}

#[test]
fn a_difference_lists_each_contradiction() {
    let one = |data_type| Definition::new(&Schema::new(vec![Field::new("c", data_type, true)])).unwrap();
    assert_eq!(one(DataType::Utf8).difference(&one(DataType::Utf8View)), None);
    let given = one(DataType::Int32).with_primary_key(&["c"]).unwrap();
    assert_eq!(
        one(DataType::Utf8).with_option("text", "c").unwrap().difference(&given).unwrap(),
        "column 'c': the table has Utf8, but Int32 NOT NULL was given\n\
         superfile.text: the table has 'c', but none was given\n\
         superfile.primary_key: the table has none, but 'c' was given"
    );
}
