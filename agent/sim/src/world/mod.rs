//! One run of the simulator, in three phases.
//!
//! While the world is *busy*, tenants act and faults strike. It then stands *still*, so that the
//! agent must come to rest too. At last the node is *released*, and the agent must leave no trace.

mod faults;
mod resize_race;

use std::time::Duration;

use anyhow::Result;
use plimsoll_core::{decide::AgentMode, model::Moment};

use crate::{
    agent::SimAgent,
    budget::SimBudget,
    checks::Checks,
    environment::Environment,
    hardware::Hardware,
    kernel::SimKernel,
    plan::PolicyPlan,
    tenants::{self, Tenants},
    timeline::Timeline,
};

const SECOND: Duration = Duration::from_secs(1);
const STILL_TIME: Duration = Duration::from_mins(20);
const RELEASE_TIME: Duration = Duration::from_mins(2);
/// The controller takes over a node whose agent has been dead for this long.
const DEAD_AGENT_TIMEOUT_SECONDS: f64 = 300.0;
/// The share of worlds whose cluster has an eviction budget.
const BUDGET_CHANCE: f64 = 0.8;
/// A wake-up is never on the dot.
const WAKE_UP_LATENCY: Duration = Duration::from_micros(70);
/// Requests that a flaky API server has delayed may hold the agent up for this long afterwards.
const FLAKY_AFTERMATH: Duration = Duration::from_secs(20);

/// A node with its agent, its tenants and its faults, all decided by a seed.
pub(crate) struct SimWorld {
    pub env: Environment,
    pub tenants: Tenants,
    /// The node's agent, or the controller in its place.
    agent: Option<SimAgent>,
    agent_restarts_at: Moment,
    /// The chance of a fault in each busy second.
    fault_chance: f64,
    /// When the ratio changes next, in a world of `resize_race`.
    next_ratio_flip: Option<Moment>,
    /// The agent predicted from history at the end of the busy phase.
    pub has_predicted: bool,
}

impl SimWorld {
    pub(crate) fn new(seed: u64) -> Self {
        let mut time = Timeline::new(seed);
        let kernel = SimKernel::new(Hardware::random(&mut time));
        let mut plan = PolicyPlan::random(&mut time);
        let mut tenants = Tenants::random(&mut time);
        let mut fault_chance = time.one_of([0.0, 0.003, 0.02, 0.05]);
        let has_budget = time.chance(BUDGET_CHANCE);
        let budget = has_budget.then(|| SimBudget::random(seed, &mut time));

        // A bind races a change of size too seldom in other worlds, so every tenth has little else.
        let mut next_ratio_flip = None;
        if seed % 10 == 5 {
            next_ratio_flip = Some(time.now);
            plan = PolicyPlan::default();
            tenants = Tenants::steady_stream();
            fault_chance = 0.0;
        }

        Self {
            agent_restarts_at: time.now,
            env: Environment::new(time, kernel, plan, budget),
            tenants,
            agent: None,
            fault_chance,
            next_ratio_flip,
            has_predicted: false,
        }
    }

    /// Whether one dynamic ratio stays in force, so that the agent gathers history.
    #[cfg(test)]
    pub(crate) fn gathers_history(&self) -> bool {
        let amplification = self.env.cluster.plan.enforced().amplification;
        self.fault_chance == 0.0
            && amplification.is_some_and(|policy| policy.dynamic && policy.ratio.cpu > 1.0)
    }

    /// Runs all three phases, or until a check fails.
    pub(crate) fn run(&mut self, busy_time: Duration) -> Result<()> {
        for _ in 0..busy_time.as_secs() {
            self.env.checks.loads.begin_second();
            self.disturb()?;
            self.run_second()?;
        }
        self.has_predicted = self
            .agent
            .as_ref()
            .is_some_and(SimAgent::predicts_from_history);

        self.stand_still();
        self.run_undisturbed(STILL_TIME)?;

        self.release_node();
        self.run_undisturbed(RELEASE_TIME)?;
        self.env.check_release_left_nothing()?;

        if let Some(budget) = &self.env.budget {
            budget.check_was_kept()?;
        }
        Ok(())
    }

    /// Lets the tenants, the other nodes and the faults act at the start of a busy second.
    fn disturb(&mut self) -> Result<()> {
        let env = &mut self.env;
        if !env.cluster.is_down(env.time.now) {
            self.tenants
                .act(&mut env.time, &mut env.kernel, &mut env.cluster);
            if let Some(budget) = &mut env.budget {
                budget.let_others_compete(&mut env.time);
            }
        }
        if env.time.chance(self.fault_chance) {
            self.inject_fault()?;
        }
        if self
            .next_ratio_flip
            .is_some_and(|at| at <= self.env.time.now)
        {
            self.next_ratio_flip = Some(resize_race::flip_ratio(&mut self.env));
        }
        Ok(())
    }

    /// Keeps every pod that is not yet terminating, and ends any contention or pause.
    fn stand_still(&mut self) {
        let env = &mut self.env;
        env.time.log("the world stands still");

        for running in &mut env.kernel.pods {
            if !running.is_terminating() {
                running.exits_at = None;
            }
        }
        env.kernel.is_contended = false;
        env.kernel.update_totals();

        env.cluster.plan.paused = false;
        env.cluster.apply_plan(env.time.now);
    }

    fn release_node(&mut self) {
        self.remove_other_agent();

        let env = &mut self.env;
        env.time.log("the node is released, and its pods leave");
        env.kernel
            .pods
            .retain(|running| running.pod.daemon_set.is_some());
        env.kernel.update_totals();

        env.cluster.plan.released = true;
        env.cluster.apply_plan(env.time.now);
    }

    fn run_undisturbed(&mut self, duration: Duration) -> Result<()> {
        for _ in 0..duration.as_secs() {
            self.env.checks.loads.begin_second();
            self.run_second()?;
        }
        Ok(())
    }

    fn run_second(&mut self) -> Result<()> {
        self.reconcile_agent();
        let end = self.env.time.now + SECOND;
        while self.env.time.now < end {
            self.step(end)?;
        }

        let env = &mut self.env;
        env.check(Checks::after_second)?;
        let pod_has_changed = env
            .pod_cgroups
            .advance_one_second(&env.time, &mut env.kernel)?;
        if pod_has_changed {
            env.cluster.watch_version += 1;
        }
        env.check(Checks::check_pod_features)
    }

    /// Advances to the next thing that happens, but not past the `end` of the second.
    fn step(&mut self, end: Moment) -> Result<()> {
        self.env.check(Checks::after_step)?;

        let deadline = self.next_wake_up(end);
        self.env.time.now = self.env.kernel.run_until(deadline);
        self.record_conditions();
        self.step_pods()?;

        if let Some(agent) = &mut self.agent {
            agent.step(&mut self.env)?;
            if agent.has_crashed {
                self.end_agent("the agent crashes");
            }
        }
        Ok(())
    }

    fn next_wake_up(&self, end: Moment) -> Moment {
        let due = [
            self.env.kernel.totals.next_change,
            self.env.cluster.next_bind_at(),
            self.agent.as_ref().map(SimAgent::next_step_at),
        ];
        let wake_ups = due.into_iter().flatten().map(|at| at + WAKE_UP_LATENCY);
        wake_ups.fold(end, Moment::min).max(self.env.time.now)
    }

    /// Ends and starts the pods that are due, and lets the kernel deal with a lack of memory.
    fn step_pods(&mut self) -> Result<()> {
        let env = &mut self.env;
        if env
            .kernel
            .totals
            .next_change
            .is_some_and(|at| at <= env.time.now)
        {
            tenants::expire(&mut env.time, &mut env.kernel, &mut env.cluster);
        }
        env.cluster.land_binds(&mut env.time, &mut env.kernel)?;
        env.checks.loads.observe(&env.kernel);

        while let Some(killed) = env.kernel.swap_or_kill() {
            env.time
                .log(format!("the kernel kills {}", killed.pod.name));
            env.check(|checks, world| checks.on_oom_kill(world, &killed))?;
        }
        Ok(())
    }

    /// Tells the checks what stands in the agent's way at this moment.
    fn record_conditions(&mut self) {
        let is_alive = self.agent_mode() == Some(AgentMode::Live);
        let env = &mut self.env;
        let now = env.time.now;
        let faults = &env.faults;
        let has_readings =
            is_alive && now >= faults.unreadable_until && now >= faults.cgroups_gone_until;

        let last = &mut env.checks.last;
        if is_alive {
            last.alive = now;
        }
        if has_readings {
            last.had_readings = now;
        }
        if !has_readings || now < faults.records_lost_until {
            last.impaired = now;
        }
        if env.cluster.is_down(now) || now < env.cluster.flaky_until + FLAKY_AFTERMATH {
            last.disconnected = now;
        }
        if env.kernel.is_contended {
            last.contended = now;
        }
    }

    fn agent_mode(&self) -> Option<AgentMode> {
        self.agent.as_ref().map(|agent| agent.mode)
    }

    /// Restarts the agent when that is due, or has the controller stand in for one that is long
    /// dead.
    fn reconcile_agent(&mut self) {
        let env = &self.env;
        let is_long_dead =
            env.time.seconds_since(env.checks.last.alive) > DEAD_AGENT_TIMEOUT_SECONDS;
        let wanted = if env.time.now >= self.agent_restarts_at {
            Some(AgentMode::Live)
        } else if is_long_dead && !env.cluster.plan.has_other_agent {
            Some(AgentMode::Agentless)
        } else {
            None
        };

        if wanted != self.agent_mode() {
            self.env.time.log(format!("the node's agent is {wanted:?}"));
            self.agent = wanted.map(|mode| SimAgent::start(mode, &mut self.env));
        }
    }

    /// Ends the agent's process, and draws the time of its restart.
    fn end_agent(&mut self, log_entry: &str) {
        let env = &mut self.env;
        env.time.log(log_entry);
        if let Some(agent) = self.agent.take() {
            agent.exit(env);
        }
        env.kernel.wake_up_band = plimsoll_common::Band::default();

        let downtime = env.time.one_of([1.0, 1.0, 10.0, 10.0, 60.0, 500.0]);
        self.agent_restarts_at = env.time.random_moment_in(downtime..=downtime);
    }
}
