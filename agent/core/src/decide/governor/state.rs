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
    model::{Moment, Node, Size, Taint},
    policy::{Cause, NodePolicy, Source},
};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct State {
    pub policy: NodePolicy,
    pub real: Option<Size>,
    /// The last good version of each policy object.
    pub last_good: Vec<(Source, String)>,
    /// The same of `BalancePolicy`, apart, since the first release could not read that kind.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub last_good_balance: Vec<(Source, String)>,
    /// Whether the cgroups may hold a quota or an idle class of Plimsoll's.
    pub in_force: bool,
    /// The last accepted eviction for each cause.
    pub evicted: BTreeMap<Cause, Timestamp>,
    /// When each rule stopped evicting because it did not help.
    pub halted: BTreeMap<Cause, Timestamp>,
    /// The taints that the agent has set. Absent: those of the policy's live rules.
    pub taints: Option<BTreeSet<Taint>>,
    pub trial: ObservedTotals,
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
        let (policy, last_good) = (self.policy.clone(), self.remembered());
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

    /// The last good version of every policy object.
    pub fn remembered(&self) -> Vec<(Source, String)> {
        [&self.last_good[..], &self.last_good_balance].concat()
    }

    pub(super) fn resume(&self, history: History, now: Moment, wall: Timestamp) -> Reviewer {
        let (predictor, trial) = (Predictor::new(history), self.trial);
        let mut reviewer = Reviewer {
            predictor,
            trial,
            ..Reviewer::default()
        };
        let governed = reviewer.rules.taints(&self.policy).collect();
        reviewer.taints = Taints::resuming(self.taints.clone().unwrap_or(governed));
        let ago = |time: &Timestamp| wall.duration_since(*time).try_into().unwrap_or_default();
        for (cause, time) in &self.evicted {
            reviewer
                .evictions
                .accepted(*cause, Moment(now.0.saturating_sub(ago(time))));
        }
        for (cause, time) in &self.halted {
            reviewer.evictions.futility.halt(*cause, now, ago(time));
        }
        reviewer
    }
}
