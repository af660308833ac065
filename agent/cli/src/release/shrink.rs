//! Brings nodes down to their real size. Their agents do it, once told; here it is awaited.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Instant,
};

use anyhow::{Context, Result};
use futures::{StreamExt, TryStreamExt, stream};
use jiff::Timestamp;
use k8s_openapi::api::core::v1 as api;
use kube::{Api, Client, ResourceExt};
use serde::Serialize;
use serde_json::json;
use tokio::time::sleep;
use tracing::info;

use super::Options;
use crate::nodes::{self, AT_A_TIME};
use plimsoll_cluster as cluster;
use plimsoll_cluster::write::{AgentlessNode, Evictor, NodeWriter, publish_event};
use plimsoll_core::{
    decide::{CYCLE, EvictionOrder, Snapshot, drain},
    model::{Node, Resources, SharedTaints, TaintKeys, names},
    text::pluralize,
};
use plimsoll_policy::InstallOptions;

/// An agent acts within a cycle of hearing, and its writes show in the next.
const LEAST_ROUNDS: u32 = 3;

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Standing {
    pub name: String,
    /// The Node has nothing of Plimsoll's but the mark of its release.
    pub clean: bool,
    /// What its pods request beyond its real allocatable.
    pub excess: Resources,
    pub agent_is_away: bool,
}

impl Standing {
    pub(super) fn is_overfull(&self) -> bool {
        self.excess != Resources::default()
    }
}

pub(super) struct Shrinker<'a> {
    client: &'a Client,
    options: &'a Options,
    evictor: Evictor,
    agentless: BTreeMap<String, AgentlessNode>,
    /// A budget refuses the same eviction round after round.
    said: BTreeSet<String>,
}

impl<'a> Shrinker<'a> {
    pub(super) fn new(client: &'a Client, options: &'a Options) -> Result<Self> {
        let (agentless, said) = Default::default();
        Ok(Self {
            client,
            options,
            evictor: Evictor::new(client)?,
            agentless,
            said,
        })
    }

    /// Returns once waiting can change nothing, or the time is up.
    pub(super) async fn run(mut self) -> Result<Vec<Standing>> {
        let (start, mut rounds) = (Instant::now(), 0);
        loop {
            let listed = self.options.selection.list(self.client).await?;
            rounds = if self.mark(&listed).await? {
                1
            } else {
                rounds + 1
            };
            let standings = self.round(&listed).await?;
            let can_shrink = |node: &&Standing| self.options.drain || !node.is_overfull();
            let awaited = standings
                .iter()
                .filter(can_shrink)
                .filter(|node| !node.clean)
                .count();
            if rounds >= LEAST_ROUNDS && (awaited == 0 || start.elapsed() >= self.options.timeout) {
                return Ok(standings);
            } else if awaited > 0 {
                self.say(format!("waiting for {}", pluralize(awaited, "node")));
            }
            sleep(CYCLE).await;
        }
    }

    /// Tells the agents to stop acting, and says whether any had yet to be told.
    async fn mark(&self, listed: &[api::Node]) -> Result<bool> {
        let unmarked = listed
            .iter()
            .filter(|node| !node.annotations().contains_key(names::RELEASED));
        let unmarked: Vec<_> = unmarked.map(ResourceExt::name_any).collect();
        let mark = json!({names::RELEASED: format!("{:.0}", Timestamp::now())});
        nodes::annotate_all(self.client, &unmarked, mark).await?;
        Ok(!unmarked.is_empty())
    }

    async fn round(&mut self, listed: &[api::Node]) -> Result<Vec<Standing>> {
        let client = self.client;
        let agents = cluster::list_agents(client, &self.options.access.namespace).await?;
        let install_options = InstallOptions::of(agents.values());
        let autoscaler_runs =
            cluster::autoscaler_runs(client, &self.options.access.namespace).await?;
        let look = async |node: Node| match node
            .is_managed(SharedTaints::counted_if(agents.contains_key(&node.name)))
        {
            true => cluster::read_snapshot(client, node, &install_options)
                .await
                .map(|snapshot| (true, snapshot)),
            false => Ok((
                false,
                Snapshot {
                    node,
                    ..Snapshot::default()
                },
            )),
        };
        let looks = stream::iter(listed.iter().filter_map(Node::from_api)).map(look);
        let looks: Vec<_> = looks.buffered(AT_A_TIME).try_collect().await?;

        let mut standings = Vec::new();
        for (marked, snapshot) in looks {
            let name = snapshot.node.name.clone();
            let ready = agents.get(&name).map(cluster::is_ready);
            let has_other_agent = snapshot.pods.iter().any(|each| each.pod.is_other_agent);
            // Beside another project's agent ours writes nothing, and pressure taints are theirs.
            let marked = marked
                && snapshot
                    .node
                    .is_managed(SharedTaints::counted_if(!has_other_agent));
            if marked && (ready != Some(true) || has_other_agent) {
                let new =
                    || AgentlessNode::new(client, install_options.taint_keys(autoscaler_runs));
                self.agentless
                    .entry(name.clone())
                    .or_insert_with(new)
                    .step(&snapshot)
                    .await?;
            }
            if let Some(order) = self
                .options
                .drain
                .then(|| drain::order(&snapshot))
                .flatten()
            {
                self.evict_one(&name, &order).await;
            }
            let agent_is_away =
                ready == Some(false) || (ready.is_none() && self.agentless.contains_key(&name));
            let excess = drain::excess(&snapshot);
            standings.push(Standing {
                name,
                clean: !marked,
                excess,
                agent_is_away,
            });
        }
        Ok(standings)
    }

    async fn evict_one(&mut self, node: &str, order: &EvictionOrder) {
        let mut notes = Vec::new();
        self.evictor
            .evict(order, |note, pod| notes.push((note, pod.clone())))
            .await;
        for (note, pod) in notes {
            if !self.said.contains(&note.message) {
                publish_event(self.client, node, &note, Some(&pod)).await;
            }
            self.say(note.message);
        }
    }

    fn say(&mut self, message: String) {
        if self.said.insert(message.clone()) {
            info!("{message}");
        }
    }
}

/// Gives the nodes that are not clean their real size, whatever their pods need.
pub(super) async fn force(client: &Client, standings: &[Standing]) -> Result<()> {
    for Standing { name, .. } in standings.iter().filter(|node| !node.clean) {
        let node = Api::<api::Node>::all(client.clone()).get(name).await?;
        let node = Node::from_api(&node).with_context(|| format!("{name} has no size"))?;
        NodeWriter::new(client, TaintKeys::Usual)
            .force_real_size(&node)
            .await?;
    }
    Ok(())
}
