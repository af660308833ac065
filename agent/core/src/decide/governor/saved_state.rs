//! The part of the Governor's state that outlives a restart, in `state.json`.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::observed::ObservedTotals;
use crate::{
    decide::input::{ClusterView, ResolvedRules},
    model::{Node, NodeSize, Taint},
    policy::{EvictionCause, NodePolicy, Source},
};

/// The contents of `state.json`. Files from every earlier release must still open.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct SavedState {
    /// The rules that were in force.
    pub policy: NodePolicy,
    /// The size that kubelet reported.
    pub real: Option<NodeSize>,
    /// The last good version of each policy object.
    #[serde(flatten, with = "last_good")]
    pub last_good: Vec<(Source, String)>,
    /// Whether the cgroups may hold a quota or an idle class of Plimsoll's.
    pub in_force: bool,
    /// The time of the last accepted eviction for each cause.
    pub evicted: BTreeMap<EvictionCause, Timestamp>,
    /// When each rule stopped evicting because it did not help.
    pub halted: BTreeMap<EvictionCause, Timestamp>,
    /// The taints that the agent has set. `None` stands for those of the enforced rules.
    pub taints: Option<BTreeSet<Taint>>,
    #[serde(rename = "trial")]
    pub observed_totals: ObservedTotals,
}

impl SavedState {
    /// Returns a view of the node as it last was, so that throttling goes on until the API server
    /// answers. The view's pods are unknown.
    pub fn view(&self, node_name: &str) -> Option<ClusterView> {
        let real = self.real?;

        Some(ClusterView {
            node: Node {
                name: node_name.into(),
                real,
                status: real,
                ..Node::default()
            },
            rules: ResolvedRules {
                policy: self.policy.clone(),
                last_good: self.last_good.clone(),
                ..ResolvedRules::default()
            },
            ..ClusterView::default()
        })
    }
}

/// The stored form of [`SavedState::last_good`].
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
