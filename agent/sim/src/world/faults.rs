//! The faults that strike a busy world, and the operator's changes to its policies.

use std::{mem, sync::Arc};

use anyhow::Result;
use jiff::SignedDuration;
use plimsoll_core::{
    decide::AgentMode,
    model::{Moment, Pod, PodUid, Taint},
};

use super::SimWorld;
use crate::{
    environment::Environment,
    kernel::RunningPod,
    plan::{PlannedPolicy, PolicyPlan},
};

const THREE_DAYS_IN_SECONDS: i64 = 259_200;
/// After this long undisturbed, the agent has cleared any taint that its earlier plan called for.
const TAINTS_CLEARED_SECONDS: f64 = 120.0;

/// Something that can befall a world.
#[derive(Clone, Copy)]
enum Fault {
    Outage(Outage),
    ClockJump,
    ToggleContention,
    StopAgent,
    RestartKubelet,
    ToggleOtherAgent,
    ChangePlan(PlanChange),
}

/// A fault that lasts for a while.
#[derive(Clone, Copy)]
enum Outage {
    Unreadable,
    RecordsLost,
    CgroupsGone,
    CrashProne,
    ApiServerDown,
    ApiServerFlaky,
}

/// A change that the operator makes.
#[derive(Clone, Copy)]
enum PlanChange {
    PauseOrResume,
    ReleaseOrAdopt,
    BreakPolicy,
    EditPolicy,
}

/// The faults to draw from. One that is listed several times is that much more likely.
const FAULTS: [Fault; 20] = [
    Fault::Outage(Outage::Unreadable),
    Fault::Outage(Outage::RecordsLost),
    Fault::Outage(Outage::CgroupsGone),
    Fault::Outage(Outage::CrashProne),
    Fault::Outage(Outage::CrashProne),
    Fault::Outage(Outage::ApiServerDown),
    Fault::Outage(Outage::ApiServerFlaky),
    Fault::ClockJump,
    Fault::ToggleContention,
    Fault::StopAgent,
    Fault::RestartKubelet,
    Fault::ChangePlan(PlanChange::PauseOrResume),
    Fault::ChangePlan(PlanChange::ReleaseOrAdopt),
    Fault::ToggleOtherAgent,
    Fault::ChangePlan(PlanChange::BreakPolicy),
    Fault::ChangePlan(PlanChange::BreakPolicy),
    Fault::ChangePlan(PlanChange::EditPolicy),
    Fault::ChangePlan(PlanChange::EditPolicy),
    Fault::ChangePlan(PlanChange::EditPolicy),
    Fault::ChangePlan(PlanChange::EditPolicy),
];

impl SimWorld {
    /// Draws a fault, and applies it.
    pub(super) fn inject_fault(&mut self) -> Result<()> {
        let agent_is_alive = self.agent_mode() == Some(AgentMode::Live);
        let env = &mut self.env;
        let outage_seconds = env.time.one_of([3.0, 20.0, 90.0, 300.0]);
        let policy = env.time.one_of(PlannedPolicy::ALL);
        let outage_end = env.time.random_moment_in(outage_seconds..=outage_seconds);

        match env.time.one_of(FAULTS) {
            Fault::Outage(outage) => {
                env.time
                    .log(format!("for {outage_seconds} s, {}", outage.description()));
                outage.begin(outage_end, env);
            }
            Fault::ClockJump => jump_clock(env),
            Fault::ToggleContention => env.kernel.is_contended = !env.kernel.is_contended,
            Fault::StopAgent if agent_is_alive => self.stop_agent()?,

            // The remaining faults need the API server.
            _ if env.cluster.is_down(env.time.now) => {}
            Fault::RestartKubelet => env.cluster.restart_kubelet(&mut env.time, &mut env.kernel),
            Fault::ToggleOtherAgent => {
                if env.time.chance(0.3) {
                    self.add_other_agent();
                } else {
                    self.remove_other_agent();
                }
            }
            Fault::ChangePlan(change) => change.apply(policy, env),
            // There is no agent to stop, so a policy is edited instead.
            Fault::StopAgent => PlanChange::EditPolicy.apply(policy, env),
        }
        Ok(())
    }

    fn stop_agent(&mut self) -> Result<()> {
        if let Some(agent) = &mut self.agent {
            agent.stop(&mut self.env)?;
        }
        self.end_agent("the agent is stopped");
        Ok(())
    }

    /// Starts another project's agent. It sets a taint, if Plimsoll has no use for that one.
    fn add_other_agent(&mut self) {
        // A dead agent's state still lists the taints that the controller has since cleared for it.
        // When it is back, it cannot tell another's taint of the same key from its own.
        let state_is_current = self.agent_mode() == Some(AgentMode::Live);

        let env = &mut self.env;
        if env.cluster.plan.has_other_agent {
            return;
        }
        env.time.log("another project's agent arrives");
        env.kernel.pods.push(other_agent_pod());

        let may_touch_taint = |plan: PolicyPlan| plan.has_watermarks() || plan.released;
        // A rule that an overfull node keeps can hold the taint long after its policy has gone.
        let last = &env.checks.last;
        let undisturbed_since = last
            .grace_began
            .max(last.disconnected)
            .max(last.offline_evicting);
        let taint_is_free = state_is_current
            && env.time.seconds_since(undisturbed_since) > TAINTS_CLEARED_SECONDS
            && !may_touch_taint(env.cluster.plan)
            && !may_touch_taint(env.checks.known_plan);
        if taint_is_free {
            env.checks.foreign_taints.insert(Taint::OfflineEvicting);
            env.cluster.node.taints.insert(Taint::OfflineEvicting);
        }

        env.cluster.plan.has_other_agent = true;
        env.cluster.apply_plan(env.time.now);
    }

    /// Removes the other project's agent with its taint, if there is one.
    pub(super) fn remove_other_agent(&mut self) {
        let env = &mut self.env;
        if !env.cluster.plan.has_other_agent {
            return;
        }
        env.time.log("the other agent leaves");
        env.kernel
            .pods
            .retain(|running| !running.pod.is_other_agent);

        for taint in mem::take(&mut env.checks.foreign_taints) {
            env.cluster.node.taints.remove(&taint);
        }
        env.cluster.plan.has_other_agent = false;
        env.cluster.apply_plan(env.time.now);
    }
}

impl Outage {
    fn description(self) -> &'static str {
        match self {
            Self::Unreadable => "nothing can be read",
            Self::RecordsLost => "the pods' records are lost",
            Self::CgroupsGone => "the cgroups are gone",
            Self::CrashProne => "the agent may crash at any step",
            Self::ApiServerDown => "the API server is away",
            Self::ApiServerFlaky => "the API server is flaky",
        }
    }

    fn begin(self, end: Moment, env: &mut Environment) {
        match self {
            Self::Unreadable => env.faults.unreadable_until = end,
            Self::RecordsLost => env.faults.records_lost_until = end,
            Self::CgroupsGone => {
                env.faults.cgroups_gone_until = end;
                env.kernel.clear_throttling();
            }
            Self::CrashProne => env.faults.crash_prone_until = end,
            Self::ApiServerDown => env.cluster.down_until = end,
            Self::ApiServerFlaky => env.cluster.flaky_until = end,
        }
    }
}

impl PlanChange {
    /// Makes the change, to this `policy` if it is about a single one.
    fn apply(self, policy: PlannedPolicy, env: &mut Environment) {
        let cluster = &mut env.cluster;
        let plan_before = cluster.plan;
        let broken_before = cluster.broken.clone();

        match self {
            Self::PauseOrResume => cluster.plan.paused = env.time.chance(0.4),
            Self::ReleaseOrAdopt => cluster.plan.released = env.time.chance(0.2),
            Self::BreakPolicy => {
                cluster.broken.insert(policy);
            }
            Self::EditPolicy => {
                cluster.plan.edit_randomly(policy, &mut env.time);
                cluster.broken.remove(&policy);
            }
        }

        if cluster.plan != plan_before || cluster.broken != broken_before {
            env.time
                .log(format!("{:?}, broken: {:?}", cluster.plan, cluster.broken));
            cluster.apply_plan(env.time.now);
        }
    }
}

fn jump_clock(env: &mut Environment) {
    let seconds = env
        .time
        .one_of([0, 0, 40, -40, THREE_DAYS_IN_SECONDS, -THREE_DAYS_IN_SECONDS]);
    let skew = SignedDuration::from_secs(seconds);

    env.time.clock_skew = skew;
    env.checks.last.clock_jump = env.time.now;
    env.time.log(format!("the clock is off by {skew:#}"));
}

fn other_agent_pod() -> RunningPod {
    let uid = PodUid("other".into());
    let pod = Pod {
        cgroup_uid: uid.clone(),
        uid,
        daemon_set: Some("other".into()),
        is_other_agent: true,
        ..Pod::default()
    };
    RunningPod {
        pod: Arc::new(pod),
        ..RunningPod::default()
    }
}
