//! The manifest's list of term runs, which hold the table-wide BM25 statistics.
//!
//! A run is a dictionary from each term to what its *parts* say of that term. A part is either a copy
//! of one data file's dictionary, or the rows deleted from one data file. Parts of files that have
//! left the table are ignored, so no commit has to rewrite a run in order to be right.

use serde::{Deserialize, Serialize};

use super::{Blob, FileId};
use crate::format::FieldId;
use crate::text::TextTotals;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct RunPart {
    pub(crate) file: FileId,
    /// Its share of the run's size, which decides when the run is merged.
    pub(crate) bytes: u64,
    /// For a part of deleted rows, their totals.
    pub(crate) deleted: Option<TextTotals>,
}

impl RunPart {
    /// Adds more deleted rows of the same file.
    pub(crate) fn absorb(&mut self, other: &Self) {
        self.bytes += other.bytes;
        if let (Some(totals), Some(more)) = (&mut self.deleted, other.deleted) {
            totals.add(more);
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct TermRun {
    pub(crate) field: FieldId,
    pub(crate) parts: Vec<RunPart>,
    pub(crate) blob: Blob,
}

/// The term runs of every text column.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct TermRuns {
    pub(crate) runs: Vec<TermRun>,
}

impl TermRuns {
    /// Everything that vacuum must keep and verify must check.
    pub(crate) fn blobs(&self) -> impl Iterator<Item = &Blob> {
        self.runs.iter().map(|run| &run.blob)
    }

    pub(crate) fn of(&self, field: FieldId) -> impl Iterator<Item = &TermRun> {
        self.runs.iter().filter(move |run| run.field == field)
    }
}
