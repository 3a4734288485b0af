//! The text index of one column of one file. `docs/format-text.md` gives the bytes.
//!
//! The index numbers rows by their length, shortest first, and calls those numbers *docs*. Over any
//! run of docs a term's score then depends on little but its frequency, so a stored frequency is a
//! tight score bound whatever idf, mean length, `k1` and `b` later become.

mod build;
mod chunk;
mod dense;
mod dictionary;
mod docs;
mod merge;
mod piece;
mod positions;
mod postings;
mod run;
mod sparse;
mod term_merger;

use serde::{Deserialize, Serialize};

pub(crate) use build::build_text_index;
pub(crate) use chunk::TextChunk;
pub(super) use dense::LINE_DOCS;
pub(crate) use dictionary::Dictionary;
pub(super) use docs::{DocOrder, RowMap};
pub(crate) use merge::{MergeInput, merge_text_indexes};
pub(crate) use piece::Record;
use piece::{PIECE_TERMS, Piece, PieceBuilder};
pub(super) use positions::{Occurrences, Positions};
pub(crate) use postings::TermInfo;
pub(super) use postings::{Batch, Postings};
pub(crate) use run::{DeletedRows, Records, RunEntry, RunInput, merge_runs, open_run};
use term_merger::{MergedTerm, TermMerger};

use crate::Result;
use crate::codec::ByteReader;

/// What some rows add to the BM25 statistics of one column.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct TextTotals {
    /// Rows with at least one token.
    pub(crate) rows: u64,
    /// The sum of their lengths.
    pub(crate) tokens: u64,
}

impl TextTotals {
    pub(crate) fn add(&mut self, other: Self) {
        self.rows += other.rows;
        self.tokens += other.tokens;
    }

    fn add_row(&mut self, length: u32) {
        self.add(Self { rows: u64::from(length > 0), tokens: u64::from(length) });
    }
}

/// The resident part of a text index; the rest is read from its body as needed.
pub(crate) struct TextIndex {
    pub(super) has_positions: bool,
    pub(super) docs: DocOrder,
    dictionary: Dictionary,
}

impl TextIndex {
    pub(crate) fn open(head: &[u8]) -> Result<Self> {
        let mut head = ByteReader::new(head);
        let has_positions = head.u8()? == 1;
        let docs = DocOrder::decode(&mut head)?;
        let dictionary = Dictionary::decode(&mut head, docs.map_range().end)?;
        Ok(Self { has_positions, docs, dictionary })
    }

    /// Searches rely on the index having its file's rows.
    pub(crate) fn check_rows(&self, rows: u32) -> Result<()> {
        if self.docs.count() == rows {
            Ok(())
        } else {
            Err(crate::Error::corrupt("a text index does not match its file"))
        }
    }

    /// Its records are [`TermInfo`]s.
    pub(crate) fn dictionary(&self) -> &Dictionary {
        &self.dictionary
    }

    /// The most memory that this holds.
    pub(crate) fn resident_bytes(&self) -> usize {
        self.docs.resident_bytes() + self.dictionary.resident_bytes()
    }
}
