//! A log for the failures of jobs that are retried in a loop.
//!
//! Logging every attempt would flood the log. So a job's failure is logged again only if its cause
//! has changed, if the job has succeeded in between, or if an hour has passed.

use std::{
    collections::BTreeMap,
    fmt::Display,
    time::{Duration, Instant},
};

use anyhow::Result;
use tracing::warn;

/// A failure that persists is logged again after this long.
const REMINDER_INTERVAL: Duration = Duration::from_secs(3600);

/// The latest failure that was reported for one job.
struct ReportedFailure {
    cause: String,
    reported_at: Instant,
}

/// Logs the failures of any number of jobs, without repeating itself.
///
/// A job is identified by its description, which follows the word "cannot" in the log: for example,
/// "renew the lease".
#[derive(Default)]
pub struct FailureLog {
    failing_jobs: BTreeMap<String, ReportedFailure>,
}

impl FailureLog {
    /// Logs the job's failure if it is a new one. Returns the job's value if it succeeded.
    pub fn report<T>(&mut self, job: impl Display, result: Result<T>) -> Option<T> {
        if let Some(message) = self.unreported(job, &result) {
            warn!("{message}");
        }
        result.ok()
    }

    /// Returns the message that [`Self::report`] would log, for a caller that reports it in another
    /// way. The failure then counts as reported.
    pub fn unreported<T>(&mut self, job: impl Display, result: &Result<T>) -> Option<String> {
        match result {
            Ok(_) => {
                // Usually nothing is failing, and the description need not even be formatted.
                if !self.failing_jobs.is_empty() {
                    self.failing_jobs.remove(&job.to_string());
                }
                None
            }
            Err(error) => self.record_failure(job.to_string(), format!("{error:#}")),
        }
    }

    /// Returns a message, unless the job's last reported failure had the same cause.
    fn record_failure(&mut self, job: String, cause: String) -> Option<String> {
        self.failing_jobs
            .retain(|_, failure| failure.reported_at.elapsed() < REMINDER_INTERVAL);

        let previous = self.failing_jobs.get(&job);
        if previous.is_some_and(|previous| previous.cause == cause) {
            return None;
        }

        let message = format!("cannot {job}: {cause}");
        let failure = ReportedFailure {
            cause,
            reported_at: Instant::now(),
        };
        self.failing_jobs.insert(job, failure);
        Some(message)
    }
}

#[cfg(test)]
mod tests {
    use anyhow::anyhow;

    use super::*;

    #[test]
    fn a_failure_is_reported_again_only_after_the_same_job_has_succeeded() {
        let mut log = FailureLog::default();
        let failure: Result<()> = Err(anyhow!("no"));
        let success: Result<()> = Ok(());

        assert!(log.unreported("read", &failure).is_some());
        assert!(log.unreported("write", &failure).is_some());
        assert!(log.unreported("read", &failure).is_none());

        assert!(log.unreported("write", &success).is_none());

        assert!(log.unreported("read", &failure).is_none());
        assert!(log.unreported("write", &failure).is_some());
    }
}
