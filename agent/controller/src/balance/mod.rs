//! Rebalancing, which moves a pod from a node that stays above its load threshold to a cooler one.
//!
//! On each pass the controller asks some agents for their node's load, picks a pod and a target
//! node that would admit the pod's replacement, and writes a *move request* in an annotation of the
//! overloaded Node. That node's agent evicts the pod, within the eviction budget, so the controller
//! needs no right to evict. The scheduler then places the replacement.

mod load_poller;
mod namespace;
mod obstacle;
mod placement;
mod search;
#[cfg(test)]
mod tests;
mod volumes;

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use anyhow::Result;
use jiff::Timestamp;
use k8s_openapi::api::core::v1 as api;
use kube::{Api, Client};
use serde_json::{Value, json};
use tokio::{sync::watch, time::sleep};
use tracing::info;

pub(crate) use self::load_poller::UnreachableNodes;
use self::{
    load_poller::LoadPoller,
    search::{NamespaceCache, SearchResult},
};
use plimsoll_cluster::{
    self as cluster, ApiFailureLog, ReflectorCache,
    write::{
        budget::{BudgetLeases, HeldSlots},
        publish_event,
    },
};
use plimsoll_core::{
    decide::{Event, EventReason, NodeLoad, NodeLoads, Rebalancer},
    model::{Moment, MoveRequest, Node, Resources, names},
    policy::Source,
};
use plimsoll_runtime::clock;

const PASS_INTERVAL: Duration = Duration::from_secs(30);
/// How often an Event repeats that a node stays overloaded, or what a dry run would have moved.
const EVENT_INTERVAL: Duration = Duration::from_hours(1);

/// The names of the nodes that each `BalancePolicy` rebalances. Pods move only within one policy.
pub(crate) type RebalancedNodes = BTreeMap<Source, Vec<String>>;

/// The controller's rebalancing task.
pub(crate) struct Rebalancing {
    client: Client,
    /// Plimsoll's own namespace, which holds the Leases of the eviction budget.
    namespace: String,
    nodes: ReflectorCache<Node>,
    rebalanced_nodes: watch::Receiver<RebalancedNodes>,
    load_poller: LoadPoller,
    rebalancer: Rebalancer,
    /// The nodes that were given a move request in the latest pass.
    requested_nodes: BTreeSet<String>,
    /// When each node last got an Event, if that was within [`EVENT_INTERVAL`].
    last_events: BTreeMap<String, Moment>,
    failure_log: ApiFailureLog,
}

impl Rebalancing {
    pub(crate) fn new(
        client: &Client,
        namespace: &str,
        nodes: ReflectorCache<Node>,
        rebalanced_nodes: watch::Receiver<RebalancedNodes>,
    ) -> Self {
        Self {
            client: client.clone(),
            namespace: namespace.into(),
            load_poller: LoadPoller::new(client, namespace, nodes.clone()),
            nodes,
            rebalanced_nodes,
            rebalancer: Rebalancer::default(),
            requested_nodes: BTreeSet::new(),
            last_events: BTreeMap::new(),
            failure_log: ApiFailureLog::default(),
        }
    }

    pub(crate) fn watch_unreachable(&self) -> watch::Receiver<UnreachableNodes> {
        self.load_poller.watch_unreachable()
    }

    /// Runs a pass at each interval, while this replica is the leader.
    pub(crate) async fn run(mut self, leading: watch::Receiver<bool>) {
        let leases = BudgetLeases::new(&self.client, &self.namespace);
        loop {
            sleep(PASS_INTERVAL).await;
            if *leading.borrow() {
                self.run_pass(&leases).await;
            }
        }
    }

    async fn run_pass(&mut self, leases: &BudgetLeases) {
        // A request stays for two passes, which is as long as an agent honours it.
        let pending_requests = std::mem::take(&mut self.requested_nodes);
        let withdrawn =
            cluster::with_timeout(self.withdraw_requests_except(&pending_requests)).await;
        self.failure_log
            .report("take back a request to move", withdrawn);

        let swept = cluster::with_timeout(leases.sweep(Timestamp::now())).await;
        let Some(budget) = self.failure_log.report("sweep the eviction budget", swept) else {
            return;
        };

        let rebalanced_nodes = self.rebalanced_nodes.borrow().clone();
        for pool in rebalanced_nodes.values() {
            self.rebalance_pool(pool, &budget, &pending_requests).await;
        }

        self.load_poller
            .finish_pass(&rebalanced_nodes.values().flatten().collect());
        self.last_events
            .retain(|_, published| clock::now().since(*published) < EVENT_INTERVAL);
    }

    async fn withdraw_requests_except(&self, pending_requests: &BTreeSet<String>) -> Result<()> {
        let mut expired = Vec::new();
        for (name, node) in self.nodes.borrow().iter().flatten() {
            if node.annotations.contains_key(names::MOVE) && !pending_requests.contains(name) {
                expired.push(name.clone());
            }
        }

        for name in expired {
            self.patch_move_annotation(&name, Value::Null).await?;
        }
        Ok(())
    }

    /// Rebalances the nodes of one policy, apart from those that have a request pending.
    async fn rebalance_pool(
        &mut self,
        pool: &[String],
        budget: &HeldSlots,
        pending_requests: &BTreeSet<String>,
    ) {
        let loads = self.load_poller.poll(pool).await;
        let mut namespaces = NamespaceCache::new();

        for (node, load) in &loads {
            if !load.move_is_due || pending_requests.contains(node) {
                continue;
            }
            let attempt = self.rebalance_node(node, &loads, budget, &mut namespaces);
            let result = cluster::with_timeout(attempt).await;
            self.failure_log.report(format!("rebalance {node}"), result);
        }
    }

    /// Requests a move from one overloaded node, or explains in an Event why none is requested.
    async fn rebalance_node(
        &mut self,
        node: &str,
        loads: &NodeLoads,
        budget: &HeldSlots,
        namespaces: &mut NamespaceCache,
    ) -> Result<()> {
        let load = &loads[node];
        let now = clock::now();

        // A dry run yields only an Event, so there is no point in searching until the next is due.
        if load.observe && self.last_events.contains_key(node) {
            return Ok(());
        }

        let has_moved = |workload: &_| budget.has_moved(workload);
        let search_result = match self.rebalancer.options(now, load, loads, has_moved) {
            Ok(options) => {
                search::find_move(&self.client, &self.nodes, namespaces, node, &options).await?
            }
            Err(reason) => SearchResult::NoMove(reason.to_string()),
        };

        let overload = format!(
            "after {} s above the threshold, at {}",
            load.above_seconds,
            load.summary(Resources::default())
        );
        let (pod, target) = match search_result {
            SearchResult::Move { pod, target } => (pod, target),
            SearchResult::NoMove(reason) => {
                let message = format!("no pod is moved {overload}: {reason}");
                let event = Event::new(EventReason::NothingToEvict, message);
                self.publish_if_due(node, load, event, now).await;
                return Ok(());
            }
        };

        let target_load = self
            .rebalancer
            .record_move(now, pod, target, &loads[target]);
        let message = format!(
            "move {}/{}, which uses {}, {overload}; {target_load}",
            pod.workload.namespace, pod.name, pod.used
        );
        if load.observe {
            let event = Event::new(EventReason::Evict, message);
            self.publish_if_due(node, load, event, now).await;
            return Ok(());
        }

        info!("asking {node} to {message}");
        self.requested_nodes.insert(node.to_owned());
        let request = MoveRequest::new(pod.uid.clone(), Timestamp::now(), target_load);
        let annotation = serde_json::to_string(&request)?;
        self.patch_move_annotation(node, annotation.into()).await
    }

    /// Publishes the Event, unless the node has had one within [`EVENT_INTERVAL`].
    async fn publish_if_due(&mut self, node: &str, load: &NodeLoad, event: Event, now: Moment) {
        if self.last_events.contains_key(node) {
            return;
        }
        self.last_events.insert(node.to_owned(), now);

        let event = event.with_source(&load.policy).with_observed(load.observe);
        publish_event(&self.client, node, &event, None).await;
    }

    /// Sets the Node's move annotation, or removes it if `value` is null.
    async fn patch_move_annotation(&self, node: &str, value: Value) -> Result<()> {
        let nodes = Api::<api::Node>::all(self.client.clone());
        let patch = json!({"metadata": {"annotations": {names::MOVE: value}}});
        cluster::merge_patch(&nodes, node, &patch).await?;
        Ok(())
    }
}
