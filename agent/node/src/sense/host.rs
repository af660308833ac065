//! Readings of the machine as a whole, from procfs and sysfs.

use std::{fs, time::Duration};

use plimsoll_core::decide::{
    LongSliceSupport, MachineProfile,
    input::{CpuTimes, HostReading},
};
use procfs::{Current, CurrentSI, KernelStats, KernelVersion, LoadAverage};
use rustix::time::{ClockId, clock_getres};

const SCHED_EXT_STATE: &str = "/sys/kernel/sched_ext/state";

/// Describes this machine's CPUs and scheduler. The Enforcer knows the two arguments: whether the
/// best-effort root cgroup can be in the idle class, and whether threads can have the long slice.
pub fn machine_profile(idles_root: bool, long_slice: LongSliceSupport) -> MachineProfile {
    // The coarse clock advances with each scheduler tick.
    let tick = clock_getres(ClockId::MonotonicCoarse).try_into();
    let version = KernelVersion::current().ok();

    MachineProfile {
        idles_root,
        preempts_idle_root: version.is_some_and(preempts_idle_root),
        long_slice,
        cpus: online_cpus(),
        kernel_tick: tick.unwrap_or(MachineProfile::default().kernel_tick),
        throttles_in_kernel: version.is_some_and(|version| version < KernelVersion::new(6, 18, 0)),
    }
}

/// Whether a task that wakes takes the CPU at once from a cgroup in the idle class.
fn preempts_idle_root(version: KernelVersion) -> bool {
    // EEVDF let an idle cgroup finish its slice, and the fix went only to 6.12 and later.
    let protects_idle_slice = KernelVersion::new(6, 6, 0)..KernelVersion::new(6, 12, 0);
    // A kernel with one run queue for all cgroups may not look at their idle class on a wake-up.
    let has_single_run_queue = version >= KernelVersion::new(7, 3, 0);

    !protects_idle_slice.contains(&version) && !has_single_run_queue
}

/// The number of possible CPUs, which bounds a CPU's index. Some hypervisors declare hundreds.
pub(super) fn possible_cpus() -> u32 {
    aya::util::nr_cpus().map_or(1, |cpus| cpus as u32)
}

pub(super) fn online_cpus() -> Option<u32> {
    let cpus = aya::util::online_cpus().ok()?;
    cpus.len().try_into().ok()
}

/// Takes the reading that the Governor gets once a second.
pub(super) fn read() -> HostReading {
    let stats = KernelStats::current().ok();
    HostReading {
        cpu_times: stats.as_ref().map(cpu_times),
        // `/proc/stat` has a line for each CPU that is online.
        online_cpus: stats.and_then(|stats| stats.cpu_time.len().try_into().ok()),
        sched_ext: file_has_value(SCHED_EXT_STATE, "enabled"),
    }
}

/// The time since boot in which CPUs were not idle. Stolen time counts, since it was not free.
pub(super) fn node_busy_time() -> Option<Duration> {
    let times = cpu_times(&KernelStats::current().ok()?);
    Some(times.busy + times.steal)
}

/// The load average over the last minute.
pub(super) fn load_average() -> Option<f64> {
    let load = LoadAverage::current().ok()?;
    Some(load.one.into())
}

fn cpu_times(stats: &KernelStats) -> CpuTimes {
    let total = &stats.total;
    let tasks_ms = total.user_ms() + total.nice_ms() + total.system_ms();
    let interrupts_ms = total.irq_ms().unwrap_or(0) + total.softirq_ms().unwrap_or(0);

    CpuTimes {
        busy: Duration::from_millis(tasks_ms + interrupts_ms),
        steal: Duration::from_millis(total.steal_ms().unwrap_or(0)),
    }
}

/// Whether writing a BPF ring buffer can sleep. The programs write under the run queue's lock, where
/// sleeping would hang the node.
pub(super) fn ring_buffers_can_sleep() -> bool {
    let release = fs::read_to_string("/proc/sys/kernel/osrelease").unwrap_or_default();
    let version = fs::read_to_string("/proc/sys/kernel/version").unwrap_or_default();
    let sysfs_says_realtime = file_has_value("/sys/kernel/realtime", "1");
    is_old_realtime_kernel(&release, &version, sysfs_says_realtime)
}

/// `release` and `version` are what `uname -r` and `uname -v` print.
fn is_old_realtime_kernel(release: &str, version: &str, sysfs_says_realtime: bool) -> bool {
    let is_realtime = sysfs_says_realtime || version.contains("PREEMPT_RT");

    // From Linux 6.12 a ring buffer has a raw spinlock, which never sleeps.
    let release = release.trim().parse::<KernelVersion>();
    let has_raw_lock = release.is_ok_and(|release| release >= KernelVersion::new(6, 12, 0));

    is_realtime && !has_raw_lock
}

fn file_has_value(path: &str, value: &str) -> bool {
    fs::read_to_string(path).is_ok_and(|text| text.trim() == value)
}

#[cfg(test)]
mod tests {
    use procfs::FromReadSI;

    use super::*;

    #[test]
    fn a_realtime_kernel_before_6_12_is_kept_from_the_programs() {
        let ubuntu = "#35-Ubuntu SMP PREEMPT_RT Tue Jan 24";
        assert!(is_old_realtime_kernel(
            "5.15.0-1032-realtime\n",
            ubuntu,
            false
        ));

        // This one shows only in sysfs.
        let red_hat = "5.14.0-284.rt14.el9_2.x86_64\n";
        assert!(is_old_realtime_kernel(red_hat, "#1 SMP PREEMPT", true));

        let debian = "#1 SMP PREEMPT_RT Debian 6.1.76-1";
        assert!(is_old_realtime_kernel("6.1.0-18-rt-amd64\n", debian, true));

        let unknown_release = "";
        assert!(is_old_realtime_kernel(
            unknown_release,
            "#1 SMP PREEMPT_RT",
            false
        ));
    }

    #[test]
    fn a_newer_realtime_kernel_and_an_ordinary_one_get_the_programs() {
        let newer = "#1 SMP PREEMPT_RT Debian 6.12.9-1";
        assert!(!is_old_realtime_kernel(
            "6.12.9+bpo-rt-amd64\n",
            newer,
            true
        ));

        let ordinary = "#1 SMP PREEMPT_DYNAMIC Debian 6.1.76-1";
        assert!(!is_old_realtime_kernel("6.1.0-18-amd64\n", ordinary, false));
    }

    #[test]
    fn an_idle_root_is_trusted_only_on_kernels_that_preempt_it() {
        for (release, preempts) in [
            ("5.15.0-1070-azure", true),
            ("6.1.0-18-amd64", true),
            ("6.6.56+", false),
            ("6.8.0-45-generic", false),
            ("6.12.40-63.114.amzn2023.x86_64", true),
            ("7.3.8+deb13-cloud-amd64", false),
        ] {
            assert_eq!(
                preempts_idle_root(release.parse().unwrap()),
                preempts,
                "{release}"
            );
        }
    }

    #[test]
    fn steal_is_read_apart_from_busy_time() {
        let text = "cpu  100 20 30 9000 70 4 6 240 0 0\nctxt 1\nbtime 1\nprocesses 1\n";
        let stats = KernelStats::from_read(text.as_bytes(), procfs::current_system_info()).unwrap();

        let times = cpu_times(&stats);

        assert_eq!(times.busy, Duration::from_millis(1600));
        assert_eq!(times.steal, Duration::from_millis(2400));
    }
}
