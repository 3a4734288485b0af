//! Our side of the benchmark. `benches/run.py` drives it, and it also runs alone:
//!
//! ```text
//! cargo bench --bench superfile -- load --input text.parquet --table /tmp/docs --text body
//! cargo bench --bench superfile -- text --table /tmp/docs --queries queries-1.json --jobs top10
//! ```
//!
//! Each measurement is one line of JSON on standard output, and a short summary on standard error.

mod args;
mod load;
mod measure;
mod text;

use args::Args;

type Result<T> = std::result::Result<T, Box<dyn std::error::Error + Send + Sync>>;

#[tokio::main]
async fn main() -> Result<()> {
    let args = Args::from_command_line()?;
    match args.command() {
        "load" => load::run(&args).await,
        "text" => text::run(&args).await,
        "" => {
            eprintln!("`python3 benches/run.py` runs the benchmark");
            Ok(())
        }
        other => Err(format!("this build has no command '{other}'").into()),
    }
}
