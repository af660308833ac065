//! A rule's request for an eviction: what the node is short of, and which pods may go for it.

use std::time::Duration;

use crate::{
    decide::input::{NumaNode, PodUsage, Snapshot},
    model::{Amount, Millicores, NumaId, Pod, PodUid, Qos, Resource, Resources},
    policy::{EvictionCause, VictimSelection},
};

/// The least time between two evictions on a node, unless the second is an emergency.
pub(crate) const MIN_EVICTION_INTERVAL: Duration = Duration::from_secs(10);

/// What a node is short of.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum StarvedResource {
    Cpu,
    Memory,
    /// The memory of one NUMA node.
    Numa(NumaNode),
}

impl StarvedResource {
    pub(super) fn resource(self) -> Resource {
        match self {
            Self::Cpu => Resource::Cpu,
            Self::Memory | Self::Numa(_) => Resource::Memory,
        }
    }

    pub(super) fn numa_node(self) -> Option<NumaId> {
        match self {
            Self::Cpu | Self::Memory => None,
            Self::Numa(node) => Some(node.id),
        }
    }

    /// How much of it a pod uses, in millicores or bytes, or `None` if there is no reading.
    pub(super) fn used_by(self, usage: &PodUsage) -> Option<f64> {
        match self {
            Self::Cpu | Self::Memory => usage.get(self.resource()),
            Self::Numa(node) => usage.numa.get(&node.id).map(|bytes| bytes.as_f64()),
        }
    }

    /// How much of it the node has, in millicores or bytes.
    pub(super) fn total(self, snapshot: &Snapshot) -> f64 {
        match self {
            Self::Cpu | Self::Memory => snapshot.node.real.allocatable.get(self.resource()),
            Self::Numa(node) => node.total.as_f64(),
        }
    }
}

impl From<Resource> for StarvedResource {
    fn from(resource: Resource) -> Self {
        match resource {
            Resource::Cpu => Self::Cpu,
            Resource::Memory => Self::Memory,
        }
    }
}

/// A rule's request to evict one pod.
pub(crate) struct EvictionRequest {
    pub(crate) cause: EvictionCause,
    pub(crate) starved: StarvedResource,
    /// How far the rule's signal is past its threshold, in the rule's own unit. The circuit breaker
    /// compares it from one eviction to the next.
    pub(crate) excess: f64,
    /// The cgroups of the pods whose growth causes the pressure, whatever their size.
    pub(crate) culprits: Vec<PodUid>,
    pub(crate) victims: VictimSelection,
    pub(crate) spared: SparedPods,
    /// The eviction counts toward the limit on each workload's moves.
    pub(crate) counts_as_move: bool,
    /// The least time since this rule's last eviction.
    pub(crate) cooldown: Duration,
    /// How long the node can wait for a terminating pod's memory, in place of evicting another.
    pub(crate) termination_timeout: Duration,
}

impl EvictionRequest {
    pub(crate) fn new(
        cause: EvictionCause,
        starved: StarvedResource,
        excess: f64,
        victims: &VictimSelection,
    ) -> Self {
        Self {
            cause,
            starved,
            excess,
            culprits: Vec::new(),
            victims: victims.clone(),
            spared: SparedPods::default(),
            counts_as_move: false,
            cooldown: MIN_EVICTION_INTERVAL,
            termination_timeout: Duration::MAX,
        }
    }
}

/// The pods that one request leaves alone although they are in the rule's scope.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct SparedPods {
    /// Best-effort pods do not count toward this pressure, so evicting one would not end it.
    pub(crate) best_effort: bool,
    /// The same goes for pods with exclusive cores.
    pub(crate) exclusive: bool,
    /// The pressure has lasted only long enough to evict Katalyst's `reclaimed_cores` pods.
    pub(crate) all_but_reclaimed: bool,
    /// A pod that requests more than this would stay Pending. Batch pods are meant to wait.
    pub(crate) larger_than: Option<Resources>,
    /// A pod that uses more CPU than this would only overload the node that it went to.
    pub(crate) hotter_than: Option<Millicores>,
    /// A pod that is younger than this may only be starting up.
    pub(crate) younger_than: Duration,
}

impl SparedPods {
    pub(crate) fn includes(self, snapshot: &Snapshot, pod: &Pod) -> bool {
        (self.best_effort && pod.qos == Qos::BestEffort)
            || (self.exclusive && snapshot.is_exclusive(pod))
            || (self.all_but_reclaimed && !pod.reclaimed)
            || self.would_stay_pending(pod)
            || snapshot.age_of(pod) < self.younger_than
    }

    pub(crate) fn is_too_hot_to_move(self, usage: &PodUsage) -> bool {
        let exceeds = |limit| usage.cpu.is_some_and(|used| used > limit);
        !usage.pod.is_batch() && self.hotter_than.is_some_and(exceeds)
    }

    fn would_stay_pending(self, pod: &Pod) -> bool {
        self.larger_than
            .is_some_and(|free| !pod.is_batch() && !pod.requests.fits_within(free))
    }
}
