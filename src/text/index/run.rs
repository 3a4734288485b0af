//! Term runs: dictionaries that speak for several files at once.
//!
//! ```text
//! record: for each entry: part * 2 and a term's place in that file, or part * 2 + 1 and deleted rows
//! ```

use std::collections::BTreeMap;

use super::{Dictionary, MergedTerm, PIECE_TERMS, PieceBuilder, Record, TermInfo, TermMerger, TextChunk, TextTotals};
use crate::Result;
use crate::codec::{BuiltIndex, ByteReader, Region, put_varint};

/// What one part of a run says of one term.
#[derive(Clone, Copy)]
pub(crate) enum RunEntry {
    /// Where the term lies in the part's file.
    Present(TermInfo),
    /// How many of the part's deleted rows held the term.
    Deleted(u32),
}

/// What a dictionary's records are.
#[derive(Clone, Copy)]
pub(crate) enum Records {
    /// Those of a file's own index, which is a run whose only part is 0.
    Index,
    Run,
}

impl Records {
    /// Visits each entry of a record, with its part.
    #[inline]
    pub(crate) fn for_each(self, record: Record<'_>, mut visit: impl FnMut(usize, RunEntry)) -> Result<()> {
        if let Self::Index = self {
            visit(0, RunEntry::Present(TermInfo::of(record)?));
            return Ok(());
        }
        let mut bytes = ByteReader::new(record.bytes);
        while !bytes.rest().is_empty() {
            let tag = bytes.varint32()? as usize;
            let entry = match tag % 2 {
                0 => RunEntry::Present(TermInfo::decode(&mut bytes)?),
                _ => RunEntry::Deleted(bytes.varint32()?),
            };
            visit(tag / 2, entry);
        }
        Ok(())
    }
}

fn encode_record(entries: &[(u32, RunEntry)], out: &mut Vec<u8>) {
    for &(part, entry) in entries {
        put_varint(out, u64::from(part) * 2 + u64::from(matches!(entry, RunEntry::Deleted(_))));
        match entry {
            RunEntry::Present(info) => info.encode(out),
            RunEntry::Deleted(rows) => put_varint(out, rows.into()),
        }
    }
}

pub(crate) fn open_run(head: &[u8]) -> Result<Dictionary> {
    Dictionary::decode(&mut ByteReader::new(head), 0)
}

/// The terms of rows deleted from one file.
#[derive(Default)]
pub(crate) struct DeletedRows {
    rows_by_term: BTreeMap<Vec<u8>, u32>,
    pub(crate) totals: TextTotals,
}

impl DeletedRows {
    pub(crate) fn add(&mut self, rows: &TextChunk) {
        self.totals.add(rows.totals());
        for (term, rows) in rows.rows_by_term() {
            match self.rows_by_term.get_mut(term) {
                Some(total) => *total += rows,
                None => drop(self.rows_by_term.insert(term.to_vec(), rows)),
            }
        }
    }

    /// A run whose only part is 0.
    pub(crate) fn to_run(&self) -> Result<BuiltIndex> {
        let (terms, mut pieces): (Vec<_>, _) = (self.rows_by_term.iter().collect(), Vec::new());
        for terms in terms.chunks(PIECE_TERMS) {
            let mut piece = PieceBuilder::default();
            for &(term, &rows) in terms {
                piece.insert(term, |record| encode_record(&[(0, RunEntry::Deleted(rows))], record))?;
            }
            pieces.extend(piece.finish(Vec::new()));
        }
        let mut run = BuiltIndex::default();
        Dictionary::assemble(pieces, &mut run);
        Ok(run)
    }
}

/// A dictionary to merge into a run.
pub(crate) struct RunInput<'a> {
    pub(crate) dictionary: &'a Dictionary,
    pub(crate) body: Region<'a>,
    pub(crate) records: Records,
    /// For each of its parts, the part that it becomes, if it is kept. Deleted parts may share one.
    pub(crate) new_parts: &'a [Option<u32>],
}

/// Runs on the rayon pool.
pub(crate) fn merge_runs(inputs: &[RunInput<'_>]) -> Result<BuiltIndex> {
    let encode = |terms: Vec<MergedTerm<'_>>| {
        let (mut piece, mut entries) = (PieceBuilder::default(), Vec::new());
        for (term, records) in terms {
            entries.clear();
            for (input, record) in records {
                let RunInput { records, new_parts, .. } = inputs[input];
                records.for_each(record, |part, entry| {
                    entries.extend(new_parts.get(part).copied().flatten().map(|part| (part, entry)));
                })?;
            }
            entries.sort_unstable_by_key(|entry| entry.0);
            entries.dedup_by(|next, kept| match (*next, kept) {
                ((part, RunEntry::Deleted(rows)), (same, RunEntry::Deleted(total))) if part == *same => {
                    *total = total.saturating_add(rows);
                    true
                }
                _ => false,
            });
            if !entries.is_empty() {
                piece.insert(&term, |record| encode_record(&entries, record))?;
            }
        }
        Ok(piece.finish(Vec::new()))
    };
    let merger = TermMerger::new(inputs.iter().map(|input| input.dictionary.cursor(input.body)))?;
    let mut run = BuiltIndex::default();
    Dictionary::assemble(merger.into_pieces(encode)?, &mut run);
    Ok(run)
}
