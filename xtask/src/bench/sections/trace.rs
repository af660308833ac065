//! What `plimsoll why` costs while it traces, to the workload that suffers most.

use std::sync::Arc;
use std::thread;
use std::time::Duration;

use anyhow::{Result, anyhow};
use plimsoll_rig::{Load, Qos, Tree};
use serde_json::json;

use crate::bench::footprint::{program_totals, time_programs};
use crate::bench::governor::Governor;
use crate::bench::harness::Harness;
use crate::bench::results::Outcome;

const SCENARIO: &str = "a pipe ping-pong on one CPU";
const LOADING: Duration = Duration::from_millis(700);

pub(super) fn run(harness: &Harness) -> Result<Outcome> {
    let window = Duration::from_millis(harness.size(800, 300));
    let mut outcome = Outcome::new(harness, json!({"windowSeconds": window.as_secs_f64()}))?;
    let tree = Arc::new(Tree::create("bench")?);
    let (busy, quiet) = (tree.add_pod(Qos::Burstable)?, tree.add_pod(Qos::Burstable)?);
    let mut load = busy.spawn_pinned(0, Load::Switch { per_second: None })?;
    let governor = Governor::plimsoll(harness, &tree)?;
    let agent = governor.agent()?;
    let mut trips = || harness.rates(window, || Ok([load.completed()? as f64]));
    for _ in 0..harness.repeats(3) {
        for (label, pod) in [
            ("another pod is traced", &quiet),
            ("it is traced itself", &busy),
        ] {
            let [without] = trips()?;
            let samples = thread::scope(|scope| {
                let trace = scope.spawn(|| agent.why(pod, LOADING + 2 * window));
                harness.sleep(LOADING)?;
                let ([with], _timing) = (trips()?, time_programs()?);
                let [events, seconds] = harness.rates(window / 2, || {
                    program_totals(agent.pid(), "plimsoll_switch")
                })?;
                trace.join().map_err(|_| anyhow!("the trace panicked"))??;
                anyhow::Ok([
                    ("cost of a switch, ns", seconds / events * 1e9),
                    ("slow-down, %", (without / with - 1.0) * 100.0),
                ])
            })?;
            outcome.record(SCENARIO, label, &samples);
        }
    }
    governor.finish()?;
    Ok(outcome)
}
