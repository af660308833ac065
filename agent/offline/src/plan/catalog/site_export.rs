//! Reads the CSV export of an instance comparison site, which has one row for each instance type
//! and a unit in each cell.

use anyhow::Result;

use super::{
    listing::{CatalogBuilder, Listing, max_pods_by_addresses},
    units::Measure,
};
use crate::text::{
    CsvFile,
    csv_file::{Column, Row},
};

/// The names that an export may give each price. Of several in one file, the first counts.
const ON_DEMAND_COLUMNS: [&str; 4] = [
    "on_demand",
    "linux_on_demand_cost",
    "linux_on_demand",
    "on_demand_cost",
];
const SPOT_COLUMNS: [&str; 4] = [
    "linux_spot_average_cost",
    "linux_spot_minimum_cost",
    "linux_spot_cost",
    "linux_spot",
];

/// The words by which an export says that a cell has no value.
const NO_VALUE: [&str; 4] = ["unavailable", "n/a", "none", "-"];

pub(super) fn read(mut csv: CsvFile, catalog: &mut CatalogBuilder) -> Result<()> {
    let columns = ExportColumns::find(&csv)?;
    csv.each_row(|row| {
        let Some(listing) = columns.read_listing(row)? else {
            return Ok(());
        };
        catalog.add(&listing).map_err(|problem| row.error(problem))
    })
}

/// The columns of a comparison site's export.
struct ExportColumns {
    name: Column,
    cores: Column,
    memory: Column,
    on_demand_price: Column,
    spot_price: Option<Column>,
    arch: Option<Column>,
    gpus: Option<Column>,
    gpu_model: Option<Column>,
    interfaces: Option<Column>,
    /// The IP addresses of all interfaces together.
    addresses: Option<Column>,
}

impl ExportColumns {
    fn find(csv: &CsvFile) -> Result<Self> {
        // If none of the names is there, `required` gives the error that lists them.
        let first_of = |names: &[&str]| match csv.preferred(names)? {
            Some(column) => Ok(column),
            None => csv.required(names),
        };

        Ok(Self {
            name: first_of(&["api_name"])?,
            cores: first_of(&["vcpus", "vcpu"])?,
            memory: first_of(&["instance_memory", "memory"])?,
            on_demand_price: first_of(&ON_DEMAND_COLUMNS)?,
            spot_price: csv.preferred(&SPOT_COLUMNS)?,
            arch: csv.preferred(&["arch", "architecture", "physical_processor"])?,
            gpus: csv.optional(&["gpus"])?,
            gpu_model: csv.optional(&["gpu_model"])?,
            interfaces: csv.optional(&["max_enis"])?,
            addresses: csv.optional(&["max_ips"])?,
        })
    }

    /// Returns `None` for a type that has no price.
    fn read_listing<'a>(&self, row: &'a Row) -> Result<Option<Listing<'a>>> {
        let on_demand_price = read_cell(row, self.on_demand_price, Measure::HourlyPrice)?;
        let spot_price = read_cell(row, self.spot_price, Measure::HourlyPrice)?;
        if on_demand_price.is_none() && spot_price.is_none() {
            return Ok(None);
        }

        let max_pods = self.read_max_pods(row)?;
        let name = row.filled(self.name, row.text(self.name))?;
        let cores = row.filled(self.cores, read_cell(row, self.cores, Measure::Count)?)?;
        let memory_mib = row.filled(
            self.memory,
            read_cell(row, self.memory, Measure::MemoryMib)?,
        )?;
        let gpu_count = read_cell(row, self.gpus, Measure::Count)?.unwrap_or(0.0);

        Ok(Some(Listing {
            name,
            cores,
            memory_mib,
            on_demand_price,
            spot_price,
            arch: row.text(self.arch),
            gpu_count: gpu_count as u64,
            // The words after the number of GPUs may name their model.
            gpu_model: row.text(self.gpu_model).or(row.text(self.gpus)),
            max_pods,
            ..Listing::default()
        }))
    }

    fn read_max_pods(&self, row: &Row) -> Result<Option<u64>> {
        let interfaces = read_cell(row, self.interfaces, Measure::Count)?;
        let addresses = read_cell(row, self.addresses, Measure::Count)?;

        if let Some(interfaces) = interfaces
            && let Some(addresses) = addresses
            && interfaces >= 1.0
        {
            let per_interface = addresses / interfaces;
            return Ok(Some(max_pods_by_addresses(
                interfaces as u64,
                per_interface as u64,
            )));
        }
        Ok(None)
    }
}

/// Reads a number with its unit. Returns `None` if the column is missing, or the cell has no value.
fn read_cell(
    row: &Row,
    column: impl Into<Option<Column>>,
    measure: Measure,
) -> Result<Option<f64>> {
    let Some(column) = column.into() else {
        return Ok(None);
    };
    let Some(text) = row.text(column) else {
        return Ok(None);
    };
    if NO_VALUE.contains(&text.to_lowercase().as_str()) {
        return Ok(None);
    }

    let Some(value) = measure.parse(text, row.decimal_mark) else {
        let problem = format!(
            "is invalid or ambiguous; export it like {}, with no comma",
            measure.example()
        );
        return Err(row.refuse(column, problem));
    };
    Ok(Some(value))
}
