//! Gets an agent's JSON pages, such as `/status`, through the API server's proxy for pods.

use std::{fmt, time::Duration};

use anyhow::{Context, Result};
use hyper::Request;
use k8s_openapi::api::core::v1 as api;
use kube::{Client, ResourceExt};
use plimsoll_runtime::serve::http::TOKEN_HEADER;
use serde::de::DeserializeOwned;

use crate::{
    components::{AGENT_PORT, find_agent},
    error::has_status,
};

const PAGE_TIMEOUT: Duration = Duration::from_secs(15);
/// The name of the container port on which a pod serves its pages.
const PORT_NAME: &str = "metrics";

/// The error for a page that did not come in time.
#[derive(Debug)]
pub struct NoAnswer;

impl fmt::Display for NoAnswer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("no answer came in time")
    }
}

impl std::error::Error for NoAnswer {}

/// Gets a page of the agent on this node.
pub async fn get_agent_page<T: DeserializeOwned>(
    client: &Client,
    namespace: &str,
    node: &str,
    page: &str,
) -> Result<T> {
    let path = agent_page_path(client, namespace, node, page).await?;
    get_page(client, &path).await
}

/// Finds the agent on this node, and returns the API server's path to one of its pages.
pub async fn agent_page_path(
    client: &Client,
    namespace: &str,
    node: &str,
    page: &str,
) -> Result<String> {
    let agent = find_agent(client, namespace, node).await?;
    let agent = agent.with_context(|| {
        format!("{node} has no agent in {namespace}; give its namespace with -n")
    })?;
    Ok(proxy_path(&agent, page))
}

/// Gets an agent's status without its list of pods, if the agent can leave that out.
pub async fn get_brief_status<T: DeserializeOwned>(client: &Client, agent: &api::Pod) -> Result<T> {
    match get_pod_page(client, agent, "status/brief").await {
        // The first release's agents have only the whole status.
        Err(error) if has_status(&error, 404) => get_pod_page(client, agent, "status").await,
        result => result,
    }
}

/// Gets a page of this pod.
pub async fn get_pod_page<T: DeserializeOwned>(
    client: &Client,
    pod: &api::Pod,
    page: &str,
) -> Result<T> {
    get_page(client, &proxy_path(pod, page)).await
}

/// Gets the JSON at any path of the client's server.
pub(crate) async fn get_page<T: DeserializeOwned>(client: &Client, path: &str) -> Result<T> {
    get_page_with_token(client, path, None).await
}

/// Gets the JSON at any path of the client's server. A protected page needs a `token` from
/// [`crate::PageTokens`].
pub async fn get_page_with_token<T: DeserializeOwned>(
    client: &Client,
    path: &str,
    token: Option<&str>,
) -> Result<T> {
    let mut request = Request::get(path);
    if let Some(token) = token {
        request = request.header(TOKEN_HEADER, token);
    }

    let reply = client.request(request.body(Vec::new())?);
    let reply = tokio::time::timeout(PAGE_TIMEOUT, reply).await;
    let page = reply.context(NoAnswer)??;
    Ok(page)
}

fn proxy_path(pod: &api::Pod, page: &str) -> String {
    let namespace = pod.namespace().unwrap_or_default();
    let name = pod.name_any();
    let port = declared_port(pod).unwrap_or(AGENT_PORT.into());
    format!("/api/v1/namespaces/{namespace}/pods/{name}:{port}/proxy/{page}")
}

fn declared_port(pod: &api::Pod) -> Option<i32> {
    let containers = pod.spec.as_ref()?.containers.iter();
    let mut ports = containers.flat_map(|container| container.ports.iter().flatten());

    let port = ports.find(|port| port.name.as_deref() == Some(PORT_NAME))?;
    Some(port.container_port)
}

#[cfg(test)]
mod tests {
    use std::{convert::Infallible, future::pending};

    use hyper::Response;
    use kube::client::Body;
    use serde_json::Value;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_page_that_never_comes_is_a_typed_timeout() {
        let silent_server =
            tower::service_fn(|_: Request<Body>| pending::<Result<Response<Body>, Infallible>>());
        let client = Client::new(silent_server, "default");

        let error = get_page::<Value>(&client, "/status").await.unwrap_err();

        assert!(error.is::<NoAnswer>(), "{error:#}");
    }
}
