//! What queries find.

use super::Rows;
use crate::text::Mode::{All, Any, Fuzzy, Phrase, Prefix, Query as Syntax};
use crate::text::{Analyzer, Mode, Pattern, Query};

fn parse(text: &str, mode: Mode) -> Query {
    Query::parse(&Analyzer::default(), text, mode).unwrap()
}

fn terms(terms: &[&str]) -> Vec<Query> {
    terms.iter().map(|&term| Query::term(term.to_owned())).collect()
}

#[test]
fn plain_text_has_no_operators() {
    let rows = Rows::new(&["oak", "oak elm", "elm fir ash"]);
    for query in ["oak:", "\"oak", "(oak", "-oak", "oak OR", "oak isn't", "oak C++", "oak-tree", "http://oak/x"] {
        rows.expect(Any, query, &[1, 2]);
    }
    rows.expect_in_every_mode("", &[]);
    rows.expect_in_every_mode("???", &[]);
    assert_eq!(parse("oak Oak", Any), Query::any_of(terms(&["oak", "oak"])));
}

#[test]
fn a_word_of_several_tokens_is_a_run() {
    let rows = Rows::new(&["mail bob@example.com", "example.com has no bob", "bob@other.org is an example"]);
    rows.expect(Any, "bob@example.com", &[1, 2, 3]);
    rows.expect(All, "bob@example.com", &[1]);
    rows.expect(All, "com example bob", &[1, 2]);
    rows.expect(Prefix, "bob@exa", &[1]);
    rows.expect(Prefix, "bob exa ?", &[1, 2, 3]);
    rows.expect(Prefix, "exa bob", &[]);
    rows.expect(Syntax, "bob -bob@exa*", &[2, 3]);
}

#[test]
fn symbols_rank_in_loose_modes_and_filter_in_strict_ones() {
    let rows = Rows::new(&["modern C++ code", "vitamin C", "C# code"]);
    rows.expect(Any, "C", &[1, 2, 3]);
    assert_eq!(parse("C++", Any), Query::any_of(terms(&["c", "c++"])));
    for mode in [All, Phrase, Prefix, Syntax] {
        rows.expect(mode, "C++", &[1]);
    }
    rows.expect(Phrase, "c# code", &[3]);
    rows.expect(Phrase, "c code", &[1, 3]);
}

#[test]
fn words_are_found_inside_unspaced_text() {
    let rows = Rows::new(&[
        "我喜欢喝绿茶",
        "明日は図書館へ行く",
        "학교에서 만나요",
        "ฉันชอบดื่มกาแฟ",
        "ຂ້ອຍມັກກາເຟ",
        "ខ្ញុំចូលចិត្ត\u{200B}កាហ្វេ",
        "茶绿，コード、การบ้าน かっこう",
        "iPhone手机とコーヒー",
    ]);
    for (query, row) in [("绿茶", 1), ("喜", 1), ("図書館", 2), ("학교", 3), ("요", 3), ("กาแฟ", 4), ("ກາເຟ", 5)]
    {
        rows.expect_in_every_mode(query, &[row]);
    }
    rows.expect_in_every_mode("ចិត្តកាហ្វេ", &[6]);
    rows.expect_in_every_mode("茶", &[1, 7]);
    rows.expect_in_every_mode("コーヒー", &[8]);
    rows.expect_in_every_mode("iphone手机", &[8]);
    rows.expect_in_every_mode("がっこう", &[]);
    rows.expect(Phrase, "喜欢 喝 绿茶", &[1]);
    rows.expect(Phrase, "喜欢绿茶", &[]);
    rows.expect(All, "绿茶，喜欢", &[1]);
    // The last letter typed may still get its marks.
    rows.expect(Prefix, "ชอบด", &[4]);
    rows.expect(All, "ชอบด", &[]);
}

#[test]
fn any_mode_finds_the_words_of_an_unspaced_sentence() {
    let rows = Rows::new(&["绿茶很香", "茶杯", "猫の写真", "犬が走る", "ข้าวสวย", "กาแฟ"]);
    rows.expect(Any, "我喜欢绿茶", &[1]);
    rows.expect(All, "我喜欢绿茶", &[]);
    rows.expect(Any, "猫が好き", &[3]);
    rows.expect(Any, "ข้าวผัดกุ้ง", &[5]);
    let mut clauses = vec![parse("図書館", Phrase)];
    clauses.extend(terms(&["図書", "書館"]));
    assert_eq!(parse("図書館", Any), Query::any_of(clauses));
}

#[test]
fn phrases_keep_order_gaps_and_repeats() {
    let texts = ["train to york", "train from york", "train york", "very good", "very very good", "york train"];
    let rows = Rows::new(&texts);
    rows.expect(Phrase, "train to york", &[1]);
    rows.expect(Syntax, "\"very very good\"~1", &[5]);
    rows.expect(Syntax, "\"train york\"~1", &[1, 2, 3]);
    rows.expect(Syntax, "\"train york\"~2", &[1, 2, 3, 6]);
    Rows::with(&[("stopwords", "english")], &texts).expect(Phrase, "the train to york", &[1, 2]);
}

#[test]
fn stop_words_drop_out_of_queries_too() {
    let texts = ["the oak", "elm", "oak theory"];
    Rows::new(&texts).expect(Any, "the", &[1]);
    let rows = Rows::with(&[("stopwords", "english")], &texts);
    rows.expect(All, "the oak", &[1, 3]);
    rows.expect(Any, "the", &[]);
    rows.expect(Syntax, "+the oak", &[1, 3]);
    rows.expect(Syntax, "the -oak", &[]);
    rows.expect(Prefix, "the", &[3]);
    rows.expect(Prefix, "oak the", &[1, 3]);
    Rows::with(&[("stopwords", "spanish")], &["té verde", "te veo"]).expect(Any, "TÉ", &[1]);
}

#[test]
fn stemming_leaves_prefixes_and_typos_working() {
    let rows = Rows::with(&[("stemmer", "english")], &["running connections", "she runs", "runway", "experiment"]);
    rows.expect(Any, "run", &[1, 2]);
    rows.expect(Phrase, "runs connected", &[1]);
    rows.expect(Prefix, "runn", &[1]);
    rows.expect(Prefix, "running", &[1, 2]);
    rows.expect(Prefix, "running-connecti", &[1]);
    rows.expect(Fuzzy, "connectoins", &[1]);
    // Its stem is `experiment`, whose own stem is `experi`.
    rows.expect(Any, "experimental", &[]);
    assert_eq!(rows.analyzer.terms("Running connections"), ["run", "connect"]);
}

#[test]
fn stemming_reads_accents_but_does_not_need_them() {
    let rows = Rows::with(&[("stemmer", "french")], &["pommes mangées", "pommes mangees", "manger"]);
    rows.expect(Any, "mangées", &[1, 2, 3]);
    rows.expect(Any, "manger", &[1, 3]);
    rows.expect(Phrase, "pomme mangees", &[1, 2]);
    rows.expect(Phrase, "pomme MANGÉES", &[1, 2]);
}

#[test]
fn edits_grow_with_the_word() {
    let rows = Rows::new(&["ox", "oak", "maple", "willow", "ёлка"]);
    for (query, found) in [("ax", 0), ("oka", 2), ("mapel", 3), ("mopel", 0), ("wilolv", 4), ("vvilov", 0), ("елка", 5)]
    {
        rows.expect(Fuzzy, query, &[found][..found.min(1)]);
    }
    rows.expect(Syntax, "ax~1 mopel~2 oka~0", &[1, 3]);
}

#[test]
fn operators_mean_what_they_say() {
    let rows = Rows::new(&["oak", "oak elm", "elm fir ash", "", "and or"]);
    let cases: [(&str, &[usize]); 16] = [
        ("oak fir", &[1, 2, 3]),
        ("+oak fir", &[1, 2]),
        ("elm -oak", &[3]),
        ("elm NOT oak", &[3]),
        ("-oak", &[3, 4, 5]),
        ("NOT NOT oak", &[1, 2]),
        ("oak AND elm", &[2]),
        ("ash OR oak AND elm", &[2, 3]),
        ("(ash OR oak) AND NOT elm", &[1]),
        ("oak OR NOT elm", &[1, 2, 4, 5]),
        ("NOT oak AND NOT elm", &[4, 5]),
        ("+(oak ash) +\"elm fir\"", &[3]),
        ("-(oak OR ash) or", &[5]),
        ("oak and", &[1, 2, 5]),
        ("fi* oka~", &[1, 2, 3]),
        (r#"\-oak \(\*\" \AND"#, &[1, 2, 5]),
    ];
    for (query, expected) in cases {
        rows.expect(Syntax, query, expected);
    }
}

#[test]
fn boosts_multiply_into_the_leaves() {
    let expected = vec![
        Query::Term { term: "oak".to_owned(), boost: 6.0 },
        Query::Expansion { pattern: Pattern::Prefix("el".to_owned()), stems: Vec::new(), boost: 1.5 },
        Query::Phrase { terms: vec![("a".to_owned(), 0), ("b".to_owned(), 1)], slop: 2, boost: 3.0 },
    ];
    assert_eq!(parse("(oak^2 el*^.5 \"a b\"~2)^3", Syntax), Query::any_of(expected));
}

#[test]
fn syntax_errors_point_at_the_place() {
    let error = |text: &str| Query::parse(&Analyzer::default(), text, Syntax).unwrap_err().to_string();
    assert_eq!(
        error("żółw \"oak"),
        "syntax error at character 6 of the query: this quote is never closed\n  żółw \"oak\n       ^"
    );
    for (text, place, problem) in [
        ("a (b", 3, "never closed"),
        ("a b)", 4, "closes nothing"),
        ("a ()", 3, "empty"),
        ("a OR", 3, "after it"),
        ("AND", 1, "before it"),
        ("a OR AND b", 6, "before it"),
        ("a - b", 3, "must touch"),
        ("*a", 1, "cannot be used here"),
        ("a*b", 2, "only end a word"),
        ("a~3", 2, "0, 1 or 2"),
        ("\"a b\"~1001", 6, "0 to 1000"),
        ("a^-1", 2, "takes a boost"),
        ("a^inf", 2, "takes a boost"),
        ("(a^9999)^9999", 9, "takes a boost"),
        (&"(".repeat(60_000), 33, "32 deep"),
        (&"NOT ".repeat(10_000), 129, "32 deep"),
    ] {
        let message = error(text);
        assert!(message.contains(&format!("character {place} ")) && message.contains(problem), "{message}");
        assert!(message.len() < 400);
    }
}

#[test]
fn a_query_past_the_size_limit_is_refused() {
    let pages = "oak ".repeat(16_384);
    assert!(Query::parse(&Analyzer::default(), &pages, Any).is_ok());
    let error = Query::parse(&Analyzer::default(), &(pages + "x"), Any).unwrap_err();
    assert!(error.to_string().contains("the limit is 65536"));
}
