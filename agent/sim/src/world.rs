//! One run: a busy time, a still one, and the release.

use std::{sync::Arc, time::Duration};

use anyhow::{Result, ensure};
use jiff::SignedDuration;

use super::{
    agent::Agent,
    cluster::Cluster,
    hardware::Hardware,
    kernel::{Kernel, Process},
    plan::{Amplify, Plan},
    surroundings::Surroundings,
    tenants::{self, Tenants},
    timeline::Timeline,
};
use plimsoll_core::{
    decide::AgentMode,
    model::{Moment, PerResource, Pod, PodUid, SharedTaints, Taint},
};

const SECOND: Duration = Duration::from_secs(1);
const STILL: Duration = Duration::from_secs(1200);
const RELEASE: Duration = Duration::from_secs(120);
/// As the controller waits for a dead agent.
const PATIENCE_SECONDS: f64 = 300.0;

pub(crate) struct World {
    pub around: Surroundings,
    pub tenants: Tenants,
    /// Or the controller in its place.
    agent: Option<Agent>,
    restart_at: Moment,
    /// The chance of a mishap in each second.
    mishaps: f64,
    /// In a world of resizes, when the ratio changes next.
    resize_at: Option<Moment>,
    /// Whether the agent predicted from history at the end of the busy time.
    pub has_predicted: bool,
}

impl World {
    pub(crate) fn new(seed: u64) -> Self {
        let (mut time, mut plan) = (Timeline::new(seed), Plan::default());
        let kernel = Kernel::new(Hardware::pick(&mut time));
        (0..4).for_each(|index| plan.edit(index, &mut time));
        let mut tenants = Tenants::pick(&mut time);
        let mut mishaps = time.one_of([0.0, 0.003, 0.02, 0.05]);

        // A bind races a change of size too seldom in other worlds, so every tenth has little else.
        let resize_at = (seed % 10 == 5).then_some(time.now);
        if resize_at.is_some() {
            plan = Plan::default();
            tenants = Tenants::queueing();
            mishaps = 0.0;
        }

        let (cluster, restart_at) = (Cluster::new(&kernel, plan, time.now), time.now);
        let (pods, disk, faults, checks) = Default::default();
        Self {
            around: Surroundings {
                time,
                kernel,
                pods,
                cluster,
                disk,
                faults,
                checks,
            },
            tenants,
            agent: None,
            restart_at,
            mishaps,
            resize_at,
            has_predicted: false,
        }
    }

    /// Whether one dynamic ratio stays in force, so that the agent gathers history.
    #[cfg(test)]
    pub(crate) fn gathers_history(&self) -> bool {
        let amplify = self.around.cluster.plan.live().amplify;
        self.mishaps == 0.0 && amplify.is_some_and(|it| it.dynamic && it.ratio.cpu > 1.0)
    }

    pub(crate) fn run(&mut self, busy: Duration) -> Result<()> {
        self.live(busy, true)?;
        self.has_predicted = self.agent.as_ref().is_some_and(Agent::predicts);
        let Surroundings {
            time,
            kernel,
            cluster,
            ..
        } = &mut self.around;
        time.log("the world stands still");
        kernel
            .processes
            .iter_mut()
            .filter(|it| it.pod.termination_deadline.is_none())
            .for_each(|it| it.ends_at = None);
        (kernel.contended, cluster.plan.paused) = (false, false);
        kernel.recount();
        cluster.apply_plan(time.now);
        self.live(STILL, false)?;
        self.release()
    }

    fn release(&mut self) -> Result<()> {
        self.share(false);
        let Surroundings {
            time,
            kernel,
            cluster,
            ..
        } = &mut self.around;
        time.log("the node is released, and its pods leave");
        kernel.processes.retain(|it| it.pod.daemon_set.is_some());
        kernel.recount();
        cluster.plan.released = true;
        cluster.apply_plan(time.now);
        self.live(RELEASE, false)?;
        let Surroundings {
            kernel,
            cluster: Cluster { node, .. },
            disk,
            ..
        } = &self.around;
        let on_node = node.is_managed(SharedTaints::Counted)
            || node.status != node.real
            || node.has_static_cpu_manager();
        ensure!(!on_node, "promise 7: the release leaves {node:?}");
        ensure!(
            (kernel.quota, kernel.idle) == (None, false) && self.around.pods.bursts.is_empty(),
            "promise 7: the release leaves the cgroups set"
        );
        ensure!(
            disk.state.is_none() && disk.history.is_empty(),
            "promise 7: the release leaves files"
        );
        Ok(())
    }

    fn live(&mut self, span: Duration, busy: bool) -> Result<()> {
        for _ in 0..span.as_secs() {
            let Surroundings {
                time,
                kernel,
                cluster,
                checks,
                ..
            } = &mut self.around;
            checks.truth.begin_second();
            if busy && time.now >= cluster.away_until {
                self.tenants.act(time, kernel, cluster);
            }
            if busy && time.chance(self.mishaps) {
                self.mishap()?;
            }
            if busy && self.resize_at.is_some_and(|at| at <= self.around.time.now) {
                self.resize();
            }
            self.keep_agent();
            let end = self.around.time.now + SECOND;
            while self.around.time.now < end {
                self.step(end)?;
            }
            self.around
                .check(|checks, scene| checks.each_second(scene))?;
            let Surroundings {
                time,
                kernel,
                pods,
                cluster,
                checks,
                ..
            } = &mut self.around;
            cluster.version += u64::from(pods.live(time, kernel)?);
            pods.check((time, kernel), checks.plan, checks.connected(time))?;
        }
        Ok(())
    }

    /// Goes on to the next thing that happens.
    fn step(&mut self, end: Moment) -> Result<()> {
        self.around
            .check(|checks, scene| checks.after_step(scene))?;
        let Surroundings {
            time,
            kernel,
            cluster,
            faults,
            checks,
            ..
        } = &mut self.around;
        let due = [
            kernel.totals.next_change,
            cluster.next_bind(),
            self.agent.as_ref().map(Agent::next_step),
        ];
        // A wake-up is never on the dot.
        let until = due
            .into_iter()
            .flatten()
            .map(|at| at + Duration::from_micros(70))
            .fold(end, Moment::min);
        time.now = kernel.run(until.max(time.now));
        let (now, last) = (time.now, &mut checks.last);
        let alive = self
            .agent
            .as_ref()
            .is_some_and(|agent| agent.mode != AgentMode::Agentless);
        let sighted = alive && now >= faults.blind.max(faults.cgroups_gone);
        for (holds, at) in [
            (alive, &mut last.alive),
            (sighted, &mut last.sighted),
            (!sighted || now < faults.stale, &mut last.impaired),
            (
                now < cluster.away_until.max(cluster.flaky_until + 20 * SECOND),
                &mut last.cut_off,
            ),
            (kernel.contended, &mut last.contended),
        ] {
            *at = if holds { now } else { *at };
        }
        if kernel.totals.next_change.is_some_and(|at| at <= now) {
            tenants::expire(time, kernel, cluster);
        }
        cluster.land_binds(time, kernel)?;
        checks.truth.observe(kernel);
        while let Some(killed) = self.around.kernel.reclaim() {
            self.around
                .time
                .log(format!("the kernel kills {}", killed.pod.name));
            self.around
                .check(|checks, scene| checks.oom_kill(scene, &killed))?;
        }
        self.agent
            .iter_mut()
            .try_for_each(|agent| agent.step(&mut self.around))?;
        if self.agent.as_ref().is_some_and(|agent| agent.crashed) {
            self.end_agent("the agent crashes");
        }
        Ok(())
    }

    fn keep_agent(&mut self) {
        let Surroundings {
            time,
            checks,
            cluster,
            ..
        } = &mut self.around;
        let is_due = time.now >= self.restart_at;
        let is_dead =
            time.seconds_since(checks.last.alive) > PATIENCE_SECONDS && !cluster.plan.shared;
        let wanted = if is_due {
            Some(AgentMode::Live)
        } else {
            is_dead.then_some(AgentMode::Agentless)
        };
        if wanted != self.agent.as_ref().map(|agent| agent.mode) {
            time.log(format!("the node's agent is {wanted:?}"));
            self.agent = wanted.map(|mode| Agent::start(mode, &mut self.around));
        }
    }

    fn end_agent(&mut self, how: &str) {
        let Surroundings {
            time,
            kernel,
            cluster,
            checks,
            ..
        } = &mut self.around;
        time.log(how);
        // An eviction that has been asked for may still happen.
        if let Some(Agent { mut writer, .. }) = self.agent.take() {
            writer
                .evicting
                .iter_mut()
                .for_each(|order| order.0 = time.now);
            while let Some(eviction) = writer.evict(time, cluster, kernel) {
                checks.evicted(time, &eviction);
            }
        }
        let seconds = time.one_of([1.0, 1.0, 10.0, 10.0, 60.0, 500.0]);
        (self.restart_at, kernel.band) = (time.later(seconds..=seconds), Default::default());
    }

    /// Raises the ratio of a full node, and lowers it again while the new room is still filling.
    fn resize(&mut self) {
        let Surroundings {
            time,
            kernel,
            cluster,
            ..
        } = &mut self.around;
        let is_high = cluster.plan.amplifies();
        let ratio = PerResource::from_fn(|_| if is_high { 1.0 } else { 2.0 });
        cluster.plan.amplify = Some(Amplify {
            ratio,
            dynamic: false,
        });
        cluster.apply_plan(time.now);
        time.log(format!("the ratio becomes {}", ratio.cpu));

        if is_high {
            // The pods leave after the cut, so that the node is back at its real size in time.
            for process in kernel
                .processes
                .iter_mut()
                .filter(|it| it.pod.daemon_set.is_none())
            {
                process.ends_at = Some(time.later(15.0..=20.0));
            }
            kernel.recount();
        }
        self.resize_at = Some(time.later(if is_high { 110.0..=120.0 } else { 12.0..=22.0 }));
    }

    fn mishap(&mut self) -> Result<()> {
        let Surroundings {
            time,
            kernel,
            cluster,
            faults,
            checks,
            ..
        } = &mut self.around;
        let (seconds, index) = (time.one_of([3.0, 20.0, 90.0, 300.0]), time.below(4));
        let (until, plan, broken) = (time.later(seconds..=seconds), cluster.plan, cluster.broken);
        let is_alive = self
            .agent
            .as_ref()
            .is_some_and(|agent| agent.mode == AgentMode::Live);
        let begin = |what: &str, fault: &mut Moment, time: &mut Timeline| {
            time.log(format!("for {seconds} s, {what}"));
            *fault = until;
        };
        match time.below(20) {
            0 => begin("nothing can be read", &mut faults.blind, time),
            1 => begin("the pods' records are lost", &mut faults.stale, time),
            2 => {
                begin("the cgroups are gone", &mut faults.cgroups_gone, time);
                (kernel.quota, kernel.idle) = (None, false);
            }
            3 | 4 => begin(
                "the agent may crash at any step",
                &mut faults.crashing,
                time,
            ),
            5 => begin("the API server is away", &mut cluster.away_until, time),
            6 => begin("the API server is flaky", &mut cluster.flaky_until, time),
            7 => {
                time.skew =
                    SignedDuration::from_secs(time.one_of([0, 0, 40, -40, 259_200, -259_200]));
                checks.last.clock_jump = time.now;
                time.log(format!("the clock is off by {:#}", time.skew));
            }
            8 => kernel.contended ^= true,
            9 if is_alive => {
                self.agent
                    .iter_mut()
                    .try_for_each(|agent| agent.stop(&mut self.around))?;
                self.end_agent("the agent is stopped");
                return Ok(());
            }
            _ if time.now < cluster.away_until => {}
            10 => cluster.restart_kubelet(time, kernel),
            11 => cluster.plan.paused = time.chance(0.4),
            12 => cluster.plan.released = time.chance(0.2),
            13 => {
                let shared = time.chance(0.3);
                self.share(shared);
                return Ok(());
            }
            14 | 15 => cluster.broken[index] = true,
            _ => {
                cluster.plan.edit(index, time);
                cluster.broken[index] = false;
            }
        }
        if (plan, broken) != (cluster.plan, cluster.broken) {
            time.log(format!("{:?}, broken: {:?}", cluster.plan, cluster.broken));
            cluster.apply_plan(time.now);
        }
        Ok(())
    }

    /// Another project's agent comes or goes. It sets a taint that Plimsoll has never had a use for.
    fn share(&mut self, shared: bool) {
        let Surroundings {
            time,
            kernel,
            cluster,
            checks,
            ..
        } = &mut self.around;
        if shared == cluster.plan.shared {
            return;
        }
        time.log(if shared {
            "another project's agent arrives"
        } else {
            "the other agent leaves"
        });
        let uid = PodUid("other".into());
        let mut pod = Pod {
            cgroup_uid: uid.clone(),
            uid,
            daemon_set: Some("other".into()),
            ..Pod::default()
        };
        pod.is_other_agent = true;
        kernel.processes.retain(|it| !it.pod.is_other_agent);
        kernel.processes.extend(shared.then(|| Process {
            pod: Arc::new(pod),
            ..Process::default()
        }));
        cluster.node.taints = &cluster.node.taints - &std::mem::take(&mut checks.foreign_taints);
        let is_unused = |plan: Plan| plan.colocate.is_none_or(|it| !it.volcano) && !plan.released;
        let is_settled = self.agent.is_some()
            && time.seconds_since(checks.last.replanned.max(checks.last.cut_off)) > 120.0;
        if shared && is_settled && is_unused(cluster.plan) && is_unused(checks.plan) {
            checks.foreign_taints.insert(Taint::OfflineEvicting);
            cluster.node.taints.insert(Taint::OfflineEvicting);
        }
        cluster.plan.shared = shared;
        cluster.apply_plan(time.now);
    }
}
