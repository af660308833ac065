//! Tests of the rule that evicts when one NUMA node runs short of memory.

use std::{sync::Arc, time::Duration};

use super::world::{GIB, MIB, World, enforced, pod, resources};
use crate::{
    decide::NumaNode,
    model::{Bytes, Millicores, NumaId, Pod, Resources, Taint},
    policy::{EvictionScope, NodePolicy, NumaPressure, VictimSelection},
};

/// Amounts of free memory in MiB, against the kernel's watermarks: `low` is 120, and `min` is 100.
const ABOVE_LOW: u64 = 130;
const BELOW_LOW: u64 = 119;
pub(super) const BELOW_MIN: u64 = 99;

/// A machine with two NUMA nodes, and a container that is confined to node 1. The biggest pod is on
/// node 0, while "filler" and "next" are on node 1.
fn two_socket_world() -> World {
    let mut world = World::new(NodePolicy {
        numa_pressure: enforced(NumaPressure {
            cycles: 12,
            reclaimed_cycles: None,
            victims: VictimSelection::in_scope(EvictionScope::All),
        }),
        ..NodePolicy::default()
    });
    world.snapshot.cpuset_mems = [[NumaId(1)].into()].into();

    for (name, mib_on_0, mib_on_1) in [("big", 15_000, 10), ("filler", 0, 9000), ("next", 0, 4000)]
    {
        let on_0 = Bytes(mib_on_0 * MIB);
        let on_1 = Bytes(mib_on_1 * MIB);
        let used = Resources {
            cpu: Millicores(0),
            memory: on_0 + on_1,
        };
        world.add(pod(name, resources(0, 1)), used);

        let usage = world.snapshot.pods.last_mut().unwrap();
        usage.numa = [(NumaId(0), on_0), (NumaId(1), on_1)].into();
    }
    world
}

/// NUMA node 1, with this much free memory and page cache.
pub(super) fn numa_node_1(free_mib: u64, cache_mib: u64) -> NumaNode {
    NumaNode {
        id: NumaId(1),
        total: Bytes(24_000 * MIB),
        free: Bytes(free_mib * MIB),
        min: Bytes(100 * MIB),
        low: Bytes(120 * MIB),
        cache: Bytes(cache_mib * MIB),
    }
}

fn numa_node_0(free_mib: u64) -> NumaNode {
    NumaNode {
        id: NumaId(0),
        ..numa_node_1(free_mib, 0)
    }
}

/// Runs some cycles in which node 1 has this much free memory, and node 0 has plenty.
fn run_with_free(world: &mut World, free_mib: u64, cycles: usize) {
    world.snapshot.numa = vec![numa_node_0(5000), numa_node_1(free_mib, 200)];
    world.run(cycles);
}

fn pod_mut<'a>(world: &'a mut World, name: &str) -> &'a mut Pod {
    let mut pods = world.snapshot.pods.iter_mut();
    let usage = pods.find(|usage| usage.pod.name == name).unwrap();
    Arc::make_mut(&mut usage.pod)
}

#[test]
fn twelve_cycles_in_a_row_below_low_evict_the_pod_on_that_node() {
    let mut world = two_socket_world();

    run_with_free(&mut world, BELOW_LOW, 11);
    run_with_free(&mut world, ABOVE_LOW, 1);
    run_with_free(&mut world, BELOW_LOW, 11);
    assert!(world.evicted.is_empty());
    assert!(!world.has(Taint::NumaPressure));

    run_with_free(&mut world, BELOW_LOW, 1);
    assert_eq!(world.evicted, ["filler"]);
    assert!(world.has(Taint::NumaPressure));

    run_with_free(&mut world, ABOVE_LOW, 12);
    assert!(!world.has(Taint::NumaPressure));
}

#[test]
fn a_cycle_below_min_evicts_if_the_next_one_is_short_too() {
    for (next_free, evictions) in [(BELOW_LOW, 1), (BELOW_MIN, 1), (ABOVE_LOW, 0)] {
        let mut world = two_socket_world();

        run_with_free(&mut world, BELOW_MIN, 1);
        assert!(world.evicted.is_empty());

        run_with_free(&mut world, next_free, 1);
        assert_eq!(world.evicted.len(), evictions);
    }
}

#[test]
fn a_reclaimed_pod_can_go_sooner_and_with_its_own_grace() {
    let grace = Some(Duration::from_secs(2));
    let mut world = two_socket_world();
    let rule = &mut world.policy.numa_pressure.as_mut().unwrap().rule;
    rule.reclaimed_cycles = Some(6);
    rule.victims.reclaimed_grace = grace;
    pod_mut(&mut world, "next").reclaimed = true;

    run_with_free(&mut world, BELOW_LOW, 5);
    assert!(world.evicted.is_empty());

    let order = world.cycle().eviction.unwrap();
    assert_eq!(order.candidates.len(), 1);
    assert_eq!(order.candidates[0].grace, grace);

    run_with_free(&mut world, BELOW_LOW, 5);
    assert_eq!(world.evicted, ["next"]);

    run_with_free(&mut world, BELOW_LOW, 1);
    assert_eq!(world.evicted, ["next", "filler"]);
}

#[test]
fn cache_that_can_be_dropped_or_ample_free_memory_is_no_pressure() {
    let full_of_cache = numa_node_1(BELOW_MIN, 5000);
    let amply_free = numa_node_1(2048, 0);

    for node in [full_of_cache, amply_free] {
        let mut world = two_socket_world();
        world.snapshot.numa = vec![node];

        world.run(50);

        assert!(world.evicted.is_empty());
        assert_eq!(world.writes, 0);
    }
}

#[test]
fn a_victims_memory_is_awaited_until_it_is_overdue() {
    let mut world = two_socket_world();
    let deadline = world.snapshot.wall + Duration::from_secs(60);
    pod_mut(&mut world, "filler").termination_deadline = Some(deadline);

    run_with_free(&mut world, BELOW_MIN, 18);
    assert!(world.evicted.is_empty());

    run_with_free(&mut world, BELOW_MIN, 1);
    assert_eq!(world.evicted, ["next"]);
}

#[test]
fn a_full_node_whose_pods_can_spill_over_is_no_pressure() {
    let mut world = two_socket_world();
    world.snapshot.cpuset_mems = [[NumaId(0), NumaId(1)].into(), [NumaId(0)].into()].into();

    run_with_free(&mut world, BELOW_MIN, 50);
    assert!(world.evicted.is_empty());
    assert_eq!(world.writes, 0);

    world.snapshot.numa[0] = numa_node_0(BELOW_LOW);
    world.run(2);
    assert_eq!(world.evicted, ["filler"]);
}

#[test]
fn an_ordinary_pod_matters_on_a_node_of_two_tebibytes() {
    let mut world = two_socket_world();
    world.snapshot.numa = vec![NumaNode {
        total: Bytes(2048 * GIB),
        ..numa_node_1(BELOW_MIN, 0)
    }];

    world.run(2);

    assert_eq!(world.evicted, ["filler"]);
}
