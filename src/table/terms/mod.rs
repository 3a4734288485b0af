//! Table-wide BM25 statistics, and which files hold each term.
//!
//! In a table of several files, term runs hold a copy of every file's dictionary, so a query reads a
//! few runs and opens only the files that have its terms. Runs also hold the terms of deleted rows,
//! to be subtracted. A lone file's own dictionary serves as its run.

mod deleted;
mod source;
mod statistics;
mod update;

pub(super) use deleted::{DeletedTerms, deleted_terms};
pub(crate) use statistics::SearchState;
pub(super) use statistics::{FoundTerms, TextStatistics};
pub(super) use update::TermUpdate;

use crate::format::{Column, Definition};
use crate::text::TextSettings;

fn text_columns(definition: &Definition) -> impl Iterator<Item = (&Column, &TextSettings)> {
    definition.columns().iter().filter_map(|column| Some((column, column.text_settings()?)))
}
