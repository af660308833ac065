//! Writes a Node's taints, amplified size and batch resources.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use k8s_openapi::api::core::v1 as api;
use kube::{Api, Client};
use serde_json::{Value, json};

use super::{cordon, patch};
use crate as cluster;
use plimsoll_core::{
    decide::{CYCLE, DesiredNode, DesiredSize},
    model::{Node, Pod, Resources, Taint, TaintKeys, names},
};

const ATTEMPTS: usize = 3;
/// The longest wait between two tries at a Node that admission does not amplify.
const LONGEST_RETRY: Duration = Duration::from_secs(60);
/// After a rise nothing more is written for this long, so that kubelet sees it before the taint goes.
const KUBELET_LAG: Duration = Duration::from_secs(2);

pub struct NodeWriter {
    nodes: Api<api::Node>,
    client: Client,
    /// While admission is not working: when to try it again, and the wait after that.
    retry: Option<(Instant, Duration)>,
    keys: TaintKeys,
    /// The Node's taints have been read once, so they are known to be under these keys.
    spelt: bool,
    rose_at: Option<Instant>,
}

impl NodeWriter {
    pub fn new(client: &Client, keys: TaintKeys) -> Self {
        let (nodes, client) = (Api::all(client.clone()), client.clone());
        Self {
            nodes,
            client,
            retry: None,
            keys,
            spelt: false,
            rose_at: None,
        }
    }

    /// The next write moves the Node's taints under these keys.
    pub fn use_keys(&mut self, keys: TaintKeys) {
        if keys != self.keys {
            self.keys = keys;
            self.spelt = false;
        }
    }

    /// Swaps these taints for a cordon, until [`Self::restore_taints`] or the next write.
    pub async fn suspend_taints(&self, name: &str, taints: &BTreeSet<Taint>) -> Result<()> {
        self.update(name, |object| Some(cordon::suspend(object, taints)))
            .await
    }

    pub async fn restore_taints(
        &self,
        name: &str,
        wanted: &BTreeSet<Taint>,
        claimed: &BTreeSet<Taint>,
    ) -> Result<()> {
        self.update(name, |object| {
            cordon::restore(object, wanted, claimed, self.keys)
        })
        .await
    }

    /// Reads the Node and applies the patch for it, again if another writer came in between.
    async fn update(&self, name: &str, patch: impl Fn(&api::Node) -> Option<Value>) -> Result<()> {
        let mut attempts = 1;
        loop {
            let Some(change) = patch(&self.nodes.get(name).await?) else {
                return Ok(());
            };
            match cluster::merge(&self.nodes, name, &change).await {
                Err(error) if cluster::code(&error) == Some(409) && attempts < ATTEMPTS => {
                    attempts += 1
                }
                outcome => return Ok(outcome.map(drop)?),
            }
        }
    }

    /// Makes no request if `seen`, the Node as last watched, is already as intended. The real size
    /// is restored whatever the pods need.
    pub async fn apply(&mut self, seen: &Node, intent: &DesiredNode) -> Result<()> {
        self.apply_claimed(seen, intent, &Taint::ALL.into()).await?;
        if intent.size == DesiredSize::Real {
            self.write_status(&read(&self.nodes.get(&seen.name).await?)?, intent)
                .await?;
        }
        Ok(())
    }

    /// Writes only what harms no pod, and clears no taint but those `claimed`.
    pub async fn apply_claimed(
        &mut self,
        seen: &Node,
        intent: &DesiredNode,
        claimed: &BTreeSet<Taint>,
    ) -> Result<()> {
        let as_intended = &seen.taints & claimed == intent.taints
            && (self.spelt || seen.taints.is_empty())
            && !seen.annotations.contains_key(names::SUSPENDED_TAINTS)
            && patch::status(seen, intent).is_none();
        if as_intended {
            self.spelt = true;
            return self.repair(seen).await;
        }
        if let Some(at) = self.rose_at {
            tokio::time::sleep(KUBELET_LAG.saturating_sub(at.elapsed())).await;
        }
        for _ in 1..ATTEMPTS {
            match self.attempt(&seen.name, intent, claimed).await {
                Err(error) if error.downcast_ref().and_then(cluster::code) == Some(409) => {}
                outcome => return outcome,
            }
        }
        self.attempt(&seen.name, intent, claimed).await
    }

    /// Sends the Node through admission again if kubelet's figures were stored without it, since
    /// kubelet itself would then stay silent for five minutes.
    async fn repair(&mut self, seen: &Node) -> Result<()> {
        if seen.status_is_in_sync() {
            self.retry = None;
            return Ok(());
        }
        let (due, wait) = self.retry.unwrap_or((Instant::now(), CYCLE));
        if Instant::now() < due {
            return Ok(());
        }
        self.retry = Some((Instant::now() + wait, LONGEST_RETRY.min(2 * wait)));
        self.readmit(seen.name.clone()).await
    }

    /// Writes nothing but what admission adds.
    pub async fn readmit(&self, name: String) -> Result<()> {
        let shown = self
            .patch_status(&name, &json!({}))
            .await?
            .status_is_in_sync();
        let fix = "install Plimsoll's admission policy or webhook";
        ensure!(shown, "the amplified size does not reach the status; {fix}");
        Ok(())
    }

    async fn attempt(
        &mut self,
        name: &str,
        intent: &DesiredNode,
        claimed: &BTreeSet<Taint>,
    ) -> Result<()> {
        let mut object = self.nodes.get(name).await?;
        let was_tainted = read(&object)?.taints.contains(&Taint::Load);
        let change = cordon::restore(&object, &intent.taints, claimed, self.keys)
            .or_else(|| patch::taints(&object, &intent.taints, claimed, self.keys));
        if let Some(change) = change {
            object = cluster::merge(&self.nodes, name, &change).await?;
        }
        self.spelt = true;
        let mut node = read(&object)?;
        let (before, cuts) = (
            node.published().allocatable,
            was_tainted && intent.cuts(&node),
        );
        // The watch may lag, so the pods are counted afresh before a cut, and again after it.
        for _ in 0..if cuts { 2 } else { 1 } {
            let needed = if cuts {
                self.requests(name).await?
            } else {
                Resources::default()
            };
            let safe = intent.safe_for(&node, was_tainted, needed.min(before));
            node = self.write_status(&node, &safe).await?;
        }
        Ok(())
    }

    async fn write_status(&mut self, node: &Node, intent: &DesiredNode) -> Result<Node> {
        let Some(change) = patch::status(node, intent) else {
            return Ok(node.clone());
        };
        let written = self.patch_status(&node.name, &change).await?;
        let rose = !written
            .status
            .allocatable
            .fits_within(node.status.allocatable);
        self.rose_at = (rose || written.batch != node.batch)
            .then(Instant::now)
            .or(self.rose_at);
        Ok(written)
    }

    async fn patch_status(&self, name: &str, change: &Value) -> Result<Node> {
        read(&cluster::merge_status(&self.nodes, name, change).await?)
    }

    /// What the node's pods request, with those that are on their way to it.
    ///
    /// A pod can wait minutes for its volumes after the scheduler has chosen its node, and is then
    /// bound with no new check. From Kubernetes 1.35 it is nominated for the node meanwhile.
    async fn requests(&self, node: &str) -> Result<Resources> {
        // In this order, a pod that is bound between the two lists is in at least one of them.
        let nominated = cluster::cached_pods(&self.client, &cluster::nominated_for(node)).await?;
        let bound = cluster::pods(&self.client, &cluster::bound_to(node)).await?;

        let pods = nominated.iter().filter_map(Pod::from_api).chain(bound);
        let by_uid: BTreeMap<_, _> = pods.map(|pod| (pod.uid, pod.requests)).collect();
        Ok(by_uid.into_values().sum())
    }
}

fn read(object: &api::Node) -> Result<Node> {
    Node::from_api(object).context("the Node has no CPU or memory in its status")
}
