//! Single questions to the API server, for what has no watch.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use anyhow::{Context, Result};
use jiff::Timestamp;
use k8s_openapi::api::core::v1 as api;
use kube::{
    Api, Client, ResourceExt,
    api::{ApiResource, DynamicObject, GroupVersionKind, ListParams, Patch, PatchParams},
};
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::{AGENT_PORT, AGENTS, bound_to, mirror::Watchable, nominated_for};
use plimsoll_core::{
    decide::{PodUsage, Snapshot},
    model::{Node, Pod, names::objects},
};
use plimsoll_policy::{Document, InstallOptions};
use plimsoll_runtime::clock;
use plimsoll_runtime::serve::http::TOKEN_HEADER;

const PROXY_TIMEOUT: Duration = Duration::from_secs(15);

/// The unfinished pods that a field selector selects, as of now.
pub async fn pods(client: &Client, selector: &str) -> Result<Vec<Pod>> {
    let listed = Api::<api::Pod>::all(client.clone())
        .list(&ListParams::default().fields(selector))
        .await?;
    Ok(listed.iter().filter_map(Pod::from_api).collect())
}

/// The same from the API server's cache, which is cheap and may lag.
pub async fn cached_pods(client: &Client, selector: &str) -> kube::Result<Vec<api::Pod>> {
    let params = ListParams::default().fields(selector).match_any();
    Ok(Api::all(client.clone()).list(&params).await?.items)
}

/// A node as the API server knows it, with no readings.
pub async fn snapshot(
    client: &Client,
    node: Node,
    install_options: &InstallOptions,
) -> Result<Snapshot> {
    let nominated = cached_pods(client, &nominated_for(&node.name)).await?;
    let bound = cached_pods(client, &bound_to(&node.name)).await?;
    let [nominated, bound] = [&nominated, &bound].map(|pods| pods.iter().filter_map(Pod::from_api));
    Ok(Snapshot {
        now: clock::now(),
        wall: Timestamp::now(),
        pods: bound
            .map(|pod| PodUsage::unread(Arc::new(install_options.apply_overrides(pod))))
            .collect(),
        nominated: nominated.map(|pod| pod.requests).sum(),
        static_cpu_manager: node.has_static_cpu_manager(),
        node,
        ..Snapshot::default()
    })
}

/// Visits the objects a page at a time.
pub async fn each_object<K: Watchable>(
    api: &Api<K>,
    params: ListParams,
    mut visit: impl FnMut(K),
) -> Result<()> {
    let mut params = params.limit(500);
    loop {
        let page = api.list(&params).await?;
        params.continue_token = page.metadata.continue_.filter(|token| !token.is_empty());
        page.items.into_iter().for_each(&mut visit);
        if params.continue_token.is_none() {
            return Ok(());
        }
    }
}

/// Those that a field selector selects. A kind that the cluster does not serve has none.
pub async fn documents(client: &Client, kind: &ApiResource, fields: &str) -> Result<Vec<Document>> {
    let (api, mut all) = (dynamic(client, None, kind), Vec::new());
    let params = ListParams::default().fields(fields);
    match each_object(&api, params, |object| all.extend(document(kind, object))).await {
        Err(error) if error.downcast_ref().and_then(super::code) != Some(404) => Err(error),
        _ => Ok(all),
    }
}

/// Applies a JSON merge patch.
pub async fn merge<K: Watchable>(api: &Api<K>, name: &str, change: &Value) -> kube::Result<K> {
    api.patch(name, &PatchParams::default(), &Patch::Merge(change))
        .await
}

/// The same, to the status.
pub async fn merge_status<K: Watchable>(api: &Api<K>, name: &str, to: &Value) -> kube::Result<K> {
    api.patch_status(name, &PatchParams::default(), &Patch::Merge(to))
        .await
}

pub fn resource([group, version, kind]: [&str; 3]) -> ApiResource {
    ApiResource::from_gvk(&GroupVersionKind::gvk(group, version, kind))
}

pub fn dynamic(client: &Client, namespace: Option<&str>, kind: &ApiResource) -> Api<DynamicObject> {
    match namespace {
        Some(namespace) => Api::namespaced_with(client.clone(), namespace, kind),
        None => Api::all_with(client.clone(), kind),
    }
}

pub fn document(resource: &ApiResource, mut object: DynamicObject) -> Option<Document> {
    object.metadata.managed_fields = None;
    let mut value = serde_json::to_value(object).ok()?;
    // The items of a list of built-in objects do not say what they are.
    (value["apiVersion"], value["kind"]) = (
        resource.api_version.as_str().into(),
        resource.kind.as_str().into(),
    );
    Some(Document {
        origin: "the cluster".into(),
        value,
    })
}

/// Whether Cluster Autoscaler is seen to run.
pub async fn has_autoscaler(client: &Client) -> bool {
    let named = ListParams::default()
        .fields(&super::called(objects::AUTOSCALER_STATUS))
        .match_any();
    let maps = Api::<api::ConfigMap>::all(client.clone())
        .list_metadata(&named)
        .await;
    maps.is_ok_and(|it| !it.items.is_empty())
}

pub fn is_ready(pod: &api::Pod) -> bool {
    let mut conditions = pod
        .status
        .iter()
        .flat_map(|status| status.conditions.iter().flatten());
    conditions.any(|condition| condition.type_ == "Ready" && condition.status == "True")
}

/// Each node's agent. Of two, the ready one counts.
pub type Agents = BTreeMap<String, api::Pod>;

pub async fn agents(client: &Client, namespace: &str) -> Result<Agents> {
    let (api, mut pods) = (Api::namespaced(client.clone(), namespace), Vec::new());
    each_object(&api, ListParams::default().labels(AGENTS), |pod| {
        pods.push(pod)
    })
    .await?;
    pods.sort_by_key(is_ready);
    let placed = |pod: api::Pod| Some((pod.spec.as_ref()?.node_name.clone()?, pod));
    Ok(pods.into_iter().filter_map(placed).collect())
}

/// One node's agent. Of two, the ready one counts.
pub async fn agent_on(client: &Client, namespace: &str, node: &str) -> Result<Option<api::Pod>> {
    let here = ListParams::default()
        .fields(&bound_to(node))
        .labels(AGENTS)
        .match_any();
    let agents = Api::namespaced(client.clone(), namespace)
        .list(&here)
        .await?;
    Ok(agents.into_iter().max_by_key(is_ready))
}

/// Gets one of the pages of a node's agent.
pub async fn ask_agent<T: DeserializeOwned>(
    client: &Client,
    namespace: &str,
    node: &str,
    page: &str,
) -> Result<T> {
    get_page(client, &agent_path(client, namespace, node, page).await?).await
}

/// The path of such a page, through the API server's proxy.
pub async fn agent_path(
    client: &Client,
    namespace: &str,
    node: &str,
    page: &str,
) -> Result<String> {
    let agent = agent_on(client, namespace, node).await?;
    let missing = || format!("{node} has no agent in {namespace}; give its namespace with -n");
    Ok(proxy_path(&agent.with_context(missing)?, page))
}

/// The status of an agent without its pods. The first release's agents have only the whole one.
pub async fn ask_briefly<T: DeserializeOwned>(client: &Client, agent: &api::Pod) -> Result<T> {
    match ask_pod(client, agent, "status/brief").await {
        Err(error) if error.downcast_ref().and_then(super::code) == Some(404) => {
            ask_pod(client, agent, "status").await
        }
        answer => answer,
    }
}

/// Through the API server's proxy.
pub async fn ask_pod<T: DeserializeOwned>(
    client: &Client,
    pod: &api::Pod,
    page: &str,
) -> Result<T> {
    get_page(client, &proxy_path(pod, page)).await
}

fn proxy_path(pod: &api::Pod, page: &str) -> String {
    let (namespace, name) = (pod.namespace().unwrap_or_default(), pod.name_any());
    let containers = pod.spec.iter().flat_map(|spec| &spec.containers);
    let mut ports = containers.flat_map(|container| container.ports.iter().flatten());
    let port = ports.find(|port| port.name.as_deref() == Some("metrics"));
    let port = port.map_or(AGENT_PORT.into(), |port| port.container_port);
    format!("/api/v1/namespaces/{namespace}/pods/{name}:{port}/proxy/{page}")
}

pub async fn get_page<T: DeserializeOwned>(client: &Client, path: &str) -> Result<T> {
    get_page_with_token(client, path, None).await
}

/// The token is one of [`super::PageTokens`].
pub async fn get_page_with_token<T: DeserializeOwned>(
    client: &Client,
    path: &str,
    token: Option<&str>,
) -> Result<T> {
    let mut request = hyper::Request::get(path);
    if let Some(token) = token {
        request = request.header(TOKEN_HEADER, token);
    }
    let reply = client.request(request.body(Vec::new())?);
    Ok(tokio::time::timeout(PROXY_TIMEOUT, reply)
        .await
        .context("no answer came in time")??)
}
