//! The commands that work on files, as a user runs them.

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
    let mut child = command
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()?;
    // Bad usage ends the command before it reads.
    let _ = child
        .stdin
        .take()
        .context("no stdin")?
        .write_all(input.as_bytes());
    let output = child.wait_with_output()?;
    Ok((
        output.status.code().context("killed")?,
        String::from_utf8([output.stdout, output.stderr].concat())?,
    ))
}

fn explain(input: &str, more: &[&str]) -> Result<String> {
    let (code, text) = plimsoll(
        &[&["explain", "-f", "-", "-f", EXAMPLES], more].concat(),
        input,
    )?;
    assert_eq!(code, 0, "{text}");
    Ok(text)
}

fn figures(input: &str, more: &[&str]) -> Result<Value> {
    let all: Value = serde_json::from_str(&explain(input, &[&["-o", "json"], more].concat())?)?;
    Ok(json!([
        all["ratio"]["cpu"],
        all["allocatable"]["cpuMillis"],
        all["bestEffortQuotaMillis"]
    ]))
}

#[test]
fn explain_gives_the_settled_figures_and_their_formula() -> Result<()> {
    let input = [
        NODE,
        &pod("8", ""),
        &pod("5", "status: {phase: Succeeded}\n"),
    ]
    .concat();
    assert_eq!(
        figures(&input, &["--usage", "cpu=4,memory=1Gi"])?,
        json!([1.4, 14_000, 4000])
    );
    assert_eq!(figures(&input, &[])?, json!([1.0, 10_000, null]));
    let text = explain(&input, &["--usage", "cpu=4"])?;
    assert!(
        text.contains("(8000m + (10000m × 70% − 4000m) / 0.500) / 10000m = 1.40"),
        "{text}"
    );
    assert!(
        text.contains("limited by the load") && text.contains("limited by the lack of a reading")
    );
    Ok(())
}

#[test]
fn explain_names_the_floor_and_the_pod_limit() -> Result<()> {
    let packed = [NODE, &pod("25.5", "")].concat();
    assert_eq!(figures(&packed, &["--usage", "cpu=9"])?[1], 25_500);
    assert!(explain(&packed, &[])?.contains("kept from falling by the pods' requests"));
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
        (
            "explain",
            &[NODE, &pod("2 cores", "")].concat(),
            "Pod p: requests.cpu: \"2 cores\"",
        ),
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
        (
            code,
            &result["valid"],
            result["policies"].as_array().map(Vec::len)
        ),
        (0, &json!(true), Some(8))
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

/// Two workloads that take turns, so that their sum is always 1000m, until a rise at step 500.
fn trace(steps: usize) -> String {
    let rows = (0..steps).map(|step| {
        let (busy, rise) = (step % 2 * 600, if step >= 500 { 400 } else { 0 });
        format!(
            "a,{step},1000,{},1024,500\nb,{step},1000,{},1024,500\n",
            200 + busy,
            800 - busy + rise
        )
    });
    "workload,step,cpu_request_m,cpu_usage_m,mem_request_mib,mem_usage_mib\n".to_owned()
        + &rows.collect::<String>()
}

#[test]
fn replay_predicts_after_a_day_from_the_past_alone() -> Result<()> {
    let replay = |steps, more: &[&str]| {
        anyhow::Ok(plimsoll(&[&["replay", "--trace", "-"], more].concat(), &trace(steps))?.1)
    };
    let (short, long) = (replay(400, &["-o", "csv"])?, replay(600, &["-o", "csv"])?);
    assert!(long.starts_with(&short), "{short}");
    let rows: Vec<_> = long.lines().collect();
    assert_eq!(
        rows[0],
        "step,cpu_peak_m,mem_peak_mib,cpu_ratio,memory_ratio"
    );
    assert_eq!(
        rows[288..=289],
        ["287,,,1.600,1.800", "288,1000,1100,1.600,1.676"]
    );
    assert_eq!(rows.len(), 601);

    let chart = tempfile::NamedTempFile::new()?;
    let summary = replay(
        600,
        &["--svg", &chart.path().to_string_lossy(), "-f", EXAMPLES],
    )?;
    assert!(
        summary.contains("of 24 predictions, 100% were below the next day's peak"),
        "{summary}"
    );
    assert_eq!(
        std::fs::read_to_string(&chart)?
            .matches("<polyline")
            .count(),
        8
    );
    Ok(())
}

#[test]
fn plan_allocatable_labels_an_estimate_and_asks_for_the_pod_limit() -> Result<()> {
    let plan = |more: &[&str]| {
        plimsoll(
            &[
                &["plan", "allocatable", "--cpu", "2", "--memory", "7Gi"],
                more,
            ]
            .concat(),
            "",
        )
    };
    let exact = plan(&[
        "--profile",
        "aks-legacy",
        "--capacity-memory",
        "7113660Ki",
        "-o",
        "json",
    ])?;
    let exact: Value = serde_json::from_str(&exact.1)?;
    assert_eq!(
        json!([exact["cpuMillis"], exact["memoryBytes"], exact["estimated"]]),
        json!([1900, 4_668_348_u64 << 10, false])
    );
    assert!(plan(&["--profile", "gke"])?.1.contains("is an estimate"));
    assert_eq!(
        [
            plan(&["--profile", "eks"])?.0,
            plan(&["--profile", "aks-1.29"])?.0
        ],
        [2, 2]
    );
    Ok(())
}

#[test]
fn plan_types_reports_a_conflict_and_fails_only_for_a_bad_overlay() -> Result<()> {
    let (folder, catalog) = (
        format!("{EXAMPLES}/plan"),
        format!("{EXAMPLES}/plan/catalog.csv"),
    );
    let plan = |price: &str| {
        let overlay = format!(
            "{{apiVersion: karpenter.sh/v1alpha1, kind: NodeOverlay, metadata: {{name: a}}, spec: {{weight: 10, requirements: [], price: {price}}}}}"
        );
        plimsoll(
            &[
                "plan",
                "types",
                "--catalog",
                &catalog,
                "-f",
                &folder,
                "-f",
                EXAMPLES,
                "-f",
                "-",
                "-o",
                "json",
            ],
            &overlay,
        )
    };
    let (code, text) = plan("1.5")?;
    let result: Value = serde_json::from_str(&text)?;
    assert_eq!(
        (code, &result["overlays"][0]["reason"]),
        (0, &json!("Conflict"))
    );
    let best = &result["offerings"][0];
    assert_eq!(
        json!([best["pricedBy"], best["capacity"]]),
        json!(["m6i-commitment", {"example.com/fuse": "4"}])
    );
    let (code, text) = plan("free")?;
    assert!(
        code == 1 && text.contains("error: standard input: NodeOverlay a: spec.price"),
        "{text}"
    );
    Ok(())
}

#[test]
fn input_past_a_limit_is_refused_under_a_memory_cap() -> Result<()> {
    let laughs: String = (1..30)
        .map(|n| format!("a{n}: &a{n} [*a{0}, *a{0}, *a{0}]\n", n - 1))
        .collect();
    for (source, command, expected) in [
        ("cat /dev/zero".into(), "validate -f", "limit of 32 MiB"),
        ("yes [ | head -n 100000".into(), "validate -f", "limit"),
        (
            format!("echo 'a0: &a0 x\n{laughs}'"),
            "validate -f",
            "too complex",
        ),
        ("cat /dev/zero".into(), "replay --trace", "limit of 1 MiB"),
        (
            "gzip -1 < /dev/zero".into(),
            "plan types --catalog",
            "limit of 1 MiB",
        ),
        (
            "yes a, | head -n 100000 | tr -d '\\n'".into(),
            "plan types --catalog",
            "limit of 256 columns",
        ),
    ] {
        let script = format!("ulimit -v 524288; {source} | \"$0\" {command} -");
        let output = Command::new("sh")
            .args(["-c", &script, env!("CARGO_BIN_EXE_plimsoll")])
            .output()?;
        let text = String::from_utf8(output.stderr)?;
        assert!(
            output.status.code() == Some(1) && text.contains(expected),
            "{source}: {text}"
        );
    }
    Ok(())
}

#[test]
fn completions_name_the_commands_and_a_json_log_is_json() -> Result<()> {
    assert!(plimsoll(&["completions", "bash"], "")?.1.contains("doctor"));
    let line: Value =
        serde_json::from_str(&plimsoll(&["validate", "-f", "-", "--log-format", "json"], "")?.1)?;
    assert!(
        line["level"] == "ERROR"
            && line["message"]
                .as_str()
                .is_some_and(|text| text.contains("no objects"))
    );
    Ok(())
}

#[test]
fn a_failure_exits_1_when_standard_error_is_full_and_a_name_forges_no_line() -> Result<()> {
    for format in ["--log-format=text", "--log-format=json"] {
        let mut command = Command::new(env!("CARGO_BIN_EXE_plimsoll"));
        command.args(["validate", "-f", "absent.yaml", format]);
        assert_eq!(
            command
                .stderr(std::fs::File::create("/dev/full")?)
                .status()?
                .code(),
            Some(1)
        );
    }
    let policy = r#"{apiVersion: plimsoll.dev/v1alpha1, kind: Misspelt, metadata: {name: "a\nb"}}"#;
    let (code, text) = plimsoll(&["explain", "-f", "-"], policy)?;
    assert_eq!((code, text.lines().count()), (1, 1), "{text}");
    Ok(())
}

#[test]
fn releasing_the_whole_cluster_asks_first_and_only_on_a_terminal() -> Result<()> {
    // Nothing answers there, so a release that goes on fails to connect.
    let address = std::net::TcpListener::bind("127.0.0.1:0")?.local_addr()?;
    let mut config = tempfile::NamedTempFile::new()?;
    write!(
        config,
        "{{current-context: a, contexts: [{{name: a, context: {{cluster: a}}}}],
          clusters: [{{name: a, cluster: {{server: 'http://{address}'}}}}]}}"
    )?;
    let release = format!("release --kubeconfig={}", config.path().display());
    for (more, answer, asks, goes_on) in [
        ("", "", true, false),
        ("", "y", true, true),
        ("--yes", "", false, true),
        ("a", "", false, true),
    ] {
        let line = format!("{} {release} {more}", env!("CARGO_BIN_EXE_plimsoll"));
        let on_terminal = r#"echo "$1" | script --quiet --command "$0" /dev/null"#;
        let output = Command::new("sh")
            .args(["-c", on_terminal, &line, answer])
            .output()?;
        let text = String::from_utf8(output.stdout)?;
        let seen = (
            text.contains(&format!("node of http://{address}")),
            text.contains("Connect"),
        );
        assert_eq!(seen, (asks, goes_on), "{text}");
    }
    assert!(
        plimsoll(&release.split(' ').collect::<Vec<_>>(), "")?
            .1
            .contains("Connect")
    );
    Ok(())
}
