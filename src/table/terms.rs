//! Keeps the table-wide term statistics in step with commits.
// SKELETON

use super::{RowAddress, Snapshot, Table};
use crate::Result;
use crate::format::Definition;
use crate::manifest::{FileEntry, TermRuns};

/// What deleting some rows takes from the statistics. It is keyed by file, so it stays right on
/// any later version in which those rows are still live in those files.
#[derive(Default)]
pub(super) struct DeletedTerms {}

/// Analyzes rows (live, distinct, ascending) that are about to be deleted.
pub(super) async fn deleted_terms(snapshot: &Snapshot, rows: &[RowAddress]) -> Result<DeletedTerms> {
    Ok(DeletedTerms {})
}

/// The statistics for the version after `base`, which will have this definition and these files.
/// Called for each attempt at a commit. Usually free; now and then it merges runs and writes a blob.
pub(super) async fn next_term_runs(
    table: &Table,
    base: &Snapshot,
    definition: &Definition,
    files: &[FileEntry],
    deleted: &DeletedTerms,
) -> Result<TermRuns> {
    Ok(TermRuns {})
}
