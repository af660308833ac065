//! The CPU and memory that pods use, by class and one by one.

use std::{collections::BTreeMap, sync::Arc};

use serde::{Deserialize, Serialize};

use crate::model::{Amount, Bytes, Millicores, NumaId, PerResource, Pod, Resource};

/// A pod that uses more CPU than this does real work, whatever its priority.
const PLACEHOLDER_MAX_CPU: Millicores = Millicores(2);

/// An amount of each resource, in millicores and bytes, where it is known.
pub type Load = PerResource<Option<f64>>;

/// The use of each class of pods. *Online* pods are all that are not of the BestEffort QoS class.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Usage {
    pub online_cpu: Option<Millicores>,
    pub best_effort_cpu: Option<Millicores>,
    pub online_memory: Option<Bytes>,
    pub best_effort_memory: Option<Bytes>,
}

impl Usage {
    /// Returns the use of the online pods alone.
    pub fn online(&self) -> Load {
        Load {
            cpu: self.online_cpu.map(Amount::as_f64),
            memory: self.online_memory.map(Amount::as_f64),
        }
    }

    /// Returns the use that counts against the node. Best-effort CPU that is held back only fills
    /// what is spare, so it is left out.
    pub fn load(&self, best_effort_is_held_back: bool) -> Load {
        let counted_best_effort_cpu = if best_effort_is_held_back {
            Some(Millicores(0))
        } else {
            self.best_effort_cpu
        };

        let cpu = match (self.online_cpu, counted_best_effort_cpu) {
            (Some(online), Some(best_effort)) => Some((online + best_effort).as_f64()),
            _ => None,
        };
        let memory = match (self.online_memory, self.best_effort_memory) {
            (Some(online), Some(best_effort)) => Some((online + best_effort).as_f64()),
            _ => None,
        };
        Load { cpu, memory }
    }

    /// Returns this CPU use together with the memory use of `other`.
    #[must_use]
    pub(crate) fn with_memory_of(self, other: Self) -> Self {
        Self {
            online_memory: other.online_memory,
            best_effort_memory: other.best_effort_memory,
            ..self
        }
    }
}

/// A pod, and what has been read of its use.
#[derive(Clone, Debug, Default)]
pub struct PodUsage {
    pub pod: Arc<Pod>,
    pub cpu: Option<Millicores>,
    /// The working set, which is read only where a decision may need it.
    pub memory: Option<Bytes>,
    /// The memory on each NUMA node, which is read only while one of them is under pressure.
    pub numa: BTreeMap<NumaId, Bytes>,
    /// The pod's recent growth, which is followed only under a rule for memory.
    pub held: Option<HeldMemory>,
}

impl PodUsage {
    /// Returns a pod with no readings.
    pub fn unread(pod: Arc<Pod>) -> Self {
        Self {
            pod,
            ..Self::default()
        }
    }

    /// Whether the pod only holds space, so that an autoscaler keeps spare nodes. Such a pod has a
    /// negative priority, and is idle.
    pub fn is_placeholder(&self) -> bool {
        self.pod.priority < 0 && self.cpu.is_none_or(|cpu| cpu <= PLACEHOLDER_MAX_CPU)
    }

    /// Returns the use of one resource, in millicores or bytes.
    pub fn get(&self, resource: Resource) -> Option<f64> {
        match resource {
            Resource::Cpu => self.cpu.map(Amount::as_f64),
            Resource::Memory => self.memory.map(Amount::as_f64),
        }
    }
}

/// The memory of a pod that the kernel cannot drop.
#[derive(Clone, Copy, Debug)]
pub struct HeldMemory {
    pub now: Bytes,
    /// The least that the pod has held in the last five minutes.
    pub recent_low: Bytes,
}
