//! The totals of each pod's cgroup. They go when the cgroup goes.

use std::{
    cell::LazyCell,
    collections::{BTreeMap, HashMap},
    sync::Arc,
    time::Duration,
};

use plimsoll_common::{CgroupId, CpuRecord, MemoryRecord, Roots};

use crate::cgroup::{Cpus, Mounts, PodCgroup, Tree};
use plimsoll_core::{
    decide::{PodCpuTimes, RunQueueWaits},
    model::{Millicores, Moment, Pod, PodUid, Qos, Resources, Workload},
};

/// Fewer waits than this in a second make no mean worth acting on.
const FEWEST_WAITS: u64 = 10;
/// How many best-effort pods are asked which CPUs they share.
const POOL_SAMPLE: usize = 3;

#[derive(Clone, Debug)]
pub struct PodTotals {
    pub place: PodCgroup,
    /// The pod as far as its cgroup tells, for when no API server does.
    pub stand_in: Arc<Pod>,
    /// Absent where it could not be read.
    pub cpu: Option<CpuRecord>,
    pub memory: MemoryRecord,
    /// The use during the last whole cycle.
    pub rate: Option<Millicores>,
    record_meter: RateMeter,
    file_meter: RateMeter,
    /// The totals when the delay was last worked out.
    delay_seen: CpuRecord,
    throttled_periods: u64,
    /// How long its own limits have stopped it, and what the kernel last said of that.
    pub throttled: Option<Duration>,
    throttled_seen: [Duration; 2],
}

/// Turns readings of a cumulative runtime into rates.
#[derive(Clone, Debug, Default)]
struct RateMeter {
    last: Option<(Moment, Duration)>,
}

impl RateMeter {
    fn rate(&mut self, now: Moment, runtime: Option<Duration>) -> Option<Millicores> {
        let reading = runtime.map(|runtime| (now, runtime));
        let (at, before) = std::mem::replace(&mut self.last, reading)?;
        Millicores::from_runtime(runtime?.checked_sub(before)?, now.since(at))
    }
}

#[derive(Default)]
pub(super) struct Pods {
    by_id: HashMap<CgroupId, PodTotals>,
    ids: BTreeMap<PodUid, CgroupId>,
    /// From a pod's id in the memory hierarchy to its id in the CPU hierarchy.
    memory_ids: HashMap<CgroupId, CgroupId>,
}

impl Pods {
    pub(super) fn all(&self) -> impl Iterator<Item = &PodTotals> {
        self.ids.values().filter_map(|id| self.by_id.get(id))
    }

    pub(super) fn get(&self, uid: &PodUid) -> Option<&PodTotals> {
        self.by_id.get(self.ids.get(uid)?)
    }

    /// With `counted`, the kernel programs see all runtime, so no record means none.
    pub(super) fn scan(&mut self, tree: &Tree, counted: bool) {
        let mut before = std::mem::take(&mut self.by_id);
        self.ids.clear();
        for place in tree.pods(&tree.mounts.cpu) {
            let id = place.id;
            self.ids.insert(place.uid.clone(), id);
            let totals = before.remove(&id).unwrap_or_else(|| PodTotals {
                stand_in: Arc::new(pod_of(&place)),
                place,
                cpu: counted.then(CpuRecord::default),
                memory: MemoryRecord::default(),
                rate: None,
                record_meter: RateMeter::default(),
                file_meter: RateMeter::default(),
                delay_seen: CpuRecord::default(),
                throttled_periods: 0,
                throttled: None,
                throttled_seen: Default::default(),
            });
            self.by_id.insert(id, totals);
        }
        self.memory_ids = match &tree.mounts.memory {
            Some(memory) if *memory == tree.mounts.cpu => {
                self.by_id.keys().map(|id| (*id, *id)).collect()
            }
            Some(memory) => (tree.pods(memory).into_iter())
                .filter_map(|pod| Some((pod.id, *self.ids.get(&pod.uid)?)))
                .collect(),
            None => HashMap::new(),
        };
    }

    /// On v1 a pod's memory cgroup can appear after the last change of the CPU hierarchy.
    pub(super) fn knows_all(&self, records: &[MemoryRecord]) -> bool {
        records
            .iter()
            .all(|record| self.memory_ids.contains_key(&record.cgroup))
    }

    /// Records from different CPUs can overtake each other, so totals never go back.
    pub(super) fn record(&mut self, cpu: &[CpuRecord], memory: &[MemoryRecord]) {
        for record in cpu {
            if let Some(PodTotals {
                cpu: Some(known), ..
            }) = self.by_id.get_mut(&record.cgroup)
                && record.runtime_ns >= known.runtime_ns
            {
                *known = *record;
            }
        }
        for record in memory {
            let pod = self
                .memory_ids
                .get(&record.cgroup)
                .and_then(|id| self.by_id.get_mut(id));
            if let Some(PodTotals { memory: known, .. }) = pod {
                known.direct_stall_ns = known.direct_stall_ns.max(record.direct_stall_ns);
                known.limit_stall_ns = known.limit_stall_ns.max(record.limit_stall_ns);
                known.oom_kills = known.oom_kills.max(record.oom_kills);
            }
        }
    }

    /// Those of the maps' keys that are neither a pod's nor a QoS class's.
    pub(super) fn stale(
        &self,
        [mut cpu, mut memory]: [Vec<CgroupId>; 2],
        roots: (Roots, Roots),
    ) -> [Vec<CgroupId>; 2] {
        let is_root =
            |roots: Roots, id| [roots.kubepods, roots.burstable, roots.best_effort].contains(&id);
        cpu.retain(|id| !self.by_id.contains_key(id) && !is_root(roots.0, *id));
        memory.retain(|id| !self.memory_ids.contains_key(id) && !is_root(roots.1, *id));
        [cpu, memory]
    }

    /// Reads the requests that the cgroups' weights imply, which are set after a cgroup is made.
    pub(super) fn weigh(&mut self, mounts: &Mounts) {
        for pod in self
            .by_id
            .values_mut()
            .filter(|pod| pod.place.qos != Qos::BestEffort)
        {
            let cpu = mounts
                .implied_request(&pod.place.cgroup)
                .unwrap_or_default();
            Arc::make_mut(&mut pod.stand_in).requests = Resources {
                cpu,
                ..Resources::default()
            };
        }
    }

    /// Reads each pod's runtime from its cgroup, where no kernel programs send records.
    pub(super) fn read_runtimes(&mut self, mounts: &Mounts) {
        for pod in self.by_id.values_mut() {
            let runtime = mounts
                .cpu_time(&pod.place.cgroup)
                .ok()
                .map(|it| it.as_nanos() as u64);
            pod.cpu = runtime.map(|runtime_ns| CpuRecord {
                runtime_ns,
                ..Default::default()
            });
        }
    }

    /// Works out each pod's rate since the last call: from `files` if they are given, or else from
    /// its record.
    ///
    /// The two totals have different origins, so the first call from the files keeps the records'
    /// rate.
    pub(super) fn measure(&mut self, files: Option<&Mounts>, now: Moment) {
        for pod in self.by_id.values_mut() {
            let recorded = pod.cpu.map(|cpu| Duration::from_nanos(cpu.runtime_ns));
            let read = files.and_then(|mounts| mounts.cpu_time(&pod.place.cgroup).ok());
            let by_record = pod.record_meter.rate(now, recorded);
            pod.rate = pod.file_meter.rate(now, read).or(by_record);
        }
    }

    /// With `traced`, the kernel programs count waits.
    pub(super) fn times(
        &mut self,
        mounts: &Mounts,
        uid: &PodUid,
        traced: bool,
    ) -> Option<PodCpuTimes> {
        let pod = self.by_id.get_mut(self.ids.get(uid)?)?;
        let (cpu, cgroup) = (pod.cpu?, &pod.place.cgroup);
        let before = std::mem::replace(&mut pod.throttled_seen, mounts.throttled_times(cgroup));
        // A pod and its one container are stopped together, which is one wait.
        let gains = [0, 1].map(|level| pod.throttled_seen[level].saturating_sub(before[level]));
        let throttled = pod.throttled.get_or_insert_default();
        *throttled += gains[0].max(gains[1]);
        Some(PodCpuTimes {
            ran: Duration::from_nanos(cpu.runtime_ns),
            waited: traced.then(|| RunQueueWaits {
                total: Duration::from_nanos(cpu.delay_ns),
                count: cpu.waits,
            }),
            throttled: *throttled,
            limit: (!throttled.is_zero())
                .then(|| mounts.cpu_limit(cgroup))
                .flatten(),
        })
    }

    /// No best-effort pod is to blame for the waits of a pod that its own CPU limit stops, or that
    /// runs on CPUs of its own. So the pods above `target` are asked, and such ones left out.
    pub(super) fn online_delay(&mut self, mounts: &Mounts, target: Option<Duration>) -> Duration {
        let (mut all_delay, mut all_waits) = (0, 0);
        let best_effort = self.all().filter(|pod| pod.place.qos == Qos::BestEffort);
        let sample: Vec<_> = best_effort
            .take(POOL_SAMPLE)
            .map(|pod| pod.place.cgroup.clone())
            .collect();
        // The smallest set, since a pod's sandbox keeps all CPUs.
        let shared = LazyCell::new(|| {
            sample
                .iter()
                .flat_map(|pod| mounts.container_cpus(pod))
                .min_by_key(Cpus::len)
        });
        for pod in self
            .by_id
            .values_mut()
            .filter(|pod| pod.place.qos != Qos::BestEffort)
        {
            let now = pod.cpu.unwrap_or_default();
            let before = std::mem::replace(&mut pod.delay_seen, now);
            let delay = now.delay_ns.saturating_sub(before.delay_ns);
            let waits = now.waits.saturating_sub(before.waits);
            if target.is_some_and(|it| u128::from(delay) > it.as_nanos() * u128::from(waits)) {
                let throttled = mounts.throttled_periods(&pod.place.cgroup);
                let is_apart = |shared: &Cpus| {
                    let own = mounts.container_cpus(&pod.place.cgroup);
                    own.iter().any(|own| own.is_disjoint(shared))
                };
                if std::mem::replace(&mut pod.throttled_periods, throttled) != throttled
                    || shared.as_ref().is_some_and(is_apart)
                {
                    continue;
                }
            }
            (all_delay, all_waits) = (all_delay + delay, all_waits + waits);
        }
        Duration::from_nanos(if all_waits < FEWEST_WAITS {
            0
        } else {
            all_delay / all_waits
        })
    }
}

fn pod_of(place: &PodCgroup) -> Pod {
    Pod {
        uid: place.uid.clone(),
        cgroup_uid: place.uid.clone(),
        name: place.uid.0.clone(),
        workload: Workload {
            kind: "Pod".into(),
            name: place.uid.0.clone(),
            ..Workload::default()
        },
        qos: place.qos,
        started: Some(jiff::Timestamp::UNIX_EPOCH),
        ..Pod::default()
    }
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;
    use crate::cgroup::Hierarchy;

    #[test]
    fn the_waits_of_a_pod_on_cpus_of_its_own_are_left_out() {
        for (cpus, expected_millis) in [("2-3", 0), ("0-1", 9)] {
            let root = tempfile::tempdir().unwrap();
            for (container, cpus) in [
                ("besteffort/poda/sandbox", "0-3"),
                ("besteffort/poda/main", "0-1"),
                ("podb/sandbox", "0-3"),
                ("podb/main", cpus),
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
            let (tree, mut pods) = (Tree::discover(mounts).unwrap(), Pods::default());
            pods.scan(&tree, true);
            let cgroup = pods.get(&PodUid("b".into())).unwrap().place.id;
            let waited = CpuRecord {
                cgroup,
                delay_ns: 900_000_000,
                waits: 100,
                ..Default::default()
            };
            pods.record(&[waited], &[]);
            let delay = pods.online_delay(&tree.mounts, Some(Duration::from_millis(2)));
            assert_eq!(delay.as_millis(), expected_millis);
        }
    }
}
