//! The order of docs: NULL rows first, then by length, then by row.
//!
//! ```text
//! head: docs | null docs | narrow docs | medium docs | runs | (length gap, docs) for each run
//! body: the row of each doc, in as many bits as the last row needs, and 4 bytes of padding
//! ```

use std::ops::Range;
use std::sync::OnceLock;

use rayon::slice::ParallelSliceMut;

use super::{LINE_DOCS, TextTotals};
use crate::codec::{Bitmap, ByteReader, Region, put_varint};
use crate::{Error, Result};

/// The most rows in one index.
pub(super) const MAX_DOCS: u32 = 1 << 24;

/// What decides a row's place among the docs, and the width of its positions.
#[derive(Clone, Copy, Default)]
pub(super) struct RowShape {
    /// `None` for a NULL row.
    pub(super) length: Option<u32>,
    /// No token lies after this position.
    pub(super) last_position: u32,
}

pub(in crate::text) struct DocOrder {
    count: u32,
    nulls: u32,
    /// Docs below the first keep each position in one byte, and those below the second in two.
    width_ends: [u32; 2],
    /// For each distinct length, ascending: the doc after its last, and the length.
    runs: Vec<(u32, u32)>,
    /// The run that holds the first doc of each line.
    run_of_line: Vec<u32>,
    doc_of_row: OnceLock<Vec<u32>>,
}

impl DocOrder {
    /// Orders the rows. Also returns the row of each doc.
    pub(super) fn of(rows: &[RowShape]) -> Result<(Self, Vec<u32>)> {
        if rows.len() > MAX_DOCS as usize {
            return Err(Error::invalid(format!("one file can index at most {MAX_DOCS} rows")));
        }
        let key = |(row, shape): (u64, &RowShape)| shape.length.map_or(0, |length| u64::from(length) + 1) << 24 | row;
        let mut keys: Vec<u64> = (0..).zip(rows).map(key).collect();
        keys.par_sort_unstable();
        let row_of_doc: Vec<u32> = keys.into_iter().map(|key| key as u32 % MAX_DOCS).collect();

        let count = rows.len() as u32;
        let (mut nulls, mut width_ends, mut runs) = (0, [count; 2], Vec::<(u32, u32)>::new());
        for (doc, &row) in (0..).zip(&row_of_doc) {
            let shape = rows[row as usize];
            nulls += u32::from(shape.length.is_none());
            for (end, widest) in width_ends.iter_mut().zip([0xff, 0xffff]) {
                if shape.last_position > widest {
                    *end = doc.min(*end);
                }
            }
            match (runs.last_mut(), shape.length.unwrap_or(0)) {
                (Some(run), length) if run.1 == length => run.0 = doc + 1,
                (_, length) => runs.push((doc + 1, length)),
            }
        }
        Ok((Self::new(count, nulls, width_ends, runs), row_of_doc))
    }

    fn new(count: u32, nulls: u32, width_ends: [u32; 2], runs: Vec<(u32, u32)>) -> Self {
        let run_of = |doc| runs.partition_point(|run| run.0 <= doc) as u32;
        let run_of_line = (0..count).step_by(LINE_DOCS as usize).map(run_of).collect();
        Self { count, nulls, width_ends, runs, run_of_line, doc_of_row: OnceLock::new() }
    }

    /// Appends the head's part to `head`, and returns the body's.
    pub(super) fn encode(&self, row_of_doc: &[u32], head: &mut Vec<u8>) -> Vec<u8> {
        for number in [self.count, self.nulls, self.width_ends[0], self.width_ends[1], self.runs.len() as u32] {
            put_varint(head, number.into());
        }
        let mut previous = (0, 0);
        for &run in &self.runs {
            put_varint(head, (run.1 - previous.1).into());
            put_varint(head, (run.0 - previous.0).into());
            previous = run;
        }
        let mut map = vec![0; self.map_range().end as usize];
        for (doc, &row) in row_of_doc.iter().enumerate() {
            let bit = doc * self.row_bits() as usize;
            map[bit / 8..].iter_mut().zip((row << (bit % 8)).to_le_bytes()).for_each(|(byte, bits)| *byte |= bits);
        }
        map
    }

    pub(super) fn decode(head: &mut ByteReader<'_>) -> Result<Self> {
        let (count, nulls, width_ends) = (head.varint32()?, head.varint32()?, [head.varint32()?, head.varint32()?]);
        let (mut runs, mut run) = (Vec::new(), (0u32, 0u32));
        for _ in 0..head.varint()? {
            run.1 = run.1.saturating_add(head.varint32()?);
            run.0 = run.0.saturating_add(head.varint32()?);
            runs.push(run);
        }
        if count > MAX_DOCS || run.0 != count || nulls > count {
            return Err(Error::corrupt("a text index's lengths do not match its rows"));
        }
        Ok(Self::new(count, nulls, width_ends, runs))
    }

    pub(in crate::text) fn count(&self) -> u32 {
        self.count
    }

    pub(in crate::text) fn not_null(&self) -> Range<u32> {
        self.nulls..self.count
    }

    pub(super) fn width_ends(&self) -> [u32; 2] {
        self.width_ends
    }

    /// The length of `doc`, and the first doc that is longer.
    #[inline]
    pub(in crate::text) fn length_and_end(&self, doc: u32) -> (u32, u32) {
        let run_of = |line: u32| self.run_of_line.get(line as usize).map_or(self.runs.len(), |&run| run as usize);
        let mut run = run_of(doc / LINE_DOCS);
        // Among long docs, a line has a run for nearly every one.
        if self.runs.get(run).is_some_and(|run| run.0 <= doc) {
            run += self.runs[run..run_of(doc / LINE_DOCS + 1)].partition_point(|run| run.0 <= doc);
        }
        self.runs.get(run).map_or((u32::MAX, self.count), |run| (run.1, run.0))
    }

    #[inline]
    pub(in crate::text) fn length(&self, doc: u32) -> u32 {
        self.length_and_end(doc).0
    }

    /// The first doc of at least this length, or the count.
    pub(in crate::text) fn first_of_length(&self, length: u32) -> u32 {
        self.runs[..self.runs.partition_point(|run| run.1 < length)].last().map_or(0, |run| run.0)
    }

    pub(super) fn shape(&self, doc: u32) -> RowShape {
        let last_position = [0xff, 0xffff, u32::MAX][self.width_ends.partition_point(|&end| end <= doc)];
        RowShape { length: (doc >= self.nulls).then(|| self.length(doc)), last_position }
    }

    pub(super) fn totals(&self) -> TextTotals {
        let starts = std::iter::once(0).chain(self.runs.iter().map(|run| run.0));
        let tokens = starts.zip(&self.runs).map(|(start, run)| u64::from(run.0 - start) * u64::from(run.1)).sum();
        TextTotals { rows: (self.count - self.first_of_length(1)).into(), tokens }
    }

    fn row_bits(&self) -> u32 {
        u32::BITS - self.count.saturating_sub(1).leading_zeros()
    }

    /// Where the row map lies in the body.
    pub(in crate::text) fn map_range(&self) -> Range<u64> {
        0..u64::from(self.count) * u64::from(self.row_bits()) / 8 + 4
    }

    pub(in crate::text) fn row_map<'a>(&self, body: Region<'a>) -> Result<RowMap<'a>> {
        Ok(RowMap { bytes: body.read(self.map_range())?, bits: self.row_bits() })
    }

    /// The doc of each row. The first call takes a nanosecond or two for each row.
    pub(in crate::text) fn doc_of_row(&self, map: RowMap<'_>) -> &[u32] {
        self.doc_of_row.get_or_init(|| {
            let mut docs = vec![0; self.count as usize];
            for doc in 0..self.count {
                if let Some(slot) = docs.get_mut(map.row(doc) as usize) {
                    *slot = doc;
                }
            }
            docs
        })
    }

    pub(super) fn resident_bytes(&self) -> usize {
        size_of_val(&self.runs[..]) + size_of_val(&self.run_of_line[..]) + self.count as usize * size_of::<u32>()
    }
}

/// The row of each doc.
#[derive(Clone, Copy)]
pub(in crate::text) struct RowMap<'a> {
    bytes: &'a [u8],
    bits: u32,
}

impl RowMap<'_> {
    #[inline]
    pub(in crate::text) fn row(&self, doc: u32) -> u32 {
        let bit = doc as usize * self.bits as usize;
        let word = self.bytes.get(bit / 8..).and_then(<[u8]>::first_chunk).map_or(0, |&word| u32::from_le_bytes(word));
        word >> (bit % 8) & ((1 << self.bits) - 1)
    }

    pub(in crate::text) fn rows(&self, docs: &Bitmap) -> Bitmap {
        // Every doc is some row, so the smaller of a set and its complement says the same.
        if docs.count() > docs.len() / 2 {
            return self.rows(&docs.clone().inverted()).inverted();
        }
        Bitmap::from_members(docs.len(), docs.iter().map(|doc| self.row(doc)))
    }
}
