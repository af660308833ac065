//! What can be read from the kernel.

use std::{collections::BTreeMap, fmt, sync::Arc, time::Duration};

use plimsoll_common::{Crossing, Reading};
use serde::{Deserialize, Serialize};

use super::{
    host::HostReading,
    numa::{Confinements, NumaNode},
    snapshot::Usage,
    view::View,
};
use crate::model::{Bytes, Millicores, Moment, Pod, PodUid};

/// The two classes' cumulative runtime.
#[derive(Clone, Copy, Debug)]
pub struct Runtimes {
    pub at: Moment,
    pub online: Duration,
    pub best_effort: Duration,
}

impl Runtimes {
    /// The online runtime without its `late` part, which is what the band watches.
    pub fn prompt_online(&self, late: Duration) -> Reading {
        let runtime_ns = self.online.saturating_sub(late).as_nanos() as u64;
        Reading {
            at_ns: self.at.as_nanos(),
            runtime_ns,
        }
    }

    /// The CPU that each class used between two readings.
    pub fn usage(earlier: Option<Self>, later: Option<Self>) -> Usage {
        let rate = |runtime: fn(&Self) -> Duration| {
            let (from, to) = earlier.zip(later)?;
            // The two files behind the online figure are not read at the same instant.
            let used = runtime(&to).saturating_sub(runtime(&from));
            Millicores::from_runtime(used, to.at.since(from.at))
        };
        let (online_cpu, best_effort_cpu) = (rate(|at| at.online), rate(|at| at.best_effort));
        Usage {
            online_cpu,
            best_effort_cpu,
            ..Usage::default()
        }
    }
}

/// What the kernel has said since the last look.
#[derive(Clone, Copy, Debug, Default)]
pub struct News {
    pub runtimes: Option<Runtimes>,
    /// The part of the cumulative online runtime that came in lumps, long after it began.
    pub late_online: Duration,
    /// Read once a second.
    pub host: Option<HostReading>,
    pub crossing: Option<Crossing>,
    pub new_best_effort_cgroup: bool,
    pub reclaim: bool,
}

/// The Node's own figures.
#[derive(Clone, Copy, Debug, Default)]
pub struct NodeMemory {
    pub allocatable: Bytes,
    /// Zero if it is not known.
    pub capacity: Bytes,
    pub huge_pages: Bytes,
    /// Used only where the limit of kubepods does not show it.
    pub eviction_threshold: Option<Bytes>,
}

impl NodeMemory {
    pub fn of(view: &View) -> Self {
        let node = &view.node;
        Self {
            allocatable: node.real.allocatable.memory,
            capacity: node.real.capacity.memory,
            huge_pages: node.huge_pages,
            eviction_threshold: view.kubelet_eviction_threshold,
        }
    }
}

/// One sample of the node's memory. The sensors read it, and the Governor adds the last three fields.
#[derive(Clone, Debug, Default)]
pub struct MemorySample {
    pub now: Moment,
    /// What the kernel could still give out, by dropping cache too.
    pub available: Bytes,
    /// What pods hold that cannot be dropped.
    pub pods: Bytes,
    /// The limit of the kubepods cgroup.
    pub pods_limit: Option<Bytes>,
    /// The total time in reclaim because the node was short, and at the limit of kubepods. Reclaim
    /// at a pod's own limit is in neither. Only eBPF can tell.
    pub stalled: Option<(Duration, Duration)>,
    /// Read only while the node stalls.
    pub numa: Vec<NumaNode>,
    /// The NUMA nodes in `numa` whose shortage no other node can make up for.
    pub pressed: Vec<NumaNode>,
    pub node: NodeMemory,
    /// What each pod holds. This is costly to read, so it is there only when a rule asks for it.
    pub by_pod: Option<PodsMemory>,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct PodMemory {
    pub held: Bytes,
    pub request: Bytes,
    pub limit: Option<Bytes>,
}

pub type PodsMemory = BTreeMap<PodUid, PodMemory>;

/// How near the kernel is to reclaiming page cache.
#[derive(Clone, Copy, Debug, Default)]
pub struct Cache {
    /// What nothing uses, cache included: on the node, and under the limit of kubepods.
    pub free: Bytes,
    /// The best-effort pods' page cache.
    pub best_effort: Bytes,
    /// The kernel can be asked to reclaim it.
    pub reclaimable: bool,
}

/// A pod's totals, and its CPU limit.
#[derive(Clone, Copy, Debug, Default)]
pub struct PodTimes {
    pub ran: Duration,
    /// How long its tasks have waited for a CPU, and how often. Only eBPF can tell.
    pub waited: Option<(Duration, u64)>,
    pub throttled: Duration,
    /// Read only once it has been throttled.
    pub limit: Option<CpuLimit>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct CpuLimit {
    pub millis: Millicores,
    pub bursts: bool,
}

impl CpuLimit {
    /// Whether a pod with this mean use leaves enough of its limit to save up.
    pub fn burst_would_help(self, used: Millicores) -> bool {
        !self.bursts && used.cores() <= 0.7 * self.millis.cores()
    }
}

/// What came of setting the bursts.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct BurstOutcome {
    /// How many pods have one.
    pub pods: usize,
    /// Why none can be set.
    pub obstacle: Option<&'static str>,
    /// The pods for which the kernel has just refused someone's write of a limit.
    pub refused: Vec<PodUid>,
}

/// What a review reads of the node as a whole.
#[derive(Default)]
pub struct NodeReading {
    /// Each class's working set.
    pub memory: Usage,
    /// The time since boot in which CPUs were busy or stolen.
    pub busy: Option<Duration>,
    pub load_average: Option<f64>,
    pub swapped: Bytes,
    /// Kubepods has a `memory.min` or a `memory.low`.
    pub memory_is_protected: bool,
    pub numa: Vec<NumaNode>,
    pub confinements: Confinements,
    /// Whether each pod that was asked has CPUs of its own.
    pub pinned: Vec<(Arc<Pod>, bool)>,
    /// Where there is no cluster: each pod, as far as its cgroup tells.
    pub pods: Vec<Arc<Pod>>,
}

/// What the best-effort root holds that no Plimsoll agent is known to have put there.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Leftover {
    pub quota_millis: Option<Millicores>,
    pub idle: bool,
}

impl fmt::Display for Leftover {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let quota = self.quota_millis.map(|quota| format!("a quota of {quota}"));
        let held = Vec::from_iter(
            quota
                .into_iter()
                .chain(self.idle.then(|| "the idle class".into())),
        );
        let held = held.join(" and ");
        write!(
            f,
            "the best-effort cgroup holds {held}, which this agent did not set"
        )
    }
}
