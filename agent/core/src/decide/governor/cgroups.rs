//! What the Governor knows of the node's cgroups, and of who governs them.

use super::{driver::Driver, policy_tracker::PolicyTracker};
use crate::decide::{
    cpu::machine::MachineProfile,
    input::LeftoverThrottling,
    reason::{Event, EventReason, EventSubject},
};

/// The state of the cgroups, as the driver last reported it.
#[derive(Default)]
pub(super) struct CgroupState {
    pub(super) machine: MachineProfile,
    /// The cgroups have been removed, and there are no new ones yet.
    pub(super) are_missing: bool,
    /// The cgroups hold a quota or an idle class of Plimsoll's.
    pub(super) in_force: bool,
    pub(super) leftover: Option<LeftoverThrottling>,
}

impl CgroupState {
    /// Takes the lock on the cgroups if the policy needs it, and updates the effective policy with
    /// what that shows.
    pub(super) fn reconcile_lock(&mut self, policy: &mut PolicyTracker, driver: &mut dyn Driver) {
        let Some(lock) = driver.reconcile_lock(policy.effective().wants_lock) else {
            return;
        };

        if self.machine.idles_root != lock.can_idle_root {
            self.machine.idles_root = lock.can_idle_root;
            policy.refresh(self.machine, driver);
        }

        // Beside another agent, what the cgroup holds is that one's, and no cause for a warning.
        if let Some(leftover) = lock.leftover
            && self.leftover.is_none()
            && policy.effective().other_agent.is_none()
        {
            let message = format!("{leftover}; `plimsoll release` lifts it");
            let event = Event::new(EventReason::Degraded, message);
            driver.emit(event, EventSubject::Node);
        }
        self.leftover = lock.leftover;

        policy.set_lock_held_by_other(lock.held_by_other, self.machine, driver);
    }
}
