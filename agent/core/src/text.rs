//! Pieces of messages, and the decoding of text that people write.

use std::{borrow::Borrow, io::Read, time::Duration};

use encoding_rs_io::DecodeReaderBytesBuilder;

/// How much of a cell, a header or a reply an error repeats.
const QUOTED_CHARS: usize = 80;

/// As in "1 node" and "2 nodes".
pub fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

/// As in "a, b and 3 more".
pub fn some_of(names: &[impl Borrow<str>], most: usize) -> String {
    let (named, more) = names.split_at(names.len().min(most));
    let more = if more.is_empty() {
        String::new()
    } else {
        format!(" and {} more", more.len())
    };
    named.join(", ") + &more
}

/// Names come from users, and must neither drive the terminal nor forge a line.
pub fn printable(line: &str) -> String {
    let shown = |c: char| {
        if c.is_control() {
            c.escape_default().collect()
        } else {
            String::from(c)
        }
    };
    line.chars().map(shown).collect()
}

/// The start of someone else's text, in quotes and with its control characters escaped.
pub fn quoted(text: &str) -> String {
    format!("{:?}", text.chars().take(QUOTED_CHARS).collect::<String>())
}

/// Reads a flag's value, such as `90s` or `2d`. A day is 24 hours.
pub fn duration(text: &str) -> Result<Duration, &'static str> {
    let days = jiff::SpanRelativeTo::days_are_24_hours();
    let parsed = text
        .parse()
        .and_then(|span: jiff::Span| span.to_duration(days)?.try_into());
    parsed.map_err(|_| "write it like 90s, 30m or 2h")
}

/// Goes by a byte order mark, and passes all else through.
pub fn decoded(bytes: impl Read) -> impl Read {
    DecodeReaderBytesBuilder::new()
        .utf8_passthru(true)
        .strip_bom(true)
        .build(bytes)
}
