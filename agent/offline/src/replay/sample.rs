//! The CPU and memory that one pod used in one five-minute step.

use std::ops::{Add, AddAssign, Mul, Sub};

use plimsoll_core::model::{Amount, BYTES_PER_MIB, Bytes, Millicores, Resource, Resources};

/// A pod's use of both resources in one step.
///
/// A history holds tens of millions of samples. To keep each at eight bytes, a missing reading is
/// NaN rather than `None`.
#[derive(Clone, Copy, Debug, Default)]
pub struct UsageSample {
    pub(crate) millicores: f32,
    pub(crate) mib: f32,
}

impl UsageSample {
    /// A sample with no reading of either resource.
    pub const MISSING: Self = Self {
        millicores: f32::NAN,
        mib: f32::NAN,
    };

    pub fn from_resources(used: Resources) -> Self {
        Self {
            millicores: used.cpu.0 as f32,
            mib: (used.memory.as_f64() / BYTES_PER_MIB as f64) as f32,
        }
    }

    /// Makes a sample with a reading of one resource only, in millicores or bytes.
    pub fn only(resource: Resource, used: f64) -> Self {
        match resource {
            Resource::Cpu => Self {
                millicores: used as f32,
                ..Self::MISSING
            },
            Resource::Memory => Self {
                mib: (used / BYTES_PER_MIB as f64) as f32,
                ..Self::MISSING
            },
        }
    }

    /// Returns the millicores or the bytes, which are NaN if the reading is missing.
    pub(crate) fn get(self, resource: Resource) -> f64 {
        match resource {
            Resource::Cpu => self.millicores.into(),
            Resource::Memory => f64::from(self.mib) * BYTES_PER_MIB as f64,
        }
    }

    pub(crate) fn is_complete(self) -> bool {
        !self.millicores.is_nan() && !self.mib.is_nan()
    }

    /// Whether there is a reading of at least one resource.
    pub(crate) fn has_reading(self) -> bool {
        !self.millicores.is_nan() || !self.mib.is_nan()
    }

    /// Returns the CPU reading, if there is one.
    pub fn cpu(self) -> Option<Millicores> {
        if self.millicores.is_nan() {
            return None;
        }
        Some(Millicores::from_f64(self.millicores.round().into()))
    }

    /// Returns the memory reading, if there is one.
    pub(crate) fn memory(self) -> Option<Bytes> {
        if self.mib.is_nan() {
            return None;
        }
        Some(Bytes::from_f64(f64::from(self.mib) * BYTES_PER_MIB as f64))
    }

    /// Returns both amounts, with zero for a missing reading.
    pub(crate) fn to_resources(self) -> Resources {
        Resources {
            cpu: self.cpu().unwrap_or_default(),
            memory: self.memory().unwrap_or_default(),
        }
    }

    /// Takes each missing reading from `fallback`.
    pub(crate) fn or(mut self, fallback: Self) -> Self {
        if self.millicores.is_nan() {
            self.millicores = fallback.millicores;
        }
        if self.mib.is_nan() {
            self.mib = fallback.mib;
        }
        self
    }

    /// Takes the smaller reading of each resource, or the only one.
    pub(crate) fn min(self, other: Self) -> Self {
        Self {
            millicores: self.millicores.min(other.millicores),
            mib: self.mib.min(other.mib),
        }
    }

    /// Returns the highest reading of each resource, or zero if there is none.
    pub(crate) fn peak_of(samples: &[Self]) -> Self {
        samples.iter().copied().fold(Self::default(), Self::max)
    }

    /// Takes the greater reading of each resource, or the only one.
    pub(crate) fn max(self, other: Self) -> Self {
        Self {
            millicores: self.millicores.max(other.millicores),
            mib: self.mib.max(other.mib),
        }
    }
}

impl Add for UsageSample {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self {
            millicores: self.millicores + other.millicores,
            mib: self.mib + other.mib,
        }
    }
}

impl AddAssign for UsageSample {
    fn add_assign(&mut self, other: Self) {
        *self = *self + other;
    }
}

impl Sub for UsageSample {
    type Output = Self;

    fn sub(self, other: Self) -> Self {
        self + other * -1.0
    }
}

impl Mul<f32> for UsageSample {
    type Output = Self;

    fn mul(self, factor: f32) -> Self {
        Self {
            millicores: self.millicores * factor,
            mib: self.mib * factor,
        }
    }
}

/// Returns the mean of some readings, which is NaN, a missing reading, if there are none.
pub(super) fn mean_reading(readings: impl Iterator<Item = f32> + Clone) -> f32 {
    let count = readings.clone().count();
    readings.sum::<f32>() / count as f32
}
