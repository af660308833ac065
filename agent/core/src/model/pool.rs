//! What the controller publishes about a pool, and what it asks the pool's agents for.
//!
//! A *pool* is the set of nodes that one policy amplifies. No agent sees more than its own node, so
//! the controller works out what depends on the whole pool, and the agents watch the result.

use std::{collections::BTreeMap, fmt};

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Millicores, PerResource, Ratio, ResizeTurns, Resource, Resources, Share};

/// The state of each pool, by its policy's kind and name, as in `OvercommitPolicy general`.
pub type PoolStates = BTreeMap<String, PoolState>;

/// A program that adds and removes nodes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Autoscaler {
    Karpenter,
    ClusterAutoscaler,
}

impl fmt::Display for Autoscaler {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Karpenter => "Karpenter",
            Self::ClusterAutoscaler => "Cluster Autoscaler",
        })
    }
}

// The loss whose traffic a pool's other nodes must be able to take. This type is part of a CRD.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Survive {
    Auto,
    #[default]
    None,
    Node,
    Zone,
}

/// A part of a pool that can be lost at once.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum FailureDomain {
    Node,
    Zone,
}

impl fmt::Display for FailureDomain {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Node => "node",
            Self::Zone => "zone",
        })
    }
}

/// The CPU that every node keeps idle, so that it can take its part of a lost domain's traffic.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Reserve {
    pub domain: FailureDomain,
    /// The highest CPU target that leaves enough idle.
    pub max_cpu_target: Share,
}

/// What the agents of one pool need to know of it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct PoolState {
    /// The one ratio of all the pool's autoscaled nodes.
    pub ratio: PerResource<PoolRatio>,
    /// The highest CPU ratio of a node that has no history of its own yet.
    pub new_node_cpu_limit: Option<Ratio>,
    /// The share of their requests that the pool's pods used at the week's peak.
    pub load_factor: PerResource<Option<f64>>,
    /// The largest requests of any one pod in the week.
    pub largest_pod: Resources,
    pub reserve: Option<Reserve>,
    /// The most that is unrequested on any node that takes pods. It is `None` while an autoscaler
    /// can be expected to add a node.
    pub largest_free: Option<Resources>,
    /// The most real CPU that is unused on any node that takes pods. It is `None` likewise.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub most_idle_cpu: Option<Millicores>,
    pub turns: ResizeTurns,
    /// An autoscaled node's size may rise only until this time, so that none does without the
    /// controller.
    pub rises_until: Option<Timestamp>,
    /// How many ready agents did not answer when they were last asked for their load.
    pub unreachable_agents: usize,
}

impl PoolState {
    /// The state of a pool that nothing is known of: no ratio, and no space for an evicted pod.
    pub fn unknown() -> Self {
        Self {
            largest_free: Some(Resources::default()),
            ..Self::default()
        }
    }

    pub fn ratios(&self) -> PerResource<Ratio> {
        PerResource::from_fn(|resource| self.ratio[resource].value)
    }

    /// The ratios that admission gives a new node.
    pub fn new_node_ratios(&self) -> PerResource<Ratio> {
        let mut ratios = self.ratios();
        if let Some(limit) = self.new_node_cpu_limit {
            ratios.cpu = Ratio(ratios.cpu.0.min(limit.0));
        }
        ratios
    }

    /// The pool's ratio for a node with this `real` allocatable.
    pub fn ratio_of_node(&self, real: Resources, resource: Resource, has_history: bool) -> Ratio {
        if real.get(resource) < self.largest_pod.get(resource) {
            Ratio::ONE
        } else if has_history {
            self.ratio[resource].value
        } else {
            self.new_node_ratios()[resource]
        }
    }

    /// The allocatable that admission gives a new node with this `real` allocatable.
    pub fn new_node_allocatable_for(&self, real: Resources) -> Resources {
        pool_allocatable(real, self.new_node_ratios(), self.largest_pod)
    }

    /// The allocatable of an autoscaled node with this `real` allocatable.
    pub fn allocatable_for(&self, real: Resources) -> Resources {
        pool_allocatable(real, self.ratios(), self.largest_pod)
    }

    pub fn allows_rises_at(&self, now: Timestamp) -> bool {
        self.rises_until.is_some_and(|until| now < until)
    }
}

/// Amplifies `real` by a pool's ratios. A machine that is smaller than the pool's largest pod keeps
/// its real size, or the scheduler could give it that pod.
pub(super) fn pool_allocatable(
    real: Resources,
    ratio: PerResource<Ratio>,
    largest_pod: Resources,
) -> Resources {
    Resources::from_fn(|resource| {
        let real = real.get(resource);
        if real < largest_pod.get(resource) {
            real
        } else {
            real * ratio[resource].0
        }
    })
}

/// A pool's ratio for one resource, and what keeps it from being higher.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct PoolRatio {
    pub value: Ratio,
    pub limit: RatioLimit,
}

impl Default for PoolRatio {
    fn default() -> Self {
        Self {
            value: Ratio::ONE,
            limit: RatioLimit::ShortHistory,
        }
    }
}

/// What keeps a pool's ratio from being higher.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum RatioLimit {
    MaxRatio,
    PeakLoad,
    BusiestNodes,
    MemoryProtection,
    ShortHistory,
    NoRecentSample,
    RecentCut,
    RecentRise,
}

impl RatioLimit {
    /// Describes the limit, in words that follow "limited by the".
    pub fn description(self) -> &'static str {
        match self {
            Self::MaxRatio => "pool's highest ratio",
            Self::PeakLoad => "pool's peak load of the week",
            Self::BusiestNodes => "peak load of the pool's busiest nodes",
            Self::MemoryProtection => "memory protection of kubepods in the pool",
            Self::ShortHistory => "pool's lack of a day of history",
            Self::NoRecentSample => "lack of recent readings from the pool",
            Self::RecentCut => "pool's wait of a day after a cut",
            Self::RecentRise => "pool's wait of an hour between rises",
        }
    }
}

/// One node's part in its pool's history, as its agent reports it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct NodeSample {
    /// The requests of all pods, as the scheduler counts them.
    pub requests: Resources,
    /// The requests of the pods that are overcommitted, averaged over a few minutes.
    pub shared_requests: Resources,
    /// What those pods use, averaged likewise.
    pub usage: Resources,
    /// The peak of those pods, if most of them have a day of history.
    pub predicted_peak: Option<Resources>,
    /// The largest requests of any one pod that fits the machine.
    pub largest_pod: Resources,
    pub memory_is_protected: bool,
}
