//! Connects the Governor of one node of the fleet to its pods' CPU use, for one turn.
//!
//! The fleet models only CPU load, taints and moves. Its readings are never lost, and its nodes
//! have no cgroups and no disk.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use plimsoll_core::{
    decide::{
        Action, BurstOutcome, Bursts, CgroupLookup, Clock, CpuQuery, CpuReading, Driver, Event,
        EventSubject, EvictionOrder, KernelEvents, LockOutcome, MemoryByPod, MemorySample,
        NodeQuery, NodeReading, PageCacheSample, PodCpuTimes, PodUsage, PodUsageQuery, QueueFull,
        RootSettings, Runtimes, SavedState, Sensors, Usage,
    },
    model::{Bytes, Millicores, Moment, Pod, Taint},
};

/// The readings for one turn, and what the Governor has asked for in it.
pub(super) struct FleetDriver<'a> {
    pub clock: Clock,
    /// The cumulative runtime of the node's pods.
    pub runtime: Duration,
    /// The node's pods, each with its index in `used`.
    pub pods: &'a [(usize, Arc<Pod>)],
    /// The present use of every pod in the fleet.
    pub used: &'a [Millicores],
    pub requests: FleetRequests,
}

/// What a Governor has asked of the API server in one turn.
#[derive(Default)]
pub(super) struct FleetRequests {
    pub taints: Option<BTreeSet<Taint>>,
    pub reservation: Option<EvictionOrder>,
    pub eviction: Option<EvictionOrder>,
}

impl Driver for FleetDriver<'_> {
    fn clock(&self) -> Clock {
        self.clock
    }

    fn sensors(&mut self) -> &mut dyn Sensors {
        self
    }

    fn find_cgroups(&mut self) -> CgroupLookup {
        CgroupLookup::Unchanged
    }

    fn reconcile_lock(&mut self, _wants_lock: bool) -> Option<LockOutcome> {
        None
    }

    fn throttle(&mut self, _settings: RootSettings) -> Option<Moment> {
        None
    }

    fn is_in_force(&self) -> bool {
        false
    }

    fn set_bursts(&mut self, _bursts: Bursts) -> Option<BurstOutcome> {
        None
    }

    fn request_reservation(&mut self, order: EvictionOrder) -> Result<(), QueueFull> {
        self.requests.reservation = Some(order);
        Ok(())
    }

    fn request_eviction(&mut self, order: EvictionOrder) -> Result<(), QueueFull> {
        self.requests.eviction = Some(order);
        Ok(())
    }

    fn save_state(&mut self, _state: SavedState) -> Result<(), QueueFull> {
        Ok(())
    }

    fn emit(&mut self, _event: Event, _subject: EventSubject) {}

    fn perform(&mut self, action: Action) {
        match action {
            Action::UpdateNode(update) => self.requests.taints = Some(update.intent.taints),
            Action::CancelNodeUpdate => self.requests.taints = None,

            Action::SetWakeUpBand(_)
            | Action::ClassifyPods { .. }
            | Action::ReclaimCache(_)
            | Action::LiftThrottling { .. }
            | Action::ResetCgroups
            | Action::LockMemory
            | Action::SaveHistory(_)
            | Action::WipeStateFolder
            | Action::ResumeSaving => {}
        }
    }
}

impl Sensors for FleetDriver<'_> {
    fn cpu(&mut self, _query: CpuQuery) -> CpuReading {
        let runtimes = Runtimes {
            at: self.clock.now,
            online: self.runtime,
            best_effort: Duration::ZERO,
        };
        CpuReading {
            events: KernelEvents {
                runtimes: Some(runtimes),
                ..KernelEvents::default()
            },
            ..CpuReading::default()
        }
    }

    fn node_memory(&mut self) -> Option<MemorySample> {
        None
    }

    fn memory_by_pod(&mut self) -> Option<MemoryByPod> {
        None
    }

    fn page_cache(&mut self) -> Option<PageCacheSample> {
        None
    }

    fn node(&mut self, _query: NodeQuery) -> NodeReading {
        NodeReading {
            memory: Usage {
                online_memory: Some(Bytes(0)),
                best_effort_memory: Some(Bytes(0)),
                ..Usage::default()
            },
            ..NodeReading::default()
        }
    }

    fn pod_usage(&mut self, query: PodUsageQuery) -> Option<Vec<PodUsage>> {
        // The Governor's view is never behind, so it asks for the same pods in the same order.
        let pairs = query.pods.into_iter().zip(self.pods);
        let usage = pairs.map(|(wanted, (index, _))| PodUsage {
            cpu: Some(self.used[*index]),
            memory: wanted.with_memory.then_some(Bytes(0)),
            ..PodUsage::unread(wanted.pod)
        });
        Some(usage.collect())
    }

    fn pod_cpu_times(&mut self, _pods: &[Arc<Pod>]) -> Vec<(Arc<Pod>, PodCpuTimes)> {
        Vec::new()
    }
}
