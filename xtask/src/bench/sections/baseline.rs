//! The baseline section: the agent's reaction and CPU use, against those of another build of it.
//!
//! The two builds take turns in one run, so that drift in the machine's speed favours neither.

use anyhow::{Context, Result};
use serde_json::json;

use super::overhead::{self, CPU, HEAVY, TYPICAL};
use super::reaction::{self, CALM_SCENARIO, REACTION_TIME};
use crate::bench::contender::Contender;
use crate::bench::harness::{Harness, rotated};
use crate::bench::results::{Bound, SectionResult};

const THIS_BUILD: &str = "Plimsoll";
const BASELINE: &str = "Plimsoll, the baseline";

pub(super) fn run(harness: &Harness) -> Result<SectionResult> {
    let baseline_binary = harness.options.baseline.as_deref();
    let baseline_binary = baseline_binary.context("give --baseline another build of plimsoll")?;
    let baseline = harness.with_agent(baseline_binary)?;
    let builds = [(THIS_BUILD, harness), (BASELINE, &baseline)];

    let (warm_up, window) = overhead::warm_up_and_window(harness);
    let repeats = harness.repeats(6);
    let mut result = harness.new_result(json!({
        "repeats": repeats,
        "warmUpSeconds": warm_up.as_secs(),
        "windowSeconds": window.as_secs(),
    }))?;

    for repeat in 0..repeats {
        for (label, build) in rotated(&builds, repeat) {
            // Only with an idle root does every release set a quota by default.
            for time in reaction::measure_plimsoll(build, Contender::Systemd)? {
                result.record(CALM_SCENARIO, label, &[reaction::reading_of(time)]);
            }
        }
    }
    check_no_worse(&mut result, CALM_SCENARIO, REACTION_TIME);

    for scenario in [TYPICAL, HEAVY] {
        let (crowd, _loads) = scenario.start(harness)?;

        for repeat in 0..repeats {
            for (label, build) in rotated(&builds, repeat) {
                let readings = overhead::measure_agent(build, &crowd.tree, warm_up, window)?;
                result.record(scenario.name, label, &readings);
            }
        }
        check_no_worse(&mut result, scenario.name, CPU);
    }
    Ok(result)
}

fn check_no_worse(result: &mut SectionResult, scenario: &str, measure: &str) {
    let ratio = result.ratio(scenario, THIS_BUILD, BASELINE, measure);
    let claim = format!("{scenario}: {measure}, × the baseline's");
    result.check_target(&claim, ratio, Bound::AtMost(1.0));
}
