//! Printing results.

use std::io::{self, Write};

use anyhow::Result;
use serde::Serialize;

#[derive(Clone, Copy, Default, PartialEq, Eq, clap::ValueEnum)]
enum Format {
    #[default]
    Text,
    Json,
}

#[derive(Clone, Copy, clap::Args)]
pub struct Output {
    /// How to print the result
    #[arg(short, long, value_enum, default_value_t)]
    output: Format,
}

impl Output {
    /// Prints `result` as JSON, or else `lines`. A reader that has left is no error.
    pub fn print(self, result: &impl Serialize, lines: &[String]) -> Result<()> {
        let text = match self.output {
            Format::Json => serde_json::to_string_pretty(result)? + "\n",
            Format::Text => lines.iter().map(|line| printable(line) + "\n").collect(),
        };
        match io::stdout().write_all(text.as_bytes()) {
            Err(error) if error.kind() != io::ErrorKind::BrokenPipe => Err(error.into()),
            _ => Ok(()),
        }
    }
}

/// Names come from users, and must not drive the terminal.
pub fn printable(line: &str) -> String {
    let shown =
        |c: char| if c.is_control() { c.escape_default().collect() } else { String::from(c) };
    line.chars().map(shown).collect()
}
