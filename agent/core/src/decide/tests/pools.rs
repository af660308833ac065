//! Tests of a node that belongs to a pool: its size, its load taint, and the pods that it spares.
//!
//! The node has ten cores, a cycle takes 5 s, and CPU amounts are in millicores.

use std::time::Duration;

use jiff::Timestamp;

use super::{
    pressure::with_cpu_rule,
    world::{World, enforced, pod, resources},
};
use crate::{
    decide::MoveLimit,
    model::{
        Autoscaler, FailureDomain, Millicores, Pod, PoolState, Ratio, Reserve, ResizeTurns, Share,
        Survive, Taint,
    },
    policy::{Amplification, CpuPressure, EvictionScope, NodePolicy},
};

const CYCLES_PER_MINUTE: usize = 12;
const AUTOSCALERS: [Autoscaler; 2] = [Autoscaler::Karpenter, Autoscaler::ClusterAutoscaler];

/// A rule that aims at 70% of the CPU, at a ratio of up to 3.
fn overcommit_rule(autoscaler: Option<Autoscaler>) -> Amplification {
    let mut rule = Amplification {
        allocatable_only: true,
        survive: Survive::Auto,
        autoscaler,
        ..Amplification::default()
    };
    rule.static_ratio.cpu = Ratio(3.0);
    rule.target_load.cpu = Some(Share(0.7));
    rule
}

/// A pool at a CPU ratio of 2, whose controller allows rises.
fn pool_state() -> PoolState {
    let mut pool = PoolState {
        rises_until: Some(Timestamp::MAX),
        ..PoolState::default()
    };
    pool.ratio.cpu.value = Ratio(2.0);
    pool.load_factor.cpu = Some(0.35);
    pool
}

fn node_in_pool(autoscaler: Option<Autoscaler>) -> World {
    let mut world = World::new(NodePolicy {
        amplification: enforced(overcommit_rule(autoscaler)),
        ..NodePolicy::default()
    });
    world.snapshot.pool = Some(pool_state());
    world.set_use(resources(0, 0));
    world
}

fn pool(world: &mut World) -> &mut PoolState {
    world.snapshot.pool.as_mut().unwrap()
}

fn run_minutes(world: &mut World, minutes: usize) {
    world.run(minutes * CYCLES_PER_MINUTE);
}

/// Binds the node's only pod, which requests and uses this much CPU.
fn add_only_pod(world: &mut World, requests: u64, used: u64) {
    world.add(pod("only", resources(requests, 0)), resources(used, 0));
    world.set_use(resources(used, 0));
}

fn allocatable_cpu(world: &World) -> u64 {
    world.allocatable().cpu.0
}

#[test]
fn an_autoscaled_node_takes_the_pools_ratio_and_keeps_its_real_capacity_up_and_down() {
    for autoscaler in AUTOSCALERS {
        let mut world = node_in_pool(Some(autoscaler));
        let real = world.snapshot.node.real;

        run_minutes(&mut world, 2);
        assert_eq!(allocatable_cpu(&world), 20_000);
        assert_eq!(world.snapshot.node.status.capacity, real.capacity);

        // The policy goes while a pod needs a part of the amplified size.
        add_only_pod(&mut world, 15_000, 1000);
        world.policy.amplification = None;
        run_minutes(&mut world, 2);
        assert_eq!(allocatable_cpu(&world), 15_000);
        assert_eq!(world.snapshot.node.status.capacity, real.capacity);
    }
}

#[test]
fn no_size_rises_without_the_controller_and_a_cut_needs_none() {
    let mut world = node_in_pool(Some(Autoscaler::Karpenter));
    pool(&mut world).rises_until = Some(Timestamp::UNIX_EPOCH);
    run_minutes(&mut world, 10);
    assert_eq!(allocatable_cpu(&world), 10_000);

    world.snapshot.pool = Some(pool_state());
    run_minutes(&mut world, 2);
    pool(&mut world).rises_until = None;
    pool(&mut world).ratio.cpu.value = Ratio(1.5);
    run_minutes(&mut world, 2);
    assert_eq!(allocatable_cpu(&world), 15_000);
}

#[test]
fn a_resize_begins_only_in_the_nodes_turn() {
    let uids = ["a", "b", "c", "d", "e", "f", "g", "h", "i", "j"];
    let turns = ResizeTurns::among(uids.into());

    for uid in uids {
        let mut world = node_in_pool(Some(Autoscaler::ClusterAutoscaler));
        world.snapshot.node.uid = uid.into();
        pool(&mut world).turns = turns.clone();

        let mut cycles = 0..6 * CYCLES_PER_MINUTE;
        let has_begun = cycles.any(|_| {
            world.cycle();
            world.has(Taint::Load)
        });

        assert!(has_begun, "{uid}");
        assert!(turns.is_turn_of(uid, world.snapshot.wall), "{uid}");
    }
}

#[test]
fn a_machine_that_is_smaller_than_the_pools_largest_pod_stays_real() {
    let mut world = node_in_pool(Some(Autoscaler::Karpenter));
    pool(&mut world).largest_pod = resources(10_001, 1);

    run_minutes(&mut world, 2);

    assert_eq!(allocatable_cpu(&world), 10_000);
}

#[test]
fn load_at_the_target_taints_the_node_for_ten_minutes_more_and_leaves_its_size() {
    let mut world = node_in_pool(Some(Autoscaler::ClusterAutoscaler));
    run_minutes(&mut world, 2);
    add_only_pod(&mut world, 15_000, 6900);
    run_minutes(&mut world, 5);
    assert!(!world.has(Taint::Load));

    world.set_use(resources(7500, 0));
    run_minutes(&mut world, 1);
    assert!(world.has(Taint::Load));

    world.set_use(resources(1000, 0));
    run_minutes(&mut world, 9);
    assert!(world.has(Taint::Load));
    assert_eq!(allocatable_cpu(&world), 20_000);

    run_minutes(&mut world, 10);
    assert!(!world.has(Taint::Load));
}

#[test]
fn a_new_node_of_karpenters_shrinks_once_its_pods_are_hotter_than_the_pools() {
    let mut world = node_in_pool(Some(Autoscaler::Karpenter));
    run_minutes(&mut world, 2);
    assert_eq!(allocatable_cpu(&world), 20_000);

    add_only_pod(&mut world, 5000, 5000);
    run_minutes(&mut world, 10);

    assert!(allocatable_cpu(&world) < 10_600, "{}", world.allocatable());
}

#[test]
fn the_use_of_pods_that_have_left_does_not_shrink_a_node() {
    let mut world = node_in_pool(Some(Autoscaler::Karpenter));
    add_only_pod(&mut world, 19_000, 6650);
    run_minutes(&mut world, 30);
    assert_eq!(allocatable_cpu(&world), 20_000);

    world.remove("only");
    add_only_pod(&mut world, 4000, 1400);

    for _ in 0..5 * CYCLES_PER_MINUTE {
        world.cycle();
        assert!(!world.has(Taint::Load));
    }
    assert_eq!(allocatable_cpu(&world), 20_000);
}

#[test]
fn a_node_keeps_to_the_limit_of_new_nodes_until_it_has_a_day_of_history() {
    let mut world = node_in_pool(Some(Autoscaler::Karpenter));
    pool(&mut world).new_node_cpu_limit = Some(Ratio(1.5));
    add_only_pod(&mut world, 5000, 500);

    run_minutes(&mut world, 12 * 60);
    assert_eq!(allocatable_cpu(&world), 15_000);

    run_minutes(&mut world, 14 * 60);
    assert_eq!(allocatable_cpu(&world), 20_000);
}

#[test]
fn a_fixed_pools_reserve_lowers_the_nodes_own_ratio() {
    let mut world = node_in_pool(None);
    add_only_pod(&mut world, 8000, 4000);
    run_minutes(&mut world, 10);
    assert!(allocatable_cpu(&world) > 13_500);

    pool(&mut world).reserve = Some(Reserve {
        domain: FailureDomain::Zone,
        max_cpu_target: Share(0.6),
    });
    run_minutes(&mut world, 2);

    assert_eq!(allocatable_cpu(&world), 12_000);
}

#[test]
fn a_reserved_pod_counts_as_using_its_request_and_a_placeholder_not_at_all() {
    let mut world = node_in_pool(None);
    let reserved = Pod {
        reserved: true,
        ..pod("reserved", resources(3000, 0))
    };
    let placeholder = Pod {
        priority: -5,
        ..pod("placeholder", resources(2000, 0))
    };
    world.add(reserved, resources(100, 0));
    world.add(placeholder, resources(0, 0));
    world.add(pod("shared", resources(4000, 0)), resources(900, 0));
    world.set_use(resources(1000, 0));

    let breakdown = world.cycle().amplification.unwrap();

    let formula = breakdown.realtime.cpu.unwrap();
    assert_eq!(formula.requests, 7000.0);
    assert_eq!(formula.usage, 3900.0);
}

/// An overcommitted node that is fully used, with the CPU rule of an `OvercommitPolicy`. Its pods
/// are `hot`, which uses the most, and "cool".
fn overloaded(hot: Pod) -> World {
    let mut world = with_cpu_rule(EvictionScope::All);
    let rule: &mut CpuPressure = &mut world.policy.cpu_pressure.as_mut().unwrap().rule;
    rule.needs_overcommit = true;
    rule.needs_destination = true;
    rule.min_pod_age = Duration::from_mins(10);
    rule.counts_as_move = true;

    world.snapshot.pool = Some(pool_state());
    world.add(hot, resources(7000, 1));
    world.add(pod("cool", resources(3000, 1)), resources(3000, 1));
    world.set_use(resources(10_000, 2));
    world
}

fn hot_pod() -> Pod {
    pod("hot", resources(8000, 1))
}

fn victims_of(mut world: World) -> Vec<String> {
    run_minutes(&mut world, 2);
    assert!(world.has(Taint::CpuPressure));
    world.evicted
}

#[test]
fn a_pod_that_is_reserved_or_has_just_been_placed_is_spared() {
    assert_eq!(victims_of(overloaded(hot_pod())), ["hot"]);

    let reserved = Pod {
        reserved: true,
        ..hot_pod()
    };
    assert_eq!(victims_of(overloaded(reserved)), ["cool"]);

    let now = overloaded(hot_pod()).snapshot.wall;
    let recent = Pod {
        started: Some(now - Duration::from_mins(5)),
        ..hot_pod()
    };
    assert_eq!(victims_of(overloaded(recent)), ["cool"]);
}

#[test]
fn a_pod_that_may_replace_an_evicted_one_goes_only_if_its_workload_has_not_moved() {
    let now = overloaded(hot_pod()).snapshot.wall;
    let mut world = overloaded(Pod {
        started: Some(now - Duration::from_mins(50)),
        ..hot_pod()
    });

    let order = (0..24).find_map(|_| world.cycle().eviction).unwrap();

    let limits: Vec<_> = order.candidates.iter().map(|pod| pod.move_limit).collect();
    assert_eq!(limits, [MoveLimit::Enforced, MoveLimit::Counted]);
}

#[test]
fn no_pod_is_evicted_for_cpu_that_would_stay_pending() {
    let with_largest_free = |millicores| {
        let mut world = overloaded(hot_pod());
        pool(&mut world).largest_free = Some(resources(millicores, 10));
        victims_of(world)
    };

    assert_eq!(with_largest_free(8000), ["hot"]);
    assert_eq!(with_largest_free(7999), ["cool"]);
    assert!(with_largest_free(2999).is_empty());
}

#[test]
fn no_pod_is_evicted_for_cpu_that_would_overload_the_idlest_node() {
    let with_idle_cpu = |millicores| {
        let mut world = overloaded(hot_pod());
        pool(&mut world).most_idle_cpu = Some(Millicores(millicores));
        victims_of(world)
    };

    assert_eq!(with_idle_cpu(10_000), ["hot"]);
    assert_eq!(with_idle_cpu(5000), ["cool"]);
    assert!(with_idle_cpu(1000).is_empty());
}

#[test]
fn no_cooler_pod_goes_in_a_hot_ones_place_unless_that_ends_the_pressure() {
    let mut world = overloaded(hot_pod());
    pool(&mut world).most_idle_cpu = Some(Millicores(5000));
    world.set_use(resources(13_000, 0));

    assert!(victims_of(world).is_empty());
}

#[test]
fn no_pod_is_evicted_for_cpu_while_the_requests_fit_the_real_size() {
    let fitting = pod("hot", resources(7000, 1));

    assert!(victims_of(overloaded(fitting)).is_empty());
}

#[test]
fn an_autoscaled_node_stays_tainted_for_an_hour_after_an_eviction() {
    let mut world = overloaded(hot_pod());
    world.policy.amplification = enforced(overcommit_rule(Some(Autoscaler::ClusterAutoscaler)));
    run_minutes(&mut world, 1);
    assert_eq!(world.evicted, ["hot"]);

    world.remove("cool");
    world.set_use(resources(0, 0));
    run_minutes(&mut world, 55);
    assert!(world.has(Taint::Load));

    run_minutes(&mut world, 10);
    assert!(!world.has(Taint::Load));
}
