//! Timeouts and the logging of failures, for jobs that call the API server again and again.

use std::{fmt::Display, time::Duration};

use anyhow::{Context, Result, anyhow};

use crate::describe;

const TIMEOUT: Duration = Duration::from_secs(20);

/// A [`plimsoll_runtime::FailureLog`] that quotes the API server's own words.
#[derive(Default)]
pub struct FailureLog(plimsoll_runtime::FailureLog);

impl FailureLog {
    /// Bounds the job's time, and says whether it succeeded.
    pub async fn run(&mut self, what: &str, job: impl Future<Output = Result<()>>) -> bool {
        self.report(what, with_timeout(job).await).is_some()
    }

    /// Logs a failure that is new.
    pub fn report<T>(&mut self, what: impl Display, outcome: Result<T>) -> Option<T> {
        self.0
            .report(what, outcome.map_err(|error| anyhow!(describe(&error))))
    }

    /// A failure in words, unless the job failed in the same way last time.
    pub fn unreported<T>(&mut self, what: impl Display, outcome: &Result<T>) -> Option<String> {
        let outcome = outcome.as_ref().map_err(|error| anyhow!(describe(error)));
        self.0.unreported(what, &outcome)
    }
}

/// Gives one round of requests a limited time.
pub async fn with_timeout<T>(job: impl Future<Output = Result<T>>) -> Result<T> {
    tokio::time::timeout(TIMEOUT, job)
        .await
        .ok()
        .context("the API server does not answer")?
}
