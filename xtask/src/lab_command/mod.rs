//! `cargo xtask lab`: the command line of the [`lab`](crate::lab), a real cluster on this machine.

mod scale;

use std::env;
use std::ffi::OsString;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};
use clap::Subcommand;

use crate::cargo::build_agent;
use crate::helm::Helm;
use crate::lab::{Lab, LabOptions, NODE, script_from_words};
use crate::{files, suites, tools};

/// A subcommand of `cargo xtask lab`.
#[derive(Subcommand)]
pub enum LabCommand {
    /// Start the lab, in place of any earlier one, and install Plimsoll.
    Up(LabOptions),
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
        parts: Vec<scale::Measurement>,
        /// The binary to measure [default: a release build].
        #[arg(long)]
        controller: Option<PathBuf>,
    },
    /// Stop the lab and keep its logs.
    Down,
}

impl LabCommand {
    /// Carries the subcommand out. `kubectl`, `exec`, `run` and `shell` return only on an error.
    pub fn run(self) -> Result<()> {
        match self {
            Self::Up(options) => {
                Lab::up(options)?;
                Ok(())
            }
            Self::Install { agent } => install(agent),
            Self::Kubectl { args } => {
                let lab = Lab::attach()?;
                replace_process(lab.command("kubectl").args(args))
            }
            Self::Exec { node, command } => {
                let lab = Lab::attach()?.on(&node)?;
                let script = script_from_words(&command);
                replace_process(&mut lab.guest_command(&script))
            }
            Self::Run { command } => run_on_host(&Lab::attach()?, &command),
            Self::Shell => open_shell(),
            Self::Test { suite, filters } => suites::run_in_lab(&Lab::attach()?, &suite, &filters),
            Self::Faults { agent } => run_fault_suite(&given_or_release_build(agent)?),
            Self::Scale { parts, controller } => {
                scale::run(&parts, &given_or_release_build(controller)?)
            }
            Self::Down => take_down(),
        }
    }
}

fn install(agent: Option<PathBuf>) -> Result<()> {
    let lab = Lab::attach()?;
    let agent = match agent {
        Some(agent) => agent,
        None => lab.build_agent()?,
    };
    lab.install(&agent)
}

fn open_shell() -> Result<()> {
    let lab = Lab::attach()?;
    let shell = env::var_os("SHELL").unwrap_or_else(|| "sh".into());

    eprintln!("This shell reaches the lab and nothing else. Try `plimsoll status`.");
    run_on_host(&lab, &[shell])
}

/// Runs `command` in the lab's network, with `plimsoll`, `kubectl` and `helm` first on its `PATH`.
fn run_on_host(lab: &Lab, command: &[OsString]) -> Result<()> {
    let bin_dir = link_programs(lab)?;
    let (program, args) = command.split_first().context("name a command")?;

    let mut command = lab.command(program);
    command.args(args).env("PATH", tools::path_with(&bin_dir)?);
    replace_process(&mut command)
}

/// Returns a folder with links to a new build of `plimsoll`, the lab's `kubectl`, and `helm`.
fn link_programs(lab: &Lab) -> Result<PathBuf> {
    let programs = [
        build_agent("dev")?,
        lab.kubernetes_program("kubectl"),
        Helm::V4.program()?,
    ];

    let bin_dir = lab.dir().join("bin");
    for program in programs {
        let link = bin_dir.join(program.file_name().unwrap_or_default());
        if !link.is_symlink() {
            files::symlink(&program, &link)?;
        }
    }
    Ok(bin_dir)
}

/// Replaces this process with one of the lab's commands, so that signals and the exit code pass
/// through. Returns only if that fails.
fn replace_process(command: &mut Command) -> Result<()> {
    let error = command.exec();
    // Every command of the lab starts by entering its network namespace.
    Err(error).context("cannot start `nsenter`")
}

fn given_or_release_build(binary: Option<PathBuf>) -> Result<PathBuf> {
    match binary {
        Some(binary) => Ok(binary),
        None => build_agent("release"),
    }
}

/// Runs the `faults` suite on the binary `agent`, in a new lab that is then taken down.
fn run_fault_suite(agent: &Path) -> Result<()> {
    let lab = Lab::up(LabOptions {
        install: false,
        ..LabOptions::DEFAULT
    })?;

    let result = lab
        .install(agent)
        .and_then(|()| suites::run_in_lab(&lab, "faults", &[]));

    // The suite has replaced the API server, so `lab` is out of date.
    Lab::attach()?.down()?;
    result
}

fn take_down() -> Result<()> {
    let Some(lab) = Lab::find_selected()? else {
        eprintln!("No lab is up");
        return Ok(());
    };

    let logs_dir = lab.down()?;
    eprintln!("The lab's logs are in {}", logs_dir.display());
    Ok(())
}
