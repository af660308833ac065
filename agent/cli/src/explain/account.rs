//! Why a node has its figures.

use serde::Serialize;

use super::{decisions, pods};
use plimsoll_core::{
    decide::{
        Explanations, NodeLoad, PodsStatus, PressureRules, SizeBreakdown, Snapshot, SteadyState,
        Waiting,
    },
    model::{Millicores, PerResource, Ratio, Resource, Resources},
    policy::{Balance, NodePolicy, PodProtection, RuleOrigin, Sourced},
    text::pluralize,
};
use plimsoll_node::state::JournalEntry;
use plimsoll_policy::{PolicySet, Resolution};

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Account {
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
    /// A `NodePolicy` does not serialize its balance and protection, so they are repeated here.
    pub balance: Option<Sourced<Balance>>,
    pub heat: Option<NodeLoad>,
    pub waiting: Option<Waiting>,
    pub protection: Option<Sourced<PodProtection>>,
    pub protected: Option<PodsStatus>,
    /// The online use behind the quota.
    pub online_cpu_millis: Option<Millicores>,
    pub pods: usize,
    pub max_pods: Option<u64>,
    pub remarks: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub decisions: Option<Vec<JournalEntry>>,
}

impl Account {
    /// What the node settles at if the snapshot's use, which is without exclusive pods, stays.
    pub(super) fn settled(snapshot: &Snapshot, set: &PolicySet) -> Self {
        let node = &snapshot.node;
        let Resolution {
            mut policy,
            warnings,
        } = set.resolve(&plimsoll_policy::Target::of(node), snapshot.wall);
        policy.set_default_guards(policy.amplified_resources());
        let settled = SteadyState::of(snapshot, &policy);
        Self {
            node: node.name.clone(),
            ratio: settled.breakdown.ratio,
            allocatable: settled.allocatable,
            best_effort_quota_millis: settled.quota(),
            requests: snapshot.requests(),
            reasons: settled.explanations(),
            breakdown: settled.breakdown,
            balance: policy.balance.clone(),
            protection: policy.protection.clone(),
            policy,
            heat: None,
            waiting: None,
            protected: None,
            online_cpu_millis: settled.online_cpu,
            pods: snapshot.pods.len(),
            max_pods: node.max_pods,
            remarks: warnings
                .iter()
                .map(ToString::to_string)
                .chain(set.explain_mismatches(&plimsoll_policy::Target::of(node)))
                .collect(),
            decisions: None,
        }
    }

    pub(super) fn lines(&self) -> Vec<String> {
        let NodePolicy {
            amplification,
            throttling,
            batch,
            ..
        } = &self.policy;
        let mut lines = self
            .decisions
            .as_deref()
            .map(decisions::lines)
            .unwrap_or_default();
        lines.push(format!("Node {}", self.node));
        let quota = Vec::from_iter(self.quota());
        for (title, origin, items) in [
            (
                "Amplification",
                amplification.as_ref().map(Sourced::origin),
                self.size(),
            ),
            (
                "Best-effort quota",
                throttling.as_ref().map(Sourced::origin),
                quota,
            ),
            (
                "Batch resources",
                batch.as_ref().map(Sourced::origin),
                self.reasons.batch.clone(),
            ),
            (
                "Balance",
                self.balance.as_ref().map(Sourced::origin),
                self.balance(),
            ),
        ] {
            lines.extend([String::new(), heading((title, origin))]);
            // The steps that did not bind a figure go under the one that did.
            for (index, step) in items.iter().flat_map(|item| item.split("; ").enumerate()) {
                lines.push(format!("  {}{step}", if index == 0 { "" } else { "    " }));
            }
        }
        lines.push(String::new());
        for (title, origin, items) in
            pods::sections(self.protection.as_ref(), self.protected.as_ref())
        {
            lines.push(heading((title, origin)));
            lines.extend(items.iter().map(|item| format!("  {item}")));
        }
        lines.push(String::new());
        lines.extend(
            PressureRules::default()
                .origins(&self.policy)
                .into_iter()
                .map(heading),
        );
        lines.extend(self.waiting.iter().map(|Waiting { cause, since, why }| {
            format!(
                "An eviction for {} has waited for the budget since {since:.0}: {why}",
                cause.name()
            )
        }));
        if !self.remarks.is_empty() {
            lines.extend([String::new(), "Also".into()]);
            lines.extend(self.remarks.iter().map(|item| format!("  {item}")));
        }
        lines
    }

    fn size(&self) -> Vec<String> {
        let sizes = Resource::ALL.map(|each| {
            let [published, real, requests] = [
                self.allocatable,
                self.breakdown.real.allocatable,
                self.requests,
            ]
            .map(|all| each.format_amount(all.get(each)));
            format!("{each}: allocatable {published}, real {real}, requested {requests}")
        });
        let is_dynamic = self.breakdown.realtime != PerResource::default();
        let key = is_dynamic.then(|| {
            "the load allows (requests + (real × target − use) / share of requests in use) / real".into()
        });
        let lines = sizes.into_iter().chain(self.pod_limit()).chain(key);
        lines.chain(self.reasons.size.clone()).collect()
    }

    /// Pods like the present ones may use up the pod limit before the amplified room.
    fn pod_limit(&self) -> Option<String> {
        let (pods, most) = (self.pods, self.max_pods?);
        let fill = |each| self.requests.get(each) / self.allocatable.get(each).max(1.0);
        let fullest = fill(Resource::Cpu).max(fill(Resource::Memory));
        let first = pods as u64 >= most || (pods > 0 && fullest * (most as f64) < pods as f64);
        let verdict = "; with pods like these the pod limit comes first, so raise kubelet's maxPods to use the room";
        Some(format!(
            "pods: {pods} of at most {most}{}",
            if first { verdict } else { "" }
        ))
    }

    fn balance(&self) -> Vec<String> {
        let Some(Sourced {
            rule:
                Balance {
                    threshold: line,
                    rebalance_after,
                },
            ..
        }) = &self.balance
        else {
            return Vec::new();
        };
        let load = match &self.heat {
            Some(heat) => {
                let state = if heat.busy { "busy" } else { "cool" };
                format!("{state}: {}", heat.summary(Resources::default()))
            }
            None => format!("busy above cpu {} or memory {}", line.cpu, line.memory),
        };
        let moves = rebalance_after.map_or("pods are not moved".into(), |after| {
            format!("pods are moved after {} s above the line", after.as_secs())
        });
        let hot = self
            .heat
            .as_ref()
            .filter(|heat| heat.above_seconds > 0)
            .map(|heat| {
                let offer = format!(", and offers {}", pluralize(heat.movable.len(), "pod"));
                format!(
                    "it has been above for {} s{}",
                    heat.above_seconds,
                    if heat.move_is_due { &offer } else { "" }
                )
            });
        [load, moves].into_iter().chain(hot).collect()
    }

    fn quota(&self) -> Option<String> {
        let threshold = self.policy.throttling.as_ref()?.rule.threshold;
        let none = threshold.map_or(
            "no quota: no fixed budget",
            |_| "unknown, for lack of a reading of use",
        );
        Some(self.reasons.quota.clone().unwrap_or(none.into()))
    }
}

fn heading((title, origin): (&str, Option<RuleOrigin>)) -> String {
    match origin {
        None => format!("{title}: no policy"),
        Some(RuleOrigin {
            source,
            observe: false,
        }) => format!("{title}: {source}"),
        Some(RuleOrigin {
            source,
            observe: true,
        }) => format!("{title}: {source}, observed only"),
    }
}
