//! `cargo xtask test`: runs the linters and the test suites, and prints a table of the results.
//!
//! A suite is one test binary, mostly from `tests/`. A stage is what the command line names: a
//! group of checks that run either on the host or in a [`lab`](crate::lab), a real cluster. The
//! stages on the host run first.

mod host;
mod labs;
mod report;
mod stage;
mod test_binary;

use std::num::NonZeroUsize;
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use clap::Args;

use self::report::{Report, SuiteResult};
use self::stage::Stage;
use self::test_binary::{OutputMode, TestBinary};
use crate::lab::Lab;
use crate::tools;

/// The arguments of `cargo xtask test`.
#[derive(Args)]
pub struct TestOptions {
    /// What to run [default: lint unit monitoring kernel api node].
    stages: Vec<Stage>,
    /// How many labs of one node may run at a time. Each needs a core and about 4 GiB.
    #[arg(long, default_value = "2")]
    jobs: NonZeroUsize,
}

/// Runs the stages, prints a table of the results, and fails if any stage did.
pub fn run(options: &TestOptions) -> Result<()> {
    let started_at = Instant::now();
    let stages = Stage::expand(&options.stages);
    // Except in `all`, a failure on the host ends the run. Otherwise a slip in formatting would be
    // reported only after the labs have run.
    let fail_fast = !options.stages.contains(&Stage::All);

    let mut report = Report::default();
    for &stage in &stages {
        if let Some(result) = host::run(stage) {
            report.suites.push(result);
        }
        if fail_fast && !report.has_passed() {
            return print_report(&report, started_at);
        }
    }

    let plans = stages.into_iter().filter_map(Stage::lab_plan).collect();
    report.suites.extend(labs::run(plans, options.jobs));
    print_report(&report, started_at)
}

/// Runs one suite against a lab that is up, and leaves the lab running. If there are `filters`,
/// only the tests whose names contain one of them are run.
pub(crate) fn run_in_lab(lab: &Lab, suite: &str, filters: &[String]) -> Result<()> {
    tools::require(&tools::PROMETHEUS)?;
    let binary = TestBinary::build(suite)?;
    let filters: Vec<&str> = filters.iter().map(String::as_str).collect();

    let started_at = Instant::now();
    let mut result = SuiteResult::new(suite, &lab.options().to_string());
    for test in binary.list_tests(&filters)? {
        result.add_test(binary.run_test(&test, Some(lab), OutputMode::Live)?);
    }

    let report = Report {
        suites: vec![result],
    };
    if let Err(error) = print_report(&report, started_at) {
        let saved_logs = lab.reload()?.save_logs();
        let logs_dir = saved_logs.with_context(|| format!("{error:#}"))?;
        return Err(error.context(format!("the lab's logs are in {}", logs_dir.display())));
    }
    Ok(())
}

/// Prints the report, and fails if anything in it did.
fn print_report(report: &Report, started_at: Instant) -> Result<()> {
    println!("\n{}", report.render(started_at.elapsed()));
    ensure!(
        report.has_passed(),
        "not everything passed: see the table above"
    );
    Ok(())
}
