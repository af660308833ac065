//! Whether Cluster Autoscaler runs, as the controller publishes it.
//!
//! The autoscaler rewrites its status ConfigMap every 10 s, so a watch of that by every agent would
//! load the API server. The controller watches it, and publishes one word that seldom changes.

use std::time::Duration;

use anyhow::Result;
use k8s_openapi::api::core::v1::ConfigMap;
use kube::{Api, Client, api::ListParams};
use serde_json::{Value, json};
use tokio::{sync::watch, time::sleep};

use super::{FailureLog, called, mirror, named, with_timeout};
use plimsoll_core::model::names::objects::{AUTOSCALER, AUTOSCALER_STATUS};

/// Where the autoscaler writes its status by default.
pub const AUTOSCALER_NAMESPACE: &str = "kube-system";
const VERSION: &str = "1";
const RETRY: Duration = Duration::from_secs(3);

/// Whether Cluster Autoscaler runs. Absent until the API server has answered.
pub type AutoscalerWatch = watch::Receiver<Option<bool>>;

/// The patch with which the controller publishes its finding.
pub fn autoscaler_patch(runs: bool) -> Value {
    json!({"data": {"version": VERSION, "running": runs.to_string()}})
}

/// The controller's finding in Plimsoll's ConfigMap, if it has made one.
pub fn published_autoscaler(map: ConfigMap) -> Option<bool> {
    map.data?.get("running")?.parse().ok()
}

/// Until the controller has published a finding in `namespace`, the autoscaler's own ConfigMap tells.
pub async fn autoscaler_runs(client: &Client, namespace: &str) -> Result<bool> {
    let published = config_map(client, namespace, AUTOSCALER).await?;
    if let Some(runs) = published.and_then(published_autoscaler) {
        return Ok(runs);
    }
    Ok(config_map(client, AUTOSCALER_NAMESPACE, AUTOSCALER_STATUS)
        .await?
        .is_some())
}

pub fn watch_autoscaler(client: &Client, namespace: &str) -> AutoscalerWatch {
    let (finding, receiver) = watch::channel(None);
    let client = client.clone();
    let namespace = namespace.to_owned();
    tokio::spawn(async move {
        let mut failure_log = FailureLog::default();
        while finding.borrow().is_none() {
            let runs = with_timeout(autoscaler_runs(&client, &namespace)).await;
            match failure_log.report("look for Cluster Autoscaler", runs) {
                Some(runs) => drop(finding.send_replace(Some(runs))),
                None => sleep(RETRY).await,
            }
        }

        let maps = Api::namespaced(client, &namespace);
        let mut published = mirror(maps, named(AUTOSCALER), published_autoscaler);
        while published.changed().await.is_ok() {
            let runs = published
                .borrow()
                .iter()
                .flatten()
                .map(|(_, runs)| *runs)
                .next();
            if runs.is_some() && runs != *finding.borrow() {
                finding.send_replace(runs);
            }
        }
    });
    receiver
}

/// A ConfigMap that may not be read counts as absent, so that a narrow role stops nothing.
async fn config_map(client: &Client, namespace: &str, name: &str) -> Result<Option<ConfigMap>> {
    let maps = Api::<ConfigMap>::namespaced(client.clone(), namespace);
    match maps
        .list(&ListParams::default().fields(&called(name)).match_any())
        .await
    {
        Err(error) if super::code(&error) == Some(403) => Ok(None),
        listed => Ok(listed?.items.pop()),
    }
}
