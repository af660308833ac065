//! The latency guard: a cap on best-effort CPU while online pods wait too long for a core.

use std::time::Duration;

use crate::model::{Amount, Millicores};

const TIGHTEN: f64 = 0.6;
/// What one calm second gives back, as a share of the node.
const RELAX: f64 = 0.05;

/// A cap is judged after this many seconds, on the later half of them.
const SAMPLES: usize = 10;
/// If use has fallen to the first share and the wait is still at the second, the cap is no help.
const CUT: f64 = 0.7;
const UNCHANGED: f64 = 0.8;
/// For this many seconds, a wait that the cap did not shorten is then put down to something else.
const BASELINE_SECONDS: u32 = 300;

/// A second's mean online wait, and best-effort use.
type Sample = (Duration, Millicores);

#[derive(Default)]
pub(crate) struct Guard {
    cap: Option<Millicores>,
    /// What made it tighten.
    first: Sample,
    samples: Vec<Sample>,
    /// The wait that best-effort pods do not cause, and for how many more seconds that is believed.
    baseline: Option<(Duration, u32)>,
}

impl Guard {
    pub(crate) fn cap(&self) -> Option<Millicores> {
        self.cap
    }

    /// Takes one second's mean online wait and best-effort use.
    pub(crate) fn observe(&mut self, (delay, used): Sample, target: Duration, real: Millicores) {
        self.baseline = (self.baseline.filter(|_| delay >= target / 2))
            .and_then(|(own, seconds)| Some((own, seconds.checked_sub(1)?)));
        let own = self.baseline.map_or(Duration::ZERO, |(own, _)| own);
        match self.cap {
            None => (self.first, self.samples) = ((delay, used), Vec::new()),
            Some(_) => self.samples.push((delay, used)),
        }
        if let Some(own) = self.verdict() {
            (self.cap, self.baseline) = (None, Some((own, BASELINE_SECONDS)));
        } else if delay > target.max(own.mul_f64(1.5)) && used >= real.scale(RELAX) {
            // Starts from what is really used: a cap above that would change nothing.
            self.cap = Some(self.cap.map_or(used, |cap| cap.min(used)).scale(TIGHTEN));
        } else if delay < (target / 2).max(own.mul_f64(1.1)) {
            self.cap = self
                .cap
                .map(|cap| cap + real.scale(RELAX))
                .filter(|cap| *cap < real);
        }
    }

    /// The wait that remains, if the cap has had its time and been no help.
    fn verdict(&mut self) -> Option<Duration> {
        let samples = (self.samples.len() >= SAMPLES).then(|| std::mem::take(&mut self.samples))?;
        let later = || samples.iter().skip(SAMPLES / 2);
        let delay = later().map(|sample| sample.0).min()?;
        let used = later().map(|sample| sample.1).max()?;
        (used <= self.first.1.scale(CUT) && delay >= self.first.0.mul_f64(UNCHANGED))
            .then_some(delay)
    }
}
