//! Turns the entries of a price list, in whichever format, into labelled offerings.

use std::collections::BTreeSet;

use anyhow::{Result, ensure};

use super::{
    gpus::{GpuManufacturer, Gpus},
    offering::Offering,
};
use crate::plan::reservation::MachineSpec;
use plimsoll_core::{
    model::{
        Amount, Bytes, Millicores,
        names::{ARCH, ZONE},
    },
    text::quote_excerpt,
};
use plimsoll_policy::karpenter::{self, CapacityType, Labels, set_instance_label};

const MAX_LISTINGS: usize = 50_000;
/// A memory size outside these bounds was probably written in another unit.
const MIN_MIB_PER_CORE: f64 = 64.0;
const MAX_MEMORY_MIB: f64 = 1e8;

/// An instance type as a price list gives it. Prices are for an hour.
#[derive(Default)]
pub(super) struct Listing<'a> {
    pub name: &'a str,
    pub cores: f64,
    pub memory_mib: f64,
    pub on_demand_price: Option<f64>,
    pub spot_price: Option<f64>,
    /// The architecture or the processor, in the list's own words.
    pub arch: Option<&'a str>,
    pub zone: Option<&'a str>,
    pub family: Option<&'a str>,
    pub generation: Option<u64>,
    pub gpu_count: u64,
    pub gpu_model: Option<&'a str>,
    pub max_pods: Option<u64>,
}

/// Checks listings as they are read, and collects their offerings.
#[derive(Default)]
pub(super) struct CatalogBuilder {
    offerings: Vec<Offering>,
    /// The name and the zone of each listing so far.
    listed: BTreeSet<(String, Option<String>)>,
}

impl CatalogBuilder {
    /// Adds the listing's offerings. An error does not name the file or the line; the caller does.
    pub(super) fn add(&mut self, listing: &Listing) -> Result<()> {
        let name_and_zone = (listing.name.to_owned(), listing.zone.map(String::from));
        let is_new = self.listed.insert(name_and_zone);
        ensure!(
            is_new,
            "{} is listed twice; remove one, or add a zone column",
            quote_excerpt(listing.name)
        );
        ensure!(
            listing.cores > 0.0 && listing.memory_mib >= MIN_MIB_PER_CORE * listing.cores.max(1.0),
            "the size is too small; write vcpu in cores and memory_mib in MiB"
        );
        ensure!(
            listing.memory_mib < MAX_MEMORY_MIB,
            "the size is too large; write memory_mib in MiB, not bytes"
        );
        ensure!(
            self.listed.len() <= MAX_LISTINGS,
            "there are more than the limit of {MAX_LISTINGS} offerings; split the file"
        );

        // Price lists write 0 for a way in which a type is not sold.
        let is_sold = |price: &f64| *price > 0.0;
        if let Some(price) = listing.on_demand_price.filter(is_sold) {
            self.offerings
                .push(listing.offering(CapacityType::OnDemand, price));
        }
        if let Some(price) = listing.spot_price.filter(is_sold) {
            self.offerings
                .push(listing.offering(CapacityType::Spot, price));
        }
        Ok(())
    }

    pub(super) fn into_offerings(self) -> Vec<Offering> {
        self.offerings
    }
}

impl Listing<'_> {
    fn offering(&self, capacity_type: CapacityType, list_price: f64) -> Offering {
        let gpus = Gpus {
            count: self.gpu_count,
            manufacturer: GpuManufacturer::infer(self.gpu_model.unwrap_or_default(), self.name),
        };
        let labels = self.labels(capacity_type, gpus);
        let machine = MachineSpec {
            cpu: Millicores::from_f64(1000.0 * self.cores),
            nominal_memory: Bytes::from_f64(self.memory_mib * f64::from(1 << 20)),
            max_pods: self.max_pods,
            is_arm: karpenter::label_or_empty(&labels, ARCH) == "arm64",
            ..MachineSpec::default()
        };

        Offering {
            labels,
            machine,
            gpus,
            list_price,
        }
    }

    /// Starts from the labels that follow from the type's name. The list's own columns override
    /// them.
    fn labels(&self, capacity_type: CapacityType, gpus: Gpus) -> Labels {
        let mut labels = karpenter::instance_labels(self.name, capacity_type);
        if let Some(arch) = self.arch {
            labels.insert(ARCH.into(), arch_label(arch));
        }
        if let Some(zone) = self.zone {
            labels.insert(ZONE.into(), zone.into());
        }

        if let Some(family) = self.family {
            set_instance_label(&mut labels, "family", family);
        }
        if let Some(generation) = self.generation {
            set_instance_label(&mut labels, "generation", generation);
        }
        set_instance_label(&mut labels, "cpu", self.cores);
        set_instance_label(&mut labels, "memory", self.memory_mib);
        if let Some(manufacturer) = gpus.manufacturer_label() {
            set_instance_label(&mut labels, "gpu-count", gpus.count);
            set_instance_label(&mut labels, "gpu-manufacturer", manufacturer);
        }
        labels
    }
}

/// Translates an architecture or a processor's name to the value of `kubernetes.io/arch`.
fn arch_label(text: &str) -> String {
    let text = text.to_lowercase();
    let has_any = |words: &[&str]| words.iter().any(|word| text.contains(word));

    if has_any(&["arm", "aarch64", "graviton", "ampere", "apple"]) {
        "arm64".into()
    } else if has_any(&["x86", "x64", "amd", "intel", "64-bit"]) {
        "amd64".into()
    } else {
        text
    }
}

/// Computes EKS's pod limit from a type's network interfaces. Each interface keeps one address for
/// itself, and two pods use the host's network.
pub(super) fn max_pods_by_addresses(interfaces: u64, addresses_per_interface: u64) -> u64 {
    let pod_addresses = interfaces.saturating_mul(addresses_per_interface.saturating_sub(1));
    pod_addresses.saturating_add(2)
}
