//! The process around the real Governor: the node's agent, or the controller once that is dead.
//!
//! `driver` connects the Governor to the node. `watch`, `node_writer` and `evictor` stand between
//! it and the API server, whose answers take time and may fail.

mod driver;
mod evictor;
mod node_writer;
mod watch;

use anyhow::{Result, ensure};
use plimsoll_core::{
    decide::{AgentMode, Governor},
    model::Moment,
};

use self::driver::{AgentIo, Interruption, SimDriver};
use self::watch::SimWatch;
use crate::{
    cluster::NODE_NAME,
    environment::{Checkpoint, Environment},
};

/// One life of an agent, from its start until it stops or crashes.
pub(crate) struct SimAgent {
    pub mode: AgentMode,
    pub has_crashed: bool,
    governor: Governor,
    watch: SimWatch,
    io: AgentIo,
}

impl SimAgent {
    /// Starts an agent from its state folder. The controller has no saved state.
    pub(crate) fn start(mode: AgentMode, env: &mut Environment) -> Self {
        let checkpoint = match &env.disk.checkpoint {
            Some(checkpoint) if mode != AgentMode::Agentless => checkpoint.clone(),
            _ => Checkpoint::default(),
        };
        let saved_view = checkpoint.state.view(NODE_NAME);
        let history = env.disk.history.clone();
        let mut governor = Governor::new(mode, env.time.clock(), checkpoint.state, history);
        if let Some(view) = saved_view {
            governor.set_view(view.into());
        }

        env.disk.is_wiped = false;
        env.checks.known_plan = checkpoint.plan;
        env.checks.last.grace_began = env.time.now;

        Self {
            mode,
            has_crashed: false,
            governor,
            watch: SimWatch::default(),
            io: AgentIo::default(),
        }
    }

    /// Whether the ratio rests on a day of history or more.
    pub(crate) fn predicts_from_history(&self) -> bool {
        let amplification = self.governor.status().amplification;
        let prediction = amplification.and_then(|breakdown| breakdown.predicted.cpu);
        prediction.is_some_and(|prediction| prediction.is_from_history())
    }

    /// When the Governor's next turn is due, or a view or a request arrives before that.
    pub(crate) fn next_step_at(&self) -> Moment {
        let arrivals = [
            self.watch.next_arrival(),
            self.io.node_writer.next_arrival(),
            self.io.evictor.next_arrival(),
        ];
        arrivals
            .into_iter()
            .flatten()
            .fold(self.governor.next_turn_at(), Moment::min)
    }

    /// Does everything that is due.
    pub(crate) fn step(&mut self, env: &mut Environment) -> Result<()> {
        while let Some(reply) = self.io.evictor.deliver_next(env) {
            self.governor
                .on_eviction_outcome(reply.cause, reply.outcome, env.time.clock());
        }
        if let Some(grant) = self.io.evictor.deliver_reservation(env) {
            self.drive(env, |governor, driver| governor.on_grant(grant, driver))?;
            if self.has_crashed {
                return Ok(());
            }
        }

        // An agent that has yet to hear of the node's real size is given time, as for a new plan.
        let known_size = self.governor.view().map(|view| view.node.real);
        if known_size != Some(env.cluster.node.real) {
            env.checks.last.grace_began = env.time.now;
        }

        let turn_is_due = self.governor.next_turn_at() <= env.time.now;
        let has_new_view = self.receive_view(env);
        if turn_is_due || has_new_view || env.kernel.cpu_band_crossing.is_some() {
            self.run_turn(env)?;
        }

        self.io.node_writer.step(env)?;
        self.watch.send_changes(self.mode, env);
        Ok(())
    }

    /// Hands the Governor a view that has arrived, and returns whether there was one.
    fn receive_view(&mut self, env: &mut Environment) -> bool {
        let Some(delivery) = self.watch.take_arrived(env.time.now) else {
            return false;
        };

        if delivery.plan != env.checks.known_plan {
            env.checks.known_plan = delivery.plan;
            env.checks.last.grace_began = env.time.now;
        }
        self.governor.set_view(delivery.view);
        true
    }

    fn run_turn(&mut self, env: &mut Environment) -> Result<()> {
        self.drive(env, |governor, driver| {
            if governor.run_turn(driver).status_is_due {
                driver.report(|| governor.status().reasons);
            }
        })?;
        env.kernel.cpu_band_crossing = None;
        Ok(())
    }

    /// Sends the agent SIGTERM, and checks that it leaves the cgroups clean.
    pub(crate) fn stop(&mut self, env: &mut Environment) -> Result<()> {
        self.drive(env, |governor, driver| governor.stop(driver))?;
        env.kernel.cpu_band_crossing = None;

        let could_clean_up = self.io.has_found_cgroups && !self.has_crashed;
        ensure!(
            env.cgroups_are_clean() || !could_clean_up,
            "promise 7: the quota, the idle class or a burst outlasts SIGTERM"
        );
        Ok(())
    }

    /// Ends the process. An eviction that it has asked for may still happen.
    pub(crate) fn exit(self, env: &mut Environment) {
        self.io.evictor.deliver_all(env);
    }

    /// Lets the Governor act on the world, until it has finished, has crashed or has failed a
    /// check.
    fn drive(
        &mut self,
        env: &mut Environment,
        act: impl FnOnce(&mut Governor, &mut SimDriver),
    ) -> Result<()> {
        let mut driver = SimDriver {
            env,
            mode: self.mode,
            io: &mut self.io,
            interruption: None,
        };
        act(&mut self.governor, &mut driver);

        match driver.interruption {
            Some(Interruption::FailedCheck(error)) => return Err(error),
            Some(Interruption::Crash) => self.has_crashed = true,
            None => {}
        }
        Ok(())
    }
}
