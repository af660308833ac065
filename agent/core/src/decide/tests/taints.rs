//! Tests of the load taint, under which a node's size and batch resources change, and of which
//! other taints the agent may clear.

use super::world::{World, enforced, resources};
use crate::{
    decide::{
        DesiredNode, DesiredSize, EventReason,
        reason::ResizeReason,
        taints::{TaintRequest, Taints},
    },
    model::{
        CoreRejection, Millicores, Moment, Node, NodeSize, PerResource, Ratio, Resources, Share,
        Taint,
    },
    policy::{Amplification, Batch, NodePolicy, Source, Watermarks},
};

/// A node whose policy doubles its CPU.
fn with_amplification() -> World {
    let rule = Amplification {
        static_ratio: PerResource {
            cpu: Ratio(2.0),
            memory: Ratio(1.0),
        },
        target_load: PerResource::default(),
        ..Amplification::default()
    };
    World::new(NodePolicy {
        amplification: enforced(rule),
        ..NodePolicy::default()
    })
}

/// A node whose policy offers half its unused CPU to batch pods.
fn with_batch_resources() -> World {
    let rule = Batch {
        share: PerResource {
            cpu: Some(Share(0.5)),
            memory: None,
        },
    };
    World::new(NodePolicy {
        batch: enforced(rule),
        ..NodePolicy::default()
    })
}

fn batch_cpu(millicores: u64) -> PerResource<Option<u64>> {
    PerResource {
        cpu: Some(millicores),
        memory: None,
    }
}

fn event_reasons(world: &World) -> Vec<EventReason> {
    world.events.iter().map(|event| event.reason).collect()
}

#[test]
fn a_rise_is_made_under_the_taint_and_both_its_ends_are_explained() {
    let mut world = with_amplification();

    world.cycle();
    assert!(world.has(Taint::Load));
    assert_eq!(world.allocatable().cpu, Millicores(20_000));
    assert!(world.reviewer.taints.reasons()[&Taint::Load].contains("is raised"));

    world.cycle();
    assert!(!world.has(Taint::Load));
    assert_eq!(
        event_reasons(&world),
        [
            EventReason::Amplify,
            EventReason::Taint,
            EventReason::Untaint
        ]
    );
}

#[test]
fn a_rise_that_admission_does_not_carry_taints_the_node_for_half_a_minute_at_most() {
    let mut world = with_amplification();

    let mut tainted_cycles = 0;
    for _ in 0..100 {
        world.cycle();
        // Kubelet reports the real size, and nothing amplifies its report.
        world.snapshot.node.status = world.snapshot.node.real;

        if world.has(Taint::Load) {
            tainted_cycles += 1;
        }
    }

    assert_eq!(tainted_cycles, 6);
}

#[test]
fn a_rise_that_cannot_be_written_is_asked_for_only_under_a_taint_that_is_mostly_off() {
    for mut world in [with_amplification(), with_batch_resources()] {
        world.set_use(resources(0, 0));
        let original = world.snapshot.node.clone();

        let mut tainted_cycles = 0;
        for _ in 0..300 {
            let desired = world.cycle().node;
            // Only the taints reach the Node.
            world.snapshot.node = Node {
                taints: desired.taints.clone(),
                ..original.clone()
            };

            if desired.taints.is_empty() {
                let size_rises =
                    matches!(desired.size, DesiredSize::Amplified(to) if to.size != original.real);
                assert!(!size_rises);
                assert_eq!(desired.batch, None);
            } else {
                tainted_cycles += 1;
            }
        }

        assert!((10..=60).contains(&tainted_cycles), "{tainted_cycles}");
    }
}

#[test]
fn a_late_return_to_the_real_size_cuts_nothing() {
    let size = |millicores| NodeSize {
        capacity: resources(12_000, 48),
        allocatable: resources(millicores, 40),
    };
    let desired = DesiredNode {
        size: DesiredSize::Real,
        ..DesiredNode::default()
    };
    let was_tainted = false;

    for (real_cpu, written_size) in [(10_000, DesiredSize::Real), (9000, DesiredSize::Keep)] {
        let node = Node {
            real: size(real_cpu),
            amplified: Some(size(10_000)),
            batch: Some(batch_cpu(2000)),
            ..Node::default()
        };

        let safe = desired.safe_for(&node, was_tainted, Resources::default());

        assert_eq!(safe.size, written_size);
        assert_eq!(safe.batch, node.batch);
    }
}

#[test]
fn a_late_write_cuts_batch_resources_only_on_a_node_that_has_stayed_tainted() {
    let desired = DesiredNode {
        batch: Some(batch_cpu(1000)),
        ..DesiredNode::default()
    };

    for (was_tainted, is_tainted, written_cpu) in
        [(true, true, 1000), (true, false, 2000), (false, true, 2000)]
    {
        let mut node = Node {
            batch: Some(batch_cpu(2000)),
            ..Node::default()
        };
        if is_tainted {
            node.taints.insert(Taint::Load);
        }

        let safe = desired.safe_for(&node, was_tainted, Resources::default());

        assert_eq!(safe.batch, Some(batch_cpu(written_cpu)));
    }
}

#[test]
fn batch_resources_rise_under_the_taint_and_are_cut_only_after_it() {
    let offers_batch = |world: &World| world.snapshot.node.batch.is_some();
    let mut world = with_batch_resources();
    world.set_use(resources(0, 0));

    world.cycle();
    assert!(world.has(Taint::Load) && offers_batch(&world));
    world.cycle();
    assert!(!world.has(Taint::Load) && offers_batch(&world));

    world.policy.batch = None;

    for _ in 0..2 {
        world.cycle();
        assert!(world.has(Taint::Load) && offers_batch(&world));
    }
    world.cycle();
    assert!(world.has(Taint::Load) && !offers_batch(&world));
    world.cycle();
    assert!(!world.has(Taint::Load) && !offers_batch(&world));
}

#[test]
fn an_amplified_node_that_had_no_whole_cores_for_a_pod_is_tainted_for_two_minutes() {
    let not_amplified = World::new(NodePolicy::default());

    for (mut world, expected_cycles) in [(with_amplification(), 23), (not_amplified, 0)] {
        world.run(5);
        world.snapshot.rejection = Some(CoreRejection {
            at: world.snapshot.wall,
            pod: "team/pinned".into(),
        });

        let mut tainted_cycles = 0;
        for _ in 0..60 {
            if world.cycle().node.taints.len() == 1 {
                tainted_cycles += 1;
            }
        }

        assert_eq!(tainted_cycles, expected_cycles);
    }
}

#[test]
fn an_observing_agent_clears_the_taint_that_it_set_and_no_other() {
    let watermarks = Watermarks {
        high: PerResource::from_fn(|_| Share(0.8)),
        low: PerResource::from_fn(|_| Share(0.3)),
    };
    let mut world = World::new(NodePolicy {
        watermarks: enforced(watermarks),
        ..NodePolicy::default()
    });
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
fn a_taint_from_before_a_restart_is_cleared_with_an_event() {
    let mut world = World::new(NodePolicy::default());
    world.reviewer.taints = Taints::resuming([Taint::NumaPressure]);
    world.snapshot.node.taints = [Taint::NumaPressure, Taint::CpuPressure].into();

    world.run(3);

    assert_eq!(world.snapshot.node.taints, [Taint::CpuPressure].into());
    assert_eq!(event_reasons(&world), [EventReason::Untaint]);
}

#[test]
fn a_taint_that_another_policy_takes_over_is_explained_again() {
    let mut taints = Taints::default();
    let mut events = Vec::new();

    for (reason, policy) in [
        (ResizeReason::Cutting, "size"),
        (ResizeReason::Rising, "size"),
        (ResizeReason::BatchChanging, "batch"),
    ] {
        let request = TaintRequest::load(reason, Some(&Source::Flag(policy.into())));
        taints.reconcile(Taint::Load, &[request], Moment::default(), &mut events);
    }

    let messages: Vec<_> = events.iter().map(|event| event.message.as_str()).collect();
    assert_eq!(
        messages,
        [
            "plimsoll.dev/load: no new pods for a few seconds, while the node's allocatable is lowered",
            "plimsoll.dev/load: no new pods for a few seconds, while the node's batch resources change"
        ]
    );
}
