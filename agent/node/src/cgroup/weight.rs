//! CPU weights, which divide the CPU among cgroups that compete for it.
//!
//! Kubelet derives a cgroup's weight from the pod's CPU request. Cgroup v1 calls the weight
//! `cpu.shares` and v2 calls it `cpu.weight`, and the two have different ranges. This module has
//! kubelet's conversions, and their inverses.

use std::path::PathBuf;

use plimsoll_core::model::Millicores;

use super::{Cgroup, Error, Mounts, control_file};

const SHARES_PER_CORE: u64 = 1024;
const MILLICORES_PER_CORE: u64 = 1000;

// The range of v1's `cpu.shares`.
const MIN_SHARES: u64 = 2;
const MAX_SHARES: u64 = 262_144;
const SHARES_SPAN: u64 = MAX_SHARES - MIN_SHARES;

// The range of v2's `cpu.weight`.
const MIN_WEIGHT: u64 = 1;
const MAX_WEIGHT: u64 = 10_000;
const WEIGHT_SPAN: u64 = MAX_WEIGHT - MIN_WEIGHT;

/// A CPU weight in the units of v1's `cpu.shares`, in which one core is 1024.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Shares(pub u64);

impl Shares {
    /// The minimum weight, which kubelet gives to every best-effort cgroup.
    pub const LEAST: Self = Self(MIN_SHARES);

    /// Returns the weight that kubelet gives to a cgroup with this CPU request.
    pub fn for_request(request: Millicores) -> Self {
        let shares = request.0.saturating_mul(SHARES_PER_CORE) / MILLICORES_PER_CORE;
        Self(shares.clamp(MIN_SHARES, MAX_SHARES))
    }

    /// Inverts [`Self::for_request`], rounding up where that rounds down.
    fn to_request(self) -> Millicores {
        let shares = self.0.min(MAX_SHARES);
        Millicores((shares * MILLICORES_PER_CORE).div_ceil(SHARES_PER_CORE))
    }

    /// Converts to v2's `cpu.weight` as kubelet does: linearly, from one range to the other.
    pub(crate) fn weight(self) -> u64 {
        let above_minimum = self.0.saturating_sub(MIN_SHARES);
        MIN_WEIGHT + above_minimum * WEIGHT_SPAN / SHARES_SPAN
    }

    /// Inverts [`Self::weight`], rounding up where that rounds down.
    fn from_weight(weight: u64) -> Self {
        let above_minimum = weight.clamp(MIN_WEIGHT, MAX_WEIGHT) - MIN_WEIGHT;
        Self(MIN_SHARES + (above_minimum * SHARES_SPAN).div_ceil(WEIGHT_SPAN))
    }
}

impl Mounts {
    pub(super) fn weight_file(&self, cgroup: &Cgroup) -> PathBuf {
        self.cpu.file(cgroup, "cpu.shares", "cpu.weight")
    }

    /// Returns the CPU request that kubelet would have turned into this cgroup's weight.
    pub(crate) fn implied_request(&self, cgroup: &Cgroup) -> Result<Millicores, Error> {
        let value = control_file::read_value(&self.weight_file(cgroup))?;
        let shares = if self.cpu.v2 {
            Shares::from_weight(value)
        } else {
            Shares(value)
        };
        Ok(shares.to_request())
    }

    /// Whether v2's `cpu.weight` reads as 0, which is below the minimum. Linux 6.1 shows that for
    /// a cgroup in the idle class.
    pub(crate) fn shows_no_weight(&self, cgroup: &Cgroup) -> bool {
        let path = self.cpu.dir(cgroup).join("cpu.weight");
        matches!(control_file::read_value::<u64>(&path), Ok(0))
    }
}
