//! The record of a pod that kubelet rejected for lack of exclusive cores.
//!
//! Amplified CPU makes the scheduler send such pods to a node that has no cores left for them, so
//! the agent taints the node for a while after a rejection.

use jiff::Timestamp;
use k8s_openapi::api::core::v1 as api;

use super::{metadata::MetadataExt, qos::wants_whole_cores};

/// The reasons that kubelet's CPU and topology managers give when they have too few cores.
const REJECTION_REASONS: [&str; 3] = [
    "UnexpectedAdmissionError",
    "SMTAlignmentError",
    "TopologyAffinityError",
];

/// A pod for which kubelet had too few exclusive cores. A later rejection compares as greater.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct CoreRejection {
    pub at: Timestamp,
    /// The pod's `namespace/name`.
    pub pod: String,
}

impl CoreRejection {
    /// Returns the rejection that the pod's status shows, if any.
    pub fn of(pod: &api::Pod) -> Option<Self> {
        let spec = pod.spec.as_ref()?;
        let status = pod.status.as_ref()?;
        if !has_rejection_reason(status) || !wants_whole_cores(spec, Some(status)) {
            return None;
        }

        let created = pod.metadata.creation_timestamp.as_ref();
        let time = status.start_time.as_ref().or(created)?;
        Some(Self {
            at: time.0,
            pod: format!("{}/{}", pod.namespace()?, pod.name_any()),
        })
    }
}

fn has_rejection_reason(status: &api::PodStatus) -> bool {
    let reason = status.reason.as_deref().unwrap_or_default();
    let message = status.message.as_deref().unwrap_or_default();

    // Kubelet gives the same reason when it lacks a device.
    REJECTION_REASONS.contains(&reason) && !message.contains("device")
}
