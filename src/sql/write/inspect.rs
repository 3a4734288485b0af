//! `superfile_files`, `superfile_history`, `superfile_verify` and `superfile_resident`.

use std::sync::Arc;
use std::time::UNIX_EPOCH;

use arrow::array::{ArrayRef, RecordBatch, StringArray, TimestampMicrosecondArray, UInt64Array};
use arrow::datatypes::{DataType, Field, Schema, SchemaRef, TimeUnit};
use datafusion::catalog::streaming::StreamingTable;
use datafusion::catalog::{TableFunction, TableFunctionArgs, TableFunctionImpl, TableProvider};
use datafusion::common::{Result, plan_err};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::streaming::PartitionStream;
use futures::stream;

use crate::Table;
use crate::sql::config::SuperfileOptions;
use crate::sql::provider::table_named;

/// UTC, as an offset: Arrow knows the name only with a time zone database.
const UTC: &str = "+00:00";

#[derive(Clone, Copy, Debug)]
enum Report {
    Files,
    History,
    Verify,
    /// Pins the table, and waits for its graphs.
    Resident,
}

pub(super) fn functions() -> impl Iterator<Item = (String, Arc<TableFunction>)> {
    [Report::Files, Report::History, Report::Verify, Report::Resident].into_iter().map(|report| {
        let name = report.name().to_owned();
        (name.clone(), Arc::new(TableFunction::new(name, Arc::new(report))))
    })
}

impl Report {
    fn name(self) -> &'static str {
        match self {
            Self::Files => "superfile_files",
            Self::History => "superfile_history",
            Self::Verify => "superfile_verify",
            Self::Resident => "superfile_resident",
        }
    }

    fn schema(self) -> SchemaRef {
        let text = |name| Field::new(name, DataType::Utf8, false);
        let count = |name| Field::new(name, DataType::UInt64, false);
        let time = |name| Field::new(name, DataType::Timestamp(TimeUnit::Microsecond, Some(UTC.into())), false);
        Arc::new(Schema::new(match self {
            Self::Files => vec![text("path"), count("rows"), count("deleted_rows"), count("bytes")],
            Self::History => {
                vec![count("version"), time("committed_at"), text("operation"), count("rows"), count("files")]
            }
            Self::Verify => vec![text("path"), text("problem")],
            Self::Resident => vec![count("vectors"), count("bytes")],
        }))
    }

    async fn rows(self, table: Table, options: SuperfileOptions) -> Result<RecordBatch> {
        let columns = match self {
            Self::Files => {
                let files = table.snapshot().await?.data_files();
                vec![
                    texts(&files, |file| file.path.clone()),
                    counts(&files, |file| file.rows),
                    counts(&files, |file| file.deleted_rows),
                    counts(&files, |file| file.bytes),
                ]
            }
            Self::History => {
                let mut versions = table.history().await?;
                versions.sort_by_key(|version| version.version);
                let since_epoch = versions.iter().map(|version| version.committed_at.duration_since(UNIX_EPOCH));
                let times = since_epoch.map(|time| time.unwrap_or_default().as_micros() as i64);
                vec![
                    counts(&versions, |version| version.version),
                    Arc::new(TimestampMicrosecondArray::from_iter_values(times).with_timezone(UTC)),
                    texts(&versions, |version| version.operation.to_string()),
                    counts(&versions, |version| version.rows),
                    counts(&versions, |version| version.files),
                ]
            }
            Self::Resident => {
                table.pin(options.pin_options());
                let held = [table.wait_until_resident().await?];
                vec![counts(&held, |held| held.vectors), counts(&held, |held| held.bytes)]
            }
            Self::Verify => {
                let problems = table.verify().await?;
                vec![
                    texts(&problems, |problem| problem.path.clone()),
                    texts(&problems, |problem| problem.detail.clone()),
                ]
            }
        };
        Ok(RecordBatch::try_new(self.schema(), columns)?)
    }
}

fn texts<T>(items: &[T], text: impl Fn(&T) -> String) -> ArrayRef {
    Arc::new(StringArray::from_iter_values(items.iter().map(text)))
}

fn counts<T>(items: &[T], count: impl Fn(&T) -> u64) -> ArrayRef {
    Arc::new(UInt64Array::from_iter_values(items.iter().map(count)))
}

impl TableFunctionImpl for Report {
    fn call_with_args(&self, arguments: TableFunctionArgs) -> Result<Arc<dyn TableProvider>> {
        let name = match arguments.exprs() {
            [name] => name.as_literal().and_then(|name| name.try_as_str().flatten()),
            _ => None,
        };
        let Some(name) = name else { return plan_err!("{0} takes a table's name, as in {0}('docs')", self.name()) };
        let table = table_named(arguments.session(), name)?.table().clone();
        let rows = ReportRows { report: *self, schema: self.schema(), table };
        Ok(Arc::new(StreamingTable::try_new(self.schema(), vec![Arc::new(rows)])?))
    }
}

/// Looks at the table when the query runs, so that a view or a prepared statement is never stale.
#[derive(Debug)]
struct ReportRows {
    report: Report,
    schema: SchemaRef,
    table: Table,
}

impl PartitionStream for ReportRows {
    fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    fn execute(&self, context: Arc<TaskContext>) -> SendableRecordBatchStream {
        let options = SuperfileOptions::of(context.session_config().options());
        let rows = stream::once(self.report.rows(self.table.clone(), options));
        Box::pin(RecordBatchStreamAdapter::new(Arc::clone(&self.schema), rows))
    }
}
