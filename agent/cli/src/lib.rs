//! The command line. Exit 0 is success, 1 bad input or a failed check, 2 bad usage.

mod agent;
mod assess;
mod doctor;
mod explain;
mod input;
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

use std::{
    io::{IsTerminal, Write},
    path::PathBuf,
    process::ExitCode,
};

use anyhow::Result;
use clap::{CommandFactory, Parser, Subcommand};
use tracing::Level;
use tracing_subscriber::{filter::Targets, fmt::format::debug_fn, prelude::*};

use self::output::Format;
use plimsoll_cluster as cluster;
use plimsoll_controller as controller;
use plimsoll_core::text::escape_control_chars;
use plimsoll_daemon as run;
use plimsoll_policy as policy;

/// Loads a Kubernetes node to its safe line and holds it there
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
    Assess(Box<assess::Options>),
    /// Govern this node
    Agent(Box<run::AgentOptions>),
    /// Write policy status, rebalance, look after nodes whose agent is dead, and serve the webhook
    Controller(Box<controller::ControllerOptions>),
    /// List the nodes and pools with their sizes, use and pressure, and what observing policies would have done
    Status(Box<status::Options>),
    /// Watch one node
    Top(Box<top::Options>),
    /// Show what a pod waits for, or why it was evicted
    Why(Box<why::Options>),
    /// Find what the cluster or this machine lacks
    Doctor(Box<doctor::Options>),
    /// Check policies
    Validate(Box<validate::Options>),
    /// Show why a node has its figures
    Explain(Box<explain::Options>),
    /// Run the decision code over a trace of use
    Replay(Box<replay::Options>),
    /// Work out allocatable, effective prices and node counts
    #[command(subcommand)]
    Plan(plan::Command),
    /// Stop evictions, clear Plimsoll's taints and hold the amplified size
    Pause(Box<pause::Options>),
    /// Go on after a pause, or after a release that left the agents installed
    Resume(Box<pause::Options>),
    /// Undo everything on some nodes; with none named, also remove the agents, controller and admission
    Release(Box<release::Options>),
    /// Print a shell's completions
    Completions { shell: clap_complete::Shell },
    /// Take the CPU bursts away when the agent beside it stops
    #[command(hide = true)]
    BurstGuard(Box<run::HostPaths>),
    /// Write the CustomResourceDefinitions
    #[command(hide = true)]
    Crds {
        #[arg(long)]
        out: PathBuf,
    },
}

pub fn main() -> ExitCode {
    cluster::restart_with_valid_no_proxy();
    let cli = Cli::parse();
    start_log(cli.log_level, cli.log_format);
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build();
    let outcome = runtime.map_err(Into::into).and_then(|runtime| {
        let outcome = runtime.block_on(execute(cli.command));
        // A read from a disk that hangs must not keep the process alive.
        runtime.shutdown_background();
        outcome
    });
    match outcome {
        Ok(true) => ExitCode::SUCCESS,
        Ok(false) => ExitCode::FAILURE,
        Err(error) => {
            cluster::describe_error(&error)
                .lines()
                .for_each(|line| match cli.log_format {
                    Format::Text => drop(writeln!(
                        std::io::stderr(),
                        "error: {}",
                        escape_control_chars(line)
                    )),
                    Format::Json => tracing::error!("{line}"),
                });
            ExitCode::FAILURE
        }
    }
}

fn start_log(level: Level, format: Format) {
    let log = tracing_subscriber::fmt::layer()
        .with_target(false)
        .with_writer(std::io::stderr);
    let fields = debug_fn(|line, field, value| {
        let name = if field.name() == "message" {
            String::new()
        } else {
            format!("{field}=")
        };
        write!(
            line,
            "{name}{}",
            escape_control_chars(&format!("{value:?}"))
        )
    });
    let log = match format {
        Format::Text => log
            .with_ansi(std::io::stderr().is_terminal())
            .fmt_fields(fields.delimited(" "))
            .boxed(),
        Format::Json => log.json().flatten_event(true).boxed(),
    };
    // The client logs each failed request, which its callers report once and with the fix.
    let client = (level >= Level::DEBUG).then_some(level);
    let levels = Targets::new()
        .with_default(level)
        .with_targets([("kube_client", client), ("kube_runtime", client)]);
    tracing_subscriber::registry().with(log).with(levels).init();
}

/// Says whether the command's check passed.
async fn execute(command: Command) -> Result<bool> {
    let done = match command {
        Command::Doctor(options) => return doctor::run(*options).await,
        Command::Validate(options) => return validate::run(*options).await,
        Command::Pause(options) => return pause::run(*options, true).await,
        Command::Resume(options) => return pause::run(*options, false).await,
        Command::Release(options) => return release::run(*options).await,
        Command::Assess(options) => assess::run(*options).await,
        Command::Agent(options) => run::agent(*options).await,
        Command::Controller(options) => controller::run(*options).await,
        Command::Status(options) => status::run(*options).await,
        Command::Top(options) => top::run(*options).await,
        Command::Why(options) => why::run(*options).await,
        Command::BurstGuard(host) => run::guard_bursts(*host).await,
        Command::Explain(options) => explain::run(*options).await,
        Command::Replay(options) => replay::run(*options),
        Command::Plan(command) => plan::run(command).await,
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "plimsoll", &mut script);
            output::write(&String::from_utf8(script)?)
        }
        Command::Crds { out } => policy::crds::write(&out),
    };
    done.map(|()| true)
}
