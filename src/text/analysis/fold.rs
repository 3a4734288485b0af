//! Makes the spellings of one word equal. These are the definitions; the tokenizer has shortcuts.

use std::fmt::Write;

use icu_casemap::CaseMapperBorrowed;
use icu_normalizer::{ComposingNormalizerBorrowed, DecomposingNormalizerBorrowed};
use icu_properties::CodePointMapData;
use icu_properties::props::Script;

use super::characters::{is_invisible, is_mark};

/// A longer word is cut to this many bytes, followed by a hash of all of it.
pub(super) const MAX_WORD_BYTES: usize = 200;

/// Normalizes a word and folds its case and Latin accents.
pub(super) fn fold(word: &str) -> String {
    fold_accents(&fold_case(word))
}

/// NFKC with full case folding. Accents stay, as stemmers need them.
pub(super) fn fold_case(word: &str) -> String {
    if word.is_ascii() {
        return word.to_ascii_lowercase();
    }
    let visible = word.chars().filter(|&c| !is_invisible(c));
    let decomposed: String = DecomposingNormalizerBorrowed::new_nfkd().normalize_iter(visible).collect();
    // Folding İ leaves its dot behind as a mark.
    let folded = CaseMapperBorrowed::new().fold_string(&decomposed).replace("i\u{307}", "i");
    ComposingNormalizerBorrowed::new_nfkc().normalize(&folded).into_owned()
}

/// Takes marks and strokes off the Latin letters and the digits of a lower-case word.
pub(super) fn fold_accents(word: &str) -> String {
    if word.is_ascii() {
        return word.to_owned();
    }
    let mut plain = String::with_capacity(word.len());
    let mut on_latin = false;
    for c in DecomposingNormalizerBorrowed::new_nfd().normalize_iter(word.chars()) {
        if !is_mark(c) {
            on_latin = c.is_ascii() || CodePointMapData::<Script>::new().get(c) == Script::Latin;
        } else if on_latin {
            continue;
        }
        match c {
            'æ' => plain.push_str("ae"),
            'œ' => plain.push_str("oe"),
            'þ' => plain.push_str("th"),
            'ð' | 'đ' => plain.push('d'),
            'ħ' => plain.push('h'),
            'ı' => plain.push('i'),
            'ł' => plain.push('l'),
            'ø' => plain.push('o'),
            'ŧ' => plain.push('t'),
            _ => plain.push(c),
        }
    }
    ComposingNormalizerBorrowed::new_nfc().normalize(&plain).into_owned()
}

/// Bounds a term's size. Two long words give one term only if they are the same word, and the
/// part that is kept still answers prefixes.
#[inline]
pub(super) fn shorten(term: &mut String) {
    if term.len() > MAX_WORD_BYTES {
        let hash = xxhash_rust::xxh3::xxh3_128(term.as_bytes());
        term.truncate(term.floor_char_boundary(MAX_WORD_BYTES));
        write!(term, "…{hash:032x}").expect("a String takes any text");
    }
}
