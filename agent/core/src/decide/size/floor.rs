//! The restart floor: the least allocatable at which a restarted kubelet keeps every pod.

use std::{
    collections::{BTreeMap, VecDeque},
    time::Duration,
};

use crate::{
    decide::input::Snapshot,
    model::{Moment, Resources},
};

/// Freed room is held this long, so that a replacement fits without preempting anything.
const HOLD: Duration = Duration::from_secs(30);
/// A DaemonSet's room is held this long after its pod left, which no roll-out should need.
const DAEMON_HOLD: Duration = Duration::from_secs(600);
/// How long a published value still bounds the floor.
const RECENTLY: Duration = Duration::from_secs(120);

/// The amounts seen within a span of time.
#[derive(Default)]
pub(crate) struct Recent(VecDeque<(Moment, Resources)>);

impl Recent {
    /// Adds `amount`, and folds all with `pick`, such as [`Resources::max`].
    pub(crate) fn with(
        &mut self,
        now: Moment,
        amount: Resources,
        span: Duration,
        pick: fn(Resources, Resources) -> Resources,
    ) -> Resources {
        self.0.retain(|(at, _)| now.since(*at) < span);
        self.0.push_back((now, amount));
        self.0
            .iter()
            .fold(amount, |picked, (_, earlier)| pick(picked, *earlier))
    }
}

#[derive(Default)]
pub(crate) struct Floor {
    requests: Recent,
    published: Recent,
    /// Each DaemonSet's requests, and when it last had a pod here.
    daemons: BTreeMap<(String, String), (Moment, Resources)>,
}

impl Floor {
    pub(crate) fn step(&mut self, snapshot: &Snapshot) -> Resources {
        let now = snapshot.now;
        for pod in snapshot.pods.iter().map(|each| &each.pod) {
            if let Some(owner) = &pod.daemon_set {
                self.daemons
                    .insert((pod.namespace.clone(), owner.clone()), (now, pod.requests));
            }
        }
        self.daemons
            .retain(|_, (seen, _)| now.since(*seen) < DAEMON_HOLD);
        let awaited = self
            .daemons
            .values()
            .filter(|(seen, _)| *seen < now)
            .map(|each| each.1);
        let needed = snapshot.requests() + snapshot.nominated + awaited.sum();

        // A pod can name its node and skip the scheduler. It must not raise the floor by that.
        let published = snapshot.node.published().allocatable;
        let most = self
            .published
            .with(now, published, RECENTLY, Resources::max);
        self.requests
            .with(now, needed, HOLD, Resources::max)
            .min(most)
    }
}
