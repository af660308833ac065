//! The latency section: the response times of a synthetic online service beside noisy neighbours.
//!
//! A scenario is a shape of traffic and a kind of neighbour. Each contender's tail latency is
//! given as a multiple of that of the service running alone.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use clap::ValueEnum;
use plimsoll_rig::{BurstPattern, Load, Qos, Traffic, Tree};
use serde_json::json;

use super::service_run::{Baseline, NODE_BUSY, RELATIVE_P99, ServiceRun, record_outliers};
use crate::bench::contender::Contender;
use crate::bench::harness::{Harness, rotated};
use crate::bench::neighbour::{Neighbour, SPINNERS_PER_CORE};
use crate::bench::options::{Options, Shape};
use crate::bench::results::{Bound, SectionResult};
use crate::bench::running::{KUBELET_UPDATE_PERIOD, RunningContender, StartConditions};

const WORKERS: usize = 2;
const ONLINE_CORES: f64 = 0.5;
/// Bursty traffic has twice the rate for this long, and then pauses for as long.
const BURST_LENGTH: Duration = Duration::from_millis(200);

/// The contenders in every scenario but the main one, which has them all.
const DEFAULT_CONTENDERS: [Contender; 4] = [
    Contender::NoAgent,
    Contender::Systemd,
    Contender::Cgroupfs,
    Contender::Koordinator,
];
/// The contenders that Plimsoll should beat beside neighbours other than spinners.
const PEERS: [Contender; 3] = [
    Contender::NoAgent,
    Contender::Koordinator,
    Contender::Volcano,
];

/// A shape of online traffic, beside a kind of neighbour.
#[derive(Clone, Copy)]
struct Scenario {
    shape: Shape,
    neighbour: Neighbour,
}

impl Scenario {
    fn name(self) -> String {
        let shape = match self.shape {
            Shape::Steady => "steady",
            Shape::Bursty => "bursty",
        };
        format!("{shape} load beside {}", self.neighbour.label())
    }

    /// Tells whether this is the main scenario, which gets more contenders and more repeats.
    fn is_main(self) -> bool {
        self.shape == Shape::Steady && self.neighbour == Neighbour::Spinners
    }

    fn is_chosen(self, options: &Options) -> bool {
        let neighbour_is_chosen =
            options.neighbour.is_empty() || options.neighbour.contains(&self.neighbour);

        // Unless a shape is asked for, bursty traffic runs only beside spinners.
        let shape_is_chosen = if options.shape.is_empty() {
            self.shape == Shape::Steady || self.neighbour == Neighbour::Spinners
        } else {
            options.shape.contains(&self.shape)
        };

        neighbour_is_chosen && shape_is_chosen
    }

    fn contenders(self, harness: &Harness) -> Vec<Contender> {
        let mut contenders = if self.is_main() {
            harness.contenders(Contender::value_variants())
        } else {
            harness.contenders(&DEFAULT_CONTENDERS)
        };

        // Every result is relative to running alone, so that is always included, once.
        contenders.retain(|&contender| contender != Contender::Alone);
        contenders.insert(0, Contender::Alone);
        contenders
    }

    fn traffic(self, warm_up: Duration, window: Duration) -> Traffic {
        let steady = Traffic {
            warm_up,
            ..Traffic::steady(WORKERS, ONLINE_CORES, warm_up + window)
        };

        match self.shape {
            Shape::Steady => steady,
            Shape::Bursty => Traffic {
                per_second: 2.0 * steady.per_second,
                burst: Some(BurstPattern {
                    on: BURST_LENGTH,
                    off: BURST_LENGTH,
                }),
                ..steady
            },
        }
    }
}

pub(super) fn run(harness: &Harness) -> Result<SectionResult> {
    // Both phases last a whole number of the bursty traffic's cycles.
    let burst_cycle = 2 * BURST_LENGTH;
    let warm_up = burst_cycle * harness.full_or_quick(3, 1);
    let window = burst_cycle * harness.full_or_quick(7, 1);
    let mut result = harness.new_result(json!({
        "workers": WORKERS,
        "onlineCores": ONLINE_CORES,
        "spinnersPerCore": SPINNERS_PER_CORE,
        "warmUpSeconds": warm_up.as_secs_f64(),
        "windowSeconds": window.as_secs_f64(),
        "burstSeconds": BURST_LENGTH.as_secs_f64(),
        "kubeletResetSeconds": KUBELET_UPDATE_PERIOD.as_secs(),
    }))?;

    let mut runs_by_scenario = Vec::new();
    for scenario in chosen_scenarios(harness.options) {
        let name = scenario.name();
        eprintln!("  {name}");
        let contenders = scenario.contenders(harness);
        let traffic = scenario.traffic(warm_up, window);
        let runs = measure_scenario(harness, scenario, &contenders, traffic)?;

        let baseline = Baseline::of(&runs);
        for run in &runs {
            run.record(&mut result, &name, &baseline);
        }
        result.include_in_plot(&name, RELATIVE_P99);
        if scenario.is_main() {
            result.include_in_plot(&name, NODE_BUSY);
        }

        for contender in contenders {
            if contender.is_plimsoll() {
                check_targets(&mut result, scenario, contender);
            }
        }
        runs_by_scenario.push(runs);
    }

    record_outliers(&mut result, &runs_by_scenario);
    Ok(result)
}

fn chosen_scenarios(options: &Options) -> Vec<Scenario> {
    let mut scenarios = Vec::new();

    for &neighbour in Neighbour::value_variants() {
        for &shape in Shape::value_variants() {
            let scenario = Scenario { shape, neighbour };
            if scenario.is_chosen(options) {
                scenarios.push(scenario);
            }
        }
    }
    scenarios
}

fn measure_scenario(
    harness: &Harness,
    scenario: Scenario,
    contenders: &[Contender],
    mut traffic: Traffic,
) -> Result<Vec<ServiceRun>> {
    let default_repeats = if scenario.is_main() { 5 } else { 3 };
    let mut runs = Vec::new();

    for repeat in 0..harness.repeats(default_repeats) {
        // Within a repeat, all contenders get the same arrivals.
        traffic.seed = repeat as u64 + 1;

        for contender in rotated(contenders, repeat) {
            let run = measure_run(harness, contender, scenario.neighbour, traffic)?;
            runs.push(run);
        }
    }
    Ok(runs)
}

fn measure_run(
    harness: &Harness,
    contender: Contender,
    neighbour: Neighbour,
    traffic: Traffic,
) -> Result<ServiceRun> {
    let tree = Arc::new(Tree::create("bench")?);
    let online_pod = tree.add_pod(Qos::Burstable)?;
    let _neighbours = match contender {
        Contender::Alone => Vec::new(),
        _ => neighbour.start(&tree, harness.cores)?,
    };

    let conditions = StartConditions {
        online_millis: (ONLINE_CORES * 1000.0) as u64,
        phase: harness.random_fraction(),
        ..StartConditions::default()
    };
    let running = RunningContender::start(harness, contender, &tree, conditions)?;

    let service = online_pod.spawn(Load::Online(traffic))?;
    let run = ServiceRun::measure(harness, &tree, contender, service, &traffic, None)?;

    running.finish()?;
    Ok(run)
}

/// Checks the targets of one of Plimsoll's contenders.
fn check_targets(result: &mut SectionResult, scenario: Scenario, contender: Contender) {
    let name = scenario.name();
    let label = contender.label();
    let claim = |measure: &str| format!("{label}, {name}: {measure}");

    if scenario.neighbour != Neighbour::Spinners {
        for peer in PEERS.map(Contender::label) {
            let ratio = result.ratio(&name, label, peer, RELATIVE_P99);
            result.check_target(&claim(&format!("p99, × {peer}")), ratio, Bound::Below(1.0));
        }
        return;
    }

    // Under cgroupfs a binding quota lengthens the tail, and nothing is promised.
    if contender == Contender::CgroupfsBudget {
        return;
    }

    let relative_p99 = result.median(&name, label, RELATIVE_P99);
    result.check_target(&claim(RELATIVE_P99), relative_p99, Bound::AtMost(1.1));

    if !contender.has_budget() {
        let busy_percent = result.median(&name, label, NODE_BUSY);
        result.check_target(&claim(NODE_BUSY), busy_percent, Bound::AtLeast(90.0));
    }
}
