//! Result columns that are named after an expression with a lifted literal in it.
//!
//! A shared plan calls such a column `snippet(docs.body,$1)`, where a fresh one would spell out the
//! literal. We restore the name in that one common case, and share no plan in any other.

use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::{Schema, SchemaRef};
use datafusion::common::{Result, ScalarValue};
use datafusion::logical_expr::lit;

/// The columns whose names hold a placeholder.
#[derive(Default)]
pub(super) struct LiftedNames(Vec<LiftedName>);

struct LiftedName {
    column: usize,
    before: String,
    value: usize,
    after: String,
}

impl LiftedNames {
    /// `None` if a name cannot be restored with certainty. The first `bound` of the query's `values`
    /// parameters are the caller's own, which a fresh plan shows as placeholders too.
    pub(super) fn of(schema: &Schema, sql: &str, bound: usize, values: usize) -> Option<Self> {
        let mut names = Vec::new();
        for (column, field) in schema.fields().iter().enumerate().filter(|_| values > bound) {
            let Some((before, rest)) = field.name().split_once('$') else { continue };
            let (number, after) = rest.split_at(rest.find([',', ')'])?);
            let value = number.parse::<usize>().ok()?.checked_sub(1).filter(|value| *value < values)?;
            let searched = before.strip_prefix("snippet(")?.strip_suffix(',')?;
            let is_column = searched.chars().all(|c| c.is_alphanumeric() || "_.".contains(c));
            // A quoted alias could look like anything.
            if !is_column || after.contains('$') || sql.contains(['"', '`']) || sql.contains("'snippet(") {
                return None;
            }
            if value >= bound {
                names.push(LiftedName { column, before: before.to_owned(), value, after: after.to_owned() });
            }
        }
        Some(Self(names))
    }

    pub(super) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Gives a result the names that a fresh plan would have.
    pub(super) fn restore(
        &self,
        schema: SchemaRef,
        batches: Vec<RecordBatch>,
        values: &[ScalarValue],
    ) -> Result<(SchemaRef, Vec<RecordBatch>)> {
        if self.is_empty() {
            return Ok((schema, batches));
        }
        let mut fields = schema.fields().to_vec();
        for LiftedName { column, before, value, after } in &self.0 {
            let literal = lit(values[*value].clone());
            Arc::make_mut(&mut fields[*column]).set_name(format!("{before}{}{after}", literal.schema_name()));
        }
        let schema = Arc::new(Schema::new_with_metadata(fields, schema.metadata().clone()));
        let renamed = batches.iter().map(|batch| RecordBatch::try_new(Arc::clone(&schema), batch.columns().to_vec()));
        let batches = renamed.collect::<Result<_, _>>()?;
        Ok((schema, batches))
    }
}
