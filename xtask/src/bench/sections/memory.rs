//! The memory section: the standalone agent's memory on a full node, and whether it leaks.
//!
//! The agent is measured before and after thousands of short-lived pods have come and gone.

use std::time::Duration;

use anyhow::Result;
use plimsoll_rig::{Load, Tree};
use serde_json::json;

use crate::bench::crowd::{Crowd, FULL_NODE_PODS, add_mixed_pod};
use crate::bench::ebpf_stats;
use crate::bench::footprint::Footprint;
use crate::bench::harness::Harness;
use crate::bench::results::{Bound, Reading, SectionResult};
use crate::bench::running::RunningContender;

const SCENARIO: &str = "110 pods, while other cgroups come and go";
const TOTAL_MEMORY: &str = "agent memory with maps, MiB";

// The labels of the two measurements.
const BEFORE: &str = "Plimsoll, before";
const AFTER: &str = "Plimsoll, after";

const SWITCHES_PER_SECOND: u32 = 2000;
/// A short-lived pod has a cgroup of its own, and one for its container.
const CGROUPS_PER_POD: usize = 2;
/// The number of short-lived pods for each one that runs a task. Only a task gives a pod entries
/// in the eBPF maps.
const PODS_PER_TASK: usize = 25;
const TASK_TIME: Duration = Duration::from_millis(10);
/// The wait before a measurement, which is longer than one of the agent's ticks.
const MEASUREMENT_DELAY: Duration = Duration::from_millis(1500);

pub(super) fn run(harness: &Harness) -> Result<SectionResult> {
    let repeats = harness.repeats(3);
    let cgroups = harness.full_or_quick(10_000, 500);
    let mut result = harness.new_result(json!({
        "repeats": repeats,
        "cgroups": cgroups,
        "podsPerTask": PODS_PER_TASK,
    }))?;

    let crowd = Crowd::create(harness, FULL_NODE_PODS)?;
    let _loads = crowd.start_switching(Some(SWITCHES_PER_SECOND))?;

    for _ in 0..repeats {
        let plimsoll = RunningContender::start_plimsoll(harness, &crowd.tree)?;
        let pid = plimsoll.agent()?.pid();

        result.record(SCENARIO, BEFORE, &measure(harness, pid)?);
        churn_pods(harness, &crowd.tree, cgroups / CGROUPS_PER_POD)?;
        result.record(SCENARIO, AFTER, &measure(harness, pid)?);

        plimsoll.finish()?;
    }
    result.include_in_plot(SCENARIO, TOTAL_MEMORY);

    let mib_before = result.median(SCENARIO, BEFORE, TOTAL_MEMORY);
    result.check_target(TOTAL_MEMORY, mib_before, Bound::AtMost(30.0));

    let growth = result.ratio(SCENARIO, AFTER, BEFORE, TOTAL_MEMORY);
    let claim = format!("after {cgroups} cgroups, × before");
    result.check_target(&claim, growth, Bound::AtMost(1.05));

    Ok(result)
}

/// Adds and removes so many pods, one at a time.
fn churn_pods(harness: &Harness, tree: &Tree, pod_count: usize) -> Result<()> {
    for index in 0..pod_count {
        harness.check_interrupted()?;
        let pod = add_mixed_pod(tree, index)?;

        if index % PODS_PER_TASK == 0 {
            let _task = pod.spawn(Load::Spin { threads: 1 })?;
            harness.sleep(TASK_TIME)?;
        }

        tree.remove_pod(pod)?;
    }
    Ok(())
}

fn measure(harness: &Harness, pid: u32) -> Result<Vec<Reading>> {
    harness.sleep(MEASUREMENT_DELAY)?;

    let memory = Footprint::read(pid)?;
    let map_entries = ebpf_stats::hash_map_entries(pid)?;

    Ok(vec![
        (TOTAL_MEMORY, memory.total()),
        ("resident", memory.resident),
        ("maps and programs", memory.ebpf),
        ("peak resident", memory.peak_resident),
        ("hash map entries", map_entries as f64),
    ])
}
