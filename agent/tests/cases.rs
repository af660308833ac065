//! Files as people really have them. Each folder in `cases` holds one kind, and its command.

use std::{fs, process::Command};

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};

/// With one file's name replaced. An error holds what was said.
fn run_with(case: &str, (old, new): (&str, &str)) -> Result<Value> {
    let folder = format!("{}/tests/cases/{case}", env!("CARGO_MANIFEST_DIR"));
    let line = fs::read_to_string(format!("{folder}/cmd"))?.replace(old, new);
    let mut command = Command::new(env!("CARGO_BIN_EXE_plimsoll"));
    let output = command
        .args(line.split_whitespace())
        .current_dir(folder)
        .env("KUBECONFIG", "/dev/null")
        .output()?;
    ensure!(
        output.status.success(),
        "{case}: {}",
        String::from_utf8_lossy(&output.stderr)
    );
    Ok(serde_json::from_slice(&output.stdout)?)
}

fn run(case: &str) -> Result<Value> {
    run_with(case, ("", ""))
}

fn offerings(case: &str) -> Result<Vec<Value>> {
    run(case)?["offerings"]
        .as_array()
        .cloned()
        .context("no offerings")
}

#[test]
fn each_type_needs_the_nodes_that_kubernetes_would() -> Result<()> {
    // The case, then each type or pool/type, with its nodes unless it cannot host the pods.
    let right: [(_, &[(&str, _)]); 15] = [
        (
            "amd-gpu",
            &[("g4dn.xlarge", Some(3)), ("g4ad.xlarge", None)],
        ),
        ("arch-x86-64", &[("m5.large", Some(2)), ("m6g.large", None)]),
        ("custom-workload", &[("m5.large", Some(6))]),
        ("daemonset", &[("m5.large", Some(6))]),
        ("finished-jobs", &[("m5.large", Some(2))]),
        ("hpa-replicas", &[("m5.large", Some(6))]),
        (
            "huge-pages-pod-level",
            &[("m5.xlarge", None), ("r5.xlarge", Some(3))],
        ),
        (
            "limit-range",
            &[("m5.4xlarge", None), ("m5.8xlarge", Some(1))],
        ),
        ("max-pods", &[("m5.large", Some(1))]),
        ("octal-mode", &[("m5.large", Some(3))]),
        ("one-per-node", &[("m5.large", Some(5))]),
        ("ray-hosts", &[("m5.2xlarge", Some(8))]),
        ("real-node-size", &[("i4i.32xlarge", Some(1))]),
        (
            "several-pools",
            &[("apps/m5.large", Some(3)), ("data/r5.xlarge", Some(2))],
        ),
        ("volcano-job", &[("m5.large", Some(5))]),
    ];
    for (case, types) in right {
        let all = offerings(case)?;
        for (name, nodes) in types {
            let (pool, name) = name
                .split_once('/')
                .map_or((None, *name), |it| (Some(it.0), it.1));
            let is_it = |it: &&Value| {
                it["instanceType"] == name && pool.is_none_or(|pool| it["nodePool"] == pool)
            };
            let hosting = &all.iter().find(is_it).context(name)?["hosting"];
            assert_eq!(
                (
                    hosting["real"]["nodes"].as_u64(),
                    hosting["reason"].is_string()
                ),
                (*nodes, nodes.is_none()),
                "{case}, {name}"
            );
        }
    }
    assert_eq!(offerings("max-pods")?[0]["maxPods"], 110);
    Ok(())
}

#[test]
fn a_pools_requirements_hold_and_an_empty_result_names_its_cause() -> Result<()> {
    assert_eq!(
        Vec::from_iter(
            offerings("pool-label")?
                .iter()
                .map(|it| &it["instanceType"])
        ),
        ["g5.xlarge"]
    );
    let plan = run("empty-result")?;
    assert!(
        plan["offerings"] == json!([]) && plan["warnings"].to_string().contains("spot"),
        "{plan}"
    );
    Ok(())
}

#[test]
fn a_comparison_sites_export_is_a_price_list() -> Result<()> {
    let line = |it: &Value| {
        let mib = it["allocatable"]["memoryBytes"]
            .as_u64()
            .map(|bytes| bytes >> 20);
        json!([
            it["instanceType"],
            it["capacityType"],
            it["listPrice"],
            it["allocatable"]["cpuMillis"],
            mib
        ])
        .to_string()
    };
    let mut found: Vec<_> = offerings("price-list")?.iter().map(line).collect();
    found.sort();
    let right = [
        r#"["c5.large","on-demand",0.085,1930,3114]"#,
        r#"["m5.large","on-demand",0.096,1930,6903]"#,
        r#"["m5.large","spot",0.035,1930,6903]"#,
        r#"["t3.medium","on-demand",0.0416,1930,3114]"#,
    ];
    assert_eq!(found, right);
    Ok(())
}

#[test]
fn objects_are_read_as_kubectl_reads_them() -> Result<()> {
    let account = run("json-stream")?;
    assert_eq!(
        [&account["pods"], &account["requests"]["cpuMillis"]],
        [3, 1250]
    );
    assert_eq!(run("utf16")?["allocatable"]["cpuMillis"], 16_000);
    Ok(())
}

#[test]
fn a_trace_may_have_unix_times_and_a_reply_of_prometheus_is_named() -> Result<()> {
    let summary = &run("unix-time-step")?["summary"];
    assert_eq!([&summary["workloads"], &summary["steps"]], [2, 12]);
    assert!(
        run("usage-export").is_err_and(|error| error.to_string().contains("reply of Prometheus"))
    );
    Ok(())
}

#[test]
fn volcanos_stock_configuration_governs_only_nodes_that_opted_in() -> Result<()> {
    for (node, is_live) in [("node.yaml", false), ("node-labelled.yaml", true)] {
        let policy = &run_with("volcano-stock-config", ("node.yaml", node))?["policy"];
        assert_eq!(
            ["watermarks", "batch"].map(|rule| policy[rule]["observe"] == false),
            [is_live; 2]
        );
    }
    Ok(())
}

#[test]
fn gke_reserves_storage_by_the_boot_disk_as_sold() -> Result<()> {
    assert_eq!(
        run("gke-disk")?["ephemeralStorageBytes"],
        47_060_071_478_u64
    );
    Ok(())
}

#[test]
fn an_operators_object_with_requests_has_a_warning_of_its_own() -> Result<()> {
    let warnings = run("operator-kinds")?["warnings"].to_string();

    assert!(
        warnings.contains("Service front: plays no part"),
        "{warnings}"
    );
    assert!(
        warnings.contains("orders-db: requests CPU or memory"),
        "{warnings}"
    );
    Ok(())
}

#[test]
fn a_trace_is_assessed_as_its_author_meant_or_is_doubted() -> Result<()> {
    let pool = |case| Ok::<_, anyhow::Error>(run(case)?["pools"][0].take());

    assert_eq!(pool("merged-rows")?["usage"]["cpuMillis"], 14_400);
    assert_eq!(pool("seconds-from-start")?["days"], 2.0);
    assert!(
        pool("cores-as-millicores")?["warnings"][0]
            .to_string()
            .contains("looks like cores")
    );
    Ok(())
}
