//! Single questions to the API server, for what has no watch.

use std::{sync::Arc, time::Duration};

use anyhow::{Context, Result};
use jiff::Timestamp;
use k8s_openapi::api::core::v1 as api;
use kube::{
    Api, Client, ResourceExt,
    api::{ApiResource, DynamicObject, ListParams},
};
use serde::de::DeserializeOwned;

use super::{AGENTS, bound_to, nominated_for};
use crate::{
    decide::{PodUse, Snapshot},
    model::{Node, Pod},
    policy::Document,
    run, sense,
};

const PROXY_TIMEOUT: Duration = Duration::from_secs(15);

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

/// Every object of a kind. A kind that the cluster does not serve has none.
pub async fn documents(client: &Client, resource: &ApiResource) -> Result<Vec<Document>> {
    let api = Api::<DynamicObject>::all_with(client.clone(), resource);
    let (mut all, mut params) = (Vec::new(), ListParams::default().limit(500));
    loop {
        let page = match api.list(&params).await {
            Err(error) if super::code(&error) == Some(404) => return Ok(all),
            page => page?,
        };
        params.continue_token = page.metadata.continue_.filter(|token| !token.is_empty());
        all.extend(page.items.into_iter().filter_map(|object| document(resource, object)));
        if params.continue_token.is_none() {
            return Ok(all);
        }
    }
}

pub fn document(resource: &ApiResource, mut object: DynamicObject) -> Option<Document> {
    object.metadata.managed_fields = None;
    let mut value = serde_json::to_value(object).ok()?;
    // The items of a list of built-in objects do not say what they are.
    (value["apiVersion"], value["kind"]) =
        (resource.api_version.as_str().into(), resource.kind.as_str().into());
    Some(Document { origin: "the cluster".into(), value })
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
    proxy(client, namespace, &format!("pods/{}:{}", agent.name_any(), run::PORT), page).await
}

/// Gets one of the controller's pages, through the API server's proxy.
pub async fn ask_controller<T: DeserializeOwned>(
    client: &Client,
    namespace: &str,
    page: &str,
) -> Result<T> {
    proxy(client, namespace, "services/plimsoll-controller:metrics", page).await
}

async fn proxy<T: DeserializeOwned>(
    client: &Client,
    namespace: &str,
    target: &str,
    page: &str,
) -> Result<T> {
    let path = format!("/api/v1/namespaces/{namespace}/{target}/proxy/{page}");
    let reply = client.request(hyper::Request::get(path).body(Vec::new())?);
    Ok(tokio::time::timeout(PROXY_TIMEOUT, reply)
        .await
        .with_context(|| format!("{target} does not answer"))??)
}
