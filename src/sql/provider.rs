//! A table as DataFusion sees it.

use std::sync::Arc;

use arrow::datatypes::{DataType, Field, FieldRef, Schema, SchemaRef};
use async_trait::async_trait;
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::{Constraints, Result, TableReference, plan_err};
use datafusion::datasource::{DefaultTableSource, TableType, provider_as_source};
use datafusion::logical_expr::dml::InsertOp;
use datafusion::logical_expr::{Expr, TableProviderFilterPushDown, TableSource};
use datafusion::physical_plan::ExecutionPlan;
use futures::FutureExt;

use super::config::SuperfileOptions;
use super::functions::is_self_contained;
use super::layout::{Layout, Output};
use super::plan::{NoScore, check_score};
use super::search::{Cut, Request, SearchExec};
use crate::{Definition, Snapshot, Table};

/// A superfile table for `SessionContext::register_table`.
///
/// Each statement reads the table's newest version. Searching it needs [`register`](crate::register).
#[derive(Clone, Debug)]
pub struct SuperfileProvider {
    table: Table,
    statement: Option<Arc<str>>,
    /// `None` in the catalog, where the columns are the user's and follow the table.
    layout: Option<Arc<Layout>>,
    pub(super) snapshot: Option<Snapshot>,
    /// Whether `snapshot` is one that the query asked for, and the scan is not yet named after it.
    pub(super) is_unnamed_version: bool,
    /// Whether a search is among the scan's filters.
    pub(super) is_searched: bool,
    pub(super) no_score: Option<NoScore>,
    pub(super) cut: Cut,
}

impl SuperfileProvider {
    /// A provider of the table's own columns. SQL adds `score` to them.
    pub fn new(table: Table) -> Self {
        Self {
            table,
            statement: None,
            layout: None,
            snapshot: None,
            is_unnamed_version: false,
            is_searched: false,
            no_score: None,
            cut: Cut::All,
        }
    }

    /// The table, for the Rust API.
    pub fn table(&self) -> &Table {
        &self.table
    }

    /// Sets what SHOW CREATE TABLE shows.
    pub(super) fn with_statement(self, statement: String) -> Self {
        Self { statement: Some(statement.into()), ..self }
    }

    pub(super) fn of(source: &Arc<dyn TableSource>) -> Option<&Self> {
        source.downcast_ref::<DefaultTableSource>()?.table_provider.downcast_ref()
    }

    pub(super) fn behind(source: &Arc<dyn TableSource>) -> Option<Self> {
        Self::of(source).cloned()
    }

    pub(super) fn into_source(self) -> Arc<dyn TableSource> {
        provider_as_source(Arc::new(self))
    }

    /// The definition that the columns come from.
    pub(super) fn definition(&self) -> Definition {
        match &self.layout {
            Some(layout) => layout.definition.clone(),
            None => self.known_snapshot().definition().clone(),
        }
    }

    /// The version that a scan reads, or else the newest that has been seen.
    pub(super) fn known_snapshot(&self) -> Snapshot {
        self.snapshot.clone().unwrap_or_else(|| self.table.last_snapshot())
    }

    /// Learns of other writers' changes to the definition, where that takes no waiting.
    pub(super) fn refresh(&self) {
        if self.snapshot.is_none() && self.table.is_local() {
            // The scan takes its own snapshot, and reports any failure.
            let _ = self.table.snapshot().now_or_never();
        }
    }

    pub(super) fn layout(&self) -> Arc<Layout> {
        self.layout.clone().unwrap_or_else(|| Arc::new(Layout::new(self.definition(), false, false)))
    }

    /// Whether the columns change when the table's do.
    pub(super) fn follows_table(&self) -> bool {
        self.layout.is_none()
    }

    fn has(&self, output: &Output) -> bool {
        self.layout.as_ref().is_some_and(|layout| layout.outputs.contains(output))
    }

    fn with_layout(&self, layout: Layout) -> Self {
        Self { layout: Some(Arc::new(layout)), ..self.clone() }
    }

    pub(super) fn with_score(&self, score: bool) -> Self {
        let definition = self.definition();
        let row_id = self.has(&Output::Stored(definition.row_id_column().clone()));
        self.with_layout(Layout::new(definition, row_id, score))
    }

    pub(super) fn with_row_id(&self, row_id: bool) -> Self {
        self.with_layout(Layout::new(self.definition(), row_id, self.has(&Output::Score)))
    }

    /// Keeps exactly the stored columns that `schema` names, or fails if one is gone.
    pub(super) fn with_stored_columns(&self, schema: &Schema) -> Result<Self> {
        let definition = self.definition();
        let columns = schema.fields().iter().map(|field| match definition.column(field.name()) {
            Ok(column) if column.field.data_type() == field.data_type() => {
                Ok((Output::Stored(column.clone()), Arc::clone(field)))
            }
            _ => plan_err!("the column {} was dropped or renamed after this query was planned", field.name()),
        });
        Ok(self.with_layout(Layout::of(definition.clone(), columns.collect::<Result<_>>()?)))
    }

    /// Adds columns at the end.
    pub(super) fn with_outputs(&self, more: impl IntoIterator<Item = (Output, FieldRef)>) -> Self {
        let layout = self.layout();
        self.with_layout(Layout::of(layout.definition.clone(), layout.columns().into_iter().chain(more).collect()))
    }

    /// Leaves these columns unread: they hold nothing, and take no memory.
    pub(super) fn deferring(&self, places: &[usize]) -> Self {
        let layout = self.layout();
        let mut columns = layout.columns();
        for &place in places {
            if let (Output::Stored(column), field) = &columns[place] {
                columns[place] =
                    (Output::Deferred(column.clone()), Arc::new(Field::new(field.name(), DataType::Null, true)));
            }
        }
        self.with_layout(Layout::of(layout.definition.clone(), columns))
    }

    /// Gives this column of strings as views.
    pub(super) fn viewing(&self, place: usize) -> Self {
        let layout = self.layout();
        let mut columns = layout.columns();
        Arc::make_mut(&mut columns[place].1).set_data_type(DataType::Utf8View);
        self.with_layout(Layout::of(layout.definition.clone(), columns))
    }

    /// Reads `snapshot`, with the same columns.
    pub(super) fn pinned(&self, snapshot: Snapshot) -> Self {
        Self { snapshot: Some(snapshot), layout: Some(self.layout()), ..self.clone() }
    }

    /// Reads an earlier version, with the columns that it had.
    pub(super) fn at_version(&self, snapshot: Snapshot) -> Self {
        let layout = Layout::new(snapshot.definition().clone(), false, false);
        Self { snapshot: Some(snapshot), is_unnamed_version: true, ..self.with_layout(layout) }
    }

    pub(super) fn is_pinned(&self) -> bool {
        self.snapshot.is_some()
    }
}

#[async_trait]
impl TableProvider for SuperfileProvider {
    fn schema(&self) -> SchemaRef {
        match &self.layout {
            Some(layout) => Arc::clone(&layout.schema),
            None => Arc::clone(self.definition().schema()),
        }
    }

    fn constraints(&self) -> Option<&Constraints> {
        self.layout.as_ref().map(|layout| &layout.constraints)
    }

    fn table_type(&self) -> TableType {
        TableType::Base
    }

    fn get_table_definition(&self) -> Option<&str> {
        self.statement.as_deref()
    }

    /// Both kinds of scan apply every filter that they are given. Which kind runs is not known
    /// until parameters have their values.
    fn supports_filters_pushdown(&self, filters: &[&Expr]) -> Result<Vec<TableProviderFilterPushDown>> {
        let support = |filter: &&Expr| match is_self_contained(filter) {
            true => TableProviderFilterPushDown::Exact,
            false => TableProviderFilterPushDown::Unsupported,
        };
        Ok(filters.iter().map(support).collect())
    }

    async fn scan(
        &self,
        session: &dyn Session,
        projection: Option<&Vec<usize>>,
        filters: &[Expr],
        limit: Option<usize>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let (layout, options) = (self.layout(), SuperfileOptions::of(session.config_options()));
        let projection = projection.cloned().unwrap_or_else(|| (0..layout.outputs.len()).collect());
        check_score(self, &projection, filters)?;
        let snapshot = match &self.snapshot {
            Some(snapshot) => snapshot.clone(),
            None => options.for_reading(&self.table).snapshot().await?,
        };
        let request = Request::new(&snapshot, &layout, filters, session.execution_props(), &options)?;
        // The Parquet source reads a partition's files in turn, so it would keep a DELETE waiting on an object store.
        let is_row_id = |place: usize| layout.outputs[place].stored() == Some(layout.definition.row_id_column());
        let partitions = session.config_options().execution.target_partitions;
        let has_queue = !self.table.is_local() && snapshot.files().len() > partitions;
        let lists_remote_ids = has_queue && matches!(projection[..], [only] if is_row_id(only));
        if !request.uses_index && !lists_remote_ids {
            return super::scan::plan(session, &snapshot, &layout, projection, filters, limit).await;
        }
        Ok(Arc::new(SearchExec::new(request, &layout, &projection, filters, self.cut, limit, partitions)?))
    }

    async fn insert_into(
        &self,
        _: &dyn Session,
        input: Arc<dyn ExecutionPlan>,
        op: InsertOp,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        Ok(super::write::insert_into(self.table.clone(), input, op))
    }

    /// Always refuses: DataFusion leaves out of `filters` any condition that is not a plain filter.
    async fn delete_from(&self, _: &dyn Session, _filters: Vec<Expr>) -> Result<Arc<dyn ExecutionPlan>> {
        plan_err!("DELETE on a superfile table needs datafusion_superfile::register on the session")
    }

    /// Always refuses, as `delete_from` does.
    async fn update(&self, _: &dyn Session, _: Vec<(String, Expr)>, _: Vec<Expr>) -> Result<Arc<dyn ExecutionPlan>> {
        plan_err!("UPDATE on a superfile table needs datafusion_superfile::register on the session")
    }
}

/// The table that a table function's first argument names.
pub(super) fn table_named(session: &dyn Session, name: &str) -> Result<SuperfileProvider> {
    let options = session.config_options();
    let find = |reference: TableReference| {
        let name = reference.resolve(&options.catalog.default_catalog, &options.catalog.default_schema);
        let schema = session.catalog_list().catalog(&name.catalog)?.schema(&name.schema)?;
        // Table functions are planned synchronously. Catalogs in memory answer at once.
        schema.table(&name.table).now_or_never()?.transpose()
    };
    let as_identifier = TableReference::parse_str_normalized(name, !options.sql_parser.enable_ident_normalization);
    let Some(provider) = find(as_identifier).or_else(|| find(TableReference::bare(name))).transpose()? else {
        return plan_err!("table '{name}' not found");
    };
    let Some(provider) = provider.downcast_ref().or_else(|| super::guest::provider_behind(provider.as_ref())) else {
        return plan_err!("'{name}' is not a superfile table");
    };
    provider.refresh();
    Ok(provider.clone())
}
