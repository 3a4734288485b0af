//! datafusion-cli's own loop, with superfile tables, search and changes in it.
//!
//! Run it with `cargo run --example datafusion_cli_loop`, or give it statements as arguments.

use std::sync::Arc;

use datafusion::error::{DataFusionError, Result};
use datafusion::prelude::{SessionConfig, SessionContext};
use datafusion_cli::exec::{exec_from_commands, exec_from_repl};
use datafusion_cli::object_storage::instrumented::InstrumentedObjectStoreRegistry;
use datafusion_cli::print_format::PrintFormat;
use datafusion_cli::print_options::{MaxRows, PrintOptions};

#[tokio::main]
async fn main() -> Result<()> {
    let session =
        SessionContext::new_with_config(SessionConfig::new().with_information_schema(true)).enable_url_table();
    datafusion_superfile::register(&session)?;

    let mut options = PrintOptions {
        format: PrintFormat::Table,
        quiet: false,
        maxrows: MaxRows::Limited(40),
        color: true,
        instrumented_registry: Arc::new(InstrumentedObjectStoreRegistry::new()),
    };
    let statements: Vec<String> = std::env::args().skip(1).collect();
    if statements.is_empty() {
        exec_from_repl(&session, &mut options).await.map_err(|error| DataFusionError::External(error.into()))
    } else {
        exec_from_commands(&session, statements, &options).await
    }
}
