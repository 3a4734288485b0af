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

/// An error's message, which may quote a file. The prefixes that tell a user nothing are left out.
pub fn describe(error: &DataFusionError) -> String {
    let message = match error {
        DataFusionError::Execution(message) => message.clone(),
        DataFusionError::External(cause) => cause.to_string(),
        other => other.to_string(),
    };
    message.lines().map(inert).collect::<Vec<_>>().join("\n")
}

/// `1 row`, `1,200 rows`.
pub fn counted(count: u64, noun: &str) -> String {
    format!("{} {noun}{}", HumanCount(count), if count == 1 { "" } else { "s" })
}
