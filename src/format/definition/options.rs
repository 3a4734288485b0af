//! Table options as SQL spells them: `title, "long body"(stemmer=english, b=0.5)`.

use super::{Column, Definition, IndexSettings};
use crate::text::TextSettings;
use crate::vector::VectorSettings;
use crate::{Error, Result};

impl Definition {
    /// Sets an option as SQL spells it after `superfile.`: `text`, `vector`, `primary_key` or
    /// `cluster_by`. The value lists columns, and replaces what the option held before.
    ///
    /// A name in double quotes is taken exactly. A bare one may differ in case from its column.
    pub fn with_option(self, name: &str, value: &str) -> Result<Self> {
        let apply = match name {
            "text" => Self::with_text_option,
            "vector" => Self::with_vector_option,
            "primary_key" => Self::with_primary_key_option,
            "cluster_by" => Self::with_cluster_by_option,
            _ => {
                return Err(Error::invalid(format!(
                    "unknown option 'superfile.{name}'; the options are superfile.text, superfile.vector, \
                     superfile.primary_key and superfile.cluster_by"
                )));
            }
        };
        Parser { rest: value, columns: self.columns() }
            .items()
            .and_then(|items| apply(self, &items))
            .map_err(|error| in_option(name, &error))
    }

    /// The columns that an option's value lists, as they are written there.
    #[cfg(feature = "import")]
    pub(crate) fn listed_in_option(name: &str, value: &str) -> Result<Vec<String>> {
        let items = Parser { rest: value, columns: &[] }.items().map_err(|error| in_option(name, &error))?;
        Ok(items.into_iter().map(|item| item.column).collect())
    }

    /// An option's value, as [`Self::with_option`] reads it; `None` if it is not set.
    pub fn option(&self, name: &str) -> Option<String> {
        let columns = self.columns().iter();
        let listed: Vec<_> = match name {
            "text" => columns.filter(|column| column.text_settings().is_some()).map(with_settings).collect(),
            "vector" => columns.filter(|column| column.vector_settings().is_some()).map(with_settings).collect(),
            "primary_key" => self.primary_key_columns().into_iter().map(quoted_name).collect(),
            "cluster_by" => self.cluster_by().into_iter().map(quoted_name).collect(),
            _ => Vec::new(),
        };
        (!listed.is_empty()).then(|| listed.join(", "))
    }

    fn with_text_option(self, items: &[Item]) -> Result<Self> {
        let cleared = self.without_indexes(|index| matches!(index, IndexSettings::Text(_)));
        items
            .iter()
            .try_fold(cleared, |definition, item| definition.with_text(&item.column, item.settings(TextSettings::set)?))
    }

    fn with_vector_option(self, items: &[Item]) -> Result<Self> {
        let cleared = self.without_indexes(|index| matches!(index, IndexSettings::Vector(_)));
        items.iter().try_fold(cleared, |definition, item| {
            definition.with_vector(&item.column, item.settings(VectorSettings::set)?)
        })
    }

    fn with_primary_key_option(self, items: &[Item]) -> Result<Self> {
        self.with_primary_key(&items.iter().map(Item::bare_column).collect::<Result<Vec<_>>>()?)
    }

    fn with_cluster_by_option(self, items: &[Item]) -> Result<Self> {
        match items {
            [item] => self.with_cluster_by(item.bare_column()?),
            _ => Err(Error::invalid("expected exactly one column")),
        }
    }

    fn without_indexes(self, unwanted: impl Fn(&IndexSettings) -> bool) -> Self {
        let mut parts = self.0.parts.clone();
        for column in &mut parts.columns {
            column.index.take_if(|index| unwanted(index));
        }
        parts.resolve_unchecked()
    }
}

fn in_option(name: &str, error: &Error) -> Error {
    Error::invalid(format!("superfile.{name}: {error}"))
}

/// Whether two names differ in letter case at most.
pub(crate) fn is_same_name(a: &str, b: &str) -> bool {
    a.chars().flat_map(char::to_lowercase).eq(b.chars().flat_map(char::to_lowercase))
}

/// The one of `names` that is `name` in some letter case; `None` if several are.
pub(crate) fn only_name_like<'a>(name: &str, names: impl Iterator<Item = &'a str>) -> Option<&'a str> {
    let mut alike = names.filter(|other| is_same_name(other, name));
    alike.next().filter(|_| alike.next().is_none())
}

fn quoted_name(column: &Column) -> String {
    match column.name() {
        name if !name.is_empty() && name.chars().all(|c| c.is_alphanumeric() || c == '_') => name.to_owned(),
        name => format!("\"{}\"", name.replace('"', "\"\"")),
    }
}

/// A column's name, and those settings of its index that are not the default.
fn with_settings(column: &Column) -> String {
    let mut settings = Vec::new();
    if let Some(TextSettings { stemmer, stopwords, positions, k1, b }) = column.text_settings() {
        let default = TextSettings::default();
        settings.extend(stemmer.iter().map(|language| format!("stemmer={language}")));
        settings.extend(stopwords.iter().map(|language| format!("stopwords={language}")));
        settings.extend((*positions != default.positions).then(|| format!("positions={positions}")));
        settings.extend((*k1 != default.k1).then(|| format!("k1={k1}")));
        settings.extend((*b != default.b).then(|| format!("b={b}")));
    }
    if let Some(vector) = column.vector_settings().filter(|&vector| *vector != VectorSettings::default()) {
        settings.push(vector.to_string());
    }
    if settings.is_empty() { quoted_name(column) } else { format!("{}({})", quoted_name(column), settings.join(", ")) }
}

/// One column of a list, with the settings in its parentheses.
struct Item {
    column: String,
    settings: Vec<(String, String)>,
}

impl Item {
    fn settings<S: Default>(&self, set: impl Fn(&mut S, &str, &str) -> Result<()>) -> Result<S> {
        let mut settings = S::default();
        for (name, value) in &self.settings {
            set(&mut settings, name, value)?;
        }
        Ok(settings)
    }

    fn bare_column(&self) -> Result<&str> {
        match self.settings.first() {
            None => Ok(&self.column),
            Some((name, _)) => Err(Error::invalid(format!("unknown setting '{name}'; this option takes none"))),
        }
    }
}

struct Parser<'a> {
    rest: &'a str,
    columns: &'a [Column],
}

impl Parser<'_> {
    fn items(mut self) -> Result<Vec<Item>> {
        let mut items = Vec::new();
        while !self.rest.trim().is_empty() {
            if !items.is_empty() {
                self.expect(',')?;
            }
            items.push(Item { column: self.column()?, settings: self.settings()? });
        }
        Ok(items)
    }

    fn column(&mut self) -> Result<String> {
        let quoted = self.rest.trim_start().starts_with('"');
        let name = self.word("a column name")?;
        let alike = only_name_like(&name, self.columns.iter().map(Column::name)).filter(|_| !quoted);
        Ok(alike.map_or(name, str::to_owned))
    }

    fn settings(&mut self) -> Result<Vec<(String, String)>> {
        let mut settings: Vec<(String, String)> = Vec::new();
        if self.eat('(') {
            while !self.eat(')') {
                if !settings.is_empty() && !self.eat(',') {
                    return Err(self.expected("',' or ')'"));
                }
                let name = self.word("a setting")?.to_ascii_lowercase();
                if settings.iter().any(|(earlier, _)| *earlier == name) {
                    return Err(Error::invalid(format!("'{name}' is set twice")));
                }
                self.expect('=')?;
                settings.push((name, self.word("a value")?));
            }
        }
        Ok(settings)
    }

    /// Text up to the next punctuation, or in quotes, where a doubled quote stands for one.
    fn word(&mut self, what: &str) -> Result<String> {
        let Some(quote) = ['"', '\''].into_iter().find(|&quote| self.eat(quote)) else {
            let (word, rest) = self.rest.split_at(self.rest.find([',', '(', ')', '=']).unwrap_or(self.rest.len()));
            if word.is_empty() {
                return Err(self.expected(what));
            }
            self.rest = rest;
            return Ok(word.trim_end().to_owned());
        };
        let mut word = String::new();
        loop {
            let (part, rest) = self.rest.split_once(quote).ok_or_else(|| Error::invalid("a quote is not closed"))?;
            word.push_str(part);
            self.rest = rest.strip_prefix(quote).unwrap_or(rest);
            if !rest.starts_with(quote) {
                return Ok(word);
            }
            word.push(quote);
        }
    }

    fn eat(&mut self, mark: char) -> bool {
        self.rest = self.rest.trim_start();
        self.rest.strip_prefix(mark).inspect(|rest| self.rest = rest).is_some()
    }

    fn expect(&mut self, mark: char) -> Result<()> {
        if self.eat(mark) { Ok(()) } else { Err(self.expected(&format!("'{mark}'"))) }
    }

    fn expected(&self, what: &str) -> Error {
        match self.rest {
            "" => Error::invalid(format!("expected {what} at the end")),
            rest => Error::invalid(format!("expected {what} before '{rest:.40}'")),
        }
    }
}
