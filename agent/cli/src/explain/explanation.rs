//! The result of `plimsoll explain`, in the form that `-o json` prints.

use plimsoll_core::{
    decide::{Explanations, NodeLoad, PodsStatus, SizeBreakdown, Snapshot, SteadyState, Waiting},
    model::{Millicores, PerResource, PoolState, Ratio, Resources},
    policy::{Balance, NodePolicy, PodProtection, Sourced},
    report::JournalEntry,
};
use plimsoll_policy::{PolicySet, Resolution, Target};
use serde::Serialize;

/// A node's size and quota, with the policies and the calculations behind them.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct NodeExplanation {
    pub node: String,
    pub ratio: PerResource<Ratio>,
    pub allocatable: Resources,
    pub best_effort_quota_millis: Option<Millicores>,
    /// The requests of the pods bound to the node.
    pub requests: Resources,
    #[serde(rename = "workings")]
    pub breakdown: SizeBreakdown,
    pub reasons: Explanations,
    pub policy: NodePolicy,
    /// What the controller has published about the node's pool. Only the agent reports it.
    pub pool: Option<PoolState>,
    /// How many of the node's pods are reserved.
    pub reserved_pods: usize,
    /// A `NodePolicy` does not serialize its balance and protection, so they are repeated here.
    pub balance: Option<Sourced<Balance>>,
    /// The load that balancing goes by. Only the agent knows it.
    #[serde(rename = "heat")]
    pub load: Option<NodeLoad>,
    /// The eviction that waits for the budget.
    pub waiting: Option<Waiting>,
    pub protection: Option<Sourced<PodProtection>>,
    /// The present effect of the protection rules. Only the agent knows it.
    #[serde(rename = "protected")]
    pub protection_status: Option<PodsStatus>,
    /// The online pods' usage, from which the quota follows.
    pub online_cpu_millis: Option<Millicores>,
    #[serde(rename = "pods")]
    pub pod_count: usize,
    pub max_pods: Option<u64>,
    /// Warnings, and whatever else has no section of its own.
    pub remarks: Vec<String>,
    /// The journal's entries within `--since`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub decisions: Option<Vec<JournalEntry>>,
}

impl NodeExplanation {
    /// Explains the state that the node reaches if the snapshot's usage stays as it is. That usage
    /// leaves out the pods with exclusive cores.
    pub(super) fn of_steady_state(snapshot: &Snapshot, policies: &PolicySet) -> Self {
        let node = &snapshot.node;
        let target = Target::of(node);

        let Resolution {
            mut policy,
            warnings,
        } = policies.resolve(&target, snapshot.wall);
        policy.set_default_guards(policy.amplified_resources());

        let mut marked = snapshot.clone();
        for usage in &mut marked.pods {
            policy.mark_if_reserved(&mut usage.pod);
        }
        let steady_state = SteadyState::of(&marked, &policy);

        let mut remarks: Vec<String> = warnings.iter().map(ToString::to_string).collect();
        remarks.extend(policies.explain_mismatches(&target));

        Self {
            node: node.name.clone(),
            ratio: steady_state.breakdown.ratio,
            allocatable: steady_state.allocatable,
            best_effort_quota_millis: steady_state.quota(),
            requests: snapshot.requests(),
            reasons: steady_state.explanations(),
            breakdown: steady_state.breakdown,
            balance: policy.balance.clone(),
            protection: policy.protection.clone(),
            policy,
            pool: None,
            reserved_pods: marked
                .pods
                .iter()
                .filter(|usage| usage.pod.reserved)
                .count(),
            load: None,
            waiting: None,
            protection_status: None,
            online_cpu_millis: steady_state.online_cpu,
            pod_count: snapshot.pods.len(),
            max_pods: node.max_pods,
            remarks,
            decisions: None,
        }
    }
}
