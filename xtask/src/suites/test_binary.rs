//! Builds one suite, lists its tests, and runs them.
//!
//! The tests that need root or a lab are marked `#[ignore]`, so that a plain `cargo test` skips
//! them. Only those are run here, each in a process of its own so that it can be timed.

use std::io::{self, Seek};
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use super::report::{TestResult, format_duration, pass_or_fail};
use crate::cargo::cargo;
use crate::files::workspace;
use crate::lab::{LAB_VARIABLE, Lab};
use crate::run::Run;

/// The time limit of each test, so that one that hangs cannot keep the others from running.
const TEST_TIMEOUT: &str = "60m";

/// When a test's output is shown.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum OutputMode {
    /// The output is shown as it comes.
    Live,
    /// The output is shown in one piece after the test, since others run at the same time.
    Buffered,
}

/// A compiled suite.
pub(super) struct TestBinary {
    suite: String,
    path: PathBuf,
}

impl TestBinary {
    /// Builds the suite, and the programs of other packages that its tests start.
    pub(super) fn build(suite: &str) -> Result<Self> {
        let output = cargo(&["build", "--bins", "--test", suite])
            .arg("--message-format=json-render-diagnostics")
            .stderr(Stdio::inherit())
            .output()
            .context("cannot start Cargo")?;
        ensure!(output.status.success(), "cannot build the suite {suite}");

        let path = find_test_executable(&output.stdout)
            .with_context(|| format!("Cargo names no program for {suite}"))?;
        Ok(Self {
            suite: suite.to_owned(),
            path,
        })
    }

    /// Returns the names of the ignored tests that contain one of `filters`. No filter selects all.
    pub(super) fn list_tests(&self, filters: &[&str]) -> Result<Vec<String>> {
        let listing = Command::new(&self.path)
            .args(["--ignored", "--list", "--format=terse"])
            .read()?;
        select_tests(&listing, filters).with_context(|| format!("in the suite {}", self.suite))
    }

    /// Runs one test, against `lab` if there is one. A failed test is a result, not an error.
    pub(super) fn run_test(
        &self,
        test: &str,
        lab: Option<&Lab>,
        output_mode: OutputMode,
    ) -> Result<TestResult> {
        let mut command = self.test_command(test, lab);
        let mut buffer = tempfile::tempfile().context("cannot create a temporary file")?;
        if output_mode == OutputMode::Buffered {
            command.stdout(buffer.try_clone()?);
            command.stderr(buffer.try_clone()?);
        }

        let suite = &self.suite;
        eprintln!("--> {suite} {test}");
        let started_at = Instant::now();
        let passed = command.exit_status()?.success();
        let duration = started_at.elapsed();

        // The lock keeps other threads from printing between the test's output and its result.
        let mut stderr = io::stderr().lock();
        buffer.rewind()?;
        io::copy(&mut buffer, &mut stderr)?;
        eprintln!(
            "<-- {suite} {test} {} in {}",
            pass_or_fail(passed),
            format_duration(duration)
        );

        Ok(TestResult {
            name: test.to_owned(),
            passed,
            duration,
        })
    }

    fn test_command(&self, test: &str, lab: Option<&Lab>) -> Command {
        let mut command = Command::new("timeout");
        command
            .args(["--foreground", "--verbose", TEST_TIMEOUT])
            .arg(&self.path)
            .args(["--ignored", "--nocapture", "--quiet", "--exact", test])
            .current_dir(workspace().join("tests"))
            .stdin(Stdio::null());

        if let Some(lab) = lab {
            command.env(LAB_VARIABLE, lab.name());
        }
        command
    }
}

/// Finds the path of the test binary in Cargo's stream of JSON messages.
fn find_test_executable(cargo_output: &[u8]) -> Option<PathBuf> {
    let mut messages = serde_json::Deserializer::from_slice(cargo_output)
        .into_iter::<Value>()
        .map_while(Result::ok);

    let artifact = messages.find(|message| message["target"]["kind"][0] == "test")?;
    artifact["executable"].as_str().map(PathBuf::from)
}

/// Picks the tests that contain one of `filters` from a test binary's `--list` output.
fn select_tests(listing: &str, filters: &[&str]) -> Result<Vec<String>> {
    let mut tests: Vec<String> = listing
        .lines()
        .filter_map(|line| line.strip_suffix(": test"))
        .map(String::from)
        .collect();
    ensure!(!tests.is_empty(), "no test needs root or a lab");
    if filters.is_empty() {
        return Ok(tests);
    }

    // Each filter must match, or a renamed test would drop out unnoticed.
    for filter in filters {
        let has_match = tests.iter().any(|test| test.contains(filter));
        ensure!(has_match, "no test matches {filter:?}");
    }

    tests.retain(|test| filters.iter().any(|filter| test.contains(filter)));
    Ok(tests)
}

#[cfg(test)]
mod tests {
    use super::*;

    const LISTING: &str = "leaks::fast: test\nleaks::slow: test\nnodes::swap: test\n";

    #[test]
    fn filters_select_the_tests_that_contain_one_of_them() {
        let selected = select_tests(LISTING, &["swap", "slow"]).unwrap();

        assert_eq!(selected, ["leaks::slow", "nodes::swap"]);
    }

    #[test]
    fn no_filter_selects_every_test() {
        assert_eq!(select_tests(LISTING, &[]).unwrap().len(), 3);
    }

    #[test]
    fn a_filter_that_matches_nothing_fails_even_beside_one_that_does() {
        let error = select_tests(LISTING, &["leaks", "renamed"]).unwrap_err();

        assert_eq!(error.to_string(), r#"no test matches "renamed""#);
    }

    #[test]
    fn a_suite_with_no_ignored_test_fails() {
        assert!(select_tests("", &[]).is_err());
    }
}
