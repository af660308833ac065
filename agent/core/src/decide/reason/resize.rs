//! The reasons for which sizing sets the load taint.

use std::fmt;

/// Why a node's size keeps new pods off it. `Display` gives the text of the taint's Event.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum ResizeReason {
    /// The restart floor holds the size above what the policy allows, until pods leave.
    RequestsExceedPolicy,
    Cutting,
    Rising,
    BatchChanging,
    /// Kubelet's static CPU manager rejected this pod, given as `namespace/name`.
    NoExclusiveCores {
        pod: String,
    },
}

impl ResizeReason {
    /// Whether the taint goes by itself within seconds.
    pub(crate) fn is_brief(&self) -> bool {
        match self {
            Self::Cutting | Self::Rising | Self::BatchChanging => true,
            Self::RequestsExceedPolicy | Self::NoExclusiveCores { .. } => false,
        }
    }
}

impl fmt::Display for ResizeReason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const BRIEFLY: &str = "no new pods for a few seconds, while";

        match self {
            Self::RequestsExceedPolicy => f.write_str(
                "no new pods, since the node's pods request more than its policy now allows; it \
                 shrinks as they leave, so wait or move some",
            ),
            Self::Cutting => write!(f, "{BRIEFLY} the node's allocatable is lowered"),
            Self::Rising => write!(f, "{BRIEFLY} the node's allocatable is raised"),
            Self::BatchChanging => write!(f, "{BRIEFLY} the node's batch resources change"),
            Self::NoExclusiveCores { pod } => write!(
                f,
                "kubelet had no whole cores for {pod}, so the node takes no new pods until its \
                 replacement has gone elsewhere; keep such pods off overcommitted nodes"
            ),
        }
    }
}
