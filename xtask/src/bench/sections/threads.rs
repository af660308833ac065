//! The threads section: what the long slice costs the agent beside many best-effort threads.
//!
//! The agent's cost includes the time that its eBPF programs run in the kernel.

use std::fs;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use plimsoll_rig::{Load, Qos, Tree, wait_until};
use serde_json::json;

use super::overhead::{CPU, measure_agent};
use crate::bench::harness::{Harness, rotated};
use crate::bench::results::{Bound, Reading, SectionResult};

const SCENARIO: &str = "best-effort threads";
const START_TIMEOUT: Duration = Duration::from_secs(60);

/// The threads of a best-effort pod, and whether another such pod starts processes flat out.
#[derive(Clone, Copy)]
struct Crowding {
    label: &'static str,
    threads: usize,
    has_fork_storm: bool,
}

const FEW_AND_BUSY: Crowding = Crowding {
    label: "100 threads and a spinner",
    threads: 100,
    has_fork_storm: false,
};
const FEW: Crowding = Crowding {
    label: "100 threads and a fork storm",
    threads: 100,
    has_fork_storm: true,
};
const MANY: Crowding = Crowding {
    label: "10,000 threads and a fork storm",
    threads: 10_000,
    has_fork_storm: true,
};

pub(super) fn run(harness: &Harness) -> Result<SectionResult> {
    let window = Duration::from_secs(harness.full_or_quick(6, 1));
    let mut result = harness.new_result(json!({"windowSeconds": window.as_secs()}))?;

    for repeat in 0..harness.repeats(3) {
        for crowding in rotated(&[FEW_AND_BUSY, FEW, MANY], repeat) {
            let readings = measure(harness, crowding, window)?;
            result.record(SCENARIO, crowding.label, &readings);
        }
    }

    for baseline in [FEW, FEW_AND_BUSY] {
        let growth = result.ratio(SCENARIO, MANY.label, baseline.label, CPU);
        let claim = format!("CPU with {}, × with {}", MANY.label, baseline.label);
        result.check_target(&claim, growth, Bound::AtMost(2.0));
    }
    Ok(result)
}

fn measure(harness: &Harness, crowding: Crowding, window: Duration) -> Result<Vec<Reading>> {
    let tree = Arc::new(Tree::create("bench")?);
    let threads = crowding.threads;
    let dormant = tree
        .add_pod(Qos::BestEffort)?
        .spawn(Load::Dormant { threads })?;
    wait_until("the threads to start", START_TIMEOUT, || {
        Ok(fs::read_dir(format!("/proc/{}/task", dormant.pid()))?.count() > threads)
    })?;

    let busy_load = if crowding.has_fork_storm {
        Load::Spawn
    } else {
        Load::Spin { threads: 1 }
    };
    let _busy = tree.add_pod(Qos::BestEffort)?.spawn(busy_load)?;

    // The agent walks the threads once when it starts, which is not part of its lasting cost.
    let warm_up = Duration::from_secs(1);
    measure_agent(harness, &tree, warm_up, window)
}
