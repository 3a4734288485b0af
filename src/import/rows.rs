//! The second pass: the rows of all files, in order, under one schema.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, RecordBatch, UInt32Array, new_null_array};
use arrow::compute::{cast, take};
use arrow::datatypes::{DataType, Schema, SchemaRef};
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt, future, stream};
use indexmap::IndexMap;
use parquet::arrow::ProjectionMask;

use super::Import;
use super::survey::File;
use super::tasks::{cores, in_parallel, produce};
use super::text::Chunk;
use super::types::{Cell, NumberStyle, Reading};
use crate::format::plain_type;
use crate::table::convert_exactly;
use crate::{Error, Result};

/// How many row groups or text files are read at once, at most, and how many batches each may be ahead.
const READERS: usize = 8;
const BATCHES_AHEAD: usize = 4;

/// Files whose columns and types are known.
pub(crate) struct Plan {
    pub(crate) schema: SchemaRef,
    /// For each column.
    pub(super) readings: Vec<Reading>,
    pub(super) files: Vec<FilePlan>,
}

pub(super) struct FilePlan {
    pub(super) file: File,
    /// For each of the file's names, the column that it fills and how the file writes its numbers.
    pub(super) places: IndexMap<String, (usize, NumberStyle)>,
}

/// Makes batches of one file's rows.
#[derive(Clone)]
struct Assembler {
    import: Import,
    plan: Arc<Plan>,
    file: usize,
}

impl Import {
    /// Strings and bytes come in whichever of Arrow's forms costs least: see [`Self::uniform_rows`].
    pub(super) fn rows(&self, plan: Arc<Plan>) -> BoxStream<'static, Result<RecordBatch>> {
        self.progress.start_pass(false, plan.files.iter().map(|file| file.file.source().size).sum());
        let mut pieces = Vec::new();
        for (at, file) in plan.files.iter().enumerate() {
            let count = if let File::Parquet(file) = &file.file { file.row_groups() } else { 1 };
            pieces.extend((0..count).map(|piece| (at, piece)));
        }
        let (import, progress) = (self.clone(), self.progress.clone());
        let start = move |(file, piece)| {
            future::ready(Assembler { import: import.clone(), plan: Arc::clone(&plan), file }.start(piece))
        };
        let batches = stream::iter(pieces).map(start).buffered(cores().min(READERS)).flatten();
        batches.inspect_ok(move |batch| progress.add_rows(batch.num_rows())).boxed()
    }

    /// The rows, with exactly the plan's schema.
    pub(crate) fn uniform_rows(&self, plan: Arc<Plan>) -> BoxStream<'static, Result<RecordBatch>> {
        let schema = Arc::clone(&plan.schema);
        let uniform = move |batch: Result<RecordBatch>| {
            let batch = batch?;
            let columns =
                batch.columns().iter().zip(schema.fields()).map(|(array, field)| cast(array, field.data_type()));
            Ok(RecordBatch::try_new(Arc::clone(&schema), columns.collect::<Result<_, _>>()?)?)
        };
        self.rows(plan).map(uniform).boxed()
    }
}

impl Assembler {
    fn file(&self) -> &FilePlan {
        &self.plan.files[self.file]
    }

    /// Starts reading a row group, or a whole text file.
    fn start(self, piece: usize) -> BoxStream<'static, Result<RecordBatch>> {
        match self.file().file.clone() {
            File::Text(source) => in_parallel(self.import.chunks(&source), move |chunk| self.of_text(&chunk)),
            File::Parquet(file) => produce(BATCHES_AHEAD, move |emit| {
                file.read(piece, &ProjectionMask::all(), &self.import.progress, |batch| emit(self.of_parquet(&batch)?))
            }),
        }
    }

    fn of_parquet(&self, batch: &RecordBatch) -> Result<RecordBatch> {
        let mut arrays = vec![None; self.plan.readings.len()];
        for (field, array) in batch.schema_ref().fields().iter().zip(batch.columns()) {
            let Some(&(at, _)) = self.file().places.get(field.name()) else { continue };
            if self.plan.readings[at].is_vector && array.data_type().is_string() {
                let texts = cast(array, &DataType::Utf8)?;
                let texts = texts.as_string::<i32>().iter().enumerate();
                let cells: Vec<_> = texts.filter_map(|(row, text)| Some(Cell::unplaced(row, text?))).collect();
                arrays[at] = Some(self.parse((at, NumberStyle::Plain), &cells, array.len())?);
                continue;
            }
            let to = self.plan.schema.field(at).data_type();
            let converted = match plain_type(array.data_type()) == plain_type(to) {
                true => Ok(Arc::clone(array)),
                false => convert_exactly(array, &plain_type(to), self.plan.readings[at].is_vector),
            };
            let misfit =
                |reason| self.file().file.source().invalid(format_args!("column '{}': {reason}", field.name()));
            arrays[at] = Some(converted.map_err(misfit)?);
        }
        self.assemble(arrays, batch.num_rows())
    }

    fn of_text(&self, chunk: &Chunk) -> Result<RecordBatch> {
        let source = self.file().file.source();
        chunk.with_cells(source, &self.import.options, |cells| {
            let mut arrays = vec![None; self.plan.readings.len()];
            for (name, column) in &cells.columns {
                let place =
                    self.file().places.get(name).ok_or_else(|| source.invalid("it changed while it was read"))?;
                arrays[place.0] = Some(self.parse(*place, column, cells.lines.len())?);
            }
            self.assemble(arrays, cells.lines.len())
        })
    }

    fn parse(&self, (at, style): (usize, NumberStyle), cells: &[Cell<'_>], rows: usize) -> Result<ArrayRef> {
        let (field, source) = (self.plan.schema.field(at), self.file().file.source());
        Reading { style, ..self.plan.readings[at] }.parse(cells, rows, &plain_type(field.data_type())).map_err(
            |misfit| {
                let advice = misfit.word.map(|word| self.import.options.spelled("null", word));
                let advice =
                    advice.map(|option| format!(". If it stands for no value, use {option}")).unwrap_or_default();
                let cause = format!("column '{}': {}{advice}", field.name(), misfit.reason);
                misfit.line.map_or_else(|| source.invalid(&cause), |line| source.invalid_at(line, &cause))
            },
        )
    }

    /// Adds the values that the file's folders give, and NULL for the columns that it lacks.
    fn assemble(&self, mut arrays: Vec<Option<ArrayRef>>, rows: usize) -> Result<RecordBatch> {
        for (name, value) in &self.file().file.source().partition {
            if let (Some(&place), Some(text)) = (self.file().places.get(name), value)
                && arrays[place.0].is_none()
            {
                let value = self.parse(place, &[Cell::unplaced(0, text)], 1)?;
                arrays[place.0] = Some(take(&value, &UInt32Array::from_value(0, rows), None)?);
            }
        }
        let columns = self.plan.schema.fields().iter().zip(arrays).map(|(field, array)| {
            let array = array.unwrap_or_else(|| new_null_array(&DataType::Null, rows));
            (field.as_ref().clone().with_data_type(array.data_type().clone()), array)
        });
        let (fields, arrays): (Vec<_>, _) = columns.unzip();
        RecordBatch::try_new(Arc::new(Schema::new(fields)), arrays).map_err(Error::from)
    }
}
