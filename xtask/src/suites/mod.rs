//! `cargo xtask test`

mod binary;
mod host;
mod labs;
mod report;
mod stage;

use std::num::NonZeroUsize;
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use clap::Args;

use self::binary::{Output, TestBinary};
use self::report::{Report, Row};
use self::stage::Stage;
use crate::lab::Lab;
use crate::tools;

/// What to test.
#[derive(Args)]
pub struct Options {
    /// What to run [default: lint unit monitoring kernel api node].
    stages: Vec<Stage>,
    /// How many labs of one node may run at a time. Each needs a core and about 4 GiB.
    #[arg(long, default_value = "2")]
    jobs: NonZeroUsize,
}

/// Runs the stages, prints a table of the results, and fails if any stage did.
pub fn run(options: &Options) -> Result<()> {
    let start = Instant::now();
    let stages = Stage::expand(&options.stages);
    // Otherwise a slip in formatting would be reported only after the labs have run.
    let keep_going = options.stages.contains(&Stage::All);

    let mut report = Report::default();
    for stage in &stages {
        if keep_going || report.has_passed() {
            report.rows.extend(host::run(*stage));
        }
    }
    if keep_going || report.has_passed() {
        let plans = stages.iter().filter_map(|stage| stage.lab_plan()).collect();
        report.rows.extend(labs::run(plans, options.jobs));
    }
    conclude(&report, start)
}

/// Runs the tests of `suite` whose names contain one of `filters`, against the lab that is up.
pub fn in_lab(lab: &Lab, suite: &str, filters: &[String]) -> Result<()> {
    tools::require(&tools::PROMETHEUS)?;
    let binary = TestBinary::build(suite)?;
    let start = Instant::now();

    let mut row = Row::new(suite, &lab.options().to_string());
    for test in binary.list(filters)? {
        row.add(binary.run(&test, Some(lab), Output::Live)?);
    }

    conclude(&Report { rows: vec![row] }, start).or_else(|error| {
        let logs = lab
            .reload()?
            .save_logs()
            .with_context(|| format!("{error:#}"))?;
        Err(error.context(format!("the lab's logs are in {}", logs.display())))
    })
}

fn conclude(report: &Report, start: Instant) -> Result<()> {
    println!("\n{}", report.render(start.elapsed()));
    ensure!(
        report.has_passed(),
        "not everything passed: see the table above"
    );
    Ok(())
}
