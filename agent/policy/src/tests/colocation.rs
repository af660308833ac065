//! Tests of throttling and batch resources in a `ColocationPolicy`.

use std::time::Duration;

use plimsoll_core::{
    model::{Millicores, Share},
    policy::{NodePolicy, Throttling},
};
use serde_json::{Value, json};

use super::fixtures::{
    assert_any_contains, colocation_policy, created_at_minute, observing, report_of, resolve_node,
    set_of, shares, winner_of,
};

#[test]
fn a_policy_without_a_spec_throttles_every_node() {
    let set = set_of(&[colocation_policy("a", Value::Null)]);

    let policy = resolve_node(&set, &[]).policy;

    let expected = Throttling {
        threshold: Some(Share(0.8)),
        jitter: Share(0.01),
        recovery: Share(0.1),
        floor: None,
        idle_class: true,
        delay_target: Some(Duration::from_millis(2)),
        idle_class_is_explicit: false,
        long_slice: true,
        budget_is_default: true,
    };
    assert_eq!(policy.throttling.unwrap().rule, expected);
    assert_eq!(policy.batch, None);
}

#[test]
fn every_field_reaches_the_rule() {
    let spec = json!({
        "cpu": {
            "fixedBudget": false,
            "jitterPercent": 0,
            "recoveryPercent": 50,
            "floor": 1,
            "idleClass": false,
            "longSlice": false,
            "latencyGuard": {"target": "500us"},
        },
        "batch": {"memoryPercent": 0},
    });
    let set = set_of(&[colocation_policy("a", spec)]);

    let policy = resolve_node(&set, &[]).policy;

    let expected = Throttling {
        threshold: None,
        jitter: Share(0.0),
        recovery: Share(0.5),
        floor: Some(Millicores(1000)),
        idle_class: false,
        delay_target: Some(Duration::from_micros(500)),
        idle_class_is_explicit: false,
        long_slice: false,
        budget_is_default: false,
    };
    assert_eq!(policy.throttling.unwrap().rule, expected);
    assert_eq!(policy.batch.unwrap().rule.share, shares(Some(0.6), None));
}

#[test]
fn priority_wins_before_age_and_can_turn_throttling_off() {
    let off_for_databases = json!({
        "priority": 1,
        "nodeSelector": {"matchExpressions": [{"key": "db", "operator": "Exists"}]},
        "cpu": {"enabled": false},
    });
    let set = set_of(&[
        colocation_policy("off", off_for_databases),
        created_at_minute(1, colocation_policy("z", json!({}))),
        created_at_minute(2, colocation_policy("new", json!({}))),
    ]);

    let ordinary_node = resolve_node(&set, &[]).policy;
    let database_node = resolve_node(&set, &[("db", "x")]).policy;

    assert_eq!(winner_of(ordinary_node.throttling), "new");
    assert_eq!(database_node.throttling, None);
}

#[test]
fn a_policy_with_every_rule_off_does_not_displace_an_observing_one() {
    let trial = observing(colocation_policy("trial", json!({"priority": 1})));
    let off = colocation_policy("off", json!({"cpu": {"enabled": false}}));
    let set = set_of(&[trial, created_at_minute(1, off)]);

    let policy = resolve_node(&set, &[]).policy;

    assert_eq!(winner_of(policy.throttling), "trial");
}

#[test]
fn a_mistake_is_an_error_and_never_a_default() {
    let cases = [
        (
            json!({"cpu": {"treshold": 50}}),
            "spec.cpu.treshold: unknown field",
        ),
        (
            json!({"nodeSelector": {"pool": "a"}}),
            "spec.nodeSelector.pool: unknown field",
        ),
        (json!({"cpu": {"thresholdPercent": 0.8}}), "write 1 to 100"),
        (
            json!({"cpu": {"thresholdPercent": "80"}}),
            "expected a number",
        ),
        (json!({"cpu": {"floor": "1m"}}), "spec.cpu.floor"),
        (
            json!({"cpu": {"latencyGuard": {"target": "2"}}}),
            "spec.cpu.latencyGuard.target",
        ),
    ];

    for (spec, error) in cases {
        let set = set_of(&[colocation_policy("a", spec)]);

        assert_any_contains(&report_of(&set, "a").errors, error);
        assert_eq!(resolve_node(&set, &[]).policy, NodePolicy::default());
    }
}

#[test]
fn settings_beside_a_missing_spec_are_an_error() {
    let mut unindented = colocation_policy("a", Value::Null);
    unindented["cpu"] = json!({"enabled": false});

    let set = set_of(&[unindented]);

    assert_any_contains(&report_of(&set, "a").errors, "spec: missing");
}
