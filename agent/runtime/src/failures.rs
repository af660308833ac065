//! For jobs that try again and again: a failure is told once, until it changes or comes back.

use std::{
    collections::BTreeMap,
    fmt::Display,
    time::{Duration, Instant},
};

use anyhow::Result;
use tracing::warn;

/// A failure that lasts is told again after this time.
const REMINDER: Duration = Duration::from_secs(3600);

#[derive(Default)]
pub struct FailureLog {
    /// Each failing job's last failure, and when it was told.
    failing: BTreeMap<String, (String, Instant)>,
}

impl FailureLog {
    /// Logs a failure that is new.
    pub fn report<T>(&mut self, what: impl Display, outcome: Result<T>) -> Option<T> {
        self.unreported(what, &outcome)
            .inspect(|failure| warn!("{failure}"));
        outcome.ok()
    }

    /// A failure in words, unless the job failed in the same way last time.
    pub fn unreported<T>(&mut self, what: impl Display, outcome: &Result<T>) -> Option<String> {
        let Err(error) = outcome else {
            if !self.failing.is_empty() {
                self.failing.remove(&what.to_string());
            }
            return None;
        };
        self.failing
            .retain(|_, (_, told)| told.elapsed() < REMINDER);
        let (what, why) = (what.to_string(), format!("{error:#}"));
        self.failing
            .get(&what)
            .is_none_or(|(known, _)| *known != why)
            .then(|| {
                let failure = format!("cannot {what}: {why}");
                self.failing.insert(what, (why, Instant::now()));
                failure
            })
    }
}

#[cfg(test)]
mod tests {
    use anyhow::anyhow;

    use super::*;

    #[test]
    fn a_failure_is_told_again_after_a_success_of_that_job_and_of_no_other() {
        let mut failure_log = FailureLog::default();
        let mut is_told = |(what, fails): (&str, bool)| {
            failure_log
                .unreported(what, &if fails { Err(anyhow!("no")) } else { Ok(()) })
                .is_some()
        };
        let steps = [
            ("a", true),
            ("b", true),
            ("a", true),
            ("b", false),
            ("a", true),
            ("b", true),
        ];
        assert_eq!(
            steps.map(&mut is_told),
            [true, true, false, false, false, true]
        );
    }
}
