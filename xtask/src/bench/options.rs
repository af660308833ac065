//! The benchmark's command line.

use std::path::PathBuf;

use super::contender::Contender;
use super::sections::{Neighbour, Section, Shape};

/// What to measure, and where the results go.
#[derive(Debug, clap::Args)]
pub struct Options {
    /// All of them, if none is named.
    pub(super) sections: Vec<Section>,
    /// How often to repeat each comparison, in place of each section's own number.
    #[arg(long, value_parser = clap::value_parser!(u16).range(1..))]
    pub(super) repeats: Option<u16>,
    /// One short repeat: shows that the benchmark works, and measures nothing reliably.
    #[arg(long)]
    pub(super) quick: bool,
    /// The contenders for reaction, latency and consumption, in place of the usual ones.
    #[arg(long, value_name = "CONTENDER")]
    pub(super) only: Vec<Contender>,
    /// Measure latency beside these neighbours only.
    #[arg(long)]
    pub(super) neighbour: Vec<Neighbour>,
    /// Measure latency under these shapes of traffic only.
    #[arg(long)]
    pub(super) shape: Vec<Shape>,
    /// The Bitbrains trace for prediction, as gzip CSV. Without it that section is left out.
    #[arg(long, value_name = "FILE")]
    pub(super) bitbrains: Option<PathBuf>,
    /// The Google trace for prediction, as gzip CSV.
    #[arg(long, value_name = "FILE", requires = "bitbrains")]
    pub(super) google: Option<PathBuf>,
    /// The Cargo profile to build the agent with.
    #[arg(long, default_value = "release")]
    pub(super) profile: String,
    /// Measure this binary, and build no agent.
    #[arg(long, value_name = "FILE", conflicts_with = "profile")]
    pub(super) agent: Option<PathBuf>,
    /// The folder of results, by default target/bench. Sections that are not run are kept.
    #[arg(long, value_name = "DIR")]
    pub(super) out: Option<PathBuf>,
}
