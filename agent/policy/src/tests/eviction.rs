//! Tests of the rules in an `AdminQoSConfiguration`.

use std::time::Duration;

use plimsoll_core::{
    model::{Bytes, Share},
    policy::{CpuPressure, EvictionScope, Kind, Sourced, VictimRank, VictimSelection},
};
use serde_json::{Value, json};

use super::fixtures::{
    IN_POOL, allow_list, assert_any_contains, eviction_policy, observing, overcommit_config,
    replace_objects, report_of, resolve_node, set_of,
};
use crate::{PolicySet, WarningReason, restore_empty_sections};

/// Builds the global policy "a" with this `evictionConfig`, and with CPU eviction turned on.
fn policy_with(eviction_config: Value) -> Value {
    eviction_policy("a", json!({"config": {"evictionConfig": eviction_config}}))
}

fn cpu_only_policy() -> Value {
    policy_with(json!({}))
}

fn policy_with_memory_section(section: Value) -> Value {
    policy_with(json!({"memoryPressureEvictionConfig": section}))
}

/// Returns a set that holds `policy`, and the allow list that it needs.
fn set_with(policy: Value) -> PolicySet {
    set_of(&[allow_list(), policy])
}

fn cpu_rule(set: &PolicySet) -> Option<Sourced<CpuPressure>> {
    resolve_node(set, &[]).policy.cpu_pressure
}

#[test]
fn the_cpu_rule_defaults_to_eight_of_ten_samples_and_a_cooldown_of_five_minutes() {
    let set = set_with(cpu_only_policy());

    let expected = CpuPressure {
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
        victims: VictimSelection::in_scope(EvictionScope::All),
    };
    assert_eq!(cpu_rule(&set).unwrap().rule, expected);
}

#[test]
fn a_rule_observes_if_dry_run_covers_its_plugin() {
    let plugin = "system-cpu-pressure-eviction-plugin";
    let cases = [
        (json!(["*"]), true),
        (json!([plugin]), true),
        (json!(["*", format!("-{plugin}")]), false),
        (json!(["another"]), false),
    ];

    for (dry_run, observes) in cases {
        let set = set_with(policy_with(json!({"dryRun": dry_run})));

        assert_eq!(cpu_rule(&set).unwrap().observe, observes, "{dry_run}");
    }
}

#[test]
fn a_rule_observes_if_the_allow_list_does() {
    let set = set_of(&[observing(allow_list()), cpu_only_policy()]);

    assert!(cpu_rule(&set).unwrap().observe);
}

#[test]
fn the_scope_is_narrow_if_the_crd_cannot_store_it() {
    let mut set = set_with(cpu_only_policy());

    set.set_scope_storable(false);

    let scope = cpu_rule(&set).unwrap().rule.victims.scope;
    assert_eq!(scope, EvictionScope::DeclaredEvictable);

    let warnings = resolve_node(&set, &[]).warnings;
    assert_eq!(warnings[0].reason, WarningReason::ScopeNarrowed);
    assert_any_contains(&report_of(&set, "a").warnings, "evictionWorkloadScope");
}

#[test]
fn an_invalid_value_is_refused_and_its_field_is_named() {
    let cases = [
        ("usageUpperBoundRatio", json!(80)),
        ("usageLowerBoundRatio", json!(0.9)),
        ("metricRingSize", json!(0)),
        ("evictionCoolDownTime", json!("-5s")),
        ("evictionWorkloadScope", json!("declared")),
    ];

    for (field, value) in cases {
        let config = json!({"cpuSystemPressureEvictionConfig": {field: value}});
        let set = set_with(policy_with(config));

        let errors = report_of(&set, "a").errors;
        assert_any_contains(&errors, &format!("EvictionConfig.{field}: "));
        assert_eq!(cpu_rule(&set), None);
    }
}

#[test]
fn the_memory_rules_are_off_without_their_section() {
    let policy = resolve_node(&set_with(cpu_only_policy()), &[]).policy;

    assert_eq!(policy.numa_pressure, None);
    assert_eq!(policy.memory_pressure, None);
}

#[test]
fn the_memory_rules_take_their_own_fields_and_the_scope_of_the_cpu_rule() {
    let set = set_with(policy_with(json!({
        "dryRun": ["numa-memory-pressure-eviction-plugin"],
        "cpuSystemPressureEvictionConfig": {"evictionWorkloadScope": "declaredEvictable"},
        "memoryPressureEvictionConfig": {
            "systemFreeMemoryThresholdMinimum": "1Gi",
            "numaEvictionRankingMetrics": ["priority.pod"],
        },
    })));

    let policy = resolve_node(&set, &[]).policy;

    let numa = policy.numa_pressure.unwrap();
    assert!(numa.observe);
    assert_eq!(numa.rule.cycles, 12);
    assert_eq!(numa.rule.victims.ranking, [VictimRank::Priority]);

    let memory = policy.memory_pressure.unwrap();
    assert!(!memory.observe);
    assert_eq!(memory.rule.min_free, Bytes(1 << 30));
    assert_eq!(memory.rule.victims.scope, EvictionScope::DeclaredEvictable);
}

#[test]
fn emptying_the_memory_section_is_refused_and_its_rules_stay_on() {
    let mut set = set_with(policy_with_memory_section(json!({})));

    let emptied = policy_with_memory_section(Value::Null);
    replace_objects(&mut set, &[allow_list(), emptied]);

    let errors = report_of(&set, "a").errors;
    assert_any_contains(&errors, "memoryPressureEvictionConfig: is empty");
    assert!(resolve_node(&set, &[]).policy.memory_pressure.is_some());
}

#[test]
fn an_empty_section_that_the_api_server_dropped_is_restored_from_what_was_applied() {
    let applied = policy_with_memory_section(Value::Null);
    let mut stored = cpu_only_policy();

    // The stored object alone can only give a warning.
    let warnings = report_of(&set_with(stored.clone()), "a").warnings;
    assert_any_contains(&warnings, "missing or empty");

    restore_empty_sections(Kind::AdminQoSConfiguration, &mut stored, &applied);

    assert_eq!(stored, applied);
}

#[test]
fn amplified_memory_without_memory_eviction_is_reported_with_and_without_nodes() {
    let mut amplifier = overcommit_config("pool", 1);
    amplifier["spec"]["resourceOvercommitRatio"]["memory"] = json!(2);
    let memory_eviction = policy_with_memory_section(json!({}));
    let cases = [
        (cpu_only_policy(), true),
        (observing(memory_eviction.clone()), true),
        (memory_eviction, false),
    ];

    for (eviction, is_reported) in cases {
        let set = set_of(&[allow_list(), amplifier.clone(), eviction]);

        let warns_on_node = resolve_node(&set, &[IN_POOL])
            .warnings
            .iter()
            .any(|warning| warning.reason == WarningReason::NoMemoryEviction);
        assert_eq!(warns_on_node, is_reported);

        let warnings_without_nodes = set
            .reports_without_nodes()
            .into_iter()
            .flat_map(|report| report.warnings)
            .filter(|warning| warning.contains("amplifies memory"))
            .count();
        assert_eq!(warnings_without_nodes, usize::from(is_reported));
    }
}
