//! The cgroup settings that Plimsoll writes, and their encoding on cgroup v1 and v2.
//!
//! Each value is encoded exactly as the kernel prints it back, so that comparing text tells whether
//! a setting is already in force.

use std::{path::PathBuf, time::Duration};

use plimsoll_core::model::{Bytes, Millicores};

use super::{Cgroup, Error, Hierarchy, Mounts, Shares, control_file, memory::page_size};

/// The CFS period that goes with every quota that Plimsoll writes.
const PERIOD_MICROS: u64 = 100_000;
const QUOTA_MICROS_PER_MILLICORE: u64 = PERIOD_MICROS / 1000;
/// The kernel rejects a quota of less than a millisecond.
const MIN_QUOTA_MICROS: u64 = 1000;
/// The kernel's maximum quota is a little under 2^44 microseconds.
const MAX_QUOTA_MICROS: u64 = 1 << 43;

/// A cgroup setting, together with its value.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CgroupSetting {
    /// The CPU limit: `cpu.max` on v2. `None` means no limit.
    Quota(Option<Millicores>),
    /// The CPU weight: `cpu.weight` on v2.
    Weight(Shares),
    /// Whether the cgroup is scheduled as `SCHED_IDLE`: `cpu.idle`.
    Idle(bool),
    /// The memory limit: `memory.max` on v2. `None` means no limit.
    MemoryLimit(Option<Bytes>),
}

/// A setting in the form that the kernel takes: a control file, and its content.
struct EncodedSetting {
    path: PathBuf,
    text: String,
}

impl Mounts {
    /// Whether the cgroup already has exactly this value.
    pub fn holds(&self, cgroup: &Cgroup, setting: CgroupSetting) -> Result<bool, Error> {
        // On v1, "no memory limit" is written as -1, but reads back as a huge number.
        if setting == CgroupSetting::MemoryLimit(None) {
            return Ok(self.memory_limit(cgroup)?.is_none());
        }

        let wanted = self.encode(cgroup, setting)?;
        let current = control_file::read(&wanted.path)?;
        Ok(current.trim() == wanted.text)
    }

    /// Writes the value to the cgroup's control file.
    pub fn write(&self, cgroup: &Cgroup, setting: CgroupSetting) -> Result<(), Error> {
        let encoded = self.encode(cgroup, setting)?;

        if let CgroupSetting::Quota(Some(quota)) = setting {
            self.prepare_for_quota(cgroup, quota)?;
        }
        control_file::write(&encoded.path, &encoded.text)
    }

    /// Adjusts the other settings on which a quota depends.
    fn prepare_for_quota(&self, cgroup: &Cgroup, quota: Millicores) -> Result<(), Error> {
        // On v2 the period is written together with the quota, but v1 has a separate file for it.
        if !self.cpu.v2 {
            let period_file = self.v1_period_file(cgroup);
            let period_micros: u64 = control_file::read_value(&period_file)?;
            if period_micros != PERIOD_MICROS {
                control_file::write(&period_file, &PERIOD_MICROS.to_string())?;
            }
        }

        // The kernel does not allow a burst above the quota, so lower the burst first.
        let quota_time = Duration::from_micros(quota_micros(quota));
        if self.burst(cgroup).is_ok_and(|burst| burst > quota_time) {
            self.set_burst(cgroup, quota_time)?;
        }
        Ok(())
    }

    fn encode(&self, cgroup: &Cgroup, setting: CgroupSetting) -> Result<EncodedSetting, Error> {
        let encoded = match setting {
            CgroupSetting::Quota(quota) => EncodedSetting {
                path: self.quota_file(cgroup),
                text: encode_quota(&self.cpu, quota),
            },
            CgroupSetting::Weight(shares) => EncodedSetting {
                path: self.weight_file(cgroup),
                text: encode_weight(&self.cpu, shares),
            },
            CgroupSetting::Idle(idle) => EncodedSetting {
                path: self.cpu.dir(cgroup).join("cpu.idle"),
                text: u8::from(idle).to_string(),
            },
            CgroupSetting::MemoryLimit(limit) => EncodedSetting {
                path: self.memory_limit_file(cgroup)?,
                text: encode_memory_limit(self.memory_hierarchy()?, limit),
            },
        };
        Ok(encoded)
    }
}

fn encode_quota(hierarchy: &Hierarchy, quota: Option<Millicores>) -> String {
    let limit = encode_limit(hierarchy, quota.map(quota_micros));
    if hierarchy.v2 {
        format!("{limit} {PERIOD_MICROS}")
    } else {
        limit
    }
}

fn encode_weight(hierarchy: &Hierarchy, shares: Shares) -> String {
    if hierarchy.v2 {
        shares.weight().to_string()
    } else {
        shares.0.to_string()
    }
}

fn encode_memory_limit(hierarchy: &Hierarchy, limit: Option<Bytes>) -> String {
    // The kernel stores the limit in whole pages, and prints back the rounded value.
    let page_size = page_size();
    let rounded = limit.map(|bytes| bytes.0 / page_size * page_size);
    encode_limit(hierarchy, rounded)
}

/// Encodes a number, or the word for "no limit" in this version of cgroups.
fn encode_limit(hierarchy: &Hierarchy, limit: Option<u64>) -> String {
    match limit {
        Some(value) => value.to_string(),
        None if hierarchy.v2 => "max".to_owned(),
        None => "-1".to_owned(),
    }
}

/// Converts a rate to the time per period, within the range that the kernel accepts.
fn quota_micros(quota: Millicores) -> u64 {
    let micros = quota.0.saturating_mul(QUOTA_MICROS_PER_MILLICORE);
    micros.clamp(MIN_QUOTA_MICROS, MAX_QUOTA_MICROS)
}
