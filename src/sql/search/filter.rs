//! Conditions that DataFusion evaluates on a search's behalf, and the files that they rule out.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, BooleanArray, RecordBatch, UInt64Array};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Schema, SchemaRef};
use datafusion::common::pruning::PruningStatistics;
use datafusion::common::{self, DFSchema, Result, ScalarValue, internal_datafusion_err};
use datafusion::execution::context::ExecutionProps;
use datafusion::logical_expr::Expr;
use datafusion::logical_expr::physical_planning_context::PhysicalPlanningContext;
use datafusion::physical_expr::utils::{collect_columns, reassign_expr_columns};
use datafusion::physical_expr::{PhysicalExpr, create_physical_expr};
use datafusion::physical_optimizer::pruning::PruningPredicateBuilder;

use crate::format::ColumnRanges;
use crate::sql::layout::{Layout, Output, column_in};
use crate::{RowFilter, Snapshot};

pub(in crate::sql) fn physical_expr(
    expr: &Expr,
    schema: &DFSchema,
    properties: &ExecutionProps,
) -> Result<Arc<dyn PhysicalExpr>> {
    create_physical_expr(expr, schema, properties, &PhysicalPlanningContext::default())
}

#[derive(Debug)]
pub(in crate::sql) struct ExprFilter {
    pub(super) expr: Arc<dyn PhysicalExpr>,
    /// The columns that `expr` reads, as the query names them.
    pub(super) schema: SchemaRef,
    pub(super) inputs: Vec<Output>,
    /// The stored ones, as the snapshot names them.
    stored: Vec<String>,
}

impl ExprFilter {
    pub(super) fn new(expr: &Expr, snapshot: &Snapshot, layout: &Layout, properties: &ExecutionProps) -> Result<Self> {
        let (mut fields, mut inputs) = (Vec::new(), Vec::new());
        let mut columns: Vec<_> = expr.column_refs().into_iter().collect();
        columns.sort_unstable();
        for column in columns {
            let place = layout.schema.index_of(&column.name)?;
            let (input, field) = match layout.outputs[place].column() {
                Some(stored) => (Output::Stored(stored.clone()), &stored.field),
                None => (layout.outputs[place].clone(), &layout.schema.fields()[place]),
            };
            fields.push((column.relation.clone(), Arc::clone(field)));
            inputs.push(input);
        }
        let schema = DFSchema::new_with_metadata(fields, HashMap::new())?;
        Self::of(physical_expr(expr, &schema, properties)?, Arc::clone(schema.inner()), inputs, snapshot)
    }

    /// `expr` is over the columns of a scan, which has this schema and these outputs.
    pub(super) fn from_physical(
        expr: Arc<dyn PhysicalExpr>,
        schema: &Schema,
        outputs: &[Output],
        snapshot: &Snapshot,
    ) -> Result<Self> {
        let mut places: Vec<_> = collect_columns(&expr).iter().map(|column| column.index()).collect();
        places.sort_unstable();
        places.dedup();
        let (schema, inputs) = (schema.project(&places)?, places.iter().map(|&at| outputs[at].clone()).collect());
        Self::of(reassign_expr_columns(expr, &schema)?, Arc::new(schema), inputs, snapshot)
    }

    pub(super) fn of(
        expr: Arc<dyn PhysicalExpr>,
        schema: SchemaRef,
        inputs: Vec<Output>,
        snapshot: &Snapshot,
    ) -> Result<Self> {
        let stored = inputs.iter().filter_map(Output::column);
        let stored = stored.map(|column| Ok(column_in(snapshot, column)?.name().to_owned())).collect::<Result<_>>()?;
        Ok(Self { expr, schema, inputs, stored })
    }

    pub(super) fn test(&self, rows: &RecordBatch) -> Result<BooleanArray> {
        let values = cast(&self.expr.evaluate(rows)?.into_array(rows.num_rows())?, &DataType::Boolean)?;
        values.as_boolean_opt().cloned().ok_or_else(|| internal_datafusion_err!("a filter is not Boolean"))
    }
}

impl RowFilter for ExprFilter {
    fn columns(&self) -> &[String] {
        &self.stored
    }

    fn evaluate(&self, rows: &RecordBatch) -> crate::Result<BooleanArray> {
        Ok(self.test(rows)?)
    }

    fn prune(&self, snapshot: &Snapshot) -> crate::Result<Option<Vec<bool>>> {
        // Building the test costs more than a search of one file would save.
        let is_worthwhile = snapshot.files().len() > 1 || snapshot.files().iter().any(|file| file.is_remote());
        Ok(is_worthwhile.then(|| files_in_range(snapshot, &self.expr, &self.schema, &self.inputs)).flatten())
    }
}

/// For each file, false if the ranges of its columns show that no row passes `predicate`, which is
/// over these columns. `None` if ranges cannot tell.
pub(in crate::sql) fn files_in_range(
    snapshot: &Snapshot,
    predicate: &Arc<dyn PhysicalExpr>,
    schema: &SchemaRef,
    outputs: &[Output],
) -> Option<Vec<bool>> {
    let test = PruningPredicateBuilder::new().with_file_schema(Arc::clone(schema)).build(Arc::clone(predicate))?;
    let ranges = collect_columns(predicate).into_iter().filter_map(|column| {
        let files = snapshot.files().iter().map(|file| &file.entry().meta);
        Some((column.name().to_owned(), ColumnRanges::of(outputs[column.index()].column()?, files).ok()?))
    });
    test.prune(&FileRanges { snapshot, ranges: ranges.collect() }).ok()
}

struct FileRanges<'a> {
    snapshot: &'a Snapshot,
    ranges: HashMap<String, ColumnRanges>,
}

impl PruningStatistics for FileRanges<'_> {
    fn min_values(&self, column: &common::Column) -> Option<ArrayRef> {
        Some(Arc::clone(&self.ranges.get(&column.name)?.min))
    }

    fn max_values(&self, column: &common::Column) -> Option<ArrayRef> {
        Some(Arc::clone(&self.ranges.get(&column.name)?.max))
    }

    fn num_containers(&self) -> usize {
        self.snapshot.files().len()
    }

    fn null_counts(&self, column: &common::Column) -> Option<ArrayRef> {
        Some(Arc::new(self.ranges.get(&column.name)?.nulls.clone()))
    }

    /// Deleted rows are counted, as they are among the NULLs.
    fn row_counts(&self) -> Option<ArrayRef> {
        let rows = self.snapshot.files().iter().map(|file| file.entry().meta.rows.into());
        Some(Arc::new(UInt64Array::from_iter_values(rows)))
    }

    fn contained(&self, _: &common::Column, _: &HashSet<ScalarValue>) -> Option<BooleanArray> {
        None
    }
}
