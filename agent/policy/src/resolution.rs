//! The result of resolving a [`PolicySet`](crate::PolicySet) for one node.

use std::fmt;

use plimsoll_core::policy::{NodePolicy, Source};

use crate::annotations::{AMPLIFY_AUTOSCALED_ANNOTATION, AMPLIFY_STATIC_CPUS_ANNOTATION};

/// The rules in force on one node, and warnings about the policies that matched it.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Resolution {
    pub policy: NodePolicy,
    pub warnings: Vec<ResolutionWarning>,
}

/// A warning about a policy that matches the node, and yet does not govern it as written.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ResolutionWarning {
    pub source: Source,
    pub reason: WarningReason,
}

/// The reason for a [`ResolutionWarning`]. Its text continues a sentence that names the policy.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum WarningReason {
    /// Another policy takes precedence on this node.
    Superseded { by: Source },
    /// The node is not amplified, because Karpenter manages it.
    Autoscaled,
    /// The node is not amplified, because Cluster Autoscaler may scale it.
    ClusterAutoscaler,
    /// The node is not amplified, because Cluster Autoscaler would copy Plimsoll's taints into its
    /// model of a new node, and then add none.
    UsualTaintKeys,
    /// A threshold would be reached too soon after the one that should come before it.
    ThresholdTooLow { threshold: String, previous: String },
    /// CPU is not amplified, because it would attract pods that want exclusive cores, and kubelet
    /// would fail them.
    StaticCpuManager,
    /// The node's memory is amplified, and no rule may evict when it runs out.
    NoMemoryEviction,
    /// The object is refused or paused, and has no good version to fall back on.
    NotInForce { why: String },
    /// The time for which the object named this node is over.
    Expired,
    /// The installed CRD cannot store the eviction scope, so the narrow scope applies.
    ScopeNarrowed,
    /// A node annotation that would override the object is invalid.
    BadOverride { why: String },
}

impl fmt::Display for ResolutionWarning {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.source, self.reason)
    }
}

impl fmt::Display for WarningReason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Superseded { by } => write!(f, "is superseded by {by}"),
            Self::Autoscaled => write!(
                f,
                "does not amplify a node that Karpenter manages; use an OvercommitPolicy, or \
                 annotate this one with {AMPLIFY_AUTOSCALED_ANNOTATION}: \"true\""
            ),
            Self::ClusterAutoscaler => write!(
                f,
                "does not amplify a node while Cluster Autoscaler runs; use an OvercommitPolicy, \
                 or annotate this one with {AMPLIFY_AUTOSCALED_ANNOTATION}: \"true\""
            ),
            Self::UsualTaintKeys => f.write_str(
                "does not amplify a node while Cluster Autoscaler runs and Plimsoll's taints would \
                 keep it from adding nodes; set the chart's autoscalerTaints to auto",
            ),
            Self::ThresholdTooLow {
                threshold,
                previous,
            } => write!(
                f,
                "has thresholds out of order: {threshold} is too low relative to {previous}; \
                 raise the first, or lower the second"
            ),
            Self::StaticCpuManager => write!(
                f,
                "does not amplify CPU under kubelet's static CPU manager; annotate the policy with \
                 {AMPLIFY_STATIC_CPUS_ANNOTATION}: \"true\" to override"
            ),
            Self::NoMemoryEviction => f.write_str(
                "amplifies memory with no rule that evicts when it runs out, which leaves that to \
                 kubelet and the OOM killer; allow eviction in an OvercommitPolicy, or add an \
                 AdminQoSConfiguration with memoryPressureEvictionConfig: {}",
            ),
            Self::NotInForce { why } => write!(f, "is not in force: {why}"),
            Self::Expired => f.write_str("has outlived its spec.ephemeralSelector.lastDuration"),
            Self::ScopeNarrowed => f.write_str(
                "evicts only pods declared evictable, because the installed CRD cannot store \
                 evictionWorkloadScope; install Plimsoll's CRD to choose the scope",
            ),
            Self::BadOverride { why } => write!(f, "applies without the node's override: {why}"),
        }
    }
}
