//! Sudden memory pressure, looked at once a second as the agent does.

use super::{memory::numa_node, *};
use crate::{
    decide::input::{NodeMemory, nodes_under_pressure},
    model::NumaId,
    policy::{EvictionScope, MemoryPressure, VictimSelection},
};

/// The node has 48 GiB, of which 7 are reserved and 1 is kubelet's threshold. Beside a bystander of
/// 28 GiB, 12 GiB is left for pods, and 17 GiB on the node above that threshold.
struct Watch {
    world: World,
    node: NodeMemory,
    signal: MemorySample,
    rule: MemoryPressure,
    grower: PodMemory,
    /// The seconds at which the taint first came, and at which each pod was ordered to go.
    tainted_at: Option<u64>,
    orders: Vec<(u64, String)>,
}

impl Watch {
    fn new() -> Self {
        let rule = MemoryPressure {
            min_free: Bytes(0),
            victims: VictimSelection::in_scope(EvictionScope::All),
        };
        let policy = NodePolicy {
            memory_pressure: enforced(rule.clone()),
            ..Default::default()
        };
        let mut world = World::new(policy);
        for name in ["bystander", "grower"] {
            let pod = Pod {
                cgroup_uid: PodUid(name.into()),
                ..pod(name, resources(0, 1))
            };
            world.add(pod, resources(0, 28));
        }
        world.snapshot.pods[1].numa = [(NumaId(1), Bytes(GIB))].into();
        let [allocatable, capacity, huge_pages] = [40, 48, 0].map(|gib| Bytes(gib * GIB));
        let signal = MemorySample {
            available: Bytes(18 * GIB),
            pods: Bytes(28 * GIB),
            pods_limit: Some(Bytes(41 * GIB)),
            stalled: Some(Default::default()),
            ..MemorySample::default()
        };
        let node = NodeMemory {
            allocatable,
            capacity,
            huge_pages,
            eviction_threshold: None,
        };
        let grower = PodMemory::default();
        Self {
            world,
            node,
            signal,
            rule,
            grower,
            tainted_at: None,
            orders: Vec::new(),
        }
    }

    /// `at` changes the calm signal, and says how many MiB the grower holds.
    fn run(mut self, seconds: u64, at: impl Fn(u64, &mut MemorySample) -> u64) -> Self {
        for second in 0..seconds {
            let World {
                reviewer,
                snapshot,
                policy,
                ..
            } = &mut self.world;
            snapshot.now = snapshot.now + Duration::from_secs(1);
            let mut signal = MemorySample {
                now: snapshot.now,
                ..self.signal.clone()
            };
            let held = Bytes(at(second, &mut signal) * MIB);
            (signal.pods, signal.available) = (signal.pods + held, signal.available - held);
            snapshot.pods[1].memory = Some(held);
            let numa_under_pressure = nodes_under_pressure(&signal.numa, &CpusetMems::new());
            let mut sample = MemorySample {
                node: self.node,
                numa_under_pressure,
                ..signal
            };
            let bystander = PodMemory {
                held: Bytes(28 * GIB),
                ..PodMemory::default()
            };
            let pods = [
                ("bystander", bystander),
                (
                    "grower",
                    PodMemory {
                        held,
                        ..self.grower
                    },
                ),
            ];
            sample.by_pod = (reviewer.rules.memory.wants_pods(&sample, &self.rule))
                .then(|| pods.map(|(name, pod)| (PodUid(name.into()), pod)).into());
            reviewer.rules.memory.observe(Some(sample), &self.rule);
            let mut decisions = Decisions::default();
            reviewer.react_to_memory_pressure(snapshot, policy, &mut decisions);
            self.tainted_at = self
                .tainted_at
                .or(decisions.node.taints.first().map(|_| second));
            if let Some(EvictionOrder {
                cause, candidates, ..
            }) = decisions.eviction
            {
                assert_eq!(candidates[0].grace, Some(Duration::from_secs(1)));
                reviewer.record_eviction(cause, snapshot.now);
                self.orders.push((second, candidates[0].pod.name.clone()));
            }
        }
        self
    }

    fn leak(self, mib_a_second: u64) -> Self {
        self.run(300, |second, _| second * mib_a_second)
    }

    fn first_order(&self) -> Option<(u64, &str)> {
        self.orders
            .first()
            .map(|(second, name)| (*second, name.as_str()))
    }
}

#[test]
fn a_leak_taints_thirty_seconds_before_kubelet_would_act_and_goes_nine_before() {
    let for_pods = Watch::new().leak(128);
    assert_eq!(
        (for_pods.tainted_at, for_pods.first_order()),
        (Some(66), Some((96 - 9, "grower")))
    );

    let on_node = Watch::new().run(200, |second, signal| {
        signal.available = signal.available - Bytes(second * GIB / 8);
        0
    });
    assert_eq!(
        (on_node.tainted_at, on_node.first_order()),
        (Some(106), Some((127, "bystander")))
    );
}

#[test]
fn where_evictions_are_slow_the_next_comes_sooner() {
    // The first leak goes on for 8 s after its order, and the second begins at 100 s.
    let twice = Watch::new().run(200, |second, _| match second {
        ..95 => 128 * second,
        _ => 128 * second.saturating_sub(100),
    });
    assert_eq!(
        [twice.orders[0].0, twice.orders[1].0],
        [96 - 9, 196 - 3 * 8]
    );
}

#[test]
fn a_pod_that_fills_its_request_stays_unless_the_node_lacks_the_room() {
    let fill = |request_gib, stop_gib: u64| {
        let mut watch = Watch::new();
        watch.grower.request = Bytes(request_gib * GIB);
        watch.run(60, |second, _| (second * 1000).min(stop_gib * 1024 + 3))
    };
    let healthy = fill(11, 11);
    assert_eq!((healthy.tainted_at, healthy.first_order()), (None, None));
    assert_eq!(
        fill(6, 99).first_order(),
        Some((8, "grower")),
        "a leak, once past its request"
    );
    assert_eq!(fill(14, 14).first_order(), Some((4, "grower")));
}

#[test]
fn a_warm_up_whose_end_the_node_shows_late_is_no_trend() {
    let mut watch = Watch::new();
    watch.grower.request = Bytes(11 * GIB);
    let watch = watch.run(30, |second, signal| {
        let [held, shown] = [10_500, 11_000].map(|most| (second * 1000).min(most));
        signal.pods = signal.pods + Bytes((shown - held) * MIB);
        held
    });
    assert_eq!(watch.tainted_at, None);
}

#[test]
fn one_allocation_and_growth_that_a_pods_limit_will_stop_evict_nothing() {
    assert_eq!(
        Watch::new()
            .run(60, |second, _| u64::from(second > 20) * 11_000)
            .tainted_at,
        None
    );
    let grow = |limit_gib| {
        let mut watch = Watch::new();
        watch.grower.limit = Some(Bytes(limit_gib * GIB));
        watch
            .run(60, |second, _| (second * 512).min(limit_gib * 1024))
            .orders
    };
    assert!(grow(11).is_empty() && !grow(20).is_empty());
}

#[test]
fn kubelets_threshold_is_found_behind_huge_pages_percentages_and_reservations() {
    // The huge pages, the kubepods limit, the allocatable and what is available, in MiB of 64 GiB;
    // and the second at which a leak of 100 MiB a second would meet the first line.
    for (what, figures, met_at) in [
        ("huge pages", [32_768, 64_512, 31_644, 27_000], 269),
        (
            "huge pages and no reservation",
            [32_768, 65_536, 32_668, 27_000],
            269,
        ),
        ("a threshold of 10%", [0, 64_512, 57_958, 26_554], 200),
        ("allocatable not enforced", [0, 65_536, 45_000, 20_100], 200),
    ] {
        let watch = || {
            let [huge_pages, limit, allocatable, available] = figures.map(|mib| Bytes(mib * MIB));
            let mut watch = Watch::new();
            watch.node = NodeMemory {
                allocatable,
                capacity: Bytes(64 * GIB),
                huge_pages,
                ..watch.node
            };
            watch.signal = MemorySample {
                available,
                pods_limit: Some(limit),
                ..Default::default()
            };
            watch
        };
        assert_eq!(watch().leak(0).tainted_at, None, "{what}");
        assert_eq!(
            watch().leak(100).first_order(),
            Some((met_at - 9, "grower")),
            "{what}"
        );
    }
}

#[test]
fn where_no_limit_shows_kubelets_threshold_the_operator_can_give_it() {
    for (threshold_mib, met_at) in [(None, 200), (Some(5100), 150)] {
        let mut watch = Watch::new();
        watch.node.eviction_threshold = threshold_mib.map(|mib| Bytes(mib * MIB));
        watch.signal.pods_limit = Some(watch.node.capacity);
        watch.signal.available = Bytes(20_100 * MIB);
        assert_eq!(watch.leak(100).first_order(), Some((met_at - 9, "grower")));
    }
}

#[test]
fn past_a_line_with_no_growth_only_the_policys_own_threshold_evicts() {
    for (least_free, evicts) in [(0, false), (GIB, true)] {
        let mut watch = Watch::new();
        (watch.signal.available, watch.rule.min_free) = (Bytes(GIB / 2), Bytes(least_free));
        assert_eq!(watch.leak(0).first_order().is_some(), evicts);
    }
}

#[test]
fn a_false_alarm_costs_three_pods_an_hour() {
    let mut watch = Watch::new();
    watch.rule.min_free = Bytes(20 * GIB);
    watch.signal.available = Bytes(10 * GIB);
    let watch = watch.run(3600, |_, _| 0);
    assert_eq!(watch.orders.len(), 3);
    assert_eq!(watch.run(3600, |_, _| 0).orders.len(), 6);
}

#[test]
fn stalls_evict_only_where_little_is_left_to_reclaim() {
    let victim = |direct: bool, change: fn(&mut MemorySample)| {
        let watch = Watch::new().run(3, |second, signal| {
            let (stalled, none) = (Duration::from_millis(500 * second), Duration::ZERO);
            signal.stalled = Some(if direct {
                ReclaimStalls {
                    node: stalled,
                    kubepods: none,
                }
            } else {
                ReclaimStalls {
                    node: none,
                    kubepods: stalled,
                }
            });
            change(signal);
            0
        });
        watch.first_order().map(|order| order.1.to_owned())
    };
    assert_eq!(
        victim(true, |signal| signal.numa = vec![numa_node(99, 9000)]),
        None,
        "streaming"
    );
    assert_eq!(victim(false, |_| ()), None, "a pod at its own limit");
    assert_eq!(
        victim(false, |signal| signal.pods = Bytes(41 * GIB)).unwrap(),
        "bystander"
    );
    assert_eq!(
        victim(true, |signal| signal.available = Bytes(GIB / 2)).unwrap(),
        "bystander"
    );
    assert_eq!(
        victim(true, |signal| signal.numa = vec![numa_node(99, 0)]).unwrap(),
        "grower"
    );
}
