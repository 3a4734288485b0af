//! Our functions as the host calls them.

use std::sync::Arc;

use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use async_trait::async_trait;
use datafusion::catalog::{Session, TableFunctionArgs, TableFunctionImpl, TableProvider};
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::common::{DataFusionError, Result, exec_err, plan_err};
use datafusion::datasource::{TableType, provider_as_source};
use datafusion::logical_expr::{
    ColumnarValue, Expr, LogicalPlan, LogicalPlanBuilder, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature,
};
use datafusion::physical_plan::ExecutionPlan;

use super::Guest;
use super::calls::{tagged_text, with_tag, without_tag};
use super::exec::{GuestExec, Source};
use crate::format::IndexSettings;
use crate::sql::functions::SearchFunction;
use crate::sql::provider::table_named;
use crate::{Definition, TextSettings};

/// The field metadata key that carries a column's text settings to a function that the host evaluates.
const TEXT_SETTINGS: &str = "superfile.text_settings";

/// Marks the columns whose analyzer may not be the default.
pub(super) fn with_analyzer(schema: &Schema, definition: &Definition) -> SchemaRef {
    let marked = |field: &Arc<Field>| {
        let mut field = field.as_ref().clone();
        let settings = definition.column(field.name()).ok().and_then(|column| column.text_settings());
        let settings = settings.filter(|&settings| *settings != TextSettings::default());
        let text = settings.and_then(|settings| serde_json::to_string(settings).ok());
        field.metadata_mut().extend(text.map(|text| (TEXT_SETTINGS.to_owned(), text)));
        field
    };
    Arc::new(Schema::new(schema.fields().iter().map(marked).collect::<Vec<_>>()))
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct GuestFunction(Arc<ScalarUDF>);

pub(super) fn for_host(ours: Arc<ScalarUDF>) -> Arc<ScalarUDF> {
    Arc::new(GuestFunction(ours).into())
}

/// A filter from the host, with the functions that our own planner knows.
pub(super) fn as_ours(filter: Expr) -> Result<Expr> {
    let swap = |mut expr| {
        if let Expr::ScalarFunction(call) = &mut expr
            && let Some(GuestFunction(ours)) = call.func.inner().downcast_ref()
        {
            call.func = Arc::clone(ours);
            if let Some(query) = call.args.get_mut(1) {
                *query = without_tag(query)?;
            }
            return Ok(Transformed::yes(expr));
        }
        Ok(Transformed::no(expr))
    };
    filter.transform_up(swap).data()
}

impl GuestFunction {
    fn ours(&self) -> Option<&SearchFunction> {
        self.0.inner().downcast_ref()
    }
}

impl ScalarUDFImpl for GuestFunction {
    fn name(&self) -> &str {
        self.0.name()
    }

    fn signature(&self) -> &Signature {
        self.0.signature()
    }

    fn coerce_types(&self, types: &[DataType]) -> Result<Vec<DataType>> {
        let mut types = types.to_vec();
        if let (Some(function), Some(query)) = (self.ours(), types.get_mut(1)) {
            *query = with_tag(function.kind, query);
        }
        Ok(types)
    }

    fn return_type(&self, types: &[DataType]) -> Result<DataType> {
        let untagged = types.iter().map(|it| tagged_text(it).unwrap_or(it).clone());
        self.0.return_type(&untagged.collect::<Vec<_>>())
    }

    /// A predicate that the host evaluates has not reached its scan, whose `score` then lacks its share.
    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        let Some(function) = self.ours().filter(|function| !function.is_predicate()) else {
            return exec_err!(
                "in this session, {} works only in a WHERE condition on one superfile table, with a constant query, \
                 before any outer join, LIMIT or grouping: search in a subquery, or use superfile's own SQL",
                self.name()
            );
        };
        let settings = call.arg_fields.first().and_then(|field| field.metadata().get(TEXT_SETTINGS));
        let settings = settings.map(|text| serde_json::from_str(text)).transpose();
        let settings = settings.map_err(|error| DataFusionError::External(error.into()))?;
        function.resolved(settings.map(IndexSettings::Text)).inner().invoke_with_args(call)
    }
}

#[derive(Debug)]
pub(super) struct GuestTableFunction {
    pub(super) guest: Guest,
    pub(super) name: &'static str,
}

impl TableFunctionImpl for GuestTableFunction {
    fn call_with_args(&self, call: TableFunctionArgs) -> Result<Arc<dyn TableProvider>> {
        let (arguments, host) = (call.exprs(), call.session());
        let ours = self.guest.usual.table_functions()[self.name].function();
        let rows = provider_as_source(ours.call_with_args(TableFunctionArgs::new(arguments, host))?);
        let Some(name) = arguments.first().and_then(Expr::as_literal).and_then(|name| name.try_as_str()?) else {
            return plan_err!("the first argument of {} must be a table's name in quotes", self.name);
        };
        let provider = table_named(host, name)?;
        let (table, definition) = (provider.table().clone(), provider.definition());

        let search = rows.get_logical_plan().map(|plan| plan.into_owned());
        let score = search.as_ref().and_then(|_| rows.schema().index_of(definition.score_field().name()).ok());
        let is_sorted = matches!(search, Some(LogicalPlan::Limit(_)));
        let schema = with_analyzer(&rows.schema(), &definition);
        let rows = search.map_or_else(|| LogicalPlanBuilder::scan(self.name, rows, None)?.build(), Ok)?;
        Ok(Arc::new(Called(
            self.guest.clone(),
            Source { table, rows, schema, score, is_searched: score.is_some(), is_sorted, calls: Vec::new() },
        )))
    }
}

/// What one call of a table function returns.
#[derive(Debug)]
struct Called(Guest, Source);

#[async_trait]
impl TableProvider for Called {
    fn schema(&self) -> SchemaRef {
        Arc::clone(&self.1.schema)
    }

    fn table_type(&self) -> TableType {
        TableType::Temporary
    }

    async fn scan(
        &self,
        host: &dyn Session,
        projection: Option<&Vec<usize>>,
        _: &[Expr],
        limit: Option<usize>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        GuestExec::scan(&self.0, host, self.1.clone(), projection, limit)
    }
}
