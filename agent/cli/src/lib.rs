//! The `plimsoll` command line: it parses the arguments, and runs one command.
//!
//! The commands for people each have a module here. `agent` and `controller` start the daemons,
//! which are crates of their own, and are built only for Linux. The exit code is 0 for success, 1 for bad input or a failed
//! check, and 2 for bad usage.

mod agent_client;
mod assess;
mod doctor;
mod explain;
mod fleet;
mod input;
mod logging;
mod nodes;
mod output;
mod pause;
mod plan;
mod release;
mod replay;
mod status;
mod top;
mod validate;
mod why;

use std::{path::PathBuf, process::ExitCode};

use anyhow::Result;
use clap::{CommandFactory, Parser, Subcommand};
#[cfg(target_os = "linux")]
use plimsoll_controller::ControllerOptions;
#[cfg(target_os = "linux")]
use plimsoll_daemon::{AgentOptions, HostPaths};
use tracing::Level;

use self::output::Format;

/// Overcommits Kubernetes nodes safely, so that the same pods need fewer of them
#[derive(Parser)]
#[command(name = "plimsoll", version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
    /// The least severe messages to log
    #[arg(long, global = true, env = "PLIMSOLL_LOG", default_value = "info")]
    log_level: Level,
    /// How to write the log
    #[arg(
        long,
        global = true,
        env = "PLIMSOLL_LOG_FORMAT",
        value_enum,
        default_value_t
    )]
    log_format: Format,
}

#[derive(Subcommand)]
enum Command {
    /// Show what Plimsoll would save, with nothing installed
    Assess(Box<assess::AssessOptions>),
    /// Run the node agent
    #[cfg(target_os = "linux")]
    Agent(Box<AgentOptions>),
    /// Write policy status, rebalance, look after nodes whose agent is dead, and serve the webhook
    #[cfg(target_os = "linux")]
    Controller(Box<ControllerOptions>),
    /// List the nodes and pools with their sizes, use and pressure, and what observing policies would have done
    Status(Box<status::StatusOptions>),
    /// Watch one node
    Top(Box<top::TopOptions>),
    /// Show what a pod waits for, or why it was evicted
    Why(Box<why::WhyOptions>),
    /// Find what the cluster or this machine lacks
    Doctor(Box<doctor::DoctorOptions>),
    /// Check policies
    Validate(Box<validate::ValidateOptions>),
    /// Show how a node's allocatable, quota and taints were decided
    Explain(Box<explain::ExplainOptions>),
    /// Run the decision code over a trace of use
    Replay(Box<replay::ReplayOptions>),
    /// Work out allocatable, effective prices and node counts
    #[command(subcommand)]
    Plan(plan::PlanCommand),
    /// Stop evictions, clear Plimsoll's taints and hold the amplified size
    Pause(Box<pause::PauseOptions>),
    /// Go on after a pause, or after a release that left the agents installed
    Resume(Box<pause::PauseOptions>),
    /// Undo everything on some nodes; with none named, also remove the agents, controller and admission
    Release(Box<release::ReleaseOptions>),
    /// Print a shell's completions
    Completions { shell: clap_complete::Shell },
    /// Take the CPU bursts away when the agent beside it stops
    #[command(hide = true)]
    #[cfg(target_os = "linux")]
    BurstGuard(Box<HostPaths>),
    /// Write the CustomResourceDefinitions
    #[command(hide = true)]
    Crds {
        #[arg(long)]
        out: PathBuf,
    },
}

/// Runs the command that the process's arguments name.
pub fn main() -> ExitCode {
    plimsoll_cluster::restart_with_valid_no_proxy();
    let cli = Cli::parse();
    logging::init(cli.log_level, cli.log_format);

    match run_on_new_runtime(cli.command) {
        Ok(true) => ExitCode::SUCCESS,
        Ok(false) => ExitCode::FAILURE,
        Err(error) => {
            logging::report_fatal_error(&error, cli.log_format);
            ExitCode::FAILURE
        }
    }
}

fn run_on_new_runtime(command: Command) -> Result<bool> {
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()?;
    let result = runtime.block_on(run(command));

    // A read from a disk that hangs must not keep the process alive.
    runtime.shutdown_background();
    result
}

/// Runs a command. Returns false if it ran to its end and has printed why it did not succeed.
async fn run(command: Command) -> Result<bool> {
    match command {
        Command::Doctor(options) => return doctor::run(*options).await,
        Command::Validate(options) => return validate::run(*options).await,
        Command::Pause(options) => return pause::pause(*options).await,
        Command::Resume(options) => return pause::resume(*options).await,
        Command::Release(options) => return release::run(*options).await,

        // The other commands fail only with an error.
        Command::Assess(options) => assess::run(*options).await?,
        #[cfg(target_os = "linux")]
        Command::Agent(options) => plimsoll_daemon::agent(*options).await?,
        #[cfg(target_os = "linux")]
        Command::Controller(options) => plimsoll_controller::run(*options).await?,
        Command::Status(options) => status::run(*options).await?,
        Command::Top(options) => top::run(*options).await?,
        Command::Why(options) => why::run(*options).await?,
        #[cfg(target_os = "linux")]
        Command::BurstGuard(host) => plimsoll_daemon::guard_bursts(*host).await?,
        Command::Explain(options) => explain::run(*options).await?,
        Command::Replay(options) => replay::run(*options)?,
        Command::Plan(command) => plan::run(command).await?,
        Command::Completions { shell } => print_completions(shell)?,
        Command::Crds { out } => plimsoll_policy::crds::write(&out)?,
    }
    Ok(true)
}

fn print_completions(shell: clap_complete::Shell) -> Result<()> {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Cli::command(), "plimsoll", &mut script);
    output::write_unescaped(&String::from_utf8(script)?)
}
