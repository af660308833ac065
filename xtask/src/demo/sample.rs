//! Takes the demo's readings. Use and quota come from the kernel, not from the agent's word.

use std::time::{Duration, Instant};

use anyhow::Result;
use plimsoll_rig::{Agent, Qos, Tree};

/// One second of the demo, in cores.
#[derive(Clone, Copy, Debug)]
pub(super) struct Sample {
    pub online: f64,
    pub best_effort: f64,
    pub quota: Option<f64>,
    pub ratio: Option<f64>,
}

/// The totals at the last reading.
pub(super) struct Meter {
    at: Instant,
    online: Duration,
    best_effort: Duration,
}

impl Meter {
    pub(super) fn start(tree: &Tree) -> Result<Self> {
        Ok(Self {
            at: Instant::now(),
            online: tree.cpu_time(Qos::Burstable)?,
            best_effort: tree.cpu_time(Qos::BestEffort)?,
        })
    }

    /// What happened since the last reading.
    pub(super) fn sample(&mut self, tree: &Tree, agent: &Agent) -> Result<Sample> {
        let last = std::mem::replace(self, Self::start(tree)?);
        let elapsed = self.at - last.at;
        Ok(Sample {
            online: self
                .online
                .saturating_sub(last.online)
                .div_duration_f64(elapsed),
            best_effort: self
                .best_effort
                .saturating_sub(last.best_effort)
                .div_duration_f64(elapsed),
            quota: tree.quota()?.map(|millis| millis as f64 / 1000.0),
            ratio: agent
                .metrics()?
                .get("plimsoll_amplification_ratio", &[("resource", "cpu")]),
        })
    }
}
