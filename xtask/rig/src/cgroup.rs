//! One CPU cgroup, behind an interface that is the same for cgroup v1 and v2.
//!
//! This module shares no code with the agent, so that the tests check the agent's writes
//! independently. Quotas and requests are in millicores.

use std::fs::{self, OpenOptions};
use std::io::{ErrorKind, Write};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result};

use crate::wait::wait_until;

pub(crate) const MILLIS_PER_CORE: u64 = 1000;

// The range of v1's `cpu.shares`, and of v2's `cpu.weight`.
const MIN_SHARES: u64 = 2;
const MAX_SHARES: u64 = 262_144;
const MIN_WEIGHT: u64 = 1;
const MAX_WEIGHT: u64 = 10_000;
const SHARES_PER_CORE: u64 = 1024;
/// The weight that the scheduler takes for [`SHARES_PER_CORE`].
const DEFAULT_WEIGHT: u64 = 100;

const REMOVAL_TIMEOUT: Duration = Duration::from_secs(10);

/// The cgroup version on which the CPU controller is mounted.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Version {
    V1,
    V2,
}

/// The path of a CPU cgroup, which need not exist yet.
#[derive(Clone, Debug)]
pub(crate) struct Cgroup {
    version: Version,
    cpu_dir: PathBuf,
    /// The directory that has the CPU time. It differs from `cpu_dir` only where v1 mounts
    /// `cpuacct` separately.
    accounting_dir: PathBuf,
    /// On v1, the cgroup and those below it weigh what they would on v2.
    pub(crate) has_v2_weights: bool,
}

impl Cgroup {
    pub(crate) fn v1(cpu_dir: PathBuf, accounting_dir: PathBuf) -> Self {
        Self {
            version: Version::V1,
            cpu_dir,
            accounting_dir,
            has_v2_weights: false,
        }
    }

    pub(crate) fn v2(dir: PathBuf) -> Self {
        Self {
            version: Version::V2,
            cpu_dir: dir.clone(),
            accounting_dir: dir,
            has_v2_weights: true,
        }
    }

    pub(crate) fn child(&self, name: &str) -> Self {
        Self {
            version: self.version,
            cpu_dir: self.cpu_dir.join(name),
            accounting_dir: self.accounting_dir.join(name),
            has_v2_weights: self.has_v2_weights,
        }
    }

    pub(crate) fn version(&self) -> Version {
        self.version
    }

    pub(crate) fn cpu_dir(&self) -> &Path {
        &self.cpu_dir
    }

    /// Returns the cgroup's directory in each of its hierarchies.
    pub(crate) fn dirs(&self) -> Vec<&Path> {
        if self.accounting_dir == self.cpu_dir {
            vec![&self.cpu_dir]
        } else {
            vec![&self.cpu_dir, &self.accounting_dir]
        }
    }

    /// Creates the cgroup, with the weight that kubelet gives to this CPU request.
    pub(crate) fn create(&self, request_millis: u64) -> Result<()> {
        if self.version == Version::V2
            && let Some(parent) = self.cpu_dir.parent()
        {
            enable_cpu_controller_for_children(parent)?;
        }

        for dir in self.dirs() {
            fs::create_dir(dir).with_context(|| {
                format!(
                    "cannot create {}: the cgroup mount must be writable",
                    dir.display()
                )
            })?;
        }

        self.set_request(request_millis)
    }

    /// Removes the cgroup and all below it, waiting for processes that are still exiting.
    pub(crate) fn remove(&self) -> Result<()> {
        // Try every hierarchy even if one fails, and report the first error.
        let mut result = Ok(());
        for dir in self.dirs() {
            let removal = remove_recursively(dir);
            result = result.and(removal);
        }
        result
    }

    /// Moves a process into the cgroup.
    pub(crate) fn adopt(&self, pid: u32) -> Result<()> {
        for dir in self.dirs() {
            write(&dir.join("cgroup.procs"), &pid.to_string())?;
        }
        Ok(())
    }

    /// Sets the weight that kubelet gives to this CPU request.
    pub(crate) fn set_request(&self, millis: u64) -> Result<()> {
        let shares = (millis * SHARES_PER_CORE / MILLIS_PER_CORE).clamp(MIN_SHARES, MAX_SHARES);

        match self.version {
            Version::V1 if self.has_v2_weights => {
                let shares = weight_of(shares) * SHARES_PER_CORE / DEFAULT_WEIGHT;
                write(&self.file("cpu.shares"), &shares.to_string())
            }
            Version::V1 => write(&self.file("cpu.shares"), &shares.to_string()),
            Version::V2 => write(&self.file("cpu.weight"), &weight_of(shares).to_string()),
        }
    }

    /// Returns the CPU time that the cgroup has used.
    pub(crate) fn cpu_time(&self) -> Result<Duration> {
        match self.version {
            Version::V1 => {
                read_number(&self.accounting_dir.join("cpuacct.usage")).map(Duration::from_nanos)
            }
            Version::V2 => self.cpu_stat("usage_usec").map(Duration::from_micros),
        }
    }

    /// Returns how long the quota has throttled the cgroup, summed over the CPUs.
    pub(crate) fn throttled_time(&self) -> Result<Duration> {
        match self.version {
            Version::V1 => self.cpu_stat("throttled_time").map(Duration::from_nanos),
            Version::V2 => self.cpu_stat("throttled_usec").map(Duration::from_micros),
        }
    }

    /// Returns the quota in millicores, or `None` if there is no limit.
    pub(crate) fn quota(&self) -> Result<Option<u64>> {
        let (quota_micros, period_micros) = self.quota_and_period()?;
        Ok(quota_micros.map(|micros| micros * MILLIS_PER_CORE / period_micros))
    }

    /// Returns the microseconds for which the cgroup may run, and those of its period.
    fn quota_and_period(&self) -> Result<(Option<u64>, u64)> {
        let path = self.quota_file();

        // V2 keeps "QUOTA PERIOD" in one file, and v1 has a file for each.
        let text = match self.version {
            Version::V1 => self.read_v1_quota_and_period()?,
            Version::V2 => read(&path)?,
        };
        let (quota, period) = text.split_once(' ').unwrap_or_default();

        let period_micros = parse_number(period, &path)?;
        if quota == "max" || quota == "-1" {
            return Ok((None, period_micros));
        }
        Ok((Some(parse_number(quota, &path)?), period_micros))
    }

    /// Reads v1's two files until they hold still, since the agent may be between its two writes.
    fn read_v1_quota_and_period(&self) -> Result<String> {
        let read_both = || -> Result<String> {
            let quota = read(&self.quota_file())?;
            let period = read(&self.file("cpu.cfs_period_us"))?;
            Ok(format!("{quota} {period}"))
        };

        let mut previous = read_both()?;
        loop {
            let latest = read_both()?;
            if latest == previous {
                return Ok(latest);
            }
            previous = latest;
        }
    }

    /// Sets the quota in millicores, and keeps the period. `None` removes the limit.
    pub(crate) fn set_quota(&self, millis: Option<u64>) -> Result<()> {
        let (_, period_micros) = self.quota_and_period()?;

        let value = match (self.version, millis) {
            (_, Some(millis)) => (millis * period_micros / MILLIS_PER_CORE).to_string(),
            (Version::V1, None) => "-1".to_owned(),
            (Version::V2, None) => "max".to_owned(),
        };
        write(&self.quota_file(), &value)
    }

    /// Returns the CFS burst: how much unused quota the cgroup may save up.
    pub(crate) fn burst_micros(&self) -> Result<u64> {
        match self.version {
            Version::V1 => read_number(&self.file("cpu.cfs_burst_us")),
            Version::V2 => read_number(&self.file("cpu.max.burst")),
        }
    }

    /// Tells whether the cgroup is in the scheduler's idle class.
    pub(crate) fn is_idle(&self) -> Result<bool> {
        Ok(read(&self.file("cpu.idle"))? == "1")
    }

    pub(crate) fn set_idle(&self, idle: bool) -> Result<()> {
        let value = if idle { "1" } else { "0" };
        write(&self.file("cpu.idle"), value)
    }

    fn file(&self, name: &str) -> PathBuf {
        self.cpu_dir.join(name)
    }

    fn quota_file(&self) -> PathBuf {
        match self.version {
            Version::V1 => self.file("cpu.cfs_quota_us"),
            Version::V2 => self.file("cpu.max"),
        }
    }

    /// Reads one counter from `cpu.stat`, whose lines are "KEY VALUE".
    fn cpu_stat(&self, key: &str) -> Result<u64> {
        let path = self.file("cpu.stat");
        let stat = read(&path)?;

        let prefix = format!("{key} ");
        let value = stat.lines().find_map(|line| line.strip_prefix(&prefix));
        parse_number(value.unwrap_or_default(), &path)
    }
}

/// Maps v1's range of shares linearly onto v2's range of weights.
fn weight_of(shares: u64) -> u64 {
    MIN_WEIGHT + (shares - MIN_SHARES) * (MAX_WEIGHT - MIN_WEIGHT) / (MAX_SHARES - MIN_SHARES)
}

/// Makes sure that the children of a v2 cgroup get the `cpu.*` files.
fn enable_cpu_controller_for_children(parent: &Path) -> Result<()> {
    let path = parent.join("cgroup.subtree_control");

    let is_enabled = read(&path)?.split(' ').any(|name| name == "cpu");
    if !is_enabled {
        write(&path, "+cpu")?;
    }
    Ok(())
}

/// Removes a cgroup's directory after those of its children, since only a leaf can be removed.
fn remove_recursively(dir: &Path) -> Result<()> {
    if !dir.exists() {
        return Ok(());
    }

    for entry in fs::read_dir(dir).with_context(|| format!("cannot list {}", dir.display()))? {
        let entry = entry?;
        if entry.file_type()?.is_dir() {
            remove_recursively(&entry.path())?;
        }
    }

    // The kernel answers EBUSY for as long as the cgroup has a process.
    let description = format!("{} to empty, so that it can be removed", dir.display());
    wait_until(&description, REMOVAL_TIMEOUT, || {
        match fs::remove_dir(dir) {
            Ok(()) => Ok(true),
            Err(error) if error.kind() == ErrorKind::ResourceBusy => Ok(false),
            Err(error) => Err(error.into()),
        }
    })
}

fn read(path: &Path) -> Result<String> {
    let text =
        fs::read_to_string(path).with_context(|| format!("cannot read {}", path.display()))?;
    Ok(text.trim().to_owned())
}

fn read_number(path: &Path) -> Result<u64> {
    parse_number(&read(path)?, path)
}

/// Parses text that was read from `path`, which the error names.
fn parse_number(text: &str, path: &Path) -> Result<u64> {
    text.parse()
        .with_context(|| format!("{}: {text:?} is not a number", path.display()))
}

fn write(path: &Path, value: &str) -> Result<()> {
    OpenOptions::new()
        .write(true)
        .open(path)
        .and_then(|mut file| file.write_all(value.as_bytes()))
        .with_context(|| format!("cannot write {value:?} to {}", path.display()))
}
