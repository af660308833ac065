//! Katalyst's kind `NodeOvercommitConfig`, which amplifies the nodes of one pool.
//!
//! To amplify a node is to multiply its allocatable CPU or memory by a ratio, so that the scheduler
//! places more pods on it.

use kube::core::{Expression, Selector};
use plimsoll_core::{
    model::{PerResource, Ratio, Share, names::OVERCOMMIT_POOL},
    policy::{Amplification, Kind},
};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::Value;

use super::{
    Policy,
    thresholds::{LoadThresholdSection, THRESHOLDS_PATH},
};
use crate::{
    diagnostics::Diagnostics,
    json::UnknownFields,
    settings::{DEFAULT_CAPS, PolicySettings},
    target::Target,
};

const RATIOS_PATH: &str = "spec.resourceOvercommitRatio";

/// Makes the nodes of one pool look larger to the scheduler than they are.
#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = [{
    "rule": "!has(self.overcommitStrategyType) || self.overcommitStrategyType != 'dynamic' || \
        (has(self.targetLoadThreshold) && \
        (has(self.targetLoadThreshold.cpu) || has(self.targetLoadThreshold.memory)))",
    "message": "the dynamic strategy needs targetLoadThreshold.cpu or targetLoadThreshold.memory",
}]))]
pub(crate) struct NodeOvercommitConfigSpec {
    /// The value of the node label katalyst.kubewharf.io/overcommit_node_pool.
    node_overcommit_selector_val: Option<String>,
    /// Amplified size over real size. A resource that is left out is not amplified.
    resource_overcommit_ratio: Option<RatioSection>,
    /// With static, the default, the ratios hold as written. With dynamic they are upper limits.
    overcommit_strategy_type: Option<OvercommitStrategy>,
    /// The load that a dynamic ratio aims at. A resource that is left out stays static.
    target_load_threshold: Option<LoadThresholdSection>,
    #[serde(flatten)]
    unknown: UnknownFields,
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum OvercommitStrategy {
    Static,
    Dynamic,
}

// The section `spec.resourceOvercommitRatio`. Its validation rule refuses other resources by
// counting the fields through `dyn`, since CEL cannot name an untyped or unknown field.
#[derive(Default, Deserialize, JsonSchema)]
#[schemars(extend("x-kubernetes-validations" = [{
    "rule": "size(dyn(self)) == (has(dyn(self).cpu) ? 1 : 0) + (has(dyn(self).memory) ? 1 : 0)",
    "message": "only cpu and memory can be amplified",
}]))]
struct RatioSection {
    #[schemars(transform = ratio_schema(DEFAULT_CAPS.cpu))]
    cpu: Option<Value>,
    #[schemars(transform = ratio_schema(DEFAULT_CAPS.memory))]
    memory: Option<Value>,
    #[serde(flatten)]
    unknown: UnknownFields,
}

/// Returns a transform that gives a field the schema of a ratio from 1 to `cap`.
///
/// No Kubernetes type takes `2`, `1.5` and `"1.5"` alike, so the field has no type. Each keyword
/// constrains only the values of its own type, and the impossible sizes shut out lists and maps.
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

/// A validated `NodeOvercommitConfig`.
#[derive(Debug)]
pub(crate) struct NodeOvercommitConfig {
    /// The value of the pool label on the nodes to govern. Without one, the object governs none.
    pool: Option<String>,
    pub rule: Amplification,
}

impl NodeOvercommitConfig {
    /// Returns a selector for the pool, if the object names one.
    pub(crate) fn selector(&self) -> Option<Selector> {
        let pool = self.pool.clone()?;
        Some(Expression::Equal(OVERCOMMIT_POOL.into(), pool).into())
    }
}

impl Policy for NodeOvercommitConfig {
    const KIND: Kind = Kind::NodeOvercommitConfig;

    fn parse(
        body: &Value,
        settings: &PolicySettings,
        diagnostics: &mut Diagnostics,
    ) -> Option<Self> {
        let spec: NodeOvercommitConfigSpec = diagnostics.deserialize("spec", body)?;
        diagnostics.record_unknown("spec", &spec.unknown);

        let pool = spec
            .node_overcommit_selector_val
            .filter(|pool| !pool.is_empty());
        if pool.is_none() {
            let problem =
                format!("missing, so no node matches; write a value of {OVERCOMMIT_POOL}");
            diagnostics.warn("spec.nodeOvercommitSelectorVal", problem);
        }

        let ratios = spec.resource_overcommit_ratio.unwrap_or_default();
        let static_ratio = ratios.parse(settings.caps(), diagnostics);

        let strategy = spec
            .overcommit_strategy_type
            .unwrap_or(OvercommitStrategy::Static);
        let thresholds = spec.target_load_threshold.unwrap_or_default();
        let target_load = parse_target_load(strategy, &thresholds, diagnostics);

        let rule = Amplification {
            static_ratio,
            target_load,
            ..Amplification::default()
        };
        Some(Self { pool, rule })
    }

    fn matches(&self, target: &Target) -> bool {
        if target.is_standalone() {
            return true;
        }
        self.pool
            .as_deref()
            .is_some_and(|pool| target.label(OVERCOMMIT_POOL) == Some(pool))
    }

    fn explain_mismatch(&self, target: &Target) -> String {
        target.explain_mismatch(self.selector().as_ref())
    }
}

/// Returns the load that each resource's ratio aims at. A static ratio has none.
fn parse_target_load(
    strategy: OvercommitStrategy,
    section: &LoadThresholdSection,
    diagnostics: &mut Diagnostics,
) -> PerResource<Option<Share>> {
    let thresholds = section.parse(diagnostics);

    match strategy {
        OvercommitStrategy::Dynamic => {
            if section.is_empty() {
                let problem = "the dynamic strategy needs it; add cpu or memory, in percent";
                diagnostics.error(THRESHOLDS_PATH, problem);
            }
            thresholds
        }
        OvercommitStrategy::Static => {
            if !section.is_empty() {
                let problem = "has no effect; set overcommitStrategyType: dynamic, or remove it";
                diagnostics.warn(THRESHOLDS_PATH, problem);
            }
            PerResource::default()
        }
    }
}

impl RatioSection {
    fn parse(self, caps: PerResource<Ratio>, diagnostics: &mut Diagnostics) -> PerResource<Ratio> {
        for name in self.unknown.keys() {
            let path = format!("{RATIOS_PATH}.{name}");
            diagnostics.error(&path, "only cpu and memory can be amplified; remove it");
        }

        let values = PerResource {
            cpu: self.cpu,
            memory: self.memory,
        };
        PerResource::from_fn(|resource| {
            let Some(value) = &values[resource] else {
                return Ratio::ONE;
            };
            let path = format!("{RATIOS_PATH}.{resource}");
            let ratio = diagnostics.ok_or_record(&path, parse_ratio(value, caps[resource]));
            ratio.unwrap_or(Ratio::ONE)
        })
    }
}

/// Parses a ratio from 1 to `cap`, which is written as a number or as a string of digits.
fn parse_ratio(value: &Value, cap: Ratio) -> Result<Ratio, String> {
    let Ratio(cap) = cap;

    // Rust would also parse strings such as "NaN" and "inf".
    let is_plain_decimal = |text: &str| text.chars().all(|c| c.is_ascii_digit() || c == '.');
    let number = match value {
        Value::String(text) if is_plain_decimal(text) => text.parse().ok(),
        _ => value.as_f64(),
    };

    let problem = match number {
        None => "is not a plain number",
        Some(number) if number > cap => "is over the cap",
        Some(number) if number < 1.0 => "is under 1",
        Some(number) => return Ok(Ratio(number)),
    };
    Err(format!("{value} {problem}; write a ratio from 1 to {cap}"))
}
