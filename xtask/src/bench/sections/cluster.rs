//! The cluster section: the agent's memory and CPU use as they are in a cluster.
//!
//! The agent runs on the host with every rule on, and watches the lab's real API server. There is
//! no kubelet: each Pod object gets scratch cgroups with the same UID.

use std::fs::File;
use std::ops::Range;
use std::path::Path;
use std::process::Child;
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result, ensure};
use plimsoll_rig::{Load, Qos, RunningLoad, Tree, sibling_binary};
use serde_json::{Map, Value, json};

use crate::bench::crowd::{BUSY_PODS, FULL_NODE_PODS};
use crate::bench::ebpf_stats::{self, ProgramTotals};
use crate::bench::footprint::Footprint;
use crate::bench::harness::Harness;
use crate::bench::proc_stats::process_cpu_seconds;
use crate::bench::results::{Bound, Reading, SectionResult};
use crate::files;
use crate::lab::{Lab, NODE, ready_node};
use crate::run::Run;

const SCENARIO: &str = "every rule on, a week of history for each pod";

// The measures that have targets.
const TOTAL_MEMORY: &str = "memory with maps, MiB";
const PEAK_MEMORY: &str = "at the peak";

/// The policies in `deploy/examples` that the agent gets.
const EXAMPLE_POLICIES: [&str; 5] = [
    "amplification",
    "colocation",
    "pressure-eviction",
    "stop-line",
    "balance",
];
/// The node label by which the example policies select their nodes.
const POOL_LABEL: &str = "katalyst.kubewharf.io/overcommit_node_pool";

const LARGE_NODE_PODS: usize = 10 * FULL_NODE_PODS;
const SWITCHES_PER_BUSY_POD: u32 = 200;

/// The greatest number of workloads whose history the agent keeps.
const MAX_WORKLOADS: usize = 512;
const SECONDS_PER_DAY: u64 = 86_400;
/// The five-minute samples in a day of `history.json`.
const SAMPLES_PER_DAY: usize = 288;

const LOG_FILE: &str = "log";

pub(super) fn run(harness: &Harness) -> Result<SectionResult> {
    let window = Duration::from_secs(harness.full_or_quick(20, 5));
    let mut result = harness.new_result(json!({
        "windowSeconds": window.as_secs(),
        "busyPods": BUSY_PODS,
    }))?;

    Lab::with_api_server(|lab| {
        register_node(lab)?;
        enable_every_rule(lab)?;

        let mut existing_pods = 0;
        for pod_count in [FULL_NODE_PODS, LARGE_NODE_PODS] {
            create_pods(lab, existing_pods..pod_count)?;
            existing_pods = pod_count;

            let readings = measure(harness, lab, window)?;
            result.record(SCENARIO, &label_for(pod_count), &readings);
        }
        Ok(())
    })?;

    let label = label_for(FULL_NODE_PODS);
    for (measure, max_mib) in [(TOTAL_MEMORY, 20.0), (PEAK_MEMORY, 25.0)] {
        let mib = result.median(SCENARIO, &label, measure);
        result.check_target(&format!("{label}: {measure}"), mib, Bound::AtMost(max_mib));
    }
    Ok(result)
}

fn label_for(pod_count: usize) -> String {
    format!("Plimsoll, {pod_count} pods")
}

/// Registers a Ready Node in the examples' pool, as its kubelet would.
fn register_node(lab: &Lab) -> Result<()> {
    let size = json!({"cpu": "2", "memory": "8Gi", "pods": LARGE_NODE_PODS.to_string()});
    let node = ready_node(NODE, &json!({POOL_LABEL: "general"}), &size);
    lab.apply(&node.to_string())?;
    Ok(())
}

fn enable_every_rule(lab: &Lab) -> Result<()> {
    lab.kubectl(&["wait", "--for=condition=Established", "crd", "--all"])?;
    for name in EXAMPLE_POLICIES {
        lab.kubectl(&["apply", "-f", &format!("deploy/examples/{name}.yaml")])?;
    }

    let remaining_rules = json!({
        "spec": {
            "cpu": {"idleClass": true},
            "burst": {"pods": {}},
            "cacheFirst": {},
            "batch": {"starvation": {}},
        },
    });
    lab.kubectl(&[
        "patch",
        "colocationpolicy",
        "general",
        "--type=merge",
        "-p",
        &remaining_rules.to_string(),
    ])?;
    Ok(())
}

/// Creates the Pod objects that have these indices.
fn create_pods(lab: &Lab, indices: Range<usize>) -> Result<()> {
    let pods: Vec<Value> = indices.map(pod_manifest).collect();
    let list = json!({"apiVersion": "v1", "kind": "List", "items": pods});

    lab.command("kubectl")
        .args(["create", "-f", "-"])
        .read_with(&list.to_string())?;
    Ok(())
}

/// Returns a pod on the lab's node. Each is a workload of its own, and every third is best-effort.
fn pod_manifest(index: usize) -> Value {
    let name = format!("p{index}");
    let is_best_effort = index % 3 == 2;
    let requests = if is_best_effort {
        json!({})
    } else {
        json!({"cpu": "1m", "memory": "1Mi"})
    };
    let env: Vec<Value> = (0..20)
        .map(|number| json!({"name": format!("SETTING_{number}"), "value": "a".repeat(40)}))
        .collect();

    json!({
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {"name": name, "namespace": "default", "labels": {"app": name}},
        "spec": {
            "nodeName": NODE,
            "containers": [{
                "name": "main",
                "image": "none",
                "env": env,
                "resources": {"requests": requests},
            }],
        },
    })
}

/// Runs the agent and the burst guard over the pods that exist, and measures them.
fn measure(harness: &Harness, lab: &Lab, window: Duration) -> Result<Vec<Reading>> {
    let tree = Tree::create("bench")?;
    let state_dir = tempfile::tempdir()?;

    let pod_list = lab.kubectl(&["get", "pods", "-n", "default", "-o", "json"])?;
    let pod_list: Value = serde_json::from_str(&pod_list)?;
    let pods = pod_list["items"].as_array().context("no pods")?;
    let _loads = create_cgroups_and_loads(&tree, pods)?;
    write_history(state_dir.path(), pods)?;

    let start = |args: &[&str]| start_plimsoll(harness, lab, &tree, state_dir.path(), args);
    let agent = start(&[
        "agent",
        "--node-name",
        NODE,
        "--namespace",
        "plimsoll-system",
        "--no-evictions",
    ])?;
    let burst_guard = start(&["burst-guard"])?;
    let _timing = ebpf_stats::enable_timing()?;

    let warm_up = window / 2;
    harness.sleep(warm_up)?;
    let cores = harness.rate(window, || {
        let process_seconds = process_cpu_seconds(agent.pid())?;
        let ebpf_seconds = ProgramTotals::read(agent.pid(), "plimsoll")?.seconds;
        Ok(process_seconds + ebpf_seconds)
    })?;
    let memory = Footprint::read(agent.pid())?;

    ensure!(
        agent_is_working(lab, &tree)?,
        "the agent is not at work: {}",
        String::from_utf8_lossy(&files::read(&state_dir.path().join(LOG_FILE))?)
    );

    let guard_memory = Footprint::read(burst_guard.pid())?;
    Ok(vec![
        (TOTAL_MEMORY, memory.total()),
        (PEAK_MEMORY, memory.peak_total()),
        ("of that private", memory.private),
        ("the burst guard's private", guard_memory.private),
        ("millicores", cores * 1e3),
    ])
}

/// Gives each Pod object its cgroups, and starts a load in the first few.
fn create_cgroups_and_loads(tree: &Tree, pods: &[Value]) -> Result<Vec<RunningLoad>> {
    let mut loads = Vec::new();

    for (index, object) in pods.iter().enumerate() {
        let uid = object["metadata"]["uid"].as_str().context("no UID")?;
        let qos = if object["status"]["qosClass"] == "BestEffort" {
            Qos::BestEffort
        } else {
            Qos::Burstable
        };
        let pod = tree.add_pod_with_uid(uid.to_owned(), qos, 0)?;
        pod.add_sandbox()?;

        if index < BUSY_PODS {
            let per_second = Some(SWITCHES_PER_BUSY_POD);
            loads.push(pod.spawn(Load::Switch { per_second })?);
        }
    }
    Ok(loads)
}

/// Writes a `history.json` in which the pods have a constant use, for today and the week before.
fn write_history(state_dir: &Path, pods: &[Value]) -> Result<()> {
    let today = SystemTime::UNIX_EPOCH.elapsed()?.as_secs() / SECONDS_PER_DAY;
    let mut samples_by_day = Map::new();
    for day in today - 7..=today {
        // A stored sample is one more than the millicores or MiB.
        samples_by_day.insert(day.to_string(), json!(vec![2; SAMPLES_PER_DAY]));
    }

    let mut entries = Vec::new();
    for pod in pods.iter().take(MAX_WORKLOADS) {
        let name = &pod["metadata"]["name"];
        let workload = json!({"namespace": "default", "kind": "Pod", "name": name});
        let usage = json!({"cpu": samples_by_day, "memory": samples_by_day});
        entries.push(json!([workload, usage]));
    }

    let history = json!({"version": 1, "state": entries});
    files::write(&state_dir.join("history.json"), history.to_string())
}

/// Tells whether the agent has matched pods with their history, and has set the idle class.
fn agent_is_working(lab: &Lab, tree: &Tree) -> Result<bool> {
    let status = lab
        .command("curl")
        .args(["-s", "http://127.0.0.1:9780/status"])
        .read()?;
    let status: Value = serde_json::from_str(&status)?;

    let known_pods = &status["amplification"]["predicted"]["cpu"]["knownPods"];
    let has_history = known_pods.as_u64().is_some_and(|count| count > 0);
    Ok(has_history && tree.pods_are_idle()?)
}

/// Starts a subcommand of `plimsoll`, which gets SIGTERM if this process dies.
fn start_plimsoll(
    harness: &Harness,
    lab: &Lab,
    tree: &Tree,
    state_dir: &Path,
    args: &[&str],
) -> Result<KillOnDrop> {
    let log_path = state_dir.join(LOG_FILE);
    let log = File::options().create(true).append(true).open(log_path)?;

    let child = lab
        .command(sibling_binary("plimsoll-load")?)
        .args(["tether", "--"])
        .arg(&harness.agent_binary)
        .args(args)
        .args(["--kubepods", tree.name()])
        .arg("--state-dir")
        .arg(state_dir)
        .stderr(log)
        .spawn()?;
    Ok(KillOnDrop(child))
}

/// A child process that is killed when this is dropped.
struct KillOnDrop(Child);

impl KillOnDrop {
    fn pid(&self) -> u32 {
        self.0.id()
    }
}

impl Drop for KillOnDrop {
    fn drop(&mut self) {
        if self.0.kill().is_ok() {
            let _ = self.0.wait();
        }
    }
}
