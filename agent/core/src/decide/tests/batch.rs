use super::*;
use crate::{
    model::{BatchPod, Ratio, Share},
    policy::{Amplification, Batch},
};

fn offering() -> World {
    let rule = Batch {
        share: PerResource::from_fn(|_| Some(Share(0.5))),
    };
    let mut world = World::new(NodePolicy {
        batch: governed(rule),
        ..NodePolicy::default()
    });
    world.add(pod("online", resources(8000, 20)), resources(4000, 10));
    world.set_use(resources(4000, 10));
    world
}

fn add_batch_pod(world: &mut World) {
    let batch = Some(BatchPod {
        requests: resources(100, 1),
        ..BatchPod::default()
    });
    world.add(
        Pod {
            batch,
            ..pod("batch", resources(0, 0))
        },
        resources(0, 0),
    );
}

fn offer(world: &World) -> PerResource<Option<u64>> {
    world.snapshot.node.batch.unwrap_or_default()
}

#[test]
fn a_share_of_what_online_pods_leave_is_offered_and_a_spike_moves_it_little() {
    let mut world = offering();
    world.run(20);
    assert_eq!(
        offer(&world),
        PerResource {
            cpu: Some(3000),
            memory: Some(15 * GIB)
        }
    );
    world.set_use(resources(6000, 10));
    world.writes = 0;
    world.cycle();
    assert_eq!((offer(&world).cpu, world.writes), (Some(3000), 0));
}

#[test]
fn what_pods_hold_stays_under_load_and_after_the_policy() {
    let mut world = offering();
    world.cycle();
    let batch = Some(BatchPod {
        requests: resources(2500, 4),
        ..BatchPod::default()
    });
    world.add(
        Pod {
            batch,
            ..pod("batch", resources(0, 0))
        },
        resources(0, 0),
    );
    world.set_use(resources(10_000, 40));
    world.run(60);
    let held = PerResource {
        cpu: Some(2500),
        memory: Some(4 * GIB),
    };
    assert_eq!(offer(&world), held);
    world.policy.batch = None;
    world.run(4);
    assert_eq!(offer(&world), held);
    world.remove("batch");
    world.run(3);
    assert_eq!(world.snapshot.node.batch, None);
}

#[test]
fn headroom_that_amplification_offers_is_not_sold_again() {
    let mut world = offering();
    let static_ratio = PerResource {
        cpu: Ratio(1.8),
        memory: Ratio(1.0),
    };
    world.policy.amplification = governed(Amplification {
        static_ratio,
        target_load: PerResource::default(),
    });
    add_batch_pod(&mut world);
    world.run(40);
    // Eight more cores of requests, at half load, will take 4000m of the 6000m unused.
    assert!(
        offer(&world)
            .cpu
            .is_some_and(|millis| (1000..1500).contains(&millis)),
        "{:?}",
        offer(&world)
    );
}

#[test]
fn without_a_reading_or_when_observing_nothing_is_offered() {
    let (mut blind, mut observing) = (offering(), offering());
    blind.snapshot.usage = Usage::default();
    observing.policy = observing.policy.to_observing();
    for world in [&mut blind, &mut observing] {
        world.run(20);
        assert_eq!(world.writes, 0);
    }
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
    assert_eq!(
        offer(&world),
        PerResource {
            cpu: Some(2000),
            memory: Some(10 * GIB)
        }
    );
}

/// Lets online use swing every two minutes for twenty, and counts how often the node is closed.
fn taints_under_a_swinging_load(world: &mut World) -> usize {
    world.run(4);
    world.notes.clear();
    for swing in 0..10 {
        world.set_use(if swing % 2 == 0 {
            resources(9000, 18)
        } else {
            resources(1000, 6)
        });
        world.run(24);
    }
    world
        .notes
        .iter()
        .filter(|note| note.action == Action::Taint)
        .count()
}

#[test]
fn the_offer_follows_a_swinging_load_only_on_a_node_with_batch_pods() {
    assert_eq!(taints_under_a_swinging_load(&mut offering()), 0);

    let mut in_use = offering();
    add_batch_pod(&mut in_use);
    assert!(taints_under_a_swinging_load(&mut in_use) >= 10);
}

#[test]
fn with_no_batch_pods_the_offer_follows_a_lasting_change_after_half_an_hour() {
    let mut world = offering();
    world.run(4);
    world.set_use(resources(0, 10));
    world.run(360);
    assert_eq!(offer(&world).cpu, Some(3000));
    world.run(24);
    assert!(offer(&world).cpu > Some(4900), "{:?}", offer(&world));
}

#[test]
fn with_no_batch_pods_memory_that_online_pods_have_taken_comes_off_the_offer_at_once() {
    let mut world = offering();
    world.run(20);
    world.set_use(resources(4000, 34));
    world.run(12);
    assert!(offer(&world).memory < Some(6 * GIB), "{:?}", offer(&world));
}
