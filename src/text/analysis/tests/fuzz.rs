//! Seeded random input. `SUPERFILE_SEEDS` sets how many seeds each test takes.

use std::collections::HashSet;
use std::ops::Range;

use arrow::array::StringArray;
use fastrand::Rng;
use frostem::Algorithm;
use icu_normalizer::DecomposingNormalizerBorrowed;

use super::{analyzer, matcher};
use crate::codec::simd::on_every_level;
use crate::text::analysis::fold::{fold, shorten};
use crate::text::analysis::tokenizer::{Role, Token};
use crate::text::{Analyzer, Mode, Query, RowMatcher, phrase_frequency};

const ASCII: &str = "a|the|Oak|running|x9|7|C|@|`|[|{|/|:|z|Z|0|++|#| | | |.|\n|\0|\u{1}|<|&";
const OTHER: &str = "é|É|İ|ß|ﬁ|Ａ|ёж|й|Σ|क|ि|़|\u{301}|\u{323}|\u{AD}|\u{200B}|\u{200D}|\u{FE0F}|绿|茶|か|\u{3099}|ｶﾞ|ー|학|\
    \u{1112}\u{1161}|ก|า|ำ|้|ខ|្|🚀|🏽|🇩|＋＋|，|½|ﷺ|𠮷";
const SYNTAX: &str = "(|(|)|)|\"|\"|+|-|*|~|~2|^2|^|\\| AND | OR | NOT | | |oak|elm|the|绿茶|é|a.b";

fn seeds(quick: u64) -> impl Iterator<Item = Rng> {
    crate::codec::seeds(quick).map(Rng::with_seed)
}

fn join(rng: &mut Rng, alphabets: &[&str], most: usize) -> String {
    let pieces: Vec<_> = alphabets.iter().flat_map(|alphabet| alphabet.split('|')).collect();
    (0..rng.usize(..=most)).map(|_| pieces[rng.usize(..pieces.len())]).collect()
}

fn text(rng: &mut Rng) -> String {
    match rng.u8(..8) {
        0 | 1 => join(rng, &[ASCII], 150),
        2 => join(rng, &[ASCII, OTHER], 3).repeat(rng.usize(..150)),
        // Few pages of the character table, which is slow to fill in a debug build.
        3 => (0..rng.usize(..20)).map(|_| rng.char('\0'..'\u{3400}')).collect(),
        _ => join(rng, &[ASCII, OTHER], 60),
    }
}

fn any_analyzer(rng: &mut Rng) -> Analyzer {
    let stemmer = ("stemmer", rng.choice(Algorithm::all()).unwrap().name());
    match rng.u8(..4) {
        0 => analyzer(&[stemmer]),
        1 => analyzer(&[stemmer, ("stopwords", "english")]),
        _ => Analyzer::default(),
    }
}

type Owned = (String, u32, Range<usize>, Role);

fn owned(token: Token<'_>) -> Owned {
    (token.term.to_owned(), token.position, token.span, token.role)
}

#[test]
fn the_fast_path_equals_the_plain_one() {
    for mut rng in seeds(300) {
        let (analyzer, text) = (any_analyzer(&mut rng), text(&mut rng));
        let mut plain = Vec::new();
        analyzer.tokenizer().text_plainly(&text, |token| plain.push(owned(token)));
        on_every_level(|| {
            let mut fast = Vec::new();
            analyzer.tokenizer().text(&text, |token| fast.push(owned(token)));
            assert_eq!(fast, plain, "{text:?}");
        });

        assert!(plain.is_sorted_by_key(|(_, position, ..)| position), "{text:?}");
        let distinct: HashSet<_> = plain.iter().map(|(term, position, ..)| (term, position)).collect();
        assert_eq!(distinct.len(), plain.len(), "{text:?}");
        for (term, _, span, _) in &plain {
            assert!((1..256).contains(&term.len()) && !term.contains('\0'), "{term:?}");
            assert!(text.get(span.clone()).is_some_and(|original| !original.is_empty()), "{text:?}");
        }
    }
}

#[test]
fn folding_by_table_equals_folding_the_whole_word() {
    for mut rng in seeds(300) {
        let text = text(&mut rng);
        Analyzer::default().tokenizer().text(&text, |token| {
            let original = &text[token.span];
            if matches!(token.role, Role::Word | Role::Character(_)) && original.starts_with(char::is_alphabetic) {
                let mut expected = fold(original);
                shorten(&mut expected);
                assert_eq!(token.term, expected, "{text:?}");
            }
        });
    }
}

#[test]
fn decomposed_text_has_the_same_terms() {
    for mut rng in seeds(300) {
        let text = join(&mut rng, &[ASCII, OTHER], 40);
        let decomposed = DecomposingNormalizerBorrowed::new_nfd().normalize(&text);
        assert_eq!(Analyzer::default().terms(&decomposed), Analyzer::default().terms(&text), "{text:?}");
    }
}

#[test]
fn a_text_finds_itself_and_its_snippets_are_its_own() {
    for mut rng in seeds(150) {
        let (analyzer, text) = (any_analyzer(&mut rng), text(&mut rng));
        let texts = StringArray::from(vec![text.as_str()]);
        for mode in [Mode::Any, Mode::All, Mode::Phrase, Mode::Prefix, Mode::Fuzzy] {
            // An automaton for each word is slow in a debug build.
            if mode == Mode::Fuzzy && text.len() > 40 {
                continue;
            }
            let matcher = matcher(&analyzer, &text, mode);
            let has_terms = !analyzer.terms(&text).is_empty();
            assert_eq!(matcher.matches(&texts).unwrap().value(0), has_terms, "{text:?} in mode {mode}");

            let max_chars = rng.usize(..30);
            let html = matcher.snippets(&texts, max_chars).unwrap().value(0).replace("<b>", "").replace("</b>", "");
            assert!(!html.contains(['<', '>']));
            let escapes = [("&lt;", "<"), ("&gt;", ">"), ("&quot;", "\""), ("&#39;", "'"), ("&amp;", "&")];
            let passage = escapes.iter().fold(html, |html, (escaped, plain)| html.replace(escaped, plain));
            assert!(text.contains(&passage) && passage.chars().count() <= max_chars, "{passage:?} of {text:?}");
        }
    }
}

#[test]
fn unspaced_search_is_substring_search() {
    for mut rng in seeds(200) {
        let alphabet = ["绿|茶|か|ー|학| ", "ก|กิ|า|น้ำ| "][rng.usize(..2)];
        let texts: Vec<_> = (0..10).map(|_| join(&mut rng, &[alphabet], 12)).collect();
        let query = join(&mut rng, &[alphabet], 4).replace(' ', "");
        let found =
            matcher(&Analyzer::default(), &query, Mode::All).matches(&StringArray::from(texts.clone())).unwrap();
        for (text, found) in texts.iter().zip(found.values()) {
            let ends_whole = |at: usize| text[at..].strip_prefix(&query).is_some_and(|rest| !rest.starts_with('ิ'));
            let expected = !query.is_empty() && text.char_indices().any(|(at, _)| ends_whole(at));
            assert_eq!(found, expected, "{query:?} in {text:?}");
        }
    }
}

fn assert_well_formed(query: &Query) {
    match query {
        Query::Nothing => panic!("an empty clause"),
        Query::Phrase { terms, .. } | Query::PrefixPhrase { terms, .. } => {
            assert!(terms.len() > 1 && terms[0].1 == 0 && terms.is_sorted_by(|a, b| a.1 < b.1), "{terms:?}");
        }
        Query::Boolean { must, should, must_not } => {
            must.iter().chain(should).chain(must_not).for_each(assert_well_formed)
        }
        Query::Term { boost, .. } | Query::Expansion { boost, .. } => assert!(boost.is_finite()),
    }
}

#[test]
fn the_parser_gives_a_query_or_points_at_an_error() {
    let texts = StringArray::from(vec!["oak elm", "the 绿茶"]);
    for mut rng in seeds(2000) {
        let analyzer = any_analyzer(&mut rng);
        let text = if rng.bool() { join(&mut rng, &[SYNTAX], 8) } else { join(&mut rng, &[SYNTAX, ASCII, OTHER], 12) };
        for mode in Mode::EVERY {
            match Query::parse(&analyzer, &text, mode) {
                Ok(Query::Nothing) => {}
                Ok(query) => {
                    assert_well_formed(&query);
                    if mode == Mode::Query {
                        RowMatcher::new(&analyzer, &query).snippets(&texts, 5).unwrap();
                    }
                }
                Err(error) => assert!(mode == Mode::Query && error.to_string().ends_with('^'), "{text:?}: {error}"),
            }
        }
    }
}

/// A random expression, and its truth for each of the 16 subsets of four words.
fn expression(rng: &mut Rng, depth: usize) -> (String, u16) {
    if depth == 0 {
        return rng
            .choice([("a", 0xAAAA), ("b", 0xCCCC), ("c", 0xF0F0), ("d", 0xFF00)])
            .map(|(word, rows)| (word.into(), rows))
            .unwrap();
    }
    let [(x, xs), (y, ys), (z, zs)] = [(); 3].map(|()| {
        let depth = rng.usize(..depth);
        expression(rng, depth)
    });
    match rng.u8(..6) {
        0 => (format!("({x} OR {y} AND {z})"), xs | (ys & zs)),
        1 => (format!("({x} AND NOT {y} OR NOT {z})"), (xs & !ys) | !zs),
        2 => (format!("(+{x} {y} -{z})"), xs & !zs),
        3 => (format!("({x} {y} NOT {z})"), (xs | ys) & !zs),
        4 => (format!("(-{x} -{y})"), !xs & !ys),
        _ => (format!("(+{x} +{y}^2)"), xs & ys),
    }
}

#[test]
fn nested_operators_follow_logic() {
    let subset =
        |row: usize| (0..4).filter(|bit| row >> bit & 1 == 1).map(|bit| ["a ", "b ", "c ", "d "][bit]).collect();
    let texts = StringArray::from((0..16).map(subset).collect::<Vec<String>>());
    for mut rng in seeds(200) {
        let (text, expected) = expression(&mut rng, 3);
        let found = matcher(&Analyzer::default(), &text, Mode::Query).matches(&texts).unwrap();
        assert_eq!(found.values().set_indices().map(|row| 1 << row).sum::<u16>(), expected, "{text}");
    }
}

/// Tries every way to give the remaining terms positions of their own.
fn can_place(positions: &[Vec<u32>], chosen: &mut Vec<u32>, slop: u32) -> bool {
    let Some(choices) = positions.get(chosen.len()) else {
        let starts = chosen.iter().enumerate().map(|(offset, &position)| i64::from(position) - offset as i64);
        return starts.clone().max().unwrap() - starts.min().unwrap() <= i64::from(slop);
    };
    choices.iter().any(|position| {
        let is_free = !chosen.contains(position);
        chosen.push(*position);
        let placed = is_free && can_place(positions, chosen, slop);
        chosen.pop();
        placed
    })
}

#[test]
fn phrase_frequency_equals_exhaustive_search() {
    for mut rng in seeds(2000) {
        let row: Vec<_> = (0..rng.usize(..12)).map(|_| rng.u8(..3)).collect();
        let phrase: Vec<_> = (0..rng.usize(2..5)).map(|_| rng.u8(..3)).collect();
        let terms: Vec<_> = phrase.iter().map(u8::to_string).zip(0..).collect();
        let positions_of = |word: &u8| (0..row.len() as u32).filter(|&at| row[at as usize] == *word).collect();
        let positions: Vec<Vec<u32>> = phrase.iter().map(positions_of).collect();

        let exact = row.windows(phrase.len()).filter(|window| *window == phrase).count();
        assert_eq!(phrase_frequency(&terms, &positions, 0) as usize, exact, "{phrase:?} in {row:?}");
        let slop = rng.u32(1..5);
        let frequency = phrase_frequency(&terms, &positions, slop) as usize;
        assert_eq!(frequency > 0, can_place(&positions, &mut Vec::new(), slop), "{phrase:?}~{slop} in {row:?}");
        assert!(frequency >= exact && positions.iter().all(|positions| frequency <= positions.len()));
    }
}
