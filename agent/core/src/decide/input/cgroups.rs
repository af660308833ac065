//! What the agent learns about the cgroups by writing to them.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::model::{Millicores, PodUid};

/// The result of setting the pods' CPU bursts.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct BurstOutcome {
    /// How many pods have a burst.
    pub pods: usize,
    /// Why no burst can be set on this node.
    pub obstacle: Option<&'static str>,
    /// The pods for which the kernel has just refused someone else's write of a CPU limit.
    pub refused: Vec<PodUid>,
}

/// A quota or an idle class on the best-effort root that no Plimsoll agent is known to have set.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct LeftoverThrottling {
    pub quota_millis: Option<Millicores>,
    pub idle: bool,
}

impl fmt::Display for LeftoverThrottling {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut settings = Vec::new();
        if let Some(quota) = self.quota_millis {
            settings.push(format!("a quota of {quota}"));
        }
        if self.idle {
            settings.push("the idle class".into());
        }

        let held = settings.join(" and ");
        write!(
            f,
            "the best-effort cgroup holds {held}, which this agent did not set"
        )
    }
}
