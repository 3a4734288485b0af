//! A write, as plain data, and the provider that stands for it in a logical plan.

use std::fmt;
use std::sync::Arc;

use arrow::datatypes::{Schema, SchemaRef};
use async_trait::async_trait;
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::{Result, internal_err};
use datafusion::datasource::TableType;
use datafusion::execution::SessionState;
use datafusion::logical_expr::dml::InsertOp;
use datafusion::logical_expr::{Expr, LogicalPlan};
use datafusion::physical_plan::ExecutionPlan;

use super::exec::WriteExec;
use super::options::Options;
use crate::{Definition, Snapshot, Table};

/// Rows are written whole, so an UPDATE or MERGE planned without a column would empty it.
pub(super) const COLUMNS_CHANGED: &str = "the table's columns changed after this statement was planned; run it afresh";

/// What to do with the rows of a write's input.
#[derive(Clone, Debug)]
pub(super) enum Action {
    /// Add them, matching columns by name.
    Insert(Table, InsertOp),
    /// Add them to the table at this place, which is created if there is none.
    Copy { location: String, options: Options, keeps_scores: bool },
    /// Delete the rows whose ids they hold.
    Delete(Table),
    /// Each holds every column of the definition, then the id of the row that it replaces.
    Update(Table, Definition),
    /// As `Update`, but a NULL id adds a row, and a last column that is false deletes one.
    Merge(Table, Definition),
    /// Ignore them, and delete everything.
    Truncate(Table),
}

impl Action {
    pub(super) fn table(&self) -> Option<&Table> {
        match self {
            Self::Insert(table, _) | Self::Delete(table) | Self::Truncate(table) => Some(table),
            Self::Update(table, _) | Self::Merge(table, _) => Some(table),
            Self::Copy { .. } => None,
        }
    }

    /// Whether the input holds the ids of rows of the table.
    pub(super) fn names_rows(&self) -> bool {
        matches!(self, Self::Delete(_) | Self::Update(..) | Self::Merge(..))
    }

    pub(super) fn verb(&self) -> &'static str {
        match self {
            Self::Insert(_, InsertOp::Append) => "INSERT",
            Self::Insert(_, InsertOp::Overwrite) => "INSERT OVERWRITE",
            Self::Insert(_, InsertOp::Replace) => "REPLACE",
            Self::Copy { .. } => "COPY",
            Self::Delete(_) => "DELETE",
            Self::Update(..) => "UPDATE",
            Self::Merge(..) => "MERGE",
            Self::Truncate(_) => "TRUNCATE",
        }
    }
}

/// The target of a lowered write. Inserting into it carries out the action.
#[derive(Clone)]
pub(in crate::sql) struct Write {
    pub(super) action: Action,
    /// The input before optimization, to be planned again if another writer commits first.
    pub(super) input: Option<Arc<LogicalPlan>>,
    /// The version of the written table that the planned input reads, if it reads that table.
    pub(super) planned_at: Option<Snapshot>,
}

impl Write {
    pub(super) fn new(action: Action) -> Self {
        Self { action, input: None, planned_at: None }
    }

    /// A table of one column, the row id. To insert an id into it is to delete that row of `table`.
    pub(in crate::sql) fn deleting_from(table: Table) -> Self {
        Self::new(Action::Delete(table))
    }
}

impl fmt::Debug for Write {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Write").field(&self.action.verb()).finish()
    }
}

#[async_trait]
impl TableProvider for Write {
    fn schema(&self) -> SchemaRef {
        Arc::new(match &self.action {
            Action::Delete(table) => {
                Schema::new([Arc::clone(&table.last_snapshot().definition().row_id_column().field)])
            }
            _ => Schema::empty(),
        })
    }

    fn table_type(&self) -> TableType {
        TableType::Temporary
    }

    async fn scan(
        &self,
        _: &dyn Session,
        _: Option<&Vec<usize>>,
        _: &[Expr],
        _: Option<usize>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        internal_err!("the target of a write was read")
    }

    async fn insert_into(
        &self,
        session: &dyn Session,
        input: Arc<dyn ExecutionPlan>,
        _: InsertOp,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let may_run_again = self.input.is_some();
        let state = session.as_any().downcast_ref::<SessionState>().filter(|_| may_run_again);
        Ok(Arc::new(WriteExec::new(self.clone(), input, state.cloned().map(Arc::new))))
    }
}
