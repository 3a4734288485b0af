//! Fits incoming batches to a table's columns, and refuses the rows that it may not hold.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, Int64Array, RecordBatch, new_null_array};
use arrow::compute::concat;
use arrow::datatypes::{DataType, Int64Type};
use foldhash::HashMap;
use rayon::prelude::*;

use super::convert::{Rounding, convert, first_null};
use crate::format::{Column, Definition, FieldId, is_added_field, is_row_id_field, plain_type};
use crate::vector::check_vectors;
use crate::{Error, Result};

/// Below this many values, columns are converted sooner on one thread.
const PARALLEL_VALUES: usize = 4096;

pub(super) struct Conformer<'a> {
    definition: &'a Definition,
    keep_row_ids: bool,
    /// For each stored column.
    targets: Vec<Target<'a>>,
    /// The rows of earlier row groups.
    rows: u64,
}

struct Target<'a> {
    column: &'a Column,
    data_type: DataType,
    /// The length of the vectors so far.
    dimensions: Option<u32>,
}

impl<'a> Conformer<'a> {
    pub(super) fn new(definition: &'a Definition, keep_row_ids: bool) -> Self {
        let target =
            |column: &'a Column| Target { column, data_type: plain_type(column.field.data_type()), dimensions: None };
        Self { definition, keep_row_ids, targets: definition.stored_columns().map(target).collect(), rows: 0 }
    }

    /// The batches as one array for each stored column, of its plain type. `new_ids` reserves row ids.
    pub(super) fn conform(
        &mut self,
        batches: Vec<RecordBatch>,
        new_ids: impl FnOnce(u64) -> Range<i64>,
    ) -> Result<Vec<ArrayRef>> {
        let mut sources = vec![Vec::new(); self.targets.len()];
        for alike in batches.chunk_by(|a, b| a.schema_ref() == b.schema_ref()) {
            for (source, place) in sources.iter_mut().zip(self.match_columns(&alike[0])?) {
                source.extend(alike.iter().map(|batch| match place {
                    Some(at) => batch.column(at).clone(),
                    None => new_null_array(&DataType::Null, batch.num_rows()),
                }));
            }
        }
        let (first_row, rows) = (self.rows, batches.into_iter().map(|batch| batch.num_rows()).sum::<usize>());
        self.rows += rows as u64;
        let grain = if rows * sources.len() >= PARALLEL_VALUES { 1 } else { usize::MAX };
        let columns = self.targets.par_iter_mut().zip(sources).with_min_len(grain);
        // Collected whole, so that of several errors it is always the first column's that is reported.
        let arrays: Vec<_> = columns.map(|(target, parts)| target.conform(parts, first_row)).collect();
        let mut arrays = arrays.into_iter().collect::<Result<Vec<_>>>()?;
        if let Some(ids) = arrays.last_mut().filter(|ids| ids.null_count() > 0) {
            let mut fresh = new_ids(ids.null_count() as u64);
            let filled =
                ids.as_primitive::<Int64Type>().iter().map(|id| id.or_else(|| fresh.next()).unwrap_or_default());
            *ids = Arc::new(Int64Array::from_iter_values(filled));
        }
        Ok(arrays)
    }

    /// For each stored column, its place in the batch.
    fn match_columns(&self, batch: &RecordBatch) -> Result<Vec<Option<usize>>> {
        let by_name: HashMap<_, _> = self.definition.columns().iter().map(Column::name).zip(0..).collect();
        let row_id = self.targets.len() - 1;
        let mut places = vec![None; self.targets.len()];
        for (place, field) in batch.schema_ref().fields().iter().enumerate() {
            let name = field.name();
            let is_row_id = is_row_id_field(field) || name == self.definition.row_id_column().name();
            let target = match by_name.get(name.as_str()) {
                _ if is_row_id && self.keep_row_ids => row_id,
                _ if is_row_id_field(field) => continue,
                // This may be a search's score: a column of its name is there to take it.
                Some(&target) => target,
                None if is_added_field(field) => continue,
                None => {
                    self.definition.column(name)?;
                    return Err(Error::invalid(format!("the table assigns '{name}' itself; leave it out of the rows")));
                }
            };
            if places[target].replace(place).is_some() {
                return Err(Error::invalid(format!("the rows have two columns named '{name}'")));
            }
        }
        let mut columns = self.definition.columns().iter().zip(&places);
        match columns.find(|(column, place)| place.is_none() && !column.field.is_nullable()) {
            Some((column, _)) => {
                Err(Error::invalid(format!("the rows lack column '{}', which is NOT NULL", column.name())))
            }
            None => Ok(places),
        }
    }
}

impl Target<'_> {
    fn conform(&mut self, parts: Vec<ArrayRef>, first_row: u64) -> Result<ArrayRef> {
        let name = self.column.name();
        let is_vector = self.column.vector_settings().is_some();
        let rounding = if is_vector { Rounding::Allowed } else { Rounding::Refused };
        let (mut converted, mut row) = (Vec::with_capacity(parts.len()), first_row);
        for part in parts {
            let refuse = |at: Option<usize>, reason: &str| {
                let place = at.map(|at| format!("row {} of ", row + at as u64 + 1)).unwrap_or_default();
                Error::invalid(format!("{place}column '{name}': {reason}"))
            };
            let array =
                convert(&part, &self.data_type, rounding).map_err(|misfit| refuse(misfit.row, &misfit.reason))?;
            if is_vector {
                check_vectors(name, &array, row, &mut self.dimensions)?;
            }
            let allows_null = self.column.field.is_nullable() || self.column.id == FieldId::ROW_ID;
            if !allows_null && let Some(at) = first_null(&array) {
                return Err(refuse(Some(at), "the value is NULL, but the column is NOT NULL or in the primary key"));
            }
            row += array.len() as u64;
            converted.push(array);
        }
        Ok(concat(&converted.iter().map(AsRef::as_ref).collect::<Vec<_>>())?)
    }
}
