//! `cargo xtask`: the command line of the development commands.

use std::process::ExitCode;

use anyhow::Result;
use clap::Parser;

/// Plimsoll's development commands. Each installs the tools that it lacks.
#[derive(Parser)]
#[command(bin_name = "cargo xtask")]
enum Task {
    /// Watch the real agent govern real load on this machine. Needs root, and no cluster.
    Demo,
    /// Compile the kernel programs into the object that the agent embeds.
    BuildEbpf {
        /// Write nothing, and fail if the committed object differs from a new build.
        #[arg(long)]
        check: bool,
    },
}

fn run(task: Task) -> Result<ExitCode> {
    match task {
        Task::Demo => xtask::demo::run()?,
        Task::BuildEbpf { check: false } => xtask::ebpf::build()?,
        Task::BuildEbpf { check: true } => xtask::ebpf::check_reproduces()?,
    }
    Ok(ExitCode::SUCCESS)
}

fn main() -> ExitCode {
    run(Task::parse()).unwrap_or_else(|error| {
        eprintln!("error: {error:#}");
        ExitCode::FAILURE
    })
}
