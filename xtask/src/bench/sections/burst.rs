//! The burst section: the tail latency of a spiky service under a CPU limit.
//!
//! Two pods have the same limit, and get the same traffic in turn. The agent gives one of them CPU
//! burst, which lets a cgroup save up unused quota for a spike.

use std::time::Duration;

use anyhow::Result;
use plimsoll_rig::{
    Agent, BurstPattern, Load, Pod, Qos, Traffic, Tree, colocation_policy, wait_until,
};
use serde_json::json;

use crate::bench::harness::{Harness, rotated};
use crate::bench::results::{Bound, Reading, SectionResult};

// The measures.
const P99: &str = "p99, ms";
const MEAN_USE: &str = "mean use, × the limit";

// The labels of the two pods.
const WITHOUT_BURST: &str = "no burst";
const WITH_BURST: &str = "burst";

const LIMIT_MILLIS: u64 = 500;
const WORKERS: usize = 2;
const AGENT_TIMEOUT: Duration = Duration::from_secs(30);
/// The time for which a pod may run beyond its limit in a window. The window may begin with one
/// CFS period's quota saved up, and holds part of one more period.
const EXCESS_SECONDS: f64 = 0.2;

/// A pattern of spikes in the traffic.
struct Scenario {
    name: &'static str,
    /// The demand during a spike.
    spike_cores: f64,
    spike: Duration,
    pause: Duration,
}

const SHORT_SPIKES: Scenario = Scenario {
    name: "spikes of 80 ms of work",
    spike_cores: 1.6,
    spike: Duration::from_millis(50),
    pause: Duration::from_millis(280),
};
// The next two scenarios need more than any burst can give.
const LONG_SPIKES: Scenario = Scenario {
    name: "spikes of 240 ms of work",
    spike_cores: 1.6,
    spike: Duration::from_millis(150),
    pause: Duration::from_millis(840),
};
const OVERLOAD: Scenario = Scenario {
    name: "lasting overload",
    spike_cores: 0.8,
    spike: Duration::from_millis(330),
    pause: Duration::ZERO,
};

pub(super) fn run(harness: &Harness) -> Result<SectionResult> {
    let window = Duration::from_secs(harness.full_or_quick(5, 2));
    let mut result = harness.new_result(json!({
        "limitMillis": LIMIT_MILLIS,
        "workers": WORKERS,
        "windowSeconds": window.as_secs(),
    }))?;

    // Each pod has a tree of its own, so that the agent sees only one of them.
    let plain_tree = Tree::create("bench")?;
    let burst_tree = Tree::create("bench")?;
    let plain_pod = add_limited_pod(&plain_tree)?;
    let burst_pod = add_limited_pod(&burst_tree)?;

    let policy = colocation_policy(&json!({"burst": {"pods": {}}}));
    let _agent = Agent::start_binary(&harness.agent_binary, &burst_tree, &policy, &[])?;
    wait_until("the burst", AGENT_TIMEOUT, || {
        Ok(burst_pod.bursts()? != [0, 0])
    })?;

    let pods = [(WITHOUT_BURST, &plain_pod), (WITH_BURST, &burst_pod)];
    for scenario in [SHORT_SPIKES, LONG_SPIKES, OVERLOAD] {
        for repeat in 0..harness.repeats(3) {
            let traffic = Traffic {
                burst: Some(BurstPattern {
                    on: scenario.spike,
                    off: scenario.pause,
                }),
                seed: repeat as u64,
                ..Traffic::steady(WORKERS, scenario.spike_cores, window)
            };

            for (label, pod) in rotated(&pods, repeat) {
                let readings = measure(harness, pod, traffic)?;
                result.record(scenario.name, label, &readings);
            }
        }
    }

    check_targets(&mut result, window);
    Ok(result)
}

fn add_limited_pod(tree: &Tree) -> Result<Pod> {
    let pod = tree.add_pod(Qos::Burstable)?;
    pod.set_limit(Some(LIMIT_MILLIS))?;
    Ok(pod)
}

fn measure(harness: &Harness, pod: &Pod, traffic: Traffic) -> Result<Vec<Reading>> {
    let service = pod.spawn(Load::Online(traffic))?;

    let cores = harness.rate(traffic.duration, || Ok(pod.cpu_time()?.as_secs_f64()))?;
    let latency = service.wait_for_latency()?;

    Ok(vec![
        (P99, latency.p99_micros / 1e3),
        (MEAN_USE, cores * 1e3 / LIMIT_MILLIS as f64),
    ])
}

fn check_targets(result: &mut SectionResult, window: Duration) {
    // Burst should at least halve the tail of short spikes.
    let spikes = SHORT_SPIKES.name;
    let p99_ratio = result.ratio(spikes, WITH_BURST, WITHOUT_BURST, P99);
    let claim = format!("{spikes}: p99, × without burst");
    result.check_target(&claim, p99_ratio, Bound::AtMost(0.5));

    // Burst should not let a pod use more than its limit on average.
    let max_use_in_overload = 1.0 + EXCESS_SECONDS / window.as_secs_f64();
    for (scenario, max_use) in [(spikes, 1.0), (OVERLOAD.name, max_use_in_overload)] {
        let mean_use = result.median(scenario, WITH_BURST, MEAN_USE);
        let claim = format!("{scenario}: {MEAN_USE}");
        result.check_target(&claim, mean_use, Bound::AtMost(max_use));
    }
}
