//! `CREATE EXTERNAL TABLE ... STORED AS SUPERFILE`.

use std::sync::Arc;

use async_trait::async_trait;
use datafusion::catalog::{Session, TableProvider, TableProviderFactory};
use datafusion::common::{Constraint, Result, TableReference, not_impl_err, plan_err};
use datafusion::logical_expr::CreateExternalTable;

use super::options::{Options, check_agrees, location_for};
use crate::sql::SuperfileProvider;
use crate::{Definition, Error, Location, Table};

const TABLE_OPTIONS: [&str; 4] = ["text", "vector", "primary_key", "cluster_by"];

#[derive(Debug)]
pub(in crate::sql) struct TableFactory;

#[async_trait]
impl TableProviderFactory for TableFactory {
    async fn create(&self, session: &dyn Session, command: &CreateExternalTable) -> Result<Arc<dyn TableProvider>> {
        refuse_unsupported(command)?;
        let options = Options::parse(&command.options)?;
        let location = location_for(&command.locations[0], &options, session.runtime_env());
        let declared = declared_definition(command, &options)?;
        let table = open_or_create(&location, declared.as_ref()).await?;

        let stored = table.last_snapshot().definition().clone();
        let given = match declared {
            Some(declared) => with_omitted_options(declared, &stored, &options),
            None => options.apply(stored.clone())?,
        };
        check_agrees(&location, &stored, &given)?;
        // The text outlives any ALTER TABLE, so it names only the place.
        let statement = create_statement(&command.name, &table, None);
        Ok(Arc::new(SuperfileProvider::new(table).with_statement(statement)))
    }
}

/// A clause that is accepted and not kept would mislead whoever relies on it.
fn refuse_unsupported(command: &CreateExternalTable) -> Result<()> {
    let unique = command.constraints.iter().any(|constraint| matches!(constraint, Constraint::Unique(_)));
    let clauses = [
        (command.locations.len() != 1, "several locations"),
        (command.unbounded, "UNBOUNDED"),
        (!command.table_partition_cols.is_empty(), "PARTITIONED BY; see the option superfile.cluster_by"),
        (!command.order_exprs.is_empty(), "WITH ORDER; see the option superfile.cluster_by"),
        (!command.column_defaults.is_empty(), "DEFAULT"),
        (unique, "UNIQUE; it does enforce a PRIMARY KEY"),
        (command.constraints.len() > 1, "more than one PRIMARY KEY; write PRIMARY KEY (a, b)"),
    ];
    match clauses.into_iter().find(|(present, _)| *present) {
        Some((_, clause)) => not_impl_err!("a superfile table does not support {clause}"),
        None => Ok(()),
    }
}

/// `None` if the statement lists no columns, and so only opens.
fn declared_definition(command: &CreateExternalTable, options: &Options) -> Result<Option<Definition>> {
    let schema = command.schema.as_arrow();
    if schema.fields().is_empty() {
        return Ok(None);
    }
    let definition = options.apply(Definition::new(schema)?)?;
    let Some(Constraint::PrimaryKey(key)) = command.constraints.first() else { return Ok(Some(definition)) };
    let key: Vec<_> = key.iter().map(|&column| schema.field(column).name().as_str()).collect();
    let keyed = definition.clone().with_primary_key(&key)?;
    if options.has("primary_key") && keyed.primary_key() != definition.primary_key() {
        return plan_err!("PRIMARY KEY and the option superfile.primary_key name different columns");
    }
    Ok(Some(keyed))
}

async fn open_or_create(location: &Location, declared: Option<&Definition>) -> Result<Table> {
    match (Table::open(location.clone()).await, declared) {
        (Err(Error::NoTable { .. }), Some(definition)) => {
            match Table::create(location.clone(), definition.clone()).await {
                Err(Error::TableExists { .. }) => Ok(Table::open(location.clone()).await?),
                created => Ok(created?),
            }
        }
        (Err(error @ Error::NoTable { .. }), None) => {
            plan_err!("{error}; to create one, list its columns or use COPY ... STORED AS SUPERFILE")
        }
        (opened, _) => Ok(opened?),
    }
}

/// An omitted option means the stored one. If that does not fit the columns, the columns differ,
/// and the comparison that follows says so.
fn with_omitted_options(mut declared: Definition, stored: &Definition, options: &Options) -> Definition {
    for name in TABLE_OPTIONS {
        if !options.has(name)
            && declared.option(name).is_none()
            && let Some(value) = stored.option(name)
        {
            declared = declared.clone().with_option(name, &value).unwrap_or(declared);
        }
    }
    declared
}

/// A statement that opens the table. It never has storage options, which hold credentials.
pub(in crate::sql) fn create_statement(
    name: &TableReference,
    table: &Table,
    definition: Option<&Definition>,
) -> String {
    let quoted = |text: &str| format!("'{}'", text.replace('\'', "''"));
    let (name, location) = (name.to_quoted_string(), quoted(&table.location()));
    let statement = format!("CREATE EXTERNAL TABLE {name} STORED AS SUPERFILE LOCATION {location}");
    let options: Vec<_> = TABLE_OPTIONS
        .iter()
        .filter_map(|option| Some(format!("'superfile.{option}' {}", quoted(&definition?.option(option)?))))
        .collect();
    if options.is_empty() { statement } else { format!("{statement} OPTIONS ({})", options.join(", ")) }
}
