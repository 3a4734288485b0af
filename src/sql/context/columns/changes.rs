//! Lets DELETE and UPDATE name `score` and `_id` too.

use std::collections::HashSet;
use std::sync::Arc;

use datafusion::common::{Result, not_impl_err, plan_err};
use datafusion::sql::sqlparser::ast::{
    AssignmentTarget, Delete, Expr, FromTable, Ident, LimitClause, OrderByKind, SelectItem, SetExpr, Statement,
    TableFactor, TableObject, TableWithJoins,
};

use super::Rewriter;
use crate::sql::context::parse::{skeleton, version_of};
use crate::sql::context::upkeep::normalized;
use crate::sql::context::wildcards::last_part;
use crate::sql::relation::ignored_clause;
use crate::sql::write::Write;

/// The name, in one statement's catalog, of the target of its DELETE.
const DELETED_ROWS: &str = "superfile DELETE";

impl Rewriter<'_> {
    /// Turns a DELETE into an insert of the ids that a SELECT finds. DataFusion's own DELETE knows
    /// no alias, no ORDER BY and no column that the catalog's table lacks.
    fn rewrite_delete(&mut self, delete: &mut Delete) -> Result<Option<Statement>> {
        let (FromTable::WithFromKeyword(from) | FromTable::WithoutKeyword(from)) = &delete.from;
        let plain =
            delete.tables.is_empty() && delete.using.is_none() && delete.returning.is_none() && delete.output.is_none();
        let [TableWithJoins { relation, joins }] = &from[..] else { return Ok(None) };
        refuse_clauses(relation)?;
        let Some(provider) = self.table_of(relation)?.1.filter(|_| plain && joins.is_empty()) else { return Ok(None) };

        let mut statement = skeleton("INSERT INTO t SELECT c FROM t ORDER BY c")?;
        if let Statement::Insert(insert) = &mut statement
            && let Some(query) = &mut insert.source
            && let SetExpr::Select(select) = &mut *query.body
        {
            let row_id = Ident::with_quote('"', provider.definition().row_id_column().name());
            insert.table = TableObject::TableName(vec![Ident::with_quote('"', DELETED_ROWS)].into());
            select.projection = vec![SelectItem::UnnamedExpr(Expr::Identifier(row_id))];
            select.from.clone_from(from);
            select.selection = delete.selection.take();
            query.order_by = query.order_by.take().filter(|_| !delete.order_by.is_empty()).map(|mut order_by| {
                order_by.kind = OrderByKind::Expressions(delete.order_by.clone());
                order_by
            });
            let limit = |limit| LimitClause::LimitOffset { limit: Some(limit), offset: None, limit_by: Vec::new() };
            query.limit_clause = delete.limit.clone().map(limit);
        }
        self.targets.push((DELETED_ROWS.to_owned(), Arc::new(Write::deleting_from(provider.table().clone()))));
        Ok(Some(statement))
    }

    pub(super) fn rewrite_statement(&mut self, statement: &mut Statement) -> Result<()> {
        match statement {
            Statement::Delete(delete) => {
                if let Some(insert) = self.rewrite_delete(delete)? {
                    *statement = insert;
                }
            }
            Statement::Update(update) => {
                refuse_clauses(&update.table.relation)?;
                if let (_, Some(provider)) = self.table_of(&update.table.relation)? {
                    // DataFusion takes the name of an assigned column as if it were quoted.
                    let mut assigned = HashSet::new();
                    for assignment in &mut update.assignments {
                        if let AssignmentTarget::ColumnName(name) = &mut assignment.target
                            && let Some(column) = last_part(name)
                        {
                            let column = normalized(column, self.state);
                            if !assigned.insert(column.clone()) {
                                return plan_err!("the column '{column}' is set twice");
                            }
                            *name = vec![Ident::with_quote('"', column)].into();
                        }
                    }
                    self.tag(&mut update.table.relation, provider.with_score(true).with_row_id(true));
                }
            }
            Statement::Merge(merge) => refuse_clauses(&merge.table)?,
            _ => {}
        }
        Ok(())
    }
}

/// DataFusion takes only the name from the target of a DELETE, and would delete from all of the present table.
fn refuse_clauses(relation: &TableFactor) -> Result<()> {
    if version_of(relation)?.is_some() || matches!(relation, TableFactor::Table { version: Some(_), .. }) {
        return not_impl_err!("an earlier version of a table can be read, but not changed");
    }
    ignored_clause(relation).map_or(Ok(()), |clause| not_impl_err!("{relation}: {clause}"))
}
