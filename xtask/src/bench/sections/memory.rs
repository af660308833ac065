//! The agent's memory on a full node, and whether passing pods leave any of it behind.

use std::time::Duration;

use anyhow::Result;
use plimsoll_rig::Load;
use serde_json::json;

use crate::bench::crowd::{Crowd, PODS};
use crate::bench::footprint::{Memory, map_entries};
use crate::bench::governor::Governor;
use crate::bench::harness::Harness;
use crate::bench::results::{Bound, Outcome};

const SCENARIO: &str = "110 pods, while other cgroups come and go";
const TOTAL: &str = "agent memory with maps, MiB";
const BEFORE: &str = "Plimsoll, before";
const AFTER: &str = "Plimsoll, after";
/// One passing pod in so many runs a task, which gives it entries in the kernel's maps.
const TASK_EVERY: usize = 25;
const TASK_TIME: Duration = Duration::from_millis(10);
/// More than one of the agent's ticks.
const SETTLE: Duration = Duration::from_millis(1500);

pub(super) fn run(harness: &Harness) -> Result<Outcome> {
    let (repeats, cgroups) = (harness.repeats(3), harness.size(10_000, 500));
    let method = json!({"repeats": repeats, "cgroups": cgroups, "podsPerTask": TASK_EVERY});
    let mut outcome = Outcome::new(harness, method)?;
    let crowd = Crowd::create(harness, PODS)?;
    let _loads = crowd.switch(Some(2000))?;
    for _ in 0..repeats {
        let governor = Governor::plimsoll(harness, &crowd.tree)?;
        let pid = governor.agent()?.pid();
        outcome.record(SCENARIO, BEFORE, &measure(harness, pid)?);
        // A pod is two cgroups.
        for index in 0..cgroups / 2 {
            harness.check()?;
            let pod = crowd.visitor(index)?;
            if index % TASK_EVERY == 0 {
                let _task = pod.spawn(Load::Spin { threads: 1 })?;
                harness.sleep(TASK_TIME)?;
            }
            crowd.tree.remove_pod(pod)?;
        }
        outcome.record(SCENARIO, AFTER, &measure(harness, pid)?);
        governor.finish()?;
    }
    outcome.plot(SCENARIO, TOTAL);
    outcome.judge(
        TOTAL,
        outcome.median(SCENARIO, BEFORE, TOTAL),
        Bound::AtMost(30.0),
    );
    let growth = outcome.ratio(SCENARIO, [AFTER, BEFORE], TOTAL);
    outcome.judge(
        format!("after {cgroups} cgroups, × before"),
        growth,
        Bound::AtMost(1.05),
    );
    Ok(outcome)
}

fn measure(harness: &Harness, pid: u32) -> Result<[(&'static str, f64); 5]> {
    harness.sleep(SETTLE)?;
    let memory = Memory::of(pid)?;
    Ok([
        (TOTAL, memory.total()),
        ("resident", memory.resident),
        ("maps and programs", memory.kernel),
        ("peak resident", memory.peak_resident),
        ("hash map entries", map_entries(pid)? as f64),
    ])
}
