//! `validate` and `explain` on files, as a user runs them.

use std::{
    io::Write,
    process::{Command, Stdio},
};

use anyhow::{Context, Result};
use serde_json::{Value, json};

const NODE: &str = "kind: Node
metadata:
  name: a
  labels: {katalyst.kubewharf.io/overcommit_node_pool: general}
  annotations: {katalyst.kubewharf.io/original_allocatable_cpu: 10}
status:
  allocatable: {cpu: 30, memory: 40Gi, pods: 110}
";
const EXAMPLES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../deploy/examples");

fn pod(cpu: &str, extra: &str) -> String {
    format!(
        "---\nkind: Pod\nmetadata: {{name: p}}\n{extra}spec:\n  containers:\n  - {{name: c, resources: {{requests: {{cpu: {cpu}}}}}}}\n"
    )
}

/// The exit code, and all that was printed.
fn plimsoll(arguments: &[&str], input: &str) -> Result<(i32, String)> {
    let mut command = Command::new(env!("CARGO_BIN_EXE_plimsoll"));
    command.args(arguments).env("KUBECONFIG", "/dev/null");
    let mut child =
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn()?;
    // Bad usage ends the command before it reads.
    let _ = child.stdin.take().context("no stdin")?.write_all(input.as_bytes());
    let output = child.wait_with_output()?;
    Ok((
        output.status.code().context("killed")?,
        String::from_utf8([output.stdout, output.stderr].concat())?,
    ))
}

fn explain(input: &str, more: &[&str]) -> Result<String> {
    let (code, text) = plimsoll(&[&["explain", "-f", "-", "-f", EXAMPLES], more].concat(), input)?;
    assert_eq!(code, 0, "{text}");
    Ok(text)
}

fn figures(input: &str, more: &[&str]) -> Result<Value> {
    let all: Value = serde_json::from_str(&explain(input, &[&["-o", "json"], more].concat())?)?;
    Ok(json!([all["ratio"]["cpu"], all["allocatable"]["cpuMillis"], all["bestEffortQuotaMillis"]]))
}

#[test]
fn explain_gives_the_settled_figures_and_their_formula() -> Result<()> {
    let input = [NODE, &pod("8", ""), &pod("5", "status: {phase: Succeeded}\n")].concat();
    assert_eq!(figures(&input, &["--usage", "cpu=4,memory=1Gi"])?, json!([1.4, 14_000, 4000]));
    assert_eq!(figures(&input, &[])?, json!([1.0, 10_000, null]));
    let text = explain(&input, &["--usage", "cpu=4"])?;
    assert!(text.contains("(8000m + (10000m × 70% − 4000m) / 0.500) / 10000m = 1.40"), "{text}");
    assert!(
        text.contains("held down by the load")
            && text.contains("held down by the lack of a reading")
    );
    Ok(())
}

#[test]
fn explain_names_the_floor_and_the_pod_limit() -> Result<()> {
    let packed = [NODE, &pod("25.5", "")].concat();
    assert_eq!(figures(&packed, &["--usage", "cpu=9"])?[1], 25_500);
    assert!(explain(&packed, &[])?.contains("held up by the restart floor"));
    assert!(!explain(&packed, &[])?.contains("pod limit"));
    assert!(explain(&[NODE, &pod("10m", "")].concat(), &[])?.contains("the pod limit comes first"));
    Ok(())
}

#[test]
fn bad_input_exits_1_and_says_where() -> Result<()> {
    let config = "apiVersion: overcommit.katalyst.kubewharf.io/v1alpha1\nkind: NodeOvercommitConfig\nmetadata: {name: \"x\\e[2J\"}\n";
    let over = format!(
        "{config}spec: {{nodeOvercommitSelectorVal: a, resourceOvercommitRatio: {{cpu: 3.5}}}}"
    );
    for (command, input, expected) in [
        (
            "validate",
            over.as_str(),
            "NodeOvercommitConfig x\\u{1b}[2J: spec.resourceOvercommitRatio.cpu",
        ),
        ("explain", &over, "spec.resourceOvercommitRatio.cpu"),
        (
            "validate",
            &config.replace("Config\n", "Cfg\n"),
            "kind: is unknown; write NodeOvercommitConfig",
        ),
        ("validate", "", "no objects"),
        ("explain", &pod("1", ""), "hold 0 Nodes"),
        ("explain", &[NODE, &pod("2 cores", "")].concat(), "Pod p: requests.cpu: \"2 cores\""),
    ] {
        let (code, text) = plimsoll(&[command, "-f", "-"], input)?;
        assert!(code == 1 && text.contains(expected), "{code}: {text}");
    }
    Ok(())
}

#[test]
fn the_examples_are_valid_and_bad_usage_exits_2() -> Result<()> {
    let (code, text) = plimsoll(&["validate", "-f", EXAMPLES, "-o", "json"], "")?;
    let result: Value = serde_json::from_str(&text)?;
    assert_eq!(
        (code, &result["valid"], result["policies"].as_array().map(Vec::len)),
        (0, &json!(true), Some(6))
    );
    for arguments in [
        &["explain"][..],
        &["explain", "-f", "-", "--usage", "gpu=1"],
        &["explain", "a", "--since", "soon"],
    ] {
        assert_eq!(plimsoll(arguments, NODE)?.0, 2);
    }
    Ok(())
}
