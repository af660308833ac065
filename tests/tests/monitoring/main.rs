//! Against a real Prometheus on loopback.

mod history;

use std::process::Command;

#[test]
#[ignore = "needs Prometheus"]
fn each_alert_fires_when_it_should() -> anyhow::Result<()> {
    let tests = xtask::workspace().join("deploy/monitoring/alerts_test.yaml");
    anyhow::ensure!(
        Command::new("promtool")
            .args(["test", "rules"])
            .arg(tests)
            .status()?
            .success()
    );
    Ok(())
}
