use crate::KindExt;
use std::{fs, os::unix::fs::symlink, path::Path};

use super::*;

fn kinds(content: impl AsRef<[u8]>) -> Result<Vec<Value>, String> {
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, content).unwrap();
    let documents = files::read(&[file.path().into()]).map_err(|error| error.to_string())?;
    Ok(documents
        .into_iter()
        .map(|document| document.value["kind"].clone())
        .collect())
}

#[test]
fn the_examples_are_valid_and_govern_their_pool_alone() {
    let examples = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../deploy/examples");
    let mut set = PolicySet::new(Settings::default());
    set.load(&files::read(&[examples]).unwrap());
    assert!(set.reports().len() >= Kind::ALL.len());
    for Report {
        origin,
        errors,
        warnings,
        not_acted_on,
        ..
    } in set.reports()
    {
        assert_eq!(
            [errors, warnings, not_acted_on].concat(),
            [""; 0],
            "{}",
            origin.unwrap()
        );
    }
    let policy = node(&set, &[POOL]).policy;
    assert!(policy.amplification.is_some() && policy.stop_line.is_some());
    assert!(policy.throttling.is_some() && policy.batch.is_some() && policy.cpu_pressure.is_some());
    // A machine outside any cluster has no other node to balance with.
    let standalone = NodePolicy {
        balance: None,
        ..policy
    };
    assert_eq!(resolve(&set, &Target::Standalone).policy, standalone);
    assert_eq!(node(&set, &[]), Resolution::default());
}

#[test]
fn every_form_gives_the_same_objects() {
    for text in [
        "kind: Pod\n---\nkind: Pod\n",
        "\u{feff}---\r\n# nothing\r\n---\r\nkind: Pod\r\n---\r\n---\r\nkind: Pod\r\n---\r\n",
        "kind: List\nitems:\n- &pod {kind: Pod}\n- *pod\n",
        "{\n\t\"kind\": \"PodList\",\n\t\"items\": [{}, {\"x\": \"\\ud83d\\ude00\"}]\n}",
        r#"[{"kind":"Pod"},{"kind":"Pod"}]"#,
    ] {
        assert_eq!(kinds(text), Ok(vec![json!("Pod"); 2]), "{text}");
    }
    assert_eq!(kinds(""), Ok(Vec::new()));
}

#[test]
fn a_bad_file_is_refused_with_its_cause() {
    let level = |n: u8| {
        format!(
            "a{}: &a{} [{}]\n",
            n + 1,
            n + 1,
            format!("*a{n},").repeat(9)
        )
    };
    let aliases = format!("a0: &a0 x\n{}", (0..12).map(level).collect::<String>());
    for (content, cause) in [
        (b"k: \xe9".to_vec(), "not UTF-8"),
        (b"kind: Pod\nkind: Pod\n".to_vec(), "line 2"),
        (b"kind: Pod\n---\nhello\n".to_vec(), "document 2"),
        (vec![b'#'; (32 << 20) + 1], "32 MiB"),
        (vec![b'['; 100_000], "limit"),
        (aliases.into_bytes(), "too complex"),
    ] {
        assert_says(&[kinds(content).unwrap_err()], cause);
    }
}

#[test]
fn a_mounted_config_map_is_read_once() {
    let dir = tempfile::tempdir().unwrap();
    let at = |name| dir.path().join(name);
    fs::create_dir(at("..2026")).unwrap();
    fs::write(at("..2026/a.yaml"), "kind: Pod").unwrap();
    fs::write(at("README.md"), "not: [yaml").unwrap();
    symlink("..2026", at("..data")).unwrap();
    symlink("..data/a.yaml", at("a.yaml")).unwrap();
    let origin = at("a.yaml").display().to_string();
    let documents = files::read(&[dir.path().into()]).unwrap();
    assert_eq!(
        documents,
        [Document {
            origin,
            value: json!({"kind": "Pod"})
        }]
    );
}

#[test]
fn a_wrong_api_version_is_reported() {
    let mut value = noc("a", 0, json!(2));
    value["apiVersion"] = json!("v1");
    let mut set = PolicySet::new(Settings::default());
    set.load(&[Document {
        origin: "a.yaml".into(),
        value,
    }]);
    assert_says(
        &report(&set, "a").errors,
        "write overcommit.katalyst.kubewharf.io/v1alpha1",
    );
    assert_eq!(
        Kind::of(&object(Kind::ConfigMap, "another", 0, json!({}))),
        None
    );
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
        ]
    );
}
