//! The columns of a scan, and what each holds.

use std::sync::Arc;

use arrow::datatypes::{FieldRef, Schema, SchemaRef};
use datafusion::common::{Constraint, Constraints, Result, plan_datafusion_err};
use datafusion::logical_expr::Expr;

use crate::format::Column;
use crate::{Definition, Snapshot};

/// What one column of a scan holds.
#[derive(Clone, Debug, PartialEq)]
pub(super) enum Output {
    Stored(Column),
    Score,
    /// The score that one of the search's predicates gives by itself.
    SideScore(usize),
    /// The row's address, packed into a number that sorts as ties between scores do.
    Address,
    /// Stands in for a stored column that is fetched later, by address.
    Deferred(Column),
    /// The number of rows, in a scan that returns only that.
    Count,
}

impl Output {
    /// The column that is read for this one.
    pub(super) fn stored(&self) -> Option<&Column> {
        if let Self::Stored(column) = self { Some(column) } else { None }
    }

    /// The stored column that a filter means by this one.
    pub(super) fn column(&self) -> Option<&Column> {
        match self {
            Self::Stored(column) | Self::Deferred(column) => Some(column),
            _ => None,
        }
    }
}

/// The columns of a scan, which stay as they were planned however the table is altered.
#[derive(Clone, Debug)]
pub(super) struct Layout {
    pub(super) definition: Definition,
    pub(super) outputs: Vec<Output>,
    pub(super) schema: SchemaRef,
    pub(super) constraints: Constraints,
}

impl Layout {
    pub(super) fn new(definition: Definition, row_id: bool, score: bool) -> Self {
        let stored = definition.columns().iter().chain(row_id.then(|| definition.row_id_column()));
        let stored = stored.map(|column| (Output::Stored(column.clone()), Arc::clone(&column.field)));
        let columns = stored.chain(score.then(|| (Output::Score, definition.score_field()))).collect();
        Self::of(definition, columns)
    }

    pub(super) fn of(definition: Definition, columns: Vec<(Output, FieldRef)>) -> Self {
        let (outputs, fields): (Vec<_>, Vec<_>) = columns.into_iter().unzip();
        let place = |id| outputs.iter().position(|output| matches!(output, Output::Stored(column) if column.id == id));
        let key: Option<Vec<_>> = definition.primary_key().iter().map(|&id| place(id)).collect();
        let key = key.filter(|key| !key.is_empty()).map(Constraint::PrimaryKey);
        let constraints = Constraints::new_unverified(key.into_iter().collect());
        Self { definition, outputs, schema: Arc::new(Schema::new(fields)), constraints }
    }

    pub(super) fn columns(&self) -> Vec<(Output, FieldRef)> {
        self.outputs.iter().cloned().zip(self.schema.fields().iter().cloned()).collect()
    }

    pub(super) fn named(&self, name: &str) -> Option<&Output> {
        self.schema.fields().find(name).map(|(place, _)| &self.outputs[place])
    }

    /// Whether all the columns that `expr` names are stored ones.
    pub(super) fn stores_columns_of(&self, expr: &Expr) -> bool {
        expr.column_refs().iter().all(|column| self.named(&column.name).and_then(Output::column).is_some())
    }
}

/// The same column in `snapshot`, where it may have another name or a new index.
pub(super) fn column_in<'a>(snapshot: &'a Snapshot, planned: &Column) -> Result<&'a Column> {
    let found = snapshot.definition().column_by_id(planned.id);
    found
        .filter(|column| column.field.data_type() == planned.field.data_type())
        .ok_or_else(|| plan_datafusion_err!("the column {} was dropped after this query was planned", planned.name()))
}
