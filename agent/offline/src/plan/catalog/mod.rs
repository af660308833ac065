//! Reads a catalogue: a price list of instance types.
//!
//! Three formats are recognized by their contents: Plimsoll's own table, the export of a comparison
//! site such as instances.vantage.sh, and AWS's offer file. Each yields listings, one for each
//! instance type, and each listing yields an [`Offering`] for its on-demand and its spot price.

mod gpus;
mod listing;
mod offer_file;
mod offering;
mod own_table;
mod site_export;
mod units;

use anyhow::{Result, ensure};

use self::listing::CatalogBuilder;
pub use self::offering::Offering;
pub(crate) use self::units::HOURS_PER_MONTH;
use crate::text::{CsvFile, DataFile};

/// Names of columns from all the formats, in lower case. They tell the header from the title rows
/// above it.
const KNOWN_COLUMNS: [&str; 10] = [
    "name",
    "instance_type",
    "vcpu",
    "vcpus",
    "memory_mib",
    "on_demand_usd_hr",
    "price",
    "api_name",
    "instance_memory",
    "offertermcode",
];

/// Reads a catalogue in any of the formats. A catalogue without offerings is an error.
pub fn read(input: DataFile) -> Result<Vec<Offering>> {
    let origin = input.origin.clone();

    let mut catalog = CatalogBuilder::default();
    if input.is_json() {
        offer_file::read_json(input, &mut catalog)?;
    } else {
        read_csv(CsvFile::new(input, &KNOWN_COLUMNS)?, &mut catalog)?;
    }

    let offerings = catalog.into_offerings();
    ensure!(
        !offerings.is_empty(),
        "{origin}: no type has a price for Linux; give a list with prices"
    );
    Ok(offerings)
}

fn read_csv(csv: CsvFile, catalog: &mut CatalogBuilder) -> Result<()> {
    let has_column = |name: &str| csv.header().iter().any(|column| column == name);

    if has_column("offertermcode") {
        offer_file::read_csv(csv, catalog)
    } else if has_column("instance_memory") || has_column("api_name") {
        site_export::read(csv, catalog)
    } else {
        own_table::read(csv, catalog)
    }
}
