//! From a key to its rows, whatever order the rows are in.
//!
//! Each key has a 64-bit code: its own value if it is one column of at most eight bytes, otherwise
//! a hash. The index lists `(code, row)` in order, as runs in which both rise by one:
//!
//! ```text
//! block = run*
//! run   = code - code of the run before: varint | row * 2 + (length > 1): varint | [length - 1: varint]
//! ```
//!
//! Ids in loading order are a run or a few, which the directory holds itself. Otherwise it holds
//! the first code of each block, and a lookup reads one block.

use std::ops::{Range, RangeInclusive};

use arrow::array::ArrayRef;
use rayon::slice::ParallelSliceMut;
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::ordered::short_code;
use super::ranges::Bounds;
use super::{Column, Directory, FileMeta, OrderedValues, Rows};
use crate::codec::{ByteReader, Source, put_varint};
use crate::{Error, Result};

const RUNS_PER_BLOCK: usize = 512;
/// An index up to this size is part of the directory.
const INLINE_BYTES: usize = 2048;
/// Enough that a lookup in the largest file seldom checks a row in vain.
const HASH_BITS: u32 = 40;

/// One of the two keys that every file indexes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum KeyKind {
    RowId,
    Primary,
}

/// The values of a key's columns for some rows.
pub(super) struct KeyValues(Vec<OrderedValues>);

impl KeyValues {
    pub(super) fn new<'a>(columns: impl IntoIterator<Item = &'a ArrayRef>) -> Result<Self> {
        columns.into_iter().map(|array| OrderedValues::new(array)).collect::<Result<_>>().map(Self)
    }

    /// Whether equal codes mean equal keys.
    fn is_exact(&self) -> bool {
        matches!(&self.0[..], [only] if only.is_short())
    }

    /// The code of each row; `None` where a part of the key is NULL.
    pub(super) fn codes(&self) -> impl Iterator<Item = Option<u64>> {
        let exact = self.is_exact();
        (0..self.0.first().map_or(0, OrderedValues::len)).map(move |row| {
            if exact {
                return self.0[0].get(row).map(short_code);
            }
            let hash = self.0.iter().try_fold(0, |seed, column| Some(xxh3_64_with_seed(column.get(row)?, seed)))?;
            Some(hash >> (64 - HASH_BITS))
        })
    }
}

#[derive(Serialize, Deserialize)]
pub(crate) struct KeyIndex {
    /// The first code of each block, and where the block ends.
    fences: Vec<(u64, u32)>,
    blocks: Blocks,
}

#[derive(Serialize, Deserialize)]
enum Blocks {
    Inline(Vec<u8>),
    At(u64),
}

/// The rows from `row` to `row + more`, whose codes rise by one from `code`.
#[derive(Clone, Copy)]
pub(crate) struct KeyRun {
    pub(crate) code: u64,
    pub(crate) row: u32,
    pub(crate) more: u32,
}

impl KeyRun {
    /// The run after one whose code is `before`, in a file of `rows`.
    #[inline]
    fn read(block: &mut ByteReader<'_>, before: u64, rows: u32) -> Result<Self> {
        let (code, marked_row) = (before.checked_add(block.varint()?), block.varint32()?);
        let (row, more) = (marked_row / 2, if marked_row % 2 == 1 { block.varint32()? } else { 0 });
        match code {
            Some(code) if row.saturating_add(more) < rows => Ok(Self { code, row, more }),
            _ => Err(Error::corrupt("a key index is malformed")),
        }
    }
}

impl KeyIndex {
    /// Indexes the code of each row. `place` puts bytes in the file and returns their offset.
    pub(super) fn build(codes: Vec<u64>, place: impl FnOnce(Vec<u8>) -> Result<u64>) -> Result<Self> {
        let (fences, bytes) = if codes.is_sorted() {
            encode(codes.into_iter().zip(0..))
        } else {
            let mut entries: Vec<_> = codes.into_iter().zip(0..).collect();
            entries.par_sort_unstable();
            encode(entries.into_iter())
        };
        let blocks = if bytes.len() <= INLINE_BYTES { Blocks::Inline(bytes) } else { Blocks::At(place(bytes)?) };
        Ok(Self { fences, blocks })
    }

    /// The size of the blocks, unless they are in the directory.
    pub(super) fn placed_bytes(&self) -> u64 {
        self.fences.last().filter(|_| matches!(self.blocks, Blocks::At(_))).map_or(0, |&(_, end)| end.into())
    }

    pub(super) fn resident_bytes(&self) -> usize {
        size_of_val(&self.fences[..]) + if let Blocks::Inline(bytes) = &self.blocks { bytes.len() } else { 0 }
    }

    /// What the blocks are read from, given their file.
    fn source<'a>(&'a self, file: &'a dyn Source) -> &'a dyn Source {
        if let Blocks::Inline(bytes) = &self.blocks { bytes } else { file }
    }

    /// A block's first code and its bytes.
    #[inline]
    fn block(&self, block: usize) -> Option<(u64, Range<u64>)> {
        let base = if let Blocks::At(offset) = self.blocks { offset } else { 0 };
        let (first, end) = *self.fences.get(block)?;
        let start = block.checked_sub(1).map_or(0, |before| self.fences[before].1);
        Some((first, base.saturating_add(start.into())..base.saturating_add(end.into())))
    }

    /// The first code of each block, ascending.
    pub(crate) fn first_codes(&self) -> impl Iterator<Item = u64> {
        self.fences.iter().map(|&(first, _)| first)
    }

    /// Every run of the blocks that may hold any of `codes`, in order. The file has `rows`.
    pub(crate) fn runs(&self, file: &dyn Source, codes: RangeInclusive<u64>, rows: u32) -> Result<Vec<KeyRun>> {
        let start = self.fences.partition_point(|(first, _)| first < codes.start()).saturating_sub(1);
        let blocks = || (start..).map_while(|block| self.block(block)).take_while(|(first, _)| first <= codes.end());
        let (source, mut runs) = (self.source(file), Vec::new());
        blocks().for_each(|(_, bytes)| source.want(bytes));
        source.ready()?;
        for (mut before, bytes) in blocks() {
            let mut reader = ByteReader::new(source.read(bytes)?);
            while !reader.rest().is_empty() {
                let run = KeyRun::read(&mut reader, before, rows)?;
                before = run.code;
                runs.push(run);
            }
        }
        Ok(runs)
    }

    /// Each block that may hold some of the ascending `codes`: its first code, its bytes, and those codes.
    fn blocks_of<'a>(&self, mut codes: &'a [u64]) -> impl Iterator<Item = (u64, Range<u64>, &'a [u64])> {
        let mut block = 0;
        std::iter::from_fn(move || {
            let least = *codes.first()?;
            // A repeated key can end one block and start the next.
            block = block.max(self.fences.partition_point(|&(first, _)| first < least).saturating_sub(1));
            let (first, bytes) = self.block(block)?;
            block += 1;
            let next = self.fences.get(block).map(|&(first, _)| first);
            let here = &codes[..codes.partition_point(|&code| next.is_none_or(|next| code <= next))];
            codes = &codes[codes.partition_point(|&code| next.is_none_or(|next| code < next))..];
            Some((first, bytes, here))
        })
    }

    /// Every `(row, code)` with one of the ascending, distinct `codes`, in no order.
    fn find(&self, source: &dyn Source, codes: &[u64], rows: u32) -> Result<Vec<(u32, u64)>> {
        let source = self.source(source);
        if source.is_remote() {
            self.blocks_of(codes).for_each(|(_, bytes, _)| source.want(bytes));
            source.ready()?;
        }
        let mut found = Vec::new();
        for (mut first, bytes, mut codes) in self.blocks_of(codes) {
            let mut reader = ByteReader::new(source.read(bytes)?);
            while !reader.rest().is_empty() && !codes.is_empty() {
                let KeyRun { code, row, more } = KeyRun::read(&mut reader, first, rows)?;
                first = code;
                if codes[0] < first {
                    codes = &codes[codes.partition_point(|&code| code < first)..];
                }
                let within = codes.iter().take_while(|&&code| code - first <= more.into());
                found.extend(within.map(|&code| (row + (code - first) as u32, code)));
            }
        }
        Ok(found)
    }
}

fn encode(entries: impl Iterator<Item = (u64, u32)>) -> (Vec<(u64, u32)>, Vec<u8>) {
    let (mut fences, mut bytes) = (Vec::new(), Vec::new());
    let mut entries = entries.peekable();
    while let Some(&(first, _)) = entries.peek() {
        let mut before = first;
        for _ in 0..RUNS_PER_BLOCK {
            let Some((code, row)) = entries.next() else { break };
            let mut more = 0;
            while entries.next_if(|next| next.0 - code == u64::from(more + 1) && next.1 == row + more + 1).is_some() {
                more += 1;
            }
            put_varint(&mut bytes, code - before);
            put_varint(&mut bytes, u64::from(row * 2 + u32::from(more > 0)));
            if more > 0 {
                put_varint(&mut bytes, more.into());
            }
            before = code;
        }
        fences.push((first, bytes.len() as u32));
    }
    (fences, bytes)
}

/// Keys to look for, prepared once for any number of files.
pub(crate) struct Keys<'a> {
    kind: KeyKind,
    columns: &'a [&'a Column],
    values: KeyValues,
    /// Each key's code and place among the values, ascending.
    places: Vec<(u64, usize)>,
    /// The distinct codes, ascending.
    codes: Vec<u64>,
    /// Where codes are hashes: for each column, the places in the order of its values.
    by_value: Vec<Vec<usize>>,
}

impl<'a> Keys<'a> {
    /// `values` has an array for each of the key's `columns`, of its type. A key with a NULL matches nothing.
    pub(crate) fn new(kind: KeyKind, columns: &'a [&'a Column], values: &[ArrayRef]) -> Result<Self> {
        let values = KeyValues::new(values)?;
        let mut places: Vec<_> = values.codes().zip(0..).filter_map(|(code, place)| Some((code?, place))).collect();
        let sorted_by = |column: &OrderedValues| {
            let mut order: Vec<_> = places.iter().map(|&(_, place)| place).collect();
            order.sort_unstable_by_key(|&place| column.get(place));
            order
        };
        let by_value = if values.is_exact() { Vec::new() } else { values.0.iter().map(sorted_by).collect() };
        places.sort_unstable();
        let codes = places.chunk_by(|a, b| a.0 == b.0).map(|same| same[0].0).collect();
        Ok(Self { kind, columns, values, places, codes, by_value })
    }

    /// False if the file's column ranges rule out every key.
    pub(crate) fn may_be_in(&self, meta: &FileMeta) -> bool {
        self.columns.iter().enumerate().all(|(at, column)| {
            let Some(Bounds { min, max }) = meta.column(column.id).and_then(|summary| summary.bounds.as_ref()) else {
                return false;
            };
            let Some(order) = self.by_value.get(at) else {
                let least = self.codes.get(self.codes.partition_point(|&code| code < short_code(min)));
                return least.is_some_and(|&code| max.as_ref().is_none_or(|max| code <= short_code(max)));
            };
            let value = |place: &usize| self.values.0[at].get(*place).unwrap_or_default();
            let least = order.get(order.partition_point(|place| value(place) < &min[..]));
            least.is_some_and(|place| max.as_ref().is_none_or(|max| value(place) <= &max[..]))
        })
    }

    /// Each row of the file that has one of the keys, with that key's place among the values,
    /// ascending. Deleted rows are among them, and a key given twice is found twice.
    pub(crate) fn find(&self, directory: &Directory, source: &dyn Source) -> Result<Vec<(u32, usize)>> {
        let index = directory.key_index(self.kind)?;
        let mut candidates = index.find(source, &self.codes, directory.rows())?;
        candidates.sort_unstable();
        candidates.dedup_by_key(|(row, _)| *row);
        let stored = if self.values.is_exact() || candidates.is_empty() {
            KeyValues(Vec::new())
        } else {
            let rows: Vec<_> = candidates.iter().map(|&(row, _)| row).collect();
            KeyValues::new(&directory.read_columns(source, self.columns, &Rows::Picked(&rows))?)?
        };
        let mut found = Vec::with_capacity(candidates.len());
        for (at, &(row, code)) in candidates.iter().enumerate() {
            let places = self.places[self.places.partition_point(|&(other, _)| other < code)..].iter();
            let places = places.take_while(|&&(other, _)| other == code).map(|&(_, place)| place);
            let is_key = |&place: &usize| stored.0.iter().zip(&self.values.0).all(|(a, b)| a.get(at) == b.get(place));
            found.extend(places.filter(is_key).map(|place| (row, place)));
        }
        Ok(found)
    }
}
