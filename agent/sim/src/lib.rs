//! The fault simulator, which runs the real Governor in simulated worlds, in virtual time.
//!
//! A *world* is one node with its pods, its policies and the faults that befall it. A seed decides
//! everything about a world, so a failure replays exactly.
//!
//! | module | holds |
//! | --- | --- |
//! | `world` | The phases of a run, its main loop, and the faults. |
//! | `agent` | The process around the Governor, and its requests to the API server. |
//! | `environment` | Everything but the agent, made of the modules below. |
//! | `hardware`, `kernel`, `pod_cgroups` | The node. |
//! | `cluster`, `plan`, `tenants` | The control plane, the operator's policies, and the pods' behaviour. |
//! | `budget` | The eviction budget, and the other nodes that compete for it. |
//! | `checks` | Plimsoll's promises, as assertions about the world. |
//!
//! `fleet` and `storm` are separate simulations of many nodes, which `overrun` checks. So is
//! `autoscale`, which runs the models in `autoscalers`.

mod agent;
mod autoscale;
pub mod autoscalers;
mod budget;
mod checks;
mod cluster;
mod environment;
mod fleet;
mod hardware;
mod kernel;
mod overrun;
mod plan;
mod pod_cgroups;
mod storm;
mod tenants;
mod timeline;
mod world;

use std::{
    process::ExitCode,
    time::{Duration, Instant},
};

use clap::Parser;

use self::{timeline::START, world::SimWorld};

const DEFAULT_SEED_COUNT: u64 = 1000;
const USUAL_BUSY_TIME: Duration = Duration::from_mins(30);
/// Prediction needs a day of history, so one world in [`LONG_WORLD_INTERVAL`] is busy this long.
const LONG_BUSY_TIME: Duration = Duration::from_hours(26);
const LONG_WORLD_INTERVAL: u64 = 250;
const SECONDS_PER_DAY: f64 = 86_400.0;

/// Runs the real Governor in simulated worlds, and checks its promises
#[derive(Parser)]
#[command(bin_name = "cargo xtask sim", args_conflicts_with_subcommands = true)]
struct SimOptions {
    #[command(subcommand)]
    command: Option<SimCommand>,
    /// How many seeds to run [default: 1000, or 1 with --seed]
    #[arg(long, value_name = "N")]
    seeds: Option<u64>,
    /// The first of them [default: 0]
    #[arg(long, value_name = "S")]
    seed: Option<u64>,
    /// How long each world is busy [default: 30m, and for every 250th seed 26h]
    #[arg(long, value_name = "DURATION", value_parser = plimsoll_core::text::parse_duration)]
    busy: Option<Duration>,
    /// Go on after a failure, and give each only its first line
    #[arg(long)]
    keep_going: bool,
}

#[derive(clap::Subcommand)]
enum SimCommand {
    /// Run pools under models of Karpenter and Cluster Autoscaler, with and without Plimsoll
    Autoscale(autoscale::AutoscaleOptions),
    /// Compare no balance, steering and rebalancing on a fleet that is packed from a trace
    Fleet(fleet::FleetOptions),
    #[command(hide = true)]
    Storm(storm::StormOptions),
}

impl SimCommand {
    fn run(self) -> anyhow::Result<()> {
        match self {
            Self::Autoscale(options) => autoscale::run(&options),
            Self::Fleet(options) => fleet::compare(&options),
            Self::Storm(options) => {
                let runtime = tokio::runtime::Builder::new_current_thread()
                    .enable_all()
                    .build()?;
                runtime.block_on(storm::run(options))
            }
        }
    }
}

/// Runs the simulator's command line.
pub fn main() -> ExitCode {
    let options = SimOptions::parse();
    let Some(command) = options.command else {
        return run_seeds(&options);
    };

    match command.run() {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            println!("{error:#}");
            ExitCode::FAILURE
        }
    }
}

/// Runs a world for each seed, and prints the failures and a summary.
fn run_seeds(options: &SimOptions) -> ExitCode {
    let default_count = if options.seed.is_some() {
        1
    } else {
        DEFAULT_SEED_COUNT
    };
    let count = options.seeds.unwrap_or(default_count);
    let first_seed = options.seed.unwrap_or(0);
    let seeds = (first_seed..=u64::MAX).take(count.try_into().unwrap_or(usize::MAX));

    let started = Instant::now();
    let mut passed = 0;
    let mut simulated_time = Duration::ZERO;
    let mut orders = 0;
    for seed in seeds {
        match run_seed(seed, options.busy) {
            Ok(run) => {
                passed += 1;
                simulated_time += run.simulated_time;
                orders += run.eviction_orders;
            }
            Err(failure) if options.keep_going => {
                println!("{}", failure.lines().next().unwrap_or_default());
            }
            Err(failure) => {
                println!("{failure}");
                return ExitCode::FAILURE;
            }
        }
    }

    let days = simulated_time.as_secs_f64() / SECONDS_PER_DAY;
    let took = started.elapsed().as_secs_f64();
    println!(
        "{passed} of {count} seeds pass: {days:.1} node-days and {orders} eviction orders in {took:.1} s"
    );
    if passed == count {
        ExitCode::SUCCESS
    } else {
        ExitCode::FAILURE
    }
}

/// The totals of a world in which every check passed.
struct PassedRun {
    simulated_time: Duration,
    eviction_orders: usize,
}

/// Runs one world. The error describes the failed check, the world, and its latest events.
fn run_seed(seed: u64, busy_time: Option<Duration>) -> Result<PassedRun, String> {
    let is_long = seed % LONG_WORLD_INTERVAL == LONG_WORLD_INTERVAL - 1;
    let default_busy_time = if is_long {
        LONG_BUSY_TIME
    } else {
        USUAL_BUSY_TIME
    };

    let mut world = SimWorld::new(seed);
    let outcome = world.run(busy_time.unwrap_or(default_busy_time));

    let time = &world.env.time;
    if let Err(error) = outcome {
        let at = time.seconds_since(START);
        let hardware = world.env.kernel.hardware;
        let tenants = &world.tenants;
        let plan = world.env.cluster.plan;
        return Err(format!(
            "seed {seed} fails at {at:.2} s: {error:#}\n\n{hardware:?}\n{tenants:?}\n{plan:?}\n\n{time}"
        ));
    }
    Ok(PassedRun {
        simulated_time: time.now.since(START),
        eviction_orders: world.env.checks.order_count(),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn assert_passes(seed: u64) -> PassedRun {
        run_seed(seed, None).unwrap_or_else(|failure| panic!("{failure}"))
    }

    #[test]
    fn a_fixed_set_of_seeds_passes() {
        let orders: usize = (0..40)
            .map(|seed| assert_passes(seed).eviction_orders)
            .sum();

        assert!(orders > 0, "no world was overloaded");
    }

    #[test]
    fn a_world_that_lasts_long_enough_for_prediction_passes() {
        let mut world = (0..)
            .map(SimWorld::new)
            .find(SimWorld::gathers_history)
            .unwrap();

        world.run(LONG_BUSY_TIME).unwrap();

        assert!(world.has_predicted);
    }

    #[test]
    fn a_node_that_waits_for_the_budget_gets_its_turn() {
        let waits_and_then_evicts = |seed| {
            let mut world = SimWorld::new(seed);
            world.run(USUAL_BUSY_TIME).unwrap();
            world.env.checks.has_evicted_after_waiting()
        };

        assert!((0..40).any(waits_and_then_evicts));
    }

    /// This world's best-effort cache reaches the margin only long after the busy phase has ended.
    #[test]
    fn a_world_whose_page_cache_fills_slowly_passes() {
        assert_passes(180_199_089);
    }

    #[test]
    fn a_seed_replays_exactly() {
        let log_of = |seed| {
            let mut world = SimWorld::new(seed);
            world.run(Duration::from_mins(10)).unwrap();
            world.env.time.to_string()
        };

        assert_eq!(log_of(3), log_of(3));
        assert_ne!(log_of(3), log_of(4));
    }
}
