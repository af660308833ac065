//! Readings of how long online pods wait for a CPU, from which the latency guard decides.

use std::{collections::BTreeMap, time::Duration};

use crate::model::PodUid;

/// The share of a pod's waits that may be long. It is under 1%, since each long wait of a busy
/// thread delays several requests.
pub(crate) const ACCEPTED_LONG_SHARE: f64 = 0.005;
/// Fewer long waits than this in a second could be chance.
const MIN_LONG_WAITS: u64 = 5;
/// A pod that only computes has few waits, and all are long. They cost it nothing worth acting on
/// while they add up to less than this share of its runtime.
const MIN_WAITED_SHARE_OF_RUNTIME: f64 = 0.05;

/// The online pods' waits during one tick. Pods whose waits best-effort pods cannot have caused are
/// left out.
#[derive(Clone, Debug, Default)]
pub struct OnlineWaits {
    /// The mean length of a wait.
    pub mean: Duration,
    /// The pods for which [`PodWaits::are_often_long`] holds.
    pub often_long: BTreeMap<PodUid, PodWaits>,
}

/// One pod's waits during one tick.
#[derive(Clone, Copy, Debug, Default)]
pub struct PodWaits {
    pub ran: Duration,
    pub waited: Duration,
    pub count: u64,
    /// How many of the waits were longer than the latency guard's target.
    pub long: u64,
}

impl PodWaits {
    /// Whether the pod has more long waits than are accepted.
    pub fn are_often_long(self) -> bool {
        self.long >= MIN_LONG_WAITS
            && self.long_share() > ACCEPTED_LONG_SHARE
            && self.waited >= self.ran.mul_f64(MIN_WAITED_SHARE_OF_RUNTIME)
    }

    pub(crate) fn long_share(self) -> f64 {
        self.long as f64 / self.count.max(1) as f64
    }
}
