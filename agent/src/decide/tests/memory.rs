use super::*;
use crate::{
    policy::{NumaPressure, Scope, Victims},
    units::NumaId,
};

const MIB: u64 = 1 << 20;
const FINE: u64 = 130;
const BELOW_LOW: u64 = 119;
const BELOW_MIN: u64 = 99;

/// Two NUMA nodes. The bigger pod is on node 0, and node 1 is the one that runs short.
fn world() -> World {
    let victims = || Victims::within(Scope::All);
    let mut world = World::new(NodePolicy {
        numa_pressure: governed(NumaPressure {
            cycles: 12,
            reclaimed_cycles: None,
            victims: victims(),
        }),
        memory_pressure: governed(MemoryPressure { least_free: Bytes(0), victims: victims() }),
        ..NodePolicy::default()
    });
    for (name, on_each) in [("big", [15_000, 10]), ("filler", [0, 9000]), ("next", [0, 4000])] {
        world.add(
            pod(name, resources(0, 1)),
            Resources { cpu: Millicores(0), memory: Bytes((on_each[0] + on_each[1]) * MIB) },
        );
        world.snapshot.pods.last_mut().unwrap().numa =
            [0, 1].map(|id| (NumaId(id), Bytes(on_each[id as usize] * MIB))).into();
    }
    world
}

fn numa_node(free_mib: u64, cache_mib: u64) -> NumaNode {
    let [total, free, min, low, cache] =
        [24_000, free_mib, 100, 120, cache_mib].map(|mib| Bytes(mib * MIB));
    NumaNode { id: NumaId(1), total, free, min, low, cache }
}

fn feed(world: &mut World, free_mib: &[u64]) {
    for free in free_mib {
        world.snapshot.numa =
            vec![NumaNode { id: NumaId(0), ..numa_node(5000, 0) }, numa_node(*free, 200)];
        world.cycle();
    }
}

/// Looks once a second, as the agent does; `at` changes a calm signal. Returns the first second at
/// which an eviction is ordered.
fn watch(seconds: u64, at: impl Fn(u64, &mut MemorySignal)) -> Option<(u64, EvictionOrder)> {
    let mut world = world();
    let rule = world.policy.memory_pressure.clone()?.rule;
    let mut concern = Concern::Calm;
    (0..seconds).find_map(|second| {
        world.snapshot.now = world.snapshot.now + Duration::from_secs(1);
        let mut signal = MemorySignal {
            now: world.snapshot.now,
            available: Bytes(18 * GIB),
            pods: Bytes(28 * GIB),
            pods_limit: Some(Bytes(41 * GIB)),
            stalled: Some(Default::default()),
            numa: Vec::new(),
            limited: Some(Default::default()),
        };
        at(second, &mut signal);
        signal.limited.take_if(|_| concern == Concern::Calm);
        concern = world.decider.watch_memory(Some(signal), Bytes(40 * GIB), &rule);
        let mut decisions = Decisions::default();
        world.decider.react(&world.snapshot, &world.policy, &mut decisions);
        assert_eq!(
            decisions.eviction.is_some(),
            decisions.node.taints.contains(&Taint::MemoryPressure)
        );
        Some((second, decisions.eviction?))
    })
}

#[test]
fn twelve_cycles_in_a_row_below_low_evict_the_pod_on_that_node() {
    let mut world = world();
    feed(&mut world, &[[BELOW_LOW; 11].as_slice(), &[FINE], &[BELOW_LOW; 11]].concat());
    assert!(world.evicted.is_empty() && !world.has(Taint::NumaPressure));
    feed(&mut world, &[BELOW_LOW]);
    assert!(world.evicted == ["filler"] && world.has(Taint::NumaPressure));
    feed(&mut world, &[FINE; 12]);
    assert!(!world.has(Taint::NumaPressure));
}

#[test]
fn below_min_fires_on_the_next_short_cycle() {
    for (next, evictions) in [(BELOW_LOW, 1), (BELOW_MIN, 1), (FINE, 0)] {
        let mut world = world();
        feed(&mut world, &[BELOW_MIN]);
        assert!(world.evicted.is_empty());
        feed(&mut world, &[next]);
        assert_eq!(world.evicted.len(), evictions);
    }
}

#[test]
fn a_reclaimed_pod_can_go_sooner_and_with_its_own_grace() {
    let mut world = world();
    let rule = &mut world.policy.numa_pressure.as_mut().unwrap().rule;
    (rule.reclaimed_cycles, rule.victims.reclaimed_grace) = (Some(6), Some(Duration::from_secs(2)));
    Arc::make_mut(&mut world.snapshot.pods[2].pod).reclaimed = true;
    feed(&mut world, &[BELOW_LOW; 5]);
    assert!(world.evicted.is_empty());
    let order = world.cycle().eviction.unwrap();
    assert_eq!(
        (order.candidates.len(), order.candidates[0].grace),
        (1, Some(Duration::from_secs(2)))
    );
    feed(&mut world, &[BELOW_LOW; 5]);
    assert_eq!(world.evicted, ["next"]);
    feed(&mut world, &[BELOW_LOW]);
    assert_eq!(world.evicted, ["next", "filler"]);
}

#[test]
fn cache_that_can_be_dropped_or_ample_free_memory_is_no_pressure() {
    for node in [numa_node(BELOW_MIN, 5000), numa_node(2048, 0)] {
        let mut world = world();
        world.snapshot.numa = vec![node];
        world.run(50);
        assert!(world.evicted.is_empty() && world.writes == 0);
    }
}

#[test]
fn a_victims_memory_is_awaited_until_it_is_overdue() {
    let mut world = world();
    Arc::make_mut(&mut world.snapshot.pods[1].pod).gone_by =
        Some(world.snapshot.wall + Duration::from_secs(60));
    feed(&mut world, &[BELOW_MIN; 18]);
    assert!(world.evicted.is_empty());
    feed(&mut world, &[BELOW_MIN]);
    assert_eq!(world.evicted, ["next"]);
}

#[test]
fn growth_evicts_thirty_seconds_before_kubelet_would() {
    // 12 GiB is left for pods, and 17 GiB on the node above kubelet's threshold.
    let (second, order) =
        watch(200, |second, signal| signal.pods = signal.pods + Bytes(second * GIB / 8)).unwrap();
    assert_eq!(
        (second, order.candidates[0].grace, order.candidates[0].pod.name.as_str()),
        (96 - 30, Some(Duration::from_secs(1)), "big")
    );
    let on_node =
        watch(200, |second, signal| signal.available = signal.available - Bytes(second * GIB / 8));
    assert_eq!(on_node.map(|found| found.0), Some(136 - 30));
}

#[test]
fn one_allocation_and_growth_that_a_pods_limit_will_stop_evict_nothing() {
    assert!(
        watch(60, |second, signal| signal.pods =
            signal.pods + Bytes(u64::from(second > 20) * 11 * GIB))
        .is_none()
    );
    let grow = |limit_gib| {
        watch(60, |second, signal| {
            let held = Bytes((second * GIB / 2).min(limit_gib * GIB));
            signal.pods = signal.pods + held;
            signal.limited = Some([(PodUid("big".into()), (held, Bytes(limit_gib * GIB)))].into());
        })
    };
    assert!(grow(11).is_none() && grow(20).is_some());
}

#[test]
fn stalls_evict_only_where_little_is_left_to_reclaim() {
    let stalled = |second| Duration::from_millis(500 * second);
    let victim = |direct: bool, change: fn(&mut MemorySignal)| {
        let found = watch(3, |second, signal| {
            signal.stalled = Some(if direct {
                (stalled(second), Duration::ZERO)
            } else {
                (Duration::ZERO, stalled(second))
            });
            change(signal);
        });
        found.map(|(_, order)| order.candidates[0].pod.name.clone())
    };
    assert_eq!(
        victim(true, |signal| signal.numa = vec![numa_node(BELOW_MIN, 9000)]),
        None,
        "streaming"
    );
    assert_eq!(victim(false, |_| ()), None, "a pod at its own limit");
    assert_eq!(victim(false, |signal| signal.pods = Bytes(41 * GIB)).unwrap(), "big");
    assert_eq!(victim(true, |signal| signal.available = Bytes(GIB / 2)).unwrap(), "big");
    assert_eq!(
        victim(true, |signal| signal.numa = vec![numa_node(BELOW_MIN, 0)]).unwrap(),
        "filler"
    );
}
