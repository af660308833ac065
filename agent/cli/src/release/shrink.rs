//! Brings nodes down to their real size, for `plimsoll release`.
//!
//! An annotation tells each node's agent to do so, and this module polls until the Nodes are clean.
//! Where no agent will act, it writes the Node itself. With `--drain` it also evicts the pods that
//! do not fit.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Instant,
};

use anyhow::{Context, Result};
use futures::{StreamExt, TryStreamExt, stream};
use jiff::Timestamp;
use k8s_openapi::api::core::v1 as api;
use kube::{Api, Client, ResourceExt};
use plimsoll_cluster::{
    self as cluster, AgentsByNode,
    write::{AgentlessNode, Evictor, NodeWriter, publish_event},
};
use plimsoll_core::{
    decide::{CYCLE, EvictionOrder, Snapshot, drain},
    model::{Node, Resources, SharedTaints, TaintKeys, names},
    policy::Kind,
    text::pluralize,
};
use plimsoll_policy::{InstallOptions, KindExt, PolicySet, PolicySettings, Target};
use serde::Serialize;
use serde_json::json;
use tokio::time::sleep;
use tracing::info;

use super::ReleaseOptions;
use crate::nodes::{self, MAX_CONCURRENT_NODES};

/// The least number of rounds, counted from the one that annotates a Node. An agent acts within a
/// cycle of seeing the annotation, and its writes show in the next.
const MIN_ROUNDS: u32 = 3;

/// The progress of one node's release.
#[derive(Serialize)]
pub(super) struct NodeReleaseStatus {
    pub name: String,
    /// The Node has nothing of Plimsoll's left, apart from the annotation that releases it.
    #[serde(rename = "clean")]
    pub is_clean: bool,
    /// The requests of the node's pods beyond its real allocatable.
    pub excess: Resources,
    /// No agent has been there to clean the node's cgroups.
    #[serde(rename = "agentIsAway")]
    pub agent_is_down: bool,
    /// How many of the node's pods a drain spares because a policy reserves them.
    #[serde(rename = "reservedPods")]
    pub reserved_pods: usize,
}

impl NodeReleaseStatus {
    pub(super) fn is_overfull(&self) -> bool {
        self.excess != Resources::default()
    }
}

/// A Node as one round has read it.
struct ReleasingNode {
    /// The Node, with its pods only if it is still managed.
    snapshot: Snapshot,
    /// The Node still carries something of Plimsoll's.
    is_managed: bool,
}

impl ReleasingNode {
    async fn read(
        client: &Client,
        node: Node,
        agents: &AgentsByNode,
        install_options: &InstallOptions,
        policies: &PolicySet,
    ) -> Result<Self> {
        let has_agent = agents.contains_key(&node.name);
        let is_managed = node.is_managed(SharedTaints::counted_if(has_agent));

        let mut snapshot = if is_managed {
            cluster::read_snapshot(client, node, install_options).await?
        } else {
            Snapshot {
                node,
                ..Snapshot::default()
            }
        };

        let resolution = policies.resolve(&Target::of(&snapshot.node), snapshot.wall);
        for usage in &mut snapshot.pods {
            resolution.policy.mark_if_reserved(&mut usage.pod);
        }
        Ok(Self {
            snapshot,
            is_managed,
        })
    }
}

/// The loop that waits for the selected nodes to shrink, and helps them along.
pub(super) struct Shrinker<'a> {
    client: &'a Client,
    options: &'a ReleaseOptions,
    evictor: Evictor,
    /// The nodes that this command writes in place of their agents.
    agentless_nodes: BTreeMap<String, AgentlessNode>,
    /// The messages logged so far. A disruption budget refuses the same eviction round after round.
    logged_messages: BTreeSet<String>,
}

impl<'a> Shrinker<'a> {
    pub(super) fn new(client: &'a Client, options: &'a ReleaseOptions) -> Result<Self> {
        Ok(Self {
            client,
            options,
            evictor: Evictor::new(client)?,
            agentless_nodes: BTreeMap::new(),
            logged_messages: BTreeSet::new(),
        })
    }

    /// Runs rounds until waiting can change nothing more, or until the timeout.
    pub(super) async fn run(mut self) -> Result<Vec<NodeReleaseStatus>> {
        let start = Instant::now();
        let mut rounds = 0;
        loop {
            let api_nodes = self.options.selection.list(self.client).await?;
            let annotated_any = self.annotate_as_released(&api_nodes).await?;
            if annotated_any {
                rounds = 0;
            }

            let statuses = self.run_round(&api_nodes).await?;
            rounds += 1;

            let pending = statuses.iter().filter(|node| self.may_shrink(node)).count();
            let timed_out = start.elapsed() >= self.options.timeout;
            if rounds >= MIN_ROUNDS && (pending == 0 || timed_out) {
                return Ok(statuses);
            }

            if pending > 0 {
                self.log_once(format!("waiting for {}", pluralize(pending, "node")));
            }
            sleep(CYCLE).await;
        }
    }

    /// Whether a node is worth waiting for. An overfull one shrinks only if it is drained.
    fn may_shrink(&self, node: &NodeReleaseStatus) -> bool {
        !node.is_clean && (self.options.drain || !node.is_overfull())
    }

    /// Tells the agents to stop acting. Returns whether any Node still lacked the annotation.
    async fn annotate_as_released(&self, api_nodes: &[api::Node]) -> Result<bool> {
        let unreleased: Vec<_> = api_nodes
            .iter()
            .filter(|node| !node.annotations().contains_key(names::RELEASED))
            .map(ResourceExt::name_any)
            .collect();

        let annotation = json!({names::RELEASED: format!("{:.0}", Timestamp::now())});
        nodes::annotate_all(self.client, &unreleased, annotation).await?;
        Ok(!unreleased.is_empty())
    }

    async fn run_round(&mut self, api_nodes: &[api::Node]) -> Result<Vec<NodeReleaseStatus>> {
        let client = self.client;
        let namespace = &self.options.access.namespace;
        let agents = cluster::list_agents(client, namespace).await?;
        let install_options = InstallOptions::of(agents.values());
        let autoscaler_runs = cluster::autoscaler_runs(client, namespace).await?;
        let taint_keys = install_options.taint_keys(autoscaler_runs);
        let policies = self.policies_that_reserve_pods().await?;

        let nodes: Vec<_> = stream::iter(api_nodes.iter().filter_map(Node::from_api))
            .map(|node| ReleasingNode::read(client, node, &agents, &install_options, &policies))
            .buffered(MAX_CONCURRENT_NODES)
            .try_collect()
            .await?;

        let mut statuses = Vec::new();
        for node in &nodes {
            let agent = agents.get(&node.snapshot.node.name);
            statuses.push(self.advance_node(node, agent, taint_keys).await?);
        }
        Ok(statuses)
    }

    /// Reads the `OvercommitPolicy` objects, whose reserved pods a drain must spare.
    async fn policies_that_reserve_pods(&self) -> Result<PolicySet> {
        // The install's caps are not known here, and a policy above the default ones counts too.
        let mut policies = PolicySet::new(PolicySettings {
            max_cpu_ratio: f64::MAX,
            max_memory_ratio: f64::MAX,
            ..PolicySettings::default()
        });

        if self.options.drain {
            let kind = Kind::OvercommitPolicy.api_resource();
            policies.load(&cluster::list_documents(self.client, &kind, "").await?);
        }
        Ok(policies)
    }

    /// Does for one node what its agent will not, and returns how far the node has come.
    async fn advance_node(
        &mut self,
        node: &ReleasingNode,
        agent: Option<&api::Pod>,
        taint_keys: TaintKeys,
    ) -> Result<NodeReleaseStatus> {
        let snapshot = &node.snapshot;
        let name = &snapshot.node.name;

        // Beside another project's agent ours writes nothing, and the pressure taints are theirs.
        let has_other_agent = snapshot.pods.iter().any(|usage| usage.pod.is_other_agent);
        let shared_taints = SharedTaints::counted_if(!has_other_agent);
        let is_managed = node.is_managed && snapshot.node.is_managed(shared_taints);
        let agent_will_act = agent.is_some_and(cluster::is_ready) && !has_other_agent;

        if is_managed && !agent_will_act {
            let agentless_node = self
                .agentless_nodes
                .entry(name.clone())
                .or_insert_with(|| AgentlessNode::new(self.client, taint_keys));
            agentless_node.step(snapshot).await?;
        }

        if self.options.drain
            && let Some(order) = drain::order(snapshot)
        {
            self.evict_one_pod(name, &order).await;
        }

        let agent_is_down = match agent {
            Some(agent) => !cluster::is_ready(agent),
            // A node that Plimsoll never managed needs no agent.
            None => self.agentless_nodes.contains_key(name),
        };
        Ok(NodeReleaseStatus {
            name: name.clone(),
            is_clean: !is_managed,
            excess: drain::excess(snapshot),
            agent_is_down,
            reserved_pods: snapshot
                .pods
                .iter()
                .filter(|usage| usage.pod.reserved)
                .count(),
        })
    }

    async fn evict_one_pod(&mut self, node: &str, order: &EvictionOrder) {
        let mut events = Vec::new();
        self.evictor
            .evict(order, |event, pod| events.push((event, pod.clone())))
            .await;

        for (event, pod) in events {
            if !self.logged_messages.contains(&event.message) {
                publish_event(self.client, node, &event, Some(&pod)).await;
            }
            self.log_once(event.message);
        }
    }

    fn log_once(&mut self, message: String) {
        if !self.logged_messages.contains(&message) {
            info!("{message}");
            self.logged_messages.insert(message);
        }
    }
}

/// Gives the nodes that are not clean their real size, whatever their pods need.
pub(super) async fn force_real_sizes(client: &Client, nodes: &[NodeReleaseStatus]) -> Result<()> {
    let api = Api::<api::Node>::all(client.clone());
    for status in nodes.iter().filter(|status| !status.is_clean) {
        let name = &status.name;
        let api_node = api.get(name).await?;
        let node = Node::from_api(&api_node).with_context(|| format!("{name} has no size"))?;

        NodeWriter::new(client, TaintKeys::Usual)
            .force_real_size(&node)
            .await?;
    }
    Ok(())
}
