//! Keeps the effective policy up to date with the view of the cluster and the state of the node.

use std::sync::Arc;

use super::{
    driver::Driver, effective_policy::EffectivePolicy, guards::KeptGuards, mode::AgentMode,
};
use crate::{
    decide::{
        cpu::machine::MachineProfile,
        input::{ClusterView, PodList},
        reason::{Event, EventReason, EventSubject},
    },
    policy::NodePolicy,
};

/// The present view of the cluster, and the policy that follows from it.
pub(super) struct PolicyTracker {
    mode: AgentMode,
    view: Option<Arc<ClusterView>>,
    /// A view that has arrived since the last turn.
    next_view: Option<Arc<ClusterView>>,
    effective: EffectivePolicy,
    guards: KeptGuards,
}

impl PolicyTracker {
    /// Starts with no view. `saved_policy` is the policy that was in force before a restart.
    pub(super) fn resuming(mode: AgentMode, saved_policy: &NodePolicy) -> Self {
        Self {
            mode,
            view: None,
            next_view: None,
            effective: EffectivePolicy::default(),
            guards: KeptGuards::resuming(saved_policy),
        }
    }

    pub(super) fn view(&self) -> Option<&ClusterView> {
        self.view.as_deref()
    }

    /// Returns the policy in force, which has no rules until the first view.
    pub(super) fn effective(&self) -> &EffectivePolicy {
        &self.effective
    }

    pub(super) fn node_is_released(&self) -> bool {
        self.view().is_some_and(|view| view.node.is_released())
    }

    pub(super) fn set_next_view(&mut self, view: Arc<ClusterView>) {
        self.next_view = Some(view);
    }

    /// Switches to the view that has arrived since the last turn. Returns whether there was one.
    pub(super) fn accept_next_view(
        &mut self,
        machine: MachineProfile,
        driver: &mut dyn Driver,
    ) -> bool {
        let Some(view) = self.next_view.take() else {
            return false;
        };
        self.view = Some(view);
        self.refresh(machine, driver);
        true
    }

    /// Resolves the policy again, after a change of the view or of the machine.
    pub(super) fn refresh(&mut self, machine: MachineProfile, driver: &mut dyn Driver) {
        self.resolve(self.effective.lock_held_by_other, machine, driver);
    }

    pub(super) fn set_lock_held_by_other(
        &mut self,
        lock_held_by_other: bool,
        machine: MachineProfile,
        driver: &mut dyn Driver,
    ) {
        if lock_held_by_other != self.effective.lock_held_by_other {
            self.resolve(lock_held_by_other, machine, driver);
        }
    }

    fn resolve(
        &mut self,
        lock_held_by_other: bool,
        machine: MachineProfile,
        driver: &mut dyn Driver,
    ) {
        let Some(view) = &mut self.view else {
            return;
        };

        let mut policy = EffectivePolicy::new(self.mode, view, lock_held_by_other, machine);
        policy.add_guards(self.mode, view, &mut self.guards, driver.clock().now);
        mark_reserved_pods(view, &policy.rules);

        for event in events_for_change(&self.effective, &policy) {
            driver.emit(event, EventSubject::Node);
        }
        self.effective = policy;
    }
}

/// Marks the pods that `rules` reserve. The view is copied only if a mark changes.
fn mark_reserved_pods(view: &mut Arc<ClusterView>, rules: &NodePolicy) {
    let mut pods = view.pods.watched().iter();
    if pods.all(|pod| pod.reserved == rules.reserves(pod)) {
        return;
    }

    if let PodList::Watched(pods) = &mut Arc::make_mut(view).pods {
        for pod in pods {
            rules.mark_if_reserved(pod);
        }
    }
}

/// Explains each way in which the agent has begun to depart from the policies as written.
fn events_for_change(before: &EffectivePolicy, after: &EffectivePolicy) -> Vec<Event> {
    let mut events = Vec::new();

    if after.is_draining && !before.is_draining {
        let message = "no policy amplifies the node any more; its taint and eviction rules stay \
                       active until its pods' requests fit its real size";
        events.push(Event::new(EventReason::Policy, message.into()));
    }

    if after.omits_default_budget && !before.omits_default_budget {
        let message = "best-effort pods get no fixed CPU budget: online pods cannot preempt them \
                       on this node, so a quota would make online pods wait longer; run \
                       `plimsoll doctor` for the cause, or set cpu.fixedBudget=true to force one";
        events.push(Event::new(EventReason::Throttle, message.into()));
    }

    if let Some(name) = &after.other_agent
        && before.other_agent.is_none()
    {
        let message =
            format!("{name} also governs this node, so Plimsoll only observes; remove one of them");
        events.push(Event::new(EventReason::Degraded, message));
    }

    events
}
