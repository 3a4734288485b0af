//! `superfile inspect`.

use std::fs::File;
use std::io::{Write, stdout};

use datafusion::arrow::datatypes::Schema;
use datafusion::common::Result;
use datafusion::parquet::file::metadata::{ParquetMetaData, ParquetMetaDataReader};
use datafusion_superfile::{Error, Import, Location, Snapshot, Table};
use indicatif::HumanBytes;

use crate::load::{as_flag, is_text_file};
use crate::terminal::{counted, inert};

/// The width of the largest part's bar.
const BAR_COLUMNS: u64 = 30;

#[derive(Debug, clap::Args)]
pub struct Inspect {
    /// A table, a superfile, or files to see as `load` would
    #[arg(value_name = "TABLE_OR_FILE")]
    path: String,
}

impl Inspect {
    pub async fn run(&self) -> Result<()> {
        let location = Location::new(&self.path);
        let opened = if is_text_file(&self.path) || self.path.contains('*') {
            None
        } else {
            Some(Table::open(location.clone()).await)
        };
        let lines = match opened {
            None | Some(Err(Error::NoTable(_) | Error::NotSuperfile(_))) => self.plain_files(&location).await?,
            Some(table) => describe(&location, &table?.snapshot().await?).await?,
        };
        Ok(lines.iter().try_for_each(|line| writeln!(stdout(), "{}", inert(line).trim_end()))?)
    }

    async fn plain_files(&self, location: &Location) -> Result<Vec<String>> {
        let import =
            Import::new([&self.path]).with_option_spelling(|name, value| format!("load {}", as_flag(name, value)));
        let (schema, _) = import.read().await?;
        let mut lines =
            vec![format!("{location}: not a superfile table, so it has no indexes; `superfile load` makes one")];
        lines.extend(columns(&schema));
        let file = File::open(&self.path).ok().filter(|file| file.metadata().is_ok_and(|file| file.is_file()));
        if let Some(file) = file
            && let Ok(parquet) = ParquetMetaDataReader::new().parse_and_finish(&file)
        {
            let rows = counted(parquet.file_metadata().num_rows().max(0) as u64, "row");
            lines.insert(
                1,
                format!("Plain Parquet: {rows} in {}", counted(parquet.num_row_groups() as u64, "row group")),
            );
            lines.extend(picture(parquet_parts(&parquet, file.metadata()?.len())));
        }
        lines.extend(section("Notes", import.progress().notes()));
        Ok(lines)
    }
}

async fn describe(location: &Location, snapshot: &Snapshot) -> Result<Vec<String>> {
    let (definition, files, space) = (snapshot.definition(), snapshot.data_files(), snapshot.space().await?);
    let (rows, count) = (counted(snapshot.rows(), "row"), counted(files.len() as u64, "file"));
    let mut title = format!("{location}: {rows} in {count}, version {}", snapshot.version());
    let deleted: u64 = files.iter().map(|file| file.deleted_rows).sum();
    if deleted > 0 {
        title += &format!(", and {} still stored", counted(deleted, "deleted row"));
    }
    let options = ["text", "vector", "primary_key", "cluster_by"].into_iter();
    let indexes: Vec<_> = options.filter_map(|name| Some((name.replace('_', " "), definition.option(name)?))).collect();

    let kinds = [("column", space.columns), ("text index", space.text_indexes), ("vector index", space.vector_indexes)];
    let named = kinds
        .into_iter()
        .flat_map(|(kind, parts)| parts.into_iter().map(move |(name, bytes)| (format!("{kind} {name}"), bytes)));
    let rest = [
        ("key indexes", space.key_indexes),
        ("term statistics, deletes", space.outside_files),
        ("footers, padding, other", space.other),
    ];
    let parts = named.chain(rest.into_iter().filter(|&(_, bytes)| bytes > 0).map(|(name, bytes)| (name.into(), bytes)));
    Ok([vec![title], columns(definition.schema()), section("Indexes", aligned(indexes)), picture(parts.collect())]
        .concat())
}

fn parquet_parts(parquet: &ParquetMetaData, size: u64) -> Vec<(String, u64)> {
    let schema = parquet.file_metadata().schema_descr();
    let mut parts: Vec<_> =
        schema.root_schema().get_fields().iter().map(|root| (format!("column {}", root.name()), 0)).collect();
    for (leaf, chunk) in parquet.row_groups().iter().flat_map(|group| group.columns().iter().enumerate()) {
        parts[schema.get_column_root_idx(leaf)].1 += chunk.compressed_size().max(0) as u64;
    }
    let rest = size.saturating_sub(parts.iter().map(|(_, bytes)| bytes).sum());
    parts.push(("footer, other".to_owned(), rest));
    parts
}

fn columns(schema: &Schema) -> Vec<String> {
    let typed = schema.fields().iter().map(|field| {
        (field.name().clone(), format!("{}{}", field.data_type(), if field.is_nullable() { "" } else { " NOT NULL" }))
    });
    section("Columns", aligned(typed.collect()))
}

/// A bar for each part, the largest first.
fn picture(mut parts: Vec<(String, u64)>) -> Vec<String> {
    parts.sort_by_key(|&(_, bytes)| std::cmp::Reverse(bytes));
    let total: u64 = parts.iter().map(|(_, bytes)| bytes).sum();
    let largest = parts.first().map_or(0, |&(_, bytes)| bytes).max(1);
    let bars = parts.into_iter().filter(|_| total > 0).map(|(name, bytes)| {
        let (size, percent) = (HumanBytes(bytes).to_string(), 100.0 * bytes as f64 / total as f64);
        let bar = "█".repeat(((bytes * BAR_COLUMNS + largest / 2) / largest) as usize);
        (name, format!("{size:>11} {percent:>5.1}%  {bar}"))
    });
    section(&format!("Bytes: {}", HumanBytes(total)), aligned(bars.collect()))
}

fn aligned(rows: Vec<(String, String)>) -> Vec<String> {
    let width = rows.iter().map(|(name, _)| name.chars().count()).max().unwrap_or(0).min(48);
    rows.into_iter().map(|(name, rest)| format!("{name:width$}  {rest}")).collect()
}

/// Nothing, if there are no lines.
fn section(title: &str, lines: Vec<String>) -> Vec<String> {
    let heading = if lines.is_empty() { Vec::new() } else { vec![String::new(), title.to_owned()] };
    heading.into_iter().chain(lines.into_iter().map(|line| format!("  {line}"))).collect()
}
