//! What the policies ask of one node, free of any foreign schema.

use std::{collections::BTreeSet, time::Duration};

use serde::{Deserialize, Serialize};

use super::{Protection, Source};
use crate::model::{Bytes, Millicores, PerResource, Ratio, Share};

macro_rules! node_policy {
    ($($name:ident: $rule:ty,)*) => {
        /// Every rule in force on one node. An absent rule means that the action is off.
        #[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
        #[serde(default, rename_all = "camelCase")]
        pub struct NodePolicy {
            $(pub $name: Option<Governed<$rule>>,)*
            /// JSON has these two beside the policy: see [`flattened`].
            #[serde(skip)]
            pub balance: Option<Governed<Balance>>,
            #[serde(skip)]
            pub protection: Option<Governed<Protection>>,
        }

        impl NodePolicy {
            fn origins(&self) -> impl Iterator<Item = Origin<'_>> {
                [$(self.$name.as_ref().map(Governed::origin),)*].into_iter().flatten()
            }

            /// The same rules, all only observed.
            #[must_use]
            pub fn observed(&self) -> Self {
                Self {
                    $($name: self.$name.clone().map(|it| Governed { observe: true, ..it }),)*
                    balance: self.balance.clone().map(|it| Governed { observe: true, ..it }),
                    protection: self.protection.clone().map(|it| Governed { observe: true, ..it }),
                }
            }
        }
    };
}

node_policy! {
    amplification: Amplification,
    stop_line: StopLine,
    throttling: Throttling,
    batch: Batch,
    watermarks: Watermarks,
    cpu_pressure: CpuPressure,
    numa_pressure: NumaPressure,
    memory_pressure: MemoryPressure,
    default_stop_line: StopLine,
    default_memory_taint: MemoryPressure,
}

/// The stop line of an amplified node that no policy gives one.
const DEFAULT_STOP_LINE: PerResource<Share> = PerResource {
    cpu: Share(0.9),
    memory: Share(0.85),
};

impl NodePolicy {
    /// The part that `state.json` holds, which applies from a restart until the API server answers.
    #[must_use]
    pub fn stored_part(&self) -> Self {
        let mut stored = Self {
            balance: None,
            protection: None,
            ..self.clone()
        };
        if let Some(throttling) = &mut stored.throttling {
            throttling.rule.defaulted = Defaulted::default();
        }
        stored
    }

    /// The objects and flags that the rules came from, leaving out balance and protection.
    pub fn sources(&self) -> BTreeSet<&Source> {
        let sources = self.origins().map(|(source, _)| source);
        sources
            .filter(|source| **source != Source::Default)
            .collect()
    }

    /// The resources that a live rule amplifies.
    pub fn amplified(&self) -> PerResource<bool> {
        let rule = live(&self.amplification);
        PerResource::from_fn(|resource| {
            rule.is_some_and(|rule| rule.static_ratio[resource].0 > 1.0)
        })
    }

    /// Whether memory is amplified while no rule may evict for it.
    pub fn lacks_memory_eviction(&self) -> bool {
        self.amplified().memory && live(&self.memory_pressure).is_none()
    }

    /// Adds the guards that a node lacks while these resources are overcommitted.
    pub fn set_default_guards(&mut self, overcommitted: PerResource<bool>) {
        self.default_stop_line = None;
        self.default_memory_taint = None;
        if !overcommitted.any() {
            return;
        }

        // A policy's stop line may leave a resource out, but not one that is overcommitted.
        let lacks_line = PerResource::from_fn(|resource| match live(&self.stop_line) {
            Some(line) => overcommitted[resource] && line.threshold[resource].is_none(),
            None => true,
        });
        if lacks_line.any() {
            let line = |resource| lacks_line[resource].then_some(DEFAULT_STOP_LINE[resource]);
            let threshold = PerResource::from_fn(line);
            self.default_stop_line = Some(Governed::by_default(StopLine { threshold }));
        }

        if live(&self.memory_pressure).is_none() {
            let rule = MemoryPressure {
                least_free: Bytes(0),
                victims: Victims::default(),
            };
            self.default_memory_taint = Some(Governed::by_default(rule));
        }
    }

    /// Whether any rule is only observed.
    pub fn observes(&self) -> bool {
        self.origins().any(|(_, observe)| observe)
    }

    /// Whether any rule is not.
    pub fn acts(&self) -> bool {
        self.origins().any(|(_, observe)| !observe)
    }
}

/// Why a pod is evicted.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Cause {
    CpuPressure,
    MemoryPressure,
    NumaPressure,
    Watermark,
    Rebalance,
    /// A batch pod gets too little CPU, and may get more elsewhere.
    Starvation,
    /// `plimsoll release --drain`
    Release,
}

impl Cause {
    /// Those for which an agent's rules evict under pressure.
    pub const PRESSURES: [Self; 4] = [
        Self::CpuPressure,
        Self::MemoryPressure,
        Self::NumaPressure,
        Self::Watermark,
    ];
    /// Those for which an agent evicts so that the pod runs elsewhere.
    pub const MOVES: [Self; 2] = [Self::Rebalance, Self::Starvation];

    /// Waiting would end in an OOM kill, so nothing but another emergency holds it up.
    pub fn is_emergency(self) -> bool {
        self == Self::MemoryPressure
    }

    pub fn is_move(self) -> bool {
        Self::MOVES.contains(&self)
    }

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

/// A rule, and the object that it came from.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Governed<T> {
    pub source: Source,
    /// Report what the rule would do, and change nothing.
    pub observe: bool,
    pub rule: T,
}

/// A rule's source, and whether it is only observed.
pub type Origin<'a> = (&'a Source, bool);

impl<T> Governed<T> {
    fn by_default(rule: T) -> Self {
        Self {
            source: Source::Default,
            observe: false,
            rule,
        }
    }

    pub fn origin(&self) -> Origin<'_> {
        (&self.source, self.observe)
    }

    /// Another rule from the same object.
    pub fn part<R>(&self, rule: R) -> Governed<R> {
        Governed {
            source: self.source.clone(),
            observe: self.observe,
            rule,
        }
    }
}

/// The rule, unless it is only observed.
pub fn live<T>(governed: &Option<Governed<T>>) -> Option<&T> {
    governed
        .as_ref()
        .filter(|each| !each.observe)
        .map(|each| &each.rule)
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Amplification {
    pub static_ratio: PerResource<Ratio>,
    /// The load that a dynamic ratio aims at. Absent where the ratio is static.
    pub target_load: PerResource<Option<Share>>,
}

/// Steering and rebalancing.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Balance {
    /// The share of real allocatable above which a node is busy.
    pub line: PerResource<Share>,
    /// How long a node is above it before pods are moved. Absent: none is.
    pub rebalance_after: Option<Duration>,
}

/// The share of real allocatable at which the node takes no new pods.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct StopLine {
    pub threshold: PerResource<Option<Share>>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Throttling {
    /// The share of real allocatable that all pods may use together. Absent: no fixed budget.
    pub threshold: Option<Share>,
    /// Changes smaller than this share of the current quota are not written.
    pub jitter: Share,
    /// One raise adds at most this share of the current quota.
    pub recovery: Share,
    /// The least quota. Absent: the greater of 100m and 5% of real allocatable.
    pub floor: Option<Millicores>,
    pub idle_class: bool,
    /// The mean wait for a CPU that online pods may see before the budget tightens.
    pub delay_target: Option<Duration>,
    #[serde(skip)]
    pub defaulted: Defaulted,
}

/// The parts of a [`Throttling`] that are mere defaults, which a node drops where they would harm.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Defaulted {
    pub budget: bool,
    pub idle_class: bool,
}

/// Advertising and enforcing `kubernetes.io/batch-cpu` and `batch-memory`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Batch {
    /// The share of unused allocatable on offer. Absent where the resource is not offered.
    pub share: PerResource<Option<Share>>,
}

/// Volcano's eviction of pods annotated as best-effort, in shares of real allocatable.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Watermarks {
    pub high: PerResource<Share>,
    pub low: PerResource<Share>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct CpuPressure {
    /// Use at or above this share of real allocatable taints and evicts.
    pub upper_bound: Share,
    /// Use at or above this share only taints.
    pub lower_bound: Option<Share>,
    /// The same two bounds for the load average, as a share of the node's CPUs.
    pub load_upper_bound: Option<Share>,
    pub load_lower_bound: Option<Share>,
    /// Pods with exclusive cores count neither as use nor as victims, nor their cores as capacity.
    #[serde(default)]
    pub shared_cores_only: bool,
    /// How many of the latest samples count.
    pub window: usize,
    /// The share of the window that must reach a bound.
    pub met: Share,
    pub cooldown: Duration,
    #[serde(flatten)]
    pub victims: Victims,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct NumaPressure {
    /// How many cycles in a row a NUMA node must be short.
    pub cycles: u32,
    /// After this many, Katalyst's reclaimed pods may already go.
    pub reclaimed_cycles: Option<u32>,
    pub victims: Victims,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct MemoryPressure {
    /// Memory to keep available, if more than kubelet's eviction threshold.
    pub least_free: Bytes,
    pub victims: Victims,
}

/// Whom a rule evicts, and how.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Victims {
    pub scope: Scope,
    /// Greater use of what is short breaks any tie.
    pub ranking: Vec<Rank>,
    /// A pod with less than this share of what is short is not worth evicting.
    pub least_share: Share,
    /// Absent: the pod's own grace period.
    pub grace: Option<Duration>,
    /// For Katalyst's reclaimed pods. Absent: as `grace`.
    pub reclaimed_grace: Option<Duration>,
}

impl Default for Victims {
    fn default() -> Self {
        Self::within(Scope::DeclaredEvictable)
    }
}

impl Victims {
    pub fn within(scope: Scope) -> Self {
        let ranking = vec![Rank::Reclaimed, Rank::Qos, Rank::Priority];
        Self {
            scope,
            ranking,
            least_share: Share(0.005),
            grace: None,
            reclaimed_grace: None,
        }
    }
}

/// What puts one victim before another.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Rank {
    /// Katalyst's `reclaimed_cores` class.
    Reclaimed,
    /// A lower QoS class.
    Qos,
    /// A lower priority.
    Priority,
    /// More of what is short.
    Use,
    /// A later value of this label.
    Label { key: String, values: Vec<String> },
}

/// Which pods a rule may evict, before exemptions.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Scope {
    /// Pods annotated `katalyst.kubewharf.io/evictable: "true"`.
    DeclaredEvictable,
    /// Pods annotated `volcano.sh/qos-level: BE`.
    VolcanoBestEffort,
    /// Every pod, lowest QoS class first.
    All,
}

/// Serializes a [`NodePolicy`] as the three fields `policy`, `balance` and `protection`.
pub(crate) mod flattened {
    use serde::{Deserialize, Deserializer, Serialize, Serializer};

    use super::{Balance, Governed, NodePolicy, Protection};

    #[derive(Default, Serialize, Deserialize)]
    #[serde(default)]
    struct Fields {
        balance: Option<Governed<Balance>>,
        protection: Option<Governed<Protection>>,
        policy: NodePolicy,
    }

    pub(crate) fn serialize<S: Serializer>(
        policy: &NodePolicy,
        serializer: S,
    ) -> Result<S::Ok, S::Error> {
        let fields = Fields {
            balance: policy.balance.clone(),
            protection: policy.protection.clone(),
            policy: policy.clone(),
        };
        fields.serialize(serializer)
    }

    pub(crate) fn deserialize<'de, D: Deserializer<'de>>(
        deserializer: D,
    ) -> Result<NodePolicy, D::Error> {
        let fields = Fields::deserialize(deserializer)?;
        Ok(NodePolicy {
            balance: fields.balance,
            protection: fields.protection,
            ..fields.policy
        })
    }
}
