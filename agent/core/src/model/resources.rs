//! The two resources that Plimsoll manages, CPU and memory, and pairs of values for them.
//!
//! Most rules treat both resources alike, so they are written once and indexed by [`Resource`].

use std::{
    fmt,
    iter::Sum,
    ops::{Add, Index, IndexMut, Sub},
};

use serde::{Deserialize, Serialize};

use super::{Amount, Bytes, Millicores};

/// A resource that Plimsoll manages.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Resource {
    Cpu,
    Memory,
}

impl Resource {
    pub const ALL: [Self; 2] = [Self::Cpu, Self::Memory];

    /// The resource's name in Kubernetes.
    pub fn name(self) -> &'static str {
        match self {
            Self::Cpu => "cpu",
            Self::Memory => "memory",
        }
    }

    /// Formats an amount of this resource, given in millicores or bytes, with its unit.
    pub fn format_amount(self, amount: f64) -> String {
        match self {
            Self::Cpu => Millicores::from_f64(amount).to_string(),
            Self::Memory => Bytes::from_f64(amount).to_string(),
        }
    }
}

impl fmt::Display for Resource {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

/// A value of the same type for each resource, such as a ratio.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct PerResource<T> {
    pub cpu: T,
    pub memory: T,
}

impl<T> PerResource<T> {
    /// Calls `value` for CPU, and then for memory.
    pub fn from_fn(mut value: impl FnMut(Resource) -> T) -> Self {
        Self {
            cpu: value(Resource::Cpu),
            memory: value(Resource::Memory),
        }
    }
}

impl PerResource<bool> {
    pub fn any(self) -> bool {
        self.cpu || self.memory
    }
}

impl<T> Index<Resource> for PerResource<T> {
    type Output = T;

    fn index(&self, resource: Resource) -> &T {
        match resource {
            Resource::Cpu => &self.cpu,
            Resource::Memory => &self.memory,
        }
    }
}

impl<T> IndexMut<Resource> for PerResource<T> {
    fn index_mut(&mut self, resource: Resource) -> &mut T {
        match resource {
            Resource::Cpu => &mut self.cpu,
            Resource::Memory => &mut self.memory,
        }
    }
}

/// An amount of CPU and an amount of memory. Arithmetic on them saturates.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Resources {
    #[serde(rename = "cpuMillis")]
    pub cpu: Millicores,
    #[serde(rename = "memoryBytes")]
    pub memory: Bytes,
}

impl Resources {
    /// Calls `amount` for the millicores and then for the bytes, and rounds both down.
    pub fn from_fn(mut amount: impl FnMut(Resource) -> f64) -> Self {
        Self {
            cpu: Millicores::from_f64(amount(Resource::Cpu)),
            memory: Bytes::from_f64(amount(Resource::Memory)),
        }
    }

    /// Returns the millicores or the bytes, for formulas that treat both resources alike.
    pub fn get(self, resource: Resource) -> f64 {
        match resource {
            Resource::Cpu => self.cpu.as_f64(),
            Resource::Memory => self.memory.as_f64(),
        }
    }

    /// The greater amount of each resource.
    #[must_use]
    pub fn max(self, other: Self) -> Self {
        Self {
            cpu: self.cpu.max(other.cpu),
            memory: self.memory.max(other.memory),
        }
    }

    /// The smaller amount of each resource.
    #[must_use]
    pub fn min(self, other: Self) -> Self {
        Self {
            cpu: self.cpu.min(other.cpu),
            memory: self.memory.min(other.memory),
        }
    }

    /// Whether neither resource is above `limit`.
    pub fn fits_within(self, limit: Self) -> bool {
        self.cpu <= limit.cpu && self.memory <= limit.memory
    }
}

impl Add for Resources {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self {
            cpu: self.cpu + other.cpu,
            memory: self.memory + other.memory,
        }
    }
}

impl Sub for Resources {
    type Output = Self;

    fn sub(self, other: Self) -> Self {
        Self {
            cpu: self.cpu - other.cpu,
            memory: self.memory - other.memory,
        }
    }
}

impl Sum for Resources {
    fn sum<I: Iterator<Item = Self>>(amounts: I) -> Self {
        amounts.fold(Self::default(), Add::add)
    }
}

impl fmt::Display for Resources {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "cpu {}, memory {}", self.cpu, self.memory)
    }
}
