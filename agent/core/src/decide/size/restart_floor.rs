//! The restart floor: the least allocatable at which a restarted kubelet keeps every pod.
//!
//! When kubelet starts it admits its running pods again, and kills those that do not fit the Node's
//! allocatable. So an amplified size must never drop below what the pods request.

use std::{collections::BTreeMap, time::Duration};

use super::window::SlidingWindow;
use crate::{
    decide::input::Snapshot,
    model::{Moment, Resources},
};

/// A pod's requests still count this long after it has left, so that its replacement fits without
/// preempting anything.
const REPLACEMENT_GRACE_PERIOD: Duration = Duration::from_secs(30);
/// The same grace for a DaemonSet's pod, which has no other node to go to. No roll-out should need
/// longer.
const DAEMON_SET_GRACE_PERIOD: Duration = Duration::from_secs(600);
/// The floor stays at or under the highest allocatable that was published in this time.
const PUBLISHED_WINDOW: Duration = Duration::from_secs(120);

#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct DaemonSetName {
    namespace: String,
    name: String,
}

/// The pod that a DaemonSet last had on this node.
struct DaemonSetPod {
    last_seen: Moment,
    requests: Resources,
}

/// Tracks the restart floor as pods come and go.
#[derive(Default)]
pub(super) struct RestartFloor {
    recent_requests: SlidingWindow,
    recently_published: SlidingWindow,
    daemon_sets: BTreeMap<DaemonSetName, DaemonSetPod>,
}

impl RestartFloor {
    /// Takes this cycle's pods into account, and returns the floor.
    pub(super) fn update(&mut self, snapshot: &Snapshot) -> Resources {
        let now = snapshot.now;

        self.track_daemon_sets(snapshot);
        let needed = snapshot.requests() + snapshot.nominated + self.absent_daemon_sets(now);
        self.recent_requests
            .push(now, needed, REPLACEMENT_GRACE_PERIOD);

        // A pod can name its node and skip the scheduler. It must not raise the floor that way.
        let published = snapshot.node.published().allocatable;
        self.recently_published
            .push(now, published, PUBLISHED_WINDOW);

        let ceiling = self.recently_published.max();
        self.recent_requests.max().min(ceiling)
    }

    fn track_daemon_sets(&mut self, snapshot: &Snapshot) {
        let now = snapshot.now;

        for usage in &snapshot.pods {
            let pod = &usage.pod;
            let Some(owner) = &pod.daemon_set else {
                continue;
            };
            let name = DaemonSetName {
                namespace: pod.namespace.clone(),
                name: owner.clone(),
            };
            let seen = DaemonSetPod {
                last_seen: now,
                requests: pod.requests,
            };
            self.daemon_sets.insert(name, seen);
        }

        self.daemon_sets
            .retain(|_, pod| now.since(pod.last_seen) < DAEMON_SET_GRACE_PERIOD);
    }

    /// The requests of the DaemonSets whose pod has left and is expected back.
    fn absent_daemon_sets(&self, now: Moment) -> Resources {
        self.daemon_sets
            .values()
            .filter(|pod| pod.last_seen < now)
            .map(|pod| pod.requests)
            .sum()
    }
}
