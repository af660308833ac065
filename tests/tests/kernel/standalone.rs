//! The standalone agent, as a process, over real cgroups and real loads.

use std::fs;
use std::path::Path;
use std::process::Command;
use std::time::SystemTime;

use anyhow::{Result, ensure};
use plimsoll_rig::{Agent, Load, Qos, Tree, machine_cores, sibling_binary};

use crate::node::{Node, policy};

const VOLCANO: &str = r#"apiVersion: v1
kind: ConfigMap
metadata: {name: volcano-agent-configuration, namespace: kube-system}
data:
  colocation-config: |
    {"globalConfig": {},
     "nodesConfig": [{"selector": {}, "cpuThrottlingConfig": {
       "enable": true, "cpuThrottlingThreshold": 60,
       "cpuJitterLimitPercent": 1, "cpuRecoverLimitPercent": 10}}]}
"#;

fn most_of_the_machine() -> Result<f64> {
    Ok(machine_cores()? as f64 * 0.6)
}

fn quota_follows_online_load(sensor: &str) -> Result<()> {
    let node = Node::start(&policy(80), &["--sensor", sensor])?;
    let pod = node.tree.add_pod(Qos::Burstable)?;
    let mut online = pod.spawn(Load::cores(0.0))?;
    node.until_quota_is(80.0)?;

    online.set_cores(most_of_the_machine()?)?;
    node.until_quota_is_cut()?;
    node.until_metric_exceeds("plimsoll_cpu_usage_cores", &[("class", "online")], 0.1)?;
    node.until_metric_exceeds("plimsoll_pod_cpu_seconds_total", &[("uid", pod.uid())], 0.1)?;
    assert_eq!(
        node.metric("plimsoll_sensor_ebpf", &[])?,
        Some(f64::from(sensor == "ebpf"))
    );

    online.set_cores(0.0)?;
    node.until_quota_is(80.0)
}

#[test]
#[ignore = "needs root"]
fn the_quota_follows_online_load_by_ebpf() -> Result<()> {
    quota_follows_online_load("ebpf")
}

#[test]
#[ignore = "needs root"]
fn the_quota_follows_online_load_by_files() -> Result<()> {
    quota_follows_online_load("files")
}

#[test]
#[ignore = "needs root"]
fn best_effort_use_does_not_count_against_itself() -> Result<()> {
    let node = Node::start(&policy(40), &[])?;
    node.until_quota_is(40.0)?;
    let _hog = node
        .tree
        .add_pod(Qos::BestEffort)?
        .spawn(Load::Spin { threads: 2 })?;
    node.until_metric_exceeds("plimsoll_cpu_usage_cores", &[("class", "besteffort")], 0.0)?;
    node.stays("a quota of 40%", || node.quota_is(40.0))
}

#[test]
#[ignore = "needs root"]
fn an_edit_takes_effect_and_a_broken_edit_changes_nothing() -> Result<()> {
    let node = Node::start(&policy(80), &[])?;
    node.until_quota_is(80.0)?;
    node.agent.set_policy(&policy(40))?;
    node.until_quota_is(40.0)?;

    let misspelt = policy(40).replace("ColocationPolicy", "CollocationPolicy");
    for broken in [
        policy(400),
        "spec: [unclosed".into(),
        misspelt,
        String::new(),
    ] {
        node.agent.set_policy(&broken)?;
        node.until_metric_exceeds("plimsoll_policy_errors", &[], 0.0)?;
        node.stays("the last good quota", || {
            Ok(node.quota_is(40.0)? && node.metric("plimsoll_policy_errors", &[])? > Some(0.0))
        })?;
    }

    node.agent.set_policy(&policy(30))?;
    node.until_quota_is(30.0)?;
    node.until("no errors", || {
        Ok(node.metric("plimsoll_policy_errors", &[])? == Some(0.0))
    })
}

#[test]
#[ignore = "needs root"]
fn a_broken_policy_at_start_exits_1_and_names_the_file() -> Result<()> {
    let tree = Tree::create("standalone")?;
    let error = Agent::start(&tree, &policy(400), &[])
        .unwrap_err()
        .to_string();
    assert!(
        error.contains("exit status: 1") && error.contains("policy.yaml"),
        "{error}"
    );
    assert_eq!(tree.quota()?, None);
    Ok(())
}

#[test]
#[ignore = "needs root"]
fn volcanos_config_map_sets_the_quota() -> Result<()> {
    Node::start(VOLCANO, &[])?.until_quota_is(60.0)
}

#[test]
#[ignore = "needs root"]
fn a_memory_rule_locks_all_code_and_no_unused_stack() -> Result<()> {
    const RULE: &str = "apiVersion: config.katalyst.kubewharf.io/v1alpha1
kind: AdminQoSConfiguration
metadata: {name: all, namespace: katalyst-system}
spec: {config: {evictionConfig: {memoryPressureEvictionConfig: {evictionWorkloadScope: all}}}}
";
    let node = Node::start(RULE, &[])?;
    // For each mapping with these flags, whether all of it is in memory.
    let whole = |flags: [&str; 2]| -> Result<Vec<bool>> {
        let maps = fs::read_to_string(format!("/proc/{}/smaps", node.agent.pid()))?;
        let field = |name: &'static str| maps.lines().filter_map(move |it| it.strip_prefix(name));
        let all = field("VmFlags:").zip(field("Size:").zip(field("Rss:")));
        let chosen = all.filter(|(set, _)| flags.iter().all(|flag| set.contains(flag)));
        Ok(chosen
            .map(|(_, (size, resident))| size.trim() == resident.trim())
            .collect())
    };
    node.until("all code to be locked", || {
        Ok(whole([" ex ", " lo "]).is_ok_and(|code| !code.is_empty() && !code.contains(&false)))
    })?;
    ensure!(
        whole([" wr ", " lo "])?.contains(&false),
        "the stacks are locked whole"
    );
    Ok(())
}

fn writes_nothing(policy: &str, args: &[&str]) -> Result<()> {
    let node = Node::start(policy, args)?;
    let _online = node.tree.add_pod(Qos::Burstable)?.spawn(Load::cores(0.5))?;
    node.stays("no quota and no idle class", || node.untouched())?;
    // It was watching all along.
    node.until_metric_exceeds("plimsoll_cpu_usage_cores", &[("class", "online")], 0.0)
}

#[test]
#[ignore = "needs root"]
fn no_policy_writes_nothing() -> Result<()> {
    writes_nothing("# No objects.\n", &[])
}

#[test]
#[ignore = "needs root"]
fn a_dry_run_writes_nothing() -> Result<()> {
    writes_nothing(&policy(80), &["--dry-run"])
}

#[test]
#[ignore = "needs root"]
fn an_observing_policy_writes_nothing() -> Result<()> {
    let observing = r#"name: test, annotations: {plimsoll.dev/observe: "true"}"#;
    writes_nothing(&policy(80).replace("name: test", observing), &[])
}

#[test]
#[ignore = "needs root"]
fn a_quota_and_idle_class_that_were_reset_are_repaired() -> Result<()> {
    let node = Node::start(&policy(80), &[])?;
    let in_force = || Ok(node.quota_is(80.0)? && node.tree.is_idle()?);
    node.until("the quota and the idle class", in_force)?;
    node.tree.set_idle(false)?;
    node.tree.set_quota(None)?;
    node.until("their repair", in_force)
}

#[test]
#[ignore = "needs root"]
fn sigterm_lifts_the_quota_and_the_idle_class() -> Result<()> {
    let mut node = Node::start(&policy(80), &[])?;
    node.until_quota_is(80.0)?;
    node.until("the idle class", || node.tree.is_idle())?;
    assert_eq!(node.agent.stop()?.code(), Some(0), "{}", node.state());
    assert!(node.untouched()?, "{}", node.state());
    Ok(())
}

/// Cgroup v1 refuses a quota that is below a descendant's.
#[test]
#[ignore = "needs root"]
fn a_child_with_a_higher_limit_does_not_stop_the_cut() -> Result<()> {
    let tree = Tree::create("standalone")?;
    tree.add_pod(Qos::BestEffort)?
        .set_limit(Some(machine_cores()? as u64 * 700))?;
    let node = Node::over(tree, &policy(80), &[])?;
    node.until_quota_is(80.0)?;
    node.agent.set_policy(&policy(30))?;
    node.until_quota_is(30.0)
}

/// A cgroup's CPU settings, with times that also betray a write of the same value.
fn settings(dir: &Path) -> Result<Vec<(&'static str, String, SystemTime)>> {
    [
        "cpu.cfs_period_us",
        "cpu.cfs_quota_us",
        "cpu.idle",
        "cpu.max",
        "cpu.shares",
        "cpu.weight",
    ]
    .into_iter()
    .map(|name| (name, dir.join(name)))
    .filter(|(_, path)| path.exists())
    .map(|(name, path)| {
        Ok((
            name,
            fs::read_to_string(&path)?,
            path.metadata()?.modified()?,
        ))
    })
    .collect()
}

#[test]
#[ignore = "needs root"]
fn online_cgroups_are_never_written() -> Result<()> {
    let tree = Tree::create_high_priority("standalone")?;
    let (guaranteed, burstable) = (
        tree.add_pod(Qos::Guaranteed)?,
        tree.add_pod(Qos::Burstable)?,
    );
    guaranteed.set_limit(Some(1000))?;
    let mut dirs = vec![tree.cpu_dir().to_owned(), tree.cpu_dir().join("burstable")];
    for pod in [&guaranteed, &burstable] {
        dirs.extend([pod.cpu_dir(), pod.container_dir()].map(Path::to_owned));
    }
    let all_settings = || {
        dirs.iter()
            .map(|dir| settings(dir))
            .collect::<Result<Vec<_>>>()
    };
    let before = all_settings()?;

    let mut node = Node::over(tree, &policy(80), &[])?;
    node.until_quota_is(80.0)?;
    let _online = burstable.spawn(Load::cores(most_of_the_machine()?))?;
    node.until_quota_is_cut()?;
    assert_eq!(all_settings()?, before);
    node.agent.stop()?;
    assert_eq!(all_settings()?, before);
    Ok(())
}

#[test]
#[ignore = "needs root"]
fn only_its_own_endpoints_answer() -> Result<()> {
    let node = Node::start(&policy(80), &[])?;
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

#[test]
#[ignore = "needs root"]
fn without_an_idle_root_the_default_acts_only_while_online_pods_wait() -> Result<()> {
    let empty = "{apiVersion: plimsoll.dev/v1alpha1, kind: ColocationPolicy, metadata: {name: a}}";
    let node = Node::start(empty, &["--idle-level", "pod"])?;
    let (online, offline) = (
        node.tree.add_pod(Qos::Burstable)?,
        node.tree.add_pod(Qos::BestEffort)?,
    );
    // The guard caps only best-effort pods that get some CPU, which a busy host would deny them.
    node.tree.set_best_effort_request(1000)?;
    let _batch = offline.spawn(Load::Spin {
        threads: machine_cores()?,
    })?;
    let acts = || anyhow::Ok([node.tree.quota()?.is_some(), offline.is_idle()?]);
    node.stays("no quota and no idle class", || Ok(acts()? == [false; 2]))?;
    // On one CPU: the guard leaves best-effort pods alone once they get next to nothing.
    let crowd = online.spawn_pinned(0, Load::Spin { threads: 8 })?;
    node.until("the guard's cap and the idle class", || {
        Ok(acts()? == [true; 2])
    })?;
    drop(crowd);
    node.until("both to go", || Ok(acts()? == [false; 2]))
}

#[test]
#[ignore = "needs root"]
fn pods_that_come_and_go_leave_no_series_and_no_descriptors() -> Result<()> {
    let node = Node::start(&policy(80), &["--idle-level", "pod"])?;
    let series = || {
        Ok::<_, anyhow::Error>(
            node.agent
                .metrics()?
                .text()
                .matches("\nplimsoll_pod_cpu")
                .count(),
        )
    };
    let descriptors =
        || Ok::<_, anyhow::Error>(fs::read_dir(format!("/proc/{}/fd", node.agent.pid()))?.count());
    node.until_quota_is(80.0)?;
    let before = descriptors()?;
    let pods: Vec<_> = (0..200)
        .map(|_| node.tree.add_pod(Qos::BestEffort))
        .collect::<Result<_>>()?;
    node.until("their series and idle class", || {
        Ok(series()? == 201 && pods[199].is_idle()?)
    })?;
    pods.into_iter()
        .try_for_each(|pod| node.tree.remove_pod(pod))?;
    node.until("all of it to go", || {
        Ok(series()? == 1 && descriptors()? <= before)
    })
}

#[test]
#[ignore = "needs root"]
fn a_local_release_cleans_up_after_a_killed_agent_and_not_beside_a_live_one() -> Result<()> {
    let mut node = Node::start(&policy(80), &[])?;
    let (tree, state) = (node.tree.name().to_owned(), node.agent.state_dir());
    let local = |command| {
        let mut local = Command::new(sibling_binary("plimsoll")?);
        local
            .args([command, "--local", "--kubepods", &tree, "--state-dir"])
            .arg(&state);
        anyhow::Ok(local.output()?)
    };
    node.until("a quota, the idle class and a state file", || {
        Ok(node.tree.quota()?.is_some()
            && node.tree.is_idle()?
            && state.join("state.json").exists())
    })?;
    ensure!(String::from_utf8(local("release")?.stderr)?.contains("stop it first"));

    node.agent.kill()?;
    fs::write(state.join("theirs"), "")?;
    for command in ["doctor", "release"] {
        let output = local(command)?;
        ensure!(output.status.success(), "{output:?}");
        ensure!(node.untouched()? == (command == "release"));
    }
    ensure!(fs::read_dir(&state)?.count() == 1 && state.join("theirs").exists());
    Ok(())
}
