//! A standalone agent over a scratch tree, with ways to wait for it.

use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use plimsoll_rig::{Agent, Qos, Tree, machine_cores, wait_for};

const TIMEOUT: Duration = Duration::from_secs(40);
/// Long enough for the agent to reload its files and act, had it meant to.
const QUIET: Duration = Duration::from_secs(3);

/// The guard is off and recovery is quick, so that other work on the machine moves no result.
pub(crate) fn policy(threshold_percent: u32) -> String {
    format!(
        "apiVersion: plimsoll.dev/v1alpha1
kind: ColocationPolicy
metadata: {{name: test}}
spec:
  cpu:
    thresholdPercent: {threshold_percent}
    recoveryPercent: 50
    latencyGuard: {{enabled: false}}
"
    )
}

/// An agent over a tree with one best-effort pod. The agent is dropped first.
pub(crate) struct Node {
    pub agent: Agent,
    pub tree: Tree,
}

impl Node {
    pub(crate) fn start(policy: &str, args: &[&str]) -> Result<Self> {
        Self::over(Tree::create_high_priority("standalone")?, policy, args)
    }

    pub(crate) fn over(tree: Tree, policy: &str, args: &[&str]) -> Result<Self> {
        tree.add_pod(Qos::BestEffort)?;
        Ok(Self {
            agent: Agent::start(&tree, policy, args)?,
            tree,
        })
    }

    pub(crate) fn until(&self, what: &str, mut holds: impl FnMut() -> Result<bool>) -> Result<()> {
        wait_for(what, TIMEOUT, || Ok(holds()?.then_some(()))).with_context(|| self.state())
    }

    pub(crate) fn stays(&self, what: &str, mut holds: impl FnMut() -> Result<bool>) -> Result<()> {
        let start = Instant::now();
        while start.elapsed() < QUIET {
            ensure!(holds()?, "expected {what} throughout; {}", self.state());
            thread::sleep(Duration::from_millis(20));
        }
        Ok(())
    }

    pub(crate) fn state(&self) -> String {
        format!(
            "the quota is {:?}, and the log:\n{}",
            self.tree.quota(),
            self.agent.log()
        )
    }

    /// The quota as a percentage of the machine.
    pub(crate) fn quota_percent(&self) -> Result<Option<f64>> {
        let cores = machine_cores()? as f64;
        Ok(self
            .tree
            .quota()?
            .map(|millis| millis as f64 / 10.0 / cores))
    }

    /// Allows for the jitter limit, and for what an idle load uses.
    pub(crate) fn quota_is(&self, percent: f64) -> Result<bool> {
        Ok(self
            .quota_percent()?
            .is_some_and(|found| (found - percent).abs() < 3.0))
    }

    pub(crate) fn until_quota_is(&self, percent: f64) -> Result<()> {
        self.until(&format!("a quota of {percent}%"), || self.quota_is(percent))
    }

    pub(crate) fn until_quota_is_cut(&self) -> Result<()> {
        self.until("a quota under 60%", || {
            Ok(self.quota_percent()?.is_some_and(|q| q < 60.0))
        })
    }

    pub(crate) fn untouched(&self) -> Result<bool> {
        Ok(self.tree.quota()?.is_none() && !self.tree.is_idle()?)
    }

    pub(crate) fn metric(&self, name: &str, labels: &[(&str, &str)]) -> Result<Option<f64>> {
        Ok(self.agent.metrics()?.get(name, labels))
    }

    pub(crate) fn until_metric_exceeds(
        &self,
        name: &str,
        labels: &[(&str, &str)],
        bound: f64,
    ) -> Result<()> {
        self.until(&format!("{name}{labels:?} to exceed {bound}"), || {
            Ok(self
                .metric(name, labels)?
                .is_some_and(|value| value > bound))
        })
    }
}
