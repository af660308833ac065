//! Tests of `BalancePolicy`.

use std::time::Duration;

use plimsoll_core::{
    model::{PerResource, Share},
    policy::{Balance, Kind, Source, Sourced},
};
use serde_json::{Value, json};

use super::fixtures::{IN_POOL, assert_any_contains, object, report_of, resolve_node, set_of};
use crate::PolicySet;

fn balance_policy(name: &str, spec: Value) -> Value {
    object(Kind::BalancePolicy, name, spec)
}

fn balance_rule(set: &PolicySet) -> Option<Sourced<Balance>> {
    resolve_node(set, &[IN_POOL]).policy.balance
}

#[test]
fn an_empty_policy_steers_at_the_default_thresholds_and_moves_no_pod() {
    let set = set_of(&[balance_policy("plain", json!({}))]);

    let expected = Balance {
        threshold: PerResource {
            cpu: Share(0.7),
            memory: Share(0.85),
        },
        rebalance_after: None,
    };
    assert_eq!(balance_rule(&set).unwrap().rule, expected);
}

#[test]
fn the_matching_policy_with_the_highest_priority_wins() {
    let elsewhere = json!({"priority": 9, "nodeSelector": {"matchLabels": {"a": "b"}}});
    let moving = json!({"priority": 1, "rebalance": {"enabled": true}});
    let set = set_of(&[
        balance_policy("elsewhere", elsewhere),
        balance_policy("moving", moving),
        balance_policy("plain", json!({})),
    ]);

    let winner = balance_rule(&set).unwrap();

    assert_eq!(winner.rule.rebalance_after, Some(Duration::from_mins(10)));
    let stored = json!({"object": {"kind": "BalancePolicy", "namespace": null, "name": "moving"}});
    assert_eq!(json!(winner.source), stored);
    assert_eq!(
        serde_json::from_value::<Source>(stored).unwrap(),
        winner.source
    );
}

#[test]
fn an_invalid_field_is_named_and_the_policy_is_not_in_force() {
    let cases = [
        (json!({"line": {"cpuPercent": 0.7}}), "spec.line.cpuPercent"),
        (
            json!({"line": {"memoryPercent": 101}}),
            "spec.line.memoryPercent",
        ),
        (
            json!({"rebalance": {"enabled": true, "after": "10s"}}),
            "spec.rebalance.after",
        ),
        (json!({"lines": {}}), "lines"),
    ];

    for (spec, field) in cases {
        let set = set_of(&[balance_policy("bad", spec)]);

        assert_any_contains(&report_of(&set, "bad").errors, field);
        assert_eq!(balance_rule(&set), None, "{field}");
    }
}

#[test]
fn rebalancing_is_off_while_enabled_is_left_out() {
    let spec = json!({"rebalance": {"after": "5m"}});
    let set = set_of(&[balance_policy("timed", spec)]);

    assert_eq!(report_of(&set, "timed").errors, Vec::<String>::new());
    assert_eq!(balance_rule(&set).unwrap().rule.rebalance_after, None);
}
