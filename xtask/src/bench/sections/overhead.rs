//! The overhead section: the agent's own CPU use, against models that poll cgroup files.
//!
//! The agent's cost includes the time that its eBPF programs run in the kernel.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;
use plimsoll_rig::{Qos, RunningLoad, Tree};
use serde_json::json;

use crate::bench::crowd::{BUSY_PODS, Crowd, FULL_NODE_PODS};
use crate::bench::ebpf_stats::{self, ProgramTotals};
use crate::bench::footprint::Footprint;
use crate::bench::harness::{Harness, rotated};
use crate::bench::poller;
use crate::bench::proc_stats::context_switches;
use crate::bench::results::{Bound, Reading, SectionResult};
use crate::bench::running::RunningContender;

// The measures that have targets.
pub(super) const CPU: &str = "agent CPU, millicores";
const MEMORY: &str = "memory with maps, MiB";

const WAKEUPS_METRIC: &str = "plimsoll_wakeups_total";
/// The time that the agent gets to finish with a scrape, before its CPU use is measured.
const PAUSE_AFTER_SCRAPE: Duration = Duration::from_millis(100);
/// The size of the large node, as a multiple of a full one. The cost should grow by no more.
const LARGE_NODE_FACTOR: usize = 10;

/// A way of watching the pods' CPU use.
#[derive(Clone, Copy)]
enum Monitor {
    Plimsoll,
    PollEveryCgroup,
    PollQosRoots,
}

impl Monitor {
    const ALL: [Self; 3] = [Self::Plimsoll, Self::PollEveryCgroup, Self::PollQosRoots];

    fn label(self) -> &'static str {
        match self {
            Self::Plimsoll => "Plimsoll",
            Self::PollEveryCgroup => "model: polls every cgroup",
            Self::PollQosRoots => "model: polls 3 QoS roots",
        }
    }
}

/// A node's size and activity, and the monitors that are measured on it.
pub(super) struct Scenario {
    pub(super) name: &'static str,
    pods: usize,
    /// The context switches of all the busy pods. With `None`, no pod is busy.
    switches_per_second: Option<u32>,
    monitors: &'static [Monitor],
}

impl Scenario {
    /// Creates the node, and starts the loads of its busy pods.
    pub(super) fn start(&self, harness: &Harness) -> Result<(Crowd, Vec<RunningLoad>)> {
        let crowd = Crowd::create(harness, self.pods)?;
        let loads = match self.switches_per_second {
            Some(rate) => crowd.start_switching(Some(rate))?,
            None => Vec::new(),
        };
        Ok((crowd, loads))
    }
}

pub(super) const TYPICAL: Scenario = Scenario {
    name: "110 pods, 2,000 switches a second",
    pods: FULL_NODE_PODS,
    switches_per_second: Some(2000),
    monitors: &Monitor::ALL,
};
pub(super) const HEAVY: Scenario = Scenario {
    name: "110 pods, 50,000 switches a second",
    pods: FULL_NODE_PODS,
    switches_per_second: Some(50_000),
    monitors: &Monitor::ALL,
};
const QUIET: Scenario = Scenario {
    name: "110 pods, none busy",
    pods: FULL_NODE_PODS,
    switches_per_second: None,
    monitors: &[Monitor::Plimsoll],
};
const LARGE: Scenario = Scenario {
    name: "1,100 pods, 2,000 switches a second",
    pods: FULL_NODE_PODS * LARGE_NODE_FACTOR,
    switches_per_second: Some(2000),
    monitors: &[Monitor::Plimsoll],
};

/// Returns how long an agent runs before it is measured, and for how long it is measured.
pub(super) fn warm_up_and_window(harness: &Harness) -> (Duration, Duration) {
    let warm_up = Duration::from_secs(harness.full_or_quick(1, 0));
    let window = Duration::from_secs(harness.full_or_quick(4, 1));
    (warm_up, window)
}

pub(super) fn run(harness: &Harness) -> Result<SectionResult> {
    let (warm_up, window) = warm_up_and_window(harness);
    let repeats = harness.repeats(3);
    let mut result = harness.new_result(json!({
        "repeats": repeats,
        "busyPods": BUSY_PODS,
        "cgroupsPerPod": 3,
        "warmUpSeconds": warm_up.as_secs(),
        "windowSeconds": window.as_secs(),
        "pollSeconds": poller::INTERVAL.as_secs_f64(),
    }))?;

    for scenario in [TYPICAL, HEAVY, QUIET, LARGE] {
        eprintln!("  {}", scenario.name);
        let (crowd, _loads) = scenario.start(harness)?;

        for repeat in 0..repeats {
            for monitor in rotated(scenario.monitors, repeat) {
                let readings = match monitor {
                    Monitor::Plimsoll => measure_agent(harness, &crowd.tree, warm_up, window),
                    Monitor::PollEveryCgroup => measure_poller(harness, &crowd.cgroup_dirs, window),
                    Monitor::PollQosRoots => {
                        measure_poller(harness, &crowd.qos_root_dirs(), window)
                    }
                };
                result.record(scenario.name, monitor.label(), &readings?);
            }
        }
    }

    result.include_in_plot(TYPICAL.name, CPU);
    result.include_in_plot(HEAVY.name, CPU);
    check_targets(&mut result);
    Ok(result)
}

fn measure_poller(
    harness: &Harness,
    cgroup_dirs: &[PathBuf],
    window: Duration,
) -> Result<Vec<Reading>> {
    // Every poll costs the same, so half of the agent's window is enough.
    let cores = poller::measure_cores(harness, cgroup_dirs, window / 2)?;
    Ok(vec![(CPU, cores * 1e3)])
}

pub(super) fn measure_agent(
    harness: &Harness,
    tree: &Arc<Tree>,
    warm_up: Duration,
    window: Duration,
) -> Result<Vec<Reading>> {
    // A cgroup of its own counts the CPU time of all the agent's threads, to the nanosecond.
    let agent_tree = Tree::create("bench-agent")?;
    let agent_pod = agent_tree.add_pod(Qos::Guaranteed)?;
    let plimsoll = RunningContender::start_plimsoll(harness, tree)?;
    let pid = plimsoll.agent()?.pid();
    agent_pod.adopt(pid)?;

    let _timing = ebpf_stats::enable_timing()?;
    harness.sleep(warm_up)?;

    let wakeups_before = plimsoll.metric(WAKEUPS_METRIC)?;
    let scraped_at = Instant::now();
    harness.sleep(PAUSE_AFTER_SCRAPE)?;

    let [process_cores, ebpf_cores, event_rate, switch_rate] = harness.rates(window, || {
        let programs = ProgramTotals::read(pid, "plimsoll")?;
        let process_seconds = agent_pod.cpu_time()?.as_secs_f64();
        let switches = context_switches()?;
        Ok([process_seconds, programs.seconds, programs.runs, switches])
    })?;
    let memory = Footprint::read(pid)?;

    let seconds_since_scrape = scraped_at.elapsed().as_secs_f64();
    let wakeups = plimsoll.metric(WAKEUPS_METRIC)? - wakeups_before;
    plimsoll.finish()?;

    Ok(vec![
        (CPU, (process_cores + ebpf_cores) * 1e3),
        ("of that, kernel programs", ebpf_cores * 1e3),
        ("wake-ups a second", wakeups / seconds_since_scrape),
        ("events a second", event_rate),
        ("machine's switches a second", switch_rate),
        (MEMORY, memory.total()),
    ])
}

fn check_targets(result: &mut SectionResult) {
    let plimsoll = Monitor::Plimsoll.label();
    let poller = Monitor::PollEveryCgroup.label();
    let share_of_polling = result.ratio(TYPICAL.name, plimsoll, poller, CPU);
    let claim = format!("{}: CPU, × polling every cgroup", TYPICAL.name);
    result.check_target(&claim, share_of_polling, Bound::AtMost(0.2));

    for (resource, measure) in [("CPU", CPU), ("memory", MEMORY)] {
        let growth = growth_on_large_node(result, measure);
        let claim = format!("{resource} with 1,100 pods, × with 110");
        result.check_target(&claim, growth, Bound::AtMost(LARGE_NODE_FACTOR as f64));
    }
}

fn growth_on_large_node(result: &SectionResult, measure: &str) -> Option<f64> {
    let label = Monitor::Plimsoll.label();
    let large = result.median(LARGE.name, label, measure)?;
    let typical = result.median(TYPICAL.name, label, measure)?;
    Some(large / typical)
}
