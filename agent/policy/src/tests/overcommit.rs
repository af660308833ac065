//! Tests of `OvercommitPolicy`.

use plimsoll_core::{
    model::{Autoscaler, PerResource, Pod, Ratio, Share, Survive, TaintKeys, names},
    policy::{EvictionScope, Kind, NodePolicy},
};
use serde_json::{Value, json};

use super::fixtures::{
    IN_POOL, assert_any_contains, object, observing, overcommit_config, report_of, resolve_node,
    set_of, shares, string_map, winner_of,
};
use crate::{PolicySet, WarningReason};

const UNDER_KARPENTER: (&str, &str) = (names::NODE_POOL, "general");

/// Builds the policy `general` from `spec`, for every node.
fn overcommit_policy(mut spec: Value) -> Value {
    spec["nodeSelector"] = json!({});
    object(Kind::OvercommitPolicy, "general", spec)
}

fn rules_of(spec: Value) -> NodePolicy {
    let resolution = resolve_node(&set_of(&[overcommit_policy(spec)]), &[]);
    assert_eq!(resolution.warnings, []);
    resolution.policy
}

fn autoscaler_of(set: &PolicySet, labels: &[(&str, &str)]) -> Option<Autoscaler> {
    let amplification = resolve_node(set, labels).policy.amplification;
    amplification.unwrap().rule.autoscaler
}

#[test]
fn a_selector_alone_amplifies_cpu_with_every_guard() {
    let rules = rules_of(json!({}));

    let amplification = rules.amplification.unwrap().rule;
    let ratios = PerResource {
        cpu: Ratio(2.0),
        memory: Ratio::ONE,
    };
    assert_eq!(amplification.static_ratio, ratios);
    assert_eq!(amplification.target_load, shares(Some(0.7), Some(0.8)));
    assert_eq!(amplification.survive, Survive::Auto);
    assert!(amplification.allocatable_only);

    let balance = rules.balance.unwrap().rule;
    assert_eq!(balance.threshold.cpu, Share(0.78));
    assert_eq!(balance.rebalance_after, None);
    assert_eq!(
        rules.stop_line.unwrap().rule.threshold.cpu,
        Some(Share(0.86))
    );

    let cpu = rules.cpu_pressure.unwrap().rule;
    assert_eq!(cpu.upper_bound, Share(0.93));
    assert_eq!(cpu.victims.scope, EvictionScope::Replicated);
    let memory = rules.memory_pressure.unwrap().rule;
    assert_eq!(memory.victims.scope, EvictionScope::Replicated);
}

#[test]
fn the_thresholds_are_in_order_for_every_target() {
    for percent in 10..=90 {
        let rules = rules_of(json!({"cpu": {"targetPercent": percent}}));

        let thresholds = [
            Share::from_percent(percent.into()),
            rules.balance.unwrap().rule.threshold.cpu,
            rules.stop_line.unwrap().rule.threshold.cpu.unwrap(),
            rules.cpu_pressure.unwrap().rule.upper_bound,
            Share(1.0),
        ];

        assert!(thresholds.is_sorted_by(|a, b| a < b), "{thresholds:?}");
    }
}

#[test]
fn an_invalid_field_is_named_and_the_policy_is_not_in_force() {
    for (spec, field) in [
        (json!({"cpu": {"maxRatio": 0.5}}), "spec.cpu.maxRatio"),
        (json!({"memory": {"maxRatio": 2.5}}), "spec.memory.maxRatio"),
        (
            json!({"cpu": {"targetPercent": 0.7}}),
            "spec.cpu.targetPercent",
        ),
        (json!({"survive": "region"}), "spec.survive"),
        (json!({"eviction": {"scope": "all"}}), "spec.eviction.scope"),
        (json!({"cpu": {"ratio": 2}}), "ratio"),
    ] {
        let set = set_of(&[overcommit_policy(spec)]);

        assert_any_contains(&report_of(&set, "general").errors, field);
        assert_eq!(resolve_node(&set, &[]).policy.amplification, None);
    }

    let without_selector = set_of(&[object(Kind::OvercommitPolicy, "general", json!({}))]);
    let errors = report_of(&without_selector, "general").errors;
    assert_any_contains(&errors, "write {} for every node");
}

#[test]
fn an_observing_policy_enforces_none_of_its_rules() {
    let set = set_of(&[observing(overcommit_policy(json!({})))]);

    let rules = resolve_node(&set, &[]).policy;

    assert!(rules.amplification.unwrap().observe);
    assert!(rules.stop_line.unwrap().observe);
    assert!(rules.balance.unwrap().observe);
    assert!(rules.cpu_pressure.unwrap().observe);
    assert!(rules.memory_pressure.unwrap().observe);
}

#[test]
fn the_policy_wins_over_katalysts_amplification_and_gives_way_to_a_balance_policy() {
    let steering = json!({"line": {"cpuPercent": 80, "memoryPercent": 90}});
    let set = set_of(&[
        overcommit_policy(json!({})),
        overcommit_config("katalyst", 3),
        object(Kind::BalancePolicy, "steering", steering),
    ]);

    let resolution = resolve_node(&set, &[IN_POOL]);

    assert_eq!(winner_of(resolution.policy.amplification), "general");
    assert_eq!(winner_of(resolution.policy.balance), "steering");
    assert_eq!(winner_of(resolution.policy.stop_line), "general");
    assert_eq!(resolution.warnings.len(), 1, "{:?}", resolution.warnings);
}

#[test]
fn a_threshold_of_another_kind_that_is_too_close_to_the_target_is_named() {
    let set = set_of(&[
        overcommit_policy(json!({})),
        object(Kind::BalancePolicy, "steering", json!({})),
    ]);

    let warnings = resolve_node(&set, &[]).warnings;

    let warnings: Vec<_> = warnings.iter().map(ToString::to_string).collect();
    assert_any_contains(
        &warnings,
        "the cpu steering threshold of 70% from BalancePolicy steering is too low",
    );
}

#[test]
fn a_node_follows_its_pool_under_either_autoscaler() {
    let mut set = set_of(&[overcommit_policy(json!({}))]);
    assert_eq!(autoscaler_of(&set, &[]), None);

    set.set_cluster_autoscaler(true, TaintKeys::Autoscaler);

    assert_eq!(
        autoscaler_of(&set, &[]),
        Some(Autoscaler::ClusterAutoscaler)
    );
    assert_eq!(
        autoscaler_of(&set, &[UNDER_KARPENTER]),
        Some(Autoscaler::Karpenter)
    );
}

#[test]
fn nothing_is_amplified_under_cluster_autoscaler_with_taints_that_it_would_copy() {
    let mut set = set_of(&[overcommit_policy(json!({}))]);
    set.set_cluster_autoscaler(true, TaintKeys::Usual);

    let resolution = resolve_node(&set, &[]);

    assert_eq!(resolution.policy.amplification, None);
    assert_eq!(resolution.warnings[0].reason, WarningReason::UsualTaintKeys);
}

#[test]
fn only_the_pods_that_are_named_are_reserved() {
    let pod = |namespace: &str, tier| Pod {
        namespace: namespace.into(),
        labels: string_map(&[("tier", tier)]),
        ..Pod::default()
    };

    let by_namespace = rules_of(json!({"reserved": {"namespaces": ["pay"]}}));
    assert!(by_namespace.reserves(&pod("pay", "web")));
    assert!(!by_namespace.reserves(&pod("shop", "web")));

    let selector = json!({"podSelector": {"matchLabels": {"tier": "db"}}});
    let by_label = rules_of(json!({"reserved": selector}));
    assert!(by_label.reserves(&pod("shop", "db")));
    assert!(!by_label.reserves(&pod("shop", "web")));

    assert!(!rules_of(json!({"reserved": {}})).reserves(&pod("shop", "web")));
}
