//! The text index of one column of one file.
// SKELETON

use arrow::array::Array;
use serde::{Deserialize, Serialize};

use super::{Analyzer, TextSettings};
use crate::Result;
use crate::codec::{BuiltIndex, Region};

/// What one file adds to the table's BM25 statistics for one column.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct TextTotals {
    /// Rows with at least one token.
    pub(crate) rows: u64,
    /// The sum of their lengths.
    pub(crate) tokens: u64,
}

/// The tokens of a run of rows. Chunks are analyzed in parallel; a few MB of text each is best.
pub(crate) struct TextChunk {}

impl TextChunk {
    pub(crate) fn analyze(analyzer: &Analyzer, texts: &dyn Array) -> Result<Self> {
        todo!()
    }

    /// The most memory that these rows hold at once, on their way through [`build_text_index`].
    pub(crate) fn peak_bytes(&self) -> usize {
        todo!()
    }
}

/// Indexes the chunks' rows, in order. Runs on the rayon pool.
pub(crate) fn build_text_index(settings: &TextSettings, chunks: Vec<TextChunk>) -> Result<(BuiltIndex, TextTotals)> {
    todo!()
}

/// An index to merge, and where its rows go.
pub(crate) struct MergeInput<'a> {
    pub(crate) index: &'a TextIndex,
    /// Read whole.
    pub(crate) body: Region<'a>,
    /// For each old row, its row in the new file, or `u32::MAX` to leave it out.
    pub(crate) new_rows: &'a [u32],
}

/// Merges indexes without tokenizing. Any of the `rows` new rows that no input fills is NULL.
pub(crate) fn merge_text_indexes(
    settings: &TextSettings,
    inputs: &[MergeInput<'_>],
    rows: u32,
) -> Result<(BuiltIndex, TextTotals)> {
    todo!()
}

/// A parsed head.
pub(crate) struct TextIndex {}

impl TextIndex {
    pub(crate) fn open(head: &[u8]) -> Result<Self> {
        todo!()
    }

    /// The most memory that this holds.
    pub(crate) fn resident_bytes(&self) -> usize {
        todo!()
    }
}
