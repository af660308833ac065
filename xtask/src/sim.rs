//! `cargo xtask sim`: the simulator, and the proof that it can fail.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode};

use anyhow::{Context, Result, ensure};

use crate::cargo::{built, cargo};
use crate::files;
use crate::run::Run;

const DECIDE: &str = "agent/core/src/decide";
const BINARY: &str = "plimsoll-sim";
/// Cargo's profile, and how far to optimise the agent's own code, which a release keeps small.
const FAST: (&str, u8) = ("release", 3);
/// For many small changes.
const QUICK: (&str, u8) = ("dev", 1);
/// A fault that this many seeds do not show has been missed.
const MOST_SEEDS: &str = "1000";

/// What is wrong, and its edits: a file of `decide`, a text there, and what replaces it.
const FAULTS: [(&str, &[[&str; 3]]); 20] = [
    (
        "A burst outlasts CPU pressure",
        &[["pods/burst.rs", "pressed.is_some() || observes", "observes"]],
    ),
    (
        "A burst does not yield to a lower limit",
        &[[
            "pods/burst.rs",
            "!pod.cpu_limit_is_shrinking && !self.yielding.contains_key(&pod.cgroup_uid)",
            "true",
        ]],
    ),
    (
        "Cache is reclaimed at any rate",
        &[["pods/cache.rs", "elapsed.min(1.0)", "elapsed.max(9.0)"]],
    ),
    (
        "A pod that sleeps is taken to starve",
        &[["pods/waits.rs", "it.used + rate(waited) >= least", "true"]],
    ),
    (
        "Huge pages are taken for kubelet's threshold",
        &[[
            "pressure/memory_room.rs",
            "limit - self.node.huge_pages",
            "limit",
        ]],
    ),
    (
        "A warm-up is taken for a leak",
        &[["pressure/memory_room.rs", "before < pod.request", "false"]],
    ),
    (
        "Spill-over to another NUMA node is taken for pressure",
        &[[
            "input/numa.rs",
            "all_are_short || traps",
            "node.is_short() || traps",
        ]],
    ),
    (
        "A cut races a bind",
        &[
            [
                "size/publish.rs",
                "if cutting { !settled }",
                "if cutting { false }",
            ],
            [
                "size/intent.rs",
                "closed && node.taints.contains(&Taint::Load)",
                "true",
            ],
        ],
    ),
    (
        "A rise is made with no taint",
        &[["size/publish.rs", "(rising, ", "(rising && false, "]],
    ),
    (
        "A missing reading is taken as zero",
        &[[
            "input/usage.rs",
            "match (self.online_cpu, ",
            "match (self.online_cpu.or(Some(Millicores(0))), ",
        ]],
    ),
    (
        "Throttled best-effort CPU counts as load",
        &[[
            "input/usage.rs",
            "if best_effort_is_held_back {",
            "if false {",
        ]],
    ),
    (
        "The restart floor is left out",
        &[
            [
                "size/amplify.rs",
                "\"restart floor\", floor.get(each)",
                "\"restart floor\", 0.0",
            ],
            [
                "size/intent.rs",
                "to.at_least(needed)",
                "to.at_least(needed - needed)",
            ],
        ],
    ),
    (
        "A restart forgets the cooldown",
        &[[
            "governor/evictions.rs",
            "in &finished {",
            "in finished.iter().take(0) {",
        ]],
    ),
    (
        "An observing agent strips another's taints",
        &[[
            "governor/review.rs",
            "if permissions.owns_all_taints {",
            "if true {",
        ]],
    ),
    (
        "A DaemonSet's pod may be evicted",
        &[[
            "pressure/victim.rs",
            "if pod.daemon_set.is_some() {",
            "if false {",
        ]],
    ),
    (
        "A failed request counts toward the circuit breaker",
        &[[
            "pressure/eviction.rs",
            "self.unconfirmed.insert(cause, pod);",
            "self.futility.evicted(cause); drop(pod);",
        ]],
    ),
    (
        "A steady pod goes for another's leak",
        &[[
            "pressure/victim.rs",
            "if spares_bystanders &&",
            "if spares_bystanders && false &&",
        ]],
    ),
    (
        "A pod with local data is evicted for CPU",
        &[[
            "pressure/victim.rs",
            "pod.has_local_data && !cause.is_emergency()",
            "false",
        ]],
    ),
    (
        "A size stays when its policy observes",
        &[[
            "governor/effective_policy.rs",
            "lock_held_by_other || view",
            "read_only || view",
        ]],
    ),
    (
        "A figure is put down to a step that did not bind it",
        &[["reason/figure.rs", "(self.steps.len(), how)", "(0, how)"]],
    ),
];

/// What to simulate.
#[derive(clap::Args)]
pub struct Options {
    /// Put known faults back into a copy of the last commit, one at a time, and print how many
    /// seeds each takes to show.
    #[arg(long, conflicts_with = "arguments")]
    faults: bool,
    /// For the simulator: --seeds N, --seed S, --busy DURATION, --keep-going; or fleet TRACE.
    #[arg(allow_hyphen_values = true)]
    arguments: Vec<String>,
}

/// Fails if a seed does, or if a fault is missed.
pub fn run(options: &Options) -> Result<ExitCode> {
    let passed = if options.faults {
        faults()?
    } else {
        build(files::workspace(), FAST)?
            .args(&options.arguments)
            .status()?
            .success()
    };
    Ok(if passed {
        ExitCode::SUCCESS
    } else {
        ExitCode::FAILURE
    })
}

/// The simulator, built for speed.
pub fn program() -> Result<PathBuf> {
    Ok(build(files::workspace(), FAST)?.get_program().into())
}

fn build(root: &Path, (profile, level): (&str, u8)) -> Result<Command> {
    let optimize =
        |package| format!("--config=profile.{profile}.package.{package}.opt-level={level}");
    cargo(&["build", "--quiet", "--profile", profile, "--bin", BINARY])
        .args(["plimsoll-core", "plimsoll-sim"].map(optimize))
        .current_dir(root)
        .env("CARGO_TARGET_DIR", files::target())
        .run()?;
    Ok(Command::new(built(profile, BINARY)))
}

fn faults() -> Result<bool> {
    let (copy, mut all_shown) = (tempfile::tempdir()?, true);
    Command::new("git")
        .args(["clone", "--quiet"])
        .arg(files::workspace())
        .arg(copy.path())
        .run()?;
    println!("| fault | seeds | shown as |\n| --- | --- | --- |");
    for (fault, edits) in FAULTS {
        for [file, good, bad] in edits {
            let path = copy.path().join(DECIDE).join(file);
            let text = fs::read_to_string(&path)?;
            ensure!(
                text.contains(good),
                "{file} has no `{good}` in the last commit"
            );
            fs::write(&path, text.replacen(good, bad, 1))?;
        }
        let output = build(copy.path(), QUICK)?
            .args(["--seeds", MOST_SEEDS])
            .output()?;
        Command::new("git")
            .args(["restore", "."])
            .current_dir(copy.path())
            .run()?;
        let report = String::from_utf8(output.stdout)?;
        let first = report
            .lines()
            .next()
            .context("the simulator said nothing")?;
        let found = first.strip_prefix("seed ").and_then(|line| {
            Some((
                line.split(' ').next()?.parse::<u64>().ok()?,
                line.split_once(" s: ")?.1,
            ))
        });
        all_shown &= found.is_some();
        match found {
            Some((seed, how)) => println!("| {fault} | {} | {how} |", seed + 1),
            None => println!("| {fault} | missed | |"),
        }
    }
    Ok(all_shown)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_fault_can_still_be_put_back() {
        for [file, good, _] in FAULTS.iter().flat_map(|fault| fault.1) {
            let text = fs::read_to_string(files::workspace().join(DECIDE).join(file)).unwrap();
            assert_eq!(text.matches(good).count(), 1, "{file}: {good}");
        }
    }
}
