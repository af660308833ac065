//! Replays what kubelet's periodic update of the QoS cgroups does to the best-effort root.
//!
//! The update undoes some of Plimsoll's settings, so a fair run must include it. A run is much
//! shorter than the period, so each contender has a countdown that carries over between its runs.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;
use plimsoll_rig::Tree;

use super::background::{BackgroundThread, Wakeup};
use crate::bench::contender::Contender;
use crate::bench::harness::Harness;

/// The period with which kubelet sets the weights of the QoS cgroups again.
pub(in crate::bench) const KUBELET_UPDATE_PERIOD: Duration = Duration::from_secs(60);

/// Starts a thread that replays the update whenever the contender's countdown runs out.
pub(super) fn start_updates(
    harness: &Harness,
    contender: Contender,
    tree: &Arc<Tree>,
) -> BackgroundThread {
    // A contender's first run begins at a random point of the period.
    let mut countdowns = harness.time_to_kubelet_update.borrow_mut();
    let countdown = countdowns
        .entry(contender)
        .or_insert_with(|| KUBELET_UPDATE_PERIOD.mul_f64(harness.random_fraction()));

    let mut next_update = Instant::now() + *countdown;
    let tree = Arc::clone(tree);
    BackgroundThread::start(move |stop| {
        while stop.sleep_until(next_update) == Wakeup::Deadline {
            replay_update(contender, &tree)?;
            next_update += KUBELET_UPDATE_PERIOD;
        }
        Ok(())
    })
}

/// Takes the length of a finished run off the contender's countdown, if it has one.
pub(super) fn advance_countdown(harness: &Harness, contender: Contender, elapsed: Duration) {
    let mut countdowns = harness.time_to_kubelet_update.borrow_mut();
    let Some(countdown) = countdowns.get_mut(&contender) else {
        return;
    };

    // The difference is negative if an update happened in the run. It then wraps around.
    let remaining = countdown.as_secs_f64() - elapsed.as_secs_f64();
    let period = KUBELET_UPDATE_PERIOD.as_secs_f64();
    *countdown = Duration::from_secs_f64(remaining.rem_euclid(period));
}

fn replay_update(contender: Contender, tree: &Tree) -> Result<()> {
    // This also writes kubelet's weight, which is all that happens to a root that is not idle.
    tree.set_idle(false)?;

    // systemd writes every property of the slice again, including the quota.
    if contender.uses_systemd_driver() {
        tree.set_quota(tree.quota()?)?;
    }
    Ok(())
}
