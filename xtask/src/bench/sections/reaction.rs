//! Online load steps up by a core: how long until most of the needed cut is in the cgroup?

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, ensure};
use plimsoll_rig::{Load, Qos, RunningLoad, Tree, monotonic_now};
use serde_json::json;

use super::Neighbour;
use crate::bench::contender::Contender::{self, Koordinator, Systemd, Volcano};
use crate::bench::governor::{Governor, Settled};
use crate::bench::harness::{Harness, rotated};
use crate::bench::models::{SAMPLE, budget};
use crate::bench::results::{Bound, Outcome};
use crate::bench::stats::quantile;

const SCENARIO: &str = "online load steps up by a core";
/// Each with the length of the ten bursts before the step, and the least ratio that is aimed at.
/// The pauses are three times as long.
const AFTER_BURSTS: [(&str, u64, f64); 3] = [
    ("the same, just after ten bursts of 50 ms", 50, 25.0),
    ("just after ten bursts of 100 ms", 100, 10.0),
    ("just after ten bursts of 200 ms", 200, 10.0),
];
const TIME: &str = "time to 80% of the cut, ms";
const CUT_SHARE: f64 = 0.8;
/// A quota this close to the idle budget counts as settled.
const SETTLED_SHARE: f64 = 0.97;
/// Plimsoll takes a rise of under a second for a burst, and then grows more patient.
const HOLD: Duration = Duration::from_millis(1300);
const REST: Duration = Duration::from_millis(1300);
/// A random wait of up to this long decouples a step from the agent's timers.
const SCATTER: Duration = Duration::from_millis(300);
const POLL: Duration = Duration::from_millis(1);
const TIMEOUT: Duration = Duration::from_secs(45);

pub(super) fn run(harness: &Harness) -> Result<Outcome> {
    let repeats = harness.repeats(3);
    let method = json!({
        "repeats": repeats, "cutShare": CUT_SHARE, "holdSeconds": HOLD.as_secs_f64(),
        "restSeconds": REST.as_secs_f64(), "pollSeconds": POLL.as_secs_f64(),
    });
    let mut outcome = Outcome::new(harness, method)?;
    let mut contenders = harness.contenders(&[Systemd, Koordinator, Volcano]);
    contenders
        .retain(|contender| contender.has_budget() && *contender != Contender::KoordinatorCpuset);
    for repeat in 0..repeats {
        for contender in rotated(&contenders, repeat) {
            for time in steps(harness, contender, repeat, repeats)? {
                outcome.record(
                    SCENARIO,
                    contender.label(),
                    &[(TIME, time.as_secs_f64() * 1e3)],
                );
            }
        }
    }
    outcome.plot(SCENARIO, TIME);
    for contender in contenders {
        let label = contender.label();
        let p95 = outcome
            .samples(SCENARIO, label, TIME)
            .and_then(|all| quantile(all, 0.95));
        outcome.record(SCENARIO, label, p95.map(|p95| ("p95, ms", p95)).as_slice());
        if contender.is_plimsoll() {
            for (scenario, millis, _) in AFTER_BURSTS {
                for _ in 0..repeats + 2 {
                    let samples = after_bursts(harness, contender, Duration::from_millis(millis))?;
                    outcome.record(scenario, label, &samples);
                }
                outcome.plot(scenario, TIME);
            }
            // The model has no memory of bursts.
            let model = outcome.median(SCENARIO, Koordinator.label(), TIME);
            for (scenario, _, least) in [(SCENARIO, 0, 100.0)].into_iter().chain(AFTER_BURSTS) {
                let sooner = model
                    .zip(outcome.median(scenario, label, TIME))
                    .map(|it| it.0 / it.1);
                outcome.judge(
                    format!("{label}, {scenario}: times sooner than the 1 s model"),
                    sooner,
                    Bound::AtLeast(least),
                );
            }
        }
    }
    Ok(outcome)
}

fn steps(
    harness: &Harness,
    contender: Contender,
    repeat: usize,
    repeats: usize,
) -> Result<Vec<Duration>> {
    let tree = Arc::new(Tree::create("bench")?);
    let mut online = tree.add_pod(Qos::Burstable)?.spawn(Load::cores(0.0))?;
    let _spinners = Neighbour::Spinners.start(harness, &tree)?;
    let mut times = Vec::new();
    if contender.is_plimsoll() {
        let governor = Governor::start(harness, contender, &tree, Settled::default())?;
        for _ in 0..harness.size(7, 2) {
            harness.sleep(REST)?;
            let settled = budget(harness.capacity(), 0) as f64 * SETTLED_SHARE;
            await_quota(harness, &tree, "recover", |quota| quota >= settled)?;
            harness.sleep(SCATTER.mul_f64(harness.chance()))?;
            let time = step(harness, &tree, &mut online)?;
            harness.sleep(HOLD.saturating_sub(time))?;
            online.set_cores(0.0)?;
            times.push(time);
        }
        governor.finish()?;
        return Ok(times);
    }
    // A model would take minutes to recover, so it starts afresh for each step.
    let count = if contender == Volcano {
        1
    } else {
        harness.size(4, 1)
    };
    for index in 0..count {
        // One random phase from each equal part of the period, so that few steps give a fair median.
        let part = (index * repeats + repeat) as f64;
        let phase = (part + harness.chance()) / (count * repeats) as f64;
        let governor = Governor::start(
            harness,
            contender,
            &tree,
            Settled {
                phase,
                ..Settled::default()
            },
        )?;
        harness.sleep(SAMPLE)?;
        times.push(step(harness, &tree, &mut online)?);
        online.set_cores(0.0)?;
        governor.finish()?;
    }
    Ok(times)
}

fn after_bursts(
    harness: &Harness,
    contender: Contender,
    length: Duration,
) -> Result<[(&'static str, f64); 2]> {
    let tree = Arc::new(Tree::create("bench")?);
    let mut online = tree.add_pod(Qos::Burstable)?.spawn(Load::cores(0.0))?;
    let _spinners = Neighbour::Spinners.start(harness, &tree)?;
    let governor = Governor::start(harness, contender, &tree, Settled::default())?;
    harness.sleep(REST + SCATTER.mul_f64(harness.chance()))?;
    let (full, mut cut) = (budget(harness.capacity(), 0), 0);
    for _ in 0..10 {
        let before = tree.quota()?.unwrap_or(full);
        online.set_cores(1.0)?;
        harness.sleep(length)?;
        online.set_cores(0.0)?;
        cut += u32::from(tree.quota()?.unwrap_or(full) + 300 < before);
        harness.sleep(3 * length)?;
    }
    let time = step(harness, &tree, &mut online)?;
    governor.finish()?;
    Ok([
        (TIME, time.as_secs_f64() * 1e3),
        ("bursts that cut the quota", cut.into()),
    ])
}

fn step(harness: &Harness, tree: &Tree, online: &mut RunningLoad) -> Result<Duration> {
    let before = await_quota(harness, tree, "appear", |_| true)?;
    let needed = before - budget(harness.capacity(), 1000) as f64;
    let start = online.set_cores(1.0)?;
    await_quota(harness, tree, "fall", |quota| {
        quota <= before - CUT_SHARE * needed
    })?;
    Ok(monotonic_now().saturating_sub(start))
}

fn await_quota(
    harness: &Harness,
    tree: &Tree,
    verb: &str,
    wanted: impl Fn(f64) -> bool,
) -> Result<f64> {
    let deadline = monotonic_now() + TIMEOUT;
    loop {
        let quota = tree.quota()?.map(|millis| millis as f64);
        if let Some(quota) = quota.filter(|quota| wanted(*quota)) {
            return Ok(quota);
        }
        ensure!(
            monotonic_now() < deadline,
            "the quota did not {verb} in {TIMEOUT:?}, and is {quota:?}: is the machine quiet?"
        );
        harness.sleep(POLL)?;
    }
}
