//! The benchmark's command line.
//!
//! The doc comments on fields and variants are its help text.

use std::path::PathBuf;

use clap::ValueEnum;
use serde::{Deserialize, Serialize};

use super::contender::Contender;
use super::neighbour::Neighbour;

/// The arguments of `cargo xtask bench`: what to measure, and where the results go.
#[derive(Debug, clap::Args)]
pub struct Options {
    /// All of them, if none is named.
    sections: Vec<Section>,
    /// How often to repeat each comparison, in place of each section's own number.
    #[arg(long, value_parser = clap::value_parser!(u16).range(1..))]
    pub(super) repeats: Option<u16>,
    /// One short repeat: shows that the benchmark works, and measures nothing reliably.
    #[arg(long)]
    pub(super) quick: bool,
    /// The contenders for reaction, latency and consumption, in place of the usual ones. The
    /// sections on cost take the first that is Plimsoll.
    #[arg(long, value_name = "CONTENDER")]
    pub(super) only: Vec<Contender>,
    /// Measure latency beside these neighbours only.
    #[arg(long)]
    pub(super) neighbour: Vec<Neighbour>,
    /// Measure latency of these kinds of online pod only.
    #[arg(long)]
    pub(super) shape: Vec<Shape>,
    /// Measure the services at these thresholds only.
    #[arg(long, value_name = "PERCENT", value_parser = clap::value_parser!(u64).range(1..=100))]
    pub(super) threshold: Vec<u64>,
    /// The Bitbrains trace, as gzip CSV. Without it prediction and assess are left out.
    #[arg(long, value_name = "FILE")]
    pub(super) bitbrains: Option<PathBuf>,
    /// The Google trace, as gzip CSV.
    #[arg(long, value_name = "FILE", requires = "bitbrains")]
    pub(super) google: Option<PathBuf>,
    /// The Cargo profile to build the agent with.
    #[arg(long, default_value = "release")]
    pub(super) profile: String,
    /// Measure this binary, and build no agent.
    #[arg(long, value_name = "FILE", conflicts_with = "profile")]
    pub(super) agent: Option<PathBuf>,
    /// Another build of the agent, such as the last release. Without it baseline is left out.
    #[arg(long, value_name = "FILE")]
    pub(super) baseline: Option<PathBuf>,
    /// The folder of results, by default target/bench. Sections that are not run are kept.
    #[arg(long, value_name = "DIR")]
    pub(super) out: Option<PathBuf>,
}

impl Options {
    /// Returns the sections that were named, or else all that can be run.
    pub(super) fn chosen_sections(&self) -> Vec<Section> {
        if !self.sections.is_empty() {
            return self.sections.clone();
        }

        let mut sections = Section::value_variants().to_vec();
        if self.bitbrains.is_none() {
            sections.retain(|section| !matches!(section, Section::Prediction | Section::Assess));
        }
        if self.baseline.is_none() {
            sections.retain(|section| *section != Section::Baseline);
        }
        sections
    }
}

/// The name of a section of the benchmark.
///
/// The results list the sections in this order, with the variants' names as headings.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, ValueEnum)]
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
    /// The agent's CPU beside many best-effort threads and a fork storm
    Threads,
    /// The cost of a scheduler event
    Probe,
    /// The agent's memory, before and after churn
    Memory,
    /// The agent's memory and CPU with every rule on, against a real API server
    Cluster,
    /// Reaction and the agent's CPU, against another build; needs --baseline
    Baseline,
    /// The predicted peak against simpler predictors; needs --bitbrains
    Prediction,
    /// The nodes that `assess` finds beside the alternatives, and its speed; needs --bitbrains
    Assess,
}

/// The online pod of the latency section. Unless it says otherwise, it has steady traffic, requests a
/// core, and has cgroup v2's weights.
#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub(super) enum Shape {
    Steady,
    Bursty,
    /// A Guaranteed pod that requests a quarter of a core
    SmallRequest,
    /// The weights of the host's own cgroup version
    HostWeights,
}
