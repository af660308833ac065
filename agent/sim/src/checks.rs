//! The seven promises, and that the agent does its job. They read the world, and never the Governor.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use anyhow::{Context, Result, ensure};

use super::{
    cluster::Cluster,
    guards::Guards,
    hardware::MIB,
    kernel::{Kernel, Process, Totals},
    plan::{HIGH_WATERMARK, LOW_WATERMARK, Plan},
    sums,
    timeline::Timeline,
    truth::{Second, Truth, cpu_load},
    writer::Eviction,
};
use plimsoll_core::{
    decide::{
        DesiredSize, Event, EventReason, EvictionCause, EvictionOrder, Explanations, NodeUpdate,
    },
    model::{Amount, Millicores, Moment, Pod, Resource, Resources, Taint},
};

/// What a check may look at.
#[derive(Clone, Copy)]
pub(crate) struct Scene<'a> {
    pub time: &'a Timeline,
    pub kernel: &'a Kernel,
    pub cluster: &'a Cluster,
}

/// When each thing last happened.
#[derive(Default)]
pub(crate) struct Last {
    /// The agent was dead or lacked readings.
    pub impaired: Moment,
    /// It had its readings.
    pub sighted: Moment,
    /// The API server was away or flaky.
    pub cut_off: Moment,
    pub alive: Moment,
    pub contended: Moment,
    pub clock_jump: Moment,
    /// The agent heard of a new plan.
    pub replanned: Moment,
    online_change: Moment,
    any_change: Moment,
    /// There was no CPU overload that an eviction could relieve.
    relieved: Moment,
    /// The quota was not under its budget, as it is while overuse is paid back.
    quota_whole: Moment,
    system_pod_spared: Moment,
    /// Nothing held best-effort pods back.
    unthrottled: Moment,
}

#[derive(Default)]
pub(crate) struct Checks {
    /// As the agent has last been told it.
    pub plan: Plan,
    pub last: Last,
    pub truth: Truth,
    /// Those that another project's agent has set.
    pub foreign_taints: BTreeSet<Taint>,
    totals: Totals,
    orders: BTreeMap<EvictionCause, Vec<Moment>>,
    /// The evictions that really happened.
    evictions: BTreeMap<EvictionCause, Vec<Moment>>,
    guards: Guards,
    /// The node has no batch pods, so its offer follows a change only half an hour later.
    offer_rests: bool,
    /// What the journal has last said.
    told_taints: BTreeSet<Taint>,
    told: BTreeMap<&'static str, String>,
}

fn may_evict(pod: &Pod, cause: EvictionCause, plan: Plan) -> bool {
    let in_scope = match cause {
        EvictionCause::Watermark => {
            pod.volcano_best_effort && plan.colocate.is_some_and(|it| it.volcano)
        }
        _ => plan
            .evict
            .is_some_and(|it| it.any_pod || pod.declared_evictable),
    };
    let is_system = pod.daemon_set.is_some() || pod.mirror || pod.critical;
    let keeps_its_data = pod.has_local_data && cause != EvictionCause::MemoryPressure;
    in_scope && !plan.paused && !is_system && pod.do_not_evict.is_none() && !keeps_its_data
}

/// How many of these moments lie in the last seconds.
fn count_within(moments: Option<&Vec<Moment>>, time: &Timeline, seconds: f64) -> usize {
    moments
        .into_iter()
        .flatten()
        .filter(|at| time.seconds_since(**at) < seconds)
        .count()
}

/// The lower of the default stop lines, in percent.
const DEFAULT_STOP_LINE: u32 = 85;

impl Checks {
    /// How long the agent has been working, and under one plan.
    fn working(&self, time: &Timeline) -> f64 {
        time.seconds_since(self.last.impaired.max(self.last.replanned))
    }

    /// The same, with the API server too.
    pub(crate) fn connected(&self, time: &Timeline) -> f64 {
        self.working(time)
            .min(time.seconds_since(self.last.cut_off))
    }

    fn orders_within(&self, time: &Timeline, cause: EvictionCause, seconds: f64) -> usize {
        count_within(self.orders.get(&cause), time, seconds)
    }

    fn evictions_within(&self, time: &Timeline, cause: EvictionCause, seconds: f64) -> usize {
        count_within(self.evictions.get(&cause), time, seconds)
    }

    /// Whether a rule's circuit breaker may be open. Requests that evicted nothing do not count.
    fn may_have_halted(&self, time: &Timeline, cause: EvictionCause) -> bool {
        self.evictions_within(time, cause, 7200.0) >= 3
    }

    /// What the node may be tainted and evicted by.
    fn guarding(&self) -> Plan {
        self.guards.with_kept(self.plan.live())
    }

    fn cpu(&self, time: &Timeline) -> impl Fn(&Second) -> f64 {
        let throttled = time.seconds_since(self.last.replanned.max(self.last.unthrottled)) > 60.0;
        // A reading may be off by a tick, and by what a write of the quota grants.
        move |it| 1.02 * if throttled { it.online_cpu } else { it.all_cpu }
    }

    pub(crate) fn after_step(
        &mut self,
        Scene {
            time,
            kernel,
            cluster,
        }: Scene,
    ) -> Result<()> {
        self.truth.observe(kernel);
        let (totals, allocatable) = (kernel.totals, cluster.node.status.allocatable);
        if totals != self.totals {
            let before = std::mem::replace(&mut self.totals, totals);
            self.last.any_change = time.now;
            if (before.online_cpu, before.best_effort_demand)
                != (totals.online_cpu, totals.best_effort_demand)
            {
                self.last.online_change = time.now;
            }
        }
        ensure!(
            totals.requests.fits_within(allocatable),
            "promise 1: pods request {}, of {allocatable}",
            totals.requests
        );
        ensure!(
            totals.batch.fits_within(cluster.batch()),
            "promise 1: pods hold batch {}, of {}",
            totals.batch,
            cluster.batch()
        );
        ensure!(
            self.foreign_taints.is_subset(&cluster.node.taints),
            "promise 3: another agent's taint was removed"
        );
        Ok(())
    }

    pub(crate) fn each_second(
        &mut self,
        scene @ Scene {
            time,
            kernel,
            cluster,
        }: Scene,
    ) -> Result<()> {
        self.after_step(scene)?;
        let (plan, connected, node) = (self.plan.live(), self.connected(time), &cluster.node);
        let offers_batch = self.plan.colocate.is_some_and(|it| it.batch);
        self.offer_rests = offers_batch && kernel.totals.batch == Resources::default();

        // With eBPF the latency guard is armed.
        let is_throttled = kernel.quota.is_some() || kernel.idle || kernel.hardware.ebpf;
        if plan.colocate.is_none() || !is_throttled || self.working(time) < 1.0 {
            self.last.unthrottled = time.now;
        }
        // A release leaves the policies in place, and a node that drains may use them.
        let unreleased = Plan {
            released: false,
            amplify: None,
            ..self.plan
        };
        let guards = if self.plan.released {
            unreleased.live()
        } else {
            plan
        };
        let is_overfull = !kernel.totals.requests.fits_within(node.real.allocatable);
        self.guards.observe(time, is_overfull, guards, connected);
        self.quota(scene)?;
        self.overload(scene)?;
        let is_system = |it: &Process| it.is_best_effort() && it.pod.critical;
        if !kernel.idle || connected < 1.0 || !kernel.processes.iter().any(is_system) {
            self.last.system_pod_spared = time.now;
        }
        ensure!(
            time.seconds_since(self.last.system_pod_spared) < 5.0,
            "promise 1: a system pod is in the idle class"
        );
        let own_taints = node.taints != self.foreign_taints;
        ensure!(
            !(plan.paused && own_taints && connected > 9.0),
            "promise 7: {:?} outlasts the pause",
            node.taints
        );

        let is_steady = connected > 200.0 && !plan.paused && !kernel.hardware.exclusive_cores;
        if let Some(amplify) = plan.amplify.filter(|it| is_steady && !it.dynamic) {
            let reached = |each| {
                node.status.allocatable.get(each)
                    >= (amplify.ratio[each] - 0.001) * node.real.allocatable.get(each)
            };
            ensure!(
                Resource::ALL.into_iter().all(reached),
                "promise 4: the node has {} under {amplify:?}",
                node.status.allocatable
            );
        }
        let abandoned = time.seconds_since(self.last.alive) > 450.0
            && time.seconds_since(self.last.cut_off.max(self.last.replanned)) > 150.0;
        // The controller leaves a dead agent's node to another project's agent.
        let is_shared = plan.shared || cluster.plan.shared;
        let has_ended = plan.amplify.is_none() && connected > 150.0;
        if !plan.paused && !cluster.plan.paused && ((abandoned && !is_shared) || has_ended) {
            let most = self.truth.most_requests().max(node.real.allocatable)
                + Resources::from_fn(|each| 0.05 * node.real.allocatable.get(each));
            ensure!(
                node.status.allocatable.fits_within(most),
                "promise 7: with no live policy or no agent, the node keeps {}",
                node.status.allocatable
            );
        }
        Ok(())
    }

    fn quota(
        &mut self,
        Scene {
            time,
            kernel,
            cluster,
        }: Scene,
    ) -> Result<()> {
        let (working, it) = (self.working(time), kernel.hardware);
        let Some(colocate) = self.plan.live().colocate else {
            ensure!(
                working < 2.0 || (kernel.quota, kernel.idle) == (None, false),
                "promise 3: it throttles with no policy"
            );
            return Ok(());
        };
        let steady = working.min(time.seconds_since(self.last.online_change)) > 30.0;
        let Some(percent) = colocate.percent.filter(|_| steady) else {
            return Ok(());
        };
        let (real, online) = (it.allocatable(Resource::Cpu), kernel.totals.online_cpu);
        let overrun = if it.throttles_in_kernel {
            5.0 * it.cpu() * it.tick.as_secs_f64()
        } else {
            0.0
        };
        let budget = (real * f64::from(percent) / 100.0 - online)
            .max(0.05 * real)
            .max(100.0)
            .max(overrun);
        let (quota, leeway) = (
            kernel.quota.map_or(f64::INFINITY, Amount::as_f64),
            0.03 * budget + 0.005 * online,
        );
        let promise = if time.now < cluster.away_until {
            "promise 5"
        } else if cluster.broken[2] {
            "promise 4"
        } else {
            "its job"
        };
        let guarded = time.seconds_since(self.last.contended) < 60.0;
        if guarded || quota >= budget - leeway {
            self.last.quota_whole = time.now;
        }
        let starved = time
            .seconds_since(
                self.last
                    .quota_whole
                    .max(self.last.online_change + Duration::from_secs(30)),
            )
            .min(working - 30.0);
        ensure!(
            quota <= budget + leeway && starved < 5.0,
            "{promise}: the quota is {quota}m, for a budget of {budget:.0}m"
        );
        Ok(())
    }

    fn overload(&mut self, Scene { time, kernel, .. }: Scene) -> Result<()> {
        let plan = self.plan.live();
        let would_help = |it: &Process| {
            may_evict(&it.pod, EvictionCause::CpuPressure, plan)
                && it.pod.termination_deadline.is_none()
                && !it.is_best_effort()
                && it.cpu > 260.0
        };
        // A node that drains leaves best-effort use out of the load, as a throttled one does.
        let may_be_draining = !plan.amplifies() && self.guards.is_overcommitted(plan);
        let with_best_effort = self.last.unthrottled == time.now && !may_be_draining;
        let overloaded = plan
            .evict
            .filter(|it| cpu_load(kernel, with_best_effort) > it.cpu_bound + 0.02);
        let Some(evict) = overloaded.filter(|_| kernel.processes.iter().any(would_help)) else {
            self.last.relieved = time.now;
            return Ok(());
        };
        let (patience, waited) = (
            evict.cooldown + 90.0,
            self.connected(time)
                .min(time.seconds_since(self.last.relieved)),
        );
        let tried = EvictionCause::PRESSURES
            .iter()
            .any(|cause| self.orders_within(time, *cause, patience) > 0);
        let may_have_halted = self.may_have_halted(time, EvictionCause::CpuPressure);
        ensure!(
            waited < patience || tried || may_have_halted,
            "its job: the CPU has been overloaded for {waited:.0} s"
        );
        Ok(())
    }

    pub(crate) fn oom_kill(
        &self,
        Scene { time, kernel, .. }: Scene,
        killed: &Process,
    ) -> Result<()> {
        // A leak looks like a warm-up until it is past its request.
        let leakers = kernel
            .processes
            .iter()
            .filter(|it| it.growth > 0.0)
            .chain([killed]);
        let seen = leakers.map(|it| {
            it.leaking_since
                .map_or(0.0, |since| time.seconds_since(since))
        });
        let seen = seen.fold(self.connected(time), f64::min);
        // A request that fails is repeated after the cooldown, and a victim is waited for.
        let tried = self.orders_within(time, EvictionCause::MemoryPressure, 15.0) > 0
            || self.evictions_within(time, EvictionCause::MemoryPressure, 15.0) > 0;
        let large = (0.005 * kernel.hardware.allocatable(Resource::Memory)).min(256.0 * MIB);
        let was_about_to_go = |it: &Process| {
            let soon = time.clock().wall + Duration::from_secs(10);
            it.pod.termination_deadline.is_some_and(|end| end <= soon) && it.memory >= large
        };
        let excused = tried
            // Only the kernel programs show a node that is full and goes on into swap.
            || (!kernel.hardware.ebpf && kernel.hardware.swap > 0.0)
            || self.may_have_halted(time, EvictionCause::MemoryPressure)
            || killed.pod.termination_deadline.is_some()
            || kernel.processes.iter().any(was_about_to_go)
            || self.leak_is_protected(kernel)
            || !may_evict(&killed.pod, EvictionCause::MemoryPressure, self.plan.live());
        ensure!(
            seen < 15.0 || excused,
            "its job: {} leaked for {seen:.0} s, until the kernel killed it",
            killed.pod.name
        );
        Ok(())
    }

    /// Whether a pod that may not be evicted grows past its request, so that others are spared.
    fn leak_is_protected(&self, kernel: &Kernel) -> bool {
        let may_go = |it: &Process| {
            it.pod.termination_deadline.is_none()
                && may_evict(&it.pod, EvictionCause::MemoryPressure, self.plan.live())
        };
        kernel
            .processes
            .iter()
            .any(|it| it.leaking_since.is_some() && !may_go(it))
    }

    /// No pod that keeps to its request is offered up for another's leak.
    fn spares_bystanders(
        &self,
        Scene { time, kernel, .. }: Scene,
        order: &EvictionOrder,
    ) -> Result<()> {
        let is_plain_leak = |it: &&Process| {
            it.leaking_since
                .is_some_and(|since| time.seconds_since(since) > 15.0)
        };
        let Some(leak) = kernel.processes.iter().find(is_plain_leak) else {
            return Ok(());
        };
        if self.connected(time) < 45.0 || kernel.hardware.swap > 0.0 {
            return Ok(());
        }

        let is_candidate = |it: &&Process| order.candidates.iter().any(|c| c.pod.uid == it.pod.uid);
        for candidate in kernel.processes.iter().filter(is_candidate) {
            ensure!(
                candidate.pod.is_batch() || candidate.memory > candidate.memory_request(),
                "its job: {} keeps to its request, and would go for the leak of {}",
                candidate.pod.name,
                leak.pod.name
            );
        }
        Ok(())
    }

    /// Nothing is written, and nothing is said, once the world has stood still.
    pub(crate) fn activity(&self, time: &Timeline, what: &str) -> Result<()> {
        self.activity_within(if self.offer_rests { 2400.0 } else { 900.0 }, time, what)
    }

    fn activity_within(&self, seconds: f64, time: &Timeline, what: &str) -> Result<()> {
        let still = self.connected(time).min(
            time.seconds_since(
                self.last
                    .any_change
                    .max(self.last.contended)
                    .max(self.last.clock_jump),
            ),
        );
        ensure!(
            still < seconds,
            "its job: {what} after {still:.0} s in which nothing changed"
        );
        Ok(())
    }

    pub(crate) fn quota_write(
        &self,
        Scene { time, kernel, .. }: Scene,
        quota: Option<Millicores>,
    ) -> Result<()> {
        let rises = kernel
            .quota
            .is_some_and(|before| quota.is_none_or(|quota| quota > before));
        ensure!(
            !rises || time.seconds_since(self.last.sighted) < 1.5,
            "promise 2: the quota rises with no reading"
        );
        self.activity_within(900.0, time, "the quota is written")
    }

    pub(crate) fn note(&mut self, time: &Timeline, note: &Event) -> Result<()> {
        note.message
            .split(". ")
            .try_for_each(|part| sums::figure(part).map(drop))
            .context("promise 6")?;
        let taint = note
            .message
            .split([':', ' '])
            .next()
            .and_then(Taint::from_key);
        match (note.reason, taint) {
            // These are reminders.
            (EventReason::NothingToEvict | EventReason::Evict, _) => return Ok(()),
            _ if note.observed => {}
            (EventReason::Taint, Some(taint)) => drop(self.told_taints.insert(taint)),
            (EventReason::Untaint, Some(taint)) => drop(self.told_taints.remove(&taint)),
            (EventReason::Amplify, _) => drop(self.told.insert("size", note.message.clone())),
            (EventReason::AdvertiseBatch, _) => {
                drop(self.told.insert("batch", note.message.clone()))
            }
            _ => {}
        }
        self.activity(time, "a note is made")
    }

    /// What `explain` would print.
    pub(crate) fn reasons(
        &self,
        Scene { time, kernel, .. }: Scene,
        reasons: &Explanations,
    ) -> Result<()> {
        reasons
            .size
            .iter()
            .chain(&reasons.batch)
            .try_for_each(|it| sums::figure(it).map(drop))
            .context("promise 6")?;
        let quota = reasons
            .quota
            .as_deref()
            .map_or(Ok(None), sums::figure)
            .context("promise 6")?;
        let in_force = self.plan.live().colocate.is_some() && self.working(time) > 2.0;
        ensure!(
            !in_force || quota == kernel.quota.map(Amount::as_f64),
            "promise 6: the quota is {:?}, and explained as {:?}",
            kernel.quota,
            reasons.quota
        );
        Ok(())
    }

    pub(crate) fn intent(
        &self,
        scene @ Scene { time, .. }: Scene,
        NodeUpdate {
            node,
            intent,
            claimed,
        }: &NodeUpdate,
    ) -> Result<()> {
        let (plan, blind) = (self.plan.live(), time.seconds_since(self.last.sighted));
        for taint in &intent.taints {
            ensure!(
                self.told_taints.contains(taint),
                "promise 6: {taint:?} is set with no note"
            );
            ensure!(
                time.seconds_since(self.last.replanned) < 6.0 || self.has_cause(scene, *taint),
                "its job: a healthy node is tainted with {taint:?}"
            );
        }
        let mut cleared = node
            .taints
            .iter()
            .filter(|it| claimed.contains(it) && !intent.taints.contains(it));
        ensure!(
            !cleared.any(|it| self.told_taints.contains(it)),
            "promise 6: a taint is cleared with no note"
        );
        let is_told = |what, part: &str| self.told.get(what).is_some_and(|it| it.contains(part));
        if let DesiredSize::Amplified(to) = &intent.size {
            let size = to.size.allocatable;
            ensure!(
                is_told("size", &size.to_string()),
                "promise 6: the size becomes {size} with no note"
            );
            let most = node
                .published()
                .allocatable
                .max(node.real.allocatable)
                .max(self.truth.most_requests());
            let holds_still =
                plan.amplify.is_some_and(|it| it.dynamic) && !node.has_static_cpu_manager();
            ensure!(
                blind < 6.0 || !holds_still || size.fits_within(most),
                "promise 2: the size rises to {size} with no reading"
            );
        }
        if let Some(offer) = intent.batch.filter(|_| intent.batch != node.batch) {
            let parts = [
                offer.cpu.map(|it| format!("cpu offer {it}m")),
                offer
                    .memory
                    .map(|it| format!("memory offer {}Mi", (it as f64 / MIB).floor())),
            ];
            ensure!(
                parts.iter().flatten().all(|it| is_told("batch", it)),
                "promise 6: {offer:?} is offered with no note"
            );
        }
        Ok(())
    }

    fn has_cause(&self, Scene { time, kernel, .. }: Scene, taint: Taint) -> bool {
        let (plan, cpu, truth) = (self.guarding(), self.cpu(time), &self.truth);
        let has_defaults = self.guards.is_overcommitted(plan);
        match (taint, plan.evict) {
            // No world has a BalancePolicy.
            (Taint::Busy, _) => false,
            (Taint::Load, _) => {
                let lines = plan
                    .stop_line
                    .into_iter()
                    .chain(has_defaults.then_some(DEFAULT_STOP_LINE));
                let line = lines
                    .min()
                    .map_or(f64::INFINITY, |percent| 0.009 * f64::from(percent));
                let is_past = truth.count(30, |it| cpu(it).max(it.memory * 1.02) >= line) > 0;
                // Exclusive cores are not amplified, and a dynamic ratio may be anything.
                let fixed = plan
                    .amplify
                    .filter(|it| !it.dynamic && !kernel.hardware.exclusive_cores);
                let least = Resources::from_fn(|each| {
                    kernel.hardware.allocatable(each) * fixed.map_or(1.0, |it| it.ratio[each])
                });
                let is_overfull = !kernel.totals.requests.fits_within(least);
                is_past || is_overfull || self.activity(time, "").is_ok()
            }
            (Taint::OfflineEvicting, _) => {
                let is_high =
                    truth.count(15, |it| cpu(it).max(it.memory * 1.02) > LOW_WATERMARK) > 0;
                plan.colocate.is_some_and(|it| it.volcano) && (is_high || self.working(time) < 15.0)
            }
            (Taint::MemoryPressure, None) if has_defaults => {
                truth.count(70, |it| it.memory_is_short) > 0
            }
            (_, None) => false,
            (Taint::CpuPressure, Some(evict)) => {
                truth.count(60, |it| cpu(it) >= evict.cpu_bound) >= 4
            }
            (Taint::MemoryPressure, _) => truth.count(70, |it| it.memory_is_short) > 0,
            (Taint::NumaPressure, _) => truth.count(70, |it| it.numa_is_short) > 0,
        }
    }

    pub(crate) fn order(
        &mut self,
        scene @ Scene { time, .. }: Scene,
        order @ EvictionOrder {
            cause,
            candidates,
            reason,
            ..
        }: &EvictionOrder,
    ) -> Result<()> {
        let (plan, name) = (self.guarding(), cause.name());
        if *cause == EvictionCause::MemoryPressure {
            self.spares_bystanders(scene, order)?;
        }
        ensure!(
            time.seconds_since(self.last.sighted) < 1.5,
            "promise 2: it evicts for {name} with no reading"
        );
        for pod in candidates.iter().map(|it| &it.pod) {
            ensure!(
                may_evict(pod, *cause, plan),
                "promise 3: policy does not let {} be evicted for {name}",
                pod.name
            );
        }
        let is_due = match (cause, plan.evict) {
            (EvictionCause::CpuPressure, Some(evict)) => {
                // After a restart only the wall clock can tell how long ago that was.
                let last = self
                    .evictions
                    .get(cause)
                    .and_then(|all| all.last().copied());
                let earlier = last.filter(|at| *at > self.last.clock_jump);
                let since = earlier.map_or(f64::INFINITY, |at| time.seconds_since(at));
                ensure!(
                    since >= evict.cooldown - 10.0,
                    "promise 3: it evicts {since:.0} s into its cooldown"
                );
                let cpu = self.cpu(time);
                self.truth.count(60, |it| cpu(it) >= evict.cpu_bound) >= 8
            }
            (EvictionCause::MemoryPressure, _) => self.truth.count(5, |it| it.memory_is_short) > 0,
            (EvictionCause::NumaPressure, _) => self.truth.count(12, |it| it.numa_is_short) > 1,
            _ => {
                let cpu = self.cpu(time);
                self.truth
                    .count(35, |it| cpu(it).max(it.memory * 1.02) >= HIGH_WATERMARK)
                    >= 6
            }
        };
        ensure!(
            is_due,
            "its job: a healthy node loses a pod for {name}: {reason}"
        );
        self.ordered(time, *cause);
        Ok(())
    }

    pub(crate) fn ordered(&mut self, time: &Timeline, cause: EvictionCause) {
        self.orders.entry(cause).or_default().push(time.now);
    }

    pub(crate) fn evicted(&mut self, time: &Timeline, eviction: &Eviction) {
        if eviction.happened {
            self.evictions
                .entry(eviction.cause)
                .or_default()
                .push(time.now);
        }
    }

    pub(crate) fn order_count(&self) -> usize {
        self.orders.values().map(Vec::len).sum()
    }
}
