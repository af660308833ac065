//! A fleet of real Governors under one `BalancePolicy`, with a model of the stock scheduler. Only
//! CPU is simulated.

mod cluster;
mod driver;
mod node;
#[cfg(test)]
mod tests;

use std::{path::PathBuf, time::Duration};

use anyhow::Result;

use self::cluster::{Cluster, Demand, Setup};
use plimsoll_core::{
    model::{PerResource, Share},
    policy::Balance,
};
use plimsoll_offline::{
    replay::{TracedWorkload, UsageSample, UsageTrace, WorkloadLimit},
    text::Input,
};

const LINE: Share = Share(0.7);

#[derive(clap::Args)]
pub(crate) struct Options {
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
    #[arg(long, value_name = "DURATION", default_value = "24h", value_parser = plimsoll_core::text::parse_duration)]
    life: Duration,
    #[arg(long, default_value_t = 0)]
    seed: u64,
}

fn balance(after_minutes: Option<u64>) -> Balance {
    let line = PerResource {
        cpu: LINE,
        memory: Share(0.85),
    };
    Balance {
        threshold: line,
        rebalance_after: after_minutes.map(Duration::from_mins),
    }
}

/// Each workload's request, and its use in each step. A gap is no use.
fn demands(trace: &UsageTrace) -> Vec<Demand> {
    let demand = |TracedWorkload { timeline, .. }: &TracedWorkload| Demand {
        request: timeline
            .request_changes
            .iter()
            .map(|change| change.requests.cpu)
            .max()
            .unwrap_or_default(),
        used: (0..trace.steps)
            .map(|step| {
                timeline
                    .at(step)
                    .and_then(UsageSample::cpu)
                    .unwrap_or_default()
            })
            .collect(),
    };
    trace.workloads.iter().map(demand).collect()
}

/// Runs the same pods and roll-outs under each policy, and prints a table.
pub(crate) fn compare(options: &Options) -> Result<()> {
    let Options {
        nodes,
        cores,
        ratio,
        days,
        life,
        seed,
        ..
    } = *options;
    let demands = demands(&UsageTrace::read(
        Input::open(&options.trace)?,
        WorkloadLimit {
            max: usize::MAX,
            advice: "",
        },
        drop,
    )?);
    let (setup, mut unbalanced) = (
        Setup {
            nodes,
            cores,
            ratio,
            life,
            seed,
        },
        None,
    );
    println!(
        "| policy | pods | mean load | time above the line | against none | pods moved a day |"
    );
    println!("| --- | --- | --- | --- | --- | --- |");
    for (name, balance) in [
        ("none", None),
        ("steering", Some(balance(None))),
        ("rebalancing after 10m", Some(balance(Some(10)))),
        ("rebalancing after 2m", Some(balance(Some(2)))),
    ] {
        let mut cluster = Cluster::new(setup, &demands, balance)?;
        cluster.run(Duration::from_hours(24 * days))?;
        let (pods, above) = (cluster.pod_count(), cluster.share_above_the_line());
        println!(
            "| {name} | {pods} | {:.0}% | {:.2}% | {:.2} | {:.2}% |",
            100.0 * cluster.mean_load(),
            100.0 * above,
            above / *unbalanced.get_or_insert(above),
            100.0 * cluster.moves.len() as f64 / (pods as f64 * days as f64)
        );
    }
    Ok(())
}
