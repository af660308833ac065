//! Holds new pods off with the load taint while the room on a Node changes.
//!
//! Kubelet admits a pod by its own view of the Node, and fails one that the scheduler placed by
//! another: a newer view after a rise, an older one after a cut.

use std::time::Duration;

use crate::{
    decide::input::{CYCLE, Snapshot},
    model::{Moment, Taint},
};

/// A little under a cycle, so that a late timer does not cost a second one.
pub(super) const SETTLE: Duration = CYCLE.saturating_sub(Duration::from_secs(1));
/// A change that does not reach the Node, as when admission is down, closes it for no longer.
const PATIENCE: Duration = Duration::from_secs(30);
/// One that could not even be written is then not asked for in this time, or it would come with no taint.
const REST: Duration = Duration::from_secs(120);
// The steps that hold a figure meanwhile.
pub(super) const IN_FLIGHT: &str = "wait for binds in flight";
pub(super) const RESTING: &str = "wait after failed writes";

#[derive(Default)]
pub(super) struct Gate {
    tainted_since: Option<Moment>,
    /// When the change that the Node does not show yet was first asked for.
    changing_since: Option<Moment>,
    rest_until: Moment,
}

impl Gate {
    /// Call it once a cycle. Says whether the binds from before the taint have had time to land.
    pub(crate) fn is_settled(&mut self, snapshot: &Snapshot) -> bool {
        let tainted = snapshot.node.taints.contains(&Taint::Load);
        self.tainted_since = self
            .tainted_since
            .or(Some(snapshot.now))
            .filter(|_| tainted);
        self.tainted_since
            .is_some_and(|since| snapshot.now.since(since) >= SETTLE)
    }

    pub(crate) fn is_resting(&self, now: Moment) -> bool {
        now < self.rest_until
    }

    /// Whether to hold pods off: from the cycle that `asks` for a change until the Node `shows` it.
    pub(crate) fn holds(&mut self, asks: bool, shows: bool, now: Moment) -> bool {
        if asks {
            if now.since(*self.changing_since.get_or_insert(now)) >= PATIENCE - 2 * CYCLE {
                (self.changing_since, self.rest_until) = (None, now + REST);
                return true;
            }
        } else if shows {
            self.changing_since = None;
        }
        self.changing_since
            .is_some_and(|since| now.since(since) < PATIENCE)
    }
}
