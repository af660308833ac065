//! The `LeastAllocated` scoring strategy, which spreads pods by preferring the emptiest node.

use plimsoll_core::model::{Bytes, Millicores, PerResource, Resource, Resources};

use crate::{node_info::NodeInfo, pod_info::PodInfo};

/// What a pod counts as requesting of a resource that it does not name.
const DEFAULT_REQUESTS: Resources = Resources {
    cpu: Millicores(100),
    memory: Bytes(200 << 20),
};

/// The requests by which a pod is scored. Without the defaults, all pods that request nothing would
/// go to one node.
pub(crate) fn scored_requests(mut requests: Resources) -> Resources {
    if requests.cpu == Millicores(0) {
        requests.cpu = DEFAULT_REQUESTS.cpu;
    }
    if requests.memory == Bytes(0) {
        requests.memory = DEFAULT_REQUESTS.memory;
    }
    requests
}

/// The percentage of CPU that is requested, plus that of memory. A full node has 200.
///
/// Each percentage is rounded down to a whole number, as in the scheduler, so that nodes which are
/// nearly alike tie.
pub fn allocated_percent(requested: Resources, allocatable: Resources) -> u64 {
    let percent = |resource| {
        let divisor = allocatable.get(resource).max(1.0);
        (100.0 * requested.get(resource) / divisor) as u64
    };
    percent(Resource::Cpu).saturating_add(percent(Resource::Memory))
}

/// A quick estimate of a node's [`allocated_percent`] with any pod on it.
///
/// A caller that places millions of pods can keep one for each node, and pass over those that cannot
/// score best. It holds until the node's pods or its allocatable change.
#[derive(Clone, Copy, Debug, Default)]
pub struct AllocationEstimate {
    percent: f64,
    percent_per_unit: PerResource<f64>,
}

impl AllocationEstimate {
    /// The score rounds each resource down, so it is under the estimate by less than this.
    pub const MAX_ERROR: f64 = 2.0;

    pub fn of(node: &NodeInfo) -> Self {
        let allocatable = node.resources.allocatable.cpu_and_memory();
        let mut estimate = Self {
            percent: 0.0,
            percent_per_unit: PerResource::from_fn(|resource| {
                100.0 / allocatable.get(resource).max(1.0)
            }),
        };
        let requests = node.scored_requests();
        estimate.percent = estimate.with(PerResource::from_fn(|resource| requests.get(resource)));
        estimate
    }

    /// A pod's requests, as [`Self::with`] takes them.
    pub fn requests_of(pod: &PodInfo) -> PerResource<f64> {
        let requests = scored_requests(pod.requests.cpu_and_memory());
        PerResource::from_fn(|resource| requests.get(resource))
    }

    /// The percentage with a pod that has these requests.
    #[inline]
    pub fn with(&self, requests: PerResource<f64>) -> f64 {
        let per_unit = self.percent_per_unit;
        self.percent + requests.cpu * per_unit.cpu + requests.memory * per_unit.memory
    }
}
