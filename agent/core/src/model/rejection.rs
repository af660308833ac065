//! A pod that kubelet refused for lack of whole cores.

use super::MetadataExt;
use jiff::Timestamp;
use k8s_openapi::api::core::v1 as api;

use super::{Qos, requests};

/// What kubelet's CPU and topology managers answer when they have too few cores.
const REASONS: [&str; 3] = [
    "UnexpectedAdmissionError",
    "SMTAlignmentError",
    "TopologyAffinityError",
];

/// The later is the greater.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Rejection {
    pub at: Timestamp,
    pub pod: String,
}

impl Rejection {
    pub fn of(pod: &api::Pod) -> Option<Self> {
        let (spec, status) = (pod.spec.as_ref()?, pod.status.as_ref()?);
        let refused = REASONS.contains(&status.reason.as_deref()?)
            // Devices are refused with the same reason.
            && status.message.as_deref().is_none_or(|message| !message.contains("device"))
            && requests::qos(spec, Some(status)) == Qos::Guaranteed
            && requests::has_whole_cores(spec);
        let at = status
            .start_time
            .as_ref()
            .or(pod.metadata.creation_timestamp.as_ref())?
            .0;
        let pod = format!("{}/{}", pod.namespace()?, pod.name_any());
        refused.then_some(Self { at, pod })
    }
}
