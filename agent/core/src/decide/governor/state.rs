//! What outlives a restart.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{observed::ObservedTotals, review::Reviewer};
use crate::{
    decide::{
        input::{Rules, View},
        size::{history::History, predict::Predictor},
        taints::Taints,
    },
    model::{Moment, Node, NodeSize, Taint},
    policy::{EvictionCause, NodePolicy, Source},
};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct State {
    pub policy: NodePolicy,
    pub real: Option<NodeSize>,
    /// The last good version of each policy object.
    #[serde(flatten, with = "last_good")]
    pub last_good: Vec<(Source, String)>,
    /// Whether the cgroups may hold a quota or an idle class of Plimsoll's.
    pub in_force: bool,
    /// The last accepted eviction for each cause.
    pub evicted: BTreeMap<EvictionCause, Timestamp>,
    /// When each rule stopped evicting because it did not help.
    pub halted: BTreeMap<EvictionCause, Timestamp>,
    /// The taints that the agent has set. Absent: those of the policy's live rules.
    pub taints: Option<BTreeSet<Taint>>,
    #[serde(rename = "trial")]
    pub observed_totals: ObservedTotals,
}

impl State {
    /// The node as it last was, so that throttling goes on until the API server answers.
    pub fn view(&self, name: &str) -> Option<View> {
        let node = Node {
            name: name.into(),
            real: self.real?,
            status: self.real?,
            ..Node::default()
        };
        let (policy, last_good) = (self.policy.clone(), self.last_good.clone());
        let rules = Rules {
            policy,
            last_good,
            ..Rules::default()
        };
        Some(View {
            node,
            rules,
            ..View::default()
        })
    }

    pub(super) fn resume(&self, history: History, now: Moment, wall: Timestamp) -> Reviewer {
        let (predictor, observed_totals) = (Predictor::new(history), self.observed_totals);
        let mut reviewer = Reviewer {
            predictor,
            observed_totals,
            ..Reviewer::default()
        };
        let governed = reviewer.rules.taints(&self.policy).collect();
        reviewer.taints = Taints::resuming(self.taints.clone().unwrap_or(governed));
        let ago = |time: &Timestamp| wall.duration_since(*time).try_into().unwrap_or_default();
        for (cause, time) in &self.evicted {
            reviewer
                .evictions
                .start_cooldown(*cause, Moment(now.0.saturating_sub(ago(time))));
        }
        for (cause, time) in &self.halted {
            reviewer
                .evictions
                .circuit_breaker
                .open(*cause, now, ago(time));
        }
        reviewer
    }
}

/// The stored form of [`State::last_good`].
mod last_good {
    use serde::{Deserialize, Deserializer, Serialize, Serializer};

    use crate::policy::Source;

    #[derive(Default, Serialize, Deserialize)]
    #[serde(default, rename_all = "camelCase")]
    struct Fields {
        last_good: Vec<(Source, String)>,
        /// Some stored files list the `BalancePolicy` objects apart.
        #[serde(skip_serializing)]
        last_good_balance: Vec<(Source, String)>,
    }

    pub(super) fn serialize<S: Serializer>(
        versions: &[(Source, String)],
        serializer: S,
    ) -> Result<S::Ok, S::Error> {
        let fields = Fields {
            last_good: versions.to_vec(),
            ..Fields::default()
        };
        fields.serialize(serializer)
    }

    pub(super) fn deserialize<'de, D: Deserializer<'de>>(
        deserializer: D,
    ) -> Result<Vec<(Source, String)>, D::Error> {
        let fields = Fields::deserialize(deserializer)?;
        Ok([fields.last_good, fields.last_good_balance].concat())
    }
}
