//! The count and the log of failed cgroup writes.
//!
//! A failed write never stops the agent, which tries again when it next reconciles the cgroup.

use std::fmt::Display;

use anyhow::Result;
use plimsoll_runtime::FailureLog;

/// Counts every failed write, and logs those that do not just repeat the previous failure.
#[derive(Default)]
pub(super) struct WriteFailures {
    count: u64,
    log: FailureLog,
}

impl WriteFailures {
    pub(super) fn count(&self) -> u64 {
        self.count
    }

    /// Records the result of a write, and returns its value if it succeeded. In the log, `action`
    /// follows the word "cannot".
    pub(super) fn record<T>(&mut self, action: impl Display, result: Result<T>) -> Option<T> {
        if result.is_err() {
            self.count += 1;
        }
        self.log.report(action, result)
    }
}
