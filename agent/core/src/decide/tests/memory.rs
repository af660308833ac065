use super::*;
use crate::{
    model::NumaId,
    policy::{EvictionScope, NumaPressure, VictimSelection},
};

const FINE: u64 = 130;
const BELOW_LOW: u64 = 119;
const BELOW_MIN: u64 = 99;

/// Two NUMA nodes. The bigger pod is on node 0. Node 1 runs short, and a pod is confined to it.
fn world() -> World {
    let mut world = World::new(NodePolicy {
        numa_pressure: enforced(NumaPressure {
            cycles: 12,
            reclaimed_cycles: None,
            victims: VictimSelection::in_scope(EvictionScope::All),
        }),
        ..NodePolicy::default()
    });
    world.snapshot.cpuset_mems = [[NumaId(1)].into()].into();
    for (name, on_each) in [
        ("big", [15_000, 10]),
        ("filler", [0, 9000]),
        ("next", [0, 4000]),
    ] {
        world.add(
            pod(name, resources(0, 1)),
            Resources {
                cpu: Millicores(0),
                memory: Bytes((on_each[0] + on_each[1]) * MIB),
            },
        );
        world.snapshot.pods.last_mut().unwrap().numa = [0, 1]
            .map(|id| (NumaId(id), Bytes(on_each[id as usize] * MIB)))
            .into();
    }
    world
}

pub(super) fn numa_node(free_mib: u64, cache_mib: u64) -> NumaNode {
    let [total, free, min, low, cache] =
        [24_000, free_mib, 100, 120, cache_mib].map(|mib| Bytes(mib * MIB));
    NumaNode {
        id: NumaId(1),
        total,
        free,
        min,
        low,
        cache,
    }
}

fn feed(world: &mut World, free_mib: &[u64]) {
    for free in free_mib {
        world.snapshot.numa = vec![
            NumaNode {
                id: NumaId(0),
                ..numa_node(5000, 0)
            },
            numa_node(*free, 200),
        ];
        world.cycle();
    }
}

#[test]
fn twelve_cycles_in_a_row_below_low_evict_the_pod_on_that_node() {
    let mut world = world();
    feed(
        &mut world,
        &[[BELOW_LOW; 11].as_slice(), &[FINE], &[BELOW_LOW; 11]].concat(),
    );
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
    Arc::make_mut(&mut world.snapshot.pods[1].pod).termination_deadline =
        Some(world.snapshot.wall + Duration::from_secs(60));
    feed(&mut world, &[BELOW_MIN; 18]);
    assert!(world.evicted.is_empty());
    feed(&mut world, &[BELOW_MIN]);
    assert_eq!(world.evicted, ["next"]);
}

#[test]
fn a_full_node_whose_pods_can_spill_over_is_no_pressure() {
    let mut world = world();
    world.snapshot.cpuset_mems = [[NumaId(0), NumaId(1)].into(), [NumaId(0)].into()].into();
    feed(&mut world, &[BELOW_MIN; 50]);
    assert!(world.evicted.is_empty() && world.writes == 0);
    world.snapshot.numa[0] = NumaNode {
        id: NumaId(0),
        ..numa_node(BELOW_LOW, 0)
    };
    world.run(2);
    assert_eq!(world.evicted, ["filler"]);
}

#[test]
fn an_ordinary_pod_matters_on_a_node_of_two_tebibytes() {
    let mut world = world();
    world.snapshot.numa = vec![NumaNode {
        total: Bytes(2048 * GIB),
        ..numa_node(BELOW_MIN, 0)
    }];
    world.run(2);
    assert_eq!(world.evicted, ["filler"]);
}
