//! The fields by which each section of an `AdminQoSConfiguration` chooses its victims.

use std::{collections::BTreeMap, time::Duration};

use schemars::JsonSchema;
use serde::Deserialize;

use crate::findings::Findings;
use plimsoll_core::policy::{EvictionScope, VictimRank, VictimSelection};

#[derive(Clone, Copy, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub(super) enum WorkloadScope {
    DeclaredEvictable,
    All,
}

/// A section that names no scope is as narrow as its neighbour: nothing widens by omission.
pub(super) fn scope(own: Option<WorkloadScope>, neighbour: Option<WorkloadScope>) -> EvictionScope {
    match own.or(neighbour) {
        Some(WorkloadScope::DeclaredEvictable) => EvictionScope::DeclaredEvictable,
        Some(WorkloadScope::All) | None => EvictionScope::All,
    }
}

pub(super) struct Choice {
    pub scope: EvictionScope,
    pub grace_period: Option<i64>,
    pub reclaimed_grace_period: Option<i64>,
    /// For each label, its values in the order of their pods' importance.
    pub labels: Option<BTreeMap<String, Vec<String>>>,
}

impl Choice {
    pub(super) fn read(
        &self,
        path: &str,
        metrics: Option<Vec<String>>,
        findings: &mut Findings,
    ) -> VictimSelection {
        let mut victims = VictimSelection::in_scope(self.scope);
        let grace = |seconds: Option<i64>| {
            Duration::try_from_secs_f64(seconds.filter(|it| *it > 0)? as f64).ok()
        };
        victims.grace = grace(self.grace_period);
        victims.reclaimed_grace = grace(self.reclaimed_grace_period);
        if let Some(metrics) = metrics.filter(|metrics| !metrics.is_empty()) {
            victims.ranking = metrics
                .iter()
                .filter_map(|metric| self.rank(path, metric, findings))
                .collect();
        }
        victims
    }

    fn rank(&self, path: &str, metric: &str, findings: &mut Findings) -> Option<VictimRank> {
        let label = metric
            .strip_prefix("label.")
            .and_then(|key| self.labels.as_ref()?.get_key_value(key));
        match (metric, label) {
            ("qos.pod", _) => Some(VictimRank::Reclaimed),
            ("native.qos.pod", _) => Some(VictimRank::Qos),
            ("priority.pod", _) => Some(VictimRank::Priority),
            ("cpu.usage.container" | "mem.usage.container" | "mem.total.numa.container", _) => {
                Some(VictimRank::Use)
            }
            // It puts DaemonSets last, and those are never evicted.
            ("owner.pod", _) => None,
            (_, Some((key, values))) => Some(VictimRank::Label {
                key: key.clone(),
                values: values.clone(),
            }),
            _ => {
                findings.not_acted_on.push(format!("{path}[{metric}]"));
                None
            }
        }
    }
}
