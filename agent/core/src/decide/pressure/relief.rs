//! What a rule asks of an eviction.

use std::time::Duration;

use crate::{
    decide::input::{NumaNode, PodUse, Snapshot},
    model::{Amount, Pod, PodUid, Qos, Resource},
    policy::{EvictionCause, VictimSelection},
};

/// The least time between two evictions on a node, unless the second is an emergency.
pub(crate) const NODE_INTERVAL: Duration = Duration::from_secs(10);

/// What a node is short of.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Short {
    Cpu,
    Memory,
    Numa(NumaNode),
}

impl Short {
    pub fn used_by(self, pod: &PodUse) -> Option<f64> {
        match self {
            Self::Cpu | Self::Memory => pod.get(self.resource()),
            Self::Numa(node) => pod.numa.get(&node.id).map(|bytes| bytes.as_f64()),
        }
    }

    pub fn total(self, snapshot: &Snapshot) -> f64 {
        match self {
            Self::Cpu | Self::Memory => snapshot.node.real.allocatable.get(self.resource()),
            Self::Numa(node) => node.total.as_f64(),
        }
    }

    pub fn show(self, amount: f64) -> String {
        let shown = format!(
            "{} {}",
            self.resource(),
            self.resource().format_amount(amount)
        );
        if let Self::Numa(node) = self {
            format!("{shown} on NUMA node {}", node.id.0)
        } else {
            shown
        }
    }

    pub(super) fn resource(self) -> Resource {
        if self == Self::Cpu {
            Resource::Cpu
        } else {
            Resource::Memory
        }
    }
}

pub struct Relief {
    pub cause: EvictionCause,
    pub short: Short,
    /// How far the rule's signal is past its bound, in the rule's own unit.
    pub excess: f64,
    /// The cgroups of the pods whose growth is the trouble, whatever their size.
    pub culprits: Vec<PodUid>,
    pub victims: VictimSelection,
    pub spared: Spared,
    pub cooldown: Duration,
    /// How long memory that a leaving pod will give back is waited for.
    pub patience: Duration,
}

impl Relief {
    pub fn new(cause: EvictionCause, short: Short, excess: f64, victims: &VictimSelection) -> Self {
        let (victims, (culprits, spared)) = (victims.clone(), Default::default());
        let (cooldown, patience) = (NODE_INTERVAL, Duration::MAX);
        Self {
            cause,
            short,
            excess,
            culprits,
            victims,
            spared,
            cooldown,
            patience,
        }
    }
}

/// Pods that are in a rule's scope, and that one alarm leaves alone all the same.
#[derive(Clone, Copy, Debug, Default)]
pub struct Spared {
    /// They do not count toward the pressure, so evicting one would not end it.
    pub best_effort: bool,
    pub exclusive: bool,
    pub all_but_reclaimed: bool,
}

impl Spared {
    pub fn includes(self, snapshot: &Snapshot, pod: &Pod) -> bool {
        (self.best_effort && pod.qos == Qos::BestEffort)
            || (self.exclusive && snapshot.is_exclusive(pod))
            || (self.all_but_reclaimed && !pod.reclaimed)
    }
}
