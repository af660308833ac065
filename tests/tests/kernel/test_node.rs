//! [`TestNode`], a standalone agent over a scratch tree, with ways to wait for what it does.

use std::{
    thread,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use plimsoll_rig::{Agent, Qos, Tree, machine_cores, wait_until};

const TIMEOUT: Duration = Duration::from_secs(40);

/// How long [`TestNode::stays`] watches. That is long enough for the agent to reload its files and
/// act, if it is going to.
const QUIET_PERIOD: Duration = Duration::from_secs(3);
const POLL_INTERVAL: Duration = Duration::from_millis(20);

/// How far the quota may be from the expected one, in percent of the machine. This allows for the
/// policy's jitter limit, and for what an idle load uses.
const QUOTA_TOLERANCE_PERCENT: f64 = 3.0;

/// A running agent, and the tree that it governs, which has at least one best-effort pod.
pub(crate) struct TestNode {
    // The agent comes first, so that it is dropped before its tree.
    pub(crate) agent: Agent,
    pub(crate) tree: Tree,
}

impl TestNode {
    /// Starts an agent with this policy file and these extra arguments, over a new tree.
    pub(crate) fn start(policy: &str, args: &[&str]) -> Result<Self> {
        Self::start_over(Tree::create_high_priority("standalone")?, policy, args)
    }

    /// Adds a best-effort pod to a tree that the test has prepared, and starts an agent over it.
    pub(crate) fn start_over(tree: Tree, policy: &str, args: &[&str]) -> Result<Self> {
        tree.add_pod(Qos::BestEffort)?;
        let agent = Agent::start(&tree, policy, args)?;
        Ok(Self { agent, tree })
    }

    /// Waits until `condition` holds. A failure shows the quota and the agent's log.
    pub(crate) fn until(&self, what: &str, condition: impl FnMut() -> Result<bool>) -> Result<()> {
        wait_until(what, TIMEOUT, condition).with_context(|| self.diagnostics())
    }

    /// Fails unless `condition` holds throughout the next few seconds.
    pub(crate) fn stays(
        &self,
        what: &str,
        mut condition: impl FnMut() -> Result<bool>,
    ) -> Result<()> {
        let start = Instant::now();

        while start.elapsed() < QUIET_PERIOD {
            ensure!(
                condition()?,
                "expected {what} throughout; {}",
                self.diagnostics()
            );
            thread::sleep(POLL_INTERVAL);
        }
        Ok(())
    }

    /// Returns the quota and the agent's log, for a failure's message.
    pub(crate) fn diagnostics(&self) -> String {
        format!(
            "the quota is {:?}, and the log:\n{}",
            self.tree.quota(),
            self.agent.log()
        )
    }

    pub(crate) fn has_quota(&self) -> Result<bool> {
        Ok(self.tree.quota()?.is_some())
    }

    /// Returns whether the best-effort root has neither a quota nor the idle class.
    pub(crate) fn is_unthrottled(&self) -> Result<bool> {
        Ok(!self.has_quota()? && !self.tree.is_idle()?)
    }

    /// Returns the quota as a percentage of the machine.
    fn quota_percent(&self) -> Result<Option<f64>> {
        let cores = machine_cores()? as f64;
        let quota = self.tree.quota()?;
        Ok(quota.map(|millicores| millicores as f64 / 10.0 / cores))
    }

    /// Returns whether the quota is close to this percentage of the machine.
    pub(crate) fn quota_is(&self, percent: f64) -> Result<bool> {
        let quota = self.quota_percent()?;
        Ok(quota.is_some_and(|actual| (actual - percent).abs() < QUOTA_TOLERANCE_PERCENT))
    }

    pub(crate) fn until_quota_is(&self, percent: f64) -> Result<()> {
        self.until(&format!("a quota of {percent}%"), || self.quota_is(percent))
    }

    /// Waits until online load has brought the quota well under the usual threshold of 80%.
    pub(crate) fn until_quota_is_cut(&self) -> Result<()> {
        self.until("a quota under 60%", || {
            Ok(self.quota_percent()?.is_some_and(|percent| percent < 60.0))
        })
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
            let value = self.metric(name, labels)?;
            Ok(value.is_some_and(|value| value > bound))
        })
    }
}
