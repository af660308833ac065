//! The table of the pod cgroups on a node, with each one's totals. An entry goes with its cgroup.

use std::{
    collections::{BTreeMap, HashMap},
    mem,
    sync::Arc,
    time::Duration,
};

use plimsoll_common::{CgroupId, CpuRecord, KubepodsIds, MemoryRecord};
use plimsoll_core::{
    decide::{PodCpuTimes, RunQueueWaits},
    model::{Millicores, Moment, Pod, PodUid, Qos, Resources, Workload},
};

use super::probes::PerHierarchy;
use crate::cgroup::{KubepodsTree, Mounts, PodCgroup, ThrottledTimes};

/// Where the pods' runtime comes from.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum RuntimeSource {
    /// The eBPF programs see all runtime, so a pod with no record yet has used none.
    Ebpf,
    Files,
}

/// What one pod's cgroup has used since the agent or the pod started.
#[derive(Clone, Debug)]
pub struct PodTotals {
    pub place: PodCgroup,
    /// The pod as far as its cgroup tells, for an agent with no API server.
    pub stand_in: Arc<Pod>,
    /// The pod's runtime and run-queue delay, or `None` if they could not be read.
    pub cpu: Option<CpuRecord>,
    pub memory: MemoryRecord,
    /// The pod's CPU use during the last whole cycle.
    pub rate: Option<Millicores>,
    /// How long the pod's own CPU limits have stopped it, once that has been read.
    pub throttled: Option<Duration>,
    /// The kernel's counters behind `throttled`, at the last reading.
    last_throttled_times: ThrottledTimes,
    rate_from_records: RateMeter,
    rate_from_files: RateMeter,
    /// The totals as of when the run-queue delay was last computed.
    pub(super) cpu_at_last_delay: CpuRecord,
    /// The count of throttled periods as of when a long delay was last examined.
    pub(super) last_throttled_periods: u64,
}

impl PodTotals {
    fn new(place: PodCgroup, source: RuntimeSource) -> Self {
        Self {
            stand_in: Arc::new(stand_in_for(&place)),
            place,
            cpu: (source == RuntimeSource::Ebpf).then(CpuRecord::default),
            memory: MemoryRecord::default(),
            rate: None,
            throttled: None,
            last_throttled_times: ThrottledTimes::default(),
            rate_from_records: RateMeter::default(),
            rate_from_files: RateMeter::default(),
            cpu_at_last_delay: CpuRecord::default(),
            last_throttled_periods: 0,
        }
    }

    pub(super) fn is_online(&self) -> bool {
        self.place.qos != Qos::BestEffort
    }

    /// Adds the time for which the pod has been throttled since the last call, and returns the total.
    fn update_throttled(&mut self, mounts: &Mounts) -> Duration {
        let now = mounts.throttled_times(&self.place.cgroup);
        let before = mem::replace(&mut self.last_throttled_times, now);

        // A pod and its only container are stopped together, which is one wait and not two.
        let by_pod_limit = now.pod.saturating_sub(before.pod);
        let by_container_limits = now.containers.saturating_sub(before.containers);

        let total = self.throttled.get_or_insert_default();
        *total += by_pod_limit.max(by_container_limits);
        *total
    }
}

/// Turns readings of a cumulative runtime into rates.
#[derive(Clone, Debug, Default)]
struct RateMeter {
    last: Option<(Moment, Duration)>,
}

impl RateMeter {
    /// Returns the rate since the last call. A missing reading makes the meter start afresh.
    fn update(&mut self, now: Moment, runtime: Option<Duration>) -> Option<Millicores> {
        let previous = self.last.take();
        let runtime = runtime?;
        self.last = Some((now, runtime));

        let (read_at, previous_runtime) = previous?;
        let used = runtime.checked_sub(previous_runtime)?;
        Millicores::from_runtime(used, now.since(read_at))
    }
}

/// The pods of a kubepods tree.
#[derive(Default)]
pub(super) struct PodTable {
    /// The pods, by the ID of their cgroup in the CPU hierarchy.
    by_id: HashMap<CgroupId, PodTotals>,
    id_by_uid: BTreeMap<PodUid, CgroupId>,
    /// Maps a pod's ID in the memory hierarchy to its ID in the CPU hierarchy.
    id_by_memory_id: HashMap<CgroupId, CgroupId>,
}

impl PodTable {
    /// All pods, in the order of their UIDs.
    pub(super) fn all(&self) -> impl Iterator<Item = &PodTotals> {
        self.id_by_uid.values().filter_map(|id| self.by_id.get(id))
    }

    pub(super) fn count(&self) -> usize {
        self.id_by_uid.len()
    }

    pub(super) fn online_mut(&mut self) -> impl Iterator<Item = &mut PodTotals> {
        self.by_id.values_mut().filter(|pod| pod.is_online())
    }

    pub(super) fn get(&self, uid: &PodUid) -> Option<&PodTotals> {
        self.by_id.get(self.id_by_uid.get(uid)?)
    }

    /// Reads the tree, adds its new pods, and drops those that have gone.
    pub(super) fn scan(&mut self, tree: &KubepodsTree, source: RuntimeSource) {
        let mut previous = mem::take(&mut self.by_id);
        self.id_by_uid.clear();

        for place in tree.pods(&tree.mounts.cpu) {
            let id = place.id;
            self.id_by_uid.insert(place.uid.clone(), id);

            let known = previous.remove(&id);
            let totals = known.unwrap_or_else(|| PodTotals::new(place, source));
            self.by_id.insert(id, totals);
        }

        self.id_by_memory_id = self.map_memory_ids(tree);
    }

    fn map_memory_ids(&self, tree: &KubepodsTree) -> HashMap<CgroupId, CgroupId> {
        let Some(memory) = &tree.mounts.memory else {
            return HashMap::new();
        };
        if *memory == tree.mounts.cpu {
            return self.by_id.keys().map(|id| (*id, *id)).collect();
        }

        let mut ids = HashMap::new();
        for pod in tree.pods(memory) {
            if let Some(cpu_id) = self.id_by_uid.get(&pod.uid) {
                ids.insert(pod.id, *cpu_id);
            }
        }
        ids
    }

    /// Whether every record is of a known pod. On cgroup v1 a pod has a cgroup in each hierarchy,
    /// and the last scan may have found the pod before its memory cgroup was there.
    pub(super) fn knows_all(&self, records: &[MemoryRecord]) -> bool {
        records
            .iter()
            .all(|record| self.id_by_memory_id.contains_key(&record.cgroup))
    }

    /// Takes in the kernel's records. Those from different CPUs can overtake each other, so a total
    /// is never lowered.
    pub(super) fn record(&mut self, cpu_records: &[CpuRecord], memory_records: &[MemoryRecord]) {
        for record in cpu_records {
            if let Some(pod) = self.by_id.get_mut(&record.cgroup)
                && let Some(known) = &mut pod.cpu
                && record.runtime_ns >= known.runtime_ns
            {
                *known = *record;
            }
        }

        for record in memory_records {
            if let Some(id) = self.id_by_memory_id.get(&record.cgroup)
                && let Some(pod) = self.by_id.get_mut(id)
            {
                let known = &mut pod.memory;
                known.direct_stall_ns = known.direct_stall_ns.max(record.direct_stall_ns);
                known.limit_stall_ns = known.limit_stall_ns.max(record.limit_stall_ns);
                known.oom_kills = known.oom_kills.max(record.oom_kills);
            }
        }
    }

    /// Returns those of the eBPF maps' keys that belong to neither a pod nor a QoS class.
    pub(super) fn stale_keys(
        &self,
        mut keys: PerHierarchy<Vec<CgroupId>>,
        roots: PerHierarchy<KubepodsIds>,
    ) -> PerHierarchy<Vec<CgroupId>> {
        keys.cpu
            .retain(|id| !self.by_id.contains_key(id) && !is_root(roots.cpu, *id));
        keys.memory
            .retain(|id| !self.id_by_memory_id.contains_key(id) && !is_root(roots.memory, *id));
        keys
    }

    /// Gives each stand-in the CPU request that its cgroup's weight implies. The weight is set after
    /// the cgroup is made, so it cannot be read once in the scan.
    pub(super) fn read_implied_requests(&mut self, mounts: &Mounts) {
        for pod in self.online_mut() {
            let cpu = mounts.implied_request(&pod.place.cgroup);
            Arc::make_mut(&mut pod.stand_in).requests = Resources {
                cpu: cpu.unwrap_or_default(),
                ..Resources::default()
            };
        }
    }

    /// Reads each pod's runtime from its cgroup, where no eBPF program sends records.
    pub(super) fn read_runtimes_from_files(&mut self, mounts: &Mounts) {
        for pod in self.by_id.values_mut() {
            let runtime = mounts.cpu_time(&pod.place.cgroup).ok();
            pod.cpu = runtime.map(|runtime| CpuRecord {
                runtime_ns: runtime.as_nanos() as u64,
                ..CpuRecord::default()
            });
        }
    }

    /// Computes each pod's CPU use since the last call: from `files` if they are given, and otherwise
    /// from its records. They are given only while the kernel programs miss some runtime.
    ///
    /// The two totals have different origins, so the first call with `files` keeps the records' rate.
    pub(super) fn update_rates(&mut self, files: Option<&Mounts>, now: Moment) {
        for pod in self.by_id.values_mut() {
            let recorded = pod.cpu.map(|cpu| Duration::from_nanos(cpu.runtime_ns));
            let from_records = pod.rate_from_records.update(now, recorded);

            let read = files.and_then(|mounts| mounts.cpu_time(&pod.place.cgroup).ok());
            let from_files = pod.rate_from_files.update(now, read);

            pod.rate = from_files.or(from_records);
        }
    }

    /// Reads how long one pod has run, waited and been throttled. Only eBPF counts the waits.
    pub(super) fn cpu_times(
        &mut self,
        mounts: &Mounts,
        uid: &PodUid,
        source: RuntimeSource,
    ) -> Option<PodCpuTimes> {
        let pod = self.by_id.get_mut(self.id_by_uid.get(uid)?)?;
        let cpu = pod.cpu?;

        let mut times = PodCpuTimes {
            ran: Duration::from_nanos(cpu.runtime_ns),
            waited: None,
            throttled: pod.update_throttled(mounts),
            limit: None,
        };
        if source == RuntimeSource::Ebpf {
            times.waited = Some(RunQueueWaits {
                total: Duration::from_nanos(cpu.delay_ns),
                count: cpu.waits,
            });
        }
        if !times.throttled.is_zero() {
            times.limit = mounts.cpu_limit(&pod.place.cgroup);
        }
        Some(times)
    }
}

fn is_root(roots: KubepodsIds, id: CgroupId) -> bool {
    [roots.kubepods, roots.burstable, roots.best_effort].contains(&id)
}

/// Makes a bare pod that is named by its UID, and that started long ago.
fn stand_in_for(place: &PodCgroup) -> Pod {
    let name = &place.uid.0;
    Pod {
        uid: place.uid.clone(),
        cgroup_uid: place.uid.clone(),
        name: name.clone(),
        workload: Workload {
            kind: "Pod".into(),
            name: name.clone(),
            ..Workload::default()
        },
        qos: place.qos,
        started: Some(jiff::Timestamp::UNIX_EPOCH),
        ..Pod::default()
    }
}
