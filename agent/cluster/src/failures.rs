//! A timeout and a log of failures, for jobs that call the API server again and again.

use std::{fmt::Display, time::Duration};

use anyhow::{Result, anyhow, bail};
use plimsoll_runtime::FailureLog;

use crate::error::describe_error;

/// The time for one round of requests.
const TIMEOUT: Duration = Duration::from_secs(20);

/// A [`FailureLog`] that quotes the API server's own message for each of its errors.
///
/// A job is identified by its description, which follows the word "cannot" in the log.
#[derive(Default)]
pub struct ApiFailureLog {
    log: FailureLog,
}

impl ApiFailureLog {
    /// Runs a job's requests under [`with_timeout`], and reports the result. Returns whether they
    /// succeeded.
    pub async fn run(&mut self, job: &str, requests: impl Future<Output = Result<()>>) -> bool {
        let result = with_timeout(requests).await;
        self.report(job, result).is_some()
    }

    /// Logs the job's failure if it is a new one. Returns the job's value if it succeeded.
    pub fn report<T>(&mut self, job: impl Display, result: Result<T>) -> Option<T> {
        let result = result.map_err(|error| anyhow!(describe_error(&error)));
        self.log.report(job, result)
    }

    /// Returns the message that [`Self::report`] would log, for a caller that reports it in another
    /// way.
    pub fn unreported<T>(&mut self, job: impl Display, result: &Result<T>) -> Option<String> {
        let result = result
            .as_ref()
            .map_err(|error| anyhow!(describe_error(error)));
        self.log.unreported(job, &result)
    }
}

/// Fails a round of requests to the API server that takes too long.
pub async fn with_timeout<T>(requests: impl Future<Output = Result<T>>) -> Result<T> {
    match tokio::time::timeout(TIMEOUT, requests).await {
        Ok(result) => result,
        Err(_elapsed) => bail!("the API server does not answer"),
    }
}
