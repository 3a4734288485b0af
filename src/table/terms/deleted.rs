//! What deleting rows takes from the statistics.

use super::text_columns;
use crate::Result;
use crate::codec::BuiltIndex;
use crate::format::{FieldId, Rows};
use crate::manifest::RunPart;
use crate::table::search::stored;
use crate::table::{RowAddress, SearchStats, Snapshot};
use crate::text::{Analyzer, DeletedRows, TextChunk};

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
    let (mut deleted, stats) = (DeletedTerms::default(), SearchStats::default());
    for (column, settings) in text_columns(snapshot.definition()) {
        let analyzer = Analyzer::new(settings)?;
        for addresses in rows.chunk_by(|a, b| a.file == b.file) {
            let (file, mut terms) = (&snapshot.files()[addresses[0].file as usize], DeletedRows::default());
            let rows: Vec<u32> = addresses.iter().map(|address| address.row).collect();
            for run in stored::runs_of(file) {
                let rows =
                    &rows[rows.partition_point(|&row| row < run.start)..rows.partition_point(|&row| row < run.end)];
                if !rows.is_empty() {
                    let texts = stored::read(file, std::slice::from_ref(column), &Rows::Picked(rows), &stats).await?;
                    terms.add(&TextChunk::analyze(&analyzer, &texts[0])?);
                    tokio::task::yield_now().await;
                }
            }
            if terms.totals.rows > 0 {
                let BuiltIndex { head, body } = terms.to_run()?;
                let body = body.concat();
                let part = RunPart { file: file.entry().id, bytes: body.len() as u64, deleted: Some(terms.totals) };
                deleted.parts.push(DeletedPart { field: column.id, part, head, body }.into());
            }
        }
    }
    Ok(deleted)
}
