//! `superfile load`.

use std::io::{Write, stdout};
use std::path::Path;
use std::time::Instant;

use datafusion::common::{DataFusionError, exec_err};
use datafusion_superfile::{Error, Import, Location, WriteMode};

use crate::interrupt::Interrupts;
use crate::progress::Indicator;
use crate::shell::Stop;
use crate::terminal::{counted, inert};

const MAX_NOTES: usize = 20;
const READING: &str = "Reading files";

#[derive(Debug, clap::Args)]
#[command(override_usage = "superfile load [OPTIONS] <FILE>... <TABLE>")]
pub struct Load {
    /// Files, folders or globs, compressed or not (- is standard input), and last the table's
    /// directory or URL. Rows are added if the table exists
    #[arg(required = true, value_name = "PATH")]
    paths: Vec<String>,

    /// Columns to search by words, as in 'title, body(stemmer=english)'
    #[arg(long, value_name = "COLUMNS")]
    text: Vec<String>,

    /// Columns to search by vector, as in 'embedding(metric=cosine)'
    #[arg(long, value_name = "COLUMNS")]
    vector: Vec<String>,

    /// Columns that identify a row
    #[arg(long, value_name = "COLUMNS")]
    primary_key: Vec<String>,

    /// The column that OPTIMIZE arranges rows by
    #[arg(long, value_name = "COLUMN")]
    cluster_by: Option<String>,

    /// Replace the rows that have the same primary key
    #[arg(long, conflicts_with = "overwrite")]
    upsert: bool,

    /// Replace all of the table's rows
    #[arg(long)]
    overwrite: bool,

    /// Print only notes and errors
    #[arg(short, long)]
    quiet: bool,

    /// parquet, csv, tsv or jsonl, where the names do not tell
    #[arg(long, help_heading = READING)]
    format: Option<String>,

    /// Such as windows-1252 or shift_jis [default: utf-8]
    #[arg(long, help_heading = READING)]
    encoding: Option<String>,

    /// Leave out this many lines at the top of each file
    #[arg(long, value_name = "COUNT", help_heading = READING)]
    skip_lines: Option<String>,

    /// What separates values [default: a comma, semicolon, tab or |, as found]
    #[arg(long, value_name = "MARK", help_heading = READING)]
    delimiter: Option<String>,

    /// What encloses values, or none [default: "]
    #[arg(long, value_name = "MARK", help_heading = READING)]
    quote: Option<String>,

    /// What stands before a quote within quotes, if it is not written twice
    #[arg(long, value_name = "MARK", help_heading = READING)]
    escape: Option<String>,

    /// The first row is the header, even if it has numbers
    #[arg(long, conflicts_with = "columns", help_heading = READING)]
    header: bool,

    /// The names of the columns, for files with no header
    #[arg(long, value_name = "NAMES", help_heading = READING)]
    columns: Vec<String>,

    /// Types to use in place of those found, as in 'zip=text, price=decimal(10,2)'
    #[arg(long, help_heading = READING)]
    types: Vec<String>,

    /// Values that stand for NULL, beside the empty one, as in 'NA,n/a'
    #[arg(long, value_name = "VALUES", allow_hyphen_values = true, help_heading = READING)]
    null: Vec<String>,

    /// dmy or mdy, for dates such as 01/02/2024
    #[arg(long, value_name = "ORDER", help_heading = READING)]
    date_order: Option<String>,

    /// The decimal mark, . or , for numbers such as 1,234
    #[arg(long, value_name = "MARK", help_heading = READING)]
    decimal: Option<String>,
}

impl Load {
    pub async fn run(&self) -> Result<(), Stop> {
        let (files, table) = self.files_and_table()?;
        let (start, import, location) = (Instant::now(), self.import(files)?, Location::new(table));
        let mode = match (self.upsert, self.overwrite) {
            (true, _) => WriteMode::Upsert,
            (_, true) => WriteMode::Overwrite,
            _ => WriteMode::Append,
        };
        let indicator = Indicator::for_load(self.quiet, import.progress());
        let loaded = Interrupts::listen().cancellable(import.load(location.clone(), mode)).await;
        drop(indicator);
        let notes = import.progress().notes();
        for note in notes.iter().take(MAX_NOTES) {
            eprintln!("Note: {}.", inert(note));
        }
        if notes.len() > MAX_NOTES {
            eprintln!("And {}.", counted((notes.len() - MAX_NOTES) as u64, "more note"));
        }
        let (table, rows) = loaded.ok_or(Stop::Interrupted)?.map_err(|error| match error.to_string() {
            cause if cause.ends_with("is in the table already") => {
                Error::Invalid(format!("{cause}. To replace such rows, use --upsert"))
            }
            _ => error,
        })?;
        if !self.quiet {
            let (snapshot, seconds) = (table.last_snapshot(), start.elapsed().as_secs_f64());
            let mut summary = format!("Loaded {} into {location} in {seconds:.1} s.", counted(rows, "row"));
            if snapshot.rows() != rows {
                summary += &format!(" It now has {}.", counted(snapshot.rows(), "row"));
            }
            if snapshot.definition().text_columns().is_empty() && snapshot.definition().vector_columns().is_empty() {
                summary += " It has no index to search: --text and --vector give a new table one.";
            }
            writeln!(stdout(), "{summary}")?;
        }
        Ok(())
    }

    /// Refuses a last argument that is more likely one of the files, whose rows would then be left out.
    fn files_and_table(&self) -> Result<(&[String], &str), DataFusionError> {
        let Some((table, files @ [_, ..])) = self.paths.split_last() else {
            return exec_err!("give the table to load into after the files, as in: superfile load docs.csv data/docs");
        };
        let (path, location) = (Path::new(table), Location::new(table));
        let is_data = |name: &str| is_text_file(name) || name.ends_with(".parquet") || name.contains('=');
        let mut entries = path.read_dir().into_iter().flatten().flatten();
        let found = match () {
            () if path.is_file() => "a file",
            () if path.join("versions").is_dir() => return Ok((files, table)),
            () if table.contains('*') => "a glob",
            () if entries.any(|entry| is_data(&entry.file_name().to_string_lossy())) => "a folder of data files",
            () => return Ok((files, table)),
        };
        exec_err!("{location} is {found}, but the last argument must be the table to load into, or a new folder for it")
    }

    fn import(&self, files: &[String]) -> Result<Import, Error> {
        let joined = |values: &[String]| (!values.is_empty()).then(|| values.join(","));
        let options = [
            ("text", joined(&self.text)),
            ("vector", joined(&self.vector)),
            ("primary_key", joined(&self.primary_key)),
            ("cluster_by", self.cluster_by.clone()),
            ("format", self.format.clone()),
            ("encoding", self.encoding.clone()),
            ("skip_lines", self.skip_lines.clone()),
            ("delimiter", self.delimiter.clone()),
            ("quote", self.quote.clone()),
            ("escape", self.escape.clone()),
            ("header", self.header.then(|| true.to_string())),
            ("columns", joined(&self.columns)),
            ("types", joined(&self.types)),
            ("null", joined(&self.null)),
            ("date_order", self.date_order.clone()),
            ("decimal", self.decimal.clone()),
        ];
        let mut given = options.into_iter().filter_map(|(name, value)| Some((name, value?)));
        let import = Import::new(files).with_option_spelling(as_flag);
        given.try_fold(import, |import, (name, value)| import.with_option(name, &value))
    }
}

/// Whether this names CSV or JSON files, which would pass for a damaged superfile if they were opened as one.
pub fn is_text_file(path: &str) -> bool {
    Import::names_text_files(path) && !Path::new(path).is_dir()
}

/// An option as it would be typed in a POSIX shell.
pub fn as_flag(name: &str, value: &str) -> String {
    let flag = format!("--{}", name.replace('_', "-"));
    match value {
        _ if name == "header" => flag,
        _ if value.chars().all(|c| c.is_ascii_alphanumeric() || "-_=/".contains(c)) => format!("{flag} {value}"),
        _ => format!("{flag} '{}'", value.replace('\'', r"'\''")),
    }
}
