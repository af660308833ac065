//! The requests and the use of the pods that share a node's amplified size.
//!
//! Pods with exclusive cores are left out, since their share of the node is not amplified. So are
//! placeholders, whose idle requests would make the other pods look cooler than they are.

use super::formula::{Assumptions, Formula};
use crate::{
    decide::{
        input::{PodUsage, Snapshot},
        reason::Expression,
    },
    model::{Amount, Bytes, Resource},
};

/// The totals of one resource, in millicores or bytes.
pub(super) struct SharedLoad<'a> {
    snapshot: &'a Snapshot,
    resource: Resource,
    pods: Vec<&'a PodUsage>,
    pub(super) requests: f64,
    measured: f64,
    /// Memory in swap counts as use, since the pods will want it back.
    swapped: f64,
    /// What reserved pods request and do not use. It counts as use too.
    reserved: f64,
}

impl<'a> SharedLoad<'a> {
    /// `used` is the use of all the node's pods together.
    pub(super) fn new(
        snapshot: &'a Snapshot,
        resource: Resource,
        used: f64,
        swapped: Bytes,
    ) -> Self {
        let mut load = Self {
            snapshot,
            resource,
            pods: Vec::with_capacity(snapshot.pods.len()),
            requests: 0.0,
            measured: used,
            swapped: match resource {
                Resource::Cpu => 0.0,
                Resource::Memory => swapped.as_f64(),
            },
            reserved: 0.0,
        };

        for usage in &snapshot.pods {
            if snapshot.is_exclusive(&usage.pod) {
                load.measured -= load.use_of(usage);
            } else if !usage.is_placeholder() {
                load.add_pod(usage);
            }
        }
        load.measured = load.measured.max(0.0);
        load
    }

    fn add_pod(&mut self, usage: &'a PodUsage) {
        self.requests += self.request_of(usage);
        if usage.pod.reserved {
            self.reserved += (self.request_of(usage) - self.use_of(usage)).max(0.0);
        }
        self.pods.push(usage);
    }

    pub(super) fn usage(&self) -> f64 {
        self.measured + self.swapped + self.reserved
    }

    /// Returns the formula for present use, and the same as an expression for `explain`, in which
    /// the usage is split into its parts.
    pub(super) fn formula(&self, assumptions: &Assumptions) -> (Formula, Expression) {
        let part = |amount, label| Expression::labelled(self.resource, amount, label);
        let expected = self.expected_of_young_pods(assumptions);

        let usage = Expression::amount(self.resource, self.measured)
            .plus(part(self.swapped, "in swap"))
            .plus(part(self.reserved, "kept for reserved pods"))
            .plus(part(expected, "expected of new pods, by their requests"));

        let real = self.snapshot.node.real.allocatable;
        let formula = Formula::new(real, assumptions, self.requests, usage.value());
        (formula, formula.expression_with_usage(usage))
    }

    /// The further use that is expected of pods that have only just started.
    ///
    /// Such a pod counts as using at least its request at the older pods' load factor, or each cold
    /// pod would make room for another.
    fn expected_of_young_pods(&self, assumptions: &Assumptions) -> f64 {
        // A pod with no request adds nothing to Q, and a reserved one already counts in full.
        let is_young = |usage: &&PodUsage| {
            self.snapshot.is_young(&usage.pod)
                && self.request_of(usage) > 0.0
                && !usage.pod.reserved
        };
        let young_pods = || self.pods.iter().copied().filter(is_young);

        let young_use: f64 = young_pods().map(|usage| self.use_of(usage)).sum();
        let young_requests: f64 = young_pods().map(|usage| self.request_of(usage)).sum();
        let older_load_factor =
            assumptions.load_factor(self.usage() - young_use, self.requests - young_requests);

        young_pods()
            .map(|usage| (self.request_of(usage) * older_load_factor - self.use_of(usage)).max(0.0))
            .sum()
    }

    fn request_of(&self, usage: &PodUsage) -> f64 {
        usage.pod.requests.get(self.resource)
    }

    /// A pod with no reading is never subtracted from the total, which errs toward a lower ratio.
    fn use_of(&self, usage: &PodUsage) -> f64 {
        usage.get(self.resource).unwrap_or(0.0)
    }
}
