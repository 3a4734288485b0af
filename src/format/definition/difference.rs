//! How a definition contradicts a stored one, in words.

use super::{Column, Definition};
use crate::format::types::is_equivalent;

impl Definition {
    /// Where `given` contradicts this stored definition, a line for each point; `None` if nowhere.
    ///
    /// Columns are matched by name. Spellings of one type, such as `Utf8` and `Utf8View`, agree,
    /// and leaving out a NOT NULL contradicts nothing.
    pub fn difference(&self, given: &Self) -> Option<String> {
        let mut lines = Vec::new();
        let mut compare = |what: &str, stored: String, given: String| {
            if stored != given {
                lines.push(format!("{what}: the table has {stored}, but {given} was given"));
            }
        };
        let find = |definition: &Self, name: &str| definition.columns().iter().find(|c| c.name() == name).cloned();
        for stored in self.columns() {
            let what = format!("column '{}'", stored.name());
            let Some(other) = find(given, stored.name()) else {
                compare(&what, type_text(stored), "none".to_owned());
                continue;
            };
            if !is_equivalent(stored.field.data_type(), other.field.data_type())
                || (stored.field.is_nullable() && !other.field.is_nullable())
            {
                compare(&what, type_text(stored), type_text(&other));
            }
        }
        for extra in given.columns().iter().filter(|column| find(self, column.name()).is_none()) {
            compare(&format!("column '{}'", extra.name()), "none".to_owned(), type_text(extra));
        }
        for option in ["text", "vector", "primary_key", "cluster_by"] {
            let agree = match option {
                // Indexes are listed in the order of the columns, which may differ.
                "text" => same_for_all(self, given, |column| column.text_settings().cloned()),
                "vector" => same_for_all(self, given, |column| column.vector_settings().cloned()),
                _ => false,
            };
            if !agree {
                let text = |side: &Self| side.option(option).map_or("none".to_owned(), |value| format!("'{value}'"));
                compare(&format!("superfile.{option}"), text(self), text(given));
            }
        }
        (!lines.is_empty()).then(|| lines.join("\n"))
    }
}

fn type_text(column: &Column) -> String {
    format!("{}{}", column.field.data_type(), if column.field.is_nullable() { "" } else { " NOT NULL" })
}

/// Whether the same columns of both definitions have the same index settings.
fn same_for_all<S: PartialEq>(a: &Definition, b: &Definition, settings: impl Fn(&Column) -> Option<S>) -> bool {
    let of = |definition: &Definition, name| definition.column(name).ok().and_then(&settings);
    a.columns().iter().chain(b.columns()).all(|column| of(a, column.name()) == of(b, column.name()))
}
