//! Checks the features that act on single pods: CPU burst, the reclaim of best-effort page cache,
//! and the reporting and eviction of batch pods that starve.

use std::collections::BTreeSet;

use anyhow::{Result, ensure};
use plimsoll_core::{
    decide::{Event, EvictionOrder},
    model::{Amount, Bytes, Moment, Pod, PodUid, Qos, Resource},
};

use crate::{
    checks::{Checks, WorldView, records::TrueCpuLoad},
    hardware::MIB,
    kernel::RunningPod,
    plan::{RECLAIM_MIB_PER_SECOND, STARVATION_SECONDS},
};

const RECLAIM_BYTES_PER_SECOND: f64 = RECLAIM_MIB_PER_SECOND * MIB;
/// All bursts must end once online pods have used this share of the allocatable for this long.
const PRESSURE_LOAD: f64 = 0.93;
const PRESSURE_GRACE_SECONDS: f64 = 12.0;
/// Bursts are due once the load has stayed this low for this long. An eviction policy's own
/// threshold may be as low as 70% of the node.
const CALM_LOAD: f64 = 0.65;
const CALM_SECONDS: f64 = 130.0;
/// How long a pod may wait for a burst that is due.
const BURST_GRACE_SECONDS: f64 = 10.0;
/// How long best-effort cache may fill the node.
const FULL_CACHE_GRACE_SECONDS: f64 = 20.0;
/// How long beyond the policy's time a starving pod may go unreported.
const STARVATION_GRACE_SECONDS: f64 = 100.0;
/// A pod that is reported for starving, or evicted for it, must have starved this lately.
const STARVED_BEFORE_EVENT_SECONDS: f64 = 32.0;
const STARVED_BEFORE_EVICTION_SECONDS: f64 = 90.0;

/// What the checks of this file remember.
#[derive(Default)]
pub(crate) struct PodFeatureState {
    cpu_pressure_since: Option<Moment>,
    calm_since: Moment,
    /// When no pod last lacked a burst that was due.
    bursts_complete_at: Moment,
    /// When best-effort cache last did not fill the node.
    cache_harmless_at: Moment,
    /// The bytes that have been reclaimed ahead of the policy's rate.
    reclaim_debt: f64,
    reported_pods: BTreeSet<PodUid>,
}

impl Checks {
    /// Runs once a second, after the pods' cgroups have advanced.
    pub(crate) fn check_pod_features(&mut self, world: WorldView) -> Result<()> {
        let debt = &mut self.pod_features.reclaim_debt;
        *debt = (*debt - RECLAIM_BYTES_PER_SECOND).max(0.0);

        self.check_bursts_end_under_pressure(world)?;
        self.check_bursts_are_granted(world)?;
        self.check_cache_is_reclaimed(world)?;
        self.check_starvation_is_reported(world)
    }

    fn has_pod_features(&self) -> bool {
        self.known_plan.enforced().has_pod_features()
    }

    /// The seconds since a moment in which the agent has been connected.
    fn seconds_connected_since(&self, since: Moment, world: WorldView) -> f64 {
        world
            .time
            .seconds_since(since)
            .min(self.seconds_connected(world.time))
    }

    fn check_bursts_end_under_pressure(&mut self, world: WorldView) -> Result<()> {
        let kernel = world.kernel;
        let load = kernel.totals.online_cpu / kernel.hardware.allocatable(Resource::Cpu);
        if load <= PRESSURE_LOAD {
            self.pod_features.cpu_pressure_since = None;
            return Ok(());
        }

        let since = *self
            .pod_features
            .cpu_pressure_since
            .get_or_insert(world.time.now);
        ensure!(
            self.seconds_connected_since(since, world) < PRESSURE_GRACE_SECONDS
                || world.pod_cgroups.bursts.is_empty(),
            "its job: bursts outlast CPU pressure"
        );
        Ok(())
    }

    fn check_bursts_are_granted(&mut self, world: WorldView) -> Result<()> {
        let time = world.time;
        if TrueCpuLoad::of(world.kernel).with_best_effort > CALM_LOAD {
            self.pod_features.calm_since = time.now;
        }
        let calm_seconds = self.seconds_connected_since(self.pod_features.calm_since, world);
        let bursts_are_due = self.has_pod_features() && calm_seconds > CALM_SECONDS;

        let lacks_burst = |running: &RunningPod| {
            let was_shrunk = running.limit_cut.attempts > 0 || running.pod.cpu_limit_is_shrinking;
            let has_burst = world.pod_cgroups.bursts.contains_key(&running.pod.uid);
            running.asks_for_burst() && !was_shrunk && !has_burst
        };
        if !bursts_are_due || !world.kernel.pods.iter().any(lacks_burst) {
            self.pod_features.bursts_complete_at = time.now;
        }

        ensure!(
            time.seconds_since(self.pod_features.bursts_complete_at) < BURST_GRACE_SECONDS,
            "its job: a pod that asks gets no burst"
        );
        Ok(())
    }

    fn check_cache_is_reclaimed(&mut self, world: WorldView) -> Result<()> {
        let WorldView {
            kernel,
            pod_cgroups,
            ..
        } = world;

        // Best-effort pods keep some cache, and on a small node add much to it in one second.
        let allocatable = kernel.hardware.allocatable(Resource::Memory);
        let allowed = (0.08 * allocatable).max(0.05 * allocatable + RECLAIM_BYTES_PER_SECOND);
        let fills_node = pod_cgroups.cache > allowed
            && pod_cgroups.free_memory(kernel) < MIB
            && !kernel.totals.memory_is_growing();
        if !fills_node || !self.has_pod_features() {
            self.pod_features.cache_harmless_at = world.time.now;
        }

        let full_seconds = self.seconds_connected_since(self.pod_features.cache_harmless_at, world);
        ensure!(
            full_seconds < FULL_CACHE_GRACE_SECONDS,
            "its job: best-effort cache fills the node"
        );
        Ok(())
    }

    /// Checks a reclaim of page cache, before it takes effect.
    pub(crate) fn on_cache_reclaim(&mut self, world: WorldView, amount: Bytes) -> Result<()> {
        ensure!(
            self.has_pod_features(),
            "promise 3: cache is reclaimed with no policy"
        );

        let allocatable = world.kernel.hardware.allocatable(Resource::Memory);
        ensure!(
            world.pod_cgroups.free_memory(world.kernel) < 0.2 * allocatable,
            "its job: cache is reclaimed with memory to spare"
        );

        self.pod_features.reclaim_debt += amount.as_f64();
        ensure!(
            self.pod_features.reclaim_debt <= 2.1 * RECLAIM_BYTES_PER_SECOND,
            "its job: cache is reclaimed too fast"
        );
        Ok(())
    }

    fn check_starvation_is_reported(&self, world: WorldView) -> Result<()> {
        if !self.has_pod_features() || !world.kernel.hardware.ebpf {
            return Ok(());
        }

        let connected = self.seconds_connected(world.time);
        for (pod, account) in &world.pod_cgroups.cpu_accounts {
            let starved = account.starved_seconds.min(connected);
            if starved > STARVATION_SECONDS + STARVATION_GRACE_SECONDS {
                ensure!(
                    self.pod_features.reported_pods.contains(pod),
                    "its job: a batch pod starves in silence"
                );
            }
        }
        Ok(())
    }

    /// Checks an Event that says that a pod waits too long for a CPU.
    pub(crate) fn on_slow_pod_event(
        &mut self,
        world: WorldView,
        event: &Event,
        pod: &Pod,
    ) -> Result<()> {
        let Some(account) = world.pod_cgroups.cpu_accounts.get(&pod.uid) else {
            return Ok(());
        };

        let starved_lately =
            world.time.seconds_since(account.last_starved_at) < STARVED_BEFORE_EVENT_SECONDS;
        let is_true =
            account.waited_seconds > 1.0 && (pod.qos != Qos::BestEffort || starved_lately);
        ensure!(is_true, "promise 6: this is not so: {event}");

        self.pod_features.reported_pods.insert(pod.uid.clone());
        Ok(())
    }

    /// Only a batch pod that starves, and that nothing protects, is evicted for starving.
    pub(crate) fn check_starvation_order(
        &self,
        world: WorldView,
        order: &EvictionOrder,
    ) -> Result<()> {
        let policy_allows = self.has_pod_features() && !self.known_plan.paused;

        for candidate in &order.candidates {
            let pod = &candidate.pod;
            let is_protected = pod.critical || pod.do_not_evict.is_some() || pod.has_local_data;
            ensure!(
                policy_allows && pod.batch.is_some() && !is_protected,
                "promise 3: policy does not let {} be evicted for starving",
                pod.name
            );

            if let Some(account) = world.pod_cgroups.cpu_accounts.get(&pod.uid) {
                ensure!(
                    world.time.seconds_since(account.last_starved_at)
                        < STARVED_BEFORE_EVICTION_SECONDS,
                    "its job: {} is evicted, and does not starve",
                    pod.name
                );
            }
        }
        Ok(())
    }
}
