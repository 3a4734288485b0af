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

use crate::shell::{Shell, Stop, command_in, has_backslash_escapes};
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

/// Whether the input has a storage option, or a URL with a password or a query, and so must stay out of the history.
fn may_hold_credentials(input: &str) -> bool {
    let input = input.to_ascii_lowercase();
    let words = ["aws", "gcp", "google", "azure", "secret", "token", "access_key", "account_key"];
    (input.contains("option") && words.iter().any(|word| input.contains(word)))
        || input.split('\'').any(|text| text.contains("://") && text.contains(['@', '?']))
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
        let complete = command_in(input).is_some() || splitter.is_idle();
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

#[cfg(test)]
mod tests {
    use super::may_hold_credentials;

    #[test]
    fn credentials_stay_out_of_the_history() {
        assert!(may_hold_credentials("COPY t TO 's3://b/t' OPTIONS ('aws.secret_access_key' 'x')"));
        assert!(may_hold_credentials("SELECT * FROM 's3://key:password@b/t'"));
        assert!(may_hold_credentials("SELECT * FROM 'az://b/t?sig=x'"));
        assert!(!may_hold_credentials("COPY t TO 's3://b/t' OPTIONS ('superfile.primary_key' 'id')"));
    }
}
