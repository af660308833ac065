//! The controller's request that an agent move one of its pods.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{Node, PodUid, names};

const VERSION: u32 = 1;

/// The value of [`names::MOVE`].
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Move {
    version: u32,
    pub pod: PodUid,
    /// It only tells one request from the next.
    at: Timestamp,
    /// Where the pod would fit, in words.
    pub room: String,
}

impl Move {
    pub fn new(pod: PodUid, at: Timestamp, room: String) -> Self {
        Self {
            version: VERSION,
            pod,
            at,
            room,
        }
    }
}

impl Node {
    pub fn requested_move(&self) -> Option<Move> {
        let request = serde_json::from_str::<Move>(self.annotations.get(names::MOVE)?).ok();
        request.filter(|request| request.version == VERSION)
    }
}
