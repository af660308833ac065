//! The Governor's account of a node.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::observed::ObservedTotals;
use crate::{
    decide::{
        cpu::throttle,
        input::{
            readings::Leftover,
            snapshot::{Snapshot, Usage},
        },
        reason::{Figure, Figures},
        size::{amplify::Breakdown, predict::Prediction},
    },
    model::{Amount, Bytes, Millicores, PerResource, Resources, Size, Taint, Workload},
    policy::{Cause, NodePolicy},
};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Status {
    pub ready: bool,
    pub node: String,
    pub leftover: Option<Leftover>,
    /// The rules that evict no more because it did not help, and since when.
    pub halted: BTreeMap<Cause, Timestamp>,
    #[serde(rename = "trial")]
    pub observed: ObservedTotals,
    pub real: Option<Size>,
    pub published: Option<Size>,
    /// False while admission does not publish the amplified size.
    pub admitted: bool,
    pub paused: bool,
    #[serde(rename = "rival")]
    pub other_agent: Option<String>,
    pub policy: NodePolicy,
    pub policy_errors: Vec<String>,
    pub usage: Usage,
    pub online_delay_seconds: Option<f64>,
    /// Also where it is only observed.
    pub best_effort_quota_millis: Option<Millicores>,
    pub latency_guard_millis: Option<Millicores>,
    pub amplification: Option<Breakdown>,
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
pub(crate) struct Reasons {
    pub size: Vec<String>,
    pub quota: Option<String>,
    pub batch: Vec<String>,
}

/// Where a node's figures come to rest while its pods and their use stay as they are.
pub(crate) struct Settled {
    pub breakdown: Breakdown,
    pub allocatable: Resources,
    pub online_cpu: Option<Millicores>,
    size: Figures,
    quota: Option<Figure>,
}

impl Settled {
    /// The snapshot's use is that of the online pods without exclusive cores.
    pub(super) fn of(
        snapshot: &Snapshot,
        policy: &NodePolicy,
        predicted: PerResource<Option<Prediction>>,
    ) -> Self {
        let (node, load, mut size) = (&snapshot.node, snapshot.usage.online(), Figures::default());
        let breakdown = policy.amplification.as_ref().map_or(Breakdown::none(node.real), |it| {
            let (breakdown, ratios) =
                Breakdown::work_out(snapshot, (load, Bytes(0)), predicted, &it.rule);
            size.add("ratio", ratios);
            breakdown
        });
        let floor = (snapshot.requests() + snapshot.nominated).min(node.published().allocatable);
        let goal = PerResource::from_fn(|each| breakdown.goal(each, floor));
        let allocatable = Resources::from_fn(|each| goal[each].value);
        size.add("allocatable", goal);
        // Not knowing must not add load, so exclusive cores count as busy.
        let online_cpu = snapshot.usage.online_cpu.map(|online| online + snapshot.exclusive().cpu);
        let quota = policy.throttling.as_ref().zip(online_cpu);
        let quota = quota.and_then(|(it, online)| {
            throttle::settled(node.real.allocatable.cpu, online, &it.rule)
        });
        Self { breakdown, allocatable, online_cpu, size, quota }
    }

    pub fn quota(&self) -> Option<Millicores> {
        self.quota.as_ref().map(|quota| Millicores::from_f64(quota.value))
    }

    pub fn reasons(&self) -> Reasons {
        let quota = self.quota.as_ref().map(Figure::to_string);
        Reasons { size: self.size.lines(), quota, batch: Vec::new() }
    }
}
