//! A node's size: the CPU and memory in the `capacity` and `allocatable` of its status.

use k8s_openapi::api::core::v1::NodeStatus;
use serde::{Deserialize, Serialize};

use super::{
    Bytes, Millicores, Resource, Resources,
    amount::MILLICORES_PER_CORE,
    quantity::{Quantities, parse_resources},
};

const BYTES_PER_KIB: u64 = 1024;

/// A field of a Node's status that amplification changes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SizeField {
    Capacity,
    Allocatable,
}

impl SizeField {
    pub const ALL: [Self; 2] = [Self::Capacity, Self::Allocatable];

    /// The field's name in the API.
    pub fn name(self) -> &'static str {
        match self {
            Self::Capacity => "capacity",
            Self::Allocatable => "allocatable",
        }
    }

    /// Returns the resource list that `status` has in this field.
    pub fn of(self, status: &NodeStatus) -> Option<&Quantities> {
        match self {
            Self::Capacity => status.capacity.as_ref(),
            Self::Allocatable => status.allocatable.as_ref(),
        }
    }
}

/// A node's capacity and allocatable, whether real or amplified.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct NodeSize {
    pub capacity: Resources,
    pub allocatable: Resources,
}

impl NodeSize {
    /// Parses the four quantities that `lookup` gives. All must be present and valid.
    pub(super) fn parse<'a>(
        lookup: impl Fn(SizeField, Resource) -> Option<&'a String>,
    ) -> Option<Self> {
        Some(Self {
            capacity: parse_resources(|resource| lookup(SizeField::Capacity, resource))?,
            allocatable: parse_resources(|resource| lookup(SizeField::Allocatable, resource))?,
        })
    }

    /// Formats one of the four amounts as an exact Kubernetes quantity.
    pub fn quantity(&self, field: SizeField, resource: Resource) -> String {
        let amounts = match field {
            SizeField::Capacity => self.capacity,
            SizeField::Allocatable => self.allocatable,
        };
        match resource {
            Resource::Cpu => cpu_quantity(amounts.cpu),
            Resource::Memory => memory_quantity(amounts.memory),
        }
    }
}

fn cpu_quantity(cpu: Millicores) -> String {
    if cpu.is_whole_cores() {
        (cpu.0 / MILLICORES_PER_CORE).to_string()
    } else {
        format!("{}m", cpu.0)
    }
}

fn memory_quantity(Bytes(bytes): Bytes) -> String {
    if bytes.is_multiple_of(BYTES_PER_KIB) {
        format!("{}Ki", bytes / BYTES_PER_KIB)
    } else {
        bytes.to_string()
    }
}
