//! The agent of one node of the fleet: its Governor, and its Node as the API server holds it.

use std::{mem, sync::Arc, time::Duration};

use plimsoll_core::{
    decide::{
        AgentMode, Clock, ClusterView, EvictionOrder, EvictionOutcome, Governor, Grant, History,
        PodList, ResolvedRules, SavedState,
    },
    model::{Millicores, Node, NodeSize, PerResource, Pod, Share},
    policy::{Balance, NodePolicy, Source, Sourced, Watermarks},
};

use super::driver::{FleetDriver, FleetRequests};

/// What happened on a node since its agent's last turn.
pub(super) struct TurnInput<'a> {
    pub(super) clock: Clock,
    pub(super) elapsed: Duration,
    /// The node's pods, each with its index in `used`.
    pub(super) pods: &'a [(usize, Arc<Pod>)],
    /// The present use of every pod in the fleet.
    pub(super) used: &'a [Millicores],
}

pub(super) struct FleetAgent {
    pub(super) governor: Governor,
    pub(super) node: Node,
    /// The Node or its pods have changed since the Governor saw them.
    pub(super) view_is_stale: bool,
    rules: ResolvedRules,
    /// The cumulative runtime of the node's pods.
    runtime: Duration,
}

impl FleetAgent {
    pub(super) fn new(
        name: String,
        real: NodeSize,
        clock: Clock,
        balance: Option<&Balance>,
    ) -> Self {
        // A pod may move only if some rule could evict it. These watermarks allow that for every pod,
        // and are too high to evict one themselves.
        let never = PerResource::from_fn(|_| Share(f64::MAX));
        let watermarks = Watermarks {
            high: never,
            low: never,
        };
        let policy = NodePolicy {
            watermarks: Some(enforced(watermarks)),
            balance: balance.cloned().map(enforced),
            ..NodePolicy::default()
        };

        let saved = SavedState::default();
        Self {
            governor: Governor::new(AgentMode::Live, clock, saved, History::default()),
            node: Node {
                name,
                real,
                status: real,
                ..Node::default()
            },
            view_is_stale: true,
            rules: ResolvedRules {
                policy,
                ..ResolvedRules::default()
            },
            runtime: Duration::ZERO,
        }
    }

    /// Runs one turn, and returns the eviction that it orders. `reserve` is the eviction budget.
    pub(super) fn run_turn(
        &mut self,
        input: &TurnInput,
        reserve: impl FnOnce(&EvictionOrder) -> Grant,
    ) -> Option<EvictionOrder> {
        let load: Millicores = input.pods.iter().map(|(index, _)| input.used[*index]).sum();
        self.runtime += input.elapsed.mul_f64(load.cores());
        if mem::take(&mut self.view_is_stale) {
            self.governor.set_view(self.view(input).into());
        }

        let mut driver = FleetDriver {
            clock: input.clock,
            runtime: self.runtime,
            pods: input.pods,
            used: input.used,
            requests: FleetRequests::default(),
        };
        self.governor.run_turn(&mut driver);
        let requests = mem::take(&mut driver.requests);

        // The API server and the budget answer at once.
        if let Some(order) = &requests.reservation {
            self.governor.on_grant(reserve(order), &mut driver);
        }
        if let Some(order) = &requests.eviction {
            let outcome = EvictionOutcome::Evicted;
            self.governor
                .on_eviction_outcome(order.cause, outcome, input.clock);
        }
        if let Some(taints) = requests.taints
            && taints != self.node.taints
        {
            self.node.taints = taints;
            self.view_is_stale = true;
        }
        requests.eviction
    }

    fn view(&self, input: &TurnInput) -> ClusterView {
        let pods = input.pods.iter().map(|(_, pod)| pod.clone());
        ClusterView {
            node: self.node.clone(),
            pods: PodList::Watched(pods.collect()),
            rules: self.rules.clone(),
            has_eviction_budget: true,
            ..ClusterView::default()
        }
    }
}

fn enforced<T>(rule: T) -> Sourced<T> {
    Sourced {
        source: Source::Flag("fleet".into()),
        observe: false,
        rule,
    }
}
