//! The consumption section: how much of their budget best-effort pods really get.
//!
//! A core of online load goes on and off beside best-effort spinners. The ideal budget is what the
//! mean online use leaves below the threshold. A contender that is slow to raise the quota again
//! wastes some of it.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;
use plimsoll_rig::{DutyStep, Load, Qos, Tree};
use serde::Serialize;
use serde_json::json;

use crate::bench::contender::Contender;
use crate::bench::harness::{Harness, rotated};
use crate::bench::models::default_budget;
use crate::bench::neighbour::Neighbour;
use crate::bench::results::{Bound, Reading, SectionResult};
use crate::bench::running::{RunningContender, StartConditions};

const SHARE_OF_IDEAL: &str = "best-effort CPU, % of the ideal budget";
const MAX_SHARE_PERCENT: f64 = 105.0;
const QUOTA_WRITES_METRIC: &str = "plimsoll_quota_writes_total";

/// A scenario: a square wave of online load, between one core and none.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Wave {
    scenario: &'static str,
    on_millis: u64,
    off_millis: u64,
    warm_up_cycles: u32,
    /// The number of cycles that are measured.
    cycles: u32,
    #[serde(skip)]
    default_contenders: &'static [Contender],
    /// The target for Plimsoll's share of the ideal budget.
    #[serde(skip)]
    min_share_percent: f64,
}

impl Wave {
    fn cycle_millis(&self) -> u64 {
        self.on_millis + self.off_millis
    }

    fn mean_millicores(&self) -> u64 {
        1000 * self.on_millis / self.cycle_millis()
    }

    fn load(&self) -> Load {
        let on = DutyStep {
            duration: Duration::from_millis(self.on_millis),
            cores: 1.0,
        };
        let off = DutyStep {
            duration: Duration::from_millis(self.off_millis),
            cores: 0.0,
        };

        Load::Duty {
            steps: vec![on, off],
            repeat: true,
        }
    }
}

fn waves(harness: &Harness) -> [Wave; 3] {
    let slow = Wave {
        scenario: "a core of online load, 2 s on and 4 s off",
        on_millis: 2000,
        off_millis: 4000,
        warm_up_cycles: 0,
        cycles: harness.full_or_quick(2, 1),
        default_contenders: &[
            Contender::Systemd,
            Contender::Koordinator,
            Contender::Volcano,
        ],
        min_share_percent: 90.0,
    };
    let frequent = Wave {
        scenario: "a core of online load, 1.3 s on and 1.3 s off",
        on_millis: 1300,
        off_millis: 1300,
        warm_up_cycles: 1,
        cycles: harness.full_or_quick(5, 1),
        default_contenders: &[Contender::Systemd],
        min_share_percent: 80.0,
    };
    let bursts = Wave {
        scenario: "a core of online load, 50 ms on and 150 ms off",
        on_millis: 50,
        off_millis: 150,
        warm_up_cycles: harness.full_or_quick(10, 2),
        cycles: harness.full_or_quick(20, 5),
        default_contenders: &[Contender::Systemd],
        min_share_percent: 90.0,
    };

    [slow, frequent, bursts]
}

pub(super) fn run(harness: &Harness) -> Result<SectionResult> {
    let waves = waves(harness);
    let repeats = harness.repeats(3);
    let mut result = harness.new_result(json!({"repeats": repeats, "waves": waves}))?;

    for wave in &waves {
        let contenders = harness.contenders(wave.default_contenders);

        for repeat in 0..repeats {
            for contender in rotated(&contenders, repeat) {
                // Running alone means having no best-effort pods, so there is nothing to measure.
                if contender == Contender::Alone {
                    continue;
                }

                // Each repeat takes its random phase from another part of a model's period.
                let phase = (repeat as f64 + harness.random_fraction()) / repeats as f64;
                let readings = measure(harness, contender, wave, phase)?;
                result.record(wave.scenario, contender.label(), &readings);
            }
        }
    }

    let [slow_wave, ..] = &waves;
    result.include_in_plot(slow_wave.scenario, SHARE_OF_IDEAL);
    check_targets(&mut result, &waves);
    Ok(result)
}

fn measure(
    harness: &Harness,
    contender: Contender,
    wave: &Wave,
    phase: f64,
) -> Result<Vec<Reading>> {
    let tree = Arc::new(Tree::create_with_v2_weights("bench")?);
    let online_pod = tree.add_pod(Qos::Burstable)?;
    let _spinners = Neighbour::Spinners.start(&tree, harness.cores)?;

    let conditions = StartConditions {
        online_millis: wave.mean_millicores(),
        phase,
        ..StartConditions::default()
    };
    let running = RunningContender::start(harness, contender, &tree, conditions)?;
    let _online = online_pod.spawn(wave.load())?;
    let cycle = Duration::from_millis(wave.cycle_millis());
    harness.sleep(cycle * wave.warm_up_cycles)?;

    let writes_before = if contender.is_plimsoll() {
        Some(running.metric(QUOTA_WRITES_METRIC)?)
    } else {
        None
    };
    let start = Instant::now();
    let [online_cores, best_effort_cores] = harness.rates(cycle * wave.cycles, || {
        Ok([
            tree.cpu_time(Qos::Burstable)?.as_secs_f64(),
            tree.cpu_time(Qos::BestEffort)?.as_secs_f64(),
        ])
    })?;

    let online_millis = (online_cores * 1000.0) as u64;
    let ideal_cores = default_budget(harness.capacity_millis(), online_millis) as f64 / 1000.0;
    let mut readings = vec![
        (SHARE_OF_IDEAL, 100.0 * best_effort_cores / ideal_cores),
        ("best-effort cores", best_effort_cores),
        ("online cores", online_cores),
    ];
    if let Some(writes_before) = writes_before {
        let writes = running.metric(QUOTA_WRITES_METRIC)? - writes_before;
        let writes_per_second = writes / start.elapsed().as_secs_f64();
        readings.push(("quota writes a second", writes_per_second));
    }

    running.finish()?;
    Ok(readings)
}

fn check_targets(result: &mut SectionResult, waves: &[Wave]) {
    for contender in [Contender::Systemd, Contender::Cgroupfs] {
        let label = contender.label();

        for wave in waves {
            let share = result.median(wave.scenario, label, SHARE_OF_IDEAL);
            let claim = format!("{label}, {}: {SHARE_OF_IDEAL}", wave.scenario);
            let bound = Bound::Between(wave.min_share_percent, MAX_SHARE_PERCENT);
            result.check_target(&claim, share, bound);
        }
    }
}
