//! Our side of the benchmark. `benches/run.py` drives it, and it also runs alone:
//!
//! ```text
//! cargo bench --bench superfile -- load --input text.parquet --table data/docs --text body
//! cargo bench --bench superfile -- text --table data/docs --queries queries-1.json --jobs top10
//! ```
//!
//! Each measurement is one line of JSON on standard output, and a short summary on standard error.

mod args;
mod changes;
#[cfg(feature = "sql")]
mod features;
mod hybrid;
mod load;
mod measure;
mod remote;
#[cfg(feature = "sql")]
mod soak;
#[cfg(feature = "sql")]
mod sql;
mod take;
mod text;
mod vector;

use args::Args;
use datafusion_superfile::{Location, Table};

type Result<T> = std::result::Result<T, Box<dyn std::error::Error + Send + Sync>>;

// Apart from the rest of `Args`, which the Tantivy peer shares.
impl Args {
    fn location(&self) -> Result<Location> {
        Ok(Location::new(self.required("table")?))
    }

    async fn table(&self) -> Result<Table> {
        Ok(Table::open(self.location()?).await?)
    }
}

#[tokio::main]
async fn main() -> Result<()> {
    let args = Args::from_command_line()?;
    match args.command() {
        "load" => load::run(&args).await,
        "text" => text::run(&args).await,
        "vector" => vector::run(&args).await,
        "take" => take::run(&args).await,
        "hybrid" => hybrid::run(&args).await,
        "changes" => changes::one_row(&args).await,
        "delete-tenth" => changes::delete_tenth(&args).await,
        "optimize" => changes::optimize(&args).await,
        "history" => changes::history(&args).await,
        "remote" => remote::steps(&args).await,
        "small-cache" => remote::small_cache(&args).await,
        #[cfg(feature = "sql")]
        "sql" => sql::run(&args).await,
        #[cfg(feature = "sql")]
        "features" => features::run(&args).await,
        #[cfg(feature = "sql")]
        "scan" => sql::scan(&args).await,
        #[cfg(feature = "sql")]
        "soak" => soak::run(&args).await,
        "" => {
            eprintln!("`python3 benches/run.py` runs the benchmark");
            Ok(())
        }
        other => Err(format!("this build has no command '{other}'").into()),
    }
}
