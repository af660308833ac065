//! Printing results.

use std::io::{self, BufWriter, Write};

use anyhow::Result;
use serde::Serialize;

use plimsoll_core::text::escape_control_chars;

/// A longer cell pushes its own row out, and not all the others.
const MAX_COLUMN_WIDTH: usize = 70;
const LINE_WIDTH: usize = 100;

#[derive(Clone, Copy, Default, PartialEq, Eq, clap::ValueEnum)]
pub(crate) enum Format {
    #[default]
    Text,
    Json,
}

#[derive(Clone, Copy, clap::Args)]
pub(crate) struct Output {
    /// How to print the result
    #[arg(short, long, value_enum, default_value_t)]
    output: Format,
}

impl Output {
    pub(crate) fn is_json(self) -> bool {
        self.output == Format::Json
    }

    /// Prints `result` as JSON, or else `lines`.
    pub(crate) fn print(self, result: &impl Serialize, lines: &[String]) -> Result<()> {
        match self.output {
            Format::Json => Self::print_json(result),
            Format::Text => Self::print_lines(lines),
        }
    }

    pub(crate) fn print_json(result: &impl Serialize) -> Result<()> {
        let mut out = BufWriter::new(io::stdout().lock());
        let written = serde_json::to_writer_pretty(&mut out, result).map_err(io::Error::from);
        unless_left(
            written
                .and_then(|()| writeln!(out))
                .and_then(|()| out.flush()),
        )
    }

    pub(crate) fn print_lines(lines: &[String]) -> Result<()> {
        write(
            &lines
                .iter()
                .map(|line| escape_control_chars(line) + "\n")
                .collect::<String>(),
        )
    }
}

pub(crate) fn write(text: &str) -> Result<()> {
    unless_left(io::stdout().write_all(text.as_bytes()))
}

/// A reader that has left is no error.
fn unless_left(written: io::Result<()>) -> Result<()> {
    match written {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => Err(error.into()),
        _ => Ok(()),
    }
}

/// Long text as lines, all but the first indented.
pub(crate) fn wrapped(text: &str, indent: usize) -> Vec<String> {
    let indent = " ".repeat(indent);
    let options = textwrap::Options::new(LINE_WIDTH)
        .subsequent_indent(&indent)
        .break_words(false);
    let options = options.word_splitter(textwrap::WordSplitter::NoHyphenation);
    textwrap::wrap(&escape_control_chars(text), options)
        .into_iter()
        .map(Into::into)
        .collect()
}

/// Lines with aligned columns.
pub(crate) fn table(header: &str, rows: impl IntoIterator<Item = Vec<String>>) -> Vec<String> {
    let header = header.split(' ').map(Into::into).collect();
    let rows: Vec<Vec<_>> = [header].into_iter().chain(rows).collect();
    let width = |column: usize| {
        rows.iter()
            .filter_map(|row| Some(escape_control_chars(row.get(column)?).chars().count()))
            .max()
    };
    let widths: Vec<_> = (0..)
        .map_while(width)
        .map(|width| width.min(MAX_COLUMN_WIDTH))
        .collect();
    let line = |row: &Vec<String>| {
        let cells = row
            .iter()
            .zip(&widths)
            .map(|(cell, width)| format!("{:width$}  ", escape_control_chars(cell)));
        cells.collect::<String>().trim_end().into()
    };
    rows.iter().map(line).collect()
}
