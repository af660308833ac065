//! Objects in, rules and reports out, through the public interface alone.

mod balance;
mod colocation;
mod eviction;
mod last_good;
mod overcommit;
mod protection;
mod reading;
mod volcano;

use crate::KindExt;
use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::*;
use plimsoll_core::model::{PerResource, Ratio, Share};

const POOL: (&str, &str) = ("katalyst.kubewharf.io/overcommit_node_pool", "general");

/// An object that was created `minute` minutes after midnight. Nodes are resolved at 01:00.
fn object(kind: Kind, name: &str, minute: u8, body: Value) -> Value {
    json!({
        "apiVersion": kind.api_resource().api_version,
        "kind": kind,
        "metadata": {
            "name": name,
            "uid": name,
            "creationTimestamp": format!("2026-01-01T00:{minute:02}:00Z"),
        },
        kind.body_field(): body,
    })
}

fn noc(name: &str, minute: u8, cpu: Value) -> Value {
    let spec =
        json!({"nodeOvercommitSelectorVal": POOL.1, "resourceOvercommitRatio": {"cpu": cpu}});
    object(Kind::NodeOvercommitConfig, name, minute, spec)
}

fn annotated(mut object: Value, key: &str, value: &str) -> Value {
    object["metadata"]["annotations"][key] = value.into();
    object
}

fn in_namespace(mut object: Value, namespace: &str) -> Value {
    object["metadata"]["namespace"] = namespace.into();
    object
}

fn apply(set: &mut PolicySet, objects: &[Value]) {
    for kind in Kind::ALL {
        set.replace(
            kind,
            objects
                .iter()
                .filter(|it| Kind::of(it) == Some(kind))
                .cloned()
                .collect(),
        );
    }
}

fn set_of(objects: &[Value]) -> PolicySet {
    let mut set = PolicySet::new(Settings::default());
    apply(&mut set, objects);
    set
}

fn resolve(set: &PolicySet, target: &Target) -> Resolution {
    set.resolve(target, "2026-01-01T01:00:00Z".parse().unwrap())
}

fn annotated_node(set: &PolicySet, labels: &[(&str, &str)], notes: &[(&str, &str)]) -> Resolution {
    let map = |pairs: &[(&str, &str)]| -> BTreeMap<String, String> {
        pairs
            .iter()
            .map(|&(key, value)| (key.into(), value.into()))
            .collect()
    };
    resolve(
        set,
        &Target::Node {
            name: "node",
            labels: &map(labels),
            annotations: &map(notes),
        },
    )
}

fn node(set: &PolicySet, labels: &[(&str, &str)]) -> Resolution {
    annotated_node(set, labels, &[])
}

fn name(source: &Source) -> &str {
    match source {
        Source::Object { name, .. } | Source::Flag(name) => name,
        Source::Default => "default",
    }
}

fn winner<T>(rule: &Option<Sourced<T>>) -> Option<&str> {
    rule.as_ref().map(|rule| name(&rule.source))
}

fn report(set: &PolicySet, object: &str) -> Report {
    set.reports()
        .into_iter()
        .find(|report| name(&report.source) == object)
        .unwrap()
}

#[track_caller]
fn assert_says(messages: &[String], part: &str) {
    assert!(
        messages.iter().any(|message| message.contains(part)),
        "{part:?} not in {messages:?}"
    );
}

fn shares(cpu: Option<f64>, memory: Option<f64>) -> PerResource<Option<Share>> {
    PerResource {
        cpu: cpu.map(Share),
        memory: memory.map(Share),
    }
}

fn cpu_ratio(set: &PolicySet) -> Option<Ratio> {
    node(set, &[POOL])
        .policy
        .amplification
        .map(|it| it.rule.static_ratio.cpu)
}
