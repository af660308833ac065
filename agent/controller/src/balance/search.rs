//! Searches for a pod on an overloaded node whose replacement some target node would admit.
//!
//! The pods and their targets come ranked by load. This module reads the objects that the placement
//! checks need from the API server, and runs the cheap checks first.

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use k8s_openapi::api::{core::v1 as api, storage::v1::CSINode};
use kube::{Api, Client, api::GetParams};

use super::{
    namespace::NamespacePods, obstacle::TargetObstacle, placement::MoveCandidate, volumes,
};
use plimsoll_cluster::{self as cluster, ReflectorCache};
use plimsoll_core::{
    decide::{MovablePod, MoveOption},
    model::Node,
};

/// How many times one search may list the pods of a target node.
const MAX_POD_LISTS: usize = 6;

/// The namespaces whose pods have been listed, by name. The searches of one pool and pass share it.
pub(super) type NamespaceCache = BTreeMap<String, NamespacePods>;

/// The end of a search that could read all that it needed.
pub(super) enum SearchResult<'a> {
    Move {
        pod: &'a MovablePod,
        target: &'a str,
    },
    /// No pod can move. The text says why the best option cannot.
    NoMove(String),
}

/// Finds the first of the `options` on `source_node` that one of its targets would admit.
pub(super) async fn find_move<'a>(
    client: &Client,
    nodes: &ReflectorCache<Node>,
    namespaces: &mut NamespaceCache,
    source_node: &str,
    options: &[MoveOption<'a>],
) -> Result<SearchResult<'a>> {
    let source = read_node(client, source_node).await?;
    let pods_on_source = read_pods_on(client, source_node).await?;

    let mut targets = TargetChecker {
        client,
        nodes,
        targets: BTreeMap::new(),
        pod_lists: 0,
    };
    let mut first_reason = None;

    for option in options {
        // The agent's report is a little old, so the pod may have gone.
        let has_uid = |pod: &&api::Pod| pod.metadata.uid.as_ref() == Some(&option.pod.uid.0);
        let Some(pod) = pods_on_source.iter().find(has_uid) else {
            continue;
        };
        let Some(spec) = &pod.spec else {
            continue;
        };
        let namespace = &option.pod.workload.namespace;
        let mut reject = |reason: String| {
            let name = &option.pod.name;
            first_reason.get_or_insert(format!("{namespace}/{name} stays, since {reason}"));
        };

        let volumes = volumes::read_bound_volumes(client, namespace, spec).await?;
        let candidate = MoveCandidate::new(pod, spec, volumes, &source);
        if let Err(obstacle) = candidate.check_movable(&pods_on_source) {
            reject(obstacle.to_string());
            continue;
        }

        if !namespaces.contains_key(namespace) {
            let listed = NamespacePods::list(client, namespace).await?;
            namespaces.insert(namespace.clone(), listed);
        }
        let namespace_pods = &namespaces[namespace];
        if let Err(obstacle) = namespace_pods.check_other_replica_is_ready(pod) {
            reject(obstacle.to_string());
            continue;
        }

        for &target in &option.targets {
            match targets.check(&candidate, namespace_pods, target).await? {
                TargetCheck::Admits => {
                    return Ok(SearchResult::Move {
                        pod: option.pod,
                        target,
                    });
                }
                TargetCheck::Rejects(obstacle) => reject(format!("{target} {obstacle}")),
                TargetCheck::ListLimitReached => break,
            }
        }
    }

    let reason = first_reason.unwrap_or_else(|| "its pods have left".into());
    Ok(SearchResult::NoMove(reason))
}

/// The result of checking one target node for one pod.
enum TargetCheck {
    Admits,
    Rejects(TargetObstacle),
    /// The target could not be checked in full, since the search has used its [`MAX_POD_LISTS`].
    ListLimitReached,
}

/// Checks the target nodes of one search, and bounds the requests that this takes.
struct TargetChecker<'a> {
    client: &'a Client,
    /// The controller's cache, which holds only a summary of each Node.
    nodes: &'a ReflectorCache<Node>,
    /// The whole Node of each target that has been read.
    targets: BTreeMap<String, api::Node>,
    pod_lists: usize,
}

impl TargetChecker<'_> {
    async fn check(
        &mut self,
        candidate: &MoveCandidate<'_>,
        namespace_pods: &NamespacePods,
        target_name: &str,
    ) -> Result<TargetCheck> {
        if !self.targets.contains_key(target_name) {
            let target = read_node(self.client, target_name).await?;
            self.targets.insert(target_name.to_owned(), target);
        }
        let target = &self.targets[target_name];

        if let Err(obstacle) = candidate.check_node(target) {
            return Ok(TargetCheck::Rejects(obstacle));
        }

        // The block ends the borrow of the cache before the next request.
        let anti_affinity = {
            let nodes = self.nodes.borrow();
            let nodes = nodes
                .as_ref()
                .context("the Nodes have not been listed yet")?;
            namespace_pods.check_anti_affinity(&candidate.constraints, target, nodes)
        };
        if let Err(obstacle) = anti_affinity {
            return Ok(TargetCheck::Rejects(obstacle));
        }

        if self.pod_lists == MAX_POD_LISTS {
            return Ok(TargetCheck::ListLimitReached);
        }
        self.pod_lists += 1;
        let pods_on_target = read_pods_on(self.client, target_name).await?;
        let csi_nodes = Api::<CSINode>::all(self.client.clone());
        let csi_node = csi_nodes.get_opt(target_name).await?;

        match candidate.check_fit(target, &pods_on_target, csi_node.as_ref()) {
            Ok(()) => Ok(TargetCheck::Admits),
            Err(obstacle) => Ok(TargetCheck::Rejects(obstacle)),
        }
    }
}

/// Reads a Node from the API server's cache.
async fn read_node(client: &Client, name: &str) -> Result<api::Node> {
    let nodes = Api::<api::Node>::all(client.clone());
    Ok(nodes.get_with(name, &GetParams::any()).await?)
}

/// Lists a node's pods from the API server's cache.
async fn read_pods_on(client: &Client, node: &str) -> Result<Vec<api::Pod>> {
    Ok(cluster::list_cached_pods(client, &cluster::bound_to(node)).await?)
}
