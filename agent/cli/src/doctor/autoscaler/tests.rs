//! Tests of the findings on each autoscaler's settings.

use plimsoll_core::model::{Bytes, Millicores};
use serde_json::json;

use super::*;

fn fixes(check: impl FnOnce(&mut Checkup)) -> String {
    let mut checkup = Checkup::default();
    check(&mut checkup);

    let fixes: Vec<_> = checkup.results().iter().map(|result| result.fix).collect();
    fixes.join("\n")
}

fn fixes_for_flags(command_line: &str) -> String {
    let arguments: Vec<_> = command_line.split(' ').map(String::from).collect();
    fixes(|checkup| check_flags(Some(&arguments), checkup))
}

#[test]
fn cluster_autoscalers_default_threshold_is_named_however_flags_are_written() {
    assert_eq!(
        fixes_for_flags("--v=4"),
        "set --scale-down-utilization-threshold=0.85"
    );
    assert_eq!(
        fixes_for_flags("--scale-down-utilization-threshold=0.85"),
        ""
    );
    assert_eq!(
        fixes_for_flags("--scale-down-utilization-threshold 0.9"),
        ""
    );

    let slow = fixes_for_flags("--scale-down-enabled=false --scale-down-unneeded-time=2h");
    assert_eq!(slow.lines().count(), 3, "{slow}");
    assert!(fixes(|checkup| check_flags(None, checkup)).contains("AKS"));
}

#[test]
fn a_node_group_at_its_minimum_is_named() {
    let status = |size: u64| json!({"nodeGroups": [{"name": "a", "health": {"minSize": 3, "cloudProviderTarget": size}}]});

    assert!(fixes(|checkup| check_minimum_sizes(&status(3), checkup)).contains("minimum"));
    assert_eq!(
        fixes(|checkup| check_minimum_sizes(&status(4), checkup)),
        ""
    );
}

#[test]
fn each_setting_of_a_node_pool_that_blocks_consolidation_is_named() {
    let fixes_for = |spec: Value| fixes(|checkup| check_node_pool("a", &spec, checkup));
    let with = |disruption: Value| fixes_for(json!({"disruption": disruption}));

    assert!(fixes_for(json!({"replicas": 3})).contains("spec.replicas"));
    assert!(with(json!({"consolidationPolicy": "WhenEmpty"})).contains("consolidationPolicy"));
    assert!(with(json!({"consolidateAfter": "Never"})).contains("consolidateAfter"));
    assert!(with(json!({"budgets": [{"nodes": "0"}]})).contains("schedule"));

    let harmless = json!({
        "consolidateAfter": "5m",
        "budgets": [
            {"nodes": "10%"},
            {"nodes": "0", "reasons": ["Drifted"]},
            {"nodes": "0", "schedule": "@daily", "duration": "1h"},
        ],
    });
    assert_eq!(with(harmless), "");
}

#[test]
fn machines_need_as_much_more_memory_as_cpu_is_amplified() {
    let amount = |cores: u64, gib: u64| Resources {
        cpu: Millicores(1000 * cores),
        memory: Bytes(gib << 30),
    };
    let pool = |real_gib| PoolShape {
        real: amount(100, real_gib),
        published: amount(200, real_gib),
        requested: amount(90, 180),
    };

    assert_eq!(pool(200).better_gib_per_core(), Some(4.0));
    assert_eq!(pool(400).better_gib_per_core(), None);

    let nearly_empty = PoolShape {
        requested: amount(1, 8),
        ..pool(200)
    };
    assert_eq!(nearly_empty.better_gib_per_core(), None);
}
