//! The files that a rewrite reads, and their rows in portions of a bounded size.

use std::cell::RefCell;
use std::collections::HashMap;
use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch};
use arrow::datatypes::Schema;
use futures::future::try_join_all;
use futures::{StreamExt, TryStreamExt, stream};

use crate::Result;
use crate::format::{Column, Definition, FieldId, FileLimits, Rows, plain_type};
use crate::table::load::Worker;
use crate::table::{DataFile, RowAddress, SearchStats, Snapshot};
use crate::vector::check_vectors;

/// How many small files are requested at once.
pub(super) const CONCURRENT_FILES: usize = 32;
const LARGE_FILE_BYTES: u64 = 1 << 20;

pub(super) struct Inputs<'a> {
    pub(super) worker: &'a Worker,
    pub(super) definition: &'a Definition,
    pub(super) limits: FileLimits,
    /// The definition's stored columns, with their plain types.
    pub(super) columns: Vec<Column>,
    pub(super) files: Vec<Input<'a>>,
    /// Ascending. Here an address's `file` is a place in `files`.
    pub(super) live_rows: Vec<RowAddress>,
    dimensions: &'a Dimensions,
}

/// The length of the vectors seen so far in each column that is getting its index.
pub(super) type Dimensions = RefCell<HashMap<FieldId, Option<u32>>>;

pub(super) struct Input<'a> {
    pub(super) file: &'a DataFile,
    snapshot: &'a Snapshot,
    place: usize,
    row_group_ends: Vec<u32>,
    /// How much of a new file each row fills.
    row_fill: f64,
}

impl Input<'_> {
    /// The file, for one large read. A large local one is mapped anew, so that what is read of it
    /// leaves the process's memory afterwards.
    pub(super) fn for_one_read(&self) -> DataFile {
        let stays = self.file.is_remote() || self.file.entry().meta.size < LARGE_FILE_BYTES;
        if stays { self.file.clone() } else { self.snapshot.reopened(self.place) }
    }
}

impl<'a> Inputs<'a> {
    pub(super) fn open(
        worker: &'a Worker,
        snapshot: &'a Snapshot,
        definition: &'a Definition,
        places: &[u32],
        dimensions: &'a Dimensions,
    ) -> Result<Self> {
        let limits = snapshot.table().limits();
        let opening = stream::iter(places).map(|&place| async move {
            let file = &snapshot.files()[place as usize];
            let (open, live) = futures::try_join!(file.open(), file.live_rows())?;
            let meta = &file.entry().meta;
            let row_fill = limits.fill_under(meta, definition) / f64::from(meta.rows);
            let row_group_ends = open.directory().row_group_ends();
            Ok((Input { file, snapshot, place: place as usize, row_group_ends, row_fill }, live))
        });
        let opened: Vec<_> = worker.wait(opening.buffered(CONCURRENT_FILES).try_collect())?;
        let (mut files, mut live_rows) = (Vec::new(), Vec::new());
        for ((input, live), file) in opened.into_iter().zip(0..) {
            let address = |row| RowAddress { file, row };
            match live {
                Some(live) => live_rows.extend(live.iter().map(address)),
                None => live_rows.extend((0..input.file.entry().meta.rows).map(address)),
            }
            files.push(input);
        }
        let plain = |column: &Column| {
            let field = column.field.as_ref().clone().with_data_type(plain_type(column.field.data_type()));
            Column { field: Arc::new(field), ..column.clone() }
        };
        Ok(Self {
            worker,
            definition,
            limits,
            columns: definition.stored_columns().map(plain).collect(),
            files,
            live_rows,
            dimensions,
        })
    }

    pub(super) fn fill_of(&self, row: RowAddress) -> f64 {
        self.files[row.file as usize].row_fill
    }

    /// Reads at least one of the ascending `rows`, from the front: about a row group's worth, and
    /// from no more than one row group of any file.
    pub(super) fn read_some(&self, columns: &[Column], mut rows: &[RowAddress]) -> Result<Vec<RecordBatch>> {
        let (mut parts, mut room) = (Vec::new(), self.limits.row_group_bytes() as u64);
        while let Some(&RowAddress { file, row }) = rows.first() {
            let input = &self.files[file as usize];
            let meta = &input.file.entry().meta;
            let row_bytes =
                columns.iter().map(|column| meta.column_bytes(column.id)).sum::<u64>() / u64::from(meta.rows) + 1;
            let end = input.row_group_ends.iter().copied().find(|&end| end > row).unwrap_or(meta.rows);
            let count = rows.partition_point(|&address| address < RowAddress { file, row: end });
            let part;
            (part, rows) = rows.split_at(count.min(room.div_ceil(row_bytes) as usize));
            room = room.saturating_sub(part.len() as u64 * row_bytes);
            parts.push((input.for_one_read(), part.iter().map(|address| address.row).collect::<Vec<_>>()));
            if room == 0 || parts.len() == CONCURRENT_FILES || rows.first().is_some_and(|next| next.file == file) {
                break;
            }
        }
        let schema = Arc::new(Schema::new(columns.iter().map(|column| column.field.clone()).collect::<Vec<_>>()));
        let (columns, stats): (Vec<_>, _) = (columns.iter().collect(), SearchStats::default());
        let reads = parts.iter().map(|(file, rows)| async {
            let arrays = file.read_columns(&columns, &Rows::Picked(rows), &stats).await?;
            self.check_new_vectors(file, &columns, &arrays, rows[0])?;
            Ok(RecordBatch::try_new(schema.clone(), arrays)?)
        });
        self.worker.wait(try_join_all(reads))
    }

    /// A column that had no vector index when it was loaded has never been checked.
    fn check_new_vectors(&self, file: &DataFile, columns: &[&Column], arrays: &[ArrayRef], row: u32) -> Result<()> {
        let is_indexed = |field| file.entry().meta.vectors.iter().any(|index| index.field == field);
        for (column, array) in columns.iter().zip(arrays) {
            if column.vector_settings().is_some() && !is_indexed(column.id) {
                check_vectors(
                    column.name(),
                    array,
                    row.into(),
                    self.dimensions.borrow_mut().entry(column.id).or_default(),
                )?;
            }
        }
        Ok(())
    }

    /// Calls `visit` with every one of the ascending `rows`, a portion at a time.
    pub(super) fn scan(
        &self,
        columns: &[Column],
        mut rows: &[RowAddress],
        mut visit: impl FnMut(Vec<RecordBatch>) -> Result<()>,
    ) -> Result<()> {
        while !rows.is_empty() {
            let batches = self.read_some(columns, rows)?;
            rows = &rows[batches.iter().map(RecordBatch::num_rows).sum()..];
            visit(batches)?;
        }
        Ok(())
    }
}
