//! Tests of Plimsoll's dealings with Prometheus, against a real one on loopback.

mod assess;
mod history;

use std::process::Command;

use anyhow::{Result, ensure};
use xtask::workspace;

/// Runs the alerting rules' own unit tests, which give series and the alerts that they must raise.
#[test]
#[ignore = "needs Prometheus"]
fn each_alert_fires_when_it_should() -> Result<()> {
    let rule_tests = workspace().join("deploy/monitoring/alerts_test.yaml");

    let status = Command::new("promtool")
        .args(["test", "rules"])
        .arg(rule_tests)
        .status()?;

    ensure!(status.success(), "promtool ended with {status}");
    Ok(())
}
