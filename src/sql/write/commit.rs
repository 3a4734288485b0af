//! Turns the rows of a write's input into one commit.

use std::sync::Arc;

use arrow::array::{AsArray, Int64Array, RecordBatch, RecordBatchOptions};
use arrow::compute::filter_record_batch;
use arrow::datatypes::{Field, FieldRef, Int64Type, Schema};
use datafusion::execution::SendableRecordBatchStream;
use datafusion::logical_expr::dml::InsertOp;
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt};
use parking_lot::Mutex;
use roaring::RoaringTreemap;

use super::exec::Input;
use super::options::{Options, check_agrees, location_for};
use super::target::{Action, COLUMNS_CHANGED};
use crate::format::{is_added_field, is_row_id_field};
use crate::sql::config::SuperfileOptions;
use crate::table::NewRows;
use crate::{Change, Definition, Error, Operation, Result, Snapshot, Table};

/// Carries out the action, and returns the number of rows that it affected.
pub(super) async fn commit(action: &Action, input: &Input) -> Result<u64> {
    match action {
        Action::Insert(table, op) => {
            insert(&configured(table, input), *op, input, &unmarked(&input.schema(), |_| true)).await
        }
        Action::Copy { location, options, keeps_scores } => copy(location, options, *keeps_scores, input).await,
        Action::Delete(table) => delete(&configured(table, input), input).await,
        Action::Update(table, columns) => rewrite(&configured(table, input), Operation::Update, columns, input).await,
        Action::Merge(table, columns) => rewrite(&configured(table, input), Operation::Merge, columns, input).await,
        Action::Truncate(table) => table.truncate().await,
    }
}

fn configured(table: &Table, input: &Input) -> Table {
    table.clone().with_auto_compact(SuperfileOptions::of(input.context.session_config().options()).auto_compact)
}

async fn insert(table: &Table, op: InsertOp, input: &Input, schema: &Arc<Schema>) -> Result<u64> {
    let (operation, change): (_, fn(Change) -> Change) = match op {
        InsertOp::Append => (Operation::Append, |change| change),
        InsertOp::Overwrite => (Operation::Overwrite, Change::deleting_all),
        InsertOp::Replace => (Operation::Upsert, Change::replacing_keys),
    };
    if !input.depends_on(table)? {
        return table.load(operation, new_rows(input, schema).await?).await;
    }
    let attempt = |snapshot: Snapshot| async move {
        Ok(change(Change::default().adding(with_schema(input.rows(Some(&snapshot)).await?, schema))))
    };
    Ok(table.change(operation, attempt).await?.added)
}

async fn copy(location: &str, options: &Options, keeps_scores: bool, input: &Input) -> Result<u64> {
    let location = location_for(location, options, &input.context.runtime_env());
    let schema = unmarked(&input.schema(), |field| keeps_scores && !is_row_id_field(field));
    let table = match Table::open(location.clone()).await {
        Err(Error::NoTable { .. }) => {
            let definition = options.apply(Definition::new(&schema)?.with_nullable_columns())?;
            match Table::create_with(location.clone(), definition, Some(new_rows(input, &schema).await?)).await {
                Err(Error::TableExists { .. }) => Table::open(location.clone()).await?,
                created => return created.map(|(_, rows)| rows),
            }
        }
        opened => opened?,
    };
    let stored = table.last_snapshot().definition().clone();
    check_agrees(&location, &stored, &options.apply(stored.clone())?)?;
    let schema = unmarked(&schema, |field| stored.schema().index_of(field.name()).is_ok());
    insert(&configured(&table, input), InsertOp::Append, input, &schema).await
}

/// The rows of an input that does not depend on the table.
async fn new_rows<'a>(input: &'a Input, schema: &Arc<Schema>) -> Result<NewRows<'a>> {
    Ok(match input.remote() {
        Some(source) => source.writers(schema, &input.context),
        None => NewRows::Here(with_schema(input.rows(None).await?, schema)),
    })
}

/// A load leaves out the columns marked as ours. This has it store the wanted ones.
fn unmarked(schema: &Schema, is_wanted: impl Fn(&Field) -> bool) -> Arc<Schema> {
    let fields = schema.fields().iter().map(|field| match is_added_field(field) && is_wanted(field) {
        true => Arc::new(field.as_ref().clone().with_metadata(Default::default())),
        false => Arc::clone(field),
    });
    Arc::new(Schema::new(fields.collect::<Vec<FieldRef>>()))
}

pub(super) fn with_schema(
    rows: SendableRecordBatchStream,
    schema: &Arc<Schema>,
) -> BoxStream<'static, Result<RecordBatch>> {
    let schema = Arc::clone(schema);
    rows.map(move |batch| renamed(&batch?, schema.fields())).boxed()
}

/// The batch's first columns, under the names and metadata of `fields`. Types and NULLs are left to
/// the load to check, whose errors name the column and the rule.
pub(in crate::sql) fn renamed(batch: &RecordBatch, fields: &[FieldRef]) -> Result<RecordBatch> {
    let columns = &batch.columns()[..fields.len()];
    let fields = fields
        .iter()
        .zip(columns)
        .map(|(field, column)| field.as_ref().clone().with_data_type(column.data_type().clone()).with_nullable(true));
    let schema = Arc::new(Schema::new(fields.collect::<Vec<_>>()));
    let options = RecordBatchOptions::new().with_row_count(Some(batch.num_rows()));
    Ok(RecordBatch::try_new_with_options(schema, columns.to_vec(), &options)?)
}

async fn delete(table: &Table, input: &Input) -> Result<u64> {
    let attempt = |snapshot: Snapshot| async move {
        let mut ids = Vec::new();
        let mut rows = input.rows(Some(&snapshot)).await?;
        while let Some(batch) = rows.try_next().await? {
            ids.extend(batch.column(0).as_primitive::<Int64Type>().iter().flatten());
        }
        Ok(Change::default().deleting_ids(Int64Array::from(ids)))
    };
    Ok(table.change(Operation::Delete, attempt).await?.deleted)
}

/// The rows of the table that one attempt at an UPDATE or MERGE has met.
#[derive(Default)]
struct Affected {
    ids: RoaringTreemap,
    inserted: u64,
}

/// UPDATE and MERGE: new rows stream into files while the ids of those that they replace are noted.
async fn rewrite(table: &Table, operation: Operation, planned: &Definition, input: &Input) -> Result<u64> {
    let fields: &Vec<_> = &planned.stored_columns().map(|column| Arc::clone(&column.field)).collect();
    let latest = &Mutex::new(Arc::<Mutex<Affected>>::default());
    let attempt = |snapshot: Snapshot| async move {
        let columns = |definition: &Definition| {
            definition.columns().iter().map(|column| (column.id, column.name().to_owned())).collect::<Vec<_>>()
        };
        if columns(snapshot.definition()) != columns(planned) {
            return Err(Error::invalid(COLUMNS_CHANGED));
        }
        let affected = Arc::<Mutex<Affected>>::default();
        *latest.lock() = Arc::clone(&affected);
        let (noted, fields) = (Arc::clone(&affected), fields.clone());
        let rows = input.rows(Some(&snapshot)).await?.map(move |batch| noted.lock().note(&batch?, &fields));
        let ids = move || affected.lock().ids.iter().map(u64::cast_signed).collect();
        Ok(Change::default().adding(rows).deleting_ids_after(ids))
    };
    table.change(operation, attempt).await?;
    let affected = Arc::clone(&latest.lock());
    let affected = affected.lock();
    Ok(affected.ids.len() + affected.inserted)
}

impl Affected {
    /// Notes the batch's ids and returns its rows to write. `fields` ends with the row id.
    fn note(&mut self, batch: &RecordBatch, fields: &[FieldRef]) -> Result<RecordBatch> {
        for id in batch.column(fields.len() - 1).as_primitive::<Int64Type>() {
            match id {
                None => self.inserted += 1,
                Some(id) if self.ids.insert(id.cast_unsigned()) => {}
                Some(_) => {
                    return Err(Error::invalid(
                        "more than one row of the source would change the same row of the table; nothing was changed",
                    ));
                }
            }
        }
        let rows = renamed(batch, fields)?;
        match batch.columns().get(fields.len()) {
            Some(remains) => Ok(filter_record_batch(&rows, remains.as_boolean())?),
            None => Ok(rows),
        }
    }
}
