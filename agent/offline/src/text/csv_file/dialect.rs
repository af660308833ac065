//! Finds a CSV file's separator, line end and header row, by looking for known column names.
//!
//! The `csv-nose` crate goes by cell counts, and takes a title like `Prices,,,` for the header.

use std::cmp::Reverse;

use csv::{ReaderBuilder, StringRecord, Terminator};

use super::decimal::{DecimalMark, shows_decimal_comma};

/// The supported separators. The earlier one wins a tie.
const SEPARATORS: [u8; 4] = *b",;\t|";
/// How many rows may stand above the header, not counting blank ones.
const MAX_TITLE_ROWS: usize = 20;

/// The layout of one CSV file.
pub(super) struct CsvDialect {
    separator: u8,
    pub(super) line_end: LineEnd,
    /// The number of rows above the header, not counting blank ones.
    pub(super) title_rows: usize,
}

/// The character that ends a line.
#[derive(Clone, Copy)]
pub(super) enum LineEnd {
    /// LF or CRLF. The CR stays in the last cell, and is trimmed with other whitespace.
    LineFeed,
    /// CR alone.
    CarriageReturn,
}

impl LineEnd {
    pub(super) fn byte(self) -> u8 {
        match self {
            Self::LineFeed => b'\n',
            Self::CarriageReturn => b'\r',
        }
    }
}

/// How well a row would do as the header. The least value is the best, and the fields are in order
/// of importance.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct HeaderRank {
    known_columns: Reverse<usize>,
    /// A row with one cell is probably a title, or was split at the wrong separator.
    has_one_cell: bool,
    title_rows: usize,
    filled_cells: Reverse<usize>,
}

impl HeaderRank {
    fn of(cells: &StringRecord, title_rows: usize, known_names: &[&str]) -> Self {
        let known_columns = cells
            .iter()
            .filter(|cell| known_names.contains(&column_name(cell).as_str()))
            .count();
        let filled_cells = cells.iter().filter(|cell| !cell.trim().is_empty()).count();

        Self {
            known_columns: Reverse(known_columns),
            has_one_cell: filled_cells < 2,
            title_rows,
            filled_cells: Reverse(filled_cells),
        }
    }
}

impl CsvDialect {
    /// Finds the dialect of the file that begins with `head`. The header is the first row with the
    /// most of `known_names`, under any separator.
    pub(super) fn detect(head: &str, known_names: &[&str]) -> Self {
        let line_end = if head.contains('\r') && !head.contains('\n') {
            LineEnd::CarriageReturn
        } else {
            LineEnd::LineFeed
        };

        let mut candidates = Vec::new();
        for separator in SEPARATORS {
            let reader = reader_builder(separator, line_end).from_reader(head.as_bytes());
            let rows = reader.into_records().flatten().filter(|row| !is_blank(row));
            for (title_rows, row) in rows.take(MAX_TITLE_ROWS + 1).enumerate() {
                candidates.push((HeaderRank::of(&row, title_rows, known_names), separator));
            }
        }

        let best = candidates.iter().min_by_key(|(rank, _)| rank);
        Self {
            separator: best.map_or(b',', |(_, separator)| *separator),
            line_end,
            title_rows: best.map_or(0, |(rank, _)| rank.title_rows),
        }
    }

    /// Finds the decimal mark of the file that begins with `head`.
    pub(super) fn decimal_mark(&self, head: &str) -> DecimalMark {
        if self.separator == b',' {
            return DecimalMark::Point;
        }

        // The head may end in the middle of a number.
        let whole_lines = head.trim_end_matches(|letter| letter != '\n' && letter != '\r');
        let reader = self.reader_builder().from_reader(whole_lines.as_bytes());
        let mut rows = reader.into_records().flatten().skip(self.title_rows);
        if rows.any(|row| row.iter().any(shows_decimal_comma)) {
            DecimalMark::Comma
        } else {
            DecimalMark::Unknown
        }
    }

    /// Returns the settings that read every row of the file, including the titles and the header.
    pub(super) fn reader_builder(&self) -> ReaderBuilder {
        reader_builder(self.separator, self.line_end)
    }
}

fn reader_builder(separator: u8, line_end: LineEnd) -> ReaderBuilder {
    let mut builder = ReaderBuilder::new();
    builder
        .delimiter(separator)
        .terminator(Terminator::Any(line_end.byte()))
        .has_headers(false)
        .flexible(true);
    builder
}

/// Normalises a header cell to lower case, with `_` for each space or hyphen.
pub(super) fn column_name(cell: &str) -> String {
    cell.trim().to_lowercase().replace([' ', '-'], "_")
}

/// Whether every cell of the row is empty or whitespace.
pub(super) fn is_blank(cells: &StringRecord) -> bool {
    cells.as_slice().trim().is_empty()
}
