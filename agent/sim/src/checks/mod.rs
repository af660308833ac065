//! The checks that hold the agent to its seven promises and to its job.
//!
//! The checks read the world and the operator's plan, and never the Governor's state. This file has
//! their entry points: one for each thing that can happen in a world.
//!
//! - `promises` has what the agent must never do. `ARCHITECTURE.md` lists the promises by number.
//! - `job` has that it acts when it should, and only then.
//! - `records` has what the checks remember of the world's past.

mod job;
mod promises;
mod records;

use std::collections::BTreeSet;

use anyhow::Result;
use plimsoll_core::{
    decide::{Event, EventReason, EventSubject, EvictionCause, EvictionOrder, Grant, NodeUpdate},
    model::{Millicores, Resources, Taint},
};

use self::{
    job::PodFeatureState,
    promises::Journal,
    records::{EvictionLog, KeptGuards, LastSeen, LoadHistory},
};
use crate::{
    cluster::SimCluster,
    kernel::{PodTotals, SimKernel},
    plan::PolicyPlan,
    pod_cgroups::PodCgroups,
    timeline::Timeline,
};

/// The parts of a world that a check may read.
#[derive(Clone, Copy)]
pub(crate) struct WorldView<'a> {
    pub time: &'a Timeline,
    pub kernel: &'a SimKernel,
    pub pod_cgroups: &'a PodCgroups,
    pub cluster: &'a SimCluster,
}

/// The state of all checks in one world.
#[derive(Default)]
pub(crate) struct Checks {
    /// The plan as the agent last heard of it, which may lag behind the cluster's.
    pub known_plan: PolicyPlan,
    pub last: LastSeen,
    pub loads: LoadHistory,
    /// The taints that another project's agent has set.
    pub foreign_taints: BTreeSet<Taint>,
    /// The orders that the agent has given.
    orders: EvictionLog,
    /// The evictions that have really happened.
    evictions: EvictionLog,
    /// The orders of whose candidates none passed the budget's dry run.
    denied_dry_runs: EvictionLog,
    kept_guards: KeptGuards,
    journal: Journal,
    pod_features: PodFeatureState,
    previous_totals: PodTotals,
    /// The node offers batch resources, and no pod uses them.
    batch_is_unused: bool,
}

impl Checks {
    /// Checks what must hold at every instant.
    pub(crate) fn after_step(&mut self, world: WorldView) -> Result<()> {
        self.loads.observe(world.kernel);
        self.record_changes(world);

        promises::check_requests_fit(world)?;
        self.check_foreign_taints_stay(world)
    }

    /// Checks what the agent is given some time to bring about.
    pub(crate) fn after_second(&mut self, world: WorldView) -> Result<()> {
        self.after_step(world)?;
        self.record_second(world);

        self.check_quota(world)?;
        self.check_cpu_overload_is_relieved(world)?;
        self.check_system_pods_are_not_idle(world)?;
        self.check_pause_clears_taints(world)?;
        self.check_static_ratio_is_reached(world)?;
        self.check_size_is_restored(world)
    }

    /// Checks a write of the best-effort quota, before it takes effect.
    pub(crate) fn on_quota_write(&self, world: WorldView, quota: Option<Millicores>) -> Result<()> {
        self.check_quota_needs_readings(world, quota)?;
        self.check_quota_write_follows_change(world.time)
    }

    /// Checks a state that the Governor wants the Node to have.
    pub(crate) fn on_node_update(&self, world: WorldView, update: &NodeUpdate) -> Result<()> {
        self.journal.check_explains(update)?;
        self.check_taints_have_cause(world, &update.intent.taints)?;
        self.check_size_needs_readings(world, update)
    }

    pub(crate) fn on_node_written(&self, time: &Timeline) -> Result<()> {
        self.check_activity_follows_change(time, "the Node is written")
    }

    pub(crate) fn on_event(
        &mut self,
        world: WorldView,
        event: &Event,
        subject: &EventSubject,
    ) -> Result<()> {
        if let EventSubject::Pod(pod) = subject
            && event.reason == EventReason::Degraded
        {
            return self.on_slow_pod_event(world, event, pod);
        }

        // Best-effort pods go on filling the page cache in a world that stands still.
        let is_about_cache = matches!(subject, EventSubject::PageCache);
        if is_about_cache && world.pod_cgroups.cache_is_filling {
            return Ok(());
        }

        self.journal.record(event)?;
        let is_reminder = matches!(
            event.reason,
            EventReason::NothingToEvict | EventReason::Evict
        );
        let reports_wait =
            event.reason == EventReason::EvictionFailed && self.last.told_to_wait == world.time.now;
        if is_reminder || reports_wait {
            return Ok(());
        }
        self.check_activity_follows_change(world.time, "a note is made")
    }

    /// Checks and records an order to evict, before it is sent to the API server.
    pub(crate) fn on_eviction_order(
        &mut self,
        world: WorldView,
        order: &EvictionOrder,
    ) -> Result<()> {
        self.check_order(world, order)?;
        self.orders.record(order.cause, world.time.now);
        Ok(())
    }

    /// Checks an order, whether it goes to the Eviction API or first to the budget.
    pub(crate) fn check_order(&self, world: WorldView, order: &EvictionOrder) -> Result<()> {
        if order.cause == EvictionCause::Starvation {
            return self.check_starvation_order(world, order);
        }
        self.check_bystanders_are_spared(world, order)?;
        self.check_eviction_needs_readings(world, order)?;
        self.check_policy_allows_eviction(order)?;
        self.check_cooldown(world, order)?;
        self.check_eviction_has_cause(world, order)
    }

    /// Records the budget's answer to an order for this cause.
    pub(crate) fn on_grant(&mut self, time: &Timeline, cause: EvictionCause, grant: &Grant) {
        match grant {
            Grant::Go(_) => {}
            Grant::Wait { .. } => self.last.told_to_wait = time.now,
            Grant::Nothing => self.denied_dry_runs.record(cause, time.now),
        }
    }

    /// Records that a pod has really been evicted.
    pub(crate) fn on_pod_evicted(&mut self, time: &Timeline, cause: EvictionCause) {
        self.evictions.record(cause, time.now);
    }

    pub(crate) fn order_count(&self) -> usize {
        self.orders.total()
    }

    /// Whether the budget made the node wait, and a pod was evicted for CPU pressure after that.
    #[cfg(test)]
    pub(crate) fn has_evicted_after_waiting(&self) -> bool {
        let told_to_wait = self.last.told_to_wait;
        let latest_eviction = self.evictions.latest(EvictionCause::CpuPressure);
        told_to_wait > crate::timeline::START && latest_eviction.is_some_and(|at| at > told_to_wait)
    }

    /// The seconds for which the agent has had all its readings, and one plan.
    fn seconds_working(&self, time: &Timeline) -> f64 {
        time.seconds_since(self.last.impaired.max(self.last.grace_began))
    }

    /// The seconds for which the agent has been working, with a healthy API server too.
    fn seconds_connected(&self, time: &Timeline) -> f64 {
        let reachable = time.seconds_since(self.last.disconnected);
        self.seconds_working(time).min(reachable)
    }

    /// The policies by which the node may be tainted and may evict.
    fn guarding_plan(&self) -> PolicyPlan {
        self.kept_guards.added_to(self.known_plan.enforced())
    }

    fn record_changes(&mut self, world: WorldView) {
        let totals = world.kernel.totals;
        let previous = self.previous_totals;

        if totals != previous {
            self.last.pods_changed = world.time.now;
        }
        if totals.online_cpu != previous.online_cpu
            || totals.best_effort_demand != previous.best_effort_demand
        {
            self.last.cpu_demand_changed = world.time.now;
        }
        self.previous_totals = totals;

        if world.cluster.node.taints.contains(&Taint::OfflineEvicting) {
            self.last.offline_evicting = world.time.now;
        }
    }

    fn record_second(&mut self, world: WorldView) {
        let WorldView {
            time,
            kernel,
            cluster,
            ..
        } = world;

        let colocation = self.known_plan.colocation;
        let offers_batch = colocation.is_some_and(|policy| policy.offers_batch);
        self.batch_is_unused = offers_batch && kernel.totals.batch_requests == Resources::default();

        // Where there is eBPF, the latency guard is ready to throttle.
        let can_throttle = kernel.is_throttling() || kernel.hardware.ebpf;
        let has_policy = self.known_plan.enforced().colocation.is_some();
        if !has_policy || !can_throttle || self.seconds_working(time) < 1.0 {
            self.last.unthrottled = time.now;
        }

        // A release leaves the policies in place, and a node that drains may use them.
        let mut guards = self.known_plan;
        if guards.released {
            guards.released = false;
            guards.amplification = None;
        }
        let is_overfull = !kernel
            .totals
            .requests
            .fits_within(cluster.node.real.allocatable);
        let seconds_connected = self.seconds_connected(time);
        self.kept_guards
            .observe(time, is_overfull, guards.enforced(), seconds_connected);
    }
}
