//! One agent, asked through the API server or at its own address.

use std::net::SocketAddr;

use anyhow::{Result, anyhow};
use kube::{Client, Config};
use serde::de::DeserializeOwned;
use tokio::time::error::Elapsed;

use plimsoll_cluster as cluster;
use plimsoll_cluster::{Access, PageTokens, ProtectedPage};

const UNAUTHORIZED: u16 = 401;

pub(crate) struct Agent {
    client: Client,
    route: Route,
    access: Access,
}

enum Route {
    Direct(SocketAddr),
    /// Through the API server's proxy, to the agent in Plimsoll's namespace on this node.
    Proxy {
        node: String,
    },
}

impl Agent {
    pub(crate) fn at(address: SocketAddr, access: &Access) -> Result<Self> {
        let client = cluster::new_client(Config::new(format!("http://{address}").parse()?))?;
        Ok(Self {
            client,
            route: Route::Direct(address),
            access: access.clone(),
        })
    }

    pub(crate) fn on(node: &str, client: Client, access: &Access) -> Self {
        Self {
            client,
            route: Route::Proxy { node: node.into() },
            access: access.clone(),
        }
    }

    pub(crate) async fn ask<T: DeserializeOwned>(&self, page: &str) -> Result<T> {
        self.get(page, None).await
    }

    /// Asks for a page under `/why`. It gets `tokens` only if the agent demands one, since a
    /// standalone agent has no cluster.
    pub(crate) async fn ask_why<T: DeserializeOwned>(
        &self,
        page: &str,
        tokens: &mut Option<PageTokens>,
    ) -> Result<T> {
        let tokens = match tokens {
            Some(tokens) => tokens,
            None => match self.get(page, None).await {
                Err(error) if cluster::has_status(&error, UNAUTHORIZED) => {
                    tokens.insert(self.why_tokens().await?)
                }
                answer => return answer,
            },
        };
        let token = cluster::with_timeout(tokens.get()).await?;
        self.get(page, Some(&token)).await
    }

    async fn why_tokens(&self) -> Result<PageTokens> {
        let api_server = match self.route {
            Route::Direct(_) => self.access.connect().await?,
            Route::Proxy { .. } => self.client.clone(),
        };
        Ok(PageTokens::new(
            &api_server,
            &self.access.namespace,
            ProtectedPage::Why,
        ))
    }

    async fn get<T: DeserializeOwned>(&self, page: &str, token: Option<&str>) -> Result<T> {
        let path = match &self.route {
            Route::Direct(_) => format!("/{page}"),
            Route::Proxy { node } => {
                cluster::agent_page_path(&self.client, &self.access.namespace, node, page).await?
            }
        };
        let answer = cluster::get_page_with_token(&self.client, &path, token).await;
        answer.map_err(|error| self.explain_silence(error))
    }

    /// Says which agent is away, if the error means that none answered.
    fn explain_silence(&self, error: anyhow::Error) -> anyhow::Error {
        let code = error.downcast_ref().and_then(cluster::status_code);
        match &self.route {
            Route::Direct(address) if is_transport_failure(&error) => anyhow!(
                "no agent answers at {address}: {}; check that it runs, and its --listen address",
                error.root_cause()
            ),
            // The proxy answers for a pod that it cannot reach.
            Route::Proxy { node } if matches!(code, Some(502 | 503)) => anyhow!(
                "no agent answers on {node}: {}; see `plimsoll doctor {node}`",
                cluster::describe_error(&error)
            ),
            _ => error,
        }
    }
}

fn is_transport_failure(error: &anyhow::Error) -> bool {
    let from_client = error.downcast_ref::<kube::Error>();
    matches!(
        from_client,
        Some(kube::Error::Service(_) | kube::Error::HyperError(_))
    ) || error.is::<Elapsed>()
}
