//! Builders of policy objects, and shorthands for resolving them.

use std::collections::BTreeMap;

use plimsoll_core::{
    model::{PerResource, Ratio, Share},
    policy::{Kind, Source, Sourced, VOLCANO_CONFIG_MAP},
};
use serde_json::{Value, json};

use crate::{
    KindExt, OBSERVE_ANNOTATION, PolicySet, PolicySettings, Resolution, Target, ValidationReport,
};

pub(super) const POOL_LABEL: &str = "katalyst.kubewharf.io/overcommit_node_pool";
pub(super) const POOL_NAME: &str = "general";
/// The label of a node in the pool that [`overcommit_config`] amplifies.
pub(super) const IN_POOL: (&str, &str) = (POOL_LABEL, POOL_NAME);
/// The name of the node for which policies are resolved.
pub(super) const NODE_NAME: &str = "node";
/// The time at which policies are resolved.
const NOW: &str = "2026-01-01T01:00:00Z";

/// Builds an object that was created at midnight, one hour before [`NOW`].
pub(super) fn object(kind: Kind, name: &str, body: Value) -> Value {
    let object = json!({
        "apiVersion": kind.api_resource().api_version,
        "kind": kind,
        "metadata": {"name": name, "uid": name},
        kind.body_field(): body,
    });
    created_at_minute(0, object)
}

/// Builds a `NodeOvercommitConfig` that amplifies the CPU of the nodes labelled [`IN_POOL`].
pub(super) fn overcommit_config(name: &str, cpu_ratio: impl Into<Value>) -> Value {
    let spec = json!({
        "nodeOvercommitSelectorVal": POOL_NAME,
        "resourceOvercommitRatio": {"cpu": cpu_ratio.into()},
    });
    object(Kind::NodeOvercommitConfig, name, spec)
}

pub(super) fn colocation_policy(name: &str, spec: Value) -> Value {
    object(Kind::ColocationPolicy, name, spec)
}

/// Builds Volcano's ConfigMap with this JSON, and with no namespace.
pub(super) fn volcano_config_map(config: impl ToString) -> Value {
    let data = json!({"colocation-config": config.to_string()});
    object(Kind::ConfigMap, VOLCANO_CONFIG_MAP, data)
}

/// Builds a `KatalystCustomConfig` that allows the label `pool` at priority 1, and `rack` at 2.
pub(super) fn allow_list() -> Value {
    let spec = json!({
        "targetType": {
            "group": "config.katalyst.kubewharf.io",
            "version": "v1alpha1",
            "resource": "adminQoSconfigurations",
        },
        "nodeLabelSelectorAllowedKeyList": [
            {"priority": 1, "keyList": ["pool"]},
            {"priority": 2, "keyList": ["rack"]},
        ],
    });
    let object = object(Kind::KatalystCustomConfig, "keys", spec);
    in_namespace("katalyst-system", object)
}

/// Builds an `AdminQoSConfiguration` from `spec`, with CPU eviction turned on.
pub(super) fn eviction_policy(name: &str, mut spec: Value) -> Value {
    let cpu = &mut spec["config"]["evictionConfig"]["cpuSystemPressureEvictionConfig"];
    cpu["enableCPUSystemPressureEviction"] = json!(true);

    let object = object(Kind::AdminQoSConfiguration, name, spec);
    in_namespace("katalyst-system", object)
}

/// Sets the object's creation time to this many minutes after midnight.
pub(super) fn created_at_minute(minute: u8, mut object: Value) -> Value {
    object["metadata"]["creationTimestamp"] = format!("2026-01-01T00:{minute:02}:00Z").into();
    object
}

pub(super) fn in_namespace(namespace: &str, mut object: Value) -> Value {
    object["metadata"]["namespace"] = namespace.into();
    object
}

pub(super) fn annotated(key: &str, value: &str, mut object: Value) -> Value {
    object["metadata"]["annotations"][key] = value.into();
    object
}

/// Makes the object a dry run.
pub(super) fn observing(object: Value) -> Value {
    annotated(OBSERVE_ANNOTATION, "true", object)
}

/// Replaces the contents of the set, as if the API server listed these objects.
pub(super) fn replace_objects(set: &mut PolicySet, objects: &[Value]) {
    for kind in Kind::ALL {
        let of_kind = objects
            .iter()
            .filter(|object| Kind::of(object) == Some(kind));
        set.replace(kind, of_kind.cloned().collect());
    }
}

pub(super) fn set_of(objects: &[Value]) -> PolicySet {
    let mut set = PolicySet::new(PolicySettings::default());
    replace_objects(&mut set, objects);
    set
}

pub(super) fn resolve_standalone(set: &PolicySet) -> Resolution {
    set.resolve(&Target::Standalone, NOW.parse().unwrap())
}

/// Resolves the set for a node with these labels.
pub(super) fn resolve_node(set: &PolicySet, labels: &[(&str, &str)]) -> Resolution {
    resolve_annotated_node(set, labels, &[])
}

pub(super) fn resolve_annotated_node(
    set: &PolicySet,
    labels: &[(&str, &str)],
    annotations: &[(&str, &str)],
) -> Resolution {
    let target = Target::Node {
        name: NODE_NAME,
        labels: &string_map(labels),
        annotations: &string_map(annotations),
    };
    set.resolve(&target, NOW.parse().unwrap())
}

pub(super) fn string_map(pairs: &[(&str, &str)]) -> BTreeMap<String, String> {
    pairs
        .iter()
        .map(|&(key, value)| (key.into(), value.into()))
        .collect()
}

/// Returns the CPU ratio of a node in the pool, if the node is amplified.
pub(super) fn cpu_ratio(set: &PolicySet) -> Option<Ratio> {
    let amplification = resolve_node(set, &[IN_POOL]).policy.amplification?;
    Some(amplification.rule.static_ratio.cpu)
}

pub(super) fn name_of(source: &Source) -> &str {
    match source {
        Source::Object { name, .. } | Source::Flag(name) => name,
        Source::Default => "default",
    }
}

/// Returns the name of the object that a rule came from.
pub(super) fn winner_of<R>(rule: Option<Sourced<R>>) -> String {
    let rule = rule.expect("no object won");
    name_of(&rule.source).into()
}

/// Returns the report on the object with this name.
pub(super) fn report_of(set: &PolicySet, name: &str) -> ValidationReport {
    set.reports()
        .into_iter()
        .find(|report| name_of(&report.source) == name)
        .unwrap()
}

#[track_caller]
pub(super) fn assert_any_contains(messages: &[String], part: &str) {
    assert!(
        messages.iter().any(|message| message.contains(part)),
        "{part:?} not in {messages:?}"
    );
}

pub(super) fn shares(cpu: Option<f64>, memory: Option<f64>) -> PerResource<Option<Share>> {
    PerResource {
        cpu: cpu.map(Share),
        memory: memory.map(Share),
    }
}
