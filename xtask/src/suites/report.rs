//! The table that ends a run of the tests.

use std::cmp::Reverse;
use std::time::{Duration, Instant};

use anyhow::Result;

/// How many of the slowest tests are listed.
const SLOWEST: usize = 10;

/// How one test ended.
pub(super) struct Outcome {
    pub test: String,
    pub passed: bool,
    pub time: Duration,
}

/// How one suite ended in one lab.
#[derive(Default)]
pub(super) struct Row {
    suite: String,
    lab: String,
    /// Includes building the suite and starting its lab.
    time: Duration,
    outcomes: Vec<Outcome>,
    /// The failed tests, and any error that kept tests from running.
    pub failures: Vec<String>,
    /// The folders with the logs of the labs in which a test failed.
    pub logs: Vec<String>,
}

impl Row {
    pub(super) fn new(suite: &str, lab: &str) -> Self {
        Self {
            suite: suite.into(),
            lab: lab.into(),
            ..Self::default()
        }
    }

    /// Times `checks`, and records their error as a failure.
    pub(super) fn measure(
        suite: &str,
        lab: &str,
        checks: impl FnOnce(&mut Self) -> Result<()>,
    ) -> Self {
        eprintln!("==> {suite} (lab: {lab})");
        let start = Instant::now();
        let mut row = Self::new(suite, lab);
        if let Err(error) = checks(&mut row) {
            eprintln!("error: {error:#}");
            row.failures.push(format!("{error:#}"));
        }
        row.time = start.elapsed();
        row
    }

    pub(super) fn add(&mut self, outcome: Outcome) {
        if !outcome.passed {
            self.failures.push(outcome.test.clone());
        }
        self.time += outcome.time;
        self.outcomes.push(outcome);
    }

    fn cells(&self) -> [String; 4] {
        let mut result = String::from(if self.failures.is_empty() {
            "passed"
        } else {
            "FAILED"
        });
        if !self.outcomes.is_empty() {
            let passed = self
                .outcomes
                .iter()
                .filter(|outcome| outcome.passed)
                .count();
            result += &format!(" ({passed} of {} passed)", self.outcomes.len());
        }
        [
            self.suite.clone(),
            self.lab.clone(),
            result,
            minutes_and_seconds(self.time),
        ]
    }
}

#[derive(Default)]
pub(super) struct Report {
    pub rows: Vec<Row>,
}

impl Report {
    pub(super) fn has_passed(&self) -> bool {
        self.rows.iter().all(|row| row.failures.is_empty())
    }

    /// The slowest tests, the table, and what failed.
    pub(super) fn render(&self, total: Duration) -> String {
        let mut lines = self.slowest();
        lines.extend(self.table());
        lines.push(format!("\nIn all: {}", minutes_and_seconds(total)));

        for row in self.rows.iter().filter(|row| !row.failures.is_empty()) {
            lines.push(format!("\nFailed in {} (lab: {}):", row.suite, row.lab));
            lines.extend(row.failures.iter().map(|failure| format!("  {failure}")));
            lines.extend(row.logs.iter().map(|logs| format!("  logs: {logs}")));
        }
        lines.join("\n")
    }

    fn slowest(&self) -> Vec<String> {
        let mut tests = Vec::new();
        for row in &self.rows {
            tests.extend(row.outcomes.iter().map(|outcome| (&row.suite, outcome)));
        }
        if tests.is_empty() {
            return Vec::new();
        }
        tests.sort_by_key(|(_, outcome)| Reverse(outcome.time));

        let mut lines = vec!["The slowest tests:".to_owned()];
        for (suite, Outcome { test, time, .. }) in tests.into_iter().take(SLOWEST) {
            lines.push(format!(
                "  {:>7}  {suite} {test}",
                minutes_and_seconds(*time)
            ));
        }
        lines.push(String::new());
        lines
    }

    /// In Markdown, with the columns aligned.
    fn table(&self) -> Vec<String> {
        let mut rows = vec![["suite", "lab", "result", "time"].map(String::from)];
        rows.push(["---"; 4].map(String::from));
        rows.extend(self.rows.iter().map(Row::cells));

        let width = |column: usize| {
            rows.iter()
                .map(|cells| cells[column].len())
                .max()
                .unwrap_or(0)
        };
        let line = |cells: &[String; 4]| {
            let padded = (0..4).map(|column| format!("{:1$}", cells[column], width(column)));
            format!("| {} |", padded.collect::<Vec<_>>().join(" | "))
        };
        rows.iter().map(line).collect()
    }
}

pub(super) fn minutes_and_seconds(time: Duration) -> String {
    format!("{}m{:02}s", time.as_secs() / 60, time.as_secs() % 60)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_report_names_each_failure_and_the_slowest_tests() {
        let outcome = |test: &str, passed, seconds| Outcome {
            test: test.into(),
            passed,
            time: Duration::from_secs(seconds),
        };
        let mut pods = Row::new("pods", "1 node");
        pods.add(outcome("burst", true, 5));
        pods.add(outcome("cache", false, 125));
        let mut fleet = Row::measure("fleet", "3 nodes", |_| {
            anyhow::bail!("the lab did not start")
        });
        fleet.time = Duration::from_secs(600);
        let report = Report {
            rows: vec![Row::new("lint", "none"), pods, fleet],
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
