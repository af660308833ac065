//! One agent, asked through the API server or at its own address.

use std::net::SocketAddr;

use anyhow::Result;
use kube::{Client, Config};
use serde::de::DeserializeOwned;

use crate::cluster::{self, Access};

pub struct Agent {
    client: Client,
    /// Plimsoll's namespace and the node. Absent where the client is the agent's own.
    place: Option<(String, String)>,
}

impl Agent {
    pub fn at(address: SocketAddr) -> Result<Self> {
        let client = cluster::client(Config::new(format!("http://{address}").parse()?))?;
        Ok(Self { client, place: None })
    }

    pub fn on(node: &str, client: Client, access: &Access) -> Self {
        Self { client, place: Some((access.namespace.clone(), node.into())) }
    }

    pub async fn ask<T: DeserializeOwned>(&self, page: &str) -> Result<T> {
        match &self.place {
            Some((namespace, node)) => {
                cluster::ask_agent(&self.client, namespace, node, page).await
            }
            None => cluster::get_page(&self.client, &format!("/{page}")).await,
        }
    }
}
