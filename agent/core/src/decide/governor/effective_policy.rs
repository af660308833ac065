//! The policy that the agent really follows.
//!
//! The cluster's policies say what the operator wants. The agent's mode, a release of the node,
//! other agents and the limits of the machine can each take away from that, and an overcommitted
//! node gets guards that no policy asked for.

use std::time::Duration;

use super::{
    driver::PodClass,
    guards::{self, KeptGuards, Overcommit},
    mode::AgentMode,
};
use crate::{
    decide::{
        cpu::machine::{LongSliceSupport, MachineProfile},
        input::{ClusterView, Permissions, PodList},
    },
    model::{Moment, PerResource, Pod, Qos},
    policy::{DEFAULT_DELAY_TARGET, NodePolicy, PodProtection, Sourced, enforced_rule},
};

/// The rules that apply to the node now, and what the agent may do about them.
#[derive(Default)]
pub(super) struct EffectivePolicy {
    /// The view's rules. They only observe where the agent may not act.
    pub(super) rules: NodePolicy,
    pub(super) permissions: Permissions,
    /// The name of whatever else amplifies or throttles the node.
    pub(super) other_agent: Option<String>,
    /// The agent has something to enforce or to undo, and so needs the lock on the cgroups.
    pub(super) wants_lock: bool,
    /// Another Plimsoll agent governs the cgroups, and with them the Node and the state folder.
    pub(super) lock_held_by_other: bool,
    /// No policy amplifies the node any more, but its pods do not fit its real size yet.
    pub(super) is_draining: bool,
    /// Some of `rules` have ended, and stay only because the node is draining.
    pub(super) keeps_ended_rules: bool,
    /// The fixed CPU budget that applies by default is left out on this node.
    pub(super) omits_default_budget: bool,
    /// How to treat best-effort pods, or `None` while the node's pods are unknown.
    pub(super) pod_class: Option<PodClass>,
}

impl EffectivePolicy {
    /// Resolves everything but the guards, which [`Self::add_guards`] adds.
    pub(super) fn new(
        mode: AgentMode,
        view: &ClusterView,
        lock_held_by_other: bool,
        machine: MachineProfile,
    ) -> Self {
        if mode == AgentMode::Agentless {
            return Self::agentless(view);
        }

        let requested = &view.rules.policy;
        let is_released = view.node.is_released();
        let is_dry_run = mode == AgentMode::DryRun;

        let mut other_agent = other_project(view);
        let enforces_something = requested.enforces_any_resource_rule()
            || enforced_rule(&requested.protection).is_some();
        let wants_lock =
            other_agent.is_none() && (is_released || (enforces_something && !is_dry_run));
        if other_agent.is_none() && lock_held_by_other {
            other_agent = Some("another Plimsoll agent".into());
        }

        // A release is carried out even in a dry run.
        let read_only = (is_dry_run && !is_released) || other_agent.is_some();
        let rules = if is_released {
            NodePolicy::default()
        } else if read_only {
            requested.to_observing()
        } else {
            requested.clone()
        };

        let mut policy = Self {
            rules,
            permissions: Permissions {
                read_only,
                size_is_contested: lock_held_by_other || view.node.original_was_overwritten(),
                owns_all_taints: is_released && !read_only,
            },
            other_agent,
            wants_lock,
            lock_held_by_other,
            ..Self::default()
        };
        policy.adapt_throttling(&view.pods, machine);
        policy
    }

    /// Returns the policy of a stand-in for the node's agent, which only undoes what that did.
    fn agentless(view: &ClusterView) -> Self {
        Self {
            permissions: Permissions {
                read_only: false,
                size_is_contested: view.node.original_was_overwritten(),
                owns_all_taints: other_agents_pod(view).is_none(),
            },
            ..Self::default()
        }
    }

    /// Fits the quota, the idle class and the long slice to what the machine and its pods allow.
    fn adapt_throttling(&mut self, pods: &PodList, machine: MachineProfile) {
        let mut class = PodClass {
            idle_root: false,
            idle_pods: false,
            long_slice: false,
            batch: enforced_rule(&self.rules.batch).is_some(),
        };

        if let Some(Sourced { rule, observe, .. }) = &mut self.rules.throttling {
            let has_slice = rule.long_slice && machine.long_slice == LongSliceSupport::Supported;
            let has_best_effort_system_pod = pods
                .watched()
                .iter()
                .any(|pod| pod.qos == Qos::BestEffort && pod.is_cluster_critical());
            let root_can_idle = machine.idles_root && !has_best_effort_system_pod;

            // A binding quota lengthens the online pods' tail latency unless they preempt
            // best-effort work. So a budget that nobody asked for is left out where they cannot.
            let online_pods_preempt = has_slice || (root_can_idle && machine.preempts_idle_root);
            if rule.budget_is_default && !online_pods_preempt {
                rule.threshold = None;
                self.omits_default_budget = true;
            }

            // An idle cgroup draws waking tasks to its CPUs, which harms them unless they preempt
            // it. So there the class too must be asked for.
            let idle_root_is_safe = has_slice || machine.preempts_idle_root;
            if !*observe {
                class.idle_root = rule.idle_class
                    && !has_best_effort_system_pod
                    && (idle_root_is_safe || rule.idle_class_is_explicit);
                class.idle_pods = rule.idle_class_is_explicit;
                class.long_slice = has_slice;
            }
        }

        if *pods != PodList::Unknown {
            self.pod_class = Some(class);
        }
    }

    /// Gives an overcommitted node the guards that its policy lacks, or has lost.
    pub(super) fn add_guards(
        &mut self,
        mode: AgentMode,
        view: &ClusterView,
        kept: &mut KeptGuards,
        now: Moment,
    ) {
        // A stand-in has no readings, and two agents would fight over the pressure taints.
        if mode == AgentMode::Agentless || self.other_agent.is_some() {
            self.rules.set_default_guards(PerResource::default());
            return;
        }

        let overcommit = Overcommit::of(view, &self.rules);
        if view.node.is_released() && mode != AgentMode::DryRun {
            // A release empties the state folder, so after a restart only the cluster's policies
            // can tell which guards the node had.
            kept.apply(&mut view.rules.policy.clone(), overcommit, now);
        }

        let rules_before = self.rules.clone();
        kept.apply(&mut self.rules, overcommit, now);
        self.keeps_ended_rules = self.rules != rules_before;

        let amplified = self.rules.amplified_resources();
        let overfull = guards::overfull(view);
        self.is_draining = overfull.any() && !amplified.any();

        let overcommitted =
            PerResource::from_fn(|resource| amplified[resource] || overfull[resource]);
        self.rules.set_default_guards(overcommitted);
    }

    /// Returns the length above which a wait for a CPU counts as long. That is the latency guard's
    /// target, also where throttling is only observed.
    pub(super) fn long_wait(&self) -> Duration {
        let throttling = self.rules.throttling.as_ref();
        let target = throttling.and_then(|throttling| throttling.rule.delay_target);
        target.unwrap_or(DEFAULT_DELAY_TARGET)
    }

    /// Returns the per-pod feature that `select` picks, if it is on.
    pub(super) fn pod_rule<R>(
        &self,
        select: impl Fn(&PodProtection) -> Option<R>,
    ) -> Option<Sourced<R>> {
        let protection = self.rules.protection.as_ref()?;
        let rule = select(&protection.rule)?;
        Some(protection.with_rule(rule))
    }
}

/// Names the part of another project that governs the node, if there is a sign of one.
fn other_project(view: &ClusterView) -> Option<String> {
    if let Some(pod) = other_agents_pod(view) {
        Some(pod.full_name())
    } else if view.node.original_was_overwritten() {
        Some("another project's webhook".into())
    } else {
        None
    }
}

fn other_agents_pod(view: &ClusterView) -> Option<&Pod> {
    let pod = view.pods.watched().iter().find(|pod| pod.is_other_agent)?;
    Some(pod)
}
