//! Keeps primary keys and row ids unique, and finds rows again in another version.

use std::ops::{Range, RangeInclusive};

use arrow::array::{Array, ArrayRef, AsArray, UInt32Array};
use arrow::compute::take_arrays;
use arrow::datatypes::Int64Type;
use arrow::row::{RowConverter, SortField};
use arrow::util::display::array_value_to_string;
use foldhash::HashSet;
use futures::{StreamExt, TryStreamExt, stream};

use super::shared_codes::rows_with_shared_codes;
use super::{DataFile, KeyKind, RowAddress, SearchStats, Snapshot};
use crate::codec::Bitmap;
use crate::format::ColumnRanges;
use crate::manifest::{FileEntry, FileId};
use crate::{Error, Result};

/// Looking up a batch of unordered keys may read every key index through. So however many keys there are, they
/// make this many batches, as long as each has between so many keys and so many bytes.
const KEY_BATCHES: usize = 8;
const LEAST_BATCH_KEYS: usize = 1 << 16;
const MOST_BATCH_BYTES: u64 = 256 << 20;
/// How many files' deleted rows are read at once.
const CONCURRENT_FILES: usize = 32;
/// Merging the key indexes of two sides beats looking one up in the other unless that is this many times as large.
const MERGE_RATIO: u64 = 8;

impl Snapshot {
    async fn keys(&self, key: KeyKind, rows: &[RowAddress]) -> Result<Vec<ArrayRef>> {
        self.fetch_columns(rows, &self.key_columns(key), &SearchStats::default()).await
    }

    /// How many of so many keys of this snapshot to look up at once.
    fn key_batch(&self, key: KeyKind, keys: usize) -> usize {
        let columns = self.key_columns(key);
        let key_bytes = self.manifest().files.iter().map(|FileEntry { meta, .. }| {
            columns.iter().map(|column| meta.column_bytes(column.id)).sum::<u64>() / u64::from(meta.rows.max(1))
        });
        let most = MOST_BATCH_BYTES / key_bytes.max().unwrap_or(0).max(1);
        keys.div_ceil(KEY_BATCHES).min(most as usize).max(LEAST_BATCH_KEYS)
    }

    /// The live rows of `other` that have the keys of these rows of this snapshot, ascending.
    pub(super) async fn rows_in(&self, other: &Self, key: KeyKind, rows: &[RowAddress]) -> Result<Vec<RowAddress>> {
        let mut found = Vec::new();
        for rows in rows.chunks(self.key_batch(key, rows.len())) {
            found.extend(other.find_keys(key, &self.keys(key, rows).await?).await?);
        }
        Ok(in_order(found))
    }

    /// Every file, cut into spans of as many rows as `rows` says.
    pub(super) fn spans(&self, rows: impl Fn(&FileEntry) -> u32) -> Vec<(u32, Range<u32>)> {
        let mut spans = Vec::new();
        for (file, position) in self.manifest().files.iter().zip(0..) {
            let (step, end) = (rows(file).max(1), file.meta.rows);
            spans.extend(
                (0..end).step_by(step as usize).map(|start| (position, start..end.min(start.saturating_add(step)))),
            );
        }
        spans
    }

    /// Those of these rows that are live.
    pub(super) async fn only_live(&self, rows: impl IntoIterator<Item = RowAddress>) -> Result<Vec<RowAddress>> {
        let mut rows = Vec::from_iter(rows);
        let files = rows.chunk_by(|a, b| a.file == b.file).map(|rows| &self.files()[rows[0].file as usize]);
        let reads: Vec<_> = files.map(DataFile::live_rows).collect();
        let live: Vec<_> = stream::iter(reads).buffered(CONCURRENT_FILES).try_collect().await?;
        let (mut run, mut file) = (0, rows.first().map(|row| row.file));
        rows.retain(|row| {
            run += usize::from(file.replace(row.file) != Some(row.file));
            live[run].as_ref().is_none_or(|live| live.contains(row.row))
        });
        Ok(rows)
    }

    /// The rows whose key a later row has too, ascending; unless `all`, just some. The snapshot must have no deletes.
    ///
    /// Goes backwards, so that each key is looked up once, for its last row, however often it occurs.
    pub(super) async fn repeated_keys(&self, key: KeyKind, all: bool) -> Result<Vec<RowAddress>> {
        if self.rows() <= 1 {
            return Ok(Vec::new());
        }
        let suspects = members(&rows_with_shared_codes(self.files(), key).await?);
        let mut repeated: Vec<_> = self.manifest().files.iter().map(|file| Bitmap::empty(file.meta.rows)).collect();
        for rows in suspects.rchunks(self.key_batch(key, suspects.len())) {
            let rows =
                Vec::from_iter(rows.iter().copied().filter(|row| !repeated[row.file as usize].contains(row.row)));
            if rows.is_empty() {
                continue;
            }
            let keys = self.keys(key, &rows).await?;
            let last = last_occurrences(&keys)?;
            let holders = self.locate_keys(key, &take_arrays(&keys, &last, None)?).await?;
            let mut earlier =
                holders.into_iter().filter(|&(row, place)| row < rows[last.value(place) as usize]).peekable();
            if !all && let Some(&(row, _)) = earlier.peek() {
                return Ok(vec![row]);
            }
            earlier.for_each(|(row, _)| repeated[row.file as usize].insert(row.row));
        }
        Ok(members(&repeated))
    }

    /// The error for a second row with the key of `row`.
    pub(super) async fn duplicate_key(&self, key: KeyKind, row: RowAddress, place: &str) -> Error {
        let describe = async {
            let mut parts = Vec::new();
            for (column, value) in self.key_columns(key).into_iter().zip(self.keys(key, &[row]).await?) {
                parts.push(format!("{} = {}", column.name(), array_value_to_string(&value, 0)?));
            }
            let name = if key == KeyKind::Primary { "primary key" } else { "row id" };
            Ok(Error::invalid(format_args!("duplicate {name}: {} {place}", parts.join(", "))))
        };
        describe.await.unwrap_or_else(|error: Error| error)
    }

    /// The least and greatest row id of each file.
    fn row_id_ranges(&self) -> Result<Vec<RangeInclusive<i64>>> {
        let files = self.manifest().files.iter().map(|file| &file.meta);
        let ranges = ColumnRanges::of(self.definition().row_id_column(), files)?;
        let bounds = ranges.min.as_primitive::<Int64Type>().iter().zip(ranges.max.as_primitive::<Int64Type>());
        Ok(bounds.map(|(min, max)| min.unwrap_or(i64::MIN)..=max.unwrap_or(i64::MAX)).collect())
    }
}

/// Where each distinct key occurs last, ascending.
fn last_occurrences(keys: &[ArrayRef]) -> Result<UInt32Array> {
    let fields = keys.iter().map(|column| SortField::new(column.data_type().clone())).collect();
    let keys = RowConverter::new(fields)?.convert_columns(keys)?;
    let mut seen = HashSet::with_capacity_and_hasher(keys.num_rows(), <_>::default());
    let last: Vec<_> = (0..keys.num_rows() as u32).rev().filter(|&at| seen.insert(keys.row(at as usize))).collect();
    Ok(UInt32Array::from_iter_values(last.into_iter().rev()))
}

pub(super) fn addresses(file: u32, rows: impl IntoIterator<Item = u32>) -> Vec<RowAddress> {
    rows.into_iter().map(|row| RowAddress { file, row }).collect()
}

/// The rows in a set for each file, ascending.
fn members(files: &[Bitmap]) -> Vec<RowAddress> {
    files.iter().zip(0..).flat_map(|(rows, file)| addresses(file, rows.iter())).collect()
}

/// Ascending and distinct.
pub(super) fn in_order(mut rows: Vec<RowAddress>) -> Vec<RowAddress> {
    rows.sort_unstable();
    rows.dedup();
    rows
}

/// Finds the table's rows that share a key with new rows. Each attempt at the commit looks only in
/// the files that are new since the last, so a large load keeps up with small writers.
pub(super) struct Clashes {
    key: KeyKind,
    checked: HashSet<FileId>,
    found: Vec<(FileId, u32)>,
}

impl Clashes {
    pub(super) fn new(key: KeyKind) -> Self {
        Self { key, checked: HashSet::default(), found: Vec::new() }
    }

    /// The live rows of `base` that have a key of `added`, ascending.
    pub(super) async fn find(&mut self, added: &Snapshot, base: &Snapshot) -> Result<Vec<RowAddress>> {
        let (key, files) = (self.key, &base.manifest().files);
        let mut may_clash = vec![true; files.len()];
        if key == KeyKind::RowId {
            let new = added.row_id_ranges()?;
            let overlaps =
                |old: &RangeInclusive<i64>| new.iter().any(|new| new.start() <= old.end() && old.start() <= new.end());
            may_clash = base.row_id_ranges()?.iter().map(overlaps).collect();
        }
        let unchecked = files.iter().zip(may_clash).filter(|(file, may)| *may && !self.checked.contains(&file.id));
        let unchecked: Vec<_> = unchecked.map(|(file, _)| file.clone()).collect();
        if !unchecked.is_empty() {
            let old = base.with_files(base.definition().clone(), unchecked);
            // Reads the keys of the smaller side, and looks them up in the larger.
            let (small, large) = if added.rows() <= old.rows() { (added, &old) } else { (&old, added) };
            let suspects = match small.rows() > (LEAST_BATCH_KEYS as u64).max(large.rows() / MERGE_RATIO) {
                true => rows_with_shared_codes(&[small.files(), large.files()].concat(), key).await?,
                false => small.manifest().files.iter().map(|file| Bitmap::full(file.meta.rows)).collect(),
            };
            let suspects = small.only_live(members(&suspects[..small.files().len()])).await?;
            let mut found = small.rows_in(large, key, &suspects).await?;
            if std::ptr::eq(large, added) {
                found = added.rows_in(&old, key, &found).await?;
            }
            self.found.extend(found.iter().map(|row| (old.manifest().files[row.file as usize].id, row.row)));
        }
        self.checked.extend(files.iter().map(|file| file.id));
        if self.found.is_empty() {
            return Ok(Vec::new());
        }
        let positions = base.positions();
        let rows = self.found.iter().filter_map(|&(id, row)| Some(RowAddress { file: *positions.get(&id)?, row }));
        base.only_live(in_order(rows.collect())).await
    }
}
