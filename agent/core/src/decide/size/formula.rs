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
    decide::reason::Expression,
    model::{PoolState, Resource, Resources, Share},
    policy::Amplification,
};

/// The terms of the formula that come from the policy and the pool, for one resource.
#[derive(Clone, Copy)]
pub(super) struct Assumptions {
    pub(super) resource: Resource,
    /// T: the policy's target load, or less where the pool keeps a reserve.
    pub(super) target: Share,
    min_load_factor: f64,
    /// The share of their requests that pods are taken to use where nothing is known of them.
    pub(super) default_load_factor: f64,
}

impl Assumptions {
    /// Returns `None` if the resource's ratio is static.
    pub(super) fn new(
        pool: Option<&PoolState>,
        rule: &Amplification,
        resource: Resource,
    ) -> Option<Self> {
        let reserve = pool.and_then(|pool| pool.reserve);

        let mut assumptions = Self {
            resource,
            target: rule.target_with(reserve, resource)?,
            min_load_factor: rule.min_load_factor[resource],
            default_load_factor: 1.0 / rule.static_ratio[resource].0,
        };

        // An autoscaler fills a node with pods from all over the pool. So free space is valued at
        // the pool's load, however idle the node's own pods are.
        if rule.autoscaler.is_some()
            && let Some(of_pool) = pool.and_then(|pool| pool.load_factor[resource])
        {
            assumptions.min_load_factor = assumptions.min_load_factor.max(of_pool);
            assumptions.default_load_factor = assumptions.min_load_factor.min(1.0);
        }
        Some(assumptions)
    }

    /// Returns L, the share of their requests that pods use.
    pub(super) fn load_factor(&self, usage: f64, requests: f64) -> f64 {
        load_factor(usage, requests, self.min_load_factor).unwrap_or(self.default_load_factor)
    }
}

/// Returns the share of their requests that pods use, from `min` to 1. Returns `None` if they
/// request nothing.
pub(super) fn load_factor(usage: f64, requests: f64, min: f64) -> Option<f64> {
    (requests > 0.0).then(|| (usage / requests).max(min).min(1.0))
}

/// The dynamic ratio's formula with one node's numbers in it, in millicores or bytes.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Formula {
    pub resource: Resource,
    /// A0: kubelet's own allocatable.
    pub real: f64,
    /// Q: the requests of the pods that have no exclusive cores, and are no placeholders.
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
        real: Resources,
        assumptions: &Assumptions,
        requests: f64,
        usage: f64,
    ) -> Self {
        let resource = assumptions.resource;
        Self {
            resource,
            real: real.get(resource),
            // The sum of no pods' requests is -0, which would be printed with its sign.
            requests: requests.abs(),
            usage,
            target: assumptions.target,
            load_factor: assumptions.load_factor(usage, requests),
        }
    }

    /// The ratio that the formula gives, before any bound.
    pub fn ratio(&self) -> f64 {
        let headroom = self.real * self.target.0 - self.usage;
        (self.requests + headroom / self.load_factor) / self.real.max(1.0)
    }

    /// Whether the use has reached the target on a node that is overcommitted. A node that is not
    /// would take pods without Plimsoll too.
    pub(crate) fn is_at_target(&self) -> bool {
        self.requests > self.real && self.usage >= self.real * self.target.0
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
