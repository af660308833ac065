//! Estimates the CPU demand of online (Guaranteed and Burstable) pods, and sets the band around it.
//!
//! The *band* is the range of demand that needs no new decision. The kernel adds up the runtime
//! that falls above or below it. Once that sum passes the band's *slack*, the kernel wakes the
//! agent with a *crossing*, which says in which direction demand left the band, and since when.
//!
//! The estimate is the mean since demand last changed its level, over at most a few seconds. A rise
//! is believed at once. If it turns out to have been a short burst, the band gets slack enough to
//! sit out the next one, so that under bursty load the quota follows the mean, and neither swings
//! nor sticks at the peak. The slack shrinks again when the bursts stop.
//!
//! A *tick* here is the kernel's timer tick, on which each busy CPU reports its runtime.

use std::{collections::VecDeque, time::Duration};

use plimsoll_common::{Band, Crossing, Direction, RuntimeSample};

use super::{
    burst_tolerance::{BurstTolerance, DemandBurst},
    machine::MachineProfile,
};
use crate::model::{Amount, Millicores, Moment};

/// The estimate is a mean over about this long at most.
const MAX_WINDOW: Duration = Duration::from_secs(4);
/// Runtime arrives in lumps of a tick, so a mean over less time or fewer ticks says little.
const MIN_WINDOW: Duration = Duration::from_millis(80);
const MIN_WINDOW_TICKS: u32 = 20;
/// An estimate is provisional until it rests on this many minimum windows.
const PROVISIONAL_WINDOWS: u32 = 3;
/// An interval this long between two readings can show a new level by itself, for when the kernel
/// reports no crossings.
const MIN_POLLED_INTERVAL: Duration = Duration::from_millis(900);

/// A rise that does not last this long was a burst.
const MAX_BURST_LENGTH: Duration = Duration::from_secs(1);
/// The share of a rise that must remain in the mean for the rise to count as lasting.
const LASTING_SHARE: f64 = 0.7;

/// The band reaches this share of the node to either side of the estimate.
const MARGIN_SHARE: f64 = 0.03;
const MIN_MARGIN: Millicores = Millicores(150);

/// The fixed part of the slack is a tick, and at least this.
const MIN_SLACK: Duration = Duration::from_millis(4);
/// Every busy CPU reports a whole tick at the same instant, so the slack also holds two ticks of
/// each, and at least this.
const MIN_SLACK_PER_BUSY_CORE: Duration = Duration::from_millis(8);
/// The most slack that bursts can earn, for each core of the node.
const MAX_BURST_SLACK_PER_CORE: Duration = Duration::from_millis(250);
/// A fall gets this many times the slack of a rise: being late costs only some best-effort work.
const FALL_SLACK_FACTOR: u32 = 3;
const MIN_FALL_SLACK: Duration = Duration::from_millis(40);

/// A rise in demand that may yet turn out to be a burst.
#[derive(Clone, Copy)]
struct UnconfirmedRise {
    start: RuntimeSample,
    /// The estimate before the rise.
    before: Millicores,
    /// The estimate that the rise led to.
    after: Millicores,
}

/// Turns readings of the online pods' cumulative runtime into an estimate of their demand.
#[derive(Default)]
pub(super) struct DemandEstimator {
    /// The readings that span the last [`MAX_WINDOW`], oldest first.
    readings: VecDeque<RuntimeSample>,
    /// The reading at which the present level of demand began. Earlier runtime is left out of the
    /// mean.
    level_start: Option<RuntimeSample>,
    estimate: Option<Millicores>,
    rise: Option<UnconfirmedRise>,
    burst_tolerance: BurstTolerance,
}

impl DemandEstimator {
    /// Takes a reading, with the crossing that woke the agent if there was one. Returns the
    /// estimate, or `None` until the readings span enough time for one.
    pub(super) fn observe(
        &mut self,
        reading: RuntimeSample,
        crossing: Option<Crossing>,
        real: Millicores,
        machine: MachineProfile,
    ) -> Option<Millicores> {
        match crossing {
            Some(crossing) => self.start_level_at_crossing(crossing, reading, machine),
            None => self.detect_level_by_polling(reading, real),
        }
        self.classify_rise(reading, real, machine);
        self.remember(reading);

        let start = self.window_start()?;
        if elapsed(start, reading) >= min_window(machine) {
            self.estimate = mean_rate(start, reading).map(|rate| machine.cap_to_cpus(rate));
        }
        self.estimate
    }

    /// Whether the estimate rests on so short a time that it is worth another reading soon.
    pub(super) fn is_provisional(&self, reading: RuntimeSample, machine: MachineProfile) -> bool {
        let needed = PROVISIONAL_WINDOWS * min_window(machine);
        let level_is_new = self
            .level_start
            .is_some_and(|start| elapsed(start, reading) < needed);
        self.estimate.is_none() || level_is_new
    }

    /// Returns the band that the kernel should watch from now on. Without an estimate it is off.
    pub(super) fn band(
        &self,
        reading: RuntimeSample,
        real: Millicores,
        machine: MachineProfile,
    ) -> Band {
        let Some(estimate) = self.estimate else {
            return Band::default();
        };
        let low = estimate - margin(real);
        let high = estimate + margin(real);

        let per_busy_core = MIN_SLACK_PER_BUSY_CORE.max(2 * machine.kernel_tick);
        let tick_slack = MIN_SLACK.max(machine.kernel_tick) + per_busy_core.mul_f64(high.cores());
        let rise_slack = tick_slack.max(self.burst_slack(reading, real));
        let fall_slack = (FALL_SLACK_FACTOR * rise_slack).max(MIN_FALL_SLACK);

        Band {
            low_millicores: low.0,
            high_millicores: high.0,
            low_slack_ns: fall_slack.as_nanos() as u64,
            high_slack_ns: rise_slack.as_nanos() as u64,
        }
    }

    /// Begins a new level where the kernel saw demand leave the band, and estimates it at once.
    fn start_level_at_crossing(
        &mut self,
        crossing: Crossing,
        reading: RuntimeSample,
        machine: MachineProfile,
    ) {
        // The kernel may see a crossing in the middle of one tick's reports, so the rate is taken
        // up to the agent's own reading, and not to the crossing's end. The two are values of one
        // counter: the runtime that was reported promptly.
        let start = crossing.from;
        let Some(measured) = mean_rate(start, reading) else {
            return;
        };

        // A crossing never moves the estimate against its own direction.
        let level = match crossing.direction {
            Direction::Rose => {
                let corrected = discount_first_tick(measured, elapsed(start, reading), machine);
                corrected.max(self.estimate.unwrap_or_default())
            }
            Direction::Fell => measured.min(self.estimate.unwrap_or(measured)),
        };
        let level = machine.cap_to_cpus(level);

        if crossing.direction == Direction::Rose
            && self.rise.is_none()
            && let Some(before) = self.estimate
        {
            self.rise = Some(UnconfirmedRise {
                start,
                before,
                after: level,
            });
        }
        self.level_start = Some(start);
        self.estimate = Some(level);
    }

    /// Begins a new level at the previous reading, if demand since then has been outside the band.
    fn detect_level_by_polling(&mut self, reading: RuntimeSample, real: Millicores) {
        let Some(&previous) = self.readings.back() else {
            return;
        };
        if elapsed(previous, reading) < MIN_POLLED_INTERVAL {
            return;
        }
        let (Some(latest), Some(estimate)) = (mean_rate(previous, reading), self.estimate) else {
            return;
        };

        // Under bursty load the estimate stays with the longer mean.
        let is_bursty = self.burst_slack(reading, real) >= MIN_SLACK;
        let change = Millicores(latest.0.abs_diff(estimate.0));
        if !is_bursty && change > margin(real) {
            self.level_start = Some(previous);
        }
    }

    /// Decides whether an unconfirmed rise has lasted or was a burst, once that can be told.
    fn classify_rise(&mut self, reading: RuntimeSample, real: Millicores, machine: MachineProfile) {
        let Some(rise) = self.rise else {
            return;
        };
        let age = elapsed(rise.start, reading);
        if age < min_window(machine) {
            return;
        }
        let Some(mean) = mean_rate(rise.start, reading) else {
            return;
        };

        // A rise of this age has lasted, and its level stands.
        if age > MAX_BURST_LENGTH {
            self.rise = None;
            return;
        }

        let height = rise.after - rise.before;
        let remaining = mean - rise.before;
        if remaining >= height.scale(LASTING_SHARE) {
            return;
        }

        let burst = DemandBurst {
            before: rise.before,
            peak: rise.after,
            age,
            mean,
            unseen: machine.kernel_tick * 5 / 4,
        };
        let now = Moment::from_nanos(reading.at_ns);
        let band_top = rise.before + margin(real);
        let max_slack = MAX_BURST_SLACK_PER_CORE.mul_f64(real.cores());
        self.burst_tolerance
            .record_burst(now, &burst, band_top, max_slack);

        // A burst is no new level, so the mean covers the whole window again.
        self.level_start = None;
        self.rise = None;
    }

    /// Adds a reading, and drops those that the window no longer needs.
    fn remember(&mut self, reading: RuntimeSample) {
        self.readings.push_back(reading);
        while let Some(&second_oldest) = self.readings.get(1)
            && elapsed(second_oldest, reading) >= MAX_WINDOW
        {
            self.readings.pop_front();
        }
    }

    /// Returns the start of the present level, or the oldest reading if the level is older than
    /// that.
    fn window_start(&self) -> Option<RuntimeSample> {
        let oldest = *self.readings.front()?;
        match self.level_start {
            Some(start) if start.at_ns > oldest.at_ns => Some(start),
            _ => Some(oldest),
        }
    }

    /// Returns the slack that recent bursts have earned, above the last level that is confirmed.
    fn burst_slack(&self, reading: RuntimeSample, real: Millicores) -> Duration {
        let level = match self.rise {
            Some(rise) => rise.before,
            None => self.estimate.unwrap_or_default(),
        };
        let now = Moment::from_nanos(reading.at_ns);
        self.burst_tolerance.slack(now, level + margin(real))
    }
}

/// Returns the least change of demand that needs a decision, which is half the band's width.
pub(super) fn margin(real: Millicores) -> Millicores {
    real.scale(MARGIN_SHARE).max(MIN_MARGIN)
}

/// Lowers the rate of a rise that was measured over the short time `span`.
///
/// A crossing starts within one tick's reports, which hold up to a tick of earlier runtime. So the
/// runtime is spread over one more tick.
fn discount_first_tick(rate: Millicores, span: Duration, machine: MachineProfile) -> Millicores {
    // Two cores' worth is left alone, so that a small step is still cut whole and at once.
    let runtime = span.mul_f64(rate.cores()) + 2 * machine.kernel_tick;
    match Millicores::from_runtime(runtime, span + machine.kernel_tick) {
        Some(spread) => rate.min(spread),
        None => rate,
    }
}

fn min_window(machine: MachineProfile) -> Duration {
    MIN_WINDOW.max(MIN_WINDOW_TICKS * machine.kernel_tick)
}

fn elapsed(from: RuntimeSample, to: RuntimeSample) -> Duration {
    Duration::from_nanos(to.at_ns.saturating_sub(from.at_ns))
}

/// Returns the CPU use between two readings, or `None` if no time has passed or the total has
/// fallen.
fn mean_rate(from: RuntimeSample, to: RuntimeSample) -> Option<Millicores> {
    let runtime = Duration::from_nanos(to.runtime_ns.checked_sub(from.runtime_ns)?);
    Millicores::from_runtime(runtime, elapsed(from, to))
}
