//! Tests of the CPU pressure rule, the watermarks, the ranking of victims, and the drain.
//!
//! The node has ten cores, a cycle takes 5 s, and CPU amounts are in millicores.

use std::{sync::Arc, time::Duration};

use jiff::Timestamp;

use super::world::{World, enforced, pod, resources, throttling};
use crate::{
    decide::{Candidate, EventReason, Usage, drain, pressure::rule::OptionalReading},
    model::{Millicores, PerResource, Pod, Qos, Share, Taint, Workload, names},
    policy::{
        CpuPressure, EvictionCause, EvictionScope, NodePolicy, VictimRank, VictimSelection,
        Watermarks,
    },
};

/// A use that just reaches the CPU rule's upper bound.
const HIGH: u64 = 8000;
/// A use that just misses it.
const LOW: u64 = 7999;

/// The number of high samples after which the CPU rule evicts.
const CYCLES_TO_EVICT: usize = 8;
const COOLDOWN_CYCLES: usize = 60;
const CYCLES_PER_HOUR: usize = 720;

/// A rule that evicts a pod in `scope` once 8 of 10 samples reach 80% of the node's CPU, at most
/// every 300 s.
pub(super) fn cpu_pressure(scope: EvictionScope) -> CpuPressure {
    CpuPressure {
        upper_bound: Share(0.8),
        lower_bound: None,
        load_upper_bound: None,
        load_lower_bound: None,
        shared_cores_only: false,
        needs_overcommit: false,
        needs_destination: false,
        min_pod_age: Duration::ZERO,
        counts_as_move: false,
        window: 10,
        min_breaching_share: Share(0.8),
        cooldown: Duration::from_secs(300),
        victims: VictimSelection::in_scope(scope),
    }
}

pub(super) fn with_cpu_rule(scope: EvictionScope) -> World {
    World::new(NodePolicy {
        cpu_pressure: enforced(cpu_pressure(scope)),
        ..NodePolicy::default()
    })
}

pub(super) fn candidate_names(candidates: &[Candidate]) -> Vec<&str> {
    candidates
        .iter()
        .map(|candidate| candidate.pod.name.as_str())
        .collect()
}

fn cpu_rule(world: &mut World) -> &mut CpuPressure {
    &mut world.policy.cpu_pressure.as_mut().unwrap().rule
}

fn evictable(name: &str) -> Pod {
    Pod {
        declared_evictable: true,
        ..pod(name, resources(100, 1))
    }
}

/// A node with the CPU rule, which would evict "a" and then "b".
fn with_two_victims() -> World {
    let mut world = with_cpu_rule(EvictionScope::DeclaredEvictable);
    world.add(evictable("a"), resources(2000, 1));
    world.add(evictable("b"), resources(1000, 1));
    world
}

fn with_nine_victims() -> World {
    let mut world = with_cpu_rule(EvictionScope::All);
    for number in 0..9 {
        world.add(evictable(&number.to_string()), resources(500, 1));
    }
    world
}

/// Runs some cycles in which the online pods use this much CPU, and no memory.
fn run_at(world: &mut World, cpu_use: u64, cycles: usize) {
    world.set_use(resources(cpu_use, 0));
    world.run(cycles);
}

#[test]
fn eight_high_samples_of_ten_evict_and_seven_do_not() {
    let mut world = with_two_victims();

    let seven_of_ten = [HIGH, HIGH, LOW, HIGH, HIGH, LOW, HIGH, HIGH, LOW, HIGH];
    for cpu_use in seven_of_ten.repeat(5) {
        run_at(&mut world, cpu_use, 1);
    }
    assert!(world.evicted.is_empty());
    assert!(!world.has(Taint::CpuPressure));

    run_at(&mut world, HIGH, 2);
    assert!(world.evicted.is_empty());

    run_at(&mut world, HIGH, 1);
    assert_eq!(world.evicted, ["a"]);
    assert!(world.has(Taint::CpuPressure));

    run_at(&mut world, LOW, 7);
    assert!(!world.has(Taint::CpuPressure));
}

#[test]
fn nothing_more_is_evicted_within_the_cooldown() {
    let mut world = with_two_victims();

    run_at(&mut world, HIGH, CYCLES_TO_EVICT + COOLDOWN_CYCLES - 1);
    assert_eq!(world.evicted, ["a"]);

    run_at(&mut world, HIGH, 1);
    assert_eq!(world.evicted, ["a", "b"]);
}

#[test]
fn only_an_accepted_eviction_starts_the_cooldown() {
    let mut world = with_two_victims();
    world.evicts = false;
    run_at(&mut world, HIGH, 12);

    world.evicts = true;
    run_at(&mut world, HIGH, 1);

    assert_eq!(world.evicted, ["a"]);
}

#[test]
fn the_lower_bound_taints_and_does_not_delay_a_later_eviction() {
    let mut world = with_two_victims();
    cpu_rule(&mut world).lower_bound = Some(Share(0.6));

    run_at(&mut world, LOW, 20);
    assert!(world.has(Taint::CpuPressure));
    assert!(world.evicted.is_empty());

    run_at(&mut world, HIGH, CYCLES_TO_EVICT);
    assert_eq!(world.evicted, ["a"]);
}

#[test]
fn a_node_that_its_daemons_fill_is_under_pressure_too() {
    // The bound is 80% of the capacity of twelve cores.
    for (node_cpu, evictions) in [(9599, 0), (9600, 1)] {
        let mut world = with_two_victims();
        world.snapshot.node_cpu = Some(Millicores(node_cpu));

        run_at(&mut world, 3000, 10);

        assert_eq!(world.evicted.len(), evictions);
    }
}

#[test]
fn the_load_average_counts_unless_best_effort_pods_are_throttled() {
    for (load_average, throttling_rule, is_tainted, evictions) in [
        (11.9, None, false, 0),
        (12.0, None, true, 0),
        (24.0, None, true, 1),
        (24.0, enforced(throttling()), false, 0),
    ] {
        let mut world = with_two_victims();
        cpu_rule(&mut world).load_lower_bound = Some(Share(1.0));
        cpu_rule(&mut world).load_upper_bound = Some(Share(2.0));
        world.policy.throttling = throttling_rule;
        world.snapshot.load_average = Some(load_average);

        run_at(&mut world, 3000, 10);

        assert_eq!(world.has(Taint::CpuPressure), is_tainted);
        assert_eq!(world.evicted.len(), evictions);
    }
}

#[test]
fn exclusive_cores_can_be_left_out() {
    let mut world = with_two_victims();
    cpu_rule(&mut world).shared_cores_only = true;
    world.snapshot.static_cpu_manager = true;
    let pinned = Pod {
        wants_whole_cores: true,
        requests: resources(5000, 1),
        ..evictable("pinned")
    };
    world.add(pinned, resources(5000, 1));

    // The bound is 80% of the five shared cores, on top of the pinned pod's five.
    run_at(&mut world, 8999, 10);
    assert!(world.evicted.is_empty());

    run_at(&mut world, 9000, CYCLES_TO_EVICT);
    assert_eq!(world.evicted, ["a"]);
}

#[test]
fn a_missing_reading_never_evicts() {
    let mut world = with_two_victims();
    world.evicts = false;
    run_at(&mut world, HIGH, 10);

    world.snapshot.usage = Usage::default();

    for _ in 0..20 {
        assert!(world.cycle().eviction.is_none());
    }
}

#[test]
fn exempt_pods_are_filtered_out_before_ranking() {
    let daemon = Pod {
        daemon_set: Some("logs".into()),
        ..evictable("daemon")
    };
    let static_pod = Pod {
        mirror: true,
        ..evictable("static")
    };
    let critical = Pod {
        critical: true,
        ..evictable("critical")
    };
    let terminating = Pod {
        termination_deadline: Some(Timestamp::MAX),
        ..evictable("leaving")
    };
    let too_small = Pod {
        qos: Qos::BestEffort,
        ..evictable("too small")
    };

    // The other pods are named for their place in the ranking.
    let guaranteed = Pod {
        qos: Qos::Guaranteed,
        priority: -5,
        ..evictable("5")
    };
    let high_priority = Pod {
        priority: 10,
        ..evictable("4")
    };
    let best_effort = Pod {
        qos: Qos::BestEffort,
        priority: 99,
        ..evictable("1")
    };

    let mut world = with_cpu_rule(EvictionScope::All);
    world.evicts = false;
    for (pod, cpu_use) in [
        (daemon, 3000),
        (static_pod, 3000),
        (critical, 3000),
        (terminating, 3000),
        (too_small, 10),
        (guaranteed, 3000),
        (high_priority, 3000),
        (evictable("3"), 500),
        (pod("2", resources(1, 1)), 900),
        (best_effort, 100),
    ] {
        world.add(pod, resources(cpu_use, 1));
    }

    run_at(&mut world, HIGH, CYCLES_TO_EVICT);
    let order = world.cycle().eviction.unwrap();

    assert_eq!(
        candidate_names(&order.candidates),
        ["1", "2", "3", "4", "5"]
    );
}

#[test]
fn a_policys_own_ranking_replaces_the_default() {
    let mut world = with_cpu_rule(EvictionScope::All);
    cpu_rule(&mut world).victims.ranking = vec![VictimRank::Label {
        key: "tier".into(),
        values: vec!["gold".into(), "bronze".into()],
    }];
    for (name, tier, cpu_use) in [
        ("c", "gold", 900),
        ("a", "bronze", 200),
        ("b", "bronze", 100),
        ("d", "none", 5000),
    ] {
        let pod = Pod {
            labels: [("tier".into(), tier.into())].into(),
            priority: cpu_use as i32,
            ..evictable(name)
        };
        world.add(pod, resources(cpu_use, 1));
    }

    // The use falls after each eviction, so that the circuit breaker stays closed.
    for cpu_use in [9800, 9400, 9000, 8600] {
        run_at(&mut world, cpu_use, 55);
    }

    assert_eq!(world.evicted, ["a", "b", "c", "d"]);
}

#[test]
fn a_rule_stops_for_an_hour_after_three_evictions_that_did_not_help() {
    let mut world = with_nine_victims();
    let cycles_until_halt = CYCLES_TO_EVICT + 3 * COOLDOWN_CYCLES;

    run_at(&mut world, 9000, cycles_until_halt + CYCLES_PER_HOUR - 1);

    assert_eq!(world.evicted.len(), 3);
    assert!(world.has(Taint::CpuPressure));

    let events = world.events.iter();
    let halts = events.filter(|event| event.message.contains("have not helped"));
    assert_eq!(halts.count(), 1);

    let breaker = &world.reviewer.evictions.circuit_breaker;
    let halted: Vec<_> = breaker.open_causes(world.snapshot.now).collect();
    assert_eq!(halted, [EvictionCause::CpuPressure]);

    run_at(&mut world, 9000, 1);

    assert_eq!(world.evicted.len(), 4);
}

#[test]
fn pressure_that_each_eviction_ends_stops_no_rule() {
    let mut world = with_nine_victims();

    for _ in 0..9 {
        run_at(&mut world, 9000, 10);
        run_at(&mut world, LOW, COOLDOWN_CYCLES);
    }

    assert_eq!(world.evicted.len(), 9);
}

#[test]
fn with_nothing_in_scope_the_node_is_tainted_and_one_event_says_why() {
    let mut world = with_cpu_rule(EvictionScope::DeclaredEvictable);
    world.add(pod("unmarked", resources(100, 1)), resources(8000, 1));

    run_at(&mut world, HIGH, 30);

    assert!(world.has(Taint::CpuPressure));
    assert!(world.evicted.is_empty());
    let events = world.events.iter();
    let explanations = events.filter(|event| event.reason == EventReason::NothingToEvict);
    assert_eq!(explanations.count(), 1);
}

#[test]
fn a_policy_that_observes_only_reports_what_it_would_do() {
    let mut world = with_two_victims();
    world.policy = world.policy.to_observing();

    run_at(&mut world, HIGH, 30);

    assert!(world.evicted.is_empty());
    assert_eq!(world.writes, 0);

    let reasons: Vec<_> = world.events.iter().map(|event| event.reason).collect();
    assert_eq!(reasons, [EventReason::Taint, EventReason::Evict]);
    assert!(world.events.iter().all(|event| event.observed));

    let totals = world.reviewer.observed_totals;
    assert_eq!(totals.seconds, 150.0);
    assert_eq!(totals.tainted_seconds, 115.0);
    assert_eq!(totals.evictions, 1);
}

#[test]
fn a_paused_node_is_left_alone() {
    let mut world = with_two_victims();
    let annotations = &mut world.snapshot.node.annotations;
    annotations.insert(names::PAUSED.into(), "true".into());

    run_at(&mut world, HIGH, 30);

    assert!(world.evicted.is_empty());
    assert_eq!(world.writes, 0);
}

#[test]
fn a_drain_takes_the_least_important_pods_that_help_and_would_come_back() {
    let mut world = World::new(NodePolicy::default());
    let pods = [
        Pod {
            workload: Workload {
                kind: "Pod".into(),
                ..Workload::default()
            },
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
    ];
    for pod in pods {
        world.add(pod, resources(0, 0));
    }

    assert_eq!(drain::excess(&world.snapshot), resources(1500, 0));
    let candidates = drain::candidates(&world.snapshot);
    assert_eq!(candidate_names(&candidates), ["a", "b", "c"]);

    // Once "a" is terminating, the rest fit.
    let pod_a = &mut world.snapshot.pods.last_mut().unwrap().pod;
    Arc::make_mut(pod_a).termination_deadline = Some(Timestamp::MAX);
    assert!(drain::candidates(&world.snapshot).is_empty());
}

/// A node with the CPU rule and with watermarks. Only its pod "offline" is in the watermarks'
/// scope.
fn with_watermarks() -> World {
    let mut world = with_two_victims();
    world.policy.watermarks = enforced(Watermarks {
        high: PerResource {
            cpu: Share(0.8),
            memory: Share(0.6),
        },
        low: PerResource::from_fn(|_| Share(0.3)),
    });

    let offline = Pod {
        volcano_best_effort: true,
        qos: Qos::BestEffort,
        ..pod("offline", resources(0, 0))
    };
    world.add(offline, resources(1000, 1));
    world
}

#[test]
fn a_high_watermark_takes_only_volcanos_pods_and_its_taint_stays_until_the_low_one() {
    let mut world = with_watermarks();

    // The high watermark is 24 of the 40 GiB, and the low one is 12.
    world.set_use(resources(0, 24));
    world.run(5);
    assert!(world.evicted.is_empty());
    let rules = &world.reviewer.rules;
    assert!(rules.need(OptionalReading::PodMemory, &world.policy));

    world.run(30);
    assert_eq!(world.evicted, ["offline"]);

    world.set_use(resources(0, 13));
    world.run(30);
    assert!(world.has(Taint::OfflineEvicting));

    run_at(&mut world, 3000, 1);
    assert!(!world.has(Taint::OfflineEvicting));
}

#[test]
fn best_effort_pods_that_fill_their_budget_trip_nothing() {
    let mut world = with_watermarks();
    world.policy.throttling = enforced(throttling());
    world.set_use(resources(1000, 1));
    world.snapshot.usage.best_effort_cpu = Some(Millicores(7100));
    world.snapshot.node_cpu = Some(Millicores(10_000));

    world.run(100);

    assert!(world.evicted.is_empty());
    assert_eq!(world.writes, 0);
}
