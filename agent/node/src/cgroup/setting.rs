//! The cgroup settings that Plimsoll writes, and their encoding on cgroup v1 and v2.
//!
//! Each value is encoded exactly as the kernel prints it back, so that comparing text tells whether
//! a setting is already in force.

use std::{path::PathBuf, time::Duration};

use plimsoll_core::model::{Bytes, CpuBandwidth};

use super::{Cgroup, Error, Hierarchy, Mounts, Shares, control_file, memory::page_size};

/// The kernel rejects a quota of less than a millisecond.
const MIN_QUOTA_MICROS: u64 = 1000;
/// The kernel's maximum quota is a little under 2^44 microseconds.
const MAX_QUOTA_MICROS: u64 = 1 << 43;

/// A cgroup setting, together with its value.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CgroupSetting {
    /// The CPU limit: `cpu.max` on v2. `None` means no limit.
    Quota(Option<CpuBandwidth>),
    /// The CPU weight: `cpu.weight` on v2.
    Weight(Shares),
    /// Whether the cgroup is scheduled as `SCHED_IDLE`: `cpu.idle`.
    Idle(bool),
    /// The memory limit: `memory.max` on v2. `None` means no limit.
    MemoryLimit(Option<Bytes>),
}

impl CgroupSetting {
    /// Returns the CFS period that goes with a quota, or `None` for any other setting.
    pub(crate) fn period(self) -> Option<Duration> {
        match self {
            Self::Quota(quota) => Some(period_of(quota)),
            Self::Weight(_) | Self::Idle(_) | Self::MemoryLimit(_) => None,
        }
    }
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

        // On v2 the period is part of the quota's text, but v1 has a separate file for it.
        if let Some(period) = setting.period()
            && !self.cpu.v2
            && self.period(cgroup)? != period
        {
            return Ok(false);
        }

        let wanted = self.encode(cgroup, setting)?;
        let current = control_file::read(&wanted.path)?;
        Ok(current.trim() == wanted.text)
    }

    /// Writes the value to the cgroup's control file.
    pub fn write(&self, cgroup: &Cgroup, setting: CgroupSetting) -> Result<(), Error> {
        let encoded = self.encode(cgroup, setting)?;

        let CgroupSetting::Quota(quota) = setting else {
            return control_file::write(&encoded.path, &encoded.text);
        };

        if let Some(quota) = quota {
            self.lower_burst_to(cgroup, quota)?;
        }
        if self.cpu.v2 {
            control_file::write(&encoded.path, &encoded.text)
        } else {
            self.write_v1_quota(cgroup, &encoded, quota)
        }
    }

    /// Makes way for a quota, since the kernel does not allow a burst above it.
    fn lower_burst_to(&self, cgroup: &Cgroup, quota: CpuBandwidth) -> Result<(), Error> {
        let quota_time = Duration::from_micros(quota_micros(quota));
        if self.burst(cgroup).is_ok_and(|burst| burst > quota_time) {
            self.set_burst(cgroup, quota_time)?;
        }
        Ok(())
    }

    /// Writes the two files of a quota on v1. Between the writes the limit must not dip, or the
    /// kernel would refuse it for being under a child's.
    fn write_v1_quota(
        &self,
        cgroup: &Cgroup,
        encoded: &EncodedSetting,
        quota: Option<CpuBandwidth>,
    ) -> Result<(), Error> {
        let old_period = self.period(cgroup)?;
        let period = period_of(quota);
        let write_quota = || control_file::write(&encoded.path, &encoded.text);
        let write_period = || {
            let micros = period.as_micros().to_string();
            control_file::write(&self.v1_period_file(cgroup), &micros)
        };

        if period == old_period {
            write_quota()
        } else if period > old_period || quota.is_none() {
            write_quota()?;
            write_period()
        } else {
            write_period()?;
            write_quota()
        }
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

fn encode_quota(hierarchy: &Hierarchy, quota: Option<CpuBandwidth>) -> String {
    let limit = encode_limit(hierarchy, quota.map(quota_micros));
    if hierarchy.v2 {
        format!("{limit} {}", period_of(quota).as_micros())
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

/// Returns a quota's period. A cgroup with no limit gets the default back.
fn period_of(quota: Option<CpuBandwidth>) -> Duration {
    quota.map_or(CpuBandwidth::DEFAULT_PERIOD, |quota| quota.period)
}

/// Converts a rate to the time per period, within the range that the kernel accepts.
fn quota_micros(quota: CpuBandwidth) -> u64 {
    // A millicore is a microsecond in each millisecond.
    let micros = quota
        .limit
        .0
        .saturating_mul(quota.period.as_millis() as u64);
    micros.clamp(MIN_QUOTA_MICROS, MAX_QUOTA_MICROS)
}
