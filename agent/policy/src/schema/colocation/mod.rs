//! The kind `ColocationPolicy`, which lets best-effort pods share nodes with online pods.
//!
//! Online pods are all those that are not best-effort. The policy throttles best-effort CPU
//! (`throttling`), advertises what online pods leave unused as batch resources (`batch`), and
//! protects single online pods (`protection`).

pub(super) mod batch;
mod protection;
pub(super) mod throttling;

use kube::core::Selector;
use plimsoll_core::policy::{
    Batch, Kind, NodePolicy, PodProtection, Sourced, Throttling, Watermarks,
};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::Value;

use self::{
    batch::BatchResourcesSection,
    protection::{CacheFirstSection, CpuBurstSection, SlowPodsSection},
    throttling::CpuSection,
};
use super::Policy;
use crate::{
    diagnostics::Diagnostics, selector::LabelSelector, settings::PolicySettings, target::Target,
};

/// Lets best-effort pods use what online pods leave idle, without slowing those down.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub(crate) struct ColocationPolicySpec {
    /// The nodes to govern. Default all.
    node_selector: Option<LabelSelector>,
    /// The highest priority wins, then the newest policy, then the later name. Default 0.
    priority: Option<i32>,
    /// Throttling of best-effort pods. On by default.
    cpu: Option<CpuSection>,
    /// Offers kubernetes.io/batch-cpu and kubernetes.io/batch-memory. Off if left out.
    batch: Option<BatchResourcesSection>,
    /// Lets a container that is held at its CPU limit spend what it left unused. Off if left out.
    burst: Option<CpuBurstSection>,
    /// Reclaims best-effort pods' page cache before the kernel takes online pods'. Off if left out.
    cache_first: Option<CacheFirstSection>,
    /// Gives an online pod whose waits for a CPU stay long an Event. On by default.
    slow_pods: Option<SlowPodsSection>,
}

/// The rules that a node takes as a whole, from either a `ColocationPolicy` or Volcano's ConfigMap.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct ColocationRules {
    pub throttling: Option<Throttling>,
    pub batch: Option<Batch>,
    /// Volcano's eviction thresholds, which only its ConfigMap sets.
    pub watermarks: Option<Watermarks>,
}

impl ColocationRules {
    /// Copies the rules of the object that won into the node's policy.
    pub(crate) fn apply(winner: &Sourced<Self>, policy: &mut NodePolicy) {
        let Self {
            throttling,
            batch,
            watermarks,
        } = winner.rule.clone();

        policy.throttling = throttling.map(|rule| winner.with_rule(rule));
        policy.batch = batch.map(|rule| winner.with_rule(rule));
        policy.watermarks = watermarks.map(|rule| winner.with_rule(rule));
    }
}

/// A validated `ColocationPolicy`.
#[derive(Debug)]
pub(crate) struct ColocationPolicy {
    selector: Selector,
    priority: i32,
    pub rules: ColocationRules,
    pub protection: PodProtection,
}

impl Policy for ColocationPolicy {
    const KIND: Kind = Kind::ColocationPolicy;
    const BODY_IS_OPTIONAL: bool = true;

    fn parse(body: &Value, _: &PolicySettings, diagnostics: &mut Diagnostics) -> Option<Self> {
        let spec: ColocationPolicySpec = diagnostics.deserialize("spec", body)?;

        let mut protection = PodProtection::default();
        if let Some(section) = spec.burst {
            protection.burst = Some(section.parse(diagnostics));
        }
        if let Some(section) = spec.cache_first {
            protection.cache_first = section.parse(diagnostics);
        }
        if let Some(section) = &spec.batch {
            protection.conversion = section.parse_conversion(diagnostics);
            protection.starvation = section.parse_starvation(diagnostics);
        }
        if let Some(section) = spec.slow_pods {
            protection.slow_pods = section.parse(diagnostics);
        }

        let rules = ColocationRules {
            throttling: spec.cpu.unwrap_or_default().parse(diagnostics),
            batch: spec.batch.and_then(|section| section.parse(diagnostics)),
            watermarks: None,
        };

        let offers_both_resources = rules
            .batch
            .as_ref()
            .is_some_and(|batch| batch.share.cpu.is_some() && batch.share.memory.is_some());
        if protection.conversion.is_some() && !offers_both_resources {
            let problem = "needs both batch resources; raise cpuPercent and memoryPercent above 0";
            diagnostics.error("spec.batch.convert", problem);
        }

        let selector = spec.node_selector.unwrap_or_default().compile();
        Some(Self {
            selector: diagnostics.ok_or_record("spec.nodeSelector", selector)?,
            priority: spec.priority.unwrap_or(0),
            rules,
            protection,
        })
    }

    fn matches(&self, target: &Target) -> bool {
        target.is_selected_by(Some(&self.selector))
    }

    fn explain_mismatch(&self, target: &Target) -> String {
        target.explain_mismatch(Some(&self.selector))
    }

    fn priority(&self) -> i64 {
        self.priority.into()
    }
}
