//! The ways in which the kernel can fail to hold best-effort pods to their CPU quota.
//!
//! The quota is still written during a failure. But best-effort CPU use then counts as load on the
//! node, since nothing makes it give way.

use std::{fmt, time::Duration};

use serde::{Deserialize, Serialize};

use crate::model::Moment;

/// The least time between two Events for the same failure. An overrun comes and goes with the
/// best-effort pods' demand, and not each return is worth an Event.
const REPORT_INTERVAL: Duration = Duration::from_mins(30);

/// The reason why the best-effort quota cannot be relied on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum QuotaFailure {
    /// The kernel leaves quotas to a sched_ext scheduler, and few of those apply them.
    SchedExt,
    /// Best-effort pods have used well over their budget for a while, whatever the cause.
    Overrun,
}

impl fmt::Display for QuotaFailure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let cause = match self {
            Self::SchedExt => "a sched_ext scheduler is loaded, which may ignore the quota",
            Self::Overrun => "best-effort pods keep using more CPU than their quota",
        };
        write!(f, "{cause}, so best-effort CPU counts as load")
    }
}

/// Decides when a [`QuotaFailure`] gets an Event.
#[derive(Default)]
pub(crate) struct FailureReporter {
    current: Option<QuotaFailure>,
    last_report: Option<(QuotaFailure, Moment)>,
}

impl FailureReporter {
    /// Takes the present failure, if any. Returns it if it has just begun and was not reported
    /// lately.
    pub(crate) fn observe(
        &mut self,
        failure: Option<QuotaFailure>,
        now: Moment,
    ) -> Option<QuotaFailure> {
        let previous = std::mem::replace(&mut self.current, failure);
        let failure = failure?;

        let is_ongoing = previous == Some(failure);
        let was_reported = self
            .last_report
            .is_some_and(|(reported, at)| reported == failure && now.since(at) < REPORT_INTERVAL);
        if is_ongoing || was_reported {
            return None;
        }

        self.last_report = Some((failure, now));
        Some(failure)
    }
}
