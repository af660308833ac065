//! The settings of the rules that size a node, throttle it, and steer pods away from it.
//!
//! The rules that evict under pressure are in `eviction`, and those for single pods in
//! `protection`.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::model::{Autoscaler, Millicores, PerResource, Ratio, Reserve, Resource, Share, Survive};

/// The default for [`Amplification::min_load_factor`].
const DEFAULT_MIN_LOAD_FACTOR: PerResource<f64> = PerResource {
    cpu: 1.0 / 3.0,
    memory: 1.0 / 2.0,
};

/// Amplification advertises more allocatable than the node really has, so that the scheduler can
/// place pods in capacity that others have requested and do not use.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Amplification {
    /// The ratio for a resource with no target load, and the upper bound for one with a target.
    pub static_ratio: PerResource<Ratio>,
    /// The load that a dynamic ratio aims at, or `None` where the ratio is static.
    pub target_load: PerResource<Option<Share>>,
    /// Pods are never assumed to use less than this share of their requests.
    pub min_load_factor: PerResource<f64>,
    /// The Node's capacity stays as kubelet reports it.
    pub allocatable_only: bool,
    /// The loss for which the CPU target is lowered.
    pub survive: Survive,
    /// The autoscaler that may remove the node. Such a node follows its pool's ratio.
    pub autoscaler: Option<Autoscaler>,
}

impl Amplification {
    /// Whether the size depends on what the controller publishes about the node's pool.
    pub fn depends_on_pool(&self) -> bool {
        self.autoscaler.is_some() || self.survive != Survive::None
    }

    /// The target load of a resource in a pool that keeps this reserve. Memory needs none, since it
    /// seldom moves with traffic.
    pub fn target_with(&self, reserve: Option<Reserve>, resource: Resource) -> Option<Share> {
        let target = self.target_load[resource]?;
        match reserve {
            Some(reserve) if resource == Resource::Cpu && self.survive != Survive::None => {
                Some(Share(target.0.min(reserve.max_cpu_target.0)))
            }
            Some(_) | None => Some(target),
        }
    }
}

impl Default for Amplification {
    /// Returns a static ratio of 1.
    fn default() -> Self {
        Self {
            static_ratio: PerResource::from_fn(|_| Ratio::ONE),
            target_load: PerResource::default(),
            min_load_factor: DEFAULT_MIN_LOAD_FACTOR,
            allocatable_only: false,
            survive: Survive::None,
            autoscaler: None,
        }
    }
}

/// A stop line is the load at which the node is tainted, so that it takes no new pods.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct StopLine {
    /// The load as a share of real allocatable, or `None` for a resource with no stop line.
    pub threshold: PerResource<Option<Share>>,
}

/// Balancing steers new pods away from a busy node, and may also move pods off it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Balance {
    /// The share of real allocatable above which a node is busy.
    #[serde(rename = "line")]
    pub threshold: PerResource<Share>,
    /// How long a node must stay above the threshold before pods are moved. `None` moves no pod.
    pub rebalance_after: Option<Duration>,
}

/// Throttling puts one CPU quota on all best-effort pods, so that they give way to online pods.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Throttling {
    /// The fixed budget: the share of real allocatable that all pods may use together.
    pub threshold: Option<Share>,
    /// A change smaller than this share of the current quota is not written.
    pub jitter: Share,
    /// A single raise adds at most this share of the current quota.
    pub recovery: Share,
    /// The minimum quota. `None` means the greater of 100m and 5% of real allocatable.
    pub floor: Option<Millicores>,
    /// Whether the best-effort root runs in the kernel's idle scheduling class, where that helps.
    pub idle_class: bool,
    /// The policy asks for the idle class in so many words. It is then used on any kernel, and goes
    /// on each pod where the root cannot have it.
    #[serde(default)]
    pub idle_class_is_explicit: bool,
    /// Whether best-effort threads get a long time slice, so that online threads preempt them.
    #[serde(default = "long_slice_by_default")]
    pub long_slice: bool,
    /// The latency guard's target: the wait for a CPU that online pods should seldom exceed.
    pub delay_target: Option<Duration>,
    /// Nobody asked for [`Self::threshold`], so a node may drop it where it would do harm.
    #[serde(skip)]
    pub budget_is_default: bool,
}

/// The latency guard's target, unless a policy sets another.
pub const DEFAULT_DELAY_TARGET: Duration = Duration::from_millis(2);

fn long_slice_by_default() -> bool {
    true
}

/// Batch resources, `kubernetes.io/batch-cpu` and `batch-memory`, offer the node's unused capacity
/// to batch pods. This rule advertises and enforces them.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Batch {
    /// The share of unused allocatable on offer, or `None` for a resource that is not offered.
    pub share: PerResource<Option<Share>>,
}
