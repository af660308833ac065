//! Tests of the rule for sudden memory pressure, which samples the node once a second.

use std::time::Duration;

use super::{
    numa::{BELOW_MIN, numa_node_1},
    world::{GIB, MIB, World, enforced, pod, resources},
};
use crate::{
    decide::{
        Decisions,
        input::{
            CpusetMems, MemoryByPod, MemorySample, NodeMemory, PodMemory, ReclaimStalls,
            nodes_under_pressure,
        },
    },
    model::{Bytes, NumaId, Pod, PodUid},
    policy::{EvictionScope, MemoryPressure, NodePolicy, VictimSelection},
};

/// The pod whose memory never changes.
const BYSTANDER: &str = "bystander";
const BYSTANDER_GIB: u64 = 28;
/// The pod whose memory each test controls.
const GROWER: &str = "grower";

/// How many seconds before memory would run out a pod is evicted, unless evictions have been slow.
const LEAD_SECONDS: u64 = 9;

fn mib(count: u64) -> Bytes {
    Bytes(count * MIB)
}

fn gib(count: u64) -> Bytes {
    Bytes(count * GIB)
}

/// An eviction order, and the second of its run at which it came.
#[derive(Debug, PartialEq)]
struct TimedOrder {
    second: u64,
    victim: String,
}

fn order_at(second: u64, victim: &str) -> TimedOrder {
    TimedOrder {
        second,
        victim: victim.into(),
    }
}

/// A node of 48 GiB, of which 7 are reserved and 1 is kubelet's eviction threshold. Beside the
/// bystander, 12 GiB is left for pods, and 17 GiB on the node above that threshold.
struct GrowthRig {
    world: World,
    rule: MemoryPressure,
    /// The sample while the grower holds nothing.
    base_sample: MemorySample,
    /// The grower's request and limit.
    grower: PodMemory,
    /// The second at which the node was first tainted.
    tainted_at: Option<u64>,
    orders: Vec<TimedOrder>,
}

impl GrowthRig {
    fn new() -> Self {
        let rule = MemoryPressure {
            min_free: Bytes(0),
            victims: VictimSelection::in_scope(EvictionScope::All),
        };
        let mut world = World::new(NodePolicy {
            memory_pressure: enforced(rule.clone()),
            ..NodePolicy::default()
        });

        for name in [BYSTANDER, GROWER] {
            let pod = Pod {
                cgroup_uid: PodUid(name.into()),
                ..pod(name, resources(0, 1))
            };
            world.add(pod, resources(0, BYSTANDER_GIB));
        }
        let grower_usage = world.snapshot.pods.last_mut().unwrap();
        grower_usage.numa = [(NumaId(1), gib(1))].into();

        let base_sample = MemorySample {
            available: gib(18),
            pods: gib(BYSTANDER_GIB),
            pods_limit: Some(gib(41)),
            stalled: Some(ReclaimStalls::default()),
            node: NodeMemory {
                allocatable: gib(40),
                capacity: gib(48),
                ..NodeMemory::default()
            },
            ..MemorySample::default()
        };

        Self {
            world,
            rule,
            base_sample,
            grower: PodMemory::default(),
            tainted_at: None,
            orders: Vec::new(),
        }
    }

    /// Runs for five minutes in which the grower leaks at this rate.
    fn leak(&mut self, mib_per_second: u64) {
        self.grow(300, |second| mib(second * mib_per_second));
    }

    /// Runs with the grower holding what `held_at` gives for each second.
    fn grow(&mut self, seconds: u64, held_at: impl Fn(u64) -> Bytes) {
        for second in 0..seconds {
            self.take_sample(second, self.base_sample.clone(), held_at(second));
        }
    }

    /// Passes one second. The rule sees `sample`, with what the grower holds added to it.
    fn take_sample(&mut self, second: u64, mut sample: MemorySample, grower_holds: Bytes) {
        let snapshot = &mut self.world.snapshot;
        snapshot.now = snapshot.now + Duration::from_secs(1);
        snapshot.pods.last_mut().unwrap().memory = Some(grower_holds);

        sample.now = snapshot.now;
        sample.pods = sample.pods + grower_holds;
        sample.available = sample.available - grower_holds;
        sample.numa_under_pressure = nodes_under_pressure(&sample.numa, &CpusetMems::new());

        let by_pod = self.memory_by_pod(grower_holds);
        let memory_rule = &mut self.world.reviewer.rules.memory;
        if memory_rule.wants_pods(&sample, &self.rule) {
            sample.by_pod = Some(by_pod);
        }
        memory_rule.observe(Some(sample), &self.rule);

        self.react(second);
    }

    fn memory_by_pod(&self, grower_holds: Bytes) -> MemoryByPod {
        let bystander = PodMemory {
            held: gib(BYSTANDER_GIB),
            ..PodMemory::default()
        };
        let grower = PodMemory {
            held: grower_holds,
            ..self.grower
        };
        MemoryByPod::from([
            (PodUid(BYSTANDER.into()), bystander),
            (PodUid(GROWER.into()), grower),
        ])
    }

    /// Records the taint and the order that the latest sample calls for. The victim stays on the
    /// node.
    fn react(&mut self, second: u64) {
        let world = &mut self.world;
        let mut decisions = Decisions::default();
        world
            .reviewer
            .react_to_memory_pressure(&world.snapshot, &world.policy, &mut decisions);

        if self.tainted_at.is_none() && !decisions.node.taints.is_empty() {
            self.tainted_at = Some(second);
        }
        if let Some(order) = decisions.eviction {
            let victim = &order.candidates[0];
            assert_eq!(victim.grace, Some(Duration::from_secs(1)));

            world
                .reviewer
                .record_eviction(order.cause, world.snapshot.now);
            self.orders.push(order_at(second, &victim.pod.name));
        }
    }
}

#[test]
fn a_leak_taints_thirty_seconds_before_kubelet_would_act_and_is_evicted_nine_before() {
    let mut rig = GrowthRig::new();

    // The 12 GiB that are left for pods last for 96 s.
    rig.leak(128);

    assert_eq!(rig.tainted_at, Some(96 - 30));
    assert_eq!(rig.orders[0], order_at(96 - LEAD_SECONDS, GROWER));
}

#[test]
fn a_leak_outside_the_pods_gets_the_same_lead_on_the_nodes_own_memory() {
    let mut rig = GrowthRig::new();

    // The 17 GiB that are left on the node last for 136 s.
    for second in 0..200 {
        let mut sample = rig.base_sample.clone();
        sample.available = sample.available - mib(128 * second);
        rig.take_sample(second, sample, Bytes(0));
    }

    assert_eq!(rig.tainted_at, Some(136 - 30));
    assert_eq!(rig.orders[0], order_at(136 - LEAD_SECONDS, BYSTANDER));
}

#[test]
fn where_evictions_are_slow_the_next_comes_sooner() {
    let mut rig = GrowthRig::new();

    // The first leak goes on for 8 s after its order, and the second begins at 100 s.
    rig.grow(200, |second| match second {
        ..95 => mib(128 * second),
        _ => mib(128 * second.saturating_sub(100)),
    });

    assert_eq!(rig.orders[0].second, 96 - LEAD_SECONDS);
    assert_eq!(rig.orders[1].second, 196 - 3 * 8);
}

#[test]
fn a_pod_that_fills_its_request_stays_unless_the_node_lacks_the_memory() {
    let fill = |request: Bytes, stop_at: Bytes| {
        let mut rig = GrowthRig::new();
        rig.grower.request = request;
        rig.grow(60, |second| mib(second * 1000).min(stop_at + mib(3)));
        rig
    };

    let fits = fill(gib(11), gib(11));
    assert_eq!(fits.tainted_at, None);
    assert_eq!(fits.orders, []);

    let leaks_past_its_request = fill(gib(6), gib(99));
    assert_eq!(leaks_past_its_request.orders[0], order_at(8, GROWER));

    let requests_too_much = fill(gib(14), gib(14));
    assert_eq!(requests_too_much.orders[0], order_at(4, GROWER));
}

#[test]
fn a_warm_up_whose_end_the_node_shows_late_is_no_trend() {
    let mut rig = GrowthRig::new();
    rig.grower.request = gib(11);

    for second in 0..30 {
        let held = mib(second * 1000).min(mib(10_500));
        let shown_by_node = mib(second * 1000).min(mib(11_000));

        let mut sample = rig.base_sample.clone();
        sample.pods = sample.pods + (shown_by_node - held);
        rig.take_sample(second, sample, held);
    }

    assert_eq!(rig.tainted_at, None);
}

#[test]
fn one_large_allocation_is_no_pressure() {
    let mut rig = GrowthRig::new();

    rig.grow(60, |second| if second > 20 { mib(11_000) } else { mib(0) });

    assert_eq!(rig.tainted_at, None);
}

#[test]
fn growth_that_a_pods_limit_will_stop_evicts_nothing() {
    let orders_with_limit = |limit: Bytes| {
        let mut rig = GrowthRig::new();
        rig.grower.limit = Some(limit);
        rig.grow(60, |second| mib(second * 512).min(limit));
        rig.orders
    };

    assert!(orders_with_limit(gib(11)).is_empty());
    assert!(!orders_with_limit(gib(20)).is_empty());
}

/// The way in which a node of 64 GiB is set up. Amounts are in MiB.
struct NodeLayout {
    name: &'static str,
    huge_pages: u64,
    kubepods_limit: u64,
    allocatable: u64,
    available: u64,
    /// The second at which a leak of 100 MiB a second would meet the first limit.
    runs_out_at: u64,
}

impl NodeLayout {
    fn rig(&self) -> GrowthRig {
        let mut rig = GrowthRig::new();
        rig.base_sample = MemorySample {
            available: mib(self.available),
            pods_limit: Some(mib(self.kubepods_limit)),
            node: NodeMemory {
                allocatable: mib(self.allocatable),
                capacity: gib(64),
                huge_pages: mib(self.huge_pages),
                eviction_threshold: None,
            },
            ..MemorySample::default()
        };
        rig
    }
}

#[test]
fn kubelets_threshold_is_found_behind_huge_pages_percentages_and_reservations() {
    let layouts = [
        NodeLayout {
            name: "huge pages",
            huge_pages: 32_768,
            kubepods_limit: 64_512,
            allocatable: 31_644,
            available: 27_000,
            runs_out_at: 269,
        },
        NodeLayout {
            name: "huge pages and no reservation",
            huge_pages: 32_768,
            kubepods_limit: 65_536,
            allocatable: 32_668,
            available: 27_000,
            runs_out_at: 269,
        },
        NodeLayout {
            name: "a threshold of 10%",
            huge_pages: 0,
            kubepods_limit: 64_512,
            allocatable: 57_958,
            available: 26_554,
            runs_out_at: 200,
        },
        NodeLayout {
            name: "allocatable not enforced",
            huge_pages: 0,
            kubepods_limit: 65_536,
            allocatable: 45_000,
            available: 20_100,
            runs_out_at: 200,
        },
    ];

    for layout in layouts {
        let mut steady = layout.rig();
        steady.leak(0);
        assert_eq!(steady.tainted_at, None, "{}", layout.name);

        let mut leaking = layout.rig();
        leaking.leak(100);
        let expected = order_at(layout.runs_out_at - LEAD_SECONDS, GROWER);
        assert_eq!(leaking.orders.first(), Some(&expected), "{}", layout.name);
    }
}

#[test]
fn where_no_limit_shows_kubelets_threshold_the_operator_can_give_it() {
    for (threshold, runs_out_at) in [(None, 200), (Some(mib(5100)), 150)] {
        let mut rig = GrowthRig::new();
        let sample = &mut rig.base_sample;
        sample.node.eviction_threshold = threshold;
        sample.pods_limit = Some(sample.node.capacity);
        sample.available = mib(20_100);

        rig.leak(100);

        assert_eq!(rig.orders[0], order_at(runs_out_at - LEAD_SECONDS, GROWER));
    }
}

#[test]
fn past_a_limit_with_no_growth_only_the_policys_own_threshold_evicts() {
    for (min_free, evicts) in [(gib(0), false), (gib(1), true)] {
        let mut rig = GrowthRig::new();
        rig.base_sample.available = mib(512);
        rig.rule.min_free = min_free;

        rig.leak(0);

        assert_eq!(!rig.orders.is_empty(), evicts);
    }
}

#[test]
fn a_false_alarm_costs_three_pods_an_hour() {
    let mut rig = GrowthRig::new();
    rig.rule.min_free = gib(20);
    rig.base_sample.available = gib(10);

    rig.grow(3600, |_| Bytes(0));
    assert_eq!(rig.orders.len(), 3);

    rig.grow(3600, |_| Bytes(0));
    assert_eq!(rig.orders.len(), 6);
}

/// The reason for which tasks stall in reclaim.
#[derive(Clone, Copy)]
enum StallCause {
    NodeShortage,
    KubepodsLimit,
}

/// Returns the victim of three seconds in which tasks stall half the time. `adjust` changes the
/// sample.
fn victim_of_stall(cause: StallCause, adjust: fn(&mut MemorySample)) -> Option<String> {
    let mut rig = GrowthRig::new();
    adjust(&mut rig.base_sample);

    for second in 0..3 {
        let total = Duration::from_millis(500 * second);
        let mut stalls = ReclaimStalls::default();
        match cause {
            StallCause::NodeShortage => stalls.node = total,
            StallCause::KubepodsLimit => stalls.kubepods = total,
        }

        let mut sample = rig.base_sample.clone();
        sample.stalled = Some(stalls);
        rig.take_sample(second, sample, Bytes(0));
    }
    rig.orders.first().map(|order| order.victim.clone())
}

#[test]
fn stalls_evict_only_where_little_is_left_to_reclaim() {
    let while_streaming = victim_of_stall(StallCause::NodeShortage, |sample| {
        sample.numa = vec![numa_node_1(BELOW_MIN, 9000)];
    });
    assert_eq!(while_streaming, None);

    let at_a_pods_own_limit = victim_of_stall(StallCause::KubepodsLimit, |_| {});
    assert_eq!(at_a_pods_own_limit, None);

    let with_kubepods_full = victim_of_stall(StallCause::KubepodsLimit, |sample| {
        sample.pods = gib(41);
    });
    assert_eq!(with_kubepods_full.unwrap(), BYSTANDER);

    let with_the_node_full = victim_of_stall(StallCause::NodeShortage, |sample| {
        sample.available = mib(512);
    });
    assert_eq!(with_the_node_full.unwrap(), BYSTANDER);

    let with_a_numa_node_full = victim_of_stall(StallCause::NodeShortage, |sample| {
        sample.numa = vec![numa_node_1(BELOW_MIN, 0)];
    });
    assert_eq!(with_a_numa_node_full.unwrap(), GROWER);
}
