//! The controller's request that an agent move one of its pods, to rebalance the cluster.
//!
//! The controller only annotates the Node. The node's agent evicts the pod.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{Node, PodUid, names};

/// The version of the annotation's format.
const FORMAT_VERSION: u32 = 1;

/// A request to move a pod, which is stored as JSON in the Node's [`names::MOVE`] annotation.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct MoveRequest {
    version: u32,
    pub pod: PodUid,
    /// When the request was made. The time serves only to tell one request from the next.
    at: Timestamp,
    /// A phrase for the eviction's message, which says where the pod would fit.
    #[serde(rename = "room")]
    pub reason: String,
}

impl MoveRequest {
    pub fn new(pod: PodUid, at: Timestamp, reason: String) -> Self {
        Self {
            version: FORMAT_VERSION,
            pod,
            at,
            reason,
        }
    }
}

impl Node {
    /// Returns the request on this Node. One that is malformed or of another version is ignored.
    pub fn requested_move(&self) -> Option<MoveRequest> {
        let annotation = self.annotations.get(names::MOVE)?;
        let request: MoveRequest = serde_json::from_str(annotation).ok()?;
        (request.version == FORMAT_VERSION).then_some(request)
    }
}
