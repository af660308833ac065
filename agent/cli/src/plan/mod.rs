//! `plimsoll plan`

mod allocatable;
mod types;

use anyhow::Result;

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    /// Show what a provider's kubelet leaves for pods on one machine
    Allocatable(allocatable::Options),
    /// Rank instance types by their effective price, and by what workloads would cost on them
    Types(Box<types::Options>),
}

pub(crate) async fn run(command: Command) -> Result<()> {
    match command {
        Command::Allocatable(options) => allocatable::run(&options),
        Command::Types(options) => types::run(*options).await,
    }
}
