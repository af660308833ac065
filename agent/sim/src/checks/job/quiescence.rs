//! Checks that the agent writes and reports nothing once the world has long stood still.

use anyhow::{Result, ensure};

use crate::{checks::Checks, timeline::Timeline};

/// How long the agent may go on reacting to the last change.
const REACTION_SECONDS: f64 = 900.0;
/// The batch offer of a node without batch pods follows a change only half an hour later.
const UNUSED_BATCH_REACTION_SECONDS: f64 = 2400.0;

impl Checks {
    /// The seconds in which nothing has happened to which the agent might react.
    fn seconds_still(&self, time: &Timeline) -> f64 {
        let last_change = self
            .last
            .pods_changed
            .max(self.last.contended)
            .max(self.last.clock_jump);
        time.seconds_since(last_change)
            .min(self.seconds_connected(time))
    }

    fn reaction_seconds(&self) -> f64 {
        if self.batch_is_unused {
            UNUSED_BATCH_REACTION_SECONDS
        } else {
            REACTION_SECONDS
        }
    }

    pub(super) fn may_still_be_reacting(&self, time: &Timeline) -> bool {
        self.seconds_still(time) < self.reaction_seconds()
    }

    pub(crate) fn check_activity_follows_change(
        &self,
        time: &Timeline,
        activity: &str,
    ) -> Result<()> {
        self.check_changed_within(self.reaction_seconds(), time, activity)
    }

    pub(crate) fn check_quota_write_follows_change(&self, time: &Timeline) -> Result<()> {
        self.check_changed_within(REACTION_SECONDS, time, "the quota is written")
    }

    fn check_changed_within(&self, seconds: f64, time: &Timeline, activity: &str) -> Result<()> {
        let still = self.seconds_still(time);
        ensure!(
            still < seconds,
            "its job: {activity} after {still:.0} s in which nothing changed"
        );
        Ok(())
    }
}
