//! The target of the best-effort quota: the CPU that is left for best-effort pods at this moment.
//!
//! ```text
//! budget = real allocatable × threshold − use of online (Guaranteed and Burstable) pods − steal
//! ```
//!
//! The target is the lesser of that budget and the latency guard's cap, and never under the floor.
//! A policy with no threshold has no fixed budget, so only the guard can limit its pods.
//!
//! The arithmetic is done on [`Expression`]s and gives a [`Derivation`]: a number together with the
//! steps that `plimsoll explain` prints. `less` subtracts a term, and leaves it out if it is zero.

use crate::{
    decide::reason::{Derivation, Expression},
    model::{Amount, Millicores, Resource},
    policy::Throttling,
};

/// The kernel holds no smaller quota.
const KERNEL_MIN_QUOTA: Millicores = Millicores(10);
/// Unless the policy sets a floor, that is this share of the node.
const DEFAULT_FLOOR_SHARE: f64 = 0.05;
const MIN_DEFAULT_FLOOR: Millicores = Millicores(100);

/// The amounts from which the target is derived.
pub(super) struct TargetInputs {
    /// The node's allocatable CPU before amplification.
    pub(super) real: Millicores,
    /// The online pods' use.
    pub(super) online: Millicores,
    /// The CPU that the hypervisor takes, and that `online` does not include.
    pub(super) stolen: Millicores,
    /// The latency guard's cap, which it sets while online pods wait too long for a CPU.
    pub(super) guard_cap: Option<Millicores>,
    pub(super) floor: Millicores,
}

impl TargetInputs {
    /// Returns the target, or `None` if nothing limits best-effort pods.
    pub(super) fn target(&self, rule: &Throttling) -> Option<Derivation> {
        const GUARD_STEP: &str = "latency guard";

        let budget = self.budget(rule);
        let Some(guard_cap) = self.guard_cap else {
            return budget;
        };

        let cap = guard_cap.max(self.floor).as_f64();
        Some(match budget {
            Some(budget) => budget.at_most(GUARD_STEP, cap),
            None => Derivation::new(Resource::Cpu, GUARD_STEP, cap.into()),
        })
    }

    fn budget(&self, rule: &Throttling) -> Option<Derivation> {
        let threshold = rule.threshold?;

        let for_all_pods = cpu(self.real, "") * Expression::Share(threshold);
        let unused = for_all_pods - cpu(self.online, "online");
        let budget = unused.less(cpu(self.stolen, "stolen"));

        let derivation = Derivation::new(Resource::Cpu, "budget", budget);
        Some(derivation.at_least("floor", self.floor.as_f64()))
    }
}

/// Returns the quota that a node ends up with if online use stays at `online`, with no steal and no
/// cap from the latency guard. It is `None` where the policy has no fixed budget.
pub(crate) fn steady_quota(
    real: Millicores,
    online: Millicores,
    rule: &Throttling,
) -> Option<Derivation> {
    let inputs = TargetInputs {
        real,
        online,
        stolen: Millicores(0),
        guard_cap: None,
        floor: policy_floor(real, rule),
    };
    inputs.target(rule)
}

/// Returns the smallest quota that the policy allows.
pub(super) fn policy_floor(real: Millicores, rule: &Throttling) -> Millicores {
    let default = real.scale(DEFAULT_FLOOR_SHARE).max(MIN_DEFAULT_FLOOR);
    rule.floor.unwrap_or(default).max(KERNEL_MIN_QUOTA)
}

fn cpu(amount: Millicores, label: &'static str) -> Expression {
    Expression::labelled(Resource::Cpu, amount.as_f64(), label)
}
