//! Rebalancing. The controller picks each move and marks the Node. The agent evicts, within the
//! budget, so the controller needs no right to.

mod namespace;
mod placement;
mod search;
#[cfg(test)]
mod tests;

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use anyhow::{Context, Result};
use futures::{StreamExt, stream};
use jiff::Timestamp;
use k8s_openapi::api::core::v1 as api;
use kube::{Api, Client};
use serde_json::{Value, json};
use tokio::{
    sync::watch,
    time::{sleep, timeout},
};
use tracing::{debug, info};

use self::search::Namespaces;
use plimsoll_cluster as cluster;
use plimsoll_cluster::FailureLog;
use plimsoll_cluster::{
    Mirror,
    write::{
        budget::{Held, Leases},
        publish_event,
    },
};
use plimsoll_core::{
    decide::{Action, Heat, Heats, Note, Rebalancer},
    model::{Moment, MoveRequest, Node, Resources, Taint, names},
    policy::Source,
    report::AgentReport,
};
use plimsoll_runtime::clock;

const PASS: Duration = Duration::from_secs(30);
/// How many of a policy's busy nodes and of its others one pass asks, whatever their number.
const SAMPLE: [usize; 2] = [16, 48];
const AT_A_TIME: usize = 16;
const ANSWER_TIME: Duration = Duration::from_secs(5);
/// How often an Event says that a node stays hot, or what would have moved.
const REMINDER: Duration = Duration::from_hours(1);

/// The nodes of each policy that rebalances.
pub(crate) type Pools = BTreeMap<Source, Vec<String>>;

/// The nodes whose agent is ready, and did not answer when it was last asked.
pub(crate) type Unreachable = BTreeSet<String>;

pub(crate) struct Rebalancing {
    client: Client,
    namespace: String,
    nodes: Mirror<Node>,
    pools: watch::Receiver<Pools>,
    unreachable: watch::Sender<Unreachable>,
    rebalancer: Rebalancer,
    passes: usize,
    /// The nodes that the last pass marked.
    marked: BTreeSet<String>,
    told: BTreeMap<String, Moment>,
    failure_log: FailureLog,
}

impl Rebalancing {
    pub(crate) fn new(
        client: &Client,
        namespace: &str,
        nodes: Mirror<Node>,
        pools: watch::Receiver<Pools>,
    ) -> Self {
        let (client, namespace) = (client.clone(), namespace.into());
        let (rebalancer, passes, marked, told, failure_log) = Default::default();
        let unreachable = watch::Sender::default();
        Self {
            client,
            namespace,
            nodes,
            pools,
            unreachable,
            rebalancer,
            passes,
            marked,
            told,
            failure_log,
        }
    }

    pub(crate) fn unreachable(&self) -> watch::Receiver<Unreachable> {
        self.unreachable.subscribe()
    }

    pub(crate) async fn run(mut self, leading: watch::Receiver<bool>) {
        let leases = Leases::new(&self.client, &self.namespace);
        loop {
            sleep(PASS).await;
            if !*leading.borrow() {
                continue;
            }
            let waiting = std::mem::take(&mut self.marked);
            let unmarked = cluster::with_timeout(self.unmark(&waiting)).await;
            self.failure_log
                .report("take back a request to move", unmarked);
            let held = cluster::with_timeout(leases.sweep(Timestamp::now())).await;
            let Some(held) = self.failure_log.report("sweep the eviction budget", held) else {
                continue;
            };
            let pools = self.pools.borrow().clone();
            for pool in pools.values() {
                self.pass(pool, &held, &waiting).await;
            }
            self.forget_nodes_outside(&pools);
            self.passes += 1;
            self.told.retain(|_, at| clock::now().since(*at) < REMINDER);
        }
    }

    /// A request stands for two passes, which is as long as an agent heeds it.
    async fn unmark(&self, fresh: &BTreeSet<String>) -> Result<()> {
        let stale = |(name, node): (&String, &Node)| {
            (node.annotations.contains_key(names::MOVE) && !fresh.contains(name))
                .then(|| name.clone())
        };
        let names: Vec<_> = self
            .nodes
            .borrow()
            .iter()
            .flatten()
            .filter_map(stale)
            .collect();
        for name in names {
            self.mark(&name, Value::Null).await?;
        }
        Ok(())
    }

    async fn mark(&self, node: &str, request: Value) -> Result<()> {
        let change = json!({"metadata": {"annotations": {names::MOVE: request}}});
        Ok(
            cluster::merge(&Api::<api::Node>::all(self.client.clone()), node, &change)
                .await
                .map(drop)?,
        )
    }

    /// Asks the next few nodes of the pool. One that does not answer has no part in this pass.
    async fn heats(&self, pool: &[String]) -> Heats {
        let (busy, others): (Vec<_>, Vec<_>) = {
            let nodes = self.nodes.borrow();
            let is_busy = |name: &String| {
                let node = nodes.as_ref().and_then(|nodes| nodes.get(name));
                node.is_some_and(|node| node.taints.contains(&Taint::Busy))
            };
            pool.iter().cloned().partition(is_busy)
        };
        let sample = [busy, others]
            .into_iter()
            .zip(SAMPLE)
            .flat_map(|(mut names, count)| {
                let start = self.passes * count % names.len().max(1);
                names.rotate_left(start);
                names.into_iter().take(count)
            });
        let ask = |name: String| async move {
            let heat = self.ask(&name).await;
            (name, heat)
        };
        let sample: Vec<_> = sample.collect();
        let answers: Vec<_> = stream::iter(sample)
            .map(ask)
            .buffer_unordered(AT_A_TIME)
            .collect()
            .await;

        let mut heats = Heats::new();
        for (name, answer) in answers {
            match answer {
                Ok(heat) => {
                    self.unreachable
                        .send_if_modified(|nodes| nodes.remove(&name));
                    heats.extend(heat.map(|heat| (name, heat)));
                }
                Err(error) => {
                    debug!("cannot ask {name}: {error:#}");
                    self.unreachable
                        .send_if_modified(|nodes| nodes.insert(name));
                }
            }
        }
        heats
    }

    /// A node with no ready agent has no figures, which is no fault of the network.
    async fn ask(&self, node: &str) -> Result<Option<Heat>> {
        let question = async {
            let agent = cluster::agent_on(&self.client, &self.namespace, node).await?;
            let Some(agent) = agent.filter(cluster::is_ready) else {
                return Ok(None);
            };
            let report: AgentReport =
                cluster::ask_pod(&self.client, &agent, "status/brief").await?;
            Ok(report.status.heat)
        };
        timeout(ANSWER_TIME, question)
            .await
            .context("no answer came in time")?
    }

    fn forget_nodes_outside(&self, pools: &Pools) {
        let rebalanced: BTreeSet<_> = pools.values().flatten().collect();
        self.unreachable.send_if_modified(|nodes| {
            let before = nodes.len();
            nodes.retain(|name| rebalanced.contains(name));
            nodes.len() != before
        });
    }

    /// The nodes in `waiting` have a request already.
    async fn pass(&mut self, pool: &[String], held: &Held, waiting: &BTreeSet<String>) {
        let heats = self.heats(pool).await;
        let mut namespaces = Namespaces::new();
        for (name, _) in heats.iter().filter(|(_, heat)| heat.due) {
            if !waiting.contains(name) {
                let cooling = self.cool(name, &heats, held, &mut namespaces);
                let outcome = cluster::with_timeout(cooling).await;
                self.failure_log
                    .report(format!("rebalance {name}"), outcome);
            }
        }
    }

    async fn cool(
        &mut self,
        name: &String,
        heats: &Heats,
        held: &Held,
        namespaces: &mut Namespaces,
    ) -> Result<()> {
        let (hot, now) = (&heats[name], clock::now());
        if hot.observe && self.told.contains_key(name) {
            return Ok(());
        }
        let found = match self
            .rebalancer
            .choices(now, (hot, heats), |it| held.has_moved(it))
        {
            Ok(choices) => {
                search::admitted(&self.client, name, &choices, &self.nodes, namespaces).await?
            }
            Err(why) => Err(why.into()),
        };
        let (seconds, load) = (hot.above_seconds, hot.describe(Resources::default()));
        let figures = format!("after {seconds} s above the line, at {load}");
        let note = match found {
            Ok((pod, target)) => {
                let room = self.rebalancer.expect(now, pod, (target, &heats[target]));
                let (namespace, used) = (&pod.workload.namespace, pod.used);
                let message = format!(
                    "move {namespace}/{}, which uses {used}, {figures}; {room}",
                    pod.name
                );
                if !hot.observe {
                    info!("asking {name} to {message}");
                    self.marked.insert(name.clone());
                    let request = MoveRequest::new(pod.uid.clone(), Timestamp::now(), room);
                    return self
                        .mark(name, serde_json::to_string(&request)?.into())
                        .await;
                }
                Note::new(Action::Evict, message)
            }
            Err(why) => Note::new(
                Action::NothingToEvict,
                format!("no pod is moved {figures}: {why}"),
            ),
        };
        if !self.told.contains_key(name) {
            self.told.insert(name.clone(), now);
            publish_event(&self.client, name, &note.by(&hot.policy, hot.observe), None).await;
        }
        Ok(())
    }
}
