//! The formula of a dynamic ratio, for present use and for a predicted peak alike.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::{
    decide::{input::Snapshot, reason::Term},
    model::{PerResource, Ratio, Resource, Share},
};

/// Pods are never assumed to use less than this share of their requests.
const LEAST_LOAD: PerResource<f64> = PerResource {
    cpu: 1.0 / 3.0,
    memory: 1.0 / 2.0,
};

/// The dynamic ratio's formula with a node's numbers in it, in millicores or bytes.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Formula {
    pub resource: Resource,
    /// A0
    pub real: f64,
    /// Q
    pub requests: f64,
    /// U
    pub usage: f64,
    /// T
    pub target: Share,
    /// L
    pub load: f64,
}

impl Formula {
    pub(super) fn new(
        snapshot: &Snapshot,
        resource: Resource,
        requests: f64,
        usage: f64,
        target: Share,
        cap: Ratio,
    ) -> Self {
        let real = snapshot.node.real.allocatable.get(resource);
        let load = load_factor(resource, usage, requests).unwrap_or(1.0 / cap.0);
        // An empty sum is -0.
        Self {
            resource,
            real,
            requests: requests.abs(),
            usage,
            target,
            load,
        }
    }

    /// The ratio before any bound.
    pub fn ratio(&self) -> f64 {
        self.term().value()
    }

    pub(super) fn term(&self) -> Term {
        self.term_with(Term::Amount(self.resource, self.usage, ""))
    }

    /// With U in its parts.
    pub(super) fn term_with(&self, usage: Term) -> Term {
        let amount = |value| Term::Amount(self.resource, value, "");
        let spare = amount(self.real) * Term::Share(self.target) - usage;
        (amount(self.requests) + spare / self.load.into()) / amount(self.real.max(1.0))
    }
}

impl fmt::Display for Formula {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} = {:.2}", self.term(), self.ratio())
    }
}

/// L for pods that request `requests` and use `usage`.
pub(crate) fn load_factor(resource: Resource, usage: f64, requests: f64) -> Option<f64> {
    (requests > 0.0).then(|| (usage / requests).clamp(LEAST_LOAD[resource], 1.0))
}
