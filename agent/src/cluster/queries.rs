//! Single questions to the API server, for what has no watch.

use std::{sync::Arc, time::Duration};

use anyhow::{Context, Result};
use jiff::Timestamp;
use k8s_openapi::api::core::v1 as api;
use kube::{Api, Client, ResourceExt, api::ListParams};
use serde::de::DeserializeOwned;

use super::{AGENTS, bound_to, nominated_for};
use crate::{
    decide::{PodUse, Snapshot},
    model::{Node, Pod},
    run, sense,
};

const AGENT_TIMEOUT: Duration = Duration::from_secs(15);

/// The unfinished pods that a field selector selects, as of now.
pub async fn pods(client: &Client, selector: &str) -> Result<Vec<Pod>> {
    let listed =
        Api::<api::Pod>::all(client.clone()).list(&ListParams::default().fields(selector)).await?;
    Ok(listed.iter().filter_map(Pod::from_api).collect())
}

/// A node as the API server knows it, with no readings.
pub async fn snapshot(client: &Client, node: Node) -> Result<Snapshot> {
    let nominated = pods(client, &nominated_for(&node.name)).await?;
    let bound = pods(client, &bound_to(&node.name)).await?;
    Ok(Snapshot {
        now: sense::now(),
        wall: Timestamp::now(),
        pods: bound.into_iter().map(|pod| PodUse::unread(Arc::new(pod))).collect(),
        nominated: nominated.iter().map(|pod| pod.requests).sum(),
        static_cpu_manager: node.static_cpu_manager(),
        node,
        ..Snapshot::default()
    })
}

pub fn is_ready(pod: &api::Pod) -> bool {
    let mut conditions = pod.status.iter().flat_map(|status| status.conditions.iter().flatten());
    conditions.any(|condition| condition.type_ == "Ready" && condition.status == "True")
}

/// Gets one of the pages of a node's agent, through the API server's proxy.
pub async fn ask_agent<T: DeserializeOwned>(
    client: &Client,
    namespace: &str,
    node: &str,
    page: &str,
) -> Result<T> {
    let params = ListParams::default().labels(AGENTS).fields(&bound_to(node));
    let agents = Api::<api::Pod>::namespaced(client.clone(), namespace).list(&params).await?;
    let agent = agents.iter().max_by_key(|pod| is_ready(pod));
    let agent = agent.with_context(|| {
        format!("{node} has no agent in {namespace}; give its namespace with -n")
    })?;
    let path = format!(
        "/api/v1/namespaces/{namespace}/pods/{}:{}/proxy/{page}",
        agent.name_any(),
        run::PORT
    );
    let reply = client.request(hyper::Request::get(path).body(Vec::new())?);
    Ok(tokio::time::timeout(AGENT_TIMEOUT, reply).await.context("the agent does not answer")??)
}
