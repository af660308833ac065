//! The reason for an action, on its way to an Event, the log and the journal.

use std::{fmt, sync::Arc};

use serde::{Deserialize, Serialize};

use crate::{
    model::Pod,
    policy::{Source, Sourced},
};

/// Also the `reason` of the Event.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Action {
    Amplify,
    AdvertiseBatch,
    BatchUnits,
    BatchNotEnforced,
    Throttle,
    /// A later change of the quota. These are too frequent for Events.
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

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Note {
    pub action: Action,
    pub message: String,
    /// The policy that asked for it.
    pub policy: Option<String>,
    /// It was only observed: nothing was changed.
    pub observed: bool,
}

/// What a note is about, besides the node.
pub enum Topic {
    Node,
    Pod(Arc<Pod>),
}

impl Note {
    pub fn new(action: Action, message: String) -> Self {
        Self {
            action,
            message,
            policy: None,
            observed: false,
        }
    }

    #[must_use]
    pub fn by(self, source: &Source, observed: bool) -> Self {
        Self {
            policy: Some(source.to_string()),
            observed,
            ..self
        }
    }

    pub fn under<T>(self, policy: Option<&Sourced<T>>) -> Self {
        policy
            .into_iter()
            .fold(self, |note, policy| note.by(&policy.source, policy.observe))
    }
}

impl fmt::Display for Note {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let prefix = if self.observed { "observed only: " } else { "" };
        write!(f, "{prefix}{}", self.message)?;
        self.policy
            .iter()
            .try_for_each(|policy| write!(f, " ({policy})"))
    }
}
