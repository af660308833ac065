use std::io::Write;

use anyhow::Result;
use flate2::{Compression, write::GzEncoder};

use super::CsvFile;
use crate::text::DataFile;

/// Reads a file named `f` with the columns `name` and `unit_price`.
fn read_prices(bytes: &[u8]) -> Result<Vec<(String, f64)>> {
    let mut csv = CsvFile::new(DataFile::read("f", bytes)?, &["name", "unit_price"])?;
    let name_column = csv.required(&["name"])?;
    let price_column = csv.required(&["unit_price"])?;

    let mut prices = Vec::new();
    csv.each_row(|row| {
        let name = row.filled(name_column, row.text(name_column))?;
        let price = row.filled(price_column, row.number(price_column)?)?;
        prices.push((name.to_owned(), price));
        Ok(())
    })?;
    Ok(prices)
}

#[track_caller]
fn assert_reads_as(bytes: impl AsRef<[u8]>, name: &str, price: f64) {
    let prices = read_prices(bytes.as_ref()).unwrap();
    assert_eq!(prices, [(name.to_owned(), price)]);
}

#[track_caller]
fn assert_refused(bytes: impl AsRef<[u8]>, expected: &str) {
    let message = format!("{:#}", read_prices(bytes.as_ref()).unwrap_err());
    assert!(message.contains(expected), "{message}");
}

fn gzip(text: &str) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
    encoder.write_all(text.as_bytes()).unwrap();
    encoder.finish().unwrap()
}

fn utf16_with_bom(text: &str) -> Vec<u8> {
    let text = format!("\u{feff}{text}");
    text.encode_utf16().flat_map(u16::to_le_bytes).collect()
}

#[test]
fn every_usual_way_of_saving_reads_the_same() {
    let plain = "name,unit_price\na,1.5\n";
    let bom_and_blank_rows = "\u{feff}Name;Unit Price\r\n;\r\n\r\n a ;1.5;\r\n";
    let reordered = "\n\t\nUNIT_PRICE\tnote\tNAME\n\"1.50\"\tx,y\ta\n";
    let titled = "sep=;\r\nPrices, of today, in USD\r\n\r\nname;unit_price\r\na;\"1.5\"\r\n";
    let carriage_returns = format!("name,unit_price{}\ra,1.5", "\r,".repeat(999));

    assert_reads_as(plain, "a", 1.5);
    assert_reads_as(bom_and_blank_rows, "a", 1.5);
    assert_reads_as(reordered, "a", 1.5);
    assert_reads_as(titled, "a", 1.5);
    assert_reads_as(carriage_returns, "a", 1.5);
    assert_reads_as(utf16_with_bom("name\tunit_price\r\na\t1.5"), "a", 1.5);
    assert_reads_as(gzip("name,unit_price\na,1.5"), "a", 1.5);
}

#[test]
fn twenty_title_rows_as_wide_as_the_table_are_skipped() {
    let titles = "Prices,\n".repeat(20);

    assert_reads_as(titles + "name,unit_price\na,1.5", "a", 1.5);
}

#[test]
fn a_point_is_the_decimal_point_under_every_separator() {
    assert_reads_as("name;unit_price\na;8.192", "a", 8.192);
    assert_reads_as("name,unit_price\na,8.192", "a", 8.192);
    assert_reads_as("name;unit_price\na;8.19", "a", 8.19);
}

#[test]
fn a_bad_row_is_refused_with_its_line_and_the_cause() {
    assert_refused(
        "name;unit_price\r\n\r\na;1,500",
        "f: line 3: unit_price: \"1,500\" could have a decimal mark or a separator of thousands",
    );
    assert_refused(
        "name,unit_price\na,1,5",
        "line 2: has 3 cells under 2 columns",
    );
    assert_refused("name,unit_price\na,NaN", "is not a number");
    assert_refused("name,unit_price\na,", "line 2: unit_price: is empty");
    assert_refused("name,unit_price\ra,1\rb,x", "line 3: unit_price");
    assert_refused(b"name,unit_price\n\xe9,1", "line 2: is not UTF-8");
}

#[test]
fn a_file_without_the_expected_table_is_refused_with_the_cause() {
    assert_refused(
        "Prices\nkind,cost\na,1",
        "has no column name; the row read as the header is \"kind,cost\"",
    );
    assert_refused(b"PK\x03\x04", "save the table as CSV");
    assert_refused("name,Name,unit_price\na,b,1", "two columns for name");
    assert_refused("name,unit_price\n", "no rows");
    assert_refused("", "is empty");
}
