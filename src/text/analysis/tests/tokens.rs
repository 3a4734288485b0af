//! What text becomes.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, DictionaryArray, Int32Array, ListArray, NullArray, StringArray};
use arrow::buffer::OffsetBuffer;
use arrow::compute::cast;
use arrow::datatypes::{DataType, Field, Int8Type};

use super::{Rows, analyzer, matcher};
use crate::text::{Analyzer, Mode, TextColumn, TextSettings};

#[track_caller]
fn assert_terms(text: &str, expected: &str) {
    assert_eq!(Analyzer::default().terms(text).join(" "), expected);
}

#[test]
fn words_end_at_anything_but_letters_digits_and_marks() {
    assert_terms("java.lang.NullPointerException", "java lang nullpointerexception");
    assert_terms("snake_case cat's cat’s 10.0.0.1 x86-64", "snake case cat s cat s 10 0 0 1 x86 64");
    assert_terms("Java™ © 2020 → “done”…", "java 2020 done");
    assert_terms("??? \0 \u{301}", "");
}

#[test]
fn case_width_and_latin_accents_fold() {
    assert_terms(
        "CRÈME cre\u{300}me Żółw Straße İİ ıI Việt Œuvre Søren",
        "creme creme zolw strasse ii ii viet oeuvre soren",
    );
    assert_terms("ＡＢＣ１２３ ﬁle 𝐁𝐨𝐥𝐝 hy\u{AD}phen", "abc123 file bold hyphen");
    assert_terms("ЁЛКА ΟΔΌΣ οδός", "ёлка οδόσ οδόσ");
    assert_terms("ⓂⒶⓅ", "map");
    assert_terms("ｶﾞｽ", "ガ ガス ス");
}

#[test]
fn marks_that_change_a_word_stay() {
    assert_terms("мой мои мои\u{306} काम कम", "мой мои мой काम कम");
    assert_terms("が か\u{3099} か", "が が か");
    assert_terms("\u{1112}\u{1161}\u{11A8}\u{1100}\u{116D}", "학 학교 교");
    assert_eq!(Analyzer::default().terms("น้ำ"), Analyzer::default().terms("น้\u{E4D}า"));
}

#[test]
fn emoji_are_words() {
    assert_terms("launch🚀🚀now ❤️ ❤ 👍🏽", "launch 🚀 🚀 now ❤ ❤ 👍");
    assert_terms("🇩🇪🇫🇷 👩🏽‍🔬 1️⃣", "🇩🇪 🇫🇷 👩‍🔬 1");
}

#[test]
fn names_with_symbols_keep_them_as_a_second_term() {
    assert_terms("C++, C# and Ｆ＃; g++11", "c c++ c c# and f f# g g++ 11");
    assert_terms("a+b a++b page#top issue#4 1++ c+", "a b a b page top issue 4 1 c");
    assert_terms("C++を", "c c++ を");
}

#[test]
fn long_words_match_only_themselves() {
    let hash = "0123456789abcdef".repeat(4);
    assert_terms(&hash, &hash);
    for letter in ["a", "ж"] {
        let stem = letter.repeat(5000);
        let (first, second) = (format!("{stem}x"), format!("{stem}y"));
        let rows = Rows::new(&[&first, &second, &letter.repeat(200)]);
        rows.expect_in_every_mode(&first.to_uppercase(), &[1]);
        rows.expect(Mode::Any, &stem, &[]);
        rows.expect(Mode::Prefix, &letter.repeat(100), &[1, 2, 3]);
    }
}

#[test]
fn length_counts_positions_that_are_indexed() {
    let texts = StringArray::from(vec![Some("the running C++ 绿茶"), Some("the"), Some("i++"), Some(""), None]);
    let column = TextColumn::new(&texts).unwrap();
    let analyzer = analyzer(&[("stemmer", "english"), ("stopwords", "english")]);
    let lengths: Vec<_> = (0..5).map(|row| analyzer.tokenizer().row(&column, row, |_| ())).collect();
    assert_eq!(lengths, [Some(4), Some(0), Some(1), Some(0), None]);
}

#[test]
fn every_string_type_reads_alike() {
    let strings = StringArray::from(vec![Some("skipped"), Some("oak"), None, Some("elm")]);
    let dictionary = DataType::Dictionary(Box::new(DataType::Int8), Box::new(DataType::LargeUtf8));
    let oak = matcher(&Analyzer::default(), "oak", Mode::Any);
    for data_type in [DataType::Utf8, DataType::LargeUtf8, DataType::Utf8View, dictionary] {
        assert!(TextColumn::accepts(&data_type));
        let texts = cast(&strings, &data_type).unwrap().slice(1, 3);
        assert_eq!(oak.matches(&texts).unwrap(), vec![Some(true), None, Some(false)].into());
    }
    let no_values: DictionaryArray<Int8Type> = [None::<&str>].into_iter().collect();
    assert_eq!(oak.matches(&no_values).unwrap().null_count(), 1);
    assert_eq!(oak.matches(&NullArray::new(2)).unwrap().null_count(), 2);
    assert!(oak.matches(&Int32Array::from(vec![1])).unwrap_err().to_string().contains("not Int32"));
}

#[test]
fn no_phrase_spans_list_items() {
    let items = [Some("x"), Some("x"), Some("red"), Some("oak"), None, Some("red oak"), Some("red oak"), None];
    let item = Arc::new(Field::new_list_field(DataType::Utf8, true));
    let values: ArrayRef = Arc::new(StringArray::from(items.to_vec()));
    let valid = vec![true, true, true, false];
    let lists = ListArray::new(item.clone(), OffsetBuffer::from_lengths([2; 4]), values, Some(valid.into()));
    let types = [
        DataType::List(item.clone()),
        DataType::LargeList(item.clone()),
        DataType::ListView(item.clone()),
        DataType::FixedSizeList(item, 2),
    ];
    for data_type in types {
        assert!(TextColumn::accepts(&data_type));
        let texts = cast(&lists, &data_type).unwrap().slice(1, 3);
        let query = |text| matcher(&Analyzer::default(), text, Mode::Query);
        assert_eq!(query("\"red oak\"~1000").matches(&texts).unwrap(), vec![Some(false), Some(true), None].into());
        assert_eq!(query("+red +oak").matches(&texts).unwrap(), vec![Some(true), Some(true), None].into());
        let snippets = vec![Some("<b>oak</b>"), Some("red <b>oak</b>"), None];
        assert_eq!(query("oak").snippets(&texts, 50).unwrap(), snippets.into());
    }
}

#[test]
fn settings_are_checked_and_spelled_one_way() {
    let mut settings = TextSettings::default();
    for (name, value) in [("Stemmer", "EN"), ("stopwords", "fr"), ("positions", "false"), ("k1", "2"), ("b", "0")] {
        settings.set(name, value).unwrap();
    }
    let (stemmer, stopwords) = (Some("english".to_owned()), Some("french".to_owned()));
    assert_eq!(settings, TextSettings { stemmer, stopwords, positions: false, k1: 2.0, b: 0.0 });
    for (name, value, message) in [
        ("stemmer", "klingon", "no stemmer for 'klingon'"),
        ("stopwords", "klingon", "no stopwords for 'klingon'"),
        ("positions", "maybe", "true or false"),
        ("k1", "NaN", "from 0 to 1000"),
        ("k1", "high", "takes a number"),
        ("b", "1.5", "from 0 to 1,"),
        ("size", "1", "unknown text option 'size'"),
    ] {
        let error = TextSettings::default().set(name, value).unwrap_err().to_string();
        assert!(error.contains(message), "{error}");
    }
    assert_eq!("PREFIX".parse::<Mode>().unwrap(), Mode::Prefix);
    assert!("or".parse::<Mode>().unwrap_err().to_string().contains("any, all, phrase"));
}
