//! The trace section: what `plimsoll why` costs while it traces a pod.
//!
//! The command hooks every wake-up and context switch, so the workload that suffers most is a
//! pipe ping-pong. It is measured while it is traced itself, and while another pod is.

use std::sync::Arc;
use std::thread;
use std::time::Duration;

use anyhow::{Result, anyhow};
use plimsoll_rig::{Agent, Load, Pod, Qos, RunningLoad, Tree};
use serde_json::json;

use crate::bench::ebpf_stats::{self, ProgramCost};
use crate::bench::harness::Harness;
use crate::bench::results::{Reading, SectionResult};
use crate::bench::running::RunningContender;
use crate::bench::stats::slowdown_percent;

const SCENARIO: &str = "a pipe ping-pong on one CPU";
/// The time that the agent gets to load the tracing programs.
const LOAD_TIME: Duration = Duration::from_millis(700);

pub(super) fn run(harness: &Harness) -> Result<SectionResult> {
    let window = Duration::from_millis(harness.full_or_quick(800, 300));
    let mut result = harness.new_result(json!({"windowSeconds": window.as_secs_f64()}))?;

    let tree = Arc::new(Tree::create("bench")?);
    let busy_pod = tree.add_pod(Qos::Burstable)?;
    let quiet_pod = tree.add_pod(Qos::Burstable)?;
    let mut ping_pong = busy_pod.spawn_pinned(0, Load::Switch { per_second: None })?;
    let plimsoll = RunningContender::start_plimsoll(harness, &tree)?;
    let agent = plimsoll.agent()?;

    for _ in 0..harness.repeats(3) {
        for (label, traced_pod) in [
            ("another pod is traced", &quiet_pod),
            ("it is traced itself", &busy_pod),
        ] {
            let readings = measure(harness, agent, traced_pod, &mut ping_pong, window)?;
            result.record(SCENARIO, label, &readings);
        }
    }

    plimsoll.finish()?;
    Ok(result)
}

/// Measures the ping-pong before and during one trace.
fn measure(
    harness: &Harness,
    agent: &Agent,
    traced_pod: &Pod,
    ping_pong: &mut RunningLoad,
    window: Duration,
) -> Result<Vec<Reading>> {
    let mut measure_trip_rate = || harness.rate(window, || Ok(ping_pong.completed()? as f64));
    let untraced_rate = measure_trip_rate()?;

    thread::scope(|scope| {
        // The trace outlasts both measurements below.
        let trace = scope.spawn(|| agent.why(traced_pod, LOAD_TIME + 2 * window));
        harness.sleep(LOAD_TIME)?;
        let traced_rate = measure_trip_rate()?;

        // The kernel's timing has a cost of its own, so it is turned on only now.
        let _timing = ebpf_stats::enable_timing()?;
        let cost = ProgramCost::measure(harness, agent.pid(), "plimsoll_switch", window / 2)?;

        let trace_result = trace.join().map_err(|_| anyhow!("the trace panicked"))?;
        trace_result?;

        Ok(vec![
            ("cost of a switch, ns", cost.nanos_per_run),
            ("slow-down, %", slowdown_percent(untraced_rate, traced_rate)),
        ])
    })
}
