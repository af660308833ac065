//! Computes where a node's size and quota come to rest, without running a Governor through time.
//!
//! `plimsoll explain -f`, `replay` and `assess` use it. The formulas are the agent's own, but all
//! smoothing and waiting is skipped.

use super::status::Explanations;
use crate::{
    decide::{
        cpu::target::steady_quota,
        input::Snapshot,
        reason::{Derivation, Derivations},
        size::{
            breakdown::{ExplainedRatios, SizeBreakdown},
            predict::Predictions,
        },
    },
    model::{Amount, Bytes, Millicores, PerResource, Resources},
    policy::NodePolicy,
};

/// The size and the quota that a node ends up with if its pods and their use stay as they are.
pub struct SteadyState {
    pub breakdown: SizeBreakdown,
    pub allocatable: Resources,
    /// The online use behind the quota, exclusive cores included.
    pub online_cpu: Option<Millicores>,
    size_derivations: Derivations,
    quota_derivation: Option<Derivation>,
}

impl SteadyState {
    /// Computes the steady state with no prediction from history. The snapshot's use must be that
    /// of the online pods without exclusive cores.
    pub fn of(snapshot: &Snapshot, policy: &NodePolicy) -> Self {
        Self::with_predictions(snapshot, policy, Predictions::default())
    }

    pub(super) fn with_predictions(
        snapshot: &Snapshot,
        policy: &NodePolicy,
        predictions: Predictions,
    ) -> Self {
        let node = &snapshot.node;
        let mut size_derivations = Derivations::default();

        let mut breakdown = SizeBreakdown::unamplified(node.real);
        if let Some(amplification) = &policy.amplification {
            let load = snapshot.usage.online();
            let swapped = Bytes(0);
            let ratios =
                ExplainedRatios::compute(snapshot, load, swapped, predictions, &amplification.rule);
            size_derivations.add("ratio", ratios.derivations);
            breakdown = ratios.breakdown;
        }

        // Allocatable is not cut below the pods' requests, or kubelet could not restart.
        let requests = snapshot.requests() + snapshot.nominated;
        let restart_floor = requests.min(node.published().allocatable);
        let goal = PerResource::from_fn(|resource| breakdown.goal(resource, restart_floor));
        let allocatable = Resources::from_fn(|resource| goal[resource].value);
        size_derivations.add("allocatable", goal);

        // Not knowing must not add load, so exclusive cores count as busy.
        let shared_cpu = snapshot.usage.online_cpu;
        let online_cpu = shared_cpu.map(|shared| shared + snapshot.exclusive().cpu);
        let quota_derivation = match (&policy.throttling, online_cpu) {
            (Some(throttling), Some(online_cpu)) => {
                steady_quota(node.real.allocatable.cpu, online_cpu, &throttling.rule)
            }
            _ => None,
        };

        Self {
            breakdown,
            allocatable,
            online_cpu,
            size_derivations,
            quota_derivation,
        }
    }

    /// Returns the best-effort quota, if the policy has a fixed budget.
    pub fn quota(&self) -> Option<Millicores> {
        let derivation = self.quota_derivation.as_ref()?;
        Some(Millicores::from_f64(derivation.value))
    }

    pub fn explanations(&self) -> Explanations {
        Explanations {
            size: self.size_derivations.lines(),
            quota: self.quota_derivation.as_ref().map(ToString::to_string),
            batch: Vec::new(),
        }
    }
}
