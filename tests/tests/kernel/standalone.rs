//! Tests of the standalone agent as a whole: a process that reads its policy from a file, over real
//! cgroups and real loads.

use std::{
    fs,
    path::{Path, PathBuf},
    process::{Command, Output},
    time::SystemTime,
};

use anyhow::{Context, Result, ensure};
use object::{Object, ObjectSection};
use plimsoll_rig::{Agent, Load, Qos, Tree, colocation_policy, machine_cores, sibling_binary};
use serde_json::json;

use crate::{
    policies::{NO_POLICY, observing, throttling},
    test_node::TestNode,
};

/// Volcano's way to write a threshold of 60%.
const VOLCANO_CONFIG_MAP: &str = r#"apiVersion: v1
kind: ConfigMap
metadata: {name: volcano-agent-configuration, namespace: kube-system}
data:
  colocation-config: |
    {"globalConfig": {},
     "nodesConfig": [{"selector": {}, "cpuThrottlingConfig": {
       "enable": true, "cpuThrottlingThreshold": 60,
       "cpuJitterLimitPercent": 1, "cpuRecoverLimitPercent": 10}}]}
"#;

const MEMORY_EVICTION_POLICY: &str = "apiVersion: config.katalyst.kubewharf.io/v1alpha1
kind: AdminQoSConfiguration
metadata: {name: all, namespace: katalyst-system}
spec: {config: {evictionConfig: {memoryPressureEvictionConfig: {evictionWorkloadScope: all}}}}
";

/// Returns the cores of an online load that must cut the quota: 60% of the machine.
fn heavy_load_cores() -> Result<f64> {
    Ok(machine_cores()? as f64 * 0.6)
}

/// Checks that the quota falls under online load and recovers afterwards, with this `--sensor`.
fn check_quota_follows_online_load(sensor: &str) -> Result<()> {
    let node = TestNode::start(&throttling(80), &["--sensor", sensor])?;
    let pod = node.tree.add_pod(Qos::Burstable)?;
    let mut online_load = pod.spawn(Load::cores(0.0))?;
    node.until_quota_is(80.0)?;

    online_load.set_cores(heavy_load_cores()?)?;
    node.until_quota_is_cut()?;
    node.until_metric_exceeds("plimsoll_cpu_usage_cores", &[("class", "online")], 0.1)?;
    node.until_metric_exceeds("plimsoll_pod_cpu_seconds_total", &[("uid", pod.uid())], 0.1)?;
    let uses_ebpf = f64::from(sensor == "ebpf");
    assert_eq!(node.metric("plimsoll_sensor_ebpf", &[])?, Some(uses_ebpf));

    online_load.set_cores(0.0)?;
    node.until_quota_is(80.0)
}

#[test]
#[ignore = "needs root"]
fn the_quota_follows_online_load_by_ebpf() -> Result<()> {
    check_quota_follows_online_load("ebpf")
}

#[test]
#[ignore = "needs root"]
fn the_quota_follows_online_load_by_files() -> Result<()> {
    check_quota_follows_online_load("files")
}

#[test]
#[ignore = "needs root"]
fn best_effort_use_does_not_count_against_itself() -> Result<()> {
    let node = TestNode::start(&throttling(40), &[])?;
    node.until_quota_is(40.0)?;

    let pod = node.tree.add_pod(Qos::BestEffort)?;
    let _load = pod.spawn(Load::Spin { threads: 2 })?;

    node.until_metric_exceeds("plimsoll_cpu_usage_cores", &[("class", "besteffort")], 0.0)?;
    node.stays("a quota of 40%", || node.quota_is(40.0))
}

#[test]
#[ignore = "needs root"]
fn an_edit_takes_effect_and_a_broken_edit_changes_nothing() -> Result<()> {
    const ERRORS: &str = "plimsoll_policy_errors";
    let node = TestNode::start(&throttling(80), &[])?;
    node.until_quota_is(80.0)?;

    node.agent.set_policy(&throttling(40))?;
    node.until_quota_is(40.0)?;

    let out_of_range = throttling(400);
    let invalid_yaml = "spec: [unclosed";
    let unknown_kind = throttling(40).replace("ColocationPolicy", "CollocationPolicy");
    let empty_file = "";
    for broken in [&out_of_range, invalid_yaml, &unknown_kind, empty_file] {
        node.agent.set_policy(broken)?;

        node.until_metric_exceeds(ERRORS, &[], 0.0)?;
        node.stays("the last good quota", || {
            Ok(node.quota_is(40.0)? && node.metric(ERRORS, &[])? > Some(0.0))
        })?;
    }

    node.agent.set_policy(&throttling(30))?;
    node.until_quota_is(30.0)?;
    node.until("no errors", || Ok(node.metric(ERRORS, &[])? == Some(0.0)))
}

#[test]
#[ignore = "needs root"]
fn a_broken_policy_at_start_exits_1_and_names_the_file() -> Result<()> {
    let tree = Tree::create("standalone")?;

    let outcome = Agent::start(&tree, &throttling(400), &[]);

    let error = outcome.err().context("the agent started")?.to_string();
    assert!(error.contains("exit status: 1"), "{error}");
    assert!(error.contains("policy.yaml"), "{error}");
    assert_eq!(tree.quota()?, None);
    Ok(())
}

#[test]
#[ignore = "needs root"]
fn volcanos_config_map_sets_the_quota() -> Result<()> {
    let node = TestNode::start(VOLCANO_CONFIG_MAP, &[])?;

    node.until_quota_is(60.0)
}

/// A mapping of a process's memory that is locked.
struct LockedMapping {
    is_executable: bool,
    is_writable: bool,
    /// The part of the mapping that is not in memory.
    absent_kib: u64,
}

fn locked_mappings(pid: u32) -> Result<Vec<LockedMapping>> {
    let smaps = fs::read_to_string(format!("/proc/{pid}/smaps"))?;
    let mut mappings = Vec::new();
    let mut size = 0;
    let mut resident = 0;
    let parse_kib = |value: &str| value.trim().trim_end_matches(" kB").parse::<u64>();

    for line in smaps.lines() {
        match line.split_once(':') {
            Some(("Size", value)) => size = parse_kib(value)?,
            Some(("Rss", value)) => resident = parse_kib(value)?,
            // The flags are the last line of each mapping.
            Some(("VmFlags", flags)) if flags.contains(" lo ") => mappings.push(LockedMapping {
                is_executable: flags.contains(" ex "),
                is_writable: flags.contains(" wr "),
                absent_kib: size - resident,
            }),
            _ => {}
        }
    }
    Ok(mappings)
}

/// The size of the binary's section with the code of the commands that an agent never runs.
fn unlocked_code_kib() -> Result<u64> {
    let binary = fs::read(sibling_binary("plimsoll")?)?;
    let elf = object::File::parse(&binary[..])?;
    let section = elf.section_by_name(".unlocked_text");
    Ok(section.context("the binary has no such section")?.size() / 1024)
}

/// An agent that evicts for memory must run while the node thrashes, so its code must not be paged
/// out. Making its threads' stacks or the other commands' code resident too would waste memory.
#[test]
#[ignore = "needs root"]
fn a_memory_rule_locks_the_agents_code_and_nothing_unused() -> Result<()> {
    let node = TestNode::start(MEMORY_EVICTION_POLICY, &[])?;

    let unlocked_kib = unlocked_code_kib()?;

    node.until(
        "all code but that of the other commands to be locked",
        || {
            let mut code = locked_mappings(node.agent.pid()).unwrap_or_default();
            code.retain(|mapping| mapping.is_executable);

            let absent_kib: u64 = code.iter().map(|mapping| mapping.absent_kib).sum();
            Ok((1..=unlocked_kib).contains(&absent_kib))
        },
    )?;

    let has_untouched_data = locked_mappings(node.agent.pid())?
        .iter()
        .any(|mapping| mapping.is_writable && mapping.absent_kib > 0);
    ensure!(has_untouched_data, "the stacks are locked whole");
    Ok(())
}

/// Checks that an agent with this policy and these arguments measures online load, and throttles
/// nothing.
fn check_nothing_is_written(policy: &str, args: &[&str]) -> Result<()> {
    let node = TestNode::start(policy, args)?;

    let pod = node.tree.add_pod(Qos::Burstable)?;
    let _online_load = pod.spawn(Load::cores(0.5))?;

    node.stays("no quota and no idle class", || node.is_unthrottled())?;
    node.until_metric_exceeds("plimsoll_cpu_usage_cores", &[("class", "online")], 0.0)
}

#[test]
#[ignore = "needs root"]
fn no_policy_writes_nothing() -> Result<()> {
    check_nothing_is_written(NO_POLICY, &[])
}

#[test]
#[ignore = "needs root"]
fn a_dry_run_writes_nothing() -> Result<()> {
    check_nothing_is_written(&throttling(80), &["--dry-run"])
}

#[test]
#[ignore = "needs root"]
fn an_observing_policy_writes_nothing() -> Result<()> {
    check_nothing_is_written(&observing(), &[])
}

#[test]
#[ignore = "needs root"]
fn a_quota_and_idle_class_that_were_reset_are_repaired() -> Result<()> {
    let node = TestNode::start(&throttling(80), &[])?;
    let both_are_in_force = || Ok(node.quota_is(80.0)? && node.tree.is_idle()?);
    node.until("the quota and the idle class", both_are_in_force)?;

    node.tree.set_idle(false)?;
    node.tree.set_quota(None)?;

    node.until("their repair", both_are_in_force)
}

#[test]
#[ignore = "needs root"]
fn sigterm_lifts_the_quota_and_the_idle_class() -> Result<()> {
    let mut node = TestNode::start(&throttling(80), &[])?;
    node.until_quota_is(80.0)?;
    node.until("the idle class", || node.tree.is_idle())?;

    node.agent.stop_cleanly()?;

    assert!(node.is_unthrottled()?, "{}", node.diagnostics());
    Ok(())
}

/// Cgroup v1 refuses a quota that is below a descendant's.
#[test]
#[ignore = "needs root"]
fn a_child_with_a_higher_limit_does_not_stop_the_cut() -> Result<()> {
    let tree = Tree::create("standalone")?;
    let pod = tree.add_pod(Qos::BestEffort)?;
    let seventy_percent = machine_cores()? as u64 * 700;
    pod.set_limit(Some(seventy_percent))?;
    let node = TestNode::start_over(tree, &throttling(80), &[])?;
    node.until_quota_is(80.0)?;

    node.agent.set_policy(&throttling(30))?;

    node.until_quota_is(30.0)
}

/// The state of a cgroup's file. The time betrays even a write of the same value.
#[derive(Debug, PartialEq)]
struct FileSnapshot {
    path: PathBuf,
    contents: String,
    modified: SystemTime,
}

/// Reads the CPU settings of these cgroups, on either cgroup version.
fn snapshot_cpu_settings(dirs: &[PathBuf]) -> Result<Vec<FileSnapshot>> {
    const FILES: [&str; 6] = [
        "cpu.cfs_period_us",
        "cpu.cfs_quota_us",
        "cpu.idle",
        "cpu.max",
        "cpu.shares",
        "cpu.weight",
    ];
    let mut snapshots = Vec::new();

    for dir in dirs {
        for name in FILES {
            let path = dir.join(name);
            if path.exists() {
                let contents = fs::read_to_string(&path)?;
                let modified = path.metadata()?.modified()?;
                snapshots.push(FileSnapshot {
                    path,
                    contents,
                    modified,
                });
            }
        }
    }
    Ok(snapshots)
}

#[test]
#[ignore = "needs root"]
fn online_cgroups_are_never_written() -> Result<()> {
    let tree = Tree::create_high_priority("standalone")?;
    let guaranteed = tree.add_pod(Qos::Guaranteed)?;
    let burstable = tree.add_pod(Qos::Burstable)?;
    guaranteed.set_limit(Some(1000))?;

    let mut online_dirs = vec![tree.cpu_dir().to_owned(), tree.cpu_dir().join("burstable")];
    for pod in [&guaranteed, &burstable] {
        online_dirs.push(pod.cpu_dir().to_owned());
        online_dirs.push(pod.container_dir().to_owned());
    }
    let before = snapshot_cpu_settings(&online_dirs)?;

    let mut node = TestNode::start_over(tree, &throttling(80), &[])?;
    node.until_quota_is(80.0)?;
    let _online_load = burstable.spawn(Load::cores(heavy_load_cores()?))?;
    node.until_quota_is_cut()?;
    assert_eq!(snapshot_cpu_settings(&online_dirs)?, before);

    node.agent.stop()?;
    assert_eq!(snapshot_cpu_settings(&online_dirs)?, before);
    Ok(())
}

#[test]
#[ignore = "needs root"]
fn the_agent_answers_only_get_on_its_own_endpoints() -> Result<()> {
    let node = TestNode::start(&throttling(80), &[])?;
    node.until_metric_exceeds("plimsoll_besteffort_quota_cores", &[], 0.0)?;

    for path in ["/healthz", "/readyz", "/metrics"] {
        assert_eq!(node.agent.get(path)?.status, 200, "GET {path}");
        for method in ["POST", "PUT", "DELETE"] {
            assert_eq!(
                node.agent.request(method, path)?.status,
                405,
                "{method} {path}"
            );
        }
    }

    for path in ["/", "/metrics/more", "/policy.yaml"] {
        assert_eq!(node.agent.get(path)?.status, 404, "GET {path}");
    }
    Ok(())
}

/// Unless online pods preempt best-effort work, a standing quota lengthens their tail latency. So the
/// default then leaves it to the latency guard to cap best-effort pods.
#[test]
#[ignore = "needs root"]
fn without_a_slice_or_an_idle_root_the_default_acts_only_while_online_pods_wait() -> Result<()> {
    let policy = colocation_policy(&json!({"cpu": {"longSlice": false}}));
    let node = TestNode::start(&policy, &["--idle-level", "pod"])?;
    let online = node.tree.add_pod(Qos::Burstable)?;
    let best_effort = node.tree.add_pod(Qos::BestEffort)?;
    let is_left_alone = || Ok(!node.has_quota()? && !best_effort.is_idle()?);

    // The guard caps only best-effort pods that get some CPU, which a busy host would deny them.
    node.tree.set_best_effort_request(1000)?;
    let _best_effort_load = best_effort.spawn(Load::Spin {
        threads: machine_cores()?,
    })?;
    node.stays("no quota and no idle class", is_left_alone)?;

    // The online threads crowd onto one CPU, so that best-effort pods still get the others.
    let _online_load = online.spawn_pinned(0, Load::Spin { threads: 8 })?;
    node.until("the guard's cap", || node.has_quota())?;
    let long_waits = "plimsoll_pod_run_queue_long_waits_total";
    node.until_metric_exceeds(long_waits, &[("uid", online.uid())], 10.0)?;

    // They delay only each other, so the cap does not help.
    node.until("the cap to go", is_left_alone)
}

fn count_pod_cpu_series(agent: &Agent) -> Result<usize> {
    Ok(agent
        .metrics()?
        .text()
        .matches("\nplimsoll_pod_cpu")
        .count())
}

fn count_open_descriptors(agent: &Agent) -> Result<usize> {
    Ok(fs::read_dir(format!("/proc/{}/fd", agent.pid()))?.count())
}

#[test]
#[ignore = "needs root"]
fn pods_that_come_and_go_leave_no_series_and_no_descriptors() -> Result<()> {
    const INITIAL_PODS: usize = 1;
    const ADDED_PODS: usize = 200;
    let node = TestNode::start(&throttling(80), &["--idle-level", "pod"])?;
    node.until_quota_is(80.0)?;
    let initial_descriptors = count_open_descriptors(&node.agent)?;

    let mut pods = Vec::new();
    for _ in 0..ADDED_PODS {
        pods.push(node.tree.add_pod(Qos::BestEffort)?);
    }
    node.until("their series and idle class", || {
        let all_have_series = count_pod_cpu_series(&node.agent)? == INITIAL_PODS + ADDED_PODS;
        Ok(all_have_series && pods[ADDED_PODS - 1].is_idle()?)
    })?;

    for pod in pods {
        node.tree.remove_pod(pod)?;
    }
    node.until("all of it to go", || {
        let series_are_gone = count_pod_cpu_series(&node.agent)? == INITIAL_PODS;
        Ok(series_are_gone && count_open_descriptors(&node.agent)? <= initial_descriptors)
    })
}

/// Runs `plimsoll COMMAND --local` on the tree and the state folder.
pub(crate) fn run_local(command: &str, tree: &Tree, state_dir: &Path) -> Result<Output> {
    let output = Command::new(sibling_binary("plimsoll")?)
        .args([command, "--local", "--kubepods", tree.name(), "--state-dir"])
        .arg(state_dir)
        .output()?;
    Ok(output)
}

#[test]
#[ignore = "needs root"]
fn a_local_release_cleans_up_after_a_killed_agent_and_not_beside_a_live_one() -> Result<()> {
    let mut node = TestNode::start(&throttling(80), &[])?;
    let state_dir = node.agent.state_dir();
    node.until("a quota, the idle class and a state file", || {
        Ok(node.has_quota()? && node.tree.is_idle()? && state_dir.join("state.json").exists())
    })?;

    let refused = run_local("release", &node.tree, &state_dir)?;
    ensure!(String::from_utf8(refused.stderr)?.contains("stop it first"));

    node.agent.kill()?;
    let foreign_file = state_dir.join("theirs");
    fs::write(&foreign_file, "")?;

    // `doctor` changes nothing.
    let doctor = run_local("doctor", &node.tree, &state_dir)?;
    ensure!(doctor.status.success(), "{doctor:?}");
    ensure!(!node.is_unthrottled()?);

    // `release` lifts the throttling, and deletes only the agent's own files.
    let release = run_local("release", &node.tree, &state_dir)?;
    ensure!(release.status.success(), "{release:?}");
    ensure!(node.is_unthrottled()?);
    ensure!(fs::read_dir(&state_dir)?.count() == 1);
    ensure!(foreign_file.exists());
    Ok(())
}
