//! A node selector's requirement, with Karpenter's operators.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::Deserialize;

use super::{
    findings::{Findings, Other, Text},
    labels,
};
use plimsoll_core::{
    model::names::{ARCH, CAPACITY_TYPE, HOSTNAME, INSTANCE_TYPE, NODE_POOL, OS, ZONE},
    text::abbreviate_list,
};

/// Karpenter reads each old label as the present one.
const RENAMED: [(&str, &str); 4] = [
    ("beta.kubernetes.io/instance-type", INSTANCE_TYPE),
    ("beta.kubernetes.io/arch", ARCH),
    ("beta.kubernetes.io/os", OS),
    ("failure-domain.beta.kubernetes.io/zone", ZONE),
];
const CAPACITY_TYPES: [&str; 3] = ["on-demand", "spot", "reserved"];

#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[schemars(extend("x-kubernetes-validations" = [
    {
        "rule": "!(self.operator in ['In', 'NotIn']) || (has(self.values) && size(self.values) > 0)",
        "message": "In and NotIn need at least one value",
    },
    {
        "rule": "!(self.operator in ['Gt', 'Lt', 'Gte', 'Lte']) || \
            (has(self.values) && size(self.values) == 1 && self.values[0].matches('^[0-9]+$'))",
        "message": "a comparison needs exactly one whole number of at least 0",
    },
]))]
pub struct Requirement {
    #[schemars(length(max = 316))]
    key: String,
    operator: Operator,
    #[schemars(with = "Option<Vec<String>>", inner(length(max = 63)))]
    values: Option<Vec<Text>>,
    #[serde(flatten)]
    other: Other,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
enum Operator {
    In,
    NotIn,
    Exists,
    DoesNotExist,
    Gt,
    Lt,
    Gte,
    Lte,
}

impl Requirement {
    pub fn equal(key: &str, value: &str) -> Self {
        let values = Some(vec![Text(value.into())]);
        Self {
            key: key.into(),
            operator: Operator::In,
            values,
            other: Other::new(),
        }
    }

    pub fn key(&self) -> &str {
        RENAMED
            .iter()
            .find(|(old, _)| *old == self.key)
            .map_or(&self.key, |(_, new)| new)
    }

    pub fn values(&self) -> impl Iterator<Item = &str> {
        self.values.iter().flatten().map(|value| value.0.as_str())
    }

    pub fn matches(&self, labels: &BTreeMap<String, String>) -> bool {
        self.allows(labels.get(self.key()).map(String::as_str))
    }

    /// The same by the value of its label.
    pub fn allows(&self, value: Option<&str>) -> bool {
        let Some(value) = value else {
            return matches!(self.operator, Operator::NotIn | Operator::DoesNotExist);
        };
        let order = || Some(value.parse::<i64>().ok()?.cmp(&self.bound()?));
        match self.operator {
            Operator::In => self.values().any(|listed| listed == value),
            Operator::NotIn => self.values().all(|listed| listed != value),
            Operator::Exists => true,
            Operator::DoesNotExist => false,
            Operator::Gt => order().is_some_and(|order| order.is_gt()),
            Operator::Lt => order().is_some_and(|order| order.is_lt()),
            Operator::Gte => order().is_some_and(|order| order.is_ge()),
            Operator::Lte => order().is_some_and(|order| order.is_le()),
        }
    }

    fn bound(&self) -> Option<i64> {
        let [only] = self.values.as_deref()? else {
            return None;
        };
        only.0.parse().ok().filter(|bound| *bound >= 0)
    }

    /// As in "kubernetes.io/arch In amd64".
    pub fn describe(&self) -> String {
        format!(
            "{} {:?} {}",
            self.key,
            self.operator,
            abbreviate_list(&Vec::from_iter(self.values()), 6)
        )
        .trim_end()
        .into()
    }

    /// By the rules for a `NodeOverlay`.
    pub(super) fn check(&self, path: &str, findings: &mut Findings) {
        findings.ignore(path, &self.other);
        let (key, mut values) = (self.key(), self.values());
        let domain = key.split_once('/').map_or("", |parts| parts.0);
        let restricted =
            domain == "karpenter.sh" || domain.ends_with(".karpenter.sh") || key == HOSTNAME;
        if let Err(problem) = labels::check_key(key) {
            findings.error(&format!("{path}.key"), problem);
        } else if restricted && ![CAPACITY_TYPE, NODE_POOL].contains(&key) {
            let problem = format!("{key} is restricted; select by another label");
            findings.error(&format!("{path}.key"), problem);
        }
        let problem = match self.operator {
            Operator::In | Operator::NotIn if self.values().next().is_none() => {
                "add at least one value".into()
            }
            Operator::In
                if key == CAPACITY_TYPE && !values.any(|value| CAPACITY_TYPES.contains(&value)) =>
            {
                format!("name one of {}", CAPACITY_TYPES.join(", "))
            }
            Operator::Gt | Operator::Lt | Operator::Gte | Operator::Lte
                if self.bound().is_none() =>
            {
                "a comparison needs exactly one whole number of at least 0".into()
            }
            _ => match self.values().try_for_each(labels::check_value) {
                Err(problem) => problem,
                Ok(()) => return,
            },
        };
        findings.error(&format!("{path}.values"), problem);
    }
}
