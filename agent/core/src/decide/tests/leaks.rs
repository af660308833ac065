//! Tests of which pod is evicted when memory runs out. They run the whole Governor, against an API
//! server that may be away.

use std::{sync::Arc, time::Duration};

use super::{
    governor::amplified,
    harness::Harness,
    pressure::{candidate_names, with_cpu_rule},
    world::{GIB, MIB, enforced, pod, resources},
};
use crate::{
    decide::{
        CpuQuery, CpuReading, EventReason, EvictionOrder, EvictionOutcome, KernelEvents,
        MemoryByPod, MemorySample, NodeQuery, NodeReading, PageCacheSample, PodCpuTimes, PodList,
        PodMemory, PodUsage, PodUsageQuery, ReclaimStalls, Runtimes, Sensors,
    },
    model::{BatchPod, Bytes, DoNotEvict, Millicores, Moment, Pod, Qos, Taint},
    policy::{EvictionCause, EvictionScope, MemoryPressure, NodePolicy, VictimSelection},
};

const SECOND: Duration = Duration::from_secs(1);
/// The memory limit of kubepods, on a node with 40 GiB of allocatable.
const PODS_LIMIT: Bytes = Bytes(41 * GIB);
/// The node's available memory when it has no pods.
const AVAILABLE_WHEN_EMPTY: Bytes = Bytes(47 * GIB);

/// A pod, and the memory that it holds.
struct Tenant {
    pod: Arc<Pod>,
    held: Bytes,
    growth_per_second: Bytes,
}

impl Tenant {
    /// A pod whose memory does not grow.
    fn holding_gib(pod: Pod, gib: u64) -> Self {
        let pod = Pod {
            cgroup_uid: pod.uid.clone(),
            namespace: "team".into(),
            ..pod
        };
        Self {
            pod: Arc::new(pod),
            held: Bytes(gib * GIB),
            growth_per_second: Bytes(0),
        }
    }

    fn leaking_mib_per_second(self, mib: u64) -> Self {
        Self {
            growth_per_second: Bytes(mib * MIB),
            ..self
        }
    }
}

/// A model of a node's pods, and the readings that they give.
#[derive(Default)]
struct TenantModel {
    now: Moment,
    tenants: Vec<Tenant>,
    /// The CPU that all pods use.
    cpu_use: Millicores,
    runtime: Duration,
    /// The time that tasks have spent in reclaim at the limit of kubepods.
    stalled: Duration,
}

impl TenantModel {
    fn held(&self) -> Bytes {
        self.tenants.iter().map(|tenant| tenant.held).sum()
    }

    /// Runs the pods for the second that ends at `now`. They grow until kubepods is full, and then
    /// stall.
    fn pass_a_second(&mut self, now: Moment) {
        self.now = now;
        self.runtime += Duration::from_millis(self.cpu_use.0);

        let mut headroom = PODS_LIMIT - self.held();
        for tenant in &mut self.tenants {
            let growth = tenant.growth_per_second.min(headroom);
            tenant.held = tenant.held + growth;
            headroom = headroom - growth;
        }
        if self.held() == PODS_LIMIT {
            self.stalled += SECOND;
        }
    }

    fn remove_victim(&mut self, order: &EvictionOrder) {
        let victim = &order.candidates[0].pod;
        self.tenants.retain(|tenant| tenant.pod != *victim);
    }
}

impl Sensors for TenantModel {
    fn cpu(&mut self, _query: CpuQuery) -> CpuReading {
        let runtimes = Runtimes {
            at: self.now,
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
        Some(MemorySample {
            now: self.now,
            available: AVAILABLE_WHEN_EMPTY - self.held(),
            pods: self.held(),
            pods_limit: Some(PODS_LIMIT),
            stalled: Some(ReclaimStalls {
                node: Duration::ZERO,
                kubepods: self.stalled,
            }),
            ..MemorySample::default()
        })
    }

    fn memory_by_pod(&mut self) -> Option<MemoryByPod> {
        let mut by_pod = MemoryByPod::new();
        for tenant in &self.tenants {
            let memory = PodMemory {
                held: tenant.held,
                ..PodMemory::default()
            };
            by_pod.insert(tenant.pod.uid.clone(), memory);
        }
        Some(by_pod)
    }

    fn page_cache(&mut self) -> Option<PageCacheSample> {
        None
    }

    fn node(&mut self, _query: NodeQuery) -> NodeReading {
        NodeReading::default()
    }

    fn pod_usage(&mut self, _query: PodUsageQuery) -> Option<Vec<PodUsage>> {
        let usage = self.tenants.iter().map(|tenant| PodUsage {
            cpu: Some(Millicores(1000)),
            memory: Some(tenant.held),
            ..PodUsage::unread(tenant.pod.clone())
        });
        Some(usage.collect())
    }

    fn pod_cpu_times(&mut self, _pods: &[Arc<Pod>]) -> Vec<(Arc<Pod>, PodCpuTimes)> {
        Vec::new()
    }
}

/// What becomes of a request for an eviction.
#[derive(Clone, Copy)]
enum ApiBehaviour {
    Evicts,
    /// The request fails, and nobody knows whether it took effect.
    Fails,
    /// The request never ends.
    Hangs,
}

/// A Governor on a [`TenantModel`].
struct LeakRig {
    harness: Harness,
    node: TenantModel,
    api: ApiBehaviour,
}

impl LeakRig {
    fn new(policy: NodePolicy) -> Self {
        Self {
            harness: Harness::live(policy),
            node: TenantModel::default(),
            api: ApiBehaviour::Evicts,
        }
    }

    /// A node with three steady replicas, from which any pod may be evicted for memory.
    fn with_replicas() -> Self {
        let mut rig = Self::new(evict_any_pod_for_memory());
        for name in ["steady-1", "steady-2", "steady-3"] {
            rig.add(steady_replica(name));
        }
        rig
    }

    fn add(&mut self, tenant: Tenant) {
        self.node.tenants.push(tenant);
    }

    fn policy_mut(&mut self) -> &mut NodePolicy {
        &mut self.harness.view.rules.policy
    }

    fn run(&mut self, seconds: u64) {
        for _ in 0..seconds {
            self.run_a_second();
        }
    }

    /// Runs one turn, and returns the eviction that it ordered, if any.
    fn run_a_second(&mut self) -> Option<EvictionOrder> {
        self.harness.pass_a_second();
        self.node.pass_a_second(self.harness.clock.now);

        let pods = self.node.tenants.iter().map(|tenant| tenant.pod.clone());
        self.harness.view.pods = PodList::Watched(pods.collect());

        let earlier_orders = self.harness.orders().count();
        self.harness.run_turn(&mut self.node);

        let order = self.harness.orders().nth(earlier_orders)?.clone();
        self.answer(&order);
        Some(order)
    }

    fn answer(&mut self, order: &EvictionOrder) {
        let outcome = match self.api {
            ApiBehaviour::Evicts => {
                self.node.remove_victim(order);
                EvictionOutcome::Evicted
            }
            ApiBehaviour::Fails => EvictionOutcome::Unknown(order.candidates[0].pod.uid.clone()),
            ApiBehaviour::Hangs => return,
        };

        let governor = &mut self.harness.governor;
        governor.on_eviction_outcome(order.cause, outcome, self.harness.clock);
    }

    /// Returns the first candidate of each order.
    fn victims(&self) -> Vec<&str> {
        self.harness
            .orders()
            .map(|order| order.candidates[0].pod.name.as_str())
            .collect()
    }

    fn first_order(&self) -> &EvictionOrder {
        self.harness.orders().next().unwrap()
    }

    fn has_memory_taint(&self) -> bool {
        let taints = &self.harness.view.node.taints;
        taints.contains(&Taint::MemoryPressure)
    }

    fn messages(&self, reason: EventReason) -> Vec<&str> {
        self.harness
            .events()
            .filter(|event| event.reason == reason)
            .map(|event| event.message.as_str())
            .collect()
    }
}

fn evict_any_pod_for_memory() -> NodePolicy {
    let rule = MemoryPressure {
        min_free: Bytes(0),
        victims: VictimSelection::in_scope(EvictionScope::All),
    };
    NodePolicy {
        memory_pressure: enforced(rule),
        ..NodePolicy::default()
    }
}

/// A pod that holds 8 GiB of the 10 that it requests.
fn steady_replica(name: &str) -> Tenant {
    Tenant::holding_gib(pod(name, resources(0, 10)), 8)
}

fn leaker() -> Pod {
    pod("leaker", resources(0, 1))
}

/// A leaker that no rule may evict.
fn protected_leaker() -> Pod {
    Pod {
        do_not_evict: Some(DoNotEvict::NoController),
        ..leaker()
    }
}

#[test]
fn a_leak_goes_before_steady_pods_of_a_lower_class_and_priority() {
    let important = Pod {
        priority: 1000,
        qos: Qos::Guaranteed,
        ..leaker()
    };
    let mut rig = LeakRig::with_replicas();
    rig.add(Tenant::holding_gib(important, 1).leaking_mib_per_second(100));

    rig.run(300);

    assert_eq!(rig.victims(), ["leaker"]);
    let order = rig.first_order();
    assert_eq!(candidate_names(&order.candidates), ["leaker"]);
    let reason = order.reason.to_string();
    assert!(reason.contains("team/leaker has grown to"), "{reason}");
}

#[test]
fn no_steady_pod_goes_for_a_leak_that_may_not_be_evicted_even_once_the_node_is_full() {
    let mut rig = LeakRig::with_replicas();
    rig.add(Tenant::holding_gib(protected_leaker(), 1).leaking_mib_per_second(100));

    rig.run(300);

    assert_eq!(rig.node.held(), PODS_LIMIT);
    assert!(rig.victims().is_empty(), "{:?}", rig.victims());
    assert!(rig.has_memory_taint());
    assert!(rig.messages(EventReason::Taint)[0].contains("team/leaker has grown to"));

    let [explanation] = rig.messages(EventReason::NothingToEvict)[..] else {
        panic!("not said once")
    };
    assert!(explanation.contains("team/leaker"), "{explanation}");
    assert!(explanation.contains("no controller"), "{explanation}");
}

#[test]
fn a_leak_that_many_replicas_share_is_still_theirs() {
    let mut rig = LeakRig::with_replicas();
    for index in 0..8 {
        let replica = Pod {
            priority: 1000,
            ..pod(&format!("leaker-{index}"), resources(0, 1))
        };
        rig.add(Tenant::holding_gib(replica, 1).leaking_mib_per_second(20));
    }

    rig.run(120);

    let victims = rig.victims();
    assert!(!victims.is_empty());
    assert!(victims.iter().all(|name| name.starts_with("leaker")));
}

#[test]
fn batch_pods_go_first_then_the_leak_then_steady_pods_over_their_request() {
    let over_request = Pod {
        qos: Qos::BestEffort,
        ..pod("over", resources(0, 0))
    };
    let over_request_with_data = Pod {
        has_local_data: true,
        ..pod("over, with data", resources(0, 0))
    };
    let important_leaker = Pod {
        priority: 1000,
        ..leaker()
    };
    let batch = Pod {
        batch: Some(BatchPod {
            requests: resources(1000, 2),
            ..BatchPod::default()
        }),
        priority: 2000,
        ..pod("batch", resources(0, 0))
    };

    let mut rig = LeakRig::with_replicas();
    rig.add(Tenant::holding_gib(over_request, 3));
    rig.add(Tenant::holding_gib(over_request_with_data, 4));
    rig.add(Tenant::holding_gib(important_leaker, 1).leaking_mib_per_second(100));
    rig.add(Tenant::holding_gib(batch, 1));

    rig.run(90);

    assert_eq!(
        candidate_names(&rig.first_order().candidates),
        ["batch", "leaker", "over", "over, with data"]
    );
}

#[test]
fn a_steady_pod_goes_when_the_node_fills_with_no_pod_past_its_request() {
    let within_request = Pod {
        requests: resources(0, 30),
        ..protected_leaker()
    };
    let mut rig = LeakRig::with_replicas();
    rig.add(Tenant::holding_gib(within_request, 1).leaking_mib_per_second(100));

    rig.run(160);

    assert_eq!(rig.victims(), ["steady-1"]);
}

#[test]
fn an_amplified_node_with_no_eviction_policy_is_tainted_and_loses_no_pod() {
    let evictable = Pod {
        declared_evictable: true,
        ..leaker()
    };
    let mut rig = LeakRig::new(amplified());
    rig.add(Tenant::holding_gib(evictable, 30).leaking_mib_per_second(100));

    rig.run(200);

    assert!(rig.has_memory_taint());
    assert!(rig.victims().is_empty());
}

#[test]
fn an_eviction_policy_can_be_tried_on_an_amplified_node_that_stays_guarded() {
    let mut rig = LeakRig::new(NodePolicy {
        memory_pressure: evict_any_pod_for_memory().to_observing().memory_pressure,
        ..amplified()
    });
    rig.add(Tenant::holding_gib(leaker(), 30).leaking_mib_per_second(100));

    rig.run(200);

    assert!(rig.has_memory_taint());
    assert!(rig.victims().is_empty());
    assert_eq!(rig.messages(EventReason::Evict).len(), 1);
}

#[test]
fn requests_that_fail_during_an_outage_do_not_halt_the_rule() {
    let mut rig = LeakRig::with_replicas();
    rig.add(Tenant::holding_gib(leaker(), 14).leaking_mib_per_second(100));

    rig.api = ApiBehaviour::Fails;
    rig.run(90);
    assert!(rig.harness.orders().count() > 4);
    assert!(rig.harness.governor.status().halted.is_empty());

    rig.api = ApiBehaviour::Evicts;
    rig.run(11);
    assert_eq!(rig.node.tenants.len(), 3);
}

#[test]
fn failed_requests_that_did_evict_halt_a_rule_that_does_not_help() {
    let mut rig = LeakRig::with_replicas();
    let rule = &mut rig.policy_mut().memory_pressure.as_mut().unwrap().rule;
    rule.min_free = Bytes(100 * GIB);
    rig.api = ApiBehaviour::Fails;

    for second in 0..60 {
        // Each victim is replaced at once, so the shortage stays the same.
        if let Some(order) = rig.run_a_second() {
            rig.node.remove_victim(&order);
            rig.add(steady_replica(&format!("replacement-{second}")));
        }
    }

    let halted = rig.harness.governor.status().halted;
    assert!(halted.contains_key(&EvictionCause::MemoryPressure));
}

#[test]
fn an_emergency_does_not_wait_for_a_routine_eviction() {
    for api in [ApiBehaviour::Hangs, ApiBehaviour::Fails] {
        let mut rig = LeakRig::with_replicas();
        rig.policy_mut().cpu_pressure = with_cpu_rule(EvictionScope::All).policy.cpu_pressure;
        rig.node.cpu_use = Millicores(9000);
        rig.api = api;
        rig.add(Tenant::holding_gib(leaker(), 12));
        while rig.victims().is_empty() {
            rig.run(1);
        }

        // The routine victim takes its 30 s to stop, and the node has 4 s left.
        let [routine_victim, .., leaking] = &mut rig.node.tenants[..] else {
            panic!("the pods have gone");
        };
        let deadline = rig.harness.clock.wall + 30 * SECOND;
        Arc::make_mut(&mut routine_victim.pod).termination_deadline = Some(deadline);
        leaking.growth_per_second = Bytes(GIB);
        rig.run(4);

        let causes: Vec<_> = rig.harness.orders().map(|order| order.cause).collect();
        assert_eq!(
            causes,
            [EvictionCause::CpuPressure, EvictionCause::MemoryPressure]
        );
    }
}
