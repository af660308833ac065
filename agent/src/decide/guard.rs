//! The latency guard: a cap on best-effort CPU while online pods wait too long for a core.

use std::time::Duration;

use crate::units::{Amount, Millicores};

const TIGHTEN: f64 = 0.6;
/// What one calm second gives back, as a share of the node.
const RELAX: f64 = 0.05;

#[derive(Default)]
pub struct Guard {
    cap: Option<Millicores>,
}

impl Guard {
    pub fn cap(&self) -> Option<Millicores> {
        self.cap
    }

    /// Takes one second's mean online wait and best-effort use.
    pub fn observe(
        &mut self,
        delay: Duration,
        used: Millicores,
        target: Duration,
        real: Millicores,
    ) {
        if delay > target && used >= real.scale(RELAX) {
            // Starts from what is really used: a cap above that would change nothing.
            self.cap = Some(self.cap.map_or(used, |cap| cap.min(used)).scale(TIGHTEN));
        } else if delay < target / 2 {
            self.cap = self.cap.map(|cap| cap + real.scale(RELAX)).filter(|cap| *cap < real);
        }
    }
}
