//! The machines on sale, each with the labels that Karpenter would give its node.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Result, bail};

use super::reservation::Machine;
use crate::{
    model::{
        Amount, Bytes, Millicores,
        names::{ARCH, CAPACITY_TYPE, INSTANCE_TYPE, ZONE},
    },
    text::{CsvFile, quoted},
};

pub const CAPACITY_TYPES: [&str; 2] = ["on-demand", "spot"];
const MAX_OFFERINGS: usize = 50_000;
const AWS: &str = "karpenter.k8s.aws/instance-";

pub type Labels = BTreeMap<String, String>;

/// One way to buy one instance type.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Offering {
    pub labels: Labels,
    pub machine: Machine,
    pub gpus: u64,
    /// For an hour.
    pub list_price: f64,
}

impl Offering {
    /// With the labels that follow from a name such as `m5.large`.
    pub fn named(instance_type: &str, capacity_type: &str) -> Self {
        let mut offering = Self::default();
        offering.set(INSTANCE_TYPE, Some(instance_type));
        offering.set(CAPACITY_TYPE, Some(capacity_type));
        if let Some((family, size)) = instance_type.split_once('.') {
            let category = family.split(|c: char| !c.is_ascii_alphabetic()).next();
            let generation =
                family.split(|c: char| !c.is_ascii_digit()).find(|digits| !digits.is_empty());
            let values = [Some(family), Some(size), category, generation];
            for (key, value) in ["family", "size", "category", "generation"].iter().zip(values) {
                offering.set(&format!("{AWS}{key}"), value);
            }
        }
        offering
    }

    /// Empty if it has no such label.
    pub fn label(&self, key: &str) -> &str {
        self.labels.get(key).map_or("", String::as_str)
    }

    fn set(&mut self, key: &str, value: Option<impl ToString>) {
        self.labels.extend(value.map(|value| (key.into(), value.to_string())));
    }
}

/// An empty price means that the type is not sold that way.
pub fn read(csv: &CsvFile) -> Result<Vec<Offering>> {
    let name = csv.required(&["name", "instance_type"])?;
    let (cpu, memory) = (csv.required(&["vcpu", "vcpus"])?, csv.required(&["memory_mib"])?);
    let on_demand = csv.required(&["on_demand_usd_hr", "price"])?;
    let spot = csv.optional(&["spot_usd_hr", "spot_price", "spot"])?;
    let column = |name| csv.optional(&[name]);
    let (arch, zone, family, generation) =
        (column("arch")?, column("zone")?, column("family")?, column("generation")?);
    let (gpus, max_pods, interfaces, addresses) =
        (column("gpus")?, column("max_pods")?, column("max_enis")?, column("ipv4_per_eni")?);

    let (mut offerings, mut seen) = (Vec::new(), BTreeSet::new());
    csv.each_row(|row| {
        let name = row.filled(name, row.text(name))?;
        let (cores, mib) =
            (row.filled(cpu, row.number(cpu)?)?, row.filled(memory, row.amount(memory)?)?);
        let by_addresses = row.whole_number(interfaces)?.zip(row.whole_number(addresses)?);
        let by_addresses = by_addresses
            .map(|(count, each)| count.saturating_mul(each.saturating_sub(1)).saturating_add(2));
        let arch = row.text(arch).map(str::to_lowercase);
        let machine = Machine {
            cpu: Millicores::from_f64(1000.0 * cores),
            nominal_memory: Bytes::from_f64(mib * f64::from(1 << 20)),
            max_pods: row.whole_number(max_pods)?.or(by_addresses),
            is_arm: arch.as_deref() == Some("arm64"),
            ..Machine::default()
        };
        let (prices, gpus) =
            ([row.number(on_demand)?, row.number(spot)?], row.whole_number(gpus)?.unwrap_or(0));
        row.filled(on_demand, prices[0].or(prices[1]))?;
        if !seen.insert((name.to_owned(), row.text(zone).map(String::from))) {
            let name = quoted(name);
            bail!(row.error(format!("{name} is listed twice; remove one, or add a zone column")));
        } else if cores == 0.0 || mib < 64.0 {
            bail!(row.error("the size is too small; write vcpu in cores and memory_mib in MiB"));
        } else if offerings.len() >= MAX_OFFERINGS {
            let limit = format!("the limit of {MAX_OFFERINGS} offerings");
            bail!(row.error(format!("there are more than {limit}; split the file")));
        }
        for (capacity_type, price) in CAPACITY_TYPES.into_iter().zip(prices) {
            let Some(list_price) = price else { continue };
            let mut offering =
                Offering { machine, gpus, list_price, ..Offering::named(name, capacity_type) };
            offering.set(ARCH, arch.as_ref());
            offering.set(ZONE, row.text(zone));
            offering.set(&format!("{AWS}family"), row.text(family));
            offering.set(&format!("{AWS}generation"), row.whole_number(generation)?);
            for (key, number) in [("cpu", cores), ("memory", mib), ("gpu-count", gpus as f64)] {
                offering.set(&format!("{AWS}{key}"), (number > 0.0).then_some(number));
            }
            offerings.push(offering);
        }
        Ok(())
    })?;
    Ok(offerings)
}
