//! The load taint around changes of room, and whose the other taints are.

use super::*;
use crate::decide::reason::ResizeReason;
use crate::{
    model::{CoreRejection, Ratio, Share},
    policy::{Amplification, Batch, Watermarks},
};

fn amplified() -> World {
    let static_ratio = PerResource {
        cpu: Ratio(2.0),
        memory: Ratio(1.0),
    };
    let amplification = enforced(Amplification {
        static_ratio,
        target_load: Default::default(),
    });
    World::new(NodePolicy {
        amplification,
        ..NodePolicy::default()
    })
}

fn said(world: &World) -> Vec<EventReason> {
    world.events.iter().map(|note| note.reason).collect()
}

#[test]
fn a_rise_is_made_under_the_taint_and_both_its_ends_are_explained() {
    let mut world = amplified();
    world.cycle();
    assert!(world.has(Taint::Load) && world.allocatable().cpu.0 == 20_000);
    assert!(world.reviewer.taints.reasons()[&Taint::Load].contains("rising"));
    world.cycle();
    assert!(!world.has(Taint::Load));
    assert_eq!(
        said(&world),
        [
            EventReason::Amplify,
            EventReason::Taint,
            EventReason::Untaint
        ]
    );
}

#[test]
fn a_rise_that_admission_does_not_carry_closes_the_node_for_half_a_minute_at_most() {
    let mut world = amplified();
    let closed = (0..100).filter(|_| {
        world.cycle();
        world.snapshot.node.status = world.snapshot.node.real;
        world.has(Taint::Load)
    });
    assert_eq!(closed.count(), 6);
}

#[test]
fn a_rise_that_cannot_be_written_is_never_asked_for_with_no_taint_and_mostly_leaves_the_node_open()
{
    let batch = enforced(Batch {
        share: PerResource {
            cpu: Some(Share(0.5)),
            memory: None,
        },
    });
    for mut world in [
        amplified(),
        World::new(NodePolicy {
            batch,
            ..NodePolicy::default()
        }),
    ] {
        world.set_use(resources(0, 0));
        let untouched = world.snapshot.node.clone();
        let closed = (0..300).filter(|_| {
            let DesiredNode {
                size,
                batch,
                taints,
                ..
            } = world.cycle().node;
            world.snapshot.node = Node {
                taints: taints.clone(),
                ..untouched.clone()
            };
            let rises = matches!(size, DesiredSize::Amplified(to) if to.size != untouched.real);
            assert!(!taints.is_empty() || (!rises && batch.is_none()));
            !taints.is_empty()
        });
        assert!((10..=60).contains(&closed.count()));
    }
}

#[test]
fn a_late_return_to_the_real_size_cuts_nothing() {
    let size = |millis| NodeSize {
        capacity: resources(12_000, 48),
        allocatable: resources(millis, 40),
    };
    let batch = Some(PerResource {
        cpu: Some(2000),
        memory: None,
    });
    let intent = DesiredNode {
        size: DesiredSize::Real,
        ..DesiredNode::default()
    };
    for (real, written) in [(10_000, DesiredSize::Real), (9000, DesiredSize::Keep)] {
        let node = Node {
            real: size(real),
            amplified: Some(size(10_000)),
            batch,
            ..Node::default()
        };
        let safe = intent.safe_for(&node, false, Resources::default());
        assert_eq!((safe.size, safe.batch), (written, batch));
    }
}

#[test]
fn a_late_intent_cuts_no_batch_resources_on_a_node_that_is_open() {
    let offer = |millis| {
        Some(PerResource {
            cpu: Some(millis),
            memory: None,
        })
    };
    let intent = DesiredNode {
        batch: offer(1000),
        ..DesiredNode::default()
    };
    for (was_closed, is_closed, written) in
        [(true, true, 1000), (true, false, 2000), (false, true, 2000)]
    {
        let taints = is_closed.then_some(Taint::Load).into_iter().collect();
        let node = Node {
            batch: offer(2000),
            taints,
            ..Node::default()
        };
        assert_eq!(
            intent
                .safe_for(&node, was_closed, Resources::default())
                .batch,
            offer(written)
        );
    }
}

#[test]
fn batch_resources_rise_under_the_taint_and_are_cut_only_after_it() {
    let batch = enforced(Batch {
        share: PerResource {
            cpu: Some(Share(0.5)),
            memory: None,
        },
    });
    let mut world = World::new(NodePolicy {
        batch,
        ..NodePolicy::default()
    });
    world.set_use(resources(0, 0));
    let step = |world: &mut World| {
        world.cycle();
        (world.has(Taint::Load), world.snapshot.node.batch.is_some())
    };
    assert_eq!(
        [(); 2].map(|()| step(&mut world)),
        [(true, true), (false, true)]
    );
    world.policy.batch = None;
    let steps = [(); 4].map(|()| step(&mut world));
    assert_eq!(
        steps,
        [(true, true), (true, true), (true, false), (false, false)]
    );
}

#[test]
fn an_amplified_node_that_had_no_whole_cores_for_a_pod_is_closed_for_two_minutes() {
    for (mut world, cycles) in [(amplified(), 23), (World::new(NodePolicy::default()), 0)] {
        world.run(5);
        let rejection = CoreRejection {
            at: world.snapshot.wall,
            pod: "team/pinned".into(),
        };
        world.snapshot.rejection = Some(rejection);
        assert_eq!(
            (0..60)
                .filter(|_| world.cycle().node.taints.len() == 1)
                .count(),
            cycles
        );
    }
}

fn with_watermarks() -> World {
    let both = |share| PerResource::from_fn(|_| Share(share));
    let watermarks = enforced(Watermarks {
        high: both(0.8),
        low: both(0.3),
    });
    World::new(NodePolicy {
        watermarks,
        ..NodePolicy::default()
    })
}

#[test]
fn an_observing_agent_clears_the_taint_that_it_set_and_no_other() {
    let mut world = with_watermarks();
    world.snapshot.node.taints.insert(Taint::CpuPressure);
    world.set_use(resources(9000, 0));
    world.run(6);
    assert!(world.has(Taint::OfflineEvicting));
    world.policy = world.policy.to_observing();
    world.run(20);
    assert_eq!(world.snapshot.node.taints, [Taint::CpuPressure].into());

    world.snapshot.node.taints.insert(Taint::OfflineEvicting);
    world.run(20);
    assert!(world.has(Taint::OfflineEvicting), "this one is Volcano's");
}

#[test]
fn a_taint_from_before_a_restart_goes_with_a_note() {
    let mut world = World::new(NodePolicy::default());
    world.reviewer.taints = Taints::resuming([Taint::NumaPressure]);
    world.snapshot.node.taints = [Taint::NumaPressure, Taint::CpuPressure].into();
    world.run(3);
    assert_eq!(world.snapshot.node.taints, [Taint::CpuPressure].into());
    assert_eq!(said(&world), [EventReason::Untaint]);
}

#[test]
fn a_taint_that_another_policy_takes_over_is_explained_again() {
    let (mut taints, mut notes) = (Taints::default(), Vec::new());
    for (reason, policy) in [
        (ResizeReason::Cutting, "size"),
        (ResizeReason::Rising, "size"),
        (ResizeReason::BatchChanging, "batch"),
    ] {
        let call =
            crate::decide::taints::TaintRequest::load(reason, Some(&Source::Flag(policy.into())));
        taints.reconcile(Taint::Load, &[call], Moment::default(), &mut notes);
    }
    let said: Vec<_> = notes.iter().map(|note| note.message.as_str()).collect();
    assert_eq!(
        said,
        [
            "plimsoll.dev/load: its size is being cut",
            "plimsoll.dev/load: its batch resources are changing"
        ]
    );
}
