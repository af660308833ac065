//! Reads Plimsoll's own format of catalogue: a CSV with one row for each instance type and zone,
//! and plain numbers in its cells.

use anyhow::Result;

use super::listing::{CatalogBuilder, Listing, max_pods_by_addresses};
use crate::text::{
    CsvFile,
    csv_file::{Column, Row},
};

pub(super) fn read(mut csv: CsvFile, catalog: &mut CatalogBuilder) -> Result<()> {
    let columns = OwnTableColumns::find(&csv)?;
    csv.each_row(|row| {
        let listing = columns.read_listing(row)?;
        catalog.add(&listing).map_err(|problem| row.error(problem))
    })
}

/// The columns of Plimsoll's own table.
struct OwnTableColumns {
    name: Column,
    cores: Column,
    memory_mib: Column,
    on_demand_price: Column,
    spot_price: Option<Column>,
    arch: Option<Column>,
    gpu_model: Option<Column>,
    zone: Option<Column>,
    family: Option<Column>,
    generation: Option<Column>,
    gpu_count: Option<Column>,
    max_pods: Option<Column>,
    interfaces: Option<Column>,
    addresses_per_interface: Option<Column>,
}

impl OwnTableColumns {
    fn find(csv: &CsvFile) -> Result<Self> {
        Ok(Self {
            name: csv.required(&["name", "instance_type"])?,
            cores: csv.required(&["vcpu", "vcpus"])?,
            memory_mib: csv.required(&["memory_mib"])?,
            on_demand_price: csv.required(&["on_demand_usd_hr", "price"])?,
            spot_price: csv.optional(&["spot_usd_hr", "spot_price", "spot"])?,
            arch: csv.optional(&["arch", "architecture"])?,
            gpu_model: csv.preferred(&["gpu_manufacturer", "gpu_model"])?,
            zone: csv.optional(&["zone"])?,
            family: csv.optional(&["family"])?,
            generation: csv.optional(&["generation"])?,
            gpu_count: csv.optional(&["gpus"])?,
            max_pods: csv.optional(&["max_pods"])?,
            interfaces: csv.optional(&["max_enis"])?,
            addresses_per_interface: csv.optional(&["ipv4_per_eni"])?,
        })
    }

    /// Reads one row. An empty price means that the type is not sold that way.
    fn read_listing<'a>(&self, row: &'a Row) -> Result<Listing<'a>> {
        let interfaces = row.whole_number(self.interfaces)?;
        let addresses = row.whole_number(self.addresses_per_interface)?;
        let limit_by_addresses = match (interfaces, addresses) {
            (Some(interfaces), Some(addresses)) => {
                Some(max_pods_by_addresses(interfaces, addresses))
            }
            _ => None,
        };

        Ok(Listing {
            name: row.filled(self.name, row.text(self.name))?,
            cores: row.filled(self.cores, row.number(self.cores)?)?,
            memory_mib: row.filled(self.memory_mib, row.number(self.memory_mib)?)?,
            on_demand_price: row.number(self.on_demand_price)?,
            spot_price: row.number(self.spot_price)?,
            arch: row.text(self.arch),
            zone: row.text(self.zone),
            family: row.text(self.family),
            generation: row.whole_number(self.generation)?,
            gpu_count: row.whole_number(self.gpu_count)?.unwrap_or(0),
            gpu_model: row.text(self.gpu_model),
            max_pods: row.whole_number(self.max_pods)?.or(limit_by_addresses),
        })
    }
}
