//! Tests of Volcano's ConfigMap.

use plimsoll_core::{
    model::{PerResource, Share},
    policy::VOLCANO_CONFIG_MAP,
};
use serde_json::{Value, json};

use super::fixtures::{
    assert_any_contains, colocation_policy, in_namespace, replace_objects, report_of,
    resolve_annotated_node, resolve_node, set_of, shares, volcano_config_map, winner_of,
};
use crate::{Resolution, WarningReason};

/// The label of a node that has opted in to batch resources and eviction.
const OPTED_IN: (&str, &str) = ("volcano.sh/oversubscription", "true");

fn config_map(config: impl ToString) -> Value {
    in_namespace("kube-system", volcano_config_map(config))
}

fn throttling_at(threshold_percent: u8) -> Value {
    let section = json!({"enable": true, "cpuThrottlingThreshold": threshold_percent});
    config_map(json!({"globalConfig": {"cpuThrottlingConfig": section}}))
}

#[test]
fn only_the_last_matching_entry_is_merged_over_the_global_settings() {
    let set = set_of(&[config_map(json!({
        "globalConfig": {"cpuThrottlingConfig": {"enable": true, "cpuThrottlingThreshold": 70}},
        "nodesConfig": [
            {"selector": {}, "cpuThrottlingConfig": {"cpuThrottlingThreshold": 50}},
            {
                "selector": {"matchLabels": {"a": "b"}},
                "cpuThrottlingConfig": {"cpuRecoverLimitPercent": 20, "cpuJitterLimitPercent": 0},
            },
            {"cpuThrottlingConfig": {"enable": false}},
        ],
    }))]);
    let throttling_on = |labels| resolve_node(&set, labels).policy.throttling.unwrap().rule;

    let under_first_entry = throttling_on(&[]);
    assert_eq!(under_first_entry.threshold, Some(Share(0.5)));

    let under_second_entry = throttling_on(&[("a", "b")]);
    assert_eq!(under_second_entry.threshold, Some(Share(0.7)));
    assert_eq!(under_second_entry.jitter, Share(0.01));
    assert_eq!(under_second_entry.recovery, Share(0.2));

    let warnings = report_of(&set, VOLCANO_CONFIG_MAP).warnings;
    assert_any_contains(&warnings, "[2].selector: matches no node");
}

#[test]
fn comments_and_the_case_of_keys_are_ignored_except_in_labels() {
    let set = set_of(&[config_map(
        r##"{"GLOBALCONFIG": {"cpuQosConfig": {"enable": true}, "note": "\"# kept\\"}, # "gone
            "nodesconfig": [{"Selector": {"MatchLabels": {"Key": "x"}},
                             "CPUThrottlingConfig": {"Enable": true}}]} # end"##,
    )]);

    let same_case = resolve_node(&set, &[("Key", "x")]).policy;
    let other_case = resolve_node(&set, &[("key", "x")]).policy;

    assert!(same_case.throttling.is_some());
    assert!(other_case.throttling.is_none());

    let not_acted_on = report_of(&set, VOLCANO_CONFIG_MAP).not_acted_on;
    assert_any_contains(&not_acted_on, "globalConfig.cpuQosConfig");
}

#[test]
fn the_label_alone_turns_on_batch_resources_and_eviction() {
    let set = set_of(&[config_map(json!({"globalConfig": {}}))]);

    let unlabelled = resolve_node(&set, &[]);
    let labelled = resolve_node(&set, &[OPTED_IN]).policy;

    assert_eq!(unlabelled, Resolution::default());
    assert_eq!(labelled.throttling, None);
    assert_eq!(
        labelled.batch.unwrap().rule.share,
        shares(Some(0.6), Some(0.6))
    );
    assert_eq!(labelled.watermarks.unwrap().rule.high.memory, Share(0.6));
}

#[test]
fn batch_resources_and_eviction_need_the_label_even_if_their_sections_are_written() {
    let set = set_of(&[config_map(json!({"globalConfig": {
        "overSubscriptionConfig": {"enable": true, "overSubscriptionTypes": "cpu"},
        "evictingConfig": {"evictingMemoryHighWatermark": 70},
    }}))]);

    let unlabelled = resolve_node(&set, &[]);
    let labelled = resolve_node(&set, &[OPTED_IN]).policy;

    assert_eq!(unlabelled, Resolution::default());
    assert_eq!(labelled.batch.unwrap().rule.share, shares(Some(0.6), None));
    assert_eq!(labelled.watermarks.unwrap().rule.high.memory, Share(0.7));
}

#[test]
fn valid_node_annotations_override_the_settings_and_invalid_ones_are_reported() {
    let set = set_of(&[config_map(json!({"globalConfig": {}}))]);
    let annotations = [
        ("volcano.sh/oversubscription-types", "memory"),
        ("volcano.sh/evicting-cpu-high-watermark", "90"),
        // This one is invalid, since it is under the low watermark.
        ("volcano.sh/evicting-memory-high-watermark", "10"),
    ];

    let Resolution { policy, warnings } = resolve_annotated_node(&set, &[OPTED_IN], &annotations);

    assert_eq!(policy.batch.unwrap().rule.share, shares(None, Some(0.6)));
    let expected_high = PerResource {
        cpu: Share(0.9),
        memory: Share(0.6),
    };
    assert_eq!(policy.watermarks.unwrap().rule.high, expected_high);

    assert_eq!(warnings.len(), 1);
    assert!(matches!(
        warnings[0].reason,
        WarningReason::BadOverride { .. }
    ));

    let unlabelled = resolve_annotated_node(&set, &[], &annotations);
    assert_eq!(unlabelled, Resolution::default());
}

#[test]
fn a_bad_edit_is_reported_and_changes_nothing() {
    let mut set = set_of(&[throttling_at(50)]);
    let before_edit = resolve_node(&set, &[]);

    let space_in_types = json!({
        "globalConfig": {"overSubscriptionConfig": {"overSubscriptionTypes": "cpu, memory"}},
    });
    let high_under_inherited_low = json!({
        "globalConfig": {"evictingConfig": {"evictingCPULowWatermark": 60}},
        "nodesConfig": [{"selector": {}, "evictingConfig": {"evictingCPUHighWatermark": 50}}],
    });
    let cases = [
        (
            throttling_at(101),
            "cpuThrottlingConfig.cpuThrottlingThreshold",
        ),
        (config_map("{\n,"), "line 2"),
        (config_map(space_in_types), "overSubscriptionTypes"),
        (
            config_map(high_under_inherited_low),
            "nodesConfig[0].evictingConfig.evictingCPULowWatermark",
        ),
    ];

    for (bad_version, error) in cases {
        replace_objects(&mut set, &[bad_version]);

        assert_any_contains(&report_of(&set, VOLCANO_CONFIG_MAP).errors, error);
        assert_eq!(resolve_node(&set, &[]), before_edit);
    }
}

fn copies_in_three_namespaces() -> Vec<Value> {
    vec![
        in_namespace("volcano-system", throttling_at(20)),
        in_namespace("kube-system", throttling_at(50)),
        in_namespace("team", throttling_at(20)),
    ]
}

#[test]
fn the_copy_in_kube_system_wins() {
    let set = set_of(&copies_in_three_namespaces());

    let throttling = resolve_node(&set, &[]).policy.throttling.unwrap();

    assert_eq!(throttling.rule.threshold, Some(Share(0.5)));
}

#[test]
fn a_copy_outside_volcanos_namespaces_does_not_count() {
    let set = set_of(&[in_namespace("team", throttling_at(20))]);

    assert_eq!(resolve_node(&set, &[]).policy.throttling, None);
}

#[test]
fn a_colocation_policy_supersedes_the_config_map_as_a_whole() {
    let mut objects = copies_in_three_namespaces();
    objects.push(colocation_policy("ours", json!({})));

    let policy = resolve_node(&set_of(&objects), &[OPTED_IN]).policy;

    assert_eq!(winner_of(policy.throttling), "ours");
    assert_eq!(policy.batch, None);
    assert_eq!(policy.watermarks, None);
}
