//! The report of an action, on its way to a Kubernetes Event, the log and the journal.

use std::{fmt, sync::Arc};

use serde::{Deserialize, Serialize};

use crate::{
    model::Pod,
    policy::{Source, Sourced},
};

/// The kind of an [`Event`]. The variant's name is the `reason` field of the Kubernetes Event.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum EventReason {
    Amplify,
    AdvertiseBatch,
    BatchUnits,
    BatchNotEnforced,
    /// The best-effort quota begins or ends.
    Throttle,
    /// A later change of the quota.
    Quota,
    Taint,
    Untaint,
    Evict,
    EvictionFailed,
    NothingToEvict,
    Policy,
    Degraded,
    Release,
}

/// How much an [`Event`] matters to whoever is on call.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Severity {
    /// The agent's everyday work. It goes to the log and the journal, and is no Kubernetes Event.
    Routine,
    #[default]
    Normal,
    Warning,
}

impl Severity {
    fn is_normal(&self) -> bool {
        *self == Self::Normal
    }
}

impl EventReason {
    fn usual_severity(self) -> Severity {
        match self {
            Self::AdvertiseBatch | Self::Quota => Severity::Routine,
            Self::Amplify | Self::Throttle | Self::Taint | Self::Untaint | Self::Release => {
                Severity::Normal
            }
            Self::BatchUnits
            | Self::BatchNotEnforced
            | Self::Evict
            | Self::EvictionFailed
            | Self::NothingToEvict
            | Self::Policy
            | Self::Degraded => Severity::Warning,
        }
    }
}

/// What the agent did, or would have done, and why. The journal stores it in this form.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Event {
    #[serde(rename = "action")]
    pub reason: EventReason,
    pub message: String,
    /// The arithmetic behind the message, for the log and the journal.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub calculation: Option<String>,
    #[serde(default, skip_serializing_if = "Severity::is_normal")]
    pub severity: Severity,
    /// The policy that asked for the action.
    pub policy: Option<String>,
    /// The policy only observes, so nothing was changed.
    pub observed: bool,
}

/// What an [`Event`] is about, which decides the object that the Kubernetes Event is attached to.
pub enum EventSubject {
    Node,
    /// The reclaim of page cache, whose Event is attached to the Node.
    PageCache,
    Pod(Arc<Pod>),
}

impl Event {
    pub fn new(reason: EventReason, message: String) -> Self {
        Self {
            reason,
            message,
            calculation: None,
            severity: reason.usual_severity(),
            policy: None,
            observed: false,
        }
    }

    #[must_use]
    pub fn with_calculation(self, calculation: String) -> Self {
        Self {
            calculation: Some(calculation),
            ..self
        }
    }

    #[must_use]
    pub fn with_severity(self, severity: Severity) -> Self {
        Self { severity, ..self }
    }

    /// Names the policy that asked for the action.
    #[must_use]
    pub fn with_source(self, source: &Source) -> Self {
        Self {
            policy: Some(source.to_string()),
            ..self
        }
    }

    /// Says whether the action was only observed.
    #[must_use]
    pub fn with_observed(self, observed: bool) -> Self {
        Self { observed, ..self }
    }

    /// Takes both the policy's name and whether it only observes from a rule, if there is one.
    #[must_use]
    pub fn under<T>(self, rule: Option<&Sourced<T>>) -> Self {
        match rule {
            Some(rule) => self.with_source(&rule.source).with_observed(rule.observe),
            None => self,
        }
    }
}

impl fmt::Display for Event {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.observed {
            f.write_str("observed only: ")?;
        }
        f.write_str(&self.message)?;
        if let Some(policy) = &self.policy {
            write!(f, " ({policy})")?;
        }
        Ok(())
    }
}
