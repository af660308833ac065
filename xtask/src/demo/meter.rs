//! Takes the demo's samples.
//!
//! CPU use and the quota are read from the kernel, so they do not rely on what the agent reports.

use std::time::{Duration, Instant};

use anyhow::Result;
use plimsoll_rig::{Agent, Qos, Tree};

/// The measurements of one second of the demo.
#[derive(Clone, Copy, Debug)]
pub(super) struct Sample {
    pub online_cores: f64,
    pub best_effort_cores: f64,
    /// The quota of the best-effort pods, if they have one.
    pub quota_cores: Option<f64>,
    /// The factor by which the agent would amplify the node's allocatable CPU.
    pub amplification_ratio: Option<f64>,
}

impl Sample {
    pub(super) fn total_cores(&self) -> f64 {
        self.online_cores + self.best_effort_cores
    }
}

/// The cumulative CPU time of both classes of pod at one moment.
struct CpuTimes {
    read_at: Instant,
    online: Duration,
    best_effort: Duration,
}

impl CpuTimes {
    fn read(tree: &Tree) -> Result<Self> {
        Ok(Self {
            read_at: Instant::now(),
            online: tree.cpu_time(Qos::Burstable)?,
            best_effort: tree.cpu_time(Qos::BestEffort)?,
        })
    }
}

/// A meter that turns a tree's cumulative CPU times into rates.
pub(super) struct Meter<'a> {
    tree: &'a Tree,
    previous: CpuTimes,
}

impl<'a> Meter<'a> {
    pub(super) fn start(tree: &'a Tree) -> Result<Self> {
        let previous = CpuTimes::read(tree)?;
        Ok(Self { tree, previous })
    }

    /// Measures the time since the previous sample.
    pub(super) fn sample(&mut self, agent: &Agent) -> Result<Sample> {
        let current = CpuTimes::read(self.tree)?;
        let previous = &self.previous;
        let elapsed = current.read_at - previous.read_at;
        let online_time = current.online.saturating_sub(previous.online);
        let best_effort_time = current.best_effort.saturating_sub(previous.best_effort);
        self.previous = current;

        let quota_millis = self.tree.quota()?;
        let metrics = agent.metrics()?;

        Ok(Sample {
            online_cores: online_time.div_duration_f64(elapsed),
            best_effort_cores: best_effort_time.div_duration_f64(elapsed),
            quota_cores: quota_millis.map(|millis| millis as f64 / 1000.0),
            amplification_ratio: metrics
                .get("plimsoll_amplification_ratio", &[("resource", "cpu")]),
        })
    }
}
