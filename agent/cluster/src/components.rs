//! Finds the pods of Plimsoll's own components: the agent on each node, and the controller.

use std::collections::BTreeMap;

use anyhow::Result;
use k8s_openapi::api::core::v1 as api;
use kube::{Api, Client, api::ListParams};

use crate::{objects::for_each_object, pods::is_ready, selectors::bound_to};

/// The namespace in which Plimsoll is installed by default.
pub const DEFAULT_NAMESPACE: &str = "plimsoll-system";
/// The default port of the agent's metrics, probes and status.
pub const AGENT_PORT: u16 = 9780;
/// The label selector for the agents' pods.
pub const AGENT_SELECTOR: &str =
    "app.kubernetes.io/name=plimsoll,app.kubernetes.io/component=agent";
const CONTROLLER_SELECTOR: &str =
    "app.kubernetes.io/name=plimsoll,app.kubernetes.io/component=controller";

/// The agents' pods, by the names of their nodes.
pub type AgentsByNode = BTreeMap<String, api::Pod>;

/// Lists every node's agent. If a node has two, the ready one counts.
pub async fn list_agents(client: &Client, namespace: &str) -> Result<AgentsByNode> {
    let api = Api::<api::Pod>::namespaced(client.clone(), namespace);
    let params = ListParams::default().labels(AGENT_SELECTOR);
    let mut pods = Vec::new();
    for_each_object(&api, params, |pod| pods.push(pod)).await?;

    // The ready pods come last, and so replace the others.
    pods.sort_by_key(is_ready);
    let mut agents = AgentsByNode::new();
    for pod in pods {
        if let Some(node) = pod.spec.as_ref().and_then(|spec| spec.node_name.clone()) {
            agents.insert(node, pod);
        }
    }
    Ok(agents)
}

/// Finds one node's agent. If the node has two, the ready one counts.
pub async fn find_agent(client: &Client, namespace: &str, node: &str) -> Result<Option<api::Pod>> {
    let api = Api::<api::Pod>::namespaced(client.clone(), namespace);
    let params = ListParams::default()
        .fields(&bound_to(node))
        .labels(AGENT_SELECTOR)
        .match_any();

    let agents = api.list(&params).await?;
    Ok(agents.into_iter().max_by_key(is_ready))
}

/// Whether the caller can see any agent's pod in this namespace.
pub async fn has_agents(client: &Client, namespace: &str) -> bool {
    let api = Api::<api::Pod>::namespaced(client.clone(), namespace);
    let params = ListParams::default().labels(AGENT_SELECTOR).limit(1);
    api.list(&params)
        .await
        .is_ok_and(|agents| !agents.items.is_empty())
}

/// Lists the controller's pods that have not finished.
pub async fn controller_replicas(client: &Client, namespace: &str) -> kube::Result<Vec<api::Pod>> {
    let api = Api::<api::Pod>::namespaced(client.clone(), namespace);
    let params = ListParams::default()
        .labels(CONTROLLER_SELECTOR)
        .fields("status.phase!=Failed,status.phase!=Succeeded");

    Ok(api.list(&params).await?.items)
}
