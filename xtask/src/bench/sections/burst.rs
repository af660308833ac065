//! The tail of a bursty service under a CPU limit, with and without CPU burst.

use std::time::Duration;

use anyhow::Result;
use plimsoll_rig::{Agent, BurstPattern, Load, Qos, Traffic, Tree, wait_for};
use serde_json::json;

use crate::bench::harness::{Harness, rotated};
use crate::bench::results::{Bound, Outcome};

const P99: &str = "p99, ms";
const USE: &str = "mean use, × the limit";
const LIMIT_MILLIS: u64 = 500;
const WORKERS: usize = 2;
const LABELS: [&str; 2] = ["no burst", "burst"];
/// Each with its cores of demand during a spike, that spike's length, and the pause after it.
/// The last two need more than any burst can give.
const SCENARIOS: [(&str, f64, u64, u64); 3] = [
    ("spikes of 80 ms of work", 1.6, 50, 280),
    ("spikes of 240 ms of work", 1.6, 150, 840),
    ("lasting overload", 0.8, 330, 0),
];

pub(super) fn run(harness: &Harness) -> Result<Outcome> {
    let window = Duration::from_secs(harness.size(5, 2));
    let method =
        json!({"limitMillis": LIMIT_MILLIS, "workers": WORKERS, "windowSeconds": window.as_secs()});
    let mut outcome = Outcome::new(harness, method)?;
    let policy = json!({"apiVersion": "plimsoll.dev/v1alpha1", "kind": "ColocationPolicy",
        "metadata": {"name": "bench"}, "spec": {"burst": {"pods": {}}}});
    let trees = [Tree::create("bench")?, Tree::create("bench")?];
    let pods = [
        trees[0].add_pod(Qos::Burstable)?,
        trees[1].add_pod(Qos::Burstable)?,
    ];
    pods.iter()
        .try_for_each(|pod| pod.set_limit(Some(LIMIT_MILLIS)))?;
    let _agent = Agent::start_binary(&harness.agent, &trees[1], &policy.to_string(), &[])?;
    wait_for("the burst", Duration::from_secs(30), || {
        Ok((pods[1].bursts()? != [0; 2]).then_some(()))
    })?;

    for (scenario, cores, on, off) in SCENARIOS {
        let burst = Some(BurstPattern {
            on: Duration::from_millis(on),
            off: Duration::from_millis(off),
        });
        for repeat in 0..harness.repeats(3) {
            for index in rotated(&[0, 1], repeat) {
                let traffic = Traffic {
                    burst,
                    seed: repeat as u64,
                    ..Traffic::steady(WORKERS, cores, window)
                };
                let running = pods[index].spawn(Load::Online(traffic))?;
                let [used] =
                    harness.rates(window, || Ok([pods[index].cpu_time()?.as_secs_f64()]))?;
                let samples = [
                    (P99, running.wait_for_latency()?.p99_micros / 1e3),
                    (USE, used * 1e3 / LIMIT_MILLIS as f64),
                ];
                outcome.record(scenario, LABELS[index], &samples);
            }
        }
    }
    let [(spiky, ..), _, (overloaded, ..)] = SCENARIOS;
    let ratio = outcome.ratio(spiky, [LABELS[1], LABELS[0]], P99);
    outcome.judge(
        format!("{spiky}: p99, × without burst"),
        ratio,
        Bound::AtMost(0.5),
    );
    outcome.judge(
        format!("{spiky}: {USE}"),
        outcome.median(spiky, LABELS[1], USE),
        Bound::AtMost(1.0),
    );
    // A window may begin with a quota saved up, and holds part of one period more.
    let most = 1.0 + 0.2 / window.as_secs_f64();
    outcome.judge(
        format!("{overloaded}: {USE}"),
        outcome.median(overloaded, LABELS[1], USE),
        Bound::AtMost(most),
    );
    Ok(outcome)
}
