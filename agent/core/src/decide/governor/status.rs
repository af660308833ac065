//! The Governor's account of a node.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{Governor, observed::ObservedTotals};
use crate::{
    decide::{
        balance::load::NodeLoad,
        budget::Waiting,
        cpu::{enforcement::QuotaFailure, throttle},
        input::{Leftover, Snapshot, Usage, View},
        pods::PodsStatus,
        reason::{Derivation, Derivations},
        size::{
            breakdown::{ExplainedRatios, SizeBreakdown},
            predict::Predictions,
        },
    },
    model::{Amount, Bytes, Millicores, NodeSize, PerResource, Resources, Taint, Workload},
    policy::{EvictionCause, NodePolicy},
};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Status {
    pub ready: bool,
    pub node: String,
    pub leftover: Option<Leftover>,
    /// The rules that evict no more because it did not help, and since when.
    pub halted: BTreeMap<EvictionCause, Timestamp>,
    /// An eviction that waits for the budget.
    pub waiting: Option<Waiting>,

    pub heat: Option<NodeLoad>,

    pub protected: PodsStatus,
    #[serde(rename = "trial")]
    pub observed: ObservedTotals,
    pub real: Option<NodeSize>,
    pub published: Option<NodeSize>,
    /// False while admission does not publish the amplified size.
    pub admitted: bool,
    pub paused: bool,
    #[serde(rename = "rival")]
    pub other_agent: Option<String>,
    #[serde(flatten, with = "crate::policy::flattened")]
    pub policy: NodePolicy,
    pub policy_errors: Vec<String>,
    pub usage: Usage,
    /// Whether best-effort CPU is left out of the load.
    pub best_effort_is_held_back: bool,
    pub quota_failure: Option<QuotaFailure>,
    /// What the hypervisor has taken lately.
    pub steal_millis: Option<Millicores>,
    /// Kubepods has a `memory.min` or a `memory.low`, which holds the memory ratio at 1.
    pub memory_is_protected: bool,
    pub online_delay_seconds: Option<f64>,
    /// Also where it is only observed.
    pub best_effort_quota_millis: Option<Millicores>,
    pub latency_guard_millis: Option<Millicores>,
    pub amplification: Option<SizeBreakdown>,
    /// The workloads here that lack a day of history.
    pub unknown_workloads: BTreeSet<Workload>,
    pub batch: PerResource<Option<u64>>,
    pub taints: BTreeSet<Taint>,
    pub taint_reasons: BTreeMap<Taint, String>,
    pub observed_taints: BTreeSet<Taint>,
    pub reasons: Reasons,
}

/// Each figure with its steps, in words.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Reasons {
    pub size: Vec<String>,
    pub quota: Option<String>,
    pub batch: Vec<String>,
}

/// Where a node's figures come to rest while its pods and their use stay as they are.
pub struct Settled {
    pub breakdown: SizeBreakdown,
    pub allocatable: Resources,
    pub online_cpu: Option<Millicores>,
    size: Derivations,
    quota: Option<Derivation>,
}

impl Governor {
    pub fn view(&self) -> Option<&View> {
        self.view.as_deref()
    }

    pub fn status(&self) -> Status {
        let (node, reviewer) = (self.view().map(|view| &view.node), &self.reviewer);
        let amplification = self
            .decisions
            .as_ref()
            .and_then(|it| it.amplification.clone());
        let unknown = reviewer
            .predictor
            .workloads_without_history()
            .filter(|_| amplification.is_some());
        Status {
            ready: !self.lost && self.permit.class.is_some(),
            node: node.map(|node| node.name.clone()).unwrap_or_default(),
            leftover: self.leftover,
            halted: self.state.halted.clone(),
            waiting: self.reservation.waiting(self.clock.now).cloned(),

            heat: reviewer.balancer.load.clone(),

            protected: self.protector.status(self.view()),
            observed: reviewer.observed_totals,
            real: node.map(|node| node.real),
            published: node.map(|node| node.status),
            admitted: node.is_none_or(|node| node.status_is_in_sync()),
            paused: node.is_some_and(|node| node.is_paused()),
            other_agent: self.permit.other_agent.clone(),
            policy: self.permit.policy.clone(),
            policy_errors: self
                .view()
                .map(|view| view.rules.errors.clone())
                .unwrap_or_default(),
            usage: self.survey.usage,
            best_effort_is_held_back: self.leaves_best_effort_out_of_load(),
            quota_failure: self.quota_failure(),
            steal_millis: self.survey.steal.mean(),
            memory_is_protected: self.survey.memory_is_protected,
            online_delay_seconds: self.survey.delay.map(|delay| delay.as_secs_f64()),
            best_effort_quota_millis: self.quota.quota.limit(),
            latency_guard_millis: self.quota.guard,
            unknown_workloads: unknown.cloned().collect(),
            amplification,
            batch: node.and_then(|node| node.batch).unwrap_or_default(),
            taints: reviewer.taints.wanted(),
            taint_reasons: reviewer.taints.reasons(),
            observed_taints: reviewer.taints.observed(),
            reasons: Reasons {
                size: reviewer.sizer.size_derivations().lines(),
                quota: self.throttle.figure.as_ref().map(Derivation::to_string),
                batch: reviewer.sizer.batch_derivations().lines(),
            },
        }
    }

    /// Skips to the end of all smoothing and waiting, and predicts nothing.
    pub fn settle(snapshot: &Snapshot, policy: &NodePolicy) -> Settled {
        Settled::of(snapshot, policy, PerResource::default())
    }
}

impl Settled {
    /// The snapshot's use is that of the online pods without exclusive cores.
    pub(super) fn of(snapshot: &Snapshot, policy: &NodePolicy, predicted: Predictions) -> Self {
        let (node, load, mut size) = (
            &snapshot.node,
            snapshot.usage.online(),
            Derivations::default(),
        );
        let breakdown =
            policy
                .amplification
                .as_ref()
                .map_or(SizeBreakdown::unamplified(node.real), |it| {
                    let ratios =
                        ExplainedRatios::compute(snapshot, load, Bytes(0), predicted, &it.rule);
                    size.add("ratio", ratios.derivations);
                    ratios.breakdown
                });
        let floor = (snapshot.requests() + snapshot.nominated).min(node.published().allocatable);
        let goal = PerResource::from_fn(|each| breakdown.goal(each, floor));
        let allocatable = Resources::from_fn(|each| goal[each].value);
        size.add("allocatable", goal);
        // Not knowing must not add load, so exclusive cores count as busy.
        let online_cpu = snapshot
            .usage
            .online_cpu
            .map(|online| online + snapshot.exclusive().cpu);
        let quota = policy.throttling.as_ref().zip(online_cpu);
        let quota = quota.and_then(|(it, online)| {
            throttle::settled(node.real.allocatable.cpu, online, &it.rule)
        });
        Self {
            breakdown,
            allocatable,
            online_cpu,
            size,
            quota,
        }
    }

    pub fn quota(&self) -> Option<Millicores> {
        self.quota
            .as_ref()
            .map(|quota| Millicores::from_f64(quota.value))
    }

    pub fn reasons(&self) -> Reasons {
        let quota = self.quota.as_ref().map(Derivation::to_string);
        Reasons {
            size: self.size.lines(),
            quota,
            batch: Vec::new(),
        }
    }
}
