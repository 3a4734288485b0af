//! What each character is to the analyzer, from a table that fills in as scripts are met.

use std::sync::OnceLock;

use icu_normalizer::ComposingNormalizerBorrowed;
use icu_properties::props::{
    DefaultIgnorableCodePoint, ExtendedPictographic, GeneralCategory, GeneralCategoryGroup, LineBreak, Script,
};
use icu_properties::{CodePointMapData, CodePointSetData};

use super::fold::fold;

/// A family of scripts in which spaces do not mark off the words that users search for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Unspaced {
    /// Han, Hangul, Bopomofo and Yi: two characters are a typical word.
    Dense,
    Hiragana,
    Katakana,
    /// Thai, Lao, Khmer, Myanmar and their kin: alphabets whose letters carry marks.
    Alphabet,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Class {
    Separator,
    /// A letter or digit of a script that puts spaces between words.
    Letter,
    /// Belongs to the character before it.
    Mark,
    Unspaced(Unspaced),
    Emoji,
}

#[derive(Clone, Copy)]
pub(super) struct Character {
    pub(super) class: Class,
    /// What it folds to, if that is one character whatever its neighbours are.
    pub(super) folded: Option<char>,
}

const PAGE: usize = 128;

#[inline]
pub(super) fn character(c: char) -> Character {
    /// Planes 0 and 1. The rarer characters beyond are worked out each time.
    static PAGES: [OnceLock<Box<[Character; PAGE]>>; 0x20000 / PAGE] = [const { OnceLock::new() }; _];
    let (page, index) = (c as usize / PAGE, c as usize % PAGE);
    let describe_at = |index| describe(char::from_u32((page * PAGE + index) as u32).unwrap_or(' '));
    match PAGES.get(page) {
        Some(cell) => cell.get_or_init(|| Box::new(std::array::from_fn(describe_at)))[index],
        None => describe(c),
    }
}

#[cold]
fn describe(c: char) -> Character {
    let class = classify(c);
    // Beyond plane 0 there are letters that compose with the letter before them.
    let stands_alone = matches!(class, Class::Letter | Class::Unspaced(_)) && c <= '\u{FFFF}';
    let folded = stands_alone.then(|| only_char(&fold(c.encode_utf8(&mut [0; 4])))).flatten();
    Character { class, folded }
}

fn only_char(text: &str) -> Option<char> {
    let mut chars = text.chars();
    chars.next().filter(|_| chars.next().is_none())
}

fn classify(original: char) -> Class {
    match original {
        _ if is_invisible(original) => return Class::Mark,
        _ if CodePointSetData::new::<DefaultIgnorableCodePoint>().contains(original) => return Class::Separator,
        // An apostrophe that Unicode counts as a letter.
        '\u{2BC}' => return Class::Separator,
        // The vowels and finals of decomposed Hangul, and the Thai and Lao vowel AM.
        '\u{1160}'..='\u{11FF}' | '\u{D7B0}'..='\u{D7FF}' | '\u{E33}' | '\u{EB3}' => return Class::Mark,
        _ if is_pictograph(original) || is_flag_letter(original) => return Class::Emoji,
        _ => {}
    }
    // Width variants, radicals and the like are what they stand for.
    let c = only_char(&ComposingNormalizerBorrowed::new_nfkc().normalize(original.encode_utf8(&mut [0; 4])))
        .unwrap_or(original);
    if is_mark(c) {
        return Class::Mark;
    }
    let category = CodePointMapData::<GeneralCategory>::new().get(c);
    if !GeneralCategoryGroup::Letter.union(GeneralCategoryGroup::Number).contains(category) {
        return Class::Separator;
    }
    match CodePointMapData::<Script>::new().get(c) {
        Script::Han | Script::Hangul | Script::Bopomofo | Script::Yi => Class::Unspaced(Unspaced::Dense),
        Script::Hiragana => Class::Unspaced(Unspaced::Hiragana),
        Script::Katakana => Class::Unspaced(Unspaced::Katakana),
        _ if c == 'ー' => Class::Unspaced(Unspaced::Katakana),
        _ if c == '〆' => Class::Unspaced(Unspaced::Dense),
        _ if CodePointMapData::<LineBreak>::new().get(c) == LineBreak::ComplexContext => {
            Class::Unspaced(Unspaced::Alphabet)
        }
        _ => Class::Letter,
    }
}

pub(super) fn is_mark(c: char) -> bool {
    GeneralCategoryGroup::Mark.contains(CodePointMapData::<GeneralCategory>::new().get(c))
}

/// Whether it only affects how a word is drawn: soft hyphens, joiners, tatweel, variation selectors.
pub(super) fn is_invisible(c: char) -> bool {
    matches!(c, '\u{AD}' | '\u{34F}' | '\u{640}' | '\u{200D}' | '\u{2060}')
        || matches!(c, '\u{180B}'..='\u{180D}' | '\u{FE00}'..='\u{FE0F}' | '\u{E0100}'..='\u{E01EF}')
}

/// Leaves out ©, ®, ™ and arrows, which are punctuation in most text, and Ⓜ, a letter like Ⓐ.
fn is_pictograph(c: char) -> bool {
    c >= '\u{2300}' && c != 'Ⓜ' && CodePointSetData::new::<ExtendedPictographic>().contains(c)
}

fn is_flag_letter(c: char) -> bool {
    matches!(c, '\u{1F1E6}'..='\u{1F1FF}')
}

/// Appends the term of the emoji that starts `text`, and returns the emoji's length in bytes.
/// A flag or a joined sequence is one emoji. Skin tones and variation selectors are left out.
pub(super) fn read_emoji(text: &str, term: &mut String) -> usize {
    let mut chars = text.chars();
    let Some(first) = chars.next() else { return 0 };
    term.push(first);
    if is_flag_letter(first) && chars.as_str().starts_with(is_flag_letter) {
        term.extend(chars.next());
    }
    loop {
        let length = text.len() - chars.as_str().len();
        match chars.next() {
            Some('\u{FE0E}' | '\u{FE0F}' | '\u{1F3FB}'..='\u{1F3FF}') => {}
            Some(tag @ '\u{E0020}'..='\u{E007F}') => term.push(tag),
            Some(joiner @ '\u{200D}') if chars.as_str().starts_with(is_pictograph) => {
                term.push(joiner);
                term.extend(chars.next());
            }
            _ => return length,
        }
    }
}
