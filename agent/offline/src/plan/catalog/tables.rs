//! Price lists with one row for each instance type.

use anyhow::Result;

use super::offering::Listing;
use crate::text::{
    CsvFile,
    csv_file::{Column, Row},
};

/// Of any kind of list, by which to find its header.
pub(super) const KNOWN_COLUMNS: [&str; 10] = [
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

/// Each unit as the words after a number begin, and what to multiply by.
type Units = [(&'static str, f64)];
pub(super) const MEMORY: &Units = &[
    ("gib", 1024.0),
    ("gb", 1024.0),
    ("tib", 1_048_576.0),
    ("mib", 1.0),
];
const COUNT: &Units = &[("", 1.0)];
const PRICE: &Units = &[
    ("hourly", 1.0),
    ("secondly", 3600.0),
    ("minutely", 60.0),
    ("daily", 1.0 / 24.0),
    ("weekly", 1.0 / 168.0),
    ("monthly", 1.0 / 730.0),
    ("annually", 1.0 / 8760.0),
];

/// Reads `1,952 GiB` or `$0.096 hourly`. A comma stands only between groups of three digits.
pub(super) fn with_unit(text: &str, units: &Units) -> Option<f64> {
    let text = text.trim_start_matches('$');
    let (number, words) = text.split_at(
        text.find(|c: char| !c.is_ascii_digit() && !",.".contains(c))
            .unwrap_or(text.len()),
    );
    let groups = number.split('.').next()?.split(',').skip(1);
    let is_grouped = !number.starts_with("0,") && groups.into_iter().all(|group| group.len() == 3);
    let unit = units
        .iter()
        .find(|unit| words.trim().to_lowercase().starts_with(unit.0))?;
    Some(
        number
            .replace(',', "")
            .parse::<f64>()
            .ok()
            .filter(|it| is_grouped && *it < 1e12)?
            * unit.1,
    )
}

/// An empty price means that the type is not sold that way.
pub(super) fn read_own(mut csv: CsvFile, mut add: impl FnMut(Listing) -> Result<()>) -> Result<()> {
    let name = csv.required(&["name", "instance_type"])?;
    let (cpu, memory) = (
        csv.required(&["vcpu", "vcpus"])?,
        csv.required(&["memory_mib"])?,
    );
    let on_demand = csv.required(&["on_demand_usd_hr", "price"])?;
    let spot = csv.optional(&["spot_usd_hr", "spot_price", "spot"])?;
    let (arch, gpu_model) = (
        csv.optional(&["arch", "architecture"])?,
        csv.preferred(&["gpu_manufacturer", "gpu_model"])?,
    );
    let column = |name| csv.optional(&[name]);
    let (zone, family, generation) = (column("zone")?, column("family")?, column("generation")?);
    let (gpus, max_pods, interfaces, addresses) = (
        column("gpus")?,
        column("max_pods")?,
        column("max_enis")?,
        column("ipv4_per_eni")?,
    );
    csv.each_row(|row| {
        let by_addresses = row
            .whole_number(interfaces)?
            .zip(row.whole_number(addresses)?);
        let listing = Listing {
            name: row.filled(name, row.text(name))?,
            cores: row.filled(cpu, row.number(cpu)?)?,
            mib: row.filled(memory, row.amount(memory)?)?,
            prices: [row.number(on_demand)?, row.number(spot)?],
            arch: row.text(arch),
            zone: row.text(zone),
            family: row.text(family),
            generation: row.whole_number(generation)?,
            gpus: row.whole_number(gpus)?.unwrap_or(0),
            gpu_model: row.text(gpu_model),
            max_pods: row
                .whole_number(max_pods)?
                .or(by_addresses.map(pods_by_addresses)),
        };
        add(listing).map_err(|problem| row.error(problem))
    })
}

fn pods_by_addresses((interfaces, each): (u64, u64)) -> u64 {
    interfaces
        .saturating_mul(each.saturating_sub(1))
        .saturating_add(2)
}

/// A comparison site's export, with a unit in each cell.
pub(super) fn read_export(
    mut csv: CsvFile,
    mut add: impl FnMut(Listing) -> Result<()>,
) -> Result<()> {
    let needed = |names: &[&str]| {
        csv.preferred(names)?
            .map_or_else(|| csv.required(names), Ok)
    };
    let (name, cpu) = (needed(&["api_name"])?, needed(&["vcpus", "vcpu"])?);
    let memory = needed(&["instance_memory", "memory"])?;
    let on_demand = needed(&[
        "on_demand",
        "linux_on_demand_cost",
        "linux_on_demand",
        "on_demand_cost",
    ])?;
    let spot = csv.preferred(&[
        "linux_spot_average_cost",
        "linux_spot_minimum_cost",
        "linux_spot_cost",
        "linux_spot",
    ])?;
    let arch = csv.preferred(&["arch", "architecture", "physical_processor"])?;
    let (gpus, gpu_model) = (csv.optional(&["gpus"])?, csv.optional(&["gpu_model"])?);
    let (interfaces, addresses) = (csv.optional(&["max_enis"])?, csv.optional(&["max_ips"])?);
    csv.each_row(|row| {
        let (count, price) = ((COUNT, "2 vCPUs"), (PRICE, "$0.096 hourly"));
        let prices = [cell(row, Some(on_demand), price)?, cell(row, spot, price)?];
        if prices == [None; 2] {
            return Ok(());
        }
        let by_addresses = cell(row, interfaces, count)?
            .zip(cell(row, addresses, count)?)
            .filter(|it| it.0 >= 1.0);
        let listing = Listing {
            name: row.filled(name, row.text(name))?,
            cores: row.filled(cpu, cell(row, Some(cpu), count)?)?,
            mib: row.filled(memory, cell(row, Some(memory), (MEMORY, "8 GiB"))?)?,
            prices,
            arch: row.text(arch),
            gpus: cell(row, gpus, count)?.unwrap_or(0.0) as u64,
            gpu_model: row.text(gpu_model).or(row.text(gpus)),
            max_pods: by_addresses.map(|(interfaces, all)| {
                pods_by_addresses((interfaces as u64, (all / interfaces) as u64))
            }),
            ..Listing::default()
        };
        add(listing).map_err(|problem| row.error(problem))
    })
}

fn cell(
    row: &Row,
    column: Option<Column>,
    (units, example): (&Units, &str),
) -> Result<Option<f64>> {
    let is_absent =
        |text: &str| ["unavailable", "n/a", "none", "-"].contains(&text.to_lowercase().as_str());
    let Some((column, text)) = column.zip(row.text(column)).filter(|it| !is_absent(it.1)) else {
        return Ok(None);
    };
    with_unit(text, units)
        .map(Some)
        .ok_or_else(|| row.refuse(column, format!("cannot be read; export it like {example}")))
}
