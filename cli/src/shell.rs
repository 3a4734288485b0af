//! Runs scripts: SQL statements and backslash commands.

use std::fs::File;
use std::io::{self, BufRead, BufReader};
use std::panic::AssertUnwindSafe;
use std::path::Path;
use std::time::Instant;

use datafusion::common::{exec_datafusion_err, plan_datafusion_err};
use datafusion::config::Dialect;
use datafusion::error::DataFusionError;
use datafusion::sql::sqlparser::dialect::dialect_from_str;
use datafusion_cli::command::Command;
use datafusion_superfile::SuperfileContext;
use futures::FutureExt;

use crate::interrupt::Interrupts;
use crate::output::{Printer, parse_format};
use crate::progress::Indicator;
use crate::splitter::Splitter;

const HELP: &str = r"\d                 list the tables
\d NAME            describe a table
\h [NAME]          list the functions, or describe one
\i FILE            run a file
\pset format NAME  print as table, csv, tsv, json or ndjson
\quiet [on|off]    print results only
\q                 quit";

/// How deep `\i` may nest, which stops a file that includes itself.
const MAX_OPEN_FILES: usize = 16;

/// Why a script ended early.
#[derive(Debug)]
pub enum Stop {
    Quit,
    Interrupted,
    Failed(DataFusionError),
}

impl<E: Into<DataFusionError>> From<E> for Stop {
    fn from(error: E) -> Self {
        Self::Failed(error.into())
    }
}

pub fn unreadable(path: &Path, error: &io::Error) -> DataFusionError {
    exec_datafusion_err!("cannot read {}: {error}", path.display())
}

/// What follows a backslash, or the command that a newcomer's `exit`, `quit` or `help` stands for.
pub fn command_in(line: &str) -> Option<&str> {
    let is = |word: &str| line.trim_end().trim_end_matches(';').eq_ignore_ascii_case(word);
    match line.strip_prefix('\\') {
        Some(command) => Some(command.trim_end()),
        None if is("exit") || is("quit") => Some("q"),
        None => is("help").then_some("?"),
    }
}

pub fn has_backslash_escapes(dialect: Dialect) -> bool {
    dialect_from_str(dialect).is_some_and(|dialect| dialect.supports_string_literal_backslash_escape())
}

pub struct Shell {
    context: SuperfileContext,
    printer: Printer,
    interrupts: Interrupts,
    open_files: usize,
}

impl Shell {
    pub fn new(context: SuperfileContext, printer: Printer) -> Self {
        Self { context, printer, interrupts: Interrupts::listen(), open_files: 0 }
    }

    pub fn is_quiet(&self) -> bool {
        self.printer.quiet
    }

    pub fn dialect(&self) -> Dialect {
        self.context.session().state_ref().read().config_options().sql_parser.dialect
    }

    pub async fn run_file(&mut self, path: &Path) -> Result<(), Stop> {
        if self.open_files == MAX_OPEN_FILES {
            Err(exec_datafusion_err!("{} is included more than {MAX_OPEN_FILES} files deep", path.display()))?;
        }
        let file = File::open(path).map_err(|error| unreadable(path, &error))?;
        self.open_files += 1;
        let result = Box::pin(self.run_script(BufReader::new(file))).await;
        self.open_files -= 1;
        result
    }

    /// Runs each statement as soon as it has been read, and stops at the first that fails.
    pub async fn run_script(&mut self, mut script: impl BufRead) -> Result<(), Stop> {
        let mut splitter = Splitter::default();
        let mut buffer = String::new();
        while script.read_line(&mut buffer)? > 0 {
            let line = if splitter.is_idle() { buffer.trim_start_matches('\u{feff}').trim_start() } else { &buffer };
            if let Some(command) = command_in(line).filter(|_| splitter.is_idle()) {
                self.run_command(command).await?;
            } else if !(splitter.is_idle() && line.starts_with("#!")) {
                for statement in splitter.push(line, has_backslash_escapes(self.dialect())) {
                    self.run_statement(&statement).await?;
                }
            }
            buffer.clear();
        }
        match splitter.finish() {
            Some(statement) => self.run_statement(&statement).await,
            None => Ok(()),
        }
    }

    async fn run_statement(&self, sql: &str) -> Result<(), Stop> {
        let verb = sql.split_whitespace().next().unwrap_or_default();
        let describes = ["explain", "show", "describe"].iter().any(|word| verb.eq_ignore_ascii_case(word));
        self.run_printing(sql, if describes { self.printer.uncut() } else { self.printer }).await
    }

    async fn run_printing(&self, sql: &str, printer: Printer) -> Result<(), Stop> {
        let start = Instant::now();
        let work = async {
            let indicator = Indicator::for_statement(printer.quiet);
            let rows = self.context.sql(sql).await?.execute_stream().await?;
            let rows = indicator.until_printed(rows, printer.streams());
            let options = self.context.session().state_ref().read().config_options().format.clone();
            printer.print(rows, &options, start).await
        };
        // A panic has printed its own message, and need not cost the user their session.
        let outcome = self.interrupts.cancellable(AssertUnwindSafe(work).catch_unwind()).await;
        Ok(outcome.ok_or(Stop::Interrupted)?.map_err(|_| exec_datafusion_err!("the statement panicked"))??)
    }

    async fn run_command(&mut self, command: &str) -> Result<(), Stop> {
        let unknown = || plan_datafusion_err!(r"\{command} is not a command; \? lists them");
        match command.trim_end_matches(';').parse().map_err(|()| unknown())? {
            Command::Quit => return Err(Stop::Quit),
            Command::Help => println!("{HELP}"),
            Command::ListTables => self.run_statement("SHOW TABLES").await?,
            Command::DescribeTableStmt(table) => self.run_statement(&format!("DESCRIBE {table}")).await?,
            Command::ListFunctions => {
                let sql = "SELECT DISTINCT routine_name AS name FROM information_schema.routines ORDER BY name";
                self.run_printing(sql, self.printer.uncut()).await?;
            }
            Command::SearchFunctions(name) => {
                let name = name.trim().to_lowercase().replace('\'', "''");
                let columns = "DISTINCT syntax_example AS syntax, description";
                let sql = format!("SELECT {columns} FROM information_schema.routines WHERE routine_name = '{name}'");
                self.run_statement(&sql).await?;
            }
            Command::Include(Some(file)) => self.run_file(Path::new(file.trim())).await?,
            Command::QuietMode(Some(quiet)) => self.printer.quiet = quiet,
            Command::QuietMode(None) => println!("Quiet mode is {}.", if self.printer.quiet { "on" } else { "off" }),
            Command::OutputFormat(None) => println!("Output format is {:?}.", self.printer.format),
            Command::OutputFormat(Some(setting)) => {
                let name = setting.strip_prefix("format ").ok_or_else(unknown)?;
                self.printer.format = parse_format(name.trim()).map_err(DataFusionError::Configuration)?;
            }
            Command::Include(None) | Command::ObjectStoreProfileMode(_) => Err(unknown())?,
        }
        Ok(())
    }
}
