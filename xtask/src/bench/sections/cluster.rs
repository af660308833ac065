//! The agent as it runs in a cluster: on the host, with its watches on the lab's API server.

use std::fs::File;
use std::path::Path;
use std::process::Child;
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result, ensure};
use plimsoll_rig::{Load, Qos, Tree, sibling_binary};
use serde_json::{Value, json};

use crate::bench::crowd::{BUSY_PODS, PODS};
use crate::bench::footprint::{Memory, cpu_seconds, program_totals, time_programs};
use crate::bench::harness::Harness;
use crate::bench::results::{Bound, Outcome};
use crate::files;
use crate::lab::{Lab, NODE};
use crate::run::Run;

const SCENARIO: &str = "every rule on, a week of history for each pod";
const TOTAL: &str = "memory with maps, MiB";
const PEAK: &str = "at the peak";
const EXAMPLES: [&str; 5] = [
    "amplification",
    "colocation",
    "pressure-eviction",
    "stop-line",
    "balance",
];
/// The agent keeps the history of no more workloads.
const MOST_WORKLOADS: usize = 512;

/// Ends the process when dropped.
struct Started(Child);

impl Drop for Started {
    fn drop(&mut self) {
        let _ = self.0.kill().and_then(|()| self.0.wait());
    }
}

pub(super) fn run(harness: &Harness) -> Result<Outcome> {
    let window = Duration::from_secs(harness.size(20, 5));
    let mut outcome = Outcome::new(
        harness,
        json!({"windowSeconds": window.as_secs(), "busyPods": BUSY_PODS}),
    )?;
    Lab::with_api_server(|lab| {
        lab.kubectl(&[
            "label",
            "node",
            NODE,
            "--overwrite",
            "katalyst.kubewharf.io/overcommit_node_pool=general",
        ])?;
        lab.kubectl(&["wait", "--for=condition=Established", "crd", "--all"])?;
        for name in EXAMPLES {
            lab.kubectl(&["apply", "-f", &format!("deploy/examples/{name}.yaml")])?;
        }
        let more = json!({"spec": {"cpu": {"idleClass": true}, "burst": {"pods": {}}, "cacheFirst": {}, "batch": {"starvation": {}}}});
        lab.kubectl(&[
            "patch",
            "colocationpolicy",
            "general",
            "--type=merge",
            "-p",
            &more.to_string(),
        ])?;
        for pods in [0..PODS, PODS..10 * PODS] {
            let label = format!("Plimsoll, {} pods", pods.end);
            let list =
                json!({"apiVersion": "v1", "kind": "List", "items": Vec::from_iter(pods.map(pod))});
            lab.command("kubectl")
                .args(["create", "-f", "-"])
                .read_with(&list.to_string())?;
            outcome.record(SCENARIO, &label, &measure(harness, lab, window)?);
        }
        Ok(())
    })?;
    let label = format!("Plimsoll, {PODS} pods");
    for (name, most) in [(TOTAL, 20.0), (PEAK, 25.0)] {
        outcome.judge(
            format!("{label}: {name}"),
            outcome.median(SCENARIO, &label, name),
            Bound::AtMost(most),
        );
    }
    Ok(outcome)
}

/// Each is a workload of its own, and one in three is best-effort.
fn pod(index: usize) -> Value {
    let requests = if index % 3 == 2 {
        json!({})
    } else {
        json!({"cpu": "1m", "memory": "1Mi"})
    };
    let env = Vec::from_iter(
        (0..20).map(|it| json!({"name": format!("SETTING_{it}"), "value": "a".repeat(40)})),
    );
    let container =
        json!({"name": "main", "image": "none", "env": env, "resources": {"requests": requests}});
    let metadata = json!({"name": format!("p{index}"), "namespace": "default", "labels": {"app": format!("p{index}")}});
    json!({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": {"nodeName": NODE, "containers": [container]}})
}

fn write_history(folder: &Path, pods: &[Value]) -> Result<()> {
    let today = SystemTime::UNIX_EPOCH.elapsed()?.as_secs() / 86_400;
    let days = serde_json::Map::from_iter(
        (today - 7..=today).map(|day| (day.to_string(), json!(vec![2; 288]))),
    );
    let series = |pod: &Value| json!([{"namespace": "default", "kind": "Pod", "name": pod["metadata"]["name"]}, {"cpu": days, "memory": days}]);
    let all = Vec::from_iter(pods.iter().take(MOST_WORKLOADS).map(series));
    files::write(
        &folder.join("history.json"),
        json!({"version": 1, "state": all}).to_string(),
    )
}

fn measure(harness: &Harness, lab: &Lab, window: Duration) -> Result<[(&'static str, f64); 5]> {
    let (tree, folder) = (Tree::create("bench")?, tempfile::tempdir()?);
    let listed: Value =
        serde_json::from_str(&lab.kubectl(&["get", "pods", "-n", "default", "-o", "json"])?)?;
    let (pods, mut loads) = (listed["items"].as_array().context("no pods")?, Vec::new());
    for (index, pod) in pods.iter().enumerate() {
        let qos = if pod["status"]["qosClass"] == "BestEffort" {
            Qos::BestEffort
        } else {
            Qos::Burstable
        };
        let made = tree.add_pod_with_uid(
            pod["metadata"]["uid"].as_str().context("no UID")?.into(),
            qos,
            0,
        )?;
        made.add_sandbox()?;
        loads.extend(
            (index < BUSY_PODS)
                .then(|| {
                    made.spawn(Load::Switch {
                        per_second: Some(200),
                    })
                })
                .transpose()?,
        );
    }
    write_history(folder.path(), pods)?;
    let log = folder.path().join("log");
    let start = |args: &[&str]| {
        let mut command = lab.command(sibling_binary("plimsoll-load")?);
        command
            .args(["tether", "--"])
            .arg(&harness.agent)
            .args(args)
            .args(["--kubepods", tree.name(), "--state-dir"]);
        anyhow::Ok(Started(
            command
                .arg(folder.path())
                .stderr(File::options().create(true).append(true).open(&log)?)
                .spawn()?,
        ))
    };
    let agent = start(&[
        "agent",
        "--node-name",
        NODE,
        "--namespace",
        "plimsoll-system",
        "--no-evictions",
    ])?;
    let (guard, pid, _timing) = (start(&["burst-guard"])?, agent.0.id(), time_programs()?);
    harness.sleep(window / 2)?;
    let [used] = harness.rates(window, || {
        Ok([cpu_seconds(pid)? + program_totals(pid, "plimsoll")?[1]])
    })?;
    let memory = Memory::of(pid)?;
    let explained = lab
        .command("curl")
        .args(["-s", "http://127.0.0.1:9780/status"])
        .read()?;
    let status: Value = serde_json::from_str(&explained)?;
    let known = &status["amplification"]["predicted"]["cpu"]["knownPods"];
    ensure!(
        known.as_u64() > Some(0) && tree.pods_are_idle()?,
        "the agent is not at work: {}",
        String::from_utf8_lossy(&files::read(&log)?)
    );
    Ok([
        (TOTAL, memory.total()),
        (PEAK, memory.peak_resident + memory.kernel),
        ("of that private", memory.private),
        (
            "the burst guard's private",
            Memory::of(guard.0.id())?.private,
        ),
        ("millicores", used * 1e3),
    ])
}
