//! Reads a table as spreadsheets and dashboards save it, a row at a time.

use std::{
    fmt::Display,
    io::{Read, Take},
};

use anyhow::{Context, Result, anyhow, bail, ensure};
use csv::{ErrorKind, Reader, ReaderBuilder, StringRecord, Terminator};

use super::{input::Input, quote_excerpt};

const MAX_ROW_BYTES: u64 = 1 << 20;
const MAX_ROWS: u64 = 60_000_000;
const MAX_COLUMNS: usize = 256;
/// How many rows may stand above the header.
const MAX_TITLES: usize = 20;
/// No count or price comes near this, and sums of such numbers stay exact.
const MAX_NUMBER: f64 = 1e12;

pub struct CsvFile<'a> {
    reader: Reader<Take<Box<dyn Read + 'a>>>,
    cells: StringRecord,
    table: Table,
}

struct Table {
    origin: String,
    /// Its lines end in a carriage return alone, so the reader does not count them.
    is_cr: bool,
    header: Vec<String>,
    /// Of the row last read.
    line: u64,
}

#[derive(Clone, Copy)]
pub struct Column(usize);

pub struct Row<'a> {
    csv: &'a Table,
    cells: &'a StringRecord,
}

fn column_name(cell: &str) -> String {
    cell.trim().to_lowercase().replace([' ', '-'], "_")
}

impl<'a> CsvFile<'a> {
    /// The header is the first row with the most of these names, by whichever separator.
    pub fn new(
        Input {
            origin,
            head,
            stream,
        }: Input<'a>,
        names: &[&str],
    ) -> Result<Self> {
        ensure!(
            !head.trim().is_empty(),
            "{origin}: is empty; it needs a header and rows"
        );
        let is_cr = !head.contains('\n') && head.contains('\r');
        let end = if is_cr { b"\r" } else { b"\n" };
        let builder = |separator| {
            let mut builder = ReaderBuilder::new();
            builder
                .delimiter(separator)
                .terminator(Terminator::Any(end[0]))
                .has_headers(false)
                .flexible(true);
            builder
        };
        let candidates = b",;\t|".iter().flat_map(|&separator| {
            let rows = builder(separator)
                .from_reader(head.as_bytes())
                .into_records()
                .flatten();
            rows.filter(|it| !is_blank(it))
                .take(MAX_TITLES + 1)
                .enumerate()
                .map(move |(index, cells)| {
                    let known = cells
                        .iter()
                        .filter(|cell| names.contains(&column_name(cell).as_str()));
                    (
                        (
                            known.count(),
                            cells.iter().filter(|it| !it.trim().is_empty()).count(),
                        ),
                        index,
                        separator,
                    )
                })
        });
        let best = candidates.min_by_key(|it| {
            (
                std::cmp::Reverse(it.0.0),
                it.0.1 < 2,
                it.1,
                std::cmp::Reverse(it.0.1),
            )
        });
        let (titles, separator) = best.map_or((0, b','), |it| (it.1, it.2));

        let stream: Box<dyn Read> = Box::new(stream.chain(&end[..]));
        let reader = builder(separator).from_reader(stream.take(MAX_ROW_BYTES));
        let table = Table {
            origin,
            is_cr,
            header: Vec::new(),
            line: 0,
        };
        let mut csv = Self {
            reader,
            cells: StringRecord::new(),
            table,
        };
        for _ in 0..=titles {
            csv.advance()?;
        }
        csv.table.header = csv.cells.iter().map(column_name).collect();
        Ok(csv)
    }

    /// In lower case, with `_` for a space or a hyphen.
    pub fn header(&self) -> &[String] {
        &self.table.header
    }

    pub fn origin(&self) -> &str {
        &self.table.origin
    }

    /// Reads the next row that is not empty. Says whether there was one.
    fn advance(&mut self) -> Result<bool> {
        loop {
            self.reader.get_mut().set_limit(MAX_ROW_BYTES);
            let (read, at) = (
                self.reader.read_record(&mut self.cells),
                self.reader.position(),
            );
            self.table.line = if self.table.is_cr {
                at.record()
            } else {
                at.line().saturating_sub(1).max(1)
            };
            let problem = match read {
                _ if self.reader.get_ref().limit() == 0 => {
                    "is longer than the limit of 1 MiB; look for a quote that is never closed"
                        .into()
                }
                _ if at.record() > MAX_ROWS => {
                    format!("is past the limit of {MAX_ROWS} rows; split the file")
                }
                Err(error) if matches!(error.kind(), ErrorKind::Utf8 { .. }) => {
                    "is not UTF-8; save the file as CSV in UTF-8".into()
                }
                Err(error) => format!("cannot be read: {error}"),
                Ok(true) if is_blank(&self.cells) => continue,
                Ok(more) => return Ok(more),
            };
            return Err(self.table.error(problem));
        }
    }

    /// The column with one of these names, in any letter case.
    pub fn optional(&self, names: &[&str]) -> Result<Option<Column>> {
        let Table { origin, header, .. } = &self.table;
        ensure!(
            header.len() <= MAX_COLUMNS,
            "{origin}: has more than the limit of {MAX_COLUMNS} columns"
        );
        let mut found = (0..header.len()).filter(|index| names.contains(&header[*index].as_str()));
        match (found.next(), found.next()) {
            (Some(_), Some(_)) => {
                bail!(
                    "{origin}: has two columns for {}; remove one",
                    names.join(" or ")
                )
            }
            (index, _) => Ok(index.map(Column)),
        }
    }

    /// The column with the first of these names that there is.
    pub fn preferred(&self, names: &[&str]) -> Result<Option<Column>> {
        names
            .iter()
            .find_map(|name| self.optional(&[name]).transpose())
            .transpose()
    }

    pub fn required(&self, names: &[&str]) -> Result<Column> {
        self.optional(names)?.with_context(|| {
            let (names, header) = (names.join(" or "), quote_excerpt(&self.header().join(",")));
            format!("{}: has no column {names}; a row must name the columns, and the likeliest is {header}", self.origin())
        })
    }

    /// Calls `visit` with each row under the header that is not empty. There must be one.
    pub fn each_row(&mut self, mut visit: impl FnMut(&Row) -> Result<()>) -> Result<()> {
        let mut is_empty = true;
        while self.advance()? {
            let (cells, columns) = (&self.cells, self.table.header.len());
            let row = Row {
                csv: &self.table,
                cells,
            };
            if (columns..cells.len()).any(|index| !cells[index].trim().is_empty()) {
                return Err(row.error(format!(
                    "has {} cells under {columns} columns; write numbers with a decimal point and no separators",
                    cells.len()
                )));
            }
            visit(&row)?;
            is_empty = false;
        }
        ensure!(!is_empty, "{}: has no rows under its header", self.origin());
        Ok(())
    }
}

impl Table {
    fn error(&self, problem: impl Display) -> anyhow::Error {
        anyhow!("{}: line {}: {problem}", self.origin, self.line)
    }
}

impl Row<'_> {
    /// Absent if the cell is empty, or the file has no such column.
    pub fn text(&self, column: impl Into<Option<Column>>) -> Option<&str> {
        Some(self.cells.get(column.into()?.0)?.trim()).filter(|text| !text.is_empty())
    }

    pub fn number(&self, column: impl Into<Option<Column>>) -> Result<Option<f64>> {
        let column = column.into();
        let Some((text, Column(index))) = self.text(column).zip(column) else {
            return Ok(None);
        };
        match text.parse::<f64>() {
            Ok(number) if (0.0..=MAX_NUMBER).contains(&number) => Ok(Some(number.abs())),
            _ => Err(self.error(format!(
                "{}: {} is no number from 0 to {MAX_NUMBER:e}; write it like 1234.5, with no unit or separator",
                self.csv.header[index],
                quote_excerpt(text)
            ))),
        }
    }

    /// Another name for [`Self::number`].
    pub fn amount(&self, column: impl Into<Option<Column>>) -> Result<Option<f64>> {
        self.number(column)
    }

    pub fn whole_number(&self, column: impl Into<Option<Column>>) -> Result<Option<u64>> {
        let column = column.into();
        match self.number(column)?.zip(column) {
            Some((number, Column(index))) if number.fract() != 0.0 => Err(self.error(format!(
                "{}: {number} is no whole number",
                self.csv.header[index]
            ))),
            found => Ok(found.map(|(number, _)| number as u64)),
        }
    }

    /// Turns an empty cell into an error.
    pub fn filled<T>(&self, Column(index): Column, value: Option<T>) -> Result<T> {
        let name = &self.csv.header[index];
        value.ok_or_else(|| self.error(format!("{name}: is empty; fill it in, or remove the row")))
    }

    pub fn error(&self, problem: impl Display) -> anyhow::Error {
        self.csv.error(problem)
    }

    /// The same for one cell, which it quotes.
    pub fn refuse(&self, column: Column, problem: impl Display) -> anyhow::Error {
        let text = quote_excerpt(self.text(column).unwrap_or_default());
        self.error(format!("{}: {text} {problem}", self.csv.header[column.0]))
    }
}

fn is_blank(cells: &StringRecord) -> bool {
    cells.as_slice().trim().is_empty()
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use super::*;

    fn open<'a>(bytes: &'a [u8], names: &[&str]) -> Result<CsvFile<'a>> {
        CsvFile::new(Input::read("f", bytes)?, names)
    }

    fn prices(bytes: &[u8]) -> Result<Vec<(String, f64)>> {
        let (mut csv, mut all) = (open(bytes, &["name", "unit_price"])?, Vec::new());
        let (name, price) = (csv.required(&["name"])?, csv.required(&["unit_price"])?);
        csv.each_row(|row| {
            all.push((
                row.filled(name, row.text(name))?.into(),
                row.filled(price, row.number(price)?)?,
            ));
            Ok(())
        })?;
        Ok(all)
    }

    #[test]
    fn every_usual_way_of_saving_reads_the_same() {
        let mut packed = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
        packed.write_all(b"name,unit_price\na,1.5").unwrap();
        for bytes in [
            b"name,unit_price\na,1.5\n".as_slice(),
            b"\xef\xbb\xbfName;Unit Price\r\n;\r\n\r\n a ;1.5;\r\n",
            b"\n\t\nUNIT_PRICE\tnote\tNAME\n\"1.50\"\tx,y\ta\n",
            b"sep=;\r\nPrices, of today, in USD\r\n\r\nname;unit_price\r\na;\"1.5\"\r\n",
            &["name,unit_price", &"\r,".repeat(999), "\ra,1.5"]
                .concat()
                .into_bytes(),
            &Vec::from_iter(
                "\u{feff}name\tunit_price\r\na\t1.5"
                    .encode_utf16()
                    .flat_map(u16::to_le_bytes),
            ),
            &packed.finish().unwrap(),
        ] {
            assert_eq!(prices(bytes).unwrap(), [("a".into(), 1.5)]);
        }
    }

    #[test]
    fn twenty_title_rows_as_wide_as_the_table_are_skipped() {
        let text = "Prices,\n".repeat(20) + "name,unit_price\na,1.5";
        assert_eq!(prices(text.as_bytes()).unwrap(), [("a".into(), 1.5)]);
    }

    #[test]
    fn a_point_is_the_decimal_point_under_every_separator() {
        for (text, price) in [
            ("name;unit_price\na;8.192", 8.192),
            ("name,unit_price\na,8.192", 8.192),
            ("name;unit_price\na;8.19", 8.19),
        ] {
            assert_eq!(prices(text.as_bytes()).unwrap(), [("a".into(), price)]);
        }
    }

    #[test]
    fn what_is_ambiguous_names_its_line_and_cause() {
        for (bytes, expected) in [
            (
                b"name;unit_price\r\n\r\na;1,5".as_slice(),
                "f: line 3: unit_price: \"1,5\" is no number",
            ),
            (
                b"name,unit_price\na,1,5",
                "line 2: has 3 cells under 2 columns",
            ),
            (b"name,unit_price\na,NaN", "is no number"),
            (b"name,unit_price\na,", "line 2: unit_price: is empty"),
            (
                b"Prices\nkind,cost\na,1",
                "has no column name; a row must name the columns, and the likeliest is \"kind,cost\"",
            ),
            (b"name,unit_price\ra,1\rb,x", "line 3: unit_price"),
            (b"PK\x03\x04", "save the table as CSV"),
            (b"name,Name,unit_price\na,b,1", "two columns for name"),
            (b"name,unit_price\n", "no rows"),
            (b"name,unit_price\n\xe9,1", "line 2: is not UTF-8"),
            (b"", "is empty"),
        ] {
            let message = format!("{:#}", prices(bytes).unwrap_err());
            assert!(message.contains(expected), "{message}");
        }
    }
}
