//! The table of what Plimsoll saves under each autoscaler, on pools of large nodes.
//!
//! Each side of a comparison gets the family of machines that is cheapest for it, since amplified CPU
//! calls for more memory with each core.

use std::time::Duration;

use anyhow::{Context, Result};
use plimsoll_core::model::{Autoscaler, Survive};
use rayon::prelude::*;

use super::{
    outcome::Outcome,
    run::Run,
    scenario::Scenario,
    services::{self, Service},
    setup::{Family, PolicyChoice, Setup},
};

const DURATION: Duration = Duration::from_hours(14 * 24);
const MEASURED_FROM: Duration = Duration::from_hours(7 * 24);
const CORES_OF_A_NODE: u64 = 64;
const MADE_UP_CORES: f64 = 2400.0;
/// A policy with no reserve, whose ratios are high enough for the targets to decide.
const WITHOUT_RESERVE: PolicyChoice = PolicyChoice {
    max_cpu_ratio: 3.0,
    cpu_target_percent: 80,
    max_memory_ratio: 1.5,
    survive: Survive::None,
};

/// Prints the table, for made-up services and for the `traced` ones if there are any.
pub(super) fn print(traced: Option<&[Service]>, seed: u64) -> Result<()> {
    println!(
        "| services | autoscaler | `survive` | CPU ratio | cost an hour | saved | overloaded | moves a pod a day | longest Pending |"
    );
    println!("| --- | --- | --- | --- | --- | --- | --- | --- | --- |");

    let made_up = services::made_up(seed, MADE_UP_CORES);
    for (name, services) in [("traced", traced), ("made up", Some(&made_up))] {
        let Some(services) = services else {
            continue;
        };

        for autoscaler in [Autoscaler::Karpenter, Autoscaler::ClusterAutoscaler] {
            let pool = Setup {
                seed,
                autoscaler,
                scenario: Scenario::WeekOfDailyLoad,
                duration: DURATION,
                measured_from: MEASURED_FROM,
                services: services.to_vec(),
                is_from_trace: traced.is_some(),
                zones: 3,
                families: Vec::new(),
                cores: CORES_OF_A_NODE,
                policy: None,
                undone: None,
            };
            print_rows(name, &pool)?;
        }
    }
    Ok(())
}

fn print_rows(name: &str, pool: &Setup) -> Result<()> {
    let plain = cheapest_run(pool)?;
    print_row(name, pool, "no Plimsoll", &plain, &plain);

    // In three zones, the example's `survive` is `zone`.
    for (label, policy) in [
        ("`none`", WITHOUT_RESERVE),
        ("`zone`", PolicyChoice::EXAMPLE),
    ] {
        let outcome = cheapest_run(&Setup {
            policy: Some(policy),
            ..pool.clone()
        })?;
        print_row(name, pool, label, &outcome, &plain);
    }
    Ok(())
}

/// Runs the pool on each choice of machines, and returns the outcome that costs the least.
///
/// Karpenter may always use the families with more memory too.
fn cheapest_run(pool: &Setup) -> Result<Outcome> {
    // The first family has too little memory for amplified CPU.
    let first = usize::from(pool.policy.is_some());

    let run_from_family = |index: usize| {
        let families = Family::ALL[index..].to_vec();
        Run::new(
            &Setup {
                families,
                ..pool.clone()
            },
            None,
        )
        .finish()
    };
    let outcomes = (first..first + 2).into_par_iter().map(run_from_family);

    let outcomes = outcomes.collect::<Result<Vec<_>>>()?;
    let cheapest = outcomes
        .into_iter()
        .min_by(|a, b| a.cost.total_cmp(&b.cost));
    cheapest.context("there is no family of machines")
}

fn print_row(name: &str, pool: &Setup, policy: &str, outcome: &Outcome, plain: &Outcome) {
    let ratio = match outcome.cpu_ratio {
        Some(ratio) => format!("{}, by the {}", ratio.value, ratio.limit.description()),
        None => String::new(),
    };
    println!(
        "| {name} | {} | {policy} | {ratio} | {:.2} | {:.0}% | {:.3}% | {:.2} | {} s |",
        pool.autoscaler,
        outcome.cost,
        100.0 * (1.0 - outcome.cost / plain.cost),
        100.0 * outcome.overloaded,
        outcome.moves_per_pod_day,
        outcome.longest_pending.as_secs()
    );
}
