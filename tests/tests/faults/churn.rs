//! The check that pods can come and go, and the agent keeps nothing of them.

use std::{
    sync::atomic::{AtomicBool, Ordering},
    thread::sleep,
    time::{Duration, Instant},
};

use anyhow::{Result, bail, ensure};
use plimsoll_tests::{Cluster, Workload, is_long_run};
use xtask::lab::NODE;

const MAX_DURATION: Duration = Duration::from_secs(20 * 60);
const MIN_PODS: u32 = 20;
const BACKOFF: Duration = Duration::from_secs(5);

/// The resources of the agent that would grow if it kept something for each pod.
#[derive(Clone, Copy, Debug)]
struct Footprint {
    anonymous_kib: u64,
    descriptors: u64,
    /// The entries in the eBPF hash maps, which are kept by pod.
    map_entries: u64,
}

impl Footprint {
    const ALLOWED_GROWTH: Self = Self {
        // A relist after an outage leaves the allocator a little larger.
        anonymous_kib: 3072,
        descriptors: 2,
        map_entries: 2,
    };

    fn measure(cluster: &Cluster, pid: &str) -> Result<Self> {
        let output = cluster.exec(&format!(
            "awk '/^RssAnon/ {{print $2}}' /proc/{pid}/status; \
             ls /proc/{pid}/fd | wc -l; \
             bpftool map show | awk -F: '/ hash +name plimsoll/ {{print $1}}' \
             | xargs -n1 bpftool map dump id | grep -c key"
        ))?;
        let numbers: Vec<u64> = output.lines().map(str::parse).collect::<Result<_, _>>()?;

        let [anonymous_kib, descriptors, map_entries] = numbers[..] else {
            bail!("the agent has gone: {numbers:?}");
        };
        Ok(Self {
            anonymous_kib,
            descriptors,
            map_entries,
        })
    }

    fn is_flat_since(self, before: Self) -> bool {
        let allowed = Self::ALLOWED_GROWTH;

        self.anonymous_kib <= before.anonymous_kib + allowed.anonymous_kib
            && self.descriptors <= before.descriptors + allowed.descriptors
            && self.map_entries <= before.map_entries + allowed.map_entries
    }

    fn to_array(self) -> [u64; 3] {
        [self.anonymous_kib, self.descriptors, self.map_entries]
    }
}

/// Starts and deletes pods beside the other faults, and then checks the agent's footprint. Returns
/// a summary.
pub(crate) fn run(cluster: &Cluster, faults_are_over: &AtomicBool) -> Result<String> {
    let pid = cluster.agent_pid()?;
    let before = Footprint::measure(cluster, &pid)?;

    let pods_run = churn_pods(cluster, faults_are_over);
    cluster.until("the last to go", || {
        Ok(cluster.run("delete pods -n default -l visitor").is_ok())
    })?;

    // An error means "not yet" here, and at the timeout it shows both footprints.
    let mut after = before;
    cluster.until("a flat footprint", || {
        after = Footprint::measure(cluster, &pid)?;
        ensure!(after.is_flat_since(before), "{before:?}, then {after:?}");
        Ok(true)
    })?;
    ensure!(pods_run >= MIN_PODS, "only {pods_run} pods ran");

    Ok(format!(
        "{pods_run} pods; KiB, descriptors and map entries were {:?}, then {:?}",
        before.to_array(),
        after.to_array()
    ))
}

/// Runs one pod after another until the other faults are over and enough pods have run, or for
/// [`MAX_DURATION`] in a long run. Returns how many ran.
fn churn_pods(cluster: &Cluster, faults_are_over: &AtomicBool) -> u32 {
    let start = Instant::now();
    let mut attempts = 0;
    let mut pods_run = 0;

    while start.elapsed() < MAX_DURATION {
        let is_enough = pods_run >= MIN_PODS && faults_are_over.load(Ordering::SeqCst);
        if is_enough && !is_long_run() {
            break;
        }

        // The other faults get in the way at times.
        match run_short_lived_pod(cluster, attempts) {
            Ok(()) => pods_run += 1,
            Err(_) => sleep(BACKOFF),
        }
        attempts += 1;
    }
    pods_run
}

/// Starts a pod, and deletes it once it is ready. The pod is best-effort if `number` is even, and
/// burstable otherwise.
fn run_short_lived_pod(cluster: &Cluster, number: u32) -> Result<()> {
    let name = format!("visitor-{number}");
    let mut pod = Workload::idle(&name)
        .with("spec nodeName", NODE)
        .with("metadata labels visitor", "yes");
    if !number.is_multiple_of(2) {
        pod = pod.request("cpu", "10m");
    }

    cluster.create(&pod)?;
    let readiness = cluster.run(&format!(
        "wait pod {name} -n default --for=condition=Ready --timeout=60s"
    ));
    cluster.run("delete pods -n default -l visitor --wait=false")?;

    readiness?;
    Ok(())
}
