//! The probe section: the cost of the eBPF program that Plimsoll attaches to the scheduler.
//!
//! The first part times each run of the program, against two baseline programs on the same
//! tracepoint. The second measures the slow-down of the workload that suffers most: a pipe
//! ping-pong, which does little but switch.

use std::process;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use aya::programs::BtfTracePoint;
use aya::{Btf, Ebpf};
use plimsoll_rig::{Load, Qos, RunningLoad, Tree};
use serde_json::json;

use crate::bench::contender::Contender;
use crate::bench::crowd::{BUSY_PODS, Crowd};
use crate::bench::ebpf_stats::{self, ProgramCost};
use crate::bench::harness::{Harness, rotated};
use crate::bench::results::{Bound, Reading, SectionResult};
use crate::bench::running::RunningContender;
use crate::bench::stats::slowdown_percent;

// The measures.
const EVENT_COST: &str = "cost of a scheduler event, ns";
const SLOWDOWN: &str = "slow-down, %";
const TRIP_RATE: &str = "round trips a second";

const WARM_UP: Duration = Duration::from_millis(100);

/// An eBPF program on the `sched_stat_runtime` tracepoint.
#[derive(Clone, Copy)]
enum Probe {
    Plimsoll,
    /// A baseline that looks up a hash map for each event.
    PlainHash,
    /// A baseline that does nothing.
    Empty,
}

impl Probe {
    const ALL: [Self; 3] = [Self::Plimsoll, Self::PlainHash, Self::Empty];

    fn label(self) -> &'static str {
        match self {
            Self::Plimsoll => "Plimsoll",
            Self::PlainHash => "model: plain hash probe",
            Self::Empty => "empty probe",
        }
    }

    fn program_name(self) -> &'static str {
        match self {
            Self::Plimsoll => "plimsoll_run",
            Self::PlainHash => "bench_plain",
            Self::Empty => "bench_empty",
        }
    }
}

/// The CPUs on which the ping-pong's two threads may run.
#[derive(Clone, Copy)]
enum Placement {
    OneCpu,
    AnyCpu,
}

pub(super) fn run(harness: &Harness) -> Result<SectionResult> {
    let window = Duration::from_millis(harness.full_or_quick(800, 300));
    let mut result = harness.new_result(json!({
        "busyPods": BUSY_PODS,
        "windowSeconds": window.as_secs_f64(),
    }))?;

    compare_event_costs(harness, &mut result, window)?;

    for (scenario, placement) in [
        ("pipe ping-pong on one CPU", Placement::OneCpu),
        ("unpinned ping-pong", Placement::AnyCpu),
    ] {
        measure_slowdown(harness, &mut result, scenario, placement, window)?;

        let slowdown = result.median(scenario, Probe::Plimsoll.label(), SLOWDOWN);
        let claim = format!("{scenario}: {SLOWDOWN}");
        result.check_target(&claim, slowdown, Bound::AtMost(5.0));
    }
    Ok(result)
}

/// Times each probe at a low rate of switches, and at the highest.
fn compare_event_costs(
    harness: &Harness,
    result: &mut SectionResult,
    window: Duration,
) -> Result<()> {
    let baselines_object = crate::ebpf::baselines()?;

    for (scenario, switches_per_second) in [
        ("2,000 switches a second", Some(2000)),
        ("switching flat out", None),
    ] {
        let crowd = Crowd::create(harness, BUSY_PODS)?;
        let _loads = crowd.start_switching(switches_per_second)?;
        let _timing = ebpf_stats::enable_timing()?;

        for repeat in 0..harness.repeats(3) {
            for probe in rotated(&Probe::ALL, repeat) {
                let readings = measure_probe(harness, probe, &crowd, &baselines_object, window)?;
                result.record(scenario, probe.label(), &readings);
            }
        }
        result.include_in_plot(scenario, EVENT_COST);

        for (baseline, max_ratio) in [(Probe::Empty, 1.25), (Probe::PlainHash, 1.0)] {
            let baseline = baseline.label();
            let ratio = result.ratio(scenario, Probe::Plimsoll.label(), baseline, EVENT_COST);
            let claim = format!("{scenario}: cost, × the {baseline}");
            result.check_target(&claim, ratio, Bound::AtMost(max_ratio));
        }
    }
    Ok(())
}

/// Attaches one probe, times it, and detaches it.
fn measure_probe(
    harness: &Harness,
    probe: Probe,
    crowd: &Crowd,
    baselines_object: &[u8],
    window: Duration,
) -> Result<Vec<Reading>> {
    let program = probe.program_name();

    match probe {
        Probe::Plimsoll => {
            let plimsoll = RunningContender::start_plimsoll(harness, &crowd.tree)?;
            let readings = time_program(harness, plimsoll.agent()?.pid(), program, window)?;
            plimsoll.finish()?;
            Ok(readings)
        }
        Probe::PlainHash | Probe::Empty => {
            let _attached = attach_baseline(baselines_object, program)?;
            time_program(harness, process::id(), program, window)
        }
    }
}

/// Attaches one program of an eBPF object, until the returned value is dropped.
fn attach_baseline(object: &[u8], name: &str) -> Result<Ebpf> {
    let mut ebpf = Ebpf::load(object).context("cannot load the baseline probes")?;
    let program: &mut BtfTracePoint = ebpf
        .program_mut(name)
        .with_context(|| format!("no baseline is {name}"))?
        .try_into()?;

    let btf = Btf::from_sys_fs().context("the kernel needs CONFIG_DEBUG_INFO_BTF")?;
    program
        .load("sched_stat_runtime", &btf)
        .with_context(|| format!("cannot load {name}"))?;
    program
        .attach()
        .with_context(|| format!("cannot attach {name}"))?;
    Ok(ebpf)
}

/// Times a program that the process `pid` has attached.
fn time_program(
    harness: &Harness,
    pid: u32,
    program: &str,
    window: Duration,
) -> Result<Vec<Reading>> {
    harness.sleep(WARM_UP)?;

    let cost = ProgramCost::measure(harness, pid, program, window)?;
    ensure!(
        cost.runs_per_second > 0.0,
        "{program} never ran: the kernel must offer sched_stat_runtime"
    );

    Ok(vec![
        (EVENT_COST, cost.nanos_per_run),
        ("events a second", cost.runs_per_second),
    ])
}

/// Measures a ping-pong with and without the agent.
///
/// The kernel's timing of eBPF programs is off here, since it costs more than the probe.
fn measure_slowdown(
    harness: &Harness,
    result: &mut SectionResult,
    scenario: &str,
    placement: Placement,
    window: Duration,
) -> Result<()> {
    let tree = Arc::new(Tree::create("bench")?);
    let pod = tree.add_pod(Qos::Burstable)?;
    let load = Load::Switch { per_second: None };
    let mut ping_pong = match placement {
        Placement::OneCpu => pod.spawn_pinned(0, load)?,
        Placement::AnyCpu => pod.spawn(load)?,
    };

    for repeat in 0..harness.repeats(5) {
        // Alternate the order, so that drift in the machine favours neither.
        let rate_without_agent;
        let rate_with_agent;
        if repeat % 2 == 0 {
            rate_without_agent = trip_rate(harness, &mut ping_pong, window)?;
            rate_with_agent = trip_rate_with_agent(harness, &tree, &mut ping_pong, window)?;
        } else {
            rate_with_agent = trip_rate_with_agent(harness, &tree, &mut ping_pong, window)?;
            rate_without_agent = trip_rate(harness, &mut ping_pong, window)?;
        }
        ensure!(
            rate_with_agent > 0.0,
            "the ping-pong made no round trip: is the machine quiet?"
        );

        let without_agent = [(TRIP_RATE, rate_without_agent)];
        result.record(scenario, Contender::NoAgent.label(), &without_agent);

        let slowdown = slowdown_percent(rate_without_agent, rate_with_agent);
        let with_agent = [(TRIP_RATE, rate_with_agent), (SLOWDOWN, slowdown)];
        result.record(scenario, Probe::Plimsoll.label(), &with_agent);
    }
    Ok(())
}

fn trip_rate(harness: &Harness, ping_pong: &mut RunningLoad, window: Duration) -> Result<f64> {
    harness.sleep(WARM_UP)?;
    harness.rate(window, || Ok(ping_pong.completed()? as f64))
}

fn trip_rate_with_agent(
    harness: &Harness,
    tree: &Arc<Tree>,
    ping_pong: &mut RunningLoad,
    window: Duration,
) -> Result<f64> {
    let plimsoll = RunningContender::start_plimsoll(harness, tree)?;
    let rate = trip_rate(harness, ping_pong, window)?;
    plimsoll.finish()?;
    Ok(rate)
}
