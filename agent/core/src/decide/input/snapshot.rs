//! What is known of a node at one moment.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::numa::{Confinements, NumaNode};
use crate::model::{
    Amount, Bytes, CoreRejection, Millicores, Moment, Node, NumaId, PerResource, Pod, Resource,
    Resources,
};

/// How often a node is reviewed. Windows of samples are counted in it.
pub const CYCLE: Duration = Duration::from_secs(5);
/// Until this age a pod's use says little of what it will need.
const WARM_UP: Duration = Duration::from_secs(300);

#[derive(Clone, Debug, Default)]
pub struct Snapshot {
    pub now: Moment,
    pub wall: Timestamp,
    pub node: Node,
    /// The unfinished pods bound to the node.
    pub pods: Vec<PodUsage>,
    /// Room kept for pods that are not bound yet: those that the scheduler has preempted others
    /// for, and a dead agent's successor.
    pub nominated: Resources,
    pub usage: Usage,
    /// The CPU used on the whole node, by its daemons too.
    pub node_cpu: Option<Millicores>,
    /// Over the last minute.
    pub load_average: Option<f64>,
    /// Empty unless a rule needs them.
    pub numa: Vec<NumaNode>,
    pub static_cpu_manager: bool,
    /// Something makes best-effort pods give way to online ones, so their CPU use is no load.
    pub best_effort_is_held_back: bool,

    /// What pods hold in swap. They will want it back, so it is no room to offer.
    pub swapped: Bytes,
    /// The kernel protects pods' requests from reclaim, which is safe only while they fit the node.
    pub memory_is_protected: bool,
    /// Read only while a NUMA node is short.
    pub confinements: Confinements,
    /// The latest pod that kubelet refused for lack of whole cores.
    pub rejection: Option<CoreRejection>,
}

/// What all pods use.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Usage {
    pub online_cpu: Option<Millicores>,
    pub best_effort_cpu: Option<Millicores>,
    pub online_memory: Option<Bytes>,
    pub best_effort_memory: Option<Bytes>,
}

/// An amount of each resource, in millicores and bytes.
pub type Load = PerResource<Option<f64>>;

impl Usage {
    pub fn online(&self) -> Load {
        Load {
            cpu: self.online_cpu.map(Amount::as_f64),
            memory: self.online_memory.map(Amount::as_f64),
        }
    }

    /// The use that counts against the node. Throttled best-effort CPU only fills what is spare.
    pub fn load(&self, throttled: bool) -> Load {
        let yielding = if throttled {
            Some(Millicores(0))
        } else {
            self.best_effort_cpu
        };
        Load {
            cpu: self.online_cpu.zip(yielding).map(|(a, b)| (a + b).as_f64()),
            memory: self
                .online_memory
                .zip(self.best_effort_memory)
                .map(|(a, b)| (a + b).as_f64()),
        }
    }
}

#[derive(Clone, Debug, Default)]
pub struct PodUsage {
    pub pod: Arc<Pod>,
    pub cpu: Option<Millicores>,
    /// Read only where a decision may need it.
    pub memory: Option<Bytes>,
    /// Read only while a NUMA node is short.
    pub numa: BTreeMap<NumaId, Bytes>,
    /// Followed only under a rule for memory.
    pub held: Option<HeldMemory>,
}

/// The memory of a pod that the kernel cannot drop.
#[derive(Clone, Copy, Debug)]
pub struct HeldMemory {
    pub now: Bytes,
    /// The least in the last five minutes.
    pub recent_low: Bytes,
}

impl PodUsage {
    /// A pod with no readings.
    pub fn unread(pod: Arc<Pod>) -> Self {
        Self {
            pod,
            ..Self::default()
        }
    }

    pub fn get(&self, resource: Resource) -> Option<f64> {
        match resource {
            Resource::Cpu => self.cpu.map(Amount::as_f64),
            Resource::Memory => self.memory.map(Amount::as_f64),
        }
    }
}

impl Snapshot {
    /// The use that counts against the node.
    pub fn load(&self) -> Load {
        self.usage.load(self.best_effort_is_held_back)
    }

    pub fn requests(&self) -> Resources {
        self.pods.iter().map(|each| each.pod.requests).sum()
    }

    pub fn is_exclusive(&self, pod: &Pod) -> bool {
        self.static_cpu_manager && pod.wants_whole_cores
    }

    /// The requests of the pods with exclusive cores.
    pub fn exclusive(&self) -> Resources {
        self.pods
            .iter()
            .filter(|it| self.is_exclusive(&it.pod))
            .map(|it| it.pod.requests)
            .sum()
    }

    pub fn is_young(&self, pod: &Pod) -> bool {
        pod.started.is_none_or(|started| {
            self.wall.duration_since(started).as_secs_f64() < WARM_UP.as_secs_f64()
        })
    }

    /// `amount` as a share of the real allocatable.
    pub fn share(&self, resource: Resource, amount: f64) -> f64 {
        amount / self.node.real.allocatable.get(resource).max(1.0)
    }
}
