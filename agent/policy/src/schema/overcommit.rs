//! `NodeOvercommitConfig`: amplification of one node pool.

use kube::core::{Expression, Selector};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::Value;

use super::{Policy, scheduling::Thresholds};
use crate::{
    Settings, Target,
    findings::{Findings, Other},
    settings::CAPS,
};
use plimsoll_core::{
    model::{PerResource, Ratio, Resource, names::OVERCOMMIT_POOL},
    policy::{Amplification, Kind},
};

/// Makes the nodes of one pool look larger to the scheduler than they are.
#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = [{
    "rule": "!has(self.overcommitStrategyType) || self.overcommitStrategyType != 'dynamic' || \
        (has(self.targetLoadThreshold) && \
        (has(self.targetLoadThreshold.cpu) || has(self.targetLoadThreshold.memory)))",
    "message": "the dynamic strategy needs targetLoadThreshold.cpu or targetLoadThreshold.memory",
}]))]
pub(crate) struct Spec {
    /// The value of the node label katalyst.kubewharf.io/overcommit_node_pool.
    node_overcommit_selector_val: Option<String>,
    /// Amplified size over real size. A resource that is left out is not amplified.
    resource_overcommit_ratio: Option<Ratios>,
    /// With static, the default, the ratios hold as written. With dynamic they are upper limits.
    overcommit_strategy_type: Option<Strategy>,
    /// The load that a dynamic ratio aims at. A resource that is left out stays static.
    target_load_threshold: Option<Thresholds>,
    #[serde(flatten)]
    other: Other,
}

#[derive(Deserialize, JsonSchema, PartialEq)]
#[serde(rename_all = "lowercase")]
enum Strategy {
    Static,
    Dynamic,
}

// CEL cannot name an untyped or unknown field, but through `dyn` it can count them.
#[derive(Default, Deserialize, JsonSchema)]
#[schemars(extend("x-kubernetes-validations" = [{
    "rule": "size(dyn(self)) == (has(dyn(self).cpu) ? 1 : 0) + (has(dyn(self).memory) ? 1 : 0)",
    "message": "only cpu and memory can be amplified",
}]))]
struct Ratios {
    #[schemars(transform = ratio_schema(CAPS.cpu))]
    cpu: Option<Value>,
    #[schemars(transform = ratio_schema(CAPS.memory))]
    memory: Option<Value>,
    #[serde(flatten)]
    other: Other,
}

/// No Kubernetes type takes `2`, `1.5` and `"1.5"` alike, so the field has none. Each keyword binds
/// only values of its own type, and the impossible sizes shut out lists and maps.
fn ratio_schema(cap: u8) -> impl FnMut(&mut schemars::Schema) {
    move |schema| {
        *schema = schemars::json_schema!({
            "description": format!("A number from 1 to {cap}, quoted or not."),
            "x-kubernetes-preserve-unknown-fields": true,
            "minimum": 1,
            "maximum": cap,
            "pattern": format!(r"^([1-{}](\.[0-9]+)?|{cap}(\.0+)?)$", cap - 1),
            "not": { "enum": [true, false] },
            "minItems": 1,
            "maxItems": 0,
            "minProperties": 1,
            "maxProperties": 0,
        });
    }
}

#[derive(Debug)]
pub(crate) struct Overcommit {
    pool: Option<String>,
    pub rule: Amplification,
}

impl Overcommit {
    /// Absent if it names no pool.
    pub(crate) fn selector(&self) -> Option<Selector> {
        let pool = self.pool.clone()?;
        Some(Expression::Equal(OVERCOMMIT_POOL.into(), pool).into())
    }
}

impl Policy for Overcommit {
    const KIND: Kind = Kind::NodeOvercommitConfig;

    fn read(body: &Value, settings: &Settings, findings: &mut Findings) -> Option<Self> {
        let spec: Spec = findings.decode("spec", body)?;
        findings.ignore("spec", &spec.other);
        let pool = spec
            .node_overcommit_selector_val
            .filter(|pool| !pool.is_empty());
        if pool.is_none() {
            let problem =
                format!("missing, so no node matches; write a value of {OVERCOMMIT_POOL}");
            findings.warn("spec.nodeOvercommitSelectorVal", problem);
        }

        let ratios = spec.resource_overcommit_ratio.unwrap_or_default();
        for name in ratios.other.keys() {
            let path = format!("spec.resourceOvercommitRatio.{name}");
            findings.error(&path, "only cpu and memory can be amplified; remove it");
        }
        let written = PerResource {
            cpu: ratios.cpu,
            memory: ratios.memory,
        };
        let static_ratio = PerResource::from_fn(|resource| match &written[resource] {
            Some(value) => ratio(value, resource, settings.caps()[resource], findings),
            None => Ratio::ONE,
        });

        let path = "spec.targetLoadThreshold";
        let thresholds = spec
            .target_load_threshold
            .unwrap_or_default()
            .read(findings);
        let any = thresholds.cpu.or(thresholds.memory).is_some();
        let dynamic = spec.overcommit_strategy_type == Some(Strategy::Dynamic);
        if dynamic && !any {
            findings.error(
                path,
                "the dynamic strategy needs it; add cpu or memory, in percent",
            );
        } else if any && !dynamic {
            findings.warn(
                path,
                "has no effect; set overcommitStrategyType: dynamic, or remove it",
            );
        }
        let target_load = if dynamic {
            thresholds
        } else {
            PerResource::default()
        };
        Some(Self {
            pool,
            rule: Amplification {
                static_ratio,
                target_load,
            },
        })
    }

    fn miss(&self, target: &Target) -> String {
        target.missed_by(self.selector().as_ref())
    }

    fn matches(&self, target: &Target) -> bool {
        matches!(target, Target::Standalone)
            || self
                .pool
                .as_deref()
                .is_some_and(|pool| target.label(OVERCOMMIT_POOL) == Some(pool))
    }
}

fn ratio(value: &Value, resource: Resource, cap: Ratio, findings: &mut Findings) -> Ratio {
    let number = match value {
        Value::String(text) if text.chars().all(|c| c.is_ascii_digit() || c == '.') => {
            text.parse().ok()
        }
        other => other.as_f64(),
    };
    let problem = match number {
        Some(number) if number > cap.0 => "is over the cap",
        Some(number) if number < 1.0 => "is under 1",
        Some(number) => return Ratio(number),
        None => "is not a plain number",
    };
    let path = format!("spec.resourceOvercommitRatio.{resource}");
    findings.error(
        &path,
        format!("{value} {problem}; write a ratio from 1 to {}", cap.0),
    );
    Ratio::ONE
}
