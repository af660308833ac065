//! Tests of the long time slice that the agent gives to best-effort threads.
//!
//! A thread's scheduling is read from `/proc`, so the tests share no code with the agent. They need
//! Linux 6.12 or later.

use std::{
    fs::{self, Permissions},
    os::unix::fs::PermissionsExt,
    sync::Arc,
    time::Duration,
};

use anyhow::{Context, Result, ensure};
use plimsoll_core::{
    decide::{LongSliceSupport, PodClass, PodList},
    model::Pod,
};
use plimsoll_node::{
    enforce::Enforcer,
    sense::{Sensor, SensorSource},
};
use plimsoll_rig::{
    Agent, Load, Qos, RunningLoad, Tree, colocation_policy, sibling_binary, wait_until,
};
use serde_json::{Value, json};

use crate::{
    cgroups::{BATCH, NOW, open_as_kubepods},
    policies::observing,
    standalone::run_local,
    test_node::TestNode,
};

const SCHED_NORMAL: i64 = 0;
const SCHED_BATCH: i64 = 3;
const SCHED_IDLE: i64 = 5;
/// The kernel's default slice is at most this long.
const MAX_DEFAULT_SLICE_NS: i64 = 3_000_000;
/// The kernel's priority of a thread with a nice value of 0.
const DEFAULT_PRIORITY: i64 = 120;

/// One thread's fields in `/proc/PID/task/TID/sched`.
#[derive(Debug)]
struct Scheduling {
    policy: i64,
    priority: i64,
    /// The kernel shows no slice for a thread with `SCHED_IDLE`.
    slice_ns: Option<i64>,
}

impl Scheduling {
    fn parse(text: &str) -> Result<Self> {
        let field = |name: &str| -> Result<i64> {
            let mut fields = text.lines().filter_map(|line| line.split_once(':'));
            let (_, value) = fields
                .find(|(key, _)| key.trim() == name)
                .with_context(|| format!("no {name} in {text}"))?;
            Ok(value.trim().parse()?)
        };
        Ok(Self {
            policy: field("policy")?,
            priority: field("prio")?,
            slice_ns: field("se.slice").ok(),
        })
    }

    fn has_long_slice(&self) -> bool {
        self.policy == SCHED_BATCH && self.slice_ns > Some(MAX_DEFAULT_SLICE_NS)
    }

    fn is_default(&self) -> bool {
        self.policy == SCHED_NORMAL && self.slice_ns <= Some(MAX_DEFAULT_SLICE_NS)
    }
}

fn threads_of(load: &RunningLoad) -> Result<Vec<Scheduling>> {
    let mut threads = Vec::new();
    for thread in fs::read_dir(format!("/proc/{}/task", load.pid()))? {
        let text = fs::read_to_string(thread?.path().join("sched"))?;
        threads.push(Scheduling::parse(&text)?);
    }
    Ok(threads)
}

fn all_threads(load: &RunningLoad, matches: fn(&Scheduling) -> bool) -> Result<bool> {
    Ok(threads_of(load)?.iter().all(matches))
}

fn defaults() -> String {
    colocation_policy(&json!({"cpu": {"latencyGuard": {"enabled": false}}}))
}

/// Returns a busy program of one thread, which the `wrapper` command starts.
fn busy_program(wrapper: &[&str]) -> Load {
    let argv = wrapper.iter().chain(&["sh", "-c", "while :; do :; done"]);
    Load::Program(argv.map(ToString::to_string).collect())
}

/// Starts an agent beside a best-effort pod whose threads never run, and waits for their slice.
fn start_beside_dormant_threads() -> Result<(TestNode, RunningLoad)> {
    let tree = Tree::create_high_priority("slice")?;
    let load = tree
        .add_pod(Qos::BestEffort)?
        .spawn(Load::Dormant { threads: 20 })?;

    let node = TestNode::start_over(tree, &defaults(), &["--idle-level", "pod"])?;
    node.until("the long slice", || {
        all_threads(&load, Scheduling::has_long_slice)
    })?;
    Ok((node, load))
}

#[test]
#[ignore = "needs root"]
fn threads_that_join_a_known_pod_get_the_slice_unless_they_are_online_or_have_a_policy()
-> Result<()> {
    let tree = Tree::create_high_priority("slice")?;
    let best_effort = tree.add_pod(Qos::BestEffort)?;
    let first = best_effort.spawn(busy_program(&[]))?;
    let online = tree.add_pod(Qos::Burstable)?.spawn(Load::cores(0.1))?;
    let node = TestNode::start_over(tree, &defaults(), &["--idle-level", "pod"])?;
    node.until("the long slice", || {
        all_threads(&first, Scheduling::has_long_slice)
    })?;
    drop(first);

    // These come as an `exec` session does, with no new cgroup to tell of them.
    let own_policy = best_effort.spawn(busy_program(&["chrt", "--idle", "0"]))?;
    let niced = best_effort.spawn(busy_program(&["nice", "-n", "17"]))?;
    let expected_priority =
        DEFAULT_PRIORITY + i64::from(rustix::process::getpriority_process(None)?) + 17;
    node.until("the slice beside the nice value", || {
        let threads = threads_of(&niced)?;
        Ok(threads[0].has_long_slice() && threads[0].priority == expected_priority)
    })?;

    node.stays("the others to be left alone", || {
        let keeps_policy = threads_of(&own_policy)?[0].policy == SCHED_IDLE;
        Ok(keeps_policy && all_threads(&online, Scheduling::is_default)?)
    })?;

    // With the slice, a policy of defaults has a budget although the root is not idle.
    ensure!(
        node.has_quota()? && !best_effort.is_idle()?,
        "{}",
        node.diagnostics()
    );
    Ok(())
}

#[test]
#[ignore = "needs root"]
fn the_slice_goes_with_its_setting_with_the_policy_and_on_sigterm() -> Result<()> {
    let (mut node, load) = start_beside_dormant_threads()?;

    let turned_off = colocation_policy(&json!({"cpu": {"longSlice": false}}));
    for policy in [turned_off, observing()] {
        node.agent.set_policy(&policy)?;
        node.until("the default slice", || {
            all_threads(&load, Scheduling::is_default)
        })?;

        node.agent.set_policy(&defaults())?;
        node.until("the long slice", || {
            all_threads(&load, Scheduling::has_long_slice)
        })?;
    }

    node.agent.stop_cleanly()?;
    ensure!(all_threads(&load, Scheduling::is_default)?);
    Ok(())
}

#[test]
#[ignore = "needs root"]
fn a_release_takes_a_killed_agents_slice_away_and_leaves_a_threads_own_policy() -> Result<()> {
    let (mut node, load) = start_beside_dormant_threads()?;
    node.agent.kill()?;
    let pod = node.tree.add_pod(Qos::BestEffort)?;
    let own_policy = pod.spawn(busy_program(&["chrt", "--batch", "0"]))?;
    let has_own_policy = || Ok(threads_of(&own_policy)?[0].policy == SCHED_BATCH);
    node.until("its own policy", has_own_policy)?;
    ensure!(all_threads(&load, Scheduling::has_long_slice)?);

    let release = run_local("release", &node.tree, &node.agent.state_dir())?;

    ensure!(release.status.success(), "{release:?}");
    ensure!(all_threads(&load, Scheduling::is_default)? && has_own_policy()?);
    Ok(())
}

#[test]
#[ignore = "needs root"]
fn a_system_pod_keeps_the_default_slice() -> Result<()> {
    let scratch = Tree::create_high_priority("slice")?;
    let system_pod = scratch.add_pod(Qos::BestEffort)?;
    let system_load = system_pod.spawn(busy_program(&[]))?;
    let tenants_pod = scratch.add_pod(Qos::BestEffort)?;

    let tree = open_as_kubepods(&scratch)?;
    let mut sensor = Sensor::open(tree.clone(), SensorSource::Ebpf)?;
    let mut enforcer = Enforcer::new(tree, None)?;
    let support = enforcer.enable_long_slice(sensor.take_unsliced_threads());
    ensure!(support == LongSliceSupport::Supported, "{support:?}");

    let mut pods = sensor.best_effort_pods(&PodList::FromCgroups);
    for (place, pod) in &mut pods {
        *pod = Arc::new(Pod {
            critical: place.uid.0 == system_pod.uid(),
            ..Pod::default()
        });
    }
    let class = PodClass {
        long_slice: true,
        ..BATCH
    };
    enforcer.reconcile_pods(&pods, class, NOW);

    // By the time that a later thread has been reported, the system pod's has been too.
    for _ in 0..2 {
        let tenants_load = tenants_pod.spawn(busy_program(&[]))?;
        wait_until("the tenant's slice", Duration::from_secs(20), || {
            sensor.kernel_events();
            enforcer.slice_reported_threads(sensor.unsliced_report_count());
            all_threads(&tenants_load, Scheduling::has_long_slice)
        })?;
    }
    ensure!(all_threads(&system_load, Scheduling::is_default)?);
    Ok(())
}

#[test]
#[ignore = "needs root"]
fn an_agent_in_a_pid_namespace_says_so_and_has_no_default_budget() -> Result<()> {
    let tree = Tree::create("slice")?;
    let folder = tempfile::tempdir()?;
    let wrapper = folder.path().join("plimsoll");
    let agent = sibling_binary("plimsoll")?;
    let script = format!(
        "#!/bin/sh\nexec unshare --pid --mount-proc --kill-child '{}' \"$@\"\n",
        agent.display()
    );
    fs::write(&wrapper, script)?;
    fs::set_permissions(&wrapper, Permissions::from_mode(0o755))?;

    let args = ["--idle-level", "pod"];
    let agent = Agent::start_binary(&wrapper, &tree, &defaults(), &args)?;

    let status: Value = serde_json::from_str(&agent.get("/status")?.body)?;
    ensure!(status["longSliceSupport"] == "noHostPid", "{status}");
    ensure!(status["omitsDefaultBudget"] == true, "{status}");
    Ok(())
}
