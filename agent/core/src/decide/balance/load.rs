//! A node's report of its load, which the controller reads from `/status` to choose moves.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::{
    decide::{input::Load, reason::LoadSummary},
    model::{Amount, Bytes, Millicores, PerResource, PodUid, Resource, Resources, Share, Workload},
    policy::Source,
};

/// A node is cool under this share of its threshold. The gap keeps the busy taint from flapping.
const COOL_SHARE: f64 = 0.9;
/// The time constant of the moving averages of load.
const SMOOTHING: Duration = Duration::from_secs(60);

/// One node's load under a `BalancePolicy`, and the pods that it could give up.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct NodeLoad {
    pub policy: Source,
    /// The policy only observes.
    pub observe: bool,
    /// The share of the real allocatable above which the node is busy.
    #[serde(rename = "line")]
    pub threshold: PerResource<Share>,
    /// Kubelet's own allocatable.
    pub real: Resources,
    /// The pods' use, averaged over about a minute.
    pub load: Resources,
    /// The load has passed the threshold, and the node has not been cool since.
    pub busy: bool,
    /// How long the load has been above the threshold without a break.
    pub above_seconds: u64,
    /// It is time to move a pod.
    #[serde(rename = "due")]
    pub move_is_due: bool,
    /// The pods on offer, the largest first. There are none unless a move is due.
    pub movable: Vec<MovablePod>,
}

/// A pod that policy allows to be evicted, and that its owner will replace.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct MovablePod {
    pub uid: PodUid,
    pub name: String,
    pub workload: Workload,
    pub priority: i32,
    /// The pod's use, averaged as the node's load is.
    pub used: Resources,
}

impl NodeLoad {
    /// The threshold of one resource, in millicores or bytes.
    pub(super) fn threshold_amount(&self, resource: Resource) -> f64 {
        self.threshold[resource].0 * self.real.get(resource)
    }

    /// The load under which the node is cool in one resource, in millicores or bytes.
    pub(super) fn cool_amount(&self, resource: Resource) -> f64 {
        COOL_SHARE * self.threshold[resource].0 * self.real.get(resource)
    }

    /// The resource whose load is above its threshold. Memory comes first, since it cannot be
    /// throttled.
    pub(super) fn overloaded_resource(&self) -> Option<Resource> {
        [Resource::Memory, Resource::Cpu]
            .into_iter()
            .find(|resource| self.load.get(*resource) > self.threshold_amount(*resource))
    }

    /// Whether the node would be cool with this much more load.
    pub(super) fn is_cool_with(&self, added: Resources) -> bool {
        let load = self.load + added;
        Resource::ALL
            .into_iter()
            .all(|resource| load.get(resource) < self.cool_amount(resource))
    }

    /// The load with this much more, as a share of the real allocatable.
    pub fn share(&self, resource: Resource, added: Resources) -> f64 {
        (self.load + added).get(resource) / self.real.get(resource).max(1.0)
    }

    /// The load with this much more, beside the thresholds.
    pub fn summary(&self, added: Resources) -> LoadSummary {
        LoadSummary {
            load: PerResource::from_fn(|resource| self.share(resource, added)),
            threshold: self.threshold,
        }
    }
}

/// Adds a reading to an exponential moving average. A missing reading leaves the average as it was.
pub(super) fn moving_average(average: Load, reading: Load, elapsed: Duration) -> Load {
    let weight = 1.0 - libm::exp(-elapsed.div_duration_f64(SMOOTHING));

    Load::from_fn(|resource| match (average[resource], reading[resource]) {
        (Some(average), Some(reading)) => Some(average + weight * (reading - average)),
        (average, reading) => reading.or(average),
    })
}

/// Converts a load to whole units, if both of its resources are known.
pub(super) fn to_resources(load: Load) -> Option<Resources> {
    Some(Resources {
        cpu: Millicores::from_f64(load.cpu?),
        memory: Bytes::from_f64(load.memory?),
    })
}
