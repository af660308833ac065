//! The measurements. Each can be run by itself.

mod burst;
mod cluster;
mod consumption;
mod latency;
mod memory;
mod overhead;
mod prediction;
mod probe;
mod reaction;
mod services;
mod tail;
mod trace;

use anyhow::Result;
use plimsoll_rig::{Qos, Tree};
use serde::{Deserialize, Serialize};

pub(super) use self::latency::{Neighbour, Shape};
pub(super) use self::services::SERVICES;
pub(super) use self::tail::{BUSY, JOBS, P99, P999};
use super::harness::Harness;
use super::results::Outcome;

#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, clap::ValueEnum,
)]
#[serde(rename_all = "lowercase")]
pub(super) enum Section {
    /// How soon a rise in online load cuts the quota
    Reaction,
    /// The online tail beside best-effort neighbours
    Latency,
    /// The tails of nginx and Redis beside a compiler and zstd
    Services,
    /// What best-effort pods really get of their budget
    Consumption,
    /// A bursty service under a CPU limit, with and without burst
    Burst,
    /// What `plimsoll why` costs while it traces
    Trace,
    /// The agent's CPU, against pollers
    Overhead,
    /// The cost of a scheduler event
    Probe,
    /// The agent's memory, before and after churn
    Memory,
    /// The agent's memory and CPU with every rule on, against a real API server
    Cluster,
    /// The predicted peak against simpler predictors; needs --bitbrains
    Prediction,
}

impl Section {
    pub(super) fn run(self, harness: &Harness) -> Result<Outcome> {
        match self {
            Self::Reaction => reaction::run(harness),
            Self::Latency => latency::run(harness),
            Self::Consumption => consumption::run(harness),
            Self::Burst => burst::run(harness),
            Self::Trace => trace::run(harness),
            Self::Overhead => overhead::run(harness),
            Self::Probe => probe::run(harness),
            Self::Memory => memory::run(harness),
            Self::Services => services::run(harness),
            Self::Cluster => cluster::run(harness),
            Self::Prediction => prediction::run(harness),
        }
    }
}

/// The CPU seconds so far of the online pod and of its neighbours.
fn cpu_seconds(tree: &Tree) -> Result<[f64; 2]> {
    let times = [
        tree.cpu_time(Qos::Burstable)?,
        tree.cpu_time(Qos::BestEffort)?,
    ];
    Ok(times.map(|time| time.as_secs_f64()))
}
