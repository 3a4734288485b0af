//! Splits text into tokens.
//!
//! Each word, each emoji and each character of an unspaced script takes one position and adds one
//! to the row's length. Further terms may share that position: see [`Role`].

use std::ops::Range;

use super::characters::{Class, Unspaced, character, read_emoji};
use super::fold::{MAX_WORD_BYTES, fold, shorten};
use super::language::{FormsCache, Language};
use super::runs::for_each_run;
use super::{ITEM_GAP, TextColumn, TextSettings};
use crate::Result;

/// One occurrence of a term. Positions never decrease, and no term occurs twice at one position.
pub(crate) struct Token<'a> {
    /// Not empty, and shorter than 256 bytes.
    pub(crate) term: &'a str,
    pub(crate) position: u32,
    /// Where it lies in the original text (for a list, in its item).
    pub(crate) span: Range<usize>,
    pub(super) role: Role,
}

/// Why a token was made. One of the first three opens each position.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Role {
    /// A word, its stem, or an emoji.
    Word,
    /// Holds its position, but is not indexed.
    StopWord,
    /// One character of an unspaced script, with its marks.
    Character(Unspaced),
    /// That character and the next.
    Pair,
    /// The word with the `++` or `#` that follows it.
    Symbol,
    /// The stem of the word with its accents.
    AccentedStem,
    /// A stemmed word in full.
    Written,
}

/// Cheap to clone and to share.
#[derive(Clone, Debug, Default)]
pub(crate) struct Analyzer {
    language: Language,
}

impl Analyzer {
    /// Fails on an unknown language or a `k1` or `b` out of range.
    pub(crate) fn new(settings: &TextSettings) -> Result<Self> {
        settings.check_ranges()?;
        Ok(Self { language: Language::new(settings)? })
    }

    /// Cheap: no allocation until a text needs one.
    pub(crate) fn tokenizer(&self) -> Tokenizer<'_> {
        let scanner =
            Scanner { language: &self.language, cache: FormsCache::default(), term: String::new(), position: 0 };
        Tokenizer { scanner, lowered: String::new() }
    }

    /// The terms of a text, in order: SQL's `tokenize`.
    #[cfg(any(feature = "sql", test))]
    pub(crate) fn terms(&self, text: &str) -> Vec<String> {
        let mut terms = Vec::new();
        self.tokenizer().text(text, |token| {
            if !matches!(token.role, Role::StopWord | Role::Written) {
                terms.push(token.term.to_owned());
            }
        });
        terms
    }

    /// A shortcut for the commonest query word: its term, if lowering its case is all there is to do.
    #[inline]
    pub(super) fn simple_term(&self, word: &str) -> Option<String> {
        let simple = self.language.is_neutral()
            && (1..=MAX_WORD_BYTES).contains(&word.len())
            && word.bytes().all(|byte| byte.is_ascii_alphanumeric());
        simple.then(|| word.to_ascii_lowercase())
    }
}

/// An analyzer with its scratch buffers and stem cache.
pub(crate) struct Tokenizer<'a> {
    scanner: Scanner<'a>,
    lowered: String,
}

impl Tokenizer<'_> {
    /// Emits the tokens of one row and returns its BM25 length, which is 0 only if there are no
    /// tokens. `None` for a NULL row. List items lie further apart than any slop can reach.
    #[inline]
    pub(crate) fn row(&mut self, column: &TextColumn<'_>, row: usize, mut emit: impl FnMut(Token<'_>)) -> Option<u32> {
        self.row_by_item(column, row, |_, token| emit(token))
    }

    /// [`Self::row`], also telling which of the column's items each token is in.
    #[inline]
    pub(super) fn row_by_item(
        &mut self,
        column: &TextColumn<'_>,
        row: usize,
        mut emit: impl FnMut(usize, Token<'_>),
    ) -> Option<u32> {
        let mut length = 0;
        self.scanner.position = 0;
        for item in column.items(row)? {
            self.scan(column.item(item).unwrap_or_default(), &mut |token: Token<'_>| {
                match token.role {
                    Role::StopWord => return,
                    Role::Word | Role::Character(_) => length += 1,
                    // `i++` is a token even where `i` is a stop word.
                    _ => length = length.max(1),
                }
                emit(item, token);
            });
            self.scanner.position += ITEM_GAP;
        }
        Some(length)
    }

    /// Emits the tokens of one text, stop words included.
    pub(super) fn text(&mut self, text: &str, mut emit: impl FnMut(Token<'_>)) {
        self.scanner.position = 0;
        self.scan(text, &mut emit);
    }

    #[inline]
    fn scan(&mut self, text: &str, emit: &mut impl FnMut(Token<'_>)) {
        // Lowering ASCII moves no byte, so spans in the copy are spans in the original.
        text.clone_into(&mut self.lowered);
        self.lowered.make_ascii_lowercase();
        let (text, scanner) = (self.lowered.as_str(), &mut self.scanner);
        let neutral = scanner.language.is_neutral();
        for_each_run(text.as_bytes(), |run, is_ascii| {
            if is_ascii
                && neutral
                && run.len() <= MAX_WORD_BYTES
                && !matches!(text.as_bytes().get(run.end), Some(b'+' | b'#'))
            {
                emit(Token { term: &text[run.clone()], position: scanner.position, span: run, role: Role::Word });
                scanner.position += 1;
            } else if is_ascii {
                scanner.word(text, run, false, emit);
            } else {
                scanner.characters(text, run, emit);
            }
        });
    }

    /// [`Self::text`], one character at a time.
    #[cfg(test)]
    pub(super) fn text_plainly(&mut self, text: &str, mut emit: impl FnMut(Token<'_>)) {
        self.scanner.position = 0;
        self.scanner.characters(&text.to_ascii_lowercase(), 0..text.len(), &mut emit);
    }
}

/// The general path, for any character.
struct Scanner<'a> {
    language: &'a Language,
    cache: FormsCache,
    /// The folded word, or the folded run of unspaced characters, being read.
    term: String,
    position: u32,
}

impl Scanner<'_> {
    #[inline(never)]
    fn characters(&mut self, text: &str, range: Range<usize>, emit: &mut impl FnMut(Token<'_>)) {
        let mut at = range.start;
        while let Some(c) = text[at..range.end].chars().next() {
            let rest = &text[at..range.end];
            self.term.clear();
            match character(c).class {
                Class::Letter => {
                    let (length, is_folded) = self.read_word(rest);
                    self.word(text, at..at + length, is_folded, emit);
                    at += length;
                }
                Class::Unspaced(_) => at = self.unspaced(&text[..range.end], at, emit),
                Class::Emoji => {
                    let span = at..at + read_emoji(rest, &mut self.term);
                    at = span.end;
                    shorten(&mut self.term);
                    emit(Token { term: &self.term, position: self.position, span, role: Role::Word });
                    self.position += 1;
                }
                Class::Separator | Class::Mark => at += c.len_utf8(),
            }
        }
    }

    /// The length of the word that starts `text`, and whether `self.term` now holds it, folded.
    #[inline]
    fn read_word(&mut self, text: &str) -> (usize, bool) {
        let mut is_folded = self.language.is_neutral();
        for (at, c) in text.char_indices() {
            let character = character(c);
            match (character.class, character.folded) {
                (Class::Letter, Some(folded)) => self.term.push(folded),
                (Class::Letter | Class::Mark, _) => is_folded = false,
                _ => return (at, is_folded),
            }
        }
        (text.len(), is_folded)
    }

    fn word(&mut self, text: &str, span: Range<usize>, is_folded: bool, emit: &mut impl FnMut(Token<'_>)) {
        let position = self.position;
        self.position += 1;
        let mut emit_term = |term: &str, role| emit(Token { term, position, span: span.clone(), role });
        if is_folded {
            shorten(&mut self.term);
            emit_term(&self.term, Role::Word);
        } else {
            let forms = self.cache.get(self.language, &text[span.clone()]);
            emit_term(&forms.term, if forms.is_stop_word { Role::StopWord } else { Role::Word });
            if let Some(stem) = &forms.accented_stem {
                emit_term(stem, Role::AccentedStem);
            }
            if let Some(written) = &forms.written {
                emit_term(written, Role::Written);
            }
        }
        if let Some((term, end)) = with_symbol(text, span.clone()) {
            emit(Token { term: &term, position, span: span.start..end, role: Role::Symbol });
        }
    }

    /// Emits each character of the unspaced run at `at`, and each pair of neighbours. Returns its end.
    fn unspaced(&mut self, text: &str, mut at: usize, emit: &mut impl FnMut(Token<'_>)) -> usize {
        // Where the character before starts, in `self.term` and in the text.
        let mut previous = None;
        let mut chars = text[at..].chars().map(|c| (c, character(c))).peekable();
        while let Some((mut last, first)) = chars.next() {
            let start = at;
            at += last.len_utf8();
            let script = match first.class {
                Class::Unspaced(script) => script,
                // Some writers put a zero-width space between words, and no searcher types it.
                _ if last == '\u{200B}' => continue,
                _ => return start,
            };
            let mut folded = first.folded;
            while let Some((mark, _)) = chars.next_if(|(c, next)| next.class == Class::Mark || completes_am(last, *c)) {
                at += mark.len_utf8();
                (last, folded) = (mark, None);
            }
            let offset = self.term.len();
            match folded {
                Some(folded) => self.term.push(folded),
                None => self.term.push_str(&self.cache.get(self.language, &text[start..at]).term),
            }
            let position = self.position;
            if let Some((offset, start)) = previous.replace((offset, start)) {
                let mut pair = std::borrow::Cow::Borrowed(&self.term[offset..]);
                if pair.len() > MAX_WORD_BYTES {
                    shorten(pair.to_mut());
                }
                emit(Token { term: &pair, position: position - 1, span: start..at, role: Role::Pair });
            }
            emit(Token { term: &self.term[offset..], position, span: start..at, role: Role::Character(script) });
            self.position += 1;
        }
        at
    }
}

/// Whether these are the two halves that NFKC makes of the Thai or Lao vowel AM.
fn completes_am(before: char, c: char) -> bool {
    matches!((before, c), ('\u{E4D}', '\u{E32}') | ('\u{ECD}', '\u{EB2}'))
}

/// The term and the end of a name such as `C++`, `libstdc++` or `F#`, if the word starts one.
#[inline]
fn with_symbol(text: &str, word: Range<usize>) -> Option<(String, usize)> {
    let mut after = text[word.end..].chars();
    let symbol = match after.next()? {
        '+' | '＋' if matches!(after.next(), Some('+' | '＋')) => "++",
        '#' | '＃' | '♯' => "#",
        _ => return None,
    };
    let mut term = fold(&text[word]);
    let is_name = term.ends_with(|c: char| c.is_ascii_lowercase())
        && (symbol == "++" || term.len() == 1)
        && !after.as_str().starts_with(|c: char| c.is_alphabetic() && character(c).class == Class::Letter);
    is_name.then(|| {
        term.push_str(symbol);
        shorten(&mut term);
        (term, text.len() - after.as_str().len())
    })
}
