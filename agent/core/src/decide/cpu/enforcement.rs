//! Why the kernel may not be holding best-effort pods to their quota.

use std::{fmt, time::Duration};

use serde::{Deserialize, Serialize};

use crate::model::Moment;

/// An overrun comes and goes with best-effort pods' demand, and each time is not worth an Event.
const REPORT_INTERVAL: Duration = Duration::from_mins(30);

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

/// Decides when a failure gets an Event.
#[derive(Default)]
pub(crate) struct FailureReports {
    current: Option<QuotaFailure>,
    last_report: Option<(QuotaFailure, Moment)>,
}

impl FailureReports {
    /// Returns the failure if it has just begun, and was not reported lately.
    pub(crate) fn observe(
        &mut self,
        failure: Option<QuotaFailure>,
        now: Moment,
    ) -> Option<QuotaFailure> {
        let before = std::mem::replace(&mut self.current, failure);
        let failure = failure?;
        let was_reported = self
            .last_report
            .is_some_and(|(reported, at)| reported == failure && now.since(at) < REPORT_INTERVAL);
        if before == Some(failure) || was_reported {
            return None;
        }
        self.last_report = Some((failure, now));
        Some(failure)
    }
}
