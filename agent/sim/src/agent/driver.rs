//! Connects a Governor to the simulated world for one turn, and checks what it does there.

use std::sync::Arc;

use anyhow::{Result, ensure};
use plimsoll_core::{
    decide::{
        Action, AgentMode, BurstOutcome, Bursts, CgroupLookup, Clock, CpuQuery, CpuReading, Driver,
        Event, EventSubject, EvictionOrder, Explanations, History, LockOutcome, MemoryByPod,
        MemorySample, NodeQuery, NodeReading, NodeUpdate, OpenedCgroups, PageCacheSample,
        PodCpuTimes, PodUsage, PodUsageQuery, QueueFull, Quota, RootSettings, SavedState, Sensors,
    },
    model::{Moment, Pod},
};

use super::{evictor::SimEvictor, node_writer::SimNodeWriter};
use crate::environment::{Checkpoint, Disk, Environment};

/// The chance that the agent dies before any one reading or action, while it is prone to crash.
const CRASH_CHANCE: f64 = 0.01;
/// The share of reports whose explanations are checked.
const EXPLANATION_CHECK_CHANCE: f64 = 0.005;

/// Why the rest of a turn has no effect on the world.
pub(super) enum Interruption {
    Crash,
    FailedCheck(anyhow::Error),
}

/// What an agent has open or under way from one turn to the next.
#[derive(Default)]
pub(super) struct AgentIo {
    /// The agent has found the tree of cgroups, and so can clean up in it.
    pub has_found_cgroups: bool,
    pub node_writer: SimNodeWriter,
    pub evictor: SimEvictor,
}

/// The [`Driver`] and the [`Sensors`] of a simulated agent.
pub(super) struct SimDriver<'a> {
    pub env: &'a mut Environment,
    pub mode: AgentMode,
    pub io: &'a mut AgentIo,
    pub interruption: Option<Interruption>,
}

impl SimDriver<'_> {
    /// Publishes a report. Now and then, checks that its explanations add up.
    pub(super) fn report(&mut self, explanations: impl FnOnce() -> Explanations) {
        if self.reaches_node() && self.env.time.chance(EXPLANATION_CHECK_CHANCE) {
            let explanations = explanations();
            let outcome = self
                .env
                .check(|checks, world| checks.check_explanations(world, &explanations));
            self.require(outcome);
        }
    }

    /// Gives the agent its chance to crash, and returns whether it takes the next step.
    fn survives(&mut self) -> bool {
        let env = &mut *self.env;
        if self.interruption.is_none()
            && env.time.now < env.faults.crash_prone_until
            && env.time.chance(CRASH_CHANCE)
        {
            self.interruption = Some(Interruption::Crash);
        }
        self.interruption.is_none()
    }

    /// Begins a step that needs the node itself, which the controller cannot reach.
    fn reaches_node(&mut self) -> bool {
        self.survives() && self.mode != AgentMode::Agentless
    }

    /// Begins a reading, and returns whether it succeeds.
    fn can_read(&mut self) -> bool {
        self.reaches_node() && !self.cgroups_are_gone() && !self.is_unreadable()
    }

    fn cgroups_are_gone(&self) -> bool {
        self.env.time.now < self.env.faults.cgroups_gone_until
    }

    fn is_unreadable(&self) -> bool {
        self.env.time.now < self.env.faults.unreadable_until
    }

    /// Ends the turn if a check has failed.
    fn require<T>(&mut self, outcome: Result<T>) -> Option<T> {
        match outcome {
            Ok(value) => Some(value),
            Err(error) => {
                self.interruption = Some(Interruption::FailedCheck(error));
                None
            }
        }
    }

    fn write_root(&mut self, settings: RootSettings) -> Result<()> {
        let limit = settings.quota.limit();
        if settings.quota != Quota::Unknown && limit != self.env.kernel.quota {
            self.env
                .check(|checks, world| checks.on_quota_write(world, limit))?;
            self.env.kernel.set_quota(settings.quota.bandwidth());
        }

        if let Some(idle) = settings.idle {
            self.env.kernel.idle = idle;
        }
        Ok(())
    }

    fn send_reservation(&mut self, order: EvictionOrder) -> Result<()> {
        ensure!(
            self.env.budget.is_some(),
            "a node with no budget asked for a slot"
        );
        self.env
            .check(|checks, world| checks.check_order(world, &order))?;
        self.io.evictor.send_reservation(order, self.env);
        Ok(())
    }

    fn send_eviction(&mut self, order: EvictionOrder) -> Result<()> {
        self.env
            .check(|checks, world| checks.on_eviction_order(world, &order))?;
        self.io.evictor.send(order, self.env);
        Ok(())
    }

    fn update_node(&mut self, update: Box<NodeUpdate>) -> Result<()> {
        self.env
            .check(|checks, world| checks.on_node_update(world, &update))?;
        self.io.node_writer.queued = Some(update);
        Ok(())
    }

    fn carry_out(&mut self, action: Action) -> Result<()> {
        let env = &mut *self.env;
        match action {
            Action::SetWakeUpBand(band) => {
                if env.kernel.hardware.ebpf {
                    env.kernel.wake_up_band = band;
                }
            }
            Action::ReclaimCache(amount) => {
                env.check(|checks, world| checks.on_cache_reclaim(world, amount))?;
                env.pod_cgroups.reclaim_cache(amount);
            }
            Action::LiftThrottling { .. } | Action::ResetCgroups => env.kernel.clear_throttling(),
            Action::UpdateNode(update) => self.update_node(update)?,
            Action::CancelNodeUpdate => self.io.node_writer.queued = None,
            Action::SaveHistory(history) => {
                if !env.disk.is_wiped {
                    env.disk.history = History::clone(&history);
                }
            }
            Action::WipeStateFolder => {
                env.disk = Disk {
                    is_wiped: true,
                    ..Disk::default()
                };
            }
            Action::ResumeSaving => env.disk.is_wiped = false,

            // The model has neither single pods' cgroups nor the agent's own memory.
            Action::ClassifyPods { .. } | Action::LockMemory => {}
        }
        Ok(())
    }
}

impl Driver for SimDriver<'_> {
    fn clock(&self) -> Clock {
        self.env.time.clock()
    }

    fn sensors(&mut self) -> &mut dyn Sensors {
        self
    }

    fn find_cgroups(&mut self) -> CgroupLookup {
        if !self.reaches_node() {
            return CgroupLookup::Unchanged;
        }

        if self.cgroups_are_gone() {
            self.io.has_found_cgroups = false;
            let reason = "kubelet removed them".into();
            CgroupLookup::Missing { reason }
        } else if self.io.has_found_cgroups {
            CgroupLookup::Unchanged
        } else {
            self.io.has_found_cgroups = true;
            CgroupLookup::Reopened(OpenedCgroups {
                machine: self.env.kernel.hardware.profile(),
                quota: self.env.kernel.quota,
            })
        }
    }

    // A simulated node never has two agents at once.
    fn reconcile_lock(&mut self, _wants_lock: bool) -> Option<LockOutcome> {
        None
    }

    fn throttle(&mut self, settings: RootSettings) -> Option<Moment> {
        if self.reaches_node() && !self.cgroups_are_gone() {
            let outcome = self.write_root(settings);
            self.require(outcome);
        }
        None
    }

    fn is_in_force(&self) -> bool {
        self.mode != AgentMode::Agentless && self.env.kernel.is_throttling()
    }

    fn set_bursts(&mut self, bursts: Bursts) -> Option<BurstOutcome> {
        if !self.reaches_node() {
            return None;
        }

        let outcome = self
            .env
            .check(|checks, world| checks.check_bursts_are_wanted(world, &bursts));
        self.require(outcome)?;
        Some(self.env.pod_cgroups.set_bursts(bursts, self.env.time.now))
    }

    fn request_reservation(&mut self, order: EvictionOrder) -> Result<(), QueueFull> {
        if self.reaches_node() {
            let outcome = self.send_reservation(order);
            self.require(outcome);
        }
        Ok(())
    }

    fn request_eviction(&mut self, order: EvictionOrder) -> Result<(), QueueFull> {
        if self.reaches_node() {
            let outcome = self.send_eviction(order);
            self.require(outcome);
        }
        Ok(())
    }

    fn save_state(&mut self, state: SavedState) -> Result<(), QueueFull> {
        if self.reaches_node() && !self.env.disk.is_wiped {
            let plan = self.env.checks.known_plan;
            self.env.disk.checkpoint = Some(Checkpoint { state, plan });
        }
        Ok(())
    }

    fn emit(&mut self, event: Event, subject: EventSubject) {
        if self.survives() {
            self.env.time.log(format!("\"{event}\""));
            let outcome = self
                .env
                .check(|checks, world| checks.on_event(world, &event, &subject));
            self.require(outcome);
        }
    }

    fn perform(&mut self, action: Action) {
        let is_for_api_server = matches!(action, Action::UpdateNode(_) | Action::CancelNodeUpdate);
        let takes_effect = if is_for_api_server {
            self.survives()
        } else {
            self.reaches_node()
        };

        if takes_effect {
            let outcome = self.carry_out(action);
            self.require(outcome);
        }
    }
}

impl Sensors for SimDriver<'_> {
    fn cpu(&mut self, query: CpuQuery) -> CpuReading {
        if !self.reaches_node() {
            CpuReading::default()
        } else if self.cgroups_are_gone() {
            self.env.kernel.read_frozen_cpu()
        } else if self.is_unreadable() {
            CpuReading::default()
        } else {
            self.env.kernel.read_cpu(query)
        }
    }

    fn node_memory(&mut self) -> Option<MemorySample> {
        self.can_read().then(|| self.env.kernel.read_memory())
    }

    fn memory_by_pod(&mut self) -> Option<MemoryByPod> {
        self.can_read()
            .then(|| self.env.kernel.read_memory_by_pod())
    }

    fn page_cache(&mut self) -> Option<PageCacheSample> {
        self.can_read()
            .then(|| self.env.pod_cgroups.read_cache(&self.env.kernel))
    }

    fn node(&mut self, query: NodeQuery) -> NodeReading {
        if !self.can_read() {
            return NodeReading::default();
        }
        self.env.kernel.read_node(query)
    }

    fn pod_usage(&mut self, query: PodUsageQuery) -> Option<Vec<PodUsage>> {
        if !self.can_read() {
            return None;
        }
        let records_are_lost = self.env.time.now < self.env.faults.records_lost_until;
        Some(self.env.kernel.read_pod_usage(query, records_are_lost))
    }

    fn pod_cpu_times(&mut self, pods: &[Arc<Pod>]) -> Vec<(Arc<Pod>, PodCpuTimes)> {
        if !self.can_read() {
            return Vec::new();
        }

        let read = |pod: &Arc<Pod>| {
            let times = self.env.pod_cgroups.read_cpu_times(pod, &self.env.kernel)?;
            Some((pod.clone(), times))
        };
        pods.iter().filter_map(read).collect()
    }
}
