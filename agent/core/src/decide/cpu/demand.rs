//! Estimates online CPU demand, and sets the band outside which the kernel wakes the agent.
//!
//! The estimate is the mean since the last step, over at most a few seconds. A rise is believed at
//! once. If it turns out to have been a short burst, the band gets slack enough to sit out the
//! next one, so that under bursty load the quota follows the mean and neither swings nor sticks at
//! the peak. The slack shrinks again in calm.

use std::{collections::VecDeque, time::Duration};

use plimsoll_common::{Band, Crossing, Direction, Reading};

use super::{
    machine::Machine,
    patience::{Burst, Patience},
};
use crate::model::{Amount, Millicores, Moment};

const LONGEST_MEAN: Duration = Duration::from_secs(4);
/// Runtime arrives in lumps of a tick, so a mean over less time or fewer ticks says little.
const SHORTEST_MEAN: Duration = Duration::from_millis(80);
const FEWEST_TICKS: u32 = 20;
/// An interval this long is judged by itself, for when the kernel reports no crossings.
const TELLING_INTERVAL: Duration = Duration::from_millis(900);
/// A rise that does not last this long was a burst.
const PROBATION: Duration = Duration::from_secs(1);
/// The share of a rise that must remain in the mean for it to count as lasting.
const LASTING: f64 = 0.7;
const LEAST_MARGIN: Millicores = Millicores(150);
const MARGIN_SHARE: f64 = 0.03;
/// A tick, and at least this.
const LEAST_SLACK: Duration = Duration::from_millis(4);
/// Every busy CPU reports a whole tick at the same instant, so the slack holds two ticks of each,
/// and at least this.
const LEAST_ALLOWANCE: Duration = Duration::from_millis(8);
/// The most slack that bursts can earn, for each core of the node.
const GREATEST_SLACK: Duration = Duration::from_millis(250);
/// A fall waits longer than a rise: being late costs only some best-effort work.
const FALL_PATIENCE: u32 = 3;
const LEAST_FALL_SLACK: Duration = Duration::from_millis(40);

/// A rise that has yet to prove that it lasts.
struct Probation {
    from: Reading,
    before: Millicores,
    after: Millicores,
}

#[derive(Default)]
pub(crate) struct Demand {
    pub(super) machine: Machine,
    history: VecDeque<Reading>,
    /// Where the present level began.
    step: Option<Reading>,
    rate: Option<Millicores>,
    probation: Option<Probation>,
    patience: Patience,
}

impl Demand {
    pub(super) fn on(machine: Machine) -> Self {
        Self {
            machine,
            ..Self::default()
        }
    }

    pub(crate) fn observe(
        &mut self,
        now: Reading,
        crossing: Option<Crossing>,
        real: Millicores,
    ) -> Option<Millicores> {
        match (crossing, self.history.back()) {
            (Some(crossing), _) => self.cross(crossing, now),
            (None, Some(&last)) if elapsed(last, now) >= TELLING_INTERVAL => {
                let moved = rate(last, now)
                    .zip(self.rate)
                    .map(|(a, b)| a.0.abs_diff(b.0));
                if self.earned(now, real) < LEAST_SLACK && moved > Some(margin(real).0) {
                    self.step = Some(last);
                }
            }
            _ => {}
        }
        self.judge(now, real);

        self.history.push_back(now);
        while self
            .history
            .get(1)
            .is_some_and(|next| elapsed(*next, now) >= LONGEST_MEAN)
        {
            self.history.pop_front();
        }
        let oldest = self.history.front().copied()?;
        let from = self
            .step
            .filter(|step| step.at_ns > oldest.at_ns)
            .unwrap_or(oldest);
        if elapsed(from, now) >= self.shortest_mean() {
            self.rate = rate(from, now).map(|rate| self.machine.at_most_all(rate));
        }
        self.rate
    }

    /// Whether the estimate rests on so short a time that it is worth another look soon.
    pub(crate) fn is_fresh(&self, now: Reading) -> bool {
        self.rate.is_none()
            || self
                .step
                .is_some_and(|step| elapsed(step, now) < 3 * self.shortest_mean())
    }

    pub(crate) fn band(&self, now: Reading, real: Millicores) -> Band {
        let Some(rate) = self.rate else {
            return Band::default();
        };
        let high = rate + margin(real);
        let allowance = LEAST_ALLOWANCE.max(2 * self.machine.tick);
        let slack = (LEAST_SLACK.max(self.machine.tick) + allowance.mul_f64(high.cores()))
            .max(self.earned(now, real));
        Band {
            low_millicores: (rate - margin(real)).0,
            high_millicores: high.0,
            low_slack_ns: (FALL_PATIENCE * slack).max(LEAST_FALL_SLACK).as_nanos() as u64,
            high_slack_ns: slack.as_nanos() as u64,
        }
    }

    fn shortest_mean(&self) -> Duration {
        SHORTEST_MEAN.max(FEWEST_TICKS * self.machine.tick)
    }

    /// The kernel may see a crossing in the middle of one tick's reports, so the rate is taken up
    /// to `now`. It starts within a tick's reports too, which hold up to a tick of earlier runtime.
    fn cross(
        &mut self,
        Crossing {
            direction, from, ..
        }: Crossing,
        now: Reading,
    ) {
        let (tick, Some(seen)) = (self.machine.tick, rate(from, now)) else {
            return;
        };
        let span = elapsed(from, now);
        // Two cores' worth is left alone, so that a small step is still cut whole and at once.
        let runtime = span.mul_f64(seen.cores()) + 2 * tick;
        let spread = Millicores::from_runtime(runtime, span + tick).unwrap_or(seen);
        let after = self.machine.at_most_all(match direction {
            Direction::Rose => seen.min(spread).max(self.rate.unwrap_or_default()),
            Direction::Fell => seen.min(self.rate.unwrap_or(seen)),
        });
        if let (Direction::Rose, Some(before), None) = (direction, self.rate, &self.probation) {
            self.probation = Some(Probation {
                from,
                before,
                after,
            });
        }
        (self.step, self.rate) = (Some(from), Some(after));
    }

    fn judge(&mut self, now: Reading, real: Millicores) {
        let Some(Probation {
            from,
            before,
            after,
        }) = self.probation
        else {
            return;
        };
        let age = elapsed(from, now);
        let Some(mean) = rate(from, now).filter(|_| age >= self.shortest_mean()) else {
            return;
        };
        if age <= PROBATION && mean - before < (after - before).scale(LASTING) {
            let burst = Burst {
                before,
                height: after,
                age,
                mean,
                unseen: self.machine.tick * 5 / 4,
            };
            let most = GREATEST_SLACK.mul_f64(real.cores());
            self.patience.earn(
                Moment::from_nanos(now.at_ns),
                &burst,
                before + margin(real),
                most,
            );
            (self.step, self.probation) = (None, None);
        } else if age > PROBATION {
            self.probation = None;
        }
    }

    fn earned(&self, now: Reading, real: Millicores) -> Duration {
        let level = self
            .probation
            .as_ref()
            .map(|it| it.before)
            .or(self.rate)
            .unwrap_or_default();
        self.patience
            .slack(Moment::from_nanos(now.at_ns), level + margin(real))
    }
}

/// The least change of demand that needs a decision.
pub(super) fn margin(real: Millicores) -> Millicores {
    real.scale(MARGIN_SHARE).max(LEAST_MARGIN)
}

fn elapsed(from: Reading, to: Reading) -> Duration {
    Duration::from_nanos(to.at_ns.saturating_sub(from.at_ns))
}

fn rate(from: Reading, to: Reading) -> Option<Millicores> {
    let runtime = Duration::from_nanos(to.runtime_ns.checked_sub(from.runtime_ns)?);
    Millicores::from_runtime(runtime, elapsed(from, to))
}
