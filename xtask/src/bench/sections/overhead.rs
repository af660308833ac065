//! The agent's CPU, kernel programs included, against models that poll cgroup files.

use std::time::{Duration, Instant};

use anyhow::Result;
use plimsoll_rig::{Qos, Tree};
use serde_json::json;

use crate::bench::crowd::{BUSY_PODS, Crowd, PODS};
use crate::bench::footprint::{Memory, program_totals, switches, time_programs};
use crate::bench::governor::Governor;
use crate::bench::harness::{Harness, rotated};
use crate::bench::poller;
use crate::bench::results::{Bound, Outcome};

const CPU: &str = "agent CPU, millicores";
const MEMORY: &str = "memory with maps, MiB";
const PLIMSOLL: &str = "Plimsoll";
const POLL_ALL: &str = "model: polls every cgroup";
const POLL_ROOTS: &str = "model: polls 3 QoS roots";
const WAKEUPS: &str = "plimsoll_wakeups_total";
const GROWTH: usize = 10;

const USUAL: &str = "110 pods, 2,000 switches a second";
const HEAVY: &str = "110 pods, 50,000 switches a second";
const QUIET: &str = "110 pods, none busy";
const LARGE: &str = "1,100 pods, 2,000 switches a second";

#[derive(Clone, Copy)]
enum Watcher {
    Plimsoll,
    PollAll,
    PollRoots,
}

pub(super) fn run(harness: &Harness) -> Result<Outcome> {
    let seconds = Duration::from_secs;
    let (warm_up, window) = harness.size((seconds(1), seconds(4)), (seconds(0), seconds(1)));
    let repeats = harness.repeats(3);
    let method = json!({
        "repeats": repeats, "busyPods": BUSY_PODS, "cgroupsPerPod": 3,
        "warmUpSeconds": warm_up.as_secs(), "windowSeconds": window.as_secs(),
        "pollSeconds": poller::INTERVAL.as_secs_f64(),
    });
    let mut outcome = Outcome::new(harness, method)?;
    let all = [Watcher::Plimsoll, Watcher::PollAll, Watcher::PollRoots];
    for (scenario, pods, rate, watchers) in [
        (USUAL, PODS, Some(2000), &all[..]),
        (HEAVY, PODS, Some(50_000), &all),
        (QUIET, PODS, None, &all[..1]),
        (LARGE, PODS * GROWTH, Some(2000), &all[..1]),
    ] {
        eprintln!("  {scenario}");
        let crowd = Crowd::create(harness, pods)?;
        let _loads = rate.map(|rate| crowd.switch(Some(rate))).transpose()?;
        // A poller costs the same in every sweep, so it needs less time.
        let poll = |dirs: &[_]| {
            poller::cost(harness, dirs, window / 2).map(|cores| vec![(CPU, cores * 1e3)])
        };
        for watcher in (0..repeats).flat_map(|repeat| rotated(watchers, repeat)) {
            let (label, samples) = match watcher {
                Watcher::Plimsoll => (PLIMSOLL, agent(harness, &crowd, warm_up, window)?),
                Watcher::PollAll => (POLL_ALL, poll(&crowd.cgroups)?),
                Watcher::PollRoots => (POLL_ROOTS, poll(&crowd.roots())?),
            };
            outcome.record(scenario, label, &samples);
        }
    }
    outcome.plot(USUAL, CPU);
    outcome.plot(HEAVY, CPU);
    let share = outcome.ratio(USUAL, [PLIMSOLL, POLL_ALL], CPU);
    outcome.judge(
        format!("{USUAL}: CPU, × polling every cgroup"),
        share,
        Bound::AtMost(0.2),
    );
    for (what, name) in [("CPU", CPU), ("memory", MEMORY)] {
        let [large, usual] = [LARGE, USUAL].map(|each| outcome.median(each, PLIMSOLL, name));
        let growth = large.zip(usual).map(|(large, usual)| large / usual);
        let claim = format!("{what} with 1,100 pods, × with 110");
        outcome.judge(claim, growth, Bound::AtMost(GROWTH as f64));
    }
    Ok(outcome)
}

fn agent(
    harness: &Harness,
    crowd: &Crowd,
    warm_up: Duration,
    window: Duration,
) -> Result<Vec<(&'static str, f64)>> {
    // A cgroup of its own counts all of the agent's threads, to the nanosecond.
    let home = Tree::create("bench-agent")?;
    let account = home.add_pod(Qos::Guaranteed)?;
    let governor = Governor::plimsoll(harness, &crowd.tree)?;
    let pid = governor.agent()?.pid();
    account.adopt(pid)?;
    let _timing = time_programs()?;
    harness.sleep(warm_up)?;

    let (wakeups, start) = (governor.metric(WAKEUPS)?, Instant::now());
    // Lets the agent finish with that scrape.
    harness.sleep(Duration::from_millis(100))?;
    let [process, programs, events, switches] = harness.rates(window, || {
        let [events, programs] = program_totals(pid, "plimsoll")?;
        Ok([
            account.cpu_time()?.as_secs_f64(),
            programs,
            events,
            switches()?,
        ])
    })?;
    let memory = Memory::of(pid)?.total();
    let elapsed = start.elapsed().as_secs_f64();
    let wakeups = (governor.metric(WAKEUPS)? - wakeups) / elapsed;
    governor.finish()?;
    Ok(vec![
        (CPU, (process + programs) * 1e3),
        ("of that, kernel programs", programs * 1e3),
        ("wake-ups a second", wakeups),
        ("events a second", events),
        ("machine's switches a second", switches),
        (MEMORY, memory),
    ])
}
