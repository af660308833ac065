//! Builds the control thread's view of the cluster from the agent's watches.
//!
//! The view has the Node, its pods, and the rules that the policies give it. The size guard and the
//! admission of DaemonSets are fed from the same watches.

use std::{future::pending, time::Duration};

use jiff::Timestamp;
use k8s_openapi::api::core::v1 as api;
use kube::{Api, Client};
use plimsoll_cluster::{self as cluster, AutoscalerWatch, PolicyWatch, ReflectorCache};
use plimsoll_core::{
    decide::{ClusterView, PodList, size_guard::GuardedNode},
    model::{ClusterPause, Node, NodeHealth, PoolStates},
};
use plimsoll_policy::{InstallOptions, Target};
use tokio::{sync::watch, time::sleep};

use super::pod_watch::PodWatch;
use crate::{daemon_sets::DaemonSetNames, links::ControlHandle, options::AgentOptions};

/// Policies can expire, so they are resolved this often even if nothing changes.
const RESYNC_INTERVAL: Duration = Duration::from_secs(10);

/// The task that passes on each change of the Node, its pods or the policies.
pub(super) struct NodeWatch {
    install_options: InstallOptions,
    /// An agent that is not told Plimsoll's namespace has no eviction budget, and no `pause`.
    has_eviction_budget: bool,
    pause: Option<ReflectorCache<ClusterPause>>,
    pools: ReflectorCache<PoolStates>,
    own_node: ReflectorCache<WatchedNode>,
    pods: PodWatch,
    policies: PolicyWatch,
    autoscaler: AutoscalerWatch,
    guarded_node: watch::Sender<Option<GuardedNode>>,
    daemon_sets: watch::Sender<DaemonSetNames>,
}

#[derive(Clone, PartialEq)]
struct WatchedNode {
    node: Node,
    health: NodeHealth,
}

impl WatchedNode {
    fn from_api(node: api::Node) -> Option<Self> {
        Some(Self {
            node: Node::from_api(&node)?,
            health: NodeHealth::of(&node),
        })
    }
}

impl NodeWatch {
    pub(super) fn start(
        client: &Client,
        node_name: &str,
        options: &AgentOptions,
        policies: PolicyWatch,
        autoscaler: AutoscalerWatch,
    ) -> Self {
        let namespace = options.namespace.as_deref();
        let pause = namespace.map(|namespace| cluster::watch_pause(client, namespace));
        let pods = PodWatch::start(client, node_name, options.install_options.clone());

        // The Node can be marked as paused, so its watch must come back quickly after an outage.
        let nodes = Api::all(client.clone());
        let own_node = cluster::reflect_promptly(nodes, node_name, WatchedNode::from_api);

        Self {
            install_options: options.install_options.clone(),
            has_eviction_budget: namespace.is_some(),
            pause,
            pools: cluster::watch_pools(client, options.namespace_or_default()),
            own_node,
            pods,
            policies,
            autoscaler,
            guarded_node: watch::Sender::new(None),
            daemon_sets: watch::Sender::default(),
        }
    }

    /// Returns a watch of what the size guard needs. It is `None` until the Node and its pods are
    /// known.
    pub(super) fn guarded_node(&self) -> watch::Receiver<Option<GuardedNode>> {
        self.guarded_node.subscribe()
    }

    /// Returns a watch of the DaemonSets that have a pod on the node.
    pub(super) fn daemon_sets(&self) -> watch::Receiver<DaemonSetNames> {
        self.daemon_sets.subscribe()
    }

    pub(super) async fn run(mut self, control: ControlHandle) {
        loop {
            // The size guard does not wait for the policies, which an outage may keep away for
            // longer.
            self.guarded_node.send_replace(self.build_guarded_node());
            self.daemon_sets.send_replace(self.daemon_sets_with_pod());

            if let Some(view) = self.build_view() {
                control.publish_view(view);
            }

            self.wait_for_change().await;
        }
    }

    async fn wait_for_change(&mut self) {
        let pause_changed = async {
            match &mut self.pause {
                Some(pause) => pause.changed().await,
                None => pending().await,
            }
        };

        tokio::select! {
            _ = self.own_node.changed() => {}
            _ = self.pods.bound.changed() => {}
            _ = self.pods.nominated_requests.changed() => {}
            _ = self.pods.latest_rejection.changed() => {}
            _ = self.autoscaler.changed() => {}
            _ = self.pools.changed() => {}
            _ = pause_changed => {}
            () = self.policies.changed() => {}
            () = sleep(RESYNC_INTERVAL) => {}
        }
    }

    fn cached_node(&self) -> Option<WatchedNode> {
        cluster::only_value(&self.own_node)
    }

    fn build_guarded_node(&self) -> Option<GuardedNode> {
        let WatchedNode { node, health } = self.cached_node()?;
        let pods = self.pods.bound.borrow();

        Some(GuardedNode {
            node,
            health,
            requests: pods.as_ref()?.values().map(|pod| pod.requests).sum(),
        })
    }

    fn daemon_sets_with_pod(&self) -> DaemonSetNames {
        let mut names = DaemonSetNames::new();
        for (_, pod) in self.pods.bound.borrow().iter().flatten() {
            if let Some(daemon_set) = &pod.daemon_set {
                names.insert(format!("{}/{daemon_set}", pod.namespace));
            }
        }
        names
    }

    /// Returns `None` until the watches have their first lists.
    fn build_view(&mut self) -> Option<ClusterView> {
        let autoscaler_runs = (*self.autoscaler.borrow())?;
        let taint_keys = self.install_options.taint_keys(autoscaler_runs);
        self.policies
            .set_cluster_autoscaler(autoscaler_runs, taint_keys);

        let node = self.cached_node()?.node;
        let node = match &self.pause {
            Some(pause) => cluster::apply_pause(node, pause)?,
            None => node.with_cluster_pause(None),
        };
        let pods = self
            .pods
            .bound
            .borrow()
            .as_ref()?
            .values()
            .cloned()
            .collect();

        let policies = self.policies.current()?;
        let rules = policies.rules_for(&Target::of(&node), Timestamp::now());
        let kubelet_eviction_threshold = self
            .install_options
            .kubelet_eviction_threshold(node.real.capacity.memory);

        // The view does not wait for the pools. Until they are known, the size only does not rise.
        let pools = self.pools.borrow();
        let pools = pools.as_ref().and_then(|pools| pools.values().next());
        let pool = pools.and_then(|pools| rules.policy.pool_among(pools));

        Some(ClusterView {
            node,
            rules,
            pool,
            pods: PodList::Watched(pods),
            nominated: (*self.pods.nominated_requests.borrow())?,
            rejection: self.pods.latest_rejection.borrow().clone(),
            kubelet_eviction_threshold,
            has_eviction_budget: self.has_eviction_budget,
        })
    }
}
