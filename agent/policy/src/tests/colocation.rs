use std::time::Duration;

use super::*;
use plimsoll_core::model::Millicores;

fn cop(name: &str, minute: u8, spec: Value) -> Value {
    object(Kind::ColocationPolicy, name, minute, spec)
}

#[test]
fn an_empty_policy_throttles_every_node() {
    let policy = node(&set_of(&[cop("a", 0, Value::Null)]), &[]).policy;
    let expected = Throttling {
        threshold: Some(Share(0.8)),
        jitter: Share(0.01),
        recovery: Share(0.1),
        floor: None,
        idle_class: true,
        delay_target: Some(Duration::from_millis(2)),
        defaulted: Defaulted {
            budget: true,
            idle_class: true,
        },
    };
    assert_eq!(policy.throttling.unwrap().rule, expected);
    assert_eq!(policy.batch, None);
}

#[test]
fn every_field_reaches_the_rule() {
    let cpu = json!({
        "fixedBudget": false, "jitterPercent": 0, "recoveryPercent": 50, "floor": 1,
        "idleClass": false, "latencyGuard": {"target": "500us"},
    });
    let set = set_of(&[cop(
        "a",
        0,
        json!({"cpu": cpu, "batch": {"memoryPercent": 0}}),
    )]);
    let policy = node(&set, &[]).policy;
    let expected = Throttling {
        threshold: None,
        jitter: Share(0.0),
        recovery: Share(0.5),
        floor: Some(Millicores(1000)),
        idle_class: false,
        delay_target: Some(Duration::from_micros(500)),
        defaulted: Defaulted::default(),
    };
    assert_eq!(policy.throttling.unwrap().rule, expected);
    assert_eq!(policy.batch.unwrap().rule.share, shares(Some(0.6), None));
}

#[test]
fn priority_wins_before_age_and_can_turn_throttling_off() {
    let selector = json!({"matchExpressions": [{"key": "db", "operator": "Exists"}]});
    let off = json!({"priority": 1, "nodeSelector": selector, "cpu": {"enabled": false}});
    let set = set_of(&[
        cop("off", 0, off),
        cop("z", 1, json!({})),
        cop("new", 2, json!({})),
    ]);
    assert_eq!(winner(&node(&set, &[]).policy.throttling), Some("new"));
    assert_eq!(node(&set, &[("db", "x")]).policy.throttling, None);
}

#[test]
fn a_policy_with_every_rule_off_does_not_displace_an_observing_one() {
    let trial = annotated(
        cop("trial", 0, json!({"priority": 1})),
        OBSERVE_ANNOTATION,
        "true",
    );
    let set = set_of(&[trial, cop("off", 1, json!({"cpu": {"enabled": false}}))]);
    assert_eq!(winner(&node(&set, &[]).policy.throttling), Some("trial"));
}

#[test]
fn a_mistake_is_an_error_and_never_a_default() {
    for (spec, error) in [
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
    ] {
        let set = set_of(&[cop("a", 0, spec)]);
        assert_says(&report(&set, "a").errors, error);
        assert_eq!(node(&set, &[]).policy, NodePolicy::default());
    }
    let mut unindented = cop("a", 0, Value::Null);
    unindented["cpu"] = json!({"enabled": false});
    assert_says(&report(&set_of(&[unindented]), "a").errors, "spec: missing");
}
