//! Looks after the nodes whose agent is dead.
//!
//! Nothing watches the load of such an *abandoned* node, so it must not stay overcommitted. The
//! controller does what an agent with no policy would do. It removes Plimsoll's taints, and lowers
//! the node to its *restart floor*: the smallest size at which a restarted kubelet still admits the
//! pods that are there.

#[cfg(test)]
mod tests;
mod tracker;

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use k8s_openapi::api::{apps::v1::DaemonSet, core::v1 as api};
use kube::{Api, Client, runtime::watcher::Config};
use plimsoll_cluster::{
    self as cluster, ApiFailureLog, AutoscalerWatch, ReflectorCache,
    write::{AgentlessNode, publish_event},
};
use plimsoll_core::{
    decide::{CYCLE, Event, EventReason},
    model::{ClusterPause, Node, Pod, Resources},
};
use plimsoll_policy::InstallOptions;
use plimsoll_runtime::clock;
use tokio::{sync::watch, time::sleep};
use tracing::warn;

use self::tracker::{AbandonmentTracker, AgentPod, headroom_for_agent};
use crate::options::ControllerOptions;

/// The task that lowers abandoned nodes.
pub(crate) struct DeadAgentHandler {
    client: Client,
    install_options: InstallOptions,
    nodes: ReflectorCache<Node>,
    agent_pods: ReflectorCache<AgentPod>,
    /// What a pod of each of the agents' DaemonSets requests.
    agent_requests: ReflectorCache<Resources>,
    pause: ReflectorCache<ClusterPause>,
    autoscaler: AutoscalerWatch,
    tracker: AbandonmentTracker,
    /// What acts in the agent's place, for each node that this replica has begun to lower.
    stand_ins: BTreeMap<String, Box<AgentlessNode>>,
}

impl DeadAgentHandler {
    pub(crate) fn new(
        client: &Client,
        options: &ControllerOptions,
        nodes: ReflectorCache<Node>,
        autoscaler: AutoscalerWatch,
    ) -> Self {
        let pods = Api::namespaced(client.clone(), &options.namespace);
        let daemon_sets = Api::namespaced(client.clone(), &options.namespace);
        let agents_only = Config::default().labels(cluster::AGENT_SELECTOR);

        Self {
            client: client.clone(),
            install_options: options.install_options.clone(),
            nodes,
            agent_pods: cluster::reflect(pods, agents_only.clone(), to_agent_pod),
            agent_requests: cluster::reflect(daemon_sets, agents_only, template_requests),
            pause: cluster::watch_pause(client, &options.namespace),
            autoscaler,
            tracker: AbandonmentTracker::new(options.dead_agent_after),
            stand_ins: BTreeMap::new(),
        }
    }

    pub(crate) async fn run(mut self, is_leader: watch::Receiver<bool>) {
        let mut failure_log = ApiFailureLog::default();
        loop {
            sleep(CYCLE).await;

            // Every replica tracks the nodes, so that a new leader does not restart the grace
            // period.
            let Some(abandoned) = self.find_abandoned_nodes() else {
                continue;
            };
            self.stand_ins.retain(|name, _| abandoned.contains(name));

            for name in &abandoned {
                if *is_leader.borrow() {
                    let action = format!("lower {name}, whose agent is dead");
                    failure_log.run(&action, self.lower(name)).await;
                }
            }
        }
    }

    /// Returns `None` until the Nodes and the agents' pods have been listed.
    fn find_abandoned_nodes(&mut self) -> Option<BTreeSet<String>> {
        let nodes = self.nodes.borrow();
        let agent_pods = self.agent_pods.borrow();
        let now = clock::now();
        Some(
            self.tracker
                .observe(now, nodes.as_ref()?, agent_pods.as_ref()?),
        )
    }

    /// Takes one step toward the node's restart floor. Does nothing while an input is still
    /// unknown.
    async fn lower(&mut self, name: &str) -> Result<()> {
        let Some(node) = cached_node(&self.nodes, &self.pause, name) else {
            return Ok(());
        };
        let Some(cluster_autoscaler_runs) = *self.autoscaler.borrow() else {
            return Ok(());
        };
        let mut snapshot =
            cluster::read_snapshot(&self.client, node, &self.install_options).await?;

        // The floor covers nominated pods, so the absent agent is counted as one of them.
        let Some(headroom) = self.headroom_on(name) else {
            return Ok(());
        };
        snapshot.nominated = snapshot.nominated + headroom;

        // Another project's agent looks after this node.
        if snapshot.pods.iter().any(|usage| usage.pod.is_other_agent) {
            return Ok(());
        }

        if !self.stand_ins.contains_key(name) {
            self.announce_lowering(name).await;
        }
        let stand_in = self.stand_ins.entry(name.to_owned()).or_insert_with(|| {
            let taint_keys = self.install_options.taint_keys(cluster_autoscaler_runs);
            Box::new(AgentlessNode::new(&self.client, taint_keys))
        });
        stand_in.step(&snapshot).await
    }

    fn headroom_on(&self, node: &str) -> Option<Resources> {
        let agent_pods = self.agent_pods.borrow();
        let agent_requests = self.agent_requests.borrow();
        headroom_for_agent(node, agent_pods.as_ref()?, agent_requests.as_ref())
    }

    async fn announce_lowering(&self, name: &str) {
        let seconds = self.tracker.grace_period().as_secs();
        let message = format!(
            "{name} has had no ready agent for {seconds} s, so its allocatable is lowered as far \
             as its pods' requests allow; check the agent's pod"
        );
        warn!("{message}");

        let event = Event::new(EventReason::Degraded, message);
        publish_event(&self.client, name, &event, None).await;
    }
}

/// Returns the Node, marked as paused if a pause of the cluster covers it. Returns `None` until it is
/// known whether there is a pause.
fn cached_node(
    nodes: &ReflectorCache<Node>,
    pauses: &ReflectorCache<ClusterPause>,
    name: &str,
) -> Option<Node> {
    let node = nodes.borrow().as_ref()?.get(name)?.clone();
    cluster::apply_pause(node, pauses)
}

/// Returns `None` for a pod that is not bound to a node yet.
fn to_agent_pod(pod: api::Pod) -> Option<AgentPod> {
    Some(AgentPod {
        is_ready: cluster::is_ready(&pod),
        node: pod.spec?.node_name?,
    })
}

/// Returns what each pod of the DaemonSet requests.
fn template_requests(daemon_set: DaemonSet) -> Option<Resources> {
    let pod = api::Pod {
        spec: daemon_set.spec?.template.spec,
        ..api::Pod::default()
    };
    Some(Pod::from_api(&pod)?.requests)
}
