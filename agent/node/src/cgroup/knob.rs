//! The settings that Plimsoll writes, and how each is spelt on v1 and v2.

use std::{fs, io::Write, path::PathBuf, time::Duration};

use super::{Cgroup, Error, Mounts, read, read_value};
use plimsoll_core::model::{Bytes, Millicores};

const PERIOD_MICROS: u64 = 100_000;
/// The kernel refuses a quota under a millisecond.
const LEAST_QUOTA_MICROS: u64 = 1000;
/// The kernel's greatest quota is a little under 2^44 microseconds.
const GREATEST_QUOTA_MICROS: u64 = 1 << 43;
/// What v1 shows for no memory limit is the largest whole number of pages below 2^63.
const V1_UNLIMITED_BYTES: u64 = 1 << 62;

/// A CPU weight in v1's terms, where a core is 1024.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Shares(pub u64);

impl Shares {
    /// What kubelet gives every best-effort cgroup.
    pub const LEAST: Self = Self(2);
    const GREATEST: u64 = 262_144;

    pub fn for_request(request: Millicores) -> Self {
        Self((request.0.saturating_mul(1024) / 1000).clamp(Self::LEAST.0, Self::GREATEST))
    }

    /// Kubelet's mapping to v2's `cpu.weight`.
    pub fn weight(self) -> u64 {
        1 + self.0.saturating_sub(2) * 9999 / (Self::GREATEST - 2)
    }
}

/// A setting and its value. `None` is no limit.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Knob {
    Quota(Option<Millicores>),
    Weight(Shares),
    Idle(bool),
    MemoryLimit(Option<Bytes>),
}

impl Mounts {
    pub fn quota(&self, cgroup: &Cgroup) -> Result<Option<Millicores>, Error> {
        let (path, _) = self.spell(cgroup, Knob::Quota(None))?;
        let text = read(&path)?;
        let mut words = text.split_whitespace();
        let Some(quota) = words.next().and_then(|word| word.parse::<u64>().ok()) else {
            return Ok(None);
        };
        let period = match words.next() {
            Some(word) => word.parse().ok(),
            None => Some(read_value(&path.with_file_name("cpu.cfs_period_us"))?),
        };
        let millis = period.and_then(|period| quota.saturating_mul(1000).checked_div(period));
        millis
            .map(|millis| Some(Millicores(millis)))
            .ok_or(Error::Malformed(path))
    }

    pub fn memory_limit_file(&self, cgroup: &Cgroup) -> Result<PathBuf, Error> {
        Ok(self
            .memory_hierarchy()?
            .file(cgroup, "memory.limit_in_bytes", "memory.max"))
    }

    pub fn memory_limit(&self, cgroup: &Cgroup) -> Result<Option<Bytes>, Error> {
        let path = self.memory_limit_file(cgroup)?;
        Ok(read(&path)?
            .trim()
            .parse()
            .ok()
            .filter(|bytes| *bytes < V1_UNLIMITED_BYTES)
            .map(Bytes))
    }

    /// The CPU request that kubelet would have turned into this cgroup's weight.
    pub fn implied_request(&self, cgroup: &Cgroup) -> Result<Millicores, Error> {
        let value: u64 = read_value(&self.cpu.file(cgroup, "cpu.shares", "cpu.weight"))?;
        let shares = match self.cpu.v2 {
            true => 2 + ((value.clamp(1, 10_000) - 1) * (Shares::GREATEST - 2)).div_ceil(9999),
            false => value.min(Shares::GREATEST),
        };
        Ok(Millicores((shares * 1000).div_ceil(1024)))
    }

    /// Whether v2's `cpu.weight` reads as 0, which is below the least weight.
    pub fn shows_no_weight(&self, cgroup: &Cgroup) -> bool {
        matches!(
            read_value::<u64>(&self.cpu.dir(cgroup).join("cpu.weight")),
            Ok(0)
        )
    }

    /// Whether the cgroup's file says just this.
    pub fn holds(&self, cgroup: &Cgroup, knob: Knob) -> Result<bool, Error> {
        let (path, wanted) = self.spell(cgroup, knob)?;
        match knob {
            Knob::MemoryLimit(None) => Ok(self.memory_limit(cgroup)?.is_none()),
            _ => Ok(read(&path)?.trim() == wanted),
        }
    }

    pub fn write(&self, cgroup: &Cgroup, knob: Knob) -> Result<(), Error> {
        let (path, text) = self.spell(cgroup, knob)?;
        if let Knob::Quota(Some(quota)) = knob {
            self.prepare_for_quota(cgroup, quota_micros(quota))?;
        }
        write(path, &text)
    }

    /// Sets v1's separate period, and lowers a burst that the kernel would find above the quota.
    fn prepare_for_quota(&self, cgroup: &Cgroup, micros: u64) -> Result<(), Error> {
        let period = self.cpu.dir(cgroup).join("cpu.cfs_period_us");
        if !self.cpu.v2 && read_value::<u64>(&period)? != PERIOD_MICROS {
            write(period, &PERIOD_MICROS.to_string())?;
        }
        let quota = Duration::from_micros(micros);
        if self.burst(cgroup).is_ok_and(|burst| burst > quota) {
            self.set_burst(cgroup, quota)?;
        }
        Ok(())
    }

    /// The file, and its content as the kernel prints it back.
    fn spell(&self, cgroup: &Cgroup, knob: Knob) -> Result<(PathBuf, String), Error> {
        let limit = |value: Option<u64>, v2| match value {
            Some(value) => value.to_string(),
            None => if v2 { "max" } else { "-1" }.into(),
        };
        let cpu = &self.cpu;
        Ok(match knob {
            Knob::Quota(quota) => {
                let quota = limit(quota.map(quota_micros), cpu.v2);
                let text = if cpu.v2 {
                    format!("{quota} {PERIOD_MICROS}")
                } else {
                    quota
                };
                (self.quota_file(cgroup), text)
            }
            Knob::Weight(shares) => {
                let value = if cpu.v2 { shares.weight() } else { shares.0 };
                (
                    cpu.file(cgroup, "cpu.shares", "cpu.weight"),
                    value.to_string(),
                )
            }
            Knob::Idle(idle) => (cpu.dir(cgroup).join("cpu.idle"), u8::from(idle).to_string()),
            Knob::MemoryLimit(bytes) => {
                let memory = self.memory_hierarchy()?;
                let page = rustix::param::page_size() as u64;
                let text = limit(bytes.map(|bytes| bytes.0 / page * page), memory.v2);
                (self.memory_limit_file(cgroup)?, text)
            }
        })
    }
}

fn quota_micros(quota: Millicores) -> u64 {
    quota
        .0
        .saturating_mul(PERIOD_MICROS / 1000)
        .clamp(LEAST_QUOTA_MICROS, GREATEST_QUOTA_MICROS)
}

/// Never creates the file, so that a vanished cgroup reads as gone.
pub(super) fn write(path: PathBuf, text: &str) -> Result<(), Error> {
    let file = fs::OpenOptions::new().write(true).open(&path);
    file.and_then(|mut file| file.write_all(text.as_bytes()))
        .map_err(Error::at(&path))
}
