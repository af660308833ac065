//! Tests of which `AdminQoSConfiguration` governs a node: precedence, allow lists and clashes.

use serde_json::{Value, json};

use super::fixtures::{
    NODE_NAME, allow_list, assert_any_contains, created_at_minute, eviction_policy, in_namespace,
    replace_objects, report_of, resolve_node, resolve_standalone, set_of, winner_of,
};
use crate::{PolicySet, WarningReason};

const POOL_A: (&str, &str) = ("pool", "a");

fn global(name: &str) -> Value {
    eviction_policy(name, json!({}))
}

fn by_label(name: &str, selector: &str, priority: i32) -> Value {
    let spec = json!({"nodeLabelSelector": selector, "priority": priority});
    eviction_policy(name, spec)
}

fn by_node_name(name: &str, lifetime: &str) -> Value {
    let spec = json!({"ephemeralSelector": {"nodeNames": [NODE_NAME], "lastDuration": lifetime}});
    eviction_policy(name, spec)
}

/// Returns the name of the object whose CPU rule governs a node with these labels.
fn winner_on(set: &PolicySet, labels: &[(&str, &str)]) -> String {
    winner_of(resolve_node(set, labels).policy.cpu_pressure)
}

#[test]
fn node_names_beat_label_priorities_which_beat_the_global_object() {
    // The objects with the lowest precedence are the newest, so that age cannot be what decides.
    let mut objects = vec![
        allow_list(),
        created_at_minute(9, global("global")),
        created_at_minute(8, by_label("low", "pool=a", 1)),
        created_at_minute(7, by_label("high", "rack in (1,2)", 2)),
        by_node_name("expired", "5m"),
    ];
    let pool_and_rack = [POOL_A, ("rack", "2")];

    let set = set_of(&objects);
    assert_eq!(winner_on(&set, &[]), "global");
    assert_eq!(winner_on(&set, &[POOL_A]), "low");
    assert_eq!(winner_on(&set, &pool_and_rack), "high");

    let warnings = resolve_node(&set, &[]).warnings;
    assert_eq!(warnings[0].reason, WarningReason::Expired);

    objects.push(created_at_minute(6, by_node_name("named", "1h30m")));
    assert_eq!(winner_on(&set_of(&objects), &pool_and_rack), "named");
}

#[test]
fn a_label_key_that_is_not_allowed_blocks_only_its_own_object() {
    let set = set_of(&[
        allow_list(),
        by_label("good", "pool=a", 1),
        created_at_minute(1, by_label("bad", "pool=a", 2)),
    ]);

    let errors = report_of(&set, "bad").errors;
    assert_any_contains(&errors, "add {priority: 2, keyList: [pool]}");
    assert_eq!(winner_on(&set, &[POOL_A]), "good");
}

#[test]
fn of_two_objects_that_clash_the_edited_one_is_at_fault_or_else_the_newer() {
    let newer = created_at_minute(1, by_label("newer", "pool=a", 1));
    let before_edit = [allow_list(), by_label("older", "pool=b", 1), newer.clone()];
    let after_edit = [allow_list(), by_label("older", "pool in (a,b)", 1), newer];

    let mut saw_the_edit = set_of(&before_edit);
    replace_objects(&mut saw_the_edit, &after_edit);
    let started_later = set_of(&after_edit);

    assert_eq!(winner_on(&saw_the_edit, &[POOL_A]), "newer");
    assert!(report_of(&saw_the_edit, "older").last_good_in_force);

    let errors = report_of(&started_later, "newer").errors;
    assert_any_contains(&errors, "may match the same node");
}

#[test]
fn only_a_cluster_needs_the_allow_list_and_the_right_namespace() {
    let mut set = set_of(&[allow_list(), global("a")]);
    let cases = [
        (vec![global("a")], "needs a KatalystCustomConfig"),
        (
            vec![in_namespace("team", allow_list()), global("a")],
            "needs a KatalystCustomConfig",
        ),
        (
            vec![allow_list(), in_namespace("team", global("a"))],
            "metadata.namespace",
        ),
    ];

    for (objects, error) in cases {
        replace_objects(&mut set, &objects);

        assert_any_contains(&report_of(&set, "a").errors, error);
        assert_eq!(resolve_node(&set, &[POOL_A]).policy.cpu_pressure, None);
        assert!(resolve_standalone(&set).policy.cpu_pressure.is_some());
    }
}

#[test]
fn a_paused_version_is_not_adopted() {
    let spec = json!({"paused": true, "nodeLabelSelector": "pool=b", "priority": 1});
    let paused = [allow_list(), eviction_policy("a", spec)];

    let mut with_earlier_version = set_of(&[allow_list(), global("a")]);
    replace_objects(&mut with_earlier_version, &paused);
    let paused_from_the_start = set_of(&paused);

    assert_eq!(winner_on(&with_earlier_version, &[POOL_A]), "a");

    let policy = resolve_node(&paused_from_the_start, &[("pool", "b")]).policy;
    assert_eq!(policy.cpu_pressure, None);
}
