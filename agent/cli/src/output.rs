//! Prints a command's result on standard output, as text or as JSON.
//!
//! Much of the text comes from the cluster or from the user's files. Its control characters are
//! escaped, so that it cannot add a line or a column, or drive the terminal.

use std::io::{self, BufWriter, Write};

use anyhow::Result;
use plimsoll_core::text::escape_control_chars;
use serde::Serialize;
use tabwriter::TabWriter;

/// The widest that a table's column gets. A longer cell pushes only its own row out of line.
const MAX_COLUMN_WIDTH: usize = 70;
/// The number of spaces between two columns.
const COLUMN_GAP: usize = 2;
/// The width at which prose is wrapped.
const LINE_WIDTH: usize = 100;

/// The format of a result or of the log.
#[derive(Clone, Copy, Default, PartialEq, Eq, clap::ValueEnum)]
pub(crate) enum Format {
    #[default]
    Text,
    Json,
}

/// The `--output` flag, which most commands share.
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

    /// Prints `result` if JSON was asked for, and otherwise `lines`.
    pub(crate) fn print(self, result: &impl Serialize, lines: &[String]) -> Result<()> {
        match self.output {
            Format::Json => Self::print_json(result),
            Format::Text => Self::print_lines(lines),
        }
    }

    pub(crate) fn print_json(result: &impl Serialize) -> Result<()> {
        ignore_broken_pipe(write_json(result))
    }

    pub(crate) fn print_lines(lines: &[String]) -> Result<()> {
        let mut text = String::new();
        for line in lines {
            text.push_str(&escape_control_chars(line));
            text.push('\n');
        }
        write_unescaped(&text)
    }
}

fn write_json(result: &impl Serialize) -> io::Result<()> {
    let mut stdout = BufWriter::new(io::stdout().lock());
    serde_json::to_writer_pretty(&mut stdout, result)?;
    writeln!(stdout)?;
    stdout.flush()
}

/// Prints text as it is. The caller must have escaped whatever is not its own.
pub(crate) fn write_unescaped(text: &str) -> Result<()> {
    ignore_broken_pipe(io::stdout().write_all(text.as_bytes()))
}

/// Treats a reader that has closed the pipe, as `head` does, as a success.
fn ignore_broken_pipe(result: io::Result<()>) -> Result<()> {
    match result {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => Err(error.into()),
        _ => Ok(()),
    }
}

/// Wraps prose into lines, and indents all but the first. Words are never split.
pub(crate) fn wrapped(text: &str, indent: usize) -> Vec<String> {
    let indent = " ".repeat(indent);
    let options = textwrap::Options::new(LINE_WIDTH)
        .subsequent_indent(&indent)
        .break_words(false)
        .word_splitter(textwrap::WordSplitter::NoHyphenation);

    let text = escape_control_chars(text);
    let lines = textwrap::wrap(&text, options);
    lines.into_iter().map(Into::into).collect()
}

/// Joins blocks of lines, with a blank line between each two. Empty blocks are left out.
pub(crate) fn join_paragraphs(paragraphs: impl IntoIterator<Item = Vec<String>>) -> Vec<String> {
    let paragraphs: Vec<_> = paragraphs
        .into_iter()
        .filter(|lines| !lines.is_empty())
        .collect();
    paragraphs.join(&String::new())
}

/// Lays rows out in aligned columns. `header` holds the columns' titles, separated by spaces.
pub(crate) fn table(header: &str, rows: impl IntoIterator<Item = Vec<String>>) -> Vec<String> {
    let mut escaped_rows: Vec<Vec<String>> = Vec::new();
    escaped_rows.push(header.split(' ').map(escape_control_chars).collect());
    for row in rows {
        escaped_rows.push(row.iter().map(|cell| escape_control_chars(cell)).collect());
    }

    // Writing to memory cannot fail.
    let aligned = align_clipped_cells(&escaped_rows).unwrap_or_default();

    aligned
        .lines()
        .zip(&escaped_rows)
        .map(|(line, row)| restore_clipped_cells(line, row))
        .collect()
}

/// Aligns the rows, with each cell clipped so that it cannot widen its column beyond the limit.
fn align_clipped_cells(rows: &[Vec<String>]) -> Result<String> {
    let columns = rows.iter().map(Vec::len).max().unwrap_or(0);

    let mut writer = TabWriter::new(Vec::new()).minwidth(0).padding(COLUMN_GAP);
    for row in rows {
        let mut cells: Vec<&str> = row.iter().map(|cell| clip(cell)).collect();
        // A short row would end a column, and the rows below it would be aligned anew.
        cells.resize(columns, "");
        writeln!(writer, "{}", cells.join("\t"))?;
    }

    Ok(String::from_utf8(writer.into_inner()?)?)
}

/// Puts the row's whole cells in place of the clipped ones in its aligned line.
fn restore_clipped_cells(aligned_line: &str, row: &[String]) -> String {
    let mut line = String::new();
    let mut rest = aligned_line;
    for cell in row {
        if let Some((padding, after_cell)) = rest.split_once(clip(cell)) {
            line.push_str(padding);
            line.push_str(cell);
            rest = after_cell;
        }
    }
    line.trim_end().to_owned()
}

fn clip(cell: &str) -> &str {
    match cell.char_indices().nth(MAX_COLUMN_WIDTH) {
        Some((end, _)) => &cell[..end],
        None => cell,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn row(cells: &[&str]) -> Vec<String> {
        cells.iter().map(ToString::to_string).collect()
    }

    #[test]
    fn columns_stay_aligned_past_empty_cells_and_short_rows() {
        let rows = [row(&["1", "", "x"]), row(&["2"]), row(&["3", "long", ""])];

        let lines = table("# B C", rows);

        assert_eq!(lines, ["#  B     C", "1        x", "2", "3  long"]);
    }

    #[test]
    fn a_cell_cannot_add_a_column_or_a_line() {
        let lines = table("A B", [row(&["a\tb\nc", "d"])]);

        assert_eq!(lines, ["A        B", r"a\tb\nc  d"]);
    }

    #[test]
    fn a_long_cell_is_whole_and_pushes_only_its_own_row() {
        let long = "é".repeat(MAX_COLUMN_WIDTH + 5);

        let lines = table("A B", [row(&[&long, "b"])]);

        let header = format!("{:MAX_COLUMN_WIDTH$}  B", "A");
        assert_eq!(lines, [header, format!("{long}  b")]);
    }
}
