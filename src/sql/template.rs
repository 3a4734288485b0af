//! Runs the commonest queries from their parameters' values, with no optimizer and no physical plan.

use std::sync::Arc;

use arrow::array::{Int64Array, RecordBatch, RecordBatchOptions};
use arrow::datatypes::SchemaRef;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::common::{DFSchemaRef, Result, ScalarValue, plan_datafusion_err};
use datafusion::execution::SessionState;
use datafusion::execution::context::ExecutionProps;
use datafusion::logical_expr::{Expr, FetchType, LogicalPlan, SkipType, TableScan, lit};
use datafusion::physical_expr::PhysicalExpr;

use super::SuperfileProvider;
use super::config::SuperfileOptions;
use super::functions::{contains, is_self_contained};
use super::layout::{Layout, Output};
use super::plan::{check_score, counted_input, has_later_filters, score_order};
use super::search::{Request, is_key_lookup, physical_expr, read_batch, rows_per_batch};
use crate::table::PreparedSearch;
use crate::{Definition, Error, SearchStats, Snapshot, Table};

/// A search's best rows, its count, or a lookup by key, with expressions computed on the result.
pub(super) struct Template {
    table: Table,
    definition: Definition,
    layout: Arc<Layout>,
    filters: Vec<Expr>,
    rows: Rows,
    /// The columns that the scan, or the count, returns.
    schema: SchemaRef,
    outputs: Vec<Output>,
    /// From the lowest up.
    projections: Vec<Projection>,
    options: SuperfileOptions,
    properties: ExecutionProps,
    batch_size: usize,
}

#[derive(Clone, Copy)]
enum Rows {
    Count,
    /// The rows from `start` up to `end`. They are best first if `is_ordered`; keys bound their number if not.
    Range {
        start: usize,
        end: Option<usize>,
        is_ordered: bool,
    },
}

impl Rows {
    fn limited(self, skip: usize, fetch: Option<usize>) -> Option<Self> {
        let Self::Range { start, end, is_ordered } = self else { return None };
        let start = start.checked_add(skip)?;
        let end = end.into_iter().chain(fetch.map(|fetch| start.saturating_add(fetch))).min();
        Some(Self::Range { start, end, is_ordered })
    }
}

struct Projection {
    exprs: Vec<Computed>,
    input: DFSchemaRef,
    schema: SchemaRef,
}

enum Computed {
    Ready(Arc<dyn PhysicalExpr>),
    WithParameters(Expr),
}

impl Template {
    /// `None` if the query needs a full plan. Its parameters must have their types.
    pub(super) fn new(plan: &LogicalPlan, state: &SessionState) -> Result<Option<Self>> {
        let mut template = Self::of(&state.optimize(plan)?, state)?;
        let searches_here = !super::distribute::has_cluster(state);
        template.take_if(|template| match template.rows {
            Rows::Count | Rows::Range { is_ordered: true, end: Some(_), .. } if searches_here => false,
            _ => !is_key_lookup(&template.filters, &template.layout, &template.definition),
        });
        Ok(template)
    }

    fn of(plan: &LogicalPlan, state: &SessionState) -> Result<Option<Self>> {
        let input = match plan {
            LogicalPlan::TableScan(scan) => return Self::of_scan(scan, state),
            LogicalPlan::Aggregate(aggregate) => counted_input(aggregate),
            LogicalPlan::Projection(_)
            | LogicalPlan::SubqueryAlias(_)
            | LogicalPlan::Sort(_)
            | LogicalPlan::Limit(_) => Some(plan.inputs()[0]),
            _ => None,
        };
        let Some(mut this) = input.map(|input| Self::of(input, state)).transpose()?.flatten() else { return Ok(None) };
        let rows = match (plan, this.rows) {
            (LogicalPlan::Aggregate(count), Rows::Range { start: 0, end: None, .. }) => {
                (this.schema, this.projections) = (Arc::clone(count.schema.inner()), Vec::new());
                Some(Rows::Count)
            }
            (LogicalPlan::Sort(sort), Rows::Range { start, end, is_ordered }) => {
                let order = if let [key] = &sort.expr[..] { score_order(key, &sort.input) } else { None };
                let can_sort = order.is_some_and(|it| it.is_best_first()) && (is_ordered || (start, end) == (0, None));
                can_sort
                    .then_some(Rows::Range { start, end, is_ordered: true })
                    .and_then(|it| it.limited(0, sort.fetch))
            }
            (LogicalPlan::Limit(limit), rows) => match (limit.get_skip_type()?, limit.get_fetch_type()?) {
                (SkipType::Literal(skip), FetchType::Literal(fetch)) => rows.limited(skip, fetch),
                _ => None,
            },
            (LogicalPlan::Projection(projection), rows) if projection.expr.iter().all(is_self_contained) => {
                let input = Arc::clone(projection.input.schema());
                let exprs =
                    projection.expr.iter().map(|expr| match contains(expr, |it| matches!(it, Expr::Placeholder(_))) {
                        true => Ok(Computed::WithParameters(expr.clone())),
                        false => physical_expr(expr, &input, &this.properties).map(Computed::Ready),
                    });
                let exprs = exprs.collect::<Result<_>>()?;
                this.projections.push(Projection { exprs, input, schema: Arc::clone(projection.schema.inner()) });
                Some(rows)
            }
            (LogicalPlan::SubqueryAlias(_), rows) => Some(rows),
            _ => None,
        };
        Ok(rows.map(|rows| Self { rows, ..this }))
    }

    fn of_scan(scan: &TableScan, state: &SessionState) -> Result<Option<Self>> {
        let Some(provider) = SuperfileProvider::of(&scan.source) else { return Ok(None) };
        let (layout, definition) = (provider.layout(), provider.known_snapshot().definition().clone());
        let is_indexed = provider.is_searched || is_key_lookup(&scan.filters, &layout, &definition);
        if !is_indexed
            || provider.is_pinned()
            || provider.definition() != definition
            || has_later_filters(scan, provider)
            || !scan.filters.iter().all(is_self_contained)
        {
            return Ok(None);
        }
        let projection = scan.projection.clone().unwrap_or_else(|| (0..layout.outputs.len()).collect());
        check_score(provider, &projection, &scan.filters)?;
        let options = SuperfileOptions::of(state.config_options());
        Ok(Some(Self {
            table: options.for_reading(provider.table()),
            definition,
            filters: scan.filters.clone(),
            // A full plan too gives the best rows for a LIMIT with no ORDER BY.
            rows: Rows::Range { start: 0, end: scan.fetch, is_ordered: scan.fetch.is_some() },
            schema: Arc::clone(scan.projected_schema.inner()),
            outputs: projection.iter().map(|&place| layout.outputs[place].clone()).collect(),
            layout,
            projections: Vec::new(),
            options,
            properties: state.execution_props().clone(),
            batch_size: state.config().batch_size(),
        }))
    }

    /// The columns of the result.
    pub(super) fn schema(&self) -> SchemaRef {
        Arc::clone(self.projections.last().map_or(&self.schema, |projection| &projection.schema))
    }

    /// The result on the table's newest version. `None` if its definition has changed, or the result
    /// may be more than one batch: then plan the query afresh.
    pub(super) async fn run(&self, parameters: &[ScalarValue]) -> Result<Option<Vec<RecordBatch>>> {
        let filters = self.filters.iter().map(|filter| bind(filter, parameters)).collect::<Result<Vec<_>>>();
        // Whether a value that cannot be cast is an error is for a full plan to say.
        let Ok(filters) = &filters else { return Ok(None) };
        let mut batch = match self.table.read(|snapshot| async move { self.scan(&snapshot, filters).await }).await {
            Ok(Some(batch)) => batch,
            // A full plan may be able to do without a damaged index.
            Ok(None) | Err(Error::Corrupt { .. }) => return Ok(None),
            Err(error) => return Err(error.into()),
        };
        for Projection { exprs, input, schema } in &self.projections {
            let columns = exprs.iter().map(|expr| {
                let values = match expr {
                    Computed::Ready(expr) => expr.evaluate(&batch),
                    Computed::WithParameters(expr) => {
                        physical_expr(&bind(expr, parameters)?, input, &self.properties)?.evaluate(&batch)
                    }
                };
                values?.into_array(batch.num_rows())
            });
            let options = RecordBatchOptions::new().with_row_count(Some(batch.num_rows()));
            batch = RecordBatch::try_new_with_options(Arc::clone(schema), columns.collect::<Result<_>>()?, &options)?;
        }
        Ok(Some(if batch.num_rows() == 0 { Vec::new() } else { vec![batch] }))
    }

    async fn scan(&self, snapshot: &Snapshot, filters: &[Expr]) -> crate::Result<Option<RecordBatch>> {
        if *snapshot.definition() != self.definition {
            return Ok(None);
        }
        let request = Request::new(snapshot, &self.layout, filters, &self.properties, &self.options)?;
        let range = match self.rows {
            Rows::Count => None,
            Rows::Range { start, end, .. } => match end.into_iter().chain(request.max_rows).min() {
                Some(end)
                    if end
                        <= rows_per_batch(
                            snapshot,
                            self.outputs.iter().filter_map(Output::stored),
                            self.batch_size,
                        ) =>
                {
                    Some(start..end)
                }
                _ => return Ok(None),
            },
        };
        let stats = SearchStats::default();
        let search = PreparedSearch::new(snapshot, &request.search, &stats).await?;
        let Some(range) = range else {
            let count = Int64Array::from(vec![search.count(&stats).await? as i64]);
            return Ok(Some(RecordBatch::try_new(Arc::clone(&self.schema), vec![Arc::new(count)])?));
        };
        let hits = search.top_k(range.end, &stats).await?;
        let hits = hits.get(range.start..).unwrap_or_default();
        Ok(Some(read_batch(snapshot, &search, hits, (&self.schema, &self.outputs), &stats).await?))
    }
}

/// Puts each `$n`'s value in its place, and applies the casts that type coercion put around it.
pub(super) fn bind(expr: &Expr, parameters: &[ScalarValue]) -> Result<Expr> {
    let bind_node = |expr: Expr| match &expr {
        Expr::Placeholder(parameter) => {
            let number = parameter.id.strip_prefix('$').and_then(|number| number.parse::<usize>().ok());
            let value = number.and_then(|number| parameters.get(number.checked_sub(1)?));
            let value = value.ok_or_else(|| plan_datafusion_err!("no value was given for {}", parameter.id))?;
            Ok(Transformed::yes(lit(value.clone())))
        }
        Expr::Cast(cast) if let Some(value) = cast.expr.as_literal() => {
            Ok(Transformed::yes(lit(value.cast_to(cast.field.data_type())?)))
        }
        _ => Ok(Transformed::no(expr)),
    };
    expr.clone().transform_up(bind_node).data()
}
