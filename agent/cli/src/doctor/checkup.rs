//! Collects the results of `doctor`'s checks, and words them.

use std::collections::BTreeSet;

use plimsoll_core::text::abbreviate_list;
use serde::Serialize;

/// The subject of a result that is about no single node or object.
pub(super) const CLUSTER: &str = "the cluster";

pub(super) const FIX_BY_INSTALLING: &str = "install the chart, or run `helm upgrade`";
pub(super) const FIX_AS_ADMINISTRATOR: &str = "run this as an administrator";

/// The number of a result's subjects that the text lists. The JSON has them all.
const MAX_LISTED_SUBJECTS: usize = 5;
/// The width of the column that holds the severity.
const SEVERITY_WIDTH: usize = 9;

/// The severity of a check's result, the worst first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum CheckSeverity {
    Error,
    Warning,
    Ok,
}

impl CheckSeverity {
    fn label(self) -> &'static str {
        match self {
            Self::Error => "error",
            Self::Warning => "warning",
            Self::Ok => "ok",
        }
    }
}

/// The result of one check, for all the subjects that have it.
#[derive(Debug, Serialize)]
pub(super) struct CheckResult {
    #[serde(rename = "level")]
    severity: CheckSeverity,
    /// The area that was checked, such as "admission".
    pub check: &'static str,
    message: String,
    /// The remedy, which is empty if the check passed.
    pub fix: &'static str,
    /// The nodes, pods or objects that the message is true of.
    subjects: Vec<String>,
}

impl CheckResult {
    pub(super) fn lines(&self) -> Vec<String> {
        let Self {
            check,
            message,
            fix,
            ..
        } = self;
        let severity = self.severity.label();
        let subjects = abbreviate_list(&self.subjects, MAX_LISTED_SUBJECTS);

        let mut finding = format!("{severity:SEVERITY_WIDTH$}{check}: {message}");
        if subjects != CLUSTER {
            finding += &format!(" ({subjects})");
        }

        let mut lines = vec![finding];
        if !fix.is_empty() {
            lines.push(format!("{:SEVERITY_WIDTH$}fix: {fix}", ""));
        }
        lines
    }
}

/// The results that `doctor` has gathered so far.
#[derive(Default)]
pub(super) struct Checkup {
    results: Vec<CheckResult>,
}

impl Checkup {
    /// Records a result. Subjects with the same check and message share one entry.
    pub(super) fn add(
        &mut self,
        severity: CheckSeverity,
        check: &'static str,
        subject: &str,
        message: String,
        fix: &'static str,
    ) {
        let existing = self
            .results
            .iter_mut()
            .find(|result| result.check == check && result.message == message);

        match existing {
            Some(result) => result.subjects.push(subject.into()),
            None => self.results.push(CheckResult {
                severity,
                check,
                message,
                fix,
                subjects: vec![subject.into()],
            }),
        }
    }

    pub(super) fn pass(&mut self, check: &'static str, subject: &str, message: impl Into<String>) {
        self.add(CheckSeverity::Ok, check, subject, message.into(), "");
    }

    pub(super) fn warn(
        &mut self,
        check: &'static str,
        subject: &str,
        message: impl Into<String>,
        fix: &'static str,
    ) {
        self.add(CheckSeverity::Warning, check, subject, message.into(), fix);
    }

    pub(super) fn fail(
        &mut self,
        check: &'static str,
        subject: &str,
        message: impl Into<String>,
        fix: &'static str,
    ) {
        self.add(CheckSeverity::Error, check, subject, message.into(), fix);
    }

    /// The results, in the order in which each was first recorded.
    pub(super) fn results(&self) -> &[CheckResult] {
        &self.results
    }

    pub(super) fn has_errors(&self) -> bool {
        self.results
            .iter()
            .any(|result| result.severity == CheckSeverity::Error)
    }

    /// Returns the results with the worst first, and with each subject once.
    pub(super) fn into_sorted_results(mut self) -> Vec<CheckResult> {
        self.results.sort_by_key(|result| result.severity);

        // Many nodes can name the same workload.
        for result in &mut self.results {
            let mut seen = BTreeSet::new();
            result
                .subjects
                .retain(|subject| seen.insert(subject.clone()));
        }
        self.results
    }
}
