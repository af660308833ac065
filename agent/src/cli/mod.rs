//! The command line. Exit 0 is success, 1 bad input or a failed check, 2 bad usage.

use std::{io::IsTerminal, path::PathBuf, process::ExitCode};

use anyhow::Result;
use clap::{Parser, Subcommand};
use tracing::Level;

use crate::{policy, run};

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
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        }
    }
}

async fn execute(command: Command) -> Result<()> {
    match command {
        Command::Agent(options) => run::agent(*options).await,
        Command::Crds { out } => policy::crds::write(&out),
    }
}
