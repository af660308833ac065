//! What earlier releases stored and served, from `tests/released`, against today's code.

#![cfg(test)]

use std::fs;

use k8s_openapi::api::core::v1 as api;
use serde_json::{Value, json};

use plimsoll_core::{
    decide::SavedState,
    model::{ClusterPause, Millicores, Node, Resource, SizeField, Taint, TaintKeys, names},
    report::AgentReport,
};
use plimsoll_daemon::Metrics;
use plimsoll_node::state::StateFolder;
use plimsoll_policy::{
    LAST_GOOD_ANNOTATION, OBSERVE_ANNOTATION, PolicySet, PolicySettings, files,
    status::STATUS_ANNOTATION,
};

use plimsoll_testing::released::{ALL, FIRST, SECOND, path, read};

fn read_node(name: &str) -> Node {
    let object: api::Node = serde_json::from_value(read(SECOND, name)).unwrap();
    Node::from_api(&object).unwrap()
}

/// The places and names of one kind.
fn listed(release: &str, kind: &str) -> Vec<(String, String)> {
    let text = fs::read_to_string(path(release, "names.tsv")).unwrap();
    let rows = text
        .lines()
        .filter_map(|line| line.strip_prefix(kind)?.strip_prefix('\t'));
    let rows: Vec<_> = rows.filter_map(|row| row.split_once('\t')).collect();
    assert!(!rows.is_empty());
    rows.into_iter()
        .map(|(place, name)| (place.into(), name.into()))
        .collect()
}

/// Everything in `old` is in `new`, which may have more fields.
fn assert_whole(old: &Value, new: &Value, at: &str) {
    match (old, new) {
        (Value::Object(old), Value::Object(new)) => old.iter().for_each(|(key, value)| {
            let at = format!("{at}.{key}");
            assert_whole(
                value,
                new.get(key).unwrap_or_else(|| panic!("{at} is gone")),
                &at,
            );
        }),
        (Value::Array(old), Value::Array(new)) if old.len() == new.len() => {
            old.iter()
                .zip(new)
                .for_each(|(old, new)| assert_whole(old, new, at));
        }
        // The last digit of a fraction may not survive being read.
        (Value::Number(old), Value::Number(new)) => {
            let [old, new] = [old, new].map(|number| number.as_f64().unwrap());
            assert!(
                (old - new).abs() <= 1e-12 * old.abs(),
                "{at}: {old} is now {new}"
            );
        }
        _ => assert_eq!(old, new, "{at}"),
    }
}

#[test]
fn each_state_folder_opens_whole() {
    ALL.into_iter().for_each(state_folder_opens_whole);
}

fn state_folder_opens_whole(release: &str) {
    let folder = tempfile::tempdir().unwrap();
    for name in ["state.json", "history.json", "journal.jsonl"] {
        fs::copy(path(release, name), folder.path().join(name)).unwrap();
    }
    let store = StateFolder::new(folder.path().into());
    assert_whole(&stored_state(release), &json!(store.load_state()), "state");
    assert_whole(
        &read(release, "history.json")["state"],
        &json!(store.load_history()),
        "history",
    );
    let lines = fs::read_to_string(path(release, "journal.jsonl")).unwrap();
    let lines = lines
        .trim()
        .lines()
        .map(|line| serde_json::from_str::<Value>(line).unwrap());
    assert_whole(
        &lines.collect(),
        &json!(store.read_journal(usize::MAX)),
        "journal",
    );
}

/// A release's state, with the `BalancePolicy` versions that it lists apart joined to the others.
fn stored_state(release: &str) -> Value {
    let mut state = read(release, "state.json")["state"].take();
    let apart = state.as_object_mut().unwrap().remove("lastGoodBalance");
    if let Some(Value::Array(versions)) = apart {
        state["lastGood"].as_array_mut().unwrap().extend(versions);
    }
    state
}

#[test]
fn a_balance_policy_that_was_stored_apart_keeps_its_last_good_version() {
    let stored = read(SECOND, "state.json")["state"].take();
    let version = &stored["lastGoodBalance"][0];
    assert_eq!(version[0]["object"]["kind"], "BalancePolicy");

    let state: SavedState = serde_json::from_value(stored.clone()).unwrap();

    assert_eq!(&json!(state.last_good.last()), version);
}

#[test]
fn each_last_good_annotation_outlasts_a_broken_edit() {
    last_good_outlasts_a_broken_edit(FIRST, 6);
    last_good_outlasts_a_broken_edit(SECOND, 7);
}

fn last_good_outlasts_a_broken_edit(release: &str, policies: usize) {
    let mut documents = files::read(&[path(release, "policies.json")]).unwrap();
    for document in &mut documents {
        (document.value["spec"], document.value["data"]) = (json!("broken"), json!("broken"));
    }
    let mut set = PolicySet::new(PolicySettings::default());
    set.load(&documents);
    assert_eq!(set.reports().len(), policies);
    for report in set.reports() {
        let kind = report.source.to_string();
        let object = documents
            .iter()
            .find(|it| kind.starts_with(it.value["kind"].as_str().unwrap()));
        let stored =
            object.unwrap().value["metadata"]["annotations"][LAST_GOOD_ANNOTATION].as_str();
        let [old, new] = [stored, report.last_good.as_deref()]
            .map(|text| serde_json::from_str(text.unwrap()).unwrap());
        assert_whole(&old, &new, &kind);
        assert!(report.last_good_in_force, "{kind}");
    }
}

#[tokio::test]
async fn each_status_keeps_its_fields_and_gives_the_same_metrics() {
    for release in ALL {
        status_keeps_its_fields_and_metrics(release).await;
    }
}

async fn status_keeps_its_fields_and_metrics(release: &str) {
    let status = read(release, "status.json");
    let mut report: AgentReport = serde_json::from_value(status.clone()).unwrap();
    assert_whole(&status, &json!(report), "status");

    report.status.latency_guard_millis = Some(Millicores(100));
    let page = http_body_util::BodyExt::collect(Metrics::new().unwrap().page(&report, 0)).await;
    let page = String::from_utf8(page.unwrap().to_bytes().into()).unwrap();
    for (name, labels) in listed(release, "metric") {
        let has_labels = |line: &str| {
            labels
                .split_terminator(',')
                .all(|it| line.contains(&format!("{it}=\"")))
        };
        let is_named = |line: &&str| line.split(['{', ' ']).next() == Some(&name);
        assert!(
            page.lines().filter(is_named).any(has_labels),
            "{name} with {labels} is gone"
        );
    }
}

#[test]
fn the_taints_keep_their_keys() {
    for (place, key) in ALL.into_iter().flat_map(|release| listed(release, "taint")) {
        let keys = if place == "node" {
            TaintKeys::Usual
        } else {
            TaintKeys::Autoscaler
        };
        assert!(
            Taint::ALL.iter().any(|taint| taint.key_for(keys) == key),
            "{key} is gone"
        );
    }
}

#[test]
fn the_annotations_keep_their_keys() {
    let fixed = [
        names::BATCH_OWNER,
        names::CONVERTED_BY,
        names::CPU_BURST,
        names::CPU_MANAGER,
        names::EVICTABLE,
        names::KATALYST_QOS,
        names::MOVE,
        names::ORIGINAL_RESOURCES,
        names::PAUSED,
        names::RELEASED,
        names::RESUMED,
        names::VOLCANO_QOS,
        names::WOULD_CONVERT,
        LAST_GOOD_ANNOTATION,
        OBSERVE_ANNOTATION,
        STATUS_ANNOTATION,
    ];
    let mut known = fixed.map(String::from).to_vec();
    for resource in [Resource::Cpu, Resource::Memory] {
        known.push(names::computed_for(resource));
        known.push(names::static_ratio(resource));
        known.push(names::realtime_ratio(resource));
        known.push(names::predicted_ratio(resource));
        known.extend(SizeField::ALL.map(|field| names::original(field, resource)));
        known.extend(SizeField::ALL.map(|field| names::overcommit(field, resource)));
    }

    for (_, key) in listed(SECOND, "annotation") {
        assert!(
            known.contains(&key) || amplifies_autoscaled_nodes(&key),
            "{key} is gone"
        );
    }
}

/// Whether this annotation extends a `NodeOvercommitConfig` to autoscaled nodes.
fn amplifies_autoscaled_nodes(key: &str) -> bool {
    let mut documents = files::read(&[path(SECOND, "policies.json")]).unwrap();
    documents.retain(|document| document.value["kind"] == "NodeOvercommitConfig");
    documents[0].value["metadata"]["annotations"] = json!({key: "true"});

    let mut set = PolicySet::new(PolicySettings::default());
    set.load(&documents);
    let stored = set.reports()[0].last_good.clone().unwrap();
    stored.contains(r#""amplifyAutoscaled":true"#)
}

#[test]
fn a_request_to_move_a_pod_opens_whole() {
    let node = read_node("moving-node.json");
    let stored = serde_json::from_str(&node.annotations[names::MOVE]).unwrap();
    assert_whole(&stored, &json!(node.requested_move()), "move");
}

#[test]
fn an_amplified_node_gives_its_real_size_and_its_published_one() {
    let node = read_node("resumed-node.json");
    assert_eq!(node.real.allocatable.cpu, Millicores(2000));
    assert_eq!(node.real.allocatable.memory.0, 8 << 30);
    assert!(node.status.allocatable.memory > node.real.allocatable.memory);
    assert!(node.computed_for.is_some() && node.status_is_in_sync());
}

#[test]
fn a_pause_covers_every_node_but_the_one_that_was_resumed() {
    let map: api::ConfigMap = serde_json::from_value(read(SECOND, "pause.json")).unwrap();
    assert_eq!(map.metadata.name.as_deref(), Some(names::objects::PAUSE));

    let pause = ClusterPause::from_api(&map);
    assert!(
        read_node("moving-node.json")
            .with_cluster_pause(Some(&pause))
            .is_paused()
    );
    assert!(
        !read_node("resumed-node.json")
            .with_cluster_pause(Some(&pause))
            .is_paused()
    );
}
