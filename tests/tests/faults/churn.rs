//! Pods come and go, and the agent keeps nothing of them.

use std::{
    sync::atomic::{AtomicBool, Ordering},
    thread::sleep,
    time::{Duration, Instant},
};

use anyhow::{Result, ensure};
use plimsoll_tests::{Cluster, Workload, is_long_run};
use xtask::lab::NODE;

const LONGEST: Duration = Duration::from_secs(20 * 60);
const LEAST_VISITORS: u32 = 20;
/// A relist after an outage leaves the allocator a little larger.
const SLACK_KIB: u64 = 3072;

/// Anonymous memory in KiB, descriptors, and entries in the pods' maps.
fn footprint(cluster: &Cluster, pid: &str) -> Result<[u64; 3]> {
    let script = format!(
        "awk '/^RssAnon/ {{print $2}}' /proc/{pid}/status; ls /proc/{pid}/fd | wc -l; \
         bpftool map show | awk -F: '/ hash +name plimsoll/ {{print $1}}' | xargs -n1 bpftool map dump id | grep -c key"
    );
    let figures: Vec<_> = cluster
        .exec(&script)?
        .lines()
        .map(str::parse)
        .collect::<Result<_, _>>()?;
    figures
        .try_into()
        .map_err(|found| anyhow::anyhow!("the agent has gone: {found:?}"))
}

fn visit(cluster: &Cluster, number: u32) -> Result<()> {
    let name = format!("visitor-{number}");
    let pod = Workload::idle(&name)
        .with("spec nodeName", NODE)
        .with("metadata labels visitor", "yes");
    cluster.create(&if number.is_multiple_of(2) {
        pod
    } else {
        pod.request("cpu", "10m")
    })?;
    let started = cluster.run(&format!(
        "wait pod {name} -n default --for=condition=Ready --timeout=60s"
    ));
    cluster.run("delete pods -n default -l visitor --wait=false")?;
    started.map(drop)
}

/// Goes on until the other faults are over and enough pods have run.
pub(crate) fn run(cluster: &Cluster, faults_are_over: &AtomicBool) -> Result<String> {
    let pid = cluster.agent_pid()?;
    let (before, start, mut visitors) = (footprint(cluster, &pid)?, Instant::now(), 0);
    for number in (0..).take_while(|_| start.elapsed() < LONGEST) {
        let is_enough = visitors >= LEAST_VISITORS && faults_are_over.load(Ordering::SeqCst);
        if is_enough && !is_long_run() {
            break;
        }

        // The other faults get in the way at times.
        match visit(cluster, number) {
            Ok(()) => visitors += 1,
            Err(_) => sleep(Duration::from_secs(5)),
        }
    }
    cluster.until("the last to go", || {
        Ok(cluster.run("delete pods -n default -l visitor").is_ok())
    })?;
    let mut after = before;
    cluster.until("a flat footprint", || {
        after = footprint(cluster, &pid)?;
        ensure!(
            after[0] <= before[0] + SLACK_KIB
                && after[1] <= before[1] + 2
                && after[2] <= before[2] + 2,
            "{before:?}, then {after:?}"
        );
        Ok(true)
    })?;
    ensure!(visitors >= LEAST_VISITORS, "only {visitors} pods ran");
    Ok(format!(
        "{visitors} pods; KiB, descriptors and map entries were {before:?}, then {after:?}"
    ))
}
