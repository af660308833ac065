//! The batch resources that a node advertises.

use super::*;
use crate::{
    model::{BatchPod, Ratio, Share},
    policy::{Amplification, Batch},
};

/// A node that offers half of what is unused. Its online pod uses 4 of 10 cores and 10 of 40 GiB.
fn offering() -> World {
    let rule = Batch {
        share: PerResource::from_fn(|_| Some(Share(0.5))),
    };
    let mut world = World::new(NodePolicy {
        batch: enforced(rule),
        ..NodePolicy::default()
    });
    world.add(pod("online", resources(8000, 20)), resources(4000, 10));
    world.set_use(resources(4000, 10));
    world
}

/// Adds a pod named "batch" that requests these batch resources.
fn add_batch_pod(world: &mut World, requests: Resources) {
    let batch = BatchPod {
        requests,
        ..BatchPod::default()
    };
    let batch_pod = Pod {
        batch: Some(batch),
        ..pod("batch", resources(0, 0))
    };
    world.add(batch_pod, resources(0, 0));
}

fn advertised(world: &World) -> PerResource<Option<u64>> {
    world.snapshot.node.batch.unwrap_or_default()
}

fn offer(millicores: u64, gib: u64) -> PerResource<Option<u64>> {
    PerResource {
        cpu: Some(millicores),
        memory: Some(gib * GIB),
    }
}

#[test]
fn a_share_of_what_online_pods_leave_is_offered_and_a_spike_does_not_move_it() {
    let mut world = offering();
    world.run(20);
    assert_eq!(advertised(&world), offer(3000, 15));

    world.set_use(resources(6000, 10));
    world.writes = 0;
    world.cycle();

    assert_eq!(advertised(&world).cpu, Some(3000));
    assert_eq!(world.writes, 0);
}

#[test]
fn a_paused_node_makes_no_first_offer() {
    let mut world = offering();
    let annotations = &mut world.snapshot.node.annotations;
    annotations.insert(crate::model::names::PAUSED.into(), "true".into());

    world.run(20);

    assert_eq!(advertised(&world), PerResource::default());
}

#[test]
fn what_batch_pods_request_stays_on_offer_under_load_and_after_the_policy() {
    let mut world = offering();
    world.cycle();
    add_batch_pod(&mut world, resources(2500, 4));

    world.set_use(resources(10_000, 40));
    world.run(60);
    assert_eq!(advertised(&world), offer(2500, 4));

    world.policy.batch = None;
    world.run(4);
    assert_eq!(advertised(&world), offer(2500, 4));

    world.remove("batch");
    world.run(3);
    assert_eq!(world.snapshot.node.batch, None);
}

#[test]
fn headroom_that_amplification_offers_is_not_sold_again() {
    let mut world = offering();
    world.policy.amplification = enforced(Amplification {
        static_ratio: PerResource {
            cpu: Ratio(1.8),
            memory: Ratio(1.0),
        },
        target_load: PerResource::default(),
        ..Amplification::default()
    });
    add_batch_pod(&mut world, resources(100, 1));

    world.run(40);

    // Eight more cores of requests, at half load, will take 4000m of the 6000m unused.
    let cpu = advertised(&world).cpu.unwrap();
    assert!((1000..1500).contains(&cpu), "{cpu}");
}

#[test]
fn without_a_reading_nothing_is_offered() {
    let mut world = offering();
    world.snapshot.usage = Usage::default();

    world.run(20);

    assert_eq!(world.writes, 0);
}

#[test]
fn a_policy_that_observes_offers_nothing() {
    let mut world = offering();
    world.policy = world.policy.to_observing();

    world.run(20);

    assert_eq!(world.writes, 0);
}

#[test]
fn idle_exclusive_cores_and_swapped_memory_are_not_offered() {
    let mut world = offering();
    world.snapshot.static_cpu_manager = true;
    let pinned = Pod {
        wants_whole_cores: true,
        ..pod("pinned", resources(2000, 0))
    };
    world.add(pinned, resources(500, 0));
    world.set_use(resources(4500, 10));
    world.snapshot.swapped = Bytes(10 * GIB);

    world.cycle();

    assert_eq!(advertised(&world), offer(2000, 10));
}

/// Lets online use swing every two minutes for twenty, and counts how often the node is tainted.
fn taints_under_a_swinging_load(world: &mut World) -> usize {
    world.run(4);
    world.events.clear();

    for _ in 0..5 {
        world.set_use(resources(9000, 18));
        world.run(24);
        world.set_use(resources(1000, 6));
        world.run(24);
    }

    let events = world.events.iter();
    events
        .filter(|event| event.reason == EventReason::Taint)
        .count()
}

#[test]
fn the_offer_follows_a_swinging_load_only_on_a_node_with_batch_pods() {
    let mut unused = offering();
    assert_eq!(taints_under_a_swinging_load(&mut unused), 0);

    let mut in_use = offering();
    add_batch_pod(&mut in_use, resources(100, 1));
    assert!(taints_under_a_swinging_load(&mut in_use) >= 10);
}

#[test]
fn with_no_batch_pods_the_offer_follows_a_lasting_change_after_half_an_hour() {
    let mut world = offering();
    world.run(4);

    world.set_use(resources(0, 10));
    world.run(360);
    assert_eq!(advertised(&world).cpu, Some(3000));

    world.run(24);
    let cpu = advertised(&world).cpu.unwrap();
    assert!(cpu > 4900, "{cpu}");
}

#[test]
fn with_no_batch_pods_memory_that_online_pods_have_taken_comes_off_the_offer_at_once() {
    let mut world = offering();
    world.run(20);

    world.set_use(resources(4000, 34));
    world.run(12);

    let memory = advertised(&world).memory;
    assert!(memory < Some(6 * GIB), "{memory:?}");
}
