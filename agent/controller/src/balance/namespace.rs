//! What the other pods of a namespace, on any node, mean for a move.

use std::collections::BTreeMap;

use anyhow::Result;
use k8s_openapi::api::core::v1 as api;
use kube::{Api, Client, ResourceExt, api::ListParams};

use super::placement::Verdict;
use plimsoll_cluster as cluster;
use plimsoll_core::model::{Node, Workload};
use plimsoll_scheduler::Constraints;

/// A summary of a namespace's pods, which are too large to keep.
#[derive(Default)]
pub(super) struct NamespacePods {
    /// The names of each workload's ready pods, without those that are terminating.
    ready: BTreeMap<Workload, Vec<String>>,
    /// The pods whose anti-affinity reaches beyond their own node, each with that node's name.
    wide_anti_affinity: Vec<(String, Constraints)>,
}

impl NamespacePods {
    pub(super) async fn list(client: &Client, namespace: &str) -> Result<Self> {
        let pods = Api::namespaced(client.clone(), namespace);
        let unfinished =
            ListParams::default().fields("status.phase!=Succeeded,status.phase!=Failed");

        let mut summary = Self::default();
        cluster::each_object(&pods, unfinished, |pod| summary.add(&pod)).await?;
        Ok(summary)
    }

    pub(super) fn add(&mut self, pod: &api::Pod) {
        if cluster::is_ready(pod) && pod.metadata.deletion_timestamp.is_none() {
            self.ready
                .entry(Workload::of(pod))
                .or_default()
                .push(pod.name_any());
        }

        let constraints = Constraints::of(pod);
        let node = pod.spec.as_ref().and_then(|spec| spec.node_name.clone());
        if let Some(node) = node
            && constraints.has_wide_anti_affinity()
        {
            self.wide_anti_affinity.push((node, constraints));
        }
    }

    /// Whether the pod's workload keeps serving while the pod's successor starts.
    pub(super) fn can_spare(&self, pod: &api::Pod) -> Verdict {
        let mut ready = self.ready.get(&Workload::of(pod)).into_iter().flatten();
        if ready.any(|name| *name != pod.name_any()) {
            return Ok(());
        }
        Err("it is its workload's only ready pod".into())
    }

    /// Whether anti-affinity, as by zone, lets the pod's successor go to `target`.
    pub(super) fn allow(
        &self,
        pod: &api::Pod,
        target: &api::Node,
        nodes: &BTreeMap<String, Node>,
    ) -> Verdict {
        let successor = Constraints::of(pod);
        for (node, other) in &self.wide_anti_affinity {
            for key in other.topologies_closed_to(&successor) {
                let Some(domain) = target.labels().get(key) else {
                    continue;
                };
                // A node that is not known yet may be in any domain.
                if nodes
                    .get(node)
                    .is_none_or(|node| node.labels.get(key) == Some(domain))
                {
                    return Err(format!(
                        "has the same {key} as {node}, where a pod has anti-affinity against it"
                    ));
                }
            }
        }
        Ok(())
    }
}
