//! Connects a Governor to the simulated world for one turn, and checks what it does there.

use std::sync::Arc;

use anyhow::{Result, anyhow};
use plimsoll_core::{
    decide::{
        Action, AgentMode, BurstOutcome, Bursts, CgroupLookup, Clock, CpuQuery, CpuReading, Driver,
        Event, EventReason, EventSubject, EvictionOrder, Explanations, History, LockOutcome,
        MemoryByPod, MemorySample, NodeQuery, NodeReading, NodeUpdate, OpenedCgroups,
        PageCacheSample, PodCpuTimes, PodUsage, PodUsageQuery, QueueFull, Quota, RootSettings,
        SavedState, Sensors,
    },
    model::{Moment, Pod},
    policy::EvictionCause,
};

use super::{
    plan::Plan,
    surroundings::{Disk, Surroundings},
    writer::{Writer, arrival},
};

/// The chance that the agent dies before any one reading or action, while it is prone to crash.
const CRASH_CHANCE: f64 = 0.01;
/// The share of reports whose explanations are checked.
const EXPLANATION_CHECK_CHANCE: f64 = 0.005;

/// Why the rest of a turn has no effect on the world.
pub(crate) enum Interruption {
    Crash,
    FailedCheck(anyhow::Error),
}

/// The [`Driver`] and the [`Sensors`] of a simulated agent.
pub(crate) struct SimDriver<'a> {
    pub world: &'a mut Surroundings,
    pub mode: AgentMode,
    pub writer: &'a mut Writer,
    /// The plan in the view that the Governor has.
    pub plan: Plan,
    pub cgroups_are_open: &'a mut bool,
    pub interruption: Option<Interruption>,
}

impl SimDriver<'_> {
    /// Publishes a report. Now and then, checks that its explanations add up.
    pub(crate) fn report(&mut self, explanations: impl FnOnce() -> Explanations) {
        if self.reaches_node() && self.world.time.chance(EXPLANATION_CHECK_CHANCE) {
            let explanations = explanations();
            let outcome = self
                .world
                .check(|checks, scene| checks.reasons(scene, &explanations));
            self.require(outcome);
        }
    }

    /// Gives the agent its chance to crash, and returns whether it takes the next step.
    fn survives(&mut self) -> bool {
        let world = &mut *self.world;
        if self.interruption.is_none()
            && world.time.now < world.faults.crashing
            && world.time.chance(CRASH_CHANCE)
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
        self.reaches_node() && !self.cgroups_are_gone() && !self.is_blind()
    }

    fn cgroups_are_gone(&self) -> bool {
        self.world.time.now < self.world.faults.cgroups_gone
    }

    fn is_blind(&self) -> bool {
        self.world.time.now < self.world.faults.blind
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
        if settings.quota != Quota::Unknown && limit != self.world.kernel.quota {
            self.world
                .check(|checks, scene| checks.quota_write(scene, limit))?;
            self.world.kernel.set_quota(limit);
        }

        if let Some(idle) = settings.idle {
            self.world.kernel.idle = idle;
        }
        Ok(())
    }

    fn send_eviction(&mut self, order: EvictionOrder) -> Result<()> {
        let world = &mut *self.world;
        if order.cause == EvictionCause::Starvation {
            world.pods.order(&order, &world.time, world.checks.plan)?;
            world.checks.ordered(&world.time, order.cause);
        } else {
            world.check(|checks, scene| checks.order(scene, &order))?;
        }

        let arrives_at = arrival(&mut world.time, &world.cluster);
        self.writer.evicting.push((arrives_at, order));
        Ok(())
    }

    fn check_event(&mut self, event: &Event, subject: &EventSubject) -> Result<()> {
        let world = &mut *self.world;
        if let EventSubject::Pod(pod) = subject
            && event.reason == EventReason::Degraded
        {
            return world.pods.told(event, pod, &world.time);
        }
        world.time.log(format!("\"{event}\""));

        // Best-effort pods go on filling the page cache in a world that stands still.
        let is_about_cache = matches!(subject, EventSubject::PageCache);
        if is_about_cache && world.pods.cache_is_filling {
            return Ok(());
        }
        world.checks.note(&world.time, event)
    }

    fn update_node(&mut self, update: Box<NodeUpdate>) -> Result<()> {
        self.world
            .check(|checks, scene| checks.intent(scene, &update))?;
        self.writer.latest = Some(update);
        Ok(())
    }

    fn carry_out(&mut self, action: Action) -> Result<()> {
        let world = &mut *self.world;
        match action {
            Action::SetWakeUpBand(band) => {
                if world.kernel.hardware.ebpf {
                    world.kernel.band = band;
                }
            }
            Action::ReclaimCache(amount) => {
                let plan = world.checks.plan;
                world.pods.reclaim(amount, &world.kernel, plan)?;
            }
            Action::LiftThrottling { .. } | Action::ResetCgroups => {
                world.kernel.quota = None;
                world.kernel.idle = false;
            }
            Action::UpdateNode(update) => self.update_node(update)?,
            Action::CancelNodeUpdate => self.writer.latest = None,
            Action::SaveHistory(history) => {
                if !world.disk.frozen {
                    world.disk.history = History::clone(&history);
                }
            }
            Action::WipeStateFolder => {
                world.disk = Disk {
                    frozen: true,
                    ..Disk::default()
                };
            }
            Action::ResumeSaving => world.disk.frozen = false,

            // The model has neither single pods' cgroups nor the agent's own memory.
            Action::ClassifyPods { .. } | Action::LockMemory => {}
        }
        Ok(())
    }
}

impl Driver for SimDriver<'_> {
    fn clock(&self) -> Clock {
        self.world.time.clock()
    }

    fn sensors(&mut self) -> &mut dyn Sensors {
        self
    }

    fn find_cgroups(&mut self) -> CgroupLookup {
        if !self.reaches_node() {
            return CgroupLookup::Unchanged;
        }

        if self.cgroups_are_gone() {
            *self.cgroups_are_open = false;
            let reason = "kubelet removed them".into();
            CgroupLookup::Missing { reason }
        } else if *self.cgroups_are_open {
            CgroupLookup::Unchanged
        } else {
            *self.cgroups_are_open = true;
            CgroupLookup::Reopened(OpenedCgroups {
                machine: self.world.kernel.hardware.machine(),
                quota: self.world.kernel.quota,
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
        let kernel = &self.world.kernel;
        self.mode != AgentMode::Agentless && (kernel.quota.is_some() || kernel.idle)
    }

    fn set_bursts(&mut self, bursts: Bursts) -> Option<BurstOutcome> {
        if !self.reaches_node() {
            return None;
        }

        let world = &mut *self.world;
        let plan = world.checks.plan;
        let outcome = world
            .pods
            .set_bursts(bursts, (&world.time, &world.kernel), plan);
        self.require(outcome)
    }

    fn request_reservation(&mut self, _order: EvictionOrder) -> Result<(), QueueFull> {
        if self.reaches_node() {
            let error = anyhow!("a node with no budget asked for a slot");
            self.interruption = Some(Interruption::FailedCheck(error));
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
        if self.reaches_node() && !self.world.disk.frozen {
            self.world.disk.state = Some((state, self.plan));
        }
        Ok(())
    }

    fn emit(&mut self, event: Event, subject: EventSubject) {
        if self.survives() {
            let outcome = self.check_event(&event, &subject);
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
            self.world.kernel.read_frozen_cpu()
        } else if self.is_blind() {
            CpuReading::default()
        } else {
            self.world.kernel.read_cpu(query)
        }
    }

    fn node_memory(&mut self) -> Option<MemorySample> {
        self.can_read().then(|| self.world.kernel.read_memory())
    }

    fn memory_by_pod(&mut self) -> Option<MemoryByPod> {
        self.can_read()
            .then(|| self.world.kernel.read_memory_by_pod())
    }

    fn page_cache(&mut self) -> Option<PageCacheSample> {
        self.can_read()
            .then(|| self.world.pods.cache(&self.world.kernel))
    }

    fn node(&mut self, query: NodeQuery) -> NodeReading {
        if !self.can_read() {
            return NodeReading::default();
        }
        self.world.kernel.read_node(query)
    }

    fn pod_usage(&mut self, query: PodUsageQuery) -> Option<Vec<PodUsage>> {
        if !self.can_read() {
            return None;
        }
        let records_are_lost = self.world.time.now < self.world.faults.stale;
        Some(self.world.kernel.read_pod_usage(query, records_are_lost))
    }

    fn pod_cpu_times(&mut self, pods: &[Arc<Pod>]) -> Vec<(Arc<Pod>, PodCpuTimes)> {
        if !self.can_read() {
            return Vec::new();
        }
        let has_ebpf = self.world.kernel.hardware.ebpf;
        self.world.pods.times(pods.to_vec(), has_ebpf)
    }
}
