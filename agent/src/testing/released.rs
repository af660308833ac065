//! What the first release stored and served, from `tests/released`, against today's code.

use std::{fs, path::PathBuf};

use serde_json::{Value, json};

use crate::{
    act::store::Store,
    model::{Millicores, Taint},
    policy::{LAST_GOOD_ANNOTATION, PolicySet, Settings, files},
    run::{Metrics, Report},
};

pub fn path(name: &str) -> PathBuf {
    PathBuf::from(env!("CARGO_MANIFEST_DIR")).join("../tests/released").join(name)
}

pub fn read(name: &str) -> Value {
    serde_json::from_slice(&fs::read(path(name)).unwrap()).unwrap()
}

/// The places and names of one kind.
fn names(kind: &str) -> Vec<(String, String)> {
    let text = fs::read_to_string(path("names.tsv")).unwrap();
    let rows = text.lines().filter_map(|line| line.strip_prefix(kind)?.strip_prefix('\t'));
    let rows: Vec<_> = rows.filter_map(|row| row.split_once('\t')).collect();
    assert!(!rows.is_empty());
    rows.into_iter().map(|(place, name)| (place.into(), name.into())).collect()
}

/// Everything in `old` is in `new`, which may have more fields.
fn assert_whole(old: &Value, new: &Value, at: &str) {
    match (old, new) {
        (Value::Object(old), Value::Object(new)) => old.iter().for_each(|(key, value)| {
            let at = format!("{at}.{key}");
            assert_whole(value, new.get(key).unwrap_or_else(|| panic!("{at} is gone")), &at);
        }),
        (Value::Array(old), Value::Array(new)) if old.len() == new.len() => {
            old.iter().zip(new).for_each(|(old, new)| assert_whole(old, new, at));
        }
        // The last digit of a fraction may not survive being read.
        (Value::Number(old), Value::Number(new)) => {
            let [old, new] = [old, new].map(|number| number.as_f64().unwrap());
            assert!((old - new).abs() <= 1e-12 * old.abs(), "{at}: {old} is now {new}");
        }
        _ => assert_eq!(old, new, "{at}"),
    }
}

#[test]
fn the_state_folder_opens_whole() {
    let folder = tempfile::tempdir().unwrap();
    for name in ["state.json", "history.json", "journal.jsonl"] {
        fs::copy(path(name), folder.path().join(name)).unwrap();
    }
    let store = Store(folder.path().into());
    assert_whole(&read("state.json")["state"], &json!(store.load()), "state");
    assert_whole(&read("history.json")["state"], &json!(store.load_history()), "history");
    let lines = fs::read_to_string(path("journal.jsonl")).unwrap();
    let lines = lines.trim().lines().map(|line| serde_json::from_str::<Value>(line).unwrap());
    assert_whole(&lines.collect(), &json!(store.journal(usize::MAX)), "journal");
}

#[test]
fn each_last_good_annotation_outlasts_a_broken_edit() {
    let mut documents = files::read(&[path("policies.json")]).unwrap();
    for document in &mut documents {
        (document.value["spec"], document.value["data"]) = (json!("broken"), json!("broken"));
    }
    let mut set = PolicySet::new(Settings::default());
    set.load(&documents);
    assert_eq!(set.reports().len(), 6);
    for report in set.reports() {
        let kind = report.source.to_string();
        let object =
            documents.iter().find(|it| kind.starts_with(it.value["kind"].as_str().unwrap()));
        let stored =
            object.unwrap().value["metadata"]["annotations"][LAST_GOOD_ANNOTATION].as_str();
        let [old, new] = [stored, report.last_good.as_deref()]
            .map(|text| serde_json::from_str(text.unwrap()).unwrap());
        assert_whole(&old, &new, &kind);
        assert!(report.last_good_in_force, "{kind}");
    }
}

#[tokio::test]
async fn the_status_keeps_its_fields_and_gives_the_same_metrics() {
    let mut report: Report = serde_json::from_value(read("status.json")).unwrap();
    assert_whole(&read("status.json"), &json!(report), "status");

    report.status.latency_guard_millis = Some(Millicores(100));
    let page = http_body_util::BodyExt::collect(Metrics::new().unwrap().page(&report, 0)).await;
    let page = String::from_utf8(page.unwrap().to_bytes().into()).unwrap();
    for (name, labels) in names("metric") {
        let has_labels =
            |line: &str| labels.split_terminator(',').all(|it| line.contains(&format!("{it}=\"")));
        let is_named = |line: &&str| line.split(['{', ' ']).next() == Some(&name);
        assert!(page.lines().filter(is_named).any(has_labels), "{name} with {labels} is gone");
    }
}

#[test]
fn the_taints_keep_their_keys() {
    for (_, key) in names("taint") {
        assert!(Taint::ALL.iter().any(|taint| taint.key() == key), "{key} is gone");
    }
}
