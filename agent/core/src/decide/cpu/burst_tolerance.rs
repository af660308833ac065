//! The extra slack that the band gets after a short burst of online demand.
//!
//! The band is the range of demand in which the kernel lets the agent sleep, and its slack is the
//! runtime that may add up above it before the agent is woken. After a burst, the slack is made
//! just large enough to sit out the next one. A lasting rise cannot be told from a burst until it
//! has outlasted one, so any more would delay a real cut of the quota.

use std::time::Duration;

use crate::model::{Millicores, Moment};

/// The slack is held this long at first, and twice as long with each burst that recurs.
const MIN_HOLD: Duration = Duration::from_secs(10);
const MAX_HOLD: Duration = Duration::from_secs(160);
/// The factors by which the slack grows with the first, the second and each later burst in a row
/// that it was too small for. Uneven bursts soon double it.
const GROWTH_BY_MISS: [f64; 3] = [1.2, 1.5, 2.0];
/// The least height of a burst in cores, which avoids a division by zero.
const MIN_HEIGHT_CORES: f64 = 0.001;

/// A rise in demand that did not last.
pub(super) struct DemandBurst {
    /// The estimate of demand before the burst.
    pub(super) before: Millicores,
    /// The demand during the burst.
    pub(super) peak: Millicores,
    /// The time from the burst's start until now.
    pub(super) age: Duration,
    /// The mean demand during `age`.
    pub(super) mean: Millicores,
    /// The time that may have gone by before the start was seen, plus a margin.
    pub(super) unseen: Duration,
}

impl DemandBurst {
    /// Estimates how long the burst lasted: the time at `peak` that gives `mean`, if demand was at
    /// `baseline` for the rest.
    fn length(&self, baseline: Millicores) -> Duration {
        let height = (self.peak - baseline).cores().max(MIN_HEIGHT_CORES);
        let share_at_peak = (self.mean - baseline).cores() / height;
        self.age.mul_f64(share_at_peak.min(1.0)) + self.unseen
    }
}

/// The size of the burst that the band lets pass, and for how long it does so.
#[derive(Default)]
pub(super) struct BurstTolerance {
    /// The whole runtime of the tolerated burst, including the part that lies within the band.
    runtime: Duration,
    /// How long the tolerated burst lasts.
    length: Duration,
    /// The demand between bursts.
    baseline: Millicores,
    last_burst_at: Moment,
    /// How long after the last burst the slack stays whole.
    hold: Duration,
    /// How many bursts in a row have crossed the band although the slack was whole.
    misses: usize,
}

impl BurstTolerance {
    /// Returns the CPU time that demand may spend above `band_top` before the kernel wakes the
    /// agent. It is constant during the hold, and then decays with a half-life of one hold.
    pub(super) fn slack(&self, now: Moment, band_top: Millicores) -> Duration {
        let half_life = self.hold.max(MIN_HOLD);
        let halvings = now.since(self.last_burst_at).div_duration_f64(half_life) - 1.0;

        let within_band = self.length.mul_f64(band_top.cores());
        let above_band = self.runtime.saturating_sub(within_band);
        above_band.mul_f64(libm::exp2(-halvings.max(0.0)))
    }

    /// Makes room for another burst like this one, with a slack of at most `max_slack`.
    pub(super) fn record_burst(
        &mut self,
        now: Moment,
        burst: &DemandBurst,
        band_top: Millicores,
        max_slack: Duration,
    ) {
        let since_last_burst = now.since(self.last_burst_at);
        let is_miss = since_last_burst < self.hold;
        let recurs = since_last_burst < 2 * self.hold;

        // A burst that recurs gets back the slack that has decayed since the last one.
        let slack_as_of = if recurs { self.last_burst_at } else { now };
        let misses = if is_miss { self.misses + 1 } else { 0 };
        let earlier_slack = self
            .slack(slack_as_of, band_top)
            .mul_f64(growth_factor(misses));

        let baseline = if recurs {
            self.baseline.min(burst.before)
        } else {
            burst.before
        };
        let length = burst.length(baseline);

        // The bounds are on the slack, which is only the part of the runtime above the band.
        let within_band = length.mul_f64(band_top.cores());
        let runtime = length
            .mul_f64(burst.peak.cores())
            .max(earlier_slack + within_band)
            .min(max_slack + within_band);

        let hold = if recurs {
            (2 * self.hold).min(MAX_HOLD)
        } else {
            MIN_HOLD
        };

        *self = Self {
            runtime,
            length,
            baseline,
            last_burst_at: now,
            hold,
            misses,
        };
    }
}

fn growth_factor(misses: usize) -> f64 {
    if misses == 0 {
        return 1.0;
    }
    GROWTH_BY_MISS[misses.min(GROWTH_BY_MISS.len()) - 1]
}
