//! Reads a CSV file a row at a time, as spreadsheets and dashboards save it.
//!
//! Traces and price lists are read through [`CsvFile`]. The caller looks up its columns by name,
//! and then visits the rows. Title rows and blank rows are skipped.

mod decimal;
mod dialect;
mod row;
#[cfg(test)]
mod tests;

use std::io::{Cursor, Read, Take};

use anyhow::{Context, Result, ensure};
use csv::{ErrorKind, Reader, StringRecord};
use plimsoll_core::text::quote_excerpt;

use super::data_file::DataFile;
pub(crate) use decimal::DecimalMark;
use dialect::{CsvDialect, LineEnd, column_name, is_blank};
pub(crate) use row::{Column, Row};

const MAX_ROW_BYTES: u64 = 1 << 20;
const MAX_ROWS: u64 = 60_000_000;
const MAX_COLUMNS: usize = 256;

/// An open CSV file whose header has been read.
pub(crate) struct CsvFile<'a> {
    origin: String,
    /// The parser. Its byte limit is renewed for each row, so no row can fill the memory.
    reader: Reader<Take<Box<dyn Read + 'a>>>,
    line_end: LineEnd,
    decimal_mark: DecimalMark,
    header: Vec<String>,
    /// The cells of the row that was read last.
    cells: StringRecord,
}

impl<'a> CsvFile<'a> {
    /// Reads `file` up to its header, which is the first row with the most of `known_names`.
    pub(crate) fn new(file: DataFile<'a>, known_names: &[&str]) -> Result<Self> {
        ensure!(
            !file.head.trim().is_empty(),
            "{}: is empty; it needs a header and rows",
            file.origin
        );
        let dialect = CsvDialect::detect(&file.head, known_names);

        // Line numbers are right only if the last row has a line end too.
        let final_line_end = Cursor::new([dialect.line_end.byte()]);
        let stream: Box<dyn Read> = Box::new(file.stream.chain(final_line_end));
        let limited_stream = stream.take(MAX_ROW_BYTES);
        let mut csv = Self {
            origin: file.origin,
            reader: dialect.reader_builder().from_reader(limited_stream),
            line_end: dialect.line_end,
            decimal_mark: dialect.decimal_mark(&file.head),
            header: Vec::new(),
            cells: StringRecord::new(),
        };

        for _ in 0..dialect.title_rows {
            csv.read_row()?;
        }
        csv.read_row()?;
        csv.header = csv.cells.iter().map(column_name).collect();
        Ok(csv)
    }

    /// Returns the columns' names in lower case, with `_` for each space or hyphen.
    pub(crate) fn header(&self) -> &[String] {
        &self.header
    }

    /// Finds the column that has one of `names`. Two such columns are an error.
    pub(crate) fn optional(&self, names: &[&str]) -> Result<Option<Column>> {
        let origin = &self.origin;
        ensure!(
            self.header.len() <= MAX_COLUMNS,
            "{origin}: has more than the limit of {MAX_COLUMNS} columns"
        );

        let mut matching =
            (0..self.header.len()).filter(|index| names.contains(&self.header[*index].as_str()));
        let first = matching.next();
        ensure!(
            matching.next().is_none(),
            "{origin}: has two columns for {}; remove one",
            names.join(" or ")
        );
        Ok(first.map(|index| Column { index }))
    }

    /// Finds the column that has the earliest of `names`. The file may have the others too.
    pub(crate) fn preferred(&self, names: &[&str]) -> Result<Option<Column>> {
        for name in names {
            if let Some(column) = self.optional(&[name])? {
                return Ok(Some(column));
            }
        }
        Ok(None)
    }

    /// Finds the column that has one of `names`. The file must have exactly one.
    pub(crate) fn required(&self, names: &[&str]) -> Result<Column> {
        self.optional(names)?.with_context(|| {
            format!(
                "{}: has no column {}; the row read as the header is {}",
                self.origin,
                names.join(" or "),
                quote_excerpt(&self.header.join(","))
            )
        })
    }

    /// Calls `visit` with each row under the header. The file must have at least one.
    pub(crate) fn each_row(&mut self, mut visit: impl FnMut(&Row) -> Result<()>) -> Result<()> {
        let mut has_rows = false;
        while self.read_row()? {
            let row = self.current_row();
            row.check_width()?;
            visit(&row)?;
            has_rows = true;
        }

        ensure!(has_rows, "{}: has no rows under its header", self.origin);
        Ok(())
    }

    /// Reads the next row that is not blank. Returns false at the end of the file.
    fn read_row(&mut self) -> Result<bool> {
        loop {
            let has_row = self.read_record()?;
            if !has_row || !is_blank(&self.cells) {
                return Ok(has_row);
            }
        }
    }

    /// Reads the next row, which may be blank. Returns false at the end of the file.
    fn read_record(&mut self) -> Result<bool> {
        self.reader.get_mut().set_limit(MAX_ROW_BYTES);
        let result = self.reader.read_record(&mut self.cells);
        let row = self.current_row();

        // The parser takes the byte limit for the end of the file, and reports no error.
        if self.reader.get_ref().limit() == 0 {
            let problem =
                "is longer than the limit of 1 MiB; look for a quote that is never closed";
            return Err(row.error(problem));
        }
        if self.reader.position().record() > MAX_ROWS {
            let problem = format!("is past the limit of {MAX_ROWS} rows; split the file");
            return Err(row.error(problem));
        }

        result.map_err(|error| match error.kind() {
            ErrorKind::Utf8 { .. } => row.error("is not UTF-8; save the file as CSV in UTF-8"),
            _ => row.error(format!("cannot be read: {error}")),
        })
    }

    /// Returns the row that was read last.
    fn current_row(&self) -> Row<'_> {
        let position = self.reader.position();
        let line = match self.line_end {
            // The parser has already passed the row's line end.
            LineEnd::LineFeed => position.line().saturating_sub(1).max(1),
            // The parser counts only line feeds as lines.
            LineEnd::CarriageReturn => position.record(),
        };

        Row {
            origin: &self.origin,
            line,
            decimal_mark: self.decimal_mark,
            header: &self.header,
            cells: &self.cells,
        }
    }
}
