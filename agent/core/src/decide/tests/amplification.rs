use rand::{Rng, SeedableRng, rngs::SmallRng};

use super::*;
use crate::{
    model::{Amount, Ratio, Resource, Share},
    policy::{Amplification, StopLine},
};

fn rule(cpu: f64, memory: f64, dynamic: bool) -> Amplification {
    let target_load = PerResource {
        cpu: dynamic.then_some(Share(0.8)),
        memory: dynamic.then_some(Share(0.9)),
    };
    Amplification {
        static_ratio: PerResource {
            cpu: Ratio(cpu),
            memory: Ratio(memory),
        },
        target_load,
    }
}

fn amplified(rule: Amplification) -> World {
    World::new(NodePolicy {
        amplification: governed(rule),
        ..NodePolicy::default()
    })
}

fn settled(world: &World) -> Breakdown {
    let rule = &world.policy.amplification.as_ref().unwrap().rule;
    let load = (world.snapshot.usage.load(false), Bytes(0));
    Breakdown::work_out(&world.snapshot, load, PerResource::default(), rule).0
}

/// Amplified twofold, and holding 16 cores of requests in pods of two.
fn packed() -> World {
    let mut world = amplified(rule(2.0, 1.0, false));
    world.cycle();
    (0..8).for_each(|n| world.add(pod(&n.to_string(), resources(2000, 1)), resources(100, 1)));
    world.cycle();
    world
}

#[test]
fn the_formula_keeps_the_load_between_its_floor_and_one() {
    // (Q + (A0 × T − U) / L) / A0
    for (requests, used, ratio) in [
        (8000, 4000, 1.6),
        (9000, 1000, 3.0),
        (6000, 1500, 2.55),
        (2000, 3000, 1.0),
        (0, 0, 2.4),
    ] {
        let mut world = amplified(rule(3.0, 2.0, true));
        world.add(pod("a", resources(requests, 0)), resources(used, 0));
        world.set_use(resources(used, 0));
        let found = settled(&world).ratio.cpu.0;
        assert!(
            (found - ratio).abs() < 1e-9,
            "Q {requests}, U {used}: {found}"
        );
    }
}

#[test]
fn exclusive_pods_are_neither_amplified_nor_counted_as_load() {
    let mut world = amplified(rule(2.0, 1.5, true));
    world.snapshot.static_cpu_manager = true;
    world.add(
        Pod {
            wants_whole_cores: true,
            ..pod("pinned", resources(4000, 8))
        },
        resources(4000, 8),
    );
    world.set_use(resources(4000, 8));
    let breakdown = settled(&world);
    assert_eq!(
        breakdown
            .realtime
            .cpu
            .map(|formula| (formula.requests, formula.usage)),
        Some((0.0, 0.0))
    );
    let size = breakdown.size_at(breakdown.static_ratio);
    assert_eq!(
        size,
        NodeSize {
            allocatable: resources(16_000, 56),
            capacity: resources(20_000, 68)
        }
    );
}

#[test]
fn a_cold_pod_makes_no_room_for_another() {
    let mut world = amplified(rule(3.0, 1.0, true));
    world.add(pod("old", resources(8000, 0)), resources(4000, 0));
    world.set_use(resources(4000, 0));
    let before = settled(&world).ratio.cpu;
    world.add(
        Pod {
            started: Some(world.snapshot.wall),
            ..pod("cold", resources(4000, 0))
        },
        resources(0, 0),
    );
    assert_eq!(settled(&world).ratio.cpu, before);
    world.run(61);
    assert!(settled(&world).ratio.cpu > before);
}

#[test]
fn best_effort_cpu_counts_only_while_it_is_not_throttled() {
    let mut world = amplified(rule(2.0, 1.0, true));
    world.set_use(resources(0, 0));
    world.snapshot.usage.best_effort_cpu = Some(Millicores(8000));
    world.run(30);
    assert_eq!(world.allocatable().cpu.0, 10_000);
    world.policy.throttling = governed(throttling());
    world.run(60);
    assert!(world.allocatable().cpu.0 > 15_500);
}

#[test]
fn memory_that_is_swapped_out_counts_as_used() {
    let mut world = amplified(rule(1.0, 2.0, true));
    world.add(pod("a", resources(0, 36)), resources(0, 6));
    world.set_use(resources(0, 6));
    world.snapshot.swapped = Bytes(30 * GIB);
    world.run(30);
    assert_eq!(world.allocatable(), world.snapshot.node.real.allocatable);
}

#[test]
fn a_size_that_another_webhook_saves_as_the_real_one_is_recognised() {
    let mut node = packed().snapshot.node;
    assert!(!node.original_was_overwritten());
    node.real = node.status;
    assert!(node.original_was_overwritten());
}

#[test]
fn a_reservation_that_comes_and_goes_is_not_taken_for_an_echo() {
    let mut world = amplified(rule(2.0, 1.0, true));
    world.set_use(resources(10_000, 0));
    for millis in [10_000, 9800, 10_000] {
        world.snapshot.node.real.allocatable.cpu = Millicores(millis);
        assert!(!world.snapshot.node.original_was_overwritten());
        world.run(9);
    }
}

#[test]
fn a_cut_waits_for_the_taint_and_the_taint_outlasts_it() {
    let mut world = amplified(rule(2.0, 1.0, false));
    world.run(2);
    world.policy.amplification = governed(rule(1.5, 1.0, false));
    let mut step = || {
        (
            world.cycle(),
            (world.has(Taint::Load), world.allocatable().cpu.0),
        )
            .1
    };
    let steps = [(); 5].map(|()| step());
    assert_eq!(
        steps,
        [
            (true, 20_000),
            (true, 20_000),
            (true, 15_000),
            (true, 15_000),
            (false, 15_000)
        ]
    );
}

#[test]
fn a_deleted_policy_ratchets_down_as_pods_leave_and_then_leaves_nothing() {
    let mut world = packed();
    world.policy.amplification = None;
    world.run(5);
    assert!(world.has(Taint::Load) && world.allocatable().cpu.0 == 16_000);
    world.remove("0");
    world.run(4);
    assert_eq!(
        world.allocatable().cpu.0,
        16_000,
        "freed room is held for a while"
    );
    world.run(4);
    assert_eq!(world.allocatable().cpu.0, 14_000);
    ["1", "2", "3"]
        .into_iter()
        .for_each(|name| world.remove(name));
    world.run(12);
    let node = &world.snapshot.node;
    assert_eq!(
        (node.amplified, node.status, node.taints.len()),
        (None, node.real, 0)
    );
}

#[test]
fn room_is_held_for_daemon_sets_and_nominated_pods() {
    let mut world = packed();
    world.add(
        Pod {
            daemon_set: Some("logs".into()),
            ..pod("daemon", resources(1000, 0))
        },
        resources(0, 0),
    );
    world.snapshot.nominated = resources(500, 0);
    world.policy.amplification = None;
    world.cycle();
    world.remove("daemon");
    world.run(60);
    assert_eq!(world.allocatable().cpu.0, 17_500);
}

#[test]
fn a_pod_that_skips_the_scheduler_cannot_raise_the_size() {
    let mut world = packed();
    world.add(pod("huge", resources(500_000, 0)), resources(0, 0));
    world.run(50);
    assert_eq!(world.allocatable().cpu.0, 20_000);
}

#[test]
fn a_new_reservation_is_picked_up() {
    let mut world = amplified(rule(2.0, 1.0, false));
    world.cycle();
    world.snapshot.node.real.allocatable = resources(9000, 36);
    world.run(5);
    assert_eq!(world.allocatable(), resources(18_000, 36));
    assert_eq!(world.snapshot.node.computed_for, Some(resources(9000, 36)));
}

#[test]
fn observing_or_paused_the_size_stays() {
    let mut observing = amplified(rule(2.0, 1.0, false));
    observing.policy = observing.policy.to_observing();
    let mut paused = amplified(rule(2.0, 1.0, false));
    paused
        .snapshot
        .node
        .annotations
        .insert(crate::model::names::PAUSED.into(), "true".into());
    for world in [&mut observing, &mut paused] {
        world.run(20);
        assert_eq!(world.writes, 0);
    }
    let [note] = &observing.notes[..] else {
        panic!("{:?}", observing.notes)
    };
    assert!(
        note.observed && note.message.contains("cpu 20000m"),
        "{note}"
    );
}

#[test]
fn a_noisy_steady_node_is_written_less_than_once_a_minute() {
    let mut random = SmallRng::seed_from_u64(4);
    let mut world = amplified(rule(3.0, 2.0, true));
    world.add(pod("a", resources(9000, 30)), resources(0, 0));
    for cycle in 0..12 * 65 {
        world.set_use(resources(random.random_range(3600..4400), 20));
        world.cycle();
        if cycle == 12 * 5 {
            world.writes = 0;
        }
    }
    // A change of size also makes an Event.
    assert!(world.writes <= 30, "{} writes in an hour", world.writes);
}

#[test]
fn never_below_the_floor_and_above_the_static_size_only_for_it() {
    for seed in 0..150 {
        let mut random = SmallRng::seed_from_u64(seed);
        let mut world = amplified(rule(3.0, 2.0, false));
        let mut quiet = 0;
        for step in 0..250 {
            let wish = resources(random.random_range(0..6000), random.random_range(0..12));
            quiet += 1;
            match random.random_range(0..40) {
                0 => (world.policy.amplification, quiet) = (None, 0),
                1 => {
                    let ratios = (random.random_range(1.0..3.0), random.random_range(1.0..2.0));
                    (world.policy.amplification, quiet) =
                        (governed(rule(ratios.0, ratios.1, random.random())), 0);
                }
                2 => (world.reviewer, quiet) = (Reviewer::default(), 0),
                3 if !world.snapshot.pods.is_empty() => {
                    (_, quiet) = (world.snapshot.pods.remove(0), 0)
                }
                4 => world.snapshot.usage = Usage::default(),
                5..10 => world.set_use(wish + wish),
                10..25
                    if !world.has(Taint::Load)
                        && (world.snapshot.requests() + wish).fits_within(world.allocatable()) =>
                {
                    world.add(pod(&step.to_string(), wish), Resources::default());
                }
                _ => {}
            }
            let (before, was_tainted) = (world.allocatable(), world.has(Taint::Load));
            let decisions = world.cycle();
            let (after, requests) = (world.allocatable(), world.snapshot.requests());
            assert!(
                requests
                    .max(world.snapshot.node.real.allocatable)
                    .fits_within(after),
                "seed {seed}, step {step}"
            );
            assert!(
                before.fits_within(after) || was_tainted,
                "an untainted cut: seed {seed}, step {step}"
            );
            assert!(
                after.fits_within(before) || world.has(Taint::Load),
                "an untainted rise: seed {seed}"
            );
            assert!(after.fits_within(world.snapshot.node.status.capacity));
            if quiet > 10 {
                let breakdown = decisions
                    .amplification
                    .unwrap_or(Breakdown::none(world.snapshot.node.real));
                let ceiling = breakdown
                    .size_at(breakdown.static_ratio)
                    .allocatable
                    .max(requests);
                assert!(
                    after.fits_within(ceiling),
                    "seed {seed}, step {step}: {after} is above {ceiling}"
                );
            }
        }
    }
}

#[test]
fn more_use_never_gives_a_higher_ratio() {
    let mut random = SmallRng::seed_from_u64(2);
    for _ in 0..5000 {
        let mut world = amplified(rule(random.random_range(1.0..3.0), 2.0, true));
        world.snapshot.static_cpu_manager = true;
        for _ in 0..random.random_range(1..5) {
            let started = random.random_bool(0.6).then_some(Timestamp::UNIX_EPOCH);
            let requests = resources(500 * random.random_range(0..8), 0);
            let pod = Pod {
                started,
                wants_whole_cores: random.random_bool(0.1),
                ..pod("a", requests)
            };
            world.add(pod, resources(random.random_range(0..2000), 0));
        }
        let ratio = |world: &mut World| {
            let cpu = world.snapshot.pods.iter().filter_map(|each| each.cpu).sum();
            world.set_use(Resources {
                cpu,
                memory: Bytes(0),
            });
            settled(world).ratio.cpu.0
        };
        let before = ratio(&mut world);
        let grown = &mut world.snapshot.pods[0].cpu;
        *grown = grown.map(|cpu| cpu + Millicores(random.random_range(1..3000)));
        assert!(
            ratio(&mut world) <= before + 1e-9,
            "{:?}",
            world.snapshot.pods
        );
    }
}

#[test]
fn a_missing_reading_never_raises_the_size() {
    for seed in 0..200 {
        let mut random = SmallRng::seed_from_u64(seed);
        let mut world = amplified(rule(3.0, 2.0, true));
        world.add(
            pod("a", resources(random.random_range(0..9000), 20)),
            Resources::default(),
        );
        for _ in 0..random.random_range(0..30) {
            world.set_use(resources(
                random.random_range(0..6000),
                random.random_range(0..30),
            ));
            world.cycle();
        }
        if random.random() {
            world.reviewer = Reviewer::default();
        }
        let before = world.allocatable();
        world.snapshot.usage = Usage::default();
        world.run(40);
        for each in Resource::ALL {
            assert!(
                (before.get(each) - world.allocatable().get(each)) >= 0.0,
                "seed {seed}"
            );
        }
    }
}

#[test]
fn the_stop_line_does_not_flap() {
    let threshold = PerResource {
        cpu: Some(Share(0.7)),
        memory: Some(Share(0.7)),
    };
    let mut world = World::new(NodePolicy {
        stop_line: governed(StopLine { threshold }),
        ..NodePolicy::default()
    });
    let mut run = |used: Resources, cycles| {
        world.set_use(used);
        world.run(cycles);
        world.has(Taint::Load)
    };
    assert!(
        !run(resources(9000, 0), 1) && !run(resources(0, 0), 1),
        "one spike closes nothing"
    );
    assert!(run(resources(0, 28), 2));
    for _ in 0..20 {
        assert!(
            run(resources(6500, 0), 5) && run(resources(0, 0), 3) && run(resources(7100, 0), 1)
        );
    }
    assert!(!run(
        Resources {
            cpu: Millicores(7000).scale(0.89),
            memory: Bytes(0)
        },
        4
    ));
}
