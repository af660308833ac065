//! The policy files that the benchmark and the check of a kernel give to a standalone agent.

use serde_json::{Value, json};

/// Returns the text of a ColocationPolicy that has this `spec`.
pub fn colocation_policy(spec: &Value) -> String {
    let policy = json!({
        "apiVersion": "plimsoll.dev/v1alpha1",
        "kind": "ColocationPolicy",
        "metadata": {"name": "bench"},
        "spec": spec,
    });
    policy.to_string()
}

/// Returns the text of Volcano's ConfigMap, with CPU throttling at this threshold.
pub fn volcano_config_map(threshold_percent: u64) -> String {
    let throttling = json!({"enable": true, "cpuThrottlingThreshold": threshold_percent});
    let config = json!({"globalConfig": {"cpuThrottlingConfig": throttling}});

    let config_map = json!({
        "apiVersion": "v1",
        "kind": "ConfigMap",
        "metadata": {"name": "volcano-agent-configuration", "namespace": "kube-system"},
        "data": {"colocation-config": config.to_string()},
    });
    config_map.to_string()
}
