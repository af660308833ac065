//! The fields by which each section of an `AdminQoSConfiguration` chooses its victims.

use std::{collections::BTreeMap, time::Duration};

use schemars::JsonSchema;
use serde::Deserialize;

use crate::policy::{Rank, Scope, Victims, findings::Findings};

#[derive(Clone, Copy, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub enum WorkloadScope {
    DeclaredEvictable,
    All,
}

/// A section that names no scope is as narrow as its neighbour: nothing widens by omission.
pub fn scope(own: Option<WorkloadScope>, neighbour: Option<WorkloadScope>) -> Scope {
    match own.or(neighbour) {
        Some(WorkloadScope::DeclaredEvictable) => Scope::DeclaredEvictable,
        Some(WorkloadScope::All) | None => Scope::All,
    }
}

pub struct Choice {
    pub scope: Scope,
    pub grace_period: Option<i64>,
    pub reclaimed_grace_period: Option<i64>,
    /// For each label, its values in the order of their pods' importance.
    pub labels: Option<BTreeMap<String, Vec<String>>>,
}

impl Choice {
    pub fn read(
        &self,
        path: &str,
        metrics: Option<Vec<String>>,
        findings: &mut Findings,
    ) -> Victims {
        let mut victims = Victims::within(self.scope);
        [victims.grace, victims.reclaimed_grace] = [self.grace_period, self.reclaimed_grace_period]
            .map(|seconds| {
                seconds
                    .filter(|seconds| *seconds > 0)
                    .map(|seconds| Duration::from_secs(seconds.unsigned_abs()))
            });
        if let Some(metrics) = metrics.filter(|metrics| !metrics.is_empty()) {
            victims.ranking =
                metrics.iter().flat_map(|metric| self.ranks(path, metric, findings)).collect();
        }
        victims
    }

    fn ranks(&self, path: &str, metric: &str, findings: &mut Findings) -> Vec<Rank> {
        match metric {
            "qos.pod" => vec![Rank::Reclaimed],
            "native.qos.pod" => vec![Rank::Qos],
            "priority.pod" => vec![Rank::Priority],
            "cpu.usage.container" | "mem.usage.container" | "mem.total.numa.container" => {
                vec![Rank::Use]
            }
            // It puts DaemonSets last, and those are never evicted.
            "owner.pod" => Vec::new(),
            _ => {
                let label = metric
                    .strip_prefix("label.")
                    .and_then(|key| self.labels.as_ref()?.get_key_value(key));
                if label.is_none() {
                    findings.not_acted_on.push(format!("{path}[{metric}]"));
                }
                label
                    .map(|(key, values)| Rank::Label { key: key.clone(), values: values.clone() })
                    .into_iter()
                    .collect()
            }
        }
    }
}
