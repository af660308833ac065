//! One node of the fleet: its Governor, and readings that are never lost.

use std::{sync::Arc, time::Duration};

use super::driver::{FleetDriver, FleetRequests};
use plimsoll_core::{
    decide::{
        AgentMode, Clock, ClusterView, EvictionOrder, EvictionOutcome, Governor, Grant, PodList,
        ResolvedRules,
    },
    model::{Bytes, Millicores, Node, NodeSize, PerResource, Pod, Resources, Share},
    policy::{Balance, NodePolicy, Source, Sourced, Watermarks},
};

pub(super) struct Member {
    pub governor: Governor,
    /// What the API server holds.
    pub node: Node,
    /// Each with its index among the fleet's pods.
    pub pods: Vec<(usize, Arc<Pod>)>,
    /// The node or its pods have changed since the Governor saw them.
    pub changed: bool,
    rules: ResolvedRules,
    runtime: Duration,
}

fn governed<T>(rule: T) -> Sourced<T> {
    Sourced {
        source: Source::Flag("fleet".into()),
        observe: false,
        rule,
    }
}

impl Member {
    pub(super) fn new(name: String, cores: u64, clock: Clock, balance: Option<Balance>) -> Self {
        let allocatable = Resources {
            cpu: Millicores(1000 * cores),
            memory: Bytes(1 << 40),
        };
        let real = NodeSize {
            capacity: allocatable,
            allocatable,
        };
        // They let every pod be evicted, and are too high to evict one themselves.
        let never = PerResource::from_fn(|_| Share(f64::MAX));
        let watermarks = Some(governed(Watermarks {
            high: never,
            low: never,
        }));
        let policy = NodePolicy {
            watermarks,
            balance: balance.map(governed),
            ..NodePolicy::default()
        };
        Self {
            governor: Governor::new(
                AgentMode::Live,
                clock,
                Default::default(),
                Default::default(),
            ),
            node: Node {
                name,
                real,
                status: real,
                ..Node::default()
            },
            pods: Vec::new(),
            changed: true,
            rules: ResolvedRules {
                policy,

                ..ResolvedRules::default()
            },
            runtime: Duration::ZERO,
        }
    }

    pub(super) fn requested(&self) -> Millicores {
        self.pods.iter().map(|each| each.1.requests.cpu).sum()
    }

    pub(super) fn load(&self, used: &[Millicores]) -> Millicores {
        self.pods.iter().map(|each| used[each.0]).sum()
    }

    /// One turn, after `elapsed` of each pod's `used`. Gives the eviction that it orders.
    pub(super) fn turn(
        &mut self,
        (clock, elapsed): (Clock, Duration),
        used: &[Millicores],
        mut reserve: impl FnMut(&str, &EvictionOrder) -> Grant,
    ) -> Option<EvictionOrder> {
        self.runtime += elapsed.mul_f64(self.load(used).cores());
        if std::mem::take(&mut self.changed) {
            let pods = PodList::Watched(self.pods.iter().map(|each| each.1.clone()).collect());
            let (node, rules) = (self.node.clone(), self.rules.clone());
            let view = ClusterView {
                node,
                pods,
                rules,
                has_eviction_budget: true,
                ..ClusterView::default()
            };
            self.governor.set_view(view.into());
        }

        let mut driver = FleetDriver {
            clock,
            runtime: self.runtime,
            pods: &self.pods,
            used,
            requests: FleetRequests::default(),
        };
        self.governor.run_turn(&mut driver);
        let requests = std::mem::take(&mut driver.requests);

        // The API server and the budget answer at once.
        if let Some(order) = &requests.reservation {
            let grant = reserve(&self.node.name, order);
            self.governor.on_grant(grant, &mut driver);
        }
        if let Some(order) = &requests.eviction {
            self.governor
                .on_eviction_outcome(order.cause, EvictionOutcome::Evicted, clock);
        }
        if let Some(taints) = requests.taints
            && taints != self.node.taints
        {
            self.node.taints = taints;
            self.changed = true;
        }
        requests.eviction
    }
}
