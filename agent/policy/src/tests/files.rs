//! Tests of reading objects from files, and of recognizing the policies among them.

use std::{fs, os::unix::fs::symlink, path::Path};

use plimsoll_core::{
    model::names,
    policy::{Kind, NodePolicy},
};
use serde_json::{Value, json};

use super::fixtures::{
    IN_POOL, assert_any_contains, object, overcommit_config, report_of, resolve_node,
    resolve_standalone,
};
use crate::{Document, KindExt, PolicySet, PolicySettings, Resolution, files};

/// Writes a file with this content, reads it, and returns the kind of each object or the error.
fn read_kinds(content: impl AsRef<[u8]>) -> Result<Vec<Value>, String> {
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, content).unwrap();

    let documents = files::read(&[file.path().into()]).map_err(|error| error.to_string())?;
    let kinds = documents
        .into_iter()
        .map(|document| document.value["kind"].clone());
    Ok(kinds.collect())
}

fn load(documents: &[Document]) -> PolicySet {
    let mut set = PolicySet::new(PolicySettings::default());
    set.load(documents);
    set
}

fn load_examples() -> PolicySet {
    let examples = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../deploy/examples");
    load(&files::read(&[examples]).unwrap())
}

#[test]
fn the_examples_have_no_errors_or_warnings() {
    let reports = load_examples().reports();

    assert!(reports.len() >= Kind::ALL.len());
    for report in reports {
        let problems = [report.errors, report.warnings, report.not_acted_on].concat();
        assert_eq!(problems, Vec::<String>::new(), "{}", report.origin.unwrap());
    }
}

#[test]
fn the_examples_govern_their_pool_and_no_other_node() {
    let set = load_examples();

    let under_karpenter = resolve_node(&set, &[(names::NODE_POOL, "general")]).policy;
    assert!(under_karpenter.amplification.is_some());

    let in_pool = resolve_node(&set, &[IN_POOL]).policy;
    assert!(in_pool.amplification.is_some());
    assert!(in_pool.stop_line.is_some());
    assert!(in_pool.throttling.is_some());
    assert!(in_pool.batch.is_some());
    assert!(in_pool.cpu_pressure.is_some());

    // A machine outside any cluster matches every policy, but has no other node to balance with.
    let standalone = resolve_standalone(&set).policy;
    let expected = NodePolicy {
        amplification: standalone.amplification.clone(),
        balance: None,
        ..in_pool
    };
    assert!(standalone.amplification.is_some());
    assert_eq!(standalone, expected);

    assert_eq!(resolve_node(&set, &[]), Resolution::default());
}

#[test]
fn every_format_gives_the_same_objects() {
    let two_pods = [
        "kind: Pod\n---\nkind: Pod\n",
        "\u{feff}---\r\n# nothing\r\n---\r\nkind: Pod\r\n---\r\n---\r\nkind: Pod\r\n---\r\n",
        "kind: List\nitems:\n- &pod {kind: Pod}\n- *pod\n",
        "{\n\t\"kind\": \"PodList\",\n\t\"items\": [{}, {\"x\": \"\\ud83d\\ude00\"}]\n}",
        r#"[{"kind":"Pod"},{"kind":"Pod"}]"#,
    ];

    for text in two_pods {
        assert_eq!(read_kinds(text), Ok(vec![json!("Pod"); 2]), "{text}");
    }
}

#[test]
fn json_objects_may_stand_back_to_back() {
    let stream = "{\"kind\":\"Pod\"}\n{\"kind\":\"Node\"}\n";

    assert_eq!(read_kinds(stream), Ok(vec![json!("Pod"), json!("Node")]));
}

#[test]
fn an_empty_file_has_no_objects() {
    assert_eq!(read_kinds(""), Ok(Vec::new()));
}

/// Returns YAML in which each of twelve levels of aliases repeats the level below nine times.
fn exponential_aliases() -> String {
    let mut yaml = String::from("a0: &a0 x\n");
    for level in 1..=12 {
        let items = format!("*a{},", level - 1).repeat(9);
        yaml += &format!("a{level}: &a{level} [{items}]\n");
    }
    yaml
}

#[test]
fn a_bad_file_is_refused_with_its_cause() {
    let cases = [
        (b"k: \xe9".to_vec(), "not UTF-8"),
        (b"kind: Pod\nkind: Pod\n".to_vec(), "line 2"),
        (b"kind: Pod\n---\nhello\n".to_vec(), "document 2"),
        (vec![b'#'; (32 << 20) + 1], "32 MiB"),
        (vec![b'['; 100_000], "limit"),
        (exponential_aliases().into_bytes(), "too complex"),
    ];

    for (content, cause) in cases {
        let error = read_kinds(content).unwrap_err();

        assert!(error.contains(cause), "{cause:?} not in {error:?}");
    }
}

#[test]
fn each_file_of_a_mounted_config_map_is_read_once() {
    // Kubelet keeps the files in a hidden folder, and links to them through `..data`.
    let dir = tempfile::tempdir().unwrap();
    let path_of = |name| dir.path().join(name);
    fs::create_dir(path_of("..2026")).unwrap();
    fs::write(path_of("..2026/a.yaml"), "kind: Pod").unwrap();
    fs::write(path_of("README.md"), "not: [yaml").unwrap();
    symlink("..2026", path_of("..data")).unwrap();
    symlink("..data/a.yaml", path_of("a.yaml")).unwrap();

    let documents = files::read(&[dir.path().into()]).unwrap();

    let expected = Document {
        origin: path_of("a.yaml").display().to_string(),
        value: json!({"kind": "Pod"}),
    };
    assert_eq!(documents, [expected]);
}

#[test]
fn a_wrong_api_version_is_reported() {
    let mut value = overcommit_config("a", 2);
    value["apiVersion"] = json!("v1");

    let set = load(&[Document {
        origin: "a.yaml".into(),
        value,
    }]);

    let errors = report_of(&set, "a").errors;
    assert_any_contains(&errors, "write overcommit.katalyst.kubewharf.io/v1alpha1");
}

#[test]
fn a_config_map_with_another_name_is_no_policy() {
    let config_map = object(Kind::ConfigMap, "another", json!({}));

    assert_eq!(Kind::of(&config_map), None);
}

#[test]
fn plurals_are_those_of_the_upstream_crds() {
    assert_eq!(
        Kind::ALL.map(|kind| kind.api_resource().plural),
        [
            "nodeovercommitconfigs",
            "nodeschedulingconfigs",
            "adminqosconfigurations",
            "katalystcustomconfigs",
            "colocationpolicies",
            "configmaps",
            "balancepolicies",
            "overcommitpolicies",
        ]
    );
}
