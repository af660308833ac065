//! Files of data and charts.

pub mod csv_file;
mod input;
pub mod svg;

pub use csv_file::CsvFile;
pub use input::Input;
use plimsoll_core::text::*;
