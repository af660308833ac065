//! The measures that make amplification safe under an autoscaler.
//!
//! Undoing one must make its hazard show, or the models and the checks would prove nothing.

use plimsoll_core::model::Autoscaler;

use super::scenario::Scenario;

/// A measure that a run can do without.
#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub(super) enum Remedy {
    /// Capacity stays real.
    RealCapacity,
    /// The pool has one slow ratio, where each node would follow its own load.
    PoolRatio,
    /// Admission amplifies a new node.
    AmplifiedNewNodes,
    /// Taints have the keys that Cluster Autoscaler leaves out of its template.
    StatusTaintKeys,
    /// Nodes take turns to resize.
    ResizeTurns,
    /// The load taint outlasts an eviction.
    LastingTaint,
    /// Only the controller allows a rise.
    ControllerAllowsRises,
    /// Cluster Autoscaler's utilization threshold is raised.
    UtilizationThreshold,
    /// The pool keeps a reserve for the loss of a zone.
    Reserve,
    /// A machine that is smaller than the pool's largest pod is not amplified.
    LargestPod,
}

impl Remedy {
    /// Whether the remedy's hazard could arise in this pool. The search for it skips the others.
    pub(super) fn matters_in(self, autoscaler: Autoscaler, scenario: Scenario) -> bool {
        let is_karpenter = autoscaler == Autoscaler::Karpenter;

        match self {
            Self::RealCapacity | Self::ResizeTurns => true,
            Self::PoolRatio | Self::AmplifiedNewNodes | Self::StatusTaintKeys => !is_karpenter,
            Self::LargestPod => is_karpenter,
            Self::UtilizationThreshold => !is_karpenter && scenario == Scenario::SteadyDemand,
            Self::LastingTaint => scenario == Scenario::LoadUpByHalf,
            Self::ControllerAllowsRises => scenario == Scenario::DeadController,
            Self::Reserve => scenario == Scenario::ZoneLoss,
        }
    }
}
