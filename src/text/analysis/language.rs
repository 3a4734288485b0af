//! Stemming and stop words: the terms that a word becomes.

use std::borrow::Cow;
use std::sync::OnceLock;

use frostem::{Algorithm, Stemmer};
use hashbrown::{HashMap, HashSet};

use super::fold::{MAX_WORD_BYTES, fold_accents, fold_case, shorten};
use super::{TextSettings, WRITTEN_MARK};
use crate::{Error, Result};

/// The languages that have stop words, with their codes.
#[rustfmt::skip]
const STOP_LISTS: [(&str, &str); 31] = [
    ("albanian", "sq"), ("arabic", "ar"), ("azerbaijani", "az"), ("basque", "eu"), ("belarusian", "be"),
    ("bengali", "bn"), ("catalan", "ca"), ("danish", "da"), ("dutch", "nl"), ("english", "en"), ("finnish", "fi"),
    ("french", "fr"), ("german", "de"), ("greek", "el"), ("hebrew", "he"), ("hungarian", "hu"), ("indonesian", "id"),
    ("italian", "it"), ("kazakh", "kk"), ("nepali", "ne"), ("norwegian", "no"), ("portuguese", "pt"),
    ("romanian", "ro"), ("russian", "ru"), ("slovenian", "sl"), ("spanish", "es"), ("swedish", "sv"), ("tajik", "tg"),
    ("tamil", "ta"), ("turkish", "tr"), ("uzbek", "uz"),
];

pub(super) fn stemmer_named(name: &str) -> Result<Algorithm> {
    Algorithm::from_name(name).map_err(|_| {
        let known: Vec<_> = Algorithm::all().iter().map(|algorithm| algorithm.name()).collect();
        Error::invalid(format!("there is no stemmer for '{name}'; the stemmers are {}", known.join(", ")))
    })
}

/// The language's full name and its stop words, each with and without its accents.
pub(super) fn stop_list_named(name: &str) -> Result<(&'static str, &'static HashSet<String>)> {
    static SETS: [OnceLock<HashSet<String>>; STOP_LISTS.len()] = [const { OnceLock::new() }; _];
    let is_named = |(full, code): &(&str, &str)| name.eq_ignore_ascii_case(full) || name.eq_ignore_ascii_case(code);
    let index = STOP_LISTS.iter().position(is_named).ok_or_else(|| {
        let known = STOP_LISTS.map(|(full, _)| full).join(", ");
        Error::invalid(format!("there are no stopwords for '{name}'; the languages that have them are {known}"))
    })?;
    let (full, code) = STOP_LISTS[index];
    let words = stop_words::get(code).iter().map(|word| fold_case(word.trim()));
    Ok((full, SETS[index].get_or_init(|| words.flat_map(|word| [fold_accents(&word), word]).collect())))
}

#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Language {
    stemmer: Option<Algorithm>,
    stop_words: Option<&'static HashSet<String>>,
}

/// The terms of one word.
pub(super) struct Forms {
    /// Equal for all spellings that differ only in case and accents.
    pub(super) term: String,
    pub(super) is_stop_word: bool,
    /// Stemmers read accents (`mangées` gives `mang`, but `mangees` gives `mange`), and people leave
    /// them out. So `term` is the stem of the bare word, and this the stem of the accented one, if it differs.
    pub(super) accented_stem: Option<String>,
    /// The whole word and [`WRITTEN_MARK`], if stemming changed it: `runn` must find `running`.
    pub(super) written: Option<String>,
}

impl Language {
    pub(super) fn new(settings: &TextSettings) -> Result<Self> {
        Ok(Self {
            stemmer: settings.stemmer.as_deref().map(stemmer_named).transpose()?,
            stop_words: settings.stopwords.as_deref().map(stop_list_named).transpose()?.map(|(_, words)| words),
        })
    }

    /// Whether every word is its own term.
    #[inline]
    pub(super) fn is_neutral(&self) -> bool {
        self.stemmer.is_none() && self.stop_words.is_none()
    }

    fn forms(&self, word: &str) -> Forms {
        let accented = fold_case(word);
        let mut bare = fold_accents(&accented);
        // Looked up with its accents: Spanish `té` is not the stop word `te`.
        let is_stop_word = self.stop_words.is_some_and(|words| words.contains(&accented));
        let Some(stemmer) = self.stemmer.filter(|_| !is_stop_word && bare.len() <= MAX_WORD_BYTES) else {
            shorten(&mut bare);
            return Forms { term: bare, is_stop_word, accented_stem: None, written: None };
        };
        let stem = |word: &str| {
            let stem = Some(Stemmer::new(stemmer).stem(word)).filter(|stem| !stem.is_empty());
            let mut stem = fold_accents(&stem.unwrap_or(Cow::Borrowed(word)));
            shorten(&mut stem);
            stem
        };
        let term = stem(&bare);
        let accented_stem = (accented != bare).then(|| stem(&accented)).filter(|stem| *stem != term);
        let written = (bare != term).then(|| format!("{bare}{}", char::from(WRITTEN_MARK)));
        Forms { term, is_stop_word, accented_stem, written }
    }
}

/// Normalizes and stems each distinct word once.
#[derive(Default)]
pub(super) struct FormsCache {
    forms: HashMap<String, Forms>,
    bytes: usize,
}

impl FormsCache {
    /// Past about this size the cache starts again.
    const MAX_BYTES: usize = 16 << 20;

    /// A cache must always be given the same language.
    #[inline]
    pub(super) fn get(&mut self, language: &Language, word: &str) -> &Forms {
        if self.bytes > Self::MAX_BYTES {
            *self = Self::default();
        }
        self.forms.entry_ref(word).or_insert_with(|| {
            self.bytes += 2 * size_of::<Forms>() + 3 * word.len();
            language.forms(word)
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_listed_language_has_stop_words() {
        for (full, code) in STOP_LISTS {
            let (name, words) = stop_list_named(code).unwrap();
            assert_eq!(name, full);
            assert!(words.len() > 20, "{full}");
        }
    }
}
