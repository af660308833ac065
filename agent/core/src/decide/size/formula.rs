//! The formula of a dynamic ratio, which serves present use and a predicted peak alike.
//!
//! ```text
//! ratio = (Q + (A0 × T − U) / L) / A0
//! ```
//!
//! `A0 × T − U` is the headroom under the target load. Dividing it by `L` gives the requests of the
//! further pods that would use it up. The letters are those of `docs/amplification.md`.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::{
    decide::{input::Snapshot, reason::Expression},
    model::{PerResource, Ratio, Resource, Share},
};

/// Pods are never assumed to use less than this share of their requests.
const MIN_LOAD_FACTOR: PerResource<f64> = PerResource {
    cpu: 1.0 / 3.0,
    memory: 1.0 / 2.0,
};

/// The dynamic ratio's formula with one node's numbers in it, in millicores or bytes.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Formula {
    pub resource: Resource,
    /// A0: kubelet's own allocatable.
    pub real: f64,
    /// Q: the requests of the pods that have no exclusive cores.
    pub requests: f64,
    /// U: what those pods use, or are predicted to use at their peak.
    pub usage: f64,
    /// T: the policy's target load.
    pub target: Share,
    /// L: the share of their requests that pods use.
    #[serde(rename = "load")]
    pub load_factor: f64,
}

impl Formula {
    pub(super) fn new(
        snapshot: &Snapshot,
        resource: Resource,
        requests: f64,
        usage: f64,
        target: Share,
        static_ratio: Ratio,
    ) -> Self {
        Self {
            resource,
            real: snapshot.node.real.allocatable.get(resource),
            // The sum of no pods' requests is -0, which would be printed with its sign.
            requests: requests.abs(),
            usage,
            target,
            load_factor: load_factor(resource, usage, requests).unwrap_or(1.0 / static_ratio.0),
        }
    }

    /// The ratio that the formula gives, before any bound.
    pub fn ratio(&self) -> f64 {
        self.expression().value()
    }

    pub(super) fn expression(&self) -> Expression {
        self.expression_with_usage(self.amount(self.usage))
    }

    /// The formula with `usage` in place of U, so that an explanation can show U's parts.
    pub(super) fn expression_with_usage(&self, usage: Expression) -> Expression {
        let headroom = self.amount(self.real) * Expression::Share(self.target) - usage;
        let further_requests = headroom / Expression::Factor(self.load_factor);
        (self.amount(self.requests) + further_requests) / self.amount(self.real.max(1.0))
    }

    fn amount(&self, value: f64) -> Expression {
        Expression::amount(self.resource, value)
    }
}

impl fmt::Display for Formula {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} = {:.2}", self.expression(), self.ratio())
    }
}

/// Returns L, the share of their requests that pods use, or `None` if they request nothing.
pub(super) fn load_factor(resource: Resource, usage: f64, requests: f64) -> Option<f64> {
    if requests > 0.0 {
        Some((usage / requests).clamp(MIN_LOAD_FACTOR[resource], 1.0))
    } else {
        None
    }
}
