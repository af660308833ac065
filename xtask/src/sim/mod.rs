//! `cargo xtask sim`: builds and runs the simulator, and shows that it can fail.

mod faults;

use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode};

use anyhow::{Context, Result, ensure};

use self::faults::{Edit, FAULTS, Fault};
use crate::cargo::{built, cargo};
use crate::files;
use crate::run::Run;

const BINARY: &str = "plimsoll-sim";
/// The folder that the faults' paths start from.
const DECIDE: &str = "agent/core/src/decide";
/// A fault that this many seeds do not show has been missed.
const MAX_SEEDS: &str = "1000";

/// How to build the simulator.
#[derive(Clone, Copy)]
struct Build {
    profile: &'static str,
    /// The level for the decisions and the simulator, which a release would keep small.
    opt_level: u8,
}

/// The build for long runs.
const RUNS_FAST: Build = Build {
    profile: "release",
    opt_level: 3,
};
/// The build for many small changes of the source.
const COMPILES_FAST: Build = Build {
    profile: "dev",
    opt_level: 1,
};

/// What to simulate.
#[derive(clap::Args)]
pub struct Options {
    /// Put known faults back into a copy of the last commit, one at a time, and print how many
    /// seeds each takes to show.
    #[arg(long, conflicts_with = "arguments")]
    faults: bool,
    /// For the simulator: --seeds N, --seed S, --busy DURATION, --keep-going; or fleet TRACE; or
    /// autoscale, with --help for its own.
    #[arg(allow_hyphen_values = true)]
    arguments: Vec<String>,
}

/// The first seed that failed, as the simulator printed it.
struct FailedSeed {
    seed: u64,
    symptom: String,
}

/// Runs the simulator. Fails if a seed does, or if a fault is missed.
pub fn run(options: &Options) -> Result<ExitCode> {
    let passed = if options.faults {
        try_each_fault()?
    } else {
        let mut simulator = Command::new(program()?);
        simulator.args(&options.arguments).status()?.success()
    };

    Ok(if passed {
        ExitCode::SUCCESS
    } else {
        ExitCode::FAILURE
    })
}

/// Builds the simulator for speed, and returns its path.
pub fn program() -> Result<PathBuf> {
    build(files::workspace(), RUNS_FAST)
}

fn build(checkout: &Path, build: Build) -> Result<PathBuf> {
    let Build { profile, opt_level } = build;
    let optimize =
        |package| format!("--config=profile.{profile}.package.{package}.opt-level={opt_level}");

    cargo(&["build", "--quiet", "--profile", profile, "--bin", BINARY])
        .args(["plimsoll-core", "plimsoll-scheduler", "plimsoll-sim"].map(optimize))
        .current_dir(checkout)
        .env("CARGO_TARGET_DIR", files::target())
        .run()?;
    Ok(built(profile, BINARY))
}

/// Prints a table of the faults, and returns whether the simulator caught them all.
fn try_each_fault() -> Result<bool> {
    let copy = tempfile::tempdir()?;
    Command::new("git")
        .args(["clone", "--quiet"])
        .arg(files::workspace())
        .arg(copy.path())
        .run()?;

    println!("| fault | seeds | shown as |\n| --- | --- | --- |");
    let mut all_caught = true;
    for fault in FAULTS {
        let name = fault.name;
        if let Some(FailedSeed { seed, symptom }) = try_fault(copy.path(), fault)? {
            println!("| {name} | {} | {symptom} |", seed + 1);
        } else {
            println!("| {name} | missed | |");
            all_caught = false;
        }
    }
    Ok(all_caught)
}

/// Runs the simulator with one fault in `checkout`, and takes the fault out again.
fn try_fault(checkout: &Path, fault: &Fault) -> Result<Option<FailedSeed>> {
    for edit in fault.edits {
        let path = checkout.join(DECIDE).join(edit.file);
        fs::write(&path, edited_source(&path, edit)?)?;
    }

    let simulator = build(checkout, COMPILES_FAST)?;
    let output = Command::new(simulator)
        .args(["--seeds", MAX_SEEDS])
        .output()?;
    Command::new("git")
        .args(["restore", "."])
        .current_dir(checkout)
        .run()?;

    let report = String::from_utf8(output.stdout)?;
    let first_line = report.lines().next();
    Ok(parse_failure(
        first_line.context("the simulator said nothing")?,
    ))
}

/// Returns the text of the file at `path`, with the edit made.
fn edited_source(path: &Path, edit: &Edit) -> Result<String> {
    let source = fs::read_to_string(path).with_context(|| path.display().to_string())?;
    ensure!(
        source.matches(edit.good).count() == 1,
        "{} does not have `{}` exactly once; update xtask/src/sim/faults.rs",
        edit.file,
        edit.good
    );
    Ok(source.replace(edit.good, edit.bad))
}

/// Parses a line such as "seed 5 fails at 60.00 s: a healthy node is tainted".
fn parse_failure(line: &str) -> Option<FailedSeed> {
    let (seed, rest) = line.strip_prefix("seed ")?.split_once(' ')?;
    let (_, symptom) = rest.split_once(" s: ")?;
    Some(FailedSeed {
        seed: seed.parse().ok()?,
        symptom: symptom.to_owned(),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_fault_still_fits_the_source() {
        let mut stale = Vec::new();
        for edit in FAULTS.iter().flat_map(|fault| fault.edits) {
            let path = files::workspace().join(DECIDE).join(edit.file);
            if let Err(error) = edited_source(&path, edit) {
                stale.push(error.to_string());
            }
        }

        assert!(stale.is_empty(), "{stale:#?}");
    }
}
