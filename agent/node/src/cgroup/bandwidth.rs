//! CFS bandwidth control, the kernel's mechanism for CPU limits.
//!
//! A cgroup may run for its *quota* in each *period*, and is then *throttled* until the period
//! ends. A *burst* lets it save unused quota, up to that amount, for later periods. This module
//! reads all of these, and writes the burst. A quota is written as a [`CgroupSetting`](super::CgroupSetting).

use std::{
    fs,
    num::NonZeroU64,
    path::PathBuf,
    time::{Duration, SystemTime},
};

use plimsoll_core::{decide::CpuLimit, model::Millicores};

use super::{Cgroup, Error, Mounts, control_file};

/// How long a pod has been throttled, summed over all CPUs.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct ThrottledTimes {
    /// The time for which the limit on the pod's own cgroup has stopped it.
    pub(crate) pod: Duration,
    /// The time for which its containers' limits have. This falls when a container is replaced.
    pub(crate) containers: Duration,
}

impl Mounts {
    pub(crate) fn quota_file(&self, cgroup: &Cgroup) -> PathBuf {
        self.cpu.file(cgroup, "cpu.cfs_quota_us", "cpu.max")
    }

    /// Returns the path of the period on v1. On v2, the period is the second word of `cpu.max`.
    pub(super) fn v1_period_file(&self, cgroup: &Cgroup) -> PathBuf {
        self.cpu.dir(cgroup).join("cpu.cfs_period_us")
    }

    /// Returns the path of the burst, which exists since Linux 5.14.
    pub(crate) fn burst_file(&self, cgroup: &Cgroup) -> PathBuf {
        self.cpu.file(cgroup, "cpu.cfs_burst_us", "cpu.max.burst")
    }

    /// Reads the cgroup's CPU limit as a rate: quota divided by period. `None` means no limit.
    pub fn quota(&self, cgroup: &Cgroup) -> Result<Option<Millicores>, Error> {
        let text = control_file::read(&self.quota_file(cgroup))?;
        let Some(quota_micros) = parse_quota_micros(&text) else {
            return Ok(None);
        };

        let period_micros = self.period_micros(cgroup, &text)?;
        let millicores = quota_micros.saturating_mul(1000) / period_micros;
        Ok(Some(Millicores(millicores)))
    }

    /// Reads the cgroup's period, which it has even with no limit.
    pub fn period(&self, cgroup: &Cgroup) -> Result<Duration, Error> {
        let micros = if self.cpu.v2 {
            let text = control_file::read(&self.quota_file(cgroup))?;
            self.period_micros(cgroup, &text)?
        } else {
            control_file::read_value(&self.v1_period_file(cgroup))?
        };
        Ok(Duration::from_micros(micros.get()))
    }

    /// Returns the period that goes with `quota_text`, the content of the cgroup's quota file.
    fn period_micros(&self, cgroup: &Cgroup, quota_text: &str) -> Result<NonZeroU64, Error> {
        match quota_text.split_whitespace().nth(1) {
            Some(word) => word
                .parse()
                .map_err(|_| Error::Malformed(self.quota_file(cgroup))),
            None => control_file::read_value(&self.v1_period_file(cgroup)),
        }
    }

    /// Reads the time for which the cgroup may run in each period. `None` means no limit.
    pub(crate) fn quota_time(&self, cgroup: &Cgroup) -> Result<Option<Duration>, Error> {
        let text = control_file::read(&self.quota_file(cgroup))?;
        Ok(parse_quota_micros(&text).map(Duration::from_micros))
    }

    /// Returns when the quota file was last opened with `O_TRUNC`. That is the file's modification
    /// time, which a write to a control file does not change.
    pub(crate) fn quota_truncated_at(&self, cgroup: &Cgroup) -> Result<SystemTime, Error> {
        let path = self.quota_file(cgroup);
        fs::metadata(&path)
            .and_then(|metadata| metadata.modified())
            .map_err(|cause| Error::io(&path, cause))
    }

    pub(crate) fn burst(&self, cgroup: &Cgroup) -> Result<Duration, Error> {
        let micros = control_file::read_value(&self.burst_file(cgroup))?;
        Ok(Duration::from_micros(micros))
    }

    pub(crate) fn set_burst(&self, cgroup: &Cgroup, burst: Duration) -> Result<(), Error> {
        // Every write refills the cgroup's runtime in the kernel, so avoid a needless one.
        if self.burst(cgroup)? == burst {
            return Ok(());
        }

        control_file::write(&self.burst_file(cgroup), &burst.as_micros().to_string())
    }

    /// Returns a pod's effective CPU limit: the sum of its containers' limits, or the limit on the
    /// pod's own cgroup if that is lower. `None` means that no limit could be read.
    pub fn cpu_limit(&self, pod: &Cgroup) -> Option<CpuLimit> {
        let limit_of = |cgroup: &Cgroup| self.quota(cgroup).ok().flatten();
        let has_burst = |cgroup: &Cgroup| self.burst(cgroup).is_ok_and(|burst| !burst.is_zero());

        let containers = self.cpu.children(pod);
        let container_limits = containers.iter().filter_map(limit_of);
        let containers_total = container_limits.reduce(|total, limit| total + limit);
        let bursts = containers.iter().any(has_burst);

        let limits = [containers_total, limit_of(pod)];
        let millis = limits.into_iter().flatten().min()?;
        Some(CpuLimit { millis, bursts })
    }

    /// Reads how long a pod has been throttled.
    pub(crate) fn throttled_times(&self, pod: &Cgroup) -> ThrottledTimes {
        let pod_time = self.throttled_time(pod);

        let mut containers_time = Duration::ZERO;
        for container in self.cpu.children(pod) {
            containers_time += self.throttled_time(&container);
        }

        ThrottledTimes {
            pod: pod_time,
            containers: containers_time,
        }
    }

    /// Counts the periods in which this cgroup, or any below it, was throttled by its own limit.
    pub(crate) fn throttled_periods(&self, cgroup: &Cgroup) -> u64 {
        let descendants = self.cpu.descendants(cgroup);
        descendants
            .iter()
            .chain([cgroup])
            .map(|member| self.throttling_counter(member, "nr_throttled"))
            .fold(0, u64::saturating_add)
    }

    fn throttled_time(&self, cgroup: &Cgroup) -> Duration {
        let nanos = if self.cpu.v2 {
            let micros = self.throttling_counter(cgroup, "throttled_usec");
            micros.saturating_mul(1000)
        } else {
            self.throttling_counter(cgroup, "throttled_time")
        };
        Duration::from_nanos(nanos)
    }

    /// Reads a counter from `cpu.stat`. A counter that cannot be read counts as zero.
    fn throttling_counter(&self, cgroup: &Cgroup, key: &str) -> u64 {
        let path = self.cpu.dir(cgroup).join("cpu.stat");
        control_file::read_key(&path, key).unwrap_or(0)
    }
}

/// Parses the quota that a quota file begins with. A cgroup with no limit has `-1` there on v1 and
/// `max` on v2, and neither parses.
fn parse_quota_micros(text: &str) -> Option<u64> {
    control_file::parse_first_word(text)
}
