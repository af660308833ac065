//! The fleet simulator, which compares no balancing, steering and rebalancing on one trace.
//!
//! Each node runs the real Governor under one `BalancePolicy`, beside the controller's choice of
//! moves, the eviction budget and the scheduler model. Only CPU is simulated.

mod agent;
mod driver;
mod simulation;
#[cfg(test)]
mod tests;

use std::{path::PathBuf, time::Duration};

use anyhow::Result;
use plimsoll_core::{
    model::{PerResource, Share},
    policy::Balance,
    text::parse_duration,
};
use plimsoll_offline::{
    replay::{UsageSample, UsageTrace, WorkloadLimit},
    text::DataFile,
};

use self::simulation::{CPU_THRESHOLD, Fleet, FleetSetup, WorkloadDemand};

#[derive(clap::Args)]
pub(crate) struct FleetOptions {
    /// A trace, as for `plimsoll replay`
    trace: PathBuf,
    #[arg(long, default_value_t = 50)]
    nodes: usize,
    /// Of each node
    #[arg(long, default_value_t = 64)]
    cores: u64,
    /// The static CPU ratio; nine tenths of the amplified room are requested
    #[arg(long, default_value_t = 3.0)]
    ratio: f64,
    #[arg(long, default_value_t = 7)]
    days: u64,
    /// How long a pod lives on average, before a roll-out replaces it
    #[arg(long, value_name = "DURATION", default_value = "24h", value_parser = parse_duration)]
    life: Duration,
    #[arg(long, default_value_t = 0)]
    seed: u64,
}

/// Runs the same pods and roll-outs under each policy, and prints a table.
pub(crate) fn compare(options: &FleetOptions) -> Result<()> {
    let unlimited = WorkloadLimit {
        max: usize::MAX,
        advice: "",
    };
    let trace = UsageTrace::read(DataFile::open(&options.trace)?, unlimited)?;
    let demands = demands_of(&trace);
    let setup = FleetSetup {
        nodes: options.nodes,
        cores: options.cores,
        ratio: options.ratio,
        pod_lifetime: options.life,
        seed: options.seed,
    };

    println!(
        "| policy | pods | mean load | time above the threshold | against none | pods moved a day |"
    );
    println!("| --- | --- | --- | --- | --- | --- |");

    let mut above_with_no_policy = None;
    for (name, balance) in [
        ("none", None),
        ("steering", Some(steering())),
        ("rebalancing after 10m", Some(rebalancing_after(10))),
        ("rebalancing after 2m", Some(rebalancing_after(2))),
    ] {
        let mut fleet = Fleet::new(setup, &demands, balance.as_ref())?;
        fleet.run(Duration::from_hours(24 * options.days))?;

        let pods = fleet.pod_count();
        let above = fleet.share_above_threshold();
        let baseline = *above_with_no_policy.get_or_insert(above);
        let moved_a_day = fleet.move_count() as f64 / (pods as f64 * options.days as f64);
        println!(
            "| {name} | {pods} | {:.0}% | {:.2}% | {:.2} | {:.2}% |",
            100.0 * fleet.mean_load(),
            100.0 * above,
            above / baseline,
            100.0 * moved_a_day
        );
    }
    Ok(())
}

fn steering() -> Balance {
    Balance {
        threshold: PerResource {
            cpu: CPU_THRESHOLD,
            memory: Share(0.85),
        },
        rebalance_after: None,
    }
}

fn rebalancing_after(minutes: u64) -> Balance {
    Balance {
        rebalance_after: Some(Duration::from_mins(minutes)),
        ..steering()
    }
}

/// Returns each workload's highest request, and its use at each step. A gap counts as no use.
fn demands_of(trace: &UsageTrace) -> Vec<WorkloadDemand> {
    let mut demands = Vec::new();
    for workload in &trace.workloads {
        let timeline = &workload.timeline;
        let changes = timeline.request_changes.iter();
        let request = changes.map(|change| change.requests.cpu).max();
        let use_at = |step| timeline.at(step).and_then(UsageSample::cpu);

        demands.push(WorkloadDemand {
            request: request.unwrap_or_default(),
            used: (0..trace.steps)
                .map(|step| use_at(step).unwrap_or_default())
                .collect(),
        });
    }
    demands
}
