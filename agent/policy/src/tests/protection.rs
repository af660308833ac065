//! Tests of what policies do for single pods: burst, cache reclaim, conversion and starvation.

use std::time::Duration;

use plimsoll_core::{
    model::{Bytes, Share},
    policy::{NodePolicy, PodProtection, VOLCANO_CONFIG_MAP},
};
use serde_json::{Value, json};

use super::fixtures::{
    assert_any_contains, colocation_policy, observing, report_of, resolve_node, set_of, string_map,
    volcano_config_map, winner_of,
};

fn policy_under(objects: &[Value]) -> NodePolicy {
    resolve_node(&set_of(objects), &[]).policy
}

/// Returns the protection that a `ColocationPolicy` with this spec gives a node.
fn protection_from(spec: Value) -> Option<PodProtection> {
    let protection = policy_under(&[colocation_policy("own", spec)]).protection?;
    Some(protection.rule)
}

#[test]
fn a_section_that_is_left_out_is_off() {
    assert_eq!(protection_from(json!({"batch": {}})), None);
}

#[test]
fn a_section_without_fields_has_the_defaults() {
    let spec = json!({"burst": {}, "cacheFirst": {}, "batch": {"starvation": {}}});

    let protection = protection_from(spec).unwrap();

    let burst = protection.burst.unwrap();
    assert_eq!(burst.max_share, Share(1.0));
    assert_eq!(burst.pods, None);

    let cache_first = protection.cache_first.unwrap();
    assert_eq!(cache_first.bytes_per_second, Bytes(1 << 30));

    let starvation = protection.starvation.unwrap();
    assert!(!starvation.evict);
    assert_eq!(starvation.after, Duration::from_mins(10));
}

#[test]
fn pods_are_selected_by_namespace_and_by_every_operator() {
    let pods = json!({
        "namespaces": ["web"],
        "podSelector": {
            "matchLabels": {"a": "1"},
            "matchExpressions": [
                {"key": "b", "operator": "NotIn", "values": ["x"]},
                {"key": "c", "operator": "Exists", "values": []},
                {"key": "d", "operator": "DoesNotExist", "values": []},
            ],
        },
    });

    let protection = protection_from(json!({"burst": {"pods": pods}})).unwrap();
    let selection = protection.burst.unwrap().pods.unwrap();

    let matching_labels = string_map(&[("a", "1"), ("c", "")]);
    assert!(selection.selects("web", &matching_labels));
    assert!(!selection.selects("db", &matching_labels));

    let each_failing_one_requirement = [
        string_map(&[("a", "2"), ("c", "")]),
        string_map(&[("a", "1"), ("b", "x"), ("c", "")]),
        string_map(&[("a", "1")]),
        string_map(&[("a", "1"), ("c", ""), ("d", "")]),
    ];
    for labels in each_failing_one_requirement {
        assert!(!selection.selects("web", &labels), "{labels:?}");
    }
}

#[test]
fn settings_that_are_too_broad_or_out_of_range_are_refused() {
    let cases = [
        (
            json!({"batch": {"convert": {}}}),
            "convert.namespaces: missing",
        ),
        (
            json!({"batch": {"convert": {"namespaces": ["kube-system"]}}}),
            "is a system namespace",
        ),
        (
            json!({"batch": {"convert": {"namespaces": ["*"]}}}),
            "invalid namespace",
        ),
        (
            json!({"batch": {"memoryPercent": 0, "convert": {"namespaces": ["a"]}}}),
            "needs both",
        ),
        (
            json!({"batch": {"starvation": {"after": "5s"}}}),
            "starvation.after: 5s is too short",
        ),
        (
            json!({"burst": {"maxPercent": 200}}),
            "maxPercent: 200 is out of range",
        ),
        (
            json!({"cacheFirst": {"maxPerSecond": 100}}),
            "write 1Mi or more",
        ),
    ];

    for (spec, error) in cases {
        let set = set_of(&[colocation_policy("own", spec)]);

        assert_any_contains(&report_of(&set, "own").errors, error);
    }
}

#[test]
fn an_error_of_type_names_no_rust_type() {
    let cases = [
        (json!({"burst": true}), "expected a map"),
        (json!({"priority": "a"}), "expected a whole number"),
        (json!({"nodeSelector": "a=b"}), "expected a map"),
        (json!({"burst": {"maxPercent": "a"}}), "expected a number"),
        (
            json!({"batch": {"convert": {"namespaces": "a"}}}),
            "expected a list",
        ),
    ];

    for (spec, error) in cases {
        let set = set_of(&[colocation_policy("own", spec)]);

        assert_any_contains(&report_of(&set, "own").errors, error);
    }
}

#[test]
fn volcanos_burst_needs_no_label_and_displaces_no_policy() {
    let config = json!({"globalConfig": {"cpuBurstConfig": {"enable": true}}});
    let config_map = volcano_config_map(config);
    let own = colocation_policy("own", json!({}));

    let beside_dry_run = policy_under(&[config_map.clone(), observing(own.clone())]);
    let beside_enforced = policy_under(&[config_map, own]);

    assert_eq!(winner_of(beside_dry_run.protection), VOLCANO_CONFIG_MAP);
    assert_eq!(winner_of(beside_dry_run.throttling), "own");
    assert_eq!(beside_enforced.protection, None);
}
