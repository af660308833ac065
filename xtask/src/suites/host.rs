//! The stages of `cargo xtask test` that run on the host, and need no lab.

use std::io::{BufRead, BufReader};
use std::process::Stdio;

use anyhow::{Context, Result, ensure};

use super::report::SuiteResult;
use super::stage::Stage;
use super::test_binary::{OutputMode, TestBinary};
use crate::cargo::{build_with_test_features, cargo};
use crate::run::Run;
use crate::{ebpf, manifests, tools};

/// What the report's `lab` column says of these stages.
const NO_LAB: &str = "none";

/// Runs `stage` and returns its result. Returns `None` for a stage that needs a lab.
pub(super) fn run(stage: Stage) -> Option<SuiteResult> {
    let result = match stage {
        Stage::Lint => SuiteResult::record("lint", NO_LAB, |_| run_linters()),
        Stage::Unit => SuiteResult::record("unit", NO_LAB, run_unit_tests),
        Stage::Monitoring => SuiteResult::record("monitoring", NO_LAB, run_monitoring_tests),
        Stage::Kernel => SuiteResult::record("kernel", NO_LAB, run_kernel_tests),
        _ => return None,
    };
    Some(result)
}

fn run_linters() -> Result<()> {
    cargo(&["fmt", "--all", "--check"]).run()?;
    cargo(&["clippy", "--all-targets", "--", "-D", "warnings"]).run()?;
    ebpf::lint()?;
    ebpf::check_fresh()?;
    // Unlike Clippy above, this builds without the features that the dev-dependencies turn on.
    cargo(&["check"]).run()?;
    manifests::check()
}

/// Runs `cargo test`, and collects the names of the failed tests as its output passes through.
fn run_unit_tests(result: &mut SuiteResult) -> Result<()> {
    // Some tests start programs of other packages, which `cargo test` does not build.
    build_with_test_features(&["--bins"]).run()?;

    let mut cargo_test = cargo(&["test", "--no-fail-fast"])
        .stdout(Stdio::piped())
        .spawn()
        .context("cannot start Cargo")?;
    let stdout = cargo_test.stdout.take().context("Cargo has no output")?;

    // `lines()` would fail on output that is not UTF-8.
    for bytes in BufReader::new(stdout).split(b'\n') {
        let bytes = bytes?;
        let line = String::from_utf8_lossy(&bytes);
        println!("{line}");
        if let Some(test) = failed_test_name(&line) {
            result.failures.push(test.to_owned());
        }
    }

    // Cargo's own failure needs an entry only if no failed test explains it.
    let status = cargo_test.wait()?;
    if result.has_passed() {
        ensure!(status.success(), "`cargo test` failed ({status})");
    }
    Ok(())
}

/// Returns the name in a line of the form `test NAME ... FAILED`.
fn failed_test_name(line: &str) -> Option<&str> {
    line.strip_prefix("test ")?.strip_suffix(" ... FAILED")
}

fn run_monitoring_tests(result: &mut SuiteResult) -> Result<()> {
    tools::require(&tools::PROMETHEUS)?;
    cargo(&["build", "--bin", "plimsoll"]).run()?;
    run_suite("monitoring", result)
}

fn run_kernel_tests(result: &mut SuiteResult) -> Result<()> {
    plimsoll_rig::require_root()?;
    tools::require(&[("bpftool", "bpftool")])?;

    run_suite("kernel", result)?;
    // This suite of `xtask/rig` tests the loads that the kernel suite and the benchmark rely on.
    run_suite("loads", result)
}

fn run_suite(suite: &str, result: &mut SuiteResult) -> Result<()> {
    let binary = TestBinary::build(suite)?;
    for test in binary.list_tests(&[])? {
        result.add_test(binary.run_test(&test, None, OutputMode::Live)?);
    }
    Ok(())
}
