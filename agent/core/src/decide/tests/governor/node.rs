//! A node with steady readings for the tests of the Governor, and the policies that they share.

use std::{sync::Arc, time::Duration};

use crate::{
    decide::{
        AgentMode, CpuQuery, CpuReading, Governor, GovernorStatus, Grant, History, KernelEvents,
        MemoryByPod, MemorySample, NodeQuery, NodeReading, OnlineWaits, PageCacheSample,
        PodCpuTimes, PodMemory, PodUsage, PodUsageQuery, Runtimes, SavedState, Sensors,
        tests::{
            GIB, enforced,
            harness::{DriverCall, Harness},
            pod, resources, throttling,
        },
    },
    model::{Bytes, Millicores, Moment, Node, PerResource, Pod, PodUid, Ratio, Resources, Share},
    policy::{Amplification, Batch, NodePolicy, Watermarks},
};

/// A node of ten cores with one pod, `a`, which Volcano's watermarks may evict.
pub(super) struct TestNode {
    pub(super) harness: Harness,
    pub(super) sensors: SteadySensors,
    /// The budget's answer, which arrives at the start of the next run.
    pub(super) next_grant: Option<Grant>,
}

impl TestNode {
    pub(super) fn new(mode: AgentMode, policy: NodePolicy, saved: SavedState) -> Self {
        let mut harness = Harness::new(mode, policy, saved);
        harness.add_pod(Pod {
            volcano_best_effort: true,
            ..pod("a", resources(1000, 1))
        });

        Self {
            harness,
            sensors: SteadySensors {
                online_cpu: 2000,
                ..SteadySensors::default()
            },
            next_grant: None,
        }
    }

    pub(super) fn live(policy: NodePolicy) -> Self {
        Self::new(AgentMode::Live, policy, SavedState::default())
    }

    /// A node whose use is above the high watermark.
    pub(super) fn overloaded(mode: AgentMode, saved: SavedState) -> Self {
        let mut node = Self::new(mode, colocation(), saved);
        node.sensors.online_cpu = 9000;
        node
    }

    /// Runs one turn a second. The requests of earlier runs are forgotten.
    pub(super) fn run(&mut self, seconds: u64) {
        self.harness.requests.clear();
        if let Some(grant) = self.next_grant.take() {
            self.harness.grant(grant);
        }

        for second in 0..seconds {
            self.harness.pass_a_second();
            self.sensors.advance(self.harness.clock.now, second);
            self.harness.run_turn(&mut self.sensors);
        }
    }

    /// Starts a new Governor from the state that the last run saved, if it saved any.
    pub(super) fn restart(&mut self, mode: AgentMode) {
        let saved = self.last_saved_state().unwrap_or_default();
        self.harness.governor = Governor::new(mode, self.harness.clock, saved, History::default());
    }

    pub(super) fn last_saved_state(&self) -> Option<SavedState> {
        let mut newest_first = self.harness.requests.iter().rev();
        newest_first.find_map(|request| match request {
            DriverCall::Save(state) => Some(SavedState::clone(state)),
            _ => None,
        })
    }

    pub(super) fn add_pod(&mut self, pod: Pod) {
        self.harness.add_pod(pod);
    }

    /// Sets an annotation of the Node to "true".
    pub(super) fn annotate(&mut self, key: &str) {
        let annotations = &mut self.api_node_mut().annotations;
        annotations.insert(key.into(), "true".into());
    }

    /// The Node as the API server has it.
    pub(super) fn api_node(&self) -> &Node {
        &self.harness.view.node
    }

    pub(super) fn api_node_mut(&mut self) -> &mut Node {
        &mut self.harness.view.node
    }

    pub(super) fn policy_mut(&mut self) -> &mut NodePolicy {
        &mut self.harness.view.rules.policy
    }

    pub(super) fn status(&self) -> GovernorStatus {
        self.harness.governor.status()
    }

    /// Counts the requests of the last run that match.
    pub(super) fn count(&self, matches: impl Fn(&DriverCall) -> bool) -> usize {
        let requests = self.harness.requests.iter();
        requests.filter(|request| matches(request)).count()
    }

    pub(super) fn has_throttled(&self) -> bool {
        self.count(|request| matches!(request, DriverCall::Throttle(_))) > 0
    }

    /// Counts the orders of the last call of [`Self::run`] alone.
    pub(super) fn count_orders(&self) -> usize {
        self.harness.orders().count()
    }

    pub(super) fn count_events(&self, part: &str) -> usize {
        self.harness.count_events(part)
    }
}

/// Readings that stay as a test sets them.
#[derive(Default)]
pub(super) struct SteadySensors {
    /// The use of the online pods together, and of each pod, in millicores.
    pub(super) online_cpu: u64,
    /// The online pods' waits for a CPU. If they are set, best-effort pods use as much as they do.
    pub(super) online_waits: Option<OnlineWaits>,
    /// A pod that the watch has not shown yet takes this many more bytes in each second of a run.
    pub(super) unlisted_pod_growth: u64,
    /// How often the memory of the node's first pod has been asked for.
    pub(super) pod_memory_reads: usize,
    now: Moment,
    online_runtime: Duration,
    held: Bytes,
}

impl SteadySensors {
    fn advance(&mut self, now: Moment, second_of_run: u64) {
        self.now = now;
        self.online_runtime += Duration::from_millis(self.online_cpu);
        self.held = Bytes(30 * GIB + second_of_run * self.unlisted_pod_growth);
    }
}

impl Sensors for SteadySensors {
    fn cpu(&mut self, _query: CpuQuery) -> CpuReading {
        let best_effort = match self.online_waits {
            Some(_) => self.online_runtime,
            None => Duration::ZERO,
        };
        let runtimes = Runtimes {
            at: self.now,
            online: self.online_runtime,
            best_effort,
        };

        CpuReading {
            events: KernelEvents {
                runtimes: Some(runtimes),
                ..KernelEvents::default()
            },
            host: None,
            online_waits: self.online_waits.clone(),
        }
    }

    fn node_memory(&mut self) -> Option<MemorySample> {
        Some(MemorySample {
            now: self.now,
            available: Bytes(47 * GIB) - self.held,
            pods: self.held,
            pods_limit: Some(Bytes(41 * GIB)),
            ..MemorySample::default()
        })
    }

    fn memory_by_pod(&mut self) -> Option<MemoryByPod> {
        let memory = PodMemory {
            held: self.held,
            ..PodMemory::default()
        };
        Some(MemoryByPod::from([(PodUid("new".into()), memory)]))
    }

    fn page_cache(&mut self) -> Option<PageCacheSample> {
        None
    }

    fn node(&mut self, _query: NodeQuery) -> NodeReading {
        NodeReading::default()
    }

    fn pod_usage(&mut self, query: PodUsageQuery) -> Option<Vec<PodUsage>> {
        if query.pods.first().is_some_and(|first| first.with_memory) {
            self.pod_memory_reads += 1;
        }

        let usage = query.pods.into_iter().map(|wanted| PodUsage {
            cpu: Some(Millicores(self.online_cpu)),
            ..PodUsage::unread(wanted.pod)
        });
        Some(usage.collect())
    }

    fn pod_cpu_times(&mut self, _pods: &[Arc<Pod>]) -> Vec<(Arc<Pod>, PodCpuTimes)> {
        Vec::new()
    }
}

/// Throttling, and watermarks that evict above 80% of use until it is under 30%.
pub(super) fn colocation() -> NodePolicy {
    let watermarks = Watermarks {
        high: PerResource::from_fn(|_| Share(0.8)),
        low: PerResource::from_fn(|_| Share(0.3)),
    };
    NodePolicy {
        throttling: enforced(throttling()),
        watermarks: enforced(watermarks),
        ..NodePolicy::default()
    }
}

/// A static ratio of 2 for CPU, and no other rule.
pub(in crate::decide::tests) fn amplified() -> NodePolicy {
    let amplification = Amplification {
        static_ratio: PerResource {
            cpu: Ratio(2.0),
            memory: Ratio(1.0),
        },
        target_load: PerResource::default(),
        ..Amplification::default()
    };
    NodePolicy {
        amplification: enforced(amplification),
        ..NodePolicy::default()
    }
}

/// Batch CPU at this share, and no other rule.
pub(super) fn batch_cpu(share: f64) -> NodePolicy {
    let batch = Batch {
        share: PerResource {
            cpu: Some(Share(share)),
            memory: None,
        },
    };
    NodePolicy {
        batch: enforced(batch),
        ..NodePolicy::default()
    }
}

/// The pod of another project's node agent.
pub(super) fn other_agent() -> Pod {
    Pod {
        is_other_agent: true,
        ..pod("other", Resources::default())
    }
}
