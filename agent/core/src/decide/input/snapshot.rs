//! Everything that a review knows of a node at one moment.

use std::time::Duration;

use jiff::Timestamp;

use super::{
    numa::{CpusetMems, NumaNode},
    usage::{Load, PodUsage, Usage},
};
use crate::model::{
    Bytes, CoreRejection, Millicores, Moment, Node, Pod, PoolState, Resource, Resources,
};

/// The time between two reviews of a node. Windows of samples are counted in cycles.
pub const CYCLE: Duration = Duration::from_secs(5);

/// Until this age a pod's use says little of what it will need.
pub const WARM_UP: Duration = Duration::from_secs(300);

/// A Node, its pods, and the readings of both.
#[derive(Clone, Debug, Default)]
pub struct Snapshot {
    pub now: Moment,
    pub wall: Timestamp,
    pub node: Node,
    /// What the controller has published about the node's pool.
    pub pool: Option<PoolState>,
    /// The unfinished pods that are bound to the node.
    pub pods: Vec<PodUsage>,
    /// The requests of pods that are not bound yet, but must fit: those that the scheduler has
    /// preempted others for, and a dead agent's successor.
    pub nominated: Resources,
    pub usage: Usage,
    /// The CPU used on the whole node, by its daemons too.
    pub node_cpu: Option<Millicores>,
    /// The load average over the last minute.
    pub load_average: Option<f64>,
    /// The NUMA nodes, which are read only if a rule needs them.
    pub numa: Vec<NumaNode>,
    /// Kubelet gives Guaranteed pods that request whole cores exclusive ones.
    pub static_cpu_manager: bool,
    /// Something makes best-effort pods give way to online ones, so their CPU use is no load.
    pub best_effort_is_held_back: bool,
    /// The memory that pods hold in swap. They will want it back, so it is not free to offer.
    pub swapped: Bytes,
    /// The kernel protects pods' requests from reclaim, which is safe only while they fit the node.
    pub memory_is_protected: bool,
    /// The containers' NUMA confinement, which is read only while a NUMA node is short of memory.
    pub cpuset_mems: CpusetMems,
    /// The latest pod that kubelet refused for lack of whole cores.
    pub rejection: Option<CoreRejection>,
}

impl Snapshot {
    /// Returns the use that counts against the node.
    pub fn load(&self) -> Load {
        self.usage.load(self.best_effort_is_held_back)
    }

    /// Returns the sum of all pods' requests.
    pub fn requests(&self) -> Resources {
        self.pods.iter().map(|usage| usage.pod.requests).sum()
    }

    /// Whether the pod has exclusive cores.
    pub fn is_exclusive(&self, pod: &Pod) -> bool {
        self.static_cpu_manager && pod.wants_whole_cores
    }

    /// Returns the sum of the requests of the pods with exclusive cores.
    pub fn exclusive(&self) -> Resources {
        self.pods
            .iter()
            .filter(|usage| self.is_exclusive(&usage.pod))
            .map(|usage| usage.pod.requests)
            .sum()
    }

    /// Whether the pod is still warming up, or has not started at all.
    pub fn is_young(&self, pod: &Pod) -> bool {
        self.age_of(pod) < WARM_UP
    }

    /// The time since the pod started, which is zero if it has not.
    pub fn age_of(&self, pod: &Pod) -> Duration {
        let age = pod.started.map(|started| self.wall.duration_since(started));
        age.and_then(|age| age.try_into().ok()).unwrap_or_default()
    }

    /// Returns `amount` as a share of the real allocatable.
    pub fn share(&self, resource: Resource, amount: f64) -> f64 {
        amount / self.node.real.allocatable.get(resource).max(1.0)
    }
}
