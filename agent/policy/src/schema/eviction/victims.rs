//! The fields by which each section of an `AdminQoSConfiguration` chooses the pods to evict.
//!
//! The scope says which pods may be evicted at all, and the ranking says which of them goes first.

use std::{collections::BTreeMap, time::Duration};

use plimsoll_core::policy::{EvictionScope, VictimRank, VictimSelection};
use schemars::JsonSchema;
use serde::Deserialize;

use crate::diagnostics::Diagnostics;

// The values of the field `evictionWorkloadScope`.
#[derive(Clone, Copy, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub(super) enum WorkloadScope {
    DeclaredEvictable,
    All,
}

/// Returns a section's scope. A section that names none takes the other section's, so that leaving
/// the field out never widens it.
pub(super) fn effective_scope(
    own: Option<WorkloadScope>,
    other_section: Option<WorkloadScope>,
) -> EvictionScope {
    match own.or(other_section) {
        Some(WorkloadScope::DeclaredEvictable) => EvictionScope::DeclaredEvictable,
        Some(WorkloadScope::All) | None => EvictionScope::All,
    }
}

/// The fields about victims that all the rules of one section share.
pub(super) struct VictimFields<'a> {
    pub scope: EvictionScope,
    pub grace_seconds: Option<i64>,
    /// The grace period for pods in Katalyst's class `reclaimed_cores`.
    pub reclaimed_grace_seconds: Option<i64>,
    /// The values of each label that a ranking may name. Pods with a later value go first.
    pub ranking_labels: Option<&'a BTreeMap<String, Vec<String>>>,
}

impl VictimFields<'_> {
    /// Completes the selection for one rule, whose list of ranking metrics is at `metrics_path`.
    pub(super) fn parse(
        &self,
        metrics_path: &str,
        metrics: Option<&[String]>,
        diagnostics: &mut Diagnostics,
    ) -> VictimSelection {
        let mut victims = VictimSelection::in_scope(self.scope);
        victims.grace = self.grace_seconds.and_then(grace_period);
        victims.reclaimed_grace = self.reclaimed_grace_seconds.and_then(grace_period);

        // An empty list leaves the default ranking.
        if let Some(metrics) = metrics
            && !metrics.is_empty()
        {
            victims.ranking = self.parse_ranking(metrics_path, metrics, diagnostics);
        }
        victims
    }

    fn parse_ranking(
        &self,
        path: &str,
        metrics: &[String],
        diagnostics: &mut Diagnostics,
    ) -> Vec<VictimRank> {
        let mut ranking = Vec::new();
        for metric in metrics {
            // This metric puts DaemonSets' pods last, and Plimsoll never evicts those.
            if metric == "owner.pod" {
                continue;
            }

            match self.rank_of(metric) {
                Some(rank) => ranking.push(rank),
                None => diagnostics.not_acted_on.push(format!("{path}[{metric}]")),
            }
        }
        ranking
    }

    /// Translates the name of one of Katalyst's ranking metrics, if Plimsoll supports it.
    fn rank_of(&self, metric: &str) -> Option<VictimRank> {
        if let Some(key) = metric.strip_prefix("label.") {
            let values = self.ranking_labels?.get(key)?;
            return Some(VictimRank::Label {
                key: key.into(),
                values: values.clone(),
            });
        }

        match metric {
            "qos.pod" => Some(VictimRank::Reclaimed),
            "native.qos.pod" => Some(VictimRank::Qos),
            "priority.pod" => Some(VictimRank::Priority),
            "cpu.usage.container" | "mem.usage.container" | "mem.total.numa.container" => {
                Some(VictimRank::Use)
            }
            _ => None,
        }
    }
}

/// Converts a grace period. Zero or less means that the pod keeps its own.
fn grace_period(seconds: i64) -> Option<Duration> {
    if seconds <= 0 {
        return None;
    }
    Duration::try_from_secs_f64(seconds as f64).ok()
}
