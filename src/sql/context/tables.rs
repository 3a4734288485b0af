//! Finds the tables that a statement names: in the catalog, at a path, or at an earlier version.

use std::collections::{BTreeSet, HashMap};
use std::ops::ControlFlow;
use std::sync::Arc;

use async_trait::async_trait;
use datafusion::catalog::{DynamicFileCatalog, TableProvider, UrlTableFactory};
use datafusion::common::{Result, TableReference};
use datafusion::execution::SessionState;
use datafusion::sql::parser::{CopyToSource, Statement};
use datafusion::sql::planner::object_name_to_table_reference;
use datafusion::sql::sqlparser::ast::{ObjectName, TableFactor, VisitMut, VisitorMut};

use super::parse::{first_string_argument, version_of};
use super::paths::open_path;
use crate::sql::SuperfileProvider;
use crate::{Definition, Table};

pub(super) struct Named {
    pub(super) reference: TableReference,
    pub(super) provider: Arc<dyn TableProvider>,
    /// Whether the name is a path, which the catalog does not hold.
    pub(super) is_path: bool,
}

impl Named {
    pub(super) fn superfile(&self) -> Option<&SuperfileProvider> {
        self.provider.downcast_ref()
    }
}

/// What one statement's names stand for. Names of nothing are left for the planner to refuse.
#[derive(Default)]
pub(super) struct Tables {
    pub(super) named: Vec<Named>,
    /// The names that look like paths, where nothing was found.
    pub(super) missing_paths: Vec<String>,
    versions: HashMap<(TableReference, u64), SuperfileProvider>,
}

impl Tables {
    pub(super) async fn find(statement: &mut Statement, sql: &str, state: &SessionState) -> Result<Self> {
        let names = Names::of(statement, state)?;
        let mut tables = Self::default();
        for reference in names.tables {
            let path = as_path(&reference, sql).map(str::to_owned);
            match find_table(reference, sql, state).await? {
                Some(named) => tables.named.push(named),
                None => tables.missing_paths.extend(path),
            }
        }
        for (reference, version) in names.versions {
            if let Some(provider) = tables.get(&reference).and_then(Named::superfile) {
                let earlier = provider.at_version(provider.table().snapshot_at(version).await?);
                tables.versions.insert((reference, version), earlier);
            }
        }
        Ok(tables)
    }

    /// As `find`, but `None` unless the statement reads only tables of the catalog, as they are now.
    pub(super) async fn find_in_catalog(statement: &mut Statement, state: &SessionState) -> Result<Option<Self>> {
        let names = Names::of(statement, state)?;
        let mut tables = Self::default();
        for reference in names.tables {
            let Some(provider) = in_catalog(&reference, state).await? else { return Ok(None) };
            tables.named.push(Named { reference, provider, is_path: false });
        }
        Ok(names.versions.is_empty().then_some(tables))
    }

    pub(super) fn get(&self, reference: &TableReference) -> Option<&Named> {
        self.named.iter().find(|named| named.reference == *reference)
    }

    pub(super) fn at_version(&self, reference: &TableReference, version: u64) -> Option<&SuperfileProvider> {
        self.versions.get(&(reference.clone(), version))
    }

    pub(super) fn any_has_column(&self, name: &str) -> bool {
        self.named.iter().any(|named| named.provider.schema().fields().find(name).is_some())
    }

    pub(super) fn superfiles(&self) -> impl Iterator<Item = &Table> {
        self.named.iter().filter_map(Named::superfile).map(SuperfileProvider::table)
    }

    /// The definitions that a plan made now would be made from.
    pub(super) fn definitions(&self) -> Vec<Definition> {
        self.superfiles().map(|table| table.last_snapshot().definition().clone()).collect()
    }

    /// Learns of other writers' commits, in local tables or in all.
    pub(super) async fn refresh(&self, remote_too: bool) -> Result<()> {
        let chosen = self.superfiles().filter(|table| remote_too || table.is_local());
        futures::future::try_join_all(chosen.map(Table::snapshot)).await?;
        Ok(())
    }

    /// Makes the paths, and `extra`, tables of this copy of the session's state alone.
    pub(super) fn expose(&self, state: &mut SessionState, extra: Vec<(String, Arc<dyn TableProvider>)>) {
        let paths = self.named.iter().filter(|named| named.is_path);
        let paths = paths.map(|named| (named.reference.table().to_owned(), Arc::clone(&named.provider)));
        let tables: HashMap<_, _> = paths.chain(extra).collect();
        if !tables.is_empty() {
            let catalogs = DynamicFileCatalog::new(Arc::clone(state.catalog_list()), Arc::new(Exposed(tables)));
            state.register_catalog_list(Arc::new(catalogs));
        }
    }
}

#[derive(Debug)]
struct Exposed(HashMap<String, Arc<dyn TableProvider>>);

#[async_trait]
impl UrlTableFactory for Exposed {
    async fn try_new(&self, name: &str) -> Result<Option<Arc<dyn TableProvider>>> {
        Ok(self.0.get(name).cloned())
    }
}

pub(super) fn reference_of(name: &ObjectName, state: &SessionState) -> Result<TableReference> {
    object_name_to_table_reference(name.clone(), state.config_options().sql_parser.enable_ident_normalization)
}

async fn in_catalog(reference: &TableReference, state: &SessionState) -> Result<Option<Arc<dyn TableProvider>>> {
    match state.schema_for_ref(reference.clone()) {
        Ok(schema) => schema.table(reference.table()).await,
        Err(_) => Ok(None),
    }
}

/// The catalog's table of this name, or else the files at this path.
pub(super) async fn find_table(reference: TableReference, sql: &str, state: &SessionState) -> Result<Option<Named>> {
    if let Some(provider) = in_catalog(&reference, state).await? {
        return Ok(Some(Named { reference, provider, is_path: false }));
    }
    let Some(path) = as_path(&reference, sql) else { return Ok(None) };
    Ok(open_path(path, state).await?.map(|provider| Named { reference, provider, is_path: true }))
}

/// A single word is a path only if the statement has it in single quotes.
fn as_path<'a>(reference: &'a TableReference, sql: &str) -> Option<&'a str> {
    let TableReference::Bare { table } = reference else { return None };
    (table.contains(['/', '.']) || sql.contains(&format!("'{table}'"))).then_some(table)
}

/// Visits the SQL within DataFusion's own kinds of statement too.
pub(super) fn visit<V>(statement: &mut Statement, visitor: &mut V) -> Result<()>
where
    V: VisitorMut<Break = datafusion::error::DataFusionError>,
{
    let flow = match statement {
        Statement::Statement(statement) => statement.visit(visitor),
        Statement::Explain(explain) => return visit(&mut explain.statement, visitor),
        Statement::CopyTo(copy) => match &mut copy.source {
            CopyToSource::Query(query) => query.visit(visitor),
            CopyToSource::Relation(_) => return Ok(()),
        },
        Statement::CreateExternalTable(_) | Statement::Reset(_) => return Ok(()),
    };
    flow.break_value().map_or(Ok(()), Err)
}

/// Ends a visit at an error.
pub(super) fn flow(result: Result<()>) -> ControlFlow<datafusion::error::DataFusionError> {
    result.err().map_or(ControlFlow::Continue(()), ControlFlow::Break)
}

/// The table functions whose first argument names a table.
pub(in crate::sql) const TABLE_FUNCTIONS: [&str; 7] = [
    "bm25_match",
    "knn",
    "hybrid_search",
    "superfile_files",
    "superfile_history",
    "superfile_verify",
    "superfile_resident",
];

/// The tables and versions that a statement names.
struct Names<'a> {
    state: &'a SessionState,
    tables: BTreeSet<TableReference>,
    versions: Vec<(TableReference, u64)>,
    /// DataFusion lists the name of a table function among the tables.
    called: Vec<TableReference>,
}

impl<'a> Names<'a> {
    fn of(statement: &mut Statement, state: &'a SessionState) -> Result<Self> {
        let mut names = Self { state, tables: BTreeSet::new(), versions: Vec::new(), called: Vec::new() };
        visit(statement, &mut names)?;
        let listed = state.resolve_table_references(statement)?;
        names.tables.extend(listed.into_iter().filter(|reference| !names.called.contains(reference)));
        Ok(names)
    }

    fn note(&mut self, relation: &TableFactor) -> Result<()> {
        let TableFactor::Table { name, args: Some(_), .. } = relation else { return Ok(()) };
        let reference = reference_of(name, self.state)?;
        if let Some(version) = version_of(relation)? {
            self.versions.push((reference, version));
        } else if TABLE_FUNCTIONS.contains(&reference.table()) {
            self.tables.extend(first_string_argument(relation).map(TableReference::parse_str));
            self.called.push(reference);
        }
        Ok(())
    }
}

impl VisitorMut for Names<'_> {
    type Break = datafusion::error::DataFusionError;

    fn pre_visit_table_factor(&mut self, relation: &mut TableFactor) -> ControlFlow<Self::Break> {
        flow(self.note(relation))
    }
}
