//! A compiled suite from `tests/`. Each test runs in a process of its own, so that it can be timed.

use std::io::{self, Seek};
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use super::report::{Outcome, minutes_and_seconds};
use crate::cargo::cargo;
use crate::files::workspace;
use crate::lab::{LAB_VARIABLE, Lab};
use crate::run::Run;

/// A test that hangs must not keep the others from running.
const TEST_TIMEOUT: &str = "60m";

/// When a test's output is shown.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Output {
    Live,
    /// In one piece, since other tests run at the same time.
    AtTheEnd,
}

pub(super) struct TestBinary {
    suite: String,
    path: PathBuf,
}

impl TestBinary {
    /// Builds the suite, and the programs of other packages that its tests start.
    pub(super) fn build(suite: &str) -> Result<Self> {
        let messages = cargo(&["build", "--bins", "--test", suite])
            .arg("--message-format=json-render-diagnostics")
            .stderr(Stdio::inherit())
            .output()
            .context("cannot start Cargo")?;
        ensure!(messages.status.success(), "cannot build the suite {suite}");

        let artifact = serde_json::Deserializer::from_slice(&messages.stdout)
            .into_iter::<Value>()
            .map_while(Result::ok)
            .find(|message| message["target"]["kind"][0] == "test");
        let path = artifact
            .as_ref()
            .and_then(|artifact| artifact["executable"].as_str());
        let path = path.with_context(|| format!("Cargo names no program for {suite}"))?;
        Ok(Self {
            suite: suite.into(),
            path: path.into(),
        })
    }

    /// The tests that need root or a lab, and whose names contain one of `filters`, if there are any.
    pub(super) fn list(&self, filters: &[impl AsRef<str>]) -> Result<Vec<String>> {
        let listing = Command::new(&self.path)
            .args(["--ignored", "--list", "--format=terse"])
            .read()?;
        select(&listing, filters).with_context(|| format!("in the suite {}", self.suite))
    }

    pub(super) fn run(&self, test: &str, lab: Option<&Lab>, output: Output) -> Result<Outcome> {
        let mut command = Command::new("timeout");
        command
            .args(["--foreground", "--verbose", TEST_TIMEOUT])
            .arg(&self.path);
        command.args(["--ignored", "--nocapture", "--quiet", "--exact", test]);
        command
            .current_dir(workspace().join("tests"))
            .stdin(Stdio::null());
        if let Some(lab) = lab {
            command.env(LAB_VARIABLE, lab.name());
        }
        let mut log = tempfile::tempfile().context("cannot create a temporary file")?;
        if output == Output::AtTheEnd {
            command.stdout(log.try_clone()?).stderr(log.try_clone()?);
        }

        let name = format!("{} {test}", self.suite);
        eprintln!("--> {name}");
        let start = Instant::now();
        let passed = command.exit_status()?.success();
        let time = start.elapsed();

        let mut stderr = io::stderr().lock();
        log.rewind()?;
        io::copy(&mut log, &mut stderr)?;
        let verdict = if passed { "passed" } else { "FAILED" };
        eprintln!("<-- {name} {verdict} in {}", minutes_and_seconds(time));
        Ok(Outcome {
            test: test.into(),
            passed,
            time,
        })
    }
}

/// A filter that matches nothing is an error, or a renamed test would drop out unnoticed.
fn select(listing: &str, filters: &[impl AsRef<str>]) -> Result<Vec<String>> {
    let mut tests: Vec<_> = listing
        .lines()
        .filter_map(|line| line.strip_suffix(": test"))
        .collect();
    ensure!(!tests.is_empty(), "no test needs root or a lab");
    for filter in filters.iter().map(AsRef::as_ref) {
        ensure!(
            tests.iter().any(|test| test.contains(filter)),
            "no test matches {filter:?}"
        );
    }

    if !filters.is_empty() {
        tests.retain(|test| filters.iter().any(|filter| test.contains(filter.as_ref())));
    }
    Ok(tests.into_iter().map(String::from).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    const LISTING: &str = "leaks::fast: test\nleaks::slow: test\nnodes::swap: test\n";

    #[test]
    fn filters_select_the_tests_that_contain_one_of_them() {
        assert_eq!(
            select(LISTING, &["swap", "slow"]).unwrap(),
            ["leaks::slow", "nodes::swap"]
        );
        assert_eq!(select(LISTING, &[""; 0]).unwrap().len(), 3);
    }

    #[test]
    fn a_filter_that_matches_nothing_fails_even_beside_one_that_does() {
        let error = select(LISTING, &["leaks", "renamed"]).unwrap_err();
        assert_eq!(error.to_string(), r#"no test matches "renamed""#);
        assert!(select("", &[""; 0]).is_err());
    }
}
