//! The eviction budget's answer to a node that wants to evict.

use std::{fmt, time::Duration};

use fastrand::Rng;
use jiff::SignedDuration;

use crate::{
    model::{PodUid, Workload},
    text::pluralize,
};

/// A node that must wait asks again after this time, plus a jitter of up to as much again.
const MIN_RETRY_DELAY: Duration = Duration::from_secs(30);

/// The budget's answer to an eviction order.
#[derive(Clone, Debug, PartialEq)]
pub enum Grant {
    /// The slots for this candidate have been taken, and it may be evicted.
    Go(PodUid),
    /// No candidate may be evicted yet, and the node should ask again after `retry`.
    Wait { why: WaitReason, retry: Duration },
    /// No candidate can be evicted, or another node was quicker.
    Nothing,
}

impl Grant {
    /// Tells a node to wait, for a random time so that the waiting nodes do not ask together.
    pub fn wait(why: WaitReason, rng: &mut Rng) -> Self {
        let jitter = MIN_RETRY_DELAY.mul_f64(rng.f64());
        Self::Wait {
            why,
            retry: MIN_RETRY_DELAY + jitter,
        }
    }
}

/// Why an eviction has to wait. `Display` completes the sentence "it waits for the budget: ...".
#[derive(Clone, Debug, PartialEq)]
pub enum WaitReason {
    /// The nodes' slots, of which there are `slots`, are taken.
    TooManyNodes { slots: usize, window: Duration },
    /// The workload's slots are taken.
    TooManyPods {
        workload: Workload,
        window: Duration,
    },
    /// The eviction is a move, and the workload has moved within the hour.
    MovedRecently(Workload),
    /// The store has failed with this error.
    Unavailable(String),
}

impl fmt::Display for WaitReason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::TooManyNodes { slots, window } => {
                let nodes = pluralize(*slots, "node");
                write!(f, "only {nodes} may evict in {}", friendly(*window))
            }
            Self::TooManyPods { workload, window } => {
                let window = friendly(*window);
                write!(f, "{workload} hit its eviction limit in the last {window}")
            }
            Self::MovedRecently(workload) => write!(f, "{workload} has moved in the last hour"),
            Self::Unavailable(error) => write!(f, "the budget is unavailable: {error}"),
        }
    }
}

/// Formats a duration as in "5m".
fn friendly(duration: Duration) -> String {
    let signed = SignedDuration::try_from(duration).unwrap_or(SignedDuration::MAX);
    format!("{signed:#}")
}
