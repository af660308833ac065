//! Runs the real Governor in a simulated world, in virtual time. A seed picks the world.

mod agent;
mod checks;
mod cluster;
mod driver;
mod fleet;
mod guards;
mod hardware;
mod kernel;
mod overrun;
mod plan;
mod protection;
mod storm;
mod sums;
mod surroundings;
mod tenants;
mod timeline;
mod truth;
mod world;
mod writer;

use std::{
    process::ExitCode,
    time::{Duration, Instant},
};

use clap::Parser;

use self::{timeline::START, world::World};

/// Runs the real Governor in simulated worlds, and checks its promises
#[derive(Parser)]
#[command(bin_name = "cargo xtask sim", args_conflicts_with_subcommands = true)]
struct Options {
    #[command(subcommand)]
    command: Option<Command>,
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
enum Command {
    /// Compare no balance, steering and rebalancing on a fleet that is packed from a trace
    Fleet(fleet::FleetOptions),
    #[command(hide = true)]
    Storm(storm::Options),
}

impl Command {
    fn run(self) -> anyhow::Result<()> {
        match self {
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

/// How long the world lived and how many evictions were ordered, or what went wrong.
fn run(seed: u64, busy: Option<Duration>) -> Result<(Duration, usize), String> {
    // Prediction needs a day of history.
    let usual = Duration::from_mins(if seed % 250 == 249 { 26 * 60 } else { 30 });
    let mut world = World::new(seed);
    let outcome = world.run(busy.unwrap_or(usual));
    let (time, it) = (&world.around.time, &world.around);
    outcome.map(|()| (time.now.since(START), it.checks.order_count())).map_err(|error| {
        let (at, hardware, tenants) = (time.seconds_since(START), it.kernel.hardware, &world.tenants);
        format!("seed {seed} fails at {at:.2} s: {error:#}\n\n{hardware:?}\n{tenants:?}\n{:?}\n\n{time}", it.cluster.plan)
    })
}

pub fn main() -> ExitCode {
    let Options {
        command,
        seeds,
        seed,
        busy,
        keep_going,
    } = Options::parse();
    if let Some(command) = command {
        let outcome = command.run().inspect_err(|error| println!("{error:#}"));
        return if outcome.is_ok() {
            ExitCode::SUCCESS
        } else {
            ExitCode::FAILURE
        };
    }
    let (count, start) = (
        seeds.unwrap_or(if seed.is_some() { 1 } else { 1000 }),
        Instant::now(),
    );
    let (mut passed, mut lived, mut orders) = (0, Duration::ZERO, 0);
    for seed in (seed.unwrap_or(0)..=u64::MAX).take(count.try_into().unwrap_or(usize::MAX)) {
        match run(seed, busy) {
            Ok((span, ordered)) => {
                (passed, lived, orders) = (passed + 1, lived + span, orders + ordered)
            }
            Err(failure) if keep_going => {
                println!("{}", failure.lines().next().unwrap_or_default())
            }
            Err(failure) => {
                println!("{failure}");
                return ExitCode::FAILURE;
            }
        }
    }
    let (days, took) = (
        lived.as_secs_f64() / 86_400.0,
        start.elapsed().as_secs_f64(),
    );
    println!(
        "{passed} of {count} seeds pass: {days:.1} node-days and {orders} eviction orders in {took:.1} s"
    );
    if passed == count {
        ExitCode::SUCCESS
    } else {
        ExitCode::FAILURE
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_fixed_set_of_seeds_passes() {
        let orders = (0..40).map(|seed| {
            run(seed, None)
                .unwrap_or_else(|failure| panic!("{failure}"))
                .1
        });
        assert!(orders.sum::<usize>() > 0, "no world was overloaded");
    }

    #[test]
    fn a_world_that_lasts_long_enough_for_prediction_passes() {
        let mut world = (0..).map(World::new).find(World::gathers_history).unwrap();
        world.run(Duration::from_hours(26)).unwrap();
        assert!(world.has_predicted);
    }

    /// Its best-effort cache reaches the margin only long after the world has stood still.
    #[test]
    fn a_world_whose_page_cache_fills_slowly_passes() {
        run(180_199_089, None).unwrap_or_else(|failure| panic!("{failure}"));
    }

    #[test]
    fn a_seed_replays_exactly() {
        let story = |seed| {
            let mut world = World::new(seed);
            world.run(Duration::from_mins(10)).unwrap();
            world.around.time.to_string()
        };
        assert!(story(3) == story(3) && story(3) != story(4));
    }
}
