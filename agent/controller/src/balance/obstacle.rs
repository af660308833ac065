//! The reasons for which rebalancing leaves a pod where it is.
//!
//! Each prints as the end of "shop/web-1 stays, since ...", which goes into an Event.

use std::fmt;

use plimsoll_scheduler::{Unschedulable, UnsupportedConstraint};

/// A reason why a pod cannot move to any node.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum PodObstacle {
    Unsupported(UnsupportedConstraint),
    NotReady,
    NodeNameInTemplate,
    DraResources,
    OtherScheduler,
    ToleratesBusyTaint,
    NodeBoundVolume,
    SharedVolume,
    OnlyReadyReplica,
}

impl fmt::Display for PodObstacle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Unsupported(constraint) => write!(f, "its {constraint} cannot be judged"),
            Self::NotReady => f.write_str("it is not ready"),
            Self::NodeNameInTemplate => f.write_str("its template names its node"),
            Self::DraResources => {
                f.write_str("DRA provides its extended resources, which cannot be judged")
            }
            Self::OtherScheduler => f.write_str("it has another scheduler"),
            Self::ToleratesBusyTaint => {
                f.write_str("it tolerates the busy taint, and might come back")
            }
            Self::NodeBoundVolume => f.write_str("it has a volume that may be bound to its node"),
            Self::SharedVolume => f.write_str("it shares a volume with a pod on its node"),
            Self::OnlyReadyReplica => f.write_str("it is its workload's only ready pod"),
        }
    }
}

/// A reason why a pod cannot move to one target node. It prints after the target's name.
#[derive(Clone, Debug, PartialEq)]
pub(super) enum TargetObstacle {
    /// The scheduler's reason, kept as text because an [`Unschedulable`] borrows from the node.
    Unschedulable(String),
    UnknownSize,
    VolumeOutOfReach,
    VolumeNotAttachable,
    MissingFeature,
    /// A pod on `other_node` has anti-affinity that covers the target too.
    AntiAffinityDomain {
        topology_key: String,
        other_node: String,
    },
}

impl From<Unschedulable<'_>> for TargetObstacle {
    fn from(reason: Unschedulable) -> Self {
        Self::Unschedulable(reason.to_string())
    }
}

impl fmt::Display for TargetObstacle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Unschedulable(reason) => f.write_str(reason),
            Self::UnknownSize => f.write_str("has no size"),
            Self::VolumeOutOfReach => f.write_str("cannot reach its volume"),
            Self::VolumeNotAttachable => f.write_str("cannot attach its volume"),
            Self::MissingFeature => f.write_str("lacks a feature that the pod's own node declares"),
            Self::AntiAffinityDomain {
                topology_key,
                other_node,
            } => write!(
                f,
                "has the same {topology_key} as {other_node}, \
                 where a pod has anti-affinity against it"
            ),
        }
    }
}
