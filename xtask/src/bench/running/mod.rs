//! Puts a contender in control of a scratch tree, for the length of one run.
//!
//! Plimsoll is the real agent, with a thread that replays kubelet's periodic cgroup update beside
//! it. A model is a thread in this process. The other contenders do nothing.

mod agent;
mod background;
mod conditions;
mod kubelet;
mod model_loop;

use std::sync::Arc;
use std::time::Instant;

use anyhow::{Context, Result};
use plimsoll_rig::{Agent, Tree};

use self::background::BackgroundThread;
pub(super) use self::conditions::StartConditions;
pub(super) use self::kubelet::KUBELET_UPDATE_PERIOD;
use self::model_loop::Limiter;
use super::contender::Contender;
use super::harness::Harness;

/// A contender that is in control of a tree.
///
/// End it with [`RunningContender::finish`]. Dropping it cleans up too, but reports no failure.
pub(super) struct RunningContender<'a> {
    harness: &'a Harness<'a>,
    contender: Contender,
    tree: Arc<Tree>,
    agent: Option<Agent>,
    /// The thread that runs a model's loop, or that replays kubelet's updates beside the agent.
    thread: Option<BackgroundThread>,
    started_at: Instant,
}

impl<'a> RunningContender<'a> {
    /// Starts the contender, and returns once its settings are in the cgroups.
    pub(super) fn start(
        harness: &'a Harness,
        contender: Contender,
        tree: &Arc<Tree>,
        conditions: StartConditions,
    ) -> Result<Self> {
        harness.check_interrupted()?;
        let mut agent = None;
        let mut thread = None;

        if let Some(model) = contender.model() {
            let limiter = match contender {
                Contender::KoordinatorCpuset => Limiter::Cpuset,
                _ => Limiter::Quota,
            };
            let capacity_millis = harness.capacity_millis();
            thread = Some(model_loop::start(
                model,
                limiter,
                tree,
                capacity_millis,
                conditions,
            )?);
        } else if contender.is_plimsoll() {
            let threshold_percent = conditions.threshold_percent;
            agent = Some(agent::start(harness, contender, tree, threshold_percent)?);
            thread = Some(kubelet::start_updates(harness, contender, tree));
        }

        Ok(Self {
            harness,
            contender,
            tree: Arc::clone(tree),
            agent,
            thread,
            started_at: Instant::now(),
        })
    }

    /// Starts Plimsoll with the default threshold. It has the systemd driver's settings, unless
    /// `--only` names another of its setups.
    pub(super) fn start_plimsoll(harness: &'a Harness, tree: &Arc<Tree>) -> Result<Self> {
        let mut named = harness.options.only.iter().copied();
        let setup = named.find(|contender| contender.is_plimsoll());
        let contender = setup.unwrap_or(Contender::Systemd);

        Self::start(harness, contender, tree, StartConditions::default())
    }

    /// Returns the agent, and fails if the contender is not Plimsoll.
    pub(super) fn agent(&self) -> Result<&Agent> {
        self.agent
            .as_ref()
            .with_context(|| format!("{:?} runs no agent", self.contender))
    }

    /// Scrapes one of the agent's metrics.
    ///
    /// A scrape costs the agent CPU time, so keep it out of a window in which that is measured.
    pub(super) fn metric(&self, name: &str) -> Result<f64> {
        let metrics = self.agent()?.metrics()?;
        metrics
            .get(name, &[])
            .with_context(|| format!("the agent's /metrics lacks {name}"))
    }

    /// Stops the contender, and fails unless it had kept working until now.
    pub(super) fn finish(mut self) -> Result<()> {
        if let Some(thread) = &mut self.thread {
            thread.stop()?;
        }
        if let Some(agent) = &mut self.agent {
            agent.stop_cleanly()?;
        }
        Ok(())
    }
}

impl Drop for RunningContender<'_> {
    fn drop(&mut self) {
        // Stop both writers first, so that neither puts the quota back.
        self.thread = None;
        self.agent = None;

        // A throttled load needs CPU time even to die.
        let _ = self.tree.set_quota(None);

        kubelet::advance_countdown(self.harness, self.contender, self.started_at.elapsed());
    }
}
