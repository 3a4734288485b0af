//! OPTIMIZE, VACUUM, ALTER TABLE and CREATE INDEX: each is one call on a [`Table`].

use std::sync::Arc;
use std::time::Duration;

use arrow::array::{ArrayRef, RecordBatch, UInt64Array};
use arrow::datatypes::Field;
use datafusion::common::{Result, internal_err, not_impl_err, plan_err};
use datafusion::execution::SessionState;
use datafusion::logical_expr::{DdlStatement, LogicalPlan};
use datafusion::sql::parser::Statement;
use datafusion::sql::planner::IdentNormalizer;
use datafusion::sql::sqlparser::ast::{
    self, AlterTable, AlterTableOperation, BinaryOperator, ColumnDef, ColumnOption, CreateIndex, Expr, Ident,
};

use super::parse::skeleton;
use crate::{Table, TextSettings, VectorSettings};

pub(super) enum Upkeep {
    Optimize,
    Vacuum(Duration),
    Alter(Box<AlterTable>),
    Index(Box<CreateIndex>),
}

impl Upkeep {
    /// Whether the statement is to do nothing when the table does not exist.
    pub(super) fn allows_no_table(&self) -> bool {
        matches!(self, Self::Alter(alter) if alter.if_exists)
    }

    /// Returns a row that says what was done, for the statements that have something to say.
    pub(super) async fn run(self, table: &Table, state: &SessionState) -> Result<Option<RecordBatch>> {
        match self {
            Self::Optimize => {
                let done = table.optimize().await?;
                summary([
                    ("files_removed", done.files_removed),
                    ("files_added", done.files_added),
                    ("rows_purged", done.rows_purged),
                ])
            }
            Self::Vacuum(retention) => {
                let done = table.vacuum(retention).await?;
                summary([
                    ("versions_removed", done.versions_removed),
                    ("files_removed", done.files_removed),
                    ("bytes_removed", done.bytes_removed),
                ])
            }
            Self::Alter(alter) => alter_table(table, &alter.operations, state).await.map(|()| None),
            Self::Index(index) => create_index(table, &index, state).await.map(|()| None),
        }
    }
}

fn summary(counts: [(&str, u64); 3]) -> Result<Option<RecordBatch>> {
    let columns = counts.map(|(name, count)| (name, Arc::new(UInt64Array::from(vec![count])) as ArrayRef));
    Ok(Some(RecordBatch::try_from_iter(columns)?))
}

pub(super) fn normalized(name: &Ident, state: &SessionState) -> String {
    IdentNormalizer::new(state.config_options().sql_parser.enable_ident_normalization).normalize(name.clone())
}

async fn alter_table(table: &Table, operations: &[AlterTableOperation], state: &SessionState) -> Result<()> {
    let snapshot = table.snapshot().await?;
    let exists = |name: &str| snapshot.definition().schema().column_with_name(name).is_some();
    match operations {
        [AlterTableOperation::AddColumn { if_not_exists, column_def, column_position: None, .. }] => {
            let field = field_of(column_def, state).await?;
            if !(*if_not_exists && exists(field.name())) {
                table.add_column(field).await?;
            }
        }
        [AlterTableOperation::DropColumn { column_names, if_exists, .. }] if column_names.len() == 1 => {
            let name = normalized(&column_names[0], state);
            if !*if_exists || exists(&name) {
                table.drop_column(&name).await?;
            }
        }
        [AlterTableOperation::RenameColumn { old_column_name, new_column_name }] => {
            table.rename_column(&normalized(old_column_name, state), &normalized(new_column_name, state)).await?;
        }
        _ => return not_impl_err!("ALTER TABLE adds, drops or renames one column at a time, and adds at the end"),
    }
    Ok(())
}

/// Has DataFusion plan a table of this one column, so that its type means what it does there.
async fn field_of(column: &ColumnDef, state: &SessionState) -> Result<Field> {
    let only_nullability = |option| matches!(option, &ColumnOption::Null | &ColumnOption::NotNull);
    if let Some(option) = column.options.iter().find(|option| !only_nullability(&option.option)) {
        return not_impl_err!("ADD COLUMN does not support {option}: the column is NULL in the rows that exist");
    }
    let mut statement = skeleton("CREATE TABLE t (c INT)")?;
    if let ast::Statement::CreateTable(create) = &mut statement {
        create.columns = vec![column.clone()];
    }
    match state.statement_to_plan(Statement::Statement(Box::new(statement))).await? {
        LogicalPlan::Ddl(DdlStatement::CreateMemoryTable(create)) => {
            Ok(create.input.schema().field(0).as_ref().clone())
        }
        _ => internal_err!("CREATE TABLE was planned as something else"),
    }
}

async fn create_index(table: &Table, index: &CreateIndex, state: &SessionState) -> Result<()> {
    const USAGE: &str = "write CREATE INDEX ON docs USING bm25 (body), or USING knn (embedding), for one column, \
                         with any settings in WITH (name = 'value')";
    let plain =
        !index.unique && index.predicate.is_none() && index.include.is_empty() && index.index_options.is_empty();
    let ([column], Some(kind), true) = (&index.columns[..], &index.using, plain) else { return plan_err!("{USAGE}") };
    let Expr::Identifier(column) = &column.column.expr else { return plan_err!("{USAGE}") };
    let column = normalized(column, state);
    let settings = index.with.iter().map(setting).collect::<Result<Vec<_>>>()?;
    let snapshot = table.snapshot().await?;
    let wanted = !(index.if_not_exists && snapshot.definition().column(&column)?.index.is_some());
    match kind.to_string().to_lowercase().as_str() {
        "bm25" | "knn" if !wanted => {}
        "bm25" => {
            let mut text = TextSettings::default();
            settings.iter().try_for_each(|(name, value)| text.set(name, value))?;
            table.create_text_index(&column, text).await?;
        }
        "knn" => {
            let mut vector = VectorSettings::default();
            settings.iter().try_for_each(|(name, value)| vector.set(name, value))?;
            table.create_vector_index(&column, vector).await?;
        }
        other => return plan_err!("unknown kind of index '{other}'; {USAGE}"),
    }
    Ok(())
}

/// Reads `name = value`.
fn setting(expr: &Expr) -> Result<(String, String)> {
    let text = |expr: &Expr| match expr {
        Expr::Identifier(name) => name.value.clone(),
        Expr::Value(value) => value.value.clone().into_string().unwrap_or_else(|| value.to_string()),
        other => other.to_string(),
    };
    match expr {
        Expr::BinaryOp { left, op: BinaryOperator::Eq, right } => Ok((text(left).to_lowercase(), text(right))),
        _ => plan_err!("an index setting is written name = 'value', but {expr} was given"),
    }
}
