use super::*;
use crate::{
    decide::pressure::rule::OptionalReading,
    model::{Qos, Share},
    policy::{CpuPressure, EvictionScope, VictimRank, VictimSelection, Watermarks},
};

const HIGH: u64 = 8000;
const LOW: u64 = 7999;

pub(super) fn pressured(scope: EvictionScope) -> World {
    let cooldown = Duration::from_secs(300);
    let rule = CpuPressure {
        upper_bound: Share(0.8),
        lower_bound: None,
        load_upper_bound: None,
        load_lower_bound: None,
        shared_cores_only: false,
        window: 10,
        min_breaching_share: Share(0.8),
        cooldown,
        victims: VictimSelection::in_scope(scope),
    };
    World::new(NodePolicy {
        cpu_pressure: enforced(rule),
        ..NodePolicy::default()
    })
}

fn evictable(name: &str) -> Pod {
    Pod {
        declared_evictable: true,
        ..pod(name, resources(100, 1))
    }
}

fn with_two_victims() -> World {
    let mut world = pressured(EvictionScope::DeclaredEvictable);
    world.add(evictable("a"), resources(2000, 1));
    world.add(evictable("b"), resources(1000, 1));
    world
}

fn feed(world: &mut World, samples: &[u64]) {
    for millis in samples {
        world.set_use(resources(*millis, 0));
        world.cycle();
    }
}

#[test]
fn eight_of_ten_fires_and_seven_of_ten_does_not() {
    let mut world = with_two_victims();
    let seven = [HIGH, HIGH, LOW, HIGH, HIGH, LOW, HIGH, HIGH, LOW, HIGH];
    feed(&mut world, &seven.repeat(5));
    assert!(world.evicted.is_empty() && !world.has(Taint::CpuPressure));
    feed(&mut world, &[HIGH, HIGH]);
    assert!(world.evicted.is_empty());
    feed(&mut world, &[HIGH]);
    assert!(world.evicted == ["a"] && world.has(Taint::CpuPressure));
    feed(&mut world, &[LOW; 7]);
    assert!(!world.has(Taint::CpuPressure));
}

#[test]
fn nothing_more_is_evicted_within_300_seconds() {
    let mut world = with_two_victims();
    feed(&mut world, &[HIGH; 8 + 59]);
    assert_eq!(world.evicted, ["a"]);
    feed(&mut world, &[HIGH]);
    assert_eq!(world.evicted, ["a", "b"]);
}

#[test]
fn only_an_accepted_eviction_starts_the_cooldown() {
    let mut world = with_two_victims();
    world.evicts = false;
    feed(&mut world, &[HIGH; 12]);
    world.evicts = true;
    feed(&mut world, &[HIGH]);
    assert_eq!(world.evicted, ["a"]);
}

#[test]
fn the_lower_bound_taints_and_does_not_delay_a_later_eviction() {
    let mut world = with_two_victims();
    world.policy.cpu_pressure.as_mut().unwrap().rule.lower_bound = Some(Share(0.6));
    feed(&mut world, &[LOW; 20]);
    assert!(world.has(Taint::CpuPressure) && world.evicted.is_empty());
    feed(&mut world, &[HIGH; 8]);
    assert_eq!(world.evicted, ["a"]);
}

#[test]
fn a_node_that_its_daemons_fill_is_under_pressure_too() {
    for (busy, evictions) in [(9599, 0), (9600, 1)] {
        let mut world = with_two_victims();
        world.snapshot.node_cpu = Some(Millicores(busy));
        feed(&mut world, &[3000; 10]);
        assert_eq!(world.evicted.len(), evictions);
    }
}

#[test]
fn the_load_average_counts_unless_best_effort_pods_are_throttled() {
    for (load, throttled, tainted, evictions) in [
        (11.9, false, false, 0),
        (12.0, false, true, 0),
        (24.0, false, true, 1),
        (24.0, true, false, 0),
    ] {
        let mut world = with_two_victims();
        let rule = &mut world.policy.cpu_pressure.as_mut().unwrap().rule;
        (rule.load_lower_bound, rule.load_upper_bound) = (Some(Share(1.0)), Some(Share(2.0)));
        world.policy.throttling = enforced(throttling()).filter(|_| throttled);
        world.snapshot.load_average = Some(load);
        feed(&mut world, &[3000; 10]);
        assert_eq!(
            (world.has(Taint::CpuPressure), world.evicted.len()),
            (tainted, evictions)
        );
    }
}

#[test]
fn exclusive_cores_can_be_left_out() {
    let mut world = with_two_victims();
    world
        .policy
        .cpu_pressure
        .as_mut()
        .unwrap()
        .rule
        .shared_cores_only = true;
    world.snapshot.static_cpu_manager = true;
    let pinned = Pod {
        wants_whole_cores: true,
        requests: resources(5000, 1),
        ..evictable("pinned")
    };
    world.add(pinned, resources(5000, 1));
    feed(&mut world, &[8999; 10]);
    assert!(world.evicted.is_empty());
    feed(&mut world, &[9000; 8]);
    assert_eq!(world.evicted, ["a"]);
}

#[test]
fn a_missing_reading_never_evicts() {
    let mut world = with_two_victims();
    world.evicts = false;
    feed(&mut world, &[HIGH; 10]);
    world.snapshot.usage = Usage::default();
    assert!((0..20).all(|_| world.cycle().eviction.is_none()));
}

#[test]
fn exempt_pods_are_filtered_out_before_ranking() {
    let mut world = pressured(EvictionScope::All);
    let big = resources(3000, 1);
    world.add(
        Pod {
            daemon_set: Some("logs".into()),
            ..evictable("daemon")
        },
        big,
    );
    world.add(
        Pod {
            mirror: true,
            ..evictable("static")
        },
        big,
    );
    world.add(
        Pod {
            critical: true,
            ..evictable("critical")
        },
        big,
    );
    world.add(
        Pod {
            termination_deadline: Some(Timestamp::MAX),
            ..evictable("leaving")
        },
        big,
    );
    world.add(
        Pod {
            qos: Qos::BestEffort,
            ..evictable("too small")
        },
        resources(10, 1),
    );
    world.add(
        Pod {
            qos: Qos::Guaranteed,
            priority: -5,
            ..evictable("5")
        },
        big,
    );
    world.add(
        Pod {
            priority: 10,
            ..evictable("4")
        },
        big,
    );
    world.add(evictable("3"), resources(500, 1));
    world.add(pod("2", resources(1, 1)), resources(900, 1));
    world.add(
        Pod {
            qos: Qos::BestEffort,
            priority: 99,
            ..evictable("1")
        },
        resources(100, 1),
    );
    world.evicts = false;
    feed(&mut world, &[HIGH; 8]);
    let order = world.cycle().eviction.unwrap();
    assert_eq!(
        order
            .candidates
            .iter()
            .map(|each| each.pod.name.as_str())
            .collect::<String>(),
        "12345"
    );
}

#[test]
fn a_policys_own_ranking_replaces_the_default() {
    let mut world = pressured(EvictionScope::All);
    let label = VictimRank::Label {
        key: "tier".into(),
        values: vec!["gold".into(), "bronze".into()],
    };
    world
        .policy
        .cpu_pressure
        .as_mut()
        .unwrap()
        .rule
        .victims
        .ranking = vec![label];
    for (name, tier, millis) in [
        ("c", "gold", 900),
        ("a", "bronze", 200),
        ("b", "bronze", 100),
        ("d", "none", 5000),
    ] {
        let labels = [("tier".into(), tier.into())].into();
        world.add(
            Pod {
                labels,
                priority: millis as i32,
                ..evictable(name)
            },
            resources(millis, 1),
        );
    }
    feed(
        &mut world,
        &[9800, 9400, 9000, 8600].map(|millis| [millis; 55]).concat(),
    );
    assert_eq!(world.evicted.concat(), "abcd");
}

#[test]
fn a_rule_stops_for_an_hour_after_three_evictions_that_did_not_help() {
    let mut world = pressured(EvictionScope::All);
    (0..9).for_each(|n| world.add(evictable(&n.to_string()), resources(500, 1)));
    feed(&mut world, &[9000; 8 + 3 * 60 + 719]);
    let halts = world
        .events
        .iter()
        .filter(|note| note.message.contains("have not helped"));
    assert_eq!((world.evicted.len(), halts.count()), (3, 1));
    assert!(world.has(Taint::CpuPressure));
    assert!(
        world
            .reviewer
            .evictions
            .circuit_breaker
            .open_causes(world.snapshot.now)
            .eq([EvictionCause::CpuPressure])
    );
    feed(&mut world, &[9000]);
    assert_eq!(world.evicted.len(), 4);
}

#[test]
fn pressure_that_each_eviction_ends_stops_no_rule() {
    let mut world = pressured(EvictionScope::All);
    (0..9).for_each(|n| world.add(evictable(&n.to_string()), resources(500, 1)));
    feed(
        &mut world,
        &[[9000; 10].as_slice(), &[LOW; 60]].concat().repeat(9),
    );
    assert_eq!(world.evicted.len(), 9);
}

#[test]
fn with_nothing_in_scope_the_node_is_tainted_and_a_note_says_why() {
    let mut world = pressured(EvictionScope::DeclaredEvictable);
    world.add(pod("unmarked", resources(100, 1)), resources(8000, 1));
    feed(&mut world, &[HIGH; 30]);
    assert!(world.has(Taint::CpuPressure) && world.evicted.is_empty());
    assert_eq!(
        world
            .events
            .iter()
            .filter(|note| note.reason == EventReason::NothingToEvict)
            .count(),
        1
    );
}

#[test]
fn observing_reports_what_it_would_do_and_pausing_does_nothing() {
    let (mut observing, mut paused) = (with_two_victims(), with_two_victims());
    observing.policy = observing.policy.to_observing();
    paused
        .snapshot
        .node
        .annotations
        .insert(crate::model::names::PAUSED.into(), "true".into());
    for world in [&mut observing, &mut paused] {
        feed(world, &[HIGH; 30]);
        assert!(world.evicted.is_empty() && world.writes == 0);
    }
    let said: Vec<_> = observing
        .events
        .iter()
        .map(|note| (note.reason, note.observed))
        .collect();
    assert_eq!(
        said,
        [(EventReason::Taint, true), (EventReason::Evict, true)]
    );
    let totals = observing.reviewer.observed_totals;
    assert_eq!(
        (totals.seconds, totals.tainted_seconds, totals.evictions),
        (150.0, 115.0, 1)
    );
}

#[test]
fn a_drain_takes_the_least_important_pods_that_help_and_would_come_back() {
    let mut world = World::new(NodePolicy::default());
    let bare = crate::model::Workload {
        kind: "Pod".into(),
        ..Default::default()
    };
    for pod in [
        Pod {
            workload: bare,
            ..pod("bare", resources(3000, 0))
        },
        Pod {
            daemon_set: Some("logs".into()),
            ..pod("daemon", resources(3000, 0))
        },
        Pod {
            priority: 9,
            ..pod("c", resources(3000, 0))
        },
        pod("memory only", resources(0, 1)),
        pod("b", resources(500, 0)),
        pod("a", resources(2000, 0)),
    ] {
        world.add(pod, resources(0, 0));
    }
    let order = |world: &World| {
        drain::candidates(&world.snapshot)
            .iter()
            .map(|each| each.pod.name.clone())
            .collect::<String>()
    };
    assert_eq!(
        (drain::excess(&world.snapshot), order(&world)),
        (resources(1500, 0), "abc".into())
    );
    Arc::make_mut(&mut world.snapshot.pods[5].pod).termination_deadline = Some(Timestamp::MAX);
    assert_eq!(order(&world), "");
}

fn marked() -> World {
    let both = |cpu, memory| PerResource {
        cpu: Share(cpu),
        memory: Share(memory),
    };
    let rule = Watermarks {
        high: both(0.8, 0.6),
        low: both(0.3, 0.3),
    };
    let mut world = with_two_victims();
    world.policy.watermarks = enforced(rule);
    let offline = Pod {
        volcano_best_effort: true,
        qos: Qos::BestEffort,
        ..pod("offline", resources(0, 0))
    };
    world.add(offline, resources(1000, 1));
    world
}

#[test]
fn a_watermark_takes_only_volcanos_pods_and_holds_its_taint_to_the_low_mark() {
    let mut world = marked();
    world.set_use(resources(0, 24));
    world.run(5);
    assert!(
        world.evicted.is_empty()
            && world
                .reviewer
                .rules
                .need(OptionalReading::PodMemory, &world.policy)
    );
    world.run(30);
    assert_eq!(world.evicted, ["offline"]);
    world.set_use(resources(0, 13));
    world.run(30);
    assert!(world.has(Taint::OfflineEvicting));
    feed(&mut world, &[3000]);
    assert!(!world.has(Taint::OfflineEvicting));
}

#[test]
fn best_effort_pods_that_fill_their_budget_trip_nothing() {
    let mut world = marked();
    world.policy.throttling = enforced(throttling());
    world.set_use(resources(1000, 1));
    world.snapshot.usage.best_effort_cpu = Some(Millicores(7100));
    world.snapshot.node_cpu = Some(Millicores(10_000));
    world.run(100);
    assert!(world.evicted.is_empty() && world.writes == 0);
}
