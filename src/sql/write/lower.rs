//! Rewrites each write to a superfile table as an insert, into a [`Write`], of the rows concerned.

use std::sync::Arc;

use arrow::datatypes::DataType;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode, TreeNodeRecursion};
use datafusion::common::{Column, DFSchema, Result, TableReference, not_impl_err, plan_err};
use datafusion::config::ConfigOptions;
use datafusion::datasource::{provider_as_source, source_as_provider};
use datafusion::logical_expr::dml::{CopyTo, InsertOp};
use datafusion::logical_expr::{
    DmlStatement, Expr, ExprSchemable, LogicalPlan, LogicalPlanBuilder, Projection, TableScan, Values, WriteOp, cast,
};
use datafusion::optimizer::{AnalyzerRule, OptimizerConfig, OptimizerRule};

use super::FORMAT;
use super::merge::merged_rows;
use super::options::Options;
use super::target::{Action, COLUMNS_CHANGED, Write};
use crate::format::is_row_id_field;
use crate::sql::SuperfileProvider;
use crate::sql::functions::{SearchFunction, contains};
use crate::{Snapshot, Table};

/// Runs first in the analyzer, and also first in the optimizer, because PREPARE optimizes a
/// statement without analyzing it. The analyzer runs once for each execution, with parameters bound.
#[derive(Debug)]
pub(super) struct LowerWrites;

impl AnalyzerRule for LowerWrites {
    fn name(&self) -> &str {
        "superfile_writes"
    }

    fn analyze(&self, plan: LogicalPlan, _: &ConfigOptions) -> Result<LogicalPlan> {
        rewrite_statement(plan, |plan| lower(plan)?.transform_data(bind_to_snapshot)).data()
    }
}

impl OptimizerRule for LowerWrites {
    fn name(&self) -> &str {
        "superfile_writes"
    }

    fn rewrite(&self, plan: LogicalPlan, _: &dyn OptimizerConfig) -> Result<Transformed<LogicalPlan>> {
        rewrite_statement(plan, lower)
    }
}

fn rewrite_statement(
    plan: LogicalPlan,
    rewrite: impl Fn(LogicalPlan) -> Result<Transformed<LogicalPlan>>,
) -> Result<Transformed<LogicalPlan>> {
    match plan {
        LogicalPlan::Dml(_) | LogicalPlan::Copy(_) => rewrite(plan),
        LogicalPlan::Analyze(_) | LogicalPlan::Explain(_) => plan.map_children(rewrite),
        plan => Ok(Transformed::no(plan)),
    }
}

fn lower(plan: LogicalPlan) -> Result<Transformed<LogicalPlan>> {
    let (action, rows) = match &plan {
        LogicalPlan::Copy(copy) if copy.file_type.get_ext() == FORMAT => (copy_action(copy)?, Arc::clone(&copy.input)),
        LogicalPlan::Dml(statement) => match SuperfileProvider::behind(&statement.target) {
            Some(provider) => lower_change(statement, &provider)?,
            None => {
                if let Some(Write { action: Action::Delete(_), .. }) = write_of(statement) {
                    refuse_knn(&statement.input, "a DELETE")?;
                }
                return Ok(Transformed::no(plan));
            }
        },
        _ => return Ok(Transformed::no(plan)),
    };
    Ok(Transformed::yes(insert_into(Write::new(action), rows)))
}

pub(super) fn insert_into(write: Write, rows: Arc<LogicalPlan>) -> LogicalPlan {
    let name = TableReference::bare(format!("superfile {}", write.action.verb()));
    let target = provider_as_source(Arc::new(write));
    LogicalPlan::Dml(DmlStatement::new(name, target, WriteOp::Insert(InsertOp::Append), rows))
}

fn write_of(statement: &DmlStatement) -> Option<Write> {
    source_as_provider(&statement.target).ok()?.downcast_ref::<Write>().cloned()
}

fn copy_action(copy: &CopyTo) -> Result<Action> {
    if !copy.partition_by.is_empty() {
        return not_impl_err!("a superfile table does not support PARTITIONED BY; see the option superfile.cluster_by");
    }
    Ok(Action::Copy {
        location: copy.output_url.clone(),
        options: Options::parse(&copy.options)?,
        keeps_scores: picks_from_search(&copy.input)?,
    })
}

/// Whether a query searches and picks its columns, so that a `score` among them was asked for. One
/// that takes every column of the table is taken to have had its `score` from `*`.
fn picks_from_search(query: &LogicalPlan) -> Result<bool> {
    let is_search = |expr: &Expr| SearchFunction::of(expr).is_some_and(|(function, _)| function.is_predicate());
    let (mut searches, mut takes_all) = (false, false);
    query.apply(|plan| {
        searches |= plan.expressions().iter().any(|expr| contains(expr, is_search));
        if let LogicalPlan::TableScan(scan) = plan
            && let Some(definition) = SuperfileProvider::of(&scan.source).map(SuperfileProvider::definition)
        {
            takes_all |= definition
                .columns()
                .iter()
                .all(|column| query.schema().has_column_with_unqualified_name(column.name()));
        }
        Ok(TreeNodeRecursion::Continue)
    })?;
    Ok(searches && !takes_all)
}

fn lower_change(statement: &DmlStatement, provider: &SuperfileProvider) -> Result<(Action, Arc<LogicalPlan>)> {
    let (table, input) = (provider.table().clone(), &statement.input);
    let definition = provider.definition();
    Ok(match &statement.op {
        WriteOp::Insert(op) => (Action::Insert(table, *op), leave_checks_to_the_load(input)?),
        WriteOp::Truncate => (Action::Truncate(table), Arc::clone(input)),
        WriteOp::Delete => {
            refuse_knn(input, "a DELETE")?;
            let rows = with_row_id(input)?;
            let id = row_id_of(&rows)?;
            (Action::Delete(table), Arc::new(LogicalPlanBuilder::from(rows).project([id])?.build()?))
        }
        WriteOp::Update => {
            refuse_knn(input, "an UPDATE")?;
            let planned = input.schema().fields().iter().map(|field| field.name().as_str());
            if !planned.eq(definition.columns().iter().map(|column| column.name())) {
                return plan_err!("{COLUMNS_CHANGED}");
            }
            (Action::Update(table, definition), Arc::new(with_row_id(leave_checks_to_the_load(input)?.as_ref())?))
        }
        WriteOp::MergeInto(merge) => {
            let target = LogicalPlanBuilder::scan(statement.table_name.clone(), Arc::clone(&statement.target), None)?;
            let rows = merged_rows(with_row_id(target.plan())?, input, merge, definition.schema())?;
            (Action::Merge(table, definition), Arc::new(rows))
        }
        other => return not_impl_err!("{other} on a superfile table"),
    })
}

/// Takes out two steps that the load does better. Arrow's cast of a list to a fixed size takes the
/// wrong values from a sliced list; and VALUES refuses a NULL or a wrong length without naming the column.
fn leave_checks_to_the_load(plan: &Arc<LogicalPlan>) -> Result<Arc<LogicalPlan>> {
    let LogicalPlan::Projection(projection) = plan.as_ref() else { return Ok(Arc::clone(plan)) };
    let is_list = |expr: &Expr| {
        matches!(expr.get_type(projection.input.schema()), Ok(DataType::List(_) | DataType::LargeList(_)))
    };
    let columns = projection.expr.iter().zip(projection.schema.fields()).map(|(column, field)| {
        if let (Expr::Alias(alias), DataType::FixedSizeList(..)) = (column, field.data_type())
            && let Expr::Cast(cast) = alias.expr.as_ref()
            && is_list(&cast.expr)
        {
            return cast.expr.as_ref().clone().alias(field.name());
        }
        column.clone()
    });
    let mut input = Arc::clone(&projection.input);
    if let LogicalPlan::Values(values) = input.as_ref() {
        input = Arc::new(LogicalPlan::Values(loosely_typed(values)?));
    }
    Ok(Arc::new(LogicalPlan::Projection(Projection::try_new(columns.collect(), input)?)))
}

/// The same rows, in columns that allow NULL and vectors of any length.
fn loosely_typed(rows: &Values) -> Result<Values> {
    let (mut fields, mut values) = (Vec::new(), rows.values.clone());
    for (column, (table, field)) in rows.schema.iter().enumerate() {
        let mut field = field.as_ref().clone().with_nullable(true);
        if let DataType::FixedSizeList(item, _) = field.data_type() {
            let list = DataType::List(Arc::clone(item));
            for value in values.iter_mut().map(|row| &mut row[column]) {
                *value = match std::mem::take(value) {
                    Expr::Cast(fixed) if fixed.field.data_type() == field.data_type() => {
                        cast(*fixed.expr, list.clone())
                    }
                    other => cast(other, list.clone()),
                };
            }
            field.set_data_type(list);
        }
        fields.push((table.cloned(), Arc::new(field)));
    }
    Ok(Values { schema: Arc::new(DFSchema::new_with_metadata(fields, Default::default())?), values })
}

/// `knn` is true of every row that has a vector, which is never what a DELETE or UPDATE means.
fn refuse_knn(mut plan: &LogicalPlan, statement: &str) -> Result<()> {
    let is_knn = |expr: &Expr| Ok(matches!(expr, Expr::ScalarFunction(call) if call.name() == "knn"));
    loop {
        if let LogicalPlan::Filter(filter) = plan
            && filter.predicate.exists(is_knn)?
        {
            return plan_err!(
                "knn matches every row that has a vector, so it cannot be in the WHERE of {statement}; to change \
                 the nearest rows, write WHERE id IN (SELECT id FROM ... WHERE knn(...) ORDER BY score LIMIT n)"
            );
        }
        let [input] = plan.inputs()[..] else { return Ok(()) };
        plan = input;
    }
}

/// Makes the target's scan, at the bottom of a DELETE's or UPDATE's plan, give the row id as well.
fn with_row_id(plan: &LogicalPlan) -> Result<LogicalPlan> {
    match plan {
        LogicalPlan::TableScan(scan) => {
            let Some(provider) = SuperfileProvider::behind(&scan.source) else {
                return plan_err!("{} is not the table that this statement changes", scan.table_name);
            };
            let source = provider_as_source(Arc::new(provider.with_row_id(true)));
            let name = scan.table_name.clone();
            LogicalPlanBuilder::scan_with_filters_fetch(name, source, None, scan.filters.clone(), scan.fetch)?.build()
        }
        LogicalPlan::Projection(projection) => {
            let input = with_row_id(&projection.input)?;
            let columns = projection.expr.iter().cloned().chain([row_id_of(&input)?]).collect();
            Projection::try_new(columns, Arc::new(input)).map(LogicalPlan::Projection)
        }
        LogicalPlan::Filter(_) | LogicalPlan::Limit(_) | LogicalPlan::SubqueryAlias(_) => {
            plan.clone().map_children(|input| with_row_id(&input).map(Transformed::yes)).data()?.recompute_schema()
        }
        _ => not_impl_err!("a DELETE or UPDATE names one table; use a subquery or MERGE INTO to involve another"),
    }
}

pub(super) fn row_id_of(plan: &LogicalPlan) -> Result<Expr> {
    match plan.schema().iter().filter(|(_, field)| is_row_id_field(field)).last() {
        Some(column) => Ok(Column::from(column).into()),
        None => datafusion::common::internal_err!("the target's scan has no row id"),
    }
}

/// Records the input of a lowered write for later attempts, and fixes the version that the first reads.
fn bind_to_snapshot(plan: LogicalPlan) -> Result<Transformed<LogicalPlan>> {
    let LogicalPlan::Dml(statement) = &plan else { return Ok(Transformed::no(plan)) };
    let Some(mut write) = write_of(statement).filter(|write| write.input.is_none()) else {
        return Ok(Transformed::no(plan));
    };
    let mut rows = Arc::clone(&statement.input);
    match write.action.table() {
        // A row id means nothing without its snapshot, even if PREPARE has optimized the scan away.
        Some(table) if write.action.names_rows() || reads(&rows, table)? => {
            SuperfileProvider::new(table.clone()).refresh();
            let snapshot = table.last_snapshot();
            let pinned = Arc::new(pin(&rows, &snapshot)?);
            write.input = Some(std::mem::replace(&mut rows, pinned));
            write.planned_at = Some(snapshot);
        }
        Some(_) => {}
        // A COPY learns which table it writes, and so whether it reads it, only when it runs.
        None => write.input = Some(Arc::clone(&rows)),
    }
    Ok(Transformed::yes(insert_into(write, rows)))
}

/// The provider of a scan of the present state of `table`.
fn live_scan_of(plan: &LogicalPlan, table: &Table) -> Option<SuperfileProvider> {
    let LogicalPlan::TableScan(scan) = plan else { return None };
    SuperfileProvider::behind(&scan.source).filter(|found| !found.is_pinned() && found.table().is_same_table(table))
}

/// Whether the plan's result depends on the present state of `table`.
pub(super) fn reads(plan: &LogicalPlan, table: &Table) -> Result<bool> {
    let stop_at_scan = |plan: &LogicalPlan| {
        Ok(live_scan_of(plan, table).map_or(TreeNodeRecursion::Continue, |_| TreeNodeRecursion::Stop))
    };
    Ok(plan.apply_with_subqueries(stop_at_scan)? == TreeNodeRecursion::Stop)
}

/// Makes every scan of the snapshot's table read that snapshot.
pub(super) fn pin(plan: &LogicalPlan, snapshot: &Snapshot) -> Result<LogicalPlan> {
    let pin_scan = |plan: LogicalPlan| match (live_scan_of(&plan, snapshot.table()), plan) {
        (Some(provider), LogicalPlan::TableScan(scan)) => {
            let source = provider_as_source(Arc::new(provider.pinned(snapshot.clone())));
            Ok(Transformed::yes(LogicalPlan::TableScan(TableScan { source, ..scan })))
        }
        (_, plan) => Ok(Transformed::no(plan)),
    };
    plan.clone().transform_up_with_subqueries(pin_scan).data()
}
