//! The simulator of autoscaled pools, which runs each pool with and without Plimsoll.
//!
//! The pool's autoscaler is one of the models in `autoscalers`. The policy, the agents' reviews, the
//! controller's ratio and the eviction budget are the real code. Memory never runs out here.
//!
//! | module | holds |
//! | --- | --- |
//! | `setup`, `services`, `scenario` | What a seed decides. |
//! | `run` | The order of a step. |
//! | `pool`, `workloads` | The cloud, the scheduler, and the Deployments with their HPAs. |
//! | `plimsoll`, `agent` | The controller, admission and the agents. |
//! | `checks`, `remedy` | The invariants, and the measures whose absence must break them. |
//! | `outcome`, `cost` | The figures. |

mod agent;
mod checks;
mod cost;
mod outcome;
mod plimsoll;
mod pool;
mod remedy;
mod run;
mod scenario;
mod services;
mod setup;
#[cfg(test)]
mod tests;
mod workloads;

use std::{path::PathBuf, time::Instant};

use anyhow::{Result, anyhow, ensure};
use clap::ValueEnum;
use plimsoll_offline::{
    replay::{UsageTrace, WorkloadLimit},
    text::DataFile,
};
use rayon::prelude::*;

use self::{checks::HarmRates, remedy::Remedy, run::Run, services::Service, setup::Setup};

const DEFAULT_SEED_COUNT: u64 = 1000;
/// A hazard that this many seeds do not show has been missed.
const MAX_SEEDS_FOR_A_HAZARD: u64 = 300;
/// How many pods each workload of a trace becomes, which is two in each zone.
const REPLICAS_OF_TRACED: usize = 6;

#[derive(clap::Args)]
pub(crate) struct AutoscaleOptions {
    /// How many seeds to run [default: 1000, or 1 with --seed]
    #[arg(long, value_name = "N")]
    seeds: Option<u64>,
    /// The first of them [default: 0]
    #[arg(long, value_name = "S")]
    seed: Option<u64>,
    /// A trace as for `plimsoll replay`, from which a third of the pools take their services
    #[arg(long, value_name = "FILE")]
    trace: Option<PathBuf>,
    /// Run without this remedy
    #[arg(long, value_name = "REMEDY")]
    undo: Option<Remedy>,
    /// Undo each remedy in turn, and print how many seeds its hazard takes to show
    #[arg(long, conflicts_with_all = ["seeds", "seed", "undo"])]
    hazards: bool,
    /// Print the cost of large pools with and without Plimsoll, over two weeks
    #[arg(long, conflicts_with_all = ["seeds", "undo", "hazards"])]
    cost: bool,
}

pub(crate) fn run(options: &AutoscaleOptions) -> Result<()> {
    let mut traced = None;
    if let Some(path) = &options.trace {
        let unlimited = WorkloadLimit {
            max: usize::MAX,
            advice: "",
        };
        let trace = UsageTrace::read(DataFile::open(path)?, unlimited)?;
        traced = Some(services::from_trace(&trace, REPLICAS_OF_TRACED));
    }
    let traced = traced.as_deref();

    if options.cost {
        cost::print(traced, options.seed.unwrap_or(0))
    } else if options.hazards {
        print_hazards(traced)
    } else {
        run_seeds(options, traced)
    }
}

fn run_seeds(options: &AutoscaleOptions, traced: Option<&[Service]>) -> Result<()> {
    let default_count = if options.seed.is_some() {
        1
    } else {
        DEFAULT_SEED_COUNT
    };
    let count = options.seeds.unwrap_or(default_count);
    let first = options.seed.unwrap_or(0);

    let started = Instant::now();
    let results: Vec<_> = (first..first.saturating_add(count))
        .into_par_iter()
        .map(|seed| run_pair(&setup_for(seed, traced, options.undo)))
        .collect();

    let mut failures = Vec::new();
    let mut total = HarmRates::default();
    for result in results {
        match result {
            Ok(rates) => total = total + rates,
            Err(failure) => failures.push(failure),
        }
    }

    for failure in &failures {
        println!("{}", failure.summary);
    }
    if let [failure] = &failures[..] {
        println!("\n{}", failure.log);
    }

    let passed = count - failures.len() as u64;
    let summary = format!(
        "{passed} of {count} seeds pass in {:.0} s",
        started.elapsed().as_secs_f64()
    );
    ensure!(failures.is_empty(), summary);
    total.check()?;
    println!("{summary}\n{total}");
    Ok(())
}

fn print_hazards(traced: Option<&[Service]>) -> Result<()> {
    println!("| remedy undone | seed | shown as |\n| --- | --- | --- |");

    for remedy in Remedy::value_variants() {
        let (seed, failure) = (0..MAX_SEEDS_FOR_A_HAZARD)
            .find_map(|seed| Some((seed, hazard_in(seed, *remedy, traced)?)))
            .ok_or_else(|| anyhow!("undoing {remedy:?} shows no hazard"))?;
        println!("| {remedy:?} | {seed} | {} |", failure.cause);
    }
    Ok(())
}

/// Returns the failure of one seed without the remedy, if the hazard can arise there and does.
fn hazard_in(seed: u64, remedy: Remedy, traced: Option<&[Service]>) -> Option<Failure> {
    let setup = setup_for(seed, traced, Some(remedy));
    if !remedy.matters_in(setup.autoscaler, setup.scenario) {
        return None;
    }
    run_pair(&setup).err()
}

fn setup_for(seed: u64, traced: Option<&[Service]>, undone: Option<Remedy>) -> Setup {
    Setup {
        undone,
        ..Setup::from_seed(seed, traced)
    }
}

/// A check that did not hold.
struct Failure {
    cause: String,
    /// One line with the seed, the time, the cause and the pool.
    summary: String,
    /// The latest events, and the nodes.
    log: String,
}

/// Runs a pool without Plimsoll, and then with it and with every check.
fn run_pair(setup: &Setup) -> Result<HarmRates, Failure> {
    let describe = |run: &Run, error: anyhow::Error| {
        let hours = run.pool.elapsed().as_secs_f64() / 3600.0;
        let nodes = run.pool.cluster.nodes();
        let nodes: Vec<_> = nodes.map(|node| run.pool.describe(node)).collect();

        Failure {
            summary: format!(
                "seed {} fails at {hours:.2} h: {error:#} ({setup})",
                setup.seed
            ),
            cause: format!("{error:#}"),
            log: format!("{}\n{}", run.pool.time, nodes.join("\n")),
        }
    };

    let plain_setup = setup.without_plimsoll();
    let mut plain_run = Run::new(&plain_setup, None);
    let plain = plain_run
        .finish()
        .map_err(|error| describe(&plain_run, error))?;

    let mut run = Run::new(setup, Some(&plain));
    let outcome = run.finish().map_err(|error| describe(&run, error))?;
    Ok(run.harm_rates(&outcome))
}
