//! The `TaintToleration` plugin, which both filters and scores.
//!
//! A *soft* taint has the effect `PreferNoSchedule`, and only lowers a node's score. Any other
//! taint keeps off the pods that do not tolerate it.

use std::cmp::Ordering;

use k8s_openapi::api::core::v1 as api;

use crate::unschedulable::Unschedulable;
use plimsoll_core::model::{Taint, TaintKeys};

/// A pod's tolerations.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Tolerations(Vec<api::Toleration>);

impl Tolerations {
    pub(crate) fn from_api(spec: &api::PodSpec) -> Self {
        Self(spec.tolerations.clone().unwrap_or_default())
    }

    /// Checks a node's taints, and gives the first one that keeps the pod off.
    pub fn filter<'a>(&self, taints: &'a [api::Taint]) -> Result<(), Unschedulable<'a>> {
        for taint in taints {
            if !is_soft(taint) && !self.tolerate(taint) {
                return Err(Unschedulable::UntoleratedTaint(taint));
            }
        }
        Ok(())
    }

    pub(crate) fn count_untolerated_soft(&self, taints: &[api::Taint]) -> usize {
        taints
            .iter()
            .filter(|taint| is_soft(taint) && !self.tolerate(taint))
            .count()
    }

    pub fn tolerate(&self, taint: &api::Taint) -> bool {
        self.0.iter().any(|toleration| matches(toleration, taint))
    }
}

/// Writes one of Plimsoll's taints as it appears on a Node.
pub fn api_taint(taint: Taint, keys: TaintKeys) -> api::Taint {
    api::Taint {
        key: taint.key_for(keys).into(),
        effect: taint.effect().into(),
        ..api::Taint::default()
    }
}

fn is_soft(taint: &api::Taint) -> bool {
    taint.effect == "PreferNoSchedule"
}

fn matches(toleration: &api::Toleration, taint: &api::Taint) -> bool {
    // An empty key or effect matches every taint's.
    let key = toleration.key.as_deref().unwrap_or_default();
    if !key.is_empty() && key != taint.key {
        return false;
    }
    let effect = toleration.effect.as_deref().unwrap_or_default();
    if !effect.is_empty() && effect != taint.effect {
        return false;
    }

    let taint_value = taint.value.as_deref().unwrap_or_default();
    let tolerated_value = toleration.value.as_deref().unwrap_or_default();
    match toleration.operator.as_deref().unwrap_or_default() {
        "Exists" => true,
        "" | "Equal" => taint_value == tolerated_value,
        "Gt" => compare_numbers(taint_value, tolerated_value) == Some(Ordering::Greater),
        "Lt" => compare_numbers(taint_value, tolerated_value) == Some(Ordering::Less),
        _ => false,
    }
}

/// Returns `None` unless both texts are integers.
fn compare_numbers(left: &str, right: &str) -> Option<Ordering> {
    let left: i64 = left.parse().ok()?;
    let right: i64 = right.parse().ok()?;
    Some(left.cmp(&right))
}
