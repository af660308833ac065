//! `cargo xtask lab`.

use std::env;
use std::ffi::OsString;
use std::os::unix::fs::symlink;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use clap::Subcommand;

use super::lifecycle::chosen_name;
use super::{Lab, NODE, Options, scale, shell};
use crate::cargo::build_agent;
use crate::{Helm, files, suites, tools};

/// What to do with the lab.
#[derive(Subcommand)]
pub enum Action {
    /// Start the lab, in place of any earlier one, and install Plimsoll.
    Up(Options),
    /// Rebuild the agent, load its image, install the chart and restart its pods.
    Install {
        /// The binary to install [default: a new build].
        #[arg(long)]
        agent: Option<PathBuf>,
    },
    /// Run kubectl as the cluster's administrator.
    Kubectl {
        #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
        args: Vec<String>,
    },
    /// Run a command as root in the guest. A single argument is run as a shell script.
    Exec {
        #[arg(long, default_value = NODE)]
        node: String,
        #[arg(required = true, trailing_var_arg = true, allow_hyphen_values = true)]
        command: Vec<String>,
    },
    /// Run a command on the host, with plimsoll, kubectl and helm pointed at the lab.
    Run {
        #[arg(required = true, trailing_var_arg = true, allow_hyphen_values = true)]
        command: Vec<OsString>,
    },
    /// Open a shell on the host, with plimsoll, kubectl and helm pointed at the lab.
    Shell,
    /// Run a suite from tests/ against the lab that is up.
    Test {
        /// For example `cluster`.
        suite: String,
        /// Run only the tests whose names contain one of these. Each must match a test.
        filters: Vec<String>,
    },
    /// Cause faults under load and check the promises, in place of any earlier lab.
    Faults {
        /// The binary to install [default: a release build].
        #[arg(long)]
        agent: Option<PathBuf>,
    },
    /// Measure at sizes that guests cannot reach, in place of any earlier lab.
    Scale {
        /// What to measure [default: all].
        parts: Vec<scale::Part>,
        /// The binary to measure [default: a release build].
        #[arg(long)]
        controller: Option<PathBuf>,
    },
    /// Stop the lab and keep its logs.
    Down,
}

impl Action {
    /// Those that run a command replace this process, so that signals and exit codes pass through.
    pub fn run(self) -> Result<()> {
        match self {
            Self::Up(options) => Lab::up(options).map(drop),
            Self::Install { agent } => {
                let lab = Lab::attach()?;
                lab.install(&agent.map_or_else(|| lab.build_agent(), Ok)?)
            }
            Self::Faults { agent } => faults(&or_built(agent, "release")?),
            Self::Kubectl { args } => Err(Lab::attach()?.command("kubectl").args(args).exec())
                .context("cannot start `nsenter`"),
            Self::Exec { node, command } => Err(Lab::attach()?
                .on(&node)?
                .guest_command(&shell::script(&command))
                .exec())
            .context("cannot start `nsenter`"),
            Self::Run { command } => run(&Lab::attach()?, &command),
            Self::Shell => {
                let lab = Lab::attach()?;
                eprintln!("This shell reaches the lab and nothing else. Try `plimsoll status`.");
                run(&lab, &[env::var_os("SHELL").unwrap_or_else(|| "sh".into())])
            }
            Self::Test { suite, filters } => suites::in_lab(&Lab::attach()?, &suite, &filters),
            Self::Scale { parts, controller } => {
                scale::measure(&parts, &or_built(controller, "release")?)
            }
            Self::Down => {
                match Lab::recorded(&chosen_name())? {
                    Some(lab) => eprintln!("The lab's logs are in {}", lab.down()?.display()),
                    None => eprintln!("No lab is up"),
                }
                Ok(())
            }
        }
    }
}

fn run(lab: &Lab, command: &[OsString]) -> Result<()> {
    let bin = lab.dir.join("bin");
    files::create_dir(&bin)?;
    for program in [
        build_agent("dev")?,
        lab.state.kubernetes.join("kubectl"),
        Helm::V4.program()?,
    ] {
        let link = bin.join(program.file_name().unwrap_or_default());
        if !link.is_symlink() {
            symlink(&program, &link)
                .with_context(|| format!("cannot create {}", link.display()))?;
        }
    }
    let (program, args) = command.split_first().context("name a command")?;
    Err(lab
        .command(program)
        .args(args)
        .env("PATH", tools::path_with(&bin)?)
        .exec())
    .context("cannot start `nsenter`")
}

fn or_built(binary: Option<PathBuf>, profile: &str) -> Result<PathBuf> {
    binary.map_or_else(|| build_agent(profile), Ok)
}

fn faults(agent: &Path) -> Result<()> {
    let lab = Lab::up(Options {
        install: false,
        ..Options::USUAL
    })?;
    let outcome = lab
        .install(agent)
        .and_then(|()| suites::in_lab(&lab, "faults", &[]));
    // The suite has replaced the API server.
    Lab::attach()?.down()?;
    outcome
}
