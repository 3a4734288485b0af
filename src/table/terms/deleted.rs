//! What deleting rows takes from the statistics.

use futures::{StreamExt, TryStreamExt, stream};

use super::text_columns;
use crate::Result;
use crate::codec::BuiltIndex;
use crate::format::{Column, FieldId, Rows};
use crate::manifest::RunPart;
use crate::table::search::stored;
use crate::table::{RowAddress, SearchStats, Snapshot};
use crate::text::{Analyzer, DeletedRows, TextChunk};

/// How many files of an object store are read at once.
const CONCURRENT_FILES: usize = 16;

/// The terms of some rows, by column and file. It stays right on any later version in which those
/// rows are still live in those files.
#[derive(Clone, Default)]
pub(in crate::table) struct DeletedTerms {
    pub(super) parts: Vec<std::sync::Arc<DeletedPart>>,
}

/// A run of one part, in memory.
pub(super) struct DeletedPart {
    pub(super) field: FieldId,
    pub(super) part: RunPart,
    pub(super) head: Vec<u8>,
    pub(super) body: Vec<u8>,
}

/// Analyzes rows (live, distinct, ascending) that are about to be deleted.
pub(in crate::table) async fn deleted_terms(snapshot: &Snapshot, rows: &[RowAddress]) -> Result<DeletedTerms> {
    let mut deleted = DeletedTerms::default();
    let at_once = if snapshot.table().store().is_remote() { CONCURRENT_FILES } else { 1 };
    for (column, settings) in text_columns(snapshot.definition()) {
        let analyzer = Analyzer::new(settings)?;
        let files = rows.chunk_by(|a, b| a.file == b.file);
        let parts: Vec<_> = files.map(|rows| part_of(snapshot, column, &analyzer, rows)).collect();
        let parts: Vec<_> = stream::iter(parts).buffered(at_once).try_collect().await?;
        deleted.parts.extend(parts.into_iter().flatten().map(Into::into));
    }
    Ok(deleted)
}

/// For rows of one file. `None` if they have no term in the column.
async fn part_of(
    snapshot: &Snapshot,
    column: &Column,
    analyzer: &Analyzer,
    rows: &[RowAddress],
) -> Result<Option<DeletedPart>> {
    let (file, mut terms) = (&snapshot.files()[rows[0].file as usize], DeletedRows::default());
    let (rows, stats) = (Vec::from_iter(rows.iter().map(|address| address.row)), SearchStats::default());
    for run in stored::runs_of(file) {
        let rows = &rows[rows.partition_point(|&row| row < run.start)..rows.partition_point(|&row| row < run.end)];
        if !rows.is_empty() {
            let texts = stored::read(file, std::slice::from_ref(column), &Rows::Picked(rows), &stats).await?;
            terms.add(&TextChunk::analyze(analyzer, &texts[0])?);
            tokio::task::yield_now().await;
        }
    }
    if terms.totals.rows == 0 {
        return Ok(None);
    }
    let BuiltIndex { head, body } = terms.to_run()?;
    let body = body.concat();
    let part = RunPart { file: file.entry().id, bytes: body.len() as u64, deleted: Some(terms.totals) };
    Ok(Some(DeletedPart { field: column.id, part, head, body }))
}
