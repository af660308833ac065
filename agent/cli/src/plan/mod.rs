//! The `plimsoll plan` commands, which help to choose instance types before any node exists.

mod allocatable;
mod types;
mod types_table;

use anyhow::Result;

#[derive(clap::Subcommand)]
pub(crate) enum PlanCommand {
    /// Show what a provider's kubelet leaves for pods on one machine
    Allocatable(allocatable::AllocatableOptions),
    /// Rank instance types by their effective price, and by what workloads would cost on them
    Types(Box<types::TypesOptions>),
}

pub(crate) async fn run(command: PlanCommand) -> Result<()> {
    match command {
        PlanCommand::Allocatable(options) => allocatable::run(&options),
        PlanCommand::Types(options) => types::run(*options).await,
    }
}
