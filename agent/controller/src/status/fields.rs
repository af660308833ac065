//! The fields of a policy's status, which depend on the policy's kind.

use jiff::Timestamp;
use plimsoll_core::{
    model::{PoolState, Resource},
    policy::Kind,
};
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
            Kind::OvercommitPolicy => add_pool_fields(&mut status, coverage),
            _ => {}
        }
        status
    }
}

/// Adds the figures of an `OvercommitPolicy`'s pool. One that is unknown is null, which removes it.
fn add_pool_fields(status: &mut Value, coverage: &PolicyCoverage) {
    let rule = coverage.amplification.as_ref();
    let pool = coverage.pool.as_ref();

    let autoscaler = rule.and_then(|rule| rule.autoscaler);
    let ratio = autoscaler.and(pool).map(PoolState::ratios);
    status["autoscaler"] = json!(autoscaler);
    status["cpuRatio"] = json!(ratio.map(|ratio| shortest_number(ratio.cpu.0)));
    status["memoryRatio"] = json!(ratio.map(|ratio| shortest_number(ratio.memory.0)));

    let reserve = pool.and_then(|pool| pool.reserve);
    let target = rule.and_then(|rule| rule.target_with(reserve, Resource::Cpu));
    let percent = target.map(|target| (1000.0 * target.0).round() / 10.0);
    status["cpuTargetPercent"] = json!(percent.map(shortest_number));
    status["survives"] = match reserve {
        Some(reserve) => json!(reserve.domain),
        None => json!(pool.map(|_| "none")),
    };
}

/// Writes 2.0 as 2, as the API server stores it. Otherwise the status would always seem to differ.
fn shortest_number(number: f64) -> Value {
    if number.fract() == 0.0 {
        json!(number as i64)
    } else {
        json!(number)
    }
}
