//! Prints results. Every format but `table` streams, and none but `table` leaves rows out.

use std::io::{Write, stdout};
use std::sync::Arc;
use std::time::Instant;

use datafusion::arrow::array::{ArrayRef, RecordBatch, StringArray};
use datafusion::arrow::error::ArrowError;
use datafusion::arrow::json::ArrayWriter;
use datafusion::arrow::util::display::ArrayFormatter;
use datafusion::config::FormatOptions;
use datafusion::error::Result;
use datafusion::execution::SendableRecordBatchStream;
use datafusion_cli::print_format::PrintFormat;
use datafusion_cli::print_options::MaxRows;
use futures::TryStreamExt;

use crate::terminal::inert_lines;

pub fn parse_format(name: &str) -> Result<PrintFormat, String> {
    match name.to_ascii_lowercase().as_str() {
        "ndjson" => Ok(PrintFormat::NdJson),
        "automatic" => Ok(PrintFormat::Table),
        name => name.parse().map_err(|_| "the formats are table, csv, tsv, json and ndjson".to_owned()),
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Printer {
    pub format: PrintFormat,
    pub max_rows: MaxRows,
    pub quiet: bool,
}

impl Printer {
    pub fn uncut(self) -> Self {
        Self { max_rows: MaxRows::Unlimited, ..self }
    }

    /// Whether rows are printed as they come.
    pub fn streams(&self) -> bool {
        self.format != PrintFormat::Table
    }

    pub async fn print(&self, rows: SendableRecordBatchStream, options: &FormatOptions, start: Instant) -> Result<()> {
        let count = match self.format {
            PrintFormat::Table => self.print_table(rows, options).await?,
            PrintFormat::Json => print_json_array(rows).await?,
            _ => self.print_lines(rows, options).await?,
        };
        if !self.quiet {
            let cut = match self.max_rows {
                MaxRows::Limited(shown) if self.format == PrintFormat::Table && shown < count => {
                    format!(" (First {shown} displayed. Use --maxrows to adjust)")
                }
                _ => String::new(),
            };
            let seconds = start.elapsed().as_secs_f64();
            let summary = format!("{count} row(s) fetched.{cut}\nElapsed {seconds:.3} seconds.\n");
            // Programs read the other formats, so standard output holds only their rows.
            if self.format == PrintFormat::Table {
                writeln!(stdout(), "{summary}")?;
            } else {
                eprintln!("{summary}");
            }
        }
        Ok(())
    }

    /// Keeps the rows that are shown and one more, which makes the table end in dots; counts the rest.
    async fn print_table(&self, mut rows: SendableRecordBatchStream, options: &FormatOptions) -> Result<usize> {
        let (mut kept, mut count) = (Vec::new(), 0);
        while let Some(batch) = rows.try_next().await? {
            let first = count;
            count += batch.num_rows();
            if !matches!(self.max_rows, MaxRows::Limited(shown) if first > shown) {
                kept.push(batch);
            }
        }
        let mut table = Vec::new();
        self.format.print_batches(&mut table, rows.schema(), &kept, self.max_rows, true, options)?;
        write!(stdout(), "{}", inert_lines(&String::from_utf8_lossy(&table)))?;
        Ok(count)
    }

    async fn print_lines(&self, mut rows: SendableRecordBatchStream, options: &FormatOptions) -> Result<usize> {
        let (mut text, mut count) = (Vec::new(), 0);
        while let Some(batch) = rows.try_next().await? {
            let with_header = count == 0;
            count += batch.num_rows();
            let batch = if self.format == PrintFormat::NdJson { batch } else { nested_as_text(batch)? };
            self.format.print_batches(&mut text, batch.schema(), &[batch], MaxRows::Unlimited, with_header, options)?;
            emit(&mut text)?;
        }
        Ok(count)
    }
}

/// Like the line formats, prints nothing when there are no rows.
async fn print_json_array(mut rows: SendableRecordBatchStream) -> Result<usize> {
    let (mut writer, mut count) = (ArrayWriter::new(Vec::new()), 0);
    while let Some(batch) = rows.try_next().await? {
        count += batch.num_rows();
        writer.write(&batch)?;
        emit(writer.get_mut())?;
    }
    if count > 0 {
        writer.finish()?;
        writer.get_mut().push(b'\n');
        emit(writer.get_mut())?;
    }
    Ok(count)
}

/// Arrow's writers turn IO errors into text, so they write to memory and a closed pipe is met here.
fn emit(text: &mut Vec<u8>) -> Result<()> {
    stdout().write_all(text)?;
    text.clear();
    Ok(())
}

/// CSV has no lists or structs, so vectors and the like are written as the table format shows them.
fn nested_as_text(batch: RecordBatch) -> Result<RecordBatch> {
    if !batch.columns().iter().any(|column| column.data_type().is_nested()) {
        return Ok(batch);
    }
    let mut columns = Vec::new();
    for (field, column) in batch.schema_ref().fields().iter().zip(batch.columns()) {
        let mut column = Arc::clone(column);
        if column.data_type().is_nested() {
            column = as_text(&column)?;
        }
        columns.push((field.name(), column));
    }
    Ok(RecordBatch::try_from_iter(columns)?)
}

fn as_text(column: &ArrayRef) -> Result<ArrayRef, ArrowError> {
    let options = datafusion::arrow::util::display::FormatOptions::new().with_null("NULL");
    let formatter = ArrayFormatter::try_new(column, &options)?;
    let texts =
        (0..column.len()).map(|row| column.is_valid(row).then(|| formatter.value(row).try_to_string()).transpose());
    Ok(Arc::new(texts.collect::<Result<StringArray, _>>()?))
}
