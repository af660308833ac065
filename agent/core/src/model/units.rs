//! Quantities and identities that must not be mixed up.

use std::{
    fmt,
    iter::Sum,
    ops::{Add, Index, IndexMut, Sub},
    time::Duration,
};

use serde::{Deserialize, Serialize};

/// A whole, non-negative amount of one resource. Arithmetic on it saturates.
pub trait Amount:
    Copy + Ord + Default + fmt::Display + Add<Output = Self> + Sub<Output = Self>
{
    fn as_f64(self) -> f64;
    /// Rounds down. Negative values and NaN become zero.
    fn from_f64(value: f64) -> Self;

    #[must_use]
    fn scale(self, factor: f64) -> Self {
        Self::from_f64(self.as_f64() * factor)
    }
}

macro_rules! amount {
    ($(#[$doc:meta])* $name:ident) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
        pub struct $name(pub u64);

        impl Amount for $name {
            fn as_f64(self) -> f64 {
                self.0 as f64
            }
            fn from_f64(value: f64) -> Self {
                // Keeps 1000 × 1.1 from rounding down to 1099.
                Self((value + 1e-6) as u64)
            }
        }
        impl Add for $name {
            type Output = Self;
            fn add(self, other: Self) -> Self {
                Self(self.0.saturating_add(other.0))
            }
        }
        impl Sub for $name {
            type Output = Self;
            fn sub(self, other: Self) -> Self {
                Self(self.0.saturating_sub(other.0))
            }
        }
        impl Sum for $name {
            fn sum<I: Iterator<Item = Self>>(items: I) -> Self {
                items.fold(Self(0), Add::add)
            }
        }
    };
}

amount!(
    /// Thousandths of a CPU core.
    Millicores
);
amount!(
    /// Bytes of memory.
    Bytes
);

impl Millicores {
    /// The rate at which `runtime` was spent over `elapsed`; absent if no time passed.
    pub fn from_runtime(runtime: Duration, elapsed: Duration) -> Option<Self> {
        (!elapsed.is_zero()).then(|| Self::from_f64(1000.0 * runtime.div_duration_f64(elapsed)))
    }

    pub fn cores(self) -> f64 {
        self.as_f64() / 1000.0
    }
}

impl fmt::Display for Millicores {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}m", self.0)
    }
}

impl Bytes {
    pub fn gib(self) -> f64 {
        self.as_f64() / f64::from(1 << 30)
    }
}

impl fmt::Display for Bytes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}Mi", self.0 >> 20)
    }
}

/// The two resources that Plimsoll governs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Resource {
    Cpu,
    Memory,
}

impl Resource {
    pub const ALL: [Self; 2] = [Self::Cpu, Self::Memory];

    /// Its name in Kubernetes.
    pub fn name(self) -> &'static str {
        match self {
            Self::Cpu => "cpu",
            Self::Memory => "memory",
        }
    }

    /// Prints millicores or bytes with their unit.
    pub fn show(self, amount: f64) -> String {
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

/// One value of the same type for each resource, such as a ratio.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct PerResource<T> {
    pub cpu: T,
    pub memory: T,
}

impl<T> PerResource<T> {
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

/// An amount of CPU and an amount of memory.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Resources {
    #[serde(rename = "cpuMillis")]
    pub cpu: Millicores,
    #[serde(rename = "memoryBytes")]
    pub memory: Bytes,
}

impl Resources {
    /// Rounds each amount down.
    pub fn from_fn(mut amount: impl FnMut(Resource) -> f64) -> Self {
        Self {
            cpu: Millicores::from_f64(amount(Resource::Cpu)),
            memory: Bytes::from_f64(amount(Resource::Memory)),
        }
    }

    /// In millicores or bytes, for formulas that treat both resources alike.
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
    pub fn fits(self, limit: Self) -> bool {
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
    fn sum<I: Iterator<Item = Self>>(items: I) -> Self {
        items.fold(Self::default(), Add::add)
    }
}

impl fmt::Display for Resources {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "cpu {}, memory {}", self.cpu, self.memory)
    }
}

/// A share of a whole: 0.8 is 80%.
#[derive(Clone, Copy, Debug, Default, PartialEq, PartialOrd, Serialize, Deserialize)]
pub struct Share(pub f64);

impl Share {
    pub fn from_percent(percent: f64) -> Self {
        Self(percent / 100.0)
    }

    pub fn of<A: Amount>(self, whole: A) -> A {
        whole.scale(self.0)
    }
}

impl fmt::Display for Share {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}%", (self.0 * 1000.0).round() / 10.0)
    }
}

/// Amplified size over real size. 1 is no amplification.
#[derive(Clone, Copy, Debug, PartialEq, PartialOrd, Serialize, Deserialize)]
pub struct Ratio(pub f64);

impl Ratio {
    pub const ONE: Self = Self(1.0);
}

impl fmt::Display for Ratio {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:.2}", self.0)
    }
}

/// A moment on the kernel's monotonic clock, which the kernel programs share and nobody can set.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Moment(pub Duration);

impl Moment {
    pub fn from_nanos(nanos: u64) -> Self {
        Self(Duration::from_nanos(nanos))
    }

    pub fn as_nanos(self) -> u64 {
        self.0.as_nanos() as u64
    }

    pub fn since(self, earlier: Self) -> Duration {
        self.0.saturating_sub(earlier.0)
    }
}

impl Add<Duration> for Moment {
    type Output = Self;
    fn add(self, later: Duration) -> Self {
        Self(self.0.saturating_add(later))
    }
}

/// The UID that names a pod's cgroup.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct PodUid(pub String);

impl fmt::Display for PodUid {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

/// The kernel's number for a NUMA node.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct NumaId(pub u32);
