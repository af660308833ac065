//! Units for amounts of CPU and memory, and for the fractions that scale them.
//!
//! Each has its own type, so that they cannot be mixed up.

use std::{
    fmt,
    iter::Sum,
    ops::{Add, Sub},
    time::Duration,
};

use serde::{Deserialize, Serialize};

pub(super) const MILLICORES_PER_CORE: u64 = 1000;
pub const BYTES_PER_MIB: u64 = 1 << 20;
pub const BYTES_PER_GIB: u64 = 1 << 30;

/// The tolerance that is added before rounding down. Without it, a floating-point error could turn
/// 1000 × 1.1 into 1099.
const ROUNDING_TOLERANCE: f64 = 1e-6;

/// A whole, non-negative amount of one resource. Arithmetic on it saturates.
pub trait Amount:
    Copy + Ord + Default + fmt::Display + Add<Output = Self> + Sub<Output = Self>
{
    fn as_f64(self) -> f64;

    /// Rounds down. Negative values and NaN become zero.
    fn from_f64(value: f64) -> Self;

    /// Multiplies by `factor`, and rounds down.
    #[must_use]
    fn scale(self, factor: f64) -> Self {
        Self::from_f64(self.as_f64() * factor)
    }
}

/// Implements [`Amount`] and its arithmetic for a newtype around a `u64`.
macro_rules! impl_amount {
    ($name:ident) => {
        impl Amount for $name {
            fn as_f64(self) -> f64 {
                self.0 as f64
            }

            fn from_f64(value: f64) -> Self {
                Self((value + ROUNDING_TOLERANCE) as u64)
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
            fn sum<I: Iterator<Item = Self>>(amounts: I) -> Self {
                amounts.fold(Self(0), Add::add)
            }
        }
    };
}

/// Thousandths of a CPU core.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Millicores(pub u64);

impl_amount!(Millicores);

impl Millicores {
    /// Returns the CPU usage that spends `runtime` in `elapsed`, or `None` if no time has passed.
    pub fn from_runtime(runtime: Duration, elapsed: Duration) -> Option<Self> {
        if elapsed.is_zero() {
            return None;
        }
        let cores = runtime.div_duration_f64(elapsed);
        Some(Self::from_f64(MILLICORES_PER_CORE as f64 * cores))
    }

    pub fn cores(self) -> f64 {
        self.as_f64() / MILLICORES_PER_CORE as f64
    }

    /// Whether the amount is a whole number of cores, as zero is.
    pub(super) fn is_whole_cores(self) -> bool {
        self.0.is_multiple_of(MILLICORES_PER_CORE)
    }
}

impl fmt::Display for Millicores {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}m", self.0)
    }
}

/// Bytes of memory. They are displayed in whole MiB, rounded down.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Bytes(pub u64);

impl_amount!(Bytes);

impl Bytes {
    pub fn gib(self) -> f64 {
        self.as_f64() / BYTES_PER_GIB as f64
    }
}

impl fmt::Display for Bytes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}Mi", self.0 / BYTES_PER_MIB)
    }
}

/// A share of a whole: 0.8 is 80%.
#[derive(Clone, Copy, Debug, Default, PartialEq, PartialOrd, Serialize, Deserialize)]
pub struct Share(pub f64);

impl Share {
    pub fn from_percent(percent: f64) -> Self {
        Self(percent / 100.0)
    }

    /// Returns this share of `whole`, rounded down.
    pub fn of<A: Amount>(self, whole: A) -> A {
        whole.scale(self.0)
    }
}

impl fmt::Display for Share {
    /// Writes a percentage with at most one decimal.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let tenths_of_a_percent = (self.0 * 1000.0).round();
        write!(f, "{}%", tenths_of_a_percent / 10.0)
    }
}

/// An amplification ratio: a node's amplified size divided by its real size.
#[derive(Clone, Copy, Debug, PartialEq, PartialOrd, Serialize, Deserialize)]
pub struct Ratio(pub f64);

impl Ratio {
    /// No amplification.
    pub const ONE: Self = Self(1.0);
}

impl fmt::Display for Ratio {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:.2}", self.0)
    }
}
