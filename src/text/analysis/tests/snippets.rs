//! Which passage is shown, and how.

use arrow::array::StringArray;

use super::matcher;
use crate::text::{Analyzer, Mode};

fn snippet(text: &str, query: &str, max_chars: usize) -> String {
    let matcher = matcher(&Analyzer::default(), query, Mode::Query);
    matcher.snippets(&StringArray::from(vec![text]), max_chars).unwrap().value(0).to_owned()
}

#[test]
fn spans_are_in_the_original_text() {
    for max_chars in 0..=20 {
        let expected = match max_chars {
            0 => "",
            1 => "<b>o</b>",
            2 => "<b>oa</b>",
            3..=7 => "<b>oak</b>",
            8..=10 => "żółw <b>oak</b>",
            _ => "İİ żółw <b>oak</b>",
        };
        assert_eq!(snippet("İİ żółw oak", "oak", max_chars), expected, "{max_chars}");
    }
}

#[test]
fn the_passage_with_the_most_different_words_wins() {
    let text = "disk disk disk and much else before the disk is full at last, and more after";
    assert_eq!(snippet(text, "disk full", 24), "the <b>disk</b> is <b>full</b> at last");
    assert_eq!(snippet(text, "absent", 16), "disk disk disk");
    assert_eq!(snippet("unbreakable", "absent", 4), "unbr");
}

#[test]
fn only_what_the_query_finds_is_bold() {
    assert_eq!(snippet("red fir, red oak", "\"red oak\" -fir", 99), "red fir, <b>red</b> <b>oak</b>");
    assert_eq!(snippet("Maples and C++", "map* adn~ c++", 99), "<b>Maples</b> <b>and</b> <b>C++</b>");
    assert_eq!(snippet("明日は図書館へ行く", "図書館", 7), "日は<b>図書館</b>へ行");
}

#[test]
fn text_stays_text() {
    assert_eq!(snippet("<b a='1'>&\"", "b", usize::MAX), "&lt;<b>b</b> a=&#39;1&#39;&gt;&amp;&quot;");
}
