//! Reads a table as spreadsheets save it: CSV with a comma, a semicolon or a tab, plain or gzip.

use std::{
    fmt::Display,
    fs::File,
    io::{self, BufRead, BufReader, Read},
    path::Path,
};

use anyhow::{Context, Result, anyhow, bail, ensure};
use csv::{ReaderBuilder, StringRecord};
use flate2::bufread::MultiGzDecoder;

use super::quoted;

const MAX_MEBIBYTES: u64 = 64;
const MAX_COLUMNS: usize = 256;
const GZIP: [u8; 2] = [0x1f, 0x8b];
/// No count or price comes near this, and sums of such numbers stay exact.
const MAX_NUMBER: f64 = 1e12;
const TOTALS: [&str; 4] = ["total", "totals", "grand total", "sum"];

pub struct CsvFile {
    origin: String,
    text: String,
    separator: u8,
    header: Vec<String>,
}

#[derive(Clone, Copy)]
pub struct Column(usize);

pub struct Row<'a> {
    csv: &'a CsvFile,
    cells: &'a StringRecord,
}

impl CsvFile {
    /// `-` is standard input.
    pub fn open(path: &Path) -> Result<Self> {
        if path == Path::new("-") {
            return Self::read("standard input", io::stdin());
        }
        let origin = path.display().to_string();
        Self::read(&origin, File::open(path).with_context(|| origin.clone())?)
    }

    pub fn read(origin: &str, input: impl Read) -> Result<Self> {
        let text = text_of(BufReader::new(input)).with_context(|| origin.to_owned())?;
        let mut lines = text.lines().filter(|line| line.contains(char::is_alphanumeric));
        let empty = || format!("{origin}: is empty; it needs a header and rows");
        let first = lines.next().with_context(empty)?;
        let count = |separator: &u8| first.bytes().filter(|byte| byte == separator).count();
        let separator = b"|\t;,".iter().copied().max_by_key(count).unwrap_or(b',');
        let widest =
            text.lines().map(|line| line.bytes().filter(|byte| *byte == separator).count()).max();
        let fits = widest < Some(MAX_COLUMNS);
        ensure!(fits, "{origin}: has more than the limit of {MAX_COLUMNS} columns");

        let mut csv = Self { origin: origin.into(), text, separator, header: Vec::new() };
        let name = |cell: &str| cell.trim().to_lowercase().replace([' ', '-'], "_");
        let header = csv.reader().records().flatten().find(|cells| !is_blank(cells));
        csv.header = header.iter().flatten().map(name).collect();
        Ok(csv)
    }

    /// The column with one of these names, in any letter case.
    pub fn optional(&self, names: &[&str]) -> Result<Option<Column>> {
        let mut found =
            (0..self.header.len()).filter(|index| names.contains(&self.header[*index].as_str()));
        match (found.next(), found.next()) {
            (Some(_), Some(_)) => {
                bail!("{}: has two columns for {}; remove one", self.origin, names.join(" or "))
            }
            (index, _) => Ok(index.map(Column)),
        }
    }

    pub fn required(&self, names: &[&str]) -> Result<Column> {
        self.optional(names)?.with_context(|| {
            let (names, header) = (names.join(" or "), quoted(&self.header.join(",")));
            format!(
                "{}: has no column {names}; the first row must name the columns, and is {header}",
                self.origin
            )
        })
    }

    /// Calls `visit` with each row under the header that is not empty. There must be one.
    pub fn each_row(&self, mut visit: impl FnMut(&Row) -> Result<()>) -> Result<()> {
        let (mut reader, mut cells, mut rows) = (self.reader(), StringRecord::new(), 0_usize);
        while reader.read_record(&mut cells).with_context(|| self.origin.clone())? {
            if is_blank(&cells) {
                continue;
            }
            let (row, columns) = (Row { csv: self, cells: &cells }, self.header.len());
            if cells.iter().skip(columns).any(|cell| !cell.trim().is_empty()) {
                return Err(row.error(format!(
                    "has {} cells under {columns} columns; write numbers with a decimal point and no separators",
                    cells.len()
                )));
            }
            if TOTALS.iter().any(|total| cells[0].trim().eq_ignore_ascii_case(total)) {
                return Err(row.error("is a row of totals; remove it"));
            } else if rows > 0 {
                visit(&row)?;
            }
            rows += 1;
        }
        ensure!(rows > 1, "{}: has no rows under its header", self.origin);
        Ok(())
    }

    fn reader(&self) -> csv::Reader<&[u8]> {
        ReaderBuilder::new()
            .delimiter(self.separator)
            .has_headers(false)
            .flexible(true)
            .from_reader(self.text.as_bytes())
    }
}

impl Row<'_> {
    /// Absent if the cell is empty, or the file has no such column.
    pub fn text(&self, column: impl Into<Option<Column>>) -> Option<&str> {
        Some(self.cells.get(column.into()?.0)?.trim()).filter(|text| !text.is_empty())
    }

    pub fn number(&self, column: impl Into<Option<Column>>) -> Result<Option<f64>> {
        let column = column.into();
        let Some((text, Column(index))) = self.text(column).zip(column) else { return Ok(None) };
        match text.parse::<f64>() {
            Ok(number) if (0.0..=MAX_NUMBER).contains(&number) => Ok(Some(number.abs())),
            _ => Err(self.error(format!(
                "{}: {} is no number from 0 to {MAX_NUMBER:e}; write it like 1234.5, with no unit or separator",
                self.csv.header[index],
                quoted(text)
            ))),
        }
    }

    /// A number that may well run into thousands. Where commas are decimal, `8.192` is such a one.
    pub fn amount(&self, column: impl Into<Option<Column>>) -> Result<Option<f64>> {
        let column = column.into();
        let is_grouped = |text: &&str| {
            text.split_once('.').is_some_and(|(head, tail)| {
                (1..=3).contains(&head.len()) && head != "0" && tail.len() == 3
            })
        };
        match self.text(column).filter(|_| self.csv.separator != b',').filter(is_grouped) {
            Some(text) => Err(self.error(format!(
                "{} may have a thousands separator; remove it, or save the file with commas between the cells",
                quoted(text)
            ))),
            None => self.number(column),
        }
    }

    pub fn whole_number(&self, column: impl Into<Option<Column>>) -> Result<Option<u64>> {
        let column = column.into();
        match self.amount(column)?.zip(column) {
            Some((number, Column(index))) if number.fract() != 0.0 => {
                Err(self.error(format!("{}: {number} is no whole number", self.csv.header[index])))
            }
            found => Ok(found.map(|(number, _)| number as u64)),
        }
    }

    /// Turns an empty cell into an error.
    pub fn filled<T>(&self, Column(index): Column, value: Option<T>) -> Result<T> {
        let name = &self.csv.header[index];
        value.ok_or_else(|| self.error(format!("{name}: is empty; fill it in, or remove the row")))
    }

    pub fn error(&self, problem: impl Display) -> anyhow::Error {
        // The reader's own count is one short after a CRLF.
        let start = self.cells.position().map_or(0, |position| position.byte() as usize);
        let (before, after) = self.csv.text.as_bytes().split_at(start.min(self.csv.text.len()));
        let breaks = before.iter().chain(after.iter().take_while(|byte| b"\r\n".contains(byte)));
        let line = breaks.filter(|byte| **byte == b'\n').count() + 1;
        anyhow!("{}: line {line}: {problem}", self.csv.origin)
    }
}

fn text_of(mut input: impl BufRead) -> Result<String> {
    let (mut bytes, limit) = (Vec::new(), MAX_MEBIBYTES << 20);
    match input.fill_buf()?.starts_with(&GZIP) {
        true => MultiGzDecoder::new(input)
            .take(limit + 1)
            .read_to_end(&mut bytes)
            .context("cannot unpack it")?,
        false => input.take(limit + 1).read_to_end(&mut bytes)?,
    };
    let fits = bytes.len() as u64 <= limit;
    ensure!(fits, "holds more than the limit of {MAX_MEBIBYTES} MiB; split it");
    String::from_utf8(bytes).context("is not UTF-8; save it as CSV in UTF-8")
}

fn is_blank(cells: &StringRecord) -> bool {
    cells.as_slice().trim().is_empty()
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use super::*;

    fn prices(bytes: &[u8]) -> Result<Vec<(String, f64)>> {
        let (csv, mut all) = (CsvFile::read("f", bytes)?, Vec::new());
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
            &packed.finish().unwrap(),
        ] {
            assert_eq!(prices(bytes).unwrap(), [("a".into(), 1.5)]);
        }
    }

    #[test]
    fn a_point_before_three_digits_is_ambiguous_only_in_an_amount_between_semicolons() {
        for (text, expected) in
            [("a;b\n8.192;", None), ("a,b\n8.192,", Some(8.192)), ("a;b\n8.19;", Some(8.19))]
        {
            let (csv, mut found) = (CsvFile::read("f", text.as_bytes()).unwrap(), None);
            let column = csv.required(&["a"]).unwrap();
            csv.each_row(|row| {
                found = row.amount(column).unwrap_or_default();
                row.number(column).map(drop)
            })
            .unwrap();
            assert_eq!(found, expected, "{text}");
        }
    }

    #[test]
    fn what_is_ambiguous_names_its_line_and_cause() {
        for (bytes, expected) in [
            (
                b"name;unit_price\r\n\r\na;1,5".as_slice(),
                "f: line 3: unit_price: \"1,5\" is no number",
            ),
            (b"name,unit_price\na,1,5", "line 2: has 3 cells under 2 columns"),
            (b"name,unit_price\na,NaN", "is no number"),
            (b"name,unit_price\na,", "line 2: unit_price: is empty"),
            (
                b"Prices\nname,unit_price\na,1",
                "no column name; the first row must name the columns",
            ),
            (b"name,Name,unit_price\na,b,1", "two columns for name"),
            (b"name,unit_price\n", "no rows"),
            (b"name,unit_price\na,1\nTotal,1", "line 3: is a row of totals"),
            (b"\xff\xfen\0", "not UTF-8"),
            (b"", "is empty"),
        ] {
            let message = format!("{:#}", prices(bytes).unwrap_err());
            assert!(message.contains(expected), "{message}");
        }
    }
}
