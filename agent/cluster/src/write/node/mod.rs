//! Writes a Node's taints, amplified size and batch resources.
//!
//! Core's [`NodeWriteSequence`] chooses the requests and their order. This module performs them.

mod cordon;
mod patch;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result, ensure};
use k8s_openapi::api::core::v1 as api;
use kube::{Api, Client};
use plimsoll_core::{
    decide::{
        DesiredNode, DesiredSize,
        node_write::{MAX_WRITE_ATTEMPTS, NodeRequest, NodeWriteSequence, StatusPatch},
    },
    model::{Node, Pod, Resources, Taint, TaintKeys},
};
use plimsoll_runtime::clock;
use serde_json::{Value, json};

use crate::{
    error::{has_status, status_code},
    objects::{merge_patch, merge_patch_status},
    pods::{list_cached_pods, list_pods},
    selectors::{bound_to, nominated_for},
};

/// Brings one Node to its desired state.
///
/// Several methods take the *claimed* taints. These are the ones that the agent may clear, since
/// some of its keys are shared with other projects' agents.
pub struct NodeWriter {
    client: Client,
    nodes: Api<api::Node>,
    taint_keys: TaintKeys,
    sequence: NodeWriteSequence,
}

impl NodeWriter {
    pub fn new(client: &Client, taint_keys: TaintKeys) -> Self {
        Self {
            client: client.clone(),
            nodes: Api::all(client.clone()),
            taint_keys,
            sequence: NodeWriteSequence::default(),
        }
    }

    /// Makes the next write move the Node's taints to these keys.
    pub fn set_taint_keys(&mut self, taint_keys: TaintKeys) {
        if taint_keys != self.taint_keys {
            self.taint_keys = taint_keys;
            self.sequence.on_taint_keys_changed();
        }
    }

    /// Writes as much of the desired state as harms no pod. It makes no request if `watched`, the
    /// Node as last watched, is already as desired.
    pub async fn reconcile(
        &mut self,
        watched: &Node,
        desired: &DesiredNode,
        claimed: &BTreeSet<Taint>,
    ) -> Result<()> {
        let mut request = self.sequence.begin(watched, desired, claimed, clock::now());
        let mut last_read = api::Node::default();

        while request != NodeRequest::Done {
            request = match self.perform(request, &watched.name, &mut last_read).await {
                Ok(next) => next,
                Err(error) if has_status(&error, 409) => {
                    self.sequence.on_conflict().ok_or(error)?
                }
                Err(error) => return Err(error),
            };
        }
        Ok(())
    }

    /// Removes all of Plimsoll's taints and batch resources, and restores the Node's real size even
    /// if its pods do not fit in that.
    pub async fn force_real_size(&mut self, watched: &Node) -> Result<()> {
        let desired = DesiredNode {
            size: DesiredSize::Real,
            ..DesiredNode::default()
        };
        self.reconcile(watched, &desired, &Taint::ALL.into())
            .await?;

        // Reconciling leaves out whatever would be a cut.
        let node = parse_node(&self.nodes.get(&watched.name).await?)?;
        if let Some(changes) = StatusPatch::between(&node, &desired) {
            self.patch_status(&node.name, &patch::status(&changes))
                .await?;
        }
        Ok(())
    }

    /// Sends the Node through admission with an empty patch, so that only what admission adds is
    /// written. It fails if the amplified size is still missing from the status.
    pub async fn readmit(&self, name: &str) -> Result<()> {
        let node = self.patch_status(name, &json!({})).await?;
        ensure!(
            node.status_is_in_sync(),
            "the amplified size does not reach the status; \
             install Plimsoll's admission policy or webhook"
        );
        Ok(())
    }

    /// Swaps these taints for a cordon, until [`Self::restore_taints`] or the next write.
    pub async fn suspend_taints(&self, name: &str, taints: &BTreeSet<Taint>) -> Result<()> {
        self.read_and_patch(name, |node| Some(cordon::suspend(node, taints)))
            .await
    }

    /// Undoes [`Self::suspend_taints`], and leaves the Node with the `desired` taints.
    pub async fn restore_taints(
        &self,
        name: &str,
        desired: &BTreeSet<Taint>,
        claimed: &BTreeSet<Taint>,
    ) -> Result<()> {
        let restore = |node: &api::Node| cordon::restore(node, desired, claimed, self.taint_keys);
        self.read_and_patch(name, restore).await
    }

    /// Performs one request of the sequence, and returns the next.
    ///
    /// A patch of the taints has to list other writers' taints too, which the sequence does not
    /// see. So `last_read` keeps the whole object.
    async fn perform(
        &mut self,
        request: NodeRequest,
        name: &str,
        last_read: &mut api::Node,
    ) -> Result<NodeRequest> {
        match request {
            NodeRequest::Done => Ok(NodeRequest::Done),
            NodeRequest::ReadNode { delay } => {
                if !delay.is_zero() {
                    tokio::time::sleep(delay).await;
                }
                *last_read = self.nodes.get(name).await?;
                Ok(self.sequence.on_node_read(&parse_node(last_read)?))
            }
            NodeRequest::SetTaints { desired, claimed } => {
                let keys = self.taint_keys;
                let patch = cordon::restore(last_read, &desired, &claimed, keys)
                    .or_else(|| patch::taints(last_read, &desired, &claimed, keys));
                if let Some(patch) = patch {
                    *last_read = merge_patch(&self.nodes, name, &patch).await?;
                }
                Ok(self.sequence.on_taints_set(parse_node(last_read)?))
            }
            NodeRequest::CountPods => {
                let requests = self.sum_pod_requests(name).await?;
                Ok(self.sequence.on_pods_counted(requests))
            }
            NodeRequest::PatchStatus(changes) => {
                let patched = self.patch_status(name, &patch::status(&changes)).await?;
                Ok(self.sequence.on_status_patched(patched, clock::now()))
            }
            NodeRequest::Readmit => {
                self.readmit(name).await?;
                Ok(NodeRequest::Done)
            }
        }
    }

    /// Reads the Node and applies the patch for it, if there is one. It starts over on a conflict.
    async fn read_and_patch(
        &self,
        name: &str,
        patch_for: impl Fn(&api::Node) -> Option<Value>,
    ) -> Result<()> {
        let mut attempts = 1;
        loop {
            let node = self.nodes.get(name).await?;
            let Some(patch) = patch_for(&node) else {
                return Ok(());
            };

            let Err(error) = merge_patch(&self.nodes, name, &patch).await else {
                return Ok(());
            };
            let is_conflict = status_code(&error) == Some(409);
            if !is_conflict || attempts == MAX_WRITE_ATTEMPTS {
                return Err(error.into());
            }
            attempts += 1;
        }
    }

    async fn patch_status(&self, name: &str, patch: &Value) -> Result<Node> {
        let patched = merge_patch_status(&self.nodes, name, patch).await?;
        parse_node(&patched)
    }

    /// Sums the requests of the node's pods, and of those that are on their way to it.
    ///
    /// A pod can wait minutes for its volumes after the scheduler has chosen its node, and is then
    /// bound with no new check. From Kubernetes 1.35 it is nominated for the node meanwhile.
    async fn sum_pod_requests(&self, node: &str) -> Result<Resources> {
        // In this order, a pod that is bound between the two lists is in at least one of them.
        let nominated = list_cached_pods(&self.client, &nominated_for(node)).await?;
        let bound = list_pods(&self.client, &bound_to(node)).await?;

        // A pod that is in both counts once.
        let pods = nominated.iter().filter_map(Pod::from_api).chain(bound);
        let requests_by_uid: BTreeMap<_, _> = pods.map(|pod| (pod.uid, pod.requests)).collect();
        Ok(requests_by_uid.into_values().sum())
    }
}

fn parse_node(node: &api::Node) -> Result<Node> {
    Node::from_api(node).context("the Node has no CPU or memory in its status")
}
