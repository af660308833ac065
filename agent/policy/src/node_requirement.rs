//! A requirement on one label of a node, with Karpenter's operators.
//!
//! Overlays and NodePools select instance types by such requirements, and a pod's node affinity is
//! read as them too. Policies select by plain label selectors instead, which are in `selector`.

use std::{cmp::Ordering, collections::BTreeMap};

use plimsoll_core::{
    model::names::{ARCH, CAPACITY_TYPE, HOSTNAME, INSTANCE_TYPE, NODE_POOL, OS, ZONE},
    text::abbreviate_list,
};
use schemars::JsonSchema;
use serde::Deserialize;

use crate::{
    diagnostics::Diagnostics,
    json::{LenientString, UnknownFields},
    labels,
};

const CAPACITY_TYPES: [&str; 3] = ["on-demand", "spot", "reserved"];
/// The most values that a description lists.
const MAX_DESCRIBED_VALUES: usize = 6;

// A requirement on a node's label, as Karpenter and node affinity write it. Unlike an expression of
// a label selector, it can compare numbers, and it reads deprecated labels as their successors.
// This is no doc comment, since one would become a description in the CRD.
#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[schemars(extend("x-kubernetes-validations" = [
    {
        "rule": "!(self.operator in ['In', 'NotIn']) || \
            (has(self.values) && size(self.values) > 0)",
        "message": "In and NotIn need at least one value",
    },
    {
        "rule": "!(self.operator in ['Gt', 'Lt', 'Gte', 'Lte']) || \
            (has(self.values) && size(self.values) == 1 && self.values[0].matches('^[0-9]+$'))",
        "message": "a comparison needs exactly one whole number of at least 0",
    },
]))]
pub struct NodeRequirement {
    #[schemars(length(max = 316))]
    key: String,
    operator: NodeOperator,
    #[schemars(with = "Option<Vec<String>>", inner(length(max = 63)))]
    values: Option<Vec<LenientString>>,
    #[serde(flatten)]
    unknown: UnknownFields,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
enum NodeOperator {
    In,
    NotIn,
    Exists,
    DoesNotExist,
    Gt,
    Lt,
    Gte,
    Lte,
}

impl NodeRequirement {
    /// Creates the requirement that the label `key` has exactly this value.
    pub fn equal(key: &str, value: &str) -> Self {
        Self {
            key: key.into(),
            operator: NodeOperator::In,
            values: Some(vec![LenientString(value.into())]),
            unknown: UnknownFields::new(),
        }
    }

    /// Returns the label's key. A deprecated key is replaced by its successor, as Karpenter does.
    pub fn key(&self) -> &str {
        match self.key.as_str() {
            "beta.kubernetes.io/instance-type" => INSTANCE_TYPE,
            "beta.kubernetes.io/arch" => ARCH,
            "beta.kubernetes.io/os" => OS,
            "failure-domain.beta.kubernetes.io/zone" => ZONE,
            key => key,
        }
    }

    pub fn values(&self) -> impl Iterator<Item = &str> {
        self.values.iter().flatten().map(|value| value.0.as_str())
    }

    /// Whether a node with these labels meets the requirement.
    pub fn matches(&self, labels: &BTreeMap<String, String>) -> bool {
        self.allows(labels.get(self.key()).map(String::as_str))
    }

    /// Whether this value of the label meets the requirement. `None` stands for a missing label.
    pub fn allows(&self, value: Option<&str>) -> bool {
        let Some(value) = value else {
            return matches!(
                self.operator,
                NodeOperator::NotIn | NodeOperator::DoesNotExist
            );
        };

        match self.operator {
            NodeOperator::In => self.values().any(|listed| listed == value),
            NodeOperator::NotIn => self.values().all(|listed| listed != value),
            NodeOperator::Exists => true,
            NodeOperator::DoesNotExist => false,
            NodeOperator::Gt => self.compare_to_bound(value).is_some_and(Ordering::is_gt),
            NodeOperator::Lt => self.compare_to_bound(value).is_some_and(Ordering::is_lt),
            NodeOperator::Gte => self.compare_to_bound(value).is_some_and(Ordering::is_ge),
            NodeOperator::Lte => self.compare_to_bound(value).is_some_and(Ordering::is_le),
        }
    }

    fn compare_to_bound(&self, value: &str) -> Option<Ordering> {
        let number: i64 = value.parse().ok()?;
        Some(number.cmp(&self.bound()?))
    }

    /// Returns the operand of a comparison, which must be a single whole number of at least 0.
    fn bound(&self) -> Option<i64> {
        let [LenientString(text)] = self.values.as_deref()? else {
            return None;
        };
        text.parse().ok().filter(|bound| *bound >= 0)
    }

    /// Describes the requirement for a message, as in "kubernetes.io/arch In amd64".
    pub fn describe(&self) -> String {
        let values: Vec<&str> = self.values().collect();
        let values = abbreviate_list(&values, MAX_DESCRIBED_VALUES);

        let description = format!("{} {:?} {values}", self.key, self.operator);
        description.trim_end().into()
    }

    /// Validates the requirement at `path` by Karpenter's rules for a `NodeOverlay`.
    pub(crate) fn validate(&self, path: &str, diagnostics: &mut Diagnostics) {
        diagnostics.record_unknown(path, &self.unknown);

        if let Err(problem) = self.check_key() {
            diagnostics.error(&format!("{path}.key"), problem);
        }
        if let Err(problem) = self.check_values() {
            diagnostics.error(&format!("{path}.values"), problem);
        }
    }

    fn check_key(&self) -> Result<(), String> {
        let key = self.key();
        labels::check_key(key)?;

        if is_restricted(key) {
            return Err(format!("{key} is restricted; select by another label"));
        }
        Ok(())
    }

    fn check_values(&self) -> Result<(), String> {
        let has_values = self.values().next().is_some();
        let names_capacity_type = self.values().any(|value| CAPACITY_TYPES.contains(&value));

        match self.operator {
            NodeOperator::In | NodeOperator::NotIn if !has_values => {
                Err("add at least one value".into())
            }
            NodeOperator::In if self.key() == CAPACITY_TYPE && !names_capacity_type => {
                Err(format!("name one of {}", CAPACITY_TYPES.join(", ")))
            }
            NodeOperator::Gt | NodeOperator::Lt | NodeOperator::Gte | NodeOperator::Lte
                if self.bound().is_none() =>
            {
                Err("a comparison needs exactly one whole number of at least 0".into())
            }
            _ => self.values().try_for_each(labels::check_value),
        }
    }
}

/// Whether Karpenter forbids selecting by this label: the hostname, and most in its own domain.
fn is_restricted(key: &str) -> bool {
    if key == CAPACITY_TYPE || key == NODE_POOL {
        return false;
    }

    let domain = key.split_once('/').map_or("", |(domain, _)| domain);
    domain == "karpenter.sh" || domain.ends_with(".karpenter.sh") || key == HOSTNAME
}
