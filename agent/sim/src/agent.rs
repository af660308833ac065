//! The agent's process around the real Governor, and the controller's when that is dead.

use std::sync::Arc;

use anyhow::{Result, ensure};

use super::{
    cluster::Cluster,
    driver::{Interruption, SimDriver},
    kernel::Kernel,
    plan::Plan,
    surroundings::Surroundings,
    timeline::Timeline,
    writer::Writer,
};
use plimsoll_core::{
    decide::{AgentMode, ClusterView, Governor, ResolvedRules},
    model::Moment,
};

pub(crate) struct Agent {
    governor: Governor,
    pub mode: AgentMode,
    pub writer: Writer,
    /// The cluster's version as last watched, and the view on its way.
    watched: u64,
    coming: Option<(Moment, Arc<ClusterView>, Plan)>,
    rules: Option<((Plan, [bool; 4]), ResolvedRules)>,
    /// The plan in the view that it has.
    plan: Plan,
    opened: bool,
    pub crashed: bool,
}

impl Agent {
    pub(crate) fn start(mode: AgentMode, world: &mut Surroundings) -> Self {
        let (clock, is_agent) = (world.time.clock(), mode != AgentMode::Agentless);
        let (state, plan) = world
            .disk
            .state
            .clone()
            .filter(|_| is_agent)
            .unwrap_or_default();
        let view = state.view("node");
        let mut governor = Governor::new(mode, clock, state, world.disk.history.clone());
        if let Some(view) = view {
            governor.set_view(view.into());
        }
        world.disk.frozen = false;
        (world.checks.plan, world.checks.last.replanned) = (plan, clock.now);
        let (writer, watched, coming, rules, opened, crashed) = Default::default();
        Self {
            governor,
            mode,
            writer,
            watched,
            coming,
            rules,
            plan,
            opened,
            crashed,
        }
    }

    /// Whether the ratio rests on a day of history or more.
    pub(crate) fn predicts(&self) -> bool {
        let predicted = self
            .governor
            .status()
            .amplification
            .and_then(|it| it.predicted.cpu);
        predicted.is_some_and(|prediction| prediction.is_from_history())
    }

    pub(crate) fn next_step(&self) -> Moment {
        let coming = self.coming.as_ref().map(|it| it.0);
        coming
            .into_iter()
            .chain(self.writer.next_arrival())
            .fold(self.governor.next_turn_at(), Moment::min)
    }

    pub(crate) fn step(&mut self, world: &mut Surroundings) -> Result<()> {
        let Surroundings {
            time,
            kernel,
            cluster,
            checks,
            ..
        } = world;
        while let Some(eviction) = self.writer.evict(time, cluster, kernel) {
            checks.evicted(time, &eviction);
            self.governor
                .on_eviction_outcome(eviction.cause, eviction.outcome, time.clock());
        }
        if self
            .governor
            .view()
            .is_none_or(|it| it.node.real != cluster.node.real)
        {
            checks.last.replanned = time.now;
        }
        let arrived = self.coming.take_if(|it| it.0 <= time.now);
        let woken = arrived.is_some()
            || kernel.crossing.is_some()
            || self.governor.next_turn_at() <= time.now;
        if let Some((_, view, plan)) = arrived {
            if plan != checks.plan {
                checks.last.replanned = time.now;
            }
            (self.plan, checks.plan) = (plan, plan);
            self.governor.set_view(view);
        }
        if woken {
            self.drive(world, |governor, driver| {
                if governor.run_turn(driver).status_is_due {
                    driver.report(|| governor.status().reasons);
                }
            })?;
        }
        let Surroundings {
            time,
            kernel,
            cluster,
            checks,
            ..
        } = world;
        if self.writer.write(time, cluster, kernel) {
            checks.activity(time, "the Node is written")?;
        }
        if self.coming.is_none()
            && self.watched != cluster.version
            && time.now >= cluster.away_until
        {
            self.watch(time, kernel, cluster);
        }
        Ok(())
    }

    fn watch(&mut self, time: &mut Timeline, kernel: &Kernel, cluster: &Cluster) {
        let objects = (cluster.plan, cluster.broken);
        self.rules.take_if(|(known, _)| *known != objects);
        let (rules, plan) = match self.mode {
            AgentMode::Agentless => (
                ResolvedRules::default(),
                Plan {
                    amplify: None,
                    stop_line: None,
                    colocate: None,
                    evict: None,
                    ..cluster.plan
                },
            ),
            _ => (
                self.rules
                    .get_or_insert_with(|| (objects, cluster.rules(time)))
                    .1
                    .clone(),
                cluster.plan,
            ),
        };
        self.coming = Some((time.later(0.01..=0.8), cluster.view(kernel, rules), plan));
        self.watched = cluster.version;
    }

    pub(crate) fn stop(&mut self, world: &mut Surroundings) -> Result<()> {
        self.drive(world, |governor, driver| governor.stop(driver))?;
        let lifted = (world.kernel.quota, world.kernel.idle) == (None, false)
            && world.pods.bursts.is_empty();
        ensure!(
            lifted || self.crashed || !self.opened,
            "promise 7: the quota, the idle class or a burst outlasts SIGTERM"
        );
        Ok(())
    }

    /// Lets the Governor act on the world, until it has finished, has crashed or has failed a check.
    fn drive(
        &mut self,
        world: &mut Surroundings,
        act: impl FnOnce(&mut Governor, &mut SimDriver),
    ) -> Result<()> {
        let mut driver = SimDriver {
            world,
            mode: self.mode,
            writer: &mut self.writer,
            plan: self.plan,
            cgroups_are_open: &mut self.opened,
            interruption: None,
        };
        act(&mut self.governor, &mut driver);

        match driver.interruption {
            Some(Interruption::FailedCheck(error)) => return Err(error),
            Some(Interruption::Crash) => self.crashed = true,
            None => {}
        }
        world.kernel.crossing = None;
        Ok(())
    }
}
