//! The checks of a move that depend on the other pods of the namespace, on whichever node they run.
//!
//! A *move* evicts a pod from a busy node, so that its replacement is scheduled on a cooler one.

use std::collections::BTreeMap;

use anyhow::Result;
use k8s_openapi::api::core::v1 as api;
use kube::{Api, Client, ResourceExt, api::ListParams};

use super::obstacle::{PodObstacle, TargetObstacle};
use plimsoll_cluster as cluster;
use plimsoll_core::model::{Node, Workload};
use plimsoll_scheduler::{AntiAffinity, PodConstraints};

/// A summary of a namespace's pods, which are too large to keep whole.
#[derive(Default)]
pub(super) struct NamespacePods {
    /// The names of each workload's ready pods, without those that are terminating.
    ready_pods: BTreeMap<Workload, Vec<String>>,
    wide_anti_affinities: Vec<WideAntiAffinity>,
}

/// The anti-affinity of a pod that keeps other pods off more nodes than its own, such as its
/// zone's.
struct WideAntiAffinity {
    node_name: String,
    anti_affinity: AntiAffinity,
}

impl NamespacePods {
    pub(super) async fn list(client: &Client, namespace: &str) -> Result<Self> {
        let pods = Api::namespaced(client.clone(), namespace);
        let unfinished =
            ListParams::default().fields("status.phase!=Succeeded,status.phase!=Failed");

        let mut summary = Self::default();
        cluster::for_each_object(&pods, unfinished, |pod| summary.add(&pod)).await?;
        Ok(summary)
    }

    pub(super) fn add(&mut self, pod: &api::Pod) {
        if cluster::is_ready(pod) && pod.metadata.deletion_timestamp.is_none() {
            let replicas = self.ready_pods.entry(Workload::of(pod)).or_default();
            replicas.push(pod.name_any());
        }

        let anti_affinity = PodConstraints::from_api(pod).anti_affinity;
        let node_name = pod.spec.as_ref().and_then(|spec| spec.node_name.clone());
        if let Some(node_name) = node_name
            && anti_affinity.spans_nodes()
        {
            self.wide_anti_affinities.push(WideAntiAffinity {
                node_name,
                anti_affinity,
            });
        }
    }

    /// Checks that the pod's workload keeps serving while the pod's replacement starts.
    pub(super) fn check_other_replica_is_ready(&self, pod: &api::Pod) -> Result<(), PodObstacle> {
        let own_name = pod.name_any();
        let ready_replicas = self.ready_pods.get(&Workload::of(pod));

        if ready_replicas.is_some_and(|names| names.iter().any(|name| *name != own_name)) {
            Ok(())
        } else {
            Err(PodObstacle::OnlyReadyReplica)
        }
    }

    /// Checks that no pod's anti-affinity keeps the replacement out of the target's topology
    /// domain.
    pub(super) fn check_anti_affinity(
        &self,
        replacement: &PodConstraints,
        target: &api::Node,
        nodes: &BTreeMap<String, Node>,
    ) -> Result<(), TargetObstacle> {
        for other in &self.wide_anti_affinities {
            for key in other
                .anti_affinity
                .topology_keys_against(&replacement.anti_affinity)
            {
                let Some(target_domain) = target.labels().get(key) else {
                    continue;
                };

                // A node that is not in the cache yet may be in any domain.
                let other_node = nodes.get(&other.node_name);
                if other_node.is_none_or(|node| node.labels.get(key) == Some(target_domain)) {
                    return Err(TargetObstacle::AntiAffinityDomain {
                        topology_key: key.to_owned(),
                        other_node: other.node_name.clone(),
                    });
                }
            }
        }
        Ok(())
    }
}
