//! The results of a test run, and the report that is printed at its end.
//!
//! The report lists the slowest tests, then has a table with a row for each suite, and then names
//! what failed. The table is Markdown, and the nightly workflow copies it into its summary.

use std::cmp::Reverse;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::Result;

/// How many of the slowest tests are listed.
const SLOWEST_TESTS_SHOWN: usize = 10;

const COLUMNS: usize = 4;
const HEADINGS: [&str; COLUMNS] = ["suite", "lab", "result", "time"];

/// The cells of one row of the table.
type TableRow = [String; COLUMNS];

/// The result of one test.
pub(super) struct TestResult {
    pub name: String,
    pub passed: bool,
    pub duration: Duration,
}

/// The result of one suite in one lab, or of one stage on the host.
#[derive(Default)]
pub(super) struct SuiteResult {
    suite: String,
    /// A description of the lab's options.
    lab: String,
    /// The time that the suite took. After [`SuiteResult::record`], this includes building the
    /// suite and starting its lab.
    duration: Duration,
    tests: Vec<TestResult>,
    /// The names of the failed tests, and any error that kept tests from running.
    pub failures: Vec<String>,
    /// The folders with the logs of the labs in which a test failed.
    pub log_dirs: Vec<PathBuf>,
}

impl SuiteResult {
    pub(super) fn new(suite: &str, lab: &str) -> Self {
        Self {
            suite: suite.to_owned(),
            lab: lab.to_owned(),
            ..Self::default()
        }
    }

    /// Times `run_suite`, which adds its tests to the result. An error from it becomes a failure.
    pub(super) fn record(
        suite: &str,
        lab: &str,
        run_suite: impl FnOnce(&mut Self) -> Result<()>,
    ) -> Self {
        eprintln!("==> {suite} (lab: {lab})");
        let started_at = Instant::now();
        let mut result = Self::new(suite, lab);

        if let Err(error) = run_suite(&mut result) {
            eprintln!("error: {error:#}");
            result.failures.push(format!("{error:#}"));
        }

        result.duration = started_at.elapsed();
        result
    }

    pub(super) fn add_test(&mut self, test: TestResult) {
        if !test.passed {
            self.failures.push(test.name.clone());
        }
        self.duration += test.duration;
        self.tests.push(test);
    }

    pub(super) fn has_passed(&self) -> bool {
        self.failures.is_empty()
    }

    fn table_row(&self) -> TableRow {
        let mut summary = pass_or_fail(self.has_passed()).to_owned();
        if !self.tests.is_empty() {
            let passed_count = self.tests.iter().filter(|test| test.passed).count();
            summary += &format!(" ({passed_count} of {} passed)", self.tests.len());
        }

        let duration = format_duration(self.duration);
        [self.suite.clone(), self.lab.clone(), summary, duration]
    }
}

/// The results of a whole run.
#[derive(Default)]
pub(super) struct Report {
    pub suites: Vec<SuiteResult>,
}

impl Report {
    pub(super) fn has_passed(&self) -> bool {
        self.suites.iter().all(SuiteResult::has_passed)
    }

    /// Returns the report as text. `total` is the wall-clock time of the run.
    pub(super) fn render(&self, total: Duration) -> String {
        let mut lines = self.slowest_test_lines();
        lines.extend(self.table_lines());
        lines.push(format!("\nIn all: {}", format_duration(total)));
        lines.extend(self.failure_lines());
        lines.join("\n")
    }

    fn slowest_test_lines(&self) -> Vec<String> {
        let mut tests = Vec::new();
        for result in &self.suites {
            for test in &result.tests {
                tests.push((&result.suite, test));
            }
        }
        if tests.is_empty() {
            return Vec::new();
        }
        tests.sort_by_key(|(_suite, test)| Reverse(test.duration));
        tests.truncate(SLOWEST_TESTS_SHOWN);

        let mut lines = vec!["The slowest tests:".to_owned()];
        for (suite, test) in tests {
            let duration = format_duration(test.duration);
            lines.push(format!("  {duration:>7}  {suite} {}", test.name));
        }
        lines.push(String::new());
        lines
    }

    /// Returns the table in Markdown, with its columns aligned so that it also reads as plain text.
    fn table_lines(&self) -> Vec<String> {
        let mut rows = vec![
            HEADINGS.map(String::from),
            ["---"; COLUMNS].map(String::from),
        ];
        rows.extend(self.suites.iter().map(SuiteResult::table_row));

        let mut widths = [0; COLUMNS];
        for row in &rows {
            for (column, cell) in row.iter().enumerate() {
                widths[column] = widths[column].max(cell.len());
            }
        }

        rows.iter().map(|row| format_row(row, widths)).collect()
    }

    fn failure_lines(&self) -> Vec<String> {
        let mut lines = Vec::new();
        for result in self.suites.iter().filter(|result| !result.has_passed()) {
            let SuiteResult { suite, lab, .. } = result;
            lines.push(format!("\nFailed in {suite} (lab: {lab}):"));
            for failure in &result.failures {
                lines.push(format!("  {failure}"));
            }
            for dir in &result.log_dirs {
                lines.push(format!("  logs: {}", dir.display()));
            }
        }
        lines
    }
}

fn format_row(row: &TableRow, widths: [usize; COLUMNS]) -> String {
    let mut line = String::from("|");
    for (cell, width) in row.iter().zip(widths) {
        line += &format!(" {cell:width$} |");
    }
    line
}

pub(super) fn pass_or_fail(passed: bool) -> &'static str {
    if passed { "passed" } else { "FAILED" }
}

/// Formats a duration in minutes and seconds, such as `2m05s`.
pub(super) fn format_duration(duration: Duration) -> String {
    let seconds = duration.as_secs();
    format!("{}m{:02}s", seconds / 60, seconds % 60)
}

#[cfg(test)]
mod tests {
    use anyhow::bail;

    use super::*;

    #[test]
    fn the_report_names_each_failure_and_the_slowest_tests() {
        let lint = SuiteResult::new("lint", "none");

        let mut pods = SuiteResult::new("pods", "1 node");
        pods.add_test(TestResult {
            name: "burst".to_owned(),
            passed: true,
            duration: Duration::from_secs(5),
        });
        pods.add_test(TestResult {
            name: "cache".to_owned(),
            passed: false,
            duration: Duration::from_secs(125),
        });

        let mut fleet = SuiteResult::record("fleet", "3 nodes", |_| bail!("the lab did not start"));
        fleet.duration = Duration::from_secs(600);

        let report = Report {
            suites: vec![lint, pods, fleet],
        };

        assert!(!report.has_passed());
        assert_eq!(
            report.render(Duration::from_secs(730)),
            "\
The slowest tests:
    2m05s  pods cache
    0m05s  pods burst

| suite | lab     | result                 | time   |
| ---   | ---     | ---                    | ---    |
| lint  | none    | passed                 | 0m00s  |
| pods  | 1 node  | FAILED (1 of 2 passed) | 2m10s  |
| fleet | 3 nodes | FAILED                 | 10m00s |

In all: 12m10s

Failed in pods (lab: 1 node):
  cache

Failed in fleet (lab: 3 nodes):
  the lab did not start"
        );
    }
}
