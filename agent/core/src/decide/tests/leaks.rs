//! Who goes when memory runs out, through the Governor, with an API server that may be away.

use super::{governor::amplified, harness::Harness, pressure::pressured, *};
use crate::{
    model::{BatchPod, DoNotEvict, Qos},
    policy::{EvictionScope, MemoryPressure, VictimSelection},
};

const SECOND: Duration = Duration::from_secs(1);
const PODS_LIMIT: Bytes = Bytes(41 * GIB);

/// A pod, what it holds, and how much more it takes each second.
struct Tenant {
    pod: Arc<Pod>,
    held: Bytes,
    growth: Bytes,
}

/// A node with 40 GiB for pods.
struct Machine {
    harness: Harness,
    tenants: Vec<Tenant>,
    cpu_millis: u64,
    runtime: Duration,
    /// The time that tasks have spent in reclaim at the limit of kubepods.
    stalled: Duration,
    /// How the API server answers an order. Absent: not at all.
    answer: fn(&EvictionOrder) -> Option<EvictionOutcome>,
    orders: Vec<EvictionOrder>,
    notes: Vec<Event>,
}

impl Machine {
    fn under(policy: NodePolicy) -> Self {
        Self {
            harness: Harness::live(policy),
            tenants: Vec::new(),
            cpu_millis: 0,
            runtime: Duration::ZERO,
            stalled: Duration::ZERO,
            answer: |_| Some(EvictionOutcome::Evicted),
            orders: Vec::new(),
            notes: Vec::new(),
        }
    }

    /// Any pod may be evicted for memory. Three steady replicas hold 8 GiB each, within their requests.
    fn with_replicas() -> Self {
        let rule = MemoryPressure {
            min_free: Bytes(0),
            victims: VictimSelection::in_scope(EvictionScope::All),
        };
        let mut machine = Self::under(NodePolicy {
            memory_pressure: enforced(rule),
            ..NodePolicy::default()
        });
        for name in ["steady-1", "steady-2", "steady-3"] {
            machine.add(pod(name, resources(0, 10)), 8, 0);
        }
        machine
    }

    fn add(&mut self, pod: Pod, held_gib: u64, mib_a_second: u64) -> &mut Self {
        let pod = Arc::new(Pod {
            cgroup_uid: pod.uid.clone(),
            namespace: "team".into(),
            ..pod
        });
        let tenant = Tenant {
            pod,
            held: Bytes(held_gib * GIB),
            growth: Bytes(mib_a_second * MIB),
        };
        self.tenants.push(tenant);
        self
    }

    fn held(&self) -> Bytes {
        self.tenants.iter().map(|tenant| tenant.held).sum()
    }

    fn run(&mut self, seconds: u64) -> &mut Self {
        for _ in 0..seconds {
            self.harness.pass_a_second();
            self.runtime += Duration::from_millis(self.cpu_millis);
            for index in 0..self.tenants.len() {
                let growth = self.tenants[index].growth.min(PODS_LIMIT - self.held());
                self.tenants[index].held = self.tenants[index].held + growth;
            }
            if self.held() == PODS_LIMIT {
                self.stalled += SECOND;
            }

            let pods = self.tenants.iter().map(|tenant| tenant.pod.clone());
            self.harness.view.pods = PodList::Watched(pods.collect());
            self.run_turn();
        }
        self
    }

    fn run_turn(&mut self) {
        let mut sensors = TenantSensors {
            now: self.harness.clock.now,
            runtime: self.runtime,
            stalled: self.stalled,
            held: self.held(),
            tenants: &self.tenants,
        };
        self.harness.requests.clear();
        self.harness.run_turn(&mut sensors);

        self.notes.extend(self.harness.events().cloned());
        let order = self.harness.orders().next().cloned();
        if let Some(order) = order {
            self.answer_order(&order);
            self.orders.push(order);
        }
    }

    fn answer_order(&mut self, order: &EvictionOrder) {
        let Some(outcome) = (self.answer)(order) else {
            return;
        };
        if outcome == EvictionOutcome::Evicted {
            self.tenants
                .retain(|tenant| tenant.pod != order.candidates[0].pod);
        }

        let clock = self.harness.clock;
        self.harness
            .governor
            .on_eviction_outcome(order.cause, outcome, clock);
    }

    fn victims(&self) -> Vec<&str> {
        self.orders
            .iter()
            .map(|order| order.candidates[0].pod.name.as_str())
            .collect()
    }

    fn first_candidates(&self) -> Vec<&str> {
        self.orders[0]
            .candidates
            .iter()
            .map(|candidate| candidate.pod.name.as_str())
            .collect()
    }

    fn messages(&self, action: EventReason) -> Vec<&str> {
        let notes = self.notes.iter().filter(|note| note.reason == action);
        notes.map(|note| note.message.as_str()).collect()
    }
}

/// The readings of a [`Machine`] in one turn.
struct TenantSensors<'a> {
    now: Moment,
    runtime: Duration,
    stalled: Duration,
    held: Bytes,
    tenants: &'a [Tenant],
}

impl Sensors for TenantSensors<'_> {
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
            available: Bytes(47 * GIB) - self.held,
            pods: self.held,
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
        for tenant in self.tenants {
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

fn leaker() -> Pod {
    pod("leaker", resources(0, 1))
}

fn protected_leaker() -> Pod {
    Pod {
        do_not_evict: Some(DoNotEvict::NoController),
        ..leaker()
    }
}

fn unanswered(order: &EvictionOrder) -> Option<EvictionOutcome> {
    Some(EvictionOutcome::Unknown(
        order.candidates[0].pod.uid.clone(),
    ))
}

#[test]
fn a_leak_goes_before_steady_pods_of_a_lower_class_and_priority() {
    let mut machine = Machine::with_replicas();
    machine
        .add(
            Pod {
                priority: 1000,
                qos: Qos::Guaranteed,
                ..leaker()
            },
            1,
            100,
        )
        .run(300);
    assert_eq!(
        (machine.victims(), machine.first_candidates()),
        (vec!["leaker"], vec!["leaker"])
    );
    assert!(
        machine.orders[0]
            .reason
            .to_string()
            .contains("team/leaker has grown to")
    );
}

#[test]
fn no_steady_pod_goes_for_a_leak_that_may_not_be_evicted_even_once_the_node_is_full() {
    let mut machine = Machine::with_replicas();
    machine.add(protected_leaker(), 1, 100).run(300);
    assert!(
        machine.held() == PODS_LIMIT && machine.orders.is_empty(),
        "{:?}",
        machine.victims()
    );
    assert!(
        machine
            .harness
            .view
            .node
            .taints
            .contains(&Taint::MemoryPressure)
    );

    assert!(machine.messages(EventReason::Taint)[0].contains("team/leaker has grown to"));
    let [reason] = machine.messages(EventReason::NothingToEvict)[..] else {
        panic!("not said once")
    };
    assert!(
        reason.contains("team/leaker") && reason.contains("no controller"),
        "{reason}"
    );
}

#[test]
fn a_leak_that_many_replicas_share_is_still_theirs() {
    let mut machine = Machine::with_replicas();
    for index in 0..8 {
        let name = format!("leaker-{index}");
        machine.add(
            Pod {
                priority: 1000,
                ..pod(&name, resources(0, 1))
            },
            1,
            20,
        );
    }
    machine.run(120);
    assert!(!machine.orders.is_empty());
    assert!(
        machine
            .victims()
            .iter()
            .all(|name| name.starts_with("leaker"))
    );
}

#[test]
fn batch_pods_go_first_then_the_leak_then_steady_pods_over_their_request() {
    let mut machine = Machine::with_replicas();
    let batch = Some(BatchPod {
        requests: resources(1000, 2),
        ..BatchPod::default()
    });
    machine.add(
        Pod {
            qos: Qos::BestEffort,
            ..pod("over", resources(0, 0))
        },
        3,
        0,
    );
    machine.add(
        Pod {
            has_local_data: true,
            ..pod("over, with data", resources(0, 0))
        },
        4,
        0,
    );
    machine.add(
        Pod {
            priority: 1000,
            ..leaker()
        },
        1,
        100,
    );
    machine
        .add(
            Pod {
                batch,
                priority: 2000,
                ..pod("batch", resources(0, 0))
            },
            1,
            0,
        )
        .run(90);
    assert_eq!(
        machine.first_candidates(),
        ["batch", "leaker", "over", "over, with data"]
    );
}

#[test]
fn a_steady_pod_goes_when_the_node_fills_with_no_pod_past_its_request() {
    let mut machine = Machine::with_replicas();
    machine
        .add(
            Pod {
                requests: resources(0, 30),
                ..protected_leaker()
            },
            1,
            100,
        )
        .run(160);
    assert_eq!(machine.victims(), ["steady-1"]);
}

#[test]
fn an_amplified_node_with_no_eviction_policy_is_tainted_and_loses_no_pod() {
    let mut machine = Machine::under(amplified());
    machine
        .add(
            Pod {
                declared_evictable: true,
                ..leaker()
            },
            30,
            100,
        )
        .run(200);
    assert!(
        machine
            .harness
            .view
            .node
            .taints
            .contains(&Taint::MemoryPressure)
    );
    assert!(machine.orders.is_empty());
}

#[test]
fn an_eviction_policy_can_be_tried_on_an_amplified_node_that_stays_guarded() {
    let memory_pressure = Machine::with_replicas()
        .harness
        .view
        .rules
        .policy
        .to_observing()
        .memory_pressure;
    let mut machine = Machine::under(NodePolicy {
        memory_pressure,
        ..amplified()
    });
    machine.add(leaker(), 30, 100).run(200);
    assert!(
        machine
            .harness
            .view
            .node
            .taints
            .contains(&Taint::MemoryPressure)
    );
    assert!(machine.orders.is_empty() && machine.messages(EventReason::Evict).len() == 1);
}

#[test]
fn requests_that_fail_during_an_outage_do_not_halt_the_rule() {
    let mut machine = Machine::with_replicas();
    machine.answer = unanswered;
    machine.add(leaker(), 14, 100).run(90);
    assert!(machine.orders.len() > 4 && machine.harness.governor.status().halted.is_empty());

    machine.answer = |_| Some(EvictionOutcome::Evicted);
    assert_eq!(machine.run(11).tenants.len(), 3);
}

#[test]
fn unanswered_requests_that_did_evict_halt_a_rule_that_does_not_help() {
    let mut machine = Machine::with_replicas();
    machine
        .harness
        .view
        .rules
        .policy
        .memory_pressure
        .as_mut()
        .unwrap()
        .rule
        .min_free = Bytes(100 * GIB);
    machine.answer = unanswered;
    for _ in 0..60 {
        machine.run(1);
        // Each victim is replaced at once, so the shortage stays the same.
        let Some(order) = machine.orders.pop() else {
            continue;
        };
        machine
            .tenants
            .retain(|tenant| tenant.pod != order.candidates[0].pod);
        let name = format!("{:?}", machine.harness.clock.now);
        machine.add(pod(&name, resources(0, 10)), 8, 0);
    }
    assert!(
        machine
            .harness
            .governor
            .status()
            .halted
            .contains_key(&EvictionCause::MemoryPressure)
    );
}

#[test]
fn an_emergency_does_not_wait_for_a_routine_eviction() {
    let answers: [fn(&EvictionOrder) -> Option<EvictionOutcome>; 2] = [|_| None, unanswered];
    for answer in answers {
        let mut machine = Machine::with_replicas();
        machine.harness.view.rules.policy.cpu_pressure =
            pressured(EvictionScope::All).policy.cpu_pressure;
        machine.cpu_millis = 9000;
        machine.answer = answer;
        machine.add(leaker(), 12, 0);
        while machine.orders.is_empty() {
            machine.run(1);
        }

        // The routine victim takes its 30 s to stop, and the node has 4 s left.
        let gone_by = Some(machine.harness.clock.wall + 30 * SECOND);
        Arc::make_mut(&mut machine.tenants[0].pod).termination_deadline = gone_by;
        machine.tenants[3].growth = Bytes(GIB);
        let causes: Vec<_> = machine
            .run(4)
            .orders
            .iter()
            .map(|order| order.cause)
            .collect();
        assert_eq!(
            causes,
            [EvictionCause::CpuPressure, EvictionCause::MemoryPressure]
        );
    }
}
