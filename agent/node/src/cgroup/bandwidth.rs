//! A pod's own CPU limit: its burst, and how long it has been throttled.

use std::{
    fs,
    path::PathBuf,
    time::{Duration, SystemTime},
};

use super::{Cgroup, Error, Mounts, knob::write, read, read_keys, read_value};
use plimsoll_core::{decide::CpuLimit, model::Millicores};

impl Mounts {
    pub fn quota_file(&self, cgroup: &Cgroup) -> PathBuf {
        self.cpu.file(cgroup, "cpu.cfs_quota_us", "cpu.max")
    }

    /// Linux has it from 5.14.
    pub fn burst_file(&self, cgroup: &Cgroup) -> PathBuf {
        self.cpu.file(cgroup, "cpu.cfs_burst_us", "cpu.max.burst")
    }

    /// What the cgroup may run in one period. Absent with no limit.
    pub fn quota_time(&self, cgroup: &Cgroup) -> Result<Option<Duration>, Error> {
        let text = read(&self.quota_file(cgroup))?;
        Ok(text
            .split_whitespace()
            .next()
            .and_then(|it| it.parse().ok())
            .map(Duration::from_micros))
    }

    /// When the quota's file was last opened with `O_TRUNC`. A write leaves a cgroup file's time alone.
    pub fn quota_truncated_at(&self, cgroup: &Cgroup) -> Result<SystemTime, Error> {
        let path = self.quota_file(cgroup);
        fs::metadata(&path)
            .and_then(|metadata| metadata.modified())
            .map_err(Error::at(&path))
    }

    pub fn burst(&self, cgroup: &Cgroup) -> Result<Duration, Error> {
        read_value(&self.burst_file(cgroup)).map(Duration::from_micros)
    }

    /// A write refills the kernel's bucket, so none is made in vain.
    pub fn set_burst(&self, cgroup: &Cgroup, burst: Duration) -> Result<(), Error> {
        if self.burst(cgroup)? == burst {
            return Ok(());
        }
        write(self.burst_file(cgroup), &burst.as_micros().to_string())
    }

    /// The limits of a pod's containers added up, or its own if that is lower.
    pub fn cpu_limit(&self, pod: &Cgroup) -> Option<CpuLimit> {
        let containers: Vec<_> = self.cpu.children(pod).into_iter().map(|it| it.0).collect();
        let quota = |cgroup| self.quota(cgroup).ok().flatten();
        let sum = containers
            .iter()
            .filter_map(quota)
            .reduce(|a: Millicores, b| a + b);
        let bursts = containers
            .iter()
            .any(|it| self.burst(it).is_ok_and(|it| !it.is_zero()));
        Some(CpuLimit {
            millis: sum.into_iter().chain(quota(pod)).min()?,
            bursts,
        })
    }

    /// How long the pod's limit has stopped it, and how long its containers' limits have, summed
    /// over the CPUs. The second falls when a container is replaced.
    pub fn throttled_times(&self, pod: &Cgroup) -> [Duration; 2] {
        let (key, nanos) = if self.cpu.v2 {
            ("throttled_usec", 1000)
        } else {
            ("throttled_time", 1)
        };
        let time = |cgroup: &Cgroup| {
            let [time] =
                read_keys(&self.cpu.dir(cgroup).join("cpu.stat"), [key]).unwrap_or_default();
            Duration::from_nanos(time.saturating_mul(nanos))
        };
        [
            time(pod),
            self.cpu
                .children(pod)
                .iter()
                .map(|child| time(&child.0))
                .sum(),
        ]
    }
}
