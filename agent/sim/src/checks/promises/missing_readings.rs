//! Promise 2: not knowing never adds load. A missing reading raises no quota or dynamic ratio, and
//! evicts nothing.

use anyhow::{Result, ensure};
use plimsoll_core::{
    decide::{DesiredSize, EvictionOrder, NodeUpdate},
    model::Millicores,
};

use crate::checks::{Checks, WorldView};

/// The oldest readings on which the agent may raise the quota or evict.
const MAX_READING_AGE_SECONDS: f64 = 1.5;
/// The size is decided once in each review, so its readings may be older.
const MAX_READING_AGE_FOR_SIZE_SECONDS: f64 = 6.0;

impl Checks {
    fn reading_age_seconds(&self, world: WorldView) -> f64 {
        world.time.seconds_since(self.last.had_readings)
    }

    pub(crate) fn check_quota_needs_readings(
        &self,
        world: WorldView,
        quota: Option<Millicores>,
    ) -> Result<()> {
        let rises = match (world.kernel.quota, quota) {
            (None, _) => false,
            (Some(_), None) => true,
            (Some(before), Some(after)) => after > before,
        };
        ensure!(
            !rises || self.reading_age_seconds(world) < MAX_READING_AGE_SECONDS,
            "promise 2: the quota rises with no reading"
        );
        Ok(())
    }

    pub(crate) fn check_eviction_needs_readings(
        &self,
        world: WorldView,
        order: &EvictionOrder,
    ) -> Result<()> {
        ensure!(
            self.reading_age_seconds(world) < MAX_READING_AGE_SECONDS,
            "promise 2: it evicts for {} with no reading",
            order.cause.name()
        );
        Ok(())
    }

    pub(crate) fn check_size_needs_readings(
        &self,
        world: WorldView,
        update: &NodeUpdate,
    ) -> Result<()> {
        let DesiredSize::Amplified(amplified) = &update.intent.size else {
            return Ok(());
        };
        let node = &update.node;
        let amplification = self.known_plan.enforced().amplification;
        let follows_readings =
            amplification.is_some_and(|policy| policy.dynamic) && !node.has_static_cpu_manager();
        if !follows_readings || self.reading_age_seconds(world) < MAX_READING_AGE_FOR_SIZE_SECONDS {
            return Ok(());
        }

        // The size may always rise to the real size, and to what the pods request.
        let floor = node.real.allocatable.max(self.loads.peak_requests());
        let limit = node.published().allocatable.max(floor);
        let size = amplified.size.allocatable;
        ensure!(
            size.fits_within(limit),
            "promise 2: the size rises to {size} with no reading"
        );
        Ok(())
    }
}
