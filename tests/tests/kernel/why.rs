//! Tests of `plimsoll why`, which traces a pod for a while and says what it waited for a CPU
//! behind: a neighbour, its own threads, its own limit, or the best-effort quota.

use std::{
    fs,
    process::{Command, Stdio},
    thread::{self, ScopedJoinHandle},
    time::{Duration, Instant},
};

use anyhow::{Context, Result, anyhow, ensure};
use plimsoll_rig::{Load, Pod, Qos, RunningLoad, Traffic, Tree, sibling_binary};
use serde_json::Value;

use crate::{policies::observing, test_node::TestNode};

const TRACE_DURATION: Duration = Duration::from_secs(4);
const SAMPLE_INTERVAL: Duration = Duration::from_millis(20);

/// The fraction by which a trace may differ from the kernel's own count.
const TOLERANCE: f64 = 0.1;

/// The longest trace that an agent accepts.
const LONGEST_TRACE_MILLIS: u32 = 60_000;

/// Tokens by which the agent tells one user's trace from another's.
const FIRST_USER: u32 = 1;
const SECOND_USER: u32 = 2;

/// Starts an agent that only observes, so that the loads meet as they would with no agent.
fn start_observer(tree: Tree) -> Result<TestNode> {
    TestNode::start_over(tree, &observing(), &[])
}

/// Returns the number at this JSON pointer in the command's answer, or zero if there is none.
fn number(answer: &Value, pointer: &str) -> f64 {
    answer
        .pointer(pointer)
        .and_then(Value::as_f64)
        .unwrap_or(0.0)
}

fn join<T>(command: ScopedJoinHandle<'_, Result<T>>) -> Result<T> {
    command
        .join()
        .map_err(|_| anyhow!("running the command panicked"))?
}

/// A counter of the kernel's own, sampled while a trace runs.
struct KernelCounter<'a> {
    read: &'a dyn Fn() -> Result<Duration>,
    samples: Vec<CounterSample>,
}

struct CounterSample {
    at: Instant,
    value: Duration,
}

impl<'a> KernelCounter<'a> {
    fn new(read: &'a dyn Fn() -> Result<Duration>) -> Self {
        Self {
            read,
            samples: Vec::new(),
        }
    }

    fn sample(&mut self) -> Result<()> {
        let at = Instant::now();
        let value = (self.read)()?;
        self.samples.push(CounterSample { at, value });
        Ok(())
    }

    /// Returns the seconds that the counter gained in each stretch of this length.
    fn gains(&self, window: Duration) -> Vec<f64> {
        let mut gains = Vec::new();

        for first in &self.samples {
            let Some(last) = self
                .samples
                .iter()
                .find(|sample| sample.at >= first.at + window)
            else {
                break;
            };

            // The two samples are a little more than `window` apart, so the gain is scaled down.
            let rate = last
                .value
                .saturating_sub(first.value)
                .div_duration_f64(last.at - first.at);
            gains.push(rate * window.as_secs_f64());
        }
        gains
    }

    /// Checks that the `seconds` which the answer gives for `name` agree with this counter.
    ///
    /// The trace covers an unknown stretch of the command's run. So the seconds must lie between
    /// the least and the most that the counter gained in any stretch of that length.
    fn check(&self, name: &str, seconds: f64, answer: &Value) -> Result<()> {
        let gains = self.gains(Duration::from_secs_f64(number(answer, "/seconds")));
        ensure!(!gains.is_empty(), "the command ended too soon");
        let least = gains.iter().copied().fold(f64::INFINITY, f64::min);
        let most = gains.iter().copied().fold(f64::NEG_INFINITY, f64::max);
        eprintln!("{name}: {seconds:.3} s, and by the kernel {least:.3} to {most:.3} s");

        let accepted = least * (1.0 - TOLERANCE)..=most * (1.0 + TOLERANCE);
        ensure!(
            least > 0.0 && accepted.contains(&seconds),
            "{name} comes to {seconds} s, and the kernel counted {least} to {most} s: {answer}"
        );
        Ok(())
    }
}

/// A share of the waiting in the command's answer, and the kernel's counter that it must match.
struct ExpectedShare<'a> {
    /// The JSON pointer to the share.
    pointer: &'a str,
    counter: KernelCounter<'a>,
}

impl<'a> ExpectedShare<'a> {
    fn new(pointer: &'a str, read_counter: &'a dyn Fn() -> Result<Duration>) -> Self {
        Self {
            pointer,
            counter: KernelCounter::new(read_counter),
        }
    }
}

/// Traces `pod`, in which `load` runs, and returns the command's answer.
///
/// The total wait must match the load's `schedstat`, and `share` its own counter. Comparing with
/// the kernel, and not with fixed numbers, makes this hold whatever else the machine does.
fn trace_and_verify(
    node: &TestNode,
    pod: &Pod,
    load: &RunningLoad,
    mut share: Option<ExpectedShare>,
) -> Result<Value> {
    let read_run_queue_delay = || load.run_queue_delay();
    let mut run_queue_delay = KernelCounter::new(&read_run_queue_delay);

    let answer = thread::scope(|scope| {
        let command = scope.spawn(|| node.agent.why(pod, TRACE_DURATION));
        loop {
            // This is read first, so that the last samples come after the command's end.
            let has_finished = command.is_finished();

            run_queue_delay.sample()?;
            if let Some(share) = &mut share {
                share.counter.sample()?;
            }

            if has_finished {
                return join(command);
            }
            thread::sleep(SAMPLE_INTERVAL);
        }
    })?;

    let wait_seconds = number(&answer, "/waitSeconds");
    run_queue_delay.check("/waitSeconds", wait_seconds, &answer)?;
    if let Some(share) = share {
        let seconds = wait_seconds * number(&answer, share.pointer);
        share.counter.check(share.pointer, seconds, &answer)?;
    }
    Ok(answer)
}

/// Returns whether this agent has a trace's eBPF program loaded.
fn is_tracing(node: &TestNode) -> Result<bool> {
    let listing = Command::new("bpftool")
        .args(["--json", "prog", "list"])
        .output()?;
    let programs: Vec<Value> = serde_json::from_slice(&listing.stdout).unwrap_or_default();

    // Another agent on the machine may be tracing too, so only a program that this one holds open
    // counts.
    let descriptors: String = fs::read_dir(format!("/proc/{}/fdinfo", node.agent.pid()))?
        .flatten()
        .filter_map(|entry| fs::read_to_string(entry.path()).ok())
        .collect();
    let is_open = |program: &Value| descriptors.contains(&format!("prog_id:\t{}\n", program["id"]));

    Ok(programs
        .iter()
        .any(|program| program["name"] == "plimsoll_switch" && is_open(program)))
}

/// Sends the request with which the command starts a trace and then polls it. Returns the reply.
fn poll_trace(node: &TestNode, pod: &Pod, millis: u32, user_token: u32) -> Result<String> {
    let path = format!("/why/{}/{millis}/{user_token}", pod.uid());
    Ok(node.agent.get(&path)?.body)
}

#[test]
#[ignore = "needs root"]
fn the_neighbour_on_the_pods_cpu_is_named_and_not_a_busier_one_on_another() -> Result<()> {
    let tree = Tree::create_high_priority("why")?;
    let pod = tree.add_pod(Qos::Burstable)?;
    let same_cpu = tree.add_pod(Qos::Burstable)?;
    let other_cpu = tree.add_pod(Qos::Burstable)?;
    let load = pod.spawn_pinned(0, Load::Spin { threads: 1 })?;
    let _same_cpu_load = same_cpu.spawn_pinned(0, Load::Spin { threads: 1 })?;
    let _other_cpu_load = other_cpu.spawn_pinned(1, Load::Spin { threads: 4 })?;
    let node = start_observer(tree)?;

    // The pod never sleeps, so it waits for as long as the neighbour on its CPU runs.
    let neighbours_runtime = || same_cpu.cpu_time();
    let share = ExpectedShare::new("/behind/0/share", &neighbours_runtime);
    let answer = trace_and_verify(&node, &pod, &load, Some(share))?;

    ensure!(other_cpu.cpu_time()? > same_cpu.cpu_time()?);
    ensure!(answer["behind"][0]["pod"] == same_cpu.uid(), "{answer}");
    ensure!(
        !answer["behind"].to_string().contains(other_cpu.uid()),
        "{answer}"
    );
    Ok(())
}

#[test]
#[ignore = "needs root"]
fn a_pod_at_its_own_limit_blames_no_neighbour_though_they_run_meanwhile() -> Result<()> {
    let tree = Tree::create_high_priority("why")?;
    let pod = tree.add_pod_requesting(Qos::Burstable, 20_000)?;
    let neighbour = tree.add_pod(Qos::BestEffort)?;
    pod.set_limit(Some(200))?;
    let load = pod.spawn(Load::Spin { threads: 1 })?;
    let _neighbours_load = neighbour.spawn(Load::Spin { threads: 2 })?;
    let node = start_observer(tree)?;

    let answer = trace_and_verify(&node, &pod, &load, None)?;

    // When the pod's period begins, it may really wait a tick for the neighbour.
    ensure!(number(&answer, "/ownLimitShare") >= 0.85, "{answer}");
    ensure!(number(&answer, "/behind/0/share") < 0.1, "{answer}");
    ensure!(
        answer["advice"].to_string().contains("raise the limit"),
        "{answer}"
    );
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
    let online = tree.add_pod(Qos::Burstable)?;
    let best_effort = tree.add_pod(Qos::BestEffort)?;
    tree.set_quota(Some(100))?;
    tree.set_best_effort_request(1000)?;
    let online_load = online.spawn_pinned(0, Load::Spin { threads: 3 })?;
    let best_effort_load = best_effort.spawn_pinned(1, Load::Spin { threads: 1 })?;
    let node = start_observer(tree)?;

    // While one of the online pod's three threads runs, the other two wait for it.
    let wait_behind_own_threads = || Ok(2 * online.cpu_time()?);
    let share = ExpectedShare::new("/ownThreadsShare", &wait_behind_own_threads);
    let answer = trace_and_verify(&node, &online, &online_load, Some(share))?;
    ensure!(number(&answer, "/bestEffortQuotaShare") == 0.0, "{answer}");

    // The best-effort pod has a CPU to itself, and waits while the root is throttled.
    let throttled_time = || node.tree.throttled_time();
    let share = ExpectedShare::new("/bestEffortQuotaShare", &throttled_time);
    let answer = trace_and_verify(&node, &best_effort, &best_effort_load, Some(share))?;
    let own_share = number(&answer, "/ownThreadsShare") + number(&answer, "/ownLimitShare");
    ensure!(own_share < 0.01, "{answer}");
    Ok(())
}

#[test]
#[ignore = "needs root"]
fn the_waits_of_a_service_that_sleeps_and_changes_cpus_add_up_too() -> Result<()> {
    let tree = Tree::create_high_priority("why")?;
    let service = tree.add_pod_requesting(Qos::Burstable, 100)?;
    let neighbour = tree.add_pod_requesting(Qos::Burstable, 1000)?;
    let traffic = Traffic::steady(4, 0.3, 30 * TRACE_DURATION);
    let load = service.spawn(Load::Online(traffic))?;
    let _neighbours_load = neighbour.spawn(Load::Spin { threads: 3 })?;
    let node = start_observer(tree)?;

    let answer = trace_and_verify(&node, &service, &load, None)?;

    ensure!(answer["behind"][0]["pod"] == neighbour.uid(), "{answer}");
    Ok(())
}

#[test]
#[ignore = "needs root"]
fn one_trace_runs_at_a_time_and_only_while_it_is_asked_for() -> Result<()> {
    let tree = Tree::create_high_priority("why")?;
    let pod = tree.add_pod(Qos::Burstable)?;
    let node = start_observer(tree)?;
    let poll_long_trace = || poll_trace(&node, &pod, LONGEST_TRACE_MILLIS, FIRST_USER);
    ensure!(!is_tracing(&node)?);

    let too_long = poll_trace(&node, &pod, LONGEST_TRACE_MILLIS + 1, FIRST_USER)?;
    ensure!(too_long.contains("60s at most"), "{too_long}");

    // While one user traces, another is turned away.
    ensure!(poll_long_trace()?.contains("tracing"));
    ensure!(poll_trace(&node, &pod, 1000, SECOND_USER)?.contains("another trace"));
    node.until("the program", || {
        Ok(poll_long_trace()?.contains("tracing") && is_tracing(&node)?)
    })?;

    // When the user stops polling, the agent abandons the trace.
    node.until("it to go, with nobody asking", || Ok(!is_tracing(&node)?))?;
    node.until("the trace to end", || {
        Ok(poll_long_trace()?.contains("nobody asked"))
    })?;

    // A new trace then works. The pod runs nothing, so it does not wait.
    let answer = node.agent.why(&pod, TRACE_DURATION / 8)?;
    ensure!(
        answer["verdict"].to_string().contains("is not waiting"),
        "{answer}"
    );
    Ok(())
}

#[test]
#[ignore = "needs root"]
fn a_result_outlasts_the_start_of_another_trace() -> Result<()> {
    let tree = Tree::create_high_priority("why")?;
    let pod = tree.add_pod(Qos::Burstable)?;
    let node = start_observer(tree)?;
    let poll_first_trace = || poll_trace(&node, &pod, 100, FIRST_USER);
    node.until("the first result", || {
        Ok(poll_first_trace()?.contains("done"))
    })?;

    ensure!(poll_trace(&node, &pod, LONGEST_TRACE_MILLIS, SECOND_USER)?.contains("tracing"));

    let reply = poll_first_trace()?;
    ensure!(reply.contains("done"), "{reply}");
    Ok(())
}

#[test]
#[ignore = "needs root"]
fn a_pod_that_ends_during_its_trace_gets_an_error() -> Result<()> {
    let tree = Tree::create_high_priority("why")?;
    let pod = tree.add_pod(Qos::Burstable)?;
    let _load = pod.spawn(Load::Spin { threads: 1 })?;
    let node = start_observer(tree)?;

    let outcome = thread::scope(|scope| {
        let command = scope.spawn(|| node.agent.why(&pod, 5 * TRACE_DURATION));
        node.until("the trace", || is_tracing(&node))?;
        node.tree.remove_pod(pod.clone())?;
        anyhow::Ok(join(command))
    })?;

    let error = outcome
        .err()
        .context("the command gave an answer")?
        .to_string();
    ensure!(error.contains("the pod has gone"), "{error}");
    Ok(())
}

#[test]
#[ignore = "needs root"]
fn an_agent_that_dies_during_a_trace_or_is_away_is_named() -> Result<()> {
    let tree = Tree::create_high_priority("why")?;
    let pod = tree.add_pod(Qos::Burstable)?;
    let mut node = start_observer(tree)?;
    let address = node.agent.address().to_string();
    let mut why = Command::new(sibling_binary("plimsoll")?);
    why.args(["why", pod.uid(), "--for=1m", "--address", &address])
        .stderr(Stdio::piped());

    let running_command = why.spawn()?;
    node.until("the trace", || is_tracing(&node))?;
    node.agent.kill()?;
    let interrupted = running_command.wait_with_output()?;
    let started_afterwards = why.output()?;

    for output in [interrupted, started_afterwards] {
        let error = String::from_utf8(output.stderr)?;
        ensure!(!output.status.success(), "{error}");
        ensure!(
            error.contains(&format!("no agent answers at {address}")),
            "{error}"
        );
    }
    Ok(())
}
