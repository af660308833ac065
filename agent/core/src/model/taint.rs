//! The taints that Plimsoll sets on a Node, and those that others have set there.
//!
//! Four of Plimsoll's taints have the keys that Katalyst and Volcano use for the same purpose. A
//! taint with such a *shared* key may therefore belong to one of their agents.

use k8s_openapi::api::core::v1 as api;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// A taint that Plimsoll sets and clears.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Taint {
    /// The node has reached its stop line, or must take no pods for a while, as when it is resized.
    Load,
    CpuPressure,
    MemoryPressure,
    NumaPressure,
    /// The node's usage has reached one of Volcano's high watermarks.
    OfflineEvicting,
    /// The node is above the threshold of its `BalancePolicy`. This taint is only a preference.
    Busy,
}

/// The set of keys under which Plimsoll writes its taints.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum TaintKeys {
    #[default]
    Usual,
    /// Keys with the prefix that Cluster Autoscaler leaves out of its model of a new node.
    Autoscaler,
}

/// Says whether a Node's taints with shared keys are taken to be Plimsoll's.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SharedTaints {
    Counted,
    Ignored,
}

impl SharedTaints {
    pub fn counted_if(condition: bool) -> Self {
        if condition {
            Self::Counted
        } else {
            Self::Ignored
        }
    }
}

/// Puts a name under Cluster Autoscaler's prefix for status taints.
macro_rules! autoscaler_key {
    ($name:literal) => {
        concat!(
            "status-taint.cluster-autoscaler.kubernetes.io/plimsoll-",
            $name
        )
    };
}

impl Taint {
    pub const ALL: [Self; 6] = [
        Self::Load,
        Self::CpuPressure,
        Self::MemoryPressure,
        Self::NumaPressure,
        Self::OfflineEvicting,
        Self::Busy,
    ];

    /// Finds a taint by its key in either set of [`TaintKeys`].
    pub fn from_key(key: &str) -> Option<Self> {
        Self::ALL
            .into_iter()
            .find(|taint| taint.key() == key || taint.autoscaler_key() == key)
    }

    /// The taint's usual key.
    pub fn key(self) -> &'static str {
        match self {
            Self::Load => "plimsoll.dev/load",
            Self::CpuPressure => "node.katalyst.kubewharf.io/SystemCPU",
            Self::MemoryPressure => "node.katalyst.kubewharf.io/MemoryPressure",
            Self::NumaPressure => "node.katalyst.kubewharf.io/NumaMemoryPressure",
            Self::OfflineEvicting => "volcano.sh/offline-job-evicting",
            Self::Busy => "plimsoll.dev/busy",
        }
    }

    fn autoscaler_key(self) -> &'static str {
        match self {
            Self::Load => autoscaler_key!("load"),
            Self::CpuPressure => autoscaler_key!("cpu-pressure"),
            Self::MemoryPressure => autoscaler_key!("memory-pressure"),
            Self::NumaPressure => autoscaler_key!("numa-pressure"),
            Self::OfflineEvicting => autoscaler_key!("offline-evicting"),
            Self::Busy => autoscaler_key!("busy"),
        }
    }

    /// The taint's key in the given set.
    pub fn key_for(self, keys: TaintKeys) -> &'static str {
        match keys {
            TaintKeys::Usual => self.key(),
            TaintKeys::Autoscaler => self.autoscaler_key(),
        }
    }

    /// Whether only Plimsoll uses this taint's usual key. The other keys are shared.
    pub fn has_exclusive_key(self) -> bool {
        matches!(self, Self::Load | Self::Busy)
    }

    /// Whether the taint says that the node is short of CPU or memory.
    pub fn is_for_pressure(self) -> bool {
        !self.has_exclusive_key()
    }

    pub fn effect(self) -> &'static str {
        if self == Self::Busy {
            "PreferNoSchedule"
        } else {
            "NoSchedule"
        }
    }
}

// Someone else's lasting taint, as on a dedicated pool. The doc comment is a description in a CRD.
/// A taint that keeps pods off a node.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ForeignTaint {
    pub key: String,
    pub value: String,
    pub effect: String,
}

impl ForeignTaint {
    /// Returns `None` for a soft taint, and for those that Plimsoll and Kubernetes set and clear
    /// themselves.
    pub(super) fn from_api(taint: &api::Taint) -> Option<Self> {
        let is_plimsolls = Taint::from_key(&taint.key).is_some();
        let is_kubernetes = taint.key.starts_with("node.kubernetes.io/");
        let is_soft = taint.effect == "PreferNoSchedule";
        if is_plimsolls || is_kubernetes || is_soft {
            return None;
        }

        Some(Self {
            key: taint.key.clone(),
            value: taint.value.clone().unwrap_or_default(),
            effect: taint.effect.clone(),
        })
    }
}
