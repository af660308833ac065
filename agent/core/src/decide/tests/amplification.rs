//! The amplification ratio, and how the published size follows it.

use rand::{Rng, SeedableRng, rngs::SmallRng};

use super::*;
use crate::{
    decide::size::breakdown::ExplainedRatios,
    model::{Amount, Ratio, Resource, Share, names},
    policy::{Amplification, StopLine},
};

const CYCLES_PER_MINUTE: usize = 12;

fn static_rule(cpu: f64, memory: f64) -> Amplification {
    Amplification {
        static_ratio: PerResource {
            cpu: Ratio(cpu),
            memory: Ratio(memory),
        },
        target_load: PerResource::default(),
        ..Amplification::default()
    }
}

/// A rule that aims at 80% of the CPU and 90% of the memory, up to these ratios.
fn dynamic_rule(cpu: f64, memory: f64) -> Amplification {
    Amplification {
        target_load: PerResource {
            cpu: Some(Share(0.8)),
            memory: Some(Share(0.9)),
        },
        ..static_rule(cpu, memory)
    }
}

fn amplified(rule: Amplification) -> World {
    World::new(NodePolicy {
        amplification: enforced(rule),
        ..NodePolicy::default()
    })
}

/// The ratios that the world's present use gives, with no smoothing and no prediction.
fn unsmoothed(world: &World) -> SizeBreakdown {
    let rule = &world.policy.amplification.as_ref().unwrap().rule;
    let load = world.snapshot.usage.load(false);
    let no_prediction = PerResource::default();
    ExplainedRatios::compute(&world.snapshot, load, Bytes(0), no_prediction, rule).breakdown
}

/// A node that is amplified twofold, and holds eight pods of two cores, named "0" to "7".
fn packed() -> World {
    let mut world = amplified(static_rule(2.0, 1.0));
    world.cycle();

    for index in 0..8 {
        let pod = pod(&index.to_string(), resources(2000, 1));
        world.add(pod, resources(100, 1));
    }
    world.cycle();
    world
}

#[test]
fn the_formula_keeps_the_load_factor_between_its_floor_and_one() {
    // Each ratio is (Q + (A0 × T − U) / L) / A0.
    for (requests, used, expected) in [
        (8000, 4000, 1.6),
        (9000, 1000, 3.0),
        (6000, 1500, 2.55),
        (2000, 3000, 1.0),
        (0, 0, 2.4),
    ] {
        let mut world = amplified(dynamic_rule(3.0, 2.0));
        world.add(pod("a", resources(requests, 0)), resources(used, 0));
        world.set_use(resources(used, 0));

        let ratio = unsmoothed(&world).ratio.cpu.0;

        let error = (ratio - expected).abs();
        assert!(error < 1e-9, "Q {requests}, U {used}: {ratio}");
    }
}

#[test]
fn exclusive_pods_are_neither_amplified_nor_counted_as_load() {
    let mut world = amplified(dynamic_rule(2.0, 1.5));
    world.snapshot.static_cpu_manager = true;
    let pinned = Pod {
        wants_whole_cores: true,
        ..pod("pinned", resources(4000, 8))
    };
    world.add(pinned, resources(4000, 8));
    world.set_use(resources(4000, 8));

    let breakdown = unsmoothed(&world);

    let formula = breakdown.realtime.cpu.unwrap();
    assert_eq!(formula.requests, 0.0);
    assert_eq!(formula.usage, 0.0);

    let size = breakdown.size_at(breakdown.static_ratio);
    assert_eq!(size.allocatable, resources(16_000, 56));
    assert_eq!(size.capacity, resources(20_000, 68));
}

#[test]
fn a_pod_that_is_still_warming_up_does_not_raise_the_ratio() {
    let mut world = amplified(dynamic_rule(3.0, 1.0));
    world.add(pod("old", resources(8000, 0)), resources(4000, 0));
    world.set_use(resources(4000, 0));
    let before = unsmoothed(&world).ratio.cpu;

    let just_started = Pod {
        started: Some(world.snapshot.wall),
        ..pod("cold", resources(4000, 0))
    };
    world.add(just_started, resources(0, 0));
    assert_eq!(unsmoothed(&world).ratio.cpu, before);

    world.run(5 * CYCLES_PER_MINUTE + 1);
    assert!(unsmoothed(&world).ratio.cpu > before);
}

#[test]
fn best_effort_cpu_counts_only_while_it_is_not_throttled() {
    let mut world = amplified(dynamic_rule(2.0, 1.0));
    world.set_use(resources(0, 0));
    world.snapshot.usage.best_effort_cpu = Some(Millicores(8000));

    world.run(30);
    assert_eq!(world.allocatable().cpu, Millicores(10_000));

    world.policy.throttling = enforced(throttling());
    world.run(60);
    assert!(world.allocatable().cpu > Millicores(15_500));
}

#[test]
fn memory_that_is_swapped_out_counts_as_used() {
    let mut world = amplified(dynamic_rule(1.0, 2.0));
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
fn a_reservation_that_comes_and_goes_is_not_blamed_on_another_webhook() {
    let mut world = amplified(dynamic_rule(2.0, 1.0));
    world.set_use(resources(10_000, 0));

    for real_cpu in [10_000, 9800, 10_000] {
        world.snapshot.node.real.allocatable.cpu = Millicores(real_cpu);
        assert!(!world.snapshot.node.original_was_overwritten());
        world.run(9);
    }
}

#[test]
fn a_cut_waits_for_the_taint_and_the_taint_outlasts_it() {
    let mut world = amplified(static_rule(2.0, 1.0));
    world.run(2);
    world.policy.amplification = enforced(static_rule(1.5, 1.0));

    let mut tainted = Vec::new();
    let mut allocatable = Vec::new();
    for _ in 0..5 {
        world.cycle();
        tainted.push(world.has(Taint::Load));
        allocatable.push(world.allocatable().cpu.0);
    }

    assert_eq!(tainted, [true, true, true, true, false]);
    assert_eq!(allocatable, [20_000, 20_000, 15_000, 15_000, 15_000]);
}

#[test]
fn a_deleted_policy_ratchets_down_as_pods_leave_and_then_leaves_nothing() {
    let mut world = packed();
    world.policy.amplification = None;
    world.run(5);
    assert!(world.has(Taint::Load));
    assert_eq!(world.allocatable().cpu, Millicores(16_000));

    // A pod's requests still count for a while after it has left.
    world.remove("0");
    world.run(4);
    assert_eq!(world.allocatable().cpu, Millicores(16_000));
    world.run(4);
    assert_eq!(world.allocatable().cpu, Millicores(14_000));

    for name in ["1", "2", "3"] {
        world.remove(name);
    }
    world.run(12);
    let node = &world.snapshot.node;
    assert_eq!(node.amplified, None);
    assert_eq!(node.status, node.real);
    assert!(node.taints.is_empty());
}

#[test]
fn the_restart_floor_includes_absent_daemon_sets_and_nominated_pods() {
    let mut world = packed();
    let daemon = Pod {
        daemon_set: Some("logs".into()),
        ..pod("daemon", resources(1000, 0))
    };
    world.add(daemon, resources(0, 0));
    world.snapshot.nominated = resources(500, 0);
    world.policy.amplification = None;
    world.cycle();

    world.remove("daemon");
    world.run(5 * CYCLES_PER_MINUTE);

    assert_eq!(world.allocatable().cpu, Millicores(17_500));
}

#[test]
fn a_pod_that_skips_the_scheduler_cannot_raise_the_size() {
    let mut world = packed();

    world.add(pod("huge", resources(500_000, 0)), resources(0, 0));
    world.run(50);

    assert_eq!(world.allocatable().cpu, Millicores(20_000));
}

#[test]
fn a_new_reservation_of_kubelets_is_picked_up() {
    let mut world = amplified(static_rule(2.0, 1.0));
    world.cycle();

    world.snapshot.node.real.allocatable = resources(9000, 36);
    world.run(5);

    assert_eq!(world.allocatable(), resources(18_000, 36));
    assert_eq!(world.snapshot.node.computed_for, Some(resources(9000, 36)));
}

#[test]
fn a_policy_that_observes_reports_the_size_once_and_writes_nothing() {
    let mut world = amplified(static_rule(2.0, 1.0));
    world.policy = world.policy.to_observing();

    world.run(20);

    assert_eq!(world.writes, 0);
    let [event] = &world.events[..] else {
        panic!("{:?}", world.events)
    };
    assert!(event.observed, "{event}");
    assert!(event.message.contains("cpu 20000m"), "{event}");
}

#[test]
fn a_paused_node_is_not_amplified() {
    let mut world = amplified(static_rule(2.0, 1.0));
    let annotations = &mut world.snapshot.node.annotations;
    annotations.insert(names::PAUSED.into(), "true".into());

    world.run(20);

    assert_eq!(world.writes, 0);
}

#[test]
fn a_noisy_steady_node_is_written_less_than_once_a_minute() {
    let mut random = SmallRng::seed_from_u64(4);
    let mut world = amplified(dynamic_rule(3.0, 2.0));
    world.add(pod("a", resources(9000, 30)), resources(0, 0));
    let warm_up = 5 * CYCLES_PER_MINUTE;

    for cycle in 0..warm_up + 60 * CYCLES_PER_MINUTE {
        world.set_use(resources(random.random_range(3600..4400), 20));
        world.cycle();
        if cycle == warm_up {
            world.writes = 0;
        }
    }

    // The bound is half of 60, since a change of size also makes an Event.
    assert!(world.writes <= 30, "{} writes in an hour", world.writes);
}

/// Makes one random change to the world. Returns whether the size may need time to follow it.
fn disturb(world: &mut World, random: &mut SmallRng, pod_name: &str) -> bool {
    let amount = resources(random.random_range(0..6000), random.random_range(0..12));
    let scheduler_would_place = !world.has(Taint::Load)
        && (world.snapshot.requests() + amount).fits_within(world.allocatable());

    match random.random_range(0..40) {
        0 => {
            world.policy.amplification = None;
            true
        }
        1 => {
            let cpu = random.random_range(1.0..3.0);
            let memory = random.random_range(1.0..2.0);
            let rule = if random.random() {
                dynamic_rule(cpu, memory)
            } else {
                static_rule(cpu, memory)
            };
            world.policy.amplification = enforced(rule);
            true
        }
        2 => {
            world.restart_agent();
            true
        }
        3 if !world.snapshot.pods.is_empty() => {
            world.snapshot.pods.remove(0);
            true
        }
        4 => {
            world.snapshot.usage = Usage::default();
            false
        }
        5..10 => {
            world.set_use(amount + amount);
            false
        }
        10..25 if scheduler_would_place => {
            world.add(pod(pod_name, amount), Resources::default());
            false
        }
        _ => false,
    }
}

#[test]
fn the_size_is_never_below_the_floor_and_exceeds_the_static_size_only_for_it() {
    for seed in 0..150 {
        let mut random = SmallRng::seed_from_u64(seed);
        let mut world = amplified(static_rule(3.0, 2.0));
        let mut calm_cycles = 0;

        for step in 0..250 {
            calm_cycles += 1;
            if disturb(&mut world, &mut random, &step.to_string()) {
                calm_cycles = 0;
            }
            let before = world.allocatable();
            let was_tainted = world.has(Taint::Load);

            let decisions = world.cycle();

            let case = format!("seed {seed}, step {step}");
            let node = &world.snapshot.node;
            let after = world.allocatable();
            let requests = world.snapshot.requests();
            let is_tainted = world.has(Taint::Load);
            assert!(
                requests.max(node.real.allocatable).fits_within(after),
                "{case}"
            );
            assert!(
                before.fits_within(after) || was_tainted,
                "untainted cut: {case}"
            );
            assert!(
                after.fits_within(before) || is_tainted,
                "untainted rise: {case}"
            );
            assert!(after.fits_within(node.status.capacity), "{case}");

            if calm_cycles > 10 {
                let unamplified = SizeBreakdown::unamplified(node.real);
                let breakdown = decisions.amplification.unwrap_or(unamplified);
                let static_size = breakdown.size_at(breakdown.static_ratio);
                let ceiling = static_size.allocatable.max(requests);
                assert!(
                    after.fits_within(ceiling),
                    "{case}: {after} is above {ceiling}"
                );
            }
        }
    }
}

/// Sets the node's CPU use to the sum of its pods', and returns the ratio for that.
fn cpu_ratio_for_pods(world: &mut World) -> f64 {
    let pods = &world.snapshot.pods;
    let cpu = pods.iter().filter_map(|usage| usage.cpu).sum();
    world.set_use(Resources {
        cpu,
        memory: Bytes(0),
    });
    unsmoothed(world).ratio.cpu.0
}

#[test]
fn more_use_never_gives_a_higher_ratio() {
    let mut random = SmallRng::seed_from_u64(2);

    for _ in 0..5000 {
        let mut world = amplified(dynamic_rule(random.random_range(1.0..3.0), 2.0));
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
        let before = cpu_ratio_for_pods(&mut world);

        let growth = Millicores(random.random_range(1..3000));
        let first_pod = &mut world.snapshot.pods[0];
        first_pod.cpu = Some(first_pod.cpu.unwrap() + growth);

        let after = cpu_ratio_for_pods(&mut world);
        assert!(after <= before + 1e-9, "{:?}", world.snapshot.pods);
    }
}

#[test]
fn a_missing_reading_never_raises_the_size() {
    for seed in 0..200 {
        let mut random = SmallRng::seed_from_u64(seed);
        let mut world = amplified(dynamic_rule(3.0, 2.0));
        let requests = resources(random.random_range(0..9000), 20);
        world.add(pod("a", requests), Resources::default());
        for _ in 0..random.random_range(0..30) {
            let used = resources(random.random_range(0..6000), random.random_range(0..30));
            world.set_use(used);
            world.cycle();
        }
        if random.random() {
            world.restart_agent();
        }
        let before = world.allocatable();

        world.snapshot.usage = Usage::default();
        world.run(40);

        for resource in Resource::ALL {
            let after = world.allocatable().get(resource);
            assert!(after <= before.get(resource), "seed {seed}");
        }
    }
}

#[test]
fn the_stop_line_does_not_flap() {
    let threshold = PerResource::from_fn(|_| Some(Share(0.7)));
    let mut world = World::new(NodePolicy {
        stop_line: enforced(StopLine { threshold }),
        ..NodePolicy::default()
    });
    let mut is_tainted_after = |cycles, used: Resources| {
        world.set_use(used);
        world.run(cycles);
        world.has(Taint::Load)
    };

    // One spike sets no taint, and two cycles past the line do.
    assert!(!is_tainted_after(1, resources(9000, 0)));
    assert!(!is_tainted_after(1, resources(0, 0)));
    assert!(is_tainted_after(2, resources(0, 28)));

    // Neither use just under the line nor a short lull lifts it.
    for _ in 0..20 {
        assert!(is_tainted_after(5, resources(6500, 0)));
        assert!(is_tainted_after(3, resources(0, 0)));
        assert!(is_tainted_after(1, resources(7100, 0)));
    }

    let under_nine_tenths = Resources {
        cpu: Millicores(7000).scale(0.89),
        memory: Bytes(0),
    };
    assert!(!is_tainted_after(4, under_nine_tenths));
}
