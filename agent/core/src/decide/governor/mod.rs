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
mod eviction_step;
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
mod review_step;
mod sampler;
pub(crate) mod saved_state;
mod saver;
pub(crate) mod sensors;
mod snapshot;
pub(crate) mod status;
pub(crate) mod steady_state;
mod timer;

use std::sync::Arc;

use self::{
    cgroups::CgroupState,
    decisions::Decisions,
    driver::{Action, CgroupLookup, Clock, Driver, OpenedCgroups},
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
    timer::TurnTimer,
};
use super::{
    input::{ClusterView, CpuReading},
    pods::burst::Bursts,
    reason::{Event, EventReason, EventSubject},
    size::history::{History, Series},
};
use crate::model::{Moment, Workload};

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

    /// Returns the view that the latest turn went by.
    pub fn view(&self) -> Option<&ClusterView> {
        self.policy.view()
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

                let message =
                    format!("the cgroups are gone, so the agent cannot manage them: {reason}");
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

    fn read_cpu(&mut self, is_tick: bool, sensors: &mut dyn Sensors) -> CpuReading {
        let query = if is_tick {
            let long_wait = self.policy.effective().long_wait();
            CpuQuery::Tick { long_wait }
        } else {
            CpuQuery::BetweenTicks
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
