//! For jobs that try again and again: a failure is worth telling once, until it changes.

use std::time::Duration;

use anyhow::{Result, anyhow};
use tracing::warn;

use crate::cluster;

const TIMEOUT: Duration = Duration::from_secs(20);

#[derive(Default)]
pub struct Attempts {
    last_failure: String,
}

impl Attempts {
    /// Bounds the job's time, and says whether it succeeded.
    pub async fn attempt(&mut self, what: &str, job: impl Future<Output = Result<()>>) -> bool {
        self.report(what, bounded(job).await).is_some()
    }

    /// Logs a failure that is news.
    pub fn report<T>(&mut self, what: &str, outcome: Result<T>) -> Option<T> {
        outcome.map_err(|error| self.news(what, &error).inspect(|failure| warn!("{failure}"))).ok()
    }

    /// The failure in words, unless it repeats the last one.
    pub fn news(&mut self, what: &str, error: &anyhow::Error) -> Option<String> {
        let failure = format!("cannot {what}: {}", cluster::describe(error));
        (std::mem::replace(&mut self.last_failure, failure.clone()) != failure).then_some(failure)
    }
}

/// Gives one round of requests a limited time.
pub async fn bounded<T>(job: impl Future<Output = Result<T>>) -> Result<T> {
    tokio::time::timeout(TIMEOUT, job)
        .await
        .map_err(|_| anyhow!("the API server does not answer"))?
}
