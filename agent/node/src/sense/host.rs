//! Readings of the machine as a whole, from procfs and sysfs.

use std::{fs, time::Duration};

use procfs::{CurrentSI, KernelStats, KernelVersion};

use plimsoll_core::decide::input::{CpuTimes, HostReading};

const SCHED_EXT_STATE: &str = "/sys/kernel/sched_ext/state";

pub const REALTIME: &str =
    "on a PREEMPT_RT kernel before Linux 6.12, the programs' ring buffers could hang the node";

pub(super) fn read() -> HostReading {
    let stats = KernelStats::current().ok();
    HostReading {
        cpu_times: stats.as_ref().map(cpu_times),
        // `/proc/stat` has a line for each CPU that is online.
        online_cpus: stats.and_then(|stats| stats.cpu_time.len().try_into().ok()),
        sched_ext: file_says(SCHED_EXT_STATE, "enabled"),
    }
}

/// The time since boot in which CPUs were not idle. Stolen time counts, since it was not free.
pub fn node_busy_time() -> Option<Duration> {
    let times = cpu_times(&KernelStats::current().ok()?);
    Some(times.busy + times.steal)
}

fn cpu_times(stats: &KernelStats) -> CpuTimes {
    let all = &stats.total;
    let interrupts = all.irq_ms().unwrap_or(0) + all.softirq_ms().unwrap_or(0);
    CpuTimes {
        busy: Duration::from_millis(all.user_ms() + all.nice_ms() + all.system_ms() + interrupts),
        steal: Duration::from_millis(all.steal_ms().unwrap_or(0)),
    }
}

/// Whether writing a BPF ring buffer can sleep. The programs do that under the run queue's lock.
pub(super) fn ring_buffers_sleep() -> bool {
    let read = |path| fs::read_to_string(path).unwrap_or_default();
    is_old_realtime_kernel(
        &read("/proc/sys/kernel/osrelease"),
        &read("/proc/sys/kernel/version"),
        file_says("/sys/kernel/realtime", "1"),
    )
}

/// `release` and `version` are what `uname -r` and `uname -v` print.
fn is_old_realtime_kernel(release: &str, version: &str, sysfs_says_realtime: bool) -> bool {
    let is_realtime = sysfs_says_realtime || version.contains("PREEMPT_RT");
    let has_raw_lock = release
        .trim()
        .parse::<KernelVersion>()
        .is_ok_and(|it| it >= KernelVersion::new(6, 12, 0));
    is_realtime && !has_raw_lock
}

fn file_says(path: &str, value: &str) -> bool {
    fs::read_to_string(path).is_ok_and(|text| text.trim() == value)
}

#[cfg(test)]
mod tests {
    use procfs::FromReadSI;

    use super::*;

    #[test]
    fn only_a_realtime_kernel_before_6_12_is_kept_from_the_programs() {
        for (release, version, sysfs, expected) in [
            (
                "5.15.0-1032-realtime\n",
                "#35-Ubuntu SMP PREEMPT_RT Tue Jan 24",
                false,
                true,
            ),
            (
                "5.14.0-284.rt14.el9_2.x86_64\n",
                "#1 SMP PREEMPT",
                true,
                true,
            ),
            (
                "6.1.0-18-rt-amd64\n",
                "#1 SMP PREEMPT_RT Debian 6.1.76-1",
                true,
                true,
            ),
            ("", "#1 SMP PREEMPT_RT", false, true),
            (
                "6.12.9+bpo-rt-amd64\n",
                "#1 SMP PREEMPT_RT Debian 6.12.9-1",
                true,
                false,
            ),
            (
                "6.1.0-18-amd64\n",
                "#1 SMP PREEMPT_DYNAMIC Debian 6.1.76-1",
                false,
                false,
            ),
        ] {
            assert_eq!(
                is_old_realtime_kernel(release, version, sysfs),
                expected,
                "{release}"
            );
        }
    }

    #[test]
    fn steal_is_read_apart_from_busy_time() {
        let text = "cpu  100 20 30 9000 70 4 6 240 0 0\nctxt 1\nbtime 1\nprocesses 1\n";
        let stats = KernelStats::from_read(text.as_bytes(), procfs::current_system_info()).unwrap();
        let times = cpu_times(&stats);
        assert_eq!(
            (times.busy.as_millis(), times.steal.as_millis()),
            (1600, 2400)
        );
    }
}
