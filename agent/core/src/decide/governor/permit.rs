//! Whether the agent may act, and by what policy.

use super::{
    guards::{self, KeptGuards, Overcommit},
    messages::PodClass,
};
use crate::{
    decide::{
        cpu::machine::Machine,
        input::{Permissions, PodList, View},
    },
    model::{Moment, PerResource, Qos},
    policy::{NodePolicy, PodProtection, Sourced, enforced_rule},
};

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Mode {
    #[default]
    Live,
    /// It taints, and only reports whom it would evict.
    NoEvictions,
    DryRun,
    /// It stands in for a node's agent, with no policy and no readings.
    Agentless,
}

#[derive(Default)]
pub(super) struct Permit {
    /// The view's policy, turned to observing where the agent may not act.
    pub policy: NodePolicy,

    /// What else amplifies or throttles the node.
    pub other_agent: Option<String>,
    /// Another Plimsoll agent governs the cgroups, and with them the Node and the state folder.
    pub displaced: bool,
    pub permissions: Permissions,
    /// No policy amplifies the node, whose pods do not fit its real size yet.
    pub is_draining: bool,
    /// The policy has rules that have ended, and stay only because the node is draining.
    pub keeps_ended_rules: bool,
    /// Whether it would take charge of the cgroups.
    pub claims: bool,
    /// The default budget is left out on this node.
    pub drops_budget: bool,
    /// The idle class on pods draws waking online tasks to CPUs where they may not preempt. So if
    /// nobody asked for it, it only serves to leave a tight quota to the system's pods.
    pub idles_only_under_quota: bool,
    /// Absent while the pods are unknown.
    pub class: Option<PodClass>,
}

impl Permit {
    pub(crate) fn new(mode: Mode, view: &View, displaced: bool, machine: Machine) -> Self {
        let (pods, released) = (view.pods.watched(), view.node.is_released());
        let foreign = pods
            .iter()
            .find(|pod| pod.is_other_agent)
            .map(|pod| pod.full_name());
        if mode == Mode::Agentless {
            return Self {
                permissions: Permissions {
                    hands_off: false,
                    size_is_contested: view.node.original_was_overwritten(),
                    owns_all_taints: foreign.is_none(),
                },
                ..Self::default()
            };
        }
        let foreign = foreign.or(view
            .node
            .original_was_overwritten()
            .then(|| "another project's webhook".into()));
        let acts = view.rules.policy.enforces_any_resource_rule()
            || enforced_rule(&view.rules.policy.protection).is_some();
        let claims = foreign.is_none() && (released || (mode != Mode::DryRun && acts));
        let other_agent = foreign.or(displaced.then(|| "another Plimsoll agent".into()));
        let hands_off = (mode == Mode::DryRun && !released) || other_agent.is_some();
        let mut policy = match (released, hands_off) {
            (true, _) => NodePolicy::default(),
            (_, true) => view.rules.policy.to_observing(),
            _ => view.rules.policy.clone(),
        };
        let throttling = policy.throttling.as_ref();
        let defaulted = throttling
            .map(|throttling| throttling.rule.defaulted)
            .unwrap_or_default();
        let root_allowed = !pods
            .iter()
            .any(|pod| pod.qos == Qos::BestEffort && pod.is_cluster_critical());
        // A binding quota lengthens the online tail unless the root is idle.
        let harms = defaulted.budget && !(machine.idles_root && root_allowed);
        let rule = policy
            .throttling
            .as_mut()
            .map(|it| &mut it.rule)
            .filter(|it| harms && it.idle_class);
        let drops_budget = rule.and_then(|it| it.threshold.take()).is_some();
        let class = (view.pods != PodList::Unknown).then(|| PodClass {
            idle: enforced_rule(&policy.throttling).is_some_and(|rule| rule.idle_class),
            root_allowed,
            batch: enforced_rule(&policy.batch).is_some(),
        });
        let permissions = Permissions {
            hands_off,
            size_is_contested: displaced || view.node.original_was_overwritten(),
            owns_all_taints: released && !hands_off,
        };
        Self {
            policy,
            other_agent,
            displaced,
            permissions,
            claims,
            drops_budget,
            idles_only_under_quota: drops_budget && defaulted.idle_class,
            class,
            ..Self::default()
        }
    }

    /// Gives an overcommitted node the guards that its policy lacks, or has lost.
    pub(crate) fn add_guards(
        &mut self,
        mode: Mode,
        view: &View,
        kept: &mut KeptGuards,
        now: Moment,
    ) {
        // These have no readings, or would fight over the pressure taints.
        if mode == Mode::Agentless || self.other_agent.is_some() {
            self.policy.set_default_guards(PerResource::default());
            return;
        }

        let overcommit = Overcommit::of(view, &self.policy);
        if view.node.is_released() && mode != Mode::DryRun {
            // A release empties the state folder, so after a restart only the policies can tell.
            kept.apply(&mut view.rules.policy.clone(), overcommit, now);
        }
        let before = self.policy.clone();
        kept.apply(&mut self.policy, overcommit, now);
        self.keeps_ended_rules = self.policy != before;

        let amplified = self.policy.amplified_resources();
        let overfull = guards::overfull(view);
        self.is_draining = overfull.any() && !amplified.any();
        let overcommitted = PerResource::from_fn(|each| amplified[each] || overfull[each]);
        self.policy.set_default_guards(overcommitted);
    }

    /// One of the rules for single pods, if it is on.
    pub(crate) fn protects<R>(
        &self,
        rule: impl Fn(&PodProtection) -> Option<R>,
    ) -> Option<Sourced<R>> {
        let whole = self.policy.protection.as_ref()?;
        rule(&whole.rule).map(|rule| whole.with_rule(rule))
    }
}
