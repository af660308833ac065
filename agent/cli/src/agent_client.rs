//! A client for the JSON pages that one agent serves over HTTP.

use std::net::SocketAddr;

use anyhow::{Result, anyhow};
use kube::{Client, Config};
use plimsoll_cluster::{self as cluster, Access, PageTokens, ProtectedPage};
use serde::de::DeserializeOwned;
use tokio::time::error::Elapsed;

const UNAUTHORIZED: u16 = 401;
const BAD_GATEWAY: u16 = 502;
const SERVICE_UNAVAILABLE: u16 = 503;

/// A client for one agent, which it reaches directly or through the API server.
pub(crate) struct AgentClient {
    client: Client,
    route: AgentRoute,
    access: Access,
}

enum AgentRoute {
    /// The agent's own address.
    Direct(SocketAddr),
    /// The API server's proxy to the agent's pod on this node, in Plimsoll's namespace.
    Proxy { node: String },
}

impl AgentClient {
    pub(crate) fn at_address(address: SocketAddr, access: &Access) -> Result<Self> {
        let config = Config::new(format!("http://{address}").parse()?);
        Ok(Self {
            client: cluster::new_client(config)?,
            route: AgentRoute::Direct(address),
            access: access.clone(),
        })
    }

    pub(crate) fn on_node(node: &str, client: Client, access: &Access) -> Self {
        Self {
            client,
            route: AgentRoute::Proxy { node: node.into() },
            access: access.clone(),
        }
    }

    /// Gets a page that needs no token.
    pub(crate) async fn get<T: DeserializeOwned>(&self, page: &str) -> Result<T> {
        self.get_with_token(page, None).await
    }

    /// Gets a page under `/why`. `tokens` is filled only once the agent demands a token, since a
    /// standalone agent has no cluster to issue one.
    pub(crate) async fn get_why_page<T: DeserializeOwned>(
        &self,
        page: &str,
        tokens: &mut Option<PageTokens>,
    ) -> Result<T> {
        let tokens = match tokens {
            Some(tokens) => tokens,
            None => match self.get(page).await {
                Err(error) if cluster::has_status(&error, UNAUTHORIZED) => {
                    tokens.insert(self.why_tokens().await?)
                }
                result => return result,
            },
        };

        let token = cluster::with_timeout(tokens.get()).await?;
        self.get_with_token(page, Some(&token)).await
    }

    async fn why_tokens(&self) -> Result<PageTokens> {
        let api_server = match self.route {
            AgentRoute::Direct(_) => self.access.connect().await?,
            AgentRoute::Proxy { .. } => self.client.clone(),
        };
        let namespace = &self.access.namespace;
        Ok(PageTokens::new(&api_server, namespace, ProtectedPage::Why))
    }

    async fn get_with_token<T: DeserializeOwned>(
        &self,
        page: &str,
        token: Option<&str>,
    ) -> Result<T> {
        let path = match &self.route {
            AgentRoute::Direct(_) => format!("/{page}"),
            AgentRoute::Proxy { node } => {
                cluster::agent_page_path(&self.client, &self.access.namespace, node, page).await?
            }
        };

        cluster::get_page_with_token(&self.client, &path, token)
            .await
            .map_err(|error| self.explain_if_unreachable(error))
    }

    /// Rewords an error that means that no agent answered, to say which one and what to check.
    fn explain_if_unreachable(&self, error: anyhow::Error) -> anyhow::Error {
        match &self.route {
            AgentRoute::Direct(address) if is_transport_failure(&error) => anyhow!(
                "no agent answers at {address}: {}; check that it runs, and its --listen address",
                error.root_cause()
            ),
            AgentRoute::Proxy { node } if is_proxy_failure(&error) => anyhow!(
                "no agent answers on {node}: {}; see `plimsoll doctor {node}`",
                cluster::describe_error(&error)
            ),
            _ => error,
        }
    }
}

fn is_transport_failure(error: &anyhow::Error) -> bool {
    let connection_failed = matches!(
        error.downcast_ref::<kube::Error>(),
        Some(kube::Error::Service(_) | kube::Error::HyperError(_))
    );
    connection_failed || error.is::<Elapsed>()
}

/// Whether the API server's proxy answered in place of a pod that it cannot reach.
fn is_proxy_failure(error: &anyhow::Error) -> bool {
    cluster::has_status(error, BAD_GATEWAY) || cluster::has_status(error, SERVICE_UNAVAILABLE)
}
