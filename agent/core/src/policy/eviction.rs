//! The settings of the rules that evict pods under pressure, and of their choice of a victim.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::model::{Bytes, PerResource, Pod, Share};

/// The default for [`VictimSelection::min_share`].
const DEFAULT_MIN_SHARE: Share = Share(0.005);

/// The reason for which a pod is evicted.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum EvictionCause {
    CpuPressure,
    MemoryPressure,
    NumaPressure,
    Watermark,
    /// The node has stayed busy, and the pod would fit on another.
    Rebalance,
    /// A batch pod gets too little CPU, and may get more elsewhere.
    Starvation,
    /// The operator has run `plimsoll release --drain`.
    Release,
}

impl EvictionCause {
    /// The causes for which an agent evicts to relieve pressure on its node.
    pub const PRESSURES: [Self; 4] = [
        Self::CpuPressure,
        Self::MemoryPressure,
        Self::NumaPressure,
        Self::Watermark,
    ];
    /// The causes for which an agent evicts so that the pod runs elsewhere.
    pub const MOVES: [Self; 2] = [Self::Rebalance, Self::Starvation];

    /// Whether waiting would end in an OOM kill. Only another emergency delays such an eviction.
    pub fn is_emergency(self) -> bool {
        self == Self::MemoryPressure
    }

    pub fn is_move(self) -> bool {
        Self::MOVES.contains(&self)
    }

    /// The cause's name in messages and in metric labels.
    pub fn name(self) -> &'static str {
        match self {
            Self::CpuPressure => "cpu_pressure",
            Self::MemoryPressure => "memory_pressure",
            Self::NumaPressure => "numa_pressure",
            Self::Watermark => "watermark",
            Self::Rebalance => "rebalance",
            Self::Starvation => "starvation",
            Self::Release => "release",
        }
    }
}

/// The watermarks for Volcano's eviction of pods that are annotated as best-effort. Both are shares
/// of real allocatable.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Watermarks {
    pub high: PerResource<Share>,
    pub low: PerResource<Share>,
}

/// The settings for tainting and eviction under sustained CPU load.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct CpuPressure {
    /// Usage at or above this share of real allocatable taints the node and evicts.
    pub upper_bound: Share,
    /// Usage at or above this share only taints the node.
    pub lower_bound: Option<Share>,
    /// The upper bound for the load average, as a share of the node's CPUs.
    pub load_upper_bound: Option<Share>,
    /// The lower bound for the load average, as a share of the node's CPUs.
    pub load_lower_bound: Option<Share>,
    /// Pods with exclusive cores count neither as usage nor as victims, and their cores do not
    /// count as capacity.
    #[serde(default)]
    pub shared_cores_only: bool,
    /// Nothing is evicted while the pods' requests fit the real size. The kernel then gives each pod
    /// its request, as it would without Plimsoll.
    #[serde(default)]
    pub needs_overcommit: bool,
    /// A pod is evicted only if another node of the pool has space for it, or one can be added.
    #[serde(default)]
    pub needs_destination: bool,
    /// A pod that is younger than this is spared, since its load may only be that of its start-up.
    #[serde(default)]
    pub min_pod_age: Duration,
    /// An eviction counts as a move of the pod's workload, so that no pod is evicted twice in an hour.
    #[serde(default)]
    pub counts_as_move: bool,
    /// How many of the latest samples count.
    pub window: usize,
    /// The share of the window's samples that must reach a bound.
    #[serde(rename = "met")]
    pub min_breaching_share: Share,
    /// How long the rule waits after an eviction before it evicts again.
    pub cooldown: Duration,
    #[serde(flatten)]
    pub victims: VictimSelection,
}

/// The settings for tainting and eviction when one NUMA node runs short of memory.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct NumaPressure {
    /// How many consecutive cycles a NUMA node must be short before a pod is evicted.
    pub cycles: u32,
    /// The number of cycles after which Katalyst's reclaimed pods may already be evicted.
    pub reclaimed_cycles: Option<u32>,
    pub victims: VictimSelection,
}

/// The settings for tainting and eviction when the whole node runs short of memory.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct MemoryPressure {
    /// The memory to keep available, where that is more than kubelet's eviction threshold.
    #[serde(rename = "leastFree")]
    pub min_free: Bytes,
    pub victims: VictimSelection,
}

/// The settings that say which pod a rule evicts, and with what grace period.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct VictimSelection {
    pub scope: EvictionScope,
    /// The sort keys, most significant first. Greater usage of the scarce resource breaks a tie.
    pub ranking: Vec<VictimRank>,
    /// A pod with less than this share of the scarce resource is not worth evicting.
    #[serde(rename = "leastShare")]
    pub min_share: Share,
    /// The grace period. `None` means the pod's own.
    pub grace: Option<Duration>,
    /// The grace period for Katalyst's reclaimed pods. `None` means the same as `grace`.
    pub reclaimed_grace: Option<Duration>,
}

impl VictimSelection {
    /// Returns the default settings, with this scope.
    pub fn in_scope(scope: EvictionScope) -> Self {
        Self {
            scope,
            ranking: vec![VictimRank::Reclaimed, VictimRank::Qos, VictimRank::Priority],
            min_share: DEFAULT_MIN_SHARE,
            grace: None,
            reclaimed_grace: None,
        }
    }
}

impl Default for VictimSelection {
    fn default() -> Self {
        Self::in_scope(EvictionScope::DeclaredEvictable)
    }
}

/// A sort key for the candidates for eviction. Each variant says which pod goes first.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum VictimRank {
    /// A pod of Katalyst's `reclaimed_cores` class.
    Reclaimed,
    /// The pod with the lower QoS class.
    Qos,
    /// The pod with the lower priority.
    Priority,
    /// The pod that uses more of the scarce resource.
    Use,
    /// The pod whose value for the label `key` comes later in `values`.
    Label { key: String, values: Vec<String> },
}

/// The pods that a rule may evict, before exemptions.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum EvictionScope {
    /// Pods annotated `katalyst.kubewharf.io/evictable: "true"`.
    DeclaredEvictable,
    /// Pods annotated `volcano.sh/qos-level: BE`.
    VolcanoBestEffort,
    /// Every pod, lowest QoS class first.
    All,
    /// Pods whose workload has another ready replica, batch pods, and those that are declared
    /// evictable.
    Replicated,
    /// No pod. The rule only taints.
    Nothing,
}

impl EvictionScope {
    /// Whether the scope has this pod, as far as the pod alone shows.
    pub fn includes(self, pod: &Pod) -> bool {
        match self {
            Self::DeclaredEvictable => pod.declared_evictable,
            Self::VolcanoBestEffort => pod.volcano_best_effort,
            Self::All => true,
            Self::Replicated => {
                pod.workload.is_replicated() || pod.is_batch() || pod.declared_evictable
            }
            Self::Nothing => false,
        }
    }

    /// Whether the pod may go only while another replica is ready, which a node cannot see.
    pub fn needs_ready_replica(self, pod: &Pod) -> bool {
        self == Self::Replicated && !pod.is_batch() && !pod.declared_evictable
    }
}
