//! `plimsoll why` on real cgroups.

use std::{
    fs,
    process::{Command, Stdio},
    thread,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, anyhow, ensure};
use plimsoll_rig::{Load, Pod, Qos, RunningLoad, Traffic, Tree, sibling_binary};
use serde_json::Value;

use crate::node::{Node, policy};

const SPAN: Duration = Duration::from_secs(4);
const SAMPLE_INTERVAL: Duration = Duration::from_millis(20);
/// How far a trace may be from the kernel's own count.
const TOLERANCE: f64 = 0.1;

/// Under a policy that only observes, so that the loads meet as they would with no agent.
fn observed(tree: Tree) -> Result<Node> {
    let marked = "{name: test, annotations: {plimsoll.dev/observe: 'true'}}";
    Node::over(tree, &policy(80).replace("{name: test}", marked), &[])
}

fn number(answer: &Value, pointer: &str) -> f64 {
    answer
        .pointer(pointer)
        .and_then(Value::as_f64)
        .unwrap_or(0.0)
}

/// One of the kernel's own counters.
type Counter<'a> = &'a dyn Fn() -> Result<Duration>;

/// Traces a pod, and holds the answer against the kernel's counters, whatever else the machine does.
///
/// All its waiting must match the load's `schedstat`. Each of `shares` names a share in the answer,
/// and the counter that this part of the waiting must match.
fn traced(node: &Node, pod: &Pod, load: &RunningLoad, shares: &[(&str, Counter)]) -> Result<Value> {
    let waited = || load.run_queue_delay();
    let mut counters: Vec<Counter> = vec![&waited];
    counters.extend(shares.iter().map(|(_, counter)| counter));

    let mut samples = vec![Vec::new(); counters.len()];
    let answer = thread::scope(|scope| {
        let command = scope.spawn(|| node.agent.why(pod, SPAN));
        loop {
            let is_last = command.is_finished();
            for (counter, samples) in counters.iter().zip(&mut samples) {
                samples.push((Instant::now(), counter()?));
            }
            if is_last {
                return command
                    .join()
                    .map_err(|_| anyhow!("running the command panicked"))?;
            }
            thread::sleep(SAMPLE_INTERVAL);
        }
    })?;

    let span = Duration::from_secs_f64(number(&answer, "/seconds"));
    let total = number(&answer, "/waitSeconds");
    let mut figures = vec![("/waitSeconds", total)];
    figures.extend(
        shares
            .iter()
            .map(|(pointer, _)| (*pointer, total * number(&answer, pointer))),
    );
    for ((name, seconds), samples) in figures.into_iter().zip(&samples) {
        let (least, most) = gain_within(samples, span).context("the command ended too soon")?;
        eprintln!("{name}: {seconds:.3} s, and by the kernel {least:.3} to {most:.3} s");
        ensure!(
            least > 0.0
                && (least * (1.0 - TOLERANCE)..=most * (1.0 + TOLERANCE)).contains(&seconds),
            "{name} comes to {seconds} s, and the kernel counted {least} to {most} s: {answer}"
        );
    }
    Ok(answer)
}

/// The least and the most seconds that a counter gained in any stretch of this length. The trace
/// was one such stretch of the command's run.
fn gain_within(samples: &[(Instant, Duration)], span: Duration) -> Option<(f64, f64)> {
    let gains = samples.iter().filter_map(|(start, before)| {
        let (end, after) = samples.iter().find(|(at, _)| *at >= *start + span)?;
        let rate = after
            .saturating_sub(*before)
            .div_duration_f64(*end - *start);
        Some(rate * span.as_secs_f64())
    });
    gains.clone().reduce(f64::min).zip(gains.reduce(f64::max))
}

/// Whether this agent has a trace's programs loaded. Another on the machine may have its own.
fn is_tracing(node: &Node) -> Result<bool> {
    let listed = Command::new("bpftool")
        .args(["--json", "prog", "list"])
        .output()?
        .stdout;
    let programs: Vec<Value> = serde_json::from_slice(&listed).unwrap_or_default();
    let descriptors = fs::read_dir(format!("/proc/{}/fdinfo", node.agent.pid()))?;
    let held: String = descriptors
        .flatten()
        .filter_map(|entry| fs::read_to_string(entry.path()).ok())
        .collect();
    let is_held = |program: &Value| held.contains(&format!("prog_id:\t{}\n", program["id"]));
    Ok(programs
        .iter()
        .any(|program| program["name"] == "plimsoll_switch" && is_held(program)))
}

/// Asks as the command does. The token tells one user's trace from another's.
fn ask(node: &Node, pod: &Pod, millis: u32, token: u32) -> Result<String> {
    Ok(node
        .agent
        .get(&format!("/why/{}/{millis}/{token}", pod.uid()))?
        .body)
}

#[test]
#[ignore = "needs root"]
fn it_names_the_neighbour_on_the_pods_cpu_and_not_a_busier_one_on_another() -> Result<()> {
    let tree = Tree::create_high_priority("why")?;
    let [pod, guilty, innocent] = [(); 3].map(|()| tree.add_pod(Qos::Burstable));
    let (pod, guilty, innocent) = (pod?, guilty?, innocent?);
    let load = pod.spawn_pinned(0, Load::Spin { threads: 1 })?;
    let _others = [
        guilty.spawn_pinned(0, Load::Spin { threads: 1 })?,
        innocent.spawn_pinned(1, Load::Spin { threads: 4 })?,
    ];
    let node = observed(tree)?;
    // The pod never sleeps, so it waits for as long as the neighbour on its CPU runs.
    let answer = traced(
        &node,
        &pod,
        &load,
        &[("/behind/0/share", &|| guilty.cpu_time())],
    )?;
    ensure!(innocent.cpu_time()? > guilty.cpu_time()?);
    ensure!(answer["behind"][0]["pod"] == guilty.uid(), "{answer}");
    ensure!(!answer["behind"].to_string().contains(innocent.uid()));
    Ok(())
}

#[test]
#[ignore = "needs root"]
fn a_pod_at_its_own_limit_blames_no_neighbour_though_they_run_meanwhile() -> Result<()> {
    let tree = Tree::create_high_priority("why")?;
    let (pod, other) = (
        tree.add_pod_requesting(Qos::Burstable, 20_000)?,
        tree.add_pod(Qos::BestEffort)?,
    );
    pod.set_limit(Some(200))?;
    let (load, _other) = (
        pod.spawn(Load::Spin { threads: 1 })?,
        other.spawn(Load::Spin { threads: 2 })?,
    );
    let node = observed(tree)?;
    let answer = traced(&node, &pod, &load, &[])?;
    // When its period begins, it may really wait a tick for the neighbour.
    ensure!(number(&answer, "/ownLimitShare") >= 0.85 && number(&answer, "/behind/0/share") < 0.1);
    ensure!(answer["advice"].to_string().contains("raise the limit"));
    node.until_metric_exceeds(
        "plimsoll_pod_throttled_seconds_total",
        &[("uid", pod.uid())],
        1.0,
    )
}

#[test]
#[ignore = "needs root"]
fn own_threads_and_the_best_effort_quota_are_told_apart() -> Result<()> {
    let tree = Tree::create_high_priority("why")?;
    let (pod, batch) = (
        tree.add_pod(Qos::Burstable)?,
        tree.add_pod(Qos::BestEffort)?,
    );
    tree.set_quota(Some(100))?;
    tree.set_best_effort_request(1000)?;
    let loads = [
        pod.spawn_pinned(0, Load::Spin { threads: 3 })?,
        batch.spawn_pinned(1, Load::Spin { threads: 1 })?,
    ];
    let node = observed(tree)?;

    // While one of the three threads runs, the other two wait for it.
    let behind_own_threads = || Ok(2 * pod.cpu_time()?);
    let answer = traced(
        &node,
        &pod,
        &loads[0],
        &[("/ownThreadsShare", &behind_own_threads)],
    )?;
    ensure!(number(&answer, "/bestEffortQuotaShare") == 0.0, "{answer}");

    let throttled = || node.tree.throttled_time();
    let answer = traced(
        &node,
        &batch,
        &loads[1],
        &[("/bestEffortQuotaShare", &throttled)],
    )?;
    ensure!(number(&answer, "/ownThreadsShare") + number(&answer, "/ownLimitShare") < 0.01);
    Ok(())
}

#[test]
#[ignore = "needs root"]
fn the_waits_of_a_service_that_sleeps_and_moves_add_up_too() -> Result<()> {
    let tree = Tree::create_high_priority("why")?;
    let (pod, other) = (
        tree.add_pod_requesting(Qos::Burstable, 100)?,
        tree.add_pod_requesting(Qos::Burstable, 1000)?,
    );
    let load = pod.spawn(Load::Online(Traffic::steady(4, 0.3, 30 * SPAN)))?;
    let _other = other.spawn(Load::Spin { threads: 3 })?;
    let answer = traced(&observed(tree)?, &pod, &load, &[])?;
    ensure!(answer["behind"][0]["pod"] == other.uid());
    Ok(())
}

#[test]
#[ignore = "needs root"]
fn one_trace_runs_at_a_time_and_only_while_it_is_asked_for() -> Result<()> {
    let tree = Tree::create_high_priority("why")?;
    let pod = tree.add_pod(Qos::Burstable)?;
    let node = observed(tree)?;
    ensure!(!is_tracing(&node)? && ask(&node, &pod, 60_001, 1)?.contains("60s at most"));
    ensure!(ask(&node, &pod, 60_000, 1)?.contains("tracing"));
    ensure!(ask(&node, &pod, 1000, 2)?.contains("another trace"));
    node.until("the program", || {
        Ok(ask(&node, &pod, 60_000, 1)?.contains("tracing") && is_tracing(&node)?)
    })?;
    node.until("it to go, with nobody asking", || Ok(!is_tracing(&node)?))?;
    node.until("the trace to end", || {
        Ok(ask(&node, &pod, 60_000, 1)?.contains("nobody asked"))
    })?;
    ensure!(
        node.agent.why(&pod, SPAN / 8)?["verdict"]
            .to_string()
            .contains("is not waiting")
    );
    Ok(())
}

#[test]
#[ignore = "needs root"]
fn a_result_outlasts_the_start_of_another_trace() -> Result<()> {
    let tree = Tree::create_high_priority("why")?;
    let pod = tree.add_pod(Qos::Burstable)?;
    let node = observed(tree)?;
    node.until("the first result", || {
        Ok(ask(&node, &pod, 100, 1)?.contains("done"))
    })?;

    ensure!(ask(&node, &pod, 60_000, 2)?.contains("tracing"));
    let first = ask(&node, &pod, 100, 1)?;
    ensure!(first.contains("done"), "{first}");
    Ok(())
}

#[test]
#[ignore = "needs root"]
fn a_pod_that_ends_during_its_trace_gets_no_verdict() -> Result<()> {
    let tree = Tree::create_high_priority("why")?;
    let pod = tree.add_pod(Qos::Burstable)?;
    let _load = pod.spawn(Load::Spin { threads: 1 })?;
    let node = observed(tree)?;
    let outcome = thread::scope(|scope| {
        let command = scope.spawn(|| node.agent.why(&pod, 5 * SPAN));
        node.until("the trace", || is_tracing(&node))?;
        node.tree.remove_pod(pod.clone())?;
        command
            .join()
            .map_err(|_| anyhow!("running the command panicked"))
    })?;
    let error = outcome.err().context("it gave a verdict")?.to_string();
    ensure!(error.contains("the pod has gone"), "{error}");
    Ok(())
}

#[test]
#[ignore = "needs root"]
fn an_agent_that_dies_during_a_trace_or_is_away_is_named() -> Result<()> {
    let tree = Tree::create_high_priority("why")?;
    let pod = tree.add_pod(Qos::Burstable)?;
    let mut node = observed(tree)?;
    let address = node.agent.address().to_string();
    let mut why = Command::new(sibling_binary("plimsoll")?);
    why.args(["why", pod.uid(), "--for=1m", "--address", &address])
        .stderr(Stdio::piped());

    let interrupted = why.spawn()?;
    node.until("the trace", || is_tracing(&node))?;
    node.agent.kill()?;
    for output in [interrupted.wait_with_output()?, why.output()?] {
        let error = String::from_utf8(output.stderr)?;
        ensure!(!output.status.success(), "{error}");
        ensure!(
            error.contains(&format!("no agent answers at {address}")),
            "{error}"
        );
    }
    Ok(())
}
