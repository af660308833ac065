//! Helpers that format parts of messages, and that parse or decode text from users.

use std::{borrow::Borrow, io::Read, time::Duration};

use encoding_rs_io::DecodeReaderBytesBuilder;

/// The most characters of a cell, a header or a reply that an error message repeats.
const EXCERPT_CHARS: usize = 80;

/// Formats a count with its noun, as in "1 node" and "2 nodes".
pub fn pluralize(count: usize, noun: &str) -> String {
    let suffix = if count == 1 { "" } else { "s" };
    format!("{count} {noun}{suffix}")
}

/// Lists at most `max_listed` names and counts the rest, as in "a, b and 3 more".
pub fn abbreviate_list(names: &[impl Borrow<str>], max_listed: usize) -> String {
    let (listed, omitted) = names.split_at(names.len().min(max_listed));

    let mut list = listed.join(", ");
    if !omitted.is_empty() {
        list += &format!(" and {} more", omitted.len());
    }
    list
}

/// Escapes the control characters in a line of output.
///
/// Names come from users, and must neither drive the terminal nor forge a line.
pub fn escape_control_chars(line: &str) -> String {
    let mut escaped = String::with_capacity(line.len());
    for character in line.chars() {
        if character.is_control() || is_layout_control(character) {
            escaped.extend(character.escape_default());
        } else {
            escaped.push(character);
        }
    }
    escaped
}

/// Whether the character ends a line, or changes the direction of the text after it.
fn is_layout_control(character: char) -> bool {
    matches!(
        character,
        '\u{61c}' | '\u{200e}' | '\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}'
    )
}

/// Returns the start of an untrusted text, in quotes and with its control characters escaped.
pub fn quote_excerpt(text: &str) -> String {
    let excerpt: String = text.chars().take(EXCERPT_CHARS).collect();
    format!("{excerpt:?}")
}

/// Parses a duration such as `90s` or `2d`, where a day is 24 hours. The error is a hint for the
/// user, so this function also serves as a flag's value parser.
pub fn parse_duration(text: &str) -> Result<Duration, &'static str> {
    const HINT: &str = "write it like 90s, 30m or 2h";

    let span: jiff::Span = text.parse().map_err(|_| HINT)?;
    let signed = span
        .to_duration(jiff::SpanRelativeTo::days_are_24_hours())
        .map_err(|_| HINT)?;
    Duration::try_from(signed).map_err(|_| HINT)
}

/// Converts a stream to UTF-8 if it starts with a byte order mark (BOM), and strips the mark. Any
/// other stream passes through unchanged.
pub fn decode_by_bom(bytes: impl Read) -> impl Read {
    DecodeReaderBytesBuilder::new()
        .utf8_passthru(true)
        .strip_bom(true)
        .build(bytes)
}
