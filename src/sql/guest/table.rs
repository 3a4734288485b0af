//! A table as the host sees it.

use std::sync::Arc;

use arrow::datatypes::{Schema, SchemaRef};
use async_trait::async_trait;
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::{DFSchema, Result, not_impl_err, plan_err};
use datafusion::datasource::TableType;
use datafusion::logical_expr::dml::InsertOp;
use datafusion::logical_expr::expr_rewriter::unnormalize_col;
use datafusion::logical_expr::simplify::SimplifyContext;
use datafusion::logical_expr::utils::conjunction;
use datafusion::logical_expr::{Expr, LogicalPlanBuilder, TableProviderFilterPushDown};
use datafusion::optimizer::simplify_expressions::ExprSimplifier;
use datafusion::physical_plan::ExecutionPlan;

use super::exec::{GuestExec, Source};
use super::functions::{as_ours, with_analyzer};
use super::{Guest, calls};
use crate::Table;
use crate::sql::SuperfileProvider;
use crate::sql::functions::{Kind, SearchFunction, contains, visit_predicates};

#[derive(Debug)]
pub(super) struct GuestTable {
    guest: Guest,
    /// Its columns follow the table.
    current: SuperfileProvider,
    /// Its columns are fixed, as the host takes them to be, and end with `score`.
    scored: SuperfileProvider,
    schema: SchemaRef,
}

impl GuestTable {
    pub(super) fn new(guest: Guest, table: Table) -> Self {
        let current = SuperfileProvider::new(table);
        let scored = current.with_score(true);
        let schema = with_analyzer(&scored.schema(), &scored.definition());
        Self { guest, current, scored, schema }
    }

    /// The host hands a scan the conditions of its own WHERE, of outer queries and of joins, all
    /// alike. This fails if the scores depend on which is which.
    fn check_scores_are_certain(&self, filters: &[Expr]) -> Result<()> {
        let (mut sides, mut has_knn) = (0, false);
        for filter in filters {
            visit_predicates(filter, true, &mut |function, _, wanted| {
                sides += usize::from(wanted);
                has_knn |= wanted && function.kind == Kind::Knn;
            });
        }
        let layout = self.scored.layout();
        let changes_scores =
            |filter: &&Expr| searches(filter) || has_knn && sides > 1 && layout.stores_columns_of(filter);
        if filters.iter().filter(changes_scores).count() > 1 {
            return plan_err!(
                "this session does not tell superfile which conditions are in the search's own WHERE clause, and the \
                 score depends on that: keep them together by writing WHERE (a AND b) IS TRUE"
            );
        }
        Ok(())
    }
}

fn searches(filter: &Expr) -> bool {
    contains(filter, |expr| SearchFunction::of(expr).is_some_and(|(function, _)| function.is_predicate()))
}

/// Our own provider of a table that a host holds.
pub(in crate::sql) fn provider_behind(provider: &dyn TableProvider) -> Option<&SuperfileProvider> {
    provider.downcast_ref::<GuestTable>().map(|table| &table.current)
}

#[async_trait]
impl TableProvider for GuestTable {
    fn schema(&self) -> SchemaRef {
        Arc::clone(&self.schema)
    }

    fn table_type(&self) -> TableType {
        TableType::Base
    }

    fn supports_filters_pushdown(&self, filters: &[&Expr]) -> Result<Vec<TableProviderFilterPushDown>> {
        // The host may yet simplify what it has moved here, as when a subquery's constant takes a column's place.
        let columns = Arc::new(DFSchema::try_from(self.schema())?);
        let simplifier = ExprSimplifier::new(SimplifyContext::builder().with_schema(columns).build());
        for &filter in filters {
            calls::arrive([simplifier.simplify(unnormalize_col(filter.clone())).as_ref().unwrap_or(filter)])?;
        }
        self.scored.supports_filters_pushdown(filters)
    }

    async fn scan(
        &self,
        host: &dyn Session,
        projection: Option<&Vec<usize>>,
        filters: &[Expr],
        limit: Option<usize>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let calls = calls::arrive(filters)?;
        let filters = filters.iter().cloned().map(as_ours).collect::<Result<Vec<_>>>()?;
        let (layout, score) = (self.scored.layout(), self.schema.fields().len() - 1);
        let reads_score = projection.is_none_or(|places| places.contains(&score))
            || filters.iter().any(|filter| !layout.stores_columns_of(filter));
        if reads_score {
            calls::check_all_arrived(host)?;
            self.check_scores_are_certain(&filters)?;
        }
        let (score, is_searched) = (Some(score), filters.iter().any(searches));
        let scan = LogicalPlanBuilder::scan("table", self.scored.clone().into_source(), None)?;
        let rows = conjunction(filters).into_iter().try_fold(scan, LogicalPlanBuilder::filter)?.build()?;
        let source = Source {
            table: self.current.table().clone(),
            rows,
            schema: self.schema(),
            score,
            is_searched,
            is_sorted: false,
            calls,
        };
        GuestExec::scan(&self.guest, host, source, projection, limit)
    }

    async fn insert_into(
        &self,
        _: &dyn Session,
        input: Arc<dyn ExecutionPlan>,
        op: InsertOp,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        if op == InsertOp::Replace {
            return not_impl_err!(
                "REPLACE INTO keeps the last row of each key, and this session may reorder rows: use superfile's own \
                 upsert or SQL"
            );
        }
        let columns = Schema::new(&self.scored.schema().fields()[..self.schema.fields().len() - 1]);
        Ok(GuestExec::insert(self.current.table().clone(), Arc::new(columns), op, input))
    }
}
