//! The stages that need no lab.

use std::io::{BufRead, BufReader};
use std::process::Stdio;

use anyhow::{Context, Result, ensure};

use super::binary::{Output, TestBinary};
use super::report::Row;
use super::stage::Stage;
use crate::cargo::{build_as_for_tests, cargo};
use crate::run::Run;
use crate::{ebpf, manifests, tools};

/// Runs `stage`, unless it needs a lab.
pub(super) fn run(stage: Stage) -> Option<Row> {
    let (name, checks): (_, fn(&mut Row) -> Result<()>) = match stage {
        Stage::Lint => ("lint", |_| lint()),
        Stage::Unit => ("unit", unit),
        Stage::Monitoring => ("monitoring", monitoring),
        Stage::Kernel => ("kernel", kernel),
        _ => return None,
    };
    Some(Row::measure(name, "none", checks))
}

fn lint() -> Result<()> {
    cargo(&["fmt", "--all", "--check"]).run()?;
    cargo(&["clippy", "--all-targets", "--", "-D", "warnings"]).run()?;
    ebpf::lint()?;
    ebpf::check_fresh()?;
    cargo(&["check"]).run()?;
    manifests::check()
}

fn unit(row: &mut Row) -> Result<()> {
    // Some tests start programs of other packages, which `cargo test` does not build.
    build_as_for_tests(&["--bins"]).run()?;

    let mut tests = cargo(&["test", "--no-fail-fast"])
        .stdout(Stdio::piped())
        .spawn()
        .context("cannot start Cargo")?;
    let output = BufReader::new(tests.stdout.take().context("Cargo has no output")?);
    for line in output.split(b'\n') {
        let line = String::from_utf8_lossy(&line?).into_owned();
        println!("{line}");
        let failed = line
            .strip_prefix("test ")
            .and_then(|rest| rest.strip_suffix(" ... FAILED"));
        row.failures.extend(failed.map(String::from));
    }

    let status = tests.wait()?;
    ensure!(
        status.success() || !row.failures.is_empty(),
        "`cargo test` failed ({status})"
    );
    Ok(())
}

fn monitoring(row: &mut Row) -> Result<()> {
    tools::require(&tools::PROMETHEUS)?;
    whole_suite("monitoring", row)
}

fn kernel(row: &mut Row) -> Result<()> {
    plimsoll_rig::require_root()?;
    tools::require(&[("bpftool", "bpftool")])?;
    whole_suite("kernel", row)?;
    // The tests of the loads that the kernel suite and the benchmark rely on.
    whole_suite("loads", row)
}

fn whole_suite(suite: &str, row: &mut Row) -> Result<()> {
    let binary = TestBinary::build(suite)?;
    for test in binary.list(&[""; 0])? {
        row.add(binary.run(&test, None, Output::Live)?);
    }
    Ok(())
}
