//! The latency guard: a cap on best-effort CPU while online (Guaranteed and Burstable) pods wait
//! too long for a core.
//!
//! The guard gets one sample a second. While the online pods' mean wait is above the policy's
//! target, it tightens the cap by a fixed factor. Well under the target, it relaxes the cap in
//! fixed steps until that is gone. If capping does not shorten the wait, best-effort pods did not
//! cause it. The cap is then lifted, and for some minutes that wait is the *baseline*, which the
//! guard tolerates.

use std::time::Duration;

use crate::model::{Amount, Millicores};

/// Each second with too long a wait leaves this share of the cap.
const TIGHTEN_FACTOR: f64 = 0.6;
/// Each second with a short wait gives back this share of the node.
const RELAX_SHARE: f64 = 0.05;
/// The cap is not tightened on best-effort pods that use less than this share of the node.
const MIN_USE_SHARE: f64 = 0.05;

/// A cap's effect is evaluated after this many samples, on the later half of them.
const EVALUATION_SAMPLES: usize = 10;
/// A cap has had its chance once best-effort use has fallen to this share of what it was before.
const REDUCED_USE_SHARE: f64 = 0.7;
/// Such a cap is no help if the wait is still this share of what it was.
const UNCHANGED_WAIT_SHARE: f64 = 0.8;

/// A baseline is believed for this many seconds.
const BASELINE_SECONDS: u32 = 300;
/// A wait is too long only above this multiple of the baseline.
const BASELINE_TIGHTEN_FACTOR: f64 = 1.5;
/// A wait counts as short under this multiple of the baseline.
const BASELINE_RELAX_FACTOR: f64 = 1.1;

/// The contention for the CPUs during one second.
#[derive(Clone, Copy, Debug, Default)]
pub struct ContentionSample {
    /// The online pods' mean wait for a CPU.
    pub online_wait: Duration,
    pub best_effort_use: Millicores,
}

/// A wait that best-effort pods do not cause.
struct BaselineWait {
    wait: Duration,
    seconds_left: u32,
}

/// Decides the cap from one [`ContentionSample`] a second.
#[derive(Default)]
pub(super) struct LatencyGuard {
    cap: Option<Millicores>,
    /// The last sample without a cap. While there is a cap, it is the sample that led to it.
    before_cap: ContentionSample,
    /// The samples under the cap that have not been evaluated yet.
    under_cap: Vec<ContentionSample>,
    baseline: Option<BaselineWait>,
}

impl LatencyGuard {
    pub(super) fn cap(&self) -> Option<Millicores> {
        self.cap
    }

    /// Takes one second's sample. `target` is the mean wait that the policy accepts.
    pub(super) fn observe(&mut self, sample: ContentionSample, target: Duration, real: Millicores) {
        self.age_baseline(sample.online_wait, target);

        if self.cap.is_some() {
            self.under_cap.push(sample);
        } else {
            self.before_cap = sample;
            self.under_cap.clear();
        }

        if let Some(wait) = self.evaluate_cap() {
            self.cap = None;
            self.baseline = Some(BaselineWait {
                wait,
                seconds_left: BASELINE_SECONDS,
            });
            return;
        }

        let baseline = match &self.baseline {
            Some(baseline) => baseline.wait,
            None => Duration::ZERO,
        };
        let tighten_above = target.max(baseline.mul_f64(BASELINE_TIGHTEN_FACTOR));
        let relax_below = (target / 2).max(baseline.mul_f64(BASELINE_RELAX_FACTOR));
        let is_worth_capping = sample.best_effort_use >= real.scale(MIN_USE_SHARE);

        if sample.online_wait > tighten_above && is_worth_capping {
            self.tighten(sample.best_effort_use);
        } else if sample.online_wait < relax_below {
            self.relax(real);
        }
    }

    fn tighten(&mut self, best_effort_use: Millicores) {
        // Start from what is really used: a cap above that would change nothing.
        let start = self
            .cap
            .map_or(best_effort_use, |cap| cap.min(best_effort_use));
        self.cap = Some(start.scale(TIGHTEN_FACTOR));
    }

    fn relax(&mut self, real: Millicores) {
        let Some(cap) = self.cap else {
            return;
        };
        let relaxed = cap + real.scale(RELAX_SHARE);
        self.cap = if relaxed < real { Some(relaxed) } else { None };
    }

    /// Counts the baseline down, and drops it when it expires or the wait has become short.
    fn age_baseline(&mut self, wait: Duration, target: Duration) {
        let Some(baseline) = &mut self.baseline else {
            return;
        };
        if wait < target / 2 || baseline.seconds_left == 0 {
            self.baseline = None;
        } else {
            baseline.seconds_left -= 1;
        }
    }

    /// Uses up the samples under the cap, once there are enough. Returns the wait that remains if
    /// they show that the cap is no help.
    fn evaluate_cap(&mut self) -> Option<Duration> {
        if self.under_cap.len() < EVALUATION_SAMPLES {
            return None;
        }
        let samples = std::mem::take(&mut self.under_cap);
        let later = &samples[EVALUATION_SAMPLES / 2..];

        let shortest_wait = later.iter().map(|sample| sample.online_wait).min()?;
        let highest_use = later.iter().map(|sample| sample.best_effort_use).max()?;

        let before = self.before_cap;
        let use_fell = highest_use <= before.best_effort_use.scale(REDUCED_USE_SHARE);
        let wait_stayed = shortest_wait >= before.online_wait.mul_f64(UNCHANGED_WAIT_SHARE);
        (use_fell && wait_stayed).then_some(shortest_wait)
    }
}
