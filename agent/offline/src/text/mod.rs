//! The file formats that the offline tools share: data files and CSV for input, and SVG charts for
//! output.

pub(crate) mod csv_file;
mod data_file;
pub(crate) mod svg;

pub(crate) use csv_file::CsvFile;
pub use data_file::DataFile;
