//! `plimsoll why` on real cgroups.

use std::{
    process::Command,
    thread,
    time::{Duration, Instant},
};

use anyhow::{Result, ensure};
use plimsoll_rig::{Load, Online, Pod, Qos, Running, Tree};
use serde_json::Value;

use crate::node::{Node, policy};

const SPAN: Duration = Duration::from_secs(4);

/// Under a policy that only observes, so that the loads meet as they would with no agent.
fn observed(tree: Tree) -> Result<Node> {
    let marked = "{name: test, annotations: {plimsoll.dev/observe: 'true'}}";
    Node::over(tree, &policy(80).replace("{name: test}", marked), &[])
}

fn number(answer: &Value, pointer: &str) -> f64 {
    answer.pointer(pointer).and_then(Value::as_f64).unwrap_or(0.0)
}

/// The answer, once its total has been held against the kernel's own. Both are rates, since the
/// command also takes time to start.
fn traced(node: &Node, pod: &Pod, load: &Running) -> Result<Value> {
    let (before, start) = (load.waited()?, Instant::now());
    let answer = node.agent.why(pod, SPAN)?;
    let kernels = (load.waited()? - before).div_duration_f64(start.elapsed());
    let ratio = number(&answer, "/waitSeconds") / number(&answer, "/seconds") / kernels;
    eprintln!("{ratio:.3} of schedstat: {answer}");
    ensure!((0.9..=1.1).contains(&ratio), "the total is {ratio} of the kernel's: {answer}");
    Ok(answer)
}

#[test]
#[ignore = "needs root"]
fn it_names_the_neighbour_on_the_pods_cpu_and_not_a_busier_one_on_another() -> Result<()> {
    let tree = Tree::create("why")?;
    let [pod, guilty, innocent] = [(); 3].map(|()| tree.add_pod(Qos::Burstable));
    let (pod, guilty, innocent) = (pod?, guilty?, innocent?);
    let load = pod.spawn_on(0, Load::Spin { threads: 1 })?;
    let _others = [
        guilty.spawn_on(0, Load::Spin { threads: 1 })?,
        innocent.spawn_on(1, Load::Spin { threads: 4 })?,
    ];
    let node = observed(tree)?;
    let answer = traced(&node, &pod, &load)?;
    ensure!(innocent.cpu_time()? > guilty.cpu_time()?);
    ensure!(
        answer["behind"][0]["pod"] == guilty.uid() && number(&answer, "/behind/0/share") >= 0.8
    );
    ensure!(!answer["behind"].to_string().contains(innocent.uid()));
    Ok(())
}

#[test]
#[ignore = "needs root"]
fn a_pod_at_its_own_limit_blames_no_neighbour_though_they_run_meanwhile() -> Result<()> {
    let tree = Tree::create("why")?;
    let (pod, other) =
        (tree.add_pod_requesting(Qos::Burstable, 20_000)?, tree.add_pod(Qos::BestEffort)?);
    pod.set_limit(Some(200))?;
    let (load, _other) =
        (pod.spawn(Load::Spin { threads: 1 })?, other.spawn(Load::Spin { threads: 2 })?);
    let node = observed(tree)?;
    let answer = traced(&node, &pod, &load)?;
    // When its period begins, it may really wait a tick for the neighbour.
    ensure!(number(&answer, "/ownLimitShare") >= 0.85 && number(&answer, "/behind/0/share") < 0.1);
    ensure!(answer["advice"].to_string().contains("raise the limit"));
    node.until_metric_exceeds("plimsoll_pod_throttled_seconds_total", &[("uid", pod.uid())], 1.0)
}

#[test]
#[ignore = "needs root"]
fn own_threads_and_the_best_effort_quota_are_told_apart() -> Result<()> {
    let tree = Tree::create("why")?;
    let (pod, batch) = (tree.add_pod(Qos::Burstable)?, tree.add_pod(Qos::BestEffort)?);
    tree.set_quota(Some(100))?;
    let loads = [
        pod.spawn_on(0, Load::Spin { threads: 3 })?,
        batch.spawn_on(1, Load::Spin { threads: 1 })?,
    ];
    let node = observed(tree)?;
    ensure!(number(&traced(&node, &pod, &loads[0])?, "/ownThreadsShare") > 0.4);
    ensure!(number(&traced(&node, &batch, &loads[1])?, "/bestEffortQuotaShare") > 0.5);
    Ok(())
}

#[test]
#[ignore = "needs root"]
fn the_waits_of_a_service_that_sleeps_and_moves_add_up_too() -> Result<()> {
    let tree = Tree::create("why")?;
    let (pod, other) = (
        tree.add_pod_requesting(Qos::Burstable, 100)?,
        tree.add_pod_requesting(Qos::Burstable, 1000)?,
    );
    let load = pod.spawn(Load::Online(Online::steady(4, 0.3, 10 * SPAN)))?;
    let _other = other.spawn(Load::Spin { threads: 3 })?;
    let answer = traced(&observed(tree)?, &pod, &load)?;
    ensure!(answer["behind"][0]["pod"] == other.uid());
    Ok(())
}

#[test]
#[ignore = "needs root"]
fn one_trace_runs_at_a_time_and_only_while_it_is_asked_for() -> Result<()> {
    let tree = Tree::create("why")?;
    let pod = tree.add_pod(Qos::Burstable)?;
    let node = observed(tree)?;
    let is_attached = || {
        let listed = Command::new("bpftool").args(["prog", "list"]).output()?.stdout;
        anyhow::Ok(String::from_utf8(listed)?.contains("plimsoll_switch"))
    };
    let ask = |millis: u32, token: u32| {
        anyhow::Ok(node.agent.get(&format!("/why/{}/{millis}/{token}", pod.uid()))?.body)
    };
    ensure!(!is_attached()? && ask(60_001, 1)?.contains("60s at most"));
    ensure!(ask(60_000, 1)?.contains("tracing") && ask(1000, 2)?.contains("another trace"));
    node.until("the program", is_attached)?;
    node.until("it to go, with nobody asking", || Ok(!is_attached()?))?;
    thread::sleep(Duration::from_millis(200));
    ensure!(node.agent.why(&pod, SPAN / 8)?["verdict"].to_string().contains("is not waiting"));
    Ok(())
}
