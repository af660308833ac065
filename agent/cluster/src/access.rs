//! Which cluster to talk to, and where Plimsoll is in it.

use std::{path::PathBuf, time::Duration};

use anyhow::{Context, Result};
use hyper::Uri;
use kube::{
    Client, Config,
    config::{KubeConfigOptions, Kubeconfig},
};

use super::proxy;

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
        let kubeconfig = match (&self.kubeconfig, &self.context) {
            (Some(path), _) => Kubeconfig::read_from(path)?,
            (None, Some(_)) => Kubeconfig::read()?,
            (None, None) => return inferred().await,
        };
        let options = KubeConfigOptions {
            context: self.context.clone(),
            ..KubeConfigOptions::default()
        };

        let mut config = Config::from_custom_kubeconfig(kubeconfig.clone(), &options).await?;
        config.proxy_url = proxy_for(&kubeconfig, self.context.as_ref(), &config.cluster_url)?;
        Ok(config)
    }
}

/// Uses the kubeconfig as `kubectl` would, or else the pod's service account.
pub async fn connect() -> Result<Client> {
    client(inferred().await?)
}

async fn inferred() -> Result<Config> {
    let mut config = Config::infer()
        .await
        .context("cannot find a cluster; set KUBECONFIG")?;
    // A pod has no kubeconfig, and reaches the API server directly.
    if let Ok(kubeconfig) = Kubeconfig::read() {
        config.proxy_url = proxy_for(&kubeconfig, None, &config.cluster_url)?;
    }
    Ok(config)
}

/// The `proxy-url` of the context's cluster, or else the environment's proxy.
fn proxy_for(
    kubeconfig: &Kubeconfig,
    context: Option<&String>,
    server: &Uri,
) -> Result<Option<Uri>> {
    match proxy_url(kubeconfig, context).filter(|url| !url.is_empty()) {
        Some(url) => url
            .parse()
            .map(Some)
            .context("invalid proxy-url in the kubeconfig"),
        None => proxy::from_environment(server),
    }
}

fn proxy_url<'a>(kubeconfig: &'a Kubeconfig, context: Option<&String>) -> Option<&'a String> {
    let name = context.or(kubeconfig.current_context.as_ref())?;
    let context = kubeconfig
        .contexts
        .iter()
        .find(|it| it.name == *name)?
        .context
        .as_ref()?;
    let cluster = kubeconfig
        .clusters
        .iter()
        .find(|it| it.name == context.cluster)?;
    cluster.cluster.as_ref()?.proxy_url.as_ref()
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
