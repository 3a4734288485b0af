//! Turns a stream of rows into uploaded superfiles. Commits nothing.
// SKELETON

use super::{Batches, Table};
use crate::Result;
use crate::format::Definition;
use crate::manifest::FileEntry;

/// Checks and converts the rows, cuts them into files by size, and uploads those. A batch that has
/// our row id column (`keep_row_ids`) keeps its non-NULL ids; other rows get new ones.
pub(super) async fn write_files(
    table: &Table,
    definition: &Definition,
    rows: Batches<'_>,
    keep_row_ids: bool,
) -> Result<Vec<FileEntry>> {
    todo!()
}
