//! Which cluster to talk to, and where Plimsoll is in it.

use std::{path::PathBuf, time::Duration};

use anyhow::{Context, Result};
use kube::{
    Client, Config,
    config::{KubeConfigOptions, Kubeconfig},
};

#[derive(Clone, clap::Args)]
#[group(id = "access")]
pub struct Access {
    /// The namespace that Plimsoll runs in
    #[arg(short, long, default_value = super::NAMESPACE)]
    pub namespace: String,
    /// The kubeconfig file [default: as for kubectl]
    #[arg(long, value_name = "FILE")]
    kubeconfig: Option<PathBuf>,
    /// The context in the kubeconfig
    #[arg(long, value_name = "NAME")]
    context: Option<String>,
}

impl Access {
    pub async fn connect(&self) -> Result<Client> {
        client(self.config().await?)
    }

    pub async fn config(&self) -> Result<Config> {
        let options =
            KubeConfigOptions { context: self.context.clone(), ..KubeConfigOptions::default() };
        Ok(match (&self.kubeconfig, &self.context) {
            (Some(path), _) => {
                Config::from_custom_kubeconfig(Kubeconfig::read_from(path)?, &options).await?
            }
            (None, Some(_)) => Config::from_kubeconfig(&options).await?,
            (None, None) => inferred().await?,
        })
    }
}

/// Uses the kubeconfig as `kubectl` would, or else the pod's service account.
pub async fn connect() -> Result<Client> {
    client(inferred().await?)
}

async fn inferred() -> Result<Config> {
    Config::infer().await.context("cannot find a cluster; set KUBECONFIG")
}

pub fn client(mut config: Config) -> Result<Client> {
    // The client would retry a 429 for minutes, and that is how a disruption budget says no.
    config.default_retry = false;
    config.connect_timeout = Some(Duration::from_secs(10));
    // Plain HTTP needs no authority, and an image may have none of the system's.
    if config.cluster_url.scheme_str() == Some("http") {
        config.root_cert = Some(Vec::new());
    }
    Client::try_from(config).context("cannot set up a client")
}
