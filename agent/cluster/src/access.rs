//! Connects to a cluster, which is chosen as `kubectl` would choose it.

use std::{path::PathBuf, time::Duration};

use anyhow::{Context, Result};
use hyper::Uri;
use kube::{
    Client, Config,
    config::{KubeConfigOptions, Kubeconfig},
};

use crate::{components::DEFAULT_NAMESPACE, proxy};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);

// The flags that say which cluster a command talks to, and where Plimsoll is in it. Clap would show
// a doc comment here as the command's help.
#[derive(Clone, clap::Args)]
#[group(id = "access")]
pub struct Access {
    /// The namespace that Plimsoll runs in
    #[arg(short, long, default_value = DEFAULT_NAMESPACE)]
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
        new_client(self.config().await?)
    }

    /// The client's configuration, for a caller that adjusts it before [`new_client`].
    pub async fn config(&self) -> Result<Config> {
        let kubeconfig = match (&self.kubeconfig, &self.context) {
            (Some(path), _) => Kubeconfig::read_from(path)?,
            (None, Some(_)) => Kubeconfig::read()?,
            (None, None) => return infer_config().await,
        };
        let options = KubeConfigOptions {
            context: self.context.clone(),
            ..KubeConfigOptions::default()
        };

        let mut config = Config::from_custom_kubeconfig(kubeconfig.clone(), &options).await?;
        config.proxy_url = choose_proxy(&kubeconfig, self.context.as_deref(), &config.cluster_url)?;
        Ok(config)
    }
}

/// Connects by the kubeconfig as `kubectl` would, or else as the pod's service account.
pub async fn connect() -> Result<Client> {
    new_client(infer_config().await?)
}

/// Makes a client with the settings that all of Plimsoll's clients need.
pub fn new_client(mut config: Config) -> Result<Client> {
    // The client would retry a 429 for minutes, and that is how a disruption budget says no.
    config.default_retry = false;
    config.connect_timeout = Some(CONNECT_TIMEOUT);

    // Plain HTTP needs no certificate authority, and an image may have none of the system's.
    if config.cluster_url.scheme_str() == Some("http") {
        config.root_cert = Some(Vec::new());
    }

    Client::try_from(config).context("cannot set up a client")
}

async fn infer_config() -> Result<Config> {
    let mut config = Config::infer()
        .await
        .context("cannot find a cluster; set KUBECONFIG")?;

    // A pod has no kubeconfig, and reaches the API server directly.
    if let Ok(kubeconfig) = Kubeconfig::read() {
        config.proxy_url = choose_proxy(&kubeconfig, None, &config.cluster_url)?;
    }
    Ok(config)
}

/// Returns the kubeconfig's proxy for the context, or else the environment's proxy for the server.
fn choose_proxy(
    kubeconfig: &Kubeconfig,
    context: Option<&str>,
    server: &Uri,
) -> Result<Option<Uri>> {
    match configured_proxy_url(kubeconfig, context) {
        None | Some("") => proxy::from_environment(server),
        Some(url) => {
            let url = url.parse().context("invalid proxy-url in the kubeconfig")?;
            Ok(Some(url))
        }
    }
}

/// The `proxy-url` of the cluster of this context, or else of the current one.
fn configured_proxy_url<'a>(kubeconfig: &'a Kubeconfig, context: Option<&str>) -> Option<&'a str> {
    let context_name = context.or(kubeconfig.current_context.as_deref())?;
    let mut contexts = kubeconfig.contexts.iter();
    let context = contexts.find(|context| context.name == context_name)?;

    let cluster_name = &context.context.as_ref()?.cluster;
    let mut clusters = kubeconfig.clusters.iter();
    let cluster = clusters.find(|cluster| cluster.name == *cluster_name)?;

    cluster.cluster.as_ref()?.proxy_url.as_deref()
}
