//! The latency section: the response times of a synthetic online service beside noisy neighbours.
//!
//! A scenario is a kind of online pod and a kind of neighbour. Each contender's tail latency is
//! given as a multiple of that of the service running alone.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use plimsoll_rig::{BurstPattern, Load, Qos, Traffic, Tree};
use serde_json::json;

use super::service_run::{Baseline, RELATIVE_P99, SHARE_OF_BUDGET, ServiceRun, record_outliers};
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
const SMALL_REQUEST_MILLIS: u64 = 250;

/// The contenders of the scenarios that have a target of their own.
const MAIN_CONTENDERS: [Contender; 5] = [
    Contender::NoAgent,
    Contender::Cgroupfs,
    Contender::ConfigMap,
    Contender::Systemd,
    Contender::Koordinator,
];
const OTHER_CONTENDERS: [Contender; 3] =
    [Contender::NoAgent, Contender::Cgroupfs, Contender::Systemd];

const SCENARIOS: [Scenario; 8] = [
    Scenario::new(Shape::Steady, Neighbour::Spinners),
    Scenario::new(Shape::Steady, Neighbour::Compilers),
    Scenario::new(Shape::Steady, Neighbour::Sleepers),
    Scenario::new(Shape::SmallRequest, Neighbour::Sleepers),
    Scenario::new(Shape::HostWeights, Neighbour::Sleepers),
    Scenario::new(Shape::Bursty, Neighbour::Spinners),
    Scenario::new(Shape::Steady, Neighbour::Memory),
    Scenario::new(Shape::Steady, Neighbour::Switch),
];

/// A kind of online pod, beside a kind of neighbour.
#[derive(Clone, Copy)]
struct Scenario {
    shape: Shape,
    neighbour: Neighbour,
}

impl Scenario {
    const fn new(shape: Shape, neighbour: Neighbour) -> Self {
        Self { shape, neighbour }
    }

    fn name(self) -> String {
        let shape = match self.shape {
            Shape::Steady => "steady load",
            Shape::Bursty => "bursty load",
            Shape::SmallRequest => "a small request",
            Shape::HostWeights => "the host's weights",
        };
        format!("{shape} beside {}", self.neighbour.label())
    }

    /// Returns the target for the p99 against running alone, if the scenario has one.
    fn max_relative_p99(self) -> Option<f64> {
        match (self.shape, self.neighbour) {
            (Shape::Steady, Neighbour::Spinners | Neighbour::Compilers) => Some(1.1),
            (Shape::Steady, Neighbour::Sleepers) => Some(1.25),
            _ => None,
        }
    }

    fn is_chosen(self, options: &Options) -> bool {
        let neighbour_is_chosen =
            options.neighbour.is_empty() || options.neighbour.contains(&self.neighbour);
        let shape_is_chosen = options.shape.is_empty() || options.shape.contains(&self.shape);
        neighbour_is_chosen && shape_is_chosen
    }

    fn contenders(self, harness: &Harness) -> Vec<Contender> {
        let mut contenders = match self.max_relative_p99() {
            Some(_) => harness.contenders(&MAIN_CONTENDERS),
            None => harness.contenders(&OTHER_CONTENDERS),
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
            Shape::Steady | Shape::SmallRequest | Shape::HostWeights => steady,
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
    let window = burst_cycle * harness.full_or_quick(25, 1);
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
    for scenario in SCENARIOS {
        if !scenario.is_chosen(harness.options) {
            continue;
        }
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

        for contender in contenders {
            if contender.is_plimsoll() && contender != Contender::NoSlice {
                check_targets(&mut result, scenario, contender);
            }
        }
        runs_by_scenario.push(runs);
    }

    record_outliers(&mut result, &runs_by_scenario);
    Ok(result)
}

fn measure_scenario(
    harness: &Harness,
    scenario: Scenario,
    contenders: &[Contender],
    mut traffic: Traffic,
) -> Result<Vec<ServiceRun>> {
    let mut runs = Vec::new();

    for repeat in 0..harness.repeats(3) {
        // Within a repeat, all contenders get the same arrivals.
        traffic.seed = repeat as u64 + 1;

        for contender in rotated(contenders, repeat) {
            let run = measure_run(harness, contender, scenario, traffic)?;
            runs.push(run);
        }
    }
    Ok(runs)
}

fn measure_run(
    harness: &Harness,
    contender: Contender,
    scenario: Scenario,
    traffic: Traffic,
) -> Result<ServiceRun> {
    let tree = Arc::new(match scenario.shape {
        Shape::HostWeights => Tree::create("bench")?,
        _ => Tree::create_with_v2_weights("bench")?,
    });
    let online_pod = match scenario.shape {
        Shape::SmallRequest => tree.add_pod_requesting(Qos::Guaranteed, SMALL_REQUEST_MILLIS)?,
        _ => tree.add_pod(Qos::Burstable)?,
    };
    let _neighbour = match contender {
        Contender::Alone => None,
        _ => Some(scenario.neighbour.start(&tree, harness.cores)?),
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

    let has_target = scenario.max_relative_p99().is_some();
    let beside_sleepers = scenario.neighbour == Neighbour::Sleepers;

    let against_no_agent = result.ratio(&name, label, Contender::NoAgent.label(), RELATIVE_P99);
    let most = if has_target && beside_sleepers {
        0.5
    } else {
        1.0
    };
    result.check_target(
        &claim("p99, × no agent"),
        against_no_agent,
        Bound::AtMost(most),
    );

    if let Some(most) = scenario.max_relative_p99() {
        let relative_p99 = result.median(&name, label, RELATIVE_P99);
        result.check_target(&claim(RELATIVE_P99), relative_p99, Bound::AtMost(most));
    }

    // Jobs that sleep do not always want the whole budget.
    if has_target && !beside_sleepers {
        let share = result.median(&name, label, SHARE_OF_BUDGET);
        result.check_target(&claim(SHARE_OF_BUDGET), share, Bound::AtLeast(97.0));
    }
}
