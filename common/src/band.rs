//! Detection of steps in the CPU demand of online (Guaranteed and Burstable) pods.
//!
//! The agent sets a *band* around the current demand, and has nothing to decide while demand stays
//! inside. The kernel runs a [`BandDetector`], and wakes the agent when demand leaves the band. The
//! simulations run this same code.
//!
//! Each edge of the band has a cumulative sum (CUSUM) test: the runtime beyond the edge adds up
//! until it exceeds that edge's *slack*. A big step is therefore seen sooner than a small one, and
//! the moment at which the sum was last zero says when the step began.

use bytemuck::{Pod, Zeroable};

/// A sum that is older than this restarts, which also keeps the arithmetic within 64 bits.
const MAX_SUM_AGE_NS: u64 = 60_000_000_000;

/// All CPUs report the runtime of one scheduler tick within this time of each other.
const SAME_TICK_NS: u64 = 500_000;

/// A sample of a cumulative CPU runtime.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
pub struct RuntimeSample {
    pub at_ns: u64,
    pub runtime_ns: u64,
}

/// The range of online CPU demand in which the agent need not be woken.
///
/// An edge of zero is disabled, so the default band detects nothing.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
pub struct Band {
    pub low_millicores: u64,
    pub high_millicores: u64,
    /// How far the runtime may fall short of the low edge, in total, before that is a crossing.
    pub low_slack_ns: u64,
    /// How far the runtime may exceed the high edge, in total, before that is a crossing.
    pub high_slack_ns: u64,
}

/// The way in which demand left the band.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Direction {
    Rose,
    Fell,
}

/// An interval during which demand was outside the band. Its two samples give the new rate.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Crossing {
    pub direction: Direction,
    pub from: RuntimeSample,
    pub to: RuntimeSample,
}

/// The state of the two cumulative sum tests.
///
/// The sums themselves are not stored. Each is computed from the sample at which it was last zero.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
pub struct BandDetector {
    /// The last sample at which the excess over the high edge was zero.
    above_since: RuntimeSample,
    /// The sample that followed `above_since`. The step began between those two, so a rate that is
    /// measured from here is not diluted by the time before the step.
    first_above: RuntimeSample,
    /// The last sample at which the deficit under the low edge was zero.
    below_since: RuntimeSample,
}

impl BandDetector {
    /// Takes the next sample of online runtime, and returns a crossing if demand has left the band.
    #[inline(always)]
    pub fn observe(&mut self, band: &Band, now: RuntimeSample) -> Option<Crossing> {
        let high = EdgeComparison::between(self.above_since, now, band.high_millicores);
        let excess_ns = high.actual_ns.saturating_sub(high.edge_ns);

        let low = EdgeComparison::between(self.below_since, now, band.low_millicores);
        let deficit_ns = low.edge_ns.saturating_sub(low.actual_ns);

        let is_first_since_restart = self.first_above.at_ns <= self.above_since.at_ns;
        if is_first_since_restart {
            self.first_above = now;
        }

        let crossing = if excess_ns > band.high_slack_ns {
            Some(Crossing {
                direction: Direction::Rose,
                from: self.start_of_rise(now),
                to: now,
            })
        } else if deficit_ns > band.low_slack_ns {
            Some(Crossing {
                direction: Direction::Fell,
                from: self.below_since,
                to: now,
            })
        } else {
            None
        };

        // A sum restarts when it is back at zero, and both restart after a crossing.
        if excess_ns == 0 || crossing.is_some() {
            self.above_since = now;
        }
        if deficit_ns == 0 || crossing.is_some() {
            self.below_since = now;
        }
        crossing
    }

    /// Picks the sample from which to measure the rate of a rise: `first_above`, unless that
    /// belongs to the same tick as `now`, and so is too close to give a rate.
    #[inline(always)]
    fn start_of_rise(&self, now: RuntimeSample) -> RuntimeSample {
        let since_first_ns = now.at_ns.saturating_sub(self.first_above.at_ns);
        if since_first_ns > SAME_TICK_NS {
            self.first_above
        } else {
            self.above_since
        }
    }
}

/// The runtime in an interval, beside what it would have been with demand exactly at an edge.
struct EdgeComparison {
    actual_ns: u64,
    edge_ns: u64,
}

impl EdgeComparison {
    /// Compares the runtime between two samples with an edge. If the edge is disabled or `from` is
    /// too old, both runtimes are zero, which restarts the sum.
    #[inline(always)]
    fn between(from: RuntimeSample, to: RuntimeSample, edge_millicores: u64) -> Self {
        let elapsed_ns = to.at_ns.saturating_sub(from.at_ns);
        if edge_millicores == 0 || elapsed_ns > MAX_SUM_AGE_NS {
            return Self {
                actual_ns: 0,
                edge_ns: 0,
            };
        }

        // A millicore is one nanosecond of runtime in each microsecond.
        Self {
            actual_ns: to.runtime_ns.saturating_sub(from.runtime_ns),
            edge_ns: (elapsed_ns / 1000).wrapping_mul(edge_millicores),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const NS_PER_MS: u64 = 1_000_000;
    const BAND: Band = Band {
        low_millicores: 400,
        high_millicores: 600,
        low_slack_ns: 40 * NS_PER_MS,
        high_slack_ns: 18 * NS_PER_MS,
    };

    const MILLICORES_BEFORE_STEP: u64 = 500;
    const STEP_AT_MS: u64 = 1000;
    const END_MS: u64 = 5000;

    /// Samples a step in demand every millisecond, and returns the first crossing.
    fn first_crossing(band: Band, millicores_after_step: u64) -> Option<Crossing> {
        let mut detector = BandDetector::default();
        let mut sample = RuntimeSample::default();

        for now_ms in 1..END_MS {
            let millicores = if now_ms <= STEP_AT_MS {
                MILLICORES_BEFORE_STEP
            } else {
                millicores_after_step
            };
            sample.at_ns = now_ms * NS_PER_MS;
            sample.runtime_ns += millicores * NS_PER_MS / 1000;

            if let Some(crossing) = detector.observe(&band, sample) {
                return Some(crossing);
            }
        }
        None
    }

    #[test]
    fn a_rise_is_dated_from_the_first_sample_after_the_step() {
        let crossing = first_crossing(BAND, 1500).unwrap();

        assert_eq!(crossing.direction, Direction::Rose);
        assert_eq!(crossing.from.at_ns, 1001 * NS_PER_MS);
        assert_eq!(crossing.to.at_ns, 1021 * NS_PER_MS);
    }

    #[test]
    fn a_fall_is_dated_from_the_step() {
        let crossing = first_crossing(BAND, 0).unwrap();

        assert_eq!(crossing.direction, Direction::Fell);
        assert_eq!(crossing.from.at_ns, 1000 * NS_PER_MS);
        assert_eq!(crossing.to.at_ns, 1101 * NS_PER_MS);
    }

    #[test]
    fn demand_inside_the_band_is_not_a_crossing() {
        assert_eq!(first_crossing(BAND, 599), None);
    }

    #[test]
    fn the_default_band_detects_nothing() {
        assert_eq!(first_crossing(Band::default(), 64_000), None);
    }
}
