//! What best-effort spinners really consume of their budget while online load comes and goes.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;
use plimsoll_rig::{DutyStep, Load, Qos, Tree};
use serde::Serialize;
use serde_json::json;

use super::{Neighbour, cpu_seconds};
use crate::bench::contender::Contender::{self, Koordinator, Systemd, Volcano};
use crate::bench::governor::{Governor, Settled};
use crate::bench::harness::{Harness, rotated};
use crate::bench::models::budget;
use crate::bench::results::{Bound, Outcome};

const SHARE: &str = "best-effort CPU, % of the ideal budget";
const WRITES: &str = "plimsoll_quota_writes_total";

/// A core of online load that goes on and off.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Wave {
    scenario: &'static str,
    on_millis: u64,
    off_millis: u64,
    warm_up_cycles: u32,
    cycles: u32,
}

pub(super) fn run(harness: &Harness) -> Result<Outcome> {
    let slow = Wave {
        scenario: "a core of online load, 2 s on and 4 s off",
        on_millis: 2000,
        off_millis: 4000,
        warm_up_cycles: 0,
        cycles: harness.size(2, 1),
    };
    let bursts = Wave {
        scenario: "a core of online load, 50 ms on and 150 ms off",
        on_millis: 50,
        off_millis: 150,
        warm_up_cycles: harness.size(10, 2),
        cycles: harness.size(20, 5),
    };
    let frequent = Wave {
        scenario: "a core of online load, 1.3 s on and 1.3 s off",
        on_millis: 1300,
        off_millis: 1300,
        warm_up_cycles: 1,
        cycles: harness.size(5, 1),
    };
    let repeats = harness.repeats(3);
    let mut outcome = Outcome::new(
        harness,
        json!({"repeats": repeats, "waves": [slow, frequent, bursts]}),
    )?;
    let all = &[Systemd, Koordinator, Volcano][..];
    for (wave, usual) in [(&slow, all), (&frequent, &[Systemd]), (&bursts, &[Systemd])] {
        let contenders = harness.contenders(usual);
        for repeat in 0..repeats {
            for contender in rotated(&contenders, repeat).filter(|each| *each != Contender::Alone) {
                let phase = (repeat as f64 + harness.chance()) / repeats as f64;
                let samples = measure(harness, contender, wave, phase)?;
                outcome.record(wave.scenario, contender.label(), &samples);
            }
        }
    }
    outcome.plot(slow.scenario, SHARE);
    for label in [Systemd, Contender::CgroupfsBudget].map(Contender::label) {
        for (wave, least) in [(&slow, 90.0), (&frequent, 80.0), (&bursts, 90.0)] {
            let share = outcome.median(wave.scenario, label, SHARE);
            let target = format!("{label}, {}: {SHARE}", wave.scenario);
            outcome.judge(target, share, Bound::Between(least, 105.0));
        }
    }
    Ok(outcome)
}

fn measure(
    harness: &Harness,
    contender: Contender,
    wave: &Wave,
    phase: f64,
) -> Result<Vec<(&'static str, f64)>> {
    let tree = Arc::new(Tree::create("bench")?);
    let service = tree.add_pod(Qos::Burstable)?;
    let _spinners = Neighbour::Spinners.start(harness, &tree)?;
    let cycle_millis = wave.on_millis + wave.off_millis;
    let settled = Settled {
        online: 1000 * wave.on_millis / cycle_millis,
        phase,
        percent: None,
    };
    let governor = Governor::start(harness, contender, &tree, settled)?;
    let steps = [(wave.on_millis, 1.0), (wave.off_millis, 0.0)].map(|(millis, cores)| DutyStep {
        duration: Duration::from_millis(millis),
        cores,
    });
    let _online = service.spawn(Load::Duty {
        steps: steps.into(),
        repeat: true,
    })?;
    let cycle = Duration::from_millis(cycle_millis);
    harness.sleep(cycle * wave.warm_up_cycles)?;

    let before = contender
        .is_plimsoll()
        .then(|| governor.metric(WRITES))
        .transpose()?;
    let start = Instant::now();
    let [online, best_effort] = harness.rates(cycle * wave.cycles, || cpu_seconds(&tree))?;
    let ideal = budget(harness.capacity(), (online * 1000.0) as u64) as f64 / 1000.0;
    let mut samples = vec![
        (SHARE, 100.0 * best_effort / ideal),
        ("best-effort cores", best_effort),
        ("online cores", online),
    ];
    if let Some(before) = before {
        let writes = governor.metric(WRITES)? - before;
        samples.push((
            "quota writes a second",
            writes / start.elapsed().as_secs_f64(),
        ));
    }
    governor.finish()?;
    Ok(samples)
}
