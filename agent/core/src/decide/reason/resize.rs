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

impl fmt::Display for ResizeReason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::RequestsExceedPolicy => {
                f.write_str("its pods request more than its policy allows")
            }
            Self::Cutting => f.write_str("its size is being cut"),
            Self::Rising => {
                f.write_str("its size is rising, which kubelet must see before any new pod")
            }
            Self::BatchChanging => f.write_str("its batch resources are changing"),
            Self::NoExclusiveCores { pod } => write!(
                f,
                "kubelet had no whole cores for {pod}, which amplified room drew here"
            ),
        }
    }
}
