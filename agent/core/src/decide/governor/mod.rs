//! The Governor, which makes every decision about one node.
//!
//! The Governor has no clock, socket, file or thread. Its owner calls [`Governor::run_turn`] with a
//! [`Driver`], through which it takes readings and acts. Three terms recur:
//!
//! - A *turn* is one such call. A timer, an alert from the kernel or a new view of the cluster
//!   starts it, and every turn decides the best-effort CPU quota.
//! - A *tick* is a turn that falls due once a second, and takes the regular readings.
//! - A *review* decides the node's size, its taints and an eviction. One ends each *cycle* of five
//!   seconds, and sudden memory pressure starts a partial one in between.

mod cgroups;
pub(crate) mod decisions;
pub(crate) mod driver;
mod effective_policy;
mod evictions;
mod guards;
mod memory;
pub(crate) mod mode;
pub(crate) mod observed;
pub(crate) mod offline;
mod pods;
mod policy_tracker;
mod quota;
pub(crate) mod review;
mod sampler;
pub(crate) mod saved_state;
mod saver;
pub(crate) mod sensors;
mod snapshot;
pub(crate) mod status;
pub(crate) mod steady_state;
mod timer;

use std::{collections::BTreeSet, sync::Arc};

use self::{
    cgroups::CgroupState,
    decisions::Decisions,
    driver::{Action, CgroupLookup, Clock, Driver, NodeUpdate, OpenedCgroups},
    evictions::EvictionLedger,
    memory::MemoryMonitor,
    mode::AgentMode,
    pods::PodSupervisor,
    policy_tracker::PolicyTracker,
    quota::QuotaLoop,
    review::Reviewer,
    sampler::UsageSampler,
    saved_state::SavedState,
    saver::StateSaver,
    sensors::{CpuQuery, Sensors},
    snapshot::ReviewKind,
    status::{Explanations, GovernorStatus},
    timer::TurnTimer,
};
use super::{
    budget::{Grant, ReservationStep},
    input::{ClusterView, CpuReading, Snapshot},
    pods::burst::Bursts,
    pressure::eviction::{EvictionOrder, EvictionOutcome},
    reason::{Event, EventReason, EventSubject},
    size::history::{History, Series},
};
use crate::{
    model::{Moment, Workload},
    policy::EvictionCause,
};

/// The state of every decision about one node.
pub struct Governor {
    mode: AgentMode,
    timer: TurnTimer,
    policy: PolicyTracker,
    cgroups: CgroupState,
    sampler: UsageSampler,
    quota: QuotaLoop,
    memory: MemoryMonitor,
    reviewer: Reviewer,
    /// What the latest review decided, or `None` before the first.
    last_decisions: Option<Decisions>,
    pods: PodSupervisor,
    evictions: EvictionLedger,
    saver: StateSaver,
}

/// What a turn leaves for its caller to do.
pub struct TurnOutcome {
    /// [`Governor::status`] is worth publishing again.
    pub status_is_due: bool,
}

impl Governor {
    /// Creates a Governor that carries on from what an earlier run saved.
    pub fn new(mode: AgentMode, clock: Clock, saved: SavedState, history: History) -> Self {
        let mut reviewer = Reviewer::resuming(&saved, history);
        let evictions = EvictionLedger::resuming(&saved, clock, &mut reviewer.evictions);

        Self {
            mode,
            timer: TurnTimer::default(),
            policy: PolicyTracker::resuming(mode, &saved.policy),
            cgroups: CgroupState {
                in_force: saved.in_force,
                ..CgroupState::default()
            },
            sampler: UsageSampler::default(),
            quota: QuotaLoop::default(),
            memory: MemoryMonitor::default(),
            reviewer,
            last_decisions: None,
            pods: PodSupervisor::default(),
            evictions,
            saver: StateSaver::new(saved, clock.now),
        }
    }

    /// Runs one turn. Call it at [`Self::next_turn_at`], on an alert from the kernel, and after
    /// [`Self::set_view`].
    pub fn run_turn(&mut self, driver: &mut dyn Driver) -> TurnOutcome {
        let is_tick = self.timer.begin_turn(driver.clock().now);

        // Find out what the agent may do.
        let had_view = self.policy.view().is_some();
        let was_released = self.policy.node_is_released();
        let has_new_view = self.policy.accept_next_view(self.cgroups.machine, driver);
        if is_tick || has_new_view {
            self.find_cgroups(driver);
            self.cgroups.reconcile_lock(&mut self.policy, driver);
        }
        if self.policy.node_is_released() != was_released {
            self.apply_release_change(driver);
            if !had_view {
                self.assume_recent_evictions(driver.clock().now);
            }
        }

        // Online pods may be waiting for a CPU, so the quota is written before any slow reading.
        let cpu = self.read_cpu(is_tick, driver.sensors());
        self.enforce_quota(&cpu, driver);

        // Memory can run out within seconds, so it does not wait for the end of the cycle.
        let memory_is_due = is_tick || cpu.events.reclaim;
        let mut memory_is_urgent = false;
        if memory_is_due {
            memory_is_urgent = self.memory.watch(
                is_tick,
                &self.policy,
                &self.sampler,
                &mut self.reviewer,
                driver,
            );
        }
        self.pods
            .trim_cache(memory_is_due, &self.policy, &self.reviewer.taints, driver);

        let ends_cycle = is_tick && self.sampler.cycle_is_over(driver.clock().now);
        if ends_cycle {
            self.review(ReviewKind::EndOfCycle, driver);
        } else if memory_is_urgent {
            self.review(ReviewKind::MemoryAlarm, driver);
        }

        // Bring single pods' cgroups up to date.
        let pods_may_have_changed = has_new_view || ends_cycle;
        if !self.cgroups.are_missing {
            self.pods
                .plan_bursts(pods_may_have_changed, &self.policy, driver);
            if is_tick || has_new_view {
                self.pods.renew_bursts(&self.policy, driver);
            }
        }
        if pods_may_have_changed || cpu.events.new_best_effort_cgroup {
            self.classify_best_effort_pods(driver);
        }

        let in_force_changed = self.cgroups.in_force != self.saver.saved_in_force();
        if has_new_view || ends_cycle || memory_is_urgent || in_force_changed {
            self.save_state(driver);
        }

        TurnOutcome {
            status_is_due: is_tick || has_new_view,
        }
    }

    /// Takes away what only a running agent can keep safe, and saves everything. No turn follows.
    pub fn stop(&mut self, driver: &mut dyn Driver) {
        driver.set_bursts(Bursts::default());

        if driver.is_in_force() {
            driver.perform(Action::LiftThrottling {
                wait_for_systemd: true,
            });
            let message = "the agent is stopping: best-effort pods are no longer held back";
            let event = Event::new(EventReason::Throttle, message.into());
            driver.emit(event, EventSubject::Node);
        }
        self.cgroups.in_force = driver.is_in_force();

        self.saver
            .checkpoint(&self.reviewer, self.policy.effective(), driver);
        self.save_state(driver);
    }

    /// Returns when the next turn is due, unless something else starts one sooner.
    pub fn next_turn_at(&self) -> Moment {
        self.timer.next_turn_at()
    }

    /// Takes a new view of the cluster, which applies from the next turn.
    pub fn set_view(&mut self, view: Arc<ClusterView>) {
        self.policy.set_next_view(view);
    }

    /// Starts afresh on cgroups that have just been opened.
    pub fn adopt_cgroups(&mut self, opened: OpenedCgroups) {
        self.cgroups.machine = opened.machine;
        self.cgroups.are_missing = false;
        self.quota.restart(opened);
        self.sampler = UsageSampler::default();
    }

    /// Takes what other nodes have seen of a workload.
    pub fn add_history(&mut self, workload: &Workload, series: &Series) {
        self.reviewer.predictor.backfill(workload, series);
    }

    /// Takes the eviction budget's answer to [`Driver::request_reservation`].
    pub fn on_grant(&mut self, grant: Grant, driver: &mut dyn Driver) {
        let Clock { now, wall } = driver.clock();
        let effect = self.evictions.reservation.on_grant(grant, now, wall);

        if effect.move_denied {
            self.end_move(now);
        }
        if let Some(event) = effect.event {
            driver.emit(event, EventSubject::Node);
        }
    }

    /// Takes the result of [`Driver::request_eviction`].
    pub fn on_eviction_outcome(
        &mut self,
        cause: EvictionCause,
        outcome: EvictionOutcome,
        clock: Clock,
    ) {
        self.evictions.finish(cause, &outcome, clock.wall);
        self.reviewer.evictions.record(cause, outcome, clock.now);
    }

    /// Returns the view that the latest turn went by.
    pub fn view(&self) -> Option<&ClusterView> {
        self.policy.view()
    }

    /// Describes the node as of the latest turn.
    pub fn status(&self) -> GovernorStatus {
        let policy = self.policy.effective();
        let reviewer = &self.reviewer;

        let last_decisions = self.last_decisions.as_ref();
        let amplification = last_decisions.and_then(|decisions| decisions.amplification.clone());
        let unknown_workloads = match amplification {
            Some(_) => reviewer
                .predictor
                .workloads_without_history()
                .cloned()
                .collect(),
            None => BTreeSet::new(),
        };

        GovernorStatus {
            ready: !self.cgroups.are_missing && policy.pod_class.is_some(),
            leftover: self.cgroups.leftover,
            halted: self.evictions.halted_since().clone(),
            waiting: self.evictions.waiting(self.timer.turn_began_at()),
            heat: reviewer.balancer.load.clone(),
            protected: self.pods.status(self.view()),
            observed: reviewer.observed_totals,
            other_agent: policy.other_agent.clone(),
            policy: policy.rules.clone(),
            usage: self.sampler.usage,
            best_effort_is_held_back: self.leaves_best_effort_out_of_load(),
            long_slice_support: Some(self.cgroups.machine.long_slice),
            omits_default_budget: policy.omits_default_budget,
            quota_failure: self.quota.failure(policy, &self.sampler),
            steal_millis: self.sampler.steal.mean(),
            memory_is_protected: self.sampler.memory_is_protected,
            online_delay_seconds: self.sampler.online_delay.map(|delay| delay.as_secs_f64()),
            best_effort_quota_millis: self.quota.limit(),
            latency_guard_millis: self.quota.latency_guard_cap(),
            amplification,
            pool_sample: reviewer.pool_sample(),
            unknown_workloads,
            taints: reviewer.taints.wanted(),
            taint_reasons: reviewer.taints.reasons(),
            observed_taints: reviewer.taints.observed(),
            reasons: Explanations {
                size: reviewer.sizer.size_derivations().lines(),
                quota: self.quota.explanation(),
                batch: reviewer.sizer.batch_derivations().lines(),
            },
            ..GovernorStatus::of_view(self.view())
        }
    }

    /// Follows the kubepods tree, which kubelet makes again after some changes of its
    /// configuration.
    fn find_cgroups(&mut self, driver: &mut dyn Driver) {
        match driver.find_cgroups() {
            CgroupLookup::Unchanged => {}
            CgroupLookup::Reopened(opened) => self.adopt_cgroups(opened),
            CgroupLookup::Missing { .. } if self.cgroups.are_missing => {}
            CgroupLookup::Missing { reason } => {
                self.cgroups.are_missing = true;
                self.quota.forget_decision();

                let message = format!("the cgroups are gone, so none is governed: {reason}");
                let event = Event::new(EventReason::Degraded, message);
                driver.emit(event, EventSubject::Node);
            }
        }
    }

    /// Undoes everything on a node that has just been released, or resumes after a release.
    fn apply_release_change(&mut self, driver: &mut dyn Driver) {
        if self.mode == AgentMode::Agentless {
            return;
        }

        // Either way, the state folder no longer holds what was last saved.
        self.saver.forget_saved();
        let message = if self.policy.node_is_released() {
            driver.perform(Action::WipeStateFolder);
            "released: no policy applies, and all is undone"
        } else {
            driver.perform(Action::ResumeSaving);
            "resumed: policies apply again"
        };
        let event = Event::new(EventReason::Release, message.into());
        driver.emit(event, EventSubject::Node);

        // Beside another agent, what the cgroups hold is that one's.
        if self.policy.effective().permissions.owns_all_taints {
            driver.perform(Action::ResetCgroups);
        }
    }

    /// Starts the cooldowns of an agent that finds its node released. The release has emptied the
    /// state folder, and the guards that the node keeps may have evicted a moment ago.
    fn assume_recent_evictions(&mut self, now: Moment) {
        for cause in EvictionCause::PRESSURES {
            if !cause.is_emergency() {
                self.reviewer.evictions.start_cooldown(cause, now);
            }
        }
    }

    fn read_cpu(&mut self, is_tick: bool, sensors: &mut dyn Sensors) -> CpuReading {
        let query = if is_tick {
            let long_wait = self.policy.effective().long_wait();
            CpuQuery::Tick { long_wait }
        } else {
            CpuQuery::EventsOnly
        };
        let mut reading = sensors.cpu(query);

        // The kernel's totals for cgroups that are gone stand still, which would read as no use.
        if self.cgroups.are_missing {
            reading.events.runtimes = None;
        }
        if is_tick {
            self.sampler.record_tick(&reading);
        }
        reading
    }

    /// Decides the best-effort quota, and has the driver write it.
    fn enforce_quota(&mut self, cpu: &CpuReading, driver: &mut dyn Driver) {
        let policy = self.policy.effective();
        self.quota.follow_cpu_count(cpu);

        if let Some(view) = self.policy.view()
            && !self.cgroups.are_missing
        {
            let real_cpu = view.node.real.allocatable.cpu;
            let now = driver.clock().now;
            self.quota.decide(cpu, &self.sampler, real_cpu, policy, now);

            let retry_at = self.quota.enforce(policy, driver);
            self.timer.set_extra_turn(retry_at);
        }

        self.cgroups.in_force = driver.is_in_force();
        self.quota.report_failure(policy, &self.sampler, driver);
    }

    /// Decides the node's size, its taints and an eviction, and has the driver carry them out.
    fn review(&mut self, kind: ReviewKind, driver: &mut dyn Driver) {
        let Some(mut snapshot) = self.take_snapshot(kind, driver) else {
            return;
        };
        if kind == ReviewKind::EndOfCycle {
            self.pods
                .observe_cycle(&snapshot, &self.policy, &self.reviewer.taints, driver);
        }

        let clock = driver.clock();
        self.reviewer.growth.annotate(&mut snapshot.pods, clock.now);
        let mut decisions = self.decide(kind, &snapshot);
        self.evictions
            .track_halted_rules(&self.reviewer.evictions, clock);
        for event in decisions.events.drain(..) {
            driver.emit(event, EventSubject::Node);
        }

        // A pod that starves is evicted only while no rule wants another to go.
        let mut order = decisions.eviction.take();
        if order.is_none() && kind == ReviewKind::EndOfCycle && !snapshot.node.is_paused() {
            order = self.pods.order_for_starvation(&self.policy, driver);
        }
        if let Some(order) = order {
            self.dispatch_eviction(order, driver);
        }

        let policy = self.policy.effective();
        self.pods.warn_batch_pods(&snapshot, policy, driver);

        if policy.lock_held_by_other {
            driver.perform(Action::CancelNodeUpdate);
        } else {
            driver.perform(Action::UpdateNode(Box::new(NodeUpdate {
                node: snapshot.node,
                intent: decisions.node.clone(),
                claimed: self.reviewer.taints.claimed().clone(),
            })));
        }
        self.last_decisions = Some(decisions);

        if self.saver.checkpoint_is_due(clock.now) {
            self.saver.checkpoint(&self.reviewer, policy, driver);
        }
    }

    /// Takes the readings for a review. Returns `None` while the node's pods are unknown.
    fn take_snapshot(&mut self, kind: ReviewKind, driver: &mut dyn Driver) -> Option<Snapshot> {
        let mut snapshot = snapshot::read_node(
            kind,
            &self.policy,
            &self.reviewer,
            &mut self.sampler,
            driver,
        )?;
        snapshot.best_effort_is_held_back = self.leaves_best_effort_out_of_load();

        let rules = &self.policy.effective().rules;
        snapshot::read_pods(&mut snapshot, rules, &self.reviewer, driver.sensors());
        Some(snapshot)
    }

    fn decide(&mut self, kind: ReviewKind, snapshot: &Snapshot) -> Decisions {
        let policy = self.policy.effective();

        if kind == ReviewKind::MemoryAlarm
            && let Some(mut decisions) = self.last_decisions.take()
        {
            self.reviewer
                .react_to_memory_pressure(snapshot, &policy.rules, &mut decisions);
            return decisions;
        }
        self.reviewer
            .review(snapshot, &policy.rules, policy.permissions)
    }

    /// Carries an order out, once the cluster's eviction budget allows it.
    fn dispatch_eviction(&mut self, order: EvictionOrder, driver: &mut dyn Driver) {
        let has_budget = self.view().is_some_and(|view| view.has_eviction_budget);
        let needs_reservation =
            has_budget && self.mode == AgentMode::Live && !order.cause.is_emergency();

        let now = driver.clock().now;
        match self.evictions.next_step(order, needs_reservation, now) {
            ReservationStep::Evict(order) => self.evict(order, driver),
            ReservationStep::Ask(order) => {
                if driver.request_reservation(order).is_err() {
                    self.on_grant(Grant::Nothing, driver);
                }
            }
            ReservationStep::Hold => {}
        }
    }

    fn evict(&mut self, order: EvictionOrder, driver: &mut dyn Driver) {
        let clock = driver.clock();
        let cause = order.cause;
        if cause.is_move() {
            self.end_move(clock.now);
        }

        if self.mode != AgentMode::Live {
            if let Some(event) = order.dry_run_event() {
                driver.emit(event, EventSubject::Node);
                self.reviewer.evictions.start_cooldown(cause, clock.now);
            }
            return;
        }

        // The eviction is saved as done until it has an outcome, in case the agent dies before.
        self.evictions.begin(cause, clock.wall);
        self.save_state(driver);
        if driver.request_eviction(order).is_err() {
            self.on_eviction_outcome(cause, EvictionOutcome::Rejected, clock);
        }
    }

    /// Records that a move has been made or turned down. A *move* is an eviction that is meant to
    /// put a pod on another node, either to rebalance or because the pod starves.
    fn end_move(&mut self, now: Moment) {
        self.reviewer.balancer.moves.end_request(now);
        self.pods.start_starvation_cooldown(now);
    }

    fn classify_best_effort_pods(&mut self, driver: &mut dyn Driver) {
        let policy = self.policy.effective();
        let Some(view) = self.policy.view() else {
            return;
        };
        let Some(class) = policy.pod_class else {
            return;
        };

        // While something is in force, a pod may have an idle class that must be taken away.
        if class.batch || class.idle_pods || class.long_slice || self.cgroups.in_force {
            let pods = view.pods.clone();
            driver.perform(Action::ClassifyPods { pods, class });
            self.cgroups.in_force = driver.is_in_force();
        }
    }

    fn leaves_best_effort_out_of_load(&self) -> bool {
        let policy = self.policy.effective();
        let is_held_back = self
            .quota
            .holds_best_effort_back(policy, &self.sampler, &self.cgroups);

        // Ending a policy lifts the quota, and the rules that are kept must not evict for that.
        is_held_back || policy.keeps_ended_rules
    }

    fn save_state(&mut self, driver: &mut dyn Driver) {
        let policy = self.policy.effective();
        let Some(view) = self.policy.view() else {
            return;
        };
        if policy.lock_held_by_other {
            return;
        }

        let state = SavedState {
            policy: policy.rules.stored_part(),
            real: Some(view.node.real),
            last_good: view.rules.last_good.clone(),
            in_force: self.cgroups.in_force,
            evicted: self.evictions.last_evictions(),
            halted: self.evictions.halted_since().clone(),
            taints: Some(self.reviewer.taints.own()),
            observed_totals: self.saver.checkpointed_totals(),
        };
        self.saver.save_if_changed(state, driver);
    }
}
