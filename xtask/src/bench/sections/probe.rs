//! What the scheduler probe costs: for each event, and to the workload that suffers most.

use std::process;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use aya::programs::BtfTracePoint;
use aya::{Btf, Ebpf};
use plimsoll_rig::{Load, Qos, Tree};
use serde_json::json;

use crate::bench::crowd::{BUSY_PODS, Crowd};
use crate::bench::footprint::{program_totals, time_programs};
use crate::bench::governor::Governor;
use crate::bench::harness::{Harness, rotated};
use crate::bench::results::{Bound, Outcome};

const COST: &str = "cost of a scheduler event, ns";
const SLOWDOWN: &str = "slow-down, %";
const TRIPS: &str = "round trips a second";
const PLIMSOLL: &str = "Plimsoll";
const PLAIN: &str = "model: plain hash probe";
const EMPTY: &str = "empty probe";
/// Each label, with its program among the baselines.
const PROBES: [(&str, Option<&str>); 3] = [
    (PLIMSOLL, None),
    (PLAIN, Some("bench_plain")),
    (EMPTY, Some("bench_empty")),
];
const WARM_UP: Duration = Duration::from_millis(100);

pub(super) fn run(harness: &Harness) -> Result<Outcome> {
    let window = Duration::from_millis(harness.size(800, 300));
    let method = json!({"busyPods": BUSY_PODS, "windowSeconds": window.as_secs_f64()});
    let mut outcome = Outcome::new(harness, method)?;
    let baselines = crate::ebpf::baselines()?;
    for (scenario, rate) in [
        ("2,000 switches a second", Some(2000)),
        ("switching flat out", None),
    ] {
        let crowd = Crowd::create(harness, BUSY_PODS)?;
        let _loads = crowd.switch(rate)?;
        let _timing = time_programs()?;
        for (label, baseline) in (0..harness.repeats(3)).flat_map(|each| rotated(&PROBES, each)) {
            let samples = if let Some(name) = baseline {
                let _attached = attach(&baselines, name)?;
                event_cost(harness, process::id(), name, window)?
            } else {
                let governor = Governor::plimsoll(harness, &crowd.tree)?;
                let samples = event_cost(harness, governor.agent()?.pid(), "plimsoll_run", window)?;
                governor.finish()?;
                samples
            };
            outcome.record(scenario, label, &samples);
        }
        outcome.plot(scenario, COST);
        for (label, most) in [(EMPTY, 1.25), (PLAIN, 1.0)] {
            let ratio = outcome.ratio(scenario, [PLIMSOLL, label], COST);
            outcome.judge(
                format!("{scenario}: cost, × the {label}"),
                ratio,
                Bound::AtMost(most),
            );
        }
    }
    for (scenario, pinned) in [
        ("pipe ping-pong on one CPU", true),
        ("unpinned ping-pong", false),
    ] {
        ping_pong(harness, &mut outcome, scenario, pinned, window)?;
        let slowdown = outcome.median(scenario, PLIMSOLL, SLOWDOWN);
        outcome.judge(
            format!("{scenario}: {SLOWDOWN}"),
            slowdown,
            Bound::AtMost(5.0),
        );
    }
    Ok(outcome)
}

fn attach(object: &[u8], name: &str) -> Result<Ebpf> {
    let mut loaded = Ebpf::load(object).context("cannot load the baseline probes")?;
    let program = loaded
        .program_mut(name)
        .with_context(|| format!("no baseline is {name}"))?;
    let program: &mut BtfTracePoint = program.try_into()?;
    let btf = Btf::from_sys_fs().context("the kernel needs CONFIG_DEBUG_INFO_BTF")?;
    program
        .load("sched_stat_runtime", &btf)
        .with_context(|| format!("cannot load {name}"))?;
    program
        .attach()
        .with_context(|| format!("cannot attach {name}"))?;
    Ok(loaded)
}

fn event_cost(
    harness: &Harness,
    pid: u32,
    program: &str,
    window: Duration,
) -> Result<[(&'static str, f64); 2]> {
    harness.sleep(WARM_UP)?;
    let [events, seconds] = harness.rates(window, || program_totals(pid, program))?;
    ensure!(
        events > 0.0,
        "{program} never ran: the kernel must offer sched_stat_runtime"
    );
    Ok([(COST, seconds / events * 1e9), ("events a second", events)])
}

/// Statistics are off here, since they cost more than the probe.
fn ping_pong(
    harness: &Harness,
    outcome: &mut Outcome,
    scenario: &str,
    pinned: bool,
    window: Duration,
) -> Result<()> {
    let tree = Arc::new(Tree::create("bench")?);
    let (pod, pair) = (
        tree.add_pod(Qos::Burstable)?,
        Load::Switch { per_second: None },
    );
    let mut load = if pinned {
        pod.spawn_pinned(0, pair)
    } else {
        pod.spawn(pair)
    }?;
    for repeat in 0..harness.repeats(5) {
        let mut rates = [0.0; 2];
        for governed in rotated(&[false, true], repeat) {
            let governor = governed
                .then(|| Governor::plimsoll(harness, &tree))
                .transpose()?;
            harness.sleep(WARM_UP)?;
            [rates[usize::from(governed)]] =
                harness.rates(window, || Ok([load.completed()? as f64]))?;
            governor.map_or(Ok(()), Governor::finish)?;
        }
        let [without, with] = rates;
        ensure!(
            with > 0.0,
            "the ping-pong made no round trip: is the machine quiet?"
        );
        outcome.record(scenario, "no agent", &[(TRIPS, without)]);
        let slowdown = (without / with - 1.0) * 100.0;
        outcome.record(scenario, PLIMSOLL, &[(TRIPS, with), (SLOWDOWN, slowdown)]);
    }
    Ok(())
}
