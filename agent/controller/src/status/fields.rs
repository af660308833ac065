//! The fields of a policy's status, which depend on the policy's kind.

use jiff::Timestamp;
use plimsoll_core::policy::Kind;
use plimsoll_policy::ValidationReport;
use serde_json::{Value, json};

use super::{
    conditions::{ClusterFeatures, policy_conditions},
    coverage::PolicyCoverage,
};

/// What the controller knows of one policy: whether it is valid, and what it does in the cluster.
pub(super) struct PolicyStatus {
    pub(super) report: ValidationReport,
    pub(super) coverage: PolicyCoverage,
}

impl PolicyStatus {
    /// Returns the fields of `status` that Plimsoll owns.
    ///
    /// A condition keeps the transition time that it has in `stored`, or gets `now` if it is new.
    pub(super) fn to_json(
        &self,
        kind: Kind,
        features: ClusterFeatures,
        stored: &Value,
        now: Timestamp,
    ) -> Value {
        let Self { report, coverage } = self;

        let conditions: Vec<_> = policy_conditions(kind, report, coverage, features)
            .into_iter()
            .map(|condition| condition.into_api(stored, now))
            .collect();
        let mut status = json!({"conditions": conditions});

        if kind != Kind::ConfigMap {
            status["observedGeneration"] = json!(report.generation);
        }
        // A `KatalystCustomConfig` is only an allow list, and governs no nodes.
        if kind != Kind::KatalystCustomConfig {
            status["matchedNodes"] = json!(coverage.governed_count);
        }

        match kind {
            Kind::AdminQoSConfiguration => status["targetNodes"] = json!(coverage.governed_count),
            Kind::ColocationPolicy => status["conversion"] = json!(coverage.conversion),
            Kind::KatalystCustomConfig => {
                status["invalidTargetConfigList"] = json!(coverage.invalid_targets);
            }
            Kind::NodeOvercommitConfig => status["matchedNodeList"] = json!(coverage.listed_nodes),
            _ => {}
        }
        status
    }
}
