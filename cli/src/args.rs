//! The command line, and the session that it describes.

use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::sync::Arc;

use clap::{Parser, Subcommand};
use datafusion::common::format::ExplainFormat;
use datafusion::config::ConfigOptions;
use datafusion::error::Result;
use datafusion::execution::memory_pool::{FairSpillPool, GreedyMemoryPool, MemoryPool, TrackConsumersPool};
use datafusion::execution::runtime_env::RuntimeEnvBuilder;
use datafusion::prelude::{SessionConfig, SessionContext};
use datafusion_cli::functions::ParquetMetadataFunc;
use datafusion_cli::pool_type::PoolType;
use datafusion_cli::print_format::PrintFormat;
use datafusion_cli::print_options::MaxRows;
use datafusion_superfile::SuperfileContext;

use crate::inspect::Inspect;
use crate::load::Load;
use crate::output::{Printer, parse_format};
use crate::search::Search;

/// SQL, text search and vector search over Parquet files that hold their own indexes.
///
/// With no command, this is a SQL shell.
#[derive(Debug, Parser)]
#[command(name = "superfile", version, args_conflicts_with_subcommands = true)]
pub struct Args {
    #[command(subcommand)]
    pub task: Option<Task>,

    /// Run these statements, then exit
    #[arg(short, long, num_args = 1.., value_name = "SQL")]
    pub command: Vec<String>,

    /// Run the statements in these files (before those of -c), then exit
    #[arg(short, long, num_args = 1..)]
    pub file: Vec<PathBuf>,

    /// Run these files first, in place of ~/.superfilerc
    #[arg(short, long, num_args = 0.., value_name = "FILE")]
    rc: Option<Vec<PathBuf>>,

    /// table, csv, tsv, json or ndjson
    #[arg(long, default_value = "table", value_parser = parse_format)]
    format: PrintFormat,

    /// The most rows that the table format shows, or inf; other formats show all
    #[arg(long, default_value = "40")]
    maxrows: MaxRows,

    /// Print results only
    #[arg(short, long)]
    quiet: bool,

    /// Highlight SQL as it is typed
    #[arg(long)]
    pub color: bool,

    /// The directory that relative paths start from
    #[arg(short = 'p', long, value_name = "DIRECTORY")]
    pub data_path: Option<PathBuf>,

    /// Run searches, scans and loads on the cluster whose scheduler is at HOST:PORT
    #[arg(long, value_name = "URL")]
    pub cluster: Option<String>,

    /// Rows in each batch
    #[arg(short, long, value_name = "ROWS")]
    batch_size: Option<NonZeroUsize>,

    /// The memory that query operators may use, such as 10g
    #[arg(short, long, value_parser = parse_size, value_name = "SIZE")]
    memory_limit: Option<usize>,

    /// How operators share the memory limit: greedy or fair
    #[arg(long, default_value = "greedy", value_name = "TYPE")]
    mem_pool_type: PoolType,

    /// How many of the largest users of memory to name when it runs out
    #[arg(long, default_value = "3", value_name = "COUNT")]
    top_memory_consumers: usize,

    /// The disk space that queries may spill to, such as 10g
    #[arg(short, long, value_parser = parse_size, value_name = "SIZE")]
    disk_limit: Option<usize>,
}

#[derive(Debug, Subcommand)]
pub enum Task {
    /// Load Parquet, CSV, TSV or JSON Lines files into a table, creating it if need be
    Load(Box<Load>),
    /// Show the rows that best match some words
    Search(Search),
    /// Show the columns and indexes of a table or a file, and where its bytes go
    Inspect(Inspect),
}

impl Args {
    pub fn reads_stdin(&self) -> bool {
        self.command.is_empty() && self.file.is_empty()
    }

    /// `-c` and `-f` ignore the user's own startup file, so that a script runs alike for everyone.
    pub fn startup_files(&self) -> Vec<PathBuf> {
        self.rc.clone().unwrap_or_else(|| {
            let default = std::env::home_dir().map(|home| home.join(".superfilerc"));
            default.filter(|file| self.reads_stdin() && file.is_file()).into_iter().collect()
        })
    }

    pub fn printer(&self) -> Printer {
        Printer { format: self.format, max_rows: self.maxrows, quiet: self.quiet }
    }

    pub fn context(&self) -> Result<SuperfileContext> {
        let mut runtime = RuntimeEnvBuilder::new();
        if let Some(bytes) = self.memory_limit {
            runtime = runtime.with_memory_pool(match self.mem_pool_type {
                PoolType::Greedy => self.tracked(GreedyMemoryPool::new(bytes)),
                PoolType::Fair => self.tracked(FairSpillPool::new(bytes)),
            });
        }
        if let Some(bytes) = self.disk_limit {
            runtime = runtime.with_max_temp_directory_size(bytes as u64);
        }
        let session = SessionContext::new_with_config_rt(self.config()?, runtime.build_arc()?);
        session.register_udtf("parquet_metadata", Arc::new(ParquetMetadataFunc {}));
        SuperfileContext::from_session(session)
    }

    fn tracked(&self, pool: impl MemoryPool + 'static) -> Arc<dyn MemoryPool> {
        match NonZeroUsize::new(self.top_memory_consumers) {
            Some(count) => Arc::new(TrackConsumersPool::new(pool, count)),
            None => Arc::new(pool),
        }
    }

    /// DataFusion's settings from the environment, over the shell's defaults.
    fn config(&self) -> Result<SessionConfig> {
        let unset = |variable| std::env::var_os(variable).is_none();
        let mut options = ConfigOptions::from_env()?;
        if unset("DATAFUSION_EXPLAIN_FORMAT") {
            options.explain.format = ExplainFormat::Tree;
        }
        if unset("DATAFUSION_FORMAT_NULL") {
            options.format.null = "NULL".into();
        }
        if unset("DATAFUSION_CATALOG_NEWLINES_IN_VALUES") {
            options.catalog.newlines_in_values = true;
        }
        let config = SessionConfig::from(options).with_information_schema(true);
        Ok(match self.batch_size {
            Some(rows) => config.with_batch_size(rows.get()),
            None => config,
        })
    }
}

/// Bytes, or a number with a binary unit: `512m`, `1.5GB`.
fn parse_size(text: &str) -> Result<usize, String> {
    let upper = text.to_ascii_uppercase();
    let size = upper.strip_suffix('B').unwrap_or(&upper);
    let (number, shift) = ['K', 'M', 'G', 'T']
        .into_iter()
        .zip([10, 20, 30, 40])
        .find_map(|(unit, shift)| Some((size.strip_suffix(unit)?, shift)))
        .unwrap_or((size, 0));
    match number.parse::<f64>() {
        Ok(number) if number.is_finite() && number >= 0.0 => Ok((number * (1u64 << shift) as f64) as usize),
        _ => Err("expected a size such as 512m or 10g".into()),
    }
}
