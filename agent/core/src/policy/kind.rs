//! The kinds of Kubernetes object that carry policy: Plimsoll's own, Katalyst's and Volcano's.

use std::fmt;

use serde::{Deserialize, Serialize};
use serde_json::Value;

/// The name of the one ConfigMap that carries policy.
pub const VOLCANO_CONFIG_MAP: &str = "volcano-agent-configuration";
/// The namespaces in which Volcano's ConfigMap counts. The first takes precedence.
pub const VOLCANO_NAMESPACES: [&str; 2] = ["kube-system", "volcano-system"];

/// A kind of object that carries policy. Each variant's name is the object's `kind` field.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum Kind {
    /// Sets amplification.
    NodeOvercommitConfig,
    /// Sets the stop line.
    NodeSchedulingConfig,
    /// Sets eviction under CPU, memory and NUMA pressure.
    AdminQoSConfiguration,
    /// Says which node selectors an `AdminQoSConfiguration` may use.
    KatalystCustomConfig,
    /// Sets throttling, batch resources and the protection of single pods.
    ColocationPolicy,
    /// Volcano's [`VOLCANO_CONFIG_MAP`], which competes with `ColocationPolicy`.
    ConfigMap,
    /// Sets steering and rebalancing.
    BalancePolicy,
    /// Sets amplification, and derives the rules that guard an amplified node.
    OvercommitPolicy,
}

impl Kind {
    pub const ALL: [Self; 8] = [
        Self::NodeOvercommitConfig,
        Self::NodeSchedulingConfig,
        Self::AdminQoSConfiguration,
        Self::KatalystCustomConfig,
        Self::ColocationPolicy,
        Self::ConfigMap,
        Self::BalancePolicy,
        Self::OvercommitPolicy,
    ];

    /// Returns the kind of a whole object, if the object carries policy.
    ///
    /// `apiVersion` plays no part, so that a wrong one is reported and not passed over.
    pub fn of(object: &Value) -> Option<Self> {
        let kind = Self::deserialize(object.get("kind")?).ok()?;
        kind.carries_policy(object).then_some(kind)
    }

    /// Whether an object of this kind is a policy. Every object is, except for other ConfigMaps.
    pub fn carries_policy(self, object: &Value) -> bool {
        self != Self::ConfigMap || object["metadata"]["name"] == VOLCANO_CONFIG_MAP
    }

    /// The top-level field that holds the policy.
    pub fn body_field(self) -> &'static str {
        if self == Self::ConfigMap {
            "data"
        } else {
            "spec"
        }
    }

    pub fn is_namespaced(self) -> bool {
        matches!(
            self,
            Self::AdminQoSConfiguration | Self::KatalystCustomConfig | Self::ConfigMap
        )
    }
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(self, f)
    }
}
