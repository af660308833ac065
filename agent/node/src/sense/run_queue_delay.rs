//! How long online pods wait for a CPU, which the latency guard lowers the best-effort quota for.
//!
//! A lower quota helps only where best-effort pods cause the wait. So two kinds of pod are left out:
//! one that its own CPU limit stops, and one that runs on CPUs of its own.

use std::{cell::LazyCell, mem, time::Duration};

use plimsoll_core::decide::{OnlineWaits, PodWaits};

use super::pods::{PodTable, PodTotals};
use crate::cgroup::{Cgroup, Cpus, Mounts};

/// Fewer waits than this in a second make no mean worth reporting.
const MIN_WAITS: u64 = 10;
/// How many best-effort pods are read to learn which CPUs they share.
const SAMPLED_BEST_EFFORT_PODS: usize = 3;

/// Returns the online pods' waits for a CPU since the last call.
pub(super) fn read(pods: &mut PodTable, mounts: &Mounts) -> OnlineWaits {
    let best_effort_cgroups: Vec<_> = pods
        .all()
        .filter(|pod| !pod.is_online())
        .take(SAMPLED_BEST_EFFORT_PODS)
        .map(|pod| pod.place.cgroup.clone())
        .collect();
    let shared_cpus = LazyCell::new(|| smallest_cpuset(mounts, &best_effort_cgroups));

    let mut online = OnlineWaits::default();
    let mut total_delay = Duration::ZERO;
    let mut total_waits = 0;
    for pod in pods.online_mut() {
        let waits = take_waits(pod);

        // It takes files to tell why a pod waits, so only those with many long waits are examined.
        if waits.are_often_long() {
            if was_throttled(pod, mounts) || has_own_cpus(pod, mounts, shared_cpus.as_ref()) {
                continue;
            }
            online.often_long.insert(pod.place.uid.clone(), waits);
        }
        total_delay += waits.waited;
        total_waits += waits.count;
    }

    if total_waits >= MIN_WAITS {
        online.mean = total_delay.div_f64(total_waits as f64);
    }
    online
}

/// Returns what a pod has run and waited since the last call.
fn take_waits(pod: &mut PodTotals) -> PodWaits {
    let now = pod.cpu.unwrap_or_default();
    let before = mem::replace(&mut pod.cpu_at_last_delay, now);

    PodWaits {
        ran: Duration::from_nanos(now.runtime_ns.saturating_sub(before.runtime_ns)),
        waited: Duration::from_nanos(now.delay_ns.saturating_sub(before.delay_ns)),
        count: now.waits.saturating_sub(before.waits),
        long: now.long_waits.saturating_sub(before.long_waits),
    }
}

/// The CPUs that these pods' containers may use. The smallest set counts, since a pod's sandbox
/// keeps all CPUs.
fn smallest_cpuset(mounts: &Mounts, pods: &[Cgroup]) -> Option<Cpus> {
    pods.iter()
        .flat_map(|pod| mounts.container_cpus(pod))
        .min_by_key(Cpus::len)
}

/// Whether the pod's own CPU limit has stopped it since it was last examined.
fn was_throttled(pod: &mut PodTotals, mounts: &Mounts) -> bool {
    let periods = mounts.throttled_periods(&pod.place.cgroup);
    let before = mem::replace(&mut pod.last_throttled_periods, periods);
    periods != before
}

/// Whether one of the pod's containers runs on none of the CPUs that best-effort pods share.
fn has_own_cpus(pod: &PodTotals, mounts: &Mounts, shared: Option<&Cpus>) -> bool {
    let Some(shared) = shared else {
        return false;
    };
    let containers = mounts.container_cpus(&pod.place.cgroup);
    containers.iter().any(|cpus| cpus.is_disjoint(shared))
}

#[cfg(test)]
mod tests {
    use std::fs;

    use plimsoll_common::CpuRecord;
    use plimsoll_core::model::PodUid;

    use super::*;
    use crate::{
        cgroup::{Hierarchy, KubepodsTree},
        sense::pods::RuntimeSource,
    };

    /// The waits on a node whose best-effort pod runs on CPUs 0 and 1, and whose only online pod
    /// runs on `online_cpus` and waits 9 ms each time.
    fn waits_with(online_cpus: &str) -> OnlineWaits {
        let root = tempfile::tempdir().unwrap();
        for (container, cpus) in [
            ("besteffort/poda/sandbox", "0-3"),
            ("besteffort/poda/main", "0-1"),
            ("podb/sandbox", "0-3"),
            ("podb/main", online_cpus),
        ] {
            let dir = root.path().join("kubepods").join(container);
            fs::create_dir_all(&dir).unwrap();
            fs::write(dir.join("cpuset.cpus.effective"), cpus).unwrap();
        }

        let cpu = Hierarchy {
            mount: root.path().into(),
            v2: true,
            id: 0,
        };
        let mounts = Mounts {
            accounting: None,
            cpuset: Some(cpu.clone()),
            memory: None,
            cpu,
        };
        let tree = KubepodsTree::discover(mounts).unwrap();

        let mut pods = PodTable::default();
        pods.scan(&tree, RuntimeSource::Ebpf);
        let record = CpuRecord {
            cgroup: pods.get(&PodUid("b".into())).unwrap().place.id,
            delay_ns: 900_000_000,
            waits: 100,
            long_waits: 100,
            ..CpuRecord::default()
        };
        pods.record(&[record], &[]);

        read(&mut pods, &tree.mounts)
    }

    #[test]
    fn the_waits_of_a_pod_on_cpus_of_its_own_are_left_out() {
        let pinned = waits_with("2-3");
        assert_eq!(pinned.mean, Duration::ZERO);
        assert!(pinned.often_long.is_empty());

        let sharing = waits_with("0-1");
        assert_eq!(sharing.mean, Duration::from_millis(9));
        assert_eq!(sharing.often_long.len(), 1);
    }
}
