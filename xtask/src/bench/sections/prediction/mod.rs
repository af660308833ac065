//! The prediction section: Plimsoll's predictor of a node's peak use, against simpler ones.
//!
//! Each scenario fills random nodes with workloads from a real trace. Plimsoll's predictions come
//! from `plimsoll replay`, and `scoring` works out the others and compares them with what followed.

mod node;
mod replay;
mod scoring;
mod workload;

use anyhow::{Context, Result};
use rand::SeedableRng;
use rand::rngs::SmallRng;
use serde_json::json;

use self::node::{PODS_PER_NODE, Turnover};
use self::scoring::{ORACLE, PLIMSOLL, Scores};
use self::workload::{Resource, Workload};
use crate::bench::harness::Harness;
use crate::bench::results::{Bound, SectionResult};

// The measures of each predictor.
const DENSITY: &str = "density";
const MISSES: &str = "misses, %";
const OVERLOADS: &str = "overloads, %";

/// The scenario whose replays are also timed.
const TIMED_SCENARIO: &str = "Bitbrains, CPU";
const REPLAY_SCENARIO: &str = "20 workloads, 14 days";
const REPLAY_SECONDS: &str = "seconds to replay";

/// The target for Plimsoll's density, as a share of the oracle's.
const MIN_DENSITY_SHARE: f64 = 0.97;
/// The density target where pods are replaced. This share results from counting each pod that has
/// no history as its request, divided by the greatest amplification ratio.
const MIN_DENSITY_SHARE_WITH_TURNOVER: f64 = 0.961;

/// A pool of workloads from which nodes are filled, and the resource to predict.
struct Scenario<'a> {
    name: &'static str,
    workloads: Vec<&'a Workload>,
    resource: Resource,
    turnover: Turnover,
}

impl<'a> Scenario<'a> {
    /// Returns a scenario that predicts CPU, on nodes whose pods all stay.
    fn new(name: &'static str, workloads: impl IntoIterator<Item = &'a Workload>) -> Self {
        Self {
            name,
            workloads: workloads.into_iter().collect(),
            resource: Resource::Cpu,
            turnover: Turnover::None,
        }
    }
}

pub(super) fn run(harness: &Harness) -> Result<SectionResult> {
    let options = harness.options;
    let bitbrains_path = options
        .bitbrains
        .as_ref()
        .context("give the trace with --bitbrains FILE")?;
    let bitbrains = workload::read_trace(bitbrains_path)?;
    let google = match &options.google {
        Some(path) => Some(workload::read_trace(path)?),
        None => None,
    };

    let node_count = harness.full_or_quick(100, 3);
    let mut result = harness.new_result(json!({
        "nodes": node_count,
        "workloadsPerNode": PODS_PER_NODE,
    }))?;

    for scenario in scenarios(&bitbrains, google.as_deref()) {
        measure(harness, &mut result, &scenario, node_count)?;
        check_targets(&mut result, &scenario);
    }

    let seconds = result.median(REPLAY_SCENARIO, PLIMSOLL, REPLAY_SECONDS);
    result.check_target(REPLAY_SECONDS, seconds, Bound::AtMost(1.0));
    Ok(result)
}

fn scenarios<'a>(bitbrains: &'a [Workload], google: Option<&'a [Workload]>) -> Vec<Scenario<'a>> {
    let even_half = bitbrains.iter().step_by(2);
    let odd_half = bitbrains.iter().skip(1).step_by(2);

    let mut scenarios = vec![
        Scenario::new(TIMED_SCENARIO, bitbrains),
        Scenario::new("Bitbrains, the half that was tuned on", even_half),
        Scenario::new("Bitbrains, the half that was held back", odd_half),
        Scenario {
            turnover: Turnover::Half,
            ..Scenario::new("Bitbrains, pods arriving and leaving", bitbrains)
        },
    ];

    if let Some(google) = google {
        scenarios.push(Scenario::new("Google, CPU", google));
        scenarios.push(Scenario {
            resource: Resource::Memory,
            ..Scenario::new("Google, memory", google)
        });
    }
    scenarios
}

/// Scores every predictor on so many random nodes, and records the means.
fn measure(
    harness: &Harness,
    result: &mut SectionResult,
    scenario: &Scenario,
    node_count: usize,
) -> Result<()> {
    // The seed is fixed, so that every run of the benchmark gets the same nodes.
    let mut rng = SmallRng::seed_from_u64(1);
    let mut scores = Scores::new();

    for _ in 0..node_count {
        harness.check_interrupted()?;
        let pods = node::random_pods(&scenario.workloads, scenario.turnover, &mut rng);

        let replay = replay::run(&harness.agent_binary, &pods, scenario.resource)?;
        if scenario.name == TIMED_SCENARIO {
            let seconds = replay.elapsed.as_secs_f64();
            result.record(REPLAY_SCENARIO, PLIMSOLL, &[(REPLAY_SECONDS, seconds)]);
        }

        scoring::score_node(&pods, scenario.resource, &replay.peaks, &mut scores)?;
    }

    for (predictor, score) in scores {
        let readings = [
            (DENSITY, score.mean_density()),
            (MISSES, score.miss_percent()),
            (OVERLOADS, score.overload_percent()),
        ];
        result.record(scenario.name, predictor, &readings);
    }
    Ok(())
}

fn check_targets(result: &mut SectionResult, scenario: &Scenario) {
    let name = scenario.name;

    let min_density_share = match scenario.turnover {
        Turnover::None => MIN_DENSITY_SHARE,
        Turnover::Half => MIN_DENSITY_SHARE_WITH_TURNOVER,
    };
    let density_share = result.ratio(name, PLIMSOLL, ORACLE, DENSITY);
    let claim = format!("{name}: density, × the oracle's");
    result.check_target(&claim, density_share, Bound::AtLeast(min_density_share));

    for (measure, max_percent) in [(MISSES, 20.0), (OVERLOADS, 0.5)] {
        let percent = result.median(name, PLIMSOLL, measure);
        let claim = format!("{name}: {measure}");
        result.check_target(&claim, percent, Bound::AtMost(max_percent));
    }
}
