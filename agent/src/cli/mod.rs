//! The command line. Exit 0 is success, 1 bad input or a failed check, 2 bad usage.

mod brakes;
mod explain;
mod input;
mod output;
mod plan;
mod replay;
mod validate;

use std::{io::IsTerminal, path::PathBuf, process::ExitCode, time::Duration};

use anyhow::Result;
use clap::{Parser, Subcommand};
use tracing::Level;

use crate::{cluster, controller, policy, run};

/// Loads a Kubernetes node to its safe line and holds it there
#[derive(Parser)]
#[command(name = "plimsoll", version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
    /// The least severe messages to log
    #[arg(long, global = true, env = "PLIMSOLL_LOG", default_value = "info")]
    log_level: Level,
}

#[derive(Subcommand)]
enum Command {
    /// Govern this node
    Agent(Box<run::Options>),
    /// Write policy status, look after nodes whose agent is dead, and serve the webhook
    Controller(Box<controller::Options>),
    /// Check policies
    Validate(validate::Options),
    /// Show why a node has its figures
    Explain(Box<explain::Options>),
    /// Run the decision code over a trace of use
    Replay(Box<replay::Options>),
    /// Work out allocatable, effective prices and node counts
    #[command(subcommand)]
    Plan(plan::Command),
    /// Stop evictions, clear Plimsoll's taints and hold the amplified size
    Pause(brakes::Options),
    /// Go on after a pause
    Resume(brakes::Options),
    /// Write the CustomResourceDefinitions
    #[command(hide = true)]
    Crds {
        #[arg(long)]
        out: PathBuf,
    },
}

pub fn main() -> ExitCode {
    let cli = Cli::parse();
    let log = tracing_subscriber::fmt().with_max_level(cli.log_level).with_target(false);
    log.with_writer(std::io::stderr).with_ansi(std::io::stderr().is_terminal()).init();
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
    match runtime.map_err(Into::into).and_then(|runtime| runtime.block_on(execute(cli.command))) {
        Ok(code) => code,
        Err(error) => {
            cluster::describe(&error)
                .lines()
                .for_each(|line| eprintln!("error: {}", output::printable(line)));
            ExitCode::FAILURE
        }
    }
}

async fn execute(command: Command) -> Result<ExitCode> {
    let done = |()| ExitCode::SUCCESS;
    match command {
        Command::Agent(options) => run::agent(*options).await.map(done),
        Command::Controller(options) => controller::run(*options).await.map(done),
        Command::Validate(options) => validate::run(options).await,
        Command::Explain(options) => explain::run(*options).await,
        Command::Replay(options) => replay::run(*options),
        Command::Plan(command) => plan::run(command).await,
        Command::Pause(options) => brakes::run(options, true).await,
        Command::Resume(options) => brakes::run(options, false).await,
        Command::Crds { out } => policy::crds::write(&out).map(done),
    }
}

/// Reads a flag's value, such as `90s` or `2d`. A day is 24 hours.
pub(crate) fn duration(text: &str) -> Result<Duration, &'static str> {
    let days = jiff::SpanRelativeTo::days_are_24_hours();
    let parsed = text.parse().and_then(|span: jiff::Span| span.to_duration(days)?.try_into());
    parsed.map_err(|_| "write it like 90s, 30m or 2h")
}
