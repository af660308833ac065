//! The stages of `cargo xtask test`.

use std::time::Instant;

use anyhow::{Context, Result};
use clap::ValueEnum;

use crate::cargo::{build_as_for_tests, cargo};
use crate::lab::{Admission, Cgroup, Driver, Kernel, Kubernetes, Lab, Options};
use crate::run::Run;
use crate::{ebpf, manifests, tools};

/// A second lab would take these past 45 minutes on two slow cores.
const USUAL: [Stage; 6] =
    [Stage::Lint, Stage::Unit, Stage::Monitoring, Stage::Kernel, Stage::Api, Stage::Cluster];

/// A group of checks.
#[derive(Clone, Copy, Debug, ValueEnum)]
pub enum Stage {
    /// Formatting, Clippy and generated files.
    Lint,
    /// The tests that need neither root nor a cluster.
    Unit,
    /// The tests against a real Prometheus.
    Monitoring,
    /// The tests against the host's kernel. Needs root.
    Kernel,
    /// The tests against a control plane with no guest. Needs root.
    Api,
    /// The tests against the lab: the systemd driver, Linux 6.12, the admission policy. Needs root.
    Cluster,
    /// The same on cgroupfs, Linux 6.1 and the webhook. Runs only when named.
    Cgroupfs,
    /// The same again on Kubernetes 1.30 and cgroup v1. Runs only when named.
    Oldest,
}

const CGROUPFS: Options = Options {
    driver: Driver::Cgroupfs,
    kernel: Kernel::V6_1,
    admission: Admission::Webhook,
    ..Options::USUAL
};
const OLDEST: Options = Options { kubernetes: Kubernetes::V1_30, cgroup: Cgroup::V1, ..CGROUPFS };

/// Runs `stages`, or the usual ones if there are none, and stops at the first failure.
pub fn run(stages: &[Stage]) -> Result<()> {
    for stage in if stages.is_empty() { &USUAL } else { stages } {
        eprintln!("==> {stage:?}");
        let start = Instant::now();
        match stage {
            Stage::Lint => lint(),
            Stage::Unit => {
                build_as_for_tests(&["--bins"]).run().and_then(|()| cargo(&["test"]).run())
            }
            Stage::Monitoring => {
                tools::require(&tools::PROMETHEUS).and_then(|()| ignored_tests("monitoring", None))
            }
            Stage::Kernel => kernel(),
            Stage::Api => in_new_lab(Options::NO_GUEST, "api"),
            Stage::Cluster => in_new_lab(Options::USUAL, "cluster"),
            Stage::Cgroupfs => in_new_lab(CGROUPFS, "cluster"),
            Stage::Oldest => in_new_lab(OLDEST, "cluster"),
        }?;
        eprintln!("==> {stage:?} passed in {} s", start.elapsed().as_secs());
    }
    Ok(())
}

/// Runs `suite` against the lab that is up, and saves the lab's logs if it fails.
pub fn in_lab(lab: &Lab, suite: &str, filter: Option<&str>) -> Result<()> {
    tools::require(&tools::PROMETHEUS)?;
    ignored_tests(suite, filter).or_else(|error| {
        let logs = lab.save_logs().with_context(|| format!("{error:#}"))?;
        Err(error.context(format!("the lab's logs are in {}", logs.display())))
    })
}

fn lint() -> Result<()> {
    cargo(&["fmt", "--all", "--check"]).run()?;
    cargo(&["clippy", "--all-targets", "--", "-D", "warnings"]).run()?;
    ebpf::lint()?;
    ebpf::check_fresh()?;
    cargo(&["check"]).run()?;
    manifests::check()
}

fn kernel() -> Result<()> {
    plimsoll_rig::require_root()?;
    tools::require(&[("bpftool", "bpftool")])?;
    ignored_tests("kernel", None)
}

fn in_new_lab(options: Options, suite: &str) -> Result<()> {
    Lab::up(options)?;
    let outcome = ignored_tests(suite, None);
    // A test may have replaced the lab.
    let logs = Lab::attach()?.down()?;
    outcome.with_context(|| format!("the logs of the lab ({options}) are in {}", logs.display()))
}

fn ignored_tests(suite: &str, filter: Option<&str>) -> Result<()> {
    // The tests start binaries of other packages, which `cargo test --test` does not build.
    build_as_for_tests(&["--bins"]).run()?;
    cargo(&["test", "--test", suite, "--", "--ignored", "--test-threads=1", "--nocapture"])
        .args(filter)
        .run()
}
