//! The agent's watches of the API server, which deliver each change a little late.

use std::sync::Arc;

use plimsoll_core::{
    decide::{AgentMode, ClusterView, ResolvedRules},
    model::Moment,
};

use crate::{
    environment::Environment,
    plan::{BrokenPolicies, PolicyPlan},
};

/// All of one agent's watches. One view at most is on its way.
#[derive(Default)]
pub(super) struct SimWatch {
    /// The cluster's `watch_version` in the latest view that was sent.
    sent_version: u64,
    in_flight: Option<ViewDelivery>,
    cached_rules: Option<CachedRules>,
}

/// A view on its way to the agent.
pub(super) struct ViewDelivery {
    arrives_at: Moment,
    pub view: Arc<ClusterView>,
    /// The plan for which the view's rules stand.
    pub plan: PolicyPlan,
}

/// The rules that were resolved for one state of the policy objects.
struct CachedRules {
    plan: PolicyPlan,
    broken: BrokenPolicies,
    rules: ResolvedRules,
}

impl SimWatch {
    pub(super) fn next_arrival(&self) -> Option<Moment> {
        self.in_flight.as_ref().map(|delivery| delivery.arrives_at)
    }

    pub(super) fn take_arrived(&mut self, now: Moment) -> Option<ViewDelivery> {
        self.in_flight
            .take_if(|delivery| delivery.arrives_at <= now)
    }

    /// Sends a new view on its way, if anything has changed and the API server is up.
    pub(super) fn send_changes(&mut self, mode: AgentMode, env: &mut Environment) {
        let has_changed = self.sent_version != env.cluster.watch_version;
        if !has_changed || self.in_flight.is_some() || env.cluster.is_down(env.time.now) {
            return;
        }

        // The controller applies no policy to the node of a dead agent.
        let (rules, plan) = if mode == AgentMode::Agentless {
            (
                ResolvedRules::default(),
                env.cluster.plan.without_policies(),
            )
        } else {
            (self.current_rules(env), env.cluster.plan)
        };

        let view = ClusterView {
            has_eviction_budget: env.budget.is_some(),
            ..env.cluster.view(&env.kernel, rules)
        };

        self.sent_version = env.cluster.watch_version;
        self.in_flight = Some(ViewDelivery {
            arrives_at: env.time.random_moment_in(0.01..=0.8),
            view: Arc::new(view),
            plan,
        });
    }

    fn current_rules(&mut self, env: &Environment) -> ResolvedRules {
        let cluster = &env.cluster;
        self.cached_rules
            .take_if(|cached| cached.plan != cluster.plan || cached.broken != cluster.broken);

        let cached = self.cached_rules.get_or_insert_with(|| CachedRules {
            plan: cluster.plan,
            broken: cluster.broken.clone(),
            rules: cluster.resolve_rules(&env.time),
        });
        cached.rules.clone()
    }
}
