//! The Governor's description of its node.
//!
//! The agent serves it as part of `/status`, where the metrics and the commands read it. The field
//! names are therefore a stable format.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{Governor, observed::ObservedTotals};
use crate::{
    decide::{
        balance::load::NodeLoad,
        budget::Waiting,
        cpu::{failure::QuotaFailure, machine::LongSliceSupport},
        input::{ClusterView, LeftoverThrottling, PodList, Usage},
        pods::PodsStatus,
        size::breakdown::SizeBreakdown,
    },
    model::{Millicores, NodeSample, NodeSize, PerResource, PoolState, Resources, Taint, Workload},
    policy::{EvictionCause, NodePolicy},
};

/// What the Governor knows and has decided, as of its latest turn.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct GovernorStatus {
    /// The cgroups are there, and the node's pods are known.
    pub ready: bool,
    /// The Node's name.
    pub node: String,
    /// A quota or an idle class that the agent found in place, and does not know to be Plimsoll's.
    pub leftover: Option<LeftoverThrottling>,
    /// The rules that evict no more because it did not help, and since when.
    pub halted: BTreeMap<EvictionCause, Timestamp>,
    /// An eviction that waits for the cluster's budget.
    pub waiting: Option<Waiting>,
    /// The node's load, as the controller needs it for rebalancing.
    #[serde(rename = "heat")]
    pub load: Option<NodeLoad>,
    /// The state of the features that act on single pods.
    #[serde(rename = "protected")]
    pub pod_features: PodsStatus,
    #[serde(rename = "trial")]
    pub observed: ObservedTotals,
    /// The size that kubelet reports.
    pub real: Option<NodeSize>,
    /// The size that the scheduler sees now. Unlike `Node::published`, this is the real size for as
    /// long as a status update has lost the amplification.
    pub published: Option<NodeSize>,
    /// This is false while admission does not publish the amplified size.
    #[serde(rename = "admitted")]
    pub size_is_in_sync: bool,
    pub paused: bool,
    /// The name of whatever else amplifies or throttles the node.
    #[serde(rename = "rival")]
    pub other_agent: Option<String>,
    /// The rules that the agent really follows.
    #[serde(flatten, with = "crate::policy::flattened")]
    pub policy: NodePolicy,
    pub policy_errors: Vec<String>,
    pub usage: Usage,
    /// Whether best-effort CPU is left out of the load.
    pub best_effort_is_held_back: bool,
    /// Whether best-effort threads can have the long slice. An older agent does not say.
    pub long_slice_support: Option<LongSliceSupport>,
    /// The default quota of `cpu.fixedBudget` is left out, since online pods cannot preempt
    /// best-effort work on this node.
    pub omits_default_budget: bool,
    pub quota_failure: Option<QuotaFailure>,
    /// The CPU that the hypervisor has taken lately.
    pub steal_millis: Option<Millicores>,
    /// Kubepods has a `memory.min` or a `memory.low`, which holds the memory ratio at 1.
    pub memory_is_protected: bool,
    /// The online pods' mean wait for a CPU.
    pub online_delay_seconds: Option<f64>,
    /// The best-effort quota, also where it is only observed.
    pub best_effort_quota_millis: Option<Millicores>,
    /// The cap that the latency guard has put on the quota.
    pub latency_guard_millis: Option<Millicores>,
    pub amplification: Option<SizeBreakdown>,
    /// What the node's pods request, or `None` while they are unknown.
    pub requests: Option<RequestTotals>,
    /// What the controller has published about the node's pool.
    pub pool: Option<PoolState>,
    /// The node's load, as the controller needs it for the pool's history.
    pub pool_sample: Option<NodeSample>,
    /// The workloads on this node that lack a day of history.
    pub unknown_workloads: BTreeSet<Workload>,
    /// The batch resources that the Node advertises.
    pub batch: PerResource<Option<u64>>,
    /// The taints that the agent wants on the Node.
    pub taints: BTreeSet<Taint>,
    pub taint_reasons: BTreeMap<Taint, String>,
    /// The taints that rules in observe mode would have set.
    pub observed_taints: BTreeSet<Taint>,
    pub reasons: Explanations,
}

impl Governor {
    /// Describes the node as of the latest turn.
    pub fn status(&self) -> GovernorStatus {
        let policy = self.policy.effective();
        let reviewer = &self.reviewer;

        let last_decisions = self.last_decisions.as_ref();
        let amplification = last_decisions.and_then(|decisions| decisions.amplification.clone());
        let unknown_workloads = match amplification {
            Some(_) => reviewer
                .predictor
                .workloads_without_history()
                .cloned()
                .collect(),
            None => BTreeSet::new(),
        };

        GovernorStatus {
            ready: !self.cgroups.are_missing && policy.pod_class.is_some(),
            leftover: self.cgroups.leftover,
            halted: self.evictions.halted_since().clone(),
            waiting: self.evictions.waiting(self.timer.turn_began_at()),
            load: reviewer.balancer.load.clone(),
            pod_features: self.pods.status(self.view()),
            observed: reviewer.observed_totals,
            other_agent: policy.other_agent.clone(),
            policy: policy.rules.clone(),
            usage: self.sampler.usage,
            best_effort_is_held_back: self.leaves_best_effort_out_of_load(),
            long_slice_support: Some(self.cgroups.machine.long_slice),
            omits_default_budget: policy.omits_default_budget,
            quota_failure: self.quota.failure(policy, &self.sampler),
            steal_millis: self.sampler.steal.mean(),
            memory_is_protected: self.sampler.memory_is_protected,
            online_delay_seconds: self.sampler.online_delay.map(|delay| delay.as_secs_f64()),
            best_effort_quota_millis: self.quota.limit(),
            latency_guard_millis: self.quota.latency_guard_cap(),
            amplification,
            pool_sample: reviewer.pool_sample(),
            unknown_workloads,
            taints: reviewer.taints.wanted(),
            taint_reasons: reviewer.taints.reasons(),
            observed_taints: reviewer.taints.observed(),
            reasons: Explanations {
                size: reviewer.sizer.size_derivations().lines(),
                quota: self.quota.explanation(),
                batch: reviewer.sizer.batch_derivations().lines(),
            },
            ..GovernorStatus::of_view(self.view())
        }
    }
}

impl GovernorStatus {
    /// Returns a status with only the fields that come straight from the view.
    fn of_view(view: Option<&ClusterView>) -> Self {
        let Some(view) = view else {
            return Self {
                size_is_in_sync: true,
                ..Self::default()
            };
        };

        let node = &view.node;
        Self {
            node: node.name.clone(),
            real: Some(node.real),
            published: Some(node.status),
            size_is_in_sync: node.status_is_in_sync(),
            paused: node.is_paused(),
            policy_errors: view.rules.errors.clone(),
            batch: node.batch.unwrap_or_default(),
            requests: RequestTotals::of(&view.pods),
            pool: view.pool.clone(),
            ..Self::default()
        }
    }
}

/// The requests of a node's pods, apart by whether they would have to move if the node went.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct RequestTotals {
    /// The requests of the pods that would move.
    pub workloads: Resources,
    /// How many such pods there are.
    pub workload_pods: usize,
    /// The requests of DaemonSets' pods and static pods, which every node has.
    pub per_node: Resources,
}

impl RequestTotals {
    fn of(pods: &PodList) -> Option<Self> {
        let PodList::Watched(pods) = pods else {
            return None;
        };

        let mut totals = Self::default();
        for pod in pods {
            if pod.is_per_node() {
                totals.per_node = totals.per_node + pod.requests;
            } else {
                totals.workloads = totals.workloads + pod.requests;
                totals.workload_pods += 1;
            }
        }
        Some(totals)
    }

    pub fn all(self) -> Resources {
        self.workloads + self.per_node
    }
}

/// The steps by which each number was derived, in words, for `plimsoll explain`.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Explanations {
    pub size: Vec<String>,
    pub quota: Option<String>,
    pub batch: Vec<String>,
}
