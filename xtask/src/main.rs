//! The command line of `cargo xtask`. Each command's work is in the library's module of that name.

use std::process::ExitCode;

use anyhow::Result;
use clap::Parser;

/// Plimsoll's development commands. Each installs the tools that it lacks.
#[derive(Parser)]
#[command(bin_name = "cargo xtask")]
enum Task {
    /// Watch the real agent govern real load on this machine. Needs root, and no cluster.
    Demo,
    /// Measure the agent on this machine, against no agent and models of its peers. Needs root.
    Bench(Box<xtask::bench::Options>),
    /// Compile the kernel programs into the object that the agent embeds.
    BuildEbpf {
        /// Write nothing, and fail if the committed object differs from a new build.
        #[arg(long)]
        check: bool,
    },
    /// Write the archive of the image localhost/plimsoll, and print its path.
    Image {
        /// The Cargo profile to build the agent with.
        #[arg(long, default_value = "release")]
        profile: String,
    },
    /// Install the last commit from its path, its git URL and its crates, and run each. Needs root.
    Installs,
    /// Boot Debian's stock kernels under emulation, and try the agent on each.
    Kernels(xtask::kernels::Options),
    /// Run a real cluster.
    #[command(subcommand)]
    Lab(xtask::lab_command::LabCommand),
    /// Generate the CRDs from the agent's types, and the plain manifest from the chart.
    Manifests {
        /// Write nothing, and fail if the committed files differ.
        #[arg(long)]
        check: bool,
    },
    /// Run the real Governor in simulated worlds, and check its promises.
    Sim(xtask::sim::Options),
    /// Run the linters and the tests.
    Test(xtask::suites::TestOptions),
}

fn run(task: Task) -> Result<ExitCode> {
    match task {
        Task::Demo => xtask::demo::run()?,
        Task::Bench(options) => xtask::bench::run(&options)?,
        Task::BuildEbpf { check: false } => xtask::ebpf::build()?,
        Task::BuildEbpf { check: true } => xtask::ebpf::check_reproduces()?,
        Task::Image { profile } => {
            let archive = xtask::image::build(&profile)?;
            println!("{}", archive.display());
        }
        Task::Installs => xtask::installs::run()?,
        Task::Kernels(options) => xtask::kernels::run(&options)?,
        Task::Lab(command) => command.run()?,
        Task::Manifests { check: false } => xtask::manifests::write()?,
        Task::Manifests { check: true } => xtask::manifests::check()?,
        Task::Sim(options) => return xtask::sim::run(&options),
        Task::Test(options) => xtask::suites::run(&options)?,
    }
    Ok(ExitCode::SUCCESS)
}

fn main() -> ExitCode {
    match run(Task::parse()) {
        Ok(exit_code) => exit_code,
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        }
    }
}
