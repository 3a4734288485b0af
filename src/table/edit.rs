//! What a commit is to change, and the bitmaps and terms of the rows that it deletes.

use futures::future::try_join_all;

use super::terms::{DeletedTerms, deleted_terms};
use super::{DataFile, RowAddress, Snapshot, Table};
use crate::codec::BuiltIndex;
use crate::manifest::{FileEntry, FileId, Marks, Operation};
use crate::{Error, Result};

/// Some rows, by file id, and their terms.
pub(super) type Analyzed = (Vec<(FileId, u32)>, DeletedTerms);

/// The version that a writer wants to follow its base.
pub(super) struct Edit {
    pub(super) operation: Operation,
    pub(super) marks: Marks,
    /// The new definition, and every file that stays or is added.
    pub(super) next: Snapshot,
    /// Live rows of `next` to delete, ascending and distinct.
    pub(super) deleted: Vec<RowAddress>,
}

impl Edit {
    /// Keeps every file and row of `base`.
    pub(super) fn of(base: &Snapshot, operation: Operation) -> Self {
        Self { operation, marks: base.manifest().marks, next: base.clone(), deleted: Vec::new() }
    }

    /// Each file, with the rows to delete from it. Leaves out the files that have no others.
    fn surviving_files(&self) -> impl Iterator<Item = (&DataFile, &[RowAddress])> {
        let mut rest = &self.deleted[..];
        self.next.files().iter().zip(0..).filter_map(move |(file, position)| {
            let rows = rest.split_off(..rest.partition_point(|row| row.file == position))?;
            (rows.len() < file.entry().live_rows() as usize).then_some((file, rows))
        })
    }
}

/// The next version's files, with new bitmaps for those that lose rows.
pub(super) async fn with_deletes(table: &Table, edit: &Edit) -> Result<Vec<FileEntry>> {
    async fn entry(table: &Table, file: &DataFile, rows: &[RowAddress]) -> Result<FileEntry> {
        let mut entry = file.entry().clone();
        if !rows.is_empty() {
            let mut deleted = file.deleted_rows().await?;
            deleted.extend(rows.iter().map(|row| row.row));
            deleted.optimize();
            let mut body = Vec::with_capacity(deleted.serialized_size());
            deleted.serialize_into(&mut body).map_err(|error| Error::External(error.into()))?;
            entry.deleted_rows = deleted.len() as u32;
            entry.deletes = Some(table.write_blob(BuiltIndex { head: Vec::new(), body: vec![body] }).await?);
        }
        Ok(entry)
    }
    let entries: Vec<_> = edit.surviving_files().map(|(file, rows)| entry(table, file, rows)).collect();
    try_join_all(entries).await
}

pub(super) async fn deleted_rows(snapshot: &Snapshot) -> Result<Vec<RowAddress>> {
    let mut rows = Vec::new();
    for (file, position) in snapshot.files().iter().zip(0..) {
        rows.extend(super::unique::addresses(position, file.deleted_rows().await?));
    }
    Ok(rows)
}

/// Brings `analyzed` up to date with the rows that the edit deletes.
pub(super) async fn analyze(edit: &Edit, analyzed: &mut Analyzed) -> Result<()> {
    let rows: Vec<_> = edit.surviving_files().flat_map(|(_, rows)| rows).copied().collect();
    let names: Vec<_> = rows.iter().map(|row| (edit.next.files()[row.file as usize].entry().id, row.row)).collect();
    if names != analyzed.0 {
        *analyzed = (names, deleted_terms(&edit.next, &rows).await?);
    }
    Ok(())
}

/// A list type has no length of its own, so the vectors in the table set it.
pub(super) fn check_dimensions(next: &Snapshot) -> Result<()> {
    for column in next.definition().columns().iter().filter(|column| column.vector_settings().is_some()) {
        let indexes = next.manifest().files.iter().flat_map(|file| &file.meta.vectors);
        let mut lengths = indexes.filter(|index| index.field == column.id).map(|index| index.summary.dimensions);
        if let Some(expected) = lengths.find(|&length| length != 0)
            && let Some(found) = lengths.find(|&length| length != 0 && length != expected)
        {
            return Err(Error::invalid(format_args!(
                "the vectors in column '{}' have {expected} dimensions, but one has {found}",
                column.name()
            )));
        }
    }
    Ok(())
}
