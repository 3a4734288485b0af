//! The interactive loop.

use std::borrow::Cow;

use datafusion::config::Dialect;
use datafusion::error::DataFusionError;
use datafusion_cli::helper::CliHelper;
use rustyline::completion::{Completer, Pair};
use rustyline::error::ReadlineError;
use rustyline::highlight::{CmdKind, Highlighter};
use rustyline::hint::Hinter;
use rustyline::validate::{ValidationContext, ValidationResult, Validator};
use rustyline::{Context, Editor, Helper};

use crate::shell::{Shell, Stop, has_backslash_escapes};
use crate::splitter::Splitter;

/// Reads and runs statements until `\q` or Ctrl-D. A failed statement is reported, and the loop goes on.
pub async fn run(shell: &mut Shell, color: bool) -> Result<(), Stop> {
    let failed = |error: ReadlineError| DataFusionError::External(error.into());
    let mut editor = Editor::new().map_err(failed)?;
    let history = std::env::home_dir().map(|home| home.join(".superfile_history"));
    if let Some(history) = &history {
        // There is none on the first run, and the shell works without.
        editor.load_history(history).ok();
    }
    if !shell.is_quiet() {
        println!(r"superfile {}. End statements with a semicolon; \? lists commands.", env!("CARGO_PKG_VERSION"));
    }
    loop {
        let dialect = shell.dialect();
        editor.set_helper(Some(SqlHelper { stock: CliHelper::new(&dialect, color), dialect }));
        let input = match editor.readline("> ") {
            Ok(input) => input,
            Err(ReadlineError::Interrupted) => continue,
            Err(ReadlineError::Eof) => return Ok(()),
            Err(error) => Err(failed(error))?,
        };
        if !may_hold_credentials(&input) {
            editor.add_history_entry(input.trim()).map_err(failed)?;
            if let Some(history) = &history {
                editor.append_history(history).ok();
            }
        }
        match shell.run_script(input.as_bytes()).await {
            Ok(()) => {}
            Err(Stop::Quit) => return Ok(()),
            Err(Stop::Interrupted) => eprintln!("Cancelled."),
            Err(Stop::Failed(error)) => eprintln!("Error: {}", crate::terminal::describe(&error)),
        }
    }
}

/// Whether the input names a storage option, and so must stay out of the history file.
fn may_hold_credentials(input: &str) -> bool {
    let input = input.to_ascii_lowercase();
    input.contains("option") && ["aws", "gcp", "google", "azure", "secret"].iter().any(|word| input.contains(word))
}

/// datafusion-cli's completion and highlighting. Its validator would refuse the statements that we add.
struct SqlHelper {
    stock: CliHelper,
    dialect: Dialect,
}

impl Validator for SqlHelper {
    fn validate(&self, context: &mut ValidationContext<'_>) -> rustyline::Result<ValidationResult> {
        let input = context.input().trim_start();
        let mut splitter = Splitter::default();
        splitter.push(input, has_backslash_escapes(self.dialect));
        let complete = input.starts_with('\\') || splitter.is_idle();
        Ok(if complete { ValidationResult::Valid(None) } else { ValidationResult::Incomplete })
    }
}

impl Completer for SqlHelper {
    type Candidate = Pair;

    fn complete(&self, line: &str, position: usize, context: &Context<'_>) -> rustyline::Result<(usize, Vec<Pair>)> {
        self.stock.complete(line, position, context)
    }
}

impl Highlighter for SqlHelper {
    fn highlight<'l>(&self, line: &'l str, position: usize) -> Cow<'l, str> {
        self.stock.highlight(line, position)
    }

    fn highlight_char(&self, line: &str, position: usize, kind: CmdKind) -> bool {
        self.stock.highlight_char(line, position, kind)
    }
}

impl Hinter for SqlHelper {
    type Hint = String;
}

impl Helper for SqlHelper {}
