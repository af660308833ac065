//! The policies that an assessment tries, and the YAML that it recommends.
//!
//! Both come from the same `OvercommitPolicy` object, so the user gets what was simulated. The
//! recommended object differs only in being in observe mode.

use std::collections::BTreeSet;

use anyhow::{Result, ensure};
use jiff::Timestamp;
use plimsoll_core::{
    model::{Node, PerResource, Ratio, Survive},
    policy::NodePolicy,
    text::escape_control_chars,
};
use plimsoll_policy::{Document, PolicySet, PolicySettings, Target};
use serde::Serialize;
use serde_json::{Value, json};

use super::{
    assessment::PoolAssessment,
    history::{PoolHistory, PoolSelector},
};

/// The memory target, in percent of a node's real size.
const MEMORY_TARGET_PERCENT: u8 = 80;

/// The settings that differ between the policies that are tried.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct PolicyCandidate {
    /// The greatest amplification ratios.
    pub(super) ratio: PerResource<Ratio>,
    /// The use at which amplification aims, in percent of a node's real size.
    pub(super) target_percent: PerResource<u8>,
    pub(super) survive: Survive,
    /// Whether pods are moved off nodes that stay busy.
    pub(super) rebalance: bool,
    /// This is false, since the policy evicts only pods that have another replica.
    evicts_any_pod: bool,
}

impl PolicyCandidate {
    pub(super) fn new(ratio: PerResource<Ratio>, cpu_target_percent: u8, survive: Survive) -> Self {
        Self {
            ratio,
            target_percent: PerResource {
                cpu: cpu_target_percent,
                memory: MEMORY_TARGET_PERCENT,
            },
            survive,
            rebalance: false,
            evicts_any_pod: false,
        }
    }

    #[must_use]
    pub(super) fn with_rebalancing(self) -> Self {
        Self {
            rebalance: true,
            ..self
        }
    }

    /// Resolves this candidate as an agent in `pool` would.
    pub(super) fn resolve(
        self,
        pool: &PoolHistory,
        settings: &PolicySettings,
    ) -> Result<NodePolicy> {
        let document = Document {
            origin: "assess".into(),
            value: self.object("trial", &json!({})),
        };
        let mut policies = PolicySet::new(settings.clone());
        policies.load(&[document]);

        let mut errors = Vec::new();
        for report in policies.reports() {
            errors.extend(report.error_lines());
        }
        ensure!(errors.is_empty(), "{}", errors.join("\n"));

        let node = Node::default();
        let mut policy = policies
            .resolve(&Target::of(&node), Timestamp::UNIX_EPOCH)
            .policy;
        if let Some(amplification) = &mut policy.amplification {
            amplification.rule.autoscaler = pool.autoscaler;
        }
        Ok(policy)
    }

    fn object(self, name: &str, node_selector: &Value) -> Value {
        let sections = PerResource::from_fn(
            |resource| json!({"maxRatio": self.ratio[resource], "targetPercent": self.target_percent[resource]}),
        );
        json!({
            "apiVersion": "plimsoll.dev/v1alpha1",
            "kind": "OvercommitPolicy",
            "metadata": {"name": name},
            "spec": {
                "nodeSelector": node_selector,
                "cpu": sections.cpu,
                "memory": sections.memory,
                "survive": self.survive,
                "rebalance": {"enabled": self.rebalance},
            },
        })
    }
}

/// Returns one policy for each pool as YAML, in observe mode. Comments say what else a pool needs.
pub(super) fn recommended_yaml(
    pools: &[PoolAssessment],
    settings: &PolicySettings,
) -> Result<String> {
    let mut yaml = String::new();
    if settings.caps() != PolicySettings::default().caps() {
        let caps = settings.caps();
        yaml += &format!(
            "# Install the chart with caps.cpu={} and caps.memory={}.\n",
            caps.cpu.0, caps.memory.0
        );
    }

    let mut names = BTreeSet::new();
    for (index, pool) in pools.iter().enumerate() {
        let mut name = object_name(&pool.name);
        if !names.insert(name.clone()) {
            name = format!("{name}.{index}");
        }

        let selector = node_selector(&pool.name, &pool.selector);
        let mut object = pool.policy.object(&name, &selector);
        object["metadata"]["annotations"] = json!({"plimsoll.dev/observe": "true"});

        yaml += "---\n";
        for line in pool.policy_comments() {
            yaml += &format!("# {}\n", escape_control_chars(&line));
        }
        yaml += &serde_saphyr::to_string(&object)?;
    }
    Ok(yaml)
}

fn node_selector(pool_name: &str, selector: &PoolSelector) -> Value {
    let mut expressions = Vec::new();
    for key in &selector.absent_keys {
        expressions.push(json!({"key": key, "operator": "DoesNotExist"}));
    }
    for (key, value) in &selector.other_labels {
        expressions.push(json!({"key": key, "operator": "NotIn", "values": [value]}));
    }

    let mut object = json!({});
    if let Some(key) = &selector.key {
        object["matchLabels"] = json!({key: pool_name});
    }
    if !expressions.is_empty() {
        object["matchExpressions"] = expressions.into();
    }
    object
}

/// Names a policy after its pool. A pool's name is a label's value, which may hold characters that
/// an object's name may not.
fn object_name(pool_name: &str) -> String {
    let name = pool_name.to_ascii_lowercase();
    let name = name.replace(|letter: char| !letter.is_ascii_alphanumeric(), "-");
    match name.trim_matches('-') {
        "" => "pool".into(),
        trimmed => trimmed.into(),
    }
}
