//! Reads the cells of one CSV row as text or numbers, with errors that name the file, the line and
//! the column.

use std::fmt::Display;

use anyhow::{Result, anyhow};
use csv::StringRecord;
use plimsoll_core::text::quote_excerpt;

use super::decimal::DecimalMark;

/// The largest number that a cell may hold. No count or price comes near it, and sums of such
/// numbers stay exact.
const MAX_NUMBER: f64 = 1e12;

/// A column that was found in a CSV file's header.
#[derive(Clone, Copy)]
pub(crate) struct Column {
    pub(super) index: usize,
}

/// A row of a CSV file.
///
/// The methods that read a cell also take an `Option<Column>`, for a column that the file may lack.
/// They return `None` for a missing column and for an empty cell alike.
pub(crate) struct Row<'a> {
    pub(super) origin: &'a str,
    pub(super) line: u64,
    pub(crate) decimal_mark: DecimalMark,
    pub(super) header: &'a [String],
    pub(super) cells: &'a StringRecord,
}

impl Row<'_> {
    /// Returns a cell's text, without the whitespace around it.
    pub(crate) fn text(&self, column: impl Into<Option<Column>>) -> Option<&str> {
        let column = column.into()?;
        let text = self.cells.get(column.index)?.trim();
        if text.is_empty() { None } else { Some(text) }
    }

    /// Parses a cell as a number that is not negative.
    pub(crate) fn number(&self, column: impl Into<Option<Column>>) -> Result<Option<f64>> {
        let Some(column) = column.into() else {
            return Ok(None);
        };
        let Some(text) = self.text(column) else {
            return Ok(None);
        };

        let Some(text) = self.decimal_mark.normalize(text) else {
            let problem = "could have a decimal mark or a separator of thousands; write every \
                           number like 1234.5";
            return Err(self.refuse(column, problem));
        };

        match text.parse::<f64>() {
            // "-0" is within the range, and must not keep its sign.
            Ok(number) if (0.0..=MAX_NUMBER).contains(&number) => Ok(Some(number.abs())),
            _ => {
                let problem = format!(
                    "is not a number from 0 to {MAX_NUMBER:e}; write it like 1234.5, with no unit \
                     or separator"
                );
                Err(self.refuse(column, problem))
            }
        }
    }

    /// Parses a cell as a whole number. `2.0` counts as one.
    pub(crate) fn whole_number(&self, column: impl Into<Option<Column>>) -> Result<Option<u64>> {
        let Some(column) = column.into() else {
            return Ok(None);
        };
        let Some(number) = self.number(column)? else {
            return Ok(None);
        };

        if number.fract() != 0.0 {
            let name = self.name_of(column);
            return Err(self.error(format!("{name}: {number} is not a whole number")));
        }
        Ok(Some(number as u64))
    }

    /// Returns the `value` that was read from `column`, or an error if the cell was empty.
    pub(crate) fn filled<T>(&self, column: Column, value: Option<T>) -> Result<T> {
        let name = self.name_of(column);
        value.ok_or_else(|| self.error(format!("{name}: is empty; fill it in, or remove the row")))
    }

    /// Makes an error about the whole row.
    pub(crate) fn error(&self, problem: impl Display) -> anyhow::Error {
        anyhow!("{}: line {}: {problem}", self.origin, self.line)
    }

    /// Makes an error about one cell, which it quotes.
    pub(crate) fn refuse(&self, column: Column, problem: impl Display) -> anyhow::Error {
        let text = quote_excerpt(self.text(column).unwrap_or_default());
        self.error(format!("{}: {text} {problem}", self.name_of(column)))
    }

    /// Fails if a cell has no column above it, as when an unquoted `1,5` was split in two.
    pub(super) fn check_width(&self) -> Result<()> {
        let columns = self.header.len();
        let cells = self.cells.len();

        if (columns..cells).any(|index| !self.cells[index].trim().is_empty()) {
            return Err(self.error(format!(
                "has {cells} cells under {columns} columns; write numbers with a decimal point \
                 and no separators"
            )));
        }
        Ok(())
    }

    pub(crate) fn name_of(&self, column: Column) -> &str {
        &self.header[column.index]
    }
}
