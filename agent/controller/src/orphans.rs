//! Nodes whose agent is dead. Nothing watches their load any more, so they are treated as an agent
//! with no policy would treat them: down to the restart floor, with no pressure taints.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use anyhow::Result;
use k8s_openapi::api::{apps::v1::DaemonSet, core::v1 as api};
use kube::{Api, Client, runtime::watcher::Config};
use tokio::{sync::watch, time::sleep};
use tracing::warn;

use plimsoll_cluster as cluster;
use plimsoll_cluster::FailureLog;
use plimsoll_cluster::{
    AutoscalerWatch, Mirror, mirror,
    write::{AgentlessNode, publish_event},
};
use plimsoll_core::{
    decide::{CYCLE, Event, EventReason},
    model::{ClusterPause, Moment, Node, Pod, Resources, SharedTaints},
};
use plimsoll_policy::InstallOptions;
use plimsoll_runtime::clock;

struct Orphan {
    since: Moment,
    /// Present once the agent counts as dead.
    agentless: Option<Box<AgentlessNode>>,
}

pub(crate) struct Orphans {
    client: Client,
    nodes: Mirror<Node>,
    /// Each agent pod's node, and whether it is ready.
    agents: Mirror<(String, bool)>,
    /// What a pod of the agents' DaemonSet requests.
    agent_requests: Mirror<Resources>,
    pause: Mirror<ClusterPause>,
    patience: Duration,
    install_options: InstallOptions,
    autoscaler: AutoscalerWatch,
    /// The nodes that have had an agent. On others, a taint in Katalyst's name is not Plimsoll's.
    governed: BTreeSet<String>,
    orphans: BTreeMap<String, Orphan>,
}

impl Orphans {
    pub(crate) fn new(
        client: &Client,
        namespace: &str,
        nodes: Mirror<Node>,
        patience: Duration,
        install_options: InstallOptions,
        autoscaler: AutoscalerWatch,
    ) -> Self {
        let keep = |pod: api::Pod| {
            Some((
                pod.spec.as_ref()?.node_name.clone()?,
                cluster::is_ready(&pod),
            ))
        };
        let ours = || Config::default().labels(cluster::AGENTS);
        let agents = mirror(Api::namespaced(client.clone(), namespace), ours(), keep);
        let requests = |set: DaemonSet| {
            let pod = api::Pod {
                spec: set.spec?.template.spec,
                ..api::Pod::default()
            };
            Some(Pod::from_api(&pod)?.requests)
        };
        let agent_requests = mirror(Api::namespaced(client.clone(), namespace), ours(), requests);
        let pause = cluster::watch_pause(client, namespace);
        let (client, (governed, orphans)) = (client.clone(), Default::default());
        Self {
            client,
            nodes,
            agents,
            agent_requests,
            pause,
            patience,
            install_options,
            autoscaler,
            governed,
            orphans,
        }
    }

    pub(crate) async fn run(mut self, leading: watch::Receiver<bool>) {
        let mut failure_log = FailureLog::default();
        loop {
            sleep(CYCLE).await;
            for name in self.dead(clock::now()).unwrap_or_default() {
                if *leading.borrow() {
                    let what = format!("lower {name}, whose agent is dead");
                    failure_log.run(&what, self.lower(&name)).await;
                }
            }
        }
    }

    /// Every replica keeps the time, so that a new leader does not start it again.
    fn dead(&mut self, now: Moment) -> Option<Vec<String>> {
        let (nodes, agents) = (self.nodes.borrow(), self.agents.borrow());
        let (nodes, agents) = (nodes.as_ref()?, agents.as_ref()?);
        let ready: BTreeSet<_> = agents
            .values()
            .filter(|agent| agent.1)
            .map(|agent| &agent.0)
            .collect();
        self.governed.retain(|name| nodes.contains_key(name));
        self.governed
            .extend(agents.values().map(|agent| agent.0.clone()));

        let mut before = std::mem::take(&mut self.orphans);
        for node in nodes.values().filter(|node| !ready.contains(&node.name)) {
            if node.is_managed(SharedTaints::counted_if(self.governed.contains(&node.name))) {
                let orphan = before.remove(&node.name).unwrap_or(Orphan {
                    since: now,
                    agentless: None,
                });
                self.orphans.insert(node.name.clone(), orphan);
            }
        }
        let dead = self
            .orphans
            .iter()
            .filter(|(_, orphan)| now.since(orphan.since) >= self.patience);
        Some(dead.map(|(name, _)| name.clone()).collect())
    }

    async fn lower(&mut self, name: &str) -> Result<()> {
        let node = self
            .nodes
            .borrow()
            .as_ref()
            .and_then(|nodes| nodes.get(name).cloned());
        let (Some(node), Some(orphan)) = (node, self.orphans.get_mut(name)) else {
            return Ok(());
        };
        let Some(autoscaler_runs) = *self.autoscaler.borrow() else {
            return Ok(());
        };
        let node = node.with_cluster_pause(
            self.pause
                .borrow()
                .as_ref()
                .and_then(|it| it.values().next()),
        );
        let mut snapshot = cluster::snapshot(&self.client, node, &self.install_options).await?;
        // Without its room, an agent that comes back would preempt a pod.
        if !self
            .agents
            .borrow()
            .iter()
            .flatten()
            .any(|(_, agent)| agent.0 == name)
        {
            let Some(sets) = self.agent_requests.borrow().clone() else {
                return Ok(());
            };
            snapshot.nominated = sets
                .into_values()
                .fold(Resources::default(), Resources::max)
                + snapshot.nominated;
        }
        if snapshot.pods.iter().any(|each| each.pod.is_other_agent) {
            return Ok(());
        }
        if orphan.agentless.is_none() {
            let seconds = self.patience.as_secs();
            let message = format!(
                "{name} has had no ready agent for {seconds} s, and is lowered to its restart floor"
            );
            warn!("{message}");
            publish_event(
                &self.client,
                name,
                &Event::new(EventReason::Degraded, message),
                None,
            )
            .await;
        }
        let new = || {
            AgentlessNode::new(
                &self.client,
                self.install_options.taint_keys(autoscaler_runs),
            )
            .into()
        };
        orphan
            .agentless
            .get_or_insert_with(new)
            .step(&snapshot)
            .await
    }
}
