//! Makes text from files safe to show on a terminal.

use datafusion::error::DataFusionError;
use indicatif::HumanCount;

/// Whether a terminal would act on this character, or reorder the text around it.
fn is_command(mark: char) -> bool {
    mark.is_control() || matches!(mark, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// The text on one line, with nothing in it that a terminal obeys.
pub fn inert(text: &str) -> String {
    let shown = |mark: char| match mark {
        '\t' | '\n' | '\r' | '\u{2028}' | '\u{2029}' => ' ',
        _ if is_command(mark) => char::REPLACEMENT_CHARACTER,
        _ => mark,
    };
    text.chars().map(shown).collect()
}

/// The same for text of several lines.
pub fn inert_lines(text: &str) -> String {
    text.split('\n').map(inert).collect::<Vec<_>>().join("\n")
}

/// An error's message, which may quote a file. The prefixes that tell a user nothing are left out.
pub fn describe(error: &DataFusionError) -> String {
    match error {
        // One word is the name of the optimizer's rule that met the error.
        DataFusionError::Context(context, cause) if !context.contains(' ') => describe(cause),
        DataFusionError::Context(context, cause) => format!("{}: {}", inert_lines(context), describe(cause)),
        DataFusionError::Diagnostic(_, cause) => describe(cause),
        DataFusionError::Shared(cause) => describe(cause),
        DataFusionError::Execution(message) | DataFusionError::Plan(message) => inert_lines(message),
        DataFusionError::External(cause) => inert_lines(&cause.to_string()),
        DataFusionError::SQL(cause, _) => inert_lines(&cause.to_string()),
        other => inert_lines(&other.to_string()),
    }
}

/// `1 row`, `1,200 rows`.
pub fn counted(count: u64, noun: &str) -> String {
    format!("{} {noun}{}", HumanCount(count), if count == 1 { "" } else { "s" })
}
