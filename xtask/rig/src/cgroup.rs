//! One CPU cgroup, hiding the differences between v1 and v2.
//!
//! It shares no code with the agent, so that it is an independent witness of what the agent does.

use std::fs::{self, OpenOptions};
use std::io::{ErrorKind, Write};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result};

use crate::wait_for;

const PERIOD_MICROS: u64 = 100_000;
const MIN_SHARES: u64 = 2;
const MAX_SHARES: u64 = 262_144;
const REMOVAL_TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Version {
    V1,
    V2,
}

#[derive(Clone, Debug)]
pub(crate) struct Cgroup {
    version: Version,
    cpu: PathBuf,
    /// The same as `cpu`, except where v1 mounts `cpuacct` apart.
    accounting: PathBuf,
}

impl Cgroup {
    pub(crate) fn new(version: Version, cpu: PathBuf, accounting: PathBuf) -> Self {
        Self {
            version,
            cpu,
            accounting,
        }
    }

    pub(crate) fn child(&self, name: &str) -> Self {
        Self::new(
            self.version,
            self.cpu.join(name),
            self.accounting.join(name),
        )
    }

    pub(crate) fn version(&self) -> Version {
        self.version
    }

    pub(crate) fn cpu_dir(&self) -> &Path {
        &self.cpu
    }

    /// Its directory in each hierarchy.
    pub(crate) fn dirs(&self) -> impl Iterator<Item = &Path> {
        let second = (self.accounting != self.cpu).then_some(self.accounting.as_path());
        [self.cpu.as_path()].into_iter().chain(second)
    }

    /// Creates it with the weight that kubelet gives to a CPU request.
    pub(crate) fn create(&self, request_millis: u64) -> Result<()> {
        if let (Version::V2, Some(parent)) = (self.version, self.cpu.parent()) {
            let control = parent.join("cgroup.subtree_control");
            if !read(&control)?
                .split(' ')
                .any(|controller| controller == "cpu")
            {
                write(&control, "+cpu")?;
            }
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

    /// Removes it and all below it, waiting for processes that are still on their way out.
    pub(crate) fn remove(&self) -> Result<()> {
        self.dirs().map(remove_dir_tree).fold(Ok(()), Result::and)
    }

    pub(crate) fn adopt(&self, pid: u32) -> Result<()> {
        self.dirs()
            .try_for_each(|dir| write(&dir.join("cgroup.procs"), &pid.to_string()))
    }

    pub(crate) fn set_request(&self, millis: u64) -> Result<()> {
        let shares = (millis * 1024 / 1000).clamp(MIN_SHARES, MAX_SHARES);
        let (file, value) = match self.version {
            Version::V1 => ("cpu.shares", shares),
            Version::V2 => (
                "cpu.weight",
                1 + (shares - MIN_SHARES) * 9999 / (MAX_SHARES - MIN_SHARES),
            ),
        };
        write(&self.cpu.join(file), &value.to_string())
    }

    pub(crate) fn cpu_time(&self) -> Result<Duration> {
        match self.version {
            Version::V1 => {
                let path = self.accounting.join("cpuacct.usage");
                number(&read(&path)?, &path).map(Duration::from_nanos)
            }
            Version::V2 => {
                let path = self.accounting.join("cpu.stat");
                let stat = read(&path)?;
                let usage = stat
                    .lines()
                    .find_map(|line| line.strip_prefix("usage_usec "));
                number(usage.unwrap_or_default(), &path).map(Duration::from_micros)
            }
        }
    }

    pub(crate) fn throttled_time(&self) -> Result<Duration> {
        let (key, unit_nanos) = match self.version {
            Version::V1 => ("throttled_time ", 1),
            Version::V2 => ("throttled_usec ", 1000),
        };
        let path = self.cpu.join("cpu.stat");
        let stat = read(&path)?;
        let value = stat.lines().find_map(|line| line.strip_prefix(key));
        Ok(Duration::from_nanos(
            number(value.unwrap_or_default(), &path)? * unit_nanos,
        ))
    }

    /// The quota in millicores.
    pub(crate) fn quota(&self) -> Result<Option<u64>> {
        let path = self.quota_file();
        let mut text = read(&path)?;
        if self.version == Version::V1 {
            text = format!("{text} {}", read(&self.cpu.join("cpu.cfs_period_us"))?);
        }
        match text.split_once(' ').unwrap_or_default() {
            ("max" | "-1", _) => Ok(None),
            (quota, period) => Ok(Some(number(quota, &path)? * 1000 / number(period, &path)?)),
        }
    }

    pub(crate) fn set_quota(&self, millis: Option<u64>) -> Result<()> {
        let value = match (
            millis.map(|millis| millis * PERIOD_MICROS / 1000),
            self.version,
        ) {
            (Some(micros), Version::V1) => micros.to_string(),
            (Some(micros), Version::V2) => format!("{micros} {PERIOD_MICROS}"),
            (None, Version::V1) => "-1".to_owned(),
            (None, Version::V2) => "max".to_owned(),
        };
        write(&self.quota_file(), &value)
    }

    /// In microseconds.
    pub(crate) fn burst(&self) -> Result<u64> {
        let path = self.cpu.join(if self.version == Version::V1 {
            "cpu.cfs_burst_us"
        } else {
            "cpu.max.burst"
        });
        number(&read(&path)?, &path)
    }

    pub(crate) fn is_idle(&self) -> Result<bool> {
        Ok(read(&self.cpu.join("cpu.idle"))? == "1")
    }

    pub(crate) fn set_idle(&self, idle: bool) -> Result<()> {
        write(&self.cpu.join("cpu.idle"), if idle { "1" } else { "0" })
    }

    fn quota_file(&self) -> PathBuf {
        self.cpu.join(match self.version {
            Version::V1 => "cpu.cfs_quota_us",
            Version::V2 => "cpu.max",
        })
    }
}

fn read(path: &Path) -> Result<String> {
    let text =
        fs::read_to_string(path).with_context(|| format!("cannot read {}", path.display()))?;
    Ok(text.trim().to_owned())
}

fn write(path: &Path, value: &str) -> Result<()> {
    let file = OpenOptions::new().write(true).open(path);
    file.and_then(|mut file| file.write_all(value.as_bytes()))
        .with_context(|| format!("cannot write {value:?} to {}", path.display()))
}

fn number(text: &str, path: &Path) -> Result<u64> {
    text.parse()
        .with_context(|| format!("{}: {text:?} is not a number", path.display()))
}

fn remove_dir_tree(dir: &Path) -> Result<()> {
    if !dir.exists() {
        return Ok(());
    }
    for entry in fs::read_dir(dir).with_context(|| format!("cannot list {}", dir.display()))? {
        let entry = entry?;
        if entry.file_type()?.is_dir() {
            remove_dir_tree(&entry.path())?;
        }
    }
    let what = format!("{} to empty, so that it can be removed", dir.display());
    wait_for(&what, REMOVAL_TIMEOUT, || match fs::remove_dir(dir) {
        Err(error) if error.kind() == ErrorKind::ResourceBusy => Ok(None),
        result => Ok(Some(result?)),
    })
}
