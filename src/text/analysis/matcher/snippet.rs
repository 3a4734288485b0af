//! Chooses the passage of a row that best shows why it matched, and writes it as HTML.

use std::cmp::Reverse;
use std::ops::Range;

use hashbrown::HashMap;

use crate::text::analysis::TextColumn;
use crate::text::analysis::characters::{Class, character};

/// A token to show in bold.
pub(super) struct Highlight {
    pub(super) item: usize,
    pub(super) span: Range<usize>,
    /// Which of the query's words it is.
    pub(super) slot: usize,
}

/// At most `max_chars` characters from one of a row's items.
pub(super) fn snippet(
    column: &TextColumn<'_>,
    items: Range<usize>,
    mut highlights: Vec<Highlight>,
    max_chars: usize,
) -> String {
    highlights.sort_unstable_by_key(|highlight| (highlight.item, highlight.span.start, highlight.span.end));
    let candidates = highlights.chunk_by(|a, b| a.item == b.item).map(|highlights| {
        let text = column.item(highlights[0].item).unwrap_or_default();
        let (merit, core) = densest(text, highlights, max_chars);
        (merit, text, core, highlights)
    });
    let (text, core, highlights) = match candidates.min_by_key(|(merit, ..)| Reverse(*merit)) {
        Some((_, text, core, highlights)) => (text, core, highlights),
        None => (items.filter_map(|item| column.item(item)).find(|text| !text.is_empty()).unwrap_or(""), 0..0, &[][..]),
    };
    to_html(text, widen(text, core, max_chars), highlights)
}

/// The first stretch of at most `max_chars` with the most different words and then the most matches,
/// with those two counts. A single match may be longer.
fn densest(text: &str, highlights: &[Highlight], max_chars: usize) -> ((usize, usize), Range<usize>) {
    let mut counted = (0, 0);
    let in_chars = highlights.iter().map(|Highlight { span, .. }| {
        counted = (span.start, counted.1 + text[counted.0..span.start].chars().count());
        counted.1..counted.1 + text[span.clone()].chars().count()
    });
    let in_chars: Vec<_> = in_chars.collect();

    let mut best = ((0, 0), 0..0);
    let mut counts = HashMap::<usize, usize>::new();
    let (mut first, mut words) = (0, 0);
    for (last, highlight) in highlights.iter().enumerate() {
        let count = counts.entry(highlight.slot).or_default();
        words += usize::from(*count == 0);
        *count += 1;
        while first < last && in_chars[last].end - in_chars[first].start > max_chars {
            let count = counts.entry(highlights[first].slot).or_default();
            *count -= 1;
            words -= usize::from(*count == 0);
            first += 1;
        }
        let merit = (words, last - first + 1);
        if merit > best.0 {
            best = (merit, highlights[first].span.start..highlight.span.end);
        }
    }
    best
}

/// Grows `core` on both sides, or cuts it, to `max_chars`, and then drops broken words at the edges.
fn widen(text: &str, core: Range<usize>, max_chars: usize) -> Range<usize> {
    let forward = |from: usize, chars| text[from..].char_indices().nth(chars).map_or(text.len(), |(at, _)| from + at);
    let Some(spare) = max_chars.checked_sub(text[core.clone()].chars().count()) else {
        return core.start..forward(core.start, max_chars);
    };
    let after = text[core.end..].chars().take(spare - spare / 2).count();
    let earliest = text[..core.start].char_indices().rev().take(spare - after).last().map_or(core.start, |(at, _)| at);
    let start = (earliest..core.start).find(|&at| is_break(text, at)).unwrap_or(core.start);
    let start = core.start - text[start..core.start].trim_start_matches(|c: char| start > 0 && c.is_whitespace()).len();

    let latest = forward(start, max_chars);
    // Part of a word is better than nothing at all.
    let end = (core.end.max(start + 1)..=latest).rfind(|&at| is_break(text, at)).unwrap_or(latest);
    start..core.end + text[core.end..end].trim_end_matches(|c: char| end < text.len() && c.is_whitespace()).len()
}

/// Whether a cut at this byte leaves every word, and every character with its marks, whole.
fn is_break(text: &str, at: usize) -> bool {
    let Some((before, after)) = text.split_at_checked(at) else { return false };
    let (Some(before), Some(after)) = (before.chars().next_back(), after.chars().next()) else { return true };
    match (character(before).class, character(after).class) {
        (_, Class::Mark) | (Class::Letter | Class::Mark, Class::Letter) => false,
        _ => before != '\u{200D}',
    }
}

fn to_html(text: &str, passage: Range<usize>, highlights: &[Highlight]) -> String {
    let clipped =
        highlights.iter().map(|Highlight { span, .. }| span.start.max(passage.start)..span.end.min(passage.end));
    let mut spans = clipped.filter(|span| !span.is_empty()).peekable();
    let mut html = String::with_capacity(passage.len() + 32);
    let mut written = passage.start;
    while let Some(mut bold) = spans.next() {
        while let Some(touching) = spans.next_if(|span| span.start <= bold.end) {
            bold.end = bold.end.max(touching.end);
        }
        escape(&text[written..bold.start], &mut html);
        written = bold.end;
        html.push_str("<b>");
        escape(&text[bold], &mut html);
        html.push_str("</b>");
    }
    escape(&text[written..passage.end], &mut html);
    html
}

fn escape(text: &str, html: &mut String) {
    for c in text.chars() {
        match c {
            '&' => html.push_str("&amp;"),
            '<' => html.push_str("&lt;"),
            '>' => html.push_str("&gt;"),
            '"' => html.push_str("&quot;"),
            '\'' => html.push_str("&#39;"),
            _ => html.push(c),
        }
    }
}
