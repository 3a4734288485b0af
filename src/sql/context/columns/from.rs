//! A FROM clause, flattened.

use datafusion::sql::sqlparser::ast::{Expr, Ident, JoinConstraint, TableFactor, TableWithJoins};

use crate::sql::context::mentions::join_constraint;
use crate::sql::context::wildcards::last_part;

#[derive(Default)]
pub(super) struct From<'a> {
    /// Each item, with the columns that it is joined USING.
    pub(super) relations: Vec<(&'a mut TableFactor, Vec<Ident>)>,
    pub(super) conditions: Vec<&'a Expr>,
    pub(super) is_natural: bool,
}

impl<'a> From<'a> {
    pub(super) fn add(&mut self, tables: &'a mut TableWithJoins) {
        self.add_relation(&mut tables.relation, Vec::new());
        for join in &mut tables.joins {
            let mut merged = Vec::new();
            match join_constraint(&join.join_operator) {
                Some(JoinConstraint::On(condition)) => self.conditions.push(condition),
                Some(JoinConstraint::Natural) => self.is_natural = true,
                Some(JoinConstraint::Using(names)) => merged.extend(names.iter().filter_map(last_part).cloned()),
                _ => {}
            }
            self.add_relation(&mut join.relation, merged);
        }
    }

    fn add_relation(&mut self, relation: &'a mut TableFactor, merged: Vec<Ident>) {
        match relation {
            TableFactor::NestedJoin { table_with_joins, .. } => self.add(table_with_joins),
            relation => self.relations.push((relation, merged)),
        }
    }
}
