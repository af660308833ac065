//! One agent, asked through the API server or at its own address.

use std::net::SocketAddr;

use anyhow::{Result, anyhow};
use kube::{Client, Config};
use serde::de::DeserializeOwned;
use tokio::time::error::Elapsed;

use crate::cluster::{self, Access};

pub struct Agent {
    client: Client,
    route: Route,
}

enum Route {
    Direct(SocketAddr),
    /// Through the API server's proxy, to the agent in Plimsoll's namespace on this node.
    Proxy {
        namespace: String,
        node: String,
    },
}

impl Agent {
    pub fn at(address: SocketAddr) -> Result<Self> {
        let client = cluster::client(Config::new(format!("http://{address}").parse()?))?;
        Ok(Self { client, route: Route::Direct(address) })
    }

    pub fn on(node: &str, client: Client, access: &Access) -> Self {
        let route = Route::Proxy { namespace: access.namespace.clone(), node: node.into() };
        Self { client, route }
    }

    pub async fn ask<T: DeserializeOwned>(&self, page: &str) -> Result<T> {
        let answer = match &self.route {
            Route::Direct(_) => cluster::get_page(&self.client, &format!("/{page}")).await,
            Route::Proxy { namespace, node } => {
                cluster::ask_agent(&self.client, namespace, node, page).await
            }
        };
        answer.map_err(|error| self.explain_silence(error))
    }

    /// Says which agent is away, if the error means that none answered.
    fn explain_silence(&self, error: anyhow::Error) -> anyhow::Error {
        let code = error.downcast_ref().and_then(cluster::code);
        match &self.route {
            Route::Direct(address) if is_transport_failure(&error) => anyhow!(
                "no agent answers at {address}: {}; check that it runs, and its --listen address",
                error.root_cause()
            ),
            // The proxy answers for a pod that it cannot reach.
            Route::Proxy { node, .. } if matches!(code, Some(502 | 503)) => anyhow!(
                "no agent answers on {node}: {}; see `plimsoll doctor {node}`",
                cluster::describe(&error)
            ),
            _ => error,
        }
    }
}

fn is_transport_failure(error: &anyhow::Error) -> bool {
    let from_client = error.downcast_ref::<kube::Error>();
    matches!(from_client, Some(kube::Error::Service(_) | kube::Error::HyperError(_)))
        || error.is::<Elapsed>()
}
